"""New rows for a forecaster's stream, read from a table or straight from plain cells."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gatewise.arrays import Flags
from gatewise.data import Grid, Readings, Table, Times, cell_text, grid_of, read_times
from gatewise.errors import GatewiseError
from gatewise.interface.pipeline import Schema
from gatewise.interface.plain import Cells, NotPlain, PlainReader
from gatewise.interface.stream import (
    Key,
    Rows,
    SequenceState,
    joined,
    keys_of,
    taken,
)
from gatewise.tasks.forecast.extent import observed_lengths
from gatewise.tasks.forecast.pipeline import ForecastPipeline

# Columns of the stream's own, which the space keeps apart from a file's.
COUNTER, INSTANT = " step", " instant"
# What a message says in place of the number of a row that is not in this observation.
KEPT_ROW, FUTURE_ROW = "(from an earlier step)", "{} of future="
# In a bin that is not yet whole, a larger value would be taken now and overflow ever after.
LARGEST = float(np.finfo(np.float32).max)


class Arrival(NamedTuple):
    """The new rows of one series, and those of its known future.

    Attributes:
        row_names, future_names: Their numbers in the caller's tables, for messages.
        times: Shows how the times were written. Their values are in the rows.
        to_grid: From rows and their names.
    """

    rows: Rows
    future: Rows
    row_names: Sequence[Any]
    future_names: Sequence[Any]
    times: Times
    to_grid: Callable[[Rows, NDArray[Any]], Grid | None]


class ArrivalReader:
    """`static` names the model's attributes."""

    def __init__(self, pipeline: ForecastPipeline, schema: Schema) -> None:
        self.schema = schema
        source = pipeline.source
        # A value that was accepted must not be taken for a placeholder when it is read again.
        reading = replace(source.reading, missing=(*source.reading.missing, "none"))
        if not source.time:
            source, reading = (
                replace(source, time=(COUNTER,)),
                replace(reading, time_format="count"),
            )
        self.source = replace(source, reading=reading)
        self.plain = PlainReader(pipeline.source.table, source.gridding.timezone)
        self._names = list(dict.fromkeys([*source.time, *self.schema.numbers, *self.schema.texts]))
        self.static = pipeline.columns.static
        self._names_ahead = [*source.time, *schema.known]

    def by_id(self, table: Table) -> dict[Key, Table]:
        codes, ids = table.groups(self.schema.id if any(map(table.has, self.schema.id)) else ())
        if len(ids) == 1:
            return {keys_of(ids)[0]: table}
        groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
        return dict(zip(keys_of(ids), map(table.take, groups), strict=True))

    def from_table(self, state: SequenceState, table: Table, future: Table | None) -> Arrival:
        ahead: Rows = {}
        if future is not None:
            static = [name for name in self.static if name in self._names and future.has(name)]
            ahead = self._read(future, [*self._names_ahead, *static])
        # An item that is in the future alone is announced by its first row there.
        if table is future:
            table, new = table.take([0]), taken(ahead, [0])
        else:
            new = self._read(table, self._names)
        if not self.schema.time:
            self._number_rows(state, new, ahead)
        times = self._add_instants(state, new, ahead, table, future)
        ids = {name: table.column(name).iloc[0] for name in self.schema.id}
        future_names = [] if future is None else future.rows.tolist()
        to_grid = partial(self._grid, table.name, ids)
        return Arrival(new, ahead, table.rows.tolist(), future_names, times, to_grid)

    def plain_key(self, cells: Cells, future: Cells | None) -> Key:
        """The one series that both are of."""
        key = self._plain_key(cells, self.schema.id)
        ids_ahead = self.plain.ids_among(future, self.schema.id) if future else ()
        if future and ids_ahead and self._plain_key(future, ids_ahead) != key:
            raise NotPlain
        return key

    def from_cells(self, state: SequenceState, cells: Cells, future: Cells | None) -> Arrival:
        """For a series that has begun."""
        if future and self.static and set(future) - {*self.schema.id, *self._names_ahead}:
            raise NotPlain  # it may hold attributes
        new, times = self._plain_rows(cells, self._names)
        ahead = self._plain_rows(future, self._names_ahead, times)[0] if future else {}
        if not self.schema.time:
            self._number_rows(state, new, ahead)
            new[INSTANT] = new[COUNTER]
            ahead |= {INSTANT: ahead[COUNTER]} if ahead else {}
        elif times.dated:
            # The oldest row shows whether the kept ones were written as the new are.
            oldest = {self.source.time[0]: state.rows[self.source.time[0]][:1]}
            self._check_alike(times, self.plain.times(oldest, self.source.time)[0])
        ids = _ids_of(self.schema.id, *(cells[name][0] for name in self.schema.id))
        to_grid = partial(self._grid_of_arrays, ids, times)
        new_names, future_names = range(len(new[INSTANT])), range(len(ahead.get(INSTANT, ())))
        return Arrival(new, ahead, new_names, future_names, times, to_grid)

    def observed(self, rows: Rows) -> Flags:
        return np.any([~np.isnan(rows[name]) for name in self.source.targets], axis=0)

    def count_after(self, state: SequenceState, new: Rows) -> int:
        """With known columns, rows after the last target are the future, and will come again."""
        observed = self.observed(new)
        last = int(np.flatnonzero(observed).max(initial=0))
        return state.count + (last + 1 if self.schema.known else len(observed))

    def _number_rows(self, state: SequenceState, new: Rows, ahead: Rows) -> None:
        """For a model with no times."""
        new[COUNTER] = state.count + 1.0 + np.arange(len(new[COUNTER]))
        if ahead:
            ahead[COUNTER] = self.count_after(state, new) + 1.0 + np.arange(len(ahead[COUNTER]))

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

    def _add_instants(
        self, state: SequenceState, new: Rows, ahead: Rows, table: Table, future: Table | None
    ) -> Times:
        before: Rows = {}
        if self.source.gridding.timezone and "latest" in state.marks:
            # The rows before tell which of two a time is, in the hour that a clock change repeats.
            before = taken(state.rows, state.rows[INSTANT] <= state.marks["latest"])
        parts = [{n: part[n] for n in self.source.time} for part in (before, new, ahead) if part]
        kept, spare = len(before.get(INSTANT, ())), [] if future is None else future.rows.tolist()
        names = name_rows(kept, table.rows.tolist(), spare)
        together = self._table(joined(*parts), table.name, names)
        times = read_times(together, self.source.time, self.source.gridding.timezone)
        new[INSTANT], later = np.split(times.values[kept:], [len(table)])
        ahead |= {INSTANT: later} if ahead else {}
        return times

    def _table(self, steps: Any, name: str, row_names: NDArray[Any]) -> Table:
        return replace(self.source.table(steps, subtotals=False), name=name, rows=row_names)

    def _grid(
        self, name: str, ids: dict[str, Any], rows: Rows, row_names: NDArray[Any]
    ) -> Grid | None:
        """None while a model that resamples waits for its first whole bin."""
        table = self._table(pd.DataFrame(rows | ids), name, row_names)
        try:
            return self.source.read_all(table) if self.static else self.source.read(table)
        except GatewiseError:
            if not self.source.gridding.freq:
                raise
        # Any other fault is raised again here.
        lenient = replace(self.source.gridding, min_coverage=1e-9)
        replace(self.source, gridding=lenient).read(table)
        return None

    def _plain_key(self, cells: Cells, names: Sequence[str]) -> Key:
        labels = [set(self.plain.labels(cells, name)) for name in names]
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
                rows[name] = self.plain.numbers(cells, [name])[:, 0]
                if (np.abs(rows[name]) > LARGEST).any():
                    raise NotPlain
            elif name in self.schema.texts:
                rows[name] = np.array(self.plain.labels(cells, name), object)
        if self.schema.time:
            times, _ = self.plain.times(cells, self.schema.time)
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

    def _grid_of_arrays(
        self, ids: pd.DataFrame, times: Times, rows: Rows, row_names: NDArray[Any]
    ) -> Grid:
        instants, source = rows[INSTANT], self.source
        if not (instants[1:] > instants[:-1]).all():
            raise NotPlain
        columns, categories = {name: rows[name] for name in self.schema.numbers}, {}
        for name in self.schema.texts:
            codes, labels = pd.factorize(rows[name])
            if not all(label.isascii() for label in labels):  # two spellings may be one label
                raise NotPlain
            columns[name], categories[name] = np.where(codes < 0, np.nan, codes), pd.Index(labels)
        table = self.plain.table_of({name: rows[name] for name in self._names}, row_names)
        order = [*source.targets, *source.others]
        readings = Readings(
            table,
            list(source.time),
            np.arange(len(instants)),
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


def name_rows(kept: int, new: Sequence[Any], future: Sequence[Any]) -> NDArray[Any]:
    """What a message calls each row, in place of its position among those that are kept."""
    return np.array([*[KEPT_ROW] * kept, *new, *map(FUTURE_ROW.format, future)], object)


@lru_cache(1024, typed=True)
def _ids_of(names: tuple[str, ...], *values: Any) -> pd.DataFrame:
    return pd.DataFrame(dict(zip(names, values, strict=True)), pd.RangeIndex(1))
