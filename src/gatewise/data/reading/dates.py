"""Dates and clock times as people write them.

A column has few distinct dates and few distinct clock times, so the two are split and each
distinct text is parsed once.
"""

import calendar
import datetime
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gatewise.arrays import Flags, Floats, Ints
from gatewise.data.reading.months import LANGUAGES, WEEKDAY, folded, months_named
from gatewise.data.time_units import DAY, HOUR, MINUTE, SECOND, from_index

# Every format that is read without --time-format. A space stands for any punctuation. The fields
# are strptime's, with %q for a quarter, %n for a period of a year, %N for the following year, and
# %J for a day of the year that may lack its zeros.
FORMATS = {
    "date": (
        *("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%y %m %d"),
        *("%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y"),
        *("%Y%m%d", "%d%m%Y", "%m%d%Y"),
        *("%Y %m", "%m %Y", "%Y %b", "%b %Y", "%b %y", "%Y%m"),
        *("%Y q %q", "q %q %Y", "%q q %Y", "q %q %y", "%q q %y"),
        *("%Y w %V", "w %V %Y", "%y w %V", "w %V %y", "%Y w %V %u", "%Y d %J"),
    ),
    # These look like a month or a counter, so they need more evidence than that they fit.
    "unmarked": ("%Y %V", "%V %Y", "%Y%V", "%Y %j", "%Y%j", "%Y %q", "%q %Y", "%Y%q"),
    # These name no calendar date: a fiscal year may start in any month.
    "period": (
        *(years := ("fy %Y", "fy %y", "%Y %N", "fy %Y %N", "fy %y %N")),
        *(
            form
            for year, part in product((*years, "%Y"), ("q %n", "p %n", "h %n", "s %n", "w %n"))
            if year != "%Y" or part[0] in "phs"
            for form in (f"{year} {part}", f"{part} {year}")
        ),
    ),
}
# Numbers that fit one of these may fit another too, or be a counter, so they need --time-format.
DOUBTFUL = "%y%m %y%W %Y%W %m%Y %y%m%d %d%m%y %m%d%y %d%m%Y %m%d%Y %Y%m %H%M".split()
# The weekday on which a week starts, and the day of January that lies in week 1: for ISO weeks,
# epidemiological weeks, and a spreadsheet's WEEKNUM. strptime knows only the first.
_WEEKS = {"%V": (calendar.MONDAY, 4), "%E": (calendar.SUNDAY, 4), "%K": (calendar.SUNDAY, 1)}
_DIGITS = {"Y": "4", "y": "2", "N": "2,4", "j": "3", "J": "1,3", "q": "1", "u": "1"}
_COMPACT_DIGITS = {"Y": "4", "j": "3", "q": "1"}
_MARKERS = {
    word: marker
    for marker, words in {
        "w": "w wk week cw kw woche sem semaine semana v vecka uke",
        "q": "q k kv qtr quarter quartal t trim",
        "p": "p period periode",
        "fy": "fy gj",
        "h": "h",
        "s": "s",
        "d": "d",
        "": "st nd rd th er of de del m r г 年 月 日 년 월 일",
    }.items()
    for word in words.split()
}
_TOKEN = re.compile(r"\d+|[^\W\d_]+|[^-/.,_'’()\s]")
_DATE_AND_CLOCK = (
    r"^(?P<date>.*?[\d日]\.?)(?:,? at |[\st_,]+)"
    r"(?P<clock>\d\d?[:.h]\d\d(?:$|\D.*)|\d\d? ?[ap]\.?m.*|\d{6}.*)$"
)
_PLAIN_DATE_AND_CLOCK = r"^[-./\d]*\d \d\d?:\d\d(?::\d\d)?$"
_CLOCK = (
    r"^(?P<hour>\d\d?)(?:[:.h]?(?P<minute>[0-5]\d)(?:[:.]?(?P<second>[0-5]\d(?:[.,]\d+)?))?)?"
    r" ?(?:(?P<half>[ap])\.?m\.?)?(?: - .*)?"
    r" ?(?P<zone>[a-z]{1,4})?(?:(?P<sign>[-+])(?P<hours>[01]?\d)(?::?(?P<minutes>[0-5]\d))?"
    r"(?: \(\D*\))?)?$"  # JavaScript adds the zone's name
)
_ZONE_HOURS = {
    "z": 0,
    "utc": 0,
    "gmt": 0,
    "cet": 1,
    "cest": 2,
    "eet": 2,
    "eest": 3,
    "est": -5,
    "edt": -4,
    "mst": -7,
    "mdt": -6,
    "pst": -8,
    "pdt": -7,
    "jst": 9,
    "aest": 10,
    "aedt": 11,
}
_EPOCH = datetime.date(1970, 1, 1)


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
    # Matching is several times as quick as extracting groups.
    if pc.all(pc.match_substring_regex(cells, _PLAIN_DATE_AND_CLOCK)).as_py():
        halves = pc.split_pattern(cells, " ")
        return pc.list_element(halves, 0), pc.list_element(halves, 1).fill_null("")
    if not pc.all(pc.string_is_ascii(cells)).as_py():
        cells = pc.utf8_normalize(cells, "NFKC")
        for half, words in (("am", "오전|上午|午前"), ("pm", "오후|下午|午後")):
            normal = pc.utf8_normalize(words, "NFKC")  # older Arrow leaves Hangul in pieces
            cells = pc.replace_substring_regex(cells, rf"(?:{normal}) ?([\d:]+)", rf"\1 {half}")
    parts = pc.extract_regex(cells, f"(?i){_DATE_AND_CLOCK}")
    dates = pc.coalesce(pc.struct_field(parts, "date"), cells)
    return dates, pc.struct_field(parts, "clock").fill_null("")


