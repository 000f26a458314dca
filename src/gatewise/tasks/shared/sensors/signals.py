"""From raw recordings to the network's input, and from its output back to steps or sequences."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gatewise.arrays import Flags, Floats, Ints, offsets_of, run_starts
from gatewise.interface.pipeline import Network
from gatewise.notes import warn
from gatewise.stored import Stored
from gatewise.tasks.shared.preparation import (
    LARGEST,
    Labels,
    Preparation,
    Scaler,
    difference,
    fill_forward,
)
from gatewise.tasks.shared.sensors.recordings import Recordings
from gatewise.tasks.shared.sensors.spans import Framing, Spans
from gatewise.tasks.shared.settings import PreparationSettings

# A network needs a step for each absent row to keep time. Past this many, it has lost it anyway.
MOST_ROWS_RESTORED = 8


@dataclass(frozen=True)
class RawSignals:
    """What `Signals` reads of recordings, as arrays. A stream makes these with no table."""

    numbers: Floats
    labels: Labels
    offsets: Ints
    events: Floats | None = None
    downtime: Flags | None = None
    instants: Floats | None = None

    def absent(self, interval: float) -> Floats:
        """For each step, how many are missing before it if one is due every `interval`."""
        counts = np.zeros(len(self.numbers))
        if self.instants is not None:
            counts[1:] = np.rint(np.diff(self.instants) / interval) - 1
            counts[self.offsets[:-1]] = 0
        return counts.clip(0, LARGEST)

    def changes(self, lag: int) -> Floats:
        """The change of each number over `lag` samples, across any gaps."""
        starts = self.offsets[:-1]
        return difference(fill_forward(self.numbers, starts), lag, starts)


@dataclass(frozen=True)
class EncodedSignals:
    """Prepared steps, end to end."""

    values: NDArray[np.float32]
    offsets: Ints
    events: NDArray[np.float32] | None = None
    downtime: Flags | None = None


@dataclass(frozen=True, kw_only=True)
class Signals(Stored):
    """Everything fitted between the raw inputs and the network.

    The network reads the prepared inputs, then a change for each of `change_scales`, then a flag
    for each of `gaps`, then any count of absent steps. None looks ahead, so outputs for each step
    are causal.

    Attributes:
        difference: If not 0, numeric inputs are replaced by their change over this many samples.
        change_scales: For each numeric input, the typical size of its change over `change_lag`.
        gaps: The inputs that had gaps in training. Whether a value is missing can be telling.
        phases: A mean and deviation for each place in a segment. Only files from 0.1.0 have one.
        event_scales: Events are scaled but not centred, so that no event stays 0.
        interval: If not 0, the network is told how many steps of this length had no row.
        leeway: In deviations, how much further than usual a value may stray with no warning.
    """

    framing: Framing
    preparation: Preparation
    difference: int = 0
    change_lag: int = 0
    change_scales: tuple[float, ...] = ()
    change_scaler: Scaler | None = None
    gaps: tuple[str, ...] = ()
    phases: Scaler | None = None
    event_scales: tuple[float, ...] = ()
    has_downtime: bool = False
    interval: float = 0.0
    leeway: float = 0.0

    @classmethod
    def fit(
        cls, train: Recordings, framing: Framing, settings: PreparationSettings, change_lag: int
    ) -> Self:
        preparation = Preparation.fit(_differenced(train, settings.difference), settings)
        events = () if train.events is None else np.nan_to_num(np.abs(train.events)).max(axis=0)
        self = cls(
            framing=framing,
            preparation=preparation,
            difference=settings.difference,
            gaps=tuple(name for name in preparation.numeric if train.inputs[name].hasnans),
            event_scales=tuple(float(scale) or 1.0 for scale in events),
            has_downtime=train.downtime is not None,
        )
        if not change_lag or not preparation.numeric:
            return self
        raw = self.raw(train)
        sizes = np.abs(raw.changes(change_lag))
        scales = tuple(float(np.median(x[x > 0])) if (x > 0).any() else 1.0 for x in sizes.T)
        self = replace(self, change_lag=change_lag, change_scales=scales)
        return replace(self, change_scaler=Scaler.fit(self._changes(raw)))

    @property
    def measured(self) -> Flags:
        """Which channels are measurements, and not a category's code or a gap's flag."""
        preparation, changes = self.preparation, len(self.change_scales)
        counts = (len(preparation.numeric), len(preparation.categories), changes)
        return np.repeat([True, False, True, False], [*counts, self.derived - changes])

    @property
    def derived(self) -> int:
        """How many channels follow the prepared inputs."""
        return len(self.change_scales) + len(self.gaps) + (1 if self.interval else 0)

    def raw(self, recordings: Recordings | RawSignals) -> RawSignals:
        if isinstance(recordings, RawSignals):
            return recordings
        numbers, labels = self.preparation.split(recordings.inputs)
        others = recordings.events, recordings.downtime, recordings.instants
        return RawSignals(numbers, labels, recordings.offsets, *others)

    def encode(self, recordings: Recordings | RawSignals) -> EncodedSignals:
        raw, preparation = self.raw(recordings), self.preparation
        parts: list[NDArray[Any]] = [
            preparation.apply(self._levels(raw), raw.labels, raw.offsets[:-1])
        ]
        if self.change_scaler:
            parts.append(np.nan_to_num(self.change_scaler.apply(self._changes(raw))))
        if self.gaps:
            parts.append(np.isnan(raw.numbers[:, list(map(preparation.numeric.index, self.gaps))]))
        if self.interval:
            parts.append(raw.absent(self.interval)[:, None])
        events = None
        if raw.events is not None:
            events = (np.nan_to_num(raw.events) / self.event_scales).astype(np.float32)
        values = np.concatenate(parts, axis=1, dtype=np.float32)
        return EncodedSignals(values, raw.offsets, events, raw.downtime)

    def restored(self, encoded: EncodedSignals) -> tuple[EncodedSignals, Ints | None]:
        """With rows of gaps in place of absent ones, and the given rows' places, if any moved."""
        if not self.interval or not encoded.values[:, -1].any():
            return encoded, None
        counts = 1 + encoded.values[:, -1].clip(max=MOST_ROWS_RESTORED).astype(np.int64)
        ends = offsets_of(counts)
        given, values = ends[1:] - 1, encoded.values.repeat(counts, axis=0)
        values[:, -1 - len(self.gaps) :] = [1] * len(self.gaps) + [0]
        values[given] = encoded.values
        values[given, -1] -= counts - 1
        downtime = None if encoded.downtime is None else encoded.downtime.repeat(counts)
        return EncodedSignals(values, ends[encoded.offsets], downtime=downtime), given

    def warn_if_unusual(self, recordings: Recordings | RawSignals) -> None:
        """Warn of whatever in new data is unlike the training rows."""
        raw = self.raw(recordings)
        for line in self.preparation.warnings(self._levels(raw), raw.labels, self.leeway):
            warn(line)
        counts = np.isnan(raw.numbers).sum(axis=0).tolist()
        for name, count in zip(self.preparation.numeric, counts, strict=True):
            if count and name not in self.gaps:
                warn(f'"{name}" has {count:,} gaps, each filled with the value before it.')

    def inputs(self, encoded: EncodedSignals, spans: Spans) -> dict[str, NDArray[Any]]:
        """The network's input. `x` is (rows, steps, segment, channels)."""
        samples, lengths = self.framing.samples(spans)
        inputs: dict[str, Any] = {"x": encoded.values[samples], "lengths": lengths}
        if self.phases:
            self._standardise_phases(inputs["x"], samples, self.phases)
        if encoded.events is not None:
            inputs["events"] = encoded.events[samples].sum(axis=2)
        if encoded.downtime is not None:
            inputs["resets"] = encoded.downtime[samples].any(axis=2)
        return inputs

    def outputs(self, encoded: EncodedSignals, network: Network) -> Floats:
        """The network's output for each step, or for each sequence."""
        encoded, given = self.restored(encoded)
        spans = self.framing.windows(encoded.offsets)
        if self.framing.per_step:
            outputs = self._outputs_by_step(encoded, spans, network)
            return outputs if given is None else outputs[given]
        order = np.concatenate(groups := list(spans.groups()))
        outputs = np.concatenate([network(self.inputs(encoded, spans.take(g))) for g in groups])
        weighted = outputs[np.argsort(order)] * spans.lengths[:, None]
        first = run_starts(spans.owners)
        return np.add.reduceat(weighted, first) / np.add.reduceat(spans.lengths, first)[:, None]

    def probe(self, batch: int, steps: int) -> dict[str, NDArray[Any]]:
        rng = np.random.default_rng(0)
        each = steps * self.framing.segment
        total, numeric = batch * each, len(self.preparation.numeric)
        values = rng.standard_normal((total, self.preparation.width + self.derived), np.float32)
        for position, size in enumerate(self.preparation.category_sizes, numeric):
            values[:, position] = rng.integers(size, size=total)
        events = rng.random((total, len(self.event_scales)), np.float32)
        encoded = EncodedSignals(
            values,
            np.arange(batch + 1) * each,
            events if self.event_scales else None,
            rng.random(total) < 0.1 / self.framing.segment if self.has_downtime else None,
        )
        rows = np.arange(batch)
        spans = Spans(rows, rows * each, each - rows * each // batch)
        return replace(self, framing=replace(self.framing, circular=None), phases=None).inputs(
            encoded, spans
        )

    def _outputs_by_step(self, encoded: EncodedSignals, spans: Spans, network: Network) -> Floats:
        later = spans.starts > encoded.offsets[spans.owners]
        warm_up = later * (self.framing.window - self.framing.stride)
        steps, outputs = [], []
        for rows in spans.groups():
            output = network(self.inputs(encoded, spans.take(rows)))
            within = np.arange(output.shape[1])
            new = (within >= warm_up[rows, None]) & (within < spans.lengths[rows, None])
            steps.append((spans.starts[rows, None] + within)[new])
            outputs.append(output[new])
        return np.concatenate(outputs, dtype=np.float64)[np.argsort(np.concatenate(steps))]

    def _standardise_phases(self, x: NDArray[np.float32], samples: Ints, phases: Scaler) -> None:
        rows, steps, _ = samples.shape
        values = phases.apply(x[..., self.measured].reshape(rows, steps, -1))
        limit = self.preparation.clamp or LARGEST
        # A last segment is filled with repeats of one sample, which are out of phase.
        real = np.diff(samples.reshape(rows, -1), prepend=-1).reshape(*samples.shape, 1) != 0
        x[..., self.measured] = values.clip(-limit, limit).reshape(*samples.shape, -1) * real

    def _levels(self, raw: RawSignals) -> Floats:
        return raw.changes(self.difference) if self.difference else raw.numbers

    def _changes(self, raw: RawSignals) -> Floats:
        """A log scale shows a machine's faint hum and its sudden bursts side by side."""
        return np.arcsinh(raw.changes(self.change_lag) / self.change_scales)


def _differenced(recordings: Recordings, lag: int) -> pd.DataFrame:
    if not lag:
        return recordings.inputs
    numbers = recordings.inputs.select_dtypes("number")
    values = fill_forward(numbers.to_numpy(np.float64), recordings.starts)
    frame = recordings.inputs.copy()
    frame[numbers.columns] = difference(values, lag, recordings.starts)
    return frame
