"""Turn the cells of a text file or a workbook into named columns of data."""

import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import islice, pairwise
from typing import Any
from xml.etree.ElementTree import ParseError, iterparse

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gatewise.arrays import Flags, Ints
from gatewise.data.formulas import unescape, unwrap
from gatewise.data.limits import check_limit
from gatewise.data.reading.amounts import Amounts
from gatewise.data.reading.captions import find_captions
from gatewise.data.reading.cells import (
    TEXT,
    Row,
    as_flags,
    as_text,
    cell_text,
    distinct_names,
    is_filled,
    is_typed,
    kind_of,
    name_key,
    text_series,
)
from gatewise.data.reading.delimited import records, split, to_columns
from gatewise.data.reading.header import (
    HEAD_ROWS,
    RULE,
    Header,
    Hints,
    Kinds,
    column_kinds,
    find_header,
)
from gatewise.data.reading.totals import Subtotals, Summaries, best_columns, sampled_rows
from gatewise.errors import GatewiseError
from gatewise.notes import note, warn
from gatewise.wording import counted, listed, quoted

_PAGE_NUMBER = re.compile(r"\b(page|seite|p[aá]gina)\W*\d+", re.IGNORECASE)
# R's write.table: quoted names, then a quoted row number before bare numbers. A row with a clock
# time does not match, as the space before the clock may be what gives it one cell more.
_FROM_R = re.compile(r'".*"\n(?!.*\d:\d)"\d+"(?=[ \t,;]).*[ \t,;]-?\d')
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


@dataclass
class Sheet:
    """Named columns, with the row of the file that each position came from."""

    columns: dict[str, pd.Series]
    rows: Ints
    format: dict[str, str | bool] = field(default_factory=dict)
    date_index: str | None = None
    places: Sequence[int] = ()  # each column's place in the file
    typed: dict[str, Ints] = field(default_factory=dict)  # see `Table`
    captions: Row | None = None  # the cells that were skipped as captions, if that was in question


def from_text(text: str, separator: str, name: str, hints: Hints) -> Sheet:
    check_limit("rows", text.count("\n") - HEAD_ROWS, name)
    head = _head(list(islice(records(text, separator, name), HEAD_ROWS)), name)
    if separator == " " and len(head) > 1:
        head = [row[1:] if row[:1] == ["#"] else row for row in head]  # NumPy's way to name columns
    if _has_row_names(text, separator, head):
        # pandas prints the name of its index on a line of its own.
        head[:2] = ([], head[1] + head[0]) if len(head[1]) == 1 else (["", *head[0]], head[1])
    if wrapped := '="' in text:
        head = [unwrap(pa.array(row, pa.string())).to_pylist() for row in head]
    header = find_header(head, hints)
    columns = split(text, separator, head, header.start, name)
    if wrapped:
        for i in range(len(columns)):  # in place, so that only one column is ever held twice
            columns[i] = unwrap(columns[i])
    if separator == " ":
        header = _rejoin_times(columns, header)
    sheet = _to_sheet(columns, header, name, hints)
    if "'" in text:
        names = unescape(pa.array(list(sheet.columns), pa.string())).to_pylist()
        cells = [text_series(unescape(pa.array(cells))) for cells in sheet.columns.values()]
        sheet.columns = dict(zip(distinct_names(names), cells, strict=True))
    return sheet


def _has_row_names(text: str, separator: str, head: list[Row]) -> bool:
    """Whether each row begins with a cell that has no name, as R and pandas print a table."""
    rows = [row for row in head[1:] if row[1:]]
    if not (rows and any(row[-1] for row in rows)):  # a separator may end each line
        return False
    width = len(head[0]) + 1
    if _FROM_R.match(text):
        return all(len(row) == width for row in rows)
    # pandas leaves the header blank above its index, which holds distinct numbers or times.
    clocks = ("date", "clock") in pairwise(map(kind_of, rows[0][:200]))
    if separator != " " or any(len(row) != width + clocks for row in rows):
        return False
    size = 1 + (kind_of(rows[0][1]) == "clock")
    labels = {
        " ".join(row[:size]) for row in rows if row[0].isdecimal() or kind_of(row[0]) == "date"
    }
    return len(labels) == len(rows) and text.startswith(" " * (max(map(len, labels)) + 1))


