"""Labelled examples of either kind, as training and scoring need them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gatewise.arrays import Flags, Floats, Ints
from gatewise.errors import GatewiseError
from gatewise.estimator.seen import SeenData
from gatewise.interface.pipeline import Network
from gatewise.tasks.classify.pipeline import ClassifyPipeline
from gatewise.tasks.classify.training.adapter import InputAdapter
from gatewise.train import Batch


@dataclass(frozen=True)
class LabelledExamples:
    """`read` is what `pipeline.read` gave. Rows with no label are batched, and never scored."""

    adapter: InputAdapter
    pipeline: ClassifyPipeline
    read: Any

    @property
    def codes(self) -> Ints:
        return self._every_code[self._labelled]

    @property
    def weights(self) -> Floats:
        """Each example's sample weight, which is 1 on average."""
        return self._every_weight[self._labelled]

    @cached_property
    def groups(self) -> Ints:
        """As `verdict` takes them."""
        return self.adapter.evidence_groups(self.pipeline, self.read)[self._labelled]

    def learned(self, seen: SeenData) -> Flags:
        return self.adapter.learned(self.pipeline, self.read, seen)[:, self._labelled]

    def is_learnable(self) -> bool:
        return self.adapter.is_learnable(self.pipeline, self.read)

    def logits(self, network: Network) -> Floats:
        return self.pipeline.logits(self._encoded, network)[self._labelled]

    def logits_as_if_new(self, network: Network, by_heart: Floats | float) -> Floats:
        """`by_heart` is what each example added to its own logits, where that is known."""
        logits = self.adapter.logits_as_if_new(
            self.pipeline, self._encoded, self._every_code, network
        )
        return (logits - by_heart)[self._labelled]

    def baseline_logits(self, weights: Floats) -> Floats:
        return self.adapter.baseline_logits(self.pipeline, self._encoded, weights)[self._labelled]

    def fit_baseline(self, start: Floats | None) -> Floats:
        return self.adapter.fit_baseline(
            self.pipeline, self._encoded, self._every_code, self._every_weight, start
        )

    def batches(
        self, class_weights: Floats, size: int, seed: int, noise: float
    ) -> Callable[[int], Batch]:
        codes = np.maximum(self._every_code, 0)
        weights = class_weights[codes] * self._every_weight
        return self.adapter.batches(
            self.pipeline, self._encoded, codes, weights, size=size, seed=seed, noise=noise
        )

    @cached_property
    def _encoded(self) -> Any:
        return self.pipeline.encode(self.read)

    @cached_property
    def _every_code(self) -> Ints:
        codes = self.pipeline.classes.codes(self.pipeline.labels_of(self.read), self.read.name)
        if (codes < 0).all():
            raise GatewiseError(f"{self.read.name}: the rows to use have no labels.")
        return codes

    @cached_property
    def _every_weight(self) -> Floats:
        return self.adapter.sample_weights(self.pipeline, self.read)

    @cached_property
    def _labelled(self) -> Flags:
        return self._every_code >= 0
