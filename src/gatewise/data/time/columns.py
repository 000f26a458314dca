"""The time of each row: from one column or several, from text, numbers or typed values."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gatewise.arrays import Flags, Floats, Ints
from gatewise.data.reading.cells import TEXT, kind_of
from gatewise.data.reading.table import Table
from gatewise.data.time.day_parts import HOUR_CODE, TimeOfDay, time_of_day
from gatewise.data.time.numeric import EXCEL_1970, dates_as_numbers, from_numbers, holds_dates
from gatewise.data.time.parsing import (
    by_given_format,
    parse_text,
    refuse_swapped_dates,
    refuse_times,
)
from gatewise.data.time.times import Times
from gatewise.data.time.years import ask_about_years, with_gregorian_years
from gatewise.data.time.zones import Zone
from gatewise.data.time_units import DAY, MINUTE, SECOND, YEAR, from_index
from gatewise.notes import note
from gatewise.wording import counted

_YEAR_1 = -719_162 * DAY
# The names of the parts of a date, in the order of `dates.FORMATS`, and the marker of each.
_PARTS = {
    "year": ("(fiscal.?)?years?|yr|yyyy|yy|fy|jahr|année|año|年份?", ""),
    "quarter": ("quarter|qtr|q|季度", "q"),
    "month": ("months?|mon?|monat|mois|mes|月份?", ""),
    "week": ("(iso.?)?weeks?|wk|kw|woche|周", "w"),
    "period": ("period", "p"),
    "day of year": ("day.?of.?year|doy|yday|julian.?day", "d"),
    "day": ("days?|dy|dd|tag|jour|día|日", ""),
}


def time_columns(table: Table, asked: Sequence[str], wide: bool = False) -> tuple[str, ...]:
    """The columns asked for or, failing those, a DataFrame's date index. "none" asks for none."""
    if tuple(asked) == ("none",) and not table.has("none"):
        return ()
    if table.date_index and not (wide and not asked) and not any(map(table.has, asked)):
        return (table.date_index,)
    return tuple(asked)


def date_columns(table: Table, used: Collection[str] = ()) -> list[str]:
    """The columns, other than those `used`, that hold dates or clock times."""

    def is_dated(name: str) -> bool:
        kind = table.kind(name)
        if kind != "number" or table.column(name).dtype.kind == "b":
            return kind == "time"
        return holds_dates(table, name)

    taken = {table.find(name) for name in used}
    return [name for name in table.columns[:200] if name not in taken and is_dated(name)]


def read_times(
    table: Table,
    names: Sequence[str] | str,
    timezone: str | None = None,
    series: Ints | None = None,
    for_grid: bool = False,
) -> Times:
    """Read the columns `names`.

    Args:
        series: Each row's series, within which an hour may come twice and midnight may pass.
        for_grid: Round times that have drifted. Otherwise they stay exact, as keys for results.
    """
    table = table.as_keys()
    names = [table.find(name) for name in ([names] if isinstance(names, str) else names)]
    table = with_gregorian_years(table, names)
    zone = Zone.named(timezone) if timezone else None
    if len(names) == 1:
        times, clock = _from_one_column(table, names[0], for_grid), None
    else:
        times, clock = _from_several_columns(table, names, zone is not None)
    if times.dated:
        ask_about_years(table, names, times.values)
    low, high = (_YEAR_1 - SECOND, 8000 * YEAR) if times.dated else (-(2.0**63), 2.0**63)
    refuse_times(table, names, ~((times.values > low) & (times.values < high)))
    if times.style == "clock":
        times = Times(_through_midnight(table, names, times.values, series) / SECOND, "count")
    table.formats["time"] = times.style
    if not times.dated:
        if zone:
            raise table.error(names[0], None, "--timezone needs dates, and this is a counter.")
        return times
    if for_grid:
        times = replace(times, values=_without_drift(times.values))
    if times.zone.name:
        if not zone and "/" in times.zone.name and table.column(names[0]).dtype.kind != "M":
            note(f"The UTC offsets change as in {times.zone.name}, so its clock is used.")
        return replace(times, zone=zone or times.zone)
    refuse_swapped_dates(table, names, times.values - times.ending)
    return _in_zone(times, zone, clock, series) if zone else times


