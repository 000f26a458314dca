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
from gatewise.estimator.fingerprints import Fingerprints, scrambled, text_hashes
from gatewise.tasks.forecast.training.updating.rounding import Precision

Arrays = dict[str, NDArray[Any]]

TRACK = 2**32
# A sum of fewer values would give rows away, and one of more would hide too much in its rounding.
FEWEST_VALUES, LONGEST = 4, 128
# No two steps of a block count alike, and the order has no pattern. Four outweigh any three.
WEIGHTS = (769 + scrambled(np.arange(256, dtype=np.uint64)).argsort()).astype(np.int32)
LEAST_WEIGHT = FEWEST_VALUES * WEIGHTS.min()
# A file may overlap only a part of a track's last block, so this many values have a hash each.
LAST_VALUES = 2 * FEWEST_VALUES - 1
# A block's age is about this many of its lengths: more where there are few tracks to keep.
DENSITIES, DENSITY_OF_ALL = (4, 16), 20_000
# Fewer different values than this may all be round by chance.
VARIED, VALUES_SAMPLED = 20, 1000
CODES_FOR_CATEGORIES = 999_983
ROWS_AT_ONCE = 200_000


class Blocks(NamedTuple):
    """Each holds the values from its key in `starts` to the one before that in `stops`.

    Attributes:
        sums: Of each value times its weight.
        decimals: With `digits`, the `Precision` of its values.
    """

    starts: Ints
    stops: Ints
    weights: Ints
    decimals: Ints
    digits: Ints
    sums: NDArray[Any]

    @classmethod
    def of(cls, keys: Ints, precision: Precision, sums: NDArray[Any]) -> Self:
        """A block for each key."""
        decimals, digits = (np.full(len(keys), each, np.int8) for each in precision)
        return cls(keys, keys + 1, _weights(keys), decimals, digits, sums)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]], prefix: str) -> Self:
        *counts, sums = (arrays[f"{prefix}/{name}"] for name in cls._fields)
        types: list[Any] = [np.int64, np.int64, np.int32, np.int8, np.int8]
        return cls._make([*map(_unpacked, counts, types), sums])

    def arrays(self, prefix: str) -> Arrays:
        parts = *map(_packed, self[:-1]), self.sums
        return {f"{prefix}/{name}": each for name, each in zip(self._fields, parts, strict=True)}

    def take(self, which: Flags | Ints) -> Self:
        return type(self)._make(each[which] for each in self)

    def precision(self, which: Ints) -> Precision:
        return Precision(self.decimals[which], self.digits[which])

    def beside(self, others: list[Self]) -> Self:
        """These and the `others`, in order. Of two that start alike, the later one stays."""
        fields = list(zip(self, *others, strict=True))
        starts = np.concatenate(fields[0])
        order = starts.argsort(kind="stable")
        order = order[np.diff(starts[order], append=-1) != 0]
        return type(self)._make(np.concatenate(each)[order] for each in fields)

    def holding(self, keys: Ints) -> Ints:
        """The block that each key lies in, or -1."""
        latest = run_containing(self.starts, keys)
        return np.where(run_containing(self.stops, keys) < latest, latest, -1)

    def joined(self, firsts: Ints) -> Self:
        """One block from each of `firsts` up to the next."""
        ways = np.minimum, np.maximum, np.add, np.maximum, np.maximum, np.add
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
        sizes = 1 << np.ceil(np.log2(sizes.clip(FEWEST_VALUES, LONGEST))).astype(np.int64)
        return self.joined(run_starts(self.starts // sizes * sizes, self.decimals, self.digits))

    def private(self) -> Self:
        """A block of too few values joins a neighbour in its track, or is forgotten."""
        few, first = self.weights < LEAST_WEIGHT, np.diff(self.starts // TRACK, prepend=-1) > 0
        blocks = self.joined(np.flatnonzero(first | ~(few | np.roll(few & first, 1))))
        return blocks.take(blocks.weights >= LEAST_WEIGHT)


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
        singles: The last values of each track, and any that lie in no block. Their `sums` are
            one-byte hashes.
    """

    blocks: Blocks
    runs: Ints
    singles: Blocks

    @classmethod
    def empty(cls) -> Self:
        none = np.zeros(0, np.int64)
        blocks, singles = (Blocks.of(none, Precision(0, 0), none.astype(t)) for t in ("f8", "u1"))
        return cls(blocks, none, singles)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        blocks, singles = (Blocks.from_arrays(arrays, f"ends/{of}") for of in ("blocks", "singles"))
        return cls(blocks, _unpacked(arrays["ends/runs"], np.int64), singles)

    def arrays(self) -> Arrays:
        both = self.blocks.arrays("ends/blocks") | self.singles.arrays("ends/singles")
        return both | {"ends/runs": _packed(self.runs)}

    def compare(self, rows: KeyedRows) -> tuple[Ints, Flags, Flags]:
        """The weight that `rows` hold of each block, and which sums and which singles differ."""
        blocks, singles = self.blocks, self.singles
        totals: Any = np.zeros((3, len(blocks.starts)))
        changed = np.zeros(len(singles.starts), bool)
        for keys, values, precision in rows.values():
            held = (owners := self._owners(keys)) >= 0
            learned = blocks.precision(owners[held])
            alike, doubts = precision.like(learned, values[held])
            weights = _weights(keys[held]).astype(float)
            parts = 1, alike, doubts + learned.noise(alike)
            for total, part in zip(totals, parts, strict=True):
                np.add.at(total, owners[held], weights * part)

            held = (which := singles.holding(keys)) >= 0
            alike, doubts = precision.like(singles.precision(which[held]), values[held])
            # A hash cannot tell rounding from a revision. That is left to a sum, if there is one.
            decides = (doubts == 0) | (owners[held] < 0)
            changed[which[held]] = decides & (_hashes(alike) != singles.sums[which[held]])
        return totals[0], abs(totals[1] - blocks.sums) > totals[2], changed

    def without(self, blocks: Flags) -> Self:
        gone = np.append(blocks, False)[self.blocks.holding(self.singles.starts)]
        return type(self)(self.blocks.take(~blocks), self.runs, self.singles.take(~gone))

    def including(self, rows: KeyedRows, ends: Ints) -> Self:
        """With the values of `rows` that lie in no block. `ends` has a place for each track."""
        old, fresh, hashed = self.blocks, [], []
        marks = np.union1d(self.runs, np.append(old.starts, old.stops))
        runs = [marks[np.diff(self._owners(marks) >= 0, prepend=False)]]
        for keys, values, precision in rows.values():
            last = _are_last(keys)
            hashed.append(Blocks.of(keys[last], precision, _hashes(values[last])))
            new = Blocks.of(keys, precision, _weights(keys) * values).take(old.holding(keys) < 0)
            runs.append(np.setxor1d(new.starts, new.stops, assume_unique=True))
            stretches = run_starts(new.starts // TRACK, run_containing(old.starts, new.starts))
            counts = ranges(0, np.diff(stretches, append=len(new.starts)))
            fresh.append(new.joined(np.flatnonzero(counts % FEWEST_VALUES == 0)).thinned(ends))
        blocks, singles = old.beside(fresh).thinned(ends).private(), self.singles.beside(hashed)
        singles = singles.take(_are_last(singles.starts) | (blocks.holding(singles.starts) < 0))
        return type(self)(blocks, np.sort(np.concatenate(runs)), singles)

    def _owners(self, keys: Ints) -> Ints:
        """The block that summed each key's value, or -1."""
        return np.where(run_containing(self.runs, keys) % 2 == 0, self.blocks.holding(keys), -1)


def _weights(keys: Ints) -> Ints:
    return WEIGHTS[keys % len(WEIGHTS)]


def _hashes(values: Floats) -> NDArray[np.uint8]:
    return Fingerprints.of_columns([values], np.array([0, len(values)])).steps.astype(np.uint8)


def _are_last(keys: Ints) -> Flags:
    """Whether each is among the `LAST_VALUES` of its track."""
    tracks = np.append(keys // TRACK, [-1] * LAST_VALUES)
    return tracks[:-LAST_VALUES] != tracks[LAST_VALUES:]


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
