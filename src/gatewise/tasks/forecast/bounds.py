"""Limits that a target is seen to keep to, such as zero for sales or a turbine's rating."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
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
# By its values alone, a percentage that falls steadily is no different from a temperature.
PERCENT_NAME = re.compile(r"%|\b(pct|perc|percent|percentage|per cent)\b")
SHARE_NAME = re.compile(r"\b(fraction|proportion|probability|utili[sz]ation|humidity|share$)\b")
RATIO_NAME = re.compile(r"\b(rate|ratio)\b")
# A change, or a comparison with something that is not its whole, may be negative or pass 100.
UNBOUNDED_NAME = re.compile(
    r"\b(change|growth|increase|return|margin|inflation|interest|policy|real|net|diff|delta"
    r"|deviation|variance|annual|yoy|qoq|mom|wow|vs|index|budget|plan|target|quota|goal|attainment"
    r"|baseline|normal|gdp|roi|markup|uplift|load factor|per share)s?\b"
)
# A share shows its ceiling in its values once they come this near, by this many standard errors.
NEAR_THE_TOP, STANDARD_ERRORS = 0.9, 2.0


@dataclass(frozen=True)
class Bounds:
    """What the training rows show.

    Attributes:
        amounts: For each target, whether zero is its floor, as for sales and not temperatures.
        limits: (2, series, targets) the lowest and the highest value in training.
        piled: The same shape: whether values pile up at that limit.
        ceilings: For each target, 100 if it is a percentage, 1 if it is a share, or else 0.
    """

    amounts: NDArray[np.bool_]
    limits: NDArray[np.float64]
    piled: NDArray[np.bool_]
    ceilings: NDArray[np.float64]

    @classmethod
    def fit(cls, actual: Floats, lengths: Ints, names: Sequence[str]) -> Self:
        """`actual` is (rows, targets), in runs of `lengths`, none of which is empty."""
        starts, series = offsets_of(lengths)[:-1], run_numbers(lengths)
        low, high = np.fmin.reduceat(actual, starts), np.fmax.reduceat(actual, starts)
        band = (BAND * (high - low))[series]
        piled = np.stack([_piled(abs(actual - end[series]), band, starts) for end in (low, high)])
        for which, target in np.argwhere(piled.any(axis=0)):
            values = actual[starts[which] : starts[which] + lengths[which], target]
            piled[:, which, target] &= len(np.unique(values)) >= FEWEST_DISTINCT
        targets = list(zip(actual.T, map(_in_words, names), strict=True))
        ceilings = np.array([_ceiling(values, series, name) for values, name in targets])
        amounts = np.array([_is_amount(values, series, name) for values, name in targets])
        return cls(amounts | (ceilings > 0), np.nan_to_num([low, high]), piled, ceilings)

    def including(self, deepest: Floats) -> Self:
        """For series that have since been so low. `deepest` is (series, targets)."""
        limits, piled = _after_negatives(self.limits, self.piled, deepest)
        return replace(self, limits=limits, piled=piled)

    def apply(
        self, values: Floats, panel: Panel, origins: Origins, lookback: int, low: bool
    ) -> None:
        """Hold `values` within the limits, unless the window before them has gone beyond one."""
        codes = panel.codes[panel.series_of(origins.rows)]
        piled = self.piled[:, codes - 1, origins.targets] & (codes > 0)
        limits = self.limits[:, codes - 1, origins.targets]
        limits, piled = _after_negatives(
            limits, piled, panel.deepest[origins.rows, origins.targets]
        )
        ceilings, margin = self.ceilings[origins.targets], BAND * (limits[1] - limits[0])
        for sign, applies, limit, slack in (
            (-1, piled[0] & low, -limits[0], margin),
            (1, piled[1], limits[1], margin),
            # What may be negative is no part of a whole.
            (1, (ceilings > 0) & low, ceilings, BAND * ceilings),
        ):
            if len(held := np.flatnonzero(applies)):
                window = sign * panel.look_back(panel.actual, origins[held], lookback)
                held = held[~(np.fmax.reduce(window, axis=1) > (limit + slack)[held])]
                values[held] = sign * np.minimum(sign * values[held], limit[held, None, None])


def _after_negatives(
    limits: Floats, piled: Flags, deepest: Floats
) -> tuple[NDArray[np.float64], Flags]:
    """A negative value refutes a floor of 0 or more for good, not only while a window holds it.

    One that lies within the pile, as a turbine's own use in a calm does, is the new floor.
    """
    low, high = limits
    refuted, near = (deepest < 0) & (low >= 0), low - deepest <= BAND * (high - low)
    floor = np.where(refuted & near, deepest, low)
    return np.stack([floor, high]), np.stack([piled[0] & (near | ~refuted), piled[1]])


def _piled(distance: Floats, band: Floats, starts: Ints) -> Flags:
    def count(flags: Flags) -> Ints:
        return np.add.reduceat(flags, starts, dtype=np.int64)

    near = distance <= band
    beside = count(distance <= (1 + NEXT_BANDS) * band) - count(near)
    piled = count(near) >= np.maximum(PILE * count(np.isfinite(distance)), 2 * beside / NEXT_BANDS)
    return piled & (count(near & ~np.roll(near, 1, axis=0)) >= FEWEST_VISITS)


def _in_words(name: str) -> str:
    """`cpuPct` as "cpu pct"."""
    return re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", name).lower()


def _ceiling(values: Floats, series: Ints, name: str) -> float:
    """100 or 1 if it has that name, stops there more than once, or grows calm on the way there."""
    values, series = values[np.isfinite(values)], series[np.isfinite(values)]
    if UNBOUNDED_NAME.search(name) or not len(values) or values.min() < 0 or values.max() > 100:
        return 0.0
    top = 1.0 if values.max() <= 1 else 100.0
    # A percentage that has stayed under 1 may be a small one, so only its values can show that top.
    named = 100.0 if PERCENT_NAME.search(name) else top if SHARE_NAME.search(name) else 0.0
    if named == top or values.max() < NEAR_THE_TOP * top:
        return named
    # One stay at 100 may be the base period of an index.
    if (np.diff(values == top, prepend=False) & (values == top)).sum() > 1:
        return top
    # Bends and not changes, as any wave is slow at its crest.
    bends, room = abs(np.diff(values, 2)), top - (values[2:] + values[1:-1] + values[:-2]) / 3
    kept = (series[2:] == series[:-2]) & (bends > 0) & (room < top / 2)
    if len(np.unique(room[kept])) < FEWEST_VISITS:
        return named
    (power, _), errors = np.polyfit(np.log(room[kept]), np.log(bends[kept]), 1, cov=True)
    return top if power >= max(LEAST_POWER, STANDARD_ERRORS * errors[0, 0] ** 0.5) else named


def _is_amount(values: Floats, series: Ints, name: str) -> bool:
    """Whether it is a ratio or whole numbers, often turns back at zero, or slows as it falls."""
    is_ratio = any(each.search(name) for each in (PERCENT_NAME, SHARE_NAME, RATIO_NAME))
    if is_ratio and not UNBOUNDED_NAME.search(name):
        return True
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
