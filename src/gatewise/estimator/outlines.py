"""Hashes that a sequence of numbers keeps when it is saved with fewer digits.

Rounding moves some of a sequence's many values across any boundary that a hash could draw. So the
values are summed into a few numbers, and those are laid on several staggered grids: a close copy
falls in the same cell of at least one.
"""

from collections.abc import Sequence

import numpy as np

from gatewise.arrays import Floats, Ints, ranges, run_numbers

SUMS, GRIDS = 8, 3
# In deviations. Spectra of different samples may agree to a hundredth, and must stay apart.
CELL = 1e-3
GOLDEN_RATIO = (1 + 5**0.5) / 2


def outline_cells(columns: Sequence[Floats], lengths: Ints) -> Ints:
    """(grids, sums, sequences): the cell that each sum of each sequence falls in."""
    owners, places = run_numbers(lengths), ranges(0, lengths)
    # Weights with no pattern, so that no trend or period cancels out.
    weights = np.cos(np.arange(lengths.max(initial=0) + len(columns)) ** 1.5 * GOLDEN_RATIO)
    slots, count = owners * SUMS + places % SUMS, len(lengths)
    sums = np.zeros((SUMS, count))
    for number, column in enumerate(columns):
        scores, level, size = standardised(np.asarray(column, np.float64), owners, count)
        own = np.bincount(slots, scores * weights[places + number], count * SUMS)
        own = own.reshape(count, SUMS).T * np.sqrt(SUMS / lengths.clip(min=1))
        own[:2] += level, size
        sums += np.roll(own, number, axis=0) / np.sqrt(len(columns))
    shifts = (np.arange(GRIDS) + 0.5) / GRIDS
    return np.floor(sums / CELL + shifts[:, None, None]).astype(np.int64)


def standardised(values: Floats, owners: Ints, count: int) -> tuple[Floats, Floats, Floats]:
    """Each step's z-score in its sequence, and each sequence's mean and deviation on log scales."""
    known = np.isfinite(values)
    sizes = np.bincount(owners, known, count).clip(min=1)
    mean = np.bincount(owners, np.where(known, values, 0), count) / sizes
    centred = np.where(known, values - mean[owners], 0)
    deviation = np.sqrt(np.bincount(owners, centred**2, count) / sizes)
    # A constant has no deviation to be measured in.
    unit = np.where(deviation > 1e-9 * abs(mean), deviation, abs(mean) + (mean == 0))
    return centred / unit[owners], np.arcsinh(mean / unit), np.log(unit)
