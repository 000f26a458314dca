"""Make `len(x)` follow the input in a file, as `x.shape[0]` does.

Python turns whatever `__len__` gives into an int. So, as `torch.fx.wrap` does, this gives the
user's modules another `len` while torch records.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from gatewise.exporting.guards import outside_caller
from gatewise.scan.python_state import is_users


class LenCalls(TorchFunctionMode):
    """Notes the lines that call `len` on a tensor, and what each got."""

    def __init__(self) -> None:
        super().__init__()
        self.scopes: dict[int, dict[str, Any]] = {}
        self.results: defaultdict[tuple[CodeType, int], set[int]] = defaultdict(set)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        if func is Tensor.__len__:
            caller = outside_caller(sys._getframe(1))
            scope = caller.f_globals
            if is_users(scope.get("__name__")) and "len" not in scope:
                self.scopes[id(scope)] = scope
                self.results[caller.f_code, caller.f_lineno].add(result)
        return result

    @contextmanager
    def traced(self) -> Iterator[None]:
        """For a recording at other sizes. A length that has not changed stays a plain int."""
        for scope in self.scopes.values():
            scope["len"] = self._len
        try:
            yield
        finally:
            for scope in self.scopes.values():
                del scope["len"]

    def _len(self, value: Any) -> int:
        caller, length = sys._getframe(1), len(value)
        earlier = self.results.get((caller.f_code, caller.f_lineno), {length})
        return value.shape[0] if isinstance(value, Tensor) and length not in earlier else length
