"""Hashes by which examples are recognised under any id, in any file, whole or in part.

Model files hold these hashes, so the way that they are computed never changes.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import blake2b
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gatewise.arrays import Flags, Floats, Ints, offsets_of, ranges, run_containing
from gatewise.estimator.outlines import outline_cells

Hashes = NDArray[np.uint64]

# A stretch with fewer different steps than this, such as a flat one, turns up anywhere by chance.
FEWEST_DIFFERENT_STEPS = 8
# Four steps are a tile only in a signal so fine that its changes take this many values.
FEWEST_DIFFERENT_CHANGES, STEPS_SAMPLED = 300, 20_000
PUNCTUATION = ".,;:!?'\"…“”«»。、\u2018\u2019\uff0c\uff01\uff1f"
# A text is a copy of one that it quotes with a few words before or after it, such as "RT".
MOST_WORDS_ADDED, FEWEST_WORDS_QUOTED = 3, 8
BASE = 0x9E3779B97F4A7C15
# These keep a sequence's last stretch, and its last tile, apart from the same steps in its middle.
END_SALT, LAST_TILE_SALT = np.uint64(0x5851F42D4C957F2D), np.uint64(0x14057B7EF767814F)


@dataclass(frozen=True)
class Fingerprints:
    """Sequences laid end to end, with a hash for each step.

    A sequence is remembered whole, by its end, and by its tiles: stretches of `width` steps that
    do not overlap. Another sequence is searched for those at every offset, as rsync does.

    Attributes:
        aliases: More hashes of each whole sequence, any of which a close copy may share.
        quotes: Hashes of wholes that each sequence would be a copy of. They are not remembered.
        narrower: More widths of tile, for sequences that hold too few of the usual one.
    """

    steps: Hashes
    offsets: Ints
    width: int = 16
    aliases: tuple[Hashes, ...] = ()
    quotes: tuple[Hashes, ...] = ()
    narrower: tuple[int, ...] = ()

    @classmethod
    def of_columns(cls, columns: Iterable[pd.Series | Floats], offsets: Ints) -> Self:
        """Numbers count to single precision, so that they survive being saved and read again."""
        steps = np.zeros(offsets[-1], np.uint64)
        for column in columns:
            steps = scrambled(steps + _cell_hashes(column) + np.uint64(1))
        return cls(steps, offsets)

    @classmethod
    def of_runs(cls, columns: Sequence[pd.Series | Floats], offsets: Ints) -> Self:
        """As `of_columns`, and runs are recognised even if they were rounded or are short."""
        exact = cls.of_columns(columns, offsets)
        lengths, width = exact.lengths, exact.width
        numbers = [np.asarray(each) for each in columns if pd.api.types.is_float_dtype(each)]
        others = [each for each in columns if not pd.api.types.is_float_dtype(each)]
        aliases = cls.of_columns(others, offsets).wholes
        for cells in outline_cells(numbers, lengths).swapaxes(0, 1):
            aliases = scrambled(aliases + cells.view(np.uint64))
        # Coarse signals have too few outlines to be told apart by them, and nothing to round.
        varied = exact._varied(offsets[:-1, None] + np.outer(lengths, np.arange(width)) // width)
        return replace(
            exact,
            aliases=tuple(np.where(varied, aliases, exact.wholes)),
            narrower=_narrower_widths(numbers, lengths, width),
        )

    @classmethod
    def of_tokens(cls, types: list[str], codes: Ints, lengths: Ints, width: int) -> Self:
        return cls(text_hashes(types)[codes], offsets_of(lengths), width)

    @classmethod
    def of_texts(cls, types: list[str], codes: Ints, lengths: Ints) -> Self:
        """Each text as one step, whatever its case and punctuation."""
        is_word = np.array([bool(token.strip(PUNCTUATION)) for token in types], bool)[codes]
        offsets = np.append(0, is_word.cumsum())[offsets_of(lengths)]
        words = cls(text_hashes(token.casefold() for token in types)[codes[is_word]], offsets)
        starts, stops, each = offsets[:-1], offsets[1:], np.arange(len(offsets))
        parts = []
        for added in range(1, MOST_WORDS_ADDED + 1):
            cut = np.where(words.lengths - added >= FEWEST_WORDS_QUOTED, added, 0)
            parts += [words.stretches(starts + cut, stops), words.stretches(starts, stops - cut)]
        return cls(words.wholes, each, quotes=tuple(cls(part, each).wholes for part in parts))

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

    @property
    def tilings(self) -> list[Self]:
        return [self, *(replace(self, width=width) for width in self.narrower)]

    def to_remember(self) -> Hashes:
        tiles = (each._tiles_and_ends() for each in self.tilings)
        return np.concatenate([self.wholes, *self.aliases, *tiles])

    def beginnings(self, lengths: Ints) -> Self:
        """The first steps of each sequence. Only one that is left whole keeps its aliases."""
        kept = lengths > 0
        steps = self.steps[ranges(self.offsets[:-1], lengths)]
        cut = type(self)(steps, offsets_of(lengths[kept]), self.width, narrower=self.narrower)
        whole = (lengths == self.lengths)[kept]
        aliases = (np.where(whole, each[kept], cut.wholes) for each in self.aliases)
        return replace(cut, aliases=tuple(aliases))

    def windows(self, starts: Ints) -> Hashes:
        return self.stretches(starts, starts + self.width)

    def stretches(self, starts: Ints, stops: Ints) -> Hashes:
        """A hash of the steps from each start up to its stop, wherever they lie."""
        sums, inverse_powers = self._polynomial
        values = (sums[stops] - sums[starts]) * inverse_powers[starts]
        return scrambled(values + (stops - starts).astype(np.uint64))

    def copies(self) -> tuple[Ints, Ints]:
        """Pairs of sequences that are equal or nearly so, or share about half of one's steps."""
        names = np.concatenate([self.wholes, *self.aliases])
        ours, theirs = _matches(np.concatenate([names, *self.quotes]), names) % len(self)
        pairs = np.hstack([(ours, theirs), *(each._overlaps() for each in self.tilings)])
        return pairs[0], pairs[1]

    def _overlaps(self) -> Ints:
        starts, tile_starts = self.window_starts, self.tile_starts
        windows, tiles = _matches(self.windows(starts), self.windows(tile_starts))
        found = np.stack([starts[windows], tile_starts[tiles]])
        pairs, shared = np.unique(run_containing(self.offsets, found), axis=1, return_counts=True)
        # An overlap seldom begins where a tile does, so it is about one tile longer than those.
        return pairs[:, 2 * (shared + 1) * self.width >= self.lengths[pairs].min(axis=0)]

    def _tiles_and_ends(self) -> Hashes:
        last = self._distinctive(self.offsets[1:][self.lengths >= self.width] - self.width)
        starts = self.tile_starts
        is_last = starts + 2 * self.width > self.offsets[run_containing(self.offsets, starts) + 1]
        tiles = self.windows(starts) ^ (LAST_TILE_SALT * is_last)
        return np.append(self.windows(last) ^ END_SALT, tiles)

    @cached_property
    def _polynomial(self) -> tuple[Hashes, Hashes]:
        """Running sums of each step times a power of `BASE`, all modulo 2**64."""

        def powers(base: int) -> Hashes:
            return np.full(len(self.steps) + 1, base, np.uint64).cumprod()

        terms = np.append(np.uint64(0), self.steps) * powers(BASE)
        return terms.cumsum(), powers(pow(BASE, -1, 2**64))

    def _distinctive(self, starts: Ints) -> Ints:
        return starts[self._varied(starts[:, None] + np.arange(self.width))]

    def _varied(self, places: Ints) -> Flags:
        """For each row of places, whether the steps there differ enough."""
        ordered = np.sort(self.steps[places], axis=1)
        different = np.count_nonzero(np.diff(ordered, axis=1), axis=1) + 1
        return different >= min(FEWEST_DIFFERENT_STEPS, self.width)


