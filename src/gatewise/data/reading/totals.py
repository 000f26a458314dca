"""Find the subtotals in a table, and the totals and footnotes below it. Each needs evidence."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gatewise.arrays import Flags, Ints
from gatewise.data.reading import numbers
from gatewise.data.reading.cells import TEXT, Row, as_flags, kind_of, text_series
from gatewise.data.reading.dates import distinct_texts
from gatewise.data.reading.header import Kinds
from gatewise.wording import quoted

_TOTAL = (
    r"(?:(?:grand|sub|sous|zwischen|gesamt)[ -]?)?(?:totals?|totale|totaal|sum|summe|gesamt"
    r"|ergebnis|average|mean|avg|合计|总计|小计|合計|小計|平均|итого)"
)
# A subtotal may name its group, as "North Total" and "Total for May" do.
TOTAL_LABEL = rf"(?i)^(?:.{{1,30}} {_TOTAL}\W*|{_TOTAL}(?:[ :.(].{{0,30}})?)$"
_SUB = r"(?i)(?:sub|sous|zwischen)[ -]?(?:total|summe)|小[计計]"
# A sentence may hold such a word too. An average that equals a sum is chance.
_PHRASE = re.compile(rf"^(?i:{_TOTAL}) (?!for )[a-z]|(?i:\b(?:average|mean|avg)\b)")
_MOST_LEVELS = 4


def is_total(label: str) -> bool:
    return bool(re.fullmatch(rf"{_TOTAL}\W*", label, re.IGNORECASE))


class Subtotals(NamedTuple):
    positions: Ints
    doubt: str  # what else sets the rows apart, if their sums and labels prove too little


class Summaries:
    """Finds the rows of a table that are no data. In each method, `filled` marks its rows."""

    def __init__(self, columns: list[pa.Array], kinds: Kinds) -> None:
        self._columns, self._kinds = columns, kinds
        self._is_dated = "date" in kinds.values()
        self._parsed: dict[int, _Amounts] = {}

    def subtotals(self, filled: Flags) -> Subtotals | None:
        """The rows that add up a group, and are labelled as totals or lack a name."""
        labels = _total_labels(self._columns, filled, self._kinds)
        return self._labelled(labels, filled) or self._unlabelled(labels, filled)

    def footer(self, filled: Flags, keep_totals: bool) -> dict[int, tuple[str, str]]:
        """The position of each last row that is no data, with what it is and its label."""
        labelled: dict[int, tuple[Row, int]] = {}
        for position in np.flatnonzero(filled)[:0:-1][:20].tolist():
            row = self._row(position)
            if (column := _label_column(row, self._kinds)) is None:
                break
            labelled[position] = row, column
        body = filled.copy()
        body[list(labelled)] = False
        found = {}
        for position, (row, column) in labelled.items():
            if column in self._kinds and sum(map(bool, row)) == 1:
                found[position] = "footnote", row[column]
            elif not keep_totals and self._is_summary(row, position, column, body):
                found[position] = "total", row[column]
            else:
                break
        return found

    def _labelled(self, labels: pd.Series, filled: Flags) -> Subtotals | None:
        if labels.empty:
            return None
        totals = np.array(labels.index, dtype=np.int64)
        sizes, digits = self._group_sizes(totals, filled)
        is_footer = (sizes == filled.sum() - len(totals)) & labels.map(is_total).to_numpy(bool)
        found = totals[(sizes > 0) & ~is_footer]
        if not len(found) or sizes.max() < 2 or 2 * np.count_nonzero(sizes) < len(totals):
            return None
        if digits >= 3 or self._is_dated or labels.str.contains(_SUB).all():
            return Subtotals(found, "")
        # A few small numbers add up by chance, as the stars of a review such as "Total junk" may.
        above = self._row(np.flatnonzero(filled[: found[0]])[-1])
        stands_out = (
            not all(map(_PHRASE.search, labels[found]))
            or any(cell and not own for cell, own in zip(above, self._row(found[0]), strict=True))
            or (len(found) > 1 and not filled[found[-1] + 1 :].any())
        )
        doubt = f"is called {quoted(labels[found[0]])}"
        return Subtotals(found, doubt) if digits and stands_out else None

    def _unlabelled(self, labels: pd.Series, filled: Flags) -> Subtotals | None:
        """Rows with one of their first cells empty, if each group ends in one that adds up."""
        for cells in () if self._is_dated else self._columns[:3]:
            blanks = np.flatnonzero(filled & ~as_flags(pc.not_equal(cells, "")))
            if 2 * len(blanks) >= filled.sum():
                continue
            totals = np.union1d(blanks, labels.index)
            if len(totals) == len(labels) or filled[totals[-1] + 1 :].any():
                continue
            # The first group is tried alone, so that a long table with gaps is not parsed.
            end = totals[0] + 1
            head = Summaries([column[:end] for column in self._columns], self._kinds)
            if head._group_sizes(totals[:1], filled[:end])[0].all():
                sizes, digits = self._group_sizes(totals, filled)
                if digits and sizes.all() and sizes.max() > 1:
                    return Subtotals(totals, "leaves a cell empty that they fill")
        return None

    def _group_sizes(self, totals: Ints, filled: Flags) -> tuple[Ints, int]:
        """How many rows each total adds up, or 0; and the digits of all the sums that are right."""
        parts = filled.copy()
        parts[totals] = False
        numeric = [i for i, kind in self._kinds.items() if kind == "number"][:8]
        sizes, digits = np.zeros(len(totals), dtype=np.int64), 0
        # What is no total of the rows since the last total may be one of the next level up.
        for _ in range(_MOST_LEVELS):
            level = np.flatnonzero(sizes == 0)
            blocks = np.where(parts, np.searchsorted(totals[level], np.arange(len(parts))), -1)
            given, right = np.zeros((2, len(level)), dtype=np.int64)
            for i in numeric:
                is_given, is_right = self._amounts(i).add_up(totals[level], blocks, self._is_dated)
                given, right = given + is_given, right + is_right
                digits += _count_digits(self._columns[i].take(totals[level[is_right]]))
            adds_up = (right > 0) & (2 * right >= given)
            sizes[level] = np.bincount(blocks[parts], minlength=len(level) + 1)[:-1] * adds_up
            if adds_up.all() or not adds_up.any():
                break
        return sizes, digits

    def _is_summary(self, row: Row, position: int, label: int, body: Flags) -> bool:
        if is_total(row[label]) and self._is_dated:  # every row of data has a date
            return True
        # A label that other rows carry too names a series, such as a region called "Total".
        others = self._columns[label].filter(body)
        if len(others) < 2 or pc.any(pc.equal(others, row[label])).as_py():
            return False
        given = [i for i, cell in enumerate(row) if kind_of(cell) == "number"][:20]
        # One mean proves little: "Average" is also a review, and 3 its rating.
        means_count = label in self._kinds or len(given) > 2
        total, blocks = np.array([position]), np.where(body, 0, -1)
        matches = [self._amounts(i).add_up(total, blocks, means_count)[1].item() for i in given]
        return 2 * sum(matches) >= len(given) > 0

    def _row(self, position: int) -> Row:
        return [cells[position].as_py() or "" for cells in self._columns[:200]]

    def _amounts(self, column: int) -> "_Amounts":
        if column not in self._parsed:
            self._parsed[column] = _Amounts(self._columns[column])
        return self._parsed[column]


class _Amounts:
    """A column's numbers by each decimal mark, as the mark is not yet known."""

    def __init__(self, cells: pa.Array) -> None:
        texts, self._places = distinct_texts(cells)
        self._texts = numbers.simplify(texts)
        marks = {".": "point", ",": "comma"}
        self._values = {sign: numbers.to_floats(self._texts, mark) for sign, mark in marks.items()}

    def add_up(self, totals: Ints, blocks: Ints, or_mean: bool) -> tuple[Flags, Flags]:
        """Whether each total is a number, and whether it is its block's sum, within rounding.

        Args:
            blocks: For each cell, the index in `totals` of the total that counts it, or -1.
        """
        texts = self._texts.take(self._places[totals])
        given, right = np.zeros((2, len(totals)), dtype=bool)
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
            is_mean = np.abs(sums / np.maximum(counts, 1) - stated) <= slack
            given |= ~np.isnan(stated)
            right |= (counts > 0) & (is_sum | (is_mean & or_mean))
        return given, right


