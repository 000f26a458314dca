"""A result table as CSV, TSV, JSON Lines or Parquet."""

import csv
import json
import sys
from collections.abc import Iterable
from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa

from gatewise.data.formulas import escape
from gatewise.data.outputs import check_output, writing
from gatewise.data.reading.cells import TEXT
from gatewise.data.reading.files import FilePath, extension
from gatewise.errors import GatewiseError


def check_table_output(path: FilePath | None, inputs: Iterable[object] = ()) -> None:
    """`check_output`, and refuse an extension that `write_table` does not know."""
    check_output(path, inputs)
    if path is not None and extension(path) not in _WRITERS:
        raise GatewiseError(f"{path}: a table is written as .csv, .tsv, .parquet or .jsonl.")


def write_table(frame: pd.DataFrame, path: FilePath | None, inputs: Iterable[object] = ()) -> None:
    """Write `frame` in the format that the extension names. None or "-" is CSV on stdout."""
    if path is None or str(path) == "-":
        _write_delimited(frame, sys.stdout, ",", mode="w")
        return
    check_table_output(path, inputs)
    with writing(path) as stream:
        _WRITERS[extension(path)](frame, stream)


def _escaped(cells: pd.Series) -> pd.Series:
    if cells.dtype.kind in "biufmM":
        return cells
    return pd.Series(escape(pa.array(cells.astype(TEXT))), index=cells.index, dtype=TEXT)


def _write_delimited(frame: pd.DataFrame, target: Any, separator: str, mode: Any = "wb") -> None:
    safe = pd.DataFrame({i: _escaped(cells) for i, (_, cells) in enumerate(frame.items())})
    safe.columns = pd.Index(_escaped(pd.Series(frame.columns, dtype=TEXT)))
    # A spreadsheet set to another separator would split "a;=1" and run its second half.
    texts = [safe.columns, *(cells for _, cells in safe.items() if cells.dtype == TEXT)]
    risky = r"[;,\t\r][\s\"]*[=+\-@]|\r"
    splits = any(cells.str.contains(risky, na=False).any() for cells in texts)
    quoting: Any = csv.QUOTE_NONNUMERIC if splits else csv.QUOTE_MINIMAL
    safe.to_csv(target, mode=mode, sep=separator, index=False, quoting=quoting, lineterminator="\n")


def _write_json_lines(frame: pd.DataFrame, target: Any) -> None:
    # pandas' own writer rounds numbers and moves times to UTC.
    records = frame.astype(object).where(frame.notna(), None).to_dict("records")
    for record in records:
        target.write(f"{json.dumps(record, default=lambda value: value.isoformat())}\n".encode())


def _write_parquet(frame: pd.DataFrame, target: Any) -> None:
    target.write(frame.to_parquet(index=False))


_WRITERS: dict[str, Any] = {
    **dict.fromkeys((".csv", ".txt", ""), partial(_write_delimited, separator=",")),
    ".tsv": partial(_write_delimited, separator="\t"),
    **dict.fromkeys((".jsonl", ".ndjson"), _write_json_lines),
    **dict.fromkeys((".parquet", ".pq"), _write_parquet),
}
