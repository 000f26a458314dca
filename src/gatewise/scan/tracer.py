"""Follow the torch calls of one step, and build its graph.

Every call really runs, so torch checks the shapes and autograd sees what is computed from the
weights alone. Only calls that touch the step's input or state become graph ops.
"""

import math
import traceback
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._C._functorch import get_unwrapped, is_functorch_wrapped_tensor
from torch.nn import Parameter, functional
from torch.overrides import TorchFunctionMode

from gatewise.errors import CompileError
from gatewise.graph import Node, nodes
from gatewise.scan import contract, einsum, layout, memo
from gatewise.scan.complex_rules import COMPLEX
from gatewise.scan.complex_values import ComplexValues, is_complex_call
from gatewise.scan.composite import COMPOSITE
from gatewise.scan.pointwise import POINTWISE, TAKES_NUMBERS, is_true
from gatewise.scan.random_state import PrivateDraws
from gatewise.scan.state import flatten
from gatewise.scan.values import Traced, Unsupported, Values, call_rule, memory_of


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These read their first argument's shape or type, and never its numbers.
DESCRIBES = _names(
    "shape size dim ndim ndimension numel nelement len dtype device layout is_cuda is_cpu "
    "is_floating_point is_complex is_contiguous requires_grad get_device stride hash "
    "is_nested is_sparse is_meta is_conj"
)
IMITATES = _names(
    "zeros_like ones_like empty_like full_like rand_like randn_like "
    "new new_zeros new_ones new_empty new_full new_tensor"
)
CONVERTS = _names("to type type_as float bool cpu contiguous clone real conj")
DRAWS = _names("rand randn rand_like randn_like bernoulli normal uniform dropout")
READS_VALUES = _names("__bool__ __float__ __int__ __index__ __array__ item tolist numpy")
PRODUCTS = _names("matmul mm bmm mv dot linalg_matmul")
# Python functions of torch's, whose own calls are followed.
OPENED = _names("multi_head_attention_forward")
AUGMENTED = _names("iadd isub imul idiv itruediv ipow iand ior")
NUMPY_SPELLINGS = {"axis": "dim", "keepdims": "keepdim"}
CUSTOM_OPS = (torch._ops.OpOverload, torch._ops.OpOverloadPacket)
INTERNAL = (str(Path(torch.__file__).parent), str(Path(__file__).parent))

Call = Callable[..., Any]


@lru_cache(maxsize=1024)
def identify(function: Any) -> tuple[str, bool]:
    """The op's plain name, and whether it works in place."""
    name = function.__name__
    if name in ("__get__", "__set__"):
        return getattr(function.__self__, "__name__", name), name == "__set__"
    if name in READS_VALUES:
        return name, False
    plain = name.strip("_")
    if plain in AUGMENTED:
        return plain[1:], True
    return plain, plain == "setitem" or (name.endswith("_") and not name.endswith("__"))


