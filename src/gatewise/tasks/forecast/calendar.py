"""What the local clock and calendar say about each step."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gatewise.arrays import Floats, Ints
from gatewise.data import Clock
from gatewise.data.time.clocks import TradingClock
from gatewise.data.time_units import SECOND
from gatewise.errors import GatewiseError

HOUR = 3600
DAY = 24 * HOUR
YEAR = 365 * DAY
ONE_DAY = np.timedelta64(1, "D")
# A cycle seen only once cannot be told from a trend, and would be learned by heart.
CYCLES_NEEDED = 1.5
YEARS_OF_CLOSED_DAYS = 30


class CalendarField(NamedTuple):
    size: int
    cycle: int
    longest_step: int
    read: Callable[[NDArray[np.datetime64]], Ints]


def _count(times: NDArray[np.datetime64], unit: str) -> Ints:
    """Whole units since 1970, which began on a Thursday."""
    return times.astype(f"M8[{unit}]").view(np.int64)


def _turn_of_year(times: NDArray[np.datetime64]) -> Ints:
    """0 for most of the year, then 1 to 3 through the weeks around New Year."""
    later = times.astype("M8[D]") + 31 * ONE_DAY
    day_from_december = _count(later, "D") - _count(later.astype("M8[Y]"), "D") + 1
    return np.digitize(day_from_december, [22, 24, 33, 38]) % 4


FIELDS = {
    "minute": CalendarField(12, HOUR, HOUR // 2, lambda times: _count(times, "m") % 60 // 5),
    "hour": CalendarField(24, DAY, DAY // 2, lambda times: _count(times, "h") % 24),
    "weekday": CalendarField(7, 7 * DAY, 2 * DAY, lambda times: (_count(times, "D") + 3) % 7),
    "month": CalendarField(12, YEAR, YEAR // 2, lambda times: _count(times, "M") % 12),
    "turn of year": CalendarField(4, YEAR, 7 * DAY, _turn_of_year),
}


def choose_fields(clock: Clock, span: int) -> tuple[str, ...]:
    """The fields that vary from step to step, and repeat within `span` steps."""
    if clock.seconds is None:
        return ()
    return tuple(
        name
        for name, field in FIELDS.items()
        if clock.seconds <= field.longest_step
        and span * clock.seconds >= CYCLES_NEEDED * field.cycle
    )


def has_long_steps(clock: Clock) -> bool:
    """Whether they are dated, and longer than a day."""
    return (clock.seconds or 0) > DAY


def local_times(clock: Clock, steps: Ints) -> pd.DatetimeIndex:
    local = clock.local(steps)
    assert local is not None, "only a dated clock has local times"
    return local


def count_codes(fields: tuple[str, ...]) -> int:
    return sum(FIELDS[name].size for name in fields)


def calendar_codes(clock: Clock, steps: Ints, fields: tuple[str, ...]) -> NDArray[np.uint8]:
    """(steps, fields). The fields share one embedding table, so their codes do not overlap."""
    codes = np.empty((len(steps), len(fields)), np.uint8)
    if not fields:
        return codes
    local = local_times(clock, steps).to_numpy()
    for position, name in enumerate(fields):
        codes[:, position] = FIELDS[name].read(local) + count_codes(fields[:position])
    return codes


def clock_shifts(clock: Clock, steps: Ints) -> NDArray[np.int32] | None:
    """The offset from UTC at each step, in steps, or None if the clocks never change."""
    if clock.seconds is None or clock.seconds > HOUR or clock.zone.from_offsets:
        return None
    instants = clock.instants(steps)
    offsets = (clock.zone.to_wall(instants) - instants) / SECOND
    shifts = ((offsets - offsets.min()) // clock.seconds).astype(np.int32)
    return shifts if shifts.any() else None


def count_holidays(clock: Clock, steps: Ints, place: str) -> Floats:
    """The public holidays that each step touches. `place` is COUNTRY or COUNTRY-REGION."""
    local = clock.local(steps)
    if local is None or clock.seconds is None:
        raise GatewiseError("--holidays needs dates. Name the column that holds them with --time.")
    first = local.to_numpy().astype("M8[D]")
    years = np.array([first.min(), first.max()]).astype("M8[Y]").astype(int) + 1970
    dates = _holidays(place, range(years[0], years[1] + 2))[0]
    spans_days = clock.seconds > 2 * DAY
    after = first + ONE_DAY
    if spans_days:
        after = local_times(clock, steps + 1).to_numpy().astype("M8[D]")
    return (np.searchsorted(dates, after) - np.searchsorted(dates, first)).astype(np.float64)


def closed_days(clock: TradingClock, steps: Ints, place: str) -> list[int]:
    """The days, from 1970, with no trading: those found so far, and the holidays to come.

    A market keeps only some of its country's holidays, so each goes by whether it was a closed
    day when it last came among `steps`. One that has not come yet goes by the majority.
    """
    span = local_times(clock, np.array([steps.min(), steps.max()]))
    first, last = span.to_numpy().astype("M8[D]")
    years = range(span[0].year, span[1].year + YEARS_OF_CLOSED_DAYS)
    dates, names = _holidays(place, years)
    public = set(names)
    # Many markets close around Easter where it is no public holiday.
    easters = np.array([pd.Timestamp(year, 1, 1) + pd.offsets.Easter() for year in years], "M8[D]")
    dates = np.concatenate([dates, easters - 2 * ONE_DAY, easters + ONE_DAY])
    names = [*names, *["Easter - 2"] * len(years), *["Easter + 1"] * len(years)]
    days = pd.DataFrame({"day": dates.astype(np.int64), "name": names})
    days = days[np.is_busday(dates, clock.frequency.weekdays) & (dates >= first)]
    come = days["day"] <= last.astype(np.int64)
    was_closed = days["day"][come].isin(clock.holidays).groupby(days["name"]).last()
    usual = was_closed[was_closed.index.isin(public)].mean() >= 0.5
    # Christmas may have come only as "Christmas Day (observed)", or the other way round.
    kin = was_closed.groupby(_without_remark).max()
    closed = [
        was_closed.get(name, kin.get(_without_remark(name), usual and name in public))
        for name in days["name"]
    ]
    return np.union1d(clock.holidays, days["day"][~come & np.array(closed, bool)]).tolist()


def _without_remark(name: str) -> str:
    return name.partition(" (")[0]


@lru_cache(maxsize=16)
def _holidays(place: str, years: range) -> tuple[NDArray[np.datetime64], list[str]]:
    """The dates in order, and their names."""
    import holidays

    country, _, region = place.upper().partition("-")
    regions = holidays.list_supported_countries().get(country)
    if regions is None or (region and region not in regions):
        choices = (
            f"{country} has {', '.join(regions) or 'no regions'}" if regions is not None else ""
        )
        raise GatewiseError(
            f'--holidays "{place}" is not a known place. '
            f"{choices or 'Give an ISO country code and perhaps a region, such as DE or AU-VIC'}."
        )
    found = sorted(holidays.country_holidays(country, region or None, years).items())
    return np.array([date for date, _ in found], "M8[D]"), [name for _, name in found]
