"""Names for NumPy arrays, and the arithmetic of ragged ones.

A ragged array is runs of unequal length laid end to end. Run `i` is
`values[offsets[i]:offsets[i + 1]]`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]


def offsets_of(lengths: Ints) -> Ints:
    """Where each run starts, and where the last ends: lengths 2, 3 give 0, 2, 5."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def run_numbers(lengths: Ints) -> Ints:
    """The run that each element is in: lengths 2, 3 give 0, 0, 1, 1, 1."""
    return np.repeat(np.arange(len(lengths)), lengths)


def run_containing(offsets: Ints, positions: Ints) -> Ints:
    """The run that each of `positions` is in."""
    return np.searchsorted(offsets, positions, side="right") - 1


def ranges(starts: Ints | int, lengths: Ints) -> Ints:
    """Ranges end to end: starts 10, 20 and lengths 2, 3 give 10, 11, 20, 21, 22.

    With a start of 0, that is each element's position in its own run.
    """
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)


def run_starts(*keys: Floats | Ints) -> Ints:
    """The first position of each run of rows that agree on every key."""
    changed = np.zeros(len(keys[0]), dtype=bool)
    changed[:1] = True
    for key in keys:
        changed[1:] |= key[1:] != key[:-1]
    return np.flatnonzero(changed)


def commonest(values: Floats | Ints) -> tuple[float, float]:
    """The most frequent value (the smallest, in a tie) and its share of all."""
    distinct, counts = np.unique(values, return_counts=True)
    return float(distinct[counts.argmax()]), float(counts.max() / len(values))
