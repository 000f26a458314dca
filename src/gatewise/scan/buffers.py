"""Undo what a step writes into a layer's own tensors."""

from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn

# The latest copy of each buffer, by its id, for as long as a snapshot holds it.
_COPIES: WeakValueDictionary[int, Tensor] = WeakValueDictionary()


def same_numbers(a: Tensor, b: Tensor) -> bool:
    alike = (a.shape, a.dtype, a.device) == (b.shape, b.dtype, b.device)
    return alike and (a.equal(b) or bool(torch.isclose(a, b, 0, 0, equal_nan=True).all()))


def saved_buffers(layer: nn.Module) -> list[tuple[Tensor, Tensor]]:
    """A tensor that is a plain attribute counts as a buffer."""
    attributes = (each for module in layer.modules() for each in vars(module).values())
    plain = [each for each in attributes if isinstance(each, Tensor) and not each.requires_grad]
    buffers = (each for each in (*layer.buffers(), *plain) if not nn.parameter.is_lazy(each))
    return [(each, shared_copy(each)) for each in buffers if each.layout is torch.strided]


def shared_copy(buffer: Tensor) -> Tensor:
    """Snapshots share one copy until the buffer changes, which only its numbers can tell."""
    copy = _COPIES.get(id(buffer))
    if copy is None or buffer.is_meta or not same_numbers(buffer, copy):
        copy = _COPIES[id(buffer)] = buffer.detach().clone()
    return copy


def restore_buffers(saved: list[tuple[Tensor, Tensor]]) -> None:
    for buffer, values in saved:
        if not (buffer.is_meta or same_numbers(buffer, values)):
            put_back(buffer, values)


def put_back(tensor: Tensor, values: Tensor) -> None:
    """Out of the sight of autograd, which may have saved the tensor."""
    if tensor.shape == values.shape:
        tensor.data.copy_(values)
    else:
        tensor.data = values.clone()
