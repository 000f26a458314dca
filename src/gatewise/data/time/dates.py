"""Dates and clock times as people write them.

A column has few distinct dates and few distinct clock times, so the two are split and each
distinct text is parsed once.
"""

import datetime
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gatewise.arrays import Floats, Ints
from gatewise.data.time.zones import HOUR, MINUTE, SECOND, from_index

# Each applies to text whose punctuation has been turned into single spaces.
DATE_FORMATS = (
    *("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%y %m %d"),
    *("%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y"),
    *("%Y %m", "%m %Y", "%Y %b", "%b %Y", "%b %y", "%G w %V %u", "%Y d %j"),
)
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
_DATE_REWRITES = (
    (r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*", ""),
    (r"(\d)(st|nd|rd|th)\b", r"\1"),
    (rf"({_MONTHS.replace(' ', '|')})[a-z]*", r" \1 "),
    (r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3"),
    (r"(\d) ?m ?(\d)", r"\1 \2"),
    (r"[-/.,_'年月日\s]+", " "),
    (r"^ | $", ""),
    (r"^q ?([1-4]) ?(\d{4})$", r"\2 q\1"),
    *((rf"^(\d{{4}}) ?q ?{quarter + 1}$", rf"\1 {3 * quarter + 1}") for quarter in range(4)),
    (r"^(\d{4}) ?w ?(\d\d?)$", r"\1 w \2 1"),
)
_DATE_AND_CLOCK = (
    r"^(?P<date>.*?[\d日]\.?)(?:,? at |[\st_,]+)"
    r"(?P<clock>\d\d?[:.h]\d\d.*|\d\d? ?[ap]\.?m.*|\d{6}.*)$"
)
_CLOCK = (
    r"^(?P<hour>\d\d?)(?:[:.h]?(?P<minute>[0-5]\d)(?:[:.]?(?P<second>[0-5]\d(?:[.,]\d+)?))?)?"
    r" ?(?:(?P<half>[ap])\.?m\.?)?(?: - .*)?"
    r" ?(?P<zone>[a-z]{1,4})?(?:(?P<sign>[-+])(?P<hours>[01]?\d)(?::?(?P<minutes>[0-5]\d))?)?$"
)
_ZONE_HOURS = {
    "z": 0,
    "utc": 0,
    "gmt": 0,
    "cet": 1,
    "cest": 2,
    "eet": 2,
    "eest": 3,
    "jst": 9,
    "est": -5,
    "edt": -4,
    "mst": -7,
    "mdt": -6,
    "pst": -8,
    "pdt": -7,
    "aest": 10,
    "aedt": 11,
}


def distinct_texts(cells: pa.Array) -> tuple[pa.Array, Ints]:
    """The distinct texts, and each cell's place among them."""
    cells = cells.fill_null("")
    texts = pc.unique(cells)
    return texts, np.array(pc.index_in(cells, texts))


def parse_iso(cells: pa.Array) -> tuple[Floats, bool] | None:
    """The times and whether they are UTC, if all are ISO 8601 with no offset or with "Z"."""
    utc = bool(pc.all(pc.ends_with(cells, "Z")).as_py())
    with suppress(pa.ArrowInvalid):
        times = pc.cast(cells, pa.timestamp("us", "UTC" if utc else None))
        return np.array(times.cast(pa.int64()), dtype=np.float64), utc
    return None


def split_clock(cells: pa.Array) -> tuple[pa.Array, pa.Array]:
    """The date in each cell, and the clock time, which is "" where there is none."""
    if not pc.all(pc.string_is_ascii(cells)).as_py():
        cells = pc.utf8_normalize(cells, "NFKC")
    cells = pc.utf8_lower(cells)
    parts = pc.extract_regex(cells, _DATE_AND_CLOCK)
    dates = pc.coalesce(pc.struct_field(parts, "date"), cells)
    return dates, pc.struct_field(parts, "clock").fill_null("")


def parse_format(texts: pa.Array, form: str) -> Floats:
    """The times that a strptime format gives, with NaN where it does not fit."""
    zoned = "%z" in form.lower()
    times = pd.to_datetime(texts.to_pandas(), format=form, errors="coerce", utc=zoned)
    if "%y" in form:  # strptime reads 49 as 2049, and data comes from the past
        too_late = times.dt.year > datetime.date.today().year + 10
        times = times.mask(too_late, times - pd.DateOffset(years=100))
    return from_index(times)


def date_readings(texts: pa.Array) -> dict[str, Floats]:
    """The dates that each format gives for these texts, with NaN where it does not fit."""
    texts = pc.utf8_lower(texts)
    for pattern, replacement in _DATE_REWRITES:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    sample = texts[:: len(texts) // 20 + 1]
    likely = [form for form in DATE_FORMATS if not np.isnan(parse_format(sample, form)).all()]
    return {form: parse_format(texts, form) for form in likely or DATE_FORMATS[:1]}


def parse_clocks(texts: pa.Array) -> tuple[Floats, Floats]:
    """Each text's time since midnight and its UTC offset, each NaN where it gives none."""
    parts = pc.extract_regex(pc.utf8_lower(texts), _CLOCK)

    def text(name: str) -> pd.Series:
        return pc.struct_field(parts, name).to_pandas()

    def number(name: str) -> Floats:
        return np.array(("0" + text(name).str.replace(",", ".")).astype(np.float64))

    hour, half, zone, sign = number("hour"), text("half"), text("zone"), text("sign")
    hour = np.where(half != "", np.where(hour > 12, np.nan, hour % 12 + 12 * (half == "p")), hour)
    times = hour * HOUR + number("minute") * MINUTE + np.rint(number("second") * SECOND)
    shift = np.where(sign == "-", -1, 1) * (number("hours") * HOUR + number("minutes") * MINUTE)
    offsets = np.where(sign != "", shift, zone.map(_ZONE_HOURS).astype(np.float64) * HOUR)
    times[(times > 24 * HOUR) | np.array((zone != "") & np.isnan(offsets))] = np.nan
    return np.where(np.array(pc.equal(texts, "")), 0, times), offsets
