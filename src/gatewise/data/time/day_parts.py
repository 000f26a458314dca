"""The time of day, from columns of numbers: hours, minutes and seconds, or numbered periods."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from gatewise.arrays import Floats
from gatewise.data.reading.cells import text_series
from gatewise.data.reading.table import Table
from gatewise.data.time.parsing import refuse_times
from gatewise.data.time_units import DAY, HOUR, MINUTE, SECOND

HOUR_CODE = r"(?i)^(?:he|h|hour|hr|sp|p) ?(\d{1,3})$"
_ENDING_NAME = re.compile(r"he|.*(hour|hr|h).?end.*", re.IGNORECASE)
# The length of a period, and the range of the largest number. A clock change alters a day's count.
_PERIODS = {30: (46, 50), 15: (92, 100), 10: (138, 150), 5: (276, 300)}


class TimeOfDay(NamedTuple):
    """Each row's time since midnight.

    Attributes:
        ending: The numbers are hours from 1, each of which ends at its time.
        numbered: One column counts hours or periods, so it may run on through a clock change.
    """

    since_midnight: Floats
    ending: bool = False
    numbered: bool = False


def time_of_day(table: Table, names: list[str], has_zone: bool) -> TimeOfDay:
    if len(names) > 3:
        raise table.error(names[3], None, "--time has more columns than a date and a time need.")
    if len(names) == 1:
        return _from_one_column(table, names[0], has_zone)
    total = np.zeros(len(table))
    for name, unit, most in zip(names, (HOUR, MINUTE, SECOND), (24, 60, 60), strict=False):
        values = table.unchecked_numbers([name])
        refuse_times(table, [name], ~((values >= 0) & (values <= most)), "is not a time of day")
        total += np.rint(values * unit)
    return TimeOfDay(total, ending=total.max() == DAY and total.min() > 0)


def _from_one_column(table: Table, name: str, has_zone: bool) -> TimeOfDay:
    """Hours, times like 1330, or periods of which the first starts at midnight."""
    coded = table.kind(name) == "category"
    digits = pc.replace_substring_regex(table.strings(name), HOUR_CODE, r"\1") if coded else None
    source = replace(table, cells={name: text_series(digits)}) if coded else table
    values = source.unchecked_numbers([name])
    unit = table.formats.setdefault("day_part", _unit(values))
    if unit == "hhmm":
        times = np.where(values % 100 < 60, values // 100 * HOUR + values % 100 * MINUTE, np.nan)
    elif unit == "hour":
        times = np.rint(values * HOUR)
    else:
        minutes, first = map(int, unit.split(" minutes from "))
        times = (values - first) * minutes * MINUTE
    starts = unit not in ("hhmm", "hour")
    past_midnight = times >= DAY if starts else times > DAY
    last = DAY + HOUR - (MINUTE if starts else 0) if unit != "hhmm" else DAY
    refuse_times(table, [name], ~((times >= 0) & (times <= last)), "is not a time of day")
    if not has_zone:
        fault = "is past the end of a day, unless the clocks went back on it"
        refuse_times(table, [name], past_midnight, fault, "Pass --timezone, such as Europe/Berlin.")
    said = _ENDING_NAME.fullmatch(name) or (coded and table.texts(name)[0][:2].lower() == "he")
    ending = not starts and times.min() > 0 and bool(said or times.max() >= DAY)
    return TimeOfDay(times, ending, numbered=unit != "hhmm")


def _unit(values: Floats) -> str:
    values = np.nan_to_num(values, nan=1)
    top = np.quantile(values, 0.999, method="higher")  # so that one mistyped row is named
    for minutes, (least, most) in _PERIODS.items():
        if least <= top <= most and (top < 60 or (values % 100 >= 60).any()):
            return f"{minutes} minutes from {int(values.min() > 0)}"
    return "hhmm" if top >= 100 else "hour"
