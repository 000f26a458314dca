"""Sentences of tokens and their tags, from a file, a table or lists."""

from ast import literal_eval
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pandas as pd

from gatewise.data.reading.cells import TEXT
from gatewise.data.reading.files import extension
from gatewise.data.reading.sources import read_table
from gatewise.data.reading.table import Table
from gatewise.data.text.tag_files import TagFile, looks_like_conllu, read_columns, read_conllu
from gatewise.data.text.texts import is_path, is_table_file, name_of, read_lines, texts_in_memory
from gatewise.errors import GatewiseError
from gatewise.settings.reading import ReadSettings
from gatewise.settings.tag_columns import TagColumns
from gatewise.wording import listed

# What each column is called when no option names it.
TOKEN_NAMES = ("token", "tokens", "word", "words", "form")
TAG_NAMES = ("tag", "tags", "label", "labels", "upos", "ner", "ner_tags", "pos")
SENTENCE_NAMES = ("sentence", "sentence_id", "sent_id", "sentence #")
_SEQUENCES = (list, tuple, pd.Series, np.ndarray)


@dataclass(frozen=True)
class Sentences:
    """Tokens, and where they came from.

    Attributes:
        tags: One for each token, end to end, and None where it is missing. Empty if not asked for.
        ids: Each sentence's id in the table, or else its number from 1.
        file: The text file, if it had a token on each line.
    """

    name: str
    tokens: list[list[str]]
    tags: list[str | None]
    ids: Sequence[Any]
    file: TagFile | None = None


def read_tagged(
    data: Any, y: Any, columns: TagColumns, reading: ReadSettings, exact: bool = True
) -> Sentences:
    """Sentences with their tags. Unless `exact`, the usual column names serve as well."""
    if isinstance(data, _SEQUENCES):
        texts = texts_in_memory(data)
        return _from_lists("The data", map(str.split, texts) if texts else data, y, tagged=True)
    if y is not None:
        raise GatewiseError("y goes with lists of tokens. Name a column of tags with tag=.")
    lines = _lines(data, reading)
    return _from_table(*_table(data, lines, columns, reading), columns, exact, tagged=True)


def read_untagged(
    data: Any,
    columns: TagColumns,
    reading: ReadSettings,
    tags: Collection[str],
    split: Callable[[str], list[str]],
) -> Sentences:
    """Sentences to tag. They may also be running text, a sentence a line, which `split` cuts."""
    lines = _lines(data, reading)
    texts = lines if lines and _is_running_text(data, lines, tags) else texts_in_memory(data)
    if texts is not None:
        return _from_lists(name_of(data), map(split, texts), None, tagged=False)
    if isinstance(data, _SEQUENCES):
        return _from_lists("The data", data, None, tagged=False)
    return _from_table(*_table(data, lines, columns, reading), columns, False, tagged=False)


def _lines(data: Any, reading: ReadSettings) -> list[str] | None:
    """A .tsv is read by line, since a quotation mark in it is a token."""
    by_line = is_path(data) and (not is_table_file(data) or extension(data) == ".tsv")
    return read_lines(data, reading) if by_line else None


def _is_running_text(path: Any, lines: list[str], tags: Collection[str]) -> bool:
    content = [line for line in lines if line.strip() and not line.startswith("#")]
    fields = (line.split() for line in content)
    tagged = sum(len(row) == 1 or any(cell in tags for cell in row[1:]) for row in fields)
    tabbed = sum("\t" in line for line in content)
    return extension(path) != ".conllu" and max(tagged, tabbed) <= 0.9 * len(content)


def _table(
    data: Any, lines: list[str] | None, columns: TagColumns, reading: ReadSettings
) -> tuple[Table, TagFile | None]:
    if lines is None:
        given = [name for name in (columns.token, columns.tag, columns.id) if name]
        usual = {*TOKEN_NAMES, *TAG_NAMES, *SENTENCE_NAMES, *given}
        return read_table(data, reading, names=usual, keep_totals=True), None
    if extension(data) == ".conllu" or looks_like_conllu(lines):
        file = read_conllu(lines, str(data))
    else:
        asked = (
            name.casefold() for name in vars(columns).values() if name and not name.isdecimal()
        )
        names = {*TOKEN_NAMES, *TAG_NAMES, *SENTENCE_NAMES, *asked}
        file = read_columns(lines, str(data), names, reading.header)
    if not file.rows:
        raise GatewiseError(f"{data} holds no tokens.")
    frame = pd.DataFrame(file.fields, columns=list(file.names), dtype=TEXT)
    table = read_table(frame, replace(reading, captions=False), keep_totals=True)
    return replace(table, name=str(data), rows=np.array(file.rows) + 1), file


