"""Turn the cells of a text file or a workbook into named columns of data."""

import datetime
import io
import zipfile
from collections import Counter
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gatewise.arrays import Flags, Ints
from gatewise.data.formulas import unescape
from gatewise.data.limits import check_limit
from gatewise.data.notes import Notes
from gatewise.data.reading.delimited import records, split, to_columns
from gatewise.data.reading.header import HEAD_ROWS, Header, Row, find_header, footer_label
from gatewise.errors import GatewiseError
from gatewise.settings.reading import ReadSettings
from gatewise.wording import counted, listed, quoted


@dataclass
class Sheet:
    """Named columns, with the row of the file that each position came from."""

    columns: dict[str, pd.Series]
    rows: Ints
    format: dict[str, str | bool] = field(default_factory=dict)


def from_text(text: str, separator: str, name: str, header: bool | None, notes: Notes) -> Sheet:
    check_limit("rows", text.count("\n") - HEAD_ROWS, name)
    head = _head(list(islice(records(text, separator, name), HEAD_ROWS)), name)
    if separator == " " and len(head) > 1:
        head = [row[1:] if row[:1] == ["#"] else row for row in head]  # NumPy's way to name columns
    layout = find_header(head, header)
    columns = split(text, separator, head, layout.start, name)
    if separator == " ":
        _rejoin_times(columns, layout)
    sheet = _tidy(columns, layout, name, notes)
    if "'" in text:
        names = unescape(pa.array(list(sheet.columns), pa.string())).to_pylist()
        cells = [text_series(unescape(pa.array(cells))) for cells in sheet.columns.values()]
        sheet.columns = dict(zip(distinct(names), cells, strict=True))
    return sheet


def _rejoin_times(columns: list[pa.Array], layout: Header) -> None:
    """Under one name, a date and a clock time are one cell, though a space parts them."""
    dates = [
        i
        for i, kind in layout.kinds.items()
        if (kind, layout.kinds.get(i + 1)) == ("date", "clock")
    ]
    if dates and len(columns) - 1 == len(layout.names or ()):
        pair = slice(dates[0], dates[0] + 2)
        space = pa.scalar(" ", pa.large_string())
        columns[pair] = [pc.binary_join_element_wise(*columns[pair], space)]


def from_workbook(
    raw: bytes, name: str, reading: ReadSettings, hint: str | None, notes: Notes
) -> Sheet:
    """Read the sheet that is asked for, else the one called `hint`, else the largest."""
    from python_calamine import CalamineError, CalamineWorkbook  # not needed to serve a model

    try:
        if raw.startswith(b"PK"):
            members = zipfile.ZipFile(io.BytesIO(raw)).infolist()
            check_limit("bytes", sum(member.file_size for member in members), name)
        book = CalamineWorkbook.from_filelike(io.BytesIO(raw))
        titles = {title.casefold(): title for title in book.sheet_names}
        if reading.sheet and reading.sheet.casefold() not in titles:
            raise GatewiseError(
                f"{name} has no sheet {quoted(reading.sheet)}, only {listed(book.sheet_names)}."
            )
        wanted = titles.get((reading.sheet or hint or "").casefold())
        load = partial(book.get_sheet_by_name, load_merged_cells=False)
        sheets = map(load, [wanted] if wanted else book.sheet_names)
        chosen = max(sheets, key=_area)
        check_limit("cells", _area(chosen), name)
        rows = [[cell_text(cell) for cell in row] for row in chosen.to_python(False)]
    except (CalamineError, zipfile.BadZipFile) as why:
        raise GatewiseError(f"{name} is not a readable workbook: {why}. Save it again.") from None
    if len(titles) > 1 and not wanted:
        notes.add(f"Read {quoted(chosen.name)}, the largest of {len(titles)} sheets (see --sheet).")
    rows = [row[chosen.start[1] :] for row in rows] if chosen.start else []
    layout = find_header(_head(rows[:HEAD_ROWS], name), reading.header)
    sheet = _tidy(to_columns(iter(rows[layout.start :]), name), layout, name, notes)
    sheet.format["sheet"] = chosen.name
    return sheet


def _area(sheet: Any) -> int:
    return sheet.height * sheet.width


def cell_text(cell: object) -> str:
    """A typed value as a person would write it, so that 7.0 is the same id as 7."""
    if isinstance(cell, float | np.floating) and cell.is_integer() and abs(float(cell)) < 1e16:
        return str(int(cell))
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(round(cell.total_seconds()), 60)
        return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    return str(cell)


