"""Write results without ever harming an existing file."""

import csv
import json
import os
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from gatewise.data.formulas import escape
from gatewise.data.reading.files import FilePath, extension
from gatewise.errors import GatewiseError


def check_output(path: FilePath | None, inputs: Iterable[object] = (), table: bool = False) -> None:
    """Refuse an output path that cannot be written or that is one of `inputs`.

    With `table`, its extension must also be one that `write_table` knows.
    """
    if path is None or str(path) == "-":
        return
    file = Path(path).expanduser()
    if file.is_dir():
        raise GatewiseError(f"{path} is a folder. Name a file to write.")
    if not file.parent.is_dir():
        raise GatewiseError(f"{path}: the folder {file.parent} does not exist. Create it first.")
    if _is_device(file):
        return
    if not os.access(file.parent, os.W_OK) or (file.exists() and not os.access(file, os.W_OK)):
        raise GatewiseError(f"{path}: no permission to write there. Choose another path.")
    sources = [os.path.expanduser(s) for s in inputs if isinstance(s, str | os.PathLike)]
    if file.exists() and any(os.path.exists(s) and file.samefile(s) for s in sources):
        raise GatewiseError(f"{path} is also an input, and would be lost. Choose another output.")
    if table and extension(file) not in _WRITERS:
        raise GatewiseError(f"{path}: a table is written as .csv, .tsv, .parquet or .jsonl.")


def _is_device(file: Path) -> bool:
    return file.exists() and not file.is_file()


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` only if the block succeeds."""
    file = Path(path).expanduser()
    if _is_device(file):  # such as /dev/null, which a rename would replace
        yield file
        return
    file = file.resolve()
    temporary = file.with_name(f".{secrets.token_hex(4)}-{file.name[-100:]}")
    try:
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        if file.exists():
            shutil.copymode(file, temporary)
        temporary.replace(file)
    finally:
        temporary.unlink(missing_ok=True)


def write_table(frame: pd.DataFrame, path: FilePath | None, inputs: Iterable[object] = ()) -> None:
    """Write `frame` in the format that the extension names. None or "-" is CSV on stdout."""
    if path is None or str(path) == "-":
        _write_delimited(frame, sys.stdout, ",")
        return
    check_output(path, inputs, table=True)
    with replacing(path) as temporary:
        _WRITERS[extension(path)](frame, temporary)


def _escaped(cells: pd.Series) -> pd.Series:
    if cells.dtype.kind in "biufmM":
        return cells
    return pd.Series(escape(pa.array(cells.astype("str"))), index=cells.index, dtype="str")


def _write_delimited(frame: pd.DataFrame, target: Any, separator: str) -> None:
    safe = pd.DataFrame({i: _escaped(cells) for i, (_, cells) in enumerate(frame.items())})
    safe.columns = pd.Index(_escaped(pd.Series(frame.columns, dtype="str")))
    # A spreadsheet set to another separator would split "a;=1" and run its second half.
    texts = [safe.columns, *(cells for _, cells in safe.items() if cells.dtype == "str")]
    splits = any(cells.str.contains(r"[;,\t\r][\s\"]*[=+\-@]|\r").any() for cells in texts)
    quoting: Any = csv.QUOTE_NONNUMERIC if splits else csv.QUOTE_MINIMAL
    safe.to_csv(target, sep=separator, index=False, quoting=quoting, lineterminator="\n")


def _write_json_lines(frame: pd.DataFrame, target: Path) -> None:
    # pandas' own writer rounds numbers and moves times to UTC.
    records = frame.astype(object).where(frame.notna(), None).to_dict("records")
    lines = [json.dumps(record, default=lambda value: value.isoformat()) for record in records]
    pd.Series(lines).to_csv(
        target, sep="\t", index=False, header=False, quoting=csv.QUOTE_NONE, lineterminator="\n"
    )


def _write_parquet(frame: pd.DataFrame, target: Path) -> None:
    frame.to_parquet(target, index=False)


_WRITERS: dict[str, Any] = {
    **dict.fromkeys((".csv", ".txt", ""), partial(_write_delimited, separator=",")),
    ".tsv": partial(_write_delimited, separator="\t"),
    **dict.fromkeys((".jsonl", ".ndjson"), _write_json_lines),
    **dict.fromkeys((".parquet", ".pq"), _write_parquet),
}
