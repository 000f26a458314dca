"""A bias that is lost in one step's spread adds up in a total, until it is most of the error.

Left in, it would pass for an error that all parts share, and widen the interval on both sides.
"""

from math import pi, sqrt
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtr, softmax, stdtrit

from gatewise.arrays import Floats, Ints
from gatewise.tasks.forecast import intervals
from gatewise.tasks.forecast.paths.past import PastErrors
from gatewise.tasks.forecast.paths.spread import LARGEST_SCORE, Spread, mean_and_slope
from gatewise.tasks.forecast.paths.together import correlation_along

CERTAINTY = 0.975
# A small shift of normal scores moves their mean this many times as far as the mean of their signs.
SHIFT_PER_SIGN = sqrt(pi / 2)
# An error counts as at most this many widths, or one spiky series would move all the others.
LARGEST_ERROR = 6
SCORES = np.linspace(-LARGEST_SCORE, LARGEST_SCORE, 29)
WEIGHTS = softmax(-(SCORES**2) / 2)
# Tails begin at this score, and may be shortened to these shares of their length.
TAIL, TAIL_SHARES = 1.28, np.linspace(0.25, 1, 16)
STEPS_SAMPLED = 20_000


class _InWidths(NamedTuple):
    """Past `errors` over their series' mean width `then`, which has since grown to `now`."""

    errors: Floats
    then: Floats
    now: Floats

    @classmethod
    def of(cls, past: PastErrors) -> Self:
        known = np.isfinite(past.relative)
        widths = np.ptp(past.latest.values, axis=-1).mean(axis=1, keepdims=True)
        past_widths = np.sum(past.width, (0, 2), where=known) / known.sum((0, 2)).clip(1)
        now, then = (np.where(each > 0, each, np.inf) for each in (widths, past_widths[:, None]))
        # One forecast's width is noisy, so series are taken to have grown alike, within reason.
        now = then.clip(now / 2, now * 2)
        now *= np.mean((widths / now)[widths > 0]) if widths.any() else 1
        errors = np.where(known, (past.actual - past.forecast) / then, np.nan)
        return cls(errors.clip(-LARGEST_ERROR, LARGEST_ERROR), then, now)


