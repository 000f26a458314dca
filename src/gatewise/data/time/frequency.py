"""Infer the frequency of some times, and set a clock by them."""

import re
from dataclasses import replace

import numpy as np

from gatewise.arrays import Floats, Ints, commonest
from gatewise.data.time.clocks import (
    EVERY_DAY,
    UNITS,
    Clock,
    EvenClock,
    Frequency,
    MonthClock,
    TradingClock,
    month_numbers,
)
from gatewise.data.time.zones import Zone
from gatewise.data.time_units import DAY, HOUR, MINUTE, SECOND, WEEK, to_index
from gatewise.errors import GatewiseError
from gatewise.wording import quoted

JITTER = 0.25  # a time this share of a step from the grid still belongs to that step
_LONGEST_HOLIDAY = 7  # trading days in a row; any longer absence is a gap
_WEEKDAYS = "1111100"
DAY_NAMES = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_ROUND_STEPS = np.array(
    [n * unit for unit in (10, 1e3, 1e4, 1e5) for n in (1, 2, 4, 5)]
    + [n * unit for unit in (SECOND, MINUTE) for n in (1, 2, 3, 5, 6, 10, 15, 20, 30)]
    + [n * HOUR for n in (1, 2, 3, 4, 6, 8, 12, 24, 168)]
)
_SPELLINGS = {
    "us": Frequency("time", UNITS["us"]),
    "ms|millis?(econd)?": Frequency("time", UNITS["ms"]),
    "s|sec(ond)?": Frequency("time", SECOND),
    "t|min(ute)?": Frequency("time", MINUTE),
    "h|hr|hour(ly)?": Frequency("time", HOUR),
    "d|day|daily": Frequency("time", DAY),
    "b|business|trading": Frequency("time", DAY, _WEEKDAYS, slots=1),
    f"(w|week(ly)?)(-({'|'.join(DAY_NAMES)}))?": Frequency("time", WEEK),
    "MS|M|me|mo|month(ly)?": Frequency("month", 1),
    "q[se]?|quarter(ly)?": Frequency("month", 3),
    "[ya][se]?|year(ly)?|annual": Frequency("month", 12),
}


def parse_frequency(text: str, dated: bool) -> Frequency:
    """The frequency that `--freq` names. A counter's is a plain number."""
    parts = re.fullmatch(r"(\d{1,9}(?:\.\d+)?)? ?([A-Za-z-]*)", text.strip())
    count, unit = (float(parts[1] or 1), parts[2]) if parts else (0.0, "")
    if not dated:
        if count and not unit:
            return Frequency("count", count)
        raise GatewiseError(f"--freq {text} needs dates: name their column with --time.")
    # Only case tells months from milliseconds, and "m" could be either months or minutes.
    unit = unit if unit in ("MS", "M") else unit.lower()
    for pattern, one in _SPELLINGS.items():
        if count and re.fullmatch(
            f"({pattern})", unit if len(unit) < 4 else unit.removesuffix("s")
        ):
            size = count * one.size
            if size % 1 == 0 and (count == 1 or not one.slots):
                # As in pandas, "W-SUN" is a week that ends on Sunday.
                last = DAY_NAMES.index(unit[-3:]) if "-" in unit else 6
                return replace(
                    one, size=size, opening=(last + 5) % 7 * DAY if one.size == WEEK else 0
                )
    raise GatewiseError(
        f"--freq {quoted(text)} is not a frequency. Try 15min, h, D, B, W, MS, QS or YS."
    )


