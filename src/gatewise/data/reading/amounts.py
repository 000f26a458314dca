"""The arithmetic of totals, on a column that is still text."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gatewise.arrays import Flags, Floats, Ints
from gatewise.data.reading import numbers
from gatewise.data.reading.dates import distinct_texts


class Amounts:
    """A column's numbers by each decimal mark, as the mark is not yet known."""

    def __init__(self, cells: pa.Array) -> None:
        texts, self._places = distinct_texts(cells)
        self._texts = numbers.simplify(texts)
        marks = {".": "point", ",": "comma"}
        self._values = {sign: numbers.to_floats(self._texts, mark) for sign, mark in marks.items()}

    @property
    def values(self) -> Floats:
        """By the mark that reads more of them."""
        return min(self._values.values(), key=lambda values: np.isnan(values).sum())[self._places]

    @np.errstate(all="ignore")  # a figure that overflows fits nothing
    def add_up(
        self, totals: Ints, blocks: Ints, likely: bool, other: str = "mean"
    ) -> tuple[Flags, Flags, float]:
        """Whether each total is a number; whether it is its block's sum, within rounding; and the
        chance of such a fit.

        Args:
            blocks: For each cell, the index in `totals` of the total that counts it, or -1.
            likely: Whether there is other evidence of totals, so that a round `other` counts too.
            other: A statistic that may stand in place of the sum.
        """
        texts = self._texts.take(self._places[totals])
        given, right = np.zeros((2, len(totals)), dtype=bool)
        chance = 1.0
        for point, distinct in self._values.items():
            values = distinct[self._places]
            parts = (blocks >= 0) & (blocks < len(totals)) & ~np.isnan(values)
            counts = np.bincount(blocks[parts], minlength=len(totals))
            sums = np.bincount(blocks[parts], values[parts], len(totals))
            digits = pc.replace_substring_regex(texts, rf"^[^{point}]+|\D", "")
            decimals, stated = np.array(pc.utf8_length(digits)), values[totals]
            slack = 0.5 * 10.0**-decimals + 1e-9 * np.abs(stated)
            # The parts may have been rounded too, each by as much as the total.
            is_sum = np.abs(sums - stated) <= slack * np.where(decimals, 1 + np.sqrt(counts), 1)
            groups = pd.Series(values[parts]).groupby(blocks[parts])
            is_other = np.abs(groups.agg(other).reindex(range(len(totals))) - stated) <= slack
            spread = groups.std().reindex(range(len(totals))).to_numpy()
            # A round figure fits by chance: "Average" is also a review, and 3 its rating.
            is_other = np.array(is_other) & (likely | (spread > 50 * slack))
            given |= ~np.isnan(stated)
            right |= (counts > 0) & (is_sum | is_other)
            # A fit shows more the finer the figures are, and a sum the more it exceeds every part.
            step = np.maximum(2 * slack, _common_step(np.r_[values[parts], np.nan_to_num(stated)]))
            largest = np.fmax.reduce(np.abs(values[blocks >= 0]), initial=0)
            is_sum &= (np.bincount(blocks[parts], values[parts] != 0, len(totals)) > 1) & (
                stated != 0
            )
            is_other &= (spread > 0) & ~is_sum
            of_sums = step[is_sum] * largest**2 / np.abs(stated[is_sum]) ** 3
            of_others = 20 * step[is_other] / spread[is_other]
            chance = min(chance, np.minimum(np.r_[of_sums, of_others], 1).prod())
        return given, right, chance


def _common_step(values: Floats) -> float:
    """The largest number of which the values are multiples, as 50 is of 100, 250 and 400."""
    return float(np.gcd.reduce(np.rint(values.clip(-1e12, 1e12) * 1e6).astype(np.int64)) / 1e6)


def running_totals(values: Floats, fewest: int) -> list[int]:
    """Where a value is the largest of `fewest` or more since the last such, and about their sum."""
    found, total, largest, count = [], 0.0, 0.0, 0
    for place, value in enumerate(np.nan_to_num(values).tolist()):
        if count >= fewest and abs(value) >= largest and abs(value - total) < 0.002 * abs(value):
            found.append(place)
            total, largest, count = 0.0, 0.0, 0
        else:
            total, largest, count = total + value, max(largest, abs(value)), count + 1
    return found
