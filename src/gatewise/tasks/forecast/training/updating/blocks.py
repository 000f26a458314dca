"""Checksums of each series' learned rows: sums over blocks that grow longer with their age.

Sums, unlike hashes, still agree after rounding, and those of two blocks add up to that of both.
Each step has a key: its series' number times `SERIES`, plus a place that holds for every file.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from gatewise.arrays import Flags, Floats, Ints, offsets_of, run_containing, run_starts
from gatewise.data import Grid
from gatewise.estimator.fingerprints import Fingerprints

SERIES = 2**32
# A sum of fewer values would give rows away.
FEWEST_VALUES = 4
# Steps count unequally, so an amount that moves to another step shows. Four outweigh any three.
WEIGHTS = np.arange(13, 18, dtype=np.int8)
# Numbers with more decimals than this are taken not to be rounded.
MOST_DECIMALS, VALUES_SAMPLED = 6, 100_000
# The relative errors of numbers that were saved in these ways. Those of six digits mostly cancel.
SINGLE_PRECISION, SIX_DIGITS = 1e-7, 1e-5
CODES_FOR_CATEGORIES = 1009
ROWS_AT_ONCE = 500_000


class Blocks(NamedTuple):
    """Each runs from its key in `starts` to the next. An empty one follows a series' last.

    Attributes:
        sums, weights: (blocks, columns), of the values that are there.
    """

    starts: Ints
    sums: Floats
    weights: Floats

    def take(self, which: Flags | Ints) -> Self:
        return type(self)(self.starts[which], self.sums[which], self.weights[which])

    def joined(self, other: Self) -> Self:
        parts: list[Any] = [np.concatenate(pair) for pair in zip(self, other, strict=True)]
        both = type(self)(*parts)
        return both.take(both.starts.argsort())

    def thinned(self, density: int) -> Self:
        """With old blocks joined into longer ones."""
        firsts = run_starts(self.starts // SERIES)
        ends = self.starts[np.append(firsts[1:], len(self.starts)) - 1]
        marks = edges(self.starts[firsts], ends, density)
        kept = run_starts(run_containing(marks, self.starts))
        sums, weights = (np.add.reduceat(each, kept) for each in self[1:])
        enough = weights >= FEWEST_VALUES * WEIGHTS[0].item()
        return type(self)(self.starts[kept], sums * enough, weights * enough)


def edges(firsts: Ints, ends: Ints, density: int) -> Ints:
    """Where blocks start: at the last `density` multiples of 4 in each span, of 8, and so on.

    So as a span grows, its old blocks only ever need joining, and never dividing.
    """
    sizes = FEWEST_VALUES << np.arange(int((ends - firsts).max()).bit_length())[:, None, None]
    marks = (ends // sizes - np.arange(1, density + 1)[:, None]) * sizes
    return np.unique(np.concatenate([firsts, marks[marks >= firsts + FEWEST_VALUES], ends]))


@dataclass(frozen=True)
class KeyedRows:
    """The columns `names` of a grid, whose series begin at the keys `firsts`.

    Attributes:
        spans: (2, series) the keys from which, and up to which, steps count.
        decimals: (series, columns) what values are rounded to.
    """

    grid: Grid
    names: tuple[str, ...]
    firsts: Ints
    spans: Ints
    decimals: Ints

    def summed(self, starts: Ints) -> tuple[Blocks, Floats]:
        """Also gives how far each sum may be from that of the same rows, rounded otherwise."""
        offsets = offsets_of((self.spans[1] - self.spans[0]).clip(0))
        totals = np.zeros((len(self.names), 4, len(starts)))
        for first in range(0, offsets[-1], ROWS_AT_ONCE):
            places = np.arange(first, min(first + ROWS_AT_ONCE, offsets[-1]))
            series = run_containing(offsets, places)
            keys = places + (self.spans[0] - offsets[:-1])[series]
            owners, weights = run_containing(starts, keys).clip(0), WEIGHTS[keys % len(WEIGHTS)]
            for total, (values, doubt) in zip(totals, self._columns(series, keys), strict=True):
                present = np.isfinite(values) * weights
                terms = present * np.nan_to_num(values)
                parts = terms, present, abs(terms), present * doubt
                total += [np.bincount(owners, part, len(starts)) for part in parts]
        sums, held, sizes, doubts = totals.transpose(1, 2, 0)
        share = SINGLE_PRECISION + SIX_DIGITS / np.sqrt(np.maximum(held / WEIGHTS.mean(), 1))
        return Blocks(starts, sums, held), doubts + share * sizes

    def hashes(self, keys: Ints) -> Ints:
        """(series, keys, columns): a byte for each value, or 0 for none or a doubtful one."""
        held = (self.spans[0, :, None] <= keys) & (keys < self.spans[1, :, None])
        result = np.zeros((*keys.shape, len(self.names)), np.uint8)
        for column, (values, doubt) in enumerate(self._columns(held.nonzero()[0], keys[held])):
            prints = Fingerprints.of_columns([values], np.array([0, len(values)])).steps
            result[held, column] = (1 + prints % 255) * (np.isfinite(values) & (doubt == 0))
        return result

    def _columns(self, series: Ints, keys: Ints) -> Iterator[tuple[Floats, Floats]]:
        """Each one's rounded values, and how far the same reading may have been from them."""
        rows = keys + (self.grid.offsets[:-1] - self.firsts)[series]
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
