"""Years of another calendar, which look like Gregorian ones far in the past or the future."""

from dataclasses import replace
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gatewise.arrays import Floats
from gatewise.data.reading.cells import text_series
from gatewise.data.reading.table import Table
from gatewise.data.time.parsing import refuse_times
from gatewise.data.time_units import YEAR

_FIRST, _PAST_LAST = np.array(["1600", "2301"], "M8[us]").view(np.int64)
# Recent years in Taiwan's calendar, the Persian and the Islamic, the Buddhist and the Hebrew.
_OTHER_CALENDARS = ((80, 140), (1300, 1480), (2400, 2700), (5600, 5900))
_BUDDHIST_OFFSET = 543
# The year stands alone, or at either end of a date with no punctuation.
_BUDDHIST_YEAR = (
    r"^(?P<before>|.*?\D|\d{3,4})(?P<year>2[4-6]\d\d)(?P<after>|\D.*|(?:0\d|1[0-2]).*)$"
)


def with_gregorian_years(table: Table, names: list[str]) -> Table:
    """Under --years buddhist, convert the text. Its 29th of February would not parse as it is."""
    if table.formats.get("years") != "buddhist":
        return table
    converted = {}
    for name in names:
        sample = pc.match_substring_regex(table.sample(name, 1000), _BUDDHIST_YEAR)
        if (pc.mean(sample).as_py() or 0) > 0.1:  # a column of clock times may hold 2400
            text = table.strings(name)
            before, year, after = pc.extract_regex(text, _BUDDHIST_YEAR).flatten()
            year = pc.subtract(year.cast(pa.int64()), _BUDDHIST_OFFSET).cast(text.type)
            joined = pc.binary_join_element_wise(before, year, after, pa.scalar("", text.type))
            converted[name] = text_series(pc.coalesce(joined, text))
    if table.reading.years and not converted:
        raise table.error(names[0], None, "--years buddhist needs years of four digits, as 2567.")
    return replace(table, cells=table.cells | converted)


def ask_about_years(table: Table, names: list[str], times: Floats) -> None:
    """Refuse far years that may all be of another calendar, or that lie apart from the others."""
    far = (times < _FIRST) | (times >= _PAST_LAST)
    if table.formats.get("years") == "gregorian":
        return
    if "%y" in table.formats.get("date", "") and _may_be_buddhist(times):
        fix = "Pass --years gregorian if 67 is 1967. If it is the Buddhist 2567, write it in full."
        refuse_times(table, names, ~np.isnan(times), "has a year of two digits", fix)
    if not far.any():
        return
    years = np.unique(times[~np.isnan(times)] // YEAR) + 1970
    is_foreign = any(first <= years[0] and years[-1] <= last for first, last in _OTHER_CALENDARS)
    if is_foreign or (np.diff(years) > 100).any():
        refuse_times(
            table,
            names,
            far,
            "is in a year far from the present",
            "Pass --years buddhist if 2567 is 2024, as in Thailand, or --years gregorian if the "
            "year is meant. If it is mistyped, or of another calendar, correct it.",
        )


def _may_be_buddhist(times: Floats) -> bool:
    """Whether all lie from 2560 to next year, as those look when written with two digits."""
    years = times[~np.isnan(times)] // YEAR + 1970 + 600
    return bool(((years >= 2560) & (years <= date.today().year + 1 + _BUDDHIST_OFFSET)).all())
