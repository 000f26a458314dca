"""What the classifier needs from its input side, be it sensors or text."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from torch import nn

from gatewise.arrays import Floats, Ints
from gatewise.nn import Stack
from gatewise.pipelines.classes import ClassifyPipeline
from gatewise.settings import TrainSettings
from gatewise.settings.classify import ClassifySettings
from gatewise.train import Batch


@dataclass(frozen=True)
class Prepared:
    """Training data, read and split. The parts are what `pipeline.read` returns.

    Attributes:
        settings: With the defaults that were chosen from the data.
        training: What the trainer gets.
        pipeline: Fitted on `train`, or the parent's.
        everything: Both parts, for a refit. None when validation data came on its own.
        weights: Those of the network that do not start at random, such as pretrained vectors.
    """

    settings: ClassifySettings
    training: TrainSettings
    pipeline: ClassifyPipeline
    train: Any
    valid: Any | None
    everything: Any | None
    weights: dict[str, Any] = field(default_factory=dict)


class Side(Protocol):
    """A module with these three functions."""

    def prepare(self, settings: ClassifySettings, data: Any, y: Any, parent: Any) -> Prepared:
        """`parent` is the pipeline of the `init_from` model, or None."""

    def build(
        self, settings: ClassifySettings, pipeline: Any, stack: Callable[..., Stack]
    ) -> nn.Module:
        """A network that gives logits, with the classes on the last axis."""

    def batches(
        self,
        pipeline: Any,
        examples: Any,
        codes: Ints,
        weights: Floats,
        *,
        size: int,
        seed: int,
        noise: float,
    ) -> Callable[[int], Batch]:
        """`codes` and `weights` follow `pipeline.labels_of`. No label has a weight of 0."""
