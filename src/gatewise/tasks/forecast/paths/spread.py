"""Each step's whole distribution, as a rising function of a normal score.

A score of 1.28 stands for the 0.9 quantile. Scores that are correlated then give paths.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import ndtri, softmax, stdtrit

from gatewise.arrays import Floats, Ints
from gatewise.tasks.forecast.forecasts import Forecasts
from gatewise.tasks.forecast.paths.past import PastErrors
from gatewise.tasks.shared.preparation import undo_log

# The shape of the errors is measured at the ends of these central intervals.
COVERAGES = np.array([0.2, 0.4, 0.6, 0.8, 0.9, 0.95, 0.98, 0.995, 0.999, 0.99999])
ANCHOR = 0.8
# A measured end has an equal say with the assumed one once this many errors lie beyond it.
ERRORS_FOR_EQUAL_SAY, DEGREES = 10, 6
LARGEST_SCORE = 3.5
# One series' spikes are not those of all. An error counts up to a multiple of the largest error
# that this share of the series stay within.
MOST_SERIES, SPIKE_FACTOR = 0.9, 2
# A mean is taken over these.
SCORES = np.linspace(-4, 4, 25)
WEIGHTS = softmax(-(SCORES**2) / 2)

ValuesAt = Callable[[Floats, Ints], Floats]


class Spread(ABC):
    """`means` says whether the forecasts are means. They are otherwise medians."""

    means = True

    @abstractmethod
    def at(self, scores: Floats, which: Ints) -> Floats:
        """The values at `scores`, which are (paths, origins, horizon) for the origins `which`."""

    @abstractmethod
    def scores_of(self, past: PastErrors) -> Floats:
        """The score of each past error, or NaN."""


def mean_and_slope(at: ValuesAt, origins: int, horizon: int) -> tuple[Floats, Floats]:
    """Each step's mean, and how fast that rises when all scores do."""
    mean, slope = np.zeros((2, origins, horizon))
    for score, weight in zip(SCORES, WEIGHTS, strict=True):
        values = weight * at(np.full((1, origins, horizon), score), np.arange(origins))[0]
        mean += values
        slope += score * values
    return mean, slope


class AroundQuantiles(Spread):
    """Passes through the forecast and its quantiles. Past errors give the shape between and beyond.

    Args:
        limits: (origins, 2) the lowest and the highest value that a forecast may have.
    """

    def __init__(
        self, forecasts: Forecasts, past: PastErrors, log: bool, limits: Floats, means: bool
    ) -> None:
        self._log, self._limits, self.means = log, limits, means
        ends, (self._unit, sizes) = ndtri((1 + COVERAGES) / 2), _error_sizes(past, log)
        self._scores, self._errors = _mirrored(ends), _mirrored(sizes)

        values = np.log1p(forecasts.values) if log else forecasts.values
        middle = values[..., 0]
        knots = dict(zip(forecasts.quantiles, np.moveaxis(values[..., 1:], -1, 0), strict=True))
        knots[0.5] = middle
        if min(knots) == 0.5 or max(knots) == 0.5:
            knots |= {1 - quantile: 2 * middle - value for quantile, value in knots.items()}
        self._places = self._error_at(ndtri(sorted(knots)))
        heights = np.stack([knots[quantile] for quantile in sorted(knots)], axis=-1)
        centre = sorted(knots).index(0.5)
        if means:
            heights[..., centre] = self._median(heights, centre)
        self._join(heights, centre)

    def at(self, scores: Floats, which: Ints) -> Floats:
        errors = self._error_at(scores)
        lines = which[:, None], np.arange(scores.shape[2]), np.searchsorted(self._places, errors)
        values = self._intercepts[lines] + self._slopes[lines] * errors
        values = undo_log(values) if self._log else values
        return values.clip(*self._limits[which].T[..., None])

    def scores_of(self, past: PastErrors) -> Floats:
        scores = np.interp(past.relative / self._unit, self._errors, self._scores)
        scores = scores.clip(-LARGEST_SCORE, LARGEST_SCORE)
        return about_the_mean(scores, past) if self.means else scores

    def _join(self, heights: Floats, centre: int) -> None:
        """Draw lines between the quantiles. Beyond them, the lines from the median go on."""
        places = self._places
        outer = (heights[..., [0, -1]] - heights[..., [centre]]) / places[[0, -1]]
        inner = np.diff(heights) / np.maximum(np.diff(places), 1e-12)
        self._slopes = np.concatenate([outer[..., :1], inner, outer[..., 1:]], axis=-1)
        first = np.arange(-1, len(places)).clip(0)
        self._intercepts = heights[..., first] - self._slopes * places[first]

    def _median(self, heights: Floats, centre: int) -> Floats:
        """The median that makes the forecast the mean. A bias would add up in a total."""
        low, forecast, high = np.moveaxis(heights[..., centre - 1 : centre + 2], -1, 0)
        trial, means = heights.copy(), []
        for median in (forecast, low):
            trial[..., centre] = median
            self._join(trial, centre)
            means.append(mean_and_slope(self.at, *low.shape)[0])
        change = means[1] - means[0]
        share = np.divide(forecast - means[0], change, np.zeros_like(low), where=change != 0)
        return (forecast + share * (low - forecast)).clip(low, high)

    def _error_at(self, scores: Floats) -> Floats:
        return np.interp(scores, self._scores, self._errors)


def about_the_mean(scores: Floats, past: PastErrors) -> Floats:
    """Most skewed outcomes lie on one side of their mean. Only a bias is a shared error."""
    errors = past.actual - past.forecast
    if not (np.nansum(abs(scores)) > 0 and np.nansum(abs(errors)) > 0):
        return scores
    bias = np.nanmean(errors) / np.nanmean(abs(errors)) * np.nanmean(abs(scores))
    return scores + bias - np.nanmean(scores)


def _error_sizes(past: PastErrors, log: bool) -> tuple[float, Floats]:
    """The size that `ANCHOR` of the errors stay within, and in that unit those of `COVERAGES`."""
    # What has Student's t for its log has no mean, and a few of its values would swamp any total.
    assumed = ndtri if log else partial(stdtrit, DEGREES)
    usual = assumed((1 + COVERAGES) / 2) / assumed((1 + ANCHOR) / 2)
    sizes = abs(past.relative[np.isfinite(past.relative)])
    if not len(sizes) or not (unit := float(np.quantile(sizes, ANCHOR))) > 0:
        return 1.0, usual
    largest = np.nan_to_num(abs(past.relative)).max(axis=(0, 2))
    common = np.quantile(largest[largest > 0], MOST_SERIES, method="lower")
    sizes = sizes.clip(max=max(SPIKE_FACTOR * common, unit))
    beyond = len(sizes) * past.novelty * np.minimum(COVERAGES, 1 - COVERAGES)
    say = beyond / (beyond + ERRORS_FOR_EQUAL_SAY)
    blended = usual + say * (np.quantile(sizes, COVERAGES) / unit - usual)
    return unit, np.maximum.accumulate(blended) + 1e-6 * usual


def _mirrored(values: Floats) -> Floats:
    return np.concatenate([-values[::-1], [0.0], values])
