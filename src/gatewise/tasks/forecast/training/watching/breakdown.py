"""A backtest's errors over time, by condition and by series, and how its inputs have moved."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gatewise.arrays import Flags, Floats, Ints
from gatewise.data import Grid
from gatewise.doctor.wording import number
from gatewise.estimator.report import KNOWN_COLUMNS
from gatewise.tasks.forecast import calendar
from gatewise.tasks.forecast.columns import HOLIDAY, ForecastColumns
from gatewise.tasks.forecast.training.backtest import Backtest
from gatewise.tasks.forecast.training.updating.checks import trend_allowance
from gatewise.tasks.forecast.training.watching.expected import EXPECTED, simple_rule

# The latest part is this share of the scored time, and at least this many steps and a horizon.
LATEST_SHARE, FEWEST_LATEST_STEPS = 0.25, 160
MOST_PERIODS, FEWEST_ERRORS_IN_A_PERIOD = 60, 20
# A number is high or low in this share of the steps, unless it has only a few values.
EXTREME, FEW_VALUES = 0.05, 6
FEWEST_STEPS_IN_A_CONDITION = 5
WORST_SHOWN = 10
AVERAGED = ["mae", "baseline_mae", "bias", "coverage"]


@dataclass(frozen=True)
class Breakdown:
    """`expected` has the errors to expect, as (series, targets, `EXPECTED`)."""

    backtest: Backtest
    columns: ForecastColumns
    expected: Floats

    @property
    def grid(self) -> Grid:
        return self.backtest.forecasts.panel.grid

    @cached_property
    def rule(self) -> str:
        return simple_rule(self.backtest.scores)

    @cached_property
    def steps(self) -> pd.DataFrame:
        """A row for each step that was forecast and observed."""
        forecasts, horizon = self.backtest.forecasts, self.backtest.forecasts.layout.horizon
        values, actual, rows = forecasts.values, forecasts.actual, forecasts.rows
        has_interval = len(forecasts.quantiles) > 1
        low, high = (values[..., end] if has_interval else np.nan * actual for end in (1, -1))
        error, inside = values[..., 0] - actual, (low <= actual) & (actual <= high)
        steps = forecasts.panel.steps_of(rows.ravel())
        if not self.grid.clock.dated and self.grid.n_series > 1:
            # Series with no dates share no clock, so they are lined up at their ends.
            steps = rows - self.backtest.period.stops[forecasts.series, None]
        terms = {
            "row": rows,
            "step": steps,
            "series": np.repeat(forecasts.series, horizon),
            "target": np.repeat(forecasts.origins.targets, horizon),
            "seen": self.backtest.seen,
            "actual": actual,
            "forecast": values[..., 0],
            "low": low,
            "high": high,
            "mae": abs(error),
            "bias": error,
            "coverage": np.where(has_interval & forecasts.was_open, inside, np.nan),
            "baseline_mae": abs(self.backtest.scores.baselines[self.rule] - actual),
            "fit_mae": abs(self.backtest.scores.baselines.get(KNOWN_COLUMNS, np.nan) - actual),
        }
        frame = pd.DataFrame({name: term.ravel() for name, term in terms.items()})
        numbers = forecasts.panel.codes[frame["series"]] - 1
        frame["number"], frame["is_new_series"] = numbers, numbers < 0
        history = frame["row"] - self.grid.offsets[frame["series"]]
        frame["has_history"] = 2 * history >= forecasts.layout.lookback
        expected = self.expected[numbers.clip(0, len(self.expected) - 1), frame["target"]]
        expected[(numbers < 0) | (numbers >= len(self.expected))] = np.nan
        frame[list(EXPECTED)] = expected
        return frame.dropna(subset="actual")

    @cached_property
    def expected_mae(self) -> float | None:
        """That of these series, if all of them were validated."""
        mean = self.steps["expected_mae"].mean(skipna=False)
        return None if np.isnan(mean) else float(mean)

    @cached_property
    def latest(self) -> pd.DataFrame:
        """The last of the steps that the model has not learned. They say how it does now."""
        unseen = self.steps[~self.steps["seen"]]
        last, horizon = unseen["step"].max(), self.backtest.forecasts.layout.horizon
        span = max(LATEST_SHARE * (last - unseen["step"].min()), FEWEST_LATEST_STEPS, horizon)
        return unseen[unseen["step"] > last - np.ceil(span / horizon) * horizon]

    @cached_property
    def judged(self) -> pd.DataFrame:
        """The `latest`, without new series if there are others. Those say nothing of a change."""
        steps = self.latest if len(self.latest) else self.steps
        return steps if steps["is_new_series"].all() else steps[~steps["is_new_series"]]

    @cached_property
    def period(self) -> int:
        """Steps to a point of a chart: one, or whole seasons, so that no season shows as a wave."""
        span = np.ptp(self.steps["step"]) + 1
        least = span / min(MOST_PERIODS, max(len(self.steps) / FEWEST_ERRORS_IN_A_PERIOD, 8))
        sizes = (1, *self.backtest.forecasts.layout.seasons)
        fitting = [size for size in sizes if least <= size <= span / 4]
        unit = max((size for size in sizes if size <= least), default=1)
        return min(fitting, default=unit * int(np.ceil(least / unit)))

    def when(self, step: int) -> str:
        if step < 0 and not self.grid.clock.dated and self.grid.n_series > 1:
            return f"{-step:,} from the end"
        return self.grid.clock.show(step)

    @cached_property
    def over_time(self) -> pd.DataFrame:
        """By each period's first step. A few steps at the end join the period before them."""
        first, last = self.steps["step"].min(), self.steps["step"].max()
        count = max(round((last + 1 - first) / self.period), 1)
        periods = ((self.steps["step"] - first) // self.period).clip(upper=count - 1)
        means = _means(self.steps, first + self.period * periods)
        return _named(means, "from", [self.when(step) for step in means.index])

    def by_condition(self) -> pd.DataFrame:
        rows = {"All steps": _summary(self.steps)}
        for name, chosen in self._conditions():
            if FEWEST_STEPS_IN_A_CONDITION <= chosen.sum() < len(chosen):
                rows[name] = _summary(self.steps[chosen])
        return pd.DataFrame(rows).T.astype({"steps": int}).reset_index(names="condition")

    def worst_series(self) -> pd.DataFrame:
        targets = self.grid.targets
        means = _means(self.steps, self.steps["series"] * len(targets) + self.steps["target"])
        means["share_of_error"] = means["mae"] * means["steps"] / self.steps["mae"].sum()
        worst = means.nlargest(WORST_SHOWN, "mae")
        return _named(worst, "series", [self.name(*divmod(i, len(targets))) for i in worst.index])

    def worst_times(self) -> pd.DataFrame:
        """Days, or steps where those are no shorter."""
        if not self.has_days:
            worst = _means(self.steps, self.steps["step"]).nlargest(WORST_SHOWN, "mae")
            return _named(worst, "time", [self.when(step) for step in worst.index])
        worst = _means(self.steps, self._local.normalize()).nlargest(WORST_SHOWN, "mae")
        return _named(worst, "time", list(pd.DatetimeIndex(worst.index).strftime("%Y-%m-%d, %A")))

    def name(self, series: int, target: int) -> str:
        label, targets = self.grid.label(series), self.grid.targets
        parts = [label, targets[target] if len(targets) > 1 or not label else ""]
        return ": ".join(filter(None, parts))

    @property
    def has_days(self) -> bool:
        return (self.grid.clock.seconds or calendar.DAY) < calendar.DAY

    @cached_property
    def drift(self) -> pd.DataFrame:
        """Each number in the latest steps, beside what was learned. `shift` is in deviations."""
        known, past, found = self.columns.known, self.columns.past, {}
        rows = np.unique(self.judged["row"])
        for names, scaler in (
            (self.columns.targets, self.columns.target_range),
            (known.numeric, known.scaler),
            (past.numeric, past.scaler),
        ):
            for i, name in enumerate(names):
                if name in self.grid.columns and len(values := self._values(name, rows)):
                    found[name] = {
                        "learned_low": scaler.low[i],
                        "learned_mean": scaler.mean[i],
                        "learned_high": scaler.high[i],
                        "low": values.min(),
                        "mean": values.mean(),
                        "high": values.max(),
                        "shift": (values.mean() - scaler.mean[i]) / scaler.scale[i],
                        "outside": 1 - values.between(scaler.low[i], scaler.high[i]).mean(),
                    }
        return pd.DataFrame(found).T.reset_index(names="column")

    def beyond_its_trend(self, name: str, low: float, high: float) -> float:
        """The share of a number's latest values outside a range that grows as it lately did."""
        begins = self.backtest.period.unseen - self.grid.offsets[:-1]
        rows = np.unique(self.judged["row"])
        fall, rise = trend_allowance(self.grid, name, begins, rows)
        return float(1 - self._values(name, rows).between(low + fall, high + rise).mean())

    @cached_property
    def new_categories(self) -> dict[str, list[str]]:
        learned = self.columns.known.categories | self.columns.past.categories
        rows = np.unique(self.latest["row"])
        found = {name: set(map(str, self._values(name, rows).unique())) for name in learned}
        return {name: new for name in learned if (new := sorted(found[name] - set(learned[name])))}

    def _values(self, name: str, rows: Ints) -> pd.Series:
        return pd.Series(self.grid.columns[name][rows]).dropna()

    @cached_property
    def _local(self) -> pd.DatetimeIndex:
        where, steps = pd.factorize(self.steps["step"].to_numpy())
        return calendar.local_times(self.grid.clock, steps)[where]

    def _conditions(self) -> Iterator[tuple[str, Flags]]:
        clock, rows = self.grid.clock, self.steps["row"].to_numpy()
        # To choose by the actual values would find a bias in any forecast.
        place = self.steps.groupby(["series", "target"])["forecast"].rank(pct=True, method="min")
        yield "Highest forecasts of a series", place.to_numpy() > 1 - EXTREME
        if clock.seconds and clock.seconds <= calendar.DAY:
            yield "Weekends", self._local.day_of_week >= 5
        if place_name := self.columns.holidays:
            where, steps = pd.factorize(self.steps["step"].to_numpy())
            yield "Public holidays", calendar.count_holidays(clock, steps, place_name)[where] > 0
        for name in self.columns.covariates:
            if name in self.grid.columns and name not in (*self.grid.targets, HOLIDAY):
                yield from _conditions_of(name, pd.Series(self.grid.columns[name][rows]))


def _conditions_of(name: str, values: pd.Series) -> Iterator[tuple[str, Flags]]:
    counts, is_number = values.value_counts(), pd.api.types.is_numeric_dtype(values)
    if is_number and len(counts) > FEW_VALUES:
        low, high = values.quantile([EXTREME, 1 - EXTREME])
        yield f"{name} above {number(high)}", (values > high).to_numpy()
        yield f"{name} below {number(low)}", (values < low).to_numpy()
        return
    for value in counts.index[:FEW_VALUES]:
        # The steps where a flag is off are nearly all of them.
        if not (is_number and value == 0):
            yield f"{name} is {number(value) if is_number else value}", (values == value).to_numpy()


def _summary(steps: pd.DataFrame) -> dict[Any, float]:
    return {"steps": len(steps), **steps[AVERAGED].mean().to_dict()}


def _means(steps: pd.DataFrame, keys: Any) -> pd.DataFrame:
    groups = steps.groupby(np.asarray(keys))
    return groups[AVERAGED].mean().assign(steps=groups.size())


def _named(means: pd.DataFrame, column: str, names: list[str]) -> pd.DataFrame:
    return means.assign(**{column: names})[[column, *means.columns]]
