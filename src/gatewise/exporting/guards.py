"""Make a file refuse the inputs for which the user's Python would have gone another way.

A recording holds one side of `if memory.shape[1] > 64`, and no check can try every length. ONNX
has no assertion, so a guard is a `Gather` of the factor 1, with an index that leaves its bounds.
The runtime's error then quotes the node's name, which says why.
"""

import sys
from collections.abc import Callable, Collection, Iterable
from functools import partial
from pathlib import Path
from traceback import walk_stack
from types import CodeType, FrameType
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from gatewise.backends.onnx.builder import walk_nodes
from gatewise.backends.onnx.recurrence import PLACEHOLDERS
from gatewise.exporting.sizes import RESHAPES, is_from_batch, is_scaled_size, is_size, recorded
from gatewise.exporting.statements import only_reports
from gatewise.scan.pointwise import POINTWISE
from gatewise.scan.python_state import is_users
from gatewise.scan.state import NESTS, flatten
from gatewise.scan.tracer import READS_VALUES, identify

BRANCH = "this input takes another branch than the file holds"
NUMBER = "the file holds a fixed number for a size or value that Python took"
GIVE_VALUES = ("item", "tolist", "numpy")
TAKE_NUMBERS = READS_VALUES | {"format", "repr", "complex", "contains", "equal", "allclose"}
# Torch records what these make of a list as a constant.
COPY_LISTS = ("tensor", "as_tensor", "asarray", "new_tensor")
ARITHMETIC = {*POINTWISE, "full", "full_like", "new_full", "fill", "masked_fill"}
PASS_CALLS_ON = (
    "torch.overrides",
    "torch._jit_internal",
    "torch._tensor",
    "torch.functional",
    "torch.nn.functional",
    "torch.testing",
    __name__,
    "gatewise.exporting.plain_python",
)
_TRACER: Any = torch._C._parse_dispatch_key("Tracer")


class Guarding(TorchFunctionMode):
    """While torch records, a size is a tensor, so this sees where Python reads one.

    Attributes:
        unused: The places whose values are only kept, and need no guard.
        in_fixed_step: The file takes this code from elsewhere, where the batch size was a constant.
            An `assert` then gets no guard, which would keep the ops that lead to its value.
    """

    def __init__(self, unused: Collection[str]) -> None:
        super().__init__()
        self.unused = unused
        self.factors: list[Tensor] = []
        self.in_fixed_step = False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        name, in_place = identify(func)
        if in_place and args and is_size(args[0]):  # `n += 1` changes no other name for a number
            args = (args[0].clone(), *args[1:])
        tensors = _tensors_in((args, [*(kwargs or {}).values()]))
        uses = [(each, len(recorded(each).uses())) for each in tensors if is_size(each)]
        result = func(*args, **kwargs or {})
        if name in ("__bool__", "is_nonzero"):
            self._guard(name, BRANCH, lambda: args[0].bool().long() != int(result))
            return result
        fixed = [] if func is torch.complex else [*_taken_by_python(name, args)]
        if not fixed and (name == "setitem" or any(each.dim() for each in _tensors_in(result))):
            # Torch takes an argument such as `eps` or `scale` as a number, and records no use.
            fixed = [each for each, count in uses if len(recorded(each).uses()) == count]
            if self.in_fixed_step and torch.jit.is_tracing():
                fixed += [each for each in tensors if _holds_batch_size(name, each)]
        for each in fixed:
            if isinstance(each, Tensor) and not isinstance(each, nn.Parameter):
                self._guard(name, NUMBER, partial(_differs, each))
        return result

    def _guard(self, op: str, reason: str, differs: Callable[[], Tensor]) -> None:
        caller = users_caller(sys._getframe())
        if caller is None or not torch.jit.is_tracing():
            return
        if op in GIVE_VALUES and place_of(caller) in self.unused:
            return
        may_raise = reason == NUMBER or self.in_fixed_step or _is_comparing(caller)
        if only_reports(caller, may_raise):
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


def users_caller(frame: FrameType | None) -> FrameType | None:
    """The user's frame that called a tensor's method, or gave the tensor to NumPy or the like."""
    while frame and not is_users(module := str(frame.f_globals.get("__name__"))):
        if module.startswith(("torch.", "gatewise")) and not module.startswith(PASS_CALLS_ON):
            return None
        frame = frame.f_back
    return frame


def _is_comparing(caller: FrameType) -> bool:
    """Whether it waits for `assert_close`, which a runtime's own rounding could fail."""
    callee = next(each for each, _ in walk_stack(sys._getframe()) if each.f_back is caller)
    return str(callee.f_globals.get("__name__")).startswith("torch.testing")


def place_of(frame: FrameType) -> str:
    return place(frame.f_code, frame.f_lineno)


def place(code: CodeType, line: int) -> str:
    return f"{Path(code.co_filename).name}, line {line}"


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


def _tensors_in(arguments: Any) -> list[Tensor]:
    parts = [(x.start, x.stop, x.step) if isinstance(x, slice) else x for x in flatten(arguments)]
    return [each for each in flatten(parts) if isinstance(each, Tensor)]


def _holds_batch_size(op: str, argument: Tensor) -> bool:
    """Whether the batch size is a value in the call, and does not merely count or pick the rows."""
    if not is_from_batch(argument):
        return False
    if argument.dim():
        return op not in ("getitem", "setitem", *RESHAPES)
    return op in ARITHMETIC or not is_scaled_size(argument)


def _differs(numbers: Tensor) -> Tensor:
    """From their present values. A runtime may round a fraction another way."""
    present = torch.tensor(numbers.tolist())
    if not numbers.is_floating_point():
        return (numbers.long() != present.long()).any()
    return ((numbers - present).abs() > 1e-6 * present.abs()).any()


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
