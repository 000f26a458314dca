"""Single cells: what one looks like, and how a typed value is written as text."""

import datetime
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from functools import lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gatewise.arrays import Flags
from gatewise.data.reading.dates import share_of_dates
from gatewise.data.reading.months import LANGUAGES
from gatewise.data.reading.numbers import CURRENCY, MISSING

Row = list[str]
# Text that is backed by Arrow, with NaN for a missing value. Only pandas 3 calls it "str".
try:
    TEXT = pd.StringDtype("pyarrow", na_value=np.nan)
except TypeError:  # pandas 2.2
    TEXT = pd.StringDtype("pyarrow_numpy")

_KINDS = {
    "number": rf"[-+−(]?{CURRENCY}?[ \xa0]?[-−]?"
    r"(\d+([.,'’ \xa0\u202f]\d{3})*([.,]\d*)?|[.,]\d+)"
    rf"(e[-+]?\d+)?[ \xa0]?({CURRENCY}|[)-])?|true|false|-?inf(inity)?",
    "clock": r"\d\d?[:.]\d\d([:.]\d\d([.,]\d+)?)? ?([ap]m)?( ?- ?\d\d?:\d\d)?|\d\d? ?[ap]m",
    # Looser than the formats, so that a row with a mistyped date is still taken for data.
    "date": r"\d{1,4}[-/.年]\d\d?([-/.月]\d.*|月)?|\d{8}[t ]\d.*",
}
_PATTERNS = {kind: re.compile(pattern, re.IGNORECASE) for kind, pattern in _KINDS.items()}
_CLOCK_AT_END = re.compile(r"(,? at |[\s,]+)\d\d?(:\d\d| ?[ap]\.?m).*", re.IGNORECASE)


def kind_of(cell: str) -> str:
    """What a cell looks like: a "number", "clock", "date", "word" or "blank"."""
    if cell.lower() in MISSING:
        return "blank"
    return "word" if len(cell) > 48 else _kind_of_short(cell)


@lru_cache(maxsize=4096)
def _kind_of_short(cell: str) -> str:
    for kind, pattern in _PATTERNS.items():
        if pattern.fullmatch(cell):
            return kind
    if not re.search(r"\d\d", cell):
        return "word"
    # In some language, a name such as "out_10" or "set 12" is a month and a year.
    languages = LANGUAGES if re.search(r"(19|20)\d\d", cell) else ["en"]
    return "date" if share_of_dates([_CLOCK_AT_END.sub("", cell)], languages) else "word"


def short_months(texts: Sequence[str]) -> set[str]:
    """The texts such as "janv.-20", which only together differ from ids such as "set 12"."""
    found = [m for text in texts if (m := re.fullmatch(r"(?:\d\d?\W+)?(\D{3,}?)\W+\d\d", text))]
    months = [match[0] for match in found]
    several = len({match[1] for match in found}) > 2
    return set(months) if several and share_of_dates(months) > 0.9 else set()


def cell_text(cell: object) -> str:
    """A typed value as a person would write it, so that 7.0 is the same id as 7."""
    if isinstance(cell, float | np.floating) and cell.is_integer() and abs(float(cell)) < 1e16:
        return str(int(cell))
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(round(cell.total_seconds()), 60)
        return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    return str(cell)


def is_typed(cell: object) -> bool:
    """Whether a cell is a date or a fraction, whose text must not be read as the locale's."""
    if isinstance(cell, float | np.floating):
        return not cell.is_integer()
    return isinstance(cell, Decimal | datetime.date)


def name_key(name: object) -> str:
    """A column's name without what does not matter: letter case, spaces and underscores."""
    return "".join(unicodedata.normalize("NFKC", str(name)).casefold().replace("_", " ").split())


def distinct_names(names: Row) -> Row:
    """Names for columns: a blank one becomes its number, and a second "a" becomes "a.2"."""
    given = set(names)
    taken: dict[str, None] = {}
    uses: Counter[str] = Counter()
    for number, name in enumerate(names, 1):
        name = base = name or (f"column {number}" if str(number) in given else str(number))
        while name in taken:
            uses[base] += 1
            name = f"{base}.{uses[base] + 1}"
        taken[name] = None
    return list(taken)


def text_series(cells: pa.Array) -> pd.Series:
    return pd.Series(pd.array(cells, dtype=TEXT), copy=False)


def as_text(cells: pa.Array) -> pa.Array:
    return cells.cast(pa.large_string()).fill_null("")


def is_filled(cells: pa.Array) -> Flags:
    is_text = pa.types.is_large_string(cells.type) or pa.types.is_string(cells.type)
    return as_flags(pc.not_equal(cells, "") if is_text else cells.is_valid())


def as_flags(mask: pa.Array) -> Flags:
    return np.array(mask.fill_null(False), dtype=bool)
