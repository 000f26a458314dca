"""Times written as text, in one column or spread over several."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gatewise.arrays import Flags, Floats, Ints
from gatewise.data.reading.header import kind_of
from gatewise.data.time import dates
from gatewise.data.time.frequency import regularity
from gatewise.data.time.zones import DAY, HOUR, MINUTE, SECOND, Zone, to_index
from gatewise.errors import GatewiseError
from gatewise.wording import counted, quoted

if TYPE_CHECKING:
    from gatewise.data.reading.table import Table

EXCEL_1970 = 25569
_ROLES = {
    "year": "years?|yr|yyyy|yy|jahr|年份?",
    "quarter": "quarter|qtr|q|季度",
    "month": "months?|mon?|monat|月份?",
    "week": "weeks?|wk|kw|周",
    "dayofyear": "day.?of.?year|doy",
    "day": "days?|dy|dd|tag|日",
}
_PREFIXES = {"quarter": "q", "week": "w", "dayofyear": "d "}


class Written(NamedTuple):
    """Times as a column gives them: instants if it has a zone, else by the wall clock."""

    values: Floats
    style: str = "date"
    zone: Zone | None = None


def refuse_times(table: Table, names: list[str], bad: Flags, fault: str = "") -> None:
    """Refuse the first row that is `bad`, if there is one."""
    if not bad.any():
        return
    position, count = int(bad.argmax()), int(bad.sum())
    more = f" The same goes for {counted(count - 1, 'more row')}." if count > 1 else ""
    if not (text := _shown(table, names, position)):
        raise table.error(
            names[0], position, f"the time is empty.{more} Fill it in or drop the row."
        )
    if not fault and table.reading.time_format:
        fault = f"does not fit --time-format {quoted(table.reading.time_format)}"
    if not fault and count < len(bad):
        fault = f"is not a time written like {quoted(_shown(table, names, int(bad.argmin())))}"
    raise table.error(
        names[0],
        position,
        f"{quoted(text)} {fault or 'is not a time'}.{more} Correct it, or pass a --time-format "
        'such as "%d/%m/%Y %H:%M".',
    )


def _shown(table: Table, names: list[str], position: int) -> str:
    cells = [table.column(name).iloc[position : position + 1].dropna() for name in names]
    return " ".join(str(cell.iloc[0]) for cell in cells if len(cell)).strip()


def _joined(*parts: pa.Array | str, by: str = " ") -> pa.Array:
    cells = (pa.scalar(p, pa.large_string()) if isinstance(p, str) else p for p in (*parts, by))
    return pc.binary_join_element_wise(*cells)


def parse_columns(table: Table, names: list[str]) -> Written:
    """A date in one to three columns, then perhaps a clock time, or hours, minutes and seconds."""
    if "%" in (table.reading.time_format or ""):
        whole = _by_format(table, _joined(*map(table.strings, names)))
        if whole is not None:
            return whole
    text, rest = _date_text(table, names)
    if len(rest) == 1 and (table.kind(rest[0]) != "number" or _is_dotted(table, rest[0])):
        clocks = pc.replace_substring_regex(
            table.strings(rest[0]), r"^(\d\d?:\d\d)-\d\d?:\d\d$", r"\1"
        )
        return parse_text(table, names, _joined(text, clocks))
    return parse_text(table, names, text, _since_midnight(table, rest))


def _is_dotted(table: Table, name: str) -> bool:
    cells = table.strings(name)
    return bool(pc.all(pc.match_substring_regex(cells, r"^\d\d?\.\d\d(\.\d\d)?$")).as_py())


def _date_text(table: Table, names: list[str]) -> tuple[pa.Array, list[str]]:
    """The date of each row, and the columns that are left to give the time of day."""
    parts = {
        name: pc.replace_substring_regex(table.strings(name), r"^(\d+)\.0$| 00:00:00$", r"\1")
        for name in names
    }
    roles = {
        role: name
        for role, pattern in _ROLES.items()
        for name in names
        if re.fullmatch(pattern, name.strip(), re.IGNORECASE)
    }
    if "year" in roles and len(roles) > 1:
        marked = [
            _joined(_PREFIXES.get(role, ""), pc.utf8_ltrim(parts[name], "QqWw"), by="")
            for role, name in roles.items()
        ]
        table.formats.setdefault("date", "%y %m %d")
        return _joined(*marked), [name for name in names if name not in roles.values()]
    for name in names:
        first = next(filter(None, parts[name][:20].to_pylist()), "")
        rest = [other for other in names if other != name]
        if re.fullmatch(r"[2-5]\d{4}", first):
            days = (table.quantities.read([name]) - EXCEL_1970).clip(-1e5, 1e5)
            return pa.array(pd.to_datetime(days, unit="D").astype("str"), pa.large_string()), rest
        if re.fullmatch(r"\d{8}", first) or (
            kind_of(first) == "date" and not _is_dotted(table, name)
        ):
            return parts[name], rest
    count = 1 if table.kind(names[0]) == "time" else 3
    return _joined(*(parts[name] for name in names[:count])), names[count:]


def _since_midnight(table: Table, names: list[str]) -> Floats:
    """Hours, minutes and seconds; or one column of hours, of times like 1330, or of half-hours."""
    if len(names) > 3:
        raise table.error(names[3], None, "--time has more columns than a date and a time need.")
    total = np.zeros(len(table))
    for name, unit, most in zip(names, (HOUR, MINUTE, SECOND), (24, 60, 60), strict=False):
        values = table.quantities.read([name])
        top = np.quantile(np.nan_to_num(values), 0.999)
        if len(names) == 1 and top in (48, 96):  # numbered periods, the first from midnight
            values = (values - 1) * 24 / top
        elif len(names) == 1 and top >= 100:
            values = np.where(values % 100 < 60, values // 100 + values % 100 / 60, np.nan)
        refuse_times(table, [name], ~((values >= 0) & (values <= most)), "is not a time of day")
        total += np.rint(values * unit)
    return total


def parse_text(
    table: Table, names: list[str], cells: pa.Array, later: Floats | float = 0
) -> Written:
    """Read `cells`, which came from the columns `names`, and add `later` to each."""
    if not table.reading.time_format and (iso := dates.parse_iso(cells)):
        return Written(iso[0] + later, zone=Zone("UTC") if iso[1] else None)
    if whole := _by_format(table, cells):
        return whole._replace(values=whole.values + later)
    if pc.all(pc.match_substring_regex(cells[:50], r"^\d\d?:\d\d")).as_py():
        return Written(_elapsed(cells), "count")
    date_cells, clock_cells = dates.split_clock(cells)
    texts, places = dates.distinct_texts(clock_cells)
    clocks, offsets = dates.parse_clocks(texts)
    wall = _read_dates(table, names, date_cells, clocks[places] + later)
    if np.isnan(offsets).all() or np.isnan(wall).any():
        return Written(wall)
    refuse_times(table, names, np.isnan(offsets)[places], "has no UTC offset, and other rows do")
    instants = wall - offsets[places]
    return Written(instants, zone=Zone.of_offsets(instants, offsets[places]))


def _elapsed(cells: pa.Array) -> Floats:
    """Clock times with no date, as seconds. A jump of over half a day is a midnight."""
    texts, places = dates.distinct_texts(cells)
    clocks = np.where(np.array(pc.equal(texts, "")), np.nan, dates.parse_clocks(texts)[0])[places]
    return np.unwrap(clocks, period=DAY) / SECOND


def _by_format(table: Table, cells: pa.Array) -> Written | None:
    """The times by the user's format, if it fits them all, or most when it was given just now."""
    form = table.formats.get("time_format", "")
    if not (table.reading.time_format or "%" in form):
        return None
    texts, places = dates.distinct_texts(cells)
    try:
        values = dates.parse_format(texts, form)[places]
    except (ValueError, re.error) as why:
        raise GatewiseError(f"--time-format {quoted(form)} is not a format: {why}.") from None
    if np.isnan(values).mean() > (0.9 if table.reading.time_format else 0):
        return None
    return Written(values, zone=Zone("UTC") if "%z" in form.lower() else None)


