"""Texts as users hold them: in a list, or in a file with one on each line."""

from typing import Any

import numpy as np
import pandas as pd

from gatewise.data.files import FilePath, extension

_TABLES = (".csv", ".tsv", ".parquet", ".pq", ".jsonl", ".ndjson", ".json", ".xlsx", ".xls", ".ods")


def is_table_file(path: FilePath) -> bool:
    return extension(path) in _TABLES


def texts_in_memory(data: Any, column: str | None = None) -> list[str] | None:
    """A list, Series or flat array of texts, with "" for a missing one; None for anything else."""
    if not isinstance(data, list | tuple | pd.Series | np.ndarray):
        return None
    if not all(isinstance(item, str) or pd.isna(item) is True for item in data):
        return None
    return [item if isinstance(item, str) else "" for item in data]
