"""Times written as numbers: dates such as 20240131, epoch times, serial dates, or a counter."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gatewise.arrays import Floats
from gatewise.data.reading.dates import DOUBTFUL, parse_clocks, parse_format, split_clock
from gatewise.data.reading.numbers import DOTTED_MONTH
from gatewise.data.reading.table import Table
from gatewise.data.time.frequency import regularity
from gatewise.data.time.parsing import plausible_readings, refuse_times, weeks_question
from gatewise.data.time.times import Times
from gatewise.data.time.zones import Zone
from gatewise.data.time_units import DAY, MINUTE, SECOND, from_index, to_index
from gatewise.notes import note
from gatewise.wording import quoted

EXCEL_1970 = 25569
_EPOCH_UNITS = {1e11: SECOND, 1e14: 1e3, 1e17: 1.0, np.inf: 1e-3}  # by the size of the number
_DATE_AS_NUMBER = (
    r"^(?:(?:1[89]|2[01])\d{3,12}|\d{4}(?:19|20)\d\d|(?:19|20)\d\d\.[1-4])$"
    f"|{DOTTED_MONTH}"
)
_DATE_NAME = re.compile("date|datum|fecha|day|week|month|日期", re.IGNORECASE)
_TIME_NAME = re.compile(f"year|time|{_DATE_NAME.pattern}", re.IGNORECASE)
_COUNTER_NAME = re.compile(
    r"(?<![a-z])((time)?step|cycle|sample|iter(ation)?|frame|tick|count(er)?|update|uptime|elapsed"
    r"|sec(ond)?|m?s|n[or]?|idx|seq|row)s?(?![a-z])",
    re.IGNORECASE,
)


def holds_dates(table: Table, name: str) -> bool:
    """Whether a column of numbers looks like dates."""
    if _TIME_NAME.search(name):
        values = pd.to_numeric(table.column(name)[:1000], errors="coerce").dropna().to_numpy(float)
        if not _is_measured(name, values) and (
            _number_format(table, name, values) != "count"
            or _doubtful_formats(values)
            or _may_be_serials(name, values)
        ):
            return True
    return dates_as_numbers(table, name, every=True) is not None


def _is_measured(name: str, values: Floats) -> bool:
    """Whether a column is a quantity such as "monthly_income", which goes up and down."""
    names_a_time = re.search(rf"(?<!per)(?<!per[ _])({_TIME_NAME.pattern})(stamp)?$", name.lower())
    rises, falls = (np.diff(values) > 0).sum(), (np.diff(values) < 0).sum()
    return not len(values) or (not names_a_time and min(rises, falls) > len(values) / 4)


def dates_as_numbers(table: Table, name: str, every: bool = False) -> pa.Array | None:
    """The text of a column such as 20240131 or 01.2020, if most of its cells, or `every`, fit."""

    def spelt_out(cells: pa.Array) -> pa.Array:
        if pc.any(pc.match_substring(cells, ".0")).as_py():  # as a number, October loses its 0
            cells = pc.replace_substring_regex(cells, r"^(\d{4})\.1$", r"\1.10")
        cells = pc.replace_substring_regex(cells, r"^(\d{8})(\d\d)$", r"\1 \2:00")
        cells = pc.replace_substring_regex(cells, r"^(\d{8})(\d{4})$", r"\1 \200")
        return pc.replace_substring_regex(cells, r"^(\d{8})(\d{6})$", r"\1 \2")

    share = 1.0 if every else 0.9
    sample = table.sample(name, 997).drop_null()
    if not len(sample) or np.mean(pc.match_substring_regex(sample, _DATE_AS_NUMBER)) < share:
        return None
    dates, clocks = split_clock(
        spelt_out(pc.unique(table.strings(name)[:1_000_000])[:2000].drop_null())
    )
    readings = plausible_readings(dates.to_pylist(), table.formats.get("date")).values()
    is_clock = ~np.isnan(parse_clocks(clocks)[0])
    fits = any(np.mean(is_clock & ~np.isnan(days)) >= share for days in readings)
    return spelt_out(table.strings(name)) if fits else None


def from_numbers(table: Table, name: str, for_grid: bool) -> Times:
    values = table.unchecked_numbers([name])
    refuse_times(table, [name], np.isnan(values))
    form = table.reading.time_format or _number_format(table, name, values)
    is_new = not (table.reading.time_format or "time" in table.formats)
    if is_new and form in ("count", "year") and (forms := _doubtful_formats(values)):
        if all("%W" in each for each in forms):
            raise weeks_question(table, [name], forms[0].replace("%W", "%V"))
        raise table.error(
            name,
            None,
            f"numbers such as {values[0]:.0f} would have gaps that they do not have as dates. Pass "
            f"--time-format {' or '.join(forms)} or, if the gaps are real, --time-format "
            f"{'count' if form == 'count' else '%Y'}.",
        )
    # Without a grid only the order matters, and that is the same both ways.
    if is_new and for_grid and form == "count" and _may_be_serials(name, values):
        first = to_index(_from_serials(values[:1]))[0]
        raise table.error(
            name,
            None,
            f"{values[0]:.10g} may be a counter, or a spreadsheet's number for {first:%d %B %Y}. "
            "Pass --time-format count or --time-format excel.",
        )
    if form == "count":
        return Times(values, "count")
    if form == "year":
        return Times(from_index((values - 1970).astype(np.int64).view("M8[Y]")), "year")
    if form == "excel":
        note(f"Read {quoted(name)} as spreadsheet dates (--time-format count if not).")
        return Times(_from_serials(values))
    size = np.median(np.abs(values))
    unit = next(unit for bound, unit in _EPOCH_UNITS.items() if size < bound)
    return Times(np.rint(values * unit), zone=Zone("UTC"))


def _is_counter_name(name: str) -> bool:
    """As "sample" and "second_of_day" are, and "sample_date" and "sample time" are not."""
    return bool(_COUNTER_NAME.search(name)) and not re.search(
        r"(?<!up)(date|datum|time$|(?<!of.)day|week|month)", name.lower()
    )


def _from_serials(values: Floats) -> Floats:
    return np.rint((values - EXCEL_1970) * DAY / SECOND) * SECOND


def _may_be_serials(name: str, values: Floats) -> bool:
    """Whether the numbers would be regular times, from 1970 to 2064, as a spreadsheet's dates."""
    if _is_counter_name(name) or values.min() < EXCEL_1970 or values.max() > 60_000:
        return False
    times = np.unique(_from_serials(values[:100_000]))
    return len(times) > 1 and regularity(times) > 0.6


