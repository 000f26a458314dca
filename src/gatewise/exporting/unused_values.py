"""Find the lines that take a tensor's value only to keep it, as `self.norm = h.norm().item()` does.

A subclass of float could not report its use, since C code reads its number directly. So a trial
gives the line an object that is no number at all, and any code that needs one must ask or fail.
"""

import math
import operator
import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partialmethod
from typing import Any

from torch import nn
from torch.overrides import TorchFunctionMode

from gatewise.exporting.guards import GIVE_VALUES, place_of, users_caller
from gatewise.exporting.paths import CallPath, follow, partings
from gatewise.exporting.statements import only_reports
from gatewise.scan.python_state import PythonState, is_users


def unused_values(
    network: nn.Module, run: Callable[[], object], places: Collection[str]
) -> set[str]:
    """Those of `places` whose value reaches neither a tensor nor a branch."""

    def trial(place: str) -> CallPath | None:
        before = PythonState(network, math.inf, copies_tensors=False)
        path = None
        with suppress(Exception), _Sealing(place) as sealing:
            _, path = follow(lambda: (run(), run()))  # a call may read what the last one kept
        before.restore()
        sealing.is_over = True
        return None if sealing.is_used else path

    if not places or not (plain := trial("")):
        return set()
    return {each for each in places if (path := trial(each)) and not any(partings(plain, path))}


class _Sealing(TorchFunctionMode):
    def __init__(self, place: str) -> None:
        super().__init__()
        self.place, self.is_used, self.is_over = place, False, False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        caller = users_caller(sys._getframe(1)) if func.__name__ in GIVE_VALUES else None
        return _Sealed(result, self) if caller and place_of(caller) == self.place else result


class _Sealed:
    """Arithmetic with numbers gives another of these. Anything else is a use, or an error."""

    def __init__(self, value: Any, sealing: _Sealing) -> None:
        self.value, self.sealing = value, sealing

    def _read(self, function: Callable[..., Any], *others: Any) -> Any:
        caller = sys._getframe(1)
        while caller.f_back and not is_users(caller.f_globals.get("__name__")):
            caller = caller.f_back
        self.sealing.is_used |= not only_reports(caller, may_raise=False)
        return function(self.value, *others)

    def _compute(self, function: Callable[..., Any], order: int, *others: Any) -> Any:
        values = [x.value if isinstance(x, _Sealed) else x for x in (self, *others)][::order]
        if not self.sealing.is_over and all(isinstance(each, int | float) for each in values):
            return _Sealed(function(*values), self.sealing)
        self.sealing.is_used = True
        return function(*values)


for _name in "add sub mul truediv floordiv mod pow neg abs eq ne lt le gt ge round".split():
    _function = getattr(operator, _name, round)
    setattr(_Sealed, f"__{_name}__", partialmethod(_Sealed._compute, _function, 1))
    setattr(_Sealed, f"__r{_name}__", partialmethod(_Sealed._compute, _function, -1))
for _function in (bool, int, float, hash, repr, format):
    setattr(_Sealed, f"__{_function.__name__}__", partialmethod(_Sealed._read, _function))
