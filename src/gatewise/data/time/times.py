"""The time of each row: from one column or several, from text, numbers or typed values."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gatewise.arrays import Flags, Floats, Ints
from gatewise.data.time.parsing import EXCEL_1970, Written, parse_columns, parse_text, refuse_times
from gatewise.data.time.zones import DAY, MINUTE, SECOND, YEAR, Zone, from_index, to_index
from gatewise.wording import counted, quoted

if TYPE_CHECKING:
    from gatewise.data.reading.table import Table

_EPOCH_UNITS = {1e11: SECOND, 1e14: 1e3, 1e17: 1.0, np.inf: 1e-3}  # by the size of the number
_COMPACT = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_DATE_NAME = re.compile("date|datum|fecha|day|week|month|日期", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Times:
    """Times that sort, and what is needed to write them as they came.

    Attributes:
        values: Microseconds since 1970 (UTC if there is a zone), or a counter's own values.
        style: "date", "year" (written as a number) or "count".
        skipped: The positions of local times that the clock skips in spring.
    """

    values: Floats
    style: str = "date"
    zone: Zone = field(default_factory=Zone)
    skipped: Ints = field(default_factory=lambda: np.empty(0, dtype=np.int64))

    @property
    def dated(self) -> bool:
        return self.style != "count"

    def written(self, values: Floats | None = None) -> pd.Index:
        """These times, or other `values` of the same kind, for a result table."""
        values = self.values if values is None else values
        if self.style == "date":
            return self.zone.written(values)
        if self.style == "year":
            return to_index(self.zone.to_wall(values)).year.astype(np.int64)
        return pd.Index(values.astype(np.int64) if (values % 1 == 0).all() else values.round(9))

    def show(self, value: float) -> str:
        return str(self.written(np.array([value]))[0]).removesuffix(" 00:00:00")


def read_times(
    table: Table, names: list[str], timezone: str | None, series: Ints | None = None
) -> Times:
    """Read the columns `names`. `series` tells apart the rows of an hour that comes twice."""
    zone = Zone.named(timezone) if timezone else None
    written = _read_column(table, names[0]) if len(names) == 1 else parse_columns(table, names)
    values = written.values
    bounded = written.style == "count" or (values > -1960 * YEAR) & (values < 8000 * YEAR)
    refuse_times(table, names, np.isnan(values) | ~np.asarray(bounded))
    table.formats["time"] = written.style
    if written.style == "count":
        if zone:
            raise table.error(names[0], None, "--timezone needs dates, and this is a counter.")
        return Times(values, "count")
    if (
        written.zone
        and not zone
        and "/" in (written.zone.name or "")
        and table.column(names[0]).dtype.kind != "M"
    ):
        table.notes.add(f"The UTC offsets change as in {written.zone.name}, so its clock is used.")
    if written.zone or not zone:
        return Times(values, written.style, zone or written.zone or Zone())
    instants = zone.to_instant(values, _first_showing(values, zone, series))
    skipped = np.flatnonzero(zone.to_wall(instants) != values)
    if len(skipped) and np.ptp(values % DAY):
        moved = counted(len(skipped), "time")
        table.notes.add(f"Moved {moved} that the clock skips in {zone.name} an hour on.")
    return Times(instants, written.style, zone, skipped)


def _first_showing(wall: Floats, zone: Zone, series: Ints | None) -> Flags:
    """For each row, whether it is the earlier of two that show the same local time."""
    earlier = np.ones(len(wall), dtype=bool)
    twice = np.flatnonzero(zone.to_instant(wall, earlier) != zone.to_instant(wall, ~earlier))
    if np.sign(np.diff(wall)).sum() < 0:  # newest first
        twice = twice[::-1]
    keys = pd.DataFrame({"wall": wall[twice], "series": 0 if series is None else series[twice]})
    earlier[twice] = ~keys.duplicated()
    return earlier


def _read_column(table: Table, name: str) -> Written:
    cells = table.column(name)
    if isinstance(cells.dtype, pd.PeriodDtype):
        cells = cells.dt.to_timestamp()
    if cells.dtype.kind == "M":
        return _typed(pd.DatetimeIndex(cells))
    if cells.dtype.kind == "m":
        return Written(np.array(cells.dt.total_seconds(), dtype=np.float64), "count")
    form = table.reading.time_format
    if form in ("count", "epoch", "excel") or (form is None and _holds_numbers(table, name)):
        return _from_numbers(table, name)
    return parse_text(table, [name], table.strings(name))


def _holds_numbers(table: Table, name: str) -> bool:
    if table.kind(name) != "number":
        return False
    head = table.strings(name)[:50].fill_null("").to_pylist()
    dotted_months = all(re.fullmatch(r"(19|20)\d\d\.(0[1-9]|1[012])", cell) for cell in head)
    return not dotted_months and not (
        head[0].isdecimal() and "%" in table.formats.get("time_format", "")
    )


def _typed(index: pd.DatetimeIndex) -> Written:
    values = from_index(index)
    if index.tz is None or index.hasnans:
        return Written(values)
    if name := getattr(index.tz, "key", None) or getattr(index.tz, "zone", None):
        return Written(values, zone=Zone(name))
    return Written(
        values, zone=Zone.of_offsets(values, from_index(index.tz_localize(None)) - values)
    )


def _from_numbers(table: Table, name: str) -> Written:
    values = table.quantities.read([name])
    refuse_times(table, [name], np.isnan(values))
    form = table.reading.time_format or _number_format(table, name, values)
    if form == "count":
        return Written(values, "count")
    if form == "year":
        return Written(from_index((values - 1970).astype(np.int64).view("M8[Y]")), "year")
    if form == "excel":
        table.notes.add(f"Read {quoted(name)} as spreadsheet dates (--time-format count if not).")
        return Written(np.rint((values - EXCEL_1970) * DAY / SECOND) * SECOND)
    if form == "epoch":
        size = np.median(np.abs(values))
        unit = next(unit for bound, unit in _EPOCH_UNITS.items() if size < bound)
        return Written(np.rint(values * unit), zone=Zone("UTC"))
    return Written(_compact(values, form))


def _compact(values: Floats, form: str) -> Floats:
    digits = pd.Series(np.clip(values, 0, 1e15).astype(np.int64)).astype("str")
    ending = (digits.str[8:10] == "24").to_numpy()  # hour 24 is the next midnight
    digits = digits.mask(ending, digits.str[:8] + "00" + digits.str[10:])
    digits = digits.where(digits.str.len() == len(form) + 2)
    return from_index(pd.to_datetime(digits, format=form, errors="coerce")) + ending * DAY


def _number_format(table: Table, name: str, values: Floats) -> str:
    """Whether numbers are a counter, years, dates such as 20240131, epoch times or serials."""
    remembered = table.formats.get("time_format", table.formats.get("time"))
    if remembered in ("count", "epoch", "excel"):
        return remembered
    middle, whole = np.median(values), bool((values % 1 == 0).all())
    if whole and values.min() >= 1600 and values.max() <= 2200:
        return "year"
    digits = str(int(middle))
    if whole and len(digits) in _COMPACT and 1800 <= int(digits[:4]) <= 2200:
        form = _COMPACT[len(digits)]
        if np.isnan(_compact(values[:: len(values) // 997 + 1], form)).mean() < 0.1:
            return form
    if (
        any(3e8 <= middle / scale < 4.2e9 for scale in (1, 1e3, 1e6, 1e9))
        and values.min() > middle / 1e3
    ):
        return "epoch"
    if 20_000 < middle < 60_000 and values.min() > 10_000:
        # Hours and minutes make recurring decimals of a day, which no counter has.
        minutes, thousandths = values * DAY / MINUTE, values * 1000
        on_minutes = np.abs(minutes - minutes.round()).max() < 0.02
        recurring = np.abs(thousandths - thousandths.round()).max() > 0.01
        if remembered == "date" or _DATE_NAME.search(name) or (on_minutes and recurring):
            return "excel"
    return "count"
