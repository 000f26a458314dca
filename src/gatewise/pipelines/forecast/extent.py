"""Where each series of a grid ends, and the same grid cut shorter or made longer."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from gatewise.data import Grid
from gatewise.pipelines.forecast.panel import spans
from gatewise.pipelines.preparation import Floats, Indices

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

    With dates that is one time. Without, it is each series' length and its last few values.
    """

    until: Any
    lengths: list[int]
    landmarks: list[list[float]]

    @classmethod
    def of(cls, grid: Grid) -> Self:
        lengths = observed_lengths(grid)
        if grid.clock.dated:
            return cls(grid.clock.stamp(int((grid.starts + lengths).max()) - 1), [], [])
        values = _landscape(grid)
        ends = zip(grid.offsets, lengths, strict=False)
        landmarks = [values[start : start + length][-LANDMARK:].tolist() for start, length in ends]
        return cls(None, lengths.tolist(), landmarks)

    def including(self, grid: Grid, numbers: Indices) -> Self:
        """What has been seen once the model has trained on `grid` too."""
        now = self.of(grid)
        if self.until is not None:
            return max(self, now, key=lambda seen: grid.clock.step_at(seen.until))
        lengths, landmarks = list(self.lengths), list(self.landmarks)
        for series in np.flatnonzero(now.lengths > self.steps_in(grid, numbers)):
            if (number := numbers[series]) >= 0:
                lengths[number], landmarks[number] = now.lengths[series], now.landmarks[series]
        return replace(self, lengths=lengths, landmarks=landmarks)

    def steps_in(self, grid: Grid, numbers: Indices) -> Indices:
        """Where the unseen steps begin in each series. `numbers` is -1 for a new series."""
        if self.until is not None:
            return grid.clock.step_at(self.until) + 1 - grid.starts
        series = np.split(_landscape(grid), grid.offsets[1:-1])
        pairs = zip(series, numbers, strict=True)
        return np.array([self._find(values, n) if n >= 0 else 0 for values, n in pairs])

    def _find(self, values: Floats, number: int) -> int:
        """Rows may have been added to the start of the file, or removed from it."""
        length, landmark = self.lengths[number], self.landmarks[number]
        if not 0 < len(landmark) <= len(values):
            return length
        runs = np.lib.stride_tricks.sliding_window_view(values, len(landmark))
        ends = np.flatnonzero((runs == np.float32(landmark)).all(axis=1)) + len(landmark)
        return length if length in ends or len(ends) != 1 else int(ends[0])


def _landscape(grid: Grid) -> Floats:
    """The first target, coarse enough to survive being written to a file and read again."""
    return np.nan_to_num(grid.columns[grid.targets[0]].astype(np.float32))
