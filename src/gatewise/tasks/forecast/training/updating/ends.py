"""Where each learned series ended and what it held, so that a later file can be held against it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gatewise.arrays import Flags, Floats, Ints
from gatewise.data import Grid
from gatewise.tasks.forecast.extent import observed_lengths
from gatewise.tasks.forecast.pipeline import ForecastPipeline
from gatewise.tasks.forecast.training.updating.blocks import (
    TRACK,
    Blocks,
    Checksums,
    KeyedRows,
    SavedArrays,
)

# A series' record begins here, so that a later file can reach further back.
FIRST_PLACE = TRACK // 2


class Stretches(NamedTuple):
    """Parts of a file, each from step `first` to `last`."""

    series: Ints
    column: Ints
    first: Ints
    last: Ints


class Overlap(NamedTuple):
    """How the learned times in `grid` compare with what was learned.

    Attributes:
        revised: Each holds another value somewhere.
        unchecked: The parts of blocks that it does not hold whole, or that have no sum.
        lacking: Those of them that it has all the times for, but only some of the values.
        scant: Those of them that it holds whole, but that had too few values for a sum.
        replaced: For each block, whether its values are now to be taken from `grid`.
        placed: For each series, whether its rows can be set against the learned ones.
        unrecorded: Whether it holds learned times, and the model has no checksums at all.
    """

    grid: Grid
    revised: Stretches
    unchecked: Stretches
    lacking: Stretches
    scant: Stretches
    replaced: Flags
    placed: Flags
    unrecorded: bool


@dataclass(frozen=True)
class SeriesEnds:
    """Each array has a row for each series of the model.

    Attributes:
        lags: How many steps it ends before the model's cutoff date.
        stops: The place of the step after its last.
    """

    lags: Ints
    stops: Ints
    columns: int
    checksums: Checksums

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]], pipeline: ForecastPipeline) -> Self:
        """Series that `arrays` has no record of get an empty one."""
        series = np.repeat([[0], [FIRST_PLACE]], len(pipeline.columns.series), axis=1)
        checksums = Checksums.empty()
        if (stored := arrays.get("ends/places")) is not None:
            series[:, : stored.shape[1]], checksums = stored, Checksums.from_arrays(arrays)
        lags, stops = series
        return cls(lags, stops, len(column_names(pipeline)), checksums)

    def arrays(self) -> SavedArrays:
        return {"ends/places": np.stack([self.lags, self.stops])} | self.checksums.arrays()

    def steps_in(self, grid: Grid, pipeline: ForecastPipeline) -> Ints:
        """Where each series' own learned steps stop. That is 0 for a new series."""
        numbers = pipeline.columns.numbers_of(grid)
        return np.where(numbers >= 0, pipeline.seen.steps_in(grid, numbers) - self.lags[numbers], 0)

    def lengths_of(self, grid: Grid, pipeline: ForecastPipeline) -> Ints:
        """How many steps each series is known to have had: one at least, unless it is new."""
        numbers = pipeline.columns.numbers_of(grid)
        tracks = numbers * self.columns * TRACK
        starts = np.append(self.checksums.blocks.starts, len(self.stops) * self.columns * TRACK)
        earliest = starts[np.searchsorted(starts, tracks)] - tracks
        return np.where(numbers >= 0, (self.stops[numbers] - earliest).clip(1), 0)

    def levels(self, target: int) -> Floats:
        """(series, ages): the means of ever longer and older stretches, or NaN."""
        blocks = self.checksums.blocks
        series, columns, places = self._places(blocks)
        ages = np.log2((self.stops[series] - places) * 2 - 1).astype(int)
        counted = (columns == target) & np.isfinite(blocks.coarse)
        totals = np.zeros((2, len(self.stops), ages.max(initial=0) + 1))
        for total, terms in zip(totals, (blocks.coarse, blocks.counts), strict=True):
            np.add.at(total, (series, ages), np.where(counted, terms, 0))
        return totals[0] / np.where(totals[1] > 0, totals[1], np.nan)

    def compare(
        self, grid: Grid, pipeline: ForecastPipeline, begins: Ints | None, trusted: bool
    ) -> Overlap:
        """`begins` is where each series' new steps begin. A `trusted` file is all to be learned."""
        numbers, stops = pipeline.columns.numbers_of(grid), self.steps_in(grid, pipeline)
        # With no time column, a file of new rows counts from 0 again, and overlaps nothing.
        has_times = bool(pipeline.source.time) or grid.clock.dated
        placed = has_times | (stops == (stops if begins is None else begins))
        rows = self._rows(grid, pipeline, stops, stops * placed)
        known, in_grid = np.flatnonzero(numbers >= 0), np.full(len(self.stops), -1)
        in_grid[numbers[known]] = known

        # Each block's steps in `grid`, which it may reach beyond. An absent series is -1.
        blocks = self.checksums.blocks
        owners, columns, places = self._places(blocks)
        series = in_grid[owners]
        first = places - self.stops[owners] + stops[series]
        last = first + blocks.stops - blocks.starts - 1
        reach = np.minimum(stops * placed, grid.lengths)[series]
        steps = np.stack([series, columns, first.clip(0), np.minimum(last, reach - 1)])

        counts, differs = self.checksums.compare(rows)
        whole = counts == blocks.counts
        within = (counts > 0) & (rows.spans[0, series] <= first) & (last < rows.spans[1, series])
        # An attribute may stand in one row alone, and forecasts cannot do without it.
        is_static = np.isin(column_names(pipeline), pipeline.columns.static)[columns]
        scant = whole & np.isnan(blocks.coarse) & ~is_static
        unchecked = (series >= 0) & (steps[2] <= steps[3]) & (~whole | scant)

        # Such rows take the places of those that were learned.
        replaced = whole | self._blocks_of(numbers[~placed & (observed_lengths(grid) > stops)])
        replaced |= within & trusted
        return Overlap(
            grid,
            Stretches(*steps[:, whole & differs]),
            Stretches(*steps[:, unchecked]),
            Stretches(*steps[:, within & ~whole]),
            Stretches(*steps[:, scant]),
            replaced,
            placed,
            not len(blocks.starts) and bool((stops * placed > 0).any()),
        )

    def trained_on(
        self, grid: Grid, before: ForecastPipeline | None, after: ForecastPipeline
    ) -> Self:
        """As `including`. A series with other values than `before` learned is another series."""
        if not before:
            return self.including(grid, None, after, np.zeros(0, bool), placed=True)
        overlap = self.compare(grid, before, None, trusted=True)
        others = self._blocks_of(before.columns.numbers_of(grid)[overlap.revised.series])
        return self.including(grid, before, after, overlap.replaced | others, overlap.placed)

    def including(
        self,
        grid: Grid,
        before: ForecastPipeline | None,
        after: ForecastPipeline,
        replaced: Flags,
        placed: Flags | bool,
    ) -> Self:
        """The record once `grid` is learned too, which made the pipeline `after` of `before`.

        Blocks stay as they are, unless they are `replaced`.
        """
        numbers, lengths = after.columns.numbers_of(grid), observed_lengths(grid)
        stops = self.steps_in(grid, before) if before else np.zeros_like(lengths)
        further = (numbers >= 0) & (lengths > stops)
        lags, moved = self.lags.copy(), self.stops.copy()
        if grid.clock.dated:
            cutoff = grid.clock.step_at(after.seen.until)
            lags += cutoff - grid.clock.step_at((before or after).seen.until)
            lags[numbers[further]] = (cutoff + 1 - grid.starts - lengths)[further]
        moved[numbers[further]] += (lengths - stops)[further]
        taken = further | ((numbers >= 0) & placed)

        rows = self._rows(grid, after, stops, lengths * taken)
        ends = moved[:, None].repeat(self.columns, axis=1)
        checksums = self.checksums.without(replaced).including(rows, ends)
        return type(self)(lags, moved, self.columns, checksums)

    def _rows(self, grid: Grid, pipeline: ForecastPipeline, stops: Ints, until: Ints) -> KeyedRows:
        """Each series of `grid` up to a step, given the step at which its record `stops`."""
        numbers = pipeline.columns.numbers_of(grid)
        tracks = numbers[:, None] * self.columns + np.arange(self.columns)
        firsts = tracks * TRACK + (self.stops[numbers] - stops)[:, None]
        spans = _whole_steps(grid, pipeline).clip(max=until).clip(0)
        return KeyedRows(grid, column_names(pipeline), firsts, spans)

    def _blocks_of(self, numbers: Ints) -> Flags:
        return np.isin(self.checksums.blocks.starts // (TRACK * self.columns), numbers)

    def _places(self, blocks: Blocks) -> tuple[Ints, Ints, Ints]:
        """Each block's series, column and first place."""
        tracks, places = np.divmod(blocks.starts, TRACK)
        return *np.divmod(tracks, self.columns), places


def column_names(pipeline: ForecastPipeline) -> tuple[str, ...]:
    return (*pipeline.source.targets, *pipeline.source.others)


def _whole_steps(grid: Grid, pipeline: ForecastPipeline) -> Ints:
    """(2, series). A first or last step that may have had only some of its rows is left out."""
    margin = int(grid.repeats > 0 or not grid.native or pipeline.source.gridding.min_coverage < 1)
    return np.stack([np.full(grid.n_series, margin), observed_lengths(grid) - margin])
