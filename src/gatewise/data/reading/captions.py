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
        if any(_is_value(text, i, header, hints) for i, text in row.items()):
            break
        cells = list(row.values())
        if (said and not found) or set(cells).intersection(trained or ()):
            found[position] = cells
        elif not _is_unlike_the_rest(row, columns, header, hints):
            break
        elif said:
            found[position] = cells
        elif trained is None:
            raise GatewiseError(
                f"{name}, row {position + header.start + 1}: {listed(cells, 3)} is unlike the rows "
                "below, and may be a second row of the header, as survey tools write. Pass "
                "--captions to skip it, or --no-captions if it is data. If it is the header "
                "itself, name its columns."
            )
        else:
            break
    return found


def _is_value(text: str, column: int, header: Header, hints: Hints) -> bool:
    return text in hints.reading.missing or kind_of(text) == header.kinds.get(column)


def _is_unlike_the_rest(
    row: dict[int, str], columns: list[pa.Array], header: Header, hints: Hints
) -> bool:
    """Whether a row has a word among numbers or a label of its own, and no cell that recurs."""
    words = [i for i, text in row.items() if kind_of(text) == "word"]
    # Examples to predict have no labels.
    labels = (i for i in words if not hints.keep_totals)
    odd_labels = (_is_odd_label(row[i], i, columns[i], header) for i in labels)
    if len(row) < 2 or not (header.kinds.keys() & words or any(odd_labels)):
        return False
    return all(pc.sum(pc.equal(columns[i], text)).as_py() == 1 for i, text in row.items())


def _is_odd_label(text: str, column: int, cells: pa.Array, header: Header) -> bool:
    """Whether a column holds labels, among which a new one such as `text` would be a surprise."""
    counts = Counter(filter(None, cells[_MOST_ROWS:_SAMPLE].to_pylist()))
    lone = sum(count == 1 for count in counts.values())
    if counts.total() < 8 or lone > np.sqrt(counts.total()) / 6:
        return False
    # A rare label is written like the others. That is no comfort under a name such as "Q1", or in
    # a row that lacks the numbers which the others have.
    is_code = any(map(str.isdigit, "".join((header.names or [])[column : column + 1])))
    return is_code or bool(header.kinds) or _shape(text) not in set(map(_shape, counts))


def _shape(text: str) -> tuple[bool, bool, str]:
    """A text's letter case, spaces and punctuation."""
    return text.islower(), text.isupper(), re.sub(r"\w", "", text)
