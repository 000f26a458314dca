"""Lay one series or many on a regular time grid. Gaps stay gaps: nothing is filled here."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from gatewise.arrays import Ints, offsets_of, ranges, run_starts
from gatewise.data.limits import LIMITS, check_limit
from gatewise.data.reading.cells import TEXT
from gatewise.data.reading.table import Table
from gatewise.data.reading.wide import to_long
from gatewise.data.time.clocks import Clock, Frequency, TradingClock
from gatewise.data.time.columns import time_columns
from gatewise.data.time.frequency import DAY_NAMES
from gatewise.data.time.placement import Placed, place
from gatewise.data.time.questions import ask_about_dates
from gatewise.data.time.readings import RULES, Readings, sorted_readings
from gatewise.data.time.zones import Zone
from gatewise.errors import GatewiseError
from gatewise.notes import Notes, collect, note, warn
from gatewise.settings.reading import GridSettings
from gatewise.wording import counted, quoted


@dataclass(frozen=True, eq=False)
class Grid:
    """All series end to end, each with every step from its first row to its last.

    Attributes:
        ids: One row for each series. It has no columns when there is no id.
        offsets: Series `i` is `offsets[i]:offsets[i + 1]` of every column.
        starts: The step, on `clock`, at which each series starts.
        columns: Numbers with NaN for a gap, or categories with code -1.
        native: The frequency of the file before resampling; None if its times are irregular.
        repeats: How many rows were dropped or merged because they shared a time.
        cells: How many values the rows of each step held, where rows may be merged.
        ending: The file's times mark the end of each reading's interval.
        notes: What was dropped, filled or merged, from the file to the grid.
    """

    name: str
    ids: pd.DataFrame
    offsets: Ints
    starts: Ints
    targets: list[str]
    columns: dict[str, Any] = field(repr=False)
    clock: Clock
    native: Frequency | None
    repeats: int
    cells: Ints | None = field(repr=False)
    ending: bool = False
    notes: Notes = field(default_factory=Notes)

    @property
    def n_series(self) -> int:
        return len(self.starts)

    @property
    def lengths(self) -> Ints:
        return np.diff(self.offsets)

    def steps(self) -> Ints:
        """The step of every position."""
        return ranges(self.starts, self.lengths)

    def label(self, series: int | np.integer) -> str:
        return ", ".join(f"{name}={cells.iloc[series]}" for name, cells in self.ids.items())

    def describe(self) -> str:
        first, last = self.starts.min(), (self.starts + self.lengths).max() - 1
        size = f" of {self.clock.freq}" if self.clock.dated else ""
        return (
            f"{counted(self.n_series, 'series')}, {counted(self.offsets[-1], 'step')}{size}, "
            f"from {self.clock.show(first)} to {self.clock.show(last)}"
        )

    def headline(self) -> str:
        return f"{self.name}: {self.describe()}."

    def state(self) -> dict[str, Any]:
        """What `make_grid` needs to read a later file in the same way, as JSON."""
        holidays = self.clock.holidays.tolist() if isinstance(self.clock, TradingClock) else []
        return {
            "categorical": [n for n, c in self.columns.items() if isinstance(c, pd.Categorical)],
            "dated": self.clock.dated,
            "zone": self.clock.zone.name,
            "frequency": self.native and asdict(self.native),
            "step": asdict(self.clock.frequency),
            "ending": self.ending,
            "holidays": holidays,
        }


def make_grid(
    table: Table,
    targets: Sequence[str],
    others: Sequence[str] = (),
    *,
    time: Sequence[str] = (),
    id: Sequence[str] = (),
    wide: bool = False,
    settings: GridSettings | None = None,
    state: Mapping[str, Any] | None = None,
) -> Grid:
    """Put the columns `targets` (numbers) and `others` (numbers or categories) on a grid.

    `state` is `Grid.state()` of the file that a model was trained on.
    """
    settings, state = settings or GridSettings(), state or {}
    if not state and not time and not wide and not table.date_index:
        ask_about_dates(table, [*targets, *others, *id])
    if time or not state:
        time = time_columns(table, time, wide)
    with collect() as notes:
        if wide:
            table, targets, time, id = to_long(table, targets, others, time, id)
        kinds = dict.fromkeys(targets, "number") | _kinds(table, others, targets, state)
        table = _without_blank_rows(table, time, list(kinds))
        series, ids = table.groups(id)
        check_limit("series", len(ids), table.name)
        readings = sorted_readings(table, kinds, time, series, settings.timezone, for_grid=True)
        grid, filled = grid_of(replace(readings, targets=targets), ids, settings, state)
        _report(grid, filled, settings.absent == "zero")
    return replace(grid, notes=Notes([*table.notes, *notes]))


def grid_of(
    readings: Readings, ids: pd.DataFrame, settings: GridSettings, state: Mapping[str, Any]
) -> tuple[Grid, int]:
    """The grid of sorted readings, and how many of its steps have one."""
    readings = _with_stamps(_in_trained_zone(readings, settings, state), settings, state)
    targets = list(readings.targets)
    for name, categories in readings.categories.items():
        check_limit("categories", len(categories), f"{readings.table.name}, column {quoted(name)}")
    rules = _rules(readings, targets, settings, bool(state))
    placed = place(readings, settings, rules, _merge_rules(targets, rules, settings), state)
    _check_size(placed, strict=not state and not settings.absent)
    cells = None
    if targets and (settings.freq or settings.duplicates or settings.absent):
        held = np.sum([~np.isnan(values) for values in readings.columns.values()], 0, np.int32)
        # A merged reading has the position of its first row.
        firsts = np.isin(readings.positions, placed.readings.positions, kind="table")
        cells = np.add.reduceat(held, np.flatnonzero(firsts))
    return _lay_out(placed, ids, cells, settings.absent == "zero"), len(placed.steps)


def _kinds(
    table: Table, others: Sequence[str], targets: Sequence[str], state: Mapping[str, Any]
) -> dict[str, str]:
    names = [name for name in others if name not in targets]
    if state:
        return {name: "category" if name in state["categorical"] else "number" for name in names}
    return {n: "number" if table.kind(n) in ("number", "empty") else "category" for n in names}


def _without_blank_rows(table: Table, time: Sequence[str], used: Sequence[str]) -> Table:
    """Drop the rows that have neither a time nor a value."""
    blank = np.full(len(table), bool(time))
    for name in (*time, *used):
        cells = table.column(name)
        if blank.any():
            blank &= np.array(cells.isna() | (cells == "" if cells.dtype == TEXT else False))
    if not blank.any() or blank.all():
        return table
    warn(f"Dropped {counted(blank.sum(), 'row')} with no time and no value.")
    return table.take(~blank)


def _with_stamps(readings: Readings, settings: GridSettings, state: Mapping[str, Any]) -> Readings:
    """Whether times mark the end of an interval: as the user says, as trained, or as they seem."""
    ending = state.get("ending", False) if state else readings.times.ending
    ending = settings.stamps == "end" if settings.stamps else ending
    return replace(readings, times=replace(readings.times, ending=ending and readings.times.dated))


def _in_trained_zone(
    readings: Readings, settings: GridSettings, state: Mapping[str, Any]
) -> Readings:
    """Keep to the local clock of training, so that the daily pattern does not shift."""
    times = readings.times
    if not state:
        return readings
    if times.dated != state["dated"]:
        trained = "dates" if state["dated"] else "a counter"
        raise readings.error(0, f"is another kind of time than the model's, which had {trained}.")
    if settings.timezone or times.zone.name == state["zone"]:
        return readings
    if times.zone.name is None or state["zone"] is None:
        had = f"were in {state['zone']}" if state["zone"] else "had no zone"
        note(f"The model's times {had}, unlike these. Both are taken as the same local clock.")
        if state["zone"] is None:
            wall = times.zone.to_wall(times.values)
            return replace(readings, times=replace(times, values=wall, zone=Zone()))
        zone = Zone.named(state["zone"])
        return replace(
            readings, times=replace(times, values=zone.to_instant(times.values), zone=zone)
        )
    zone = Zone.named(state["zone"])
    if zone.from_offsets and times.zone.from_offsets:  # the same place, in another season
        return readings
    return replace(readings, times=replace(times, zone=zone))


def _rules(
    readings: Readings, targets: Sequence[str], settings: GridSettings, trained: bool
) -> dict[str, str]:
    """How each column is combined in a bin."""
    table = readings.table
    rules = {name: "first" if name in readings.categories else "mean" for name in readings.columns}
    for item in settings.aggregate:
        column, _, rule = (part.strip() for part in item.rpartition("="))
        if rule.lower() not in RULES:
            raise GatewiseError(f"--aggregate {quoted(item)} must be COL={'|'.join(RULES)}.")
        if column and not table.has(column) and trained:
            continue  # a file of future values holds only the known columns
        for name in table.among(column, rules) if column else targets:
            if name in readings.categories and rule.lower() not in ("first", "last"):
                raise table.error(name, None, f"a category has no {rule}. Use first or last.")
            rules[name] = rule.lower()
    return rules


def _merge_rules(
    targets: Sequence[str], rules: Mapping[str, str], settings: GridSettings
) -> dict[str, str] | None:
    """How the rows that share a time are combined. None drops copies and refuses the others."""
    is_log = settings.absent == "zero" and any(rules[name] == "sum" for name in targets)
    duplicates = settings.duplicates or ("sum" if is_log else None)
    if duplicates is None:
        return None
    if duplicates in ("first", "last"):
        return dict.fromkeys(rules, duplicates)
    # Adding up two sales must not add up the two temperatures beside them.
    return {name: duplicates if name in targets else rule for name, rule in rules.items()}


def _lay_out(placed: Placed, ids: pd.DataFrame, cells: Ints | None, zeros: bool) -> Grid:
    """Put the readings at their steps. With `zeros`, a step with no row has targets of 0."""
    readings, steps, targets = placed.readings, placed.steps, list(placed.readings.targets)
    firsts = run_starts(readings.series)
    starts, ends = steps[firsts], np.roll(steps[firsts - 1], -1)
    observed = [steps[~np.isnan(readings.columns[name])] for name in targets if zeros]
    if zeros := any(map(len, observed)):
        # The log goes on until its last value, or up to an incomplete bin or known future after
        # it. An item that stopped selling has zeros for as long.
        last = np.concatenate(observed).max()
        last = steps[steps > last].min() - 1 if steps.max() > last else last
        ends = np.maximum(ends, last)
    lengths = ends - starts + 1
    check_limit("steps", int(lengths.sum()), readings.table.name)
    offsets = offsets_of(lengths)
    positions = steps + np.repeat(offsets[:-1] - starts, np.diff(firsts, append=len(steps)))
    columns: dict[str, Any] = {}
    for name, values in readings.columns.items():
        columns[name] = np.full(offsets[-1], np.nan)
        if zeros and name in targets:
            columns[name][ranges(starts, lengths) <= last] = 0
        columns[name][positions] = values
        if name in readings.categories:
            codes = np.nan_to_num(columns[name], nan=-1).astype(np.int32)
            columns[name] = pd.Categorical.from_codes(codes, readings.categories[name])
    if len(firsts) < len(ids):
        ids = ids.iloc[readings.series[firsts]].reset_index(drop=True)
    return Grid(
        readings.table.name,
        ids,
        offsets,
        starts,
        targets,
        columns,
        placed.clock,
        placed.native,
        readings.repeats,
        None if cells is None else np.bincount(positions, cells, offsets[-1]).astype(np.int32),
        bool(readings.times.ending),
    )


def _check_size(placed: Placed, strict: bool) -> None:
    """Refuse a grid that would be nearly all gaps, before it is allocated."""
    readings = placed.readings
    apart = np.diff(placed.steps) * (np.diff(readings.series) == 0)
    total = apart.sum(dtype=np.float64) + readings.series[-1] + 1
    if total <= min(max(1e3 if strict else 1e6, 50 * len(readings)), LIMITS["steps"]):
        return
    widest = apart.argmax()
    # Of the two rows around the widest gap, the one on the side with fewer rows is the suspect.
    own = np.flatnonzero(readings.series == readings.series[widest])
    stray, neighbour = (widest, widest + 1) if widest < own.mean() else (widest + 1, widest)
    raise readings.error(
        stray,
        f"lies far from {readings.times.show(readings.times.values[neighbour])}, and the grid "
        f"would need {total:,.0f} steps of {placed.clock.freq} for "
        f"{counted(len(readings), 'row')}. If it is mistyped, correct it; if not, pass a longer "
        "--freq or, for dates written as numbers, a --time-format.",
    )


def _report(grid: Grid, filled: int, zeros: bool) -> None:
    note(grid.headline())
    if isinstance(grid.clock, TradingClock):
        days = compress(DAY_NAMES, map(int, grid.clock.frequency.weekdays))
        slots = grid.clock.frequency.slots
        hours = f", {slots} a day" if slots > 1 else ""
        closed = len(grid.clock.holidays)
        holidays = f", less {counted(closed, 'holiday')}" if closed else ""
        note(f"Steps fall on trading days only ({', '.join(days).title()}{hours}){holidays}.")
    if absent := grid.offsets[-1] - filled:
        fate = "read as 0" if zeros else "left as gaps"
        note(f"Found no row for {counted(absent, 'step')}: {fate}.")
    for name, values in grid.columns.items():
        reported = 0 if zeros and name in grid.targets else absent
        if empty := np.count_nonzero(pd.isna(values)) - reported:
            note(f"Found no value of {quoted(name)} at {counted(empty, 'step')}.")
