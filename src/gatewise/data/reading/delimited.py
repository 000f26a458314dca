"""Split delimited text into columns of cells, each kept as typed."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, zip_longest

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gatewise.data.limits import LIMITS, check_limit
from gatewise.data.reading.cells import Row, kind_of
from gatewise.data.reading.header import HEAD_ROWS, Hints
from gatewise.errors import GatewiseError
from gatewise.wording import quoted

SEPARATORS = {"\t": "tab", ";": "semicolon", "|": "bar", ",": "comma", " ": "space"}
_NO_SEPARATOR = "\x1f"
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_SAMPLE = 1 << 18
_BLOCK = 1 << 23
_CHUNK_CELLS = 500_000


def find_separator(text: str, hints: Hints) -> str:
    """The separator that is given or declared, shows the named columns, or splits rows evenly."""
    given, trained = hints.reading.separator, hints.formats.get("separator")
    if given is not None:
        return _character(given)
    if declared := re.match(r'"?sep=(.)"?\n', text, re.IGNORECASE):
        return declared[1]
    sample = text[: max(text.rfind("\n", 0, _SAMPLE), text.find("\n")) + 1] or text
    marks = [m for m in (*SEPARATORS, *([_character(trained)] if trained else [])) if m in sample]

    def count_names(mark: str) -> int:
        rows = (row for row in _first_rows(sample, mark, 50) if row[1:] or mark == _NO_SEPARATOR)
        return max(map(hints.count_names, rows), default=0)

    # In a tie the first wins. Names may hold spaces, so they are no evidence for that separator.
    choices = [_most_regular(sample, marks), *(m for m in marks if m != " "), _NO_SEPARATOR]
    return max(choices, key=count_names) if hints.names else choices[0]


def _most_regular(sample: str, marks: list[str]) -> str:
    scores = {mark: _regularity(sample, mark) for mark in marks}
    rows = [line.split() for line in islice(lines(sample), 1, 21) if line.strip()]
    numeric = bool(rows) and all(kind_of(cell) == "number" for row in rows for cell in row)
    spaces = scores.pop(" ", 0)
    best = max(scores, key=scores.__getitem__, default=",")
    if best == "," and numeric and _has_decimal_commas(sample):
        return " " if spaces else _NO_SEPARATOR
    by_spaces = scores.get(best, 0) < 0.5 and (spaces >= 0.8 or (spaces and numeric))
    return " " if by_spaces and not _is_table_above_notes(sample, best) else best


def _is_table_above_notes(sample: str, separator: str) -> bool:
    """Notes below a short table may outnumber its rows, and they are full of spaces."""
    head = list(islice(lines(sample), HEAD_ROWS))
    widths = [len(row) for row in _first_rows("".join(head[:5]), separator, 5)]
    ends_in_words = all(kind_of(cell) == "word" for line in head[-5:] for cell in line.split()[-2:])
    return ends_in_words and len(widths) > 1 and min(widths) == max(widths) > 1


def _character(separator: str) -> str:
    names = {"\\t": "\t"} | {name: mark for mark, name in SEPARATORS.items()}
    mark = names.get(separator.lower(), separator)
    if len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0':
        raise GatewiseError(f"--separator is one character, tab or space, not {quoted(separator)}.")
    return mark


def _has_decimal_commas(sample: str) -> bool:
    """Whether the commas lie inside numbers: in one named column, or between spaces."""
    first, *rest = sample.strip().split("\n", 20)[:20]
    if ("," in first and " " not in first.strip()) or re.search(r",[^\d\s]", first):
        return False
    cells = (cell for line in rest for cell in line.split()[:50])
    return all(re.fullmatch(r"-?[\d.]+(,\d+)?", cell) for cell in cells)


def _first_rows(sample: str, separator: str, most: int) -> list[Row]:
    rows: list[Row] = []
    with suppress(GatewiseError):  # a broken quote is reported when the file is split
        rows.extend(filter(None, islice(records(sample, separator, ""), most)))
    return rows


def _regularity(sample: str, separator: str) -> float:
    """The share of rows that have the usual number of cells, if that is more than one."""
    rows = _first_rows(sample, separator, HEAD_ROWS)
    widths = Counter(len(row) for row in reversed(rows))
    width, count = widths.most_common(1)[0] if rows else (1, 0)
    if width == 1 and (not rows or len(rows[0]) == 1 or len(rows) > 3):
        return 0
    # Sequences of unequal length have no usual width, but their cells are numbers.
    cells = [cell.strip() for row in rows[-5:] for cell in row[-5:]]
    ragged = sum(kind_of(cell) == "number" for cell in cells) > 0.8 * len(cells)
    return max(count / len(rows), 0.5 if ragged else 0)


def lines(text: str, start: int = 0) -> Iterator[str]:
    while start < len(text):
        end = text.find("\n", start) + 1 or len(text)
        yield text[start:end]
        start = end


def records(text: str, separator: str, name: str, offset: int = 0) -> Iterator[Row]:
    """Every row from `offset` on, blank ones included, so that rows count as in a spreadsheet."""
    tabs = (line.count("\t") for line in lines(text) if line.strip())
    if separator == "\t" and '"' in text and len(set(tabs)) == 1:
        return map(_split_at_tabs, lines(text, offset))
    return _quoted_records(text, separator, name, offset)


def _split_at_tabs(line: str) -> Row:
    """Most programs that write tabs never quote, so a quote counts only around a whole cell."""
    return [
        cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell
        for cell in line.removesuffix("\n").split("\t")
    ]


def _quoted_records(text: str, separator: str, name: str, offset: int) -> Iterator[Row]:
    csv.field_size_limit(LIMITS["bytes"])
    taken: list[str] = []

    def feed(start: int) -> Iterator[str]:
        for line in lines(text, start):
            taken.append(line)
            yield line.replace("\t", " ").strip() + "\n" if separator == " " else line

    number = text.count("\n", 0, offset) + 1
    while offset < len(text):
        try:
            for row in csv.reader(
                feed(offset), delimiter=separator, skipinitialspace=True, strict=True
            ):
                yield row
                offset, number = offset + sum(map(len, taken)), number + 1
                taken.clear()
            return
        except csv.Error:
            yield _loosely_quoted(taken[0], separator, f"{name}, row {number}")
            offset, number = offset + len(taken[0]), number + 1
            taken.clear()


def _loosely_quoted(first: str, separator: str, where: str) -> Row:
    """A row whose quotes break the rules. It never swallows the rows after it."""
    line = first.removesuffix("\n")
    if separator == "\t":
        return _split_at_tabs(line)
    if separator == _NO_SEPARATOR:
        return [line]
    if line.count('"') % 2:
        raise GatewiseError(f"{where}: a quote opens and never closes in {quoted(line)}. Close it.")
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def split(text: str, separator: str, head: list[Row], start: int, name: str) -> list[pa.Array]:
    """The columns of the rows from `start` on. `head` holds the first rows, already split.

    Arrow takes block after block while each line is one full row, ten times as fast as `records`.
    """
    width = max(map(len, head[start:]), default=0)
    loose_quotes = separator == "\t" or f'{separator} "' in text[:_SAMPLE]
    above = list(islice(lines(text), start))
    one_line_each = not any(line.count('"') % 2 for line in above)
    if separator == " " or width < 2 or (loose_quotes and '"' in text) or not one_line_each:
        return to_columns(islice(records(text, separator, name), start, None), name)
    blocks, offset = [], sum(map(len, above))
    while offset < len(text):
        end = text.find("\n", offset + _BLOCK) + 1 or len(text)
        if (block := _split_block(text[offset:end], separator, width)) is None:
            break
        blocks.append(block)
        offset = end
    done = pa.concat_tables(blocks).columns if blocks else []
    return to_columns(records(text, separator, name, offset), name, done)


def _split_block(text: str, separator: str, width: int) -> pa.Table | None:
    names = [str(column) for column in range(width)]
    raw = text.encode()
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(raw),
            pyarrow.csv.ReadOptions(column_names=names, block_size=len(raw) + 1, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid:
        return None
    # Arrow lets a stray quote run on over line ends, and says nothing.
    whole = len(table) == text.count("\n") + (not text.endswith("\n")) and text.count('"') % 2 == 0
    if whole and ("\n\n" in text or text.startswith("\n")):  # a blank line has no cells
        written = pa.array([line != "" for line in text.split("\n")[: len(table)]])
        table = pa.table([pc.if_else(written, cells, None) for cells in table.columns], names)
    return table if whole else None


def to_columns(rows: Iterator[Row], name: str, done: Sequence[pa.Array] = ()) -> list[pa.Array]:
    """Turn rows into columns, below any that are `done`. A cell that a short row lacks is null."""
    chunks = [list(column.chunks) for column in done]
    count, size = len(done[0]) if done else 0, 1
    while batch := list(islice(rows, size)):
        width = max(map(len, batch))
        check_limit("columns", width, name)
        check_limit("cells", max(width, len(chunks)) * (count + len(batch)), name)
        chunks += [[pa.nulls(count, pa.large_string())] for _ in range(width - len(chunks))]
        for chunk, cells in zip_longest(chunks, zip_longest(*batch)):
            chunk.append(pa.array(cells or [None] * len(batch), pa.large_string()))
        count, size = count + len(batch), max(_CHUNK_CELLS // max(len(chunks), 10), 100)
    return [pa.chunked_array(chunk) for chunk in chunks]
