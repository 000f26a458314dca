"""The complex tensors of a step. Each is traced as two real ones, so a graph is always real."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gatewise.scan.complex_rules import COMPLEX, PARTWISE, TRANSFORMS, Pair, pair, partwise
from gatewise.scan.state import flatten, map_state
from gatewise.scan.values import OWN_GRADIENT, Unsupported, call_rule, memory_of

MAKES_COMPLEX = frozenset({"complex", "polar", "view_as_complex", "cfloat", *TRANSFORMS})


def is_complex_call(name: str, arguments: Iterable[Any]) -> bool:
    return name in MAKES_COMPLEX or any(
        each.is_complex() if isinstance(each, Tensor) else _is_complex_option(each)
        for each in arguments
    )


def _is_complex_option(value: Any) -> bool:
    return isinstance(value, complex) or (isinstance(value, torch.dtype) and value.is_complex)


class ComplexValues:
    """Each method that computes is given the `tracer`, under which rules do their real ops."""

    def __init__(self) -> None:
        self.pairs: dict[int, tuple[Tensor, Pair]] = {}
        # Memory that two tensors share unknown to the graph, so that neither may change in place.
        self.shared: set[int] = set()

    def bind(self, tensor: Tensor, parts: Pair) -> Tensor:
        if tensor.dtype is not torch.complex64:
            raise Unsupported(f"it gives {tensor.dtype}, and kernels compute in float32")
        self.pairs[id(tensor)] = tensor, parts
        return tensor

    def parts(self, value: Any) -> Any:
        """A `Pair` for a complex tensor or number, and anything else as it is."""
        if isinstance(value, complex):
            return Pair(value.real, value.imag)
        if not (isinstance(value, Tensor) and value.is_complex()):
            return value
        if id(value) not in self.pairs:
            value = value.resolve_conj()
            return Pair(value.real, value.imag)
        found = self.pairs[id(value)][1]
        recorded = (getattr(part, "requires_grad", False) for part in (found.re, found.im))
        if value.requires_grad and not any(recorded):
            raise Unsupported(OWN_GRADIENT)
        return found

    def check_writable(self, target: Tensor) -> None:
        if self.shared and memory_of(target) in self.shared:
            raise Unsupported("it changes a complex tensor that has views, or such a view")

    def translate(
        self,
        tracer: AbstractContextManager[Any],
        function: Callable[..., Any],
        name: str,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        if name not in PARTWISE and name not in COMPLEX:
            raise Unsupported("the compiler has no rule for it on complex numbers")
        if function is Tensor.where:
            function, args = torch.where, (args[1], args[0], *args[2:])
        with tracer:
            given = map_state(self.parts, args)
            options = {k: map_state(self.parts, v) for k, v in kwargs.items() if v is not None}
        result = function(*args, **kwargs)
        sources = [each for each in flatten(args) if isinstance(each, Tensor)]
        for tensor in flatten(result):
            if any(each is not tensor and memory_of(each) == memory_of(tensor) for each in sources):
                self.shared.add(memory_of(tensor))
        with tracer:
            rule = COMPLEX.get(name) or partial(partwise, function)
            parts = call_rule(rule, given, options)
            made = zip(flatten(result), flatten(parts), strict=True)
            owned = [(tensor, self._owned(pair(each), tensor)) for tensor, each in made]
        if isinstance(result, Tensor) and not result.is_complex():
            return self._real(result, owned[0][1].re)
        for tensor, each in owned:
            self.bind(tensor, each)
        return result

    def _owned(self, parts: Pair, like: Tensor) -> Pair:
        """Copies in the result's shape, since a rule may hand on its argument's own parts."""

        def own(part: Any) -> Any:
            if not isinstance(part, Tensor):
                return torch.full(like.shape, float(part), device=like.device) if part else 0
            return (part if part.shape == like.shape else part.expand(like.shape)).clone()

        re, im = own(parts.re), own(parts.im)
        is_zero = not isinstance(re, Tensor) and not isinstance(im, Tensor)
        return Pair(torch.zeros(like.shape, device=like.device) if is_zero else re, im)

    def _real(self, result: Tensor, traced: Tensor) -> Tensor:
        if result.dtype is not torch.float32:
            raise Unsupported(f"it gives {result.dtype}, and kernels compute in float32")
        if memory_of(result) in self.shared:
            self.shared.add(memory_of(traced))
        return traced
