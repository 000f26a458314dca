"""What a task tells the doctor: its settings, its score and its picture."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import pandas as pd

from gatewise.doctor.case import GOOD_GAIN, Context, Predictions, Score, SuspectColumn, TaskFacts
from gatewise.estimator.report import FITTED_BASELINES, Report
from gatewise.settings import TaskSettings

ROWS = 64


@dataclass(frozen=True)
class Results:
    """How a model did on the data. There is no report where that would flatter or mislead."""

    caption: str
    report: Report | None
    picture: dict[str, pd.DataFrame] = field(default_factory=dict)
    predictions: Predictions | None = None
    suspects: Sequence[SuspectColumn] = ()

    @classmethod
    def of(
        cls, report: Report, predictions: Predictions | None = None, **picture: pd.DataFrame
    ) -> Self:
        # The title starts with the file's path, which stays out: the page may be sent on.
        caption = " ".join([f"Scored on {report.title.rpartition(': ')[2]}.", *report.notes])
        scores = pd.DataFrame({"model": report.metrics, **report.baselines})
        picture["scores"] = scores.loc[list(report.metrics)].T
        return cls(caption, report, picture, predictions)

    def added_to(self, context: Context, metric: str | None) -> Context:
        assert context.task is not None
        score, report = context.task.score, self.report
        # Examples that the model learned from, or may have, flatter it.
        if report and (report.learned != 0 or report.doubted):
            report = report.unseen
        here = _score(report, metric, "on this data")
        # A lucky stretch cannot overrule a poor validation.
        if here and not (score and score.gain < min(here.gain, GOOD_GAIN)):
            score = here
        task = replace(
            context.task,
            score=score,
            picture=self.picture,
            scored_on=self.caption,
            suspects=self.suspects,
        )
        return replace(context, task=task, predictions=self.predictions)


def task_facts(settings: TaskSettings, report: Report | None, metric: str | None) -> TaskFacts:
    training, score = settings.training, _score(report, metric, "on validation data")
    return TaskFacts(training.learning_rate, training.max_steps, settings.model.dropout, score)


def _score(report: Report | None, metric: str | None, where: str) -> Score | None:
    if report is None or report.in_doubt or report.baselines.keys() <= set(FITTED_BASELINES):
        return None

    def error(metrics: dict[str, float]) -> float:
        value = metrics.get(judged, math.nan)
        return 1 - value if report.higher_is_better else value

    judged = metric or report.headline
    trivial = [pair for pair in report.baselines.items() if pair[0] not in FITTED_BASELINES]
    name, baseline = min(trivial, key=lambda pair: error(pair[1]))
    if not error(baseline) > 0:
        return None
    gain = 1 - error(report.metrics) / error(baseline)
    return Score(judged, report[judged], name, baseline[judged], gain, where)
