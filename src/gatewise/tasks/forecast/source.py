"""Reading a forecaster's files: the same columns and time grid in training and afterwards."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from gatewise.arrays import Ints, ranges, run_containing, run_numbers
from gatewise.data import Grid, Table, make_grid, read_table, time_columns
from gatewise.data.reading.table import has_percent_signs
from gatewise.errors import GatewiseError
from gatewise.notes import warn
from gatewise.settings.reading import GridSettings, ReadSettings
from gatewise.tasks.forecast.extent import observed_lengths, resized, series_keys
from gatewise.tasks.forecast.settings import ForecastData, ForecastSettings
from gatewise.wording import counted, listed

MOST_NAMED = 10


@dataclass(frozen=True)
class SeriesSource:
    """How the training file was read."""

    targets: tuple[str, ...]
    others: tuple[str, ...]
    time: tuple[str, ...]
    id: tuple[str, ...]
    wide: bool
    reading: ReadSettings
    gridding: GridSettings
    formats: dict[str, str]
    grid_state: dict[str, Any]

    @classmethod
    def fit(cls, data: Any, settings: ForecastSettings) -> tuple[Self, Grid]:
        """Read the training data, and remember how."""
        roles, downtime = settings.data, settings.preparation.downtime
        static = (name for name in roles.static if name not in roles.id)
        named = (*roles.known, *roles.past, *roles.events, *static, *filter(None, [downtime]))
        # The weights serve training alone, so later files need not hold them.
        weight = tuple(name for name in [roles.weight] if name and name not in named)
        names = (*roles.time, *roles.id, *named, *weight, *(() if roles.wide else roles.target))
        keys = None if roles.wide else (*roles.time, *roles.id)
        table = read_table(data, settings.reading, names=names, keys=keys)
        roles = _with_usual_names(table, roles)
        asked_time = roles.time  # which may be "none"
        roles = replace(roles, time=time_columns(table, roles.time, roles.wide))
        targets = roles.target or _only_column(table, roles)
        others = tuple(name for name in dict.fromkeys(named) if name not in targets)
        _check_roles(table, roles, targets)
        place: dict[str, Any] = {"time": roles.time, "id": roles.id, "wide": roles.wide}
        asked: dict[str, Any] = place | {"time": asked_time}
        grid = make_grid(table, targets, (*others, *weight), settings=settings.grid, **asked)
        source = cls(
            tuple(grid.targets),
            others,
            reading=settings.reading.remembered(),
            gridding=settings.grid,
            formats=dict(table.formats),
            grid_state=grid.state(),
            **place,
        )
        return source, with_values(grid)

    @property
    def target_headings(self) -> list[str]:
        """Each target's name, with the percent sign of its cells."""
        return [
            f"{name} %" if has_percent_signs(self.formats, None if self.wide else name) else name
            for name in self.targets
        ]

    def table(self, data: Any, **reading: Any) -> Table:
        names = (*self.time, *self.id, *self.others, *(() if self.wide else self.targets))
        keys = None if self.wide else (*self.time, *self.id)
        settings = self.reading.changed(**reading)
        return read_table(data, settings, self.formats, names=names, keys=keys)

    def read(self, data: Any, **reading: Any) -> Grid:
        """The grid of a later file. Series with no value of the target are left out."""
        return with_values(self.read_all(data, **reading))

    def read_all(self, data: Any, **reading: Any) -> Grid:
        table = self.table(data, **reading)
        place: dict[str, Any] = {"time": self.time, "id": self.id, "wide": self.wide}
        return make_grid(
            table, self.targets, self.others, settings=self.gridding, state=self.grid_state, **place
        )

    def including(self, name: str | None) -> Self:
        """A source that also reads this column, if there is one."""
        return replace(self, others=tuple(dict.fromkeys(filter(None, [*self.others, name]))))

    def read_future(
        self, future: Any, known: tuple[str, ...], static: tuple[str, ...], **reading: Any
    ) -> Grid:
        """The known and static columns of a --future file. It need not have the id columns."""
        table = self.table(future, **reading)
        names = tuple(name for name in (*known, *static) if table.has(name))
        if not names:
            wanted = f"it needs {listed(known)}" if known else "this one has none"
            raise GatewiseError(
                f"{table.name}: --future holds a model's --known columns; {wanted}."
            )
        ids = self.id if any(table.has(name) for name in self.id) else ()
        others, state = [name for name in names if name not in ids], self.grid_state
        return make_grid(
            table, (), others, time=self.time, id=ids, settings=self.gridding, state=state
        )

    def with_future(self, grid: Grid, given: Grid, reach: int) -> Grid:
        """`grid` with the columns of `given` in each series' last `reach` steps.

        A file without the id columns serves every series.
        """
        lengths, ids = grid.lengths - reach, len(given.ids.columns)
        rows = ranges(grid.offsets[:-1] + lengths, grid.lengths - lengths)
        series = run_containing(grid.offsets, rows)
        ahead = rows - grid.offsets[series] - lengths[series]
        when = grid.clock.times(grid.steps()[rows]) if self.time else ahead
        numbers = {key: number for number, key in enumerate(series_keys(given))}
        theirs = np.array([numbers.get(key if ids else (), -1) for key in series_keys(grid)])
        found = self._places(given).get_indexer(pd.MultiIndex.from_arrays([theirs[series], when]))
        columns = dict(grid.columns)
        for name in given.columns:
            new = pd.Series(np.asarray(given.columns[name])[found], rows)[found >= 0].dropna()
            column = pd.Series(np.asarray(columns[name]))
            column[new.index] = new
            numeric = isinstance(columns[name], np.ndarray)
            columns[name] = column.to_numpy(np.float64) if numeric else pd.Categorical(column)
        return replace(grid, columns=columns)

    def _places(self, grid: Grid) -> pd.MultiIndex:
        """Each row's series, and its time or else its position in the series."""
        lengths = grid.lengths
        when = grid.clock.times(grid.steps()) if self.time else ranges(0, lengths)
        return pd.MultiIndex.from_arrays([run_numbers(lengths), when])


