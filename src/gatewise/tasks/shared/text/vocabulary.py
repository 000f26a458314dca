"""Tokens and their numbers."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gatewise.arrays import Ints, length_buckets, ranges, run_numbers
from gatewise.stored import Stored

UNKNOWN = 0


@dataclass(frozen=True)
class Vocabulary(Stored):
    """Known tokens, numbered from 1. Any other token is `UNKNOWN`."""

    tokens: tuple[str, ...] = ()

    @classmethod
    def fit(cls, counts: Mapping[str, int], min_count: int, most: int) -> Self:
        ranked = Counter(counts).most_common(most)
        return cls(tuple(token for token, times in ranked if times >= min_count))

    @property
    def size(self) -> int:
        """The rows that a table of embeddings needs."""
        return len(self.tokens) + 1

    def numbers(self, tokens: Iterable[str]) -> Ints:
        find = self._numbers.get
        return np.fromiter((find(token, UNKNOWN) for token in tokens), np.int64)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {token: number for number, token in enumerate(self.tokens, 1)}


@dataclass(frozen=True)
class Corpus:
    """Sequences of tokens laid end to end, at four bytes a token.

    Attributes:
        types: Each distinct token.
        codes: For each token, its place in `types`.
        starts, lengths: Where each sequence lies in `codes`.
    """

    types: list[str]
    codes: NDArray[np.int32]
    starts: Ints
    lengths: Ints

    @classmethod
    def of(cls, sequences: Iterable[Iterable[str]]) -> Self:
        places: dict[str, int] = defaultdict(count().__next__)
        codes, ends = array("i"), [0]
        for tokens in sequences:
            codes.extend(map(places.__getitem__, tokens))
            ends.append(len(codes))
        return cls(list(places), np.asarray(codes), np.array(ends)[:-1], np.diff(ends))

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, row: int) -> list[str]:
        return [self.types[code] for code in self.codes_of(row)]

    def codes_of(self, row: int) -> NDArray[np.int32]:
        return self.codes[self.starts[row] : self.starts[row] + self.lengths[row]]

    def select(self, rows: NDArray[np.bool_] | Ints) -> Self:
        return replace(self, starts=self.starts[rows], lengths=self.lengths[rows])

    def counts(self) -> dict[str, int]:
        """How often each token occurs in these sequences."""
        totals = np.zeros(len(self.types), dtype=np.int64)
        for rows in length_buckets(self.lengths, 1 << 20):
            positions, real = self.positions(rows)
            totals += np.bincount(self.codes[positions[real]], minlength=len(totals))
        return {self.types[code]: int(totals[code]) for code in np.flatnonzero(totals)}

    def cut(self, longest: int) -> tuple[Self, Ints]:
        """The sequences in pieces, and how far into its sequence each piece starts."""
        counts = -(-self.lengths // longest)
        rows, offsets = run_numbers(counts), ranges(0, counts) * longest
        lengths = np.minimum(self.lengths[rows] - offsets, longest)
        return replace(self, starts=self.starts[rows] + offsets, lengths=lengths), offsets

    def all_positions(self) -> Ints:
        """Where each token of each sequence is, in order."""
        return ranges(self.starts, self.lengths)

    def positions(self, rows: Ints) -> tuple[Ints, NDArray[np.bool_]]:
        """Where the tokens of some rows are, as (rows, longest), and which are not padding."""
        steps = np.arange(self.lengths[rows].max(initial=1))
        real = steps < self.lengths[rows, None]
        return np.where(real, self.starts[rows, None] + steps, 0), real

    def padded(self, values: NDArray[Any], rows: Ints, fill: int) -> NDArray[Any]:
        """Some rows of `values`, which has an entry for each of `codes`, as (rows, longest)."""
        positions, real = self.positions(rows)
        result = np.full(real.shape, fill, dtype=values.dtype)
        result[real] = values[positions[real]]
        return result
