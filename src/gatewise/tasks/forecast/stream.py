"""Streams of a series, with a forecast after each observation.

The raw rows of one look-back are kept and put on a grid again as `predict` does with a file, so
that resampling, gaps, holidays and clock changes mean the same in both.
"""

from dataclasses import replace
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from gatewise.data import DAY, Grid, Table, Times
from gatewise.errors import GatewiseError
from gatewise.interface import slips
from gatewise.interface.pipeline import Network
from gatewise.interface.plain import Cells, NotPlain
from gatewise.interface.stream import (
    UNSTARTED,
    Carry,
    Columns,
    Key,
    Leap,
    Rows,
    SequenceState,
    States,
    Streamer,
    joined,
    taken,
)
from gatewise.notes import warn
from gatewise.tasks.forecast.arrivals import INSTANT, Arrival, ArrivalReader, name_rows
from gatewise.tasks.forecast.calendar import DAY as DAY_SECONDS
from gatewise.tasks.forecast.closures import FEWEST_EMPTY_DAYS, new_with_empty_month
from gatewise.tasks.forecast.columns import signals
from gatewise.tasks.forecast.extent import observed_lengths
from gatewise.tasks.forecast.forecasts import Forecasts
from gatewise.tasks.forecast.own_months import own_months
from gatewise.tasks.forecast.panel import Earlier, Origins, Panel
from gatewise.tasks.forecast.pipeline import ForecastPipeline
from gatewise.tasks.forecast.remembering import RememberingPipeline

# Steps kept before the look-back: an oldest bin may be incomplete, or a time a little early.
MARGIN = 3
# Where a week or a step usually counts fewer than this, one with none is no sign of a closure.
FEW_COUNTED = 10
TO_LEARN = "run `update` on its history first, or give that history to `predict`."


