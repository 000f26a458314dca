"""Names for NumPy arrays, and arithmetic that several packages need.

A ragged array is runs of unequal length laid end to end. Run `i` is
`values[offsets[i]:offsets[i + 1]]`.
"""

import math
from collections.abc import Iterator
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

    With a start of 0, that is each element's position in its own run. A length below 0 counts as 0.
    """
    lengths = np.maximum(lengths, 0)
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)


def covered(begins: Ints, stops: Ints, size: int) -> Flags:
    """For each of `size` positions, whether it lies in a range from some begin up to its stop."""
    changes = np.bincount(begins, minlength=size + 1) - np.bincount(stops, minlength=size + 1)
    return changes.cumsum()[:size] > 0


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


def length_buckets(lengths: Ints, most_elements: int) -> Iterator[Ints]:
    """Every run once, with others of like length, in groups that stay small when padded."""
    order = np.argsort(-lengths, kind="stable")
    while len(order):
        size = max(most_elements // max(lengths[order[0]], 1), 1)
        yield order[:size]
        order = order[size:]


def softmax(logits: Floats) -> Floats:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True), dtype=np.float64)
    return powers / powers.sum(axis=1, keepdims=True)


def cross_entropy(logits: Floats, codes: Ints, weights: Floats) -> float:
    if not np.isfinite(logits).all():
        return math.nan
    losses = np.logaddexp.reduce(logits, axis=1) - logits[np.arange(len(codes)), codes]
    return float(np.average(losses, weights=weights))


def at_most(values: NDArray[Any], limit: float | None) -> NDArray[Any]:
    """`np.clip`, which before NumPy 2.1 refuses to have no limit."""
    return values if limit is None else np.minimum(values, limit)
