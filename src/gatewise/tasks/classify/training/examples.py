"""Labelled examples of either kind, as training and scoring need them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np

from gatewise.arrays import Flags, Floats, Ints
from gatewise.errors import GatewiseError
from gatewise.estimator.fingerprints import Fingerprints
from gatewise.estimator.seen import SeenData
from gatewise.interface.pipeline import Network
from gatewise.tasks.classify.pipeline import ClassifyPipeline
from gatewise.train import Batch

P = TypeVar("P", bound=ClassifyPipeline)
Batches = Callable[[int], Batch]


@dataclass(frozen=True)
class LabelledExamples(ABC, Generic[P]):
    """`read` is what `pipeline.read` gave. Rows with no label are batched, and never scored."""

    pipeline: P
    read: Any
    independent: bool = False

    @abstractmethod
    def fingerprints(self) -> Fingerprints:
        """What the examples are recognised by."""

    @abstractmethod
    def with_signatures(self, seen: SeenData) -> SeenData:
        """The record, now able to recognise near-copies of the examples too."""

    @abstractmethod
    def learned(self, seen: SeenData) -> Flags:
        """Two rows: for each label, whether `seen` holds its example, and whether it may."""

    @abstractmethod
    def fit_baseline(self, start: Floats | None) -> Floats:
        """A linear model's coefficients, with the biases first. `start` is the parent's."""

    @abstractmethod
    def baseline_logits(self, weights: Floats) -> Floats:
        """(labels, classes)."""

    @abstractmethod
    def _sample_weights(self) -> Floats:
        """For each row. They are 1 on average, and 0 with no label."""

    @abstractmethod
    def _evidence_groups(self) -> Ints:
        """For each row."""

    @abstractmethod
    def _batches(self, codes: Ints, weights: Floats, size: int, seed: int, noise: float) -> Batches:
        """`codes` and `weights` are for each row. No label has a weight of 0."""

    @property
    def codes(self) -> Ints:
        return self._every_code[self._labelled]

    @property
    def weights(self) -> Floats:
        """Each example's sample weight, which is 1 on average."""
        return self._every_weight[self._labelled]

    @property
    def groups(self) -> Ints:
        """As `verdict` takes them."""
        return self._every_group[self._labelled]

    def is_learnable(self) -> bool:
        """False if a fit on some of these examples tells nothing of the others."""
        return True

    def logits(self, network: Network) -> Floats:
        return self.pipeline.logits(self._encoded, network)[self._labelled]

    def logits_as_if_new(self, network: Network, by_heart: Floats | float) -> Floats:
        """As near as can be to those of a network that never saw them.

        `by_heart` is what each example added to its own logits, where that is known.
        """
        return (self.pipeline.logits(self._encoded, network) - by_heart)[self._labelled]

    def batches(self, class_weights: Floats, size: int, seed: int, noise: float) -> Batches:
        codes = np.maximum(self._every_code, 0)
        return self._batches(codes, class_weights[codes] * self._every_weight, size, seed, noise)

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
        return self._sample_weights()

    @cached_property
    def _every_group(self) -> Ints:
        return self._evidence_groups()

    @cached_property
    def _labelled(self) -> Flags:
        return self._every_code >= 0
