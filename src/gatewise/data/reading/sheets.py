"""Turn the cells of a text file or a workbook into named columns of data."""

import io
import zipfile
from collections.abc import Sequence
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
from gatewise.data.reading.cells import (
    Row,
    as_flags,
    cell_text,
    distinct_names,
    kind_of,
    name_key,
    text_series,
)
from gatewise.data.reading.delimited import records, split, to_columns
from gatewise.data.reading.footer import find_footer
from gatewise.data.reading.header import HEAD_ROWS, Header, Hints, find_header
from gatewise.errors import GatewiseError
from gatewise.notes import note, warn
from gatewise.wording import counted, listed, quoted


@dataclass
class Sheet:
    """Named columns, with the row of the file that each position came from."""

    columns: dict[str, pd.Series]
    rows: Ints
    format: dict[str, str | bool] = field(default_factory=dict)
    date_index: str | None = None
    places: Sequence[int] = ()  # each column's place in the file


def from_text(text: str, separator: str, name: str, hints: Hints) -> Sheet:
    check_limit("rows", text.count("\n") - HEAD_ROWS, name)
    head = _head(list(islice(records(text, separator, name), HEAD_ROWS)), name)
    if separator == " " and len(head) > 1:
        head = [row[1:] if row[:1] == ["#"] else row for row in head]  # NumPy's way to name columns
    header = find_header(head, hints)
    columns = split(text, separator, head, header.start, name)
    if separator == " ":
        _rejoin_times(columns, header)
    sheet = _to_sheet(columns, header, name, hints)
    if "'" in text:
        names = unescape(pa.array(list(sheet.columns), pa.string())).to_pylist()
        cells = [text_series(unescape(pa.array(cells))) for cells in sheet.columns.values()]
        sheet.columns = dict(zip(distinct_names(names), cells, strict=True))
    return sheet


def _rejoin_times(columns: list[pa.Array], header: Header) -> None:
    """A date and a clock time under one name are one cell, though a space separates them."""
    kinds = header.kinds
    dates = [i for i, kind in kinds.items() if (kind, kinds.get(i + 1)) == ("date", "clock")]
    if dates and len(columns) - 1 == len(header.names or ()):
        pair = slice(dates[0], dates[0] + 2)
        space = pa.scalar(" ", pa.large_string())
        columns[pair] = [pc.binary_join_element_wise(*columns[pair], space)]


def from_workbook(raw: bytes, name: str, hints: Hints) -> Sheet:
    """The sheet asked for; else that with the named columns, the trained one, or the largest."""
    from python_calamine import CalamineError, CalamineWorkbook  # not needed to serve a model

    asked, trained = hints.reading.sheet, hints.formats.get("sheet", "")

    def merit(sheet: Any) -> tuple[int, bool, int]:
        area = sheet.height * sheet.width
        head = _cell_texts(sheet.to_python(nrows=50)) if hints.names and area else []
        named = max(map(hints.count_names, head), default=0)
        return named, area > 0 and sheet.name.casefold() == trained.casefold(), area

    try:
        if raw.startswith(b"PK"):
            members = zipfile.ZipFile(io.BytesIO(raw)).infolist()
            check_limit("bytes", sum(member.file_size for member in members), name)
        book = CalamineWorkbook.from_filelike(io.BytesIO(raw))
        titles = [t for t in book.sheet_names if not asked or t.casefold() == asked.casefold()]
        if not titles:
            raise GatewiseError(
                f"{name} has no sheet {quoted(asked)}, only {listed(book.sheet_names)}."
            )
        load = partial(book.get_sheet_by_name, load_merged_cells=False)
        chosen = max(map(load, titles), key=merit)
        check_limit("cells", chosen.height * chosen.width, name)
        typed = chosen.to_python(False)
    except (CalamineError, zipfile.BadZipFile) as why:
        raise GatewiseError(f"{name} is not a readable workbook: {why}. Save it again.") from None
    if len(titles) > 1:
        note(f"Read {quoted(chosen.name)}, one of {len(titles)} sheets (see --sheet).")
    typed = [row[chosen.start[1] :] for row in typed] if chosen.start else []
    rows = _cell_texts(typed)
    header = find_header(_head(rows[:HEAD_ROWS], name), hints)
    sheet = _to_sheet(to_columns(iter(rows[header.start :]), name), header, name, hints)
    sheet.format["sheet"] = chosen.name
    _restore_numbers(sheet, [typed[row - 1] for row in sheet.rows])
    return sheet


def _restore_numbers(sheet: Sheet, typed: list[list[Any]]) -> None:
    """Beside numbers typed as text, such as "2,5", a stored 1.234 must not be read as text too."""
    texts = (cell for row in typed for cell in row if isinstance(cell, str))
    if not any(kind_of(cell) == "number" for cell in texts if "," in cell or "." in cell):
        return
    for name, place in zip(sheet.columns, sheet.places, strict=True):
        stored = pd.Series([row[place] for row in typed], dtype=object)
        fractions = stored.map(lambda cell: isinstance(cell, float) and not cell.is_integer())
        if fractions.any():
            sheet.columns[name] = stored.where(fractions, sheet.columns[name])