def _through_midnight(
    table: Table, names: list[str], clocks: Floats, series: Ints | None
) -> Floats:
    """Clock times with no date, on which a jump of over half a day is a midnight."""
    keys = np.zeros(len(clocks)) if series is None else series
    steps = pd.Series(clocks).groupby(keys).diff().fillna(0)
    midnights = -np.rint(steps / DAY)
    steps += midnights * DAY
    by_series = pd.DataFrame({"on": steps > 0, "back": steps < 0}).groupby(keys).transform("any")
    fault = "is over 12 hours from the row before, and the rows are in no order to show its day"
    fix = "Name the date too, as in --time date,time, or put the rows in order."
    refuse_times(table, names, np.array(by_series.all(axis=1) & (midnights != 0)), fault, fix)
    return clocks + midnights.groupby(keys).cumsum().to_numpy(np.float64) * DAY


def _without_drift(values: Floats) -> Floats:
    """Times that a spreadsheet filled down drift off the whole minute or second. Put them back."""
    for unit, slack in ((MINUTE, SECOND), (SECOND, SECOND / 100)):
        if np.abs((values[:100] + slack) % unit - slack).max() > slack:
            continue
        whole = np.rint(values / unit) * unit
        off = values - whole
        # Any other constant offset is meant, as 23:59:59 is for the end of a day.
        small = 0 < np.abs(off).max() < SECOND / 10 and np.ptp(values % DAY) > unit
        drifts = (small or np.ptp(off) > 0) and np.abs(off).max() <= slack
        if drifts and len(np.unique(whole)) == len(np.unique(values)):
            note(f"Rounded {counted(np.count_nonzero(off), 'time')} that had drifted.")
            return whole
    return values


def _in_zone(times: Times, zone: Zone, clock: TimeOfDay | None, series: Ints | None) -> Times:
    """Local times as instants.

    Files differ in how they number the hours around a clock change: by the clock at an hour's
    end, by the clock at its start, or by counting from midnight. The right way repeats no hour.
    """
    wall = times.values
    instants = zone.to_instant(wall, _is_first_showing(wall, zone, series))
    ways = [instants]
    if times.ending:
        ways.append(zone.to_instant(wall - 1, _is_first_showing(wall - 1, zone, series)) + 1)
    if clock and clock.numbered:
        from_midnight = zone.to_instant(wall - clock.since_midnight) + clock.since_midnight
        long_day = clock.since_midnight.max() - clock.ending >= DAY
        ways = [from_midnight] if long_day else [*ways, from_midnight]
    keys = pd.DataFrame({"series": 0 if series is None else series}, index=range(len(wall)))
    best = ways[0]
    if len(ways) > 1:
        best = min(ways, key=lambda way: keys.assign(at=way).duplicated().sum())
    if best is not instants:
        return replace(times, values=best, zone=zone)
    skipped = np.flatnonzero(zone.to_wall(instants) != wall)
    if len(skipped) and np.ptp(wall % DAY):
        moved = counted(len(skipped), "time")
        note(f"Moved {moved} that the clock skips in {zone.name} an hour on.")
    return replace(times, values=instants, zone=zone, skipped=skipped)


def _is_first_showing(wall: Floats, zone: Zone, series: Ints | None) -> Flags:
    """For each row, whether it is the earlier of two that show the same local time."""
    earlier = np.ones(len(wall), dtype=bool)
    twice = np.flatnonzero(zone.to_instant(wall, earlier) != zone.to_instant(wall, ~earlier))
    if np.sign(np.diff(wall)).sum() < 0:  # newest first
        twice = twice[::-1]
    keys = pd.DataFrame({"wall": wall[twice], "series": 0 if series is None else series[twice]})
    earlier[twice] = ~keys.duplicated()
    return earlier


def _from_one_column(table: Table, name: str, for_grid: bool) -> Times:
    cells = table.column(name)
    if isinstance(cells.dtype, pd.PeriodDtype):
        cells = cells.dt.to_timestamp()
    elif cells.dtype == TEXT and cells.head(50).str.match(r"\d+ days? \d\d:", na=True).all():
        cells = pd.to_timedelta(cells, errors="coerce")  # as pandas writes a duration
    if cells.dtype.kind == "M":
        return _from_datetimes(pd.DatetimeIndex(cells))
    if cells.dtype.kind == "m":
        return Times(np.array(cells.dt.total_seconds(), dtype=np.float64), "count")
    if table.formats.get("time_format") == "period":
        marked = pc.replace_substring_regex(table.strings(name), r"^(\d{4})\W?(\d\d?)$", r"\1-P\2")
        table = replace(table, reading=replace(table.reading, time_format=None))
        return parse_text(table, [name], marked)
    form = table.reading.time_format
    if form in ("count", "epoch", "excel"):
        return from_numbers(table, name, for_grid)
    if form or table.kind(name) != "number":
        return parse_text(table, [name], table.strings(name))
    if "%" in table.formats.get("time_format", "") and (
        times := by_given_format(table, table.strings(name))
    ):
        return times
    if table.formats.get("time") != "count" and (text := dates_as_numbers(table, name)):
        return parse_text(table, [name], text)
    return from_numbers(table, name, for_grid)


