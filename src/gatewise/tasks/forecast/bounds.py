"""Limits that a target is seen to keep to, such as zero for sales or a turbine's rating."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from gatewise.arrays import Flags, Floats, Ints, offsets_of, run_numbers
from gatewise.tasks.forecast.panel import Origins, Panel

# Values pile up at a limit when this share of them lies within this share of the range from it,
# more densely than in the next few such bands, and on several separate visits.
PILE, BAND, NEXT_BANDS, FEWEST_VISITS = 0.02, 0.01, 4, 5
# The largest of a few distinct values, as of small counts, is no limit.
FEWEST_DISTINCT = 32
# Changes that shrink with the level to at least this power never reach zero.
LEAST_POWER = 0.4


@dataclass(frozen=True)
class Bounds:
    """What the training rows show.

    Attributes:
        amounts: For each target, whether zero is its floor, as for sales and not temperatures.
        limits: (2, series, targets) the lowest and the highest value in training.
        piled: The same shape: whether values pile up at that limit.
    """

    amounts: NDArray[np.bool_]
    limits: NDArray[np.float64]
    piled: NDArray[np.bool_]

    @classmethod
    def fit(cls, actual: Floats, lengths: Ints) -> Self:
        """`actual` is (rows, targets), in runs of `lengths`, none of which is empty."""
        starts, series = offsets_of(lengths)[:-1], run_numbers(lengths)
        low, high = np.fmin.reduceat(actual, starts), np.fmax.reduceat(actual, starts)
        band = (BAND * (high - low))[series]
        piled = np.stack([_piled(abs(actual - end[series]), band, starts) for end in (low, high)])
        for which, target in np.argwhere(piled.any(axis=0)):
            values = actual[starts[which] : starts[which] + lengths[which], target]
            piled[:, which, target] &= len(np.unique(values)) >= FEWEST_DISTINCT
        amounts = np.array([_is_amount(values, series) for values in actual.T])
        return cls(amounts, np.nan_to_num([low, high]), piled)

    def apply(
        self, values: Floats, panel: Panel, origins: Origins, lookback: int, low: bool
    ) -> None:
        """Hold `values` within the limits, unless the window before them has gone beyond one."""
        codes = panel.codes[panel.series_of(origins.rows)]
        piled = self.piled[:, codes - 1, origins.targets] & (codes > 0)
        piled[0] &= low
        for side, sign in enumerate((-1, 1)):
            if not len(held := np.flatnonzero(piled[side])):
                continue
            limits = self.limits[:, codes[held] - 1, origins.targets[held]]
            window = panel.look_back(panel.actual, origins[held], lookback)
            reached = np.fmax.reduce(sign * window, axis=1)
            limit = sign * limits[side]
            limit[reached > limit + BAND * (limits[1] - limits[0])] = np.inf
            values[held] = sign * np.minimum(sign * values[held], limit[:, None, None])


def _piled(distance: Floats, band: Floats, starts: Ints) -> Flags:
    def count(flags: Flags) -> Ints:
        return np.add.reduceat(flags, starts, dtype=np.int64)

    near = distance <= band
    beside = count(distance <= (1 + NEXT_BANDS) * band) - count(near)
    piled = count(near) >= np.maximum(PILE * count(np.isfinite(distance)), 2 * beside / NEXT_BANDS)
    return piled & (count(near & ~np.roll(near, 1, axis=0)) >= FEWEST_VISITS)


def _is_amount(values: Floats, series: Ints) -> bool:
    """Whether it is whole numbers, often turns back at zero, or slows down as it falls."""
    kept = np.isfinite(values) & ~np.isin(series, series[values < 0])
    values, series = values[kept], series[kept]
    if (values == values.round()).all() or (values == 0).mean() >= PILE:
        return True
    pairs = np.flatnonzero((np.diff(series) == 0) & (np.diff(values) != 0))
    changes, levels, owners = abs(np.diff(values))[pairs], values[pairs], series[pairs]

    def series_mean(terms: Floats) -> Floats:
        return np.bincount(owners, terms)[owners] / np.bincount(owners)[owners]

    near = levels < series_mean(changes)
    if not len(pairs) or (near & ~np.roll(near, 1)).sum() >= FEWEST_VISITS:
        return True
    levels = np.log(levels + values[pairs + 1])
    levels -= series_mean(levels)
    return bool(levels @ np.log(changes) >= LEAST_POWER * (levels @ levels))
