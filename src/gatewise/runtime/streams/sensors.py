"""Streams of sensor readings, for classification and regression."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gatewise.data import Table
from gatewise.errors import GatewiseError
from gatewise.pipelines import Network
from gatewise.pipelines.base import Arrays
from gatewise.pipelines.preparation import fill_forward
from gatewise.pipelines.regress import RegressPipeline
from gatewise.pipelines.sensors import Framing, Recordings
from gatewise.runtime.roles import SensorPipeline
from gatewise.runtime.streams.track import Carry, Rows, Track, frame_of, joined, taken

# The key of the flags among the rows that are kept.
DOWNTIME = " "


def is_causal(framing: Framing) -> bool:
    """Whether the model was trained to answer at each step of whole sequences."""
    return framing.per_step and not framing.window


@dataclass(frozen=True)
class SensorFollower:
    """Keeps the raw rows that the next answer reads, and gives the pipeline those."""

    pipeline: SensorPipeline
    network: Network
    carry: Carry

    def advance(
        self, track: Track, table: Table, future: Table | None
    ) -> tuple[Track, pd.DataFrame]:
        new = self.pipeline.columns.read(table)
        marks, count = _latest_time(track, new), len(new.inputs)
        rows = joined(track.rows, self._rows(new))
        recordings, signals = self._recordings(rows, new), self.pipeline.signals
        first_read = max(0, len(track) - signals.difference)
        signals.caution(recordings.select(np.zeros(1, int), first_read))
        resumed = _Resumed(self.carry, track.memory, count)
        answer = self._answer(recordings, resumed if is_causal(signals.framing) else self.network)
        if signals.framing.per_step:
            answer = answer.iloc[-count:].reset_index(drop=True)
            if isinstance(self.pipeline, RegressPipeline):
                clock = new.clock if new.times is not None else new.clock + track.count
                answer["time"] = clock[np.argsort(new.rows, kind="stable")]
        total = track.count + count
        kept = self._tail(rows, min(len(track) + count, total - self._first_needed(total)))
        return Track(kept, total, resumed.memory, marks), answer

    def _answer(self, recordings: Recordings, network: Network) -> pd.DataFrame:
        if isinstance(self.pipeline, RegressPipeline):
            return self.pipeline.table(recordings, network)
        return self.pipeline.predict(recordings, network)

    def _rows(self, new: Recordings) -> Rows:
        columns = self.pipeline.columns
        rows: Rows = {name: new.inputs[name].to_numpy(np.float64) for name in columns.numbers}
        rows |= {name: new.inputs[name].to_numpy(object) for name in columns.categories}
        if new.events is not None:
            # A prefix keeps these apart from the same columns as inputs, whose gaps get filled.
            rows |= {f" {name}": x for name, x in zip(columns.events, new.events.T, strict=True)}
        if new.downtime is not None:
            rows[DOWNTIME] = new.downtime.astype(np.float64)
        return rows

    def _recordings(self, rows: Rows, new: Recordings) -> Recordings:
        columns = self.pipeline.columns
        inputs = frame_of(rows, list(new.inputs))
        events = [rows[f" {name}"] for name in columns.events]
        return replace(
            new,
            inputs=inputs,
            offsets=np.array([0, len(inputs)]),
            rows=np.concatenate([np.full(len(inputs) - len(new.rows), -1), new.rows]),
            times=None,
            events=np.column_stack(events) if events else None,
            downtime=rows[DOWNTIME] > 0 if columns.downtime else None,
        )

    def _first_needed(self, total: int) -> int:
        """The first row that any answer after `total` rows depends on."""
        signals = self.pipeline.signals
        framing, context = signals.framing, 1 + max(signals.difference, signals.change_lag)
        if is_causal(framing):
            return max(0, total - context)
        if not framing.per_step:
            return max(0, total - framing.crop - context) if framing.crop else 0
        # Windows start at multiples of the stride, and so must the rows that are kept.
        start = -(-(total + 1 - framing.window) // framing.stride) * framing.stride
        return max(0, start - context) // framing.stride * framing.stride

    def _tail(self, rows: Rows, length: int) -> Rows:
        """The last rows. The first of them takes the values that fill its gaps."""
        kept = taken(rows, slice(-length, None))
        for name in self.pipeline.columns.numbers:
            if np.isnan(kept[name][0]):
                kept[name][0] = fill_forward(rows[name][:, None])[-length, 0]
        return kept


@dataclass
class _Resumed:
    """A network that reads only the last `steps` of its input, going on from `memory`."""

    carry: Carry
    memory: NDArray[Any] | None
    steps: int

    def __call__(self, inputs: Arrays) -> NDArray[Any]:
        fresh = {name: each[:, -self.steps :] for name, each in inputs.items() if each.ndim > 1}
        output, self.memory = self.carry(fresh | {"lengths": np.array([self.steps])}, self.memory)
        return np.pad(output, [(0, 0), (inputs["lengths"][0] - self.steps, 0), (0, 0)])


def _latest_time(track: Track, new: Recordings) -> dict[str, Any]:
    """The mark of the last time so far, which the new rows must come after."""
    if new.times is None:
        return {}
    first, last = (
        each.timestamp() if isinstance(each, pd.Timestamp) else float(each)
        for each in new.times[[0, -1]]
    )
    if track.marks and first <= track.marks["latest"]:
        raise GatewiseError(
            f"The time {new.times[0]} is not after the stream's latest, {track.marks['shown']}. "
            "To start a new run, reset the stream."
        )
    return {"latest": last, "shown": str(new.times[-1])}
