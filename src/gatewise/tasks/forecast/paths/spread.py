"""Each step's whole distribution, as a rising function of a normal score.

A score of 1.28 stands for the 0.9 quantile. Scores that are correlated then give paths.
"""

from abc import ABC, abstractmethod

import numpy as np
from scipy.special import ndtri, stdtrit

from gatewise.arrays import Floats, Ints
from gatewise.tasks.forecast.forecasts import Forecasts
from gatewise.tasks.forecast.paths.past import PastErrors
from gatewise.tasks.shared.preparation import undo_log

# The shape of the errors is measured at the ends of these central intervals.
COVERAGES = np.array([0.2, 0.4, 0.6, 0.8, 0.9, 0.95, 0.98, 0.995, 0.999, 0.99999])
ANCHOR = 0.8
# A measured end has an equal say with Student's t once this many errors lie beyond it.
ERRORS_FOR_EQUAL_SAY, DEGREES = 10, 6
LARGEST_SCORE = 3.5


class Spread(ABC):
    @abstractmethod
    def at(self, scores: Floats, which: Ints) -> Floats:
        """The values at `scores`, which are (paths, origins, horizon) for the origins `which`."""

    @abstractmethod
    def scores_of(self, past: PastErrors) -> Floats:
        """The score of each past error, or NaN."""


class AroundQuantiles(Spread):
    """Passes through the forecast and its quantiles. Past errors give the shape between and beyond.

    Args:
        limits: (origins, 2) the lowest and the highest value that a forecast may have.
    """

    def __init__(self, forecasts: Forecasts, past: PastErrors, log: bool, limits: Floats) -> None:
        self._log, self._limits = log, limits
        ends, (self._unit, sizes) = ndtri((1 + COVERAGES) / 2), _error_sizes(past)
        self._scores, self._errors = _mirrored(ends), _mirrored(sizes)

        values = np.log1p(forecasts.values) if log else forecasts.values
        middle = values[..., 0]
        knots = dict(zip(forecasts.quantiles, np.moveaxis(values[..., 1:], -1, 0), strict=True))
        knots[0.5] = middle
        if min(knots) == 0.5 or max(knots) == 0.5:
            knots |= {1 - quantile: 2 * middle - value for quantile, value in knots.items()}
        places = self._error_at(ndtri(sorted(knots)))
        heights = np.stack([knots[quantile] for quantile in sorted(knots)], axis=-1)
        # Beyond the outermost quantiles, the lines that reach them from the forecast go on.
        outer = (heights[..., [0, -1]] - middle[..., None]) / places[[0, -1]]
        inner = np.diff(heights) / np.maximum(np.diff(places), 1e-12)
        self._places = places
        self._slopes = np.concatenate([outer[..., :1], inner, outer[..., 1:]], axis=-1)
        first = np.arange(-1, len(places)).clip(0)
        self._intercepts = heights[..., first] - self._slopes * places[first]

    def at(self, scores: Floats, which: Ints) -> Floats:
        errors = self._error_at(scores)
        lines = which[:, None], np.arange(scores.shape[2]), np.searchsorted(self._places, errors)
        values = self._intercepts[lines] + self._slopes[lines] * errors
        values = undo_log(values) if self._log else values
        return values.clip(*self._limits[which].T[..., None])

    def scores_of(self, past: PastErrors) -> Floats:
        scores = np.interp(past.relative / self._unit, self._errors, self._scores)
        return scores.clip(-LARGEST_SCORE, LARGEST_SCORE)

    def _error_at(self, scores: Floats) -> Floats:
        return np.interp(scores, self._scores, self._errors)


def _error_sizes(past: PastErrors) -> tuple[float, Floats]:
    """The size that `ANCHOR` of the errors stay within, and in that unit those of `COVERAGES`."""
    usual = stdtrit(DEGREES, (1 + COVERAGES) / 2) / stdtrit(DEGREES, (1 + ANCHOR) / 2)
    sizes = abs(past.relative[np.isfinite(past.relative)])
    if not len(sizes) or not (unit := float(np.quantile(sizes, ANCHOR))) > 0:
        return 1.0, usual
    beyond = len(sizes) * past.novelty * np.minimum(COVERAGES, 1 - COVERAGES)
    say = beyond / (beyond + ERRORS_FOR_EQUAL_SAY)
    blended = usual + say * (np.quantile(sizes, COVERAGES) / unit - usual)
    return unit, np.maximum.accumulate(blended) + 1e-6 * usual


def _mirrored(values: Floats) -> Floats:
    return np.concatenate([-values[::-1], [0.0], values])
