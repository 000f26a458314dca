"""A bias that is lost in one step's spread adds up in a total, until it is most of the error.

Left in, it would pass for an error that all parts share, and widen the interval on both sides.
"""

from math import pi, sqrt

import numpy as np
from scipy.special import ndtr, stdtrit

from gatewise.arrays import Floats, Ints
from gatewise.tasks.forecast.paths.past import PastErrors
from gatewise.tasks.forecast.paths.spread import LARGEST_SCORE, Spread

CERTAINTY = 0.975
# A small shift of normal scores moves their mean this many times as far as the mean of their signs.
SHIFT_PER_SIGN = sqrt(pi / 2)
# An error counts as at most this many widths, or one spiky series would move all the others.
LARGEST_ERROR = 6
SCORES = np.linspace(-LARGEST_SCORE, LARGEST_SCORE, 29)


class WithoutBias(Spread):
    """A `spread`, moved to where the `past` outcomes lay, as far as their bias is beyond chance.

    Medians are also given the skew and the mean of those outcomes.
    """

    def __init__(self, spread: Spread, past: PastErrors) -> None:
        self._spread, self._moved = spread, SCORES
        self._bias = self._lift = self._offset = 0.0
        scores = spread.scores_of(past)
        times = np.isfinite(scores).any(axis=(1, 2)).sum()
        if (horizons := float(past.independent(times))) < 2:
            return
        mean, doubt = _mean_and_doubt(scores, horizons)
        clear = stdtrit(horizons - 1, CERTAINTY)
        self._bias = _say(mean, clear * doubt) * mean
        self._moved = SCORES + self._bias
        if spread.means:
            return
        # A median's errors may be skewed too. A shared error hides a bias for long, but not that.
        skew, doubt = _mean_and_doubt(scores - np.sign(scores) * SHIFT_PER_SIGN, horizons)
        shape = np.nanquantile(scores, ndtr(SCORES)) - mean - SCORES
        self._moved += _say(skew, clear * doubt) * shape
        # A large total goes by its parts' means, which a median and a few quantiles do not fix.
        shortfall, doubt = _mean_and_doubt(self._shortfalls(past), horizons)
        self._lift = _say(shortfall, doubt) * shortfall
        # The doubt about that mean is an error that all parts share. Its variance counts twice, as
        # the past errors also lie that much nearer to their own mean than to the true one.
        mean, doubt = _mean_and_doubt(self.scores_of(past), horizons)
        self._offset = sqrt(2) * doubt - mean

    def at(self, scores: Floats, which: Ints) -> Floats:
        scores = scores + self._lift
        return self._spread.at(scores + np.interp(scores, SCORES, self._moved - SCORES), which)

    def scores_of(self, past: PastErrors) -> Floats:
        return np.interp(self._spread.scores_of(past), self._moved, SCORES) + self._offset

    def remaining(self, coherence: tuple[float, ...]) -> tuple[float, ...]:
        """The correlations of validation errors, less the part that was this bias."""
        across = coherence[1]
        explained = across - max(sqrt(across) - abs(self._bias), 0) ** 2
        return tuple(max(each - explained, 0.0) for each in coherence)

    def _shortfalls(self, past: PastErrors) -> Floats:
        """How far each past outcome lay above this spread's mean, as a rise in all scores.

        Errors are measured in their series' mean width, then and now, so a series may have grown.
        """
        values, known = past.latest.values, np.isfinite(past.relative)
        mean, slope = self.mean_and_slope(*values.shape[:2])
        widths = np.ptp(values, axis=-1).mean(axis=1, keepdims=True)
        past_widths = np.sum(past.width, (0, 2), where=known) / known.sum((0, 2)).clip(1)
        now, then = (np.where(each > 0, each, np.inf) for each in (widths, past_widths[:, None]))
        errors = np.where(known, (past.actual - past.forecast) / then, np.nan)
        errors = errors.clip(-LARGEST_ERROR, LARGEST_ERROR)
        rise = (known * slope / now).sum() / known.sum()
        return (errors - (mean - values[..., 0]) / now) / (rise if rise > 0 else np.inf)


def _mean_and_doubt(values: Floats, horizons: float) -> tuple[float, float]:
    """Of (earlier forecasts, origins, horizon) `values`: the mean, and its standard error."""
    values = values[np.isfinite(values).any(axis=(1, 2))]
    # The errors of one time share their luck.
    spread_of_times = np.nanmean(values, axis=(1, 2)).std()
    return float(np.nanmean(values)), float(spread_of_times / sqrt(horizons - 1))


def _say(mean: float, chance: float) -> float:
    """The share of a `mean` that is believed."""
    return 1 - (chance / mean) ** 2 if abs(mean) > chance else 0.0
