"""Values of known columns at which a target has always been 0, such as the 0 of a flag `open`.

A curve only adds an amount, which must be guessed for a new series. A switch holds at any level.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gatewise.arrays import Flags, Floats, Ints, run_numbers, run_starts
from gatewise.data import Grid
from gatewise.tasks.forecast.closures import FEWEST_OPEN
from gatewise.tasks.forecast.direct import DirectPath
from gatewise.tasks.forecast.effect_size import LARGEST_OPENING
from gatewise.tasks.forecast.layout import WindowLayout
from gatewise.tasks.forecast.open_levels import OpenLevels
from gatewise.tasks.forecast.panel import Origins, Panel, highest_so_far
from gatewise.tasks.forecast.present import runs_holding
from gatewise.tasks.forecast.references import RECENT_VALUES

# At most this share of the closed steps may hold a stray value.
STRAYS = 0.01
# That share shrinks where fewer than one step in so many holds a value at all.
BUSIER = 10
# Zeros that are more likely than this, given how often their series is 0, may be chance.
UNLIKELY = 0.001
# An outage of all series may fall on a value's one or two days by chance.
FEWEST_TIMES = 3


@dataclass(frozen=True)
class Switches:
    """What closes each target.

    Attributes:
        values: (switches, 3): a target, a place among the panel's covariates, and the value there.
        ignored: (codes, switches) the few learned series that run at one all the same.
        needs: (switches, switches) those that each has always come with, itself among them. It
            closes a step only with them, so a holiday does not overrule a flag that says open.
    """

    values: NDArray[np.float64]
    ignored: NDArray[np.bool_]
    needs: NDArray[np.bool_]
    levels: OpenLevels

    @classmethod
    def fit(
        cls,
        panel: Panel,
        known: Flags,
        is_category: Flags,
        direct: DirectPath | None,
        layout: WindowLayout,
        before: Self | None,
        learned: int,
    ) -> Self | None:
        """Those from `before` stay until `panel` holds values at them.

        A new one must have stopped a series, so snow that falls only in a closed winter is none.
        It does not hold for the first `learned` series, which may have run at it in other rows.
        """
        if not (known.any() and (before or (panel.actual == 0).any())):
            return None
        found, running, season = [], panel.actual.copy(), min(layout.seasons, default=1)
        codes = panel.codes[run_numbers(panel.grid.lengths)]
        is_learned = (codes > 0) & (codes <= learned)
        for place, target in product(np.flatnonzero(known), range(running.shape[1])):
            column, actual = panel.covariates[:, place], panel.actual[:, target]
            if is_category[place]:
                may_stop = column > 0  # an empty cell has the code of any new category
            else:
                # Among many prices, some are bound to meet only zeros.
                may_stop = np.isin(column, [column.min(), column.max()])
            values = _stopping_values(column, actual, may_stop, panel.grid, season)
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
        shared: Floats = np.zeros(running.shape)
        if direct:
            shared = direct.effects(panel.covariates[:, known], 0 * panel.codes, panel.grid.lengths)
        switches, levels = np.array(found), before.levels if before else None
        levels = OpenLevels.fit(panel, running, shared, layout.shortest_stoppage, levels)
        return cls(switches, *_exceptions(panel, switches, before, learned), levels)

    def ignored_so_far(self, panel: Panel, actual: Floats, earlier: Sequence[bool]) -> Flags:
        """`Panel.ignored`. A new series has only its history to show it, which may be `earlier`."""
        codes = panel.codes_below(len(self.ignored))[run_numbers(panel.grid.lengths)]
        ran = _at(panel, self.values) & (abs(actual[:, self.values[:, 0].astype(np.intp)]) > 0)
        if len(earlier) == len(self.values):  # a stream's state may be that of an older model
            ran |= np.array(earlier)
        return np.where(codes[:, None] > 0, self.ignored[codes], highest_so_far(panel.grid, ran))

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

    def look_back(self, panel: Panel, values: Floats, origins: Origins, length: int) -> Floats:
        """As `Panel.look_back`. A gap is 0 if all of it is closed.

        In any other, the closed steps would pass for the level.
        """
        window = panel.look_back(values, origins, length)
        blank = np.isnan(window) & (origins.ahead(-length, 0) >= panel.first[origins.rows, None])
        if len(rows := np.flatnonzero(blank.any(axis=1))):
            blank[rows] &= ~runs_holding(blank[rows], ~self.off(panel, origins[rows], length, 0))
        window[blank] = 0
        return window

    def ahead(self, panel: Panel, origins: Origins, layout: WindowLayout, length: int) -> Flags:
        return self.off(panel, origins, length, layout.reach)[:, length + layout.gap :]

    @property
    def twins(self) -> Flags:
        """(switches, switches): the pairs that never came apart, so either may be what closes."""
        return self.needs & self.needs.T & ~np.eye(len(self.needs), dtype=bool)

    def in_doubt(self, panel: Panel, origins: Origins, layout: WindowLayout, length: int) -> Floats:
        """(origins, horizon): the window's peak where a twin would close alone, and else NaN."""
        alone = replace(self, needs=self.needs & ~self.twins)
        doubted = alone.ahead(panel, origins, layout, length)
        recent = panel.look_back(panel.actual, origins, min(length, 2 * layout.shortest_stoppage))
        return np.where(doubted, np.nan_to_num(recent).max(axis=1, keepdims=True), np.nan)

    def interrupted(self, panel: Panel, origins: Origins, season: int) -> Flags:
        """(origins,): whether one of the last steps is switched off, and ran a `season` before."""
        ran = abs(panel.look_back(panel.actual, origins, season + RECENT_VALUES)) > 0
        off = self.off(panel, origins, RECENT_VALUES, 0)
        return np.asarray((off & ran[:, :RECENT_VALUES]).any(axis=1))

    def turns(self, panel: Panel, origins: Origins, layout: WindowLayout) -> Flags:
        """As `Panel.turns` at the last RECENT_VALUES steps: closed ones, and the next values."""
        lately = max(min(layout.shortest_stoppage + RECENT_VALUES, layout.lookback), RECENT_VALUES)
        off = self.off(panel, origins, lately, 0)
        off &= self.look_back(panel, panel.actual, origins, lately) == 0
        sizes = abs(panel.look_back(panel.actual, origins, RECENT_VALUES))
        peak = panel.peak_at(origins)[:, None]
        is_likely = (sizes > 0) & ((sizes <= LARGEST_OPENING * peak) | (peak == 0))
        return off[:, -RECENT_VALUES:] | (off.any(axis=1, keepdims=True) & is_likely)