def _from_table(
    table: Table, file: TagFile | None, columns: TagColumns, exact: bool, tagged: bool
) -> Sentences:
    numbered = table.columns[0] == "1"
    counts_words = len(table.columns) > 2 and numbered and all(map(str.isdecimal, table.texts("1")))
    token = _column(table, columns.token, TOKEN_NAMES, exact)
    token = token or (("2" if counts_words else "1") if numbered else None)
    tag = _column(table, columns.tag, TAG_NAMES, True) if tagged else token
    tag = tag or (table.columns[-1] if numbered else None)
    if not token or not tag or (tagged and tag == token):
        raise table.error(
            None,
            None,
            f"a column of {'tags' if token else 'tokens'} is needed, and there are only "
            f"{listed(table.columns)}. Name it with {'--tag' if token else '--token'}, or pass "
            "--no-header if the first row is data.",
        )
    if (lists := _lists(table.column(token))) is not None:
        return _from_lists(table.name, lists, _lists(table.column(tag)) or [None], tagged)

    starts = np.array(file.starts) if file else np.diff(table.rows, prepend=-2) > 1
    ids = None
    if key := _column(table, columns.id, SENTENCE_NAMES, exact):
        # Many files name a sentence on its first row only.
        keys = pd.Series(table.labels(key))
        given = keys.ffill()
        starts |= given.cat.codes.diff().ne(0).to_numpy()
        ids = table.column(key).where(keys.notna()).ffill()[starts].tolist()
    words = table.texts(token)
    edges = [*np.flatnonzero(starts), len(words)]
    tokens = [words[start:stop] for start, stop in pairwise(edges)]
    unset = ("", "_") if file and file.is_conllu else ("",)
    cells = map(str.strip, table.texts(tag) if tagged else ())
    tags = [None if cell in (*unset, *table.reading.missing) else cell for cell in cells]
    return Sentences(table.name, tokens, tags, ids or range(1, len(tokens) + 1), file)


def _column(table: Table, asked: str | None, usual: Sequence[str], exact: bool) -> str | None:
    if asked and (exact or table.has(asked)):
        return table.find(asked)
    return next((table.find(name) for name in usual if table.has(name)), None)


def _lists(cells: pd.Series) -> list[Any] | None:
    """A column with a whole sentence in each cell. In a text file, that is written as a list."""
    if not isinstance(cells.iloc[0], _SEQUENCES) and not str(cells.iloc[0]).startswith("["):
        return None
    try:
        rows = [literal_eval(cell) if isinstance(cell, str) else cell for cell in cells]
    except (ValueError, SyntaxError, MemoryError, RecursionError):
        return None
    return rows if all(isinstance(row, _SEQUENCES) for row in rows) else None


def _from_lists(name: str, sentences: Iterable[Any], y: Any, tagged: bool) -> Sentences:
    tokens = _nested(name, sentences, "tokens")
    ids = range(1, len(tokens) + 1)
    if not tagged:
        return Sentences(name, tokens, [], ids)
    if y is None:
        raise GatewiseError("pass the tags as y: a list of them for each sentence.")
    tags = _nested(name, y, "tags")
    if len(tags) != len(tokens):
        raise GatewiseError(f"{name} has {len(tokens):,} sentences, and tags for {len(tags):,}.")
    for number, (words, given) in enumerate(zip(tokens, tags, strict=True), 1):
        if len(words) != len(given):
            raise GatewiseError(
                f"{name}, sentence {number}: {len(words)} tokens have {len(given)} tags. Give each "
                "token one, or None."
            )
    return Sentences(name, tokens, [tag or None for tag in chain.from_iterable(tags)], ids)


def _nested(name: str, rows: Iterable[Any], what: str) -> list[list[str]]:
    rows = list(rows)
    if not all(isinstance(row, _SEQUENCES) for row in rows):
        raise GatewiseError(f"{name} must have a list of {what} for each sentence.")
    return [["" if item is None else str(item) for item in row] for row in rows]
