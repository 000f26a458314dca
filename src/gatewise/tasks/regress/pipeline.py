"""Regression on sensor runs, from raw values to a prediction and its interval."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gatewise.arrays import Floats
from gatewise.interface.pipeline import Network, Schema
from gatewise.tasks.shared.preparation import Scaler, take_log, undo_log
from gatewise.tasks.shared.sensors.pipeline import SensorPipeline
from gatewise.tasks.shared.sensors.recordings import Recordings

SMALLEST_SPREAD = 1e-6
# A unit is wearing out once its predicted life falls below this share of the cap.
WEARING = 0.9


@dataclass(frozen=True, kw_only=True)
class RegressPipeline(SensorPipeline):
    """The network gives two numbers: the standardised value, and the size of its likely error.

    Attributes:
        cap: For remaining life, the most that is predicted.
        mean, median: Those of the training targets, which are baselines.
        quantiles, multiples: Each quantile lies this multiple of the spread from the value.
        spread_floor: Added to the network's spread, which is too low where it has overfitted.
        like_scikit_learn: The targets came as `y`, so `Regressor.predict` gives an array.
    """

    name: ClassVar[str] = "regress"
    explainer: ClassVar[str | None] = "gatewise.tasks.regress.explaining:explain"

    scaler: Scaler
    mean: float
    median: float | None = None
    log: bool = False
    cap: float | None = None
    quantiles: tuple[float, ...] = ()
    multiples: tuple[float, ...] = ()
    spread_floor: float = SMALLEST_SPREAD
    like_scikit_learn: bool = False

    def table(self, recordings: Recordings, outputs: Floats) -> pd.DataFrame:
        values = pd.DataFrame(self.answers(outputs))
        return recordings.result(values, self.signals.framing.per_step, with_time=True)

    def values(self, recordings: Recordings, network: Network) -> pd.DataFrame:
        """`prediction` and each quantile, for each step or each sequence."""
        return pd.DataFrame(self.answers(self.outputs(recordings, network)))

    @property
    def _value_names(self) -> tuple[str, ...]:
        return ("prediction", *(f"q{q:g}" for q in self.quantiles))

    def answers(self, outputs: Floats) -> dict[str, NDArray[Any]]:
        value, spread = outputs.T
        offsets = np.outer(spread + self.spread_floor, [0.0, *self.multiples])
        values = self.scaler.invert(value[:, None] + offsets)
        values = undo_log(values).clip(min=0) if self.log else values
        values = values.clip(0, self.cap) if self.cap else values
        return dict(zip(self._value_names, values.T, strict=True))

    def standardised(self, targets: Floats) -> NDArray[Any]:
        values = take_log(targets, self.columns.answer or "y") if self.log else targets
        return self.scaler.apply(values)

    def calibrated(
        self, outputs: Floats, targets: Floats, sample_weight: Floats, quantiles: tuple[float, ...]
    ) -> Self:
        """With an interval that covers its share of these rows, which it was not trained on."""
        known = ~np.isnan(targets)
        if self.cap:
            # Steps at the cap are many and easy. They would narrow the interval where it matters.
            wearing = known & (outputs[:, 0] < self.standardised(np.array([WEARING * self.cap])))
            known = wearing if wearing.any() else known
        errors = self.standardised(targets[known]) - outputs[known, 0]
        weights = sample_weight[known] / sample_weight[known].mean()
        floor = max(
            float(np.mean(np.abs(errors) * weights.astype(errors.dtype))) / 2, SMALLEST_SPREAD
        )
        multiples = _quantiles(errors / (outputs[known, 1] + floor), weights, quantiles)
        # However biased the validation errors are, an interval keeps its own prediction inside.
        side = np.sign(np.array(quantiles) - 0.5)
        outer = (np.array(quantiles) <= 0.25) | (np.array(quantiles) >= 0.75)
        multiples = np.sort(np.where(outer & (multiples * side < 0), 0.0, multiples))
        return replace(self, quantiles=quantiles, multiples=tuple(multiples), spread_floor=floor)

    def schema(self) -> Schema:
        inputs = super().schema()
        keys = (*inputs.id, "time") if self.signals.framing.per_step else inputs.id
        return replace(inputs, text_outputs=keys, number_outputs=self._value_names)


def _quantiles(values: Floats, weights: Floats, levels: tuple[float, ...]) -> Floats:
    """By Weibull's rule, which leaves room for the next value to fall outside those seen so far.

    The rule puts value i of n at the level i / (n + 1). Weights, whose mean is 1, move that place.
    """
    weights, ranks = weights[np.argsort(values)], np.arange(1, len(values) + 1)
    places = (weights.cumsum() + (1 - weights) / 2) / (len(values) + 1)
    moves = np.interp(levels, places, ranks / (len(values) + 1) - places)
    return np.quantile(values, (levels + moves).clip(0, 1), method="weibull")
