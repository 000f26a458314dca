"""Where each series of a grid ends, and the same grid cut shorter or made longer."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from gatewise.arrays import Floats, Ints, offsets_of, ranges
from gatewise.data import Grid

# Values kept from the end of an undated series, to find that place again in another file.
FINGERPRINT_LENGTH = 8


def observed_lengths(grid: Grid) -> Ints:
    """Steps in each series up to its last observed target."""
    observed = np.any([~np.isnan(grid.columns[name]) for name in grid.targets], axis=0)
    ends = np.maximum.reduceat(observed * np.arange(1, len(observed) + 1), grid.offsets[:-1])
    return np.maximum(ends - grid.offsets[:-1], 0)


def before_last(grid: Grid, steps: int) -> Ints:
    """Where the last `steps` steps begin in each series, which may be outside it.

    With dates, one cutoff serves all series. Without, each is counted from its own end.
    """
    lengths = observed_lengths(grid)
    if not grid.clock.dated:
        return lengths - steps
    return (grid.starts + lengths)[lengths > 0].max() - steps - grid.starts


def without_last(grid: Grid, steps: int) -> Ints:
    """Each series' length once the last `steps` steps are left out."""
    return before_last(grid, steps).clip(0, observed_lengths(grid))


def resized(grid: Grid, lengths: Ints) -> Grid:
    """`grid` with each series cut, or continued with gaps. A series of length 0 is dropped."""
    kept = lengths > 0
    starts, stops, lengths = grid.offsets[:-1][kept], grid.offsets[1:][kept], lengths[kept]
    rows = ranges(starts, lengths)
    rows[rows >= np.repeat(stops, lengths)] = -1
    return replace(
        grid,
        ids=grid.ids[kept].reset_index(drop=True),
        starts=grid.starts[kept],
        offsets=offsets_of(lengths),
        columns={
            name: pd.api.extensions.take(column, rows, allow_fill=True)
            for name, column in grid.columns.items()
        },
    )


def series_keys(grid: Grid) -> list[tuple[str, ...]]:
    return [tuple(row) for row in grid.ids.astype("str").fillna("").to_numpy().tolist()]


@dataclass(frozen=True)
class Seen:
    """How far training reached, validation included, so that a backtest can start after it.

    With dates that is one time, `until`. Without, it is each series' last count, and its last
    few values.
    """

    until: Any
    counts: list[float]
    fingerprints: list[list[float]] = field(metadata={"formerly": "landmarks"})

    @classmethod
    def of(cls, grid: Grid) -> Self:
        lengths = observed_lengths(grid)
        last = grid.starts + lengths - 1
        if grid.clock.dated:
            return cls(grid.clock.stamp(last.max()), [], [])
        series = zip(_target_fingerprints(grid), lengths, strict=True)
        fingerprints = [values[:length][-FINGERPRINT_LENGTH:].tolist() for values, length in series]
        return cls(None, grid.clock.instants(last).tolist(), fingerprints)

    def including(self, grid: Grid, numbers: Ints) -> Self:
        """What has been seen once the model has trained on `grid` too."""
        now = self.of(grid)
        if self.until is not None:
            return max(self, now, key=lambda seen: grid.clock.step_at(seen.until))
        counts, fingerprints = list(self.counts), list(self.fingerprints)
        further = observed_lengths(grid) > self.steps_in(grid, numbers)
        for series in np.flatnonzero(further & (numbers >= 0)):
            counts[numbers[series]] = now.counts[series]
            fingerprints[numbers[series]] = now.fingerprints[series]
        return replace(self, counts=counts, fingerprints=fingerprints)

    def steps_in(self, grid: Grid, numbers: Ints) -> Ints:
        """Where the unseen steps begin in each series. `numbers` is -1 for a new series."""
        if self.until is not None:
            return grid.clock.step_at(self.until) + 1 - grid.starts
        ends = grid.clock.nearest(np.array(self.counts)[numbers])[0] + 1 - grid.starts
        return np.array(
            [
                _end_of(self.fingerprints[number], values, end) if number >= 0 else 0
                for number, values, end in zip(
                    numbers, _target_fingerprints(grid), ends, strict=True
                )
            ]
        )


def _end_of(fingerprint: list[float], values: Floats, expected: int) -> int:
    """Rows may have been added to the start of a file or cut from it, which moves their counts."""
    if len(set(fingerprint)) < 2 or len(fingerprint) > len(values):
        return expected
    runs = np.lib.stride_tricks.sliding_window_view(values, len(fingerprint))
    ends = np.flatnonzero((runs == np.array(fingerprint, np.float32)).all(axis=1)) + len(
        fingerprint
    )
    return int(ends[0]) if len(ends) == 1 else expected


def _target_fingerprints(grid: Grid) -> list[Floats]:
    """Each series' first target, coarse enough to survive being written out and read again."""
    values = np.nan_to_num(grid.columns[grid.targets[0]].astype(np.float32))
    return np.split(values, grid.offsets[1:-1])