def _from_datetimes(index: pd.DatetimeIndex) -> Times:
    values = from_index(index)
    if index.tz is None or index.hasnans:
        return Times(values)
    if name := getattr(index.tz, "key", None) or getattr(index.tz, "zone", None):
        return Times(values, zone=Zone(name))
    return Times(values, zone=Zone.of_offsets(values, from_index(index.tz_localize(None)) - values))


def _from_several_columns(
    table: Table, names: list[str], has_zone: bool
) -> tuple[Times, TimeOfDay | None]:
    """A date in one to three columns, then perhaps a clock time, or hours, minutes and seconds."""
    if "%" in table.formats.get("time_format", "") and (
        whole := by_given_format(table, _joined(*map(table.strings, names)))
    ):
        return whole, None
    text, rest = _date_text(table, names)
    if table.reading.time_format == "excel":  # the serial dates are ISO text by now
        table = replace(table, reading=replace(table.reading, time_format=None))
    if len(rest) == 1 and not _holds_numbers(table, rest[0]):
        starts = pc.replace_substring_regex(table.strings(rest[0]), r"^(\d\d?:\d\d)-\d.*$", r"\1")
        return parse_text(table, names, _joined(text, starts)), None
    clock = time_of_day(table, rest, has_zone)
    times = parse_text(table, names, text, clock.since_midnight)
    return replace(times, ending=clock.ending), clock


def _holds_numbers(table: Table, name: str) -> bool:
    if table.kind(name) == "number":
        return not _is_dotted_clock(table, name)
    return bool(pc.all(pc.match_substring_regex(table.strings(name)[:9], HOUR_CODE)).as_py())


def _is_dotted_clock(table: Table, name: str) -> bool:
    cells = table.strings(name)
    return bool(pc.all(pc.match_substring_regex(cells, r"^\d\d?\.\d\d(\.\d\d)?$")).as_py())


def _date_text(table: Table, names: list[str]) -> tuple[pa.Array, list[str]]:
    """The date of each row, and the columns that are left to give the time of day."""
    texts = {
        name: pc.replace_substring_regex(table.strings(name), r"^(\d+)\.0$| 00:00:00$", r"\1")
        for name in names
    }
    parts = {
        part: name
        for part, (pattern, _) in _PARTS.items()
        for name in names
        if re.fullmatch(pattern, name.strip(), re.IGNORECASE)
    }
    if parts.keys() & {"day", "day of year"}:
        parts.pop("period", None)  # of the day
    if "year" in parts and len(parts) > 1:
        if "day" in parts and not parts.keys() & {"month", "week"}:
            parts["day of year"] = parts.pop("day")
        marked = [
            _joined(marker, pc.utf8_ltrim(texts[name], marker + marker.upper()), by="")
            for part, name in parts.items()
            for marker in [_PARTS[part][1]]
        ]
        table.formats.setdefault("date", "%y %m %d")
        return _joined(*marked), [name for name in names if name not in parts.values()]
    for name in names:
        first = next(filter(None, texts[name][:20].to_pylist()), "")
        rest = [other for other in names if other != name]
        if re.fullmatch(r"[2-5]\d{4}", first):
            days = (table.unchecked_numbers([name]) - EXCEL_1970).clip(-1e5, 1e5)
            return pa.array(pd.to_datetime(days, unit="D").astype(str), pa.large_string()), rest
        is_date = kind_of(first) == "date" and not _is_dotted_clock(table, name)
        if is_date or re.fullmatch(r"\d{7,8}", first):
            return texts[name], rest
    count = 1 if table.kind(names[0]) == "time" else 3
    return _joined(*(texts[name] for name in names[:count])), names[count:]


def _joined(*parts: pa.Array | str, by: str = " ") -> pa.Array:
    cells = (pa.scalar(p, pa.large_string()) if isinstance(p, str) else p for p in (*parts, by))
    return pc.binary_join_element_wise(*cells)
