"""Find the subtotals in a table, and the totals and footnotes below it. Each needs evidence."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gatewise.arrays import Flags, Ints
from gatewise.data.reading import numbers
from gatewise.data.reading.cells import Row, as_flags, kind_of
from gatewise.data.reading.dates import distinct_texts
from gatewise.data.reading.header import Kinds

_TOTAL = (
    r"(?:(?:grand|sub|sous|zwischen|gesamt)[ -]?)?(?:totals?|totale|totaal|sum|summe|gesamt"
    r"|ergebnis|average|mean|avg|合计|总计|小计|合計|小計|平均|итого)"
)
# A subtotal may name its group, as "North Total" and "Total for May" do.
TOTAL_LABEL = rf"(?i)^(?:.{{1,30}} {_TOTAL}\W*|{_TOTAL}(?:[ :.(].{{0,30}})?)$"


def is_total(label: str) -> bool:
    return bool(re.fullmatch(rf"{_TOTAL}\W*", label, re.IGNORECASE))


def find_subtotals(columns: list[pa.Array], filled: Flags, kinds: Kinds) -> Ints:
    """The positions of the rows labelled as subtotals, if each adds up the rows since the last."""
    labelled = np.zeros_like(filled)
    dates = [i for i, kind in kinds.items() if kind == "date"][:1]
    for i, cells in enumerate(columns[:20]):
        # The ends show which columns are worth searching.
        ends = (pc.match_substring_regex(end, TOTAL_LABEL) for end in (cells[:2000], cells[-20:]))
        if any(pc.any(end).as_py() for end in ends):
            found = as_flags(pc.match_substring_regex(cells, TOTAL_LABEL))
            if dates and i not in kinds:  # beside a date, "Total" names a series
                found &= ~as_flags(pc.not_equal(columns[dates[0]], ""))
            labelled |= found & filled
    if not labelled.any():
        return np.flatnonzero(labelled)
    blocks = np.where(filled & ~labelled, np.cumsum(labelled), -1)
    totals = np.flatnonzero(labelled)
    sizes = np.bincount(blocks[blocks >= 0], minlength=len(totals) + 1)
    # A total that follows a total is a grand total. One that adds up alone may do so by chance.
    has_parts = sizes[:-1] > 0
    if has_parts.sum() < 2 or sizes.max() < 2:
        return totals[:0]
    proven = np.zeros_like(has_parts)
    for i in [i for i, kind in kinds.items() if kind == "number"][:20]:
        given, right = _add_up(columns[i], totals, blocks, or_mean=bool(dates))
        if (given & ~right & has_parts).any():
            return totals[:0]
        proven |= right
    return totals[has_parts] if proven[has_parts].all() else totals[:0]


def find_footer(
    columns: list[pa.Array], filled: Flags, kinds: Kinds, keep_totals: bool
) -> dict[int, tuple[str, str]]:
    """The position of each last row that is no data, with what it is and its label."""
    labelled: dict[int, tuple[Row, int]] = {}
    for position in np.flatnonzero(filled)[:0:-1][:20].tolist():
        row = [cells[position].as_py() or "" for cells in columns[:200]]
        if (column := _label_column(row, kinds)) is None:
            break
        labelled[position] = row, column
    body = filled.copy()
    body[list(labelled)] = False
    found = {}
    for position, (row, column) in labelled.items():
        if column in kinds and sum(map(bool, row)) == 1:
            found[position] = "footnote", row[column]
        elif not keep_totals and _is_summary(row, position, column, columns, body, kinds):
            found[position] = "total", row[column]
        else:
            break
    return found


def _label_column(row: Row, kinds: Kinds) -> int | None:
    """The column of a word that may label a total or a footnote."""
    if len(row) < 2 or any(kind_of(row[i]) == "date" for i in kinds if i < len(row)):
        return None
    words = [i for i, cell in enumerate(row) if kind_of(cell) == "word"]
    misplaced = words[:1] == [0] and (kinds.get(0) == "date" or (0 in kinds and not any(row[1:])))
    return next((i for i in words if is_total(row[i])), 0 if misplaced else None)


def _is_summary(
    row: Row, position: int, label: int, columns: list[pa.Array], body: Flags, kinds: Kinds
) -> bool:
    if is_total(row[label]) and "date" in kinds.values():  # every row of data has a date
        return True
    # A label that other rows carry too names a series, such as a region called "Total".
    if body.sum() < 2 or pc.any(pc.equal(columns[label].filter(body), row[label])).as_py():
        return False
    given = [i for i, cell in enumerate(row) if kind_of(cell) == "number"][:20]
    # One mean proves little: "Average" is also a review, and 3 its rating.
    means_count = label in kinds or len(given) > 2
    total, blocks = np.array([position]), np.where(body, 0, -1)
    matches = [_add_up(columns[i], total, blocks, means_count)[1].item() for i in given]
    return 2 * sum(matches) >= len(given) > 0


def _add_up(cells: pa.Array, totals: Ints, blocks: Ints, or_mean: bool) -> tuple[Flags, Flags]:
    """Whether each total is a number, and whether it is its block's sum, as far as rounding shows.

    Args:
        blocks: For each cell, the index in `totals` of the total that counts it, or -1.
    """
    texts, places = distinct_texts(cells)
    texts = numbers.simplify(texts)
    given, right = np.zeros((2, len(totals)), dtype=bool)
    for mark, point in (("point", "."), ("comma", ",")):
        values = numbers.to_floats(texts, mark)[places]
        parts = (blocks >= 0) & (blocks < len(totals)) & ~np.isnan(values)
        counts = np.bincount(blocks[parts], minlength=len(totals))
        sums = np.bincount(blocks[parts], values[parts], len(totals))
        digits = pc.replace_substring_regex(texts.take(places[totals]), rf"^[^{point}]+|\D", "")
        decimals, stated = np.array(pc.utf8_length(digits)), values[totals]
        slack = 0.5 * 10.0**-decimals + 1e-9 * np.abs(stated)
        # The parts may have been rounded too, each by as much as the total.
        is_sum = np.abs(sums - stated) <= slack * np.where(decimals, 1 + np.sqrt(counts), 1)
        is_mean = np.abs(sums / np.maximum(counts, 1) - stated) <= slack
        given |= ~np.isnan(stated)
        right |= (counts > 0) & (is_sum | (is_mean & or_mean))
    return given, right