def parse_format(texts: pa.Array, form: str) -> Floats:
    """The times that a user's strptime format gives, with NaN where it does not fit."""
    cells = texts.to_pandas()
    if re.fullmatch("(%[yYGmdjVWUEKHMS]){2,}", form):  # as a number, it has no leading zero
        width = len(_EPOCH.strftime(re.sub("%[EK]", "%V", form)))
        cells = cells.str.zfill(width).where(cells != "")
    week = next((field for field in _WEEKS if field in form), None)
    if re.search("%[uwaAd]", form):  # it names the day itself
        if week == "%V":
            form = form.replace("%Y", "%G")
        week = None
    elif week:  # read its number as a day of the year
        form = form.replace(week, "%j").replace("%G", "%Y")
    elif re.search("%[WU]", form):  # strptime needs a weekday
        cells, form = cells + (" 0" if "%U" in form else " 1"), f"{form} %w"
    times = pd.to_datetime(cells, format=form, errors="coerce", utc="%z" in form.lower())
    if "%y" in form:
        times = times.mask(times.dt.year > _latest_year(), times - pd.DateOffset(years=100))
    if week:
        return _week_starts(times, *_WEEKS[week])
    values = from_index(times)
    with suppress(ValueError):  # pandas 2 parses only the years from 1678 to 2261
        for place, text in cells[times.isna() & (cells.str.len() > 0)].items():
            time = datetime.datetime.strptime(text, form)
            values[place] = time.replace(tzinfo=time.tzinfo or datetime.UTC).timestamp() * SECOND
    return values


def _week_starts(times: pd.Series, weekday: int, january_day: int) -> Floats:
    """For the nth day of a year, the start of its nth week, or NaN if it has no such week."""
    past = times.dt.day_of_year - 1
    anchors = times + pd.to_timedelta(january_day - 1 - past, unit="D")
    starts = anchors + pd.to_timedelta(7 * past - (anchors.dt.day_of_week - weekday) % 7, unit="D")
    exists = (starts + pd.Timedelta(days=january_day - 1)).dt.year <= times.dt.year
    return from_index(starts.where(exists))


