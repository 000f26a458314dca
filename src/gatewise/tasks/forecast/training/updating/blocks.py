"""Checksums of learned rows: sums over blocks that grow longer with their age.

Sums, unlike hashes, still agree after rounding, and those of two blocks add up to that of both.
A track is one column of one series. Each value has a key: its track's number times `TRACK`, plus
a place that holds for every file.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from gatewise.arrays import Flags, Floats, Ints, offsets_of, ranges, run_containing, run_starts
from gatewise.data import Grid
from gatewise.estimator.fingerprints import Fingerprints

TRACK = 2**32
# A sum of fewer values would give rows away.
FEWEST_VALUES = 4
# Steps count unequally, so an amount that moves to another step shows. Four outweigh any three.
WEIGHTS = np.arange(13, 18)
LEAST_WEIGHT = FEWEST_VALUES * WEIGHTS[0]
# Numbers with more decimals than this are taken not to be rounded.
MOST_DECIMALS, VALUES_SAMPLED = 6, 100_000
# The relative errors of numbers that were saved in these ways. Those of six digits mostly cancel.
SINGLE_PRECISION, SIX_DIGITS = 1e-7, 1e-5
CODES_FOR_CATEGORIES = 1009
ROWS_AT_ONCE = 500_000


class Blocks(NamedTuple):
    """Each holds the values from its key in `starts` to the one before that in `stops`.

    Attributes:
        sums: Of each value times its weight.
        doubts: How far rounding may have moved each sum.
    """

    starts: Ints
    stops: Ints
    weights: Ints
    sums: Floats
    doubts: Floats

    def take(self, which: Flags | Ints) -> Self:
        parts: list[Any] = [each[which] for each in self]
        return type(self)(*parts)

    def beside(self, others: list[Self]) -> Self:
        """These and the `others`, in order."""
        every = type(self)(*map(np.concatenate, zip(self, *others, strict=True)))
        return every.take(every.starts.argsort())

    def holding(self, keys: Ints) -> Ints:
        """The block that each key lies in, or -1."""
        latest = run_containing(self.starts, keys)
        return np.where(run_containing(self.stops, keys) < latest, latest, -1)

    def joined(self, firsts: Ints) -> Self:
        """One block from each of `firsts` up to the next."""
        totals: list[Any] = [np.add.reduceat(each, firsts) for each in self[2:]]
        return type(self)(self.starts[firsts], np.maximum.reduceat(self.stops, firsts), *totals)

    def thinned(self, ends: Ints, density: int) -> Self:
        """Joined until `density` of them, or half as many, would reach their track's end."""
        tracks, places = np.divmod(self.starts, TRACK)
        doublings = np.ceil(np.log2((ends[tracks] - places) / (FEWEST_VALUES * density)))
        sizes = FEWEST_VALUES << doublings.clip(0).astype(np.int64)
        return self.joined(run_starts(self.starts // sizes * sizes))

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
        decimals: (series, columns) what values are rounded to.
    """

    grid: Grid
    names: tuple[str, ...]
    firsts: Ints
    spans: Ints
    decimals: Ints

    def values(self) -> Iterator[Blocks]:
        """A block for each value that is there, some at a time."""
        offsets = offsets_of((self.spans[1] - self.spans[0]).clip(0))
        for first in range(0, offsets[-1], ROWS_AT_ONCE):
            places = np.arange(first, min(first + ROWS_AT_ONCE, offsets[-1]))
            series = run_containing(offsets, places)
            steps = places + (self.spans[0] - offsets[:-1])[series]
            for column, (values, doubt) in enumerate(self._columns(series, steps)):
                keys = self.firsts[series, column] + steps
                weights = WEIGHTS[keys % len(WEIGHTS)]
                blocks = Blocks(keys, keys + 1, weights, weights * values, weights * doubt)
                yield blocks.take(np.isfinite(values))

    def hashes(self, steps: Ints) -> Ints:
        """(series, steps, columns): a byte for each value, or 0 for none or a doubtful one."""
        held = (self.spans[0, :, None] <= steps) & (steps < self.spans[1, :, None])
        result = np.zeros((*steps.shape, len(self.names)), np.uint8)
        for column, (values, doubt) in enumerate(self._columns(held.nonzero()[0], steps[held])):
            prints = Fingerprints.of_columns([values], np.array([0, len(values)])).steps
            result[held, column] = (1 + prints % 255) * (np.isfinite(values) & (doubt == 0))
        return result

    def _columns(self, series: Ints, steps: Ints) -> Iterator[tuple[Floats, Floats]]:
        """Each one's rounded values, and how far the same reading may have been from them."""
        rows = self.grid.offsets[series] + steps
        for name, decimals, own in zip(
            self.names, self.decimals.T, self._own_decimals, strict=True
        ):
            values, unit = _numbers(self.grid.columns[name][rows]), (10.0**-decimals)[series]
            rounds = (decimals <= MOST_DECIMALS)[series]
            rounded = np.where(rounds, (values / unit).round() * unit, values)
            # A finer value that lies halfway may have been rounded either way.
            halfway = abs(values - rounded) > 0.499 * unit
            yield rounded, np.where((own < decimals)[series], 10.0**-own / 2, unit * halfway)

    @cached_property
    def _own_decimals(self) -> list[int]:
        return [decimals_of(self.grid.columns[name]) for name in self.names]


@dataclass(frozen=True)
class Checksums:
    """`runs` are the keys at which values begin and break off, in turn.

    They tell a block's own values from those of gaps that were filled later.
    """

    blocks: Blocks
    runs: Ints

    def compare(self, rows: KeyedRows) -> tuple[Ints, Flags]:
        """For each block: the weight of its values that `rows` hold, and if their sum differs."""
        blocks = self.blocks
        totals: Any = np.zeros((4, len(blocks.starts)))
        for values in rows.values():
            owners, parts = self._owners(values.starts), (*values[2:], abs(values.sums))
            for total, part in zip(totals, parts, strict=True):
                np.add.at(total, owners[owners >= 0], part[owners >= 0].astype(float))
        weights, sums, doubts, sizes = totals
        share = SINGLE_PRECISION + SIX_DIGITS / np.sqrt(blocks.weights / WEIGHTS.mean())
        return weights, abs(sums - blocks.sums) > doubts + blocks.doubts + share * sizes

    def including(self, rows: KeyedRows, ends: Ints, density: int) -> Self:
        """With the values of `rows` that lie in no block. `ends` has a place for each track."""
        old, fresh = self.blocks, []
        marks = np.union1d(self.runs, np.append(old.starts, old.stops))
        runs = [marks[np.diff(self._owners(marks) >= 0, prepend=False)]]
        for values in rows.values():
            new = values.take(old.holding(values.starts) < 0)
            runs.append(np.setxor1d(new.starts, new.stops, assume_unique=True))
            stretches = run_starts(new.starts // TRACK, run_containing(old.starts, new.starts))
            counts = ranges(0, np.diff(stretches, append=len(new.starts)))
            fours = new.joined(np.flatnonzero(counts % FEWEST_VALUES == 0))
            fresh.append(fours.thinned(ends, density))
        blocks = old.beside(fresh).thinned(ends, density).private()
        return type(self)(blocks, np.sort(np.concatenate(runs)))

    def _owners(self, keys: Ints) -> Ints:
        """The block that summed each key's value, or -1."""
        return np.where(run_containing(self.runs, keys) % 2 == 0, self.blocks.holding(keys), -1)


def decimals_of(column: Floats | pd.Categorical) -> int:
    some = _numbers(column[:: 1 + len(column) // VALUES_SAMPLED])
    for decimals in range(MOST_DECIMALS + 1):
        if np.allclose(some.round(decimals), some, rtol=1e-12, atol=0, equal_nan=True):
            return decimals
    return MOST_DECIMALS + 1


def _numbers(column: Floats | pd.Categorical) -> Floats:
    if not isinstance(column, pd.Categorical):
        return column.astype(np.float64, copy=False)
    labels = pd.Series(column.categories.map(str))
    prints = Fingerprints.of_columns([labels], np.array([0, len(labels)])).steps
    return np.append(prints % CODES_FOR_CATEGORIES, np.nan)[column.codes]
