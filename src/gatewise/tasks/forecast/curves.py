"""An additive model: one broken line for each column."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from gatewise.arrays import Flags, Floats, Ints, run_numbers, run_starts

MOST_KNOTS, ROWS_FOR_A_KNOT = 21, 60
MOST_CATEGORIES = 200
# Rows times the square of the knots. Larger fits use a part of the rows.
MOST_WORK = 1_000_000_000
# Pulls a line towards flat, and a category towards no effect, as this many rows would. In a fit of
# the median that pull stops growing at one deviation.
STIFFNESS = 1.0
REWEIGHTINGS, TYPICAL_RESIDUAL, SMALLEST_RESIDUAL = 6, 0.3, 0.02
# Past the end of a range, a line goes on for this many times that range's width.
CONTINUED_WIDTHS = 2.0


@dataclass(frozen=True)
class Curves:
    """Each line is flat beyond its outer knots. A category has a knot at each code."""

    knots: list[NDArray[np.float64]]
    heights: list[NDArray[np.float64]]
    intercept: float = 0.0

    def __call__(self, x: Floats) -> Floats:
        total = np.full(len(x), self.intercept)
        for column, knots, heights in zip(x.T, self.knots, self.heights, strict=True):
            total += np.interp(column, knots, heights)
        return total

    def beyond(self, ranges: Floats) -> "Curves":
        """What the first columns add by going on past `ranges`, which is (columns, 2)."""
        knots, heights = [], []
        for own, line, (low, high) in zip(self.knots, self.heights, ranges, strict=False):
            further = CONTINUED_WIDTHS * (high - low)
            below, above = (_outer_slope(own, line, end) for end in (0, -1))
            knots.append(np.array([low - further, low, high, high + further]))
            heights.append(further * np.array([-below, 0, 0, above]))
        return Curves(knots, heights)

    def extended(self, beyond: "Curves", rest: "Curves", ranges: Floats) -> "Curves":
        """The first columns' lines, the same up to their outer knots and then on to `ranges`.

        Out there they add `beyond`, and the rise of `rest`, a fit of what `beyond` left.
        """
        knots, heights = list(self.knots), list(self.heights)
        for column, (low, high) in enumerate(ranges):
            own = knots[column]
            more = np.concatenate([beyond.knots[column], rest.knots[column], [low, high]])
            more = more.clip(low, high)
            knots[column] = x = np.union1d(own, more[(more < own[0]) | (more > own[-1])])
            rise = rest.at(column, x) - rest.at(column, x.clip(own[0], own[-1]))
            heights[column] = self.at(column, x) + beyond.at(column, x) + rise
        return Curves(knots, heights, self.intercept)

    def at(self, column: int, x: Floats) -> NDArray[np.float64]:
        return np.interp(x, self.knots[column], self.heights[column])

    @classmethod
    def fit(
        cls, x: Floats, y: Floats, is_category: Flags, blocks: Ints, weights: Floats, median: bool
    ) -> Self:
        """Fit `y`, of about unit size, with a free level for each run of equal `blocks`."""
        knots = [_knots(column, flag) for column, flag in zip(x.T, is_category, strict=True)]
        ends = np.cumsum([len(each) for each in knots])
        blocks = run_numbers(np.diff(run_starts(blocks), append=len(y)))
        every = -(-len(y) * int(ends[-1]) ** 2 // MOST_WORK)
        rows = blocks % every == 0 if blocks[-1] else np.arange(len(y)) % every == 0
        x, y, weights = x[rows], y[rows], weights[rows]
        basis, rises = np.zeros((len(y), ends[-1] + 1)), []
        for column, own, end, flag in zip(x.T, knots, ends, is_category, strict=True):
            start = end - len(own)
            shares, places = np.modf(np.interp(column, own, np.arange(start, end)))
            basis[np.arange(len(y)), places.astype(np.intp)] += 1 - shares
            basis[np.arange(len(y)), places.astype(np.intp) + 1] += shares
            identity = np.eye(len(own), ends[-1], start)
            rises.append(identity if flag else np.diff(identity, axis=0))
        basis[:, -1] = y
        heights = _solve(basis, np.vstack(rises), run_starts(blocks[rows]), weights, median)
        intercept = float(np.average(y - basis[:, :-1] @ heights, weights=weights))
        return cls(knots, np.split(heights, ends[:-1]), intercept)


def _outer_slope(knots: Floats, heights: Floats, end: int) -> float:
    """The gentler of the slopes over the outer quarter and half at one end, or 0 if they clash."""
    if knots[0] == knots[-1]:
        return 0.0
    inwards = np.array([0.25, 0.5]) * (knots[-1 - end] - knots[end])
    slopes = (np.interp(knots[end] + inwards, knots, heights) - heights[end]) / inwards
    return float(np.median([0, *slopes]))


def _knots(column: Floats, is_category: bool) -> NDArray[np.float64]:
    if is_category:
        codes = int(column.max()) + 1
        return np.arange(codes if codes <= MOST_CATEGORIES else 1, dtype=np.float64)
    count = int(np.clip(len(column) // ROWS_FOR_A_KNOT, 2, MOST_KNOTS))
    knots = np.unique(np.quantile(column.astype(np.float64), np.linspace(0, 1, count)))
    if len(knots) == 1:
        return knots
    # Rare values matter too, such as the gale that stops a turbine, so wide gaps are divided.
    even = np.linspace(knots[0], knots[-1], min(count, len(np.unique(column))))
    return np.union1d(knots, even[abs(even[:, None] - knots).min(axis=1) > (even[1] - even[0]) / 2])


def _solve(table: Floats, rises: Floats, starts: Ints, weights: Floats, median: bool) -> Floats:
    """Regress the last column on the others, within the blocks that begin at `starts`.

    Each row of `rises` is a sum of the heights that is pulled towards 0.
    """
    trust, lengths = weights, np.diff(starts, append=len(table))
    pulls = np.full(len(rises), STIFFNESS)
    # Weighting each row by the inverse of its residual turns squared errors into absolute ones.
    for _ in range(REWEIGHTINGS if median else 1):
        trust = trust[:, None] / weights.mean()
        weighted = table * trust
        totals = np.add.reduceat(weighted, starts)
        means = totals / np.add.reduceat(trust, starts)
        gram = weighted.T @ table - totals.T @ means
        penalty = rises.T * pulls @ rises + 1e-3 * np.eye(rises.shape[1])
        heights = np.linalg.solve(gram[:-1, :-1] + penalty, gram[:-1, -1])
        # A row's pull is bounded, so this must be too, or a large effect would need many rows.
        pulls = STIFFNESS / abs(rises @ heights).clip(1)
        signed = np.append(-heights, 1)
        residuals = table @ signed - np.repeat(means @ signed, lengths)
        trust = weights * TYPICAL_RESIDUAL / np.maximum(abs(residuals), SMALLEST_RESIDUAL)
    return heights
