"""What the pipelines of sensor runs share."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import pandas as pd
from numpy.typing import NDArray

from gatewise.arrays import Floats
from gatewise.interface.pipeline import Network, Pipeline, Schema
from gatewise.notes import warn
from gatewise.tasks.shared.sensors.columns import SensorColumns
from gatewise.tasks.shared.sensors.gaps import GapCheck
from gatewise.tasks.shared.sensors.rates import Rate
from gatewise.tasks.shared.sensors.recordings import Recordings
from gatewise.tasks.shared.sensors.signals import Signals
from gatewise.wording import listed


@dataclass(frozen=True, kw_only=True)
class SensorPipeline(Pipeline):
    """Reads recordings and runs the network on them. A task turns its outputs into a table."""

    streamer: ClassVar[str | None] = "gatewise.tasks.shared.sensors.stream:SensorStreamer"

    columns: SensorColumns
    signals: Signals
    rate: Rate | None = None
    gap_check: GapCheck | None = None

    @abstractmethod
    def answers(self, outputs: Floats) -> dict[str, NDArray[Any]]:
        """The result's own columns, from the network's outputs. Streams call it, so no pandas."""

    @abstractmethod
    def table(self, recordings: Recordings, outputs: Floats) -> pd.DataFrame:
        """`answers` for each step or each sequence, beside their ids and times."""

    def read(self, data: Any, y: Any = None, answers: bool = False, **reading: Any) -> Recordings:
        """The sequences in `data`; with `answers`, their labels or targets too."""
        recordings = self.columns.read(data, y, answers, **reading)
        if recordings is not data:
            if self.rate:
                self.rate.check(recordings)
            raw = self.signals.raw(recordings)
            if self.gap_check:
                self.gap_check.check(recordings.name, raw)
            self.signals.warn_if_unusual(raw)
            # Gaps in these are usual, so nothing else would tell of one that is all gap.
            if empty := [n for n in self.signals.gaps if recordings.inputs[n].isna().all()]:
                warn(f"{recordings.name} has no reading of {listed(empty)} to answer from.")
        return recordings

    def outputs(self, recordings: Recordings, network: Network) -> Floats:
        return self.signals.outputs(self.signals.encode(recordings), network)

    def predict(self, data: Any, network: Network, **options: Any) -> pd.DataFrame:
        recordings = self.read(data, **options)
        return self.table(recordings, self.outputs(recordings, network))

    def probe(self, batch: int, steps: int) -> dict[str, NDArray[Any]]:
        return self.signals.probe(batch, steps)

    def schema(self) -> Schema:
        """The inputs. A task adds its outputs."""
        columns = self.long_form().columns
        numbers = (*columns.numbers, *columns.events, *filter(None, [columns.downtime]))
        return Schema(id=columns.id, time=columns.time, numbers=numbers, texts=columns.categories)

    @property
    def own_names(self) -> dict[str, str]:
        answer = self.columns.answer
        return super().own_names | ({"prediction": answer} if answer else {})

    def long_form(self) -> Self:
        columns = replace(self.columns, numbered=None)
        if columns.layout != "long":
            ids = ("id",) if columns.layout == "arrays" or not columns.id else columns.id
            columns = replace(columns, layout="long", id=ids)
        return replace(self, columns=columns)

    @property
    def carries_state(self) -> bool:
        """Only a model that was trained to answer at each step of whole sequences can."""
        return self.signals.framing.per_step and not self.signals.framing.window
