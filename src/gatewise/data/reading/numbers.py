"""Numbers as people write them, and numbers that only stand for a failed reading."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gatewise.arrays import Flags, Floats
from gatewise.wording import quoted

MISSING = ("", "na", "n/a", "#n/a", "n.a.", "nan", "<na>", "null", "none", "\\n", "?")
DOTTED_MONTH = r"^(?:\d\d?\.(?:19|20)\d\d|(?:19|20)\d\d\.\d\d)$"
UNITS = (
    r"units?|[kmg]?(?:w|wh|va|var|v|a|hz|pa|g|m|s|l)|[cfkth]"
    r"|hpa|m?bar|psi|rpm|ppm|pcs|deg ?[cf]?|usd|eur|gbp"
)
CURRENCY = "(?:(?:us|[acr])?[$¢-¥֏؋৳฿៛₠-⃀]|usd|eur|gbp|chf|cny|rmb|jpy|元|%)"

_ANY_UNIT = r"(?:m[23]|[\pL°℃℉])(?:m[23]|[\pL°/%²³·. ]){0,11}?"
_NUMBER_AND_UNIT = rf"^\s*(?P<number>[^\pL]*\d)\pZ*(?P<unit>{_ANY_UNIT}|)\s*$"
# "101A" and "3 stars" may be names. A fraction, or a well-known unit, shows a measurement.
_QUANTITY = (
    rf"(?i)^[-−]?[\d.,]*(?:[.,]\d+\pZ?{_ANY_UNIT}"
    rf"|\d(?:\pZ(?:{UNITS})|\pZ?(?:°[cf]?|\pL+/\pL+)|[kmg]wh?|kg|mm))$"
)
_UNIT_FIX = "Write the whole column in one unit."
_GROUPED = r"(?:\d+|[1-9]\d{{0,2}}(?:{0}\d{{2,3}})*{0}\d{{3}})"
_SHAPES = {
    mark: rf"^[-+]?(?:{_GROUPED.format(group)}(?:{point}\d*)?|{point}\d+)(?:e[-+]?\d+)?$"
    for mark, point, group in (("point", r"\.", "[, ']"), ("comma", ",", "[. ']"))
}
_DOLLARS = r"^[-(]?[$£¥₹]\d+,"  # where these signs lead, a comma is no decimal mark
_REWRITES = (
    (r"[−–‒]", "-"),
    ("’", "'"),
    (r"^(\p{Sc} *-|- *\p{Sc})$", "0"),  # a spreadsheet's accounting format
    (r"^(true|yes)$", "1"),
    (r"^(false|no)$", "0"),
    (rf"^([-+(]?) ?{CURRENCY} ?", r"\1"),
    (rf" ?{CURRENCY}([-)]?)$", r"\1"),
    (r"^\((.*)\)$", r"-\1"),
    (r"^(.+)-$", r"-\1"),
)
_PLACEHOLDER = re.compile(r"-?9{3,}(\.9*)?|-99(\.9+)?|-?3276[78]|65535|-?214748364[78]|-[1-9]0{2,}")


class BadCellsError(Exception):
    """Some cells cannot be read. The table that holds them says where they are."""

    def __init__(self, cells: Flags, fault: str, fix: str = "") -> None:
        self.cells, self.fault, self.fix = cells, fault, fix


class GapMarkers:
    """What stands for a gap: the usual words, and the values of --missing."""

    def __init__(self, missing: Sequence[str]) -> None:
        self.given = [value for value in missing if value.lower() != "none"]
        self.extremes_are_real = len(self.given) < len(missing)
        values = np.array([_number_or_nan(text) for text in self.given], dtype=np.float64)
        # Single precision too, as a Parquet file's -99.9 may be.
        self.values = np.append(values, values.astype(np.float32))
        words = [text for text, value in zip(self.given, values, strict=True) if np.isnan(value)]
        self._words = pa.array([*MISSING, *map(str.lower, words)], pa.large_string())

    def to_null(self, text: pa.Array) -> pa.Array:
        """The same cells, null where they say that the value is missing."""
        text = pc.utf8_trim_whitespace(text)
        return pc.if_else(pc.is_in(pc.utf8_lower(text), self._words), None, text)


def _number_or_nan(text: str) -> float:
    with suppress(ValueError):
        return float(text)
    return np.nan


def parse(
    text: pa.ChunkedArray,
    gaps: GapMarkers,
    given_mark: str | None,
    likely_mark: Callable[[pa.Array], str | None],
) -> tuple[Floats, str | None]:
    """The values with NaN for a gap, and the decimal mark if it is given or the cells prove it.

    Args:
        likely_mark: Chooses the mark of simplified cells that fit both. None asks the user.
    """
    if (values := plain_numbers(text)) is None:
        text = pa.chunked_array(map(gaps.to_null, text.chunks), text.type)
        values = plain_numbers(text)
    if values is not None:
        if not pc.any(pc.match_substring(text, ".")).as_py():
            return values, None
        proven = (np.abs(values) >= 1000).any() or evident_mark(text[:200]) == "point"
        if given_mark == "point" or (proven and not given_mark):
            return values, "point"
    distinct = pc.unique(text).drop_null()
    codes = np.array(pc.index_in(text, distinct).fill_null(-1))
    signs = pc.struct_field(pc.extract_regex(distinct, r"(?P<sign>\p{Sc})"), "sign")
    if len(kinds := pc.unique(signs.drop_null())) > 1:
        other = np.append(pc.not_equal(signs, kinds[0]).fill_null(False), False)
        raise BadCellsError(other[codes], f"is not in {kinds[0]}, as other cells are", _UNIT_FIX)
    simple = simplify(gaps.to_null(distinct))
    mark = known = given_mark or evident_mark(simple)
    if mark is None:
        differs = np.abs(to_floats(simple, "point") - to_floats(simple, "comma")) > 0
        mark = likely_mark(simple) if differs.any() else "point"
        if mark is None and pc.any(pc.match_substring_regex(distinct, _DOLLARS)).as_py():
            mark = "point"
        if mark is None:
            raise BadCellsError(
                np.append(differs, False)[codes],
                "may have a decimal mark or a thousands mark",
                "Pass --decimal point or --decimal comma.",
            )
    values = np.append(to_floats(simple, mark), np.nan)
    if (unread := np.isnan(values) & np.append(simple.is_valid(), False)).any():
        raise BadCellsError(unread[codes], "is not a number")
    return values[codes], known


def split_unit(text: pa.ChunkedArray, gaps: GapMarkers) -> tuple[pa.ChunkedArray, str]:
    """Cells such as "12 kW" without their unit, and the unit, which all but the gaps must share."""
    text = gaps.to_null(text)
    parts = pc.extract_regex(text, _NUMBER_AND_UNIT)
    units = pc.struct_field(parts, "unit")
    if gaps.given:
        bare = pc.unique(text.filter(pc.equal(units, "")))
        marked = [np.isin(to_floats(simplify(bare), mark), gaps.values) for mark in _SHAPES]
        units = pc.if_else(pc.is_in(text, bare.filter(np.any(marked, axis=0))), None, units)
    counts = pc.value_counts(units.drop_null()).to_pylist()
    unit = max(counts, key=lambda entry: entry["counts"])["values"] if counts else ""
    if len(counts) > 1:
        usual = f"are in {quoted(unit)}" if unit else "have none"
        raise BadCellsError(
            np.array(pc.not_equal(units, unit).fill_null(False)),
            f"differs in its unit from most cells, which {usual}",
            f"{_UNIT_FIX} If this stands for a gap, name it with --missing.",
        )
    return pc.coalesce(pc.struct_field(parts, "number"), text), unit


def are_quantities(distinct: pa.Array, recurring: bool) -> Flags:
    """Which texts are measurements. Recurring ones are labels, unless many share one unit."""
    found = np.array(pc.match_substring_regex(distinct, _QUANTITY), dtype=bool)
    units = pc.struct_field(pc.extract_regex(distinct.filter(found), _NUMBER_AND_UNIT), "unit")
    return found & (not recurring or (len(units) >= 20 and len(pc.unique(units)) == 1))


def plain_numbers(cells: pa.Array) -> Floats | None:
    """The values, if every cell is null or a number as programs write them."""
    with suppress(pa.ArrowInvalid):
        return np.asarray(pc.cast(cells, pa.float64())).copy()  # Arrow's memory is read-only
    return None


def simplify(cells: pa.Array) -> pa.Array:
    """Take off currency and percent signs, and put every kind of minus sign in front."""
    cells = pc.utf8_lower(pc.utf8_normalize(cells, "NFKC"))
    for pattern, replacement in _REWRITES:
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def fits(cells: pa.Array, mark: str) -> Flags:
    """Which simplified cells are numbers when the decimal mark is a "point", or a "comma"."""
    return np.array(pc.match_substring_regex(cells, _SHAPES[mark]).fill_null(False), dtype=bool)


def evident_mark(cells: pa.Array) -> str | None:
    """The decimal mark that the simplified cells prove, as "1,5" does and "1,500" does not."""
    point, comma = fits(cells, "point").sum(), fits(cells, "comma").sum()
    return None if point == comma else "point" if point > comma else "comma"


def to_floats(cells: pa.Array, mark: str) -> Floats:
    """The values of simplified cells, with NaN for any that is no number."""
    cells = pc.if_else(fits(cells, mark), cells, None)
    cells = pc.replace_substring_regex(cells, "[, ']" if mark == "point" else "[. ']", "")
    return np.array(pc.cast(pc.replace_substring(cells, ",", "."), pa.float64()), dtype=np.float64)


def placeholders(values: Floats) -> list[float]:
    """Values such as -999 that loggers write for a failed reading, if far from the rest."""
    rest, found = values[~np.isnan(values)], []
    for _ in range(4):
        ends = {rest.min(), rest.max()} if len(rest) else set()
        suspects = [
            end for end in ends if _PLACEHOLDER.fullmatch(f"{end:.10g}") or abs(end) >= 1e20
        ]
        if not suspects:
            break
        found += suspects
        rest = rest[~np.isin(rest, suspects)]
    if not found or len(np.unique(rest[:: len(rest) // 10_000 + 1])) < 5:
        return []
    return [float(value) for value in sorted(found) if _is_far_from(value, values, rest)]


def _is_far_from(value: float, values: Floats, rest: Floats) -> bool:
    low, high = rest.min(), rest.max()
    if value > 0:
        return bool(value - high > 3 * (high - low))
    if value % 100 == 0:  # a round number is suspect only when it recurs
        return bool(low - value > high - low and np.count_nonzero(values == value) >= 3)
    return bool(low >= 0 or low - value > high - low)
