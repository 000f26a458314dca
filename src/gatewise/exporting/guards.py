"""Make a file refuse the inputs for which the user's Python would have gone another way.

A recording holds one side of `if memory.shape[1] > 64`, and no check can try every length. ONNX
has no assertion, so a guard is a `Gather` of the factor 1, with an index that leaves its bounds.
The runtime's error then quotes the node's name, which says why.
"""

import ast
import linecache
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from types import FrameType
from typing import Any

import onnx
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gatewise.backends.onnx.builder import replace_all, walk_nodes
from gatewise.backends.onnx.recurrence import PLACEHOLDERS
from gatewise.scan.python_state import is_users
from gatewise.scan.state import flatten

BRANCH = "this input takes another branch than the file holds"
NUMBER = "the file holds a fixed number for a size that Python took"
# `len` and `range` take an index.
TAKE_A_NUMBER = ("__int__", "__float__", "__index__", "__array__", "item", "numpy", "tolist")
PASS_CALLS_ON = ("torch.overrides", "torch._tensor", "numpy.")
REPORTERS = ("print", "warn", "warning", "info", "debug")


class Guarding(TorchFunctionMode):
    """While torch records, a size is a tensor, so this sees where Python reads one."""

    def __init__(self) -> None:
        super().__init__()
        self.factors: list[Tensor] = []
        self._from_sizes: dict[int, Tensor] = {}  # such as `n / 64`, by id

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        result, name = func(*args, **kwargs or {}), func.__name__
        if name == "__bool__":
            self._guard(BRANCH, lambda: args[0].bool().long() != int(result))
        elif name in TAKE_A_NUMBER and self._is_size(args[0]):
            number = args[0].long() if name == "__int__" else args[0]
            self._guard(NUMBER, lambda: _differs(number))
        elif isinstance(result, Tensor):
            tensors = [each for each in flatten(args) if isinstance(each, Tensor)]
            if result.dim() == 0 and tensors and all(map(self._is_size, tensors)):
                self._from_sizes[id(result)] = result
        return result

    def _is_size(self, tensor: Tensor) -> bool:
        is_whole = not (tensor.is_floating_point() or tensor.is_complex())
        return id(tensor) in self._from_sizes or (is_whole and int(tensor.numel()) == 1)

    def _guard(self, reason: str, differs: Callable[[], Tensor]) -> None:
        caller = outside_caller(sys._getframe(2))
        if not (is_users(caller.f_globals.get("__name__")) and torch.jit.is_tracing()):
            return
        # A branch that raises keeps its guard, so that the file refuses what the original does.
        statements = _statements_at(caller)
        if statements and all(_only_reports(each, reason == NUMBER) for each in statements):
            return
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


def outside_caller(frame: FrameType) -> FrameType:
    """The frame that called a tensor's method, or gave the tensor to NumPy."""
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(PASS_CALLS_ON):
        frame = frame.f_back
    return frame


def _differs(number: Tensor) -> Tensor:
    """From its present value. A runtime may round a fraction another way."""
    if not number.is_floating_point():
        return number.long() != int(number)
    return (number - number.item()).abs() > 1e-6 * abs(number.item())


def _statements_at(frame: FrameType) -> list[ast.stmt]:
    """Those whose own expressions are on the frame's line, if its source can be read."""
    found = _statements_by_line("".join(linecache.getlines(frame.f_code.co_filename)))
    return found.get(frame.f_lineno, [])


@lru_cache(maxsize=16)
def _statements_by_line(source: str) -> dict[int, list[ast.stmt]]:
    found: dict[int, list[ast.stmt]] = {}
    with suppress(SyntaxError):  # the file has been edited since it was imported
        for statement in ast.walk(ast.parse(source)):
            if isinstance(statement, ast.stmt):
                body = getattr(statement, "body", None)
                last = body[0].lineno - 1 if body else statement.end_lineno or 0
                for line in range(statement.lineno, max(statement.lineno, last) + 1):
                    found.setdefault(line, []).append(statement)
    return found


def _only_reports(statement: ast.stmt, may_raise: bool) -> bool:
    """Whether the statement has no effect on what the code computes."""
    match statement:
        case ast.Assert() | ast.Raise():
            return may_raise
        case ast.If(body=body, orelse=otherwise):
            return all(_only_reports(each, may_raise) for each in (*body, *otherwise))
        case ast.Expr(value=ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name))):
            return name in REPORTERS
    return False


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