def _doubtful_formats(values: Floats) -> list[str]:
    """The formats in which numbers that jump, as 2312 does to 2401, would be regular dates."""
    distinct = np.unique(values[:100_000])[:2000]
    steps, carries = np.diff(distinct), np.diff(distinct // 100) > 0
    if (distinct % 1).any() or not carries.any() or steps[carries].max() <= 3 * np.median(steps):
        return []
    months, days = np.divmod(distinct % 10_000, 100)
    if distinct[0] > 1e6 and ((months >= 1) & (months <= 12) & (days >= 1) & (days <= 31)).all():
        return ["%Y%m%d"]  # of any calendar, so it need not parse
    texts = pa.array([f"{value:.0f}" for value in distinct])
    readings = {form: np.unique(parse_format(texts, form)) for form in DOUBTFUL}
    fitting = {form: times for form, times in readings.items() if not np.isnan(times).any()}
    return [form for form, times in fitting.items() if regularity(times) > 0.6]


def _number_format(table: Table, name: str, values: Floats) -> str:
    """Whether numbers are a counter, years, epoch times or a spreadsheet's serial dates."""
    remembered = table.formats.get("time_format", table.formats.get("time"))
    if remembered in ("count", "epoch", "excel"):
        return remembered
    middle, low = np.median(values), values.min()
    if low >= 1600 and values.max() <= 2200 and (values % 1 == 0).all():
        return "year"
    if any(3e8 <= middle / scale < 4.2e9 for scale in (1, 1e3, 1e6, 1e9)) and low > middle / 1e3:
        return "epoch"
    if 20_000 < middle < 60_000 and low > 10_000:
        # Hours and minutes make recurring decimals of a day, which no counter has.
        minutes, thousandths = values * DAY / MINUTE, values * 1000
        on_minutes = np.abs(minutes - minutes.round()).max() < 0.02
        recurring = np.abs(thousandths - thousandths.round()).max() > 0.01
        is_named = _DATE_NAME.search(name) and not _is_counter_name(name)
        if remembered == "date" or is_named or (on_minutes and recurring):
            return "excel"
    return "count"
