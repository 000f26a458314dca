"""The arithmetic of totals, on a column that is still text or holds a DataFrame's numbers."""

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
        self, totals: Ints, blocks: Ints, likely: bool, other: str = "mean"
    ) -> tuple[Flags, Flags, float]:
        """Whether each total is a number; whether it is its block's sum, within rounding; and the
        chance of such a fit.

        Args:
            blocks: For each cell, the index in `totals` of the total that counts it, or -1.
            likely: Whether there is other evidence of totals, so that a round `other` counts too.
            other: A statistic that may stand in place of the sum.
        """
        texts, places, by_mark = self._parsed
        texts = texts.take(places[totals])
        given, right = np.zeros((2, len(totals)), dtype=bool)
        chance = 1.0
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
            groups = pd.Series(terms).groupby(owners)
            is_other = np.abs(groups.agg(other).reindex(range(len(totals))) - stated) <= slack
            spread = groups.std().reindex(range(len(totals))).to_numpy()
            # A round figure fits by chance: "Average" is also a review, and 3 its rating.
            is_other = np.array(is_other) & (likely | (spread > 50 * slack))
            given |= ~np.isnan(stated)
            right |= (counts > 0) & (is_sum | is_other)
            # A fit shows more the finer the figures are, and a sum the more it exceeds every part.
            step = np.maximum(2 * slack, _common_step(np.r_[terms, np.nan_to_num(stated)]))
            largest = np.fmax.reduce(np.abs(values[blocks >= 0]), initial=0)
            is_sum &= (per_total(terms != 0) > 1) & (stated != 0)
            is_other &= (spread > 0) & ~is_sum
            of_sums = step * largest**2 / np.abs(stated) ** 3
            # A spike seldom falls on the last of many rows.
            if counts.max(initial=0) >= max(len(blocks) - 3, 5):
                of_sums *= 5 / counts.max()
            # Parts of both signs cancel, so their sum is judged by how far it could have strayed.
            reach = np.sqrt(per_total(terms**2))
            of_sums = np.fmin(of_sums, 4 * np.maximum(step, 2 * misses) / reach)
            fits = np.c_[np.where(is_sum, of_sums, 20 * step / spread), reach][is_sum | is_other]
            # A group that repeats, as 10, 20, 30 may, counts once.
            chance = min(chance, np.minimum(np.unique(fits, axis=0)[:, 0], 1).prod())
        return given, right, chance


def _common_step(values: Floats) -> float:
    """The largest number of which the values are multiples, as 50 is of 100, 250 and 400."""
    return float(np.gcd.reduce(np.rint(values.clip(-1e12, 1e12) * 1e6).astype(np.int64)) / 1e6)


def has_long_total(values: Floats) -> bool:
    """Whether a value is about the sum of hundreds before it, or the last is the mean of all."""
    fine = values[-1000:].std() / 1000
    if 2 * abs(values[-1] - values[:-1].mean()) < fine and _common_step(values[-1000:]) < fine:
        return True
    sizes = np.abs(values)
    # The first value may be a grand total, so it sets no record and need not be a part.
    records = np.flatnonzero(sizes[2:] > np.maximum.accumulate(sizes[1:-1])) + 2
    places = np.r_[records, len(values) - 1]
    places = places[places > 250]
    misses = np.cumsum(values)[places] - 2 * values[places]
    fits = np.minimum(np.abs(misses), np.abs(misses - values[0])) < 0.002 * sizes[places]
    return bool(fits.any() and np.count_nonzero(values[: places[fits][-1]]) > 5)


def run_with_total(values: Floats) -> slice:
    """The largest value and the run before it that it adds up to the last digit, or nothing."""
    end = int(values.argmax())
    total, before = values[end], values[:end]
    if total > 2 * max(before.max(initial=0), values[end + 1 :].max(initial=0)):
        fits = np.abs(np.cumsum(before[::-1]) - total) < 1e-11 * total
        size = int(fits.argmax()) + 1 if fits.any() else 0
        # Any spike is the sum of some run of rough values.
        if size and 1000 * _common_step(before[-size:]) < total / size:
            return slice(end - size, end + 1)
    return slice(0)


def running_totals(values: Floats, fewest: int) -> list[int]:
    """Where a value is the largest of `fewest` or more since the last such, and about their sum."""
    found, total, largest, count = [], 0.0, 0.0, 0
    for place, value in enumerate(values.tolist()):
        if count >= fewest and abs(value) >= largest and abs(value - total) < 0.002 * abs(value):
            found.append(place)
            total, largest, count = 0.0, 0.0, 0
        else:
            total, largest, count = total + value, max(largest, abs(value)), count + 1
    return found
