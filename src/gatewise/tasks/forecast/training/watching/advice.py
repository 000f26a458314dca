"""Whether to keep a forecaster as it is, update it or train it again."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import log, sqrt
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gatewise.doctor.wording import number
from gatewise.estimator.model import TaskModel
from gatewise.estimator.report import KNOWN_COLUMNS
from gatewise.estimator.verdict import is_clearly_positive
from gatewise.tasks.forecast.intervals import CHANCE_IN_ONE_FORECAST
from gatewise.tasks.forecast.pipeline import ForecastPipeline
from gatewise.tasks.forecast.source import series_names
from gatewise.tasks.forecast.training.backtest import Backtest
from gatewise.tasks.forecast.training.updating.checks import DEVIATIONS_AWAY, OUTSIDE
from gatewise.tasks.forecast.training.updating.trial import WHOLE_FORECAST
from gatewise.tasks.forecast.training.watching import expected
from gatewise.tasks.forecast.training.watching.breakdown import Breakdown
from gatewise.wording import counted, listed, quoted

Action = Literal["keep", "update", "retrain", "unknown"]
HEADLINES: dict[Action, str] = {
    "retrain": "Train it again",
    "update": "Update it",
    "keep": "Keep it as it is",
    "unknown": "No step is new to the model",
}
# The error has grown at these factors of the expected one, if it also has beside a simple rule.
GROWN, GROWN_MUCH = 1.25, 2.0
# From this factor it counts even if the simple rule's error grew with it.
GROWN_ANYWAY = 1.5
BEHIND_A_RULE = 1.1
# As a share of the MAE.
LARGEST_BIAS = 0.5
COVERAGE_SLACK = 0.1
# The share of a column's values that may lie outside the range that was learned.
SOME_OUTSIDE = 0.1
# With fewer horizons than this, each series is a piece of evidence of its own.
FEWEST_HORIZONS = 6
# Where the steps are too few for a t-test, a change counts at this many times what chance gives.
BEYOND_CHANCE = 3.0
# Faults that stood before this many updates in a row call for training instead.
MOST_FUTILE_UPDATES = 3


class Reason(NamedTuple):
    action: Action
    title: str
    evidence: str


@dataclass(frozen=True)
class Advice:
    """Judges the latest steps.

    Attributes:
        futile_updates: How many of the last updates in a row began with `faults`.
    """

    breakdown: Breakdown
    futile_updates: int

    @classmethod
    def of(cls, model: TaskModel[Any, ForecastPipeline], backtest: Backtest) -> Self:
        breakdown = Breakdown(backtest, model.pipeline.columns, expected.expected_errors(model))
        return cls(
            breakdown, model.for_updates.get(expected.FUTILE_UPDATES, np.zeros(1, int)).item()
        )

    def for_next_time(self, model: TaskModel[Any, ForecastPipeline]) -> dict[str, NDArray[Any]]:
        """What `model` is to keep when it is updated on these steps."""
        return {
            expected.HARDNESS: expected.hardness(self.breakdown.latest, model, self._horizon),
            expected.FUTILE_UPDATES: np.array([self.futile_updates + 1 if self.faults else 0]),
        }

    @cached_property
    def reasons(self) -> list[Reason]:
        """The gravest first. An error, a bias or a coverage counts only if it is beyond chance."""
        if not len(self.breakdown.latest):
            text = "Steps that it has learned flatter it. Give later data."
            return [Reason("unknown", "Nothing to judge by", text)]
        found = [*self.faults, *self._inputs()]
        if self.faults and self.futile_updates >= MOST_FUTILE_UPDATES:
            text = f"The forecasts were off before the last {self.futile_updates} updates too."
            found.append(Reason("retrain", "Updates have not helped", text))
        if all(each.action == "keep" for each in found):
            text = (
                f"In {self._span}, the error, the bias, the coverage and the inputs give no clear "
                "cause for concern."
            )
            found.insert(0, Reason("keep", "Nothing needs doing", text))
        return sorted(found, key=lambda each: list(HEADLINES).index(each.action))

    @cached_property
    def faults(self) -> list[Reason]:
        """The reasons that the errors give."""
        return list(self._by_target())

    @property
    def action(self) -> Action:
        return self.reasons[0].action

    @property
    def headline(self) -> str:
        return HEADLINES[self.action]

    @property
    def promised(self) -> float | None:
        """The share that the interval should cover."""
        quantiles = self.breakdown.backtest.forecasts.quantiles
        return quantiles[-1] - quantiles[0] if len(quantiles) > 1 else None

    def __str__(self) -> str:
        return "\n".join([f"{self.headline}.", *(f"- {each.evidence}" for each in self.reasons)])

    def to_dict(self) -> dict[str, Any]:
        return {"action": self.action, "reasons": [each.evidence for each in self.reasons]}

    def _by_target(self) -> Iterator[Reason]:
        """Targets have units of their own, so a large one would hide a small one's errors."""
        names, judged = self.breakdown.grid.targets, self.breakdown.judged
        for target, name in enumerate(names):
            if not len(steps := judged[judged["target"] == target]):
                continue
            span = f"{quoted(name)} in {self._span}" if len(names) > 1 else self._span
            for check in (self._rule, self._growth, self._bias, self._coverage):
                yield from check(steps, span)

    def _rule(self, steps: pd.DataFrame, span: str) -> Iterator[Reason]:
        rules = {self.breakdown.rule: steps["baseline_mae"], KNOWN_COLUMNS: steps["fit_mae"]}
        rule = min(rules, key=lambda name: self._score(rules[name] ** self._power))
        ours, theirs = steps["mae"] ** self._power, rules[rule] ** self._power
        error, simple = self._score(ours), self._score(theirs)
        if error > BEHIND_A_RULE * simple and self._is_clear(steps, ours - theirs):
            text = f'The {self._metric} of {span} is {number(error)}, and "{rule}" has'
            yield Reason("retrain", "A simple rule does better", f"{text} {number(simple)}.")

    def _growth(self, steps: pd.DataFrame, span: str) -> Iterator[Reason]:
        whose = " for the series that were validated" if steps["expected_loss"].hasnans else ""
        steps = steps.dropna(subset="expected_loss")
        ours = steps["mae"] ** self._power
        error, before = self._score(ours), self._score(steps["expected_loss"])
        if not before > 0:
            return
        simple = self._score(steps["baseline_mae"] ** self._power)
        simple_before = self._score(steps["expected_baseline_loss"])
        growth = error / before
        own_growth = min(growth, growth * simple_before / max(simple, 1e-300))
        if own_growth <= GROWN and growth <= GROWN_ANYWAY:
            return
        excess = ours - steps["expected_loss"]
        if not (self._is_clear(steps, excess) or self._is_gross(steps, growth)):
            return
        text = (
            f"The {self._metric} of {span} is {number(error)}{whose}, {growth:.1f} times the "
            f"{number(before)} that was expected."
        )
        if own_growth <= GROWN:
            rule = self.breakdown.rule
            text += f' That of "{rule}" has grown too, so these steps are harder to forecast.'
        yield Reason(
            "retrain" if own_growth > GROWN_MUCH else "update", "The error has grown", text
        )

    def _bias(self, steps: pd.DataFrame, span: str) -> Iterator[Reason]:
        bias = steps["bias"].mean()
        towards = steps["bias"] * bias
        if self._power == 1:
            # The medians of skewed data are low on average, but no more often than they are high.
            towards = (towards > 0) - 0.5
        if abs(bias) > LARGEST_BIAS * steps["mae"].mean() and self._is_clear(steps, towards):
            side = "high" if bias > 0 else "low"
            text = f"The forecasts of {span} are too {side} by {number(abs(bias))} on average."
            yield Reason("update", f"The forecasts are too {side}", text)

    def _coverage(self, steps: pd.DataFrame, span: str) -> Iterator[Reason]:
        steps = steps.dropna(subset="coverage")
        if self.promised is None or steps.empty:
            return
        excess = steps["coverage"] - self.promised
        # Nothing falls below a count's lower end of zero.
        if excess.mean() > 0 and self.breakdown.columns.counts:
            return
        # A few steps that are all covered have no spread, and so would pass any t-test.
        chance = sqrt(self.promised * (1 - self.promised) / len(steps))
        slack = max(COVERAGE_SLACK, BEYOND_CHANCE * chance)
        if abs(excess.mean()) > slack and self._is_clear(steps, excess * excess.mean()):
            yield Reason(
                "update",
                f"The intervals are too {'wide' if excess.mean() > 0 else 'narrow'}",
                f"The {self.promised:.0%} interval covers {self.promised + excess.mean():.0%} of "
                f"{span}.",
            )

    def _inputs(self) -> Iterator[Reason]:
        breakdown = self.breakdown
        for row in breakdown.drift.to_dict("records"):
            if row["outside"] >= SOME_OUTSIDE:
                is_far = row["outside"] >= OUTSIDE and abs(row["shift"]) > DEVIATIONS_AWAY
                hint = " Check its unit first." if is_far else ""
                # A target's errors show whether its level matters, and no update stops a trend.
                name, low, high = row["column"], row["learned_low"], row["learned_high"]
                is_input = name not in breakdown.grid.targets
                matters = is_input and breakdown.beyond_its_trend(name, low, high) >= SOME_OUTSIDE
                yield Reason(
                    "update" if matters else "keep",
                    f"{quoted(name)} has drifted",
                    f"{quoted(name)} is outside the learned range of {number(low)} to "
                    f"{number(high)} in {row['outside']:.0%} of {self._span}.{hint}",
                )
        for name, new in breakdown.new_categories.items():
            text = f"{quoted(name)} holds {listed(new, 5)}, which the model has not learned."
            yield Reason("update", "There are new categories", text)
        latest = breakdown.latest
        if len(unknown := np.unique(latest["series"][latest["is_new_series"]])):
            text = f"The model has not learned {series_names(breakdown.grid, unknown)}."
            yield Reason("update", "There are new series", text)

    @property
    def _span(self) -> str:
        return f"the last {counted(np.ptp(self.breakdown.latest['step']) + 1, 'step')}"

    @property
    def _power(self) -> int:
        return expected.power_of(self.breakdown.backtest.scores.loss)

    @property
    def _metric(self) -> str:
        return "RMSE" if self._power == 2 else "MAE"

    @property
    def _horizon(self) -> int:
        return self.breakdown.backtest.forecasts.layout.horizon

    def _score(self, losses: pd.Series) -> float:
        return float(losses.mean() ** (1 / self._power))

    def _is_gross(self, steps: pd.DataFrame, growth: float) -> bool:
        """Whether the error of only a few horizons has grown by more than chance explains."""
        count = steps["step"].nunique()
        chance = CHANCE_IN_ONE_FORECAST * sqrt(max(self._horizon, WHOLE_FORECAST) / count)
        return count < FEWEST_HORIZONS * self._horizon and log(growth) > BEYOND_CHANCE * chance

    def _is_clear(self, steps: pd.DataFrame, values: pd.Series) -> bool:
        """The steps of one horizon share their luck, and so do series at one time."""
        groups = [(steps["step"].max() - steps["step"]) // self._horizon]
        if groups[0].nunique() < FEWEST_HORIZONS:
            groups.append(steps["series"])
        return is_clearly_positive(values.groupby(groups).mean())
