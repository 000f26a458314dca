"""Intervals for a series with only a few steps of history.

Three readings at night show nothing of the day's swing, so the window's own scale is no guide.
Training forecasts its series from a few steps each, and keeps how far off that was.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from gatewise.arrays import Floats, Ints
from gatewise.tasks.forecast.glitches import forget_stoppage
from gatewise.tasks.forecast.layout import WindowLayout
from gatewise.tasks.forecast.panel import Origins, Panel
from gatewise.tasks.forecast.present import mean_present


@dataclass(frozen=True)
class YoungSeries:
    """The origins at `places` have at most some number of steps of history.

    Attributes:
        ages: Their steps since the window's first value.
        sizes: What their errors are measured in: the size of those values.
    """

    places: Ints
    ages: Ints
    sizes: Floats

    @classmethod
    def among(
        cls, origins: Origins, panel: Panel, limit: int, layout: WindowLayout, log: bool
    ) -> Self:
        """A window that holds only a stoppage and a restart is young too."""
        oldest = np.maximum(panel.first[origins.rows], origins.rows + 1 - layout.lookback)
        before = origins.rows - limit
        latest = np.minimum(panel.latest_observed[before.clip(0), origins.targets], before)
        # All origins come at once, so only the few windows that may be young are copied.
        then, now = (
            panel.latest_nonzero[x.clip(0), origins.targets] for x in (before, origins.rows)
        )
        places = np.flatnonzero((latest < oldest) | ((then < oldest) & (now > before)))
        window = panel.look_back(panel.level, origins[places], layout.lookback)
        forget_stoppage(window, None, layout)
        young = np.isnan(window[:, :-limit]).all(axis=1)
        places, window = places[young], window[young, -limit:]
        sizes = size_of(np.sqrt(mean_present(window**2, 1)), log)
        return cls(places, limit - np.isfinite(window).argmax(axis=1), sizes)

    def widened(self, levels: Floats, least: NDArray[np.float64]) -> Floats:
        """`levels`, with no spread below `least`, which is (ages, horizon, intervals).

        Those are for 1 step, for 2 or 3, for 4 to 7, and so on.
        """
        if not len(self.places):
            return levels
        floor = np.tile(least[np.log2(self.ages).astype(np.intp)], 2) * self.sizes[:, None, None]
        levels = levels.copy()
        levels[self.places, :, 1:] = np.maximum(levels[self.places, :, 1:], floor)
        return levels


def size_of(level: Floats, log: bool) -> Floats:
    """A small share of y is that share of y / (1 + y) in log(1 + y)."""
    return -np.expm1(-abs(level)) if log else abs(level)
