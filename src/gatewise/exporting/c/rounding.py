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
from gatewise.exporting.metric_check import MetricCheck
from gatewise.settings.export import ExportSettings
from gatewise.wording import listed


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
    loss = trials.error(trials.matrices)
    lines, what = [], "With no --check DATA, the error on synthetic input is"
    if check is not None:
        before, after = check.compare(check.model.runner, TorchRunner(traced.network))
        metric, lost = before.headline, check.loss(before, after)
        lines = [f"{metric}: {before[metric]:.5g} in float32, and {after[metric]:.5g} in int8."]
        # A metric that may be measured against the wrong answers cannot be the only guard.
        if check.assumption and loss > lost:
            what = "The error on synthetic input is"
        else:
            loss, what = lost, f"The loss of {metric} is"
        lines += [check.assumption] if check.assumption else []
    lines.append(f"{what} {max(loss, 0):.2%}, and the tolerance is {settings.tolerance:.2%}.")
    if not loss <= settings.tolerance:
        worst = max(trials.matrices, key=lambda name: trials.error([name]))
        kept = ",".join([*settings.keep_float32, worst])
        raise GatewiseError(
            f'int8 loses more than the tolerance, most of all in the layer "{worst}". No file was '
            f"written. Pass --keep-float32 {kept}, or raise --tolerance. {' '.join(lines)}"
        )
    return Rounding(tuple(trials.matrices), loss, "\n".join(lines))


def _chosen(matrices: Mapping[str, Tensor], kept: Collection[str]) -> dict[str, Tensor]:
    """Naming a module keeps every matrix in it."""
    within = {part: [n for n in matrices if f"{n}.".startswith(f"{part}.")] for part in kept}
    if unknown := [part for part, names in within.items() if not names]:
        raise GatewiseError(
            f"--keep-float32: there is no layer {listed(unknown)}. The layers are "
            f"{listed(list(matrices))}."
        )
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
