"""Recordings with their targets, as training and scoring need them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gatewise.arrays import Flags, Floats, Ints, at_most
from gatewise.errors import GatewiseError
from gatewise.estimator.seen import SeenData
from gatewise.interface.pipeline import Network
from gatewise.tasks.regress.pipeline import RegressPipeline
from gatewise.tasks.shared.sensors.recordings import Recordings
from gatewise.tasks.shared.sensors.signals import EncodedSignals
from gatewise.tasks.shared.sensors.training import baseline, examples, splitting
from gatewise.tasks.shared.sensors.training.weighting import weights_for
from gatewise.train import Batch


@dataclass(frozen=True)
class ValuedExamples:
    """Each array has an entry for each step or each sequence, even where no target is known."""

    pipeline: RegressPipeline
    recordings: Recordings
    independent: bool = False

    @cached_property
    def actual(self) -> Floats:
        return self.recordings.answers_for(self._per_step).to_numpy(np.float64)

    @cached_property
    def known(self) -> Flags:
        return ~np.isnan(self.actual)

    @cached_property
    def capped(self) -> Floats:
        if not self.known.any():
            raise GatewiseError(
                f"{self.recordings.name}: one side of the split has no targets. Pass --valid FILE, "
                "or change --valid-share."
            )
        return at_most(self.actual, self.pipeline.cap)

    @cached_property
    def standardised(self) -> Floats:
        return self.pipeline.standardised(self.capped)

    @cached_property
    def weights(self) -> Floats:
        return weights_for(self.recordings, self._per_step)

    @cached_property
    def groups(self) -> Ints:
        """As `verdict` takes them."""
        return splitting.evidence_groups(self.recordings, self._per_step, self.independent)

    def learned(self, seen: SeenData) -> Flags:
        return splitting.learned(seen, self.recordings, self._per_step)[:, self.known]

    def is_learnable(self) -> bool:
        return splitting.is_learnable(self.recordings, self.groups, self._per_step)

    def outputs(self, network: Network) -> Floats:
        return self.pipeline.signals.outputs(self._encoded, network)

    def predictions(self, network: Network) -> Floats:
        return self.pipeline.answers(self.outputs(network))["prediction"]

    def fit_baseline(self) -> Floats:
        signals = self.pipeline.signals
        return baseline.fit_values(signals, self._encoded, self.standardised, self.weights)

    def baseline_predictions(self, coefficients: Floats) -> Floats:
        outputs = baseline.outputs(self.pipeline.signals, self._encoded, coefficients)
        return self.pipeline.answers(np.pad(outputs, [(0, 0), (0, 1)]))["prediction"]

    def batches(self, size: int, seed: int, noise: float = 0.0) -> Callable[[int], Batch]:
        signals, targets = self.pipeline.signals, np.nan_to_num(self.standardised)
        return examples.batches(
            signals, self._encoded, targets, self.weights, size=size, seed=seed, noise=noise
        )

    @cached_property
    def _encoded(self) -> EncodedSignals:
        return self.pipeline.signals.encode(self.recordings)

    @property
    def _per_step(self) -> bool:
        return self.pipeline.signals.framing.per_step
