"""The arithmetic of totals, on a column that is still text or holds a DataFrame's numbers."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gatewise.arrays import Flags, Floats, Ints
from gatewise.data.reading import numbers
from gatewise.data.reading.cells import as_text, is_filled
from gatewise.data.reading.dates import distinct_texts


class Amounts:
    """A column's numbers by each decimal mark, as the mark is not yet known."""

    def __init__(self, cells: pa.Array) -> None:
        self._cells = cells

    @cached_property
    def _parsed(self) -> tuple[pa.Array, Ints, dict[str, Floats]]:
        """The distinct texts, each cell's place among them, and their values by each mark."""
        texts, places = distinct_texts(as_text(self._cells))
        texts = pc.replace_substring_regex(numbers.simplify(texts), r"(\d) ?\pL[\pL/]*$", r"\1")
        marks = {".": "point", ",": "comma"}
        return texts, places, {sign: numbers.to_floats(texts, mark) for sign, mark in marks.items()}

    @property
    def values(self) -> Floats:
        """By the mark that reads more of them."""
        if pa.types.is_integer(self._cells.type) or pa.types.is_floating(self._cells.type):
            return np.asarray(self._cells, dtype=np.float64)
        cells = pc.if_else(is_filled(self._cells), self._cells, None)
        if numbers.evident_mark(cells[:200]) == "comma":
            cells = pc.replace_substring(pc.replace_substring(cells, ".", ""), ",", ".")
        may_cast = numbers.plain_numbers(cells[:200]) is not None  # a cast that fails is slow
        if may_cast and (plain := numbers.plain_numbers(cells)) is not None:
            return plain
        _, places, by_mark = self._parsed
        return min(by_mark.values(), key=lambda values: np.isnan(values).sum())[places]

    @np.errstate(all="ignore")  # a figure that overflows fits nothing
    def add_up(
        self, totals: Ints, blocks: Ints, likely: bool, others: Sequence[str]
    ) -> tuple[Flags, Flags]:
        """Whether each total is a number, and whether it is its block's sum, within rounding.

        Args:
            blocks: For each cell, the index in `totals` of the total that counts it, or -1.
            likely: Whether there is other evidence of totals, so that a round figure counts too.
            others: The statistics that may stand in place of the sum.
        """
        texts, places, by_mark = self._parsed
        given, right = np.zeros((2, len(totals)), dtype=bool)
        if is_filled(texts).sum() < 2:  # a constant is its own mean and maximum, and shows nothing
            return given, right
        texts = texts.take(places[totals])
        for point, distinct in by_mark.items():
            values = distinct[places]
            parts = (blocks >= 0) & (blocks < len(totals)) & ~np.isnan(values)
            terms, owners = values[parts], blocks[parts]
            per_total = partial(np.bincount, owners, minlength=len(totals))
            counts, sums = per_total(), per_total(terms)
            digits = pc.replace_substring_regex(texts, rf"^[^{point}]+|\D", "")
            decimals, stated = np.array(pc.utf8_length(digits)), values[totals]
            decimals = np.maximum(decimals, pa.types.is_floating(self._cells.type))  # 7 is 7.0
            slack = 0.5 * 10.0**-decimals + 1e-9 * np.abs(stated)
            # The parts may have been rounded too, each by as much as the total.
            misses = np.abs(sums - stated)
            is_sum = misses <= slack * np.where(decimals, 1 + np.sqrt(counts), 1)
            groups, every = pd.Series(terms).groupby(owners), range(len(totals))
            spread, *figures = (groups.agg(f).reindex(every).to_numpy() for f in ("std", *others))
            is_other = (np.abs(np.array(figures) - stated) <= slack).any(axis=0)
            # A round figure fits by chance: "Average" is also a review, and 3 its rating.
            is_other &= likely | (spread > 50 * slack)
            given |= ~np.isnan(stated)
            right |= (counts > 0) & (is_sum | is_other)
        return given, right