def distinct(names: Row) -> Row:
    """Names for columns: a blank one becomes its number, and a second "a" becomes "a.2"."""
    taken: dict[str, None] = {}
    uses: Counter[str] = Counter()
    for number, given in enumerate(names, 1):
        name = base = given or str(number)
        while name in taken:
            uses[base] += 1
            name = f"{base}.{uses[base] + 1}"
        taken[name] = None
    return list(taken)


def _head(rows: list[Row], name: str) -> list[Row]:
    head = [[cell.strip() for cell in row] for row in rows]
    if not any(map(any, head)):
        raise GatewiseError(f"{name} is empty. Check that the export finished.")
    check_limit("columns", max(map(len, head)), name)
    return head


def text_series(cells: pa.Array) -> pd.Series:
    return pd.Series(pd.array(cells, dtype="str"), copy=False)


def _flags(mask: pa.Array) -> Flags:
    return np.array(mask.fill_null(False), dtype=bool)


def _tidy(columns: list[pa.Array], layout: Header, name: str, notes: Notes) -> Sheet:
    if not columns:
        raise GatewiseError(f"{name} has a header and no rows of data. Check the export.")
    used = []
    keep = np.zeros(len(columns[0]), dtype=bool)
    for i in range(len(columns)):  # in place, so that only one column is ever held twice
        columns[i] = pc.utf8_trim_whitespace(columns[i])
        filled = _flags(pc.not_equal(columns[i], ""))
        used.append(filled.any())
        keep |= filled
    if len(columns) == 1:  # there a quoted empty cell is a gap, and only a blank line is no row
        keep |= _flags(pc.is_valid(columns[0]))
    if blank := np.count_nonzero(~keep):
        notes.add(f"Dropped {counted(blank, 'empty row')}.")
    if layout.skipped:
        notes.add(f"Skipped {counted(layout.skipped, 'row')} of titles or units above the data.")
    _drop_footers(columns, keep, layout, notes)
    _drop_repeated_headers(columns, keep, layout, notes)
    if not keep.any():
        raise GatewiseError(f"{name} has a header and no rows of data. Check the export.")
    rows = np.flatnonzero(keep) + layout.start + 1
    if len(rows) < len(keep):
        for i in range(len(columns)):
            columns[i] = columns[i].filter(keep)
    names = layout.names or []
    if names:
        _check_widths(columns, rows, len(names), name)
    columns += [pa.nulls(len(rows), pa.large_string())] * (len(names) - len(columns))
    names = names + [""] * (len(columns) - len(names))
    wanted = [bool(name) or (i < len(used) and used[i]) for i, name in enumerate(names)]
    named = zip(distinct(names), columns, wanted, strict=True)
    found = {name: text_series(cells) for name, cells, keep_it in named if keep_it}
    return Sheet(found, rows, {"header": layout.names is not None})


def _drop_footers(columns: list[pa.Array], keep: Flags, layout: Header, notes: Notes) -> None:
    for position in np.flatnonzero(keep)[:0:-1][:20]:
        row = [cells[int(position)].as_py() or "" for cells in columns]
        if not any(row) or (column := footer_label(row, layout.kinds)) is None:
            return
        # A label that other rows carry too names a series, such as a region called "Total".
        if (
            column not in layout.kinds
            and pc.sum(pc.equal(columns[column], row[column])).as_py() > 1
        ):
            return
        keep[position] = False
        number = position + layout.start + 1
        notes.add(f"Dropped row {number}, a total or a footnote: {quoted(row[column])}.")


def _drop_repeated_headers(
    columns: list[pa.Array], keep: Flags, layout: Header, notes: Notes
) -> None:
    if layout.names is None or not layout.kinds:
        return
    pairs = islice(zip(columns, layout.names, strict=False), 8)
    repeats = reduce(np.logical_and, (_flags(pc.equal(cells, name)) for cells, name in pairs))
    if repeats.any():
        keep &= ~repeats
        notes.add(f"Dropped {counted(repeats.sum(), 'repeat')} of the header.")


def _check_widths(columns: list[pa.Array], rows: Ints, width: int, name: str) -> None:
    extra = [_flags(pc.not_equal(cells, "")) for cells in columns[width:]]
    if extra and (long := reduce(np.logical_or, extra)).any():
        position = int(long.argmax())
        cells = [cells[position].as_py() for cells in columns if cells[position].is_valid]
        texts = " For lines of a label and a text, pass --format label-text." * (width == 1)
        raise GatewiseError(
            f"{name}, row {rows[position]}: {len(cells)} cells under a header of {width} "
            f"({listed(cells, 8)}). Quote any cell that holds the separator, or name every "
            f"column.{texts}"
        )
