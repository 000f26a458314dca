"""Sequences laid end to end, with whatever else is known of each step."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from gatewise.arrays import Flags, Floats, Ints, at_most, offsets_of, ranges, run_numbers
from gatewise.data import Table
from gatewise.errors import GatewiseError

_OF_STEPS = ("inputs", "rows", "times", "instants", "events", "downtime", "answers", "weights")


@dataclass(frozen=True)
class Recordings:
    """Raw sequences. Sequence i is `offsets[i]:offsets[i + 1]` of each array of steps.

    Attributes:
        name: The file, for messages.
        inputs: For each step, the input columns.
        ids: For each sequence, its id columns, if there are any.
        rows: For each step, its position in `table`, or in the order that it was given.
        instants: `times` as numbers: seconds if they are `dated`, or else a counter's values.
        answers: For each step, the label or target. A sequence's one answer is repeated.
        weights: For each step, the sample weight of its answer, if weights were given.
        step_of_row: For each row of a long table, its step. Repeated rows share one.
        shifted: What `shifted_copies` finds among the sequences, once they have been searched.
    """

    name: str
    inputs: pd.DataFrame
    offsets: Ints
    ids: pd.DataFrame
    rows: Ints
    table: Table | None = None
    times: pd.Index | None = None
    instants: Floats | None = None
    dated: bool = False
    events: Floats | None = None
    downtime: Flags | None = None
    answers: pd.Series | None = None
    weights: Floats | None = None
    step_of_row: Ints | None = None
    shifted: Ints | None = None

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def starts(self) -> Ints:
        return self.offsets[:-1]

    @property
    def lengths(self) -> Ints:
        return np.diff(self.offsets)

    @property
    def owners(self) -> Ints:
        """For each step, its sequence."""
        return run_numbers(self.lengths)

    @property
    def units(self) -> Ints:
        """For each sequence, a number that sequences with the same id share."""
        if self.ids.columns.empty:
            return np.arange(len(self))
        return (
            self.ids.groupby(list(self.ids), sort=False, observed=True).ngroup().to_numpy(np.int64)
        )

    @property
    def clock(self) -> pd.Index:
        """Each step's time, or else its number from 1."""
        if self.times is not None:
            return self.times
        return pd.Index(ranges(1, self.lengths))

    def answers_for(self, per_step: bool) -> pd.Series:
        """The answer of each step, or of each sequence. One that was not given is NaN."""
        assert self.answers is not None
        if per_step:
            return self.answers
        if (changing := self.first_changing()) is not None:
            raise GatewiseError(
                f"{self.name}: the answer changes within {self.label(changing)}, and this model "
                "gives one for each sequence. Correct the data, or train with --per-step."
            )
        return self.answers.groupby(self.owners).first()

    def first_changing(self) -> int | None:
        """The first sequence whose answer is not the same throughout, if there is one."""
        assert self.answers is not None
        changing = self.answers.groupby(self.owners).nunique().to_numpy() > 1
        return int(changing.argmax()) if changing.any() else None

    def label(self, sequence: int) -> str:
        ids = ", ".join(f"{name}={self.ids[name].iloc[sequence]}" for name in self.ids)
        return f"the sequence with {ids}" if ids else f"sequence {sequence + 1}"

    @property
    def given_order(self) -> Ints:
        """The step of each row that was given."""
        return (
            np.argsort(self.rows, kind="stable") if self.step_of_row is None else self.step_of_row
        )

    def result(self, values: pd.DataFrame, per_step: bool, with_time: bool) -> pd.DataFrame:
        """`values` after the ids: for each sequence, or for each row given, in their order."""
        if not per_step:
            return pd.concat([self.ids, values], axis=1)
        ids = self.ids.iloc[self.owners].reset_index(drop=True)
        keys = [ids, pd.DataFrame({"time": self.clock})] if with_time else [ids]
        return pd.concat([*keys, values], axis=1).iloc[self.given_order].reset_index(drop=True)

    def select(self, sequences: Ints, begin: int = 0, end: int | None = None) -> Self:
        """Some of the sequences, each cut to its steps from `begin` up to `end`."""
        lengths = at_most(self.lengths[sequences], end) - begin
        steps = ranges(self.starts[sequences] + begin, lengths)
        taken = {name: _take(getattr(self, name), steps) for name in _OF_STEPS}
        ids = _take(self.ids, sequences)
        if self.shifted is not None:
            places = np.full(len(self), -1)
            places[sequences] = np.arange(len(sequences))
            renumbered = np.vstack([places[self.shifted[:2]], self.shifted[2]])
            taken["shifted"] = renumbered[:, renumbered[:2].min(axis=0) >= 0]
        return replace(self, offsets=offsets_of(lengths), ids=ids, step_of_row=None, **taken)


def _take(values: Any, positions: Ints) -> Any:
    if isinstance(values, pd.DataFrame | pd.Series):
        return values.iloc[positions].reset_index(drop=True)
    return None if values is None else values[positions]
