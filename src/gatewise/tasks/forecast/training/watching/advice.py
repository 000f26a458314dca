"""Whether to keep a forecaster as it is, update it or train it again."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from gatewise.doctor.wording import number
from gatewise.estimator.report import KNOWN_COLUMNS, Report
from gatewise.estimator.verdict import is_clearly_positive
from gatewise.tasks.forecast.settings import MEAN_LOSSES
from gatewise.tasks.forecast.source import series_names
from gatewise.tasks.forecast.training.watching.breakdown import Breakdown
from gatewise.wording import counted, listed, quoted

Action = Literal["keep", "update", "retrain", "unknown"]
HEADLINES: dict[Action, str] = {
    "retrain": "Train it again",
    "update": "Update it",
    "keep": "Keep it as it is",
    "unknown": "No step is new to the model",
}
# The error has grown at these factors of that in validation, if it also has beside a simple rule.
GROWN, GROWN_MUCH = 1.25, 2.0
# From this factor it counts even if the simple rule's error grew with it.
GROWN_ANYWAY = 1.5
BEHIND_A_RULE = 1.1
# As a share of the MAE.
LARGEST_BIAS = 0.5
COVERAGE_SLACK = 0.1
# Shares of a column's values that lie outside the range that was learned.
SOME_OUTSIDE, MOSTLY_OUTSIDE = 0.1, 0.9
# With fewer horizons than this, each series is a piece of evidence of its own.
FEWEST_HORIZONS = 6


class Reason(NamedTuple):
    action: Action
    title: str
    evidence: str


@dataclass(frozen=True)
class Advice:
    """Judges the latest steps. `validation` is the report that training ended with."""

    breakdown: Breakdown
    validation: Report | None

    @cached_property
    def reasons(self) -> list[Reason]:
        """The gravest first. An error, a bias or a coverage counts only if it is beyond chance."""
        if not len(self.breakdown.latest):
            text = "Steps that it has learned flatter it. Give later data."
            return [Reason("unknown", "Nothing to judge by", text)]
        found = [*self._error(), *self._bias(), *self._coverage(), *self._inputs()]
        fine = (
            f"In {self._span}, the error, the bias, the coverage and the inputs give no clear "
            "cause for concern."
        )
        return sorted(found, key=lambda each: list(HEADLINES).index(each.action)) or [
            Reason("keep", "Nothing needs doing", fine)
        ]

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

    def _error(self) -> Iterator[Reason]:
        latest, rule = self.breakdown.latest, self.breakdown.rule
        squared = self.breakdown.backtest.scores.loss in MEAN_LOSSES
        metric, power = ("rmse", 2) if squared else ("mae", 1)
        ours, theirs = latest["mae"] ** power, latest["baseline_mae"] ** power
        error, simple = ours.mean() ** (1 / power), theirs.mean() ** (1 / power)
        now = f"The {metric.upper()} of {self._span} is {number(error)}"
        if error > BEHIND_A_RULE * simple and self._is_clear(ours - theirs):
            text = f'{now}, and "{rule}" has {number(simple)}.'
            yield Reason("retrain", "A simple rule does better", text)
        if not self.validation or not (before := self.validation[metric]) > 0:
            return
        rules = self.validation.baselines
        simple_before = min(rules[name][metric] for name in rules if name != KNOWN_COLUMNS)
        growth = error / before
        own_growth = min(growth, growth * simple_before / max(simple, 1e-300))
        has_grown = own_growth > GROWN or growth > GROWN_ANYWAY
        if has_grown and self._is_clear(ours - before**power):
            text = f"{now}, {growth:.1f} times the {number(before)} in validation."
            if own_growth <= GROWN:
                text += f' That of "{rule}" has grown too, so these steps are harder to forecast.'
            yield Reason(
                "retrain" if own_growth > GROWN_MUCH else "update", "The error has grown", text
            )

    def _bias(self) -> Iterator[Reason]:
        latest = self.breakdown.latest
        bias = latest["bias"].mean()
        if abs(bias) > LARGEST_BIAS * latest["mae"].mean() and self._is_clear(
            latest["bias"] * bias
        ):
            side = "high" if bias > 0 else "low"
            text = (
                f"The forecasts of {self._span} are too {side} by {number(abs(bias))} on average."
            )
            yield Reason("update", f"The forecasts are too {side}", text)

    def _coverage(self) -> Iterator[Reason]:
        if self.promised is None:
            return
        excess = self.breakdown.latest["coverage"] - self.promised
        # Nothing falls below a count's lower end of zero.
        if excess.mean() > 0 and self.breakdown.columns.counts:
            return
        if abs(excess.mean()) > COVERAGE_SLACK and self._is_clear(excess * excess.mean()):
            yield Reason(
                "update",
                f"The intervals are too {'wide' if excess.mean() > 0 else 'narrow'}",
                f"The {self.promised:.0%} interval covers {self.promised + excess.mean():.0%} of "
                f"{self._span}.",
            )

    def _inputs(self) -> Iterator[Reason]:
        breakdown = self.breakdown
        for row in breakdown.drift.to_dict("records"):
            if row["outside"] >= SOME_OUTSIDE:
                hint = " Check its unit first." if row["outside"] >= MOSTLY_OUTSIDE else ""
                yield Reason(
                    "update",
                    f"{quoted(row['column'])} has drifted",
                    f"{quoted(row['column'])} is outside the learned range of "
                    f"{number(row['learned_low'])} to {number(row['learned_high'])} in "
                    f"{row['outside']:.0%} of {self._span}.{hint}",
                )
        for name, new in breakdown.new_categories.items():
            text = f"{quoted(name)} holds {listed(new, 5)}, which the model has not learned."
            yield Reason("update", "There are new categories", text)
        codes = breakdown.backtest.forecasts.panel.codes
        if len(unknown := np.intersect1d(np.flatnonzero(codes == 0), breakdown.latest["series"])):
            text = f"The model has not learned {series_names(breakdown.grid, unknown)}."
            yield Reason("update", "There are new series", text)

    @property
    def _span(self) -> str:
        return f"the last {counted(np.ptp(self.breakdown.latest['step']) + 1, 'step')}"

    def _is_clear(self, values: pd.Series) -> bool:
        """The steps of one horizon share their luck, and so do series at one time."""
        latest, horizon = self.breakdown.latest, self.breakdown.backtest.forecasts.layout.horizon
        groups = [(latest["step"].max() - latest["step"]) // horizon]
        if groups[0].nunique() < FEWEST_HORIZONS:
            groups.append(latest["series"])
        return is_clearly_positive(values.groupby(groups).mean())