def _rejoin_times(columns: list[pa.Array], header: Header) -> Header:
    """A date and a clock time under one name are one cell, though a space separates them."""
    kinds = header.kinds
    dates = [i for i, kind in kinds.items() if (kind, kinds.get(i + 1)) == ("date", "clock")]
    if dates and len(columns) - 1 == len(header.names or ()):
        pair = slice(dates[0], dates[0] + 2)
        space = pa.scalar(" ", pa.large_string())
        columns[pair] = [pc.binary_join_element_wise(*columns[pair], space)]
        joined = {i - (i > dates[0]): kind for i, kind in kinds.items() if i != dates[0] + 1}
        return replace(header, kinds=joined)
    return header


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
        members = zipfile.ZipFile(io.BytesIO(raw)).infolist() if raw.startswith(b"PK") else []
        check_limit("bytes", sum(member.file_size for member in members), name)
        is_ods = any(member.filename == "content.xml" for member in members)
        book = CalamineWorkbook.from_filelike(io.BytesIO(raw))
        titles = [t for t in book.sheet_names if not asked or t.casefold() == asked.casefold()]
        if not titles:
            raise GatewiseError(
                f"{name} has no sheet {quoted(asked)}, only {listed(book.sheet_names)}."
            )
        load = partial(book.get_sheet_by_name, load_merged_cells=not is_ods)
        chosen = max(map(load, titles), key=merit)
        check_limit("cells", chosen.height * chosen.width, name)
        values = chosen.to_python(False)
        merges = list(_ods_merges(raw, chosen.name)) if is_ods else chosen.merged_cell_ranges
    except GatewiseError:  # which is a ValueError too
        raise
    except (CalamineError, zipfile.BadZipFile, ParseError, ValueError) as why:
        raise GatewiseError(f"{name} is not a readable workbook: {why}. Save it again.") from None
    if len(titles) > 1:
        note(f"Read {quoted(chosen.name)}, one of {len(titles)} sheets (see --sheet).")
    left = chosen.start[1] if chosen.start else 0
    values = [row[left:] for row in values]
    header = find_header(_head(_cell_texts(values[:HEAD_ROWS]), name), hints)
    filled = 0
    for (top, column), (bottom, _) in merges:
        place = column - left
        if not (top < len(values) and 0 <= place < len(values[top])):
            continue
        if top >= header.start:
            title = header.names[place] if header.names else ""
            if bottom > top and type(values[top][place]) in (int, float) and hints.measures(title):
                raise GatewiseError(
                    f"{name}: rows {top + 1:,} to {bottom + 1:,} of {quoted(title)} are merged. "
                    "Their number may be each row's or their sum, so unmerge them and fill each."
                )
            for row in values[top + 1 : bottom + 1]:
                row[place] = values[top][place]
                filled += 1
        elif header.names and top < bottom == header.start - 1 and not header.names[place]:
            header.names[place] = cell_text(values[top][place]).strip()
    if filled:
        note(f"Filled {counted(filled, 'merged cell')} from the row above.")
    columns = to_columns(iter(_cell_texts(values[header.start :])), name)
    sheet = _to_sheet(columns, header, name, hints)
    sheet.format["sheet"] = chosen.name
    data = [values[row - 1] for row in sheet.rows]
    for title, place in zip(sheet.columns, sheet.places, strict=True):
        sheet.typed[title] = sheet.rows[[is_typed(row[place]) for row in data]]
    return sheet


def _ods_merges(raw: bytes, title: str) -> Iterator[tuple[tuple[int, int], tuple[int, int]]]:
    """The ends of the cells that are merged down a column, which the library does not give."""
    xml, top, is_chosen = zipfile.ZipFile(io.BytesIO(raw)).read("content.xml"), 0, False
    if not re.search(rb"rows-spanned=.(?!1\D)", xml):
        return
    for event, node in iterparse(io.BytesIO(xml), ("start", "end")):
        if (event, node.tag) == ("start", f"{_ODS}table"):
            top, is_chosen = 0, node.get(f"{_ODS}name") == title
        elif (event, node.tag) == ("end", f"{_ODS}table-row"):
            left = 0
            for cell in node if is_chosen else ():
                if (span := int(cell.get(f"{_ODS}number-rows-spanned", 1))) > 1:
                    yield (top, left), (top + span - 1, left)
                left += int(cell.get(f"{_ODS}number-columns-repeated", 1))
            top += int(node.get(f"{_ODS}number-rows-repeated", 1))
            node.clear()


