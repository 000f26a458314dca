"""Which channels and steps made a regressor's prediction."""

from typing import Any

import pandas as pd

from gatewise.arrays import Floats
from gatewise.data import FilePath
from gatewise.interface.pipeline import Network
from gatewise.tasks.regress.pipeline import RegressPipeline
from gatewise.tasks.shared.sensors.explaining import explain_sequences


def explain(
    pipeline: RegressPipeline, data: Any, network: Network, plot: FilePath | None, **reading: Any
) -> pd.DataFrame:
    def value(outputs: Floats, _: Floats) -> Floats:
        return pipeline.answers(outputs)["prediction"]

    recordings = pipeline.read(data, **reading)
    return explain_sequences(pipeline, recordings, network, value, "the prediction", plot)
