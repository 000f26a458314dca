"""Make a file refuse the inputs for which the user's Python would have gone another way.

A recording holds one side of `if memory.shape[1] > 64`, and no check can try every length. ONNX
has no assertion, so a guard is a `Gather` of the factor 1, with an index that leaves its bounds.
The runtime's error then quotes the node's name, which says why.
"""

import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gatewise.backends.onnx.builder import replace_all, walk_nodes
from gatewise.backends.onnx.recurrence import PLACEHOLDERS
from gatewise.scan.python_state import is_users

BRANCH = "this input takes another branch than the file holds"
NUMBER = "the file holds a fixed number for a size that Python took"
TAKE_A_NUMBER = ("__int__", "__float__", "__index__", "item")  # `len` and `range` take an index


class Guarding(TorchFunctionMode):
    """While torch records, a size is a tensor, so this sees where Python reads one."""

    def __init__(self) -> None:
        super().__init__()
        self.factors: list[Tensor] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        result, name = func(*args, **kwargs or {}), func.__name__
        if name == "__bool__":
            self._guard(BRANCH, lambda: args[0].bool().long() != int(result))
        elif name in TAKE_A_NUMBER and not args[0].is_floating_point():
            self._guard(NUMBER, lambda: args[0].long() != int(result))
        return result

    def _guard(self, reason: str, differs: Callable[[], Tensor]) -> None:
        caller = sys._getframe(2)
        if is_users(caller.f_globals.get("__name__")) and torch.jit.is_tracing():
            place = f"{Path(caller.f_code.co_filename).name}, line {caller.f_lineno}"
            name = f"guard {len(self.factors)}: {reason} ({place})"
            self.factors.append(_Guard.apply(name, torch.ones(1), differs().long().reshape(1)))

    def guarded(self, results: Iterable[Tensor]) -> tuple[Tensor, ...]:
        """The same results, of which the first cannot be had without passing every guard."""
        first, *rest = results
        for factor in self.factors:
            one = factor[0].to(first.dtype)
            first = first & one if first.dtype is torch.bool else first * one
        return first, *rest


class _Guard(torch.autograd.Function):
    """Torch's exporter names nodes by itself, so the name travels as an attribute."""

    @staticmethod
    def forward(context: Any, name: str, one: Tensor, index: Tensor) -> Tensor:
        return one.clone()

    @staticmethod
    def symbolic(graph: Any, name: str, one: Any, index: Any) -> Any:
        return graph.op(f"{PLACEHOLDERS}::Guard", one, index, name_s=name).setType(one.type())


def write_guards(graph: onnx.GraphProto) -> None:
    for node in walk_nodes(graph.node):
        if (node.domain, node.op_type) == (PLACEHOLDERS, "Guard"):
            node.domain, node.op_type, node.name = "", "Gather", node.attribute.pop().s.decode()


def release_branch(graphs: Iterable[onnx.GraphProto], failure: str) -> bool:
    """Take out the guard of a branch that stopped the check, if one did.

    The check reaches that branch's other side, and so can tell whether the file is right there.
    """
    for node in (node for graph in graphs for node in walk_nodes(graph.node)):
        if node.op_type == "Gather" and BRANCH in node.name and node.name in failure:
            node.op_type = "Identity"
            replace_all(node.input, node.input[:1])
            return True
    return False
