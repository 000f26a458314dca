"""Rows in time order within each series, with repeats dropped and conflicts merged or refused."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gatewise.arrays import Flags, Floats, Ints, run_starts
from gatewise.data.reading.table import Table
from gatewise.data.time.columns import read_times
from gatewise.data.time.times import Times
from gatewise.data.time_units import HOUR, to_index
from gatewise.errors import GatewiseError
from gatewise.notes import note, warn
from gatewise.wording import counted, quoted

RULES = ("mean", "sum", "min", "max", "first", "last")


@dataclass(frozen=True, eq=False)
class Readings:
    """The used columns of a table. A category is held as its code, so that all are numbers."""

    table: Table
    time_names: list[str]
    positions: Ints  # in the table
    series: Ints
    times: Times
    columns: dict[str, Floats]
    categories: dict[str, pd.Index]
    targets: Sequence[str] = ()
    repeats: int = 0  # rows dropped or merged because they shared a time

    def __len__(self) -> int:
        return len(self.positions)

    def take(self, chosen: Ints | Flags) -> "Readings":
        return replace(
            self,
            positions=self.positions[chosen],
            series=self.series[chosen],
            times=replace(self.times, values=self.times.values[chosen]),
            columns={name: values[chosen] for name, values in self.columns.items()},
        )

    def error(self, index: int | np.integer, text: str) -> GatewiseError:
        """An error about the time of one reading, which starts the sentence."""
        column = self.time_names[0] if self.time_names else None
        time = self.times.show(self.times.values[index])
        return self.table.error(column, self.positions[index], f"{time} {text}")


def sorted_readings(
    table: Table,
    kinds: Mapping[str, str],
    time: Sequence[str],
    series: Ints,
    timezone: str | None = None,
    for_grid: bool = False,
) -> Readings:
    """Read each column as a "number" or a "category", and sort. With no time, rows count up."""
    names = [table.find(name) for name in time]
    columns, categories = {}, {}
    for name, kind in kinds.items():
        if kind == "category":
            labels = table.labels(name)
            columns[name] = np.where(labels.codes < 0, np.nan, labels.codes)
            categories[name] = labels.categories
        else:
            columns[name] = table.numbers(name)
    if names:
        times = read_times(table, names, timezone, series, for_grid)
    elif timezone:
        raise table.error(None, None, "--timezone needs dates: name their column with --time.")
    else:
        before = pd.Series(series).groupby(series).cumcount()
        times = Times(np.array(before + 1, dtype=np.float64), "count")
    readings = Readings(table, names, np.arange(len(table)), series, times, columns, categories)
    return _in_order(readings)


def _in_order(readings: Readings) -> Readings:
    if (np.diff(readings.series) < 0).any():
        readings = readings.take(np.argsort(readings.series, kind="stable"))
    same = np.diff(readings.series) == 0
    if not (same & (np.diff(readings.times.values) < 0)).any():
        return readings
    note("Sorted the rows by time.")
    return readings.take(np.lexsort((readings.times.values, readings.series)))


def combine(values: Floats, starts: Ints, rule: str) -> Floats:
    """One value for each run of rows, by a rule in `RULES`, skipping gaps."""
    if rule in ("min", "max"):
        return (np.fmin if rule == "min" else np.fmax).reduceat(values, starts)
    present = ~np.isnan(values)
    counts = np.add.reduceat(present, starts, dtype=np.int64)
    if rule in ("first", "last"):
        chosen = np.cumsum(counts) - (counts if rule == "first" else 1)
        combined = np.append(values[present], np.nan)[chosen]
    else:
        combined = np.add.reduceat(np.where(present, values, 0), starts, dtype=np.float64)
        combined /= np.maximum(counts, 1) if rule == "mean" else 1
    return np.where(counts > 0, combined, np.nan)


def merge_repeats(readings: Readings, rules: Mapping[str, str] | None, fix: str) -> Readings:
    """Leave one reading for each time of each series.

    With `rules`, every row counts, and each column is merged by its rule. Without, exact copies are
    dropped. Rows that differ are then refused, with `fix` as the advice, unless they are the hour
    that comes twice when clocks go back.
    """
    starts = run_starts(readings.series, readings.times.values)
    if len(starts) == len(readings):
        return readings
    readings = replace(readings, repeats=readings.repeats + len(readings) - len(starts))
    sizes = np.diff(starts, append=len(readings))
    if rules is None:
        readings = _drop_copies(readings, np.repeat(sizes > 1, sizes))
        starts = run_starts(readings.series, readings.times.values)
        if len(starts) == len(readings):
            return readings
        _check_conflicts(readings, starts, fix)
        rules = {
            name: "first" if name in readings.categories else "mean" for name in readings.columns
        }
    else:
        shared = counted(np.count_nonzero(sizes > 1), "time")
        note(f"Merged the rows of {shared} that came more than once.")
    merged = {
        name: combine(values, starts, rules[name]) for name, values in readings.columns.items()
    }
    return replace(readings.take(starts), columns=merged)


def _drop_copies(readings: Readings, shared: Flags) -> Readings:
    keys = (readings.series, readings.times.values, *readings.columns.values())
    copies = np.zeros(len(readings), dtype=bool)
    copies[shared] = pd.DataFrame({i: key[shared] for i, key in enumerate(keys)}).duplicated()
    if not copies.any():
        return readings
    first = readings.table.rows[readings.positions[copies.argmax()]]
    warn(f"Found {counted(copies.sum(), 'repeated row')}, such as row {first}. Each counts once.")
    return readings.take(~copies)


def _check_conflicts(readings: Readings, starts: Ints, fix: str) -> None:
    sizes = np.diff(starts, append=len(readings))
    differing = {
        name: combine(values, starts, "min") < combine(values, starts, "max")
        for name, values in readings.columns.items()
    }
    conflicts = np.logical_or.reduce(list(differing.values()))
    if partial := np.count_nonzero((sizes > 1) & ~conflicts):
        warn(f"Joined rows that fill each other's gaps, at {counted(partial, 'time')}.")
    runs = np.flatnonzero(conflicts)
    autumn = _clock_changes(readings, starts[runs], sizes[runs])
    if not autumn.all():
        run = runs[autumn.argmin()]
        name = next(name for name, differs in differing.items() if differs[run])
        rows = np.arange(starts[run], starts[run] + sizes[run])
        raise _conflict(readings, name, rows, int((~autumn).sum()), fix)
    if len(runs):
        first = readings.times.show(readings.times.values[starts[runs[0]]])
        warn(
            f"Averaged the two rows of {counted(len(runs), 'time')} repeated by a clock change "
            f"({first}). With --timezone they stay apart."
        )


def _clock_changes(readings: Readings, starts: Ints, sizes: Ints) -> Flags:
    """Which repeated times are one hour of a Sunday night on which clocks go back somewhere."""
    times = readings.times
    if times.style != "date" or times.zone.name or not len(starts):
        return np.zeros(len(starts), dtype=bool)
    values = times.values[starts]
    dates = to_index(values)
    date = dates.month * 100 + dates.day
    season = ((date >= 924) & (date <= 1107)) | ((date >= 401) & (date <= 407))
    nights = pd.Series(values).groupby([readings.series[starts], dates.normalize()])
    one_hour = (nights.transform("max") - nights.transform("min") < HOUR).to_numpy()
    at_night = (dates.day_of_week == 6) & (dates.hour >= 1) & (dates.hour <= 3)
    return (sizes == 2) & season & at_night & one_hour


def _conflict(readings: Readings, name: str, rows: Ints, count: int, fix: str) -> GatewiseError:
    table, values = readings.table, readings.columns[name]
    rows = rows[~np.isnan(values[rows])]
    pair = rows[0], rows[(values[rows] != values[rows[0]]).argmax()]
    first, second = sorted(readings.positions[row] for row in pair)
    if skipped := [p for p in (first, second) if p in readings.times.skipped]:
        return table.error(
            readings.time_names[0],
            skipped[0],
            f"the clock skips this time in {readings.times.zone.name}, so the file seems not to "
            "follow daylight saving. Give --timezone a fixed offset, like +01:00, or omit it.",
        )
    shown = " and ".join(quoted(table.column(name).iloc[position]) for position in (first, second))
    more = f" The same goes for {counted(count - 1, 'more time')}." if count > 1 else ""
    time = readings.times.show(readings.times.values[pair[0]])
    return table.error(
        name,
        None,
        f"row {table.rows[first]} and row {table.rows[second]} both have the time {time}, with "
        f"different values, {shown}.{more} {fix}",
    )
