"""What a task offers so that it can be streamed, and what a stream remembers."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import is_list_like

from gatewise.data import Table, cell_text, read_table
from gatewise.errors import GatewiseError
from gatewise.interface.pipeline import Arrays, Network, Pipeline
from gatewise.interface.plain import Cells, NotPlain

P = TypeVar("P", bound=Pipeline)
Key = tuple[str, ...]
Rows = dict[str, NDArray[Any]]
# A result: a table, or a list or an array for each of its columns.
Columns: TypeAlias = pd.DataFrame | Mapping[str, Any]
# (inputs, memory or None for a fresh start) -> (output, new memory)
Carry = Callable[[Arrays, NDArray[Any] | None], tuple[NDArray[Any], NDArray[Any]]]


class Leap(NamedTuple):
    """A recent time that lay far after the one before it, and so may prove to be mistyped.

    Attributes:
        before: The sequence's state without that time, to go back to.
        shown: The time, as a message writes it.
        run: How many times there have been from this one on.
    """

    before: "SequenceState"
    time: float
    shown: str
    run: int


@dataclass(frozen=True)
class SequenceState:
    """What a stream remembers of one sequence. It never changes, so a failed step leaves no trace.

    Attributes:
        rows: The raw rows that later answers still depend on: floats, or objects for text.
        count: How many rows there have been in all.
        memory: The network's state, if it is carried.
        marks: Whatever else the kind of model needs, as JSON.
        leaps: The oldest comes first.
    """

    rows: Rows = field(default_factory=dict)
    count: int = 0
    memory: NDArray[np.float32] | None = None
    marks: dict[str, Any] = field(default_factory=dict)
    leaps: tuple[Leap, ...] = ()

    def __len__(self) -> int:
        return len(next(iter(self.rows.values()), ()))

    def state(self) -> dict[str, Any]:
        return {
            "numbers": _listed(self.rows, np.float64),
            "texts": _listed(self.rows, np.object_),
            "count": self.count,
            "memory": None if self.memory is None else self.memory.tolist(),
            "marks": deepcopy(self.marks),
            "leaps": [[before.state(), *rest] for before, *rest in self.leaps],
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
        leaps = tuple(
            Leap(cls.from_state(before), float(time), str(shown), int(run))
            for before, time, shown, run in state.get("leaps", ())
        )
        return cls(rows, int(state["count"]), memory, deepcopy(dict(state["marks"])), leaps)


UNSTARTED = SequenceState()
States = Mapping[Key, SequenceState]


class Streamer(ABC, Generic[P]):
    """How one kind of model takes new rows. It remembers nothing, so streams may share one.

    Attributes:
        optional_outputs: The numbers of an answer that may be NaN.
    """

    optional_outputs: ClassVar[tuple[str, ...]] = ()

    def __init__(self, pipeline: P, network: Network, carry: Carry) -> None:
        self.pipeline, self.network, self.carry = pipeline.long_form(), network, carry
        self.schema = pipeline.schema()

    @property
    def takes_future(self) -> bool:
        return False

    @abstractmethod
    def advance(
        self, sequences: States, table: Table, future: Table | None
    ) -> tuple[States, pd.DataFrame]:
        """The new state of each sequence in `table`, and the answer."""

    def advance_plain(
        self, sequences: States, cells: Cells, future: Cells | None
    ) -> tuple[States, Columns]:
        """`advance`, with no table on the way. It raises `NotPlain` to ask for that instead."""
        raise NotPlain

    def table(self, data: Any) -> Table:
        """Read data in the formats that the model was trained on."""
        return read_table(data, keep_totals=True)

    def read(self, observation: Any) -> Table:
        """One observation or several, in any form that `ModelStream.step` takes."""
        if isinstance(observation, pd.Series):
            return self.table(pd.DataFrame([observation]).infer_objects())
        if isinstance(observation, Mapping):
            return self.table({n: x if is_list_like(x) else [x] for n, x in observation.items()})
        if hasattr(observation, "columns") or isinstance(observation, str | os.PathLike):
            return self.table(observation)
        return self.table(pd.DataFrame(self.named(observation)).infer_objects())

    def label(self, key: Key) -> str:
        """A sequence's ids, as a message shows them."""
        return ", ".join(map("=".join, zip(self.schema.id, key, strict=False)))

    def named(self, numbers: Any) -> dict[str, NDArray[Any]]:
        """The columns of an array, which is (channels,) or (steps, channels)."""
        schema, values = self.schema, np.asarray(numbers, object)
        names = list(dict.fromkeys(schema.numbers))
        if values.ndim < 2:
            values = values.reshape((-1, 1) if len(names) == 1 else (1, -1))
        if schema.time or schema.texts or values.shape[1:] != (len(names),):
            raise GatewiseError(
                f"An observation holds {', '.join(schema.inputs)}. Give a dict or a table with "
                "those."
            )
        return dict(zip(names, values.T, strict=True))


def keys_of(ids: pd.DataFrame) -> list[Key]:
    """Ids as text, so that 7, 7.0 and "7" are one sequence."""
    columns = [map(cell_text, column) for _, column in ids.items()]
    return list(zip(*columns, strict=True)) if columns else [()] * len(ids)


def joined(*parts: Rows) -> Rows:
    present = [part for part in parts if part]
    if len(present) == 1:
        return present[0]
    return {name: np.concatenate([part[name] for part in present]) for name in present[0]}


def taken(rows: Rows, which: Any) -> Rows:
    """Copies, since a view would keep every row of a long history alive."""
    return {name: values[which].copy() for name, values in rows.items()}


def _listed(rows: Rows, dtype: type) -> dict[str, list[Any]]:
    """JSON has no NaN."""
    chosen = {name: each for name, each in rows.items() if each.dtype == dtype}
    return {name: _without_nan(each).tolist() for name, each in chosen.items()}


def _without_nan(values: NDArray[Any]) -> NDArray[Any]:
    gaps = values != values
    return np.where(gaps, np.array(None), values) if gaps.any() else values
