"""Make a file refuse the inputs for which the user's Python would have gone another way.

A recording holds one side of `if memory.shape[1] > 64`, and no check can try every length. ONNX
has no assertion, so a guard is a `Gather` of the factor 1, with an index that leaves its bounds.
The runtime's error then quotes the node's name, which says why.
"""

import ast
import linecache
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from types import FrameType
from typing import Any
from unittest import mock

import onnx
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from gatewise.backends.onnx.builder import walk_nodes
from gatewise.backends.onnx.recurrence import PLACEHOLDERS
from gatewise.scan.pointwise import POINTWISE
from gatewise.scan.python_state import is_users
from gatewise.scan.state import NESTS, flatten
from gatewise.scan.tracer import READS_VALUES, identify

BRANCH = "this input takes another branch than the file holds"
NUMBER = "the file holds a fixed number for a size or value that Python took"
TAKE_NUMBERS = READS_VALUES | {"format", "repr", "complex", "contains", "equal", "allclose"}
# Torch records what these make of a list as a constant.
COPY_LISTS = ("tensor", "as_tensor", "asarray", "new_tensor")
ARITHMETIC = {*POINTWISE, "full", "full_like", "new_full", "fill", "masked_fill"}
PASS_CALLS_ON = ("torch.overrides", "torch._tensor", "torch.functional", __name__)
REPORTERS = ("print", "warn", "warning", "info", "debug")
_TRACER: Any = torch._C._parse_dispatch_key("Tracer")
_recorded = torch._C._get_value_trace  # type: ignore[attr-defined]


class Guarding(TorchFunctionMode):
    """While torch records, a size is a tensor, so this sees where Python reads one.

    Attributes:
        in_fixed_step: The file takes this code from elsewhere, where the batch size was a constant.
            An `assert` then gets no guard, which would keep the ops that lead to its value.
    """

    def __init__(self) -> None:
        super().__init__()
        self.factors: list[Tensor] = []
        self.in_fixed_step = False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        result, (name, _) = func(*args, **kwargs or {}), identify(func)
        if name in ("__bool__", "is_nonzero"):
            self._guard(BRANCH, lambda: args[0].bool().long() != int(result))
        elif self.in_fixed_step and name in ARITHMETIC and torch.jit.is_tracing():
            is_data = isinstance(result, Tensor) and result.dim() > 0
            for each in (*args, *(kwargs or {}).values()):
                if is_data and isinstance(each, Tensor) and _is_from_batch(_recorded(each)):
                    self._guard(NUMBER, partial(_differs, each))
        elif func is not torch.complex:
            for each in _taken_by_python(name, args):
                if isinstance(each, Tensor) and not isinstance(each, nn.Parameter):
                    self._guard(NUMBER, partial(_differs, each))
        return result

    def _guard(self, reason: str, differs: Callable[[], Tensor]) -> None:
        caller = users_caller(sys._getframe())
        if caller is None or not torch.jit.is_tracing():
            return
        statements, may_raise = _statements_at(caller), reason == NUMBER or self.in_fixed_step
        if statements and all(_only_reports(each, may_raise) for each in statements):
            return
        name = f"guard {len(self.factors)}: {reason} ({place_of(caller)})"
        # A constructor such as `torch.Tensor([n])` has paused the recording.
        with torch._C._SetExcludeDispatchKeyGuard(_TRACER, False):
            self.factors.append(_Guard.apply(name, torch.ones(1), differs().long().reshape(1)))

    def guarded(self, results: Iterable[Tensor]) -> tuple[Tensor, ...]:
        """The same results, of which the first cannot be had without passing every guard."""
        first, *rest = results
        for factor in self.factors:
            one = factor[0].to(first.dtype)
            first = first & one if first.dtype is torch.bool else first * one
        return first, *rest


@contextmanager
def sizes_as_keys() -> Iterator[None]:
    """A tensor's hash is its id, so a recording would never find a size in a set or a dict."""

    def hash_of(tensor: Tensor) -> int:
        is_size = torch.jit.is_tracing() and tensor.dtype is torch.int64 and not tensor.dim()
        return hash(int(tensor)) if is_size and users_caller(sys._getframe()) else id(tensor)

    with mock.patch.object(Tensor, "__hash__", hash_of):
        yield


def users_caller(frame: FrameType | None) -> FrameType | None:
    """The user's frame that called a tensor's method, or gave the tensor to NumPy or the like."""
    while frame and not is_users(module := str(frame.f_globals.get("__name__"))):
        if module.startswith(("torch", "gatewise")) and not module.startswith(PASS_CALLS_ON):
            return None
        frame = frame.f_back
    return frame


def place_of(frame: FrameType) -> str:
    return f"{Path(frame.f_code.co_filename).name}, line {frame.f_lineno}"


def _taken_by_python(name: str, args: tuple[Any, ...]) -> Iterable[object]:
    """What a call turns into plain numbers, which a recording cannot follow."""
    if name == "__int__":
        return [args[0].long()]
    if name in TAKE_NUMBERS:
        return args
    if name in COPY_LISTS:
        return flatten([each for each in args if isinstance(each, NESTS)])
    if name == "nbytes":
        return [args[0].numel()]
    return args[0].shape[1:] if name == "stride" else ()


def _is_from_batch(value: Any) -> bool:
    """Whether a value in the recording is one number, computed from the size of a first axis."""
    node = value.node()
    if isinstance(value.type(), torch.TensorType) and value.type().dim():
        return False
    if node.kind() == "aten::size":
        return bool(node.inputsAt(1).toIValue() == 0)
    return node.kind() == "aten::numel" or any(map(_is_from_batch, node.inputs()))


def _differs(numbers: Tensor) -> Tensor:
    """From their present values. A runtime may round a fraction another way."""
    present = torch.tensor(numbers.tolist())
    if not numbers.is_floating_point():
        return (numbers.long() != present.long()).any()
    return ((numbers - present).abs() > 1e-6 * present.abs()).any()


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


def guards_in(graph: onnx.GraphProto) -> list[str]:
    """The reason and the place of each."""
    names = (node.name for node in walk_nodes(graph.node))
    return [name.partition(": ")[2] for name in names if BRANCH in name or NUMBER in name]
