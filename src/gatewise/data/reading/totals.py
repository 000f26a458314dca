"""Find the subtotals in a table, and the totals and footnotes below it. Each needs evidence."""

import re
from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from heapq import nlargest
from itertools import chain, compress, takewhile
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gatewise.arrays import Flags, Floats, Ints
from gatewise.data.reading.amounts import Amounts
from gatewise.data.reading.cells import (
    TEXT,
    Row,
    as_flags,
    as_text,
    is_filled,
    kind_of,
    text_series,
)
from gatewise.data.reading.dates import distinct_texts, longer_periods
from gatewise.data.reading.header import Kinds, agreement
from gatewise.data.reading.numbers import UNITS
from gatewise.data.reading.sums import (
    LONG_BLOCK,
    SHORT_BLOCK,
    are_statistics,
    find_summaries,
    find_sums,
    merit,
)
from gatewise.data.reading.total_labels import (
    ANY_LABEL,
    AVERAGE,
    FURTHER_STATISTIC,
    KNOWN,
    MARKED_NOTE,
    ROW_COUNT,
    STATISTIC,
    SUBTOTAL,
    TOTAL_LABEL,
    are_phrases,
    is_total,
    label_column,
    label_of,
    subject,
)
from gatewise.wording import quoted

_ADDS_UP = "adds up the rows {} it or gives their mean"
_MISFIT = "is called {}, though it does not add up"
_QUANTITY = re.compile(rf"-?\d[\d.,\s]*(?:\s\D{{1,5}}|{UNITS})", re.IGNORECASE)
_MOST_LEVELS = 4
_MANY_NOTES = 100  # rows, which are too many to drop without a question
_LONG = 100_000  # rows, beyond which the first group is tried before the rest
K = TypeVar("K", int, str)