class WithoutBias:
    """A `spread`, moved to where the `past` outcomes lay, as far as their bias is beyond chance.

    Medians are also given the skew, the mean and at most the variance of those outcomes.

    Attributes:
        scores: Of the past errors. They are given as in `spread`, and then move with it.
    """

    def __init__(self, spread: Spread, past: PastErrors, scores: Floats) -> None:
        self._spread, self._moved, self.scores = spread, SCORES, scores
        self._bias, self._lift, self._tails = 0.0, 0.0, 1.0
        times = np.isfinite(scores).any(axis=(1, 2)).sum()
        if (horizons := float(past.independent(times))) < 2:
            return
        mean, doubt = _mean_and_doubt(scores, horizons)
        clear = stdtrit(horizons - 1, CERTAINTY)
        self._bias = _say(mean, clear * doubt) * mean
        self._moved = SCORES + self._bias
        if spread.means:
            self.scores = np.interp(scores, self._moved, SCORES)
            return
        # A median's errors may be skewed too. A shared error hides a bias for long, but not that.
        skew, doubt = _mean_and_doubt(scores - np.sign(scores) * SHIFT_PER_SIGN, horizons)
        shape = np.nanquantile(scores, ndtr(SCORES)) - mean - SCORES
        self._moved += _say(skew, clear * doubt) * shape
        # A large total goes by its parts' means and variances, which a few quantiles do not fix.
        errors = _InWidths.of(past)
        # What its parts share does not average out, so that goes by their tails as they are.
        shared = max(_shared_part(scores - mean, axis) for axis in (1, 2))
        self._tails = shared + (1 - shared) * self._tail_share(past, errors, horizons)
        shortfall, doubt = _mean_and_doubt(self._shortfalls(past, errors), horizons)
        self._lift = _say(shortfall, doubt) * shortfall
        # The doubt about that mean is an error that all parts share. Its variance counts twice, as
        # the past errors also lie that much nearer to their own mean than to the true one.
        scores = np.interp(scores, self._moved, SCORES)
        mean, doubt = _mean_and_doubt(scores, horizons)
        self.scores = scores + sqrt(2) * doubt - mean

    def at(self, scores: Floats, which: Ints) -> Floats:
        scores = _shortened(scores, self._tails) + self._lift
        return self._spread.at(scores + np.interp(scores, SCORES, self._moved - SCORES), which)

    def remaining(self, coherence: tuple[float, ...]) -> tuple[float, ...]:
        """The correlations of validation errors, less the part that was this bias."""
        across = coherence[1]
        explained = across - max(sqrt(across) - abs(self._bias), 0) ** 2
        return tuple(max(each - explained, 0.0) for each in coherence)

    def _tail_share(self, past: PastErrors, sizes: _InWidths, horizons: float) -> float:
        """How much of the tails gives the past errors' mean square, beside that of the widths.

        A width that is low by chance makes an error look far out, and one that is high by chance
        stretches that tail again. So a model that is unsure of its widths has tails too long.
        """
        values, known = past.latest.values, np.isfinite(sizes.errors)
        which = np.flatnonzero(known.any(axis=(0, 2)) & np.isfinite(sizes.now[:, 0]))
        which = which[:: 1 + len(which) * values.shape[1] // STEPS_SAMPLED]
        if not len(which):
            return 1.0
        unit, values = sizes.now[which], values[which]
        at_scores = self.at(SCORES[:, None, None] + np.zeros(values.shape[:2]), which)
        errors = ((at_scores - values[..., 0]) / unit).clip(-LARGEST_ERROR, LARGEST_ERROR)
        squares = (errors**2).sum(axis=(1, 2)) / ((np.ptp(values, axis=-1) / unit) ** 2).sum()
        implied = np.interp(_shortened(SCORES, TAIL_SHARES[:, None]), SCORES, squares) @ WEIGHTS
        # Errors on rows that were learned are smaller than the intervals allow for.
        coverage = max(intervals.coverages(past.latest.quantiles))
        fit = np.clip(np.quantile(abs(past.relative[known]), coverage), 1e-6, 1)
        widths = np.mean((past.width / sizes.then)[known] ** 2) * fit**2
        most = sum(_mean_and_doubt(sizes.errors**2, horizons)) / widths
        return float(np.interp(most, implied, TAIL_SHARES))

    def _shortfalls(self, past: PastErrors, sizes: _InWidths) -> Floats:
        """How far each past outcome lay above this spread's mean, as a rise in all scores."""
        forecast, known = past.latest.values[..., 0], np.isfinite(sizes.errors)
        mean, slope = mean_and_slope(self.at, *forecast.shape)
        rise = (known * slope / sizes.now).sum() / known.sum()
        return (sizes.errors - (mean - forecast) / sizes.now) / (rise if rise > 0 else np.inf)


def _shared_part(scores: Floats, axis: int) -> float:
    """Of the variance of a sum along `axis`."""
    share = correlation_along(axis, np.nan_to_num(scores), 0.0, np.isfinite(scores))
    return scores.shape[axis] * share / (1 + (scores.shape[axis] - 1) * share)


def _shortened(scores: Floats, share: Floats | float) -> Floats:
    return share * scores + (1 - share) * scores.clip(-TAIL, TAIL)


def _mean_and_doubt(values: Floats, horizons: float) -> tuple[float, float]:
    """Of (earlier forecasts, origins, horizon) `values`: the mean, and its standard error."""
    values = values[np.isfinite(values).any(axis=(1, 2))]
    # The errors of one time share their luck.
    spread_of_times = np.nanmean(values, axis=(1, 2)).std()
    return float(np.nanmean(values)), float(spread_of_times / sqrt(horizons - 1))


def _say(mean: float, chance: float) -> float:
    """The share of a `mean` that is believed."""
    return 1 - (chance / mean) ** 2 if abs(mean) > chance else 0.0