class Tracer(TorchFunctionMode):
    def __init__(self, values: Values, context: Iterable[Tensor] = ()) -> None:
        super().__init__()
        self.values, self.complex = values, ComplexValues()
        self.records_gradients = torch.is_grad_enabled()
        # The context and the results of calls on constants alone; then those that own their memory.
        self.derived: dict[int, Tensor] = {id(each): each for each in context}
        self.scratch: set[int] = set()
        # A tensor of unknown origin is a buffer, a global, or the work of code outside torch.
        self.saw_unknown = False
        # Kept in case the cell catches the error, and so takes a path that its loop would not.
        self.refusal: str | None = None

    def __torch_function__(
        self, func: Call, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        name, in_place = identify(func)
        kwargs = kwargs or {}
        if name in DESCRIBES and not in_place:
            return func(*args, **kwargs)
        follow = partial(self._follow, func, name, in_place, args, dict(kwargs))
        is_plain = torch.is_grad_enabled() == self.records_gradients and not kwargs.get("inplace")
        try:
            key = is_plain and not in_place and memo.key_of(self.values, func, args, kwargs)
            if not key:
                return follow()
            result = memo.recalled(self.values, key, partial(func, *args, **kwargs))
            return memo.remembered(self.values, key, follow) if result is None else result
        except Unsupported as reason:
            stack = reversed(traceback.extract_stack())
            caller = next(frame for frame in stack if not frame.filename.startswith(INTERNAL))
            self.refusal = (
                f"`{name.strip('_')}` cannot be compiled: {reason} "
                f"({caller.filename}, line {caller.lineno}: {caller.line})"
            )
            raise CompileError(self.refusal) from None

    def _follow(
        self, func: Call, name: str, in_place: bool, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if "input" in kwargs and not args:
            args = (kwargs.pop("input"),)
        has_flag = kwargs.pop("inplace", False)
        in_place = has_flag or in_place
        if kwargs.get("out") is not None:
            raise Unsupported("it writes to `out`")
        read = flatten((args[1:] if name in IMITATES else args, list(kwargs.values())))
        tensors = [each for each in read if isinstance(each, Tensor)]
        traced = [found for each in tensors if (found := self.find(each))]
        if in_place:
            self._check_writable(args[0])
        if not traced and not any(id(each) in self.complex.pairs for each in tensors):
            if name in DRAWS:
                return self._draw(func, name, in_place, args, kwargs)
            func = partial(func, inplace=True) if has_flag else func
            return self._constant(func, name, args, kwargs)

        for spelling in NUMPY_SPELLINGS.keys() & kwargs.keys():
            kwargs[NUMPY_SPELLINGS[spelling]] = kwargs.pop(spelling)
        if is_complex_call(name, read):
            if in_place and (id(args[0]) not in self.complex.pairs or name not in COMPLEX):
                raise Unsupported("it does not compile in place on complex numbers")
            return self.complex.translate(self, func, name, args, kwargs)
        if in_place and name in layout.MOVES:  # such as `squeeze_`, which changes no number
            moved = self.values.traced[id(self._move(getattr(Tensor, name), name, args, kwargs))]
            return self.values.bind(func(*args, **kwargs), moved.node, moved.axis).tensor
        if name == "dropout":
            kwargs["inplace"] = in_place
        result = self._translate(func, name, args, kwargs, traced)
        if in_place and name != "setitem" and result is not args[0]:
            # torch.nn.functional's `inplace=True` was left out of the call.
            made = self.values.traced[id(result)]
            result = self.values.bind(args[0], made.node, made.axis).tensor
        if in_place:
            fill = kwargs.get("value", args[-1]) if name == "masked_fill" else None
            self._update_views(args[0], isinstance(fill, float) and fill == -math.inf)
        if self.records_gradients and not torch.is_grad_enabled():
            self._mark_unrecorded(flatten(args[0] if in_place else result))
        return result

    def find(self, tensor: Tensor) -> Traced | None:
        traced = self.values.find(tensor)
        is_known = id(tensor) in self.derived or id(tensor) in self.complex.pairs
        if not (traced or is_known or isinstance(tensor, Parameter)):
            self.saw_unknown = True
            if is_functorch_wrapped_tensor(tensor) and self.find(get_unwrapped(tensor)):
                raise Unsupported("it is within `vmap` or another of torch.func's transforms")
        return traced

    def _check_writable(self, target: Tensor) -> None:
        self.complex.check_writable(target)
        if id(target) in self.values.traced or id(target) in self.complex.pairs:
            return
        owner = id(owner_of(target))
        read = (id(owner_of(source)) for source, _ in self.values.sources.values())
        if owner not in self.scratch or owner in read:
            raise Unsupported("it changes a tensor that outlives the step")

    def _update_views(self, target: Tensor, masks_scores: bool) -> None:
        """After an op in place, every tensor that shares its memory has changed too."""
        if id(owner_of(target)) not in self.values.traced:
            raise Unsupported("it writes through a view of a constant")
        written, memory = self.values.traced[id(target)], memory_of(target)
        for other in self.values.traced.values():
            if other is written or memory_of(other.tensor) != memory:
                continue
            # Through `detach` or `no_grad`, the values change and the gradients do not follow.
            linked = torch.is_grad_enabled() and owner_of(other.tensor) is owner_of(target)
            if linked or not self.records_gradients:
                other.node = layout.overlaid(self.values, other, written)
            elif masks_scores:  # which get no gradient at -inf, whether autograd sees it or not
                scores = layout.overlaid(self.values, other, written)
                other.node = nodes.where(scores <= -math.inf, -math.inf, other.node)
            else:
                other.overwritten = True

    def _mark_unrecorded(self, results: Iterable[Any]) -> None:
        for traced in filter(None, (self.values.traced.get(id(each)) for each in results)):
            traced.node, traced.unrecorded = nodes.apply("detach", traced.node), True

    def _constant(
        self, func: Call, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if name == "batch_norm" and kwargs.get("training"):
            raise Unsupported("it compiles only in eval mode")
        if isinstance(func, CUSTOM_OPS) and not str(func).startswith("aten."):
            raise Unsupported("it is a custom op, which may keep a state")
        draws = PrivateDraws()  # which is slow, so it is left out for ops that never draw
        with nullcontext() if name in POINTWISE or name in layout.MOVES else draws:
            result = func(*args, **kwargs)
        if draws.drawn:
            raise Unsupported("it draws random numbers in a way that does not compile")
        for tensor in flatten(result):
            if isinstance(tensor, Tensor) and not any(tensor is each for each in args):
                self.derived[id(tensor)] = tensor
                if tensor._base is None and name not in ("data", "detach"):
                    self.scratch.add(id(tensor))
        return result

    def _draw(
        self, func: Call, name: str, in_place: bool, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Tensor:
        """Random numbers become an input, which torch draws for every step before the kernel.

        The trace itself leaves torch's default generators alone, since other threads share them.
        """
        rows, has_template = self.values.rows, in_place or name in IMITATES
        if kwargs.get("generator"):
            raise Unsupported("it compiles only with torch's default generator")
        if name != "dropout":
            with PrivateDraws():
                result = func(*args, **kwargs)
        elif _drops_some(*args, **kwargs):
            result, has_template = args[0] if in_place else args[0].clone(), False
            func = _dropout_in_copy if in_place else func
        else:
            return self._constant(func, name, args, kwargs)
        if result.requires_grad or result.shape[:1] != (rows,):
            raise Unsupported("only a random mask with one row for each of the batch compiles")
        copies = [each.detach().clone() if isinstance(each, Tensor) else each for each in args]
        settings = copies[1:] if has_template else copies  # a template gives only its shape
        noise = self.values.noise(
            [func, result.shape, settings, [*kwargs.items()]],
            lambda: func(*copies, **kwargs).reshape(rows, -1).clone(),
            result.numel() // rows,
        )
        return self.values.bind(result, noise, self.values.first_axis).tensor

    def _translate(
        self,
        func: Call,
        name: str,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        traced: list[Traced],
    ) -> Any:
        options = {key: value for key, value in kwargs.items() if value is not None}
        if options.get("dtype") is torch.float32:  # as every result is
            del options["dtype"]
        if name in COMPOSITE:
            return self._composite(func, name, args, kwargs, options)
        if name in POINTWISE:
            if func is Tensor.where:
                func, args = torch.where, (args[1], args[0], *args[2:])
            overwrites_constant = identify(func)[1] and not self.values.find(args[0])
            before = (args[0].clone(), *args[1:]) if overwrites_constant else args
            return self._pointwise(func(*args, **kwargs), name, before, options, traced[0])
        if name in layout.MOVES:
            return self._move(func, name, args, kwargs)
        if name == "linear":
            return call_rule(self._linear, args, options)
        if name in PRODUCTS:
            return call_rule(self._matmul, (*args, *options.values()), {})
        if name == "einsum":
            return call_rule(self._einsum, flatten(args), options)
        if name in OPENED and hasattr(torch.overrides, "redispatch_function"):
            with self:
                return torch.overrides.redispatch_function(func, (Tensor,), args, kwargs)
        if name in ("sum", "amax"):
            reduce = partial(contract.reduction, name, traced[0])
            node, axis = call_rule(reduce, args[1:], options)
            return self.values.bind(func(*args, **kwargs), node, axis).tensor
        if name in CONVERTS:
            return self._convert(func(*args, **kwargs), args[0])
        if name == "setitem":
            return self._assign(*args)
        if name in READS_VALUES:
            raise Unsupported("Python reads or branches on a tensor's value; use torch.where")
        raise Unsupported("the compiler has no rule for it")

    def _composite(
        self,
        func: Call,
        name: str,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        options: dict[str, Any],
    ) -> Any:
        if func is Tensor.bernoulli_:
            raise Unsupported("in place, it compiles only on a new tensor, as from `empty_like`")
        with self:
            result = call_rule(COMPOSITE[name], args, options)
        made, in_place = self.values.find(result), identify(func)[1]
        if not made or result.is_contiguous() or in_place or name in DRAWS:
            return result
        # Torch's own result may be laid out otherwise, which matters to `view` and to dropout.
        return self.values.bind(func(*args, **kwargs), made.node, made.axis).tensor

    def _pointwise(
        self, result: Tensor, name: str, args: tuple[Any, ...], options: dict[str, Any], by: Traced
    ) -> Tensor:
        axis = None if by.axis is None else by.axis + result.dim() - by.tensor.dim()
        if name == "prelu" and result.dim() != 2:
            raise Unsupported("it compiles only on (batch, n)")

        def lift(value: Any) -> Any:
            if isinstance(value, Tensor):
                return layout.broadcast(self.values, value, result, axis)
            is_number = name in TAKES_NUMBERS and isinstance(value, int | float)
            return self.values.number(value) if is_number else value

        lifted = {key: lift(value) for key, value in options.items()}
        node: Node = call_rule(POINTWISE[name], [lift(each) for each in args], lifted)
        node = is_true(node) if result.dtype is torch.bool and name == "add" else node
        node = nodes.expand(node, result.numel() // self.values.rows)
        return self.values.bind(result, node, axis).tensor

    def _move(self, func: Call, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        first, *rest = args or [kwargs.pop("tensors")]
        others = [
            each for each in flatten((rest, list(kwargs.values()))) if isinstance(each, Tensor)
        ]
        if not name.endswith("_as") and any(map(self.values.find, others)):
            raise Unsupported("its index depends on the input or the state")
        result, tensors = func(first, *rest, **kwargs), flatten(first)
        if not any(map(self.values.find, tensors)):
            return self.derived.setdefault(id(result), result)

        def perform(positions: list[Tensor]) -> Any:
            return func(positions[0] if isinstance(first, Tensor) else positions, *rest, **kwargs)

        shown = [result.shape] if name.endswith("_as") else [rest, [*kwargs.values()]]
        signature = _signature((name, *kwargs), shown)
        layout.move(self.values, perform, tensors, result, signature)
        return result

    def _linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        found = self.values.find(x)
        if self.values.find(weight) or (found and weight.dim() == 1):
            result = self._einsum("...j,kj->...k" if weight.dim() > 1 else "...j,j", x, weight)
        elif found:
            node = contract.product(self.values, found, weight)
            result = self.values.bind(functional.linear(x, weight), node, found.axis).tensor
        else:
            result = functional.linear(x, weight)
            self.derived[id(result)] = result
        with self:
            return result if bias is None else result + bias

    def _matmul(self, a: Tensor, b: Tensor) -> Tensor:
        if b.dim() == 2 and not self.values.find(b):
            with self:
                return functional.linear(a, b.t())
        return self._contracted(a @ b, einsum.matmul_equation(a, b), (a, b))

    def _einsum(self, text: str, *operands: Tensor) -> Tensor:
        equation = einsum.Equation.parse(text, operands)
        if len(operands) <= 2:
            return self._contracted(torch.einsum(text, *operands), equation, operands)
        with self:
            return einsum.in_pairs(equation, operands)

    def _contracted(
        self, result: Tensor, equation: einsum.Equation, operands: tuple[Tensor, ...]
    ) -> Tensor:
        return self.values.bind(result, *einsum.contracted(self.values, equation, operands)).tensor

    def _convert(self, result: Any, source: Tensor) -> Any:
        found = self.values.find(source)
        if found and isinstance(result, Tensor) and result is not source:
            node = is_true(found.node) if result.dtype is torch.bool else found.node
            self.values.bind(result, node, found.axis)
        elif isinstance(result, Tensor) and not found:
            self.derived[id(result)] = result
        return result

    def _assign(self, target: Tensor, index: Any, value: Tensor | float) -> None:
        if self.values.find(index) and index.dtype is torch.bool and isinstance(value, int | float):
            with self:
                target.masked_fill_(index[(..., *[None] * (target.dim() - index.dim()))], value)
            return
        if any(map(self.values.find, flatten(index))):
            raise Unsupported("its index depends on the input or the state; use torch.where")
        if not self.values.find(value):
            value = torch.as_tensor(value, dtype=target.dtype).expand_as(target[index])

        def perform(tensors: list[Tensor]) -> Tensor:
            changed = tensors[0].clone()
            changed[index] = tensors[1]
            return changed

        assert isinstance(value, Tensor)
        before = target if self.values.find(target) else target.clone()
        layout.move(self.values, perform, [before, value], target, _signature("set", index))


def _dropout_in_copy(x: Tensor, p: float = 0.5, *_: bool, **__: bool) -> Tensor:
    """On a GPU, a seed gives one mask in place and another otherwise."""
    return torch.dropout_(x.clone(), p, True)


def _drops_some(x: Tensor, p: float = 0.5, training: bool = True, train: bool = True) -> bool:
    return 0 < p < 1 and training and train


def _signature(op: object, arguments: Any) -> object:
    """What tells one move from another, or None if it has an index that `repr` may not show."""
    is_plain = all(isinstance(x, int | slice) or x is None or x is ... for x in flatten(arguments))
    return (op, repr(arguments)) if is_plain else None


def owner_of(tensor: Tensor) -> Tensor:
    return tensor if tensor._base is None else tensor._base
