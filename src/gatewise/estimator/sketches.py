"""Random sums of each example, which keep the distances between examples.

Model files hold signatures of these sums, so the way that they are computed never changes.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from gatewise.arrays import Flags, Floats, Ints, offsets_of, ranges, run_numbers
from gatewise.estimator.fingerprints import scrambled, text_hashes
from gatewise.estimator.near_copies import (
    FEWEST_DETAILS,
    PARTS,
    WEIGHTS,
    weighted_sums,
)
from gatewise.estimator.outlines import standardised

SUMS, FEWEST_WORDS = 128, 4
# Signatures have stripes this wide, in distances to the nearest neighbour. Wider ones allow for
# more change, and begin to show the example. A few changed words move a text half of that distance.
RUN_STRIPE, TEXT_STRIPE = 1.5, 2.0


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
    stripe: float = RUN_STRIPE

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
        entries = np.ones(len(codes), bool), words[codes], offsets_of(lengths)
        present = csr_array(entries, shape=(len(lengths), WEIGHTS))
        # A word counts once, and a text's length not at all.
        present.sum_duplicates()
        sizes, sums = np.diff(present.indptr), present @ fixed_weights(WEIGHTS, SUMS, 0)
        sums /= np.sqrt(sizes.clip(min=1))[:, None]
        return cls(sums[None], classes, classes, sizes >= FEWEST_WORDS, TEXT_STRIPE)

    def pool(self, groups: Ints) -> Self:
        """Only each group's first text counts, and its sums become the group's mean, in place."""
        firsts, (sums,) = np.unique(groups, return_index=True)[1][groups], self.views
        copies = firsts != np.arange(len(groups))
        moved = np.unique(firsts[copies])
        sizes = np.linalg.norm(sums[moved], axis=1)
        np.add.at(sums, firsts[copies], sums[copies])
        sums[moved] *= (sizes / np.linalg.norm(sums[moved], axis=1).clip(min=1e-9))[:, None]
        return replace(self, detailed=self.detailed & ~copies)


def fixed_weights(rows: int, columns: int, salt: int) -> Floats:
    """Evenly spread, with a deviation of 1. Unlike NumPy's draws, no release can change them."""
    cells = np.arange(rows * columns, dtype=np.uint64) + np.uint64((salt + 1) << 32)
    return ((scrambled(cells) / 2**64 - 0.5) * 12**0.5).astype(np.float32).reshape(rows, columns)
