"""Where each series of a grid ends, and the same grid cut shorter or made longer."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from gatewise.arrays import Floats
from gatewise.data import Grid
from gatewise.pipelines.forecast.panel import spans
from gatewise.pipelines.preparation import Indices

# Values kept from the end of an undated series, to find that place again in another file.
LANDMARK = 8


def observed_lengths(grid: Grid) -> Indices:
    """Steps in each series up to its last observed target."""
    observed = np.any([~np.isnan(grid.columns[name]) for name in grid.targets], axis=0)
    ends = np.maximum.reduceat(observed * np.arange(1, len(observed) + 1), grid.offsets[:-1])
    return np.maximum(ends - grid.offsets[:-1], 0)


def before_last(grid: Grid, steps: int) -> Indices:
    """Where the last `steps` steps begin in each series, which may be outside it.

    With dates, one cutoff serves all series. Without, each is counted from its own end.
    """
    lengths = observed_lengths(grid)
    if not grid.clock.dated:
        return lengths - steps
    return (grid.starts + lengths)[lengths > 0].max() - steps - grid.starts


def without_last(grid: Grid, steps: int) -> Indices:
    """Each series' length once the last `steps` steps are left out."""
    return before_last(grid, steps).clip(0, observed_lengths(grid))


def resized(grid: Grid, lengths: Indices) -> Grid:
    """`grid` with each series cut, or continued with gaps. A series of length 0 is dropped."""
    kept = lengths > 0
    starts, stops, lengths = grid.offsets[:-1][kept], grid.offsets[1:][kept], lengths[kept]
    rows = spans(starts, starts + lengths)
    rows[rows >= np.repeat(stops, lengths)] = -1
    return replace(
        grid,
        ids=grid.ids[kept].reset_index(drop=True),
        starts=grid.starts[kept],
        offsets=np.concatenate([[0], np.cumsum(lengths)]),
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
    landmarks: list[list[float]]

    @classmethod
    def of(cls, grid: Grid) -> Self:
        lengths = observed_lengths(grid)
        last = grid.starts + lengths - 1
        if grid.clock.dated:
            return cls(grid.clock.stamp(last.max()), [], [])
        series = zip(_landscapes(grid), lengths, strict=True)
        landmarks = [values[:length][-LANDMARK:].tolist() for values, length in series]
        return cls(None, grid.clock.instants(last).tolist(), landmarks)

    def including(self, grid: Grid, numbers: Indices) -> Self:
        """What has been seen once the model has trained on `grid` too."""
        now = self.of(grid)
        if self.until is not None:
            return max(self, now, key=lambda seen: grid.clock.step_at(seen.until))
        counts, landmarks = list(self.counts), list(self.landmarks)
        further = observed_lengths(grid) > self.steps_in(grid, numbers)
        for series in np.flatnonzero(further & (numbers >= 0)):
            counts[numbers[series]] = now.counts[series]
            landmarks[numbers[series]] = now.landmarks[series]
        return replace(self, counts=counts, landmarks=landmarks)

    def steps_in(self, grid: Grid, numbers: Indices) -> Indices:
        """Where the unseen steps begin in each series. `numbers` is -1 for a new series."""
        if self.until is not None:
            return grid.clock.step_at(self.until) + 1 - grid.starts
        ends = grid.clock.nearest(np.array(self.counts)[numbers])[0] + 1 - grid.starts
        return np.array(
            [
                _end_of(self.landmarks[number], values, end) if number >= 0 else 0
                for number, values, end in zip(numbers, _landscapes(grid), ends, strict=True)
            ]
        )


def _end_of(landmark: list[float], values: Floats, expected: int) -> int:
    """Rows may have been added to the start of a file or cut from it, which moves their counts."""
    if len(set(landmark)) < 2 or len(landmark) > len(values):
        return expected
    runs = np.lib.stride_tricks.sliding_window_view(values, len(landmark))
    ends = np.flatnonzero((runs == np.array(landmark, np.float32)).all(axis=1)) + len(landmark)
    return int(ends[0]) if len(ends) == 1 else expected


def _landscapes(grid: Grid) -> list[Floats]:
    """Each series' first target, coarse enough to survive being written out and read again."""
    values = np.nan_to_num(grid.columns[grid.targets[0]].astype(np.float32))
    return np.split(values, grid.offsets[1:-1])
