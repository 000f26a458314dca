"""The forecast for a series that a switch opens after a long closure.

Training holds too few such openings, and none of a series whose size is not known.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gatewise.arrays import Flags, Floats, Ints, run_numbers
from gatewise.tasks.forecast.calendar import DAY, has_long_steps
from gatewise.tasks.forecast.closures import FEWEST_OPEN, known_effect
from gatewise.tasks.forecast.direct import TINY
from gatewise.tasks.forecast.glitches import in_runs
from gatewise.tasks.forecast.intervals import sides
from gatewise.tasks.forecast.layout import WindowLayout
from gatewise.tasks.forecast.panel import Origins, Panel, peaks_so_far
from gatewise.tasks.forecast.present import mean_present, quantile_present
from gatewise.tasks.forecast.reopening import (
    NEW_DEVIATION,
    YEARLY_CHANGE,
    count_phases,
    dates,
    normal_values,
    repeats_last_year,
)


@dataclass(frozen=True)
class OpenLevels:
    """How the learned series run while no switch closes them.

    Attributes:
        week: (targets, phases) as in `Reopening`.
        spread: (targets, 2) as shares of a typical level: the deviation from `week`, and what an
            effect of 1 adds.
        levels: (codes, targets, 3): a level, that as a share of the peak, and the known columns'
            mean effect at it. All 0 for a series that never ran, and typical ones for code 0. They
            are those beside a long closure, if there was one, as a season may begin low.
    """

    week: NDArray[np.float64]
    spread: NDArray[np.float64]
    levels: NDArray[np.float64]

    @classmethod
    def fit(
        cls, panel: Panel, running: Floats, shared_effect: Floats, span: int, before: Self | None
    ) -> Self:
        """`running` is NaN at the closed steps, of which `span` in a row are a long closure.

        `shared_effect` is what a new series would get. What was learned `before` only gains series.
        """
        lengths, phases = panel.grid.lengths, _phases(panel, np.arange(len(running)))
        series, counted = run_numbers(lengths), _beside_closures(panel, running, span)
        means, effects, shared = (
            panel.statistic("mean", np.where(counted, x, np.nan), lengths)
            for x in (running, known_effect(panel), shared_effect)
        )
        peaks = panel.statistic("max", peaks_so_far(panel.grid, panel.actual), lengths)
        of_peaks = _positive(means) / _positive(peaks)
        levels = np.zeros((panel.codes.max() + 1, running.shape[1], 3))
        levels[panel.codes] = np.nan_to_num(np.dstack([means, of_peaks, effects]))
        if before:
            added = levels[len(before.levels) :]
            return replace(before, levels=np.concatenate([before.levels, added]))
        levels[0] = _medians(_positive(means), of_peaks, shared)
        whole = _positive(panel.statistic("mean", running, lengths))
        shares = running / whole[series]
        # A day on which all were closed may be an ordinary one for a new series.
        by_phase = pd.DataFrame(shares).groupby(phases).mean()
        week = by_phase.reindex(range(count_phases(panel))).fillna(1).to_numpy()
        errors = panel.statistic("mean", (shares - week[phases]) ** 2, lengths)
        deviations = np.sqrt(errors / (week**2).mean(axis=0))
        return cls(week.T.clip(0), _medians(deviations, panel.window_std / whole), levels)

    def ahead(
        self,
        panel: Panel,
        origins: Origins,
        layout: WindowLayout,
        window: Floats,
        off: Flags,
        quantiles: tuple[float, ...],
        scales: Floats,
        signed: Flags,
        effect: Floats | None,
    ) -> Floats:
        """As `Reopening.ahead`. `window` and `off` are from `Switches`; `off` has the reach too.

        `scales` is each series' learned or suggested level, as a multiple of the usual one.
        `effect` is the panel's, if it adds to the target as it is given.
        """
        lookback, targets, series = layout.lookback, origins.targets, panel.series_of(origins.rows)
        unit = panel.window_std[series, targets]
        shown = np.isfinite(window) & ~off[:, :lookback]
        readings = np.where(shown, window, 0)
        total = readings.sum(axis=1)
        asked = window, off[:, :lookback], total, unit == 0, layout
        applies = _opens(*asked, layout.shortest_stoppage)
        if has_long_steps(panel.grid.clock):
            # Some closed weeks are less than a season. To open after them, the network needs last
            # year's opening, or an effect whose size it has learned.
            is_lost = ((unit == 0) | (panel.effect is None)) & ~repeats_last_year(window, panel)
            applies |= is_lost & _opens(*asked, FEWEST_OPEN)
        if not applies.any():
            return np.full((len(origins), layout.horizon, 1 + len(quantiles)), np.nan)
        rows, coming = (
            origins.ahead(-lookback, layout.reach).clip(0),
            slice(lookback + layout.gap, None),
        )
        phases = _phases(panel, rows.ravel()).reshape(rows.shape)
        shares = self.week[targets[:, None], phases]
        weight = (shares[:, :lookback] * shown).sum(axis=1) * (total > 0)
        guess, usual_effect = self._guess(panel, origins, scales)
        level = np.divide(total, weight, out=guess, where=weight > 0)
        added = np.zeros(rows.shape)
        if effect is not None:
            effects = effect[rows, targets[:, None]]
            own = mean_present(np.where(shown, effects[:, :lookback], np.nan), 1)
            unit = np.where(panel.codes[series] > 0, unit, level * self.spread[targets, 1])
            added = (effects - np.where(total > 0, own, usual_effect)[:, None]) * unit[:, None]
        if self.week.shape[1] == 1:
            phases = rows % min(layout.seasons, default=1)
        readings -= added[:, :lookback] * (readings != 0)
        means = _recent_means(np.where(shown, readings, np.nan), phases, layout)[:, coming]
        # A series may run on a day on which the others rest.
        may_run = np.isnan(means) & (shares[:, coming] == 0)
        means = np.where(np.isnan(means), level[:, None] * shares[:, coming], means)
        days = weight * min((panel.grid.clock.seconds or DAY) / DAY, 1)
        doubt = (NEW_DEVIATION / days.clip(1)).clip(YEARLY_CHANGE)
        deviation = abs(means) * np.hypot(self.spread[targets, 0], doubt)[:, None]
        values = normal_values(
            means + added[:, coming] * (means != 0), deviation, quantiles, signed
        )
        upper = sides(quantiles) > 0
        values = np.where(may_run[..., None] & upper, level[:, None, None], values)
        opens = (applies & (level > 0))[:, None] & ~off[:, coming]
        return np.where(opens[..., None], values, np.nan)

    def _guess(self, panel: Panel, origins: Origins, scales: Floats) -> tuple[Floats, Floats]:
        """(origins,): the level of a series whose window shows none, and the effect at that."""
        targets = origins.targets
        codes = panel.codes_below(len(self.levels))[panel.series_of(origins.rows)]
        codes = codes * (self.levels[codes, targets, 0] != 0)
        level, of_peak, effect = self.levels[codes, targets].T
        by_peak = of_peak * panel.peak_at(origins)
        new = np.where(by_peak > 0, by_peak, level * scales)
        # The rows that are given may lack the peak that was learned.
        return np.where(codes > 0, np.maximum(level, by_peak), new), effect


def _beside_closures(panel: Panel, running: Floats, span: int) -> Flags:
    """The open steps near a long closure, or all of a series that has no such steps."""
    series, rows = run_numbers(panel.grid.lengths), np.arange(len(running))[:, None]
    stopped = in_runs((np.isnan(running) & (panel.actual == 0)).T, span).T
    ends = pd.DataFrame(np.where(stopped, rows, np.nan)).groupby(series)
    distances = np.fmin(*(abs(x.to_numpy() - rows) for x in (ends.ffill(), ends.bfill())))
    near = np.isfinite(running) & (distances <= 2 * span)
    has_some = np.logical_or.reduceat(near, panel.grid.offsets[:-1])
    return np.where(has_some[series], near, np.isfinite(running))


def _recent_means(window: Floats, phases: Ints, layout: WindowLayout) -> Floats:
    """For each of `phases`, the window's mean at it, weighted towards the latest values.

    NaN where it has no value there, or only one 0.
    """
    cells = np.arange(len(window))[:, None] * (phases.max() + 1) + phases
    shown, ages = np.isfinite(window), np.arange(window.shape[1])[::-1] / layout.shortest_stoppage
    recency = shown * (0.5**ages + TINY)
    sums, weights, counts = (
        np.bincount(cells[:, : window.shape[1]].ravel(), x.ravel(), cells.max() + 1)[cells]
        for x in (np.nan_to_num(window) * recency, recency, shown)
    )
    return sums / np.where((counts > 1) | (sums != 0), weights, np.nan)


def _positive(values: Floats) -> Floats:
    return np.where(values > 0, values, np.nan)


def _medians(*by_series: Floats) -> NDArray[np.float64]:
    """(targets, arrays), over the series that have a value."""
    return np.array([quantile_present(each.T, 0.5) for each in by_series], np.float64).T


def _opens(
    window: Floats, off: Flags, total: Floats, is_new: Flags, layout: WindowLayout, span: int
) -> Flags:
    """The windows that end in a long closure or hold nothing else, and new series' soon after."""
    span, closed = min(span, layout.lookback), off & (window == 0)
    stopped = in_runs(closed, span)
    # Nights and Sundays are part of how a series runs, so they count as steps that show it.
    is_blind = (np.isfinite(window) & ~stopped).sum(axis=1) < span
    opens = is_blind & np.where(total > 0, is_new & stopped.any(axis=1), closed.any(axis=1))
    opens |= stopped[:, -1 - layout.longest_glitch :].any(axis=1)
    return opens & ((total > 0) | (is_blind & (total == 0)))


def _phases(panel: Panel, rows: Ints) -> Ints:
    return dates(panel, rows)[1] if count_phases(panel) > 1 else 0 * rows