def _narrower_widths(numbers: list[Floats], lengths: Ints, width: int) -> tuple[int, ...]:
    """Two tiles should fit in a typical run."""
    typical = np.median(lengths)
    if typical >= width:
        return () if typical >= 2 * width else (width // 2,)
    within = ranges(0, lengths)[1:STEPS_SAMPLED] > 0
    changes = (np.diff(each[:STEPS_SAMPLED])[within].astype(np.float32) for each in numbers)
    fine = any(len(np.unique(each)) >= FEWEST_DIFFERENT_CHANGES for each in changes)
    return (width // 2, width // 4) if fine else (width // 2,)


def _matches(asked: Hashes, known: Hashes) -> Ints:
    """Two rows: the places in `asked` of hashes that are known, and the first place of each."""
    unique, firsts = np.unique(known, return_index=True)
    found = pd.Index(unique).get_indexer(pd.Index(asked))
    return np.stack([np.flatnonzero(found >= 0), firsts[found[found >= 0]]])


def _cell_hashes(column: Any) -> Hashes:
    if not pd.api.types.is_float_dtype(column):
        codes, values = pd.factorize(column)
        return text_hashes([*map(str, values), ""])[codes]
    with np.errstate(over="ignore"):
        numbers = np.asarray(column, np.float32)
    # Zero and NaN each have several bit patterns.
    return np.where(np.isnan(numbers), np.uint64(2**32), (numbers + 0).view(np.uint32))


def text_hashes(texts: Iterable[str]) -> Hashes:
    digests = (blake2b(text.encode(errors="surrogatepass"), digest_size=8) for text in texts)
    return np.fromiter((int.from_bytes(each.digest()) for each in digests), np.uint64)


def scrambled(values: Hashes) -> Hashes:
    """SplitMix64's last step, after which each bit depends on every bit given."""
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))