def _at(panel: Panel, values: Floats, rows: Ints | None = None) -> Flags:
    """(*rows, switches): whether each of `Switches.values` holds. By default, at every row."""
    where = slice(None) if rows is None else rows[..., None]
    return np.asarray(panel.covariates[where, values[:, 1].astype(np.intp)] == values[:, 2])


def _exceptions(
    panel: Panel, values: Floats, before: Switches | None, learned: int
) -> tuple[Flags, Flags]:
    """`Switches.ignored` and `needs`, with what was learned `before`."""
    targets, codes = values[:, 0].astype(np.intp), panel.codes[run_numbers(panel.grid.lengths)]
    at, actual = _at(panel, values), panel.actual[:, targets]
    excess = np.zeros((max(codes.max(), learned) + 1, len(values)))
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
    ignored[1 : learned + 1] |= is_new
    return ignored, needs


def _stopping_values(
    column: Floats, actual: Floats, may_stop: Flags, grid: Grid, season: int
) -> Floats:
    """Those that came with a 0, a step or a `season` after another came with a value.

    They must have done so more often than one closure can, or have lasted from such a stop to such
    a restart for more steps than chance explains.
    """
    rows, series = np.flatnonzero((actual == 0) & may_stop), run_numbers(grid.lengths)

    def runs_at_another(lag: int) -> Flags:
        other = (rows + lag).clip(0, len(actual) - 1)
        differs = (series[other] == series[rows]) & (column[other] != column[rows])
        return np.asarray(differs & (abs(actual[other]) > 0) & (other == rows + lag))

    stops, restarts = (runs_at_another(way) | runs_at_another(way * season) for way in (-1, 1))
    spells = np.searchsorted(run_starts(series, column), rows, "right")
    whole = np.isin(spells, spells[stops]) & np.isin(spells, spells[restarts])
    zeros = pd.DataFrame({"value": column[rows], "series": series[rows], "stop": stops})
    own = zeros.groupby(["series", "value"]).transform("size").to_numpy()
    others = np.bincount(series, actual == 0)[series[rows]] - own
    running = np.bincount(series, abs(actual) > 0)[series[rows]]
    zeros["chance"] = np.where(whole, others / (others + running).clip(1), 1)
    zeros["step"] = np.where(whole, grid.steps()[rows], np.nan)
    each = zeros.groupby("value").agg(
        stop=("stop", "sum"),
        chance=("chance", "prod"),
        rows=("step", "count"),
        times=("step", "nunique"),
    )
    has_lasted = (each["rows"] >= FEWEST_OPEN) & (each["times"] >= FEWEST_TIMES)
    has_lasted &= each["chance"] <= UNLIKELY
    return each.index.to_numpy()[(each["stop"] >= max(FEWEST_OPEN, season + 1)) | has_lasted]
