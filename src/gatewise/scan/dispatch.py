"""Choose the backend that runs a scan."""

import importlib.util
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from gatewise.errors import CompileError
from gatewise.scan.call import Outcome, Scan
from gatewise.scan.cudnn import run_cudnn, stock_twin, suits_cudnn
from gatewise.scan.fused import run_fused
from gatewise.scan.loop import run_loop
from gatewise.scan.stock import StockCell
from gatewise.scan.trace import trace

BACKENDS = ("auto", "fused", "triton", "eager")
Handler = Callable[[Scan], Outcome]

_HANDLER: ContextVar[Handler | None] = ContextVar("handler", default=None)
_WARNED: WeakKeyDictionary[nn.Module, set[str]] = WeakKeyDictionary()


class FallbackWarning(UserWarning):
    """A layer runs in the Python loop, which is several times slower than a kernel."""


@contextmanager
def intercept(handler: Handler) -> Iterator[None]:
    """Within the block, `handler` runs every scan in place of its backend."""
    token = _HANDLER.set(handler)
    try:
        yield
    finally:
        _HANDLER.reset(token)


def is_intercepted() -> bool:
    return _HANDLER.get() is not None


def run(scan: Scan, backend: str) -> Outcome:
    if handler := _HANDLER.get():
        return handler(scan)
    if backend == "eager" or not scan.inputs[0].numel():
        return run_loop(scan)
    try:
        return _run_fast(scan, backend)
    except CompileError as refusal:
        if backend != "auto":
            raise
        reason = str(refusal)
    # The loop goes first: if the call is simply wrong, its error is the one to see.
    outcome = run_loop(scan)
    if reason not in _WARNED.setdefault(scan.layer, set()):
        _WARNED[scan.layer].add(reason)
        message = f"{type(scan.layer).__name__} runs in the Python loop: {reason}"
        warnings.warn(message, FallbackWarning, stacklevel=2)
    return outcome


def obstacle(x: Tensor) -> str | None:
    """Why the CPU kernel cannot take this input, whatever the cell."""
    if not x.is_cpu:
        return f"the kernel runs on the CPU, and the input is on {x.device}"
    return _wrong_type(x) or _recording(x)


def _wrong_type(x: Tensor) -> str | None:
    lowered = _is_autocast(x) and x.dtype in (torch.bfloat16, torch.float16)
    if x.dtype is not torch.float32 and not lowered:
        return f"kernels compute in float32, and the input is {x.dtype}"
    return None


def _recording(x: Tensor) -> str | None:
    recording = torch.jit.is_tracing() or torch.compiler.is_exporting()
    if recording or type(x) not in (Tensor, nn.Parameter) or _is_transformed():
        return "torch is tracing or transforming the call, and cannot see into a kernel"
    return None


def _is_transformed() -> bool:
    """Inside `torch.func.grad`, `vmap` or forward-mode AD. Torch has no public test for these."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def _is_autocast(x: Tensor) -> bool:
    return (x.is_cpu or x.is_cuda) and torch.is_autocast_enabled(x.device.type)


def _has_cudnn(x: Tensor) -> bool:
    return x.is_cuda


@contextmanager
def _compiling(x: Tensor, refusal: str | None) -> Iterator[None]:
    """Tracing and kernels work in float32, whatever autocast says."""
    if refusal:
        raise CompileError(refusal)
    try:
        with torch.autocast(x.device.type, enabled=False) if _is_autocast(x) else nullcontext():
            yield
    except RecursionError:
        raise CompileError("the cell's step is too deep a chain of ops") from None


def _run_fast(scan: Scan, backend: str) -> Outcome:
    x = scan.inputs[0]
    if backend == "triton":
        return _run_triton(scan)
    if backend == "auto" and _has_cudnn(x):
        return _run_cudnn(scan)
    bf16 = _is_autocast(x) and torch.get_autocast_dtype("cpu") is torch.bfloat16
    with _compiling(x, obstacle(x)):
        return run_fused(scan, trace(scan), bf16)


def _run_cudnn(scan: Scan) -> Outcome:
    x, cell = scan.inputs[0], scan.cell if isinstance(scan.cell, StockCell) else None
    with _compiling(x, _recording(x) or (None if cell else _wrong_type(x))):
        cell = (cell or stock_twin(scan)) if suits_cudnn(scan) else None
    if cell is None:
        raise CompileError(
            "cuDNN runs only a plain LSTM, GRU or RNN, without resets, extra inputs or "
            'checkpoints. Try backend="triton".'
        )
    return run_cudnn(scan, cell)


def _run_triton(scan: Scan) -> Outcome:
    if not importlib.util.find_spec("triton"):
        raise CompileError('backend="triton" needs Triton: pip install "gatewise[gpu]"')
    from gatewise.scan.gpu import run_triton

    x = scan.inputs[0]
    with _compiling(x, _wrong_type(x) or _recording(x)):
        return run_triton(scan)
