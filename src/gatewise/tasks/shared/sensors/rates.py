"""Refuse rows that come at another rate than in training, where every rhythm is a new one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd

from gatewise.arrays import Flags, Floats, Ints, ranges, run_starts
from gatewise.errors import GatewiseError
from gatewise.tasks.shared.sensors.recordings import Recordings

# A rate has changed if most of a sequence's latest intervals lie past one limit, by a sign test
# at so many deviations: all of 9, or 25 of 32. An outage is just one interval.
INTERVALS_JUDGED, DEVIATIONS = 32, 3.0
# The limits lie this factor beyond the quartiles of the rates in training, and then so many times
# their distance. So times that were irregular in training may be irregular later.
TOLERANCE, FENCE = 1.1, 3


@dataclass(frozen=True)
class Rate:
    """The usual interval between rows, and its limits: in seconds, or in a counter's units."""

    usual: float
    shortest: float
    longest: float

    def including(self, recordings: Recordings) -> Self:
        """With limits wide enough for every stretch of `recordings`."""
        intervals, owners = intervals_of(recordings)
        odd = intervals[self._departures(intervals, owners)]
        return replace(
            self,
            shortest=float((odd / TOLERANCE).min(initial=self.shortest)),
            longest=float((odd * TOLERANCE).max(initial=self.longest)),
        )

    def check(self, recordings: Recordings) -> None:
        """Refuse recordings that keep to another rate anywhere."""
        intervals, owners = intervals_of(recordings)
        if (departures := self._departures(intervals, owners)).any():
            last = int(departures.argmax())
            sequence, before = int(owners[last]), slice(last + 1)
            # Each sequence has one more step than it has intervals.
            time = recordings.clock[last + sequence + 1]
            whose = f" in {recordings.label(sequence)}" if len(recordings) > 1 else ""
            why = self._refusal(intervals[before][owners[before] == sequence])
            raise GatewiseError(f"{recordings.name}: by the time {time}{whose}, {why}")

    def continued(self, kept: Sequence[float], times: Sequence[float], whose: str) -> list[float]:
        """`check` for a stream, which keeps the intervals that this returns.

        Args:
            times: The time at which the `kept` intervals end, if any, and then the new ones.
        """
        added = [later - earlier for earlier, later in pairwise(times)]
        intervals = [*kept, *added]
        to_keep = intervals[1 - INTERVALS_JUDGED :]
        if all(self.shortest <= each <= self.longest for each in added):
            return to_keep
        new = self._departures(np.array(intervals), np.zeros(len(intervals), np.int64))[len(kept) :]
        if new.any():
            why = self._refusal(intervals[: len(kept) + int(new.argmax()) + 1])
            raise GatewiseError(f"By now{whose}, {why} To go on at that rate, reset the stream.")
        return to_keep

    def _refusal(self, intervals: Floats | list[float]) -> str:
        ratio = float(np.median(intervals[-INTERVALS_JUDGED:])) / self.usual
        how = f"{ratio:.3g} times as far apart" if ratio > 1 else f"{1 / ratio:.3g} times as close"
        return (
            f"most rows are {how} as in training, so the model would misread their changes and "
            "rhythms. Train a model on such rows, or give them at the rate of training."
        )

    def _departures(self, intervals: Floats, owners: Ints) -> Flags:
        found = np.zeros(len(intervals), bool)
        for beyond in (intervals < self.shortest, intervals > self.longest):
            if beyond.any():
                judged = _numbers_within(owners).clip(max=INTERVALS_JUDGED)
                totals, ends = np.append(0, beyond.cumsum()), np.arange(len(beyond)) + 1
                lead = 2 * (totals[ends] - totals[ends - judged]) - judged
                found |= beyond & (lead >= DEVIATIONS * np.sqrt(judged))
        return found


def fit_rate(recordings: Recordings, parent: Rate | None = None) -> Rate | None:
    """Limits that hold `recordings`, and whatever a `parent` held. None without times."""
    if parent:
        return parent.including(recordings)
    intervals, owners = intervals_of(recordings)
    # Dates may lie too close for a float to part them.
    if not intervals.size or not intervals.all():
        return None
    blocks = (_numbers_within(owners) - 1) // INTERVALS_JUDGED
    medians = pd.Series(intervals).groupby([owners, blocks]).median()
    low, usual, high = np.quantile(medians, [0.25, 0.5, 0.75]).tolist()
    room = TOLERANCE * (high / low) ** FENCE
    # A short training has too few blocks to show their scatter. Single intervals do show it.
    short, long = np.quantile(intervals, [0.25, 0.75]).tolist()
    limits = min(low / room, short / TOLERANCE), max(high * room, long * TOLERANCE)
    return Rate(usual, *limits).including(recordings)


def intervals_of(recordings: Recordings) -> tuple[Floats, Ints]:
    """The time from each step to the next of its sequence, and that sequence."""
    if recordings.instants is None:
        return np.zeros(0), np.zeros(0, np.int64)
    owners = recordings.owners
    within = np.diff(owners) == 0
    return np.diff(recordings.instants)[within], owners[1:][within]


def _numbers_within(owners: Ints) -> Ints:
    """Each interval's number in its sequence, from 1."""
    return ranges(1, np.diff(run_starts(owners), append=len(owners)))