class ForecastStreamer(Streamer[ForecastPipeline]):
    """Beside those of `slips.marks_after`, for the times that have a target, a sequence has marks.

    `before` is a summary of the rows that were dropped, and `read` the last step in a stateful
    memory. `origin` is that of its last forecast, which a new item needs.
    """

    def __init__(self, pipeline: ForecastPipeline, network: Network, carry: Carry) -> None:
        super().__init__(pipeline, network, carry)
        if self.pipeline.layout.recent_forecasts and not self.pipeline.stateful:
            self.pipeline = RememberingPipeline.of(self.pipeline)
        self.reader = ArrivalReader(self.pipeline, self.schema)

    @property
    def takes_future(self) -> bool:
        return bool(self.schema.known or self.reader.static)

    def table(self, data: Any) -> Table:
        return self.pipeline.source.table(data, subtotals=False)

    def advance(
        self, sequences: States, table: Table, future: Table | None
    ) -> tuple[States, pd.DataFrame]:
        """Each series has its own clock and origin, so they advance one after another."""
        reader = self.reader
        tables, futures = reader.by_id(table), {} if future is None else reader.by_id(future)
        for key, rows in futures.items() if reader.static else ():
            if key and not _has_begun(sequences.get(key, UNSTARTED)):
                tables.setdefault(key, rows)  # a new item may be in the future alone
        steps, blank = {}, {}
        for key, rows in tables.items():
            state = sequences.get(key, UNSTARTED)
            new = reader.from_table(state, rows, futures.get(key, futures.get(())))
            if _has_begun(state) or reader.observed(new.rows).any():
                steps[key] = self._advance_one(state, new)
            else:
                blank[key] = new
        changed = {key: state for key, (state, _) in steps.items()}
        if blank:
            steps |= self._advance_blank({**sequences, **changed}, blank)
        answers = [pd.DataFrame(steps[key][1]) for key in tables]
        answer = pd.concat([each for each in answers if len(each)] or answers, ignore_index=True)
        return {key: steps[key][0] for key in tables}, answer

    def advance_plain(
        self, sequences: States, cells: Cells, future: Cells | None
    ) -> tuple[States, Columns]:
        """For new rows of one series that has begun."""
        key = self.reader.plain_key(cells, future)
        if not _has_begun(state := sequences.get(key, UNSTARTED)):
            raise NotPlain
        state, answer = self._advance_one(state, self.reader.from_cells(state, cells, future))
        return {key: state}, answer

    def _advance_blank(
        self, sequences: States, arrivals: dict[Key, Arrival]
    ) -> dict[Key, tuple[SequenceState, Columns]]:
        """Series with no target yet start with the others, if they have attributes to go by."""
        begun = [state.marks for state in sequences.values() if _has_begun(state)]
        origin, steps = max(begun, key=itemgetter("latest"), default={}).get("origin"), {}
        for key, new in arrivals.items():
            if begun and not self.reader.static:
                warn(f"Left out, with no values: {self.label(key)}.")
                new = new._replace(to_grid=lambda *_: None)
            steps[key] = self._advance_one(sequences.get(key, UNSTARTED), new, origin)
        return steps

    def _advance_one(
        self, state: SequenceState, new: Arrival, others_origin: str | float | None = None
    ) -> tuple[SequenceState, Columns]:
        times, instants = new.times, new.rows[INSTANT]
        state = slips.state_to_continue(state, instants.min(), DAY if times.dated else None)
        self._refuse_placeholders(state, joined(new.rows, new.future))
        kept = self._rows_before(state, new.rows, times)
        rows = self._with_attributes(joined(kept, new.rows), state.rows)
        after = self._progress(state, rows, new)
        # The new rows overwrite the future, as they do the kept rows past the last target.
        later = np.flatnonzero(new.future.get(INSTANT, np.empty(0)) > instants.max())
        future_names = [new.future_names[n] for n in later.tolist()]
        names = name_rows(len(rows[INSTANT]) - len(instants), new.row_names, future_names)
        grid = new.to_grid(joined(rows, taken(new.future, later)), names)
        if grid is None:
            return replace(after, memory=None), pd.DataFrame(columns=list(self.schema.outputs))
        marks, memory = dict(after.marks), state.memory
        grid = _after_summary(grid, before := marks.get("before", {}))
        origin = int(observed_lengths(grid)[0]) - 1
        if self.pipeline.stateful and origin > 0:
            memory, marks["read"] = self._catch_up(grid, origin - 1, memory, marks.get("read"))
        earlier = Earlier(**{x: before[x] for x in Earlier._fields if x in before})
        forecasts, _ = self.pipeline.advance(
            grid,
            self.network,
            memory,
            1,
            others_origin=others_origin,
            earlier=earlier if before else None,
        )
        if self.reader.static and origin >= 0:
            marks["origin"] = grid.clock.stamp(grid.starts[0] + origin)
        history = self.pipeline.history_steps
        # A long history drops its old rows a few at a time.
        if (oldest := origin - history - MARGIN) > history // 32:
            marks["before"] = self._summary(grid, oldest) | self._season(forecasts, oldest, before)
            cutoff = grid.clock.instants([grid.starts[0] + oldest])[0]
            # Times with no zone and times with one are matched by the local clock.
            if (times.zone.name is None) != (grid.clock.zone.name is None):
                cutoff -= DAY
            rows = self._with_attributes(taken(rows, rows[INSTANT] >= cutoff), rows)
        return SequenceState(rows, after.count, memory, marks, after.leaps), forecasts.columns()

    def _progress(self, state: SequenceState, rows: Rows, new: Arrival) -> SequenceState:
        """`state` with the new rows and their times, before any forecast."""
        count, instants = self.reader.count_after(state, new.rows), new.rows[INSTANT]
        is_later = instants > state.marks.get("latest", -np.inf)
        times = sorted(set(instants[self.reader.observed(new.rows) & is_later].tolist()))
        leaps = slips.leaps_after(state, len(times))
        for place in slips.find_leaps(state.marks, times) if self.schema.time else ():
            time, run = times[place], len(times) - place
            marks = slips.marks_after(state.marks, times[:place])
            kept = taken(rows, rows[INSTANT] < time)
            before = SequenceState(kept, count - run, state.memory, marks)
            leaps += (Leap(before, time, new.times.show(time), run),)
        marks = slips.marks_after(state.marks, times)
        return SequenceState(rows, count, state.memory, marks, leaps)

    def _with_attributes(self, rows: Rows, earlier: Rows) -> Rows:
        """An attribute need be given only once, so it outlives the row that held it."""
        for name in self.reader.static:
            given = earlier.get(name, np.empty(0))
            if len(given := given[~pd.isna(given)]) and pd.isna(rows[name]).all():
                rows = rows | {name: np.append(rows[name][:-1], given[-1:])}
        return rows

    def _refuse_placeholders(self, state: SequenceState, new: Rows) -> None:
        columns = self.pipeline.columns
        if self.reader.plain.markers.extremes_are_real:
            return
        for names, scaler in (
            (columns.targets, columns.target_range),
            (columns.known.numeric, columns.known.scaler),
            (columns.past.numeric, columns.past.scaler),
        ):
            if given := [n for n, name in enumerate(names) if name in new]:
                chosen = [names[n] for n in given]
                values, kept = (
                    np.array([rows.get(name, ()) for name in chosen]).T
                    for rows in (new, state.rows)
                )
                slips.refuse_placeholders(
                    chosen, values, kept, scaler.low[given], scaler.high[given]
                )

    def _rows_before(self, state: SequenceState, new: Rows, times: Times) -> Rows:
        """Kept rows past the last target hold a known future or a gap. New rows overwrite them."""
        latest, instants = state.marks.get("latest", -np.inf), state.rows.get(INSTANT, np.empty(0))
        if (first := new[INSTANT].min()) < latest:
            raise GatewiseError(
                f"The time {times.show(first)} is before the stream's latest, "
                f"{times.show(latest)}. To start again from there, reset the stream."
            )
        kept = taken(state.rows, (instants <= latest) | (instants < first))
        every_row_counts = (
            self.pipeline.source.gridding.duplicates
            or self.pipeline.source.gridding.absent == "zero"
        )
        # Otherwise a copy counts once. If it stayed, each step of a look-back would warn of it.
        if first == latest and not every_row_counts and _ends_with_first(kept, new):
            return taken(kept, slice(-1))
        return kept

    def _catch_up(self, grid: Grid, until: int, memory: Any, read: Any) -> tuple[Any, Any]:
        """Read steps up to `until` into the memory. The origin stays out: more may come for it."""
        step = int(grid.starts[0]) + until
        fresh = until + 1 if read is None else step - grid.clock.step_at(read)
        if fresh <= 0:
            return memory, read
        stateful_runner = self.pipeline.stateful_runner(self.pipeline.panel(grid))
        origins = Origins.at(np.array([until]), len(grid.targets))
        return stateful_runner.run(origins, self.network, memory, fresh)[1], grid.clock.stamp(step)

    def _summary(self, grid: Grid, stop: int) -> dict[str, Any]:
        """All that a forecast owes to old steps: values that fill gaps, and any negative target."""
        preparation, values = self.pipeline.columns.preparation, {}
        for name in set(self.schema.numbers) - {preparation.downtime}:
            if len(present := np.flatnonzero(~np.isnan(grid.columns[name][: stop + 1]))):
                values[name] = float(grid.columns[name][present[-1]])
        for name, actual in zip(grid.targets, signals(grid, preparation)[0].T, strict=True):
            if (actual[: stop + 1] < 0).any():
                values[name] = float(np.nanmin(actual[: stop + 1]))
            elif values.get(name, 0) < 0:  # it came during downtime
                del values[name]
        return {"at": grid.clock.stamp(grid.starts[0] + stop - 1), "values": values}

    def _season(self, forecasts: Forecasts, stop: int, before: dict[str, Any]) -> dict[str, Any]:
        """What the old steps of a new series say of its months, as far as a stream can keep it."""
        panel = forecasts.panel
        season: dict[str, Any] = {}
        has_empty_month = new_with_empty_month(panel)[0]
        if has_empty_month and any(own_months(panel, forecasts.origins, self.pipeline.columns)):
            raise GatewiseError(f"{_too_short(panel.grid)}. It closes each year, so {TO_LEARN}")
        if before.get("empty_month"):
            season["empty_month"] = True
        elif has_empty_month and not self._is_sparse(panel):
            season["empty_month"] = True
            warn(
                f"{_too_short(panel.grid)}. It has been 0 for a week or more. "
                f"If it closes each year, {TO_LEARN}"
            )
        for name in Earlier._fields:
            if (values := getattr(panel, name)) is not None:
                season[name] = values[stop].tolist()
        return season

    def _is_sparse(self, panel: Panel) -> bool:
        """Whether it holds counts that are 0 for a week, or for a longer step, by chance."""
        values = panel.actual[np.isfinite(panel.actual)]
        steps = max(1, FEWEST_EMPTY_DAYS * DAY_SECONDS / (panel.grid.clock.seconds or np.inf))
        is_few = (values == values.round()).all() and steps * abs(values).mean() < FEW_COUNTED
        return bool(self.pipeline.columns.counts or is_few)


def _too_short(grid: Grid) -> str:
    return (
        f"{grid.label(0)} was not seen in training, and a stream keeps too little history to "
        "foresee its closed months"
    )


def _has_begun(state: SequenceState) -> bool:
    """Whether it has had a target."""
    return "latest" in state.marks


def _ends_with_first(kept: Rows, new: Rows) -> bool:
    pairs = ((kept[name][-1], new[name][0]) for name in kept)
    return all(a == b or (a != a and b != b) for a, b in pairs)


def _after_summary(grid: Grid, before: dict[str, Any]) -> Grid:
    """`grid`, continued backwards to a step that holds the summary of the dropped rows."""
    if not before:
        return grid
    added = max(1, int(grid.starts[0]) - grid.clock.step_at(before["at"]))
    positions = np.arange(-added, grid.offsets[-1]).clip(min=-1)
    columns = {
        name: pd.api.extensions.take(column, positions, allow_fill=True)
        for name, column in grid.columns.items()
    }
    for name, value in before["values"].items():
        columns[name][0] = value
    offsets = np.array([0, len(positions)])
    return replace(grid, starts=grid.starts - added, offsets=offsets, columns=columns, cells=None)
