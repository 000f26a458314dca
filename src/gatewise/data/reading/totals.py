"""Find the subtotals in a table, and the totals and footnotes below it. Each needs evidence."""

import re
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gatewise.arrays import Flags, Floats, Ints
from gatewise.data.reading import numbers
from gatewise.data.reading.cells import TEXT, Row, as_flags, kind_of, text_series
from gatewise.data.reading.dates import distinct_texts
from gatewise.data.reading.header import Kinds, agreement
from gatewise.wording import quoted

_TOTAL = (
    r"(?:(?:grand|sub|sous|zwischen|gesamt)[ -]?)?(?:totals?|totale|totaal|sum|summe|gesamt"
    r"|ergebnis|eindtotaal|totalt|summ?a|somme|razem|celkem|yhteensä|összesen|toplam|итого?|всего"
    r"|average|mean|avg|合计|总计|小计|合計|総計|小計|平均|합계|총계)"
)
# A subtotal may name its group, as "North Total" and "Total for May" do.
TOTAL_LABEL = rf"(?i)^(?:.{{1,30}} {_TOTAL}\W*|{_TOTAL}(?:[ :.(].{{0,30}})?)$"
_SUB = r"(?i)(?:sub|sous|zwischen)[ -]?(?:total|summe)|小[计計]"
# Labels that say little for a sum: a phrase such as "Total junk", or one that names an average.
_PHRASE = re.compile(rf"^(?i:{_TOTAL}) (?!for )[a-z]|(?i:\b(?:average|mean|avg)\b)")
# Other labels of a summary, under pandas' name for the figure. Any of them may be a sum too.
_STATISTIC = re.compile(
    r"(?:(?P<min>min(?:imum)?)|(?P<max>max(?:imum)?)|(?P<median>median)|(?P<count>count|anzahl)"
    r"|(?P<std>sd|std|st(?:d|andard)?\W*dev(?:iation)?)|(?P<mean>all|mittelwert|moyenne))\W*",
    re.IGNORECASE,
)
_MOST_LEVELS = 4
_LONGEST_PIVOT = 10_000


def is_total(label: str) -> bool:
    return bool(re.fullmatch(rf"{_TOTAL}\W*", label, re.IGNORECASE))


class Subtotals(NamedTuple):
    positions: Ints
    doubt: str  # for the question to the user: what a row adds up. "" if there is no need to ask


