"""Checksums of learned rows: sums over blocks that grow longer with their age.

Sums, unlike hashes, still agree after rounding, and those of two blocks add up to that of both.
A track is one column of one series. Each value has a key: its track's number times `TRACK`, plus
a place that holds for every file. Model files hold the results, so the weights never change.
"""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gatewise.arrays import Flags, Floats, Ints, ranges, run_containing, run_starts
from gatewise.data import Grid
from gatewise.estimator.fingerprints import scrambled, text_hashes
from gatewise.tasks.forecast.training.updating.rounding import Precision

SavedArrays = dict[str, NDArray[Any]]

TRACK = 2**32
# Lengths of blocks. A longer one would hide too much in its rounding.
SHORTEST, LONGEST = 8, 128
# Recent rows that overlap by this many steps hold a series' last block.
OVERLAP_NEEDED = 4 * SHORTEST
# A sum of fewer values would give rows away. A week of days is enough.
FEWEST_VALUES = 7
# The coarse sum shows any one change, and tells only odd steps from even ones. The fine sum has a
# weight for each step, in no pattern, so it shows any swap.
COARSE = np.tile([7 / 8, 9 / 8], 128)
FINE = scrambled(np.arange(256, dtype=np.uint64)).argsort() - 127.5
# Values that hold fewer bits, as rare events do, could be found from their fine sum by trial.
FEWEST_BITS, MOST_BITS_OF_A_VALUE = 28, 4
# A block's age is about this many of its lengths: more where there are few tracks to keep.
DENSITIES, DENSITY_OF_ALL = (4, 16), 20_000
# Fewer different values than this may all be round by chance.
VARIED, VALUES_SAMPLED = 20, 1000
CODES_FOR_CATEGORIES = 997
ROWS_AT_ONCE = 200_000


