"""Sequences of unequal length, for classification and regression."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from gatewise.arrays import Floats, Ints, offsets_of, run_numbers, run_starts
from gatewise.data.limits import check_limit
from gatewise.data.reading.table import Table
from gatewise.data.reading.wide import filled_lengths, id_column, report_left_out, step_columns
from gatewise.data.time.readings import merge_repeats, sorted_readings
from gatewise.data.time_units import SECOND


@dataclass(frozen=True, eq=False)
class SequenceSet:
    """Sequences end to end. `sequences[i]` is a (steps, channels) view of one.

    Attributes:
        values: (all steps, channels), with NaN for a missing value.
        offsets: Sequence `i` is `values[offsets[i]:offsets[i + 1]]`.
        ids: One row for each sequence. It may have no columns.
        rows: The table position of each step, or of each sequence if a row held a whole one.
        times: The time of each step, if the table gave one.
        instants: Those times as numbers: seconds if they are `dated`, or else a counter's values.
        step_of_row: For each row of a long table, its step. Repeated rows share one.
    """

    values: Floats = field(repr=False)
    offsets: Ints
    channels: list[str]
    ids: pd.DataFrame
    rows: Ints
    times: pd.Index | None = None
    instants: Floats | None = None
    dated: bool = False
    step_of_row: Ints | None = None

    @property
    def lengths(self) -> Ints:
        return np.diff(self.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> Floats:
        index = range(len(self))[index]
        return self.values[self.offsets[index] : self.offsets[index + 1]]


def read_sequences(
    table: Table,
    inputs: Sequence[str],
    id: Sequence[str] = (),
    time: Sequence[str] = (),
    categories: Sequence[str] = (),
) -> SequenceSet:
    """One sequence for each id of a long table, in order of appearance and sorted by time.

    The columns `categories` are no channels, but rows that differ in one are not repeats.
    """
    series, ids = table.groups(id)
    check_limit("series", len(ids), table.name)
    kinds = dict.fromkeys(categories if time else (), "category") | dict.fromkeys(inputs, "number")
    readings = sorted_readings(table, kinds, time, series)
    starts = run_starts(readings.series, readings.times.values)
    step_of_row = np.empty(len(table), dtype=np.int64)
    step_of_row[readings.positions] = run_numbers(np.diff(starts, append=len(table)))
    fix = (
        "If they belong to different sequences, tell those apart with --id. If both are steps, "
        "train with --time none, which takes the rows as they come."
    )
    readings = merge_repeats(readings, None, fix)
    channels = list(dict.fromkeys(inputs))
    values = np.column_stack(
        [np.empty((len(readings), 0)), *(readings.columns[n] for n in channels)]
    )
    offsets = offsets_of(np.bincount(readings.series))
    sequences = SequenceSet(
        values, offsets, channels, ids, readings.positions, step_of_row=step_of_row
    )
    if not time:
        return sequences
    times = readings.times
    instants = times.values / (SECOND if times.dated else 1)
    return replace(sequences, times=times.written(), instants=instants, dated=times.dated)


def wide_sequences(
    table: Table, exclude: Sequence[str] = (), id: Sequence[str] = ()
) -> SequenceSet:
    """One sequence of one channel for each row. The columns in `exclude` are no part of it."""
    names, others = step_columns(table, exclude, id)
    values = table.matrix(names, pooled=True)
    lengths = filled_lengths(values)
    if not lengths.all():
        raise table.error(
            None, lengths.argmin(), "the sequence is empty. Fill it in or drop the row."
        )
    if not id:  # a column that tells the rows apart is a key for the results, in later files too
        known = "id" in table.formats
        id = [n for n in id_column(table, names, others) if known or table.column(n).is_unique]
        if not id:
            table.formats.pop("id", None)
    report_left_out(table, [name for name in others if name not in id])
    steps = values[np.arange(len(names)) < lengths[:, None]]
    ids = pd.DataFrame({name: table.column(name) for name in id}, index=pd.RangeIndex(len(table)))
    return SequenceSet(steps[:, None], offsets_of(lengths), ["value"], ids, np.arange(len(table)))