def without_captions(sheet: Sheet, name: str, hints: Hints) -> Sheet:
    """A DataFrame without the captions that pandas read as its first rows."""
    columns = list(sheet.columns.values())[:200]
    firsts = (cells.iloc[0] for cells in columns)
    may_have = len(sheet.rows) > 3 and (len(columns) > 1 or hints.reading.captions)
    if not (may_have and all(map(_may_be_caption, firsts))):
        return sheet
    heads = [list(map(_head_text, cells.iloc[:500].tolist())) for cells in columns]
    rows = [list(row) for row in zip(*heads, strict=True)]
    kinds = column_kinds(rows[len(rows) // 2 :][-20:])
    header = Header(list(sheet.columns), int(sheet.rows[0]) - 1, 0, kinds)
    for head, cells in zip(heads, columns, strict=True):
        if cells.dtype == TEXT and cells.iloc[len(head) :].eq(head[0]).any():  # it recurs later
            head.append(head[0])
    keep = np.ones(len(sheet.rows), dtype=bool)
    captions = _drop_captions(list(map(pa.array, heads)), keep, header, name, hints)
    return _only(keep, replace(sheet, captions=captions))


def without_totals(sheet: Sheet, name: str, hints: Hints) -> Sheet:
    """A DataFrame without its totals."""
    every = enumerate(sheet.columns.items())
    near = ((t, _as_arrow(c)) for i, (t, c) in every if i < (200 if c.dtype.kind in "iuf" else 20))
    if not (columns := {title: cells for title, cells in near if cells is not None}):
        return sheet
    tails = (as_text(cells[-20:]).to_pylist() for cells in columns.values())
    kinds = column_kinds([list(row) for row in zip(*tails, strict=True)])
    others = {title: cells for title, cells in sheet.columns.items() if title not in columns}
    keep = np.ones(len(sheet.rows), dtype=bool)
    _drop_totals(_summaries(columns, others, kinds, hints), keep, int(sheet.rows[0]), name, hints)
    return _only(keep, sheet)


def _summaries(
    columns: dict[str, pa.Array], others: dict[str, pd.Series], kinds: Kinds, hints: Hints
) -> Summaries:
    """A search of the `columns`, and of those `others` whose numbers can show a total best."""
    named = set(map(name_key, hints.names)) - set(map(name_key, hints.keys or ()))
    rows = sampled_rows(len(next(iter(columns.values()))), len(others))
    taken = ((title, _as_arrow(cells.take(rows))) for title, cells in others.items())
    texts = {title: as_text(cells) for title, cells in taken if cells is not None}
    if samples := {title: cells for title, cells in texts.items() if _starts_with_number(cells)}:
        values = Amounts(pa.concat_arrays(samples.values())).values.reshape(len(samples), -1)
        best = best_columns(dict(zip(samples, values, strict=True)), lambda t: name_key(t) in named)
        kinds = kinds | {len(columns) + n: "number" for n in range(len(best))}
        columns = columns | {title: _as_arrow(others[title]) for title in best}
    titles = list(columns)
    places = [i for i, title in enumerate(titles) if name_key(title) in named]
    return Summaries(
        list(columns.values()), kinds, _id_columns(titles, kinds, hints), titles, places
    )


def _starts_with_number(cells: pa.Array) -> bool:
    kinds = (kind_of(cell.as_py()) for cell in cells)
    return next((kind for kind in kinds if kind != "blank"), "") == "number"


def _as_arrow(cells: pd.Series) -> pa.Array | None:
    """Numbers and dates as they are, which costs no copy, and any other scalars as text."""
    try:
        if cells.dtype.kind == "M":
            return pa.array(cells.to_numpy("datetime64[us]"), from_pandas=True)
        if cells.dtype.kind in "iuf" or cells.dtype == TEXT:
            array = pa.array(cells.array, from_pandas=True)
            return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
        codes, distinct = pd.factorize(cells)
    except (TypeError, ValueError, NotImplementedError):  # such as lists, which hold no total
        return None
    return pa.array(["", *map(_head_text, distinct)], pa.large_string()).take(codes + 1)


def _only(keep: Flags, sheet: Sheet) -> Sheet:
    if keep.all():
        return sheet
    kept = {title: cells[keep].reset_index(drop=True) for title, cells in sheet.columns.items()}
    return replace(sheet, columns=kept, rows=sheet.rows[keep])


def _may_be_caption(cell: Any) -> bool:
    return kind_of(cell) in ("word", "blank") if isinstance(cell, str) else not _head_text(cell)


def _head_text(cell: Any) -> str:
    is_blank = pd.api.types.is_scalar(cell) and pd.isna(cell)
    return "" if is_blank else cell_text(cell).encode(errors="replace").decode().strip()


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
        filled = is_filled(columns[i])
        used.append(filled.any())
        keep |= filled
    if len(columns) > 1 and columns[1].null_count and _may_have_rules(columns, header, hints):
        short = keep & as_flags(pc.is_null(columns[1]))
        keep[short] = ~as_flags(pc.match_substring_regex(columns[0].filter(short), f"^{RULE}$"))
    captions = None
    if keep.any():
        empty = ~keep
        if header.skipped:
            note(f"Skipped {counted(header.skipped, 'row')} of titles or units above the data.")
        captions = _drop_captions(columns, keep, header, name, hints)
        _drop_other_rows(columns, keep, header, name, hints)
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
    return Sheet(
        found, rows, {"header": header.names is not None}, places=places, captions=captions
    )


def _may_have_rules(columns: list[pa.Array], header: Header, hints: Hints) -> bool:
    """Whether a line of dashes is a rule. Among texts to predict, the header must have one too."""
    lines = [*map("".join, header.top), columns[0][0].as_py() or ""]
    is_ruled = any(re.fullmatch(RULE, line) for line in lines)
    return is_ruled or 0 in header.kinds or not hints.keep_totals


def _holds_a_place(columns: list[pa.Array], filled: Flags, header: Header, hints: Hints) -> Flags:
    """Where an empty row is a gap or an empty example, and not the file's layout."""
    inside = np.arange(len(filled)) <= np.flatnonzero(filled).max(initial=0)
    if len(columns) == 1:
        # A spreadsheet saves an empty cell as a blank line. It is a row, unless every row has one.
        written = as_flags(pc.is_valid(columns[0]))
        blank = ~written & (np.diff(np.flatnonzero(written)) == 1).any()
        return written | (blank & (inside | (hints.keep_totals and (blank & inside).any())))
    names = set(map(name_key, distinct_names(header.names or [""] * len(columns))))
    if hints.keys is None or names.intersection(map(name_key, hints.keys)):
        return np.zeros_like(filled)
    written = as_flags(pc.is_valid(columns[1]))
    # Spreadsheets pad the end with empty rows. They are no examples if a column is full above.
    above = (is_filled(cells)[inside & written] for cells in columns)
    if hints.keep_totals and not any(cells.all() for cells in above):
        return written
    return written & inside


def _drop_captions(
    columns: list[pa.Array], keep: Flags, header: Header, name: str, hints: Hints
) -> Row | None:
    """Clear `keep` for the rows of captions. Return their cells, for a model to remember."""
    captions = find_captions(columns, keep, header, name, hints)
    for position, row in captions.items():
        keep[position] = False
        note(f"Skipped row {position + header.start + 1}, which holds captions: {listed(row, 3)}.")
    if hints.reading.captions is None:
        return None
    return [cell for row in captions.values() for cell in row]


def _drop_other_rows(
    columns: list[pa.Array], keep: Flags, header: Header, name: str, hints: Hints
) -> None:
    """Clear `keep` for the rows that are no data, and report each kind."""
    if header.names and header.kinds:
        pairs = islice(zip(columns, header.names, strict=False), 8)
        repeats = reduce(np.logical_and, (as_flags(pc.equal(*pair)) for pair in pairs))
        if repeats.any():
            keep &= ~repeats
            keep[_repeated_titles(columns, repeats, header)] = False
            note(f"Dropped {counted(repeats.sum(), 'repeat')} of the header.")
    titles = distinct_names([*(header.names or ()), *[""] * len(columns)][: len(columns)])
    near = dict(zip(titles[:200], columns, strict=False))
    others = dict(zip(titles[200:], map(text_series, columns[200:]), strict=False))
    summaries = _summaries(near, others, header.kinds, hints)
    # Footnotes go first, as they hide the last total.
    _drop(summaries.footer(keep, keep_totals=True), keep, header.start + 1)
    _drop_totals(summaries, keep, header.start + 1, name, hints)


def _id_columns(titles: Row, kinds: Kinds, hints: Hints) -> list[int]:
    """The columns that name series in time. With dates, any words may until a task says which."""
    keys, said = set(map(name_key, hints.keys or ())), hints.formats.get("subtotals")
    named = [i for i, title in enumerate(titles) if name_key(title) in keys]
    if "date" not in kinds.values():
        return named if not said and any(i in kinds for i in named) else []
    if hints.keys is not None or said:
        return [i for i in named if kinds.get(i) not in ("date", "clock")]
    return [i for i in range(len(titles[:20])) if i not in kinds]


def _drop(rows: dict[int, tuple[str, str]], keep: Flags, first_row: int) -> None:
    keep[list(rows)] = False
    notes = {position for position, (what, _) in rows.items() if what == "footnote"}
    if len(notes) > 5:
        warn(f"Dropped {counted(len(notes), 'footnote')}, from row {min(notes) + first_row} on.")
        rows = {position: row for position, row in rows.items() if position not in notes}
    for position, (what, label) in rows.items():
        warn(f"Dropped row {position + first_row}, a {what}: {quoted(label)}.")


def _drop_totals(
    summaries: Summaries, keep: Flags, first_row: int, name: str, hints: Hints
) -> None:
    said = hints.formats.get("subtotals")
    if hints.keep_totals or said == "no":
        return

    def settle(found: Subtotals | None) -> bool:
        """Drop the rows, or ask. Return whether any was dropped."""
        if not found:
            return False
        first = found.positions[0] + first_row
        if not found.is_certain:
            rest = found.positions[1:] + first_row
            also = f" (see also row {listed(rest.tolist())})" if len(rest) else ""
            way_out = 'every total or label it "Subtotal"'
            if found.name != "total":
                way_out = "the block's rows that are no data, with its totals"
            raise GatewiseError(
                f"{name}, row {first}: this row {found.doubt}{also}, but the figures do not show "
                f"just which rows are totals. Delete {way_out}, or pass --no-subtotals if all rows "
                "are data."
            )
        if found.doubt and not said:
            what = "a footnote" if found.name == "footnote" else "a subtotal or a total"
            raise GatewiseError(
                f"{name}, row {first}: this row {found.doubt}, so it may be {what}. "
                "Pass --subtotals to leave such rows out, or --no-subtotals if they are data."
            )
        keep[found.positions] = False
        warn(f"Dropped {counted(len(found.positions), found.name)}, such as row {first}.")
        return True

    settle(summaries.many_notes(keep))
    settle(summaries.trailer(keep))
    given = keep.copy()
    settle(summaries.subtotals(keep))
    _drop(summaries.footer(keep, keep_totals=False), keep, first_row)
    _drop(summaries.leading_total(keep), keep, first_row)
    settle(summaries.below_summary(given, keep))
    while settle(summaries.others(keep)):  # one may hide another
        pass


def _repeated_titles(columns: list[pa.Array], repeats: Flags, header: Header) -> Ints:
    """The rows around repeats of the header that repeat its titles or units, on another page."""

    def form(row: Sequence[str | None]) -> str:
        return _PAGE_NUMBER.sub("", "\t".join(cell or "" for cell in row[:8])).rstrip()

    titles = {form(row) for row in header.top if any(row) and row != header.names}
    if not titles:
        return np.empty(0, np.int64)
    near = np.flatnonzero(pd.Series(repeats).rolling(2 * header.start + 1, 1, center=True).max())
    rows = zip(*(cells.take(near).to_pylist() for cells in columns[:8]), strict=True)
    return near[[form(row) in titles for row in rows]]


def _check_widths(columns: list[pa.Array], rows: Ints, width: int, name: str) -> None:
    extra = [is_filled(cells) for cells in columns[width:]]
    if extra and (long := reduce(np.logical_or, extra)).any():
        position = int(long.argmax())
        cells = [cells[position].as_py() for cells in columns if cells[position].is_valid]
        texts = " For lines of a label and a text, pass --format label-text." if width == 1 else ""
        raise GatewiseError(
            f"{name}, row {rows[position]}: {len(cells)} cells under a header of {width} "
            f"({listed(cells, 8)}). Quote any cell that holds the separator, or name every "
            f"column, an index too.{texts}"
        )
