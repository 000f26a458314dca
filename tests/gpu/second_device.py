"""A pretend GPU, to find tensors on the wrong device without having a real one.

Its tensors say that they are on "meta", and hold their numbers on the CPU. Like CUDA's, they
refuse to meet a CPU tensor or to become a NumPy array.
"""

from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE, CPU = torch.device("meta"), torch.device("cpu")
aten = torch.ops.aten
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)


class Elsewhere(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, numbers):
        layout = {"strides": numbers.stride(), "storage_offset": numbers.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, numbers.shape, dtype=numbers.dtype, device=DEVICE, **layout
        )
        tensor.numbers = numbers
        return tensor

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return _perform(op, args, kwargs or {})

    def new_tensor(self, data):
        return self.numbers.new_tensor(data).to(DEVICE)

    def tolist(self):
        return self.numbers.tolist()

    def untyped_storage(self):
        return self.numbers.untyped_storage()


def _perform(op, args, kwargs):
    tensors = [each for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)]
    present = any(isinstance(each, Elsewhere) for each in tensors)
    target = kwargs.get("device") or (DEVICE if present else CPU)
    if not present and target != DEVICE:
        return op(*args, **kwargs)
    if op.overloadpacket in INDEXING:  # an index may be on the CPU
        tensors = [args[0], *(each for each in args[2:] if torch.is_tensor(each))]
    strays = [each for each in tensors if not isinstance(each, Elsewhere) and each.dim()]
    if strays and op.overloadpacket not in (aten.copy_, aten._to_copy):
        raise RuntimeError(f"{op} got tensors on two devices")
    plain_args, plain_kwargs = tree_map_only(Elsewhere, lambda x: x.numbers, (args, kwargs))
    result = op(*plain_args, **plain_kwargs | ({"device": CPU} if "device" in kwargs else {}))
    if target != DEVICE or (op.overloadpacket is aten.copy_ and args[0].device == CPU):
        return result
    result = tree_map_only(torch.Tensor, Elsewhere, result)
    return result if result is None else return_and_correct_aliasing(op, args, kwargs, result)


class _Factories(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return _perform(op, args, kwargs or {})


class _Constructors(TorchFunctionMode):
    """These make their tensor before the dispatcher sees it."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function in (torch.tensor, torch.as_tensor) and kwargs.get("device") == DEVICE:
            return function(*args, **kwargs | {"device": None}).to(DEVICE)
        return function(*args, **kwargs)


@contextmanager
def second_device():
    with _Factories(), _Constructors():
        yield DEVICE
