"""Wide tables, which hold one series a row or one day a row, turned into long ones."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

import numpy as np
import pandas as pd

from gatewise.arrays import Floats, Ints
from gatewise.data.reading.header import is_total, kind_of
from gatewise.data.reading.sheets import distinct
from gatewise.data.reading.table import Table
from gatewise.wording import counted, listed

_ID_NAME = re.compile(r"(.*[ _])?(id|sku|no|series|item|store|meter)", re.IGNORECASE)


def value_columns(table: Table, taken: Sequence[str]) -> tuple[list[str], list[str]]:
    """The columns not `taken`: those at either end that describe a row, and the values."""

    def describes(name: str) -> bool:
        return (
            (dated and kind_of(name) == "word")
            or bool(_ID_NAME.fullmatch(name))
            or table.kind(name) in ("category", "time")
        )

    dated = _names_times(table.columns)
    named = {table.find(name) for name in taken}
    free = [name for name in table.columns if name not in named and not is_total(name)]
    if totals := [name for name in table.columns if name not in named and is_total(name)]:
        table.notes.add(f"Left out the summary in {listed(totals)}.")
    leading = list(takewhile(describes, free))
    # A last column that is named like its neighbours holds values, however it is spoilt.
    shape = _shape(free[len(leading)]) if len(leading) < len(free) else ""
    trailing = list(
        takewhile(lambda n: _shape(n) != shape and describes(n), free[len(leading) :][::-1])
    )
    if not (values := free[len(leading) : len(free) - len(trailing)]):
        raise table.error(
            None, None, f"--wide finds no columns of numbers in {listed(table.columns)}."
        )
    return leading + trailing, values


def _shape(name: str) -> str:
    return re.sub(r"\d+", "0", name)


def filled_lengths(values: Floats) -> Ints:
    """The length of each row, without the empty cells at its end."""
    filled = ~np.isnan(values)
    return np.where(filled.any(axis=1), values.shape[1] - filled[:, ::-1].argmax(axis=1), 0)


def to_long(
    table: Table,
    targets: Sequence[str],
    others: Sequence[str],
    time: Sequence[str],
    id: Sequence[str],
) -> tuple[Table, list[str], list[str], list[str]]:
    """The long table, and the names of its target, its time columns and its id columns."""
    if len(targets) > 1:
        raise table.error(None, None, "a --wide table holds one target, not several.")
    describing, names = value_columns(table, [*others, *time, *id])
    if (
        not time
        and describing
        and table.kind(describing[0]) == "time"
        and kind_of(names[0]) == "clock"
    ):
        time, describing = describing[:1], describing[1:]
    if not id and not time:
        id, describing = describing[:1], describing[1:]
    if describing:
        table.notes.add(f"Left out {listed(describing)}, which --wide cannot read as values.")
    values = table.matrix(names, pooled=True)
    lengths = np.full(len(table), len(names)) if time else filled_lengths(values)
    if not lengths.any():
        raise table.error(None, None, "every cell of values is empty.")
    if empty := np.count_nonzero(lengths == 0):
        table.notes.add(f"Dropped {counted(empty, 'series')} with no values.")
    rows, places = np.nonzero(np.arange(len(names)) < lengths[:, None])
    cells = {str(name): _repeated(table.column(name), rows) for name in (*id, *time, *others)}
    *_, target, step, number = distinct(
        [*cells, targets[0] if targets else "value", "step", "series"]
    )
    cells[target] = pd.Series(values[rows, places])
    cells[step] = _repeated(_clock_times(table, names) if time else _steps(names), places)
    if not id and not time:
        cells[number], id = pd.Series(rows + 1), [number]
    if not time and cells[step].dtype.kind == "i":
        table.formats["time"] = "count"
    return replace(table, cells=cells, rows=table.rows[rows]), [target], [*time, step], list(id)


def _repeated(cells: pd.Series, rows: Ints) -> pd.Series:
    return cells.take(rows).reset_index(drop=True)


def _names_times(names: list[str]) -> bool:
    """Whether most of a header is dates or years."""
    period = re.compile(r"(1[6-9]|2[01])\d\d((0[1-9]|1[012])(\d\d)?)?")
    timed = sum(kind_of(name) == "date" or bool(period.fullmatch(name)) for name in names)
    return 2 * timed > len(names)


def _steps(names: list[str]) -> pd.Series:
    """The times that the header gives, or else the steps counted from 1."""
    if _names_times(names):
        return pd.Series(names, dtype="str")
    return pd.Series(np.arange(1, len(names) + 1))


def _clock_times(table: Table, names: list[str]) -> pd.Series:
    """The time of day of each column. Numbered columns divide the day evenly, from midnight."""
    if all(kind_of(name) == "clock" or re.fullmatch("[A-Za-z]{3,9}", name) for name in names):
        return pd.Series(names, dtype="str")
    if len(names) not in (2, 3, 4, 6, 8, 12, 24, 48, 96, 144, 288, 1440):
        raise table.error(
            None,
            None,
            f"with --time, --wide reads one day a row, but these {len(names)} columns do not "
            f"divide a day evenly: {listed(names)}. Name each by its time, such as 13:00.",
        )
    minutes = range(0, 1440, 1440 // len(names))
    return pd.Series([f"{minute // 60:02}:{minute % 60:02}" for minute in minutes], dtype="str")
