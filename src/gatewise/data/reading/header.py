"""Find the header and the first row of data, below any titles and units."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from gatewise.data.reading.cells import Row, kind_of, name_key
from gatewise.data.reading.numbers import UNITS
from gatewise.settings.reading import ReadSettings

HEAD_ROWS = 200
Kinds = dict[int, str]  # for each column that holds numbers, dates or clock times, which it is

RULE = r"[-=+: ]*(?:---|===)[-=+: ]*"  # a line that a program draws across a table
_UNIT = re.compile(
    rf"[(\[{{].*[)\]}}]|-[-+]*|{RULE}|.{{0,5}}[°%/²³].{{0,8}}|{UNITS}|utc|[$€£]|\d{{4}} ?= ?100",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Hints:
    """What is known of a table before it is read: the arguments of `read_table`."""

    reading: ReadSettings
    formats: Mapping[str, str]
    names: Collection[str]
    keep_totals: bool
    keys: Collection[str] | None

    def measures(self, title: str) -> bool:
        """Whether a column is one that was named, and no id or time."""
        named, keys = (set(map(name_key, each or ())) for each in (self.names, self.keys))
        return name_key(title) in named - keys

    def count_names(self, row: Row) -> int:
        """How many of the names a row holds. One of several may be chance, and counts as none."""
        keys = {name_key(name) for name in self.names if not name.isdecimal()}
        count = len(keys.intersection(map(name_key, row[:500]))) if keys else 0
        return count if count >= min(2, len(keys)) else 0


@dataclass(frozen=True)
class Header:
    """Where the data starts, and what its columns are called and hold."""

    names: Row | None  # None when no row names the columns
    start: int  # the index of the first data row
    skipped: int  # rows of titles and units, blank ones not counted
    kinds: Kinds
    top: Sequence[Row] = ()  # all the rows above the data


def find_header(rows: list[Row], hints: Hints) -> Header:
    """Read the layout from a sheet's first rows, of which at least one is not blank."""
    filled = [index for index, row in enumerate(rows) if any(row)]
    kinds = column_kinds([rows[index] for index in filled[len(filled) // 2 :][-20:]])
    if "date" not in kinds.values() and len(filled) < 40:  # a footer may fill the lower half
        dated = sum(kind_of(rows[index][0]) == "date" for index in filled)
        kinds = {**kinds, 0: "date"} if 2 * dated > len(filled) else kinds
    width = Counter(_used_width(rows[index]) for index in reversed(filled)).most_common(1)[0][0]
    first = _first_data_row(rows, filled, kinds, width)
    above = [index for index in filled if index < first]
    said, named = hints.reading.header, _header_row(rows, above, kinds, width)
    if named is None and first < len(rows):
        # In a table of words alone, the first row is the header unless its words come again.
        likely = not (kinds or hints.formats.get("header") == "no" or _recurs(rows, first))
        named = first if said or (said is None and likely) else None
    undated = [i for i in filled[:50] if agreement(rows[i], kinds, only="date")[0] == 0]
    best = max(undated, key=lambda index: hints.count_names(rows[index]), default=0)
    if hints.count_names(rows[best]) > hints.count_names([] if named is None else rows[named]):
        named = best
    if named is None or said is False:
        gaps = [i for i in above if all(kind_of(cell) == "blank" for cell in rows[i])]
        full = [i for i in above if said is False and _used_width(rows[i]) >= width]
        start = min([first if named is None else named, *gaps, *full])
        return Header(None, start, sum(index < start for index in filled), kinds)
    # Rows between the header and the first clean row are data, unless they describe the columns.
    start = named + 1 + any(map(_is_rule, rows[named + 1 : named + 2]))
    for index in (i for i in above if i >= start and hints.reading.captions is not False):
        if not _describes_columns(rows[index], kinds, follows_one=start > named + 1):
            break
        start = index + 1
    return Header(
        rows[named], start, sum(index < start for index in filled) - 1, kinds, rows[:start]
    )


def _is_rule(row: Row) -> bool:
    """Whether a row underlines several columns."""
    return sum(map(bool, row)) > 1 and all(re.fullmatch(RULE, cell) for cell in row if cell)


def _used_width(row: Row) -> int:
    return next((i for i in range(len(row), 0, -1) if row[i - 1]), 0)


def column_kinds(rows: list[Row]) -> Kinds:
    kinds = {}
    for column in range(min(max(map(len, rows)), 200)):
        seen = Counter(kind_of(row[column]) for row in rows if column < len(row))
        del seen["blank"]
        if seen and seen["word"] * 2 < seen.total():
            del seen["word"]
            kinds[column] = seen.most_common(1)[0][0]
    return kinds


def agreement(row: Row, kinds: Kinds, only: str | None = None) -> tuple[int, int]:
    """How many of a row's cells hold their column's kind of value, and how many do not."""
    pairs = [(kind_of(row[i]), k) for i, k in kinds.items() if i < len(row) and only in (None, k)]
    same = sum(found == kind for found, kind in pairs)
    return same, sum(found != "blank" for found, _ in pairs) - same


def _counts_up(row: Row) -> bool:
    """Whether a row numbers its columns, as with hours 1 to 24 or years."""
    cells = row[: _used_width(row)]
    cells = cells[-max(3, len(cells) - 4) :]
    if len(cells) < 3 or not all(cell.isdecimal() and len(cell) < 9 for cell in cells):
        return False
    return all(int(b) - int(a) == 1 for a, b in pairwise(cells))


def _first_data_row(rows: list[Row], filled: list[int], kinds: Kinds, width: int) -> int:
    """The first row that fits its columns."""

    def fits(index: int) -> bool:
        if not kinds:
            return sum(map(bool, rows[index])) >= min(width, 2)
        same, other = agreement(rows[index], kinds)
        return len(rows[index]) >= min(width, 3) and same > 0 and other == 0

    # With no dates to match, a line such as "latitude,52.5" fits too. A blank line ends those.
    if kinds and "date" not in kinds.values():
        after_blank = [b for a, b in pairwise(filled[:30]) if b > a + 1 and rows[b] not in rows[:b]]
        named = [i for i in after_blank[:1] if agreement(rows[i], kinds) == (0, len(kinds))]
        filled = [i for i in filled if i > named[0]] if named and len(filled) > 60 else filled
    first = next(filter(fits, filled), len(rows))
    following = rows[first + 1 :][:3]
    numbers_columns = following and _counts_up(rows[first]) and not any(map(_counts_up, following))
    return first + 1 if numbers_columns else first


def _header_row(rows: list[Row], above: list[int], kinds: Kinds, width: int) -> int | None:
    """Of the rows above the data, the one that best names the columns."""

    def merit(index: int) -> tuple[int, ...]:
        row = rows[index]
        same, other = agreement(row, kinds)
        is_data = index > above[0] and _recurs(rows, index)
        naming = 0 if is_data else 2 if other > same else int(_counts_up(row))
        names = min(len(set(row) - {""}), width)
        is_dated = agreement(row, kinds, only="date")[0] > 0
        names_time = row[0] == "TIMESTAMP"  # a logger writes free-form units below this row
        place = index if naming else -index
        return naming, not is_dated, names > 1, not _is_units(row), names, names_time, place

    def count_filled(index: int) -> int:
        return sum(kind_of(cell) != "blank" for cell in rows[index][:400])

    titles = [i for i in above if not kinds and not any(rows[i][1:])]
    full = [i for i in above if len(rows[i]) >= width and 2 * count_filled(i) >= min(width, 400)]
    candidates = [i for i in full if i not in titles] or [
        i for i in above[-1:] if count_filled(i) > 1
    ]
    if not candidates:
        return None
    best = max(candidates, key=merit)
    best = next(index for index in candidates if rows[index] == rows[best])
    # With no dates, the lower of two rows of words may be data, so it is left to be asked about.
    # Above two columns of numbers, the upper is more likely a title such as "Operator,Ann".
    if kinds and "date" not in kinds.values() and (width > 2 or len(kinds) < width):
        while best - 1 in candidates and _names_each(rows[best - 1], kinds):
            best -= 1
    return best


def _names_each(row: Row, kinds: Kinds) -> bool:
    """Whether a row has a name of its own for each column of values."""
    names = {row[i] for i in kinds if i < len(row)}
    return agreement(row, kinds) == (0, len(kinds)) == (0, len(names)) and not _is_units(row)


def _is_units(row: Row) -> bool:
    cells = [cell for cell in row if cell]
    units = sum(bool(_UNIT.fullmatch(cell)) for cell in cells)
    return 2 * units > len(cells) and all(kind_of(cell) in ("word", "blank") for cell in cells)


def _describes_columns(row: Row, kinds: Kinds, follows_one: bool) -> bool:
    """Whether a row has units or captions where values belong. "A,kg," is data that lacks one."""
    values, words = agreement(row, kinds)
    if "date" in kinds.values() and not values and words >= (1 if follows_one else 2):
        return True
    in_place_of_values = (row[i] for i in kinds if i < len(row) and row[i] != "-")
    return _is_units(row) and any(kind_of(cell) == "word" for cell in in_place_of_values)


def _recurs(rows: list[Row], index: int) -> bool:
    """Whether one of a row's words comes again in its column, as an id does and a name does not."""
    words = [(i, cell) for i, cell in enumerate(rows[index][:20]) if kind_of(cell) == "word"]
    others = (row for row in rows[index + 1 :] if row != rows[index])
    return any(other[i : i + 1] == [cell] for other in others for i, cell in words)
