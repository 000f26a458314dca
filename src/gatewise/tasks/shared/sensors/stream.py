"""Streams of sensor readings, for every task that reads them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gatewise.arrays import Floats, Ints, ranges
from gatewise.data import DAY, Table, read_table, time_columns
from gatewise.data.time_units import SECOND
from gatewise.errors import GatewiseError
from gatewise.interface import plain, slips
from gatewise.interface.plain import Cells, NotPlain, PlainReader
from gatewise.interface.stream import (
    UNSTARTED,
    Columns,
    Key,
    Leap,
    Rows,
    SequenceState,
    States,
    Streamer,
    joined,
    keys_of,
    taken,
)
from gatewise.tasks.shared.preparation import fill_forward
from gatewise.tasks.shared.sensors.pipeline import SensorPipeline
from gatewise.tasks.shared.sensors.recordings import Recordings
from gatewise.tasks.shared.sensors.signals import EncodedSignals, RawSignals
from gatewise.tasks.shared.sensors.spans import Spans


class _Arrival(NamedTuple):
    """The new rows of one sequence. `times` are seconds if they are `dated`, else a counter."""

    key: Key
    rows: Rows
    times: Sequence[float] = ()
    shown: Any = ()
    dated: bool = False

    @property
    def length(self) -> int:
        return len(self.rows["numbers"])

    def part(self, which: slice) -> "_Arrival":
        return self._replace(
            rows=taken(self.rows, which), times=self.times[which], shown=self.shown[which]
        )


class SensorStreamer(Streamer[SensorPipeline]):
    """Keeps the raw rows that the next answer reads. All sequences advance in one call.

    Beside those of `slips.marks_after`, a sequence's marks are its latest time as it is `shown`,
    whether it is `dated` or a counter, the intervals by which its rate is `judged`, and for a
    detector its latest `gaps`.
    """

    def table(self, data: Any) -> Table:
        columns = self.pipeline.columns
        return read_table(data, columns.reading, columns.formats, keep_totals=True)

    def advance(
        self, sequences: States, table: Table, future: Table | None
    ) -> tuple[States, pd.DataFrame]:
        new = self.pipeline.columns.read(table)
        arrivals = self._arrivals(new, table)
        changed, outputs = self._take_in(sequences, arrivals)
        if new.times is None:
            before = np.array([changed[each.key].count - each.length for each in arrivals])
            new = replace(new, times=new.clock + before[new.owners])
        return changed, self.pipeline.table(new, outputs)

    def advance_plain(
        self, sequences: States, cells: Cells, future: Cells | None
    ) -> tuple[States, Columns]:
        columns, reader = self.pipeline.columns, self._reader
        if len(next(iter(cells.values()))) > 1:
            raise NotPlain
        ids = reader.ids_among(cells, columns.id)
        key = tuple(reader.labels(cells, name)[0] for name in ids)
        arrival = _Arrival(key, self._plain_rows(cells))
        keys: dict[str, Any] = {name: list(cells[name]) for name in ids}
        if columns.time:
            times, dtype = reader.times(cells, columns.time)
            keys["time"] = plain.written(times, dtype)
            values = [times.values.item() / (SECOND if times.dated else 1)]
            arrival = _Arrival(key, arrival.rows, values, cells[columns.time[0]], times.dated)
        changed, outputs = self._take_in(sequences, [arrival])
        keys.setdefault("time", [changed[key].count])
        wanted = {name: keys[name] for name in self.schema.text_outputs if name in keys}
        return changed, wanted | self.pipeline.answers(outputs)

    @cached_property
    def _reader(self) -> PlainReader:
        return PlainReader(self.table)

    def _plain_rows(self, cells: Cells) -> Rows:
        columns, reader = self.pipeline.columns, self._reader
        labels = [reader.labels(cells, name)[0] for name in columns.categories]
        rows = {
            "numbers": reader.numbers(cells, self.pipeline.signals.preparation.numeric),
            "categories": np.array([labels], object),
        }
        if columns.events:
            rows["events"] = reader.numbers(cells, columns.events)
        if columns.downtime:
            rows["downtime"] = 1.0 * (np.abs(reader.numbers(cells, [columns.downtime])[0]) > 0)
        return rows

    def _arrivals(self, new: Recordings, table: Table) -> list[_Arrival]:
        preparation = self.pipeline.signals.preparation
        columns = {
            "numbers": new.inputs[list(preparation.numeric)].to_numpy(np.float64),
            "categories": new.inputs[list(preparation.categories)].to_numpy(object),
            "events": new.events,
            "downtime": None if new.downtime is None else new.downtime.astype(np.float64),
        }
        rows = {name: values for name, values in columns.items() if values is not None}
        parts = zip(keys_of(new.ids), map(slice, new.starts, new.offsets[1:]), strict=True)
        if new.times is None or new.instants is None:
            return [_Arrival(key, taken(rows, part)) for key, part in parts]
        names = time_columns(table, self.pipeline.columns.time)
        shown = table.column(names[0]).array.take(new.rows) if len(names) == 1 else new.times.array
        times, dated = new.instants.tolist(), new.dated
        return [
            _Arrival(key, taken(rows, part), times[part], shown[part], dated) for key, part in parts
        ]

    def _take_in(self, sequences: States, arrivals: list[_Arrival]) -> tuple[States, Floats]:
        """The new states, and the network's output for each new row or each sequence."""
        old = [self._to_continue(sequences.get(each.key, UNSTARTED), each) for each in arrivals]
        for state, arrival in zip(old, arrivals, strict=True):
            self._refuse_placeholders(state, arrival.rows["numbers"])
        states, outputs = self._run(old, arrivals)
        if any(arrival.times for arrival in arrivals):
            pairs = zip(states, self._leaps(old, arrivals), strict=True)
            states = [replace(state, leaps=leaps) if leaps else state for state, leaps in pairs]
        return {each.key: state for each, state in zip(arrivals, states, strict=True)}, outputs

    def _leaps(self, old: list[SequenceState], arrivals: list[_Arrival]) -> list[tuple[Leap, ...]]:
        """Each sequence's leaps. The state before a new one has taken the new rows up to it."""
        pairs = list(zip(old, arrivals, strict=True))
        leaps = [slips.leaps_after(state, new.length) for state, new in pairs]
        places = [slips.find_leaps(state.marks, new.times) for state, new in pairs]
        before, done = list(old), [0] * len(old)
        for turn in range(max(map(len, places))):
            stops = {n: each[turn] for n, each in enumerate(places) if turn < len(each)}
            if behind := [n for n, stop in stops.items() if done[n] < stop]:
                parts = [arrivals[n].part(slice(done[n], stops[n])) for n in behind]
                states, _ = self._run([before[n] for n in behind], parts, quiet=True)
                for n, state in zip(behind, states, strict=True):
                    before[n], done[n] = state, stops[n]
            for n, stop in stops.items():
                new, state = arrivals[n], replace(before[n], leaps=())
                leaps[n] += (Leap(state, new.times[stop], str(new.shown[stop]), new.length - stop),)
        return leaps

    def _to_continue(self, state: SequenceState, arrival: _Arrival) -> SequenceState:
        """New rows must come after a sequence's last."""
        if not arrival.times or not state.marks:
            return state
        if arrival.dated == state.marks["dated"]:
            day = DAY / SECOND if arrival.dated else None
            state = slips.state_to_continue(state, arrival.times[0], day)
            if not state.marks or arrival.times[0] > state.marks["latest"]:
                return state
        whose = f" of the sequence with {self.label(arrival.key)}" if arrival.key else ""
        raise GatewiseError(
            f"The time {arrival.shown[0]} is not after {state.marks['shown']}, the latest{whose}. "
            "To start a new run, reset the stream."
        )

    def _refuse_placeholders(self, state: SequenceState, new: Floats) -> None:
        signals, kept = self.pipeline.signals, state.rows.get("numbers", new[:0])
        if self._reader.markers.extremes_are_real or (signals.difference and not len(kept)):
            return
        scaler = signals.preparation.scaler
        usual = scaler.low, scaler.high
        if signals.difference:  # those are the range of the changes, and not of the levels
            level = fill_forward(kept)[-1]
            usual = level + scaler.low, level + scaler.high
        slips.refuse_placeholders(signals.preparation.numeric, new, kept, *usual)

    def _run(
        self, old: list[SequenceState], arrivals: list[_Arrival], quiet: bool = False
    ) -> tuple[list[SequenceState], Floats]:
        signals, pairs = self.pipeline.signals, list(zip(old, arrivals, strict=True))
        rows = [joined(state.rows, self._rows_to_keep(arrival)) for state, arrival in pairs]
        if not quiet:
            # A change is judged against the rows before it. A value needs none.
            recent = [arrival.rows for arrival in arrivals]
            if lag := signals.difference:
                starts = (slice(max(0, len(state) - lag), None) for state in old)
                recent = list(map(taken, rows, starts))
            signals.warn_if_unusual(_raw(recent))
        lengths = np.array([arrival.length for arrival in arrivals])
        outputs, memories = self._outputs(signals.encode(_raw(rows)), old, lengths)
        states = []
        for (state, arrival), own, memory in zip(pairs, rows, memories, strict=True):
            total, marks = state.count + arrival.length, {}
            if arrival.times:
                marks = slips.marks_after(state.marks, arrival.times)
                marks |= {"shown": str(arrival.shown[-1]), "dated": arrival.dated}
                marks["judged"] = self._check_rate(state, arrival)
            if gaps := self.pipeline.gap_check:
                key, kept = arrival.key, state.marks.get("gaps")
                where = f"The sequence with {self.label(key)}" if key else "The stream"
                marks["gaps"] = gaps.check(where, _raw([own]), -arrival.length, kept)
            states.append(SequenceState(self._tail(own, total), total, memory, marks))
        return states, outputs

    def _check_rate(self, state: SequenceState, arrival: _Arrival) -> list[float]:
        if (rate := self.pipeline.rate) is None:
            return []
        times = [state.marks["latest"], *arrival.times] if state.marks else arrival.times
        whose = f" in the sequence with {self.label(arrival.key)}" if arrival.key else ""
        return rate.continued(state.marks.get("judged", []), times, whose)

    def _rows_to_keep(self, arrival: _Arrival) -> Rows:
        if self.pipeline.signals.interval and arrival.times:
            return arrival.rows | {"instants": np.array(arrival.times)}
        return arrival.rows

    def _outputs(
        self, encoded: EncodedSignals, old: list[SequenceState], lengths: Ints
    ) -> tuple[Floats, list[Any]]:
        """The network's output for each new row, or each sequence; and each one's new memory."""
        signals, memories = self.pipeline.signals, [state.memory for state in old]
        starts = encoded.offsets[1:] - lengths
        if not self.pipeline.carries_state:
            outputs = signals.outputs(encoded, self.network)
            fresh = ranges(starts, lengths)
            return outputs[fresh] if signals.framing.per_step else outputs, memories
        encoded, given = signals.restored(encoded)
        if given is None:
            return self._carried(encoded, memories, lengths)
        # Each new row brings the restored ones before it, whose outputs are dropped.
        ends = np.diff(given, prepend=-1)[ranges(starts, lengths)].cumsum()
        lengths = np.diff(ends[lengths.cumsum() - 1], prepend=0)
        outputs, memories = self._carried(encoded, memories, lengths)
        return outputs[ends - 1], memories

    def _carried(
        self, encoded: EncodedSignals, memories: list[Any], lengths: Ints
    ) -> tuple[Floats, list[Any]]:
        """`_outputs` for the last `lengths` rows of each sequence, going on from its memory."""
        signals = self.pipeline.signals
        spans = Spans(np.arange(len(lengths)), encoded.offsets[1:] - lengths, lengths)
        if len(lengths) == 1:
            memory = None if memories[0] is None else memories[0][None]
            output, memory = self.carry(signals.inputs(encoded, spans), memory)
            return output[0].astype(np.float64), [memory[0]]
        pieces: list[Any] = [None] * len(lengths)
        for group in spans.groups():
            inputs = signals.inputs(encoded, spans.take(group))
            output, memory = self.carry(inputs, _stacked([memories[n] for n in group]))
            for row, n in enumerate(group.tolist()):
                pieces[n], memories[n] = output[row, : lengths[n]], memory[row].copy()
        return np.concatenate(pieces, dtype=np.float64), memories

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


def _raw(sequences: list[Rows]) -> RawSignals:
    rows = joined(*sequences)
    offsets = np.array([0, *accumulate(len(each["numbers"]) for each in sequences)])
    downtime = rows["downtime"] > 0 if "downtime" in rows else None
    labels = list(rows["categories"].T)
    others = rows.get("events"), downtime, rows.get("instants")
    return RawSignals(rows["numbers"], labels, offsets, *others)


def _stacked(memories: list[Any]) -> Any:
    """One row for each sequence, with zeros for one that has not begun."""
    begun = next((each for each in memories if each is not None), None)
    if begun is None:
        return None
    return np.array([np.zeros_like(begun) if each is None else each for each in memories])
