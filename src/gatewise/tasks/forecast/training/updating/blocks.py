"""Checksums of learned rows, over blocks that grow longer with their age.

A track is one column of one series. Each value has a key: its track's number times `TRACK`, plus
a place that holds for every file. A block's checksum adds up a hash of each value and its key, so
those of two blocks add up to that of both. Model files hold the results, so this never changes.
"""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import pairwise, product
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gatewise.arrays import Flags, Floats, Ints, ranges, run_containing, run_starts
from gatewise.data import Grid
from gatewise.estimator.fingerprints import scrambled, text_hashes
from gatewise.tasks.forecast.training.updating.rounding import grains_for, in_bins

SavedArrays = dict[str, NDArray[Any]]
# Keys and their values, some of one column at a time.
KeyedValues = Iterable[tuple[Ints, Floats]]

TRACK = 2**32
SHORTEST, LONGEST = 8, 128
# Fewer values would be too easily guessed. A week of days is enough.
FEWEST_VALUES = 7
# One changed block in 16 million passes by chance. More bits would only confirm more guesses.
CHECKSUM_MASK = 2**24 - 1
# A block's age is about this many of its lengths: more where there are few tracks to keep.
DENSITIES, DENSITY_OF_ALL = (4, 16), 40_000
CODES_FOR_CATEGORIES = 2**20
ROWS_AT_ONCE = 200_000
PACKED = ("starts", "stops", "counts", "grains", "runs", "pages")


