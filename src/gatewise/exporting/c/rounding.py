"""Round a network's matrices to int8, and measure what that costs."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gatewise.arrays import Floats
from gatewise.backends.c.weights import rounded
from gatewise.errors import GatewiseError
from gatewise.estimator.runner import TorchRunner
from gatewise.exporting.c.tracing import TracedDevice
from gatewise.exporting.metric_check import (
    MetricCheck,
    PrecisionLoss,
    refuse_unknown_layers,
    too_much_loss,
)
from gatewise.settings.export import ExportSettings


@dataclass(frozen=True)
class Rounding:
    """`loss` is what the tolerance was held against, and `summary` says so in words."""

    layers: tuple[str, ...]
    loss: float
    summary: str


def round_weights(
    traced: TracedDevice, settings: ExportSettings, check: MetricCheck | None
) -> Rounding:
    """Round the network in place. Raises, naming the layer at fault, if that loses too much."""
    trials = _Trials(traced, _chosen(traced.matrices(), settings.keep_float32))
    loss, lines = PrecisionLoss(trials.error(trials.matrices)), []
    if check is not None:
        before, after = check.compare(check.model.runner, TorchRunner(traced.network))
        metric, loss = before.headline, check.loss(before, after, loss.share)
        lines = [f"{metric}: {before[metric]:.5g} in float32, and {after[metric]:.5g} in int8."]
    summary = "\n".join([*lines, *loss.lines(settings.tolerance)])
    if not loss.share <= settings.tolerance:
        worst = max(trials.matrices, key=lambda name: trials.error([name]))
        raise too_much_loss(settings, worst, summary)
    return Rounding(tuple(trials.matrices), loss.share, summary)


def _chosen(matrices: Mapping[str, Tensor], kept: Collection[str]) -> dict[str, Tensor]:
    """Naming a module keeps every matrix in it."""
    within = {part: [n for n in matrices if f"{n}.".startswith(f"{part}.")] for part in kept}
    refuse_unknown_layers([part for part, names in within.items() if not names], matrices)
    chosen = {n: x for n, x in matrices.items() if not any(n in each for each in within.values())}
    if not chosen:
        raise GatewiseError("No layer is left to write in int8.")
    return chosen


class _Trials:
    def __init__(self, traced: TracedDevice, matrices: Mapping[str, Tensor]) -> None:
        self.device, self.matrices = traced.device, matrices
        self.originals = {name: each.clone() for name, each in matrices.items()}
        self.expected = self._measures()

    def error(self, layers: Collection[str]) -> float:
        """The mean error of the answers, as a share of their size. It leaves `layers` rounded."""
        for name, matrix in self.matrices.items():
            matrix.copy_(self.originals[name])
        for name in layers:
            self.matrices[name].copy_(torch.from_numpy(rounded(self.originals[name].numpy())))
        compared = ~np.isnan(self.expected)
        difference = np.abs(self._measures() - self.expected)[compared].sum()
        return float(difference / max(np.abs(self.expected[compared]).sum(), 1e-30))

    def _measures(self) -> Floats:
        return np.delete(self.device.answers(), self.device.decisions, axis=1)
