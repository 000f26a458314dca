"""Streams of sensor readings, for classification and regression."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gatewise.arrays import Floats, Ints, offsets_of
from gatewise.data import Table
from gatewise.errors import GatewiseError
from gatewise.pipelines import Network
from gatewise.pipelines.preparation import fill_forward
from gatewise.pipelines.sensors import Encoded, Framing, Recordings
from gatewise.pipelines.sensors.spans import Spans
from gatewise.runtime.roles import SensorPipeline
from gatewise.runtime.streams.track import Carry, Key, Rows, Track, joined, keys_of, taken


def is_causal(framing: Framing) -> bool:
    """Whether the model was trained to answer at each step of whole sequences."""
    return framing.per_step and not framing.window


@dataclass(frozen=True)
class SensorFollower:
    """Keeps the raw rows that the next answer reads. All sequences advance in one call.

    A track's marks are its `latest` time as a number, that time as it is `shown`, and whether it
    is `dated` or a counter.
    """

    pipeline: SensorPipeline
    network: Network
    carry: Carry

    def advance(
        self, tracks: Mapping[Key, Track], table: Table, future: Table | None
    ) -> tuple[dict[Key, Track], pd.DataFrame]:
        new, signals = self.pipeline.columns.read(table), self.pipeline.signals
        keys, arrived = keys_of(new.ids), self._rows(new)
        old = [tracks.get(key, Track()) for key in keys]
        marks = _latest_times(old, new)
        rows = [
            joined(track.rows, taken(arrived, slice(start, stop)))
            for track, start, stop in zip(old, new.starts, new.offsets[1:], strict=True)
        ]
        # A change is judged against the rows before it. A value needs none.
        context = [slice(max(0, len(track) - signals.difference), None) for track in old]
        recent = signals.difference and self._recordings(list(map(taken, rows, context)), new)
        signals.caution(recent or new)
        outputs, memories = self._outputs(signals.encode(self._recordings(rows, new)), old, new)
        if new.times is None:
            counts = np.array([track.count for track in old])
            new = replace(new, times=new.clock + counts[new.owners])
        changed = {}
        for n, (key, track) in enumerate(zip(keys, old, strict=True)):
            total = track.count + int(new.offsets[n + 1] - new.offsets[n])
            changed[key] = Track(self._tail(rows[n], total), total, memories[n], marks[n])
        return changed, self.pipeline.table(new, outputs)

    def also_by(self, column: str, table: Table) -> "SensorFollower":
        """A follower whose ids are `column`, and then those that `table` has."""
        columns = self.pipeline.columns
        ids = (column, *(columns.id if any(map(table.has, columns.id)) else ()))
        return replace(self, pipeline=replace(self.pipeline, columns=replace(columns, id=ids)))

    def _outputs(
        self, encoded: Encoded, old: list[Track], new: Recordings
    ) -> tuple[Floats, list[Any]]:
        """The network's output for each new row, or each sequence; and each one's new memory."""
        signals, memories = self.pipeline.signals, [track.memory for track in old]
        spans = Spans(np.arange(len(new)), encoded.offsets[1:] - new.lengths, new.lengths)
        if not is_causal(signals.framing):
            outputs = signals.outputs(encoded, self.network)
            fresh = np.arange(len(new.rows)) + (spans.starts - new.starts)[new.owners]
            return outputs[fresh] if signals.framing.per_step else outputs, memories
        pieces: list[Any] = [None] * len(new)
        for group in spans.groups():
            inputs = signals.inputs(encoded, spans.take(group))
            output, memory = self.carry(inputs, _stacked([memories[n] for n in group]))
            for row, n in enumerate(group):
                pieces[n], memories[n] = output[row, : spans.lengths[n]], memory[row].copy()
        return np.concatenate(pieces, dtype=np.float64), memories

    def _rows(self, new: Recordings) -> Rows:
        numbers = len(self.pipeline.columns.numbers)
        rows = {
            "numbers": new.inputs.iloc[:, :numbers].to_numpy(np.float64),
            "categories": new.inputs.iloc[:, numbers:].to_numpy(object),
            "events": new.events,
            "downtime": None if new.downtime is None else new.downtime.astype(np.float64),
        }
        return {name: values for name, values in rows.items() if values is not None}

    def _recordings(self, sequences: list[Rows], new: Recordings) -> Recordings:
        columns, rows = self.pipeline.columns, joined(*sequences)
        inputs = pd.DataFrame(rows["numbers"], columns=list(columns.numbers))
        for name, values in zip(columns.categories, rows["categories"].T, strict=True):
            inputs[name] = values
        lengths: Ints = np.array([len(each["numbers"]) for each in sequences])
        return Recordings(
            new.name,
            inputs,
            offsets_of(lengths),
            new.ids,
            np.arange(len(inputs)),
            events=rows.get("events"),
            downtime=rows["downtime"] > 0 if columns.downtime else None,
        )

    def _tail(self, rows: Rows, total: int) -> Rows:
        """The rows that later answers depend on. The first takes the values that fill its gaps."""
        length = min(len(rows["numbers"]), total - self._first_needed(total))
        kept = taken(rows, slice(-length, None))
        if length < len(rows["numbers"]):
            kept["numbers"][0] = fill_forward(rows["numbers"])[-length]
        return kept

    def _first_needed(self, total: int) -> int:
        signals = self.pipeline.signals
        framing, context = signals.framing, 1 + max(signals.difference, signals.change_lag)
        if is_causal(framing):
            return max(0, total - context)
        if not framing.per_step:
            return max(0, total - framing.crop - context) if framing.crop else 0
        # Windows start at multiples of the stride, and so must the rows that are kept.
        start = -(-(total + 1 - framing.window) // framing.stride) * framing.stride
        return max(0, start - context) // framing.stride * framing.stride


def _stacked(memories: list[Any]) -> Any:
    """One row for each sequence, with zeros for one that has not begun."""
    begun = next((each for each in memories if each is not None), None)
    if begun is None:
        return None
    return np.stack([np.zeros_like(begun) if each is None else each for each in memories])


def _latest_times(old: list[Track], new: Recordings) -> list[dict[str, Any]]:
    """Each sequence's new marks. Its new rows must come after its last."""
    if new.times is None:
        return [{} for _ in old]
    marks = []
    ends = zip(new.times[new.starts], new.times[new.offsets[1:] - 1], strict=True)
    for n, (track, (first, last)) in enumerate(zip(old, ends, strict=True)):
        dated = isinstance(first, pd.Timestamp)
        if track.marks and (
            dated != track.marks["dated"] or _number(first) <= track.marks["latest"]
        ):
            raise GatewiseError(
                f"The time {first} is not after {track.marks['shown']}, the latest of "
                f"{new.label(n)}. To start a new run, reset the stream."
            )
        marks.append({"latest": _number(last), "shown": str(last), "dated": dated})
    return marks


def _number(time: Any) -> float:
    return time.timestamp() if isinstance(time, pd.Timestamp) else float(time)
