from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from gatewise.data import read_table
from gatewise.interface.pipeline import Pipeline, Schema
from gatewise.settings.reading import ReadSettings


@dataclass(frozen=True)
class ToyPipeline(Pipeline):
    name: ClassVar[str] = "toy"
    streamer: ClassVar[str] = "toy_task.stream:ToyStreamer"
    carries_state: ClassVar[bool] = True

    signal: str
    scale: float

    def inputs(self, table):
        return {"x": (table.numbers(self.signal) / self.scale).astype(np.float32)[None, :, None]}

    def table(self, output):
        return pd.DataFrame({"prediction": output[0].astype(float)})

    def predict(self, data, network, **reading):
        return self.table(network(self.inputs(read_table(data, ReadSettings(**reading)))))

    def probe(self, batch, steps):
        return {"x": np.random.default_rng(0).standard_normal((batch, steps, 1), np.float32)}

    def schema(self):
        return Schema(numbers=(self.signal,), number_outputs=("prediction",))
