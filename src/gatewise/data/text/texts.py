"""Texts as users hold them: in a list, or in a file with one on each line."""

import os
import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_scalar

from gatewise.data.reading.files import FilePath, extension, read_text
from gatewise.data.reading.sources import read_table
from gatewise.data.reading.table import Table
from gatewise.errors import GatewiseError
from gatewise.settings.reading import ReadSettings

FASTTEXT_PREFIX = "__label__"
_TABLES = {".csv", ".tsv", ".parquet", ".pq", ".jsonl", ".ndjson", ".json", ".xlsx", ".xls", ".ods"}


def is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def name_of(data: Any) -> str:
    """What messages call the data."""
    return str(data) if is_path(data) else "The data"


def is_table_file(data: Any) -> bool:
    return is_path(data) and extension(data) in _TABLES


def texts_in_memory(data: Any) -> list[str] | None:
    """A list, Series or flat array of texts, with "" for a missing one; None for anything else."""
    if not isinstance(data, list | tuple | pd.Series | np.ndarray):
        return None
    if not all(isinstance(item, str) or (is_scalar(item) and pd.isna(item)) for item in data):
        return None
    return [str(item) if isinstance(item, str) else "" for item in data]


def read_lines(path: FilePath, reading: ReadSettings) -> list[str]:
    """Every line, blank ones too. Only a line feed ends one, as texts hold other separators."""
    text = read_text(path, reading)
    if not text:
        raise GatewiseError(f"{path} is empty.")
    return text.removesuffix("\n").split("\n")


def label_text_table(
    lines: list[str], name: str, reading: ReadSettings, classes: Collection[str] | None = None
) -> Table:
    """Lines of a label and a text, as the columns "label" and "text".

    The label ends at the first space, or at the first tab where most lines have one.

    Args:
        classes: Makes the labels optional. Unless nearly every line starts with one of these, each
            whole line is a text.
    """
    filled = sum(bool(line.strip()) for line in lines)
    mark = "\t" if 2 * sum("\t" in line for line in lines) > filled else None
    pairs = [
        [*(line.split(mark, 1) if mark and mark in line else line.split(None, 1)), "", ""]
        for line in lines
    ]
    labels = [pair[0].strip().removeprefix(FASTTEXT_PREFIX) for pair in pairs]
    texts = [pair[1] for pair in pairs]
    named = re.fullmatch(r"\s*labels?\s+\w+\s*", lines[0], re.I) and labels.count(labels[0]) == 1
    first = int(bool(named) if reading.header is None else reading.header)
    if classes is not None and sum(label in classes for label in labels) < 0.9 * (filled - first):
        labels, texts, first = [""] * len(lines), lines, int(bool(reading.header))
    frame = pd.DataFrame({"label": labels[first:], "text": texts[first:]}, dtype="str")
    if frame.empty:
        raise GatewiseError(f"{name} has no rows of data.")
    return replace(read_table(frame, reading), name=name, rows=np.arange(first, len(lines)) + 1)
