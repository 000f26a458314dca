"""One reader for every task: a path, a DataFrame or an array in, a `Table` out."""

import json
import os
import re
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gatewise.data.limits import check_limit
from gatewise.data.reading.cells import TEXT, distinct_names, text_series
from gatewise.data.reading.delimited import SEPARATORS, find_separator, lines, to_columns
from gatewise.data.reading.files import FilePath, decode, extension, read_bytes
from gatewise.data.reading.header import Hints
from gatewise.data.reading.sheets import (
    Sheet,
    from_text,
    from_workbook,
    without_captions,
    without_totals,
)
from gatewise.data.reading.table import Table
from gatewise.errors import GatewiseError
from gatewise.notes import collect
from gatewise.settings.reading import ReadSettings
from gatewise.wording import quoted

_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_BOX = str.maketrans("│─┌┬┐├┼┤└┴┘", "|-+++++++++")  # as SQLite and DuckDB draw a table
_CONSTANTS = {"Infinity": "inf", "-Infinity": "-inf"}  # and NaN is a missing value
_JSON_FIX = 'Write one object a line, such as {"time": "2024-01-31", "load": 5}.'
_DATE_TEXT = re.compile(r"(19|20)\d\d[-/]\d\d|\d\d?[-/.]\d\d?[-/.](19|20)\d\d")
_TIME_TYPES = ("datetime64", "datetime", "date", "period", "timedelta64", "timedelta")
_REMEMBERED = ("separator", "sheet", "time_format", "years", "decimal")


def read_table(
    source: Any,
    reading: ReadSettings | None = None,
    formats: Mapping[str, str] | None = None,
    *,
    names: Collection[str] = (),
    keep_totals: bool = False,
    keys: Collection[str] | None = None,
) -> Table:
    """Read a file, a DataFrame, a Series, a dict of columns or an array.

    Args:
        source: A file may be delimited text, a workbook, Parquet or JSON Lines, and compressed.
        reading: Options that override what is found from the file.
        formats: `Table.formats` of a model's training file. They settle only what this file
            leaves ambiguous.
        names: Columns that the table should have. They show its sheet, separator and header.
        keep_totals: Each row is an example to predict, or the caller built the table, so none is
            dropped as a total or asked about.
        keys: The id and time columns. In a file with none of them, a row is known only by its
            place, so a row of empty cells stays. None drops such rows from any file.
    """
    if isinstance(source, Table):
        return source
    reading = reading or ReadSettings()
    given = {name: getattr(reading, name) for name in _REMEMBERED if getattr(reading, name)}
    if reading.subtotals is not None:
        given["subtotals"] = "yes" if reading.subtotals else "no"
    formats = {**(formats or {}), **given}
    hints = Hints(reading, formats, names, keep_totals, keys)
    with collect() as notes:
        if isinstance(source, str | os.PathLike):
            name, sheet = str(source), _read_file(source, hints)
        else:
            name = "The data"
            sheet = without_captions(_from_frame(as_frame(source), name, first_row=0), name, hints)
        is_typed = sheet.format.get("type") not in ("text", "workbook")
        doubts_rows = not keep_totals and formats.get("subtotals") != "no"
        if is_typed and doubts_rows:
            sheet = without_totals(sheet, name, hints)
    check_limit("rows", len(sheet.rows), name)
    found = sheet.format
    formats |= {key: str(found[key]) for key in ("separator", "sheet") if key in found}
    if found.get("header") is False:
        formats["header"] = "no"
    if sheet.captions is not None:
        formats["captions"] = json.dumps(sheet.captions)
    columns, rows = sheet.columns, sheet.rows
    table = Table(
        name, columns, rows, found, reading, formats, notes, sheet.date_index, sheet.typed
    )
    if doubts_rows and not is_typed:
        table.check_is_one()
    return table


def _read_file(path: FilePath, hints: Hints) -> Sheet:
    name, raw = str(path), read_bytes(path)
    if raw.startswith(b"PAR1") or extension(path) in (".parquet", ".pq"):
        sheet, found = without_captions(_from_parquet(raw, name), name, hints), {"type": "Parquet"}
    elif raw.startswith(_WORKBOOK_SIGNATURES):
        sheet = from_workbook(raw, name, hints)
        found = {"type": "workbook"}
    else:
        text, encoding = decode(raw, name, hints.reading.encoding)
        del raw
        if extension(path) in (".jsonl", ".ndjson", ".json") or text.startswith('{"'):
            sheet, found = _from_json(text, name), {"type": "JSON Lines", "encoding": encoding}
        else:
            text = text.translate(_BOX) if text.startswith("┌") else text
            mark = find_separator(text, hints)
            sheet = from_text(text, mark, name, hints)
            found = {"type": "text", "encoding": encoding}
            if len(sheet.columns) > 1:
                found["separator"] = SEPARATORS.get(mark, mark)
    sheet.format = {**found, **sheet.format}
    return sheet


