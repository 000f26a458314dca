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
from gatewise.tasks.forecast.closures import FEWEST_OPEN
from gatewise.tasks.forecast.direct import DirectPath
from gatewise.tasks.forecast.layout import WindowLayout
from gatewise.tasks.forecast.open_levels import OpenLevels
from gatewise.tasks.forecast.panel import Origins, Panel
from gatewise.tasks.forecast.references import RECENT_VALUES
from gatewise.tasks.forecast.turns import LARGEST_OPENING

# At most this share of the closed steps may hold a stray value.
STRAYS = 0.01
# That share shrinks where fewer than one step in so many holds a value at all.
BUSIER = 10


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
        found, running = [], panel.actual.copy()
        codes = panel.codes[run_numbers(panel.grid.lengths)]
        is_learned = (codes > 0) & (codes <= learned)
        for place, target in product(np.flatnonzero(known), range(running.shape[1])):
            column, actual = panel.covariates[:, place], panel.actual[:, target]
            values = _stopping_values(column, actual, panel.first, min(layout.seasons, default=1))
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
        shared: Floats = np.zeros(running.shape)
        if direct:
            shared = direct.effects(panel.covariates[:, known], 0 * panel.codes, panel.grid.lengths)
        switches, levels = np.array(found), before.levels if before else None
        levels = OpenLevels.fit(panel, running, shared, layout.shortest_stoppage, levels)
        return cls(switches, *_exceptions(panel, switches, before, learned), levels)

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
