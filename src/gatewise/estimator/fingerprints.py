"""Hashes by which examples are recognised under any id, in any file, whole or in part.

Model files hold these hashes, so the way that they are computed never changes.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gatewise.arrays import Floats, Ints, offsets_of, ranges, run_containing

Hashes = NDArray[np.uint64]

# A stretch with fewer different steps than this, such as a flat one, turns up anywhere by chance.
FEWEST_DIFFERENT_STEPS = 8
BASE = 0x9E3779B97F4A7C15
# These keep a sequence's last stretch, and its last tile, apart from the same steps in its middle.
END_SALT, LAST_TILE_SALT = np.uint64(0x5851F42D4C957F2D), np.uint64(0x14057B7EF767814F)


@dataclass(frozen=True)
class Fingerprints:
    """Sequences laid end to end, with a hash for each step.

    A sequence is remembered whole, by its end, and by its tiles: stretches of `width` steps that
    do not overlap. Another sequence is searched for those at every offset, as rsync does.
    """

    steps: Hashes
    offsets: Ints
    width: int = 16

    @classmethod
    def of_columns(cls, columns: Iterable[pd.Series | Floats], offsets: Ints) -> Self:
        """Numbers count to single precision, so that they survive being saved and read again."""
        steps = np.zeros(offsets[-1], np.uint64)
        for column in columns:
            steps = _scrambled(steps + _cell_hashes(column) + np.uint64(1))
        return cls(steps, offsets)

    @classmethod
    def of_tokens(cls, types: list[str], codes: Ints, lengths: Ints, width: int) -> Self:
        return cls(_text_hashes(types)[codes], offsets_of(lengths), width)

    @classmethod
    def of_texts(cls, types: list[str], texts: Iterable[Ints]) -> Self:
        """Each text as one step, whatever its case. A text is its tokens' places in `types`."""
        tokens = _text_hashes(token.casefold() for token in types)
        steps = _digests(tokens[codes].tobytes() for codes in texts)
        return cls(steps, np.arange(len(steps) + 1))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> Ints:
        return np.diff(self.offsets)

    @property
    def wholes(self) -> Hashes:
        return self.stretches(self.offsets[:-1], self.offsets[1:])

    @property
    def tile_starts(self) -> Ints:
        counts = self.lengths // self.width
        starts = np.repeat(self.offsets[:-1], counts) + ranges(0, counts) * self.width
        return self._distinctive(starts)

    @property
    def window_starts(self) -> Ints:
        """Every place where a stretch of `width` steps fits."""
        return ranges(self.offsets[:-1], self.lengths - self.width + 1)

    def to_remember(self) -> Hashes:
        last = self._distinctive(self.offsets[1:][self.lengths >= self.width] - self.width)
        ends = self.windows(last) ^ END_SALT
        starts = self.tile_starts
        is_last = starts + 2 * self.width > self.offsets[run_containing(self.offsets, starts) + 1]
        return np.concatenate(
            [self.wholes, ends, self.windows(starts) ^ (LAST_TILE_SALT * is_last)]
        )

    def windows(self, starts: Ints) -> Hashes:
        return self.stretches(starts, starts + self.width)

    def stretches(self, starts: Ints, stops: Ints) -> Hashes:
        """A hash of the steps from each start up to its stop, wherever they lie."""
        sums, inverse_powers = self._polynomial
        values = (sums[stops] - sums[starts]) * inverse_powers[starts]
        return _scrambled(values + (stops - starts).astype(np.uint64))

    def copies(self) -> tuple[Ints, Ints]:
        """Pairs of sequences that are equal, or that share about half of one's steps."""
        _, firsts, which = np.unique(self.wholes, return_index=True, return_inverse=True)
        starts, tile_starts = self.window_starts, self.tile_starts
        tiles, places = np.unique(self.windows(tile_starts), return_index=True)
        matches = pd.Index(tiles).get_indexer(pd.Index(self.windows(starts)))
        found = np.stack([starts[matches >= 0], tile_starts[places[matches[matches >= 0]]]])
        pairs, shared = np.unique(run_containing(self.offsets, found), axis=1, return_counts=True)
        # An overlap seldom begins where a tile does, so it is about one tile longer than those.
        ours, theirs = pairs[:, 2 * (shared + 1) * self.width >= self.lengths[pairs].min(axis=0)]
        return np.append(np.arange(len(self)), ours), np.append(firsts[which], theirs)

    @cached_property
    def _polynomial(self) -> tuple[Hashes, Hashes]:
        """Running sums of each step times a power of `BASE`, all modulo 2**64."""

        def powers(base: int) -> Hashes:
            return np.full(len(self.steps) + 1, base, np.uint64).cumprod()

        terms = np.append(np.uint64(0), self.steps) * powers(BASE)
        return terms.cumsum(), powers(pow(BASE, -1, 2**64))

    def _distinctive(self, starts: Ints) -> Ints:
        ordered = np.sort(self.steps[starts[:, None] + np.arange(self.width)], axis=1)
        different = np.count_nonzero(np.diff(ordered, axis=1), axis=1) + 1
        return starts[different >= FEWEST_DIFFERENT_STEPS]


def _cell_hashes(column: Any) -> Hashes:
    if not pd.api.types.is_float_dtype(column):
        codes, values = pd.factorize(column)
        return _text_hashes([*map(str, values), ""])[codes]
    with np.errstate(over="ignore"):
        numbers = np.asarray(column, np.float32)
    # Zero and NaN each have several bit patterns.
    return np.where(np.isnan(numbers), np.uint64(2**32), (numbers + 0).view(np.uint32))


def _text_hashes(texts: Iterable[str]) -> Hashes:
    return _digests(text.encode(errors="surrogatepass") for text in texts)


def _digests(items: Iterable[bytes]) -> Hashes:
    return np.fromiter(
        (int.from_bytes(blake2b(item, digest_size=8).digest()) for item in items), np.uint64
    )


def _scrambled(values: Hashes) -> Hashes:
    """SplitMix64's last step, after which each bit depends on every bit given."""
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))
