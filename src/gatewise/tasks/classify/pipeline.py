"""From raw values to labels and probabilities: for any input, and for sensor runs."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import pandas as pd
from numpy.typing import NDArray

from gatewise.arrays import Floats
from gatewise.interface.pipeline import Network, Pipeline, Schema
from gatewise.tasks.classify.classes import Classes
from gatewise.tasks.shared.sensors.arrays import shaped_like
from gatewise.tasks.shared.sensors.pipeline import SensorPipeline
from gatewise.tasks.shared.sensors.recordings import Recordings
from gatewise.tasks.shared.sensors.signals import EncodedSignals


@dataclass(frozen=True, kw_only=True)
class ClassifyPipeline(Pipeline):
    """What a classifier needs of a pipeline, for sensors and text alike.

    Attributes:
        like_scikit_learn: The labels came as `y`, so `Classifier.predict` gives an array.
    """

    classes: Classes
    like_scikit_learn: bool = False

    @abstractmethod
    def read(self, data: Any, y: Any = None, answers: bool = False, **reading: Any) -> Any:
        """The examples in `data`; with `answers`, their labels too. They have a `name`."""

    @abstractmethod
    def labels_of(self, examples: Any) -> pd.Series:
        """One label for each row of `logits`; NaN where there is none."""

    @abstractmethod
    def encode(self, examples: Any) -> Any:
        """The examples as numbers."""

    @abstractmethod
    def logits(self, encoded: Any, network: Network) -> Floats:
        """(examples, classes)."""

    def predict(self, data: Any, network: Network, **options: Any) -> pd.DataFrame:
        return self.classes.table(self.logits(self.encode(self.read(data, **options)), network))

    def predict_array(self, data: Any, network: Network, proba: bool, **options: Any) -> Any:
        """The labels or their probabilities, as scikit-learn has them."""
        table = self.predict(data, network, **options)
        return (table.iloc[:, 1:] if proba else table["prediction"]).to_numpy()


@dataclass(frozen=True, kw_only=True)
class SensorClassifyPipeline(SensorPipeline, ClassifyPipeline):
    name: ClassVar[str] = "classify-sensors"

    def labels_of(self, examples: Recordings) -> pd.Series:
        return examples.answers_for(self.signals.framing.per_step)

    def encode(self, examples: Recordings) -> EncodedSignals:
        return self.signals.encode(examples)

    def logits(self, encoded: EncodedSignals, network: Network) -> Floats:
        return self.signals.outputs(encoded, network)

    def answers(self, outputs: Floats) -> dict[str, NDArray[Any]]:
        return self.classes.answers(outputs)

    def table(self, recordings: Recordings, outputs: Floats) -> pd.DataFrame:
        table = self.classes.table(outputs)
        return recordings.in_given_order(table) if self.signals.framing.per_step else table

    def predict_array(self, data: Any, network: Network, proba: bool, **options: Any) -> Any:
        recordings = self.read(data, **options)
        values = super().predict_array(recordings, network, proba)
        return shaped_like(data, values, recordings) if self.signals.framing.per_step else values

    def schema(self) -> Schema:
        return self.classes.added_to(super().schema())
