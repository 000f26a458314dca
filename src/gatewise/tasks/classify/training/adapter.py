"""What the classifier needs for each kind of input: sensor runs and texts."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from torch import nn

from gatewise.arrays import Floats
from gatewise.doctor.case import Context
from gatewise.estimator.device import DeviceModel
from gatewise.estimator.layers import MakeStack
from gatewise.estimator.seen import SeenData
from gatewise.estimator.space import Space
from gatewise.estimator.splitting import Partition
from gatewise.settings import TrainSettings
from gatewise.tasks.classify.pipeline import ClassifyPipeline
from gatewise.tasks.classify.settings import ClassifySettings
from gatewise.tasks.classify.training.calibration import Blending
from gatewise.tasks.classify.training.examples import LabelledExamples
from gatewise.train import Batch


@dataclass(frozen=True)
class Prepared:
    """Training data, read and split. The parts are what `pipeline.read` returns.

    Attributes:
        settings: With the defaults that were chosen from the data.
        training: What the trainer gets.
        pipeline: Fitted on the training part, or the parent's.
        weights: Those of the network that do not start at random, such as pretrained vectors.
    """

    settings: ClassifySettings
    training: TrainSettings
    pipeline: ClassifyPipeline
    split: Partition[Any]
    weights: dict[str, Any] = field(default_factory=dict)


class InputAdapter(Protocol):
    """A module with these functions."""

    def prepare(
        self,
        settings: ClassifySettings,
        data: Any,
        y: Any,
        sample_weight: Any,
        parent: Any,
        seen: SeenData,
    ) -> Prepared:
        """`parent` is the pipeline of the `init_from` model, or None, and `seen` is its record."""

    def weighted(self, examples: Any, y: Any, sample_weight: Any) -> Any:
        """The examples with their weights, if any are given, and without those of weight 0."""

    def labelled(self, pipeline: Any, read: Any, independent: bool) -> LabelledExamples[Any]:
        """The examples, as training and scoring need them."""

    def build_network(
        self, pipeline: Any, settings: ClassifySettings, stack: MakeStack
    ) -> nn.Module:
        """As `Estimator.build_network`."""

    def build_linear_network(self, pipeline: Any) -> nn.Module | None:
        """As `Estimator.build_linear_network`, if this input has one of its own."""

    def trained_part(self, network: nn.Module) -> nn.Module:
        """As `Estimator.trained_part`."""

    def fit_filters(
        self, network: nn.Module, examples: Any, parent: Any, seed: int
    ) -> Floats | float:
        """Fit any fixed filters' linear model. Gives what each example adds to its own logits."""

    def blending(self, network: Any, settings: ClassifySettings) -> Blending | None:
        """The linear model that is blended into the network's logits, if one is."""

    def blend_in(self, network: Any, share: float, baseline: Floats, shift: Floats) -> None:
        """Give that model its share. `shift` adds the class weights to the baseline's logits."""

    def on_device(self, pipeline: Any, network: nn.Module) -> DeviceModel | None:
        """As `Estimator.on_device`, if a device can read this input."""

    def search_space(self, pipeline: Any) -> Space:
        """What `tune` searches beside the settings that every task has."""

    def with_input_names(self, context: Context, pipeline: Any, batch: Batch) -> Context:
        """Tell a diagnosis what a batch's inputs are."""