def sampled_rows(length: int, width: int) -> Ints:
    """Rows to rank columns on, fewer for more columns. The last is the likeliest total."""
    return np.r_[: length : length * max(width, 500) // 250_000 + 1, length - 1]


def best_columns(samples: dict[K, Floats], is_named: Callable[[K], bool]) -> list[K]:
    """The eight columns that can show a total best, of which two may be there for being named."""
    merits = {key: merit(values) for key, values in samples.items()}
    first = nlargest(2, filter(is_named, merits), merits.__getitem__)
    return nlargest(8, merits, lambda key: (key in first, merits[key]))


class Subtotals(NamedTuple):
    positions: Ints
    doubt: str  # for the question to the user: what the first row does. "" if there is no question
    is_certain: bool = True  # that these are all the totals, if the first is one
    name: str = "total"


class _Groups(NamedTuple):
    sizes: Ints  # how many rows each total adds up, or 0
    digits: int  # of all the figures that are right


class Summaries:
    """Finds the rows of a table that are no data, among those that `filled` marks."""

    def __init__(
        self,
        columns: list[pa.Array],
        kinds: Kinds,
        ids: Sequence[int] = (),
        titles: Sequence[str] = (),
        named: Collection[int] = (),
    ) -> None:
        self._columns, self._kinds, self._ids = columns, kinds, ids  # an id may be "Total"
        self._titles, self._named = titles, named
        self._dates = [columns[i] for i, kind in kinds.items() if kind == "date"][:1]
        self._numeric = [i for i, kind in kinds.items() if kind == "number"]
        self._numeric += [i for i, c in enumerate(columns[:20]) if i not in kinds and _has_unit(c)]
        self._labels = self._weak_labels = pd.Series([], np.empty(0, np.int64), dtype=TEXT)
        self._parsed: dict[int, Amounts] = {}

    @cached_property
    def _searched(self) -> list[int]:
        """The eight columns of numbers that can show a total best."""
        if len(self._numeric) <= 8:
            return self._numeric
        rows = sampled_rows(len(self._columns[0]), len(self._numeric))
        samples = {i: Amounts(self._columns[i].take(rows)).values for i in self._numeric}
        return best_columns(samples, lambda i: i in self._named)

    def subtotals(self, filled: Flags) -> Subtotals | None:
        """The rows that add up a group, and are labelled as totals or lack a name."""
        self._find_labels(filled)
        below = self._weakly_labelled(filled) or self._labelled(filled) or self._unlabelled(filled)
        return below or self._labelled(filled, on_top=True)

    @np.errstate(all="ignore")  # a figure may overflow
    def others(self, filled: Flags) -> Subtotals | None:
        """After `subtotals`: the rows that only their figures, or their labels, mark as totals."""
        labels, weak = (each[filled[each.index]] for each in (self._labels, self._weak_labels))
        parts = filled.copy()
        parts[labels.index] = False
        if (counts := self._counts(weak, parts)) or parts.sum() < 2 or not self._numeric:
            return counts
        if self._dates:
            found = self._longer_periods(parts) or self._day_totals(np.flatnonzero(parts))
        else:
            found = self._by_figures(parts)
        found = found or self._round_means(labels, filled) or self._odd_statistics(labels, weak)
        found = found or self._misfits(labels, parts) or self._group_ends(weak, parts)
        return found or self._lone_extreme(parts)

    @np.errstate(all="ignore")
    def below_summary(self, given: Flags, filled: Flags) -> Subtotals | None:
        """The last rows, such as `VAT`, from a summary of all above. `given` has the totals too."""
        last = np.flatnonzero(given)[2:]
        if self._dates:
            dates = as_text(self._dates[0].take(last[:-LONG_BLOCK:-1])).to_pylist()
            undated = list(takewhile(lambda cell: kind_of(cell) != "date", dates))
            last = last[len(last) - len(undated) :] if len(undated) < len(dates) else last
        if not self._numeric or len(last) < 2 or not filled[last].any():
            return None
        opening = self._opening_rows(given, filled) if label_of(self._row(last[-1])) else {}
        labels = pd.concat([self._labels, self._weak_labels]).drop_duplicates(keep=False)
        lone = [] if filled[self._labels.index].any() else last[~filled[last]][:1].tolist()
        ending = {p: self._row(p) for p in last[-20:].tolist()}
        cells = pd.Series([*chain(*map(set, ending.values()))])
        recurring = {*cells[cells.duplicated()], *self._weak_labels[self._weak_labels.duplicated()]}
        starts = {*ending, *opening, *lone, *(p for p, x in labels.items() if KNOWN.fullmatch(x))}
        for start in sorted(p for p in starts if last[0] <= p < last[-1]):
            block = last[np.searchsorted(last, start) :]
            rows = [ending.get(p) or self._row(p) for p in block[:20].tolist()]
            known = [set(filter(KNOWN.fullmatch, row)) - recurring for row in rows]
            is_apart, count = not any(self._row(start - 1)), sum(map(len, known))
            is_short = len(block) <= SHORT_BLOCK
            is_indented = label_of(rows[0]) and self._row(start - 1)[0] and not rows[0][0]
            is_marked = is_short and (is_apart or is_indented or known[0])
            is_marked = is_marked or (known[0] and count > 1)
            if not (is_marked or start in opening or start in lone) or not filled[block].any():
                continue
            body, below = filled.copy(), filled.copy()
            body[start:] = below[:start] = False
            # With other evidence, a round mean counts too.
            likely = ["mean"] if is_apart + count > 1 else []
            likely = ["mean", "max"] if start in opening else likely
            first = [*block[:4], opening[start]] if start in opening else block[:4]
            proofs = (self._groups(np.array([p]), body, likely=likely) for p in first)
            fits = (self._is_summary(p, body, True) for p in compress(block, known) if filled[p])
            if not (any(min(p.sizes[0], p.digits) > 1 for p in proofs) or sum(fits) > 1):
                continue
            ends = np.r_[block[1:][~filled[block[1:]]][:SHORT_BLOCK], block[1:][1 - SHORT_BLOCK :]]
            own = ((self._groups(np.array([p]), below), filled[p]) for p in pd.unique(ends))
            if any(min(sums.sizes[0], sums.digits) > is_kept for sums, is_kept in own):
                return None  # they are a group with its own total
            # Any other row may as well be data, in a group that has no total.
            is_shown = ~filled[block]
            is_shown[:20] |= list(map(bool, known)) | self._derived(rows, block[:20], body)
            is_shown[:20] |= [bool(FURTHER_STATISTIC.fullmatch(row[0])) for row in rows]
            may_be_data = (
                start in lone and start not in opening and not is_shown[below[block]].any()
            )
            if len(block) == len(rows) and self._are_labels_for_dates(rows):
                return Subtotals(np.flatnonzero(below), "", name="summary row")
            if may_be_data and self._is_next_group(" ".join(known[0]), body, below):
                return None
            doubt = "is in a last block that sums up or averages all the rows above"
            return Subtotals(np.flatnonzero(below), doubt, bool(is_shown.all()), "summary row")
        return None

    def _are_labels_for_dates(self, rows: list[Row]) -> bool:
        """Whether each row has a label of its own, with no digit, where others have their date."""
        dated = [i for i, kind in self._kinds.items() if kind == "date"][:1]
        labels = {row[i] for row in rows for i in dated if row[i] == label_of(row)}
        return sum(bool(re.fullmatch(r"\D+", label)) for label in labels) == len(rows)

    def _is_next_group(self, label: str, body: Flags, below: Flags) -> bool:
        """Whether full rows follow a total that names its group, or as many follow "Subtotal"."""
        if label and not (re.match(SUBTOTAL, label) and below.sum() >= body.sum()):
            return False
        full = [cells[below].all() for cells in map(is_filled, self._columns) if cells[body].all()]
        return len(full) > 2 and all(full)

    def _opening_rows(self, given: Flags, filled: Flags) -> dict[int, int]:
        """The rows from which the figures alone show a summary, each with a row that proves it."""
        rows = np.flatnonzero(given)
        numeric = [self._columns[i] for i in self._searched]
        apart = np.flatnonzero(np.diff(rows) > 1) + 1
        found = find_summaries(
            lambda i: Amounts(numeric[i]).values[rows], len(numeric), filled[rows], apart
        )
        return {int(rows[start]): int(rows[proof]) for start, proof in found.items()}

    def _derived(self, rows: list[Row], positions: Ints, body: Flags) -> Flags:
        """Which rows give a statistic of the body, or a percentage of its sum."""
        rates = pd.Series(list(map(label_of, rows))).str.extract(r"(\d+(?:[.,]\d+)?) ?%")[0]
        shares = np.array([float(rate.replace(",", ".")) / 100 for rate in rates.fillna("nan")])
        derived, parts = np.zeros(len(rows), dtype=bool), []
        for values in (self._amounts(i).values for i in self._searched):
            derived |= are_statistics(values[body], values[positions], shares)
            parts.append(values[np.r_[positions, body.argmax()]] / np.nansum(values[body]))
        # A rate that no label names is the same in every column. That of a row of data is not.
        differences = np.ptp(parts, axis=0) / np.abs(parts[0])
        return derived | ((differences[:-1] < 1e-3) & (differences[-1] > 1e-2))

    def footer(self, filled: Flags, keep_totals: bool) -> dict[int, tuple[str, str]]:
        """The position of each last row that is no data, with what it is and its label."""
        rows: dict[int, Row] = {}
        for position in np.flatnonzero(filled)[:0:-1][:_MANY_NOTES].tolist():
            row = self._row(position)
            if label_column(row, self._kinds) is None and not self._is_footnote(row, True):
                break
            rows[position] = row
        while rows:
            body = filled.copy()
            body[list(rows)] = False
            is_apart = not keep_totals and self._is_apart(min(rows), filled)
            notes = [p for p, row in rows.items() if self._is_footnote(row, is_apart)]
            totals = [p for p in reversed(rows) if p not in notes]
            several = len({label_of(rows[p]) for p in totals}) > 1
            may_drop = not keep_totals and (several or not any(map(self._may_be_name, totals)))
            if all(may_drop and self._is_summary(p, body, several) for p in totals):
                return {p: ("footnote" if p in notes else "total", label_of(rows[p])) for p in rows}
            rows.popitem()  # the highest may be data, such as a pupil called Max
        return {}

    def many_notes(self, filled: Flags) -> Subtotals | None:
        """Last rows that look like footnotes, but are so many that they may be data with gaps."""

        def is_note(position: int, is_apart: bool = True) -> bool:
            return self._is_footnote(self._row(position), is_apart)

        if not is_note(_last_row(filled)):
            return None
        rows = np.flatnonzero(filled)
        last = rows[: -_MANY_NOTES - 1 : -1]
        if len(rows) <= _MANY_NOTES or not all(map(is_note, last)):
            return None
        for cells in map(is_filled, self._columns):
            if not cells[last].any():  # a row that fills this column is above the notes
                rows = rows[np.flatnonzero(cells[rows]).max(initial=0) :]
        rows = rows[bisect_left(rows, True, 1, key=is_note) :]
        if not is_note(rows[0], is_apart=False):
            rows = rows[np.logical_or.accumulate(~filled[rows - 1])]  # from the first blank line
            if not (len(rows) and self._is_apart(rows[0], filled)):
                return None
        doubt = f"is the first of {len(rows):,} last rows that hold only words"
        return Subtotals(rows, doubt, name="footnote") if len(rows) >= _MANY_NOTES else None

    def _is_apart(self, position: int, filled: Flags) -> bool:
        """Whether a blank line is above. Among words alone, a block of fuller rows must be too."""
        if filled[position - 1] or self._kinds:
            return not filled[position - 1]
        above = np.flatnonzero(filled[:position])
        return int(np.ptp(above)) < len(above) and sum(map(bool, self._row(above[-1]))) > 1

    def _may_be_name(self, position: int) -> bool:
        return not self._dates and label_of(self._row(position)).casefold() in ("max", "min")

    def _lone_extreme(self, parts: Flags) -> Subtotals | None:
        """A last `Max` that gives the maximum, as a pupil of that name may."""
        last, body = _last_row(parts), parts.copy()
        body[last] = False
        is_last = not (self._labels.index > last).any()
        if is_last and self._may_be_name(last) and self._is_summary(last, body):
            return Subtotals(np.array([last]), "gives the figure that its label names")
        return None

    def leading_total(self, filled: Flags) -> dict[int, tuple[str, str]]:
        """Like `footer`, for a total that stands above the rows that it adds up."""
        first = int(filled.argmax())
        body, label = filled.copy(), label_of(self._row(first))
        body[first] = False
        adds_up = is_total(label) and self._is_summary(first, body)
        return {first: ("total", label)} if adds_up else {}

    def _find_labels(self, filled: Flags) -> None:
        """Set the labels that may mark a total, by their rows. Data may have the weak ones too."""
        columns, kinds, dates = self._columns[:20], self._kinds, self._dates
        for i, cells in enumerate(columns):
            pattern = r"^\D+$" if kinds.get(i) == "clock" else ANY_LABEL
            # The ends show which columns are worth searching.
            ends = map(as_text, (cells[: 2000 if dates or i in kinds else 200_000], cells[-20:]))
            if not any(pc.any(pc.match_substring_regex(end, pattern)).as_py() for end in ends):
                continue
            found = filled & as_flags(pc.match_substring_regex(cells, pattern))
            own = text_series(cells.filter(found)).set_axis(np.flatnonzero(found))
            rest, is_weak = filled & ~found, ~own.str.contains(TOTAL_LABEL)
            if dates:  # beside a date, "Total" may name a series
                is_weak |= is_filled(dates[0])[found] & (kinds.get(i) != "date")
            elif i not in kinds and len(pc.unique(cells.filter(rest))) < 0.75 * rest.sum():
                # So may a label that recurs as the others do, in rows that leave no cell empty.
                full = [is_filled(other) for other in columns]
                whole = np.all([cell[found] for cell in full if cell[rest].all()], axis=0)
                is_weak |= own.duplicated(keep=False) & whole
            is_weak &= ~own.str.contains(SUBTOTAL)
            self._labels = self._labels.combine_first(own[~is_weak]).sort_index()
            is_weak &= (i not in self._ids) | (~is_filled(dates[0])[found] if dates else False)
            self._weak_labels = self._weak_labels.combine_first(own[is_weak]).sort_index()

    def _weakly_labelled(self, filled: Flags) -> Subtotals | None:
        """Rows such as `East,Total` or `East Count`, if each gives that figure for a group."""
        weak = self._weak_labels
        if len(weak) < 2:
            return None
        totals = np.union1d(weak.index, self._labels.index)
        figures = weak[:500].str.extract(rf"(?i)\b{STATISTIC.pattern}$").dropna(axis=1, how="all")
        likely = [] if filled[totals[-1] + 1 :].any() else list(figures)
        # A long table's figures show its sums. Its other statistics must fit the first group.
        if len(filled) > _LONG and not (likely and self._first_fits(totals, filled, likely)):
            return None
        for on_top in (False,) if filled[: totals[0]].any() else (False, True):
            sizes, digits = self._groups(totals, filled, on_top, likely=likely)
            own = sizes[np.isin(totals, weak.index)]
            if digits >= 3 and own.max() > 1 and 0 < own.min() < filled.sum() - len(totals):
                return Subtotals(totals[sizes > 0], "is labelled as a summary and fits its group")
        return None

    def _labelled(self, filled: Flags, on_top: bool = False) -> Subtotals | None:
        if (labels := self._labels).empty:
            return None
        totals = np.array(labels.index, dtype=np.int64)
        sizes, digits = self._groups(totals, filled, on_top)
        is_footer = (sizes == filled.sum() - len(totals)) & labels.map(is_total).to_numpy(bool)
        found = totals[(sizes > 0) & ~is_footer]
        if not len(found) or sizes.max() < 2 or 2 * np.count_nonzero(sizes) < len(totals):
            return None
        is_sub = len(found) > 1 and sizes[~is_footer].max() < filled.sum() - len(totals)
        name = "subtotal" if is_sub else "total"
        if digits >= 3 or self._dates or labels.str.contains(SUBTOTAL).all():
            return Subtotals(found, "", name=name)
        if on_top:
            return None
        # A few small numbers add up by chance, as the stars of a review such as "Total junk" may.
        above = self._row(np.flatnonzero(filled[: found[0]])[-1])
        stands_out = (
            not are_phrases(labels[found]).all()
            or any(cell and not own for cell, own in zip(above, self._row(found[0]), strict=True))
            or (len(found) > 1 and not filled[found[-1] + 1 :].any())
        )
        doubt = f"adds up the rows above it and is called {quoted(labels[found[0]])}"
        return Subtotals(found, doubt, name=name) if digits and stands_out else None

    def _unlabelled(self, filled: Flags) -> Subtotals | None:
        """Rows with no date, or an empty cell in front, if each group ends in one that adds up."""
        last = _last_row(filled)
        for cells in self._dates or self._columns[:3]:
            if last not in self._labels.index and not _is_null(cells.slice(last, 1))[0]:
                continue
            blanks = np.flatnonzero(filled & _is_null(cells))
            totals = np.union1d(blanks, self._labels.index)
            if 2 * len(blanks) >= filled.sum() or len(totals) == len(self._labels):
                continue
            if self._first_fits(totals, filled):
                sizes, digits = self._groups(totals, filled)
                if digits and sizes.all() and sizes.max() > 1:
                    doubt = f"{_ADDS_UP.format('above')}, and leaves a cell empty that they fill"
                    return Subtotals(totals, "" if self._dates and digits >= 3 else doubt)
        return None

    def _first_fits(self, totals: Ints, filled: Flags, likely: list[str] | None = None) -> bool:
        """The first group is tried alone, so that a long table is not parsed in vain."""
        end = totals[0] + 1
        head = Summaries([column[:end] for column in self._columns], self._kinds)
        return bool(head._groups(totals[:1], filled[:end], likely=likely).sizes.all())

    def _counts(self, labels: pd.Series, parts: Flags) -> Subtotals | None:
        """Rows such as `East Count`, if each counts its group's cells, or all, in some column."""
        rows = np.array(labels.index[labels.str.contains(r"(?i)\b(?:count|anzahl)\W*$")])
        for cells in self._columns[:20] if len(rows) else ():
            counted = parts & is_filled(cells)
            counted[rows] = False
            stated = Amounts(as_text(cells.take(rows))).values
            sizes = np.diff(np.r_[0, counted.cumsum()[rows], counted.sum()])
            for own in (sizes[:-1], sizes[1:]):
                fits = (stated == own) | (stated == sizes.sum())
                if fits.all() and len(rows) > 1 and own.max() > 1:
                    return Subtotals(rows, "gives the number of rows in its group")
        return None

    def _round_means(self, labels: pd.Series, filled: Flags) -> Subtotals | None:
        """Rows such as `North Average,72`, of which one may fit by chance, if all do."""
        rows = np.array(labels.index[labels.str.contains(AVERAGE)])
        for on_top in (False, True) if len(rows) > 1 else ():
            sizes, digits = self._groups(rows, filled, on_top, likely=["mean"])
            if sizes.all() and sizes.max() > 1 and digits >= 3:
                return Subtotals(rows, "is labelled as a summary and fits its group")
        return None

    def _odd_statistics(self, labels: pd.Series, weak: pd.Series) -> Subtotals | None:
        """Rows such as `Mean` and `SD` together, which fit no rows that were tried."""
        for row, label in weak.drop_duplicates(keep=False).items():
            near = (row - 1, row + 1) if STATISTIC.fullmatch(label) else ()
            if beside := [p for p in near if is_total(labels.get(p, ""))]:
                doubt = "is labelled as a statistic, as the next is, though they do not fit"
                return Subtotals(np.sort([row, *beside]), doubt, False, "summary row")
        return None

    def _misfits(self, labels: pd.Series, parts: Flags) -> Subtotals | None:
        """Rows labelled as totals that do not add up, but might have before the table changed."""
        if labels.empty:
            return None
        # A total that is out of date still exceeds every row, unless some are negative.
        # Many texts hold a word for a total, so a longer label must stand out by more.
        is_bare = labels.map(is_total).to_numpy(bool)
        is_mean = labels.str.contains(AVERAGE).to_numpy(bool)
        (given, above, central, ratings, finer, lower), is_small = np.zeros((6, len(labels))), True
        places = parts.cumsum()[labels.index]  # how many rows of data stand above each
        starts = np.union1d(0, places[places < parts.sum()])
        beside = (np.searchsorted(starts, places) - [[1], [0]]).clip(0, len(starts) - 1)
        for i in self._searched:
            values = self._amounts(i).values
            stated, values = values[labels.index], values[parts]
            low, high, mean, spread = pd.Series(values).agg(["min", "max", "mean", "std"])
            given += ~np.isnan(stated)
            above += np.abs(stated) > np.where(is_bare, 0 if low < 0 else high, 2 * max(high, -low))
            reach = np.where(is_mean, high - low, spread / 2)
            central += np.abs(stated - mean) < reach
            ratings += (stated % 1 == 0) & (high - low <= 10)
            finer += (stated % 1 > 0) & ~(values % 1 > 0).any()
            is_small &= bool((values[: places[0]] > stated[0]).any() and not low < 0)
            lower += (stated < np.fmax.reduceat(values, starts)[beside]).all(axis=0) & (low >= 0)
        is_last = labels.index > np.flatnonzero(parts)[-1]
        is_large, at_end = 2 * above >= given, is_last | (labels.index < parts.argmax())
        # Size tells of a phrase only at an end of the table, where totals stand.
        plain = ~is_mean & (given > 0)
        if not (plain & is_large & at_end).any() or self._holds_labelled_texts():
            plain &= ~are_phrases(labels)
        # Labels are names, such as "Total Care", if half are less than some row on either side.
        names = plain & (lower == given)
        if names.sum() >= max(2, plain.sum() / 2) and not is_last[names].all():
            plain &= is_bare
        stands_out = (is_large & plain) | labels.str.fullmatch(SUBTOTAL).to_numpy(bool)
        # A last "Total" may be a rate, and an "Average" out of date. With a rating, it is a review.
        stands_out |= is_last & is_bare & (central > 0) & (ratings == 0)
        stands_out |= is_last & is_mean & (central > 0) & (finer > 0)
        titles = {subject(self._titles[i]) for i in self._numeric} - {""}
        stands_out |= labels.map(subject).isin(titles).to_numpy()
        for i, cells in enumerate(self._columns[:20]):
            own = np.array(as_text(cells.take(np.array(labels.index))))
            if i in self._kinds:
                stands_out |= (own == labels.to_numpy()) & ~labels.duplicated(keep=False).to_numpy()
            if i not in self._numeric and is_filled(cells)[parts].all():
                stands_out |= own == ""
        # If one subtotal stands out, or the last of several ends the table, all are in doubt.
        ends_table = plain.sum() > 1 and plain[-1] and not parts[labels.index[-1] :].any()
        if (ends_table and not is_small) or (stands_out & plain).any():
            stands_out |= plain
        if (found := labels[stands_out & (given > 0)]).empty:
            return None
        return Subtotals(np.array(found.index), _MISFIT.format(quoted(found.iloc[0])))

    def _holds_labelled_texts(self) -> bool:
        """Whether the rows are sentences with a class, which a total would leave empty."""
        texts = [as_text(c[:200]) for i, c in enumerate(self._columns[:20]) if i not in self._kinds]
        has_sentences = any(pc.mean(pc.count_substring(cells, " ")).as_py() >= 3 for cells in texts)
        return has_sentences and sum(len(pc.unique(cells)) > 1 for cells in texts) > 1

    def _group_ends(self, labels: pd.Series, parts: Flags) -> Subtotals | None:
        """Recurring totals that do not add up, if each exceeds its group and no row lacks one."""
        labels = labels[labels.str.contains(TOTAL_LABEL) & ~are_phrases(labels)]
        rows = np.array(labels.index)
        if len(rows) < 2 or ((on_top := parts[rows[-1] + 1 :].any()) and parts[: rows[0]].any()):
            return None
        for i in self._searched:
            amounts = self._amounts(i).values
            values = np.where(parts, amounts, np.nan)
            stated, values[rows] = amounts[rows], np.nan
            tops = np.fmax.reduceat(values, rows if on_top else np.r_[0, rows[:-1]])
            if np.isnan(tops[grand := 0 if on_top else -1]):  # it has no rows of its own
                tops[grand] = np.fmax.reduce(np.delete(stated, grand))
            if (stated > tops).any() and (stated >= tops).all():
                return Subtotals(rows, _MISFIT.format(quoted(labels.iloc[0])))
        return None

    def _by_figures(self, parts: Flags) -> Subtotals | None:
        """The rows that add up others beyond chance. They are certain if they tile the table."""
        left, in_doubt = parts.copy(), np.zeros_like(parts)
        sides: list[str] = []
        numeric = [self._columns[i] for i in self._searched]
        # A subtotal hides the totals that span it.
        while len(rows := np.flatnonzero(left)) > 1 and len(sides) < _MOST_LEVELS:
            places, on_top, unsure = find_sums(
                lambda i: Amounts(numeric[i]).values[rows], len(numeric), len(rows)
            )
            found: Ints = rows[places]
            ids = (self._row(found[0])[i] for i in self._ids)
            if not len(found) or any(re.match(TOTAL_LABEL, cell) for cell in ids):
                break
            if len(alike := self._named_like(found[0], left, on_top)) > 1:
                found, unsure = alike, rows < alike[0] if on_top else rows > alike[-1]
            left[found] = False
            in_doubt[rows[unsure]] = True
            sides.append("below" if on_top else "above")
        if not sides:
            return None
        found, is_certain = np.flatnonzero(parts & ~left), not (in_doubt & left).any()
        return Subtotals(found, _ADDS_UP.format(sides[0]), is_certain)

    def _named_like(self, total: int, parts: Flags, on_top: bool) -> Ints:
        """The rows that share a word with a total, if all add up, though within chance."""
        for i, cell in enumerate(self._row(total)[:3]):
            for word in cell.split()[:3] if i not in self._kinds else ():
                alike = np.flatnonzero(
                    parts & as_flags(pc.match_substring(as_text(self._columns[i]), word))
                )
                if (
                    2 < 2 * len(alike) < parts.sum()
                    and self._groups(alike, parts, on_top).sizes.all()
                ):
                    return alike
        return np.array([total])

    def _longer_periods(self, filled: Flags) -> Subtotals | None:
        """Rows with a quarter, a year or a word among the dates, if each adds up its own dates."""
        first = pc.unique(self._dates[0][:20_000].filter(filled[:20_000]))[:70]
        if _other_than_dates(first).sum() < 2:
            return None
        distinct, places = distinct_texts(as_text(self._dates[0]))
        if len(distinct) > 20_000:  # a log with bad cells, which is refused sooner than searched
            return None
        rows = np.flatnonzero(filled)
        is_other, every = _other_than_dates(distinct)[places[rows]], np.ones(len(rows), bool)
        names = [i for i in range(len(self._columns[:20])) if i not in self._kinds]
        for ids in (names, [], *([i] for i in self._numeric[:2])):
            series = _numbered([self._columns[i].take(rows) for i in ids]) if ids else 0 * rows
            order = np.argsort(series, kind="stable")
            table, totals = self._take(rows[order]), np.flatnonzero(is_other[order])
            for on_top in (False, True):
                sizes, digits = table._groups(totals, every, on_top, series[order])
                if sizes.all() and sizes.max() > 1:
                    doubt = "" if digits >= 3 else "adds up the dates beside it"
                    return Subtotals(np.sort(rows[order[totals]]), doubt)
        return None

    def _day_totals(self, rows: Ints) -> Subtotals | None:
        """The last or the first row of each day in each series, if most are their day's sum."""
        if len(rows) > 20_000 and not self._day_totals(rows[:20_000]):
            return None
        dates = pc.replace_substring_regex(as_text(self._dates[0].take(rows)), r"[ T]\d\d?:.*", "")
        days = _numbered([dates, *(self._columns[i].take(rows) for i in self._ids)])
        for i in self._searched if 2 * days.max() < len(rows) else ():
            values = np.nan_to_num(Amounts(cells := self._columns[i].take(rows)).values)
            for ends in map(pd.Series(range(len(rows))).groupby(days).agg, ("last", "first")):
                fits = np.isclose(2 * values[ends], np.bincount(days, values), rtol=0.002)
                shown = ends.to_numpy()[fits & (np.bincount(days, values != 0) > 2)]
                if 2 * len(shown) > len(ends) and _count_digits(cells.take(shown)) >= 3:
                    doubt = "adds up the other rows of its day"
                    return Subtotals(np.sort(rows[ends[fits]]), doubt, fits.all())
        return None

    def trailer(self, filled: Flags) -> Subtotals | None:
        """A last row that counts the rows, as `TRL,96` does, with or without headers and itself."""
        rows = np.flatnonzero(filled)
        if len(rows) < 4:
            return None
        above, row = map(self._row, rows[-2:])
        counts = [
            i
            for i, cell in enumerate(row[:4])
            if cell.isdecimal() and len(cell) < 20 and -1 <= int(cell) - len(rows) <= 2
        ]
        # In a short table, any small number may be the count.
        if not counts or kind_of(row[0]) != "word" or not (row[0].isupper() or len(rows) > 10):
            return None
        if above[counts[0]].lstrip("0") == str(int(row[counts[0]]) - 1):  # it numbers the rows
            return None
        trailer = Subtotals(rows[-1:], "gives the number of rows", name="trailer record")
        is_code = row[0].isupper() and not above[0].isupper()
        is_short = sum(map(bool, row)) < sum(map(bool, above))
        if agreement(row, self._kinds)[1] and (is_short or 0 in self._kinds):
            return trailer._replace(doubt="")
        others = Amounts(self._columns[counts[0]].take(rows[-500:-1])).values
        return trailer if is_code or is_short or not (2 * others >= len(rows)).any() else None

    def _groups(
        self,
        totals: Ints,
        filled: Flags,
        on_top: bool = False,
        series: Ints | None = None,
        likely: list[str] | None = None,
    ) -> _Groups:
        """What the `totals` add up, each within its `series`. `likely` figures may be round."""
        parts = filled.copy()
        parts[totals] = False
        sizes, digits = np.zeros(len(totals), dtype=np.int64), 0
        likely = ["mean"] if likely is None and self._dates else likely
        # What is no total of the rows since the last total may be one of the next level up.
        for _ in range(_MOST_LEVELS):
            level = np.flatnonzero(sizes == 0)
            nearest = np.searchsorted(totals[level], np.arange(len(parts))) - on_top
            blocks = np.where(parts, nearest % (len(level) + 1), -1)
            if series is not None:
                blocks[np.append(series[totals[level]], -1)[blocks] != series] = len(level)
            given, right = np.zeros((2, len(level)), dtype=np.int64)
            for i in self._searched:
                add_up = self._amounts(i).add_up
                is_given, is_right = add_up(totals[level], blocks, bool(likely), likely or ["mean"])
                given, right = given + is_given, right + is_right
                digits += _count_digits(self._columns[i].take(totals[level[is_right]]))
            adds_up = (right > 0) & (2 * right >= given)
            sizes[level] = np.bincount(blocks[parts], minlength=len(level) + 1)[:-1] * adds_up
            if adds_up.all() or not adds_up.any():
                break
        return _Groups(sizes, digits)

    def _is_footnote(self, row: Row, is_apart: bool) -> bool:
        """Whether a row has no value, and its words stand where values do or below a blank line."""
        values, words = agreement(row, self._kinds)
        line, length = "\t".join(row).rstrip(), len(self._columns[0])
        if len(row) > 1 and (count := ROW_COUNT.fullmatch(line)):
            return is_apart or bool(self._kinds) or length - int(count[1] or count[2]) in range(5)
        if is_apart and self._kinds and (words or not values) and MARKED_NOTE.fullmatch(line):
            # A mark is no evidence if the rows of data begin with one too.
            is_usual = MARKED_NOTE.fullmatch(f"{self._row(0)[0]}\t{row[1]}")
            return not (is_usual and (values or not words))
        if values or len(row) < 2 or not (self._kinds or is_apart) or not label_of(row):
            return False
        if sum(map(bool, row)) == 1:
            is_rule = not label_of(row).strip("-=+_")
            return is_apart or is_rule or bool(words and (row[0] or is_total(label_of(row))))
        return bool(self._dates) and (words > 1 or (is_apart and words > 0))

    def _is_summary(self, position: int, body: Flags, among_others: bool = False) -> bool:
        row = self._row(position)
        if (label := label_column(row, self._kinds)) is None:
            return False
        statistic = STATISTIC.fullmatch(row[label])
        if self._dates and (statistic or is_total(row[label])):  # every row of data has a date
            return True
        # A label that other rows carry too names a series, such as a region called "Total".
        others = self._columns[label].filter(body)
        if len(others) < 2 or pc.any(pc.equal(others, row[label])).as_py():
            return False
        given = [
            i
            for i, cell in enumerate(row)
            if kind_of(cell) == "number" or (i in self._numeric and cell[:1].isdecimal())
        ][:20]
        likely = among_others or (not statistic and (label in self._kinds or len(given) > 2))
        other = [str(statistic.lastgroup) if statistic else "mean"]
        total, blocks = np.array([position]), np.where(body, 0, -1)
        fits = [self._amounts(i).add_up(total, blocks, likely, other) for i in given]
        return bool(2 * sum(right for _, right in fits) >= sum(stated for stated, _ in fits) > 0)

    def _take(self, rows: Ints) -> "Summaries":
        return Summaries([cells.take(rows) for cells in self._columns], self._kinds)

    def _row(self, position: int) -> Row:
        return [as_text(cells.slice(position, 1))[0].as_py() for cells in self._columns]

    def _amounts(self, column: int) -> Amounts:
        if column not in self._parsed:
            self._parsed[column] = Amounts(self._columns[column])
        return self._parsed[column]


def _last_row(filled: Flags) -> int:
    return len(filled) - 1 - int(filled[::-1].argmax())


def _is_null(cells: pa.Array) -> Flags:
    """Which cells are empty, or say NULL as the totals of SQL's ROLLUP do."""
    if not pa.types.is_large_string(cells.type):
        return ~is_filled(cells)
    return as_flags(pc.is_in(cells, pa.array([None, "", "NULL", "null", r"\N"], cells.type)))


def _numbered(columns: list[pa.Array]) -> Ints:
    """A number for each row, which equal rows share."""
    keys = pd.DataFrame(dict(enumerate(text_series(as_text(cells)) for cells in columns)))
    return np.array(keys.groupby(list(keys), dropna=False).ngroup())


def _other_than_dates(distinct: pa.Array) -> Flags:
    texts = as_text(distinct).to_pylist()
    return longer_periods(texts) | np.array([kind_of(text) != "date" for text in texts], bool)


def _has_unit(cells: pa.Array) -> bool:
    head = as_text(cells[:20]).to_pylist()
    return 2 * sum(bool(_QUANTITY.fullmatch(cell[:48])) for cell in head) > len(head)


def _count_digits(cells: pa.Array) -> int:
    digits = pc.replace_substring_regex(as_text(cells), r"^[^1-9]+|[.,]0+$|\D", "")
    return pc.sum(pc.utf8_length(digits)).as_py() or 0
