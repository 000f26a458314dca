"""The forecast for a series that a switch opens after a long closure.

Training holds too few such openings, and none of a series whose size is not known.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gatewise.arrays import Flags, Floats, Ints, run_numbers
from gatewise.tasks.forecast.calendar import DAY
from gatewise.tasks.forecast.direct import TINY
from gatewise.tasks.forecast.glitches import in_runs
from gatewise.tasks.forecast.layout import WindowLayout
from gatewise.tasks.forecast.panel import Origins, Panel, peaks_so_far
from gatewise.tasks.forecast.present import mean_present, quantile_present
from gatewise.tasks.forecast.reopening import NEW_DEVIATION, YEARLY_CHANGE, dates, normal_values


@dataclass(frozen=True)
class OpenLevels:
    """How the learned series run while no switch closes them.

    Attributes:
        week: (targets, phases) as in `Reopening`. Steps longer than a day have one phase.
        sizes: (targets, 3): a typical level, that as a share of the peak, and the deviation from
            `week` as a share of the level.
        own: (codes, targets, 2) each series' level and that share, or 0 if it never ran. A level is
            that beside a long closure, if there was one, as a season may begin far below its mean.
    """

    week: NDArray[np.float64]
    sizes: NDArray[np.float64]
    own: NDArray[np.float64]

    @classmethod
    def fit(cls, panel: Panel, running: Floats, span: int, before: Self | None) -> Self:
        """`running` is NaN at the closed steps, of which `span` in a row are a long closure.

        What was learned `before` only gains series.
        """
        lengths, phases = panel.grid.lengths, _phases(panel, np.arange(len(running)))
        stopped = in_runs((np.isnan(running) & (panel.actual == 0)).T, span).T
        series, rows = run_numbers(lengths), np.arange(len(running))[:, None]
        ends = pd.DataFrame(np.where(stopped, rows, np.nan)).groupby(series)
        after, ahead = (abs(x.to_numpy() - rows) <= 2 * span for x in (ends.ffill(), ends.bfill()))
        whole = panel.statistic("mean", running, lengths)
        edge = panel.statistic("mean", np.where(after | ahead, running, np.nan), lengths)
        means = np.where(np.isnan(edge), whole, edge)
        peaks = panel.statistic("max", peaks_so_far(panel.grid, panel.actual), lengths)
        levels, peaks = (np.where(x > 0, x, np.nan) for x in (means, peaks))
        own = np.zeros((panel.codes.max() + 1, running.shape[1], 2))
        own[panel.codes] = np.nan_to_num(np.dstack([means, levels / peaks]))
        own[0] = 0
        if before:
            return replace(before, own=np.concatenate([before.own, own[len(before.own) :]]))
        shares = running / np.where(whole > 0, whole, np.nan)[series]
        seconds = panel.grid.clock.seconds or np.inf
        count = 1 if seconds > DAY else 7 if seconds == DAY else 7 * 24
        # A day on which all were closed may be an ordinary one for a new series.
        by_phase = pd.DataFrame(shares).groupby(phases).mean()
        week = by_phase.reindex(range(count)).fillna(1).to_numpy()
        errors = panel.statistic("mean", (shares - week[phases]) ** 2, lengths)
        deviations = np.sqrt(errors / (week**2).mean(axis=0))
        sizes = [quantile_present(x.T, 0.5) for x in (levels, levels / peaks, deviations)]
        return cls(week.T.clip(0), np.array(sizes, np.float64).T, own)

    def ahead(
        self,
        panel: Panel,
        origins: Origins,
        layout: WindowLayout,
        off: Flags,
        quantiles: tuple[float, ...],
        scales: Floats,
        signed: Flags,
        effects: Floats,
    ) -> Floats:
        """As `Reopening.ahead`. `off` is `Switches.off` for the look-back and the reach.

        `scales` is each series' learned or suggested level, as a multiple of the usual one, and
        `effects` what the known columns add at the steps of `off`.
        """
        lookback, targets = layout.lookback, origins.targets
        window = panel.look_back(panel.actual, origins, lookback)
        shown = np.isfinite(window) & ~off[:, :lookback]
        readings = np.where(shown, window, 0)
        total = readings.sum(axis=1)
        is_new = panel.window_std[panel.series_of(origins.rows), targets] == 0
        if not (applies := _opens(window, off[:, :lookback], total, is_new, layout)).any():
            return np.full((len(origins), layout.horizon, 1 + len(quantiles)), np.nan)
        rows = origins.ahead(-lookback, layout.reach).clip(0)
        phases = _phases(panel, rows.ravel()).reshape(rows.shape)
        shares = self.week[targets[:, None], phases]
        weight = (shares[:, :lookback] * shown).sum(axis=1) * (total > 0)
        level = np.divide(total, weight, out=self._guess(panel, origins, scales), where=weight > 0)
        days = weight * min((panel.grid.clock.seconds or DAY) / DAY, 1)
        doubt = (NEW_DEVIATION / days.clip(1)).clip(YEARLY_CHANGE)
        # Where the window shows a weekday or an hour twice, its own mean stands for the others'.
        cells = np.arange(len(origins))[:, None] * self.week.shape[1] + phases
        coming = slice(lookback + layout.gap, None)
        usual = mean_present(np.where(shown, effects[:, :lookback], np.nan), 1)
        effects = (effects - usual[:, None]) * (total > 0)[:, None]
        readings -= effects[:, :lookback] * (readings != 0)
        ages = np.arange(lookback)[::-1] / layout.shortest_stoppage
        recency = shown * (0.5**ages + TINY)
        sums, weights, counts = (
            np.bincount(cells[:, :lookback].ravel(), x.ravel(), cells.max() + 1)[cells[:, coming]]
            for x in (readings * recency, recency, shown)
        )
        means = np.divide(sums, weights, out=level[:, None] * shares[:, coming], where=counts > 1)
        means = means + effects[:, coming] * (means != 0)
        deviation = abs(means) * np.hypot(self.sizes[targets, 2], doubt)[:, None]
        values = normal_values(means, deviation, quantiles, signed)
        # A series may run on a day on which the others rest.
        may_run = ((shares[:, coming] == 0) & (counts < 2))[..., None]
        ends = np.array([0.5, *quantiles])
        values = np.where(may_run & (ends > 0.5), level[:, None, None], values)
        opens = (applies & (level > 0))[:, None] & ~off[:, coming]
        return np.where(opens[..., None], values, np.nan)

    def _guess(self, panel: Panel, origins: Origins, scales: Floats) -> Floats:
        """(origins,): the level of a series whose window shows none."""
        assert panel.peaks is not None
        targets, codes = origins.targets, panel.codes[panel.series_of(origins.rows)]
        usual, of_peak, _ = self.sizes[targets].T
        # An update numbers its new series before it has learned their levels.
        own, of_own_peak = self.own[codes * (codes < len(self.own)), targets].T
        peak = panel.peaks[origins.rows, targets]
        new = np.where(peak > 0, of_peak * peak, usual * scales)
        # The rows that are given may lack the peak that was learned.
        return np.where(own != 0, np.maximum(own, of_own_peak * peak), new)


def _opens(window: Floats, off: Flags, total: Floats, is_new: Flags, layout: WindowLayout) -> Flags:
    """The windows that end in a long closure, and new series' that hold one and little else."""
    span, closed = layout.shortest_stoppage, off & (window == 0)
    stopped = in_runs(closed, span)
    # Nights and Sundays are part of how a series runs, so they count as steps that show it.
    is_blind = (np.isfinite(window) & ~stopped).sum(axis=1) < span
    opens = is_new & is_blind & np.where(total > 0, stopped.any(axis=1), closed.any(axis=1))
    opens |= stopped[:, -1 - layout.longest_glitch :].any(axis=1)
    return opens & ((total > 0) | (is_blind & (total == 0)))


def _phases(panel: Panel, rows: Ints) -> Ints:
    return dates(panel, rows)[1] if (panel.grid.clock.seconds or np.inf) <= DAY else 0 * rows