def date_readings(texts: Sequence[str], languages: Sequence[str] = LANGUAGES) -> dict[str, Floats]:
    """The value of each text by each format that fits some of them, with NaN where it does not.

    A period's value is `100 * year + n`.
    """
    sample = _normalised(texts[:: len(texts) // 50 + 1], languages)
    forms = [form for group in FORMATS.values() for form in group]
    forms = [form for form in forms if any(map(_pattern(form).fullmatch, sample))]
    plain = _normalised(texts, languages) if forms and len(sample) < len(texts) else sample
    readings = {form: np.array([_value(text, form) for text in plain]) for form in forms}
    return {form: values for form, values in readings.items() if not np.isnan(values).all()}


def share_of_dates(texts: Sequence[str], languages: Sequence[str] = LANGUAGES) -> float:
    """The largest share of the texts that one format reads."""
    readings = date_readings(texts, languages).values()
    return max((float(np.mean(~np.isnan(values))) for values in readings), default=0.0)


def longer_periods(texts: Sequence[str]) -> Flags:
    """Which texts name a longer period than the others, as "Q1 2020" does among months."""
    words = (_TOKEN.findall(folded(text[:60])) for text in texts)
    marks = [frozenset(map(_MARKERS.get, row)) & {"q", "h", "fy"} for row in words]
    usual = max(dict.fromkeys(marks), key=marks.count, default=None)
    return np.array([bool(mark) and mark != usual for mark in marks], dtype=bool)


def _normalised(texts: Sequence[str], languages: Sequence[str]) -> list[str]:
    """Numbers and markers between single spaces: "Tue, 5th March '24" becomes "5 b3 24"."""
    rows = [_TOKEN.findall(folded(text[:60])) for text in texts]
    words = {t for row in rows if len(row) > 1 for t in row if t.isalpha() and t not in _MARKERS}
    months = months_named(words, languages)
    plain = {word: "" if n == WEEKDAY else f"b{n}" for word, n in months.items()} | _MARKERS
    rows = [list(filter(None, (plain.get(token, token) for token in row))) for row in rows]
    # A name before a whole date is a weekday, though "mar" is March too.
    return [" ".join(row[1:] if len(row) == 4 and row[0][0] == "b" else row) for row in rows]


@cache
def _pattern(form: str) -> re.Pattern[str]:
    digits, usual = (_DIGITS, "1,2") if " " in form else (_COMPACT_DIGITS, "2")

    def field(found: re.Match[str]) -> str:
        name = found[1]
        return (
            "b(?P<m>[0-9]+)" if name == "b" else f"(?P<{name}>[0-9]{{{digits.get(name, usual)}}})"
        )

    return re.compile(re.sub(r"%(\w)", field, form))


def _value(text: str, form: str) -> float:
    if not (found := _pattern(form).fullmatch(text)):
        return np.nan
    parts = {name: int(digits) for name, digits in found.groupdict().items()}
    year = parts["Y"] if "Y" in parts else _latest_year() - (_latest_year() - parts["y"]) % 100
    if year not in (range(1000, 3000) if " " in form else range(1800, 2100)):
        return np.nan
    if form in FORMATS["period"]:
        follows = parts.get("N", year + 1) in (year + 1, (year + 1) % 100)
        return 100 * year + parts.get("n", 1) if follows and parts.get("n", 1) else np.nan
    try:
        if "V" in parts:
            date = datetime.date.fromisocalendar(year, parts["V"], parts.get("u", 1))
        elif (day := parts.get("j", parts.get("J"))) is not None:
            date = datetime.date(year, 1, 1) + datetime.timedelta(day - 1)
        else:
            month = 3 * parts["q"] - 2 if "q" in parts else parts["m"]
            date = datetime.date(year, month, parts.get("d", 1))
    except ValueError:
        return np.nan
    return (date - _EPOCH).days * DAY if date.year == year or "V" in parts else np.nan


def _latest_year() -> int:
    """The last year that two digits may stand for. Data comes from the past, so 49 is 1949."""
    return datetime.date.today().year + 10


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
