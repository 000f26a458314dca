"""The forecasts made shortly before an origin, whose errors adjust its intervals.

They are made again from the history, and never remembered, so that a backtest, `predict` and a
stream agree. Errors on steps that the model has learned would flatter it, and do not count. Nor do
those on closed steps, whose intervals are not used. A new series' closed months are the exception:
only its whole history shows them, and each earlier month would need a fit of its own.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gatewise.arrays import Flags, Floats, Ints
from gatewise.tasks.forecast import intervals
from gatewise.tasks.forecast.layout import WindowLayout
from gatewise.tasks.forecast.panel import Origins, Panel

ERRORS_AT_ONCE = 1_000_000


@dataclass(frozen=True)
class RecentForecasts:
    """`origins` holds each forecast that is needed, once.

    Attributes:
        asked: (windows,) the places in `origins` of the forecasts that were asked for.
        earlier: (windows, forecasts) the places of those before each, or -1.
        unseen: Each series' first row that the model has not learned.
    """

    panel: Panel
    layout: WindowLayout
    origins: Origins
    asked: Ints
    earlier: Ints
    unseen: Ints

    @classmethod
    def before(cls, origins: Origins, panel: Panel, layout: WindowLayout, unseen: Ints) -> Self:
        """`unseen` counts from each series' start."""
        unseen, targets = panel.grid.offsets[:-1] + unseen, panel.signal.shape[1]
        rows = origins.rows[:, None] - layout.horizon * np.arange(layout.recent_forecasts + 1)
        usable = rows + 1 - layout.lookback >= panel.first[origins.rows, None]
        usable &= rows + layout.reach >= unseen[panel.series_of(origins.rows), None]
        usable[:, 0] = True
        keys = (rows * targets + origins.targets[:, None])[usable]
        places = np.full(rows.shape, -1)
        distinct, places[usable] = np.unique(keys, return_inverse=True)
        needed = Origins(*np.divmod(distinct, targets))
        return cls(panel, layout, needed, places[:, 0], places[:, 1:], unseen)

    def adjusted(
        self, levels: Floats, closed: Flags, stretch: Floats, quantiles: tuple[float, ...]
    ) -> Floats:
        """From the outputs at `origins`, those that were asked for, with their spreads adjusted."""
        result, coverages = levels[self.asked], intervals.coverages(quantiles)
        windows = np.flatnonzero((self.earlier >= 0).any(axis=1))
        if not len(windows):
            return result
        panel, origins = self.panel, self.origins
        rows = origins.ahead(self.layout.gap, self.layout.reach)
        actual = panel.level[rows, origins.targets[:, None]]
        actual[closed | (rows < self.unseen[panel.series_of(origins.rows), None])] = np.nan
        needed = intervals.needed_stretch(levels, actual) / np.maximum(stretch, 1e-9)
        span = self.layout.shortest_stoppage
        zeros = panel.look_back(panel.actual, origins, min(span, self.layout.lookback)) == 0
        stopped = zeros.sum(axis=1) == span
        size = max(1, ERRORS_AT_ONCE // (self.earlier.shape[1] * self.layout.horizon))
        for start in range(0, len(windows), size):
            some = windows[start : start + size]
            earlier, latest = self.earlier[some], origins.rows[self.asked[some], None, None]
            # Forecasts from a stoppage say nothing of a series that is running again.
            alike = (earlier >= 0) & (stopped[earlier] <= stopped[self.asked[some], None])
            past = alike[..., None] & (rows[earlier] <= latest)
            for interval, coverage in enumerate(coverages):
                errors = np.where(past, needed[earlier, :, interval], np.nan)
                factor = intervals.adjustment(errors, coverage)
                result[some, :, 1 + interval :: len(coverages)] *= factor[:, None, None]
        return result
