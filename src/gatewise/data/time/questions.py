"""Where training data has two readings, ask: one message, with the cause and the flag."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from gatewise.data.reading.table import Table
from gatewise.data.time.clocks import Clock, TradingClock
from gatewise.data.time.columns import date_columns
from gatewise.data.time.readings import Readings
from gatewise.data.time_units import DAY
from gatewise.wording import counted, quoted


def ask_about_dates(table: Table, used: Sequence[str]) -> None:
    """Refuse a column of dates that is not among those `used`."""
    if dated := date_columns(table, used):
        raise table.error(
            dated[0],
            None,
            f"this looks like the time, which no option names. Pass --time {quoted(dated[0])}, "
            "or --time none to take the rows as they come, each as one step.",
        )


def ask_about_counter(readings: Readings) -> None:
    """Refuse a counter, or years, with the false gaps that the digits of a date would have."""
    times = readings.times
    if times.style not in ("count", "year") or readings.table.reading.time_format:
        return
    if readings.table.kind(readings.time_names[0]) != "number":
        return
    values = np.array(times.written(), dtype=np.float64)
    apart = np.diff(values) * (np.diff(readings.series) == 0)
    carries = (apart > 0) & (np.diff(values // 100) > 0)
    inner = apart[(apart > 0) & ~carries]
    if not carries.any() or (values % 1).any():
        return
    if len(inner):  # as from 2312 to 2401: the last two digits never pass 59
        is_date = (values % 100).max() < 60 and apart[carries].min() > 3 * np.median(inner)
    else:  # as from 1312020 to 2012020: the last four digits are a year
        is_date = values.min() > 10_000 and (np.abs(values % 10_000 - 2000) < 100).all()
    if is_date:
        row = int(np.argmax(apart * carries))
        raise readings.error(
            row,
            f"is followed by {values[row + 1]:.0f}, as if the digits were the parts of a date. "
            'Pass its --time-format, such as "%y%m", "%Y%W" or "%m%d%Y". If the gap is real, pass '
            f"--time-format {'%Y' if times.dated else 'count'}.",
        )


def ask_about_absent(readings: Readings, clock: Clock, own: bool, summed: Sequence[str]) -> None:
    """Refuse what looks like a log of events, in which no row is written for a zero.

    Args:
        clock: The rows' own if `own`; else the times are irregular, and it is that of their bins.
        summed: The columns that the user asked to add up.
    """
    for name in readings.targets:
        values = readings.columns[name]
        values = values[~np.isnan(values)]
        if not len(values) or (values == 0).any() or np.mean(values > 0) < 0.8:
            continue
        if name not in summed and not (values.min() <= 3 and (values % 1 == 0).all()):
            continue
        absent = _count_absent(readings, clock, own)
        # A few absent readings of a meter are an outage, though they are added up.
        metered = own and clock.frequency.length < DAY and not readings.repeats
        few = name not in summed or metered or isinstance(clock, TradingClock)
        if absent > (0.1 * len(readings) if few else 0):
            raise readings.table.error(
                name,
                None,
                f"there is no row for {counted(absent, 'step')} of {clock.freq}, and no row has "
                f"a {quoted(name)} of 0. If a step with no row is a zero, as in a log of sales, "
                "pass --absent zero. If it is a gap, whose value is not known, pass --absent gap.",
            )


def _count_absent(readings: Readings, clock: Clock, own: bool) -> int:
    if isinstance(clock, TradingClock):  # what seem to be holidays may be days with no sale
        clock = replace(clock, holidays=clock.holidays[:0])
    times = readings.times.values
    steps = clock.nearest(times)[0] if own else clock.bins(times)[0]
    apart = pd.Series(np.diff(steps), readings.series[1:])[np.diff(readings.series) == 0]
    apart = apart[apart > 0]
    # A series may be read at every nth step.
    strides = apart.groupby(level=0).transform("min") if own else 1
    return int((apart // strides - 1).sum())
