"""Quantiles from the network's spreads, calibrated for each step of the horizon.

A quantile q and its mirror 1 - q bound a central interval that should cover |2q - 1| of the
outcomes. The network gives the distance from its forecast to both ends of each interval, and
validation rows decide how far to stretch them.
"""

from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from gatewise.arrays import Floats
from gatewise.tasks.forecast.present import quantile_present

# A step's own stretch counts as much as the whole horizon's once it rests on this many errors.
ERRORS_FOR_EQUAL_SAY = 50
# The log of the stretch that one forecast's errors ask for is this far off by chance.
CHANCE_IN_ONE_FORECAST = 0.4
LARGEST_ADJUSTMENT = 10.0
# An interval of 80% then reaches a whole leap each way.
LEAPS_EACH_WAY = 1.25
# One history holds few changes of slope, so the smoother understates the error that builds up
# after its first step. These factors are for that step's deviation, and for the rise from there.
FIRST_STEP, RISE = 0.8, 1.3


def coverages(quantiles: tuple[float, ...]) -> list[float]:
    """The central intervals that `quantiles` bound, narrowest first."""
    return sorted({_coverage(quantile) for quantile in quantiles} - {0.0})


def normal_ends(quantiles: tuple[float, ...]) -> list[float]:
    """How many deviations each interval reaches each way, for a normal error."""
    return [NormalDist().inv_cdf((1 + each) / 2) for each in coverages(quantiles)]


def calibrate(
    outputs: Floats, actual: Floats, quantiles: tuple[float, ...], counts: bool = False
) -> NDArray[np.float64]:
    """The stretch, (horizon, intervals), at which each interval covers its share of `actual`.

    `outputs` is (windows, horizon, 1 + 2 * intervals): the forecast, the distances down, and the
    distances up. Sparse `counts` never fall below a lower end of zero, so only the upper is set.
    """
    needed = needed_stretch(outputs, np.maximum(actual, outputs[..., 0]) if counts else actual)
    stretch = np.ones(needed.shape[1:])
    for interval, coverage in enumerate(coverages(quantiles)):
        coverage = (1 + coverage) / 2 if counts else coverage
        pooled, _ = _conformal(needed[..., interval], coverage)
        for step in range(len(stretch)):
            own, count = _conformal(needed[:, step, interval], coverage)
            weight = count / (count + ERRORS_FOR_EQUAL_SAY)
            stretch[step, interval] = pooled + weight * (own - pooled)
    return stretch


def least_spreads(
    outputs: Floats,
    actual: Floats,
    sizes: Floats,
    stretch: Floats,
    quantiles: tuple[float, ...],
    counts: bool,
) -> NDArray[np.float64]:
    """(horizon, intervals): the floor, in each window's `sizes`, that brings the coverage up."""
    held = np.tile(needed_stretch(outputs, actual) <= stretch, 2)
    # An outcome that its interval already holds asks for no floor, as if its size had no end.
    spreads = np.where(held, np.inf, sizes[:, None, None])
    return calibrate(np.concatenate([outputs[..., :1], spreads], -1), actual, quantiles, counts)


def needed_stretch(outputs: Floats, actual: Floats) -> Floats:
    """(windows, horizon, intervals): the stretch at which each interval just holds `actual`."""
    below, above = np.split(outputs[..., 1:], 2, axis=-1)
    errors = actual[..., None] - outputs[..., :1]
    spreads = np.where(errors < 0, below, above)
    return abs(errors) / np.where(spreads > 0, spreads, np.nan)


def adjustment(needed: Floats, coverage: float) -> Floats:
    """(windows,): how much wider an interval should be, given its recent forecasts.

    `needed` is (windows, forecasts, horizon), with NaN where there is no error to go by. A
    departure that could be chance is halved, and a larger one is followed nearly in full.
    """
    forecasts = np.isfinite(needed).sum(axis=(1, 2)) / needed.shape[2]
    asked = quantile_present(needed.reshape(len(needed), -1), coverage)
    asked = np.log(asked.clip(1 / LARGEST_ADJUSTMENT, LARGEST_ADJUSTMENT))
    # A short horizon holds few errors, and counts as a part of a forecast.
    evidence = np.maximum(forecasts * min(needed.shape[2], 12) / 12, 1e-9)
    chance = CHANCE_IN_ONE_FORECAST / np.sqrt(evidence)
    return np.exp((asked - (asked / 2).clip(-chance, chance)) * np.minimum(evidence / 2, 1))


def allowing_for_leaps(
    outputs: Floats, leaps: Floats, stretch: Floats, quantiles: tuple[float, ...]
) -> Floats:
    """No interval is narrower than its share of a leap of level that may happen or not.

    `leaps` is (windows, horizon), or (windows, 1).
    """
    least = leaps[..., None] * np.array(coverages(quantiles)) / np.maximum(stretch, 1e-9)
    spreads = np.maximum(outputs[..., 1:], LEAPS_EACH_WAY * np.tile(least, 2))
    return np.concatenate([outputs[..., :1], spreads], axis=-1)


def holding_the_smoother(
    outputs: Floats, smoothed: Floats, deviation: Floats, quantiles: tuple[float, ...]
) -> Floats:
    """No interval ends inside the smoother's. Its arrays are (windows, reach, 1).

    On a small data set, a network has learned its spreads and its departure from the smoother from
    the same few bends, and one stretch of validation is about one more.
    """
    first, departure = deviation[:, :1], outputs[..., :1] - smoothed
    least = (FIRST_STEP * first + RISE * (deviation - first).clip(0)) * normal_ends(quantiles)
    spreads = np.maximum(outputs[..., 1:], np.dstack([least + departure, least - departure]))
    return np.concatenate([outputs[..., :1], spreads], axis=-1)


def with_quantiles(outputs: Floats, stretch: Floats, quantiles: tuple[float, ...]) -> Floats:
    """(windows, horizon, 1 + quantiles): the forecast, then each quantile. They never cross."""
    forecast = outputs[..., 0]
    below, above = (
        np.maximum.accumulate(side * stretch, axis=-1)
        for side in np.split(outputs[..., 1:], 2, axis=-1)
    )
    intervals = coverages(quantiles)
    columns = [forecast]
    for quantile in quantiles:
        if _coverage(quantile) == 0:
            columns.append(forecast)
            continue
        interval = intervals.index(_coverage(quantile))
        columns.append(forecast + (above if quantile > 0.5 else -below)[..., interval])
    return np.stack(columns, axis=-1)


def sides(quantiles: tuple[float, ...]) -> Floats:
    """For the forecast and each quantile: -1 if it lies below the forecast, 1 above, or else 0."""
    return np.sign(np.array([0.5, *quantiles]) - 0.5)


def quantile_name(quantile: float) -> str:
    return f"q{quantile}"


def _coverage(quantile: float) -> float:
    return round(abs(2 * quantile - 1), 9)


def _conformal(needed: Floats, coverage: float) -> tuple[float, int]:
    """The least stretch that a further error stays within at this rate, and the errors counted."""
    needed = needed[np.isfinite(needed)]
    if not len(needed):
        return 1.0, 0
    level = min(1.0, coverage * (len(needed) + 1) / len(needed))
    return float(np.quantile(needed, level)), len(needed)