def infer_frequency(times: Floats, series: Ints, zone: Zone, dated: bool) -> Frequency | None:
    """The usual step of times sorted within series; None if no series has two."""
    within = series[1:] == series[:-1]
    gaps = np.diff(times)[within]
    if not len(gaps := gaps[gaps > 0]):
        return None
    if (
        dated
        and np.median(gaps) >= 27 * DAY
        and (months := _months_per_step(zone.to_wall(times), within))
    ):
        return Frequency("month", months)
    frequency = _best_fit(gaps, times[:: len(times) // 100_000 + 1], zone, dated)
    return _with_closures(frequency, zone.to_wall(times)) if dated else frequency


def on_grid(clock: Clock, times: Floats) -> float:
    return float(np.mean(clock.nearest(times)[1] <= JITTER))


def regularity(times: Floats) -> float:
    """The share of a grid that these sorted, distinct times would fill."""
    frequency = infer_frequency(times, np.zeros(len(times), dtype=np.int64), Zone(), dated=True)
    if frequency is None:
        return 1.0
    steps, errors = set_clock(frequency, times, Zone()).nearest(times)
    return len(np.unique(steps[errors <= JITTER])) / max(int(np.ptp(steps)) + 1, len(times))


def _months_per_step(wall: Floats, within: Ints) -> int:
    """The months in a step, or 0 if steps are a fixed number of days, such as four weeks."""
    gaps, months = np.diff(wall)[within], np.diff(month_numbers(wall))[within]
    dates = to_index(wall)
    anchored = dates.is_month_end.all() or commonest(dates.day.to_numpy())[1] > 0.9
    if not anchored and (commonest(gaps)[1] > 0.9 or not (gaps % (4 * WEEK)).any()):
        return 0
    return int(_base_step(months[months > 0].astype(np.float64))) if months.any() else 0


def _base_step(gaps: Floats) -> float:
    """The usual gap, or a common smaller one that divides it, as where half the rows are absent."""
    sizes, counts = np.unique(gaps, return_counts=True)
    usual = (
        sizes[counts.argmax()]
        if counts.max() > 0.2 * len(gaps)
        else np.quantile(gaps, 0.5, method="lower")
    )
    return float(min(sizes[(counts >= 0.1 * len(gaps)) & (usual % sizes == 0)], default=usual))


def _best_fit(gaps: Floats, times: Floats, zone: Zone, dated: bool) -> Frequency:
    """A round step if one fits; else the usual gap or, for a rate such as 30 Hz, the mean one."""
    unit = "time" if dated else "count"
    base = _base_step(gaps if dated else gaps.round(9)) or float(gaps.min())
    mean = float(gaps.sum() / np.rint(gaps / base).sum())
    nearest = float(_ROUND_STEPS[np.abs(np.log(_ROUND_STEPS / base)).argmin()])
    nearest = nearest if dated else float(f"{base:.1g}")
    rounded = nearest if abs(nearest / base - 1) < 0.05 and commonest(gaps)[1] < 0.9 else base
    sizes = dict.fromkeys([rounded, base] if dated and base >= DAY else [rounded, base, mean])
    errors = {
        size: set_clock(Frequency(unit, size), times, zone).nearest(times)[1] for size in sizes
    }
    fitting = [size for size in sizes if np.mean(errors[size] <= JITTER) >= 0.95]
    if not fitting or nearest in fitting:
        return Frequency(unit, rounded)
    return Frequency(unit, min(fitting, key=lambda size: float(np.median(errors[size]))))


def _with_closures(frequency: Frequency, wall: Floats) -> Frequency:
    """Notice weekdays, and hours of the day, that never have a row."""
    size = frequency.size
    if size > DAY or DAY % size:
        return frequency
    slack = JITTER * size if size < DAY else 0
    days, clock = np.divmod(wall + slack, DAY)
    present = np.unique(days).astype(np.int64)
    weekdays = _open_weekdays(present)
    span = np.ptp(clock) + size
    if size < DAY and len(present) >= 5 and span <= 0.8 * DAY:
        opening = clock.min() - slack
        return Frequency("time", size, weekdays, round(span / size), float(opening))
    if weekdays == EVERY_DAY:
        return frequency
    return Frequency("time", size, weekdays, int(DAY // size), float(_phase(wall, size)[0] % size))


def _open_weekdays(present: Ints) -> str:
    if not 6 < present[-1] - present[0] < 100_000:
        return EVERY_DAY
    seen, possible = (
        np.bincount((days + 3) % 7, minlength=7)
        for days in (present, np.arange(present[0], present[-1] + 1))
    )
    is_open = seen > 0.1 * possible
    weekdays = "".join(str(int(day)) for day in is_open)
    # One absent weekend shows a closure. Any other day must be absent for some weeks.
    closes = weekdays == _WEEKDAYS or (possible.min() >= 4 and is_open.sum() >= 3)
    return weekdays if closes and seen.sum() > 0.6 * possible[is_open].sum() else EVERY_DAY


def _phase(moments: Floats, size: float) -> tuple[float, float]:
    """An origin that puts the moments on a grid, and the share of them that it fits exactly."""
    moments = moments[:: len(moments) // 100_000 + 1]
    start = moments.min() - (moments.min() % size if size % 1 == 0 else 0)
    phase, share = commonest((moments - start) % size)
    if share < 0.5:
        angle = np.angle(np.exp(2j * np.pi * (moments - start) / size).mean()) / (2 * np.pi)
        phase = 0.0 if abs(angle) < 0.1 else float(np.round(angle * size, 0 if size > 100 else 9))
    return float(start + phase), share


def set_clock(
    frequency: Frequency, times: Floats, zone: Zone, holidays: Ints | None = None
) -> Clock:
    """A clock of this frequency whose steps fall on these times."""
    size = frequency.size
    if frequency.unit == "count":
        return EvenClock(frequency, zone, False, _phase(times, size)[0])
    if frequency.unit == "month":
        return _month_clock(frequency, zone.to_wall(times), zone)
    if frequency.slots:
        wall = zone.to_wall(times)
        opening = _phase(wall, DAY)[0] % DAY if size == DAY else frequency.opening
        days = np.floor((wall - opening + JITTER * size) / DAY)
        return TradingClock(frequency, zone, True, opening, _holidays(frequency, days, holidays))
    origin, share = _phase(times, size)
    if size > HOUR:
        wall_origin, wall_share = _phase(zone.to_wall(times), size)
        if wall_share > share or (wall_share == share and (size >= DAY or not wall_origin % size)):
            return EvenClock(frequency, zone, True, wall_origin)
    return EvenClock(frequency, zone, False, origin)


def bin_clock(
    frequency: Frequency, times: Floats, zone: Zone, holidays: Ints | None = None
) -> Clock:
    """A clock whose steps start on the local hour, at midnight, on Monday or on the first."""
    if frequency.unit == "month":
        return MonthClock(frequency, zone, True, 0.0)
    if frequency.slots:
        days = np.floor(zone.to_wall(times) / DAY)
        closed = _holidays(frequency, days, holidays)
        return TradingClock(frequency, zone, True, frequency.opening, closed)
    if frequency.unit == "time" and frequency.size > HOUR:
        return EvenClock(frequency, zone, True, frequency.opening)
    first = times[:1]
    return EvenClock(
        frequency, zone, False, float((first - zone.to_wall(first) % frequency.size)[0])
    )


def _month_clock(frequency: Frequency, wall: Floats, zone: Zone) -> MonthClock:
    dates = to_index(wall)
    day, share = commonest(dates.day.to_numpy())
    # The last trading day of a month is up to a long weekend before its end.
    if dates.is_month_end.all() or (share < 0.8 and np.median(dates.days_in_month - dates.day) < 4):
        day = 31
    first = commonest(month_numbers(wall) % int(frequency.size))[0]
    return MonthClock(frequency, zone, True, first, int(day), commonest(wall % DAY)[0])


def _holidays(frequency: Frequency, days: Floats, remembered: Ints | None) -> Ints:
    """Open weekdays with no row in any series. Outside the data, those seen in training."""
    present = np.unique(days).astype(np.int64)
    known = np.empty(0, dtype=np.int64) if remembered is None else remembered
    if frequency.weekdays == EVERY_DAY:
        return known
    span = np.arange(present[0], present[-1] + 1)
    span = span[np.is_busday(span.view("M8[D]"), frequency.weekdays)]
    seen = np.isin(span, present)
    runs = np.cumsum(seen)[~seen]
    absent = span[~seen][np.bincount(runs)[runs] <= _LONGEST_HOLIDAY]
    return np.union1d(absent, known[(known < present[0]) | (known > present[-1])])
