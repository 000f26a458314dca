"""Known numbers outside the range that was learned, where their effect can only be guessed."""

import numpy as np

from gatewise.arrays import Floats, Ints
from gatewise.errors import GatewiseError
from gatewise.tasks.forecast.columns import ForecastColumns
from gatewise.tasks.forecast.layout import WindowLayout
from gatewise.tasks.forecast.panel import Origins, Panel
from gatewise.tasks.forecast.present import mean_present
from gatewise.wording import quoted

# Distances are in widths of the learned range. Over the first, the outer slope mostly holds.
# A forecast whose steps average more than the second is refused.
NEAR, FURTHEST = 0.15, 4.0
# One width further out may move the target by this many of its deviations, either way.
DEVIATIONS_FOR_A_WIDTH = 8.0


def unknown_effect(panel: Panel, origins: Origins, layout: WindowLayout) -> Floats:
    """(origins, horizon): how far the level may be moved by numbers outside their range.

    The window's level holds whatever they have lately added, so only their changes count.
    """
    assert panel.outside is not None
    recent = min(max((layout.reach, *layout.visible_seasons)), layout.lookback)
    rows = np.maximum(origins.ahead(-recent, layout.reach), panel.first[origins.rows, None])
    distances = panel.outside[rows]
    behind, ahead = distances[:, :recent], distances[:, recent + layout.gap :]
    squares = (ahead - behind.mean(axis=1, keepdims=True)) ** 2 + behind.var(axis=1, keepdims=True)
    widths = (np.sqrt(squares.sum(axis=2)) - NEAR).clip(0)
    return DEVIATIONS_FOR_A_WIDTH * widths * _deviation(panel, origins, layout.lookback)[:, None]


def _deviation(panel: Panel, origins: Origins, lookback: int) -> Floats:
    """Each window's, or its series' if larger, less the share that is a trend.

    A price that rises year by year is always just past its range, and the trend holds its effect.
    """
    window = panel.look_back(panel.level, origins, lookback)
    times = np.where(np.isnan(window), np.nan, np.arange(lookback))
    window, times = (each - mean_present(each, 1)[:, None] for each in (window, times))
    variance = mean_present(window**2, 1)
    trend = mean_present(times * window, 1) ** 2 / (variance * mean_present(times**2, 1) + 1e-300)
    usual = panel.window_std[panel.series_of(origins.rows), origins.targets]
    return np.sqrt(np.maximum(variance, usual**2) * (1 - trend).clip(0))


def refuse_far_numbers(panel: Panel, origins: Ints, columns: ForecastColumns, reach: int) -> None:
    """A storm is forecast with a wide interval. A whole horizon that far out has another unit."""
    if panel.outside is None:
        return
    totals = abs(panel.outside).cumsum(axis=0)
    far = origins[(totals[origins + reach] - totals[origins] > FURTHEST * reach).any(axis=1)]
    if not len(far):
        return
    grid, known, rows = panel.grid, columns.known, far[0] + 1 + np.arange(reach)
    # Whitening mixes the columns, so the one to name is found in their own units.
    values = panel.covariates[rows, : len(known.numeric)]
    values = values if known.whitening is None else values @ np.linalg.inv(known.whitening)
    values, low, high = known.scaler.invert(values), known.scaler.low, known.scaler.high
    sizes = abs(values - values.clip(low, high)) / np.where(high > low, high - low, np.inf)
    step, column = np.unravel_index(sizes.argmax(), sizes.shape)
    label = grid.label(panel.series_of(rows)[0])
    name = " of ".join(filter(None, [quoted(known.numeric[column]), label]))
    raise GatewiseError(
        f"{grid.name}: {name} is {values[step, column]:.4g} at "
        f"{grid.clock.show(int(panel.steps_of(rows)[step]))}, and the model learned it from "
        f"{low[column]:.4g} to {high[column]:.4g}. That is too far to "
        "forecast. Check its unit. If it is right, train on rows with such values."
    )
