"""Make the user's code take the same path in a recording as it does outside one."""

import builtins
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.onnx._internal.torchscript_exporter._globals import GLOBALS

from gatewise.exporting.guards import place_of, users_caller
from gatewise.exporting.sizes import is_size
from gatewise.exporting.statements import cached_function, serves_a_check
from gatewise.scan.python_state import is_users

# These ask on behalf of their caller.
QUESTIONS = ("is_tensor", "isscalar", "is_tracing", "is_in_onnx_export")
# Other threads meet the patches too, and a module may keep one. They get the plain answers.
_IS_RECORDING = ContextVar("is_recording", default=False)


@contextmanager
def sizes_as_numbers() -> Iterator[None]:
    """A size passes for a number in `isinstance` and `torch._check`, and in a set or a dict."""
    is_instance, check_with = isinstance, torch._check_with

    def is_of_kind(value: Any, kind: Any) -> bool:
        # Another thread may be in `torch.compile`, which cannot follow a look at the frames.
        may_be_size = type(value) is Tensor and not torch.compiler.is_dynamo_compiling()
        if may_be_size and _asker(sys._getframe(1)) and is_size(value):
            value = {torch.int64: 0, torch.bool: False}.get(value.dtype, 0.0)
        return is_instance(value, kind)

    def hash_of(tensor: Tensor) -> int:
        is_whole = torch.jit.is_tracing() and tensor.dtype is torch.int64 and not tensor.dim()
        caller = users_caller(sys._getframe()) if is_whole and _IS_RECORDING.get() else None
        # A cache, such as that of einops, had better miss: its function then follows the size.
        return hash(int(tensor)) if caller and not cached_function(caller) else id(tensor)

    def check(error: type[Exception], holds: Any, message: Any) -> None:
        is_recorded = type(holds) is Tensor and _IS_RECORDING.get()
        check_with(error, bool(holds) if is_recorded else holds, message)

    with (
        mock.patch.object(torch, "_check_with", check),
        mock.patch.object(Tensor, "__hash__", hash_of),
        mock.patch.object(builtins, "isinstance", is_of_kind),
    ):
        token = _IS_RECORDING.set(True)
        try:
            yield
        finally:
            _IS_RECORDING.reset(token)


@contextmanager
def hiding_the_recording() -> Iterator[set[str]]:
    """The user's code hears that it is not recorded. Gives the places that asked.

    Code that asks only in order to skip a check hears that it is.
    """
    places: set[str] = set()

    def answering(ask: Callable[..., Any], no: object = False) -> Callable[..., Any]:
        def answer(*args: Any) -> Any:
            if not (caller := _asker(sys._getframe(1))):
                return ask(*args)
            if serves_a_check(caller):
                return ask(*args) or True
            places.add(place_of(caller))
            return no

        return answer

    flag, core = vars(type(GLOBALS))["in_onnx_export"], torch._C
    with (
        mock.patch.object(core, "_is_tracing", answering(core._is_tracing)),
        mock.patch.object(core, "_get_tracing_state", answering(core._get_tracing_state, None)),
        mock.patch.object(type(GLOBALS), "in_onnx_export", flag.getter(answering(flag.fget))),
    ):
        yield places


def _asker(frame: FrameType) -> FrameType | None:
    if frame.f_code.co_name in QUESTIONS and frame.f_back:
        frame = frame.f_back
    return frame if _IS_RECORDING.get() and is_users(frame.f_globals.get("__name__")) else None