class Blocks(NamedTuple):
    """Each holds the values from its key in `starts` to the one before that in `stops`.

    Attributes:
        counts: Of its values.
        grains: Which of `rounding.WIDTHS` its values' bins have.
    """

    starts: Ints
    stops: Ints
    counts: Ints
    grains: Ints
    sums: Ints

    def take(self, which: Flags | Ints) -> Self:
        return type(self)._make(each[which] for each in self)

    def beside(self, others: list[Self]) -> Self:
        """These and the `others`, in order."""
        fields = list(zip(self, *others, strict=True))
        order = np.concatenate(fields[0]).argsort(kind="stable")
        return type(self)._make(np.concatenate(each)[order] for each in fields)

    def holding(self, keys: Ints) -> Ints:
        """The block that each key lies in, or -1."""
        latest = run_containing(self.starts, keys)
        return np.where(run_containing(self.stops, keys) < latest, latest, -1)

    def joined(self, firsts: Ints) -> Self:
        """One block from each of `firsts` up to the next."""
        ways = np.minimum, np.maximum, np.add, np.maximum, np.add
        return type(self)._make(
            way.reduceat(each, firsts) for way, each in zip(ways, self, strict=True)
        )

    def thinned(self, ends: Ints) -> Self:
        """Joined as far as their age allows. `ends` is (series, columns), and holds places."""
        ages = ends.ravel()[self.starts // TRACK] - self.starts % TRACK
        density = np.clip(DENSITY_OF_ALL // ends.size, *DENSITIES)
        sizes = 1 << np.ceil(np.log2((ages / density).clip(SHORTEST, LONGEST))).astype(np.int64)
        return self.joined(run_starts(self.starts // sizes * sizes, self.grains))

    def with_short_ones_joined(self) -> Self:
        """Each joins the block before it or else the one after, if that has the same bins."""
        short, first = self.counts < FEWEST_VALUES, np.zeros(len(self.counts), bool)
        first[run_starts(self.starts // TRACK, self.grains)] = True
        return self.joined(np.flatnonzero(first | ~(short | np.roll(short & first, 1))))


class KeySet(NamedTuple):
    """Bit `key % 64` of the mask of page `key // 64` is set for each key that it holds."""

    pages: Ints
    masks: Ints

    def holds(self, keys: Ints) -> Flags:
        places = np.searchsorted(self.pages, keys // 64)
        masks = np.append(self.masks, 0)[places] * (np.append(self.pages, -1)[places] == keys // 64)
        return (masks >> keys % 64) & 1 == 1

    def toggled(self, keys: Ints) -> Self:
        pages, masks = np.append(self.pages, keys // 64), np.append(self.masks, 1 << keys % 64)
        order = pages.argsort(kind="stable")
        firsts = run_starts(pages[order])
        return type(self)(pages[order[firsts]], np.bitwise_xor.reduceat(masks[order], firsts))


@dataclass(frozen=True)
class Checksums:
    """What a model keeps of the values that it has learned.

    Attributes:
        runs: The keys at which values begin and break off, in turn. They tell a block's own
            values from those of gaps that were filled later.
        second_grid: The keys of the values that took the second grid of bins.
    """

    blocks: Blocks
    runs: Ints
    second_grid: KeySet

    @classmethod
    def empty(cls) -> Self:
        none = np.zeros(0, np.int64)
        return cls(Blocks(none, none, none, none, none), none, KeySet(none, none))

    @classmethod
    def from_arrays(cls, arrays: SavedArrays) -> Self:
        *places, runs, pages = (_unpacked(arrays[f"ends/{name}"]) for name in PACKED)
        blocks = Blocks._make([*places, arrays["ends/sums"]])
        return cls(blocks, runs, KeySet(pages, arrays["ends/masks"]))

    def arrays(self) -> SavedArrays:
        (*places, sums), (pages, masks) = self.blocks, self.second_grid
        packed = zip(PACKED, map(_packed, (*places, self.runs, pages)), strict=True)
        plain = {"ends/sums": (sums & CHECKSUM_MASK).astype(np.int32), "ends/masks": masks}
        return {f"ends/{name}": each for name, each in packed} | plain

    def compare(self, rows: KeyedValues) -> tuple[Ints, Flags]:
        """How many of each block's values `rows` hold, and whether their checksum differs."""
        counts, sums = np.zeros((2, len(self.blocks.sums)), np.int64)
        for keys, values in rows:
            held = (owners := self._owners(keys)) >= 0
            keys, owners = keys[held], owners[held]
            positions = in_bins(values[held], self.blocks.grains[owners])
            np.add.at(counts, owners, 1)
            np.add.at(sums, owners, _hashes(keys, positions, self.second_grid.holds(keys)))
        return counts, (sums - self.blocks.sums) & CHECKSUM_MASK != 0

    def lack_any(self, rows: KeyedValues) -> bool:
        return any((self._owners(keys) < 0).any() for keys, _ in rows)

    def without(self, blocks: Flags) -> Self:
        return replace(self, blocks=self.blocks.take(~blocks))

    def including(self, rows: KeyedValues, ends: Ints) -> Self:
        """With the values of `rows` that lie in no block. `ends` has a place for each track."""
        old, fresh, second_grid = self.blocks, [], self.second_grid
        marks = np.union1d(self.runs, np.append(old.starts, old.stops))
        runs = [marks[np.diff(self._owners(marks) >= 0, prepend=False)]]
        for keys, values in rows:
            is_new = old.holding(keys) < 0
            keys, values = keys[is_new], values[is_new]
            grains = grains_for(values, keys // TRACK)
            positions = in_bins(values, grains)
            second = abs(positions - positions.round()) > 1 / 4
            second_grid = second_grid.toggled(keys[second != second_grid.holds(keys)])
            runs.append(np.setxor1d(keys, keys + 1, assume_unique=True))
            stretches = run_starts(keys // TRACK, run_containing(old.starts, keys))
            places = ranges(0, np.diff(stretches, append=len(keys)))
            hashes = _hashes(keys, positions, second)
            new = Blocks(keys, keys + 1, np.ones_like(keys), grains, hashes)
            fresh.append(new.joined(np.flatnonzero(places % SHORTEST == 0)))
        blocks = old.beside(fresh).thinned(ends).with_short_ones_joined()
        return type(self)(blocks, np.sort(np.concatenate(runs)), second_grid)

    def _owners(self, keys: Ints) -> Ints:
        """The block that summed each key's value, or -1."""
        return np.where(run_containing(self.runs, keys) % 2 == 0, self.blocks.holding(keys), -1)


def keyed_values(grid: Grid, names: tuple[str, ...], firsts: Ints, stops: Ints) -> KeyedValues:
    """Each series up to its step in `stops`. `firsts` has the (series, columns) keys of step 0."""
    starts, size = grid.offsets[:-1], grid.offsets[-1]
    # A series that is not long stays in one piece, so that its values have like bins.
    cuts = np.arange(0, size, ROWS_AT_ONCE)
    cuts = np.maximum(starts[run_containing(starts, cuts)], cuts - ROWS_AT_ONCE // 2)
    for (column, name), (first, stop) in product(enumerate(names), pairwise([*cuts, size])):
        values, rows = _numbers(grid.columns[name][first:stop]), np.arange(first, stop)
        series = run_containing(starts, rows)
        steps = rows - starts[series]
        held = np.isfinite(values) & (steps < stops[series])
        yield (firsts[series, column] + steps)[held], values[held]


def _hashes(keys: Ints, positions: Floats, second_grid: Flags) -> Ints:
    bins = (positions - second_grid / 2).round().astype(np.int64)
    hashes = scrambled(scrambled(keys.astype(np.uint64)) + bins.astype(np.uint64))
    return (hashes & CHECKSUM_MASK).astype(np.int64)


def _numbers(column: Floats | pd.Categorical) -> Floats:
    if not isinstance(column, pd.Categorical):
        return column.astype(np.float64, copy=False)
    codes = text_hashes(map(str, column.categories)) % CODES_FOR_CATEGORIES
    return np.append(codes, np.nan)[column.codes]


def _packed(numbers: Ints) -> NDArray[np.uint8]:
    """Numbers that change in regular steps take a byte or less each this way."""
    changes = np.diff(numbers, prepend=0).astype(np.int64)
    return np.frombuffer(zlib.compress(changes.tobytes(), level=1), np.uint8).copy()


def _unpacked(packed: NDArray[np.uint8]) -> Ints:
    return np.frombuffer(zlib.decompress(packed.tobytes()), np.int64).cumsum()
