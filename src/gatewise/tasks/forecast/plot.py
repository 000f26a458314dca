"""A picture of the history, the forecast and its interval."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gatewise.arrays import Ints, ranges
from gatewise.data import FilePath, Grid
from gatewise.tasks.forecast.extent import observed_lengths
from gatewise.tasks.forecast.forecasts import RESULT_COLUMNS, id_name
from gatewise.tasks.forecast.paths.totals import groups_of
from gatewise.tasks.shared.drawing import drawing, say_how_many
from gatewise.wording import counted

MOST_PANELS, MOST_PATHS = 6, 30
HORIZONS_OF_HISTORY, HORIZONS_OF_BACKTEST = 7, 14
ACTUAL, FORECAST = "#30343b", "#1f6fd0"


def draw(
    grid: Grid, table: pd.DataFrame, horizon: int, static: tuple[str, ...], path: FilePath | None
) -> Figure:
    """One panel for each of the first few series or totals. A backtest shows its last windows."""
    usable = tuple(dict.fromkeys((*grid.ids, *static)))
    has_paths = "sample" in table and ("sample" not in usable or bool(table.attrs.get("samples")))
    taken = (*RESULT_COLUMNS, "sample") if has_paths else RESULT_COLUMNS
    names = tuple(name for name in usable if id_name(name, taken) in table)
    groups = groups_of(grid, names or ("none",), static) if names != tuple(grid.ids) else grid.ids
    targets = table["target"] if len(grid.targets) > 1 else np.full(len(table), grid.targets[0])
    keys = [*(id_name(name, taken) for name in names), targets]
    parts: Any = table.groupby(keys, sort=False, observed=True, dropna=False)
    shown = min(parts.ngroups, MOST_PANELS)
    span = table.attrs.get("sum_over", 1) if table.attrs else _span_of(table, grid, horizon)
    with drawing(path, height=1.6 + 2.3 * shown) as figure:
        panels = figure.subplots(shown, squeeze=False)[:, 0]
        for axes, ((*key, target), rows) in zip(panels, parts, strict=False):
            members = np.flatnonzero(((groups == key) | (groups.isna() & pd.isna(key))).all(axis=1))
            label = ", ".join(f"{name}={value}" for name, value in zip(names, key, strict=True))
            several = f"the total of {len(members):,} series" if len(members) > 1 else ""
            over = f"totals over {span:,} steps" if span > 1 else ""
            title = " · ".join(filter(None, [target, label, several, over]))
            steps = max(HORIZONS_OF_HISTORY * horizon // span, 48 if span == 1 else 14)
            if "actual" in rows:
                # Of overlapping windows, each step shows the forecast that was made furthest ahead.
                every = rows.drop_duplicates("time").sort_values("time")
                rows = every.tail(max(HORIZONS_OF_BACKTEST * horizon // span, 96))
                title += f" · backtest, the last {len(rows):,} of {len(every):,}"
                steps = len(rows) + max(2 * horizon // span, steps - len(rows))
            _draw_history(axes, grid, _history(grid, members, target, rows, span, steps), title)
            (_draw_paths if has_paths else _draw_forecast)(axes, rows)
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
        say_how_many(figure, shown, parts.ngroups)
    return figure


def _span_of(table: pd.DataFrame, grid: Grid, horizon: int) -> int:
    """How many steps a row stands for, in a table that has lost its `attrs`, as Polars' have."""
    first = table[table["origin"] == table["origin"].min()] if "origin" in table else table
    steps = np.arange(grid.starts.min(), (grid.starts + grid.lengths).max() + 2 * horizon)
    steps = steps[grid.clock.times(steps).isin(first["time"])]
    return int(np.diff(steps).min(initial=horizon)) if len(steps) else 1


def _history(
    grid: Grid, members: Ints, target: str, rows: pd.DataFrame, span: int, count: int
) -> pd.Series:
    """The last `count` totals of what happened, by their first steps, in line with `rows`."""
    places = ranges(grid.offsets[members], observed_lengths(grid)[members])
    observed, which = np.unique(grid.steps()[places], return_inverse=True)
    values = pd.Series(np.bincount(which, grid.columns[target][places]), observed)
    if values.empty:
        return values
    steps = np.arange(values.index[-1] + 1 - (count + 1) * span, values.index[-1] + 1 + span)
    steps = steps[steps >= values.index[0]]
    starts = steps[grid.clock.times(steps).isin(rows["time"])]
    phase = starts[-1] if len(starts) else values.index[-1] + 1
    blocks = values.reindex(steps).groupby(steps - (steps - phase) % span)
    return blocks.sum(min_count=span).loc[: values.index[-1] + 1 - span].tail(count)


def _draw_history(axes: Axes, grid: Grid, history: pd.Series, title: str) -> None:
    times = grid.clock.times(history.index.to_numpy(np.int64))
    axes.plot(_wall_clock(times), history, color=ACTUAL, linewidth=1.1, label="actual")
    zone = getattr(times, "tz", None)
    axes.set(title=title, xlabel=f"time ({zone})" if zone else None)
    axes.margins(x=0.01)


def _draw_paths(axes: Axes, rows: pd.DataFrame) -> None:
    paths = rows[rows["sample"] <= MOST_PATHS].pivot(index="time", columns="sample")["forecast"]
    marker = "." if len(paths) == 1 else None
    style: dict[str, Any] = {"color": FORECAST, "linewidth": 0.7, "alpha": 0.3, "marker": marker}
    lines = axes.plot(_wall_clock(paths.index), paths, **style)
    lines[0].set_label(counted(len(lines), "path"))


def _draw_forecast(axes: Axes, rows: pd.DataFrame) -> None:
    times, marker = _wall_clock(pd.Index(rows["time"])), "." if len(rows) <= 12 else None
    axes.plot(
        times, rows["forecast"], color=FORECAST, linewidth=1.6, marker=marker, label="forecast"
    )
    names = [name for name in rows if name.startswith("q0.")]
    for inner in range(len(names) // 2):
        low, high = names[inner], names[-1 - inner]
        band: Any = axes.vlines if len(rows) == 1 else axes.fill_between
        width = 6 if len(rows) == 1 else 0
        label = "" if inner else f"{100 * (float(high[1:]) - float(low[1:])):.3g}% interval"
        band(times, rows[low], rows[high], color=FORECAST, alpha=0.18, linewidth=width, label=label)


def _wall_clock(times: pd.Index) -> pd.Index:
    return times.tz_localize(None) if isinstance(times, pd.DatetimeIndex) else times
