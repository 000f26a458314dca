"""The forecast for the months after a seasonal closure, made while it still lasts.

A window of zeros cannot show what is to come, so it is taken from the last year that was learned.
"""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gatewise.arrays import Flags, Floats, Ints, run_numbers, run_starts
from gatewise.tasks.forecast.calendar import DAY, FIELDS, local_times
from gatewise.tasks.forecast.closures import MONTH, OPENING_EFFECT, ClosedMonths, known_effect
from gatewise.tasks.forecast.layout import WindowLayout
from gatewise.tasks.forecast.panel import Origins, Panel

# A month counts once it has values for so many days.
FEWEST_DAYS = 20
# A month opens late if it begins with more days of zeros than a weekly closure brings.
SHORTEST_WAIT = 7
# From one year to the next, a month's level typically changes by this share.
YEARLY_CHANGE = 0.15


@dataclass(frozen=True)
class Reopening:
    """For steps of at most a day. Each array begins with (codes, targets).

    Attributes:
        week: Each weekday's mean, or each hour's of the week, as a multiple of the overall mean.
        months: (months, 3) as each last was: its level, the deviation from that and `week`, and
            the lowest effect of the known columns at which it was open. All 0 for one never seen.
        waits: (months,) for how many days each stayed closed after a closed month. Those are not
            in its level. Older files have none.
    """

    week: NDArray[np.float64]
    months: NDArray[np.float64]
    waits: NDArray[np.float64] | None = None

    @classmethod
    def fit(cls, panel: Panel, closed: ClosedMonths | None, before: Self | None) -> Self | None:
        """What was learned `before` stays, but for the months that `panel` shows anew."""
        if not closed or (seconds := panel.grid.clock.seconds or np.inf) > DAY:
            return None
        shape, effect = closed.closed.shape[:2], known_effect(panel)
        week = np.zeros((*shape, 7 if seconds == DAY else 7 * 24))
        months, waits = np.zeros((*shape, MONTH.size, 3)), np.zeros((*shape, MONTH.size))
        if before:
            week[: len(before.week)], months[: len(before.week)] = before.week, before.months
            waits[: len(before.week)] = 0 if before.waits is None else before.waits
        codes = panel.codes[run_numbers(panel.grid.lengths)]
        month, phase, day = _dates(panel, np.arange(len(codes)))
        visits = run_numbers(np.diff(run_starts(codes, month), append=len(codes)))
        for target, actual in enumerate(panel.actual.T):
            rows = pd.DataFrame({"code": codes, "month": month, "phase": phase, "y": actual})
            rows["effect"] = np.where(abs(actual) > 0, effect[:, target], np.nan)
            whole = rows.groupby(visits)["y"].transform("count") * seconds >= FEWEST_DAYS * DAY
            wait = pd.Series(day).where(abs(actual) > 0).groupby(visits).transform("min")
            late = closed.closed[codes, target, (month - 1) % MONTH.size] & (wait >= SHORTEST_WAIT)
            waiting = late & (day < wait)
            zeros = (waiting & (actual == 0)).groupby(visits).transform("sum")
            # Days with no value show no wait, as when an update's rows begin in mid-month.
            shown = zeros * seconds >= SHORTEST_WAIT * DAY
            rows["visit"], rows["wait"] = visits, wait.where(shown).where(late, 0)
            rows["y"] = rows["y"].mask(waiting)
            rows["level"] = rows.groupby(visits)["y"].transform("mean")
            rows = rows[whole].dropna(subset="y")
            sums = rows.groupby(["code", "phase"], as_index=False)[["y", "level"]].sum()
            sums = sums[sums["level"] != 0]
            week[sums["code"], target, sums["phase"]] = sums["y"] / sums["level"]
            shares = week[rows["code"], target, rows["phase"]]
            rows["error"], rows["share"] = (rows["y"] - rows["level"] * shares) ** 2, shares**2
            each = rows.groupby("visit").agg(
                {"code": "first", "month": "first", "level": "first", "wait": "first"}
                | {"error": "sum", "share": "sum", "effect": "min"}
            )
            last = each.drop_duplicates(["code", "month"], keep="last")
            learned = [last["level"], (last["error"] / last["share"]) ** 0.5, last["effect"]]
            months[last["code"], target, last["month"]] = np.nan_to_num(np.column_stack(learned))
            dated = each.dropna(subset="wait").drop_duplicates(["code", "month"], keep="last")
            waits[dated["code"], target, dated["month"]] = dated["wait"]
        return cls(week, months, waits)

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

        An origin must lie in a closed month or the next, with no more values since that month
        began than may be bad readings. It is judged by its last `length` steps. Only those
        that are `signed` may be below 0.
        """
        rows, targets = origins.ahead(-length, layout.reach).clip(0), origins.targets[:, None]
        month, phase, day = (x.reshape(rows.shape) for x in _dates(panel, rows.ravel()))
        whose = panel.codes[panel.series_of(origins.rows), None], targets
        now, coming = month[:, length - 1, None], slice(length + layout.gap, None)
        inside, overdue = closed.closed[*whose, now], closed.closed[*whose, (now - 1) % MONTH.size]
        lately = (month[:, :length] == now) | closed.closed[*whose, month[:, :length]]
        window = panel.look_back(panel.actual, origins, length)
        readings = (lately & (abs(window) > 0)).sum(axis=1, keepdims=True)
        quiet = readings <= layout.longest_glitch
        quiet &= (lately & (window == 0)).any(axis=1, keepdims=True)
        level, deviation, least = np.moveaxis(self.months[*whose, month[:, coming]], -1, 0)
        opens = (inside | overdue) & quiet & (level > 0)
        effect = known_effect(panel)[rows[:, coming], targets]
        opens &= effect >= least - OPENING_EFFECT
        ends = np.array([0, *map(NormalDist().inv_cdf, quantiles)])
        values = level[..., None] + ends * np.hypot(deviation, YEARLY_CHANGE * level)[..., None]
        values = np.where(signed[:, None, None], values, values.clip(0))
        values *= self.week[*whose, phase[:, coming], None].clip(0)
        wait = 0 * level if self.waits is None else self.waits[*whose, month[:, coming]]
        # One that is late to open may stay closed, and a date within a month may move.
        values = np.where(
            (inside & (wait == 0))[..., None] | (ends >= 0), values, values.clip(max=0)
        )
        shut = closed.effects[*whose, (month[:, coming] - 1) % MONTH.size] + OPENING_EFFECT
        early = (day[:, coming] < wait) & (readings == 0) & (effect <= shut)
        values[early[..., None] & (ends == 0)] = 0
        return np.where(opens[..., None], values, np.nan)


def _dates(panel: Panel, rows: Ints) -> tuple[Ints, Ints, Ints]:
    """The month, the weekday or for shorter steps the hour of the week, and the day from 0."""
    where, distinct = pd.factorize(panel.steps_of(rows))
    times = local_times(panel.grid.clock, distinct).to_numpy()
    phase = FIELDS["weekday"].read(times)
    if panel.grid.clock.seconds != DAY:
        phase = 24 * phase + FIELDS["hour"].read(times)
    day = (times.astype("M8[D]") - times.astype("M8[M]")).astype(np.intp)
    return MONTH.read(times)[where], phase[where], day[where]
