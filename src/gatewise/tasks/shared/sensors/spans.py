"""Which spans of each sequence the network reads, and in what shape."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gatewise.arrays import Ints, at_most, length_buckets, ranges
from gatewise.stored import Stored

SAMPLES_IN_A_CALL = 100_000


class Spans(NamedTuple):
    """Stretches of the steps that lie end to end. Each is one row of a batch."""

    owners: Ints
    starts: Ints
    lengths: Ints

    def take(self, rows: Ints) -> "Spans":
        return Spans(*(values[rows] for values in self))

    def groups(self) -> Iterator[Ints]:
        """Rows of like length, few enough to bound the memory of one call."""
        return length_buckets(self.lengths, SAMPLES_IN_A_CALL)


@dataclass(frozen=True, kw_only=True)
class Framing(Stored):
    """How sequences become rows. Every length counts samples.

    Attributes:
        segment: Samples in one recurrent step.
        crop: Only this many samples, at the end, are read.
        window, stride: Windows start a stride apart, each from a fresh state. A sequence's answer
            is the mean of its windows'. A step's comes from the first window that holds it.
            A window of 0 is the whole sequence, so the state may be carried for ever.
        circular: A shorter row is repeated up to this length, not masked.
    """

    per_step: bool
    segment: int = 1
    crop: int | None = None
    window: int = 0
    stride: int = 1
    circular: int | None = None

    def whole(self, offsets: Ints) -> Spans:
        """One span for each sequence."""
        lengths = at_most(np.diff(offsets), self.crop)
        return Spans(np.arange(len(lengths)), offsets[1:] - lengths, lengths)

    def windows(self, offsets: Ints) -> Spans:
        """The spans that a prediction reads."""
        whole = self.whole(offsets)
        if not self.window:
            return whole
        counts = 1 + -(-(whole.lengths - self.window).clip(min=0) // self.stride)
        owners = np.repeat(whole.owners, counts)
        skipped = ranges(0, counts) * self.stride
        lengths = (whole.lengths[owners] - skipped).clip(max=self.window)
        return Spans(owners, whole.starts[owners] + skipped, lengths)

    def samples(self, spans: Spans) -> tuple[Ints, Ints]:
        """Each sample's position, as (rows, steps, segment), and each row's count of real steps.

        Past a span's end its last sample repeats, so whatever pads a row is finite.
        """
        lengths = spans.lengths[:, None]
        filled = np.maximum(spans.lengths, self.circular or 0)
        steps = -(-filled // self.segment)
        within = np.arange(steps.max() * self.segment)
        within = within % lengths if self.circular else np.minimum(within, lengths - 1)
        return (spans.starts[:, None] + within).reshape(len(steps), -1, self.segment), steps
