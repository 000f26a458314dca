"""Streams of a series, with a forecast after each observation.

The raw rows of one look-back are kept and read again as `predict` reads a file, so that
resampling, gaps, holidays and clock changes mean the same in both.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gatewise.data import DAY, Grid, Table, Times, read_times
from gatewise.errors import GatewiseError
from gatewise.interface.pipeline import Network
from gatewise.interface.stream import (
    Carry,
    Key,
    Rows,
    Sequences,
    SequenceState,
    Streamer,
    joined,
    keys_of,
    taken,
)
from gatewise.tasks.forecast.columns import signals
from gatewise.tasks.forecast.extent import observed_lengths
from gatewise.tasks.forecast.panel import Origins
from gatewise.tasks.forecast.pipeline import ForecastPipeline

# ForecastColumns of the stream's own, which the space keeps apart from a file's.
COUNTER, INSTANT = " step", " instant"
# Steps kept before the look-back: an oldest bin may be incomplete, or a time a little early.
MARGIN = 3


class ForecastStreamer(Streamer[ForecastPipeline]):
    """A sequence's marks are `latest`, the last time with a target; `before`, a summary of the
    rows that were dropped; and `read`, the last step in a stateful model's memory."""

    def __init__(self, pipeline: ForecastPipeline, network: Network, carry: Carry) -> None:
        super().__init__(pipeline, network, carry)
        source = self.pipeline.source
        # A value that was accepted must not be taken for a placeholder when it is read again.
        reading = replace(source.reading, missing=(*source.reading.missing, "none"))
        if not source.time:
            source, reading = (
                replace(source, time=(COUNTER,)),
                replace(reading, time_format="count"),
            )
        self.source = replace(source, reading=reading)

    def table(self, data: Any) -> Table:
        return self.pipeline.source.table(data)

    def advance(
        self, sequences: Sequences, table: Table, future: Table | None
    ) -> tuple[Sequences, pd.DataFrame]:
        """Each series has its own clock and origin, so they advance one after another."""
        changed, answers = {}, []
        futures = {} if future is None else self._by_id(future)
        for key, rows in self._by_id(table).items():
            known = futures.get(key, futures.get(()))
            changed[key], answer = self._advance_one(
                sequences.get(key, SequenceState()), rows, known
            )
            answers.append(answer)
        answers = [each for each in answers if len(each)] or answers
        return changed, pd.concat(answers, ignore_index=True)

    def _by_id(self, table: Table) -> dict[Key, Table]:
        codes, ids = table.groups(self.schema.id if any(map(table.has, self.schema.id)) else ())
        if len(ids) == 1:
            return {keys_of(ids)[0]: table}
        groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
        return dict(zip(keys_of(ids), map(table.take, groups), strict=True))

    def _advance_one(
        self, state: SequenceState, table: Table, future: Table | None
    ) -> tuple[SequenceState, pd.DataFrame]:
        new, ahead, count = self._incoming(state, table, future)
        rows, ahead, times = self._in_order(state, new, ahead)
        marks, observed = dict(state.marks), self._observed(rows)
        if observed.any():
            marks["latest"] = float(rows[INSTANT][observed].max())
        ids = {name: table.column(name).iloc[0] for name in self.schema.id}
        grid = self._grid(pd.DataFrame(joined(rows, ahead) | ids))
        if grid is None:
            return SequenceState(rows, count, None, marks), pd.DataFrame(
                columns=list(self.schema.outputs)
            )
        grid = _after_summary(grid, marks.get("before"))
        origin = int(observed_lengths(grid)[0]) - 1
        memory = state.memory
        if self.pipeline.stateful and origin > 0:
            memory, marks["read"] = self._catch_up(grid, origin - 1, memory, marks.get("read"))
        answer, _ = self.pipeline.advance(grid, self.network, memory, fresh=1)
        if (oldest := origin - self.pipeline.history_steps - MARGIN) > 0:
            marks["before"] = self._summary(grid, oldest)
            cutoff = grid.clock.instants([grid.starts[0] + oldest])[0]
            # Times with no zone and times with one are matched by the local clock.
            cutoff -= DAY * ((times.zone.name is None) != (grid.clock.zone.name is None))
            rows = taken(rows, rows[INSTANT] >= cutoff)
        return SequenceState(rows, count, memory, marks), answer

    @property
    def _names(self) -> list[str]:
        return list(dict.fromkeys([*self.source.time, *self.schema.numbers, *self.schema.texts]))

    def _incoming(
        self, state: SequenceState, table: Table, future: Table | None
    ) -> tuple[Rows, Rows, int]:
        """The new rows, the rows of known future, and how many rows the stream has then had."""
        known = self.schema.known
        new = self._read(table, self._names)
        ahead = {} if future is None else self._read(future, [*self.source.time, *known])
        # With known columns, rows after the last target are the future, and will come again.
        observed = np.flatnonzero(self._observed(new))
        count = state.count + (int(observed.max(initial=0)) + 1 if known else len(table))
        if not self.schema.time:
            new[COUNTER] = state.count + 1.0 + np.arange(len(table))
            if future is not None:
                ahead[COUNTER] = count + 1.0 + np.arange(len(future))
        return new, ahead, count

    def _read(self, table: Table, wanted: list[str]) -> Rows:
        rows: Rows = {}
        for name in self._names:
            is_number = name in self.schema.numbers or name == COUNTER
            if name not in wanted or name == COUNTER:
                rows[name] = np.full(len(table), np.nan if is_number else None)
            elif is_number:
                rows[name] = table.numbers(name)
                # In a bin that is not yet whole, it would be taken now and overflow ever after.
                if (huge := np.abs(rows[name]) > np.finfo(np.float32).max).any():
                    raise table.error(name, huge.argmax(), "the value is beyond float32.")
            else:
                rows[name] = np.array(table.strings(name).to_pylist(), object)
        return rows

    def _observed(self, rows: Rows) -> Any:
        return np.any([~np.isnan(rows[name]) for name in self.source.targets], axis=0)

    def _in_order(self, state: SequenceState, new: Rows, ahead: Rows) -> tuple[Rows, Rows, Times]:
        """The stream's rows with the new ones, and the future after those.

        Kept rows past the last target hold a known future or a gap. New rows overwrite them.
        """
        latest, instants = state.marks.get("latest", -np.inf), state.rows.get(INSTANT, np.empty(0))
        settled = taken(state.rows, instants <= latest)
        # The rows before tell which of two a time is, in the hour that a clock change repeats.
        before = settled if self.source.gridding.timezone else {}
        parts = [{n: part[n] for n in self.source.time} for part in (before, new, ahead) if part]
        table = self.source.table(joined(*parts))
        times = read_times(table, self.source.time, self.source.gridding.timezone)
        count, spare = len(new[self.source.time[0]]), len(ahead.get(self.source.time[0], ()))
        new_instants, later = np.split(times.values[len(table) - count - spare :], [count])
        if new_instants.min() < latest:
            raise GatewiseError(
                f"The time {times.show(new_instants.min())} is before the stream's latest, "
                f"{times.show(latest)}. To start again from there, reset the stream."
            )
        pending = taken(state.rows, (instants > latest) & (instants < new_instants.min()))
        rows = joined(settled, pending, new | {INSTANT: new_instants})
        ahead = ahead and taken(ahead | {INSTANT: later}, later > new_instants.max())
        return rows, ahead, times

    def _grid(self, frame: pd.DataFrame) -> Grid | None:
        """None while a model that resamples waits for its first whole bin."""
        table = self.source.table(frame)
        try:
            return self.source.read(table)
        except GatewiseError:
            if not self.source.gridding.freq:
                raise
        # Any other fault is raised again here.
        lenient = replace(self.source.gridding, min_coverage=1e-9)
        replace(self.source, gridding=lenient).read(table)
        return None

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


def _after_summary(grid: Grid, before: dict[str, Any] | None) -> Grid:
    """`grid`, continued backwards to a step that holds the summary of the dropped rows."""
    if before is None:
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
    return replace(grid, starts=grid.starts - added, offsets=offsets, columns=columns)