class Blocks(NamedTuple):
    """Each holds the values from its key in `starts` to the one before that in `stops`.

    Attributes:
        counts: Of its values.
        decimals: With `digits`, the `Precision` of its values.
        coarse, fine: Sums of each value times its weight, or NaN where they are withheld.
        bits: About how much its values hold. That says too much to be saved.
    """

    starts: Ints
    stops: Ints
    counts: Ints
    decimals: Ints
    digits: Ints
    coarse: Floats
    fine: Floats
    bits: Floats

    @classmethod
    def of(cls, keys: Ints, values: Floats, precision: Precision) -> Self:
        """A block for each value."""
        decimals, digits = (np.full(len(keys), each, np.int8) for each in precision)
        coarse, fine = (each * values for each in _weights(keys))
        return cls(
            keys, keys + 1, np.ones_like(keys), decimals, digits, coarse, fine, _bits(values)
        )

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        *packed, coarse, fine = (arrays[f"ends/{name}"] for name in cls._fields[:-1])
        types: list[Any] = [np.int64, np.int64, np.int64, np.int8, np.int8]
        bits = np.where(np.isnan(fine), 0.0, FEWEST_BITS)
        return cls._make([*map(_unpacked, packed, types), coarse, fine, bits])

    def arrays(self) -> SavedArrays:
        *whole_numbers, coarse, fine, _ = self
        parts = *map(_packed, whole_numbers), coarse, fine
        return {f"ends/{name}": each for name, each in zip(self._fields[:-1], parts, strict=True)}

    def take(self, which: Flags | Ints) -> Self:
        return type(self)._make(each[which] for each in self)

    def precision(self, which: Ints) -> Precision:
        return Precision(self.decimals[which], self.digits[which])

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
        ways = np.minimum, np.maximum, np.add, np.maximum, np.maximum, np.add, np.add, np.add
        return type(self)._make(
            way.reduceat(each, firsts, dtype=each.dtype.type)
            for way, each in zip(ways, self, strict=True)
        )

    def thinned(self, ends: Ints) -> Self:
        """Joined as far as their age allows. `ends` is (series, columns), and holds places."""
        ages = ends.ravel()[self.starts // TRACK] - self.starts % TRACK
        density = np.clip(DENSITY_OF_ALL // ends.size, *DENSITIES)
        # Rounding errors add up as the root of their count. A block should hide no more than that.
        sizes = np.minimum(ages / density, np.sqrt(len(ends) * ages) / 2)
        sizes = 1 << np.ceil(np.log2(sizes.clip(SHORTEST, LONGEST))).astype(np.int64)
        return self.joined(run_starts(self.starts // sizes * sizes, self.decimals, self.digits))

    def private(self) -> Self:
        """Blocks that hold too little are joined, and if that is not enough they lose a sum."""
        blocks = self._joined_to_neighbours(self.counts < FEWEST_VALUES)
        poor = (blocks.bits < FEWEST_BITS) & (blocks.counts < 2 * SHORTEST)
        # They join in twos or threes, and never to a long one, as recent rows must hold a block.
        runs = run_starts(blocks.starts // TRACK, poor.astype(int))
        places = ranges(0, np.diff(runs, append=len(poor)))
        joins = poor & ((places % 2 == 1) | (np.roll(places, -1) == 0))
        blocks = blocks._joined_to_neighbours(joins & (np.roll(blocks.counts, 1) < OVERLAP_NEEDED))
        return blocks._replace(
            coarse=np.where(blocks.counts < FEWEST_VALUES, np.nan, blocks.coarse),
            fine=np.where(blocks.bits < FEWEST_BITS, np.nan, blocks.fine),
        )

    def _joined_to_neighbours(self, which: Flags) -> Self:
        """Each joins the block before it or else the one after, if that was rounded alike."""
        first = np.zeros_like(which)
        first[run_starts(self.starts // TRACK, self.decimals, self.digits)] = True
        return self.joined(np.flatnonzero(first | ~(which | np.roll(which & first, 1))))


@dataclass(frozen=True)
class KeyedRows:
    """The columns `names` of a grid.

    Attributes:
        firsts: (series, columns) the key of each one's first step.
        spans: (2, series) the steps from which, and up to which, values count.
    """

    grid: Grid
    names: tuple[str, ...]
    firsts: Ints
    spans: Ints

    def values(self) -> Iterator[tuple[Ints, Floats, Precision]]:
        """The keys and the values that are there, some of one column at a time."""
        starts, (begins, stops) = self.grid.offsets[:-1], self.spans
        edges = np.column_stack([starts + np.minimum(begins, stops), starts + stops]).ravel()
        lengths = np.diff(edges, prepend=0, append=self.grid.offsets[-1])
        counted = (np.arange(len(lengths)) % 2 == 1).repeat(lengths)
        for firsts, name in zip(self.firsts.T - starts, self.names, strict=True):
            column = _numbers(self.grid.columns[name])
            held = counted & np.isfinite(column)
            precision = _precision(column, held)
            for first in range(0, len(held), ROWS_AT_ONCE):
                rows = first + np.flatnonzero(held[first : first + ROWS_AT_ONCE])
                yield firsts[run_containing(starts, rows)] + rows, column[rows], precision


@dataclass(frozen=True)
class Checksums:
    """What a model keeps of the values that it has learned.

    Attributes:
        runs: The keys at which values begin and break off, in turn. They tell a block's own
            values from those of gaps that were filled later.
    """

    blocks: Blocks
    runs: Ints

    @classmethod
    def empty(cls) -> Self:
        none = np.zeros(0, np.int64)
        return cls(Blocks.of(none, np.zeros(0), Precision(0, 0)), none)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        return cls(Blocks.from_arrays(arrays), _unpacked(arrays["ends/runs"], np.int64))

    def arrays(self) -> SavedArrays:
        return self.blocks.arrays() | {"ends/runs": _packed(self.runs)}

    def compare(self, rows: KeyedRows) -> tuple[Ints, Flags]:
        """How many of each block's values `rows` hold, and whether a sum of those differs."""
        blocks = self.blocks
        counts, differences = np.zeros_like(blocks.counts), np.stack([blocks.coarse, blocks.fine])
        allowed = np.zeros_like(differences)
        for keys, values, precision in rows.values():
            held = (owners := self._owners(keys)) >= 0
            owners = owners[held]
            learned = blocks.precision(owners)
            alike, doubts = precision.like(learned, values[held])
            doubts += learned.noise(alike)
            np.add.at(counts, owners, 1)
            for kind, weights in enumerate(_weights(keys[held])):
                np.subtract.at(differences[kind], owners, weights * alike)
                np.add.at(allowed[kind], owners, abs(weights) * doubts)
        return counts, np.logical_or(*(abs(differences) > allowed))

    def without(self, blocks: Flags) -> Self:
        return type(self)(self.blocks.take(~blocks), self.runs)

    def including(self, rows: KeyedRows, ends: Ints) -> Self:
        """With the values of `rows` that lie in no block. `ends` has a place for each track."""
        old, fresh = self.blocks, []
        marks = np.union1d(self.runs, np.append(old.starts, old.stops))
        runs = [marks[np.diff(self._owners(marks) >= 0, prepend=False)]]
        for keys, values, precision in rows.values():
            new = Blocks.of(keys, values, precision).take(old.holding(keys) < 0)
            runs.append(np.setxor1d(new.starts, new.stops, assume_unique=True))
            stretches = run_starts(new.starts // TRACK, run_containing(old.starts, new.starts))
            places = ranges(0, np.diff(stretches, append=len(new.starts)))
            fresh.append(new.joined(np.flatnonzero(places % SHORTEST == 0)).thinned(ends))
        return type(self)(old.beside(fresh).thinned(ends).private(), np.sort(np.concatenate(runs)))

    def _owners(self, keys: Ints) -> Ints:
        """The block that summed each key's value, or -1."""
        return np.where(run_containing(self.runs, keys) % 2 == 0, self.blocks.holding(keys), -1)


def _weights(keys: Ints) -> tuple[Floats, Floats]:
    places = keys % len(FINE)
    return COARSE[places], FINE[places]


def _bits(values: Floats) -> Floats:
    """A value that came n steps earlier takes about log2(n) bits to guess."""
    bits = np.full(len(values), float(MOST_BITS_OF_A_VALUE))
    for lag in reversed(range(1, 2**MOST_BITS_OF_A_VALUE)):
        bits[lag:][values[lag:] == values[:-lag]] = np.log2(lag)
    return bits


def _precision(column: Floats, held: Flags) -> Precision:
    """Of the `held` rows, as a file may have been rounded before others were added to it."""
    values = column if held.all() else column[held]
    is_varied = len(np.unique(values[:: 1 + len(values) // VALUES_SAMPLED])) >= VARIED
    return Precision.of(values if is_varied else column)


def _numbers(column: Floats | pd.Categorical) -> Floats:
    if not isinstance(column, pd.Categorical):
        return column.astype(np.float64, copy=False)
    codes = text_hashes(map(str, column.categories)) % CODES_FOR_CATEGORIES
    return np.append(codes, np.nan)[column.codes]


def _packed(numbers: Ints) -> NDArray[np.uint8]:
    """Numbers that change in regular steps take a byte or less each this way."""
    changes = np.diff(numbers, prepend=numbers.dtype.type(0))
    return np.frombuffer(zlib.compress(changes.tobytes(), level=1), np.uint8).copy()


def _unpacked(packed: NDArray[np.uint8], dtype: type[np.integer[Any]]) -> Ints:
    return np.frombuffer(zlib.decompress(packed.tobytes()), dtype).cumsum(dtype=dtype)
