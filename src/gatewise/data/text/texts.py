"""Texts as users hold them: in a list, or in a file with one on each line."""

import os
import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray
from pandas.api.types import is_scalar

from gatewise.data.reading.cells import TEXT
from gatewise.data.reading.files import FilePath, extension, read_text
from gatewise.data.reading.sources import read_table
from gatewise.data.reading.table import Table
from gatewise.errors import GatewiseError
from gatewise.notes import note, warn
from gatewise.settings.reading import ReadSettings
from gatewise.wording import counted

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
    if hasattr(data, "to_pandas") and not hasattr(data, "columns"):  # of Polars or Arrow
        data = data.to_pandas()
    if not isinstance(data, list | tuple | np.ndarray | pd.Series | pd.Index | ExtensionArray):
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
    lines: list[str],
    name: str,
    reading: ReadSettings,
    classes: Collection[str] | None = None,
    also_words: Collection[str] = (),
) -> Table:
    """Lines of a label and a text, as the columns "label" and "text".

    The label ends at the first space, or at the first tab where most lines have one.

    Args:
        classes: Makes the labels optional. Each line is then read alone: it has a label if it
            starts with one of these, or with fastText's prefix.
        also_words: Classes that a text may start with. They are labels only before a tab.
    """
    named = re.fullmatch(r"\s*labels?\s+(text|review|sentence)s?\s*", lines[0], re.IGNORECASE)
    if classes is None:
        tabs = 2 * sum("\t" in line for line in lines) > sum(bool(line.strip()) for line in lines)
        pairs = [_split_label(line, tabs) for line in lines]
        once = [label for label, _ in pairs].count(pairs[0][0]) == 1
        named = re.fullmatch(r"\s*labels?\s+\w+\s*", lines[0], re.IGNORECASE) if once else None
    else:
        lines = _without_trailing_blanks(lines)
        pairs = [_split_known_label(line, classes, also_words) for line in lines]
        starts = (_split_label(text, at_tab=False)[0] for label, text in pairs if not label)
        if count := sum(word in also_words for word in starts):
            warn(
                f"{name}: the first word of {counted(count, 'line')} is also a label. It is read "
                "as part of the text; to mark it as a label, put a tab after it."
            )
    labels, texts = zip(*pairs, strict=True)
    first = int(bool(named) if reading.header is None else reading.header)
    frame = pd.DataFrame({"label": labels[first:], "text": texts[first:]}, dtype=TEXT)
    if frame.empty:
        raise GatewiseError(f"{name} has no rows of data.")
    table = read_table(frame, replace(reading, captions=False), keep_totals=True)
    return replace(table, name=name, rows=np.arange(first, len(lines)) + 1)


def _without_trailing_blanks(lines: list[str]) -> list[str]:
    """Blank lines at the end are an editor's, unless there are empty texts further up too."""
    filled = [number for number, line in enumerate(lines, 1) if line.strip()]
    if not filled or not len(filled) == filled[-1] < len(lines):
        return lines
    note(f"Dropped {counted(len(lines) - len(filled), 'empty row')}.")
    return lines[: len(filled)]


def _split_label(line: str, at_tab: bool) -> tuple[str, str]:
    label, text, *_ = *line.split("\t" if at_tab and "\t" in line else None, 1), "", ""
    return label.strip().removeprefix(FASTTEXT_PREFIX), text


def _split_known_label(
    line: str, classes: Collection[str], also_words: Collection[str]
) -> tuple[str, str]:
    label, text = _split_label(line, at_tab=True)
    if "\t" in line and label in classes:
        return label, text
    label, text = _split_label(line, at_tab=False)
    if line.startswith(FASTTEXT_PREFIX) or (label in classes and label not in also_words):
        return label, text
    return "", line