def check_known(grid: Grid, known: tuple[str, ...], rows: Ints, gap: int) -> None:
    """Refuse a forecast over `rows`, (series, steps), if a known column has a gap there."""
    gaps = np.array([np.asarray(pd.isna(grid.columns[name]))[rows] for name in known])
    for name, missing in zip(known, gaps, strict=True):
        if not missing.any():
            continue
        covered = gaps.any(axis=(0, 1)).argmax() - gap
        series = int(missing.any(axis=1).argmax())
        times = grid.clock.times(grid.steps()[rows[series, missing[series]]])
        when = f"{times[0]} to {times[-1]}" if len(times) > 1 else f"{times[0]}"
        whose = f" of {grid.label(series)}" if grid.n_series > 1 else ""
        raise GatewiseError(
            f'{grid.name}: the known column "{name}"{whose} has no value for {len(times):,} of '
            f"the {counted(rows.shape[1], 'step')} ahead: {when}. Add rows for those times with "
            "the target left empty, or give them in a file of their own with --future."
            + (f" Or ask for --horizon {covered}." if covered > 0 else "")
            + (" Or leave that series out of the file." if not missing.any(axis=1).all() else "")
        )


def series_names(grid: Grid, which: Ints) -> str:
    shown = "; ".join(grid.label(int(series)) or "the series" for series in which[:MOST_NAMED])
    return shown if len(which) <= MOST_NAMED else f"{shown}; and {len(which) - MOST_NAMED:,} more"


def with_values(grid: Grid) -> Grid:
    empty = observed_lengths(grid) == 0
    if empty.all():
        raise GatewiseError(f"{grid.name}: {listed(grid.targets)} has no values to forecast from.")
    if not empty.any():
        return grid
    warn(f"Left out, with no values: {series_names(grid, np.flatnonzero(empty))}.")
    return resized(grid, grid.lengths * ~empty)


def _with_usual_names(table: Table, roles: ForecastData) -> ForecastData:
    """With no target named, a table with `ds` and `y` is read as Prophet and Nixtla read it."""
    if roles.target or roles.wide or not (table.has("ds") and table.has("y")):
        return roles
    ids = roles.id or tuple(filter(table.has, ["unique_id"]))
    return replace(roles, target=("y",), time=roles.time or ("ds",), id=ids)


def _only_column(table: Table, roles: ForecastData) -> tuple[str, ...]:
    if roles.wide:
        return ()
    taken = (table.date_index, roles.weight and table.find(roles.weight))
    if len(free := [name for name in table.columns if name not in taken]) == 1:
        return (free[0],)
    raise GatewiseError(
        f"{table.name}: name the column to forecast with --target. It has {listed(table.columns)}."
    )


def _check_roles(table: Table, roles: ForecastData, targets: tuple[str, ...]) -> None:
    if roles.wide:
        return
    named = {"time": roles.time, "id": roles.id, "target": targets}
    static = tuple(name for name in roles.static if name not in roles.id)
    inputs = {"known": roles.known, "past": roles.past, "static": static}
    taken: dict[str, str] = {}
    for role, names in (named | inputs).items():
        for column in map(table.find, names):
            # One target may inform another through its past. Any other overlap leaks or repeats.
            if column in taken and (taken[column], role) != ("target", "past"):
                raise GatewiseError(
                    f'{table.name}: "{column}" is named in --{taken[column]} and again in '
                    f"--{role}. Give it one role."
                )
            taken[column] = role
    for name in filter(None, [*roles.events, roles.weight]):
        table.numbers(name)
