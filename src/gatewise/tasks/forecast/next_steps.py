"""Which series `predict` forecasts, and from which step."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gatewise.arrays import Flags, Ints, offsets_of
from gatewise.data import Grid
from gatewise.notes import warn
from gatewise.tasks.forecast.columns import ForecastColumns
from gatewise.tasks.forecast.extent import observed_lengths, resized, series_keys
from gatewise.tasks.forecast.layout import WindowLayout
from gatewise.tasks.forecast.source import SeriesSource, check_known, series_names, with_values

# A series that is this few steps behind the others has not stopped, but is late.
MERELY_LATE = 3


def up_to_reach(
    grid: Grid,
    source: SeriesSource,
    columns: ForecastColumns,
    layout: WindowLayout,
    future: Any,
    others_origin: str | float | None = None,
    horizon: int | None = None,
    **reading: Any,
) -> Grid:
    """The series to forecast, each ending `layout.reach` steps after its origin.

    `others_origin` is the stamp of the latest origin among series that are not in `grid`.
    """
    known, reach, given = columns.given_known, layout.reach, None
    static, unwanted = columns.static, layout.horizon - (horizon or layout.horizon)
    if future is not None:
        given = source.read_future(future, known, static, **reading)
    if not static:
        grid = with_values(grid)
    elif given is not None and len(given.ids.columns):
        grid = _with_new_items(grid, given)
    lengths = observed_lengths(grid)
    new, behind = lengths == 0, _steps_behind(grid, lengths)
    # A new item's origin is a blank step: the one before its first row, or else the others' last.
    if new.any() and grid.clock.dated:
        ends = (grid.starts + lengths)[~new].tolist()
        ends += [grid.clock.step_at(others_origin) + 1] if others_origin else []
        lengths[new] = (max(ends, default=grid.starts.min()) - grid.starts[new]).clip(0)
    grid = resized(grid, lengths + new + reach, new.astype(np.intp))
    if given is not None:
        grid = source.with_future(grid, given, reach)
    if unwanted:
        grid = _with_known_assumed(grid, known, layout, unwanted)
    stopped = behind > max(reach, MERELY_LATE)
    if behind.any():
        stopped |= (behind > 0) & _lacks_known(grid, known, reach)
    if stopped.any():
        names = series_names(grid, np.flatnonzero(stopped))
        warn(
            f"Left out, as they stopped before the other series: {names}. To forecast one from "
            "where it stopped, give it in a file of its own."
        )
        grid = resized(grid, grid.lengths * ~stopped)
    check_known(grid, known, _ahead(grid, reach), layout.gap)
    return grid


def _steps_behind(grid: Grid, lengths: Ints) -> Ints:
    """How far the series that were running beside each one went on after its last value."""
    if not grid.clock.dated or grid.n_series == 1:
        return np.zeros_like(lengths)
    stops, order = grid.starts + lengths, np.argsort(grid.starts)
    furthest = np.maximum.accumulate(np.where(lengths > 0, stops, stops.min())[order])
    begun = np.searchsorted(grid.starts[order], stops)
    return np.where(lengths > 0, furthest[begun - 1] - stops, 0)


def _ahead(grid: Grid, reach: int) -> Ints:
    return grid.offsets[1:, None] + np.arange(-reach, 0)


def _with_known_assumed(
    grid: Grid, known: tuple[str, ...], layout: WindowLayout, unwanted: int
) -> Grid:
    """The network reads its whole horizon, so gaps in the `unwanted` steps repeat a season."""
    season = min(layout.seasons, default=1)
    rows, columns = _ahead(grid, unwanted), dict(grid.columns)
    earlier = np.maximum(
        rows[:, :1] - season + np.arange(unwanted) % season, grid.offsets[:-1, None]
    )
    for name in known:
        sources, present = np.arange(grid.offsets[-1]), ~np.asarray(pd.isna(columns[name]))
        latest = np.maximum.accumulate(sources * present)
        sources[rows] = np.where(present[rows], rows, latest[earlier])
        columns[name] = columns[name][sources]
    return replace(grid, columns=columns)


def _lacks_known(grid: Grid, known: tuple[str, ...], reach: int) -> Flags:
    lacks = np.zeros(grid.n_series, bool)
    for name in known:
        lacks |= np.asarray(pd.isna(grid.columns[name]))[_ahead(grid, reach)].any(axis=1)
    return lacks


def _with_new_items(grid: Grid, given: Grid) -> Grid:
    """`grid`, and the first step of each series that only the --future file has."""
    present = set(series_keys(grid))
    new = np.array([key not in present for key in series_keys(given)])
    if not new.any():
        return grid
    added = resized(given, new.astype(np.intp))
    columns = {}
    for name, column in grid.columns.items():
        more = added.columns.get(name, np.full(added.n_series, np.nan))
        joined = np.concatenate([np.asarray(column), np.asarray(more)])
        columns[name] = joined if isinstance(column, np.ndarray) else pd.Categorical(joined)
    starts = grid.clock.nearest(added.clock.instants(added.starts))[0]
    return replace(
        grid,
        ids=pd.concat([grid.ids, added.ids], ignore_index=True),
        starts=np.append(grid.starts, starts),
        offsets=offsets_of(np.append(grid.lengths, added.lengths)),
        cells=None,
        columns=columns,
    )
