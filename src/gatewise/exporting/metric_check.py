"""Judge a lower precision, for ONNX and for C alike."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gatewise.errors import GatewiseError
from gatewise.estimator.base import Estimator
from gatewise.estimator.report import Report
from gatewise.interface.pipeline import Network
from gatewise.notes import collect
from gatewise.settings.export import ExportSettings
from gatewise.wording import listed


@dataclass(frozen=True)
class PrecisionLoss:
    """The `share` that is held against the tolerance. `what` names it, at a sentence's start."""

    share: float
    what: str = "With no --check DATA, the error on synthetic input"
    assumption: str = ""

    def lines(self, tolerance: float) -> list[str]:
        line = f"{self.what} is {max(self.share, 0):.2%}, and the tolerance is {tolerance:.2%}."
        return [line, self.assumption] if self.assumption else [line]


class MetricCheck:
    """`options` are those of the model's `evaluate`. `assumption` says if answers were assumed."""

    def __init__(self, model: Estimator[Any, Any], data: Any, options: dict[str, Any]) -> None:
        self.model, self.data = model, data
        self.options, self.assumption = model.comparable(data, options)

    def loss(self, before: Report, after: Report, output_error: float) -> PrecisionLoss:
        """The share of the task's metric that was lost."""
        lost = (after.error - before.error) / max(abs(before.error), 1e-12)
        lost, assumption = float(np.nan_to_num(lost, nan=1)), self.assumption or ""
        # A metric that may be measured against the wrong answers cannot be the only guard.
        if assumption and output_error > lost:
            return PrecisionLoss(output_error, "The error of the output", assumption)
        return PrecisionLoss(lost, f"The loss of {before.headline}", assumption)

    def compare(self, before: Network, after: Network) -> tuple[Report, Report]:
        with collect():  # so that what both have to say is said once
            first = self.model.with_runner(before).evaluate(self.data, **self.options)
            return first, self.model.with_runner(after).evaluate(self.data, **self.options)


def refuse_unknown_layers(unknown: Sequence[str], layers: Collection[str]) -> None:
    if unknown:
        raise GatewiseError(
            f"--keep-float32: there is no layer {listed(unknown)}. The layers are "
            f"{listed(list(layers))}."
        )


def too_much_loss(settings: ExportSettings, worst: str, details: str) -> GatewiseError:
    kept = ",".join([*settings.keep_float32, worst])
    return GatewiseError(
        f'{settings.precision} loses more than the tolerance, most of all in the layer "{worst}". '
        f"No file was written. Pass --keep-float32 {kept}, or raise --tolerance.\n\n{details}"
    )
