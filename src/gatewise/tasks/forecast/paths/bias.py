"""A bias that is lost in one step's spread adds up in a total, until it is most of the error.

Left in, it would pass for an error that all parts share, and widen the interval on both sides.
"""

from math import sqrt

import numpy as np
from scipy.special import ndtr, stdtrit

from gatewise.arrays import Floats, Ints
from gatewise.tasks.forecast.paths.past import PastErrors
from gatewise.tasks.forecast.paths.spread import LARGEST_SCORE, Spread

CERTAINTY = 0.975
SCORES = np.linspace(-LARGEST_SCORE, LARGEST_SCORE, 29)


class WithoutBias(Spread):
    """A `spread`, moved to where the `past` outcomes lay, as far as their bias is beyond chance."""

    def __init__(self, spread: Spread, past: PastErrors) -> None:
        self._spread, self._moved, self._bias = spread, SCORES, 0.0
        scores = spread.scores_of(past)
        scores = scores[np.isfinite(scores).any(axis=(1, 2))]
        if (horizons := float(past.independent(np.array(len(scores))))) < 2:
            return
        # The errors of one time share their luck.
        mean, spread_of_times = np.nanmean(scores), np.nanmean(scores, axis=(1, 2)).std()
        chance = stdtrit(horizons - 1, CERTAINTY) * spread_of_times / sqrt(horizons - 1)
        if abs(mean) <= chance:
            return
        say = 1 - (chance / mean) ** 2
        # A median's errors may be skewed too, which a mean's spread already allows for.
        moves = mean if spread.means else np.nanquantile(scores, ndtr(SCORES)) - SCORES
        self._moved, self._bias = SCORES + say * moves, float(say * mean)

    def at(self, scores: Floats, which: Ints) -> Floats:
        return self._spread.at(scores + np.interp(scores, SCORES, self._moved - SCORES), which)

    def scores_of(self, past: PastErrors) -> Floats:
        return np.interp(self._spread.scores_of(past), self._moved, SCORES)

    def remaining(self, coherence: tuple[float, ...]) -> tuple[float, ...]:
        """The correlations of validation errors, less the part that was this bias."""
        across = coherence[1]
        explained = across - max(sqrt(across) - abs(self._bias), 0) ** 2
        return tuple(max(each - explained, 0.0) for each in coherence)
