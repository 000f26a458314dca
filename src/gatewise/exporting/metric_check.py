"""Score a model on data through other networks than its own."""

from typing import Any

import numpy as np

from gatewise.estimator.base import Estimator
from gatewise.estimator.report import Report
from gatewise.interface.pipeline import Network
from gatewise.notes import collect


class MetricCheck:
    """`options` are those of the model's `evaluate`. `assumption` says if answers were assumed."""

    def __init__(self, model: Estimator[Any, Any], data: Any, options: dict[str, Any]) -> None:
        self.model, self.data = model, data
        self.options, self.assumption = model.comparable(data, options)

    @staticmethod
    def loss(before: Report, after: Report) -> float:
        """The share of the task's metric that was lost."""
        lost = (after.error - before.error) / max(abs(before.error), 1e-12)
        return float(np.nan_to_num(lost, nan=1))

    def compare(self, before: Network, after: Network) -> tuple[Report, Report]:
        with collect():  # so that what both have to say is said once
            first = self.model.with_runner(before).evaluate(self.data, **self.options)
            return first, self.model.with_runner(after).evaluate(self.data, **self.options)
