"""Streams of a series, with a forecast after each observation.

The raw rows of one look-back are kept and put on a grid again as `predict` does with a file, so
that resampling, gaps, holidays and clock changes mean the same in both.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd

from gatewise.data import DAY, Grid, Readings, Table, Times, cell_text, grid_of, read_times
from gatewise.errors import GatewiseError
from gatewise.interface import slips
from gatewise.interface.pipeline import Network
from gatewise.interface.plain import Cells, NotPlain, PlainReader
from gatewise.interface.stream import (
    Carry,
    Columns,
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
from gatewise.tasks.forecast.remembering import RememberingNetwork

# Columns of the stream's own, which the space keeps apart from a file's.
COUNTER, INSTANT = " step", " instant"
# Steps kept before the look-back: an oldest bin may be incomplete, or a time a little early.
MARGIN = 3
# In a bin that is not yet whole, a larger value would be taken now and overflow ever after.
LARGEST = float(np.finfo(np.float32).max)


class ForecastStreamer(Streamer[ForecastPipeline]):
    """A sequence's marks are those of `slips.progress`, for the times that have a target; `before`,
    a summary of the rows that were dropped; and `read`, the last step in a stateful memory."""

    def __init__(self, pipeline: ForecastPipeline, network: Network, carry: Carry) -> None:
        super().__init__(pipeline, network, carry)
        if self.pipeline.layout.recent_forecasts and not self.pipeline.stateful:
            self.network = RememberingNetwork(network)
        source = self.pipeline.source
        # A value that was accepted must not be taken for a placeholder when it is read again.
        reading = replace(source.reading, missing=(*source.reading.missing, "none"))
        if not source.time:
            source, reading = (
                replace(source, time=(COUNTER,)),
                replace(reading, time_format="count"),
            )
        self.source = replace(source, reading=reading)
        self.reader = PlainReader(self.table, source.gridding.timezone)
        self._names = list(dict.fromkeys([*source.time, *self.schema.numbers, *self.schema.texts]))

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
            state = sequences.get(key, SequenceState())
            changed[key], answer = self._advance_by_table(state, rows, known)
            answers.append(pd.DataFrame(answer))
        answers = [each for each in answers if len(each)] or answers
        return changed, pd.concat(answers, ignore_index=True)

    def advance_plain(
        self, sequences: Sequences, cells: Cells, future: Cells | None
    ) -> tuple[Sequences, Columns]:
        """For new rows of one series that has begun."""
        key = self._plain_key(cells, self.schema.id)
        state = sequences.get(key)
        ids_ahead = self.reader.ids_among(future, self.schema.id) if future else ()
        is_others = future and ids_ahead and self._plain_key(future, ids_ahead) != key
        if state is None or "latest" not in state.marks or is_others:
            raise NotPlain
        new, times = self._plain_rows(cells, self._names)
        ahead = self._plain_rows(future, self._names_ahead, times)[0] if future else {}
        count = self._counted(state, new, ahead)
        if not self.schema.time:
            new[INSTANT] = new[COUNTER]
            ahead |= {INSTANT: ahead[COUNTER]} if ahead else {}
        elif times.dated:
            # The oldest row shows whether the kept ones were written as the new are.
            oldest = {self.source.time[0]: state.rows[self.source.time[0]][:1]}
            self._check_alike(times, self.reader.times(oldest, self.source.time)[0])
        ids = _ids_of(self.schema.id, *(cells[name][0] for name in self.schema.id))
        to_grid = partial(self._grid_of_arrays, ids, times)
        state, answer = self._advance_one(state, new, ahead, count, times, to_grid)
        return {key: state}, answer

    def _plain_key(self, cells: Cells, names: Sequence[str]) -> Key:
        labels = [set(self.reader.labels(cells, name)) for name in names]
        if any(len(each) > 1 for each in labels):
            raise NotPlain
        return tuple(each.pop() for each in labels)

    def _plain_rows(
        self, cells: Cells, wanted: list[str], like: Times | None = None
    ) -> tuple[Rows, Times]:
        count = len(next(iter(cells.values())))
        rows, times = self._blank_rows(count), Times(np.empty(0), "count")
        for name in wanted:
            if name in self.schema.numbers:
                rows[name] = self.reader.numbers(cells, [name])[:, 0]
                if (np.abs(rows[name]) > LARGEST).any():
                    raise NotPlain
            elif name in self.schema.texts:
                rows[name] = np.array(self.reader.labels(cells, name), object)
        if self.schema.time:
            times, _ = self.reader.times(cells, self.schema.time)
            self._check_alike(times, like or times)
            rows[self.schema.time[0]] = np.array(
                list(map(cell_text, cells[self.schema.time[0]])), object
            )
            rows[INSTANT] = times.values
        return rows, times

    def _check_alike(self, times: Times, others: Times) -> None:
        """Offsets that differ are a puzzle for the table, unless the model knows its zone."""
        names, trained = {times.zone.name, others.zone.name}, self.source.grid_state["zone"]
        knows_zone = trained is not None and trained[0] not in "+-" and None not in names
        if times.style != others.style or (len(names) > 1 and not knows_zone):
            raise NotPlain

    def _grid_of_arrays(self, ids: pd.DataFrame, times: Times, rows: Rows) -> Grid:
        instants, source = rows[INSTANT], self.source
        if not (instants[1:] > instants[:-1]).all():
            raise NotPlain
        columns, categories = {name: rows[name] for name in self.schema.numbers}, {}
        for name in self.schema.texts:
            codes, labels = pd.factorize(rows[name])
            if not all(label.isascii() for label in labels):  # two spellings may be one label
                raise NotPlain
            columns[name], categories[name] = np.where(codes < 0, np.nan, codes), pd.Index(labels)
        table = self.reader.table_of({name: rows[name] for name in self._names})
        order = [*source.targets, *source.others]
        readings = Readings(
            table,
            list(source.time),
            table.rows,
            np.zeros(len(instants), np.int64),
            replace(times, values=instants),
            {name: columns[name] for name in order},
            categories,
            source.targets,
        )
        try:
            grid, _ = grid_of(readings, ids, source.gridding, source.grid_state)
        except GatewiseError:
            raise NotPlain from None
        if not observed_lengths(grid)[0]:
            raise NotPlain
        return grid

    def _by_id(self, table: Table) -> dict[Key, Table]:
        codes, ids = table.groups(self.schema.id if any(map(table.has, self.schema.id)) else ())
        if len(ids) == 1:
            return {keys_of(ids)[0]: table}
        groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
        return dict(zip(keys_of(ids), map(table.take, groups), strict=True))

    def _advance_by_table(
        self, state: SequenceState, table: Table, future: Table | None
    ) -> tuple[SequenceState, Columns]:
        new = self._read(table, self._names)
        ahead = {} if future is None else self._read(future, self._names_ahead)
        count = self._counted(state, new, ahead)
        times = self._add_instants(state, new, ahead)
        ids = {name: table.column(name).iloc[0] for name in self.schema.id}
        return self._advance_one(state, new, ahead, count, times, partial(self._grid, ids))

    def _advance_one(
        self,
        state: SequenceState,
        new: Rows,
        ahead: Rows,
        count: int,
        times: Times,
        to_grid: Callable[[Rows], Grid | None],
    ) -> tuple[SequenceState, Columns]:
        """`times` shows how the new rows' times were written. Their values are in the rows."""
        state = slips.state_to_continue(state, new[INSTANT].min(), DAY if times.dated else None)
        self._refuse_placeholders(state, joined(new, ahead))
        rows, ahead = self._in_order(state, new, ahead, times)
        marks, fallback = self._progress(state, rows, new, count, times)
        grid = to_grid(joined(rows, ahead))
        if grid is None:
            nothing = pd.DataFrame(columns=list(self.schema.outputs))
            return SequenceState(rows, count, None, marks, fallback), nothing
        grid = _after_summary(grid, marks.get("before"))
        origin = int(observed_lengths(grid)[0]) - 1
        memory = state.memory
        if self.pipeline.stateful and origin > 0:
            memory, marks["read"] = self._catch_up(grid, origin - 1, memory, marks.get("read"))
        forecasts, _ = self.pipeline.advance(grid, self.network, memory, fresh=1)
        history = self.pipeline.history_steps
        # A long history drops its old rows a few at a time.
        if (oldest := origin - history - MARGIN) > history // 32:
            marks["before"] = self._summary(grid, oldest)
            cutoff = grid.clock.instants([grid.starts[0] + oldest])[0]
            # Times with no zone and times with one are matched by the local clock.
            cutoff -= DAY * ((times.zone.name is None) != (grid.clock.zone.name is None))
            rows = taken(rows, rows[INSTANT] >= cutoff)
        return SequenceState(rows, count, memory, marks, fallback), forecasts.columns()

    def _progress(
        self, state: SequenceState, rows: Rows, new: Rows, count: int, times: Times
    ) -> tuple[dict[str, Any], SequenceState | None]:
        """The new marks, and the state to go back to if the latest time may be mistyped."""
        observed = np.unique(new[INSTANT][self._observed(new)]).tolist()
        if not observed or observed[-1] == state.marks.get("latest"):
            return dict(state.marks), state.fallback
        marks, leap = slips.progress(state.marks, observed)
        marks.pop("shown", None)
        if not leap or not self.schema.time:
            return marks, None
        earlier = slips.progress(state.marks, observed[:-1]).marks if observed[:-1] else state.marks
        kept = taken(rows, rows[INSTANT] < observed[-1])
        fallback = SequenceState(kept, count - 1, state.memory, earlier)
        return marks | {"shown": times.show(observed[-1])}, fallback

    def _refuse_placeholders(self, state: SequenceState, new: Rows) -> None:
        columns = self.pipeline.columns
        if self.reader.markers.extremes_are_real:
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

    @property
    def _names_ahead(self) -> list[str]:
        return [*self.source.time, *self.schema.known]

    def _counted(self, state: SequenceState, new: Rows, ahead: Rows) -> int:
        """How many rows the stream has had, with the new. Rows with no times get their numbers."""
        observed = self._observed(new)
        # With known columns, rows after the last target are the future, and will come again.
        last = int(np.flatnonzero(observed).max(initial=0))
        count = state.count + (last + 1 if self.schema.known else len(observed))
        if not self.schema.time:
            new[COUNTER] = state.count + 1.0 + np.arange(len(observed))
            if ahead:
                ahead[COUNTER] = count + 1.0 + np.arange(len(ahead[COUNTER]))
        return count

    def _blank_rows(self, count: int) -> Rows:
        numbers = (*self.schema.numbers, COUNTER)
        return {name: np.full(count, np.nan if name in numbers else None) for name in self._names}

    def _read(self, table: Table, wanted: list[str]) -> Rows:
        rows = self._blank_rows(len(table))
        for name in wanted:
            if name in self.schema.numbers:
                rows[name] = table.numbers(name)
                if (huge := np.abs(rows[name]) > LARGEST).any():
                    raise table.error(name, huge.argmax(), "the value is beyond float32.")
            elif name != COUNTER:
                rows[name] = np.array(table.strings(name).to_pylist(), object)
        return rows

    def _observed(self, rows: Rows) -> Any:
        return np.any([~np.isnan(rows[name]) for name in self.source.targets], axis=0)

    def _add_instants(self, state: SequenceState, new: Rows, ahead: Rows) -> Times:
        before: Rows = {}
        if self.source.gridding.timezone and "latest" in state.marks:
            # The rows before tell which of two a time is, in the hour that a clock change repeats.
            before = taken(state.rows, state.rows[INSTANT] <= state.marks["latest"])
        parts = [{n: part[n] for n in self.source.time} for part in (before, new, ahead) if part]
        table = self.source.table(joined(*parts))
        times = read_times(table, self.source.time, self.source.gridding.timezone)
        count, spare = len(new[self.source.time[0]]), len(ahead.get(self.source.time[0], ()))
        new[INSTANT], later = np.split(times.values[len(table) - count - spare :], [count])
        ahead |= {INSTANT: later} if ahead else {}
        return times

    def _in_order(
        self, state: SequenceState, new: Rows, ahead: Rows, times: Times
    ) -> tuple[Rows, Rows]:
        """The stream's rows with the new ones, and the future after those.

        Kept rows past the last target hold a known future or a gap. New rows overwrite them.
        """
        latest, instants = state.marks.get("latest", -np.inf), state.rows.get(INSTANT, np.empty(0))
        first, last = new[INSTANT].min(), new[INSTANT].max()
        if first < latest:
            raise GatewiseError(
                f"The time {times.show(first)} is before the stream's latest, "
                f"{times.show(latest)}. To start again from there, reset the stream."
            )
        kept = taken(state.rows, (instants <= latest) | (instants < first))
        every_row_counts = self.source.gridding.duplicates or self.source.gridding.absent == "zero"
        # Otherwise a copy counts once. If it stayed, each step of a look-back would warn of it.
        if first == latest and not every_row_counts and _ends_with_first(kept, new):
            kept = taken(kept, slice(-1))
        return joined(kept, new), ahead and taken(ahead, ahead[INSTANT] > last)

    def _grid(self, ids: dict[str, Any], rows: Rows) -> Grid | None:
        """None while a model that resamples waits for its first whole bin."""
        table = self.source.table(pd.DataFrame(rows | ids))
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


def _ends_with_first(kept: Rows, new: Rows) -> bool:
    pairs = ((kept[name][-1], new[name][0]) for name in kept)
    return all(a == b or (a != a and b != b) for a, b in pairs)


@lru_cache(1024, typed=True)
def _ids_of(names: tuple[str, ...], *values: Any) -> pd.DataFrame:
    return pd.DataFrame(dict(zip(names, values, strict=True)), pd.RangeIndex(1))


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
