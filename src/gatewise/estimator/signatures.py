"""Signatures, by which a later file's near-copies of learned examples are recognised.

A signature is 128 bits, few of which a small change to the example flips. Unlike the signs of
random sums, the bits hardly lean towards any value or word, so they do not add up to a picture of
the example. Model files hold signatures, so the way that they are computed never changes.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from gatewise.arrays import Flags, Floats, Ints, offsets_of, ranges, run_numbers
from gatewise.estimator.fingerprints import Hashes, scrambled, text_hashes
from gatewise.estimator.near_copies import FEWEST_DETAILS, FEWEST_EXAMPLES, WEIGHTS, weighted_sums
from gatewise.estimator.outlines import standardised

BITS, MOST_SIGNATURES = 128, 20_000
# A run's bit flips each time that its sum moves by this many deviations. Wider stripes would
# allow for more noise, and begin to show the run.
STRIPE = 1.2
# Unrelated examples differ in 64 bits, and in under `APART` once in a million pairs.
NEAR, APART = 20, 38
# Where more of the learned examples than this are near another by chance, new ones would be too.
SHARE_ALIKE = 0.05
# Once this share of a file are near-copies, so is whatever else is not `APART`.
SHARE_COPIED = 0.15
PAIRS_AT_ONCE = 2**17


@dataclass(frozen=True)
class Signatures:
    """A signature for each example.

    Attributes:
        rows: Two words of bits, and a third that a copy shares exactly, such as a run's length.
        detailed: Whether the example has so much in it that no other resembles it by chance.
    """

    rows: Hashes
    detailed: Flags

    @classmethod
    def of_runs(cls, columns: Iterable[Floats], lengths: Ints) -> Self:
        """Each bit tells whether a random sum of the z-scores is in an odd stripe or an even."""
        owners, places = run_numbers(lengths), ranges(0, lengths) % WEIGHTS
        sums = np.zeros((len(lengths), BITS))
        squares, changes = np.zeros((2, len(lengths)))
        cells = np.arange((places.max(initial=0) + 1) * BITS, dtype=np.uint64).reshape(-1, BITS)
        for number, column in enumerate(columns, start=1):
            scores = standardised(column, owners, len(lengths))[0]
            # Evenly spread, with a deviation of 1.
            weights = (scrambled(cells + np.uint64(number << 32)) / 2**64 - 0.5) * 12**0.5
            sums += weighted_sums(scores, places, lengths, weights.astype(np.float32))
            squares += np.bincount(owners, scores**2, len(lengths))
            # The level and the scale, which z-scores leave out, account for two steps.
            changed = (np.diff(scores, prepend=0) != 0) & (places > 1)
            changes += np.bincount(owners, changed, len(lengths))
        stripes = sums / np.sqrt(squares.clip(min=1))[:, None] / STRIPE + np.arange(BITS) * 2 / BITS
        return cls(_packed(stripes % 2 >= 1, lengths), changes >= FEWEST_DETAILS)

    @classmethod
    def of_texts(cls, types: list[str], codes: Ints, lengths: Ints) -> Self:
        """Each bit is a hash of two of the text's words, which are picked as in MinHash."""
        hashes = text_hashes(token.casefold() for token in types)
        owners, codes = np.divmod(pd.unique(run_numbers(lengths) * len(types) + codes), len(types))
        sizes = np.bincount(owners, minlength=len(lengths))
        starts = offsets_of(sizes)[:-1][sizes > 0]
        picked = np.zeros((len(lengths), BITS + 1), np.uint64)
        for salt in np.arange(BITS + 1, dtype=np.uint64):
            picked[sizes > 0, salt] = np.minimum.reduceat(scrambled(hashes + salt)[codes], starts)
        bits = scrambled(picked[:, :-1] + picked[:, 1:]) % 2 == 1
        return cls(_packed(bits, np.zeros_like(sizes)), sizes >= FEWEST_DETAILS)

    def isolated(self, groups: Ints) -> Hashes:
        """The rows of those that resemble nothing outside their own group of copies.

        Whatever resembles one of the others may be only one more of its kind.
        """
        rows, groups = self.rows[self.detailed], groups[self.detailed]
        if len(np.unique(groups)) < FEWEST_EXAMPLES:
            return rows[:0]
        nearest = np.empty(len(rows), np.uint8)
        for block, distances in _distances(rows, rows):
            nearest[block] = np.where(groups[block, None] == groups, BITS, distances).min(axis=1)
        return rows[(nearest >= APART) & (np.mean(nearest <= NEAR) <= SHARE_ALIKE)]

    def copies_of(self, known: Hashes) -> Flags:
        """For each example, whether it is a near-copy of one with a `known` row."""
        nearest = np.empty(len(self.rows), np.uint8)
        for block, distances in _distances(self.rows, known):
            comparable = self.rows[block, 2:] == known[:, 2]
            nearest[block] = np.where(comparable, distances, BITS).min(axis=1)
        near = self.detailed & (nearest <= NEAR)
        copied = near.sum() >= SHARE_COPIED * self.detailed.sum()
        return self.detailed & (nearest < APART) if copied else near


def sampled(count: int) -> Flags:
    """Which of so many learned examples to take signatures of."""
    return np.random.default_rng(0).permutation(count) < MOST_SIGNATURES


def _packed(bits: Flags, exact: Ints) -> Hashes:
    return np.column_stack([np.packbits(bits, axis=1).view("<u8"), exact.astype(np.uint64)])


def _distances(ours: Hashes, theirs: Hashes) -> Iterator[tuple[slice, Ints]]:
    """Blocks of `ours`, and in how many bits each row there differs from each of `theirs`."""
    size, (first, second) = max(PAIRS_AT_ONCE // len(theirs), 1), theirs.T[:2].copy()
    for start in range(0, len(ours), size):
        rows = ours[block := slice(start, start + size)]
        yield block, np.bitwise_count(rows[:, :1] ^ first) + np.bitwise_count(rows[:, 1:2] ^ second)
