"""Choose the backend that runs a scan."""

import importlib.util
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, partial
from typing import TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from gatewise.errors import CompileError
from gatewise.scan.attributes import is_library_class
from gatewise.scan.call import Outcome, Scan
from gatewise.scan.compile_budget import CompileBudget
from gatewise.scan.cudnn import run_cudnn, stock_twin, suits_cudnn
from gatewise.scan.fused import run_fused
from gatewise.scan.loop import run_loop
from gatewise.scan.modes import PLAIN_TENSORS, is_observed
from gatewise.scan.stock import StockCell
from gatewise.scan.trace import Trace, trace

BACKENDS = ("auto", "fused", "triton", "eager")
HALVES = (torch.bfloat16, torch.float16)
Handler = Callable[[Scan], Outcome]
Returned = TypeVar("Returned")

# The fewest steps that repay tracing a user's cell: for inference, and for training.
FEWEST_STEPS_TO_TRACE = (24, 10)
# The same for a cell whose trace is kept, where only the launch must be repaid.
FEWEST_STEPS_TO_LAUNCH = 3
# A cell that did not compile may change, so it is tried again after this many steps in the loop.
STEPS_BETWEEN_TRIES = 500

_HANDLER: ContextVar[Handler | None] = ContextVar("handler", default=None)


class FallbackWarning(UserWarning):
    """A layer runs in the Python loop, which is several times slower than a kernel."""


@dataclass
class _Refusals:
    """A layer's reasons so far, and for each kind of call the steps left until its next try."""

    reasons: set[str] = field(default_factory=set)
    waits: dict[object, int] = field(default_factory=dict)


_REFUSALS: WeakKeyDictionary[nn.Module, _Refusals] = WeakKeyDictionary()
_BUDGETS: WeakKeyDictionary[nn.Module, CompileBudget] = WeakKeyDictionary()


@contextmanager
def intercept(handler: Handler) -> Iterator[None]:
    """Within the block, `handler` runs every scan in place of its backend."""
    token = _HANDLER.set(handler)
    try:
        yield
    finally:
        _HANDLER.reset(token)


def is_intercepted() -> bool:
    return not is_dynamo_compiling() and _HANDLER.get() is not None


def run(scan: Scan, backend: str) -> Outcome:
    if is_dynamo_compiling():
        if backend in ("fused", "triton"):
            raise CompileError(f'One whole graph cannot hold backend="{backend}". Use "auto".')
        return run_loop(scan)
    if handler := _HANDLER.get():
        return handler(scan)
    if backend == "eager" or not scan.inputs[0].numel():
        return run_loop(scan)
    if backend == "auto":
        return _run_auto(scan)
    x = scan.inputs[0]
    if backend == "triton":
        refusal = _wrong_type(x) or _recording(x) or why_no_triton(x.device)
        return _compiled(lambda: _run_triton(scan, _checked_trace(scan)), x, refusal)
    return _run_cpu(scan, obstacle(x))


def run_quietly(scan: Scan) -> Outcome:
    """On the CPU kernel where that works and repays its cost, or else in the loop."""
    x = scan.inputs[0]
    if scan.layer.backend != "eager" and x.numel() and not is_short(scan.cell, x):
        with suppress(CompileError):
            return _run_cpu(scan, obstacle(x))
    return run_loop(scan)


def _run_auto(scan: Scan) -> Outcome:
    x = scan.inputs[0]
    if _recording(x):
        return run_loop(scan)
    known, short = _REFUSALS.get(scan.layer), is_short(scan.cell, x)
    if short and (known or x.shape[0] == 1):
        return run_loop(scan) if known and known.reasons else _loop_in_float32(scan)
    if known is None:
        known = _REFUSALS[scan.layer] = _Refusals()
    if known.waits and known.waits.get(kind := _kind_of_call(scan), 0) > 0:
        known.waits[kind] -= x.shape[0]
        return run_loop(scan)
    try:
        if not short:
            return _run_in_budget(scan) if scan.context else _run_kernel(scan)
        # A first trial on a few steps should still tell the user if the cell does not compile.
        refusal = _wrong_type(x) if _is_on_gpu(x) else unfit_for_kernel(x)
        _compiled(lambda: _checked_trace(scan), x, refusal)
        return _loop_in_float32(scan)
    except CompileError as refusal:
        reason = str(refusal)
    # The loop goes first: if the call is simply wrong, its error is the one to see.
    outcome = run_loop(scan)
    known.waits[_kind_of_call(scan)] = STEPS_BETWEEN_TRIES
    if reason not in known.reasons:
        known.reasons.add(reason)
        message = f"{type(scan.layer).__name__} runs in the Python loop: {reason}"
        warnings.warn(message, FallbackWarning, stacklevel=2)
    return outcome


def _run_in_budget(scan: Scan) -> Outcome:
    """Each shape of context may need its own kernel, which can cost more than it saves."""
    budget = _BUDGETS.setdefault(scan.layer, CompileBudget())
    if budget.allows_kernel(scan):
        return _run_kernel(scan, budget)
    budget.record_loop(scan)
    return _loop_in_float32(scan)


