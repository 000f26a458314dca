"""Classification of sensor runs, from raw values to labels and probabilities."""

from dataclasses import dataclass
from typing import Any, ClassVar

import pandas as pd
from numpy.typing import NDArray

from gatewise.arrays import Floats
from gatewise.pipelines.base import Network
from gatewise.pipelines.classes import ClassifyPipeline
from gatewise.pipelines.sensors import Columns, Encoded, Recordings, Signals
from gatewise.pipelines.sensors.arrays import shaped_like


@dataclass(frozen=True, kw_only=True)
class SensorClassifyPipeline(ClassifyPipeline):
    name: ClassVar[str] = "classify-sensors"

    columns: Columns
    signals: Signals

    def read(self, data: Any, y: Any = None, labels: bool = False, **reading: Any) -> Recordings:
        recordings = self.columns.read(data, y, labels, **reading)
        if recordings is not data:
            self.signals.caution(recordings)
        return recordings

    def labels_of(self, examples: Recordings) -> pd.Series:
        return examples.answers_for(self.signals.framing.per_step)

    def encode(self, examples: Recordings) -> Encoded:
        return self.signals.encode(examples)

    def logits(self, encoded: Encoded, network: Network) -> Floats:
        return self.signals.outputs(encoded, network)

    def predict(self, data: Any, network: Network, **options: Any) -> pd.DataFrame:
        recordings = self.read(data, **options)
        return self.table(recordings, self.logits(self.encode(recordings), network))

    def table(self, recordings: Recordings, outputs: Floats) -> pd.DataFrame:
        """The result, from the network's output for each step or each sequence."""
        table = self.classes.table(outputs)
        return recordings.in_given_order(table) if self.signals.framing.per_step else table

    def predict_array(self, data: Any, network: Network, proba: bool, **options: Any) -> Any:
        recordings = self.read(data, **options)
        values = super().predict_array(recordings, network, proba)
        return shaped_like(data, values, recordings) if self.signals.framing.per_step else values

    def probe(self, batch: int, steps: int) -> dict[str, NDArray[Any]]:
        return self.signals.probe(batch, steps)
