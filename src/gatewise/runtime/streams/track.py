"""What a stream remembers of one sequence."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gatewise.data import Table, cell_text
from gatewise.pipelines.base import Arrays

Key = tuple[str, ...]
Rows = dict[str, NDArray[Any]]
# (inputs, memory or None for a fresh start) -> (output, new memory)
Carry = Callable[[Arrays, NDArray[Any] | None], tuple[NDArray[Any], NDArray[Any]]]


@dataclass(frozen=True)
class Track:
    """It is replaced and never changed, so a step that fails leaves no trace.

    Attributes:
        rows: The raw rows that later answers still depend on: floats, or objects for text.
        count: How many rows there have been in all.
        memory: The network's state, if it is carried.
        marks: Whatever else the kind of model needs, as JSON.
    """

    rows: Rows = field(default_factory=dict)
    count: int = 0
    memory: NDArray[np.float32] | None = None
    marks: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(next(iter(self.rows.values()), ()))

    def state(self) -> dict[str, Any]:
        return {
            "numbers": _listed(self.rows, np.float64),
            "texts": _listed(self.rows, np.object_),
            "count": self.count,
            "memory": None if self.memory is None else self.memory.tolist(),
            "marks": self.marks,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        rows: Rows = {name: np.array(each, np.float64) for name, each in state["numbers"].items()}
        rows |= {name: np.array(each, object) for name, each in state["texts"].items()}
        memory = None if state["memory"] is None else np.array(state["memory"], np.float32)
        if len(set(map(len, rows.values()))) > 1:
            raise ValueError("its columns differ in length")
        if memory is not None and not np.isfinite(memory).all():
            raise ValueError("its memory is not finite")
        return cls(rows, int(state["count"]), memory, dict(state["marks"]))


class Follower(Protocol):
    """How one kind of model takes new rows."""

    def advance(
        self, tracks: Mapping[Key, Track], table: Table, future: Table | None
    ) -> tuple[dict[Key, Track], pd.DataFrame]:
        """The new track of each sequence in `table`, and the answer."""


def keys_of(ids: pd.DataFrame) -> list[Key]:
    """Ids as text, so that 7, 7.0 and "7" are one sequence."""
    columns = [map(cell_text, column) for _, column in ids.items()]
    return list(zip(*columns, strict=True)) if columns else [()] * len(ids)


def joined(*parts: Rows) -> Rows:
    present = [part for part in parts if part]
    return {name: np.concatenate([part[name] for part in present]) for name in present[0]}


def taken(rows: Rows, which: Any) -> Rows:
    """Copies, since a view would keep every row of a long history alive."""
    return {name: values[which].copy() for name, values in rows.items()}


def _listed(rows: Rows, dtype: type) -> dict[str, list[Any]]:
    """JSON has no NaN."""
    chosen = {name: each for name, each in rows.items() if each.dtype == dtype}
    return {name: np.where(pd.isna(each), None, each).tolist() for name, each in chosen.items()}  # type: ignore[call-overload]
