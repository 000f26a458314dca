"""Clocks number the steps of a regular grid, before, within and after the data."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gatewise.arrays import Flags, Floats, Ints
from gatewise.data.time.periods import PeriodLabels
from gatewise.data.time.zones import Zone
from gatewise.data.time_units import DAY, HOUR, MINUTE, SECOND, WEEK, YEAR, to_index

EVERY_DAY = "1111111"
UNITS = {"W": WEEK, "D": DAY, "h": HOUR, "min": MINUTE, "s": SECOND, "ms": 1e3, "us": 1.0}
_ROUNDING = 1e-9
_FIRST_DAY = np.datetime64("0001-01-01")


@dataclass(frozen=True)
class Frequency:
    """The length of a step.

    Attributes:
        unit: What `size` is in: "time" (microseconds), "month" or "count" (a counter's units).
        weekdays: Which days have steps, from Monday.
        slots: The steps in a trading day; 0 when time runs without a break.
        opening: The time of day of a trading day's first step.
    """

    unit: str
    size: float
    weekdays: str = EVERY_DAY
    slots: int = 0
    opening: float = 0.0

    @property
    def length(self) -> float:
        """A step's usual length, in microseconds or in a counter's units."""
        return self.size * YEAR / 12 if self.unit == "month" else self.size


@dataclass(frozen=True, eq=False)
class Clock(ABC):
    """Step `n + 1` always follows step `n`, over month ends, holidays and clock changes.

    Step numbers may differ from file to file. To remember a step, keep its `stamp`.
    """

    frequency: Frequency
    zone: Zone
    on_wall: bool  # steps are even by the local clock, and so not in elapsed time
    origin: float
    labels: PeriodLabels | None = field(default=None, kw_only=True)  # of a counter's values

    @abstractmethod
    def _position(self, moments: Floats) -> Floats:
        """Where moments lie, in steps. They are wall-clock times if `on_wall`, else instants."""

    @abstractmethod
    def _moment(self, steps: Ints) -> Floats: ...

    @property
    def dated(self) -> bool:
        return self.frequency.unit != "count"

    @property
    def seconds(self) -> float | None:
        return self.frequency.length / SECOND if self.dated else None

    @property
    def freq(self) -> str:
        size = self.frequency.size
        if not self.dated:
            return f"{size:g}"
        name = next((name for name, unit in UNITS.items() if size % unit == 0), "ms")
        return f"{size / UNITS[name]:g}{name}" if size != UNITS[name] else name

    @property
    def seasons(self) -> tuple[int, ...]:
        """The natural periods, in steps, shortest first."""
        size = self.frequency.size
        if self.labels and self.labels.per_year > size:
            return (int(self.labels.per_year // size),)
        if not self.dated or size == WEEK:
            return (52,) if self.dated else ()
        spans = (
            (SECOND, MINUTE) if size < SECOND else (MINUTE, HOUR) if size < MINUTE else (DAY, WEEK)
        )
        return tuple(int(span // size) for span in spans if span % size == 0 and span > size)

    def instants(self, steps: ArrayLike) -> Floats:
        moments = self._moment(np.atleast_1d(np.asarray(steps, dtype=np.int64)))
        return self.zone.to_instant(moments) if self.on_wall else moments

    def times(self, steps: ArrayLike) -> pd.Index:
        """The times of steps, as a result table shows them."""
        values = self.instants(steps)
        if self.dated:
            return self.zone.written(values)
        if self.labels:
            return self.labels.written(values)
        whole = self.origin % 1 == 0 and self.frequency.size % 1 == 0
        return pd.Index(values.astype(np.int64) if whole else values.round(9))

    def local(self, steps: ArrayLike) -> pd.DatetimeIndex | None:
        """What the local clock shows at each step; None with no dates."""
        return to_index(self.zone.to_wall(self.instants(steps))) if self.dated else None

    def show(self, step: int | np.integer) -> str:
        return str(self.times(step)[0]).removesuffix(" 00:00:00" if self.on_wall else "")

    def stamp(self, step: int | np.integer) -> str | float:
        """A step's time, in a form that JSON holds and that means the same in every file."""
        values = self.instants(step)
        return self.zone.written(values)[0].isoformat() if self.dated else float(values[0])

    def step_at(self, stamp: str | float) -> int:
        """The last step at or before a stamp."""
        if self.dated:
            microseconds, is_local = _read_stamp(stamp)
            values: Floats = np.array([microseconds])
            values = self.zone.to_instant(values) if is_local else values
        else:
            values = np.array([float(stamp)])
        step = int(self.nearest(values)[0][0])
        return step - int(self.instants([step])[0] - values[0] > _ROUNDING * self.frequency.size)

    def nearest(self, instants: Floats) -> tuple[Ints, Floats]:
        """The step nearest to each instant, and how far off it is, as a share of a step."""
        moments = self._moments(instants)
        steps = np.rint(self._position(moments)).astype(np.int64)
        return steps, np.abs(moments - self._moment(steps)) / self.frequency.size

    def bins(self, instants: Floats) -> tuple[Ints, Flags]:
        """The step during which each instant falls, and whether it falls in any."""
        steps = np.floor(self._position(self._moments(instants)) + _ROUNDING).astype(np.int64)
        return steps, np.ones(len(steps), dtype=bool)

    def ends(self, steps: Ints) -> Floats:
        """The instant at which each step is over."""
        return self.instants(steps + 1)

    def count(self, starts: Floats, ends: Floats) -> Floats:
        """How many steps begin from each start up to, and not at, each end."""
        first, last = (
            np.ceil(self._position(self._moments(t)) - _ROUNDING) for t in (starts, ends)
        )
        return last - first

    def _moments(self, instants: Floats) -> Floats:
        return self.zone.to_wall(instants) if self.on_wall else instants


@lru_cache(1024)
def _read_stamp(stamp: str) -> tuple[float, bool]:
    """Its microseconds, and whether it has no zone. A stream asks for the same at every step."""
    time = pd.Timestamp(stamp).as_unit("us")
    return float(time.asm8.view(np.int64)), time.tz is None


class EvenClock(Clock):
    """Steps of one length: from microseconds to weeks, or of a counter."""

    def _position(self, moments: Floats) -> Floats:
        return (moments - self.origin) / self.frequency.size

    def _moment(self, steps: Ints) -> Floats:
        return self.origin + steps * self.frequency.size


@dataclass(frozen=True, eq=False)
class MonthClock(Clock):
    """Months, quarters or years. `origin` is step 0's month, counted from January 1970."""

    day: int = 1  # of the month; 31 is the last of any
    time_of_day: float = 0.0
    as_years: bool = False

    @property
    def freq(self) -> str:
        months = int(self.frequency.size)
        span, name = next(pair for pair in ((12, "Y"), (3, "Q"), (1, "M")) if months % pair[0] == 0)
        return f"{months // span if months > span else ''}{name}{'E' if self.day == 31 else 'S'}"

    @property
    def seasons(self) -> tuple[int, ...]:
        months = int(self.frequency.size)
        return (12 // months,) if months < 12 and 12 % months == 0 else ()

    def times(self, steps: ArrayLike) -> pd.Index:
        times: Any = super().times(steps)
        return times.year.astype(np.int64) if self.as_years else times

    def nearest(self, instants: Floats) -> tuple[Ints, Floats]:
        position = self._position(self._moments(instants))
        return np.rint(position).astype(np.int64), np.abs(position - np.rint(position))

    def step_at(self, stamp: str | float) -> int:
        """A period is the same, whether its first day or its last names it."""
        position = self._position(np.array([_read_stamp(str(stamp).partition("T")[0])[0]]))[0]
        return int(np.ceil(position) if self.day == 31 else np.floor(position))

    def _position(self, moments: Floats) -> Floats:
        return (month_numbers(moments) - self.origin) / self.frequency.size

    def _moment(self, steps: Ints) -> Floats:
        months = (self.origin + steps * self.frequency.size).astype(np.int64)
        first, following = (
            m.view("M8[M]").astype("M8[D]").view(np.int64) for m in (months, months + 1)
        )
        return np.minimum(first + self.day - 1, following - 1) * DAY + self.time_of_day


@dataclass(frozen=True, eq=False)
class TradingClock(Clock):
    """Steps on open days only: one a day, or several from the opening time, which is `origin`."""

    holidays: Ints = field(default_factory=lambda: np.empty(0, dtype=np.int64))  # days from 1970

    @property
    def freq(self) -> str:
        return "B" if self.frequency.size == DAY else super().freq

    @property
    def seasons(self) -> tuple[int, ...]:
        slots, days = self.frequency.slots, self.frequency.weekdays.count("1")
        return (slots, slots * days) if slots > 1 else (days,)

    def bins(self, instants: Floats) -> tuple[Ints, Flags]:
        steps, _ = super().bins(instants)
        return steps, self._moments(instants) >= self._moment(steps)

    def ends(self, steps: Ints) -> Floats:
        return self.zone.to_instant(self._moment(steps) + self.frequency.size)

    @cached_property
    def _calendar(self) -> np.busdaycalendar:
        return np.busdaycalendar(self.frequency.weekdays, self.holidays.view("M8[D]"))

    def _position(self, moments: Floats) -> Floats:
        days, rest = np.divmod(moments - self.origin, DAY)
        distinct, places = np.unique(days.astype(np.int64).view("M8[D]"), return_inverse=True)
        # Counting from the first day of the year 1 keeps every count forwards.
        before = np.busday_count(_FIRST_DAY, distinct, busdaycal=self._calendar)[places]
        is_open = np.is_busday(distinct, busdaycal=self._calendar)[places]
        slots = self.frequency.slots
        into_day: Floats = np.minimum(rest / self.frequency.size, slots)
        return into_day * is_open + before * slots

    def _moment(self, steps: Ints) -> Floats:
        days, slots = np.divmod(steps, self.frequency.slots)
        distinct, places = np.unique(days, return_inverse=True)
        dates = np.busday_offset(_FIRST_DAY, distinct, roll="forward", busdaycal=self._calendar)
        return dates.view(np.int64)[places] * DAY + self.origin + slots * self.frequency.size


def month_numbers(wall: Floats) -> Ints:
    """The month of each time, counted from January 1970."""
    return wall.astype(np.int64).view("M8[us]").astype("M8[M]").view(np.int64)