def _run_kernel(scan: Scan, budget: CompileBudget | None = None) -> Outcome:
    x = scan.inputs[0]
    return _run_gpu(scan, budget) if _is_on_gpu(x) else _run_cpu(scan, unfit_for_kernel(x), budget)


def _loop_in_float32(scan: Scan) -> Outcome:
    """The loop, with the float32 results that a generated kernel gives under autocast."""
    outputs, state = run_loop(scan)
    if not _is_autocast(outputs):
        return outputs, state
    outputs, *final = (each.float() if each.dtype in HALVES else each for each in (outputs, *state))
    return outputs, tuple(final)


def is_short(cell: object, x: Tensor) -> bool:
    """Whether the loop would finish before a kernel has repaid its cost. `x` has time first."""
    if isinstance(cell, StockCell):
        return False
    if is_library_class(type(cell)):
        return x.shape[0] < FEWEST_STEPS_TO_LAUNCH
    return x.shape[0] < FEWEST_STEPS_TO_TRACE[torch.is_grad_enabled()]


def _kind_of_call(scan: Scan) -> object:
    types = [(each.dtype, each.device) for each in (*scan.inputs, *scan.state, *scan.context)]
    return scan.suffix, scan.layer.training, torch.is_grad_enabled(), scan.resets is None, *types


def obstacle(x: Tensor) -> str | None:
    """Why the CPU kernel cannot take this input here, whatever the cell."""
    return unfit_for_kernel(x) or _recording(x)


def unfit_for_kernel(x: Tensor) -> str | None:
    if not x.is_cpu:
        return f"the kernel runs on the CPU, and the input is on {x.device}"
    if type(x) not in PLAIN_TENSORS:
        return f"a kernel cannot read a {type(x).__name__}"
    return None if x.dtype is torch.float32 else _wrong_type(x)


def _wrong_type(x: Tensor) -> str | None:
    lowered = _is_autocast(x) and x.dtype in HALVES
    if x.dtype is not torch.float32 and not lowered:
        return f"kernels compute in float32, and the input is {x.dtype}"
    return None


def _recording(x: Tensor) -> str | None:
    if type(x) not in PLAIN_TENSORS or is_observed():
        return "torch is tracing or transforming the call, and cannot see into a kernel"
    return None


def _is_autocast(x: Tensor) -> bool:
    if x.is_cpu:
        return torch.is_autocast_enabled("cpu")
    return x.is_cuda and torch.is_autocast_enabled("cuda")


def _is_on_gpu(x: Tensor) -> bool:
    return x.is_cuda


def _compiled(work: Callable[[], Returned], x: Tensor, refusal: str | None) -> Returned:
    """Tracing and kernels work in float32, whatever autocast says."""
    if refusal:
        raise CompileError(refusal)
    try:
        if not _is_autocast(x):
            return work()
        with torch.autocast(x.device.type, enabled=False):
            return work()
    except RecursionError:
        raise CompileError("the cell's step is too deep a chain of ops") from None


def _run_cpu(scan: Scan, refusal: str | None, budget: CompileBudget | None = None) -> Outcome:
    bf16 = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") is torch.bfloat16

    def traced_and_run() -> Outcome:
        traced = _checked_trace(scan)
        if budget:
            budget.record_kernel(scan, traced)
        return run_fused(scan, traced, bf16)

    return _compiled(traced_and_run, scan.inputs[0], refusal)


def _checked_trace(scan: Scan) -> Trace:
    traced = trace(scan)
    for each in (*scan.inputs, *scan.state, *traced.operands):
        if type(each) not in PLAIN_TENSORS:
            raise CompileError(f"a kernel cannot read a {type(each).__name__}")
    return traced


def _run_gpu(scan: Scan, budget: CompileBudget | None) -> Outcome:
    """On cuDNN where that has the cell, as it is the faster at most sizes, or else on Triton."""
    x, is_plain = scan.inputs[0], suits_cudnn(scan)
    if is_plain and isinstance(scan.cell, StockCell):
        return run_cudnn(scan, scan.cell)
    if len(x) < FEWEST_STEPS_TO_LAUNCH:
        return _loop_in_float32(scan)
    # Only once it is needed, since a trace could break the capture of a CUDA graph.
    traced = cache(lambda: _compiled(lambda: _checked_trace(scan), x, _wrong_type(x)))
    if is_plain and (twin := _compiled(partial(stock_twin, scan, traced()), x, None)):
        return run_cudnn(scan, twin)
    if refusal := why_no_triton(x.device):
        raise CompileError(
            f"{refusal}. cuDNN runs only a plain LSTM, GRU or RNN, without resets, extra inputs "
            "or checkpoints."
        )
    if budget:
        budget.record_kernel(scan, traced())
    return _compiled(partial(_run_triton, scan, traced()), x, None)


def why_no_triton(device: torch.device) -> str | None:
    if importlib.util.find_spec("triton") is None:
        if sys.platform != "linux":
            return "Triton is released only for Linux"
        return 'Triton is not installed: pip install "gatewise[gpu]"'
    try:
        from gatewise.scan.gpu import why_no_launch
    except ImportError as error:
        return f"Triton cannot be imported: {error}"
    return why_no_launch(device)


def _run_triton(scan: Scan, traced: Trace) -> Outcome:
    from gatewise.scan.gpu import run_triton

    return run_triton(scan, traced)
