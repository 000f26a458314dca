"""Known numbers outside the range that was learned, where their effect can only be guessed."""

import numpy as np
import pandas as pd

from gatewise.arrays import Floats, Ints
from gatewise.errors import GatewiseError
from gatewise.tasks.forecast.columns import ForecastColumns
from gatewise.tasks.forecast.layout import WindowLayout
from gatewise.tasks.forecast.panel import Origins, Panel
from gatewise.tasks.forecast.present import mean_present
from gatewise.wording import quoted

# In widths of the learned range. This far out, the outer slope mostly holds.
NEAR = 0.15
# A number in another unit lies more widths out than this.
FURTHEST = 3.0
# Its size also differs by this factor, or by the second if it mostly lies low, as rain does.
OTHER_SIZE, OTHER_SIZE_OF_BURSTS = 6.0, 20.0
# A new effect may set in out there: at first this many deviations of the target for each width.
# From the second number of widths on, it grows only with their log.
DEVIATIONS_FOR_A_WIDTH, BEND = 8.0, 0.25
# The old effect may also go on, this many times as steeply as over the outer half of the range.
STEEPER = 1.5
# A forecast starts from the level of its last season, or of the last of this many parts of that.
PARTS = 7


def unknown_effect(
    panel: Panel, origins: Origins, layout: WindowLayout, columns: ForecastColumns
) -> Floats:
    """(origins, horizon): how far the level may be moved by numbers outside their range.

    The window's level holds whatever they have lately added, so only their changes count.
    """
    assert columns.doubts is not None
    recent = min(max((layout.reach, *layout.visible_seasons)), layout.lookback)
    rows = np.maximum(origins.ahead(-recent, layout.reach), panel.first[origins.rows, None])

    def changes(outside: Floats | None) -> Floats | float:
        if outside is None:
            return 0.0
        distances = (outside[rows, :, None] * (-1, 1)).clip(0)
        ahead, spans = distances[:, recent + layout.gap :], (recent, -(-recent // PARTS))
        usual = np.stack([np.median(distances[:, recent - n : recent], axis=1) for n in spans])
        # An index that has grown to many widths moves in proportion, as does the deviation.
        moved = abs(ahead - usual[:, :, None]) / np.maximum(usual[:, :, None], 1)
        return (moved.max(axis=0) - NEAR).clip(0)

    # (origins, horizon, numbers, ends of the range)
    widths = changes(panel.outside) + columns.doubts * changes(panel.outside_first)
    moves = DEVIATIONS_FOR_A_WIDTH * BEND * np.log1p(widths.sum(axis=(2, 3)) / BEND)
    if (direct := columns.followed_direct) and columns.known_ranges is not None:
        slopes = direct.outer_slopes(columns.known_ranges)[origins.targets, None]
        moves += STEEPER * (widths * slopes).sum(axis=(2, 3))
    return moves * _deviation(panel, origins, layout.lookback)[:, None]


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


def refuse_other_units(
    panel: Panel, origins: Ints, columns: ForecastColumns, reach: int, continued: bool = False
) -> None:
    """A number has another unit if it leaps to another size, and stays there for a whole forecast.

    A storm, a rise in price or a counter that has grown is forecast, with a wide interval. A series
    that starts at another size has leapt there, unless it is `continued` from rows that passed.
    """
    if panel.outside is None:
        return
    grid, learned = panel.grid, columns.known.scaler
    for name, low, high, mean in zip(
        columns.known.numeric, learned.low, learned.high, learned.mean, strict=True
    ):
        if name not in columns.given_known or low == high:
            continue
        values = pd.Series(grid.columns[name], dtype=np.float64).ffill().bfill().to_numpy()
        sizes, width = abs(values), high - low
        times = OTHER_SIZE_OF_BURSTS if mean - low < width / 4 else OTHER_SIZE
        far = (sizes > times * max(-low, high)) | ((sizes > 0) & (times * sizes < low))
        far &= abs(values - values.clip(low, high)) > FURTHEST * width
        before = np.roll(sizes, 1)
        leapt = np.maximum(sizes, before) > 2 * np.minimum(sizes, before)
        leapt[grid.offsets[:-1]] = not continued
        rows = np.arange(len(far))
        last_near, last_leap = (
            np.maximum.accumulate(np.where(flags, rows, -1))[origins + reach]
            for flags in (~far, leapt)
        )
        if len(found := origins[(last_near <= origins) & (last_near < last_leap)]):
            ahead = found[0] + 1 + np.arange(reach)
            worst = ahead[[abs(values[ahead] - mean).argmax()]]
            whose = " of ".join(filter(None, [quoted(name), grid.label(panel.series_of(worst)[0])]))
            raise GatewiseError(
                f"{grid.name}: {whose} is {values[worst[0]]:.4g} at "
                f"{grid.clock.show(int(panel.steps_of(worst)[0]))}, and the model learned it from "
                f"{low:.4g} to {high:.4g}. That is too far to forecast. Check its unit. If it is "
                "right, train on rows with such values."
            )
