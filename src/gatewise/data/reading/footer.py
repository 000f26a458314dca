"""Find the totals and footnotes below a table. A row is one only on evidence."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gatewise.arrays import Flags
from gatewise.data.reading import numbers
from gatewise.data.reading.cells import Row, kind_of
from gatewise.data.reading.dates import distinct_texts
from gatewise.data.reading.header import Kinds

_TOTAL = re.compile(
    r"((grand|sub)[ -]?)?(totals?|totale|totaal|sum|summe|gesamt|average|mean|avg"
    r"|合计|总计|合計|平均|итого)\W*",
    re.IGNORECASE,
)


def is_total(label: str) -> bool:
    return bool(_TOTAL.fullmatch(label))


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
        elif not keep_totals and _is_summary(row, column, columns, body, kinds):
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


def _is_summary(row: Row, label: int, columns: list[pa.Array], body: Flags, kinds: Kinds) -> bool:
    if is_total(row[label]) and "date" in kinds.values():  # every row of data has a date
        return True
    # A label that other rows carry too names a series, such as a region called "Total".
    if body.sum() < 2 or pc.any(pc.equal(columns[label].filter(body), row[label])).as_py():
        return False
    given = [i for i, cell in enumerate(row) if kind_of(cell) == "number"][:20]
    # One mean proves little: "Average" is also a review, and 3 its rating.
    means_count = label in kinds or len(given) > 2
    matches = [_adds_up(row[i], columns[i].filter(body), means_count) for i in given]
    return 2 * sum(matches) >= len(given) > 0


def _adds_up(total: str, cells: pa.Array, or_mean: bool) -> bool:
    """Whether `total` is the sum of the cells, as far as their rounding shows."""
    texts, places = distinct_texts(cells)
    texts = numbers.simplify(pa.array([*texts.to_pylist(), total]))
    for mark, point in (("point", "."), ("comma", ",")):
        values = numbers.to_floats(texts, mark)
        parts = values[places][~np.isnan(values[places])]
        decimals = len(re.sub(r"\D", "", total.partition(point)[2]))
        slack = 0.5 * 10.0**-decimals + 1e-9 * abs(values[-1])
        # The parts may have been rounded too, each by as much as the total.
        sum_slack = slack * (1 + np.sqrt(len(parts))) if decimals else slack
        if len(parts) and (
            abs(parts.sum() - values[-1]) <= sum_slack
            or (or_mean and abs(parts.mean() - values[-1]) <= slack)
        ):
            return True
    return False
