"""Where each series of a grid ends, and the same grid cut shorter or made longer."""

import re
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from gatewise.arrays import Floats, Ints, offsets_of, ranges, run_containing
from gatewise.data import TEXT, Grid
from gatewise.estimator.fingerprints import Fingerprints
from gatewise.stored import Stored

# The end of an undated series is found again in another file by a hash of its last values.
ENDING_STEPS, ENDING_BITS, NO_ENDING = 8, 24, -1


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


def resized(grid: Grid, lengths: Ints, earlier: Ints | int = 0) -> Grid:
    """`grid` with each series cut, or continued with gaps. A series of length 0 is dropped.

    `lengths` count from `earlier` steps before each series' start.
    """
    kept = lengths > 0
    starts, stops, lengths = grid.offsets[:-1][kept], grid.offsets[1:][kept], lengths[kept]
    rows = ranges((grid.offsets[:-1] - earlier)[kept], lengths)
    rows[(rows < np.repeat(starts, lengths)) | (rows >= np.repeat(stops, lengths))] = -1
    return replace(
        grid,
        ids=grid.ids if kept.all() else grid.ids[kept].reset_index(drop=True),
        starts=(grid.starts - earlier)[kept],
        offsets=offsets_of(lengths),
        cells=None if grid.cells is None else grid.cells[rows] * (rows >= 0),
        columns={
            name: pd.api.extensions.take(column, rows, allow_fill=True)
            for name, column in grid.columns.items()
        },
    )


def series_keys(grid: Grid) -> list[tuple[str, ...]]:
    columns = [_as_texts(cells) for _, cells in grid.ids.items()]
    return list(zip(*columns, strict=True)) if columns else [()] * len(grid.ids)


def plain_key(key: tuple[str, ...]) -> tuple[str, ...]:
    """Without what other programs change in an id: its case, spaces and a number's zeros."""
    return tuple(re.sub(r"^0*(\d+)(\.0)?$", r"\1", each.strip().casefold()) for each in key)


def _as_texts(cells: pd.Series) -> list[str]:
    values = cells.tolist()
    if all(type(value) in (str, int) for value in values):
        return list(map(str, values))
    return cells.astype(TEXT).fillna("").tolist()


@dataclass(frozen=True)
class Seen(Stored):
    """How far training reached, validation included, so that a backtest can start after it.

    With dates that is one time, `until`. Without, it is each series' last count, and a hash of
    its last few values. The last `spared` steps served an update to judge by, and were not learned.
    """

    until: Any
    counts: list[float]
    endings: list[int]
    spared: int = 0

    @classmethod
    def of(cls, grid: Grid) -> Self:
        lengths = observed_lengths(grid)
        last = grid.starts + lengths - 1
        if grid.clock.dated:
            return cls(grid.clock.stamp(last.max()), [], [])
        endings = _endings(grid.columns[grid.targets[0]], grid.offsets, lengths)
        return cls(None, grid.clock.instants(last).tolist(), endings)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        if "endings" in state:
            return super().from_state(state)
        # Format 1 holds the last values themselves.
        lengths = np.array([len(values) for values in state["landmarks"]], np.int64)
        values = np.array([value for values in state["landmarks"] for value in values])
        return cls(state["until"], state["counts"], _endings(values, offsets_of(lengths), lengths))

    def including(self, grid: Grid, numbers: Ints) -> Self:
        """What has been seen once the model has trained on `grid` too."""
        now = self.of(grid)
        if self.until is not None:
            return replace(now, until=max(self.until, now.until, key=grid.clock.step_at))
        counts, endings = list(self.counts), list(self.endings)
        further = observed_lengths(grid) > self.steps_in(grid, numbers)
        for series in np.flatnonzero(further & (numbers >= 0)):
            counts[numbers[series]] = now.counts[series]
            endings[numbers[series]] = now.endings[series]
        return replace(now, counts=counts, endings=endings)

    def steps_by_clock(self, grid: Grid, numbers: Ints) -> Ints:
        """Where the unseen steps begin by the time or the count alone, as a stream can tell."""
        if self.until is not None:
            return grid.clock.step_at(self.until) + 1 - grid.starts
        return grid.clock.nearest(np.array(self.counts)[numbers])[0] + 1 - grid.starts

    def steps_in(self, grid: Grid, numbers: Ints) -> Ints:
        """Where the unseen steps begin in each series. `numbers` is -1 for a new series."""
        ends = self.steps_by_clock(grid, numbers)
        if self.until is not None:
            return ends
        # Rows may have been added to the start of a file or cut from it, which moves their counts.
        values = _fingerprints(grid.columns[grid.targets[0]], grid.offsets)
        starts = values.window_starts
        series = run_containing(grid.offsets, starts)
        found = _short_hashes(values, starts) == np.array(self.endings)[numbers][series]
        found &= np.bincount(series[found], minlength=grid.n_series)[series] == 1
        ends[series[found]] = starts[found] + ENDING_STEPS - grid.offsets[series[found]]
        return np.where(numbers >= 0, ends, 0)


def _endings(values: Floats, offsets: Ints, lengths: Ints) -> list[int]:
    """A series that is short, or that ends flat, has no ending to be found by."""
    prints, endings = _fingerprints(values, offsets), np.full(len(lengths), NO_ENDING)
    long = np.flatnonzero(lengths >= ENDING_STEPS)
    starts = offsets[long] + lengths[long] - ENDING_STEPS
    varied = np.ptp(prints.steps[starts[:, None] + np.arange(ENDING_STEPS)], axis=1) > 0
    endings[long[varied]] = _short_hashes(prints, starts[varied])
    return endings.tolist()


def _fingerprints(values: Floats, offsets: Ints) -> Fingerprints:
    return replace(Fingerprints.of_columns([np.nan_to_num(values)], offsets), width=ENDING_STEPS)


def _short_hashes(prints: Fingerprints, starts: Ints) -> Ints:
    return (prints.windows(starts) >> (64 - ENDING_BITS)).astype(np.int64)
