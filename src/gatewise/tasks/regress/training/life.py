"""Remaining life: derived from units that ran to failure, or read from a file of true values."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gatewise.arrays import Floats
from gatewise.data import read_table
from gatewise.errors import GatewiseError
from gatewise.notes import note
from gatewise.settings.reading import ReadSettings
from gatewise.tasks.shared.sensors.columns import SensorColumns, flags
from gatewise.tasks.shared.sensors.recordings import Recordings
from gatewise.wording import counted, listed


def elapsed(recordings: Recordings) -> Floats:
    """Each step's time: the time column's own numbers if it is a counter, else a count of steps."""
    counter = recordings.clock.dtype.kind in "iuf"
    return (recordings if counter else replace(recordings, times=None)).clock.to_numpy(np.float64)


def life_left(recordings: Recordings, cap: float, failed: str | None) -> pd.Series:
    """The time from each step to its unit's failure, not yet capped. NaN where it is unknown.

    A unit that did not fail has at least the cap left wherever its record goes on for that long.
    """
    time, owners = elapsed(recordings), recordings.owners
    ends = time[recordings.offsets[1:] - 1]
    if failed is None:
        return pd.Series(ends[owners] - time)
    if recordings.table is None:
        raise GatewiseError(f"{recordings.name} has no columns, so --failed cannot name one.")
    marked = flags(recordings.table, failed)[recordings.rows]
    if not marked.any():
        raise recordings.table.error(failed, None, "no unit failed. Mark those that did with 1.")
    # A mark on every row describes the unit. Otherwise the first mark is the moment of failure.
    throughout = np.logical_and.reduceat(marked, recordings.starts)
    first_mark = np.minimum.reduceat(np.where(marked, time, np.inf), recordings.starts)
    survived = np.isinf(first_mark)
    left = np.where(throughout | survived, ends, first_mark)[owners] - time
    note(f"{(~survived).sum():,} of {counted(len(ends), 'unit')} failed.")
    return pd.Series(left).where(left >= np.where(survived, cap, 0)[owners])


def read_truth(
    truth: Any, recordings: Recordings, columns: SensorColumns, reading: ReadSettings
) -> Floats:
    """One value for each sequence: matched by id if the file has ids, and otherwise by order."""
    source = truth if isinstance(truth, str | os.PathLike) else pd.DataFrame(truth)
    # The other options describe the layout of the data, which this file does not share.
    shared = {name: getattr(reading, name) for name in ("encoding", "decimal", "subtotals")}
    table = read_table(source, ReadSettings(**shared))
    ids = [name for name in recordings.ids if table.has(name)] if len(table.columns) > 1 else []
    others = [name for name in table.columns if name not in map(table.find, ids)]
    if len(others) != 1:
        raise table.error(
            None,
            None,
            f"--truth takes one column of values, beside any id columns ({listed(columns.id)}), "
            f"and this has {listed(others)}.",
        )
    values = table.numbers(others[0])
    keys = recordings.ids.astype(str)
    if ids:
        given = pd.MultiIndex.from_arrays([table.labels(name).astype(str) for name in ids])
        if given.has_duplicates:
            raise table.error(None, given.duplicated().argmax(), "this unit already has a value.")
        rows = given.get_indexer(pd.MultiIndex.from_frame(keys[ids]))
        if (rows < 0).any():
            raise table.error(
                None, None, f"there is no value for {recordings.label(int(rows.argmin()))}."
            )
        return values[rows]
    if len(values) != len(recordings):
        raise table.error(
            None,
            None,
            f"{counted(len(values), 'value')}, but {recordings.name} has "
            f"{counted(len(recordings), 'sequence')}. Give one for each, or add the id columns.",
        )
    # Where units are numbered from 1, line n is unit n, however the data's rows are sorted.
    numbers: Any = pd.to_numeric(keys.iloc[:, 0], errors="coerce") if keys.shape[1] == 1 else []
    numbered = sorted(numbers) == list(range(1, len(values) + 1))
    return values[np.asarray(numbers, dtype=int) - 1] if numbered else values
