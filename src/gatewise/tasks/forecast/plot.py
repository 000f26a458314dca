"""A picture of the history, the forecast and its interval."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from gatewise.data import FilePath, Grid
from gatewise.tasks.forecast.extent import observed_lengths
from gatewise.tasks.forecast.intervals import quantile_name
from gatewise.tasks.shared.drawing import drawing

MOST_PANELS = 6
HORIZONS_OF_HISTORY, HORIZONS_OF_BACKTEST = 7, 14
ACTUAL, FORECAST = "#30343b", "#1f6fd0"


def draw(
    grid: Grid, table: pd.DataFrame, horizon: int, quantiles: tuple[float, ...], path: FilePath
) -> None:
    """One panel for each of the first few series and targets. A backtest shows its last windows."""
    ids = table.iloc[:, : len(grid.ids.columns)].set_axis(grid.ids.columns, axis=1)
    series = np.zeros(len(table), np.intp)
    if len(ids.columns):
        series = pd.MultiIndex.from_frame(grid.ids).get_indexer(pd.MultiIndex.from_frame(ids))
    targets = table["target"] if len(grid.targets) > 1 else np.full(len(table), grid.targets[0])
    groups: Any = table.groupby([series, targets], sort=False)
    shown = min(groups.ngroups, MOST_PANELS)
    with drawing(path, height=1.6 + 2.3 * shown) as figure:
        panels = figure.subplots(shown, squeeze=False)[:, 0]
        for axes, ((number, target), rows) in zip(panels, groups, strict=False):
            _draw_forecast(
                axes, _draw_history(axes, grid, int(number), target, rows, horizon), quantiles
            )
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
        if shown < groups.ngroups:
            figure.suptitle(f"The first {shown} of {groups.ngroups:,}", x=1, ha="right", size=10)


def _draw_history(
    axes: Axes, grid: Grid, series: int, target: str, rows: pd.DataFrame, horizon: int
) -> pd.DataFrame:
    """Draw what happened, and give the rows whose forecasts go with it."""
    shown = max(HORIZONS_OF_HISTORY * horizon, 48)
    title = " · ".join(filter(None, [target, grid.label(series)]))
    if "actual" in rows:
        # Of overlapping windows, each step shows the forecast that was made furthest ahead.
        steps = rows.drop_duplicates("time").sort_values("time")
        rows = steps.tail(max(HORIZONS_OF_BACKTEST * horizon, 96))
        shown = len(rows) + max(2 * horizon, shown - len(rows))
        title += f" · backtest, the last {len(rows):,} of {len(steps):,} steps"
    length = observed_lengths(grid)[series]
    positions = np.arange(max(0, length - shown), length)
    times = grid.clock.times(grid.starts[series] + positions)
    history = grid.columns[target][grid.offsets[series] + positions]
    axes.plot(_wall_clock(times), history, color=ACTUAL, linewidth=1.1, label="actual")
    zone = getattr(times, "tz", None)
    axes.set(title=title, xlabel=f"time ({zone})" if zone else None)
    axes.margins(x=0.01)
    return rows


def _draw_forecast(axes: Axes, rows: pd.DataFrame, quantiles: tuple[float, ...]) -> None:
    times, marker = _wall_clock(pd.Index(rows["time"])), "." if len(rows) <= 12 else None
    axes.plot(
        times, rows["forecast"], color=FORECAST, linewidth=1.6, marker=marker, label="forecast"
    )
    for inner in range(len(quantiles) // 2):
        low, high = quantiles[inner], quantiles[-1 - inner]
        bounds = (rows[quantile_name(low)], rows[quantile_name(high)])
        band: Any = axes.vlines if len(rows) == 1 else axes.fill_between
        width = 6 if len(rows) == 1 else 0
        label = "" if inner else f"{100 * (high - low):.3g}% interval"
        band(times, *bounds, color=FORECAST, alpha=0.18, linewidth=width, label=label)


def _wall_clock(times: pd.Index) -> pd.Index:
    return times.tz_localize(None) if isinstance(times, pd.DatetimeIndex) else times
