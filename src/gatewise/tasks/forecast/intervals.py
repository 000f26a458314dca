"""Quantiles from the network's spreads, calibrated for each step of the horizon.

A quantile q and its mirror 1 - q bound a central interval that should cover |2q - 1| of the
outcomes. The network gives the distance from its forecast to both ends of each interval, and
validation rows decide how far to stretch them.
"""

import numpy as np
from numpy.typing import NDArray

from gatewise.arrays import Floats

# A step's own stretch counts as much as the whole horizon's once it rests on this many errors.
ERRORS_FOR_EQUAL_SAY = 50


def coverages(quantiles: tuple[float, ...]) -> list[float]:
    """The central intervals that `quantiles` bound, narrowest first."""
    return sorted({_coverage(quantile) for quantile in quantiles} - {0.0})


def calibrate(outputs: Floats, actual: Floats, quantiles: tuple[float, ...]) -> NDArray[np.float64]:
    """The stretch, (horizon, intervals), at which each interval covers its share of `actual`.

    `outputs` is (windows, horizon, 1 + 2 * intervals): the forecast, the distances down, and the
    distances up.
    """
    below, above = np.split(outputs[..., 1:], 2, axis=-1)
    errors = actual[..., None] - outputs[..., :1]
    spreads = np.where(errors < 0, below, above)
    needed = abs(errors) / np.where(spreads > 0, spreads, np.nan)
    stretch = np.ones(needed.shape[1:])
    for interval, coverage in enumerate(coverages(quantiles)):
        pooled, _ = _conformal(needed[..., interval], coverage)
        for step in range(len(stretch)):
            own, count = _conformal(needed[:, step, interval], coverage)
            stretch[step, interval] = pooled + (own - pooled) * count / (
                count + ERRORS_FOR_EQUAL_SAY
            )
    return stretch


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
