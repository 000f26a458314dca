"""How much each example counts."""

from typing import Any

import numpy as np

from gatewise.arrays import Floats
from gatewise.errors import GatewiseError

# A lighter example would have its errors lost in rounding.
SMALLEST_RATIO = 1e-12


def checked_weights(given: Any, count: int, each: str) -> Floats:
    """`given` as `count` numbers. `each` is what one of them belongs to, for the message."""
    try:
        weights = np.asarray(given, dtype=np.float64)
    except (TypeError, ValueError) as why:
        raise GatewiseError(f"sample_weight must hold a number for each {each}: {why}.") from None
    if weights.shape != (count,):
        raise GatewiseError(
            f"sample_weight must hold a number for each {each}, {count:,} in all, and has the "
            f"shape {weights.shape}."
        )
    if (bad := ~np.isfinite(weights) | (weights < 0)).any():
        raise GatewiseError(
            f"sample_weight holds {weights[bad][0]:g}. Each must be a finite number, 0 or more."
        )
    if not weights.any():
        raise GatewiseError("every sample_weight is zero. Give some examples a weight.")
    return weights


def with_mean_one(weights: Floats) -> Floats:
    """Only the ratios of weights count, so penalties keep their strength. A 0 is no example."""
    if not weights.any():
        return weights
    ratios = np.where(weights > 0, np.maximum(weights / weights.max(), SMALLEST_RATIO), 0.0)
    return ratios / ratios[ratios > 0].mean()
