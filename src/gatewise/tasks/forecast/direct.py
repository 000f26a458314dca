"""The direct path from the known columns to the forecast.

Curves fitted before training give each step's *effect*, in units of its series' usual deviation.
The decoder gets that among its references, at the level of the window.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gatewise.arrays import Floats, Ints
from gatewise.tasks.forecast.curves import CONTINUED_WIDTHS, Curves
from gatewise.tasks.forecast.layout import WindowLayout
from gatewise.tasks.forecast.present import centred, mean_present, quantile_present

# A window's own slope counts as much as the usual one when the effect varies by this much.
SLOPE_PRIOR = 0.1
# An effect that is guessed past a range is typically off by this share of itself.
GUESS_ERROR = 0.5
# It may bend at each of these distances, in widths of that range.
BENDS = np.array([0, 0.125, 0.25, 0.5, 1])
# These keep the rounding in a steady rise, and a column with no guess, out of a regression.
ROUNDING, TINY = 1e-6, 1e-100


@dataclass(frozen=True)
class DirectPath:
    """For each target, the shared curves and then any of each series' own."""

    curves: list[list[Curves]]

    def of_columns(self, positions: Sequence[int]) -> Self:
        def part(whole: Curves) -> Curves:
            knots, heights = ([each[n] for n in positions] for each in (whole.knots, whole.heights))
            return Curves(knots, heights)

        return replace(self, curves=[list(map(part, curves)) for curves in self.curves])

    def times(self, factors: Floats) -> Self:
        """With each line multiplied. `factors` is (targets, columns)."""
        curves = [
            [replace(each, heights=list(map(np.multiply, each.heights, row))) for each in own]
            for own, row in zip(self.curves, factors, strict=True)
        ]
        return replace(self, curves=curves)

    def beyond(self, ranges: Floats) -> Self:
        return replace(self, curves=[[each.beyond(ranges) for each in own] for own in self.curves])

    def outer_slopes(self, ranges: Floats) -> Floats:
        """(targets, numbers, 2): the size of the effect for a width, in each half of `ranges`."""
        marks = list(enumerate(np.linspace(ranges[:, 0], ranges[:, 1], 3, axis=1)))
        return 2 * abs(np.diff([[own[0].at(*each) for each in marks] for own in self.curves]))

    def extended(self, beyond: Self, rest: Self, codes: Ints, ranges: Floats) -> Self:
        """As `Curves.extended`. `rest` was fitted on the series that have these `codes`."""
        curves = []
        for own, further, fits in zip(self.curves, beyond.curves, rest.curves, strict=True):
            by_code = dict(zip(codes.tolist(), fits[1:], strict=False)) | {0: fits[0]}
            rests = (by_code.get(code, fits[0]) for code in range(len(own)))
            curves.append(list(map(Curves.extended, own, further, rests, [ranges] * len(own))))
        return replace(self, curves=curves)

    def effects(self, known: Floats, codes: Ints, lengths: Ints | int) -> Floats:
        """(rows, targets). `codes` and `lengths` are those of each series."""
        result = np.empty((len(known), len(self.curves)))
        owners = np.repeat(codes if len(self.curves[0]) > 1 else np.zeros_like(codes), lengths)
        for owner in np.unique(owners):
            rows = owners == owner
            for target, curves in enumerate(self.curves):
                result[rows, target] = curves[owner](known[rows])
        return result


def past_each_bend(guesses: Floats, widths: Floats) -> Floats:
    """Adds an axis: the part of each guess, made so many `widths` out, that lies past each bend."""
    return guesses[..., None] * (1 - BENDS / widths.clip(TINY, CONTINUED_WIDTHS)[..., None]).clip(0)


def shares_of_guesses(rest: Floats, parts: Floats, layout: WindowLayout) -> Floats:
    """(windows, columns, bends): the weight of each of `parts`, which come from `past_each_bend`.

    From one bend to the next, all of a guess counts until `rest` tells otherwise. Where it tells
    nothing, the share before goes on. It goes by the changes over a season, less their means, so
    that no cycle or trend misleads it.
    """
    lag = layout.change_lag
    errors = rest[..., None] - parts[..., 0].sum(axis=2, keepdims=True)
    guesses = parts.reshape(*rest.shape, -1)
    y, x = (each[:, lag:] - each[:, :-lag] for each in (errors, guesses))
    present = np.isfinite(y)
    least = ROUNDING * (x**2).sum(axis=(1, 2), keepdims=True) + TINY
    y, x = centred(y, present), centred(x, present)
    gram, moments, identity = x.swapaxes(1, 2) @ x, x.swapaxes(1, 2) @ y, np.eye(x.shape[2])
    left = y - x @ np.linalg.solve(gram + least * identity, moments)
    spare = present.sum(axis=1, keepdims=True) - 1 - x.any(axis=1).sum(axis=1)[:, None, None]
    # The errors within one season mostly go together.
    prior = lag * (left**2).sum(axis=1, keepdims=True) / spare.clip(1) / GUESS_ERROR**2 + least
    turns = (spare > 0) * np.linalg.solve(gram + prior * identity, moments)
    shares = (1 + turns.reshape(len(rest), -1, len(BENDS)).cumsum(axis=2)).clip(0, 1)
    return np.diff(shares, axis=2, prepend=0)


def count_direct_references(layout: WindowLayout) -> int:
    return 4 + len(layout.visible_seasons)


def direct_references(window: Floats, effect: Floats, unit: Floats, layout: WindowLayout) -> Floats:
    """(windows, reach, references). `effect` covers the window and the reach.

    `unit` is the series' usual deviation in the window's units, or 0 if it has none. There are
    two forecasts: with the effect at that size, and at the size that fits this window. The rest
    are the first one's past, by which the other references can be corrected.
    """
    lookback = layout.lookback
    behind = np.where(np.isnan(window), np.nan, effect[:, :lookback])
    centre = mean_present(behind, 1)[:, None]
    effect, behind = effect - centre, behind - centre
    slope = (mean_present(behind * window, 1)[:, None] + SLOPE_PRIOR * unit) / (
        mean_present(behind**2, 1)[:, None] + np.where(unit > 0, SLOPE_PRIOR, SLOPE_PRIOR**3)
    )
    usual = np.where(unit > 0, unit, slope) * effect
    # The median keeps an outage from moving the level.
    usual += quantile_present(window - usual[:, :lookback], 0.5)[:, None]
    ahead, recent = np.arange(layout.reach), min(layout.visible_seasons, default=8)
    parts = [
        usual[:, lookback:],
        slope * effect[:, lookback:],
        usual[:, lookback - 1 : lookback],
        usual[:, :lookback][:, -recent:].mean(axis=1, keepdims=True),
        *(usual[:, lookback - season + ahead % season] for season in layout.visible_seasons),
    ]
    return np.stack(np.broadcast_arrays(*parts), axis=-1)
