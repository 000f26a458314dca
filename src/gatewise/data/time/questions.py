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
