"""Streams of sensor readings, for classification and regression."""

import re
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from gatewise.arrays import Floats, Ints, offsets_of, ranges
from gatewise.data import Table, cell_text, read_table
from gatewise.errors import GatewiseError
from gatewise.interface.stream import (
    Rows,
    Sequences,
    SequenceState,
    Streamer,
    joined,
    keys_of,
    taken,
)
from gatewise.tasks.shared.preparation import fill_forward
from gatewise.tasks.shared.sensors.pipeline import SensorPipeline
from gatewise.tasks.shared.sensors.recordings import Recordings
from gatewise.tasks.shared.sensors.signals import EncodedSignals
from gatewise.tasks.shared.sensors.spans import Spans

COUNTER = re.compile(r"[0-9]{1,9}")
ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ])\d\d:\d\d:\d\d(Z|[+-]\d\d:\d\d)?", re.ASCII)


class SensorStreamer(Streamer[SensorPipeline]):
    """Keeps the raw rows that the next answer reads. All sequences advance in one call.

    A sequence's marks are its `latest` time as a number, that time as it is `shown`, and whether it
    is `dated` or a counter.
    """

    def table(self, data: Any) -> Table:
        return read_table(data, self.pipeline.columns.reading, self.pipeline.columns.formats)

    def advance(
        self, sequences: Sequences, table: Table, future: Table | None
    ) -> tuple[Sequences, pd.DataFrame]:
        new, signals = self.pipeline.columns.read(table), self.pipeline.signals
        keys, arrived = keys_of(new.ids), self._rows(new)
        old = [sequences.get(key, SequenceState()) for key in keys]
        marks = _latest_times(old, new)
        rows = [
            joined(state.rows, taken(arrived, slice(start, stop)))
            for state, start, stop in zip(old, new.starts, new.offsets[1:], strict=True)
        ]
        # A change is judged against the rows before it. A value needs none.
        context = [slice(max(0, len(state) - signals.difference), None) for state in old]
        recent = signals.difference and self._recordings(list(map(taken, rows, context)), new)
        signals.warn_if_unusual(recent or new)
        outputs, memories = self._outputs(signals.encode(self._recordings(rows, new)), old, new)
        if new.times is None:
            counts = np.array([state.count for state in old])
            new = replace(new, times=new.clock + counts[new.owners])
        changed = {}
        for n, (key, state) in enumerate(zip(keys, old, strict=True)):
            total = state.count + int(new.offsets[n + 1] - new.offsets[n])
            changed[key] = SequenceState(self._tail(rows[n], total), total, memories[n], marks[n])
        return changed, self.pipeline.table(new, outputs)

    def batch_key(self, rows: Rows) -> Hashable | None:
        """A column is read as a whole, so rows share one only if none changes how others read."""
        numbers, time = self.schema.numbers, self.schema.time
        if any(len(values) > 1 for values in rows.values()) or len(time) > 1:
            return None
        if not all(name in rows for name in (*numbers, *time)):
            return None
        if any(rows[name].dtype == object for name in numbers):
            return None
        layout = tuple((name, values.dtype) for name, values in rows.items())
        if not time:
            return layout
        stamp = cell_text(rows[time[0]][0])
        if self.pipeline.columns.formats.get("time") == "count":
            return layout if COUNTER.fullmatch(stamp) else None
        written = ISO_TIME.fullmatch(stamp)
        return (layout, written.groups()) if written else None

    def keyed_by(self, column: str, table: Table) -> Self:
        columns = self.pipeline.columns
        ids = (column, *(columns.id if any(map(table.has, columns.id)) else ()))
        pipeline = replace(self.pipeline, columns=replace(columns, id=ids))
        return type(self)(pipeline, self.network, self.carry)

    def _outputs(
        self, encoded: EncodedSignals, old: list[SequenceState], new: Recordings
    ) -> tuple[Floats, list[Any]]:
        """The network's output for each new row, or each sequence; and each one's new memory."""
        signals, memories = self.pipeline.signals, [state.memory for state in old]
        spans = Spans(np.arange(len(new)), encoded.offsets[1:] - new.lengths, new.lengths)
        if not self.pipeline.carries_state:
            outputs = signals.outputs(encoded, self.network)
            fresh = ranges(spans.starts, new.lengths)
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
        if self.pipeline.carries_state:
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


def _latest_times(old: list[SequenceState], new: Recordings) -> list[dict[str, Any]]:
    """Each sequence's new marks. Its new rows must come after its last."""
    if new.times is None:
        return [{} for _ in old]
    marks = []
    ends = zip(new.times[new.starts], new.times[new.offsets[1:] - 1], strict=True)
    for n, (state, (first, last)) in enumerate(zip(old, ends, strict=True)):
        dated = isinstance(first, pd.Timestamp)
        if state.marks and (
            dated != state.marks["dated"] or _number(first) <= state.marks["latest"]
        ):
            raise GatewiseError(
                f"The time {first} is not after {state.marks['shown']}, the latest of "
                f"{new.label(n)}. To start a new run, reset the stream."
            )
        marks.append({"latest": _number(last), "shown": str(last), "dated": dated})
    return marks


def _number(time: Any) -> float:
    return time.timestamp() if isinstance(time, pd.Timestamp) else float(time)