def _from_parquet(raw: bytes, name: str) -> Sheet:
    import pyarrow.parquet  # slow to import, and most runs never need it

    try:
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(raw))
        check_limit("rows", file.metadata.num_rows, name)
        check_limit("cells", file.metadata.num_rows * file.metadata.num_columns, name)
        frame = file.read().to_pandas(date_as_object=False, integer_object_nulls=True)
    except (pa.ArrowException, OSError) as why:
        raise GatewiseError(f"{name} is not a readable Parquet file: {why}") from None
    return _from_frame(frame, name, first_row=1)


class _JsonFraction(str):
    """A JSON number with a decimal point, as it was typed."""


def _from_json(text: str, name: str) -> Sheet:
    """One object a line, or one array of objects. Values are kept as typed, like any text."""
    keys: dict[str, None] = {}
    numbers: list[int] = []
    fractions: dict[str, array[int]] = defaultdict(lambda: array("q"))

    def rows() -> Iterator[list[Any]]:
        for number, record in _json_records(text, name):
            keys.update(dict.fromkeys(record))
            numbers.append(number)
            for key, cell in record.items():
                if isinstance(cell, _JsonFraction):
                    fractions[key].append(number)
            yield [cell if cell is None else str(cell) for cell in map(record.get, keys)]

    try:
        columns = to_columns(rows(), name)
        names = distinct_names(pa.array(list(keys), pa.string()).to_pylist())
    except UnicodeError:
        raise GatewiseError(f"{name} holds half of a \\u pair. Remove it.") from None
    if not columns:
        raise GatewiseError(f"{name} has no rows of data.")
    cells = dict(zip(names, map(text_series, columns), strict=True))
    typed = {name: np.array(fractions[key]) for name, key in zip(names, keys, strict=True)}
    return Sheet(cells, np.array(numbers), typed=typed)


def _json_records(text: str, name: str) -> Iterator[tuple[int, dict[str, Any]]]:
    decoder = json.JSONDecoder(
        parse_float=_JsonFraction, parse_int=str, parse_constant=_CONSTANTS.get
    )
    whole = text.lstrip().startswith("[")
    for number, line in enumerate([text] if whole else lines(text), 1):
        if not line.strip():
            continue
        try:
            value = decoder.decode(line)
        except json.JSONDecodeError as why:
            where = f"{name}, row {why.lineno if whole else number}"
            fault = f"{why.msg}, near {quoted(line[max(why.pos - 20, 0) : why.pos + 20].strip())}"
            raise GatewiseError(f"{where}: this is not JSON: {fault}. {_JSON_FIX}") from None
        except RecursionError:
            value = None
        for place, record in enumerate(value if whole and value is not None else [value], number):
            if not isinstance(record, dict):
                raise GatewiseError(
                    f"{name}, row {place}: {quoted(line.strip())} is not a JSON object. {_JSON_FIX}"
                )
            yield place, record


def as_frame(source: Any) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        return source
    if isinstance(source, pd.Series):
        return source.to_frame("1" if source.name is None else source.name)
    try:
        frame = source.to_pandas() if hasattr(source, "to_pandas") else pd.DataFrame(source)
    except (TypeError, ValueError) as why:
        reason = f": {why}" if isinstance(source, Collection) else ""
        advice = " Call its collect() first." if hasattr(source, "collect") else ""
        raise GatewiseError(
            f"The data must be a path, a DataFrame or an array of rows, not this "
            f"{type(source).__name__}{reason}.{advice}"
        ) from None
    if isinstance(frame, pd.Series):
        return as_frame(frame)
    if isinstance(frame.columns, pd.RangeIndex):
        frame.columns = frame.columns + 1
    return frame


def _from_frame(frame: pd.DataFrame, name: str, first_row: int) -> Sheet:
    if frame.empty:
        raise GatewiseError(f"{name} has no rows of data.")
    check_limit("columns", frame.shape[1], name)
    pairs = [(str(label), cells.reset_index(drop=True)) for label, cells in frame.items()]
    labels, date_index = {label for label, _ in pairs}, None
    for level in reversed(range(frame.index.nlevels)):
        index = frame.index.get_level_values(level)
        label = index.name
        # Dates as text get a name too, or no option could ask for them.
        texts = label is None and all(_DATE_TEXT.match(str(entry)) for entry in index[:20])
        if texts or index.inferred_type in _TIME_TYPES:
            unnamed = "index" if "time" in labels else "time"
            label = date_index = unnamed if label is None else str(label)
        if label is not None and str(label) not in labels:
            pairs.insert(0, (str(label), pd.Series(index)))
    names = distinct_names([label for label, _ in pairs])
    columns = {name: _with_text_type(cells) for name, (_, cells) in zip(names, pairs, strict=True)}
    return Sheet(columns, np.arange(first_row, first_row + len(frame)), date_index=date_index)


def _with_text_type(cells: pd.Series) -> pd.Series:
    """Strings that are held as objects, as pandas 2 holds them, become Arrow's."""
    is_text = cells.dtype == object and pd.api.types.infer_dtype(cells) == "string"
    return cells.astype(TEXT) if is_text else cells
