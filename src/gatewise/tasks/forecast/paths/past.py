"""The errors of earlier forecasts, which show how errors are spread and how they move together.

They are made again from the history and never stored, so they suit any series that is given.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from gatewise.arrays import Flags, Floats
from gatewise.notes import collect
from gatewise.tasks.forecast.forecasts import Forecasts
from gatewise.tasks.forecast.panel import Origins

# About this many forecasts are made again, and for each series a number in this range.
FORECASTS_REPLAYED, FEWEST_EACH, MOST_EACH = 20_000, 8, 256


class PastErrors(NamedTuple):
    """Each array is (earlier forecasts, origins, horizon), with NaN where there is no error.

    Attributes:
        relative: The error, over the distance from the forecast to its outermost quantile.
        width: From the forecast's lowest quantile to its highest, in the target's units.
        novelty: The share of each forecast's steps that the one before it did not cover.
        latest: The forecasts at the origins.
    """

    forecast: Floats
    actual: Floats
    relative: Floats
    width: Floats
    novelty: float
    latest: Forecasts

    @classmethod
    def of(cls, forecasts: Forecasts, log: bool) -> Self:
        """The errors of `forecasts` themselves. With `log`, they are in proportion to the level."""
        values, actual = (np.log1p(x) if log else x for x in (forecasts.values, forecasts.actual))
        errors = actual - values[..., 0]
        below, above = values[..., 0] - values.min(-1), values.max(-1) - values[..., 0]
        spread = np.where(errors < 0, below, above)
        # A side with no quantile is taken to be as wide as the other.
        spread = np.where(spread > 0, spread, below + above)
        relative = errors / np.where(spread > 0, spread, np.nan)
        forecast, width = forecasts.values[None, ..., 0], np.ptp(forecasts.values[None], axis=-1)
        return cls(forecast, forecasts.actual[None], relative[None], width, 1.0, forecasts)

    def only(self, origins: Flags) -> Self:
        """With no outcome for the others. `origins` is (origins, 1)."""
        return self._replace(actual=np.where(origins, self.actual, np.nan))

    def independent(self, count: Floats) -> Floats:
        """How many forecasts that share no step are worth as much as `count` of these."""
        return np.minimum(count, 1 + (count - 1) * self.novelty)


class Replayer:
    """Makes earlier forecasts with `forecast_at`, each only once."""

    def __init__(self, forecast_at: Callable[[Origins], Forecasts], log: bool) -> None:
        self._forecast_at, self._log = forecast_at, log
        self._made: dict[int, Floats] = {}

    def before(self, forecasts: Forecasts) -> PastErrors:
        """Of forecasts that had run their course by the origins of these."""
        panel, layout, origins = forecasts.panel, forecasts.layout, forecasts.origins
        starts = panel.grid.offsets[forecasts.series]
        latest = origins.rows - layout.reach
        earliest = starts + np.minimum(layout.lookback - 1, (origins.rows - starts) // 3)
        count = int(np.clip(FORECASTS_REPLAYED // len(origins), FEWEST_EACH, MOST_EACH))
        room = int(np.quantile(latest - earliest, 0.75))
        stride = int(np.clip(room // count, 1, layout.horizon))
        rows = latest - stride * np.arange(count)[:, None]
        usable = rows >= earliest
        usable &= panel.latest_observed[rows.clip(0), origins.targets] >= starts
        errors = np.full((*rows.shape, 4, layout.horizon), np.nan)
        if usable.any():
            targets = len(panel.grid.targets)
            errors[usable] = self._at((rows * targets + origins.targets)[usable].tolist(), targets)
        forecast, actual, relative, width = np.moveaxis(errors, 2, 0)
        return PastErrors(forecast, actual, relative, width, stride / layout.reach, forecasts)

    def _at(self, keys: list[int], targets: int) -> Floats:
        if new := sorted(set(keys) - self._made.keys()):
            with collect(pass_on=False):
                made = self._forecast_at(Origins(*np.divmod(new, targets)))
            rows = np.concatenate(PastErrors.of(made, self._log)[:4]).swapaxes(0, 1)
            self._made.update(zip(new, rows, strict=True))
        return np.array([self._made[key] for key in keys])