def _cell_texts(rows: list[list[Any]]) -> list[Row]:
    return [[cell_text(cell) for cell in row] for row in rows]


def _head(rows: list[Row], name: str) -> list[Row]:
    head = [[cell.strip() for cell in row] for row in rows]
    if not any(map(any, head)):
        raise GatewiseError(f"{name} is empty. Check that the export finished.")
    check_limit("columns", max(map(len, head)), name)
    return head


def _to_sheet(columns: list[pa.Array], header: Header, name: str, hints: Hints) -> Sheet:
    used = []
    keep = np.zeros(len(columns[0]) if columns else 0, dtype=bool)
    for i in range(len(columns)):  # in place, so that only one column is ever held twice
        columns[i] = pc.utf8_trim_whitespace(columns[i])
        filled = as_flags(pc.not_equal(columns[i], ""))
        used.append(filled.any())
        keep |= filled
    if keep.any():
        empty = ~keep
        _drop_other_rows(columns, keep, header, hints)
        keep |= empty & _holds_a_place(columns, keep, header, hints)
        if dropped := np.count_nonzero(empty & ~keep):
            inside = (empty & ~keep)[keep.argmax() : len(keep) - keep[::-1].argmax()].any()
            (warn if inside else note)(f"Dropped {counted(dropped, 'empty row')}.")
    if not keep.any():
        raise GatewiseError(f"{name} has a header and no rows of data. Check the export.")
    rows = np.flatnonzero(keep) + header.start + 1
    if len(rows) < len(keep):
        for i in range(len(columns)):
            columns[i] = columns[i].filter(keep)
    names = header.names or []
    if names:
        _check_widths(columns, rows, len(names), name)
    columns += [pa.nulls(len(rows), pa.large_string())] * (len(names) - len(columns))
    names = names + [""] * (len(columns) - len(names))
    wanted = [bool(name) or (i < len(used) and used[i]) for i, name in enumerate(names)]
    named = zip(distinct_names(names), columns, wanted, strict=True)
    found = {name: text_series(cells) for name, cells, is_wanted in named if is_wanted}
    places = [i for i, is_wanted in enumerate(wanted) if is_wanted]
    return Sheet(found, rows, {"header": header.names is not None}, places=places)


def _holds_a_place(columns: list[pa.Array], filled: Flags, header: Header, hints: Hints) -> Flags:
    """Where an empty row is a gap or an empty example, and not the file's layout."""
    rows = np.flatnonzero(filled)
    before_last = np.arange(len(filled)) < rows.max(initial=0)
    if len(columns) == 1:
        # A spreadsheet saves an empty cell as a blank line. It is a row, unless every row has one.
        written = as_flags(pc.is_valid(columns[0]))
        return written | (before_last & (np.diff(np.flatnonzero(written)) == 1).any())
    names = set(map(name_key, distinct_names(header.names or [""] * len(columns))))
    if hints.keys is None or names.intersection(map(name_key, hints.keys)):
        return np.zeros_like(filled)
    return before_last & as_flags(pc.is_valid(columns[1]))


def _drop_other_rows(columns: list[pa.Array], keep: Flags, header: Header, hints: Hints) -> None:
    """Clear `keep` for the rows that are no data, and report each kind."""
    if header.skipped:
        note(f"Skipped {counted(header.skipped, 'row')} of titles or units above the data.")
    if header.names and header.kinds:
        pairs = islice(zip(columns, header.names, strict=False), 8)
        repeats = reduce(np.logical_and, (as_flags(pc.equal(*pair)) for pair in pairs))
        if repeats.any():
            keep &= ~repeats
            note(f"Dropped {counted(repeats.sum(), 'repeat')} of the header.")
    footer = find_footer(columns, keep, header.kinds, hints.keep_totals)
    for position, (what, label) in footer.items():
        keep[position] = False
        warn(f"Dropped row {position + header.start + 1}, a {what}: {quoted(label)}.")


def _check_widths(columns: list[pa.Array], rows: Ints, width: int, name: str) -> None:
    extra = [as_flags(pc.not_equal(cells, "")) for cells in columns[width:]]
    if extra and (long := reduce(np.logical_or, extra)).any():
        position = int(long.argmax())
        cells = [cells[position].as_py() for cells in columns if cells[position].is_valid]
        texts = " For lines of a label and a text, pass --format label-text." if width == 1 else ""
        raise GatewiseError(
            f"{name}, row {rows[position]}: {len(cells)} cells under a header of {width} "
            f"({listed(cells, 8)}). Quote any cell that holds the separator, or name every "
            f"column.{texts}"
        )
