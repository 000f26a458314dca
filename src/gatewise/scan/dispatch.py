"""Choose the backend that runs a scan."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from gatewise.errors import CompileError
from gatewise.scan.call import Outcome, Scan
from gatewise.scan.fused import run_fused
from gatewise.scan.loop import run_loop
from gatewise.scan.trace import trace

BACKENDS = ("auto", "fused", "eager")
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
        return _run_kernel(scan)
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
    lowered = torch.is_autocast_enabled("cpu") and x.dtype in (torch.bfloat16, torch.float16)
    if x.dtype is not torch.float32 and not lowered:
        return f"kernels compute in float32, and the input is {x.dtype}"
    recording = torch.jit.is_tracing() or torch.compiler.is_exporting()
    if recording or type(x) not in (Tensor, nn.Parameter) or _is_transformed():
        return "torch is tracing or transforming the call, and cannot see into a kernel"
    return None


def _is_transformed() -> bool:
    """Inside `torch.func.grad` or `vmap`. Torch has no public test for it."""
    return torch._C._are_functorch_transforms_active()


def _run_kernel(scan: Scan) -> Outcome:
    if reason := obstacle(scan.inputs[0]):
        raise CompileError(reason)
    try:
        if not torch.is_autocast_enabled("cpu"):
            return run_fused(scan, trace(scan))
        with torch.autocast("cpu", enabled=False):
            return run_fused(scan, trace(scan))
    except RecursionError:
        raise CompileError("the cell's step is too deep a chain of ops") from None
