"""Random sums of each example, which keep the distances between examples.

Model files hold signatures of these sums, so the way that they are computed never changes.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from gatewise.arrays import Flags, Floats, Ints, ranges, run_numbers
from gatewise.estimator.fingerprints import scrambled, text_hashes
from gatewise.estimator.near_copies import (
    FEWEST_DETAILS,
    FEWEST_WORDS,
    PARTS,
    WEIGHTS,
    weighted_sums,
    word_sums,
)
from gatewise.estimator.outlines import standardised

SUMS = 128


@dataclass(frozen=True)
class Sketches:
    """Examples as points, in one or more views.

    Attributes:
        views: (views, examples, sums).
        keys: What a copy shares exactly, such as a run's length.
        classes: Each example's class, or -1.
        detailed: Whether the example has so much in it that no other resembles it by chance.
    """

    views: Floats
    keys: Ints
    classes: Ints
    detailed: Flags

    @classmethod
    def of_runs(cls, columns: Iterable[Floats], lengths: Ints, classes: Ints) -> Self:
        """One view averages noise away. The other has no scale, and keeps every vibration.

        Args:
            columns: Each in a unit that does not depend on the other runs in the file.
        """
        count, owners, places = len(lengths), run_numbers(lengths), ranges(0, lengths)
        parts = owners * PARTS + places * PARTS // lengths[owners]
        sizes = np.bincount(parts, minlength=count * PARTS).clip(min=1)
        views, changes = np.zeros((2, count, SUMS), np.float32), np.zeros(count)
        for number, column in enumerate(columns):
            weights = fixed_weights(np.clip(lengths.max(), PARTS, WEIGHTS), SUMS, number)
            means = np.bincount(parts, column, len(sizes)) / sizes
            views[0] += means.reshape(count, PARTS) @ weights[:PARTS]
            scores = standardised(column, owners, count)[0] / np.sqrt(lengths)[owners]
            views[1] += weighted_sums(scores, places % WEIGHTS, lengths, weights)
            changes += np.bincount(owners, (np.diff(column, prepend=0) != 0) & (places > 0), count)
        return cls(views, lengths, classes, changes >= FEWEST_DETAILS)

    @classmethod
    def of_texts(cls, types: list[str], codes: Ints, lengths: Ints, classes: Ints) -> Self:
        """Where one word changes the class, two texts are separate examples: that is the key."""
        words = (text_hashes(token.casefold() for token in types) % WEIGHTS).astype(np.int32)
        sums, sizes = word_sums(words[codes], lengths, fixed_weights(WEIGHTS, SUMS, 0))
        return cls(sums[None].astype(np.float32), classes, classes, sizes >= FEWEST_WORDS)


def fixed_weights(rows: int, columns: int, salt: int) -> Floats:
    """Evenly spread, with a deviation of 1. Unlike NumPy's draws, no release can change them."""
    cells = np.arange(rows * columns, dtype=np.uint64) + np.uint64((salt + 1) << 32)
    return ((scrambled(cells) / 2**64 - 0.5) * 12**0.5).astype(np.float32).reshape(rows, columns)
