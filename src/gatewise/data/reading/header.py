"""Find the table among a sheet's rows: below titles and units, above totals and footnotes."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from gatewise.data.reading.numbers import MISSING

Row = list[str]
HEAD_ROWS = 200

_KINDS = {
    "number": r"[-+−(]?[$€£¥₹]? ?[-−]?(\d+([.,' \xa0\u202f]\d{3})*([.,]\d*)?|[.,]\d+)"
    r"(e[-+]?\d+)? ?[%$€£)-]?|true|false|-?inf(inity)?",
    "clock": r"\d\d?[:.]\d\d([:.]\d\d([.,]\d+)?)? ?([ap]m)?( ?- ?\d\d?:\d\d)?",
    "date": r"\d{1,4}[-/.年]\d\d?([-/.月]\d.*|月)?|\d\d?/\d{4}|\d{8}[t ]\d.*|\d{4}\W?[qw]\d\d?"
    r"|q\d\W?\d{4}|(\w+,? )?(\d\d?\W{0,2})?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    r"[a-z]{0,6}\W{0,2}\d[\d\W]*([a-z]{1,3}[\d\W]*){0,3}",
}
_PATTERNS = {kind: re.compile(pattern, re.IGNORECASE) for kind, pattern in _KINDS.items()}
_UNIT = re.compile(
    r"[(\[].*[)\]]|-+|.{0,5}[°%/²³].{0,8}|units?|[kmg]?(w|wh|va|var|v|a|hz|pa|g|m|s|l)|[cfkth]"
    r"|hpa|m?bar|psi|rpm|ppm|pcs|deg ?[cf]?|usd|eur|gbp|utc|[$€£]",
    re.IGNORECASE,
)
_TOTAL = re.compile(
    r"((grand|sub)[ -]?)?(totals?|totale|totaal|sum|summe|gesamt|average|mean|avg"
    r"|合计|总计|合計|平均|итого)\W*",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Header:
    """Where the data starts, and what its columns are called and hold."""

    names: Row | None  # None when no row names the columns
    start: int  # the index of the first data row
    skipped: int  # rows of titles and units, blank ones not counted
    kinds: dict[int, str]  # for each column that holds numbers, dates or clock times


def kind_of(cell: str) -> str:
    """What a cell looks like: a "number", "clock", "date", "word" or "blank"."""
    if cell.lower() in MISSING:
        return "blank"
    if len(cell) > 48:
        return "word"
    return next((kind for kind, pattern in _PATTERNS.items() if pattern.fullmatch(cell)), "word")


def find_header(rows: list[Row], header: bool | None) -> Header:
    """Read the layout from a sheet's first rows, of which at least one is not blank."""
    filled = [index for index, row in enumerate(rows) if any(row)]
    kinds = _column_kinds([rows[index] for index in filled[len(filled) // 2 :][-20:]])
    width = Counter(_extent(rows[index]) for index in reversed(filled)).most_common(1)[0][0]
    first = _first_data_row(rows, filled, kinds, width)
    above = [index for index in filled if index < first]
    named = _header_row(rows, above, kinds, width)
    # In a table of words alone, the first row is the header unless its words come again.
    wordy = not kinds and first < len(rows) and not _recurs(rows[first], rows[first + 1 :])
    if named is None and first < len(rows) and (header or (header is None and wordy)):
        named, first = first, first + 1
        above.append(named)
    if named is None or header is False:
        gaps = [i for i in above if all(kind_of(cell) == "blank" for cell in rows[i])]
        start = min([first if named is None else named, *gaps])
        return Header(None, start, sum(index < start for index in above), kinds)
    # Rows between the header and the first clean row are data, unless they give units.
    start = named + 1
    while start < first and (not any(rows[start]) or _is_units(rows[start])):
        start += 1
    return Header(rows[named], start, sum(index < start for index in above) - 1, kinds)


def _extent(row: Row) -> int:
    return next((i for i in range(len(row), 0, -1) if row[i - 1]), 0)


def _said(row: Row) -> int:
    return sum(cell.lower() not in MISSING for cell in row)


def _column_kinds(rows: list[Row]) -> dict[int, str]:
    kinds = {}
    for column in range(min(max(map(len, rows)), 200)):
        seen = Counter(kind_of(row[column]) for row in rows if column < len(row))
        del seen["blank"]
        if seen and seen["word"] * 2 < seen.total():
            del seen["word"]
            kinds[column] = seen.most_common(1)[0][0]
    return kinds


def _agreement(row: Row, kinds: dict[int, str]) -> tuple[int, int]:
    """How many of a row's cells hold their column's kind of value, and how many do not."""
    pairs = [(kind_of(row[i]), kind) for i, kind in kinds.items() if i < len(row)]
    same = sum(found == kind for found, kind in pairs)
    return same, sum(found != "blank" for found, _ in pairs) - same


def _counts_up(row: Row) -> bool:
    """Whether a row numbers its columns, as with hours 1 to 24 or years."""
    cells = row[: _extent(row)]
    cells = cells[-max(3, len(cells) - 4) :]
    if len(cells) < 3 or not all(cell.isdecimal() and len(cell) < 9 for cell in cells):
        return False
    return all(int(b) - int(a) == 1 for a, b in pairwise(cells))


def _first_data_row(rows: list[Row], filled: list[int], kinds: dict[int, str], width: int) -> int:
    """The row that starts the first run of rows that fit their columns."""

    def fits(index: int) -> bool:
        same, other = _agreement(rows[index], kinds)
        if not kinds:
            return sum(map(bool, rows[index])) >= min(width, 2)
        wide_enough = len(rows[index]) >= min(width, 3)
        return wide_enough and same > 0 and other == 0

    # With no dates to match, a line such as "latitude,52.5" fits too. A blank line ends those.
    if kinds and "date" not in kinds.values():
        after_blank = [b for a, b in pairwise(filled[:30]) if b > a + 1 and rows[b] not in rows[:b]]
        named = [i for i in after_blank[:1] if _agreement(rows[i], kinds) == (0, len(kinds))]
        filled = [i for i in filled if i > named[0]] if named and len(filled) > 60 else filled
    first = next(filter(fits, filled), len(rows))
    following = rows[first + 1 :][:3]
    return first + bool(
        following and _counts_up(rows[first]) and not any(map(_counts_up, following))
    )


def _header_row(rows: list[Row], above: list[int], kinds: dict[int, str], width: int) -> int | None:
    """Of the rows above the data, the one that best names the columns."""

    def merit(index: int) -> tuple[int, ...]:
        row = rows[index]
        same, other = _agreement(row, kinds)
        naming = (
            0
            if _recurs(row, rows[index + 1 :]) and index > above[0]
            else 2 * (other > same) or _counts_up(row)
        )
        names = min(len(set(row) - {""}), width)
        return naming, names > 1, not _is_units(row), names, index if naming else -index

    wide_enough = [i for i in above if len(rows[i]) >= width and 2 * _said(rows[i]) >= width]
    candidates = wide_enough or [i for i in above[-1:] if _said(rows[i]) > 1]
    if not candidates:
        return None
    best = max(candidates, key=merit)
    return next(index for index in candidates if rows[index] == rows[best])


def _is_units(row: Row) -> bool:
    cells = [cell for cell in row if cell]
    units = sum(bool(_UNIT.fullmatch(cell)) for cell in cells)
    return 2 * units > len(cells) and all(kind_of(cell) in ("word", "blank") for cell in cells)


def _recurs(row: Row, others: list[Row]) -> bool:
    """Whether one of a row's words comes again in its column, as an id does and a name does not."""
    words = [(i, cell) for i, cell in enumerate(row[:20]) if kind_of(cell) == "word"]
    return any(other[i : i + 1] == [cell] for other in others if other != row for i, cell in words)


def footer_label(row: Row, kinds: dict[int, str]) -> int | None:
    """If a last row is a total or a footnote, the column that says so."""
    words = [i for i, cell in enumerate(row) if kind_of(cell) == "word"]
    if words == [0] and 0 in kinds and len(row) > 1 and not any(row[1:]):
        return 0
    dated = any(kind_of(row[i]) == "date" for i in kinds if i < len(row))
    totals = [i for i in words if is_total(row[i])]
    alone = totals == words and totals[:1] == [next(i for i, cell in enumerate(row) if cell)]
    return next((i for i in totals if not dated and (alone or kinds.get(i) == "date")), None)


def is_total(label: str) -> bool:
    return bool(_TOTAL.fullmatch(label))
