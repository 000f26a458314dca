"""Which columns play which part, and how any later file is read by them."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from gatewise.arrays import Floats, Ints
from gatewise.data import (
    SequenceSet,
    Table,
    is_ts,
    read_sequences,
    read_table,
    read_ts,
    time_columns,
    wide_sequences,
)
from gatewise.errors import GatewiseError
from gatewise.notes import note
from gatewise.settings.reading import ReadSettings
from gatewise.stored import Stored
from gatewise.tasks.shared.preparation import downtime_flags
from gatewise.tasks.shared.sensors.arrays import SHAPES, from_arrays, is_array, spread_answers
from gatewise.tasks.shared.sensors.recordings import Recordings
from gatewise.wording import counted


@dataclass(frozen=True, kw_only=True)
class SensorColumns(Stored):
    """The roles that training gave to a table's columns.

    Attributes:
        layout: How the training data came: "long" (a row a step), "wide" (a row a sequence)
            or "arrays" (a .ts file too), whose channels are numbered from 1.
        numbers, categories: The inputs.
        answer: The label or target column. With `labelled`, it holds labels.
        skipped: A wide table's columns that are not steps, or the channels that are not read.
        numbered: How many columns the training table had, if no header named them.
        channels_first: How arrays are laid out. It is None only until training has checked them.
        with_keys: A classifier's results give the ids and times. Those of release 0.1.0 do not.
    """

    layout: str
    numbers: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    id: tuple[str, ...] = ()
    time: tuple[str, ...] = ()
    events: tuple[str, ...] = ()
    downtime: str | None = None
    answer: str | None = None
    labelled: bool = False
    skipped: tuple[str, ...] = ()
    numbered: int | None = None
    channels_first: bool | None = False
    with_keys: bool = False
    reading: ReadSettings = field(default_factory=ReadSettings)
    formats: dict[str, str] = field(default_factory=dict)

    def read(self, data: Any, y: Any = None, answers: bool = False, **reading: Any) -> Recordings:
        """The sequences in `data`. With `answers`, their labels or targets too: `y`, or its own."""
        settings = self.reading.changed(**reading)
        if isinstance(data, Recordings):
            return data
        if is_ts(data):
            sequences, own = read_ts(data, settings)
            recordings = self._from_values(str(data), sequences.values, sequences.offsets)
            y = own if y is None else y
        elif is_array(data):
            recordings = self._from_values("The data", *from_arrays(data, self.channels_first))
        else:
            inputs = (*self.numbers, *self.categories) if self.layout == "long" else ()
            names = (*self.id, *self.time, *inputs)
            keys = None if answers and self.layout == "wide" else (*self.id, *self.time)
            table = read_table(
                data, settings, self.formats, names=names, keep_totals=not answers, keys=keys
            )
            recordings = self._from_table(self._renumbered(table))
        return replace(recordings, answers=self._answers(recordings, y)) if answers else recordings

    def _from_values(self, name: str, values: Floats, offsets: Ints) -> Recordings:
        if self.categories or self.events or self.downtime:
            raise GatewiseError(f"{name}: this model reads named columns, so give it a table.")
        channels = self.numbers
        if self.layout == "arrays":
            count = len(self.numbers) + len(self.skipped) or values.shape[1]
            channels = tuple(str(n + 1) for n in range(count))
        if values.shape[1] != len(channels):
            raise GatewiseError(
                f"{name} has {counted(values.shape[1], 'channel')}, and the model reads "
                f"{len(channels)}. Arrays are shaped {SHAPES}."
            )
        ids = pd.DataFrame(index=pd.RangeIndex(len(offsets) - 1))
        inputs = pd.DataFrame(values, columns=list(channels))[list(self.numbers or channels)]
        return Recordings(name, inputs, offsets, ids, np.arange(len(values)))

    def _from_table(self, table: Table) -> Recordings:
        # One unit's own file has no need of an id. A model of arrays takes an "id" column.
        wanted = ("id",) if self.layout == "arrays" else self.id
        ids = wanted if any(map(table.has, wanted)) else ()
        steps_across = len(self.numbers + self.skipped) == 1 and len(table.columns) - len(ids) > 1
        if self.layout == "wide" or (self.layout == "arrays" and steps_across):
            return self._from_wide(table, ids)
        if self.id and not ids:
            note(f'{table.name} has no "{self.id[0]}", so it is read as one sequence.')
        time = self.time and time_columns(table, self.time)
        sequences = read_sequences(table, (*self.numbers, *self.events), ids, time, self.categories)
        count, rows = len(self.numbers), sequences.rows
        inputs = pd.DataFrame(sequences.values[:, :count], columns=list(self.numbers))
        for name in self.categories:
            inputs[name] = table.labels(name)[rows]
        return replace(
            _recordings(table, sequences, inputs, rows),
            times=sequences.times,
            instants=sequences.instants,
            dated=sequences.dated,
            step_of_row=sequences.step_of_row,
            events=sequences.values[:, count:] if self.events else None,
            downtime=flags(table, self.downtime)[rows] if self.downtime else None,
        )

    def _from_wide(self, table: Table, ids: tuple[str, ...]) -> Recordings:
        skipped = [name for name in self.skipped if table.has(name)]
        sequences = wide_sequences(table, exclude=skipped, id=ids)
        inputs = pd.DataFrame(sequences.values, columns=list(self.numbers))
        return _recordings(table, sequences, inputs, np.repeat(sequences.rows, sequences.lengths))

    def _renumbered(self, table: Table) -> Table:
        """Without a header, leaving the answer out would shift the number of each later column."""
        if not self.answer or not table.is_numbered or len(table.columns) + 1 != self.numbered:
            return table
        names = [str(n + 1) for n in range(self.numbered) if str(n + 1) != self.answer]
        return replace(table, cells=dict(zip(names, table.cells.values(), strict=True)))

    def _answers(self, recordings: Recordings, y: Any) -> pd.Series:
        table = recordings.table
        if y is None and table is not None and self.answer:
            y = typed_labels(table, self.answer) if self.labelled else table.numbers(self.answer)
        if y is None:
            what = "label" if self.labelled else "target"
            raise GatewiseError(
                f"{recordings.name} comes with no {what}s. Name their column with --{what} when "
                "training. Or, in Python, y should be a 1d array of them."
            )
        answers = spread_answers(y, recordings)
        return answers.astype("category") if self.labelled else _finite_numbers(answers)


def flags(table: Table, column: str) -> Any:
    """True where a column is non-zero, true or yes."""
    numeric = table.kind(column) in ("number", "empty")
    return downtime_flags(
        pd.Series(table.numbers(column) if numeric else table.labels(column), name=column)
    )


def typed_labels(table: Table, column: str) -> pd.Series:
    """A column of labels: text as it was typed, and a DataFrame's numbers as numbers."""
    labels, cells = table.labels(column), table.column(column)
    if isinstance(cells.dtype, pd.CategoricalDtype):
        kind = cells.cat.categories.dtype.kind
    else:
        kind = cells.dtype.kind
    if kind in "biuf":
        return cells.astype("category").where(labels.codes >= 0)
    return pd.Series(labels)


def _recordings(
    table: Table, sequences: SequenceSet, inputs: pd.DataFrame, rows: Ints
) -> Recordings:
    return Recordings(table.name, inputs, sequences.offsets, sequences.ids, rows, table)


def _finite_numbers(answers: pd.Series) -> pd.Series:
    numbers = pd.to_numeric(answers, errors="coerce").astype(np.float64)
    if (bad := answers.notna() & ~np.isfinite(numbers)).any():
        raise GatewiseError(f'the target "{answers[bad].iloc[0]}" is not a finite number.')
    return numbers
