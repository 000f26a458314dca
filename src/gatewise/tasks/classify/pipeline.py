"""From raw values to labels and probabilities: for any input, and for sensor runs."""

from abc import abstractmethod
from dataclasses import dataclass, replace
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

    def predict_array(self, data: Any, network: Network, proba: bool, **options: Any) -> Any:
        """The labels or their probabilities, as scikit-learn has them."""
        table = self._classify(self.read(data, **options), network)
        return (table.iloc[:, 1:] if proba else table["prediction"]).to_numpy()

    def _classify(self, examples: Any, network: Network) -> pd.DataFrame:
        return self.classes.table(self.logits(self.encode(examples), network))


@dataclass(frozen=True, kw_only=True)
class SensorClassifyPipeline(SensorPipeline, ClassifyPipeline):
    """`span` is the usual length of what the network reads, which sets its filters' scales."""

    name: ClassVar[str] = "classify-sensors"
    explainer: ClassVar[str | None] = "gatewise.tasks.classify.explaining:explain_sensors"

    span: int = 0

    def labels_of(self, examples: Recordings) -> pd.Series:
        return examples.answers_for(self.signals.framing.per_step)

    def encode(self, examples: Recordings) -> EncodedSignals:
        return self.signals.encode(examples)

    def logits(self, encoded: EncodedSignals, network: Network) -> Floats:
        return self.signals.outputs(encoded, network)

    def answers(self, outputs: Floats) -> dict[str, NDArray[Any]]:
        return self.classes.answers(outputs)

    def table(self, recordings: Recordings, outputs: Floats) -> pd.DataFrame:
        per_step, keys = self.signals.framing.per_step, self.columns.with_keys
        recordings = recordings if keys else replace(recordings, ids=recordings.ids[[]])
        return recordings.result(
            self.classes.table(outputs), per_step, with_time=keys and bool(self.columns.time)
        )

    def predict_array(self, data: Any, network: Network, proba: bool, **options: Any) -> Any:
        recordings = self.read(data, **options)
        values = super().predict_array(recordings, network, proba)
        return shaped_like(data, values, recordings) if self.signals.framing.per_step else values

    def schema(self) -> Schema:
        schema = self.classes.added_to(super().schema())
        time = ("time",) if schema.time and self.signals.framing.per_step else ()
        keys = (*schema.id, *time) if self.columns.with_keys else ()
        return replace(schema, text_outputs=(*keys, *schema.text_outputs))
