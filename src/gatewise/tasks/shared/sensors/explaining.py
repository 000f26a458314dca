"""Which channels, over which steps, made the answer for each sequence."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gatewise.arrays import Flags, Floats, Ints, offsets_of, ranges, run_numbers
from gatewise.data import FilePath
from gatewise.interface.pipeline import Network
from gatewise.notes import note
from gatewise.tasks.shared.attribution import BASE, beside_ids, contributions, input_name
from gatewise.tasks.shared.sensors.pipeline import SensorPipeline
from gatewise.tasks.shared.sensors.recordings import Recordings
from gatewise.tasks.shared.sensors.signals import EncodedSignals, Signals
from gatewise.tasks.shared.sensors.spans import Spans

# A sequence is cut into as many stretches as give about this many parts over all its channels.
PARTS, FEWEST_STRETCHES, MOST_STRETCHES = 48, 4, 12

# From the network's outputs, and its outputs for the unchanged sequences, the number to explain.
Measure = Callable[[Floats, Floats], Floats]


@dataclass(frozen=True)
class HiddenStretches:
    """Runs the network with some stretches of some channels at their training means.

    Attributes:
        spans: What the answer of each sequence is read from.
        names: The inputs, and then the events.
    """

    signals: Signals
    network: Network
    encoded: EncodedSignals
    spans: Spans
    names: tuple[str, ...]

    def outputs(self, sequences: Ints, present: Flags) -> Floats:
        """`present` is (sequences, names * stretches)."""
        signals, encoded, spans = self.signals, self.encoded, self.spans.take(sequences)
        steps, copies = ranges(spans.starts, spans.lengths), run_numbers(spans.lengths)
        present = present.reshape(len(sequences), len(self.names), -1)
        stretch = ranges(0, spans.lengths) * present.shape[2] // spans.lengths[copies]
        kept, width = present[copies, :, stretch], signals.preparation.width
        # Prepared values are centred, and a category's code 0 is "unknown", so 0 hides either.
        values, sources = encoded.values[steps], self._sources()
        values[:, : len(sources)] *= kept[:, sources]
        changed = replace(
            encoded,
            values=values,
            offsets=offsets_of(spans.lengths),
            events=None if encoded.events is None else encoded.events[steps] * kept[:, width:],
            downtime=None if encoded.downtime is None else encoded.downtime[steps],
        )
        return _final_outputs(signals, changed, self.network)

    def _sources(self) -> list[int]:
        """The input that each of the network's channels comes from."""
        signals, preparation = self.signals, self.signals.preparation
        gaps = map(preparation.numeric.index, signals.gaps)
        return [*range(preparation.width), *range(len(signals.change_scales)), *gaps]


def explain_sequences(
    pipeline: SensorPipeline,
    recordings: Recordings,
    network: Network,
    measure: Measure,
    unit: str,
    plot: FilePath | None,
) -> pd.DataFrame:
    """For each sequence, a base row and a row for each stretch of each input."""
    signals, names = pipeline.signals, pipeline.signals.preparation.columns
    names, encoded = (*names, *pipeline.columns.events), signals.encode(recordings)
    spans, whole = _spans(signals, encoded.offsets), _final_outputs(signals, encoded, network)
    stretches = spans.lengths.clip(
        max=np.clip(PARTS // len(names), FEWEST_STRETCHES, MOST_STRETCHES)
    )
    hidden = HiddenStretches(signals, network, encoded, spans, names)

    def answer(sequences: Ints, present: Flags) -> Floats:
        return measure(hidden.outputs(sequences, present), whole[sequences])

    parts = len(names) * stretches
    shares = contributions(parts, spans.lengths, answer)[:, 0]
    when = " at each sequence's last step" if signals.framing.per_step else ""
    note(f"Contributions add up to {unit}{when}, each against its input's training mean.")

    owners, part = run_numbers(parts + 1), ranges(-1, parts + 1)
    channel, stretch = np.divmod(part, stretches[owners])
    starts, lengths, counts = spans.starts[owners], spans.lengths[owners], stretches[owners]
    first = np.where(part < 0, starts, starts - (-stretch * lengths // counts))
    last = starts - (-(stretch + 1) * lengths // counts) - 1
    columns = {
        "prediction": pipeline.answers(whole)["prediction"][owners],
        "input": np.array([*map(input_name, names), BASE])[channel],
        "time": recordings.clock[first],
        "until": recordings.clock[last],
        "contribution": shares,
    }
    if plot:
        from gatewise.tasks.shared.sensors.plot import draw  # matplotlib is slow to load

        places = {"sequence": owners, "channel": channel, "first": first, "last": last}
        draw(recordings, names, pd.DataFrame(columns | places), unit, plot)
    return beside_ids(recordings.ids, owners, columns, "sequence")


def _spans(signals: Signals, offsets: Ints) -> Spans:
    """What each sequence's answer reads. Where each step has an answer, the last step's."""
    if not signals.framing.per_step:
        return signals.framing.whole(offsets)
    windows = signals.framing.windows(offsets)
    return windows.take(np.cumsum(np.bincount(windows.owners)) - 1)


def _final_outputs(signals: Signals, encoded: EncodedSignals, network: Network) -> Floats:
    outputs = signals.outputs(encoded, network)
    return outputs[encoded.offsets[1:] - 1] if signals.framing.per_step else outputs
