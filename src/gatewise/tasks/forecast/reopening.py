"""The forecast for the months after a seasonal closure, and for a season's end within a month.

A window cannot show what is to come, so it is taken from the last year that was learned.
"""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gatewise.arrays import Flags, Floats, Ints, run_numbers, run_starts
from gatewise.tasks.forecast.calendar import DAY, FIELDS, has_long_steps, local_times
from gatewise.tasks.forecast.closures import (
    MONTH,
    OPENING_EFFECT,
    ClosedMonths,
    apply_to,
    known_effect,
    typical,
)
from gatewise.tasks.forecast.intervals import sides
from gatewise.tasks.forecast.layout import WindowLayout
from gatewise.tasks.forecast.panel import Origins, Panel

# A month counts once it has values for so many days.
FEWEST_DAYS = 20
# A month opens late, or stops early, with more days of zeros than a weekly closure brings.
SHORTEST_WAIT = 7
MONTH_DAYS = np.array([31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
# From one year to the next, a month's level typically changes by this share.
YEARLY_CHANGE = 0.15
# No reading shows how a new series will open, so its 80% interval reaches about its level each way.
NEW_DEVIATION = 0.8
# A learned month's peak is taken to be so many deviations above its level.
PEAK_DEVIATIONS = 2.0


@dataclass(frozen=True)
class Reopening:
    """Each array begins with (codes, targets).

    Code 0 holds what is typical of the series that share their closed months, in shares of a peak.

    Attributes:
        week: Each weekday's mean, or each hour's of the week, as a multiple of the overall mean.
            Steps longer than a day have one phase.
        months: (months, 3) as each last was: its level, the deviation from that and `week`, and
            the lowest effect of the known columns at which it was open. All 0 for one never seen.
        waits: (months,) for how many days each stayed closed after a closed month. Those are not
            in its level. Older files have none.
        stops: (months,) after how many days each closed before a closed month, or 0. Likewise.
        unseen: (months,) those that have not come since the series first ran.
    """

    week: NDArray[np.float64]
    months: NDArray[np.float64]
    waits: NDArray[np.float64] | None = None
    stops: NDArray[np.float64] | None = None
    unseen: NDArray[np.bool_] | None = None

    @classmethod
    def fit(cls, panel: Panel, closed: ClosedMonths | None, before: Self | None) -> Self | None:
        """What was learned `before` stays, but for the months that `panel` shows anew."""
        if not closed or not (seconds := panel.grid.clock.seconds):
            return None
        shape = *closed.closed.shape[:2], MONTH.size
        week = np.zeros((*shape[:2], count_phases(panel)))
        months, days, unseen = np.zeros((*shape, 3)), np.zeros((*shape, 2)), np.ones(shape, bool)
        if before:
            old = slice(len(before.week))
            week[old], months[old], days[old] = before.week, before.months, before._days
            unseen[old] = False if before.unseen is None else before.unseen
        for target in range(shape[1]):
            rows = _whole_months(panel, target, closed.closed[:, target, : MONTH.size], seconds)
            sums = rows.groupby(["code", "phase"], as_index=False)[["y", "level"]].sum()
            sums = sums[sums["level"] != 0]
            week[sums["code"], target, sums["phase"]] = sums["y"] / sums["level"]
            shares = week[rows["code"], target, rows["phase"]]
            rows["error"], rows["share"] = (rows["y"] - rows["level"] * shares) ** 2, shares**2
            each = rows.groupby("visit").agg(
                dict.fromkeys(["code", "month", "level", "wait", "stop"], "first")
                | {"error": "sum", "share": "sum", "effect": "min"}
            )
            last = each.drop_duplicates(["code", "month"], keep="last")
            learned = [last["level"], (last["error"] / last["share"]) ** 0.5, last["effect"]]
            months[last["code"], target, last["month"]] = np.nan_to_num(np.column_stack(learned))
            for place, name in enumerate(("wait", "stop")):
                dated = each.dropna(subset=name).drop_duplicates(["code", "month"], keep="last")
                days[dated["code"], target, dated["month"], place] = dated[name]
            had_run = ~unseen[each["code"], target].all(axis=1)
            launched = each[((each["level"] != 0) | had_run).groupby(each["code"]).cummax()]
            unseen[launched["code"], target, launched["month"]] = False
        return cls(week, months, days[..., 0], days[..., 1])._with_typical(closed, unseen)

    def _with_typical(self, closed: ClosedMonths, unseen: Flags) -> Self:
        """Code 0, and the `unseen` months of a series that closes with the others, follow those."""
        week, months, days = self.week.copy(), self.months.copy(), self._days
        sharing = (closed.closed & closed.closed[0]).any(axis=2, keepdims=True)
        peaks = (self.peaks * ~unseen).max(axis=2, keepdims=True)
        sharing[0], peaks[0] = False, 1.0
        seen = sharing & ~unseen & (months[..., 0] > 0)
        level = typical(months[..., 0] / np.where(peaks > 0, peaks, np.inf), seen) * peaks
        least = np.broadcast_to(typical(months[..., 2], seen), level.shape)
        borrowed = unseen & sharing
        borrowed[0], week[0] = True, typical(week, sharing)
        months[borrowed] = np.stack([level, NEW_DEVIATION * level, least], axis=-1)[borrowed]
        days = np.where(borrowed[..., None], typical(days, seen[..., None]), days)
        return type(self)(week, months, days[..., 0], days[..., 1], unseen)

    @property
    def _days(self) -> NDArray[np.float64]:
        """`waits` and `stops`, along a last axis."""
        none = np.zeros(self.months.shape[:3])
        return np.stack([none if x is None else x for x in (self.waits, self.stops)], axis=-1)

    @property
    def peaks(self) -> Floats:
        """(codes, targets, months): about the highest value in each."""
        level, deviation, _ = np.moveaxis(self.months, -1, 0)
        return (abs(level) + PEAK_DEVIATIONS * deviation) * self.week.max(axis=2, keepdims=True)

    @staticmethod
    def units(panel: Panel, origins: Origins) -> Floats:
        """(origins,) that of `months`: 1, or a new series' peak so far."""
        return np.where(panel.codes[panel.series_of(origins.rows)] > 0, 1.0, panel.peak_at(origins))

    def ahead(
        self,
        panel: Panel,
        origins: Origins,
        layout: WindowLayout,
        length: int,
        closed: ClosedMonths,
        quantiles: tuple[float, ...],
        signed: Flags,
    ) -> Floats:
        """(origins, horizon, 1 + quantiles), or NaN where the network's forecast stands.

        For an opening, an origin must lie in a closed month or the next, with no more values since
        that month began than may be bad readings. It is judged by its last `length` steps. Only
        those that are `signed` may be below 0.
        """
        rows, targets = origins.ahead(-length, layout.reach).clip(0), origins.targets[:, None]
        month, phase, day = (x.reshape(rows.shape) for x in dates(panel, rows.ravel()))
        whose = panel.codes[panel.series_of(origins.rows), None], targets
        now, coming = month[:, length - 1, None], slice(length + layout.gap, None)
        inside, overdue = closed.closed[*whose, now], closed.closed[*whose, (now - 1) % MONTH.size]
        lately = (month[:, :length] == now) | closed.closed[*whose, month[:, :length]]
        window = panel.look_back(panel.actual, origins, length)
        readings = (lately & (abs(window) > 0)).sum(axis=1, keepdims=True)
        quiet = readings <= layout.longest_glitch
        quiet &= (lately & (window == 0)).any(axis=1, keepdims=True)
        level, deviation, least = np.moveaxis(self.months[*whose, month[:, coming]], -1, 0)
        effect = known_effect(panel)[rows[:, coming], targets]
        opens = (inside | overdue) & quiet & (effect >= least - OPENING_EFFECT)
        values = normal_values(level, np.hypot(deviation, YEARLY_CHANGE * level), quantiles, signed)
        ends, units = sides(quantiles), self.units(panel, origins)
        shares = self.week[*whose, phase[:, coming], None].clip(0)
        # A new series may run on a day on which the others rest.
        may_run = (shares == 0) & (whose[0][..., None] == 0) & (ends > 0)
        values *= np.where(may_run, 1, shares) * units[:, None, None]
        waits, stops = np.moveaxis(self._days[*whose, month], -1, 0)
        wait, past_stop = waits[:, coming], (stops > 0) & (day >= stops)
        shut, shuts = (
            effect <= closed.effects[*whose, (month[:, coming] + n) % MONTH.size] + OPENING_EFFECT
            for n in (-1, 1)
        )
        early = (day[:, coming] < wait) & (readings == 0) & shut
        ended = past_stop[:, coming] & shuts
        # One that is still open past last year's day has another date.
        late = past_stop[:, :length] & (month[:, :length] == now) & (abs(window) > 0)
        ended &= ~(late.any(axis=1, keepdims=True) & (month[:, coming] == now))
        # One that is late to open may stay closed, and a date within a month may move.
        sure = inside & (wait == 0) & ~ended
        values = np.where(sure[..., None] | (ends >= 0), values, values.clip(max=0))
        values[(early | ended)[..., None] & (ends == 0)] = 0
        # Once it has stopped, the window shows that.
        running = (abs(window[:, -layout.shortest_stoppage :]) > 0).any(axis=1, keepdims=True)
        applies = (opens | (ended & running)) & (level * units[:, None] > 0)
        applies &= apply_to(panel, origins) & ~repeats_last_year(window, panel)[:, None]
        return np.where(applies[..., None], values, np.nan)


def repeats_last_year(window: Floats, panel: Panel) -> Flags:
    """(origins,): whether a window of weeks or months is open or closed as it was a year before.

    The network then has a later year to follow than the one that was learned.
    """
    year = round(365.25 * DAY / (panel.grid.clock.seconds or DAY))
    if not has_long_steps(panel.grid.clock) or year >= window.shape[1]:
        return np.zeros(len(window), bool)
    then, now = window[:, -1 - year], window[:, -1]
    return np.isfinite(then) & ((then == 0) == (now == 0))


def normal_values(
    level: Floats, deviation: Floats, quantiles: tuple[float, ...], signed: Flags
) -> Floats:
    """Adds an axis to (origins, steps): the level and its quantiles, below 0 only if `signed`."""
    ends = np.array([0, *map(NormalDist().inv_cdf, quantiles)])
    values = level[..., None] + ends * deviation[..., None]
    return np.where(signed[:, None, None], values, values.clip(0))


def _whole_months(panel: Panel, target: int, closed: Flags, seconds: float) -> pd.DataFrame:
    """The rows of each visit of a month that count, with its level, wait and stop.

    `closed` is (codes, months). A wait or a stop is NaN where the rows do not show it.
    """
    actual, codes = panel.actual[:, target], panel.codes[run_numbers(panel.grid.lengths)]
    month, phase, day = dates(panel, np.arange(len(codes)))
    visits = run_numbers(np.diff(run_starts(codes, month), append=len(codes)))
    rows = pd.DataFrame(
        {"visit": visits, "code": codes, "month": month, "phase": phase, "y": actual}
    )
    rows["effect"] = np.where(abs(actual) > 0, known_effect(panel)[:, target], np.nan)
    whole = rows.groupby(visits)["y"].transform("count") * seconds >= FEWEST_DAYS * DAY
    open_days = pd.Series(day).where(abs(actual) > 0).groupby(visits)
    wait, stop = open_days.transform("min"), open_days.transform("max") + 1
    for name, date, beside, idle, is_off_date in (
        ("wait", wait, month - 1, day < wait, wait >= SHORTEST_WAIT),
        ("stop", stop, month + 1, day >= stop, stop <= MONTH_DAYS[month] - SHORTEST_WAIT),
    ):
        moved = closed[codes, beside % MONTH.size] & is_off_date
        zeros = (moved & idle & (actual == 0)).groupby(visits).transform("sum")
        # Days with no value show nothing, as when an update's rows begin in mid-month.
        rows[name] = date.where(zeros * seconds >= SHORTEST_WAIT * DAY).where(moved, 0)
        rows["y"] = rows["y"].mask(moved & idle)
    rows["level"] = rows.groupby(visits)["y"].transform("mean")
    return rows[whole].dropna(subset="y")


def count_phases(panel: Panel) -> int:
    seconds = panel.grid.clock.seconds or np.inf
    return 1 if seconds > DAY else 7 if seconds == DAY else 7 * 24


def dates(panel: Panel, rows: Ints) -> tuple[Ints, Ints, Ints]:
    """The month, the weekday or for shorter steps the hour of the week, and the day from 0."""
    where, distinct = pd.factorize(panel.steps_of(rows))
    times = local_times(panel.grid.clock, distinct).to_numpy()
    phase = FIELDS["weekday"].read(times)
    if (phases := count_phases(panel)) != 7:
        phase = (24 * phase + FIELDS["hour"].read(times)) % phases
    day = (times.astype("M8[D]") - times.astype("M8[M]")).astype(np.intp)
    return MONTH.read(times)[where], phase[where], day[where]