class Summaries:
    """Finds the rows of a table that are no data, among those that `filled` marks."""

    def __init__(self, columns: list[pa.Array], kinds: Kinds) -> None:
        self._columns, self._kinds = columns, kinds
        self._dates = [columns[i] for i, kind in kinds.items() if kind == "date"][:1]
        self._parsed: dict[int, _Amounts] = {}

    def subtotals(self, filled: Flags) -> Subtotals | None:
        """The rows that add up a group, and are labelled as totals or lack a name."""
        labels = _total_labels(self._columns, filled, self._kinds, self._dates)
        below = self._labelled(labels, filled) or self._unlabelled(labels, filled)
        return below or self._labelled(labels, filled, on_top=True) or self._heads(labels, filled)

    def footer(self, filled: Flags, keep_totals: bool) -> dict[int, tuple[str, str]]:
        """The position of each last row that is no data, with what it is and its label."""
        last = np.flatnonzero(filled)[:0:-1][:20].tolist()
        rows = dict(
            takewhile(lambda pair: self._may_end(pair[1]), ((p, self._row(p)) for p in last))
        )
        while rows:
            body = filled.copy()
            body[list(rows)] = False
            is_apart = not (keep_totals or filled[min(rows) - 1])
            notes = [p for p, row in rows.items() if self._is_footnote(row, is_apart)]
            totals = [p for p in reversed(rows) if p not in notes]
            several = len({_label(rows[p]) for p in totals}) > 1
            if all(not keep_totals and self._is_summary(p, body, several) for p in totals):
                return {p: ("footnote" if p in notes else "total", _label(rows[p])) for p in rows}
            rows.popitem()  # the highest may be data, such as a pupil called Max
        return {}

    def leading_total(self, filled: Flags) -> dict[int, tuple[str, str]]:
        """Like `footer`, for a total that stands above the rows that it adds up."""
        first = int(filled.argmax())
        body, label = filled.copy(), _label(self._row(first))
        body[first] = False
        return (
            {first: ("total", label)} if is_total(label) and self._is_summary(first, body) else {}
        )

    def _labelled(self, labels: pd.Series, filled: Flags, on_top: bool = False) -> Subtotals | None:
        if labels.empty:
            return None
        totals = np.array(labels.index, dtype=np.int64)
        sizes, digits = self._group_sizes(totals, filled, on_top)
        is_footer = (sizes == filled.sum() - len(totals)) & labels.map(is_total).to_numpy(bool)
        found = totals[(sizes > 0) & ~is_footer]
        if not len(found) or sizes.max() < 2 or 2 * np.count_nonzero(sizes) < len(totals):
            return None
        if digits >= 3 or self._dates or labels.str.contains(_SUB).all():
            return Subtotals(found, "")
        if on_top:
            return None
        # A few small numbers add up by chance, as the stars of a review such as "Total junk" may.
        above = self._row(np.flatnonzero(filled[: found[0]])[-1])
        stands_out = (
            not all(map(_PHRASE.search, labels[found]))
            or any(cell and not own for cell, own in zip(above, self._row(found[0]), strict=True))
            or (len(found) > 1 and not filled[found[-1] + 1 :].any())
        )
        doubt = f"the rows above it and is called {quoted(labels[found[0]])}"
        return Subtotals(found, doubt) if digits and stands_out else None

    def _unlabelled(self, labels: pd.Series, filled: Flags) -> Subtotals | None:
        """Rows with no date, or an empty cell in front, if each group ends in one that adds up."""
        for cells in self._dates or self._columns[:3]:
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
                    doubt = "the rows above it and leaves a cell empty that they fill"
                    return Subtotals(totals, "" if self._dates and digits >= 3 else doubt)
        return None

    def _heads(self, labels: pd.Series, filled: Flags) -> Subtotals | None:
        """The first rows of a compact pivot table's groups, which each add up the rows below."""
        numeric = [i for i, kind in self._kinds.items() if kind == "number"]
        if self._dates or not numeric or 0 in self._kinds or filled.sum() > _LONGEST_PIVOT:
            return None
        filled = filled.copy()
        filled[labels.index] = False
        rows = np.flatnonzero(filled)
        for values in self._amounts(numeric[-1]).at(rows):
            heads = rows[_heads_of_groups(values)]
            if 1 < len(heads) < len(rows) / 2:
                sizes, digits = self._group_sizes(heads, filled, on_top=True)
                if sizes.all() and digits >= 2 * len(heads):
                    return Subtotals(heads, "the rows below it, as each group's first row does")
        return None

    def _group_sizes(self, totals: Ints, filled: Flags, on_top: bool = False) -> tuple[Ints, int]:
        """How many rows each total adds up, or 0; and the digits of all the sums that are right."""
        parts = filled.copy()
        parts[totals] = False
        numeric = [i for i, kind in self._kinds.items() if kind == "number"][:8]
        sizes, digits = np.zeros(len(totals), dtype=np.int64), 0
        is_dated = bool(self._dates)
        # What is no total of the rows since the last total may be one of the next level up.
        for _ in range(_MOST_LEVELS):
            level = np.flatnonzero(sizes == 0)
            nearest = np.searchsorted(totals[level], np.arange(len(parts))) - on_top
            blocks = np.where(parts, nearest % (len(level) + 1), -1)
            given, right = np.zeros((2, len(level)), dtype=np.int64)
            for i in numeric:
                is_given, is_right = self._amounts(i).add_up(totals[level], blocks, is_dated)
                given, right = given + is_given, right + is_right
                digits += _count_digits(self._columns[i].take(totals[level[is_right]]))
            adds_up = (right > 0) & (2 * right >= given)
            sizes[level] = np.bincount(blocks[parts], minlength=len(level) + 1)[:-1] * adds_up
            if adds_up.all() or not adds_up.any():
                break
        return sizes, digits

    def _may_end(self, row: Row) -> bool:
        return self._is_footnote(row, is_apart=True) or _label_column(row, self._kinds) is not None

    def _is_footnote(self, row: Row, is_apart: bool) -> bool:
        """Whether a row has no value, and its words stand where values do or below a blank line."""
        values, words = agreement(row, self._kinds)
        if values or len(row) < 2 or not self._kinds or not _label(row):
            return False
        if sum(map(bool, row)) == 1:
            is_rule = not _label(row).strip("-=+_")
            return is_apart or is_rule or bool(words and (row[0] or is_total(_label(row))))
        return bool(self._dates) and (words > 1 or (is_apart and words > 0))

    def _is_summary(self, position: int, body: Flags, among_others: bool = False) -> bool:
        row = self._row(position)
        if (label := _label_column(row, self._kinds)) is None:
            return False
        statistic = _STATISTIC.fullmatch(row[label])
        if self._dates and (statistic or is_total(row[label])):  # every row of data has a date
            return True
        # A label that other rows carry too names a series, such as a region called "Total".
        others = self._columns[label].filter(body)
        if len(others) < 2 or pc.any(pc.equal(others, row[label])).as_py():
            return False
        given = [i for i, cell in enumerate(row) if kind_of(cell) == "number"][:20]
        likely = among_others or (not statistic and (label in self._kinds or len(given) > 2))
        other = str(statistic.lastgroup) if statistic else "mean"
        total, blocks = np.array([position]), np.where(body, 0, -1)
        matches = [self._amounts(i).add_up(total, blocks, likely, other)[1].item() for i in given]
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

    def at(self, rows: Ints) -> list[Floats]:
        return [distinct[self._places[rows]] for distinct in self._values.values()]

    def add_up(
        self, totals: Ints, blocks: Ints, likely: bool, other: str = "mean"
    ) -> tuple[Flags, Flags]:
        """Whether each total is a number, and whether it is its block's sum, within rounding.

        Args:
            blocks: For each cell, the index in `totals` of the total that counts it, or -1.
            likely: Whether there is other evidence of totals, so that a round `other` counts too.
            other: A statistic that may stand in place of the sum.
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
            groups = pd.Series(values[parts]).groupby(blocks[parts])
            is_other = np.abs(groups.agg(other).reindex(range(len(totals))) - stated) <= slack
            # A round figure fits by chance: "Average" is also a review, and 3 its rating.
            if not likely:
                is_other &= groups.std().reindex(range(len(totals))) > 50 * slack
            given |= ~np.isnan(stated)
            right |= (counts > 0) & (is_sum | np.array(is_other))
        return given, right


def _heads_of_groups(values: Floats) -> list[int]:
    """Where each group starts, if the values split into groups that each begin with their sum."""
    heads, head = [], 0
    while head < len(values):
        misses = np.abs(values[head + 1 :].cumsum() - values[head])
        if not (misses <= 0.01 * abs(values[head])).any():
            return []
        heads.append(head)
        head += int(np.nanargmin(misses)) + 2
    return heads


def _total_labels(
    columns: list[pa.Array], filled: Flags, kinds: Kinds, dates: list[pa.Array]
) -> pd.Series:
    """The labels that may mark a total and name no series, by the position of their rows."""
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


def _label(row: Row) -> str:
    return next((cell for cell in row if kind_of(cell) == "word"), "")


def _label_column(row: Row, kinds: Kinds) -> int | None:
    """The column of a word that may label a total."""
    if len(row) < 2 or any(kind_of(row[i]) == "date" for i in kinds if i < len(row)):
        return None
    words = [i for i, cell in enumerate(row) if kind_of(cell) == "word"]
    known = (i for i in words if is_total(row[i]) or _STATISTIC.fullmatch(row[i]))
    return next(known, words[0] if words and kinds.get(words[0]) == "date" else None)
