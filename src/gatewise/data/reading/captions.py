"""Captions below the header, such as a survey's questions, where no date sets them apart."""

import json
import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gatewise.arrays import Flags
from gatewise.data.reading.cells import Row, kind_of
from gatewise.data.reading.header import Header, Hints
from gatewise.errors import GatewiseError
from gatewise.wording import listed

_MOST_ROWS = 3
_SAMPLE = 5000
_QUESTION_MARKS = ("?", "？")
_CODE = re.compile(r"\w+[_.:]\S+")  # such as lost_card or sci.med


def find_captions(
    columns: list[pa.Array], filled: Flags, header: Header, name: str, hints: Hints
) -> dict[int, Row]:
    """The position and the filled cells of each row of captions.

    A row that is unlike the rest may also be an odd example, so the user is asked.
    """
    said, trained = hints.reading.captions, json.loads(hints.formats.get("captions", "null"))
    found: dict[int, Row] = {}
    if said is False or not header.names:
        return found
    for position in np.flatnonzero(filled[:_SAMPLE])[:_MOST_ROWS].tolist():
        row = {
            i: text for i, cells in enumerate(columns[:200]) if (text := cells[position].as_py())
        }
        cells = list(row.values())
        has_value = any(kind_of(text) == header.kinds.get(i) for i, text in row.items())
        if has_value or set(cells).intersection(hints.reading.missing):
            break
        is_known = (said and not found) or set(cells).intersection(trained or ())
        is_open = said or trained is None
        if not (is_known or (is_open and _is_unlike_the_rest(row, columns, header, hints))):
            break
        if not (is_known or said):
            raise GatewiseError(
                f"{name}, row {position + header.start + 1}: {listed(cells, 3)} is unlike the rows "
                "below: none of its cells comes again. It may be a second row of the header, as "
                "survey tools write. Pass --captions to skip it, or --no-captions if it is data, "
                "such as the one example of a class. If it is the header itself, name its columns."
            )
        found[position] = cells
    return found


def _is_unlike_the_rest(
    row: dict[int, str], columns: list[pa.Array], header: Header, hints: Hints
) -> bool:
    """Whether a row has a word among numbers or a surprising text, and no cell that recurs."""
    words = [i for i, text in row.items() if kind_of(text) == "word"]
    has_word_among_numbers = not header.kinds.keys().isdisjoint(words)
    # Examples to predict have no labels, and any text may come first among them.
    surprises = (_is_surprise(row[i], columns[i]) for i in words if not hints.keep_totals)
    if len(row) < 2 or not (has_word_among_numbers or any(surprises)):
        return False
    return not any(_recurs(text, columns[i]) for i, text in row.items())


def _is_surprise(text: str, cells: pa.Array) -> bool:
    """Whether at most one row in 20 is as new to its column, in its value or in its form."""
    counts = Counter(filter(None, cells[_MOST_ROWS:_SAMPLE].to_pylist()))
    alike = sum(count == 1 for count in counts.values())
    if text.endswith(_QUESTION_MARKS):
        alike = min(alike, sum(other.endswith(_QUESTION_MARKS) for other in counts))
    elif 4 * alike < 3 * counts.total():  # labels, which are written alike as free texts are not
        forms = Counter(map(_form, counts.elements()))
        if _form(text) not in forms:
            alike = sum(count == 1 for count in forms.values())
        elif _CODE.fullmatch(text) and len(counts) > 10:  # one more of many classes
            return False
    return counts.total() >= 8 and 20 * alike <= counts.total()


def _form(text: str) -> tuple[bool, bool, frozenset[str]]:
    """How a text is written: its letter case, and its digits and marks."""
    marks = re.sub(r"[^\W\d_]|\s", "", re.sub(r"\d", "0", text))
    return text[0].isupper(), text.isupper(), frozenset(marks)


def _recurs(text: str, cells: pa.Array) -> bool:
    """Whether another cell is the same or, as the next id is, the same but for its digits."""
    head = cells[:_SAMPLE].fill_null("")
    if set(pc.unique(head).to_pylist()) == {text, ""}:  # a tick box's caption is its one answer
        return False
    forms = pc.replace_substring_regex(head, "[0-9]+", "0").to_pylist()
    return forms.count(re.sub("[0-9]+", "0", text)) > 1 or pc.sum(pc.equal(cells, text)).as_py() > 1
