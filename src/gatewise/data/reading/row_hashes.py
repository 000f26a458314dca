"""Find the rows that match in all columns at once, by one hash of each row's whole numbers."""

from collections.abc import Iterator

import numpy as np

from gatewise.arrays import Floats, Ints


def add_column(hashes: Ints, whole: Floats) -> None:
    """Mix a column into the hashes. They are linear, so they add up where all columns do."""
    np.add(hashes, whole, out=hashes, dtype=np.int64, casting="unsafe")
    hashes *= 0x5851F42D4C957F2D


def row_blocks(n: int) -> Iterator[Ints]:
    """The numbers of `n` rows, in blocks that bound the memory."""
    return (np.arange(start, min(start + 250_000, n)) for start in range(0, n, 250_000))


class Places:
    """Where each hash stands. It overwrites `hashes`, and keeps each place in their low bits."""

    def __init__(self, hashes: Ints) -> None:
        self._ordered, self._bits = hashes, len(hashes).bit_length()
        hashes <<= self._bits
        for rows in row_blocks(len(hashes)):
            hashes[rows] += rows
        hashes.sort()

    def nearest(self, wanted: Ints, rows: Ints, is_later: bool = False) -> Ints:
        """The rows whose wanted hash stands before them, or later, and the nearest such places."""
        wanted = np.sort((wanted << self._bits) + rows)
        found = self._ordered.take(
            np.searchsorted(self._ordered, wanted) - 1 + is_later, mode="clip"
        )
        is_match = ((wanted ^ found) >> self._bits == 0) & ((found >= wanted) == is_later)
        return np.array([wanted[is_match], found[is_match]]) % (1 << self._bits)
