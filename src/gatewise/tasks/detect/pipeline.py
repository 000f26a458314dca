"""From raw readings to a score, an alarm and a cause."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gatewise.arrays import Floats
from gatewise.data import FilePath
from gatewise.interface.pipeline import Network, Schema
from gatewise.tasks.shared.sensors.pipeline import SensorPipeline
from gatewise.tasks.shared.sensors.recordings import Recordings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The network's output at a step. From BLAME on, it has one number for each channel.
SCORE, ERROR, BLAME = 0, 1, 2


@dataclass(frozen=True)
class Mahalanobis:
    """The baseline: how far each row lies from the normal ones' middle. Above 1 is an alarm."""

    centre: Floats
    precision: Floats

    def scores(self, values: Floats) -> Floats:
        offsets = values - self.centre
        return np.sqrt((offsets @ self.precision * offsets).sum(axis=1))


@dataclass(frozen=True, kw_only=True)
class DetectPipeline(SensorPipeline):
    """Any score above 1 is an alarm."""

    name: ClassVar[str] = "detect"

    baseline: Mahalanobis | None = None

    @property
    def channels(self) -> tuple[str, ...]:
        return self.signals.preparation.numeric

    def read(self, data: Any, y: Any = None, answers: bool = False, **reading: Any) -> Recordings:
        return super().read(as_sequences(data), y, answers, **reading)

    def answers(self, outputs: Floats) -> dict[str, NDArray[Any]]:
        score = outputs[:, SCORE]
        cause = np.array(self.channels, object)[outputs[:, BLAME:].argmax(axis=1)]
        return {"score": score, "alarm": (score > 1).astype(np.int64), "cause": cause}

    def table(self, recordings: Recordings, outputs: Floats) -> pd.DataFrame:
        return recordings.result(pd.DataFrame(self.answers(outputs)), per_step=True, with_time=True)

    def predict_and_plot(
        self, data: Any, network: Network, path: FilePath | None, **options: Any
    ) -> tuple[pd.DataFrame, "Figure"]:
        from gatewise.tasks.detect.plot import draw

        recordings = self.read(data, **options)
        outputs = self.outputs(recordings, network)
        return self.table(recordings, outputs), draw(recordings, self.answers(outputs), path)

    def probe(self, batch: int, steps: int) -> dict[str, NDArray[Any]]:
        inputs = super().probe(batch, steps)
        gaps = inputs["x"][..., len(self.channels) :]
        gaps[:] = gaps > 1.5
        return inputs

    def schema(self) -> Schema:
        inputs = super().schema()
        texts = (*inputs.id, "time", "cause")
        return replace(inputs, text_outputs=texts, number_outputs=("score", "alarm"))


def as_sequences(data: Any) -> Any:
    """For a detector, an array of one or two axes is a single recording: (steps, channels)."""
    return data[None] if isinstance(data, np.ndarray) and data.ndim < 3 else data