def _read_dates(table: Table, names: list[str], cells: pa.Array, clocks: Floats) -> Floats:
    """Wall-clock times, by the one format that fits every date."""
    if by_format := _by_format(table, cells):
        return by_format.values + clocks
    if table.reading.time_format:
        return np.full(len(clocks), np.nan)
    texts, places = dates.distinct_texts(cells)
    readings = dates.date_readings(texts)
    uses = np.bincount(places)
    failures = {form: uses[np.isnan(days)].sum() for form, days in readings.items()}
    form = min(failures, key=failures.__getitem__)
    if not failures[form] and not np.isnan(clocks).any():
        rivals = {form: days for form, days in readings.items() if not failures[form]}
        if any((days != readings[form]).any() for days in rivals.values()):
            form = _settle(table, names, rivals, places, clocks)
        elif len(rivals) > 1:
            return readings[form][places] + clocks
        table.formats["date"] = form
    return readings[form][places] + clocks


def _settle(
    table: Table, names: list[str], rivals: dict[str, Floats], places: Ints, clocks: Floats
) -> str:
    """Choose among formats that all fit: by which gives a regular grid, else as in training."""
    fills = {form: regularity(np.unique(days[places] + clocks)) for form, days in rivals.items()}
    regular = [form for form, fill in fills.items() if fill >= 0.8]
    trained = _order(table.formats.get("date", table.formats.get("time_format", "")))
    remembered = [form for form in rivals if _order(form) == trained]
    # A few dates with a gap can look regular when misread, so the memory yields only to nonsense.
    if remembered and (len(regular) != 1 or fills[remembered[0]] > 0.3):
        return remembered[0]
    if len(regular) == 1 and sorted(fills.values())[-2] < 0.5:
        order = {"d": "day", "m": "month", "y": "year"}[_order(regular[0])[0]]
        table.notes.add(f"Read dates as {order} first: only that gives a regular grid.")
        return regular[0]
    first, *others = sorted(rivals, key=lambda form: -fills[form])
    second = next(form for form in others if (rivals[form] != rivals[first]).any())
    position = int((rivals[first] != rivals[second])[places].argmax())
    text = _shown(table, names, position)
    mark = re.search(r"\d(\W+)\d", text)
    days = to_index(np.array([rivals[form][places[position]] for form in (first, second)]))
    flags = [
        f'--time-format "{form.replace(" ", mark[1] if mark else " ")}"' for form in (first, second)
    ]
    raise table.error(
        names[0],
        position,
        f"{quoted(text)} may be {' or '.join(days.strftime('%d %B %Y'))}, and the other rows do "
        f"not tell. Pass {' or '.join(flags)}.",
    )


def _order(form: str) -> str:
    """The order of day, month and year in a format, such as "dmy"."""
    return "".join(re.findall("%([dmyYb])", form)).lower().replace("b", "m")
