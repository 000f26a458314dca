"""Past columns that run ahead of a target, as an upstream gauge does.

A step ahead that is within the lead owes its effect to values that are already in. For later steps
the column is continued by its own autoregression, so nothing after the origin is ever read.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gatewise.arrays import Floats, Ints
from gatewise.tasks.forecast.layout import WindowLayout
from gatewise.tasks.forecast.panel import Origins, Panel
from gatewise.tasks.forecast.present import mean_present

# A size taken from one window is 0 until it is this many standard errors.
CLEAR_SIZE = 2.0


@dataclass(frozen=True)
class Lead:
    """A target follows one of the panel's covariates by these `lags`, the strongest first.

    Attributes:
        slopes: One for each lag.
        sizes: By a series' code, what turns the slopes into its own units. Where there is none,
            or it is 0, each window gives the size.
        own_lags, own_slopes: The column's autoregression.
    """

    target: int
    column: int
    lags: tuple[int, ...]
    slopes: tuple[float, ...]
    sizes: tuple[float, ...]
    own_lags: tuple[int, ...]
    own_slopes: tuple[float, ...]

    def shape(self, panel: Panel, rows: Ints, behind: int, reach: int) -> Floats:
        """(rows, behind + reach): the effect around each origin in `rows`, before it is sized."""
        length = behind + max(self.lags)
        origins = Origins(rows, np.full_like(rows, self.column))
        seen = panel.look_back(panel.covariates, origins, length).astype(np.float64)
        seen = np.nan_to_num(seen - mean_present(seen, 1)[:, None])
        low, high = seen.min(axis=1), seen.max(axis=1)
        values, own_lags = np.pad(seen, [(0, 0), (0, reach)]), np.array(self.own_lags)
        for step in range(length, length + reach - min(self.lags)):
            values[:, step] = (values[:, step - own_lags] @ self.own_slopes).clip(low, high)
        shape = np.zeros((len(rows), behind + reach))
        for lag, slope in zip(self.lags, self.slopes, strict=True):
            shape += slope * values[:, length - behind - lag : -lag]
        return shape


def lead_effects(
    leads: Sequence[Lead], panel: Panel, origins: Origins, behind: int, layout: WindowLayout
) -> Floats:
    """(origins, behind + reach): what the leading columns add to the level, around their means."""
    total = np.zeros((len(origins), behind + layout.reach))
    for lead in leads:
        mine = origins.targets == lead.target
        shape = lead.shape(panel, origins.rows[mine], behind, layout.reach)
        codes = panel.codes[panel.series_of(origins.rows[mine])]
        size = np.take(lead.sizes, np.where(codes < len(lead.sizes), codes, 0))
        if not size.all():
            rest = panel.look_back(panel.level, origins[mine], behind) - total[mine, :behind]
            size = np.where(size == 0, _size_in_window(shape[:, :behind], rest, layout), size)
        total[mine] += size[:, None] * shape
    return total


def _size_in_window(shape: Floats, levels: Floats, layout: WindowLayout) -> Floats:
    """Changes, less those of a season ago, hold no trend or cycle that the two might share."""
    pair = np.stack([np.where(np.isnan(levels), np.nan, shape), levels])
    for lag in (1, *layout.visible_seasons[:1]):
        pair = pair[..., lag:] - pair[..., :-lag]
    x, y = pair
    xx, xy, yy = (mean_present(product, 1) for product in (x * x, x * y, y * y))
    evidence = np.isfinite(y).sum(axis=1) * xy**2 / np.maximum(xx * yy, 1e-300)
    trust = 1 - CLEAR_SIZE**2 / np.maximum(evidence, CLEAR_SIZE**2)
    return trust * xy.clip(0) / np.maximum(xx, 1e-300)
