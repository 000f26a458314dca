"""Follow the instructions of the user's code, to find where two runs of it go different ways."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FrameType
from typing import Any

from torch import Tensor, nn

from gatewise.exporting.statements import answers_about_types, cached_function, line_reports
from gatewise.scan.python_state import is_users
from gatewise.scan.state import flatten, map_state


class CallPath:
    """The way that one call took through its code.

    Attributes:
        steps: The offset and the line of each instruction. An answer to `type(n)` is a step too.
        calls: What each step called, by the step's index and the callee's code.
        matters: False for an installed package's code that has no tensor, such as a progress bar.
        uncached: Repeats the call of a function under `lru_cache`, with sizes as plain numbers.
    """

    def __init__(self, frame: FrameType) -> None:
        self.code = frame.f_code
        self.steps: list[tuple[object, int]] = [(-1, frame.f_lineno)]
        self.calls: defaultdict[int, dict[CodeType, list[CallPath]]] = defaultdict(dict)
        given, caller = dict(frame.f_locals), frame.f_back
        held = [each for each in flatten([*given.values()]) if isinstance(each, Tensor | nn.Module)]
        self.matters = bool(held) or "-packages" not in self.code.co_filename
        self.uncached: Callable[[], object] | None = None
        if caller and any(map(_may_be_size, held)) and (function := cached_function(caller)):
            arguments = {name: given[name] for name in given.keys() - self.code.co_freevars}
            self.uncached = partial(_call_plainly, function, arguments)


def _may_be_size(value: object) -> bool:
    return isinstance(value, Tensor) and not value.dim()


def _call_plainly(function: Any, arguments: dict[str, Any]) -> None:
    def plain(value: Any) -> Any:
        return value.item() if _may_be_size(value) else value

    function.__wrapped__(**{name: map_state(plain, each) for name, each in arguments.items()})


def follow(run: Callable[[], object]) -> tuple[Any, CallPath]:
    """The result and the path. A debugger or a coverage tool is set aside meanwhile."""
    own, other_tracer = sys._getframe(), sys.gettrace()
    stack = [CallPath(own)]

    def enter(frame: FrameType, event: str, argument: object) -> Any:
        if not is_users(frame.f_globals.get("__name__")):
            return None
        caller, call = stack[-1], CallPath(frame)
        caller.calls[len(caller.steps) - 1].setdefault(call.code, []).append(call)
        stack.append(call)
        frame.f_trace, frame.f_trace_opcodes = step, True
        return step

    def step(frame: FrameType, event: str, argument: object) -> Any:
        if event == "opcode":
            stack[-1].steps.append((frame.f_lasti, frame.f_lineno))
        elif event == "line" and (answers := answers_about_types(frame)):
            stack[-1].steps += [(-1, frame.f_lineno), (answers, frame.f_lineno)]
        elif event == "return":
            stack.pop()
        return step

    # Python 3.12 reports instructions only if some frame asked for them beforehand.
    own.f_trace, own.f_trace_opcodes = None, True
    sys.settrace(enter)
    try:
        return run(), stack[0]
    finally:
        sys.settrace(other_tracer)


def partings(plain: CallPath, other: CallPath) -> Iterator[tuple[CodeType, int]]:
    """The code and the line of each place after which `other` went another way."""
    for index, (ours, theirs) in enumerate(zip(plain.steps, other.steps, strict=False)):
        if ours[0] != theirs[0]:
            if other.matters:
                yield other.code, other.steps[index - 1][1]
            return
        if index in other.calls and not line_reports(other.code, theirs[1], may_raise=False):
            yield from _partings_within(plain.calls[index], other.calls[index])


def _partings_within(
    plain: dict[CodeType, list[CallPath]], other: dict[CodeType, list[CallPath]]
) -> Iterator[tuple[CodeType, int]]:
    """A call that only one run makes may be a cache's miss, or the garbage collector's."""
    has_another_callee = any(plain[code][0].matters for code in plain.keys() - other.keys())
    for code, calls in other.items():
        for pair in zip(plain.get(code, ()), calls, strict=False):
            yield from partings(*pair)
        if code not in plain and calls[0].uncached:
            with suppress(Exception):  # such as for want of its *args
                _, again = follow(calls[0].uncached)
                yield from partings(again.calls[0][code][0], calls[0])
        elif code not in plain and calls[0].matters and has_another_callee:  # as by singledispatch
            yield code, code.co_firstlineno
