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

from gatewise.errors import GatewiseError
from gatewise.exporting.guards import GIVE_VALUES, NUMBER, place_of, users_caller


class LenCalls(TorchFunctionMode):
    """Notes the lines that call `len` on a tensor, that split one, and that take its values."""

    def __init__(self) -> None:
        super().__init__()
        self.takers: set[str] = set()
        self.scopes: dict[int, dict[str, Any]] = {}
        self.results: defaultdict[tuple[CodeType, int], set[int]] = defaultdict(set)
        # The lengths of the axis, by the place in the code and the size of a piece.
        self.splits: defaultdict[tuple[str, int], set[int]] = defaultdict(set)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        result, name = func(*args, **kwargs or {}), func.__name__
        if name not in ("__len__", "unbind", "split", *GIVE_VALUES):
            return result
        if (caller := users_caller(sys._getframe(1))) is None:
            return result
        if name in GIVE_VALUES:
            self.takers.add(place_of(caller))
        elif name != "__len__":
            self._note_split(place_of(caller), name, *args, **kwargs or {})
        elif "len" not in caller.f_globals:
            self.scopes[id(caller.f_globals)] = caller.f_globals
            self.results[caller.f_code, caller.f_lineno].add(result)
        return result

    def _note_split(self, place: str, name: str, *args: Any, **kwargs: Any) -> None:
        tensor, *rest = args or [kwargs["input"]]
        size = 1 if name == "unbind" else rest.pop(0)
        if isinstance(size, int):
            self.splits[place, size].add(tensor.size(rest[0] if rest else kwargs.get("dim", 0)))

    def check_splits(self, other: "LenCalls") -> None:
        """Python can count the pieces of a split, and the count is fixed in a recording."""
        for (place, size), lengths in self.splits.items():
            if lengths != other.splits.get((place, size), lengths):
                raise GatewiseError(
                    f"An axis that varies is split into pieces, so {NUMBER} ({place}). The file "
                    "was not written. Keep that size fixed in the probe, or use the tensor whole."
                )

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