def _total_labels(columns: list[pa.Array], filled: Flags, kinds: Kinds) -> pd.Series:
    """The labels that may mark a total and name no series, by the position of their rows."""
    dates = [columns[i] for i, kind in kinds.items() if kind == "date"][:1]
    labels = pd.Series([], np.empty(0, np.int64), dtype=TEXT)
    for i, cells in enumerate(columns[:20]):
        # The ends show which columns are worth searching.
        ends = cells[: 2000 if dates or i in kinds else 200_000], cells[-20:]
        if not any(pc.any(pc.match_substring_regex(end, TOTAL_LABEL)).as_py() for end in ends):
            continue
        found = filled & as_flags(pc.match_substring_regex(cells, TOTAL_LABEL))
        if dates and i not in kinds:  # beside a date, "Total" names a series
            found &= ~as_flags(pc.not_equal(dates[0], ""))
        own = text_series(cells.filter(found)).set_axis(np.flatnonzero(found))
        if not dates and i not in kinds and _repeats(cells.filter(filled & ~found)):
            # So does a label that recurs as the others do, in rows that leave no cell empty.
            full = [as_flags(pc.not_equal(other, "")) for other in columns[:20]]
            whole = np.all([cell[found] for cell in full if cell[filled & ~found].all()], axis=0)
            own = own[~(own.duplicated(keep=False) & ~own.str.contains(_SUB) & whole)]
        labels = labels.combine_first(own)
    return labels.sort_index()


def _repeats(cells: pa.Array) -> bool:
    return bool(len(pc.unique(cells)) < 0.75 * len(cells))


def _count_digits(cells: pa.Array) -> int:
    digits = pc.replace_substring_regex(cells, r"^[^1-9]+|[.,]0+$|\D", "")
    return pc.sum(pc.utf8_length(digits)).as_py() or 0


def _label_column(row: Row, kinds: Kinds) -> int | None:
    """The column of a word that may label a total or a footnote."""
    if len(row) < 2 or any(kind_of(row[i]) == "date" for i in kinds if i < len(row)):
        return None
    words = [i for i, cell in enumerate(row) if kind_of(cell) == "word"]
    misplaced = words[:1] == [0] and (kinds.get(0) == "date" or (0 in kinds and not any(row[1:])))
    return next((i for i in words if is_total(row[i])), 0 if misplaced else None)
