"""Values of known columns at which a target has always been 0, such as the 0 of a flag `open`.

A curve only adds an amount, which must be guessed for a new series. A switch holds at any level.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gatewise.arrays import Flags, Floats, Ints, run_numbers
from gatewise.tasks.forecast.calendar import DAY
from gatewise.tasks.forecast.closures import FEWEST_OPEN
from gatewise.tasks.forecast.glitches import in_runs
from gatewise.tasks.forecast.layout import WindowLayout
from gatewise.tasks.forecast.panel import Origins, Panel, peaks_so_far
from gatewise.tasks.forecast.present import quantile_present
from gatewise.tasks.forecast.references import RECENT_VALUES
from gatewise.tasks.forecast.reopening import NEW_DEVIATION, YEARLY_CHANGE, dates, normal_values
from gatewise.tasks.forecast.turns import LARGEST_OPENING

# At most this share of the closed steps may hold a stray value.
STRAYS = 0.01
# That share shrinks where fewer than one step in so many holds a value at all.
BUSIER = 10


@dataclass(frozen=True)
class Switches:
    """What closes each target, and how a typical series runs while it is open.

    Attributes:
        values: (switches, 3): a target, a place among the panel's covariates, and the value there.
        ignored: (codes, switches) the few learned series that run at one all the same.
        needs: (switches, switches) those that each has always come with, itself among them. It
            closes a step only with them, so a holiday does not overrule a flag that says open.
        week: (targets, phases) as in `Reopening`. Steps longer than a day have one phase.
        sizes: (targets, 3): the level, that as a share of the peak, and the deviation from `week`
            as a share of the level.
        own: (codes, targets, 2) each learned series' level and that share, or 0 if it never ran.
    """

    values: NDArray[np.float64]
    ignored: NDArray[np.bool_]
    needs: NDArray[np.bool_]
    week: NDArray[np.float64]
    sizes: NDArray[np.float64]
    own: NDArray[np.float64]

    @classmethod
    def fit(
        cls,
        panel: Panel,
        known: Flags,
        is_category: Flags,
        season: int,
        before: Self | None,
        earlier: int,
    ) -> Self | None:
        """Those from `before` stay until `panel` holds values at them.

        A new one must have stopped a series, so snow that falls only in a closed winter is none.
        It does not hold for the first `earlier` series, which may have run at it in other rows.
        """
        if not (known.any() and (before or (panel.actual == 0).any())):
            return None
        found, running = [], panel.actual.copy()
        codes = panel.codes[run_numbers(panel.grid.lengths)]
        is_learned = (codes > 0) & (codes <= earlier)
        for place, target in product(np.flatnonzero(known), range(running.shape[1])):
            column, actual = panel.covariates[:, place], panel.actual[:, target]
            values = _stopping_values(column, actual, panel.first, season)
            if is_category[place]:
                values = values[values > 0]  # an empty cell has the code of any new category
            else:
                # Among many prices, some are bound to meet only zeros.
                values = np.intersect1d(values, [column.min(), column.max()])
            if before:
                own = (before.values[:, :2] == (target, place)).all(axis=1)
                values = np.union1d(values, before.values[own, 2])
            for value in values:
                off = (column == value) & np.isfinite(actual)
                if before and panel.ignored is not None:
                    # A learned series that is known to run at it says nothing against it.
                    same = (before.values == (target, place, value)).all(axis=1)
                    off &= ~(panel.ignored[:, same].any(axis=1) & is_learned)
                # Counts may be so sparse that they are nearly always 0 at any value.
                allowed = STRAYS * off.sum() * min(1, BUSIER * (abs(actual) > 0).mean())
                if np.count_nonzero(actual[off]) <= allowed:
                    found.append((target, place, value))
                    running[off, target] = np.nan
        if not found:
            return None
        week, sizes, levels = _usual(panel, running)
        if before:
            week, sizes = before.week, before.sizes
            levels = np.concatenate([before.own, levels[len(before.own) :]])
        switches = np.array(found)
        return cls(switches, *_exceptions(panel, switches, before, earlier), week, sizes, levels)

    def ignored_so_far(self, panel: Panel, actual: Floats, earlier: Sequence[bool]) -> Flags:
        """`Panel.ignored`. A new series has only its history to show it, which may be `earlier`."""
        series = run_numbers(panel.grid.lengths)
        # An update numbers its new series before it has learned their switches.
        codes = np.where(panel.codes < len(self.ignored), panel.codes, 0)[series]
        ran = _at(panel, self.values) & (abs(actual[:, self.values[:, 0].astype(np.intp)]) > 0)
        if len(earlier) == len(self.values):  # a stream's state may be that of an older model
            ran |= np.array(earlier)
        so_far = pd.DataFrame(ran).groupby(series).cummax().to_numpy(bool)
        return np.where(codes[:, None] > 0, self.ignored[codes], so_far)

    def off(self, panel: Panel, origins: Origins, length: int, reach: int) -> Flags:
        """(origins, length + reach): the steps that a switch closes, if the series heeds it."""
        assert panel.ignored is not None
        rows = origins.ahead(-length, reach).clip(0)
        found = np.zeros(rows.shape, bool)
        was_open = abs(panel.look_back(panel.actual, origins, length)) > 0
        for number, target in enumerate(self.values[:, 0]):
            heeds = (origins.targets == target) & ~panel.ignored[origins.rows, number]
            at = np.asarray(_at(panel, self.values[self.needs[number]], rows[heeds]).all(axis=-1))
            found[heeds] |= at & ~(at[:, :length] & was_open[heeds]).any(axis=1, keepdims=True)
        return found

    def ahead(self, panel: Panel, origins: Origins, layout: WindowLayout, length: int) -> Flags:
        return self.off(panel, origins, length, layout.reach)[:, length + layout.gap :]

    def turns(self, panel: Panel, origins: Origins, layout: WindowLayout) -> Flags:
        """As `Panel.turns` at the last RECENT_VALUES steps: closed ones, and the next values."""
        assert panel.peaks is not None
        lately = max(min(layout.shortest_stoppage + RECENT_VALUES, layout.lookback), RECENT_VALUES)
        off = self.off(panel, origins, lately, 0)
        off &= panel.look_back(panel.actual, origins, lately) == 0
        sizes = abs(panel.look_back(panel.actual, origins, RECENT_VALUES))
        peak = panel.peaks[origins.rows, origins.targets, None]
        is_likely = (sizes > 0) & ((sizes <= LARGEST_OPENING * peak) | (peak == 0))
        return off[:, -RECENT_VALUES:] | (off.any(axis=1, keepdims=True) & is_likely)

    def opened(
        self,
        panel: Panel,
        origins: Origins,
        layout: WindowLayout,
        quantiles: tuple[float, ...],
        scales: Floats,
        signed: Flags,
    ) -> Floats:
        """As `Reopening.ahead`, for windows that end in a closure, or hold one and little else.

        Training holds too few such openings, and none of a series whose size is not known. `scales`
        is each series' learned or suggested level, as a multiple of the usual one.
        """
        assert panel.peaks is not None
        lookback, span, targets = layout.lookback, layout.shortest_stoppage, origins.targets
        off = self.off(panel, origins, lookback, layout.reach)
        window = panel.look_back(panel.actual, origins, lookback)
        shown = np.isfinite(window) & ~off[:, :lookback]
        readings, closed = np.where(shown, window, 0), off[:, :lookback] & (window == 0)
        total, stopped = readings.sum(axis=1), in_runs(closed, span)
        # Nights and Sundays are part of how a series runs, so they count as steps that show it.
        is_blind = (np.isfinite(window) & ~stopped).sum(axis=1) < span
        is_new = panel.window_std[panel.series_of(origins.rows), targets] == 0
        applies = is_new & is_blind & np.where(total > 0, stopped.any(axis=1), closed.any(axis=1))
        applies |= stopped[:, -1 - layout.longest_glitch :].any(axis=1)
        applies &= (total > 0) | (is_blind & (total == 0))
        if not applies.any():
            return np.full((len(origins), layout.horizon, 1 + len(quantiles)), np.nan)
        rows = origins.ahead(-lookback, layout.reach).clip(0)
        phases = _phases(panel, rows.ravel()).reshape(rows.shape)
        shares = self.week[targets[:, None], phases]
        weight = (shares[:, :lookback] * shown).sum(axis=1) * (total > 0)
        usual, of_peak, deviation = self.sizes[targets].T
        peak = panel.peaks[origins.rows, targets]
        level = np.where(peak > 0, of_peak * peak, usual * scales)
        codes = panel.codes[panel.series_of(origins.rows)]
        own, of_own_peak = self.own[codes * (codes < len(self.own)), targets].T
        # The rows that are given may lack the peak that was learned.
        level = np.where(own != 0, np.maximum(own, of_own_peak * peak), level)
        level = np.divide(total, weight, out=level, where=weight > 0)
        days = weight * min((panel.grid.clock.seconds or DAY) / DAY, 1)
        deviation = np.hypot(deviation, (NEW_DEVIATION / days.clip(1)).clip(YEARLY_CHANGE))
        # Where the window shows a weekday or an hour twice, its own mean stands for the others'.
        cells = np.arange(len(origins))[:, None] * self.week.shape[1] + phases
        sums, counts = (
            np.bincount(cells[:, :lookback].ravel(), x.ravel(), cells.max() + 1)
            for x in (readings, shown)
        )
        means = np.where(counts[cells] > 1, (sums / counts.clip(1))[cells], level[:, None] * shares)
        coming = slice(lookback + layout.gap, None)
        means = means[:, coming]
        values = normal_values(means, abs(means) * deviation[:, None], quantiles, signed)
        # A series may run on a day on which the others rest.
        unshown = ((shares == 0) & (counts[cells] < 2))[:, coming, None]
        upper = np.array([0.5, *quantiles]) > 0.5
        values = np.where(unshown & upper, level[:, None, None], values)
        opens = (applies & (level > 0))[:, None] & ~off[:, coming]
        return np.where(opens[..., None], values, np.nan)


def _at(panel: Panel, values: Floats, rows: Ints | None = None) -> Flags:
    """(*rows, switches): whether each of `Switches.values` holds. By default, at every row."""
    where = slice(None) if rows is None else rows[..., None]
    return np.asarray(panel.covariates[where, values[:, 1].astype(np.intp)] == values[:, 2])


def _exceptions(
    panel: Panel, values: Floats, before: Switches | None, earlier: int
) -> tuple[Flags, Flags]:
    """`Switches.ignored` and `needs`, with what was learned `before`."""
    targets, codes = values[:, 0].astype(np.intp), panel.codes[run_numbers(panel.grid.lengths)]
    at, actual = _at(panel, values), panel.actual[:, targets]
    excess = np.zeros((max(codes.max(), earlier) + 1, len(values)))
    np.add.at(excess, codes, (at & np.isfinite(actual)) * ((actual != 0) - STRAYS))
    ignored, closed = excess > 0, (at & (actual == 0)).T
    needs = np.array([(~at[x]).sum(axis=0) <= STRAYS * x.sum() for x in closed])
    needs &= targets[:, None] == targets
    is_new: Flags = np.ones(len(values), bool)
    if before:
        # The rows of an update are too few to take back an exception or to add a need.
        same = (before.values[:, None] == values).all(axis=2)
        ignored[: len(before.ignored)] |= before.ignored @ same
        is_new &= ~same.any(axis=0)
        needs &= (same.T @ before.needs @ same) | is_new[:, None]
    ignored[1 : earlier + 1] |= is_new
    return ignored, needs


def _stopping_values(column: Floats, actual: Floats, first: Ints, season: int) -> Floats:
    """Those that came with a 0, a step or a `season` after another came with a value.

    They must have done so more often than one closure can.
    """
    rows, stops = np.flatnonzero(actual == 0), []
    for lag in {1, season}:
        earlier = (rows - lag).clip(first[rows], rows)
        stops.append((abs(actual[earlier]) > 0) & (column[earlier] != column[rows]))
    values, counts = np.unique(column[rows[np.any(stops, axis=0)]], return_counts=True)
    return values[counts >= max(FEWEST_OPEN, season + 1)]


def _usual(panel: Panel, running: Floats) -> tuple[NDArray[np.float64], ...]:
    """`Switches.week`, `sizes` and `own`, from `running`: the values, NaN at the closed steps."""
    lengths, phases = panel.grid.lengths, _phases(panel, np.arange(len(running)))
    levels = panel.statistic("mean", running, lengths)
    peaks = panel.statistic("max", peaks_so_far(panel.grid, panel.actual), lengths)
    means = levels
    levels, peaks = (np.where(x > 0, x, np.nan) for x in (levels, peaks))
    shares = running / levels[run_numbers(lengths)]
    seconds = panel.grid.clock.seconds or np.inf
    count = 1 if seconds > DAY else 7 if seconds == DAY else 7 * 24
    # A day on which all were closed may be an ordinary one for a new series.
    week = pd.DataFrame(shares).groupby(phases).mean().reindex(range(count)).fillna(1).to_numpy()
    errors = panel.statistic("mean", (shares - week[phases]) ** 2, lengths)
    deviations = np.sqrt(errors / (week**2).mean(axis=0))
    sizes = [quantile_present(x.T, 0.5) for x in (levels, levels / peaks, deviations)]
    own = np.zeros((panel.codes.max() + 1, running.shape[1], 2))
    own[panel.codes] = np.nan_to_num(np.stack([means, levels / peaks], axis=-1))
    own[0] = 0
    return week.T.clip(0), np.array(sizes, np.float64).T, own


def _phases(panel: Panel, rows: Ints) -> Ints:
    return dates(panel, rows)[1] if (panel.grid.clock.seconds or np.inf) <= DAY else 0 * rows
