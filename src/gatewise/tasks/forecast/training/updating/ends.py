"""Where each learned series ended and what it held, so that a later file can be held against it."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from gatewise.arrays import Flags, Floats, Ints
from gatewise.data import Grid
from gatewise.tasks.forecast.extent import observed_lengths, resized
from gatewise.tasks.forecast.pipeline import ForecastPipeline
from gatewise.tasks.forecast.training.updating.blocks import (
    FEWEST_VALUES,
    TRACK,
    Checksums,
    KeyedValues,
    SavedArrays,
    keyed_values,
)
from gatewise.tasks.forecast.training.updating.jumps import RECORD_SIZE, followed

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
        unchecked: The parts of blocks that it does not hold whole.
        lacking: Those of them that it has all the times for, but only some of the values.
        replaced: For each block, whether its values are now to be taken from `grid`.
        placed: For each series, whether its rows can be set against the learned ones.
        unrecorded: Whether it holds learned times, and the model has no checksums at all.
    """

    grid: Grid
    revised: Stretches
    unchecked: Stretches
    lacking: Stretches
    replaced: Flags
    placed: Flags
    unrecorded: bool


@dataclass(frozen=True)
class SeriesEnds:
    """What a model keeps of each of its series.

    Attributes:
        lags: How many steps each ends before the model's cutoff date.
        stops: The place of the step after each one's last.
        cells: How many values the rows of each one's last step held, if more may yet come.
        courses: (series, columns, figures): the records that jumps are found by.
        tracks: Two for each column. The second holds just the last few steps of an open end, so
            that the first can be checked whatever rows that step gains.
    """

    lags: Ints
    stops: Ints
    cells: Ints
    courses: Floats
    tracks: int
    checksums: Checksums

    @classmethod
    def from_arrays(cls, arrays: SavedArrays, pipeline: ForecastPipeline) -> Self:
        """Series that `arrays` has no record of get an empty one."""
        count, columns = len(pipeline.columns.series), len(column_names(pipeline))
        lags, stops, cells = places = np.repeat([[0], [FIRST_PLACE], [0]], count, axis=1)
        courses, checksums = np.zeros((count, columns, RECORD_SIZE), np.float32), Checksums.empty()
        if (stored := arrays.get("ends/courses")) is not None:
            places[:, : len(stored)], courses[: len(stored)] = arrays["ends/places"], stored
            checksums = Checksums.from_arrays(arrays)
        return cls(lags, stops, cells, courses, 2 * columns, checksums)

    def arrays(self) -> SavedArrays:
        places = np.stack([self.lags, self.stops, self.cells])
        own = {"ends/places": places, "ends/courses": self.courses}
        return own | self.checksums.arrays()

    def steps_in(self, grid: Grid, pipeline: ForecastPipeline) -> Ints:
        """Where each series' own learned steps stop. That is 0 for a new series."""
        numbers = pipeline.columns.numbers_of(grid)
        return np.where(numbers >= 0, pipeline.seen.steps_in(grid, numbers) - self.lags[numbers], 0)

    def lengths_of(self, grid: Grid, pipeline: ForecastPipeline) -> Ints:
        """How many steps each series is known to have had: one at least, unless it is new."""
        numbers = pipeline.columns.numbers_of(grid)
        tracks = numbers * self.tracks * TRACK
        starts = np.append(self.checksums.blocks.starts, len(self.stops) * self.tracks * TRACK)
        earliest = starts[np.searchsorted(starts, tracks)] - tracks
        return np.where(numbers >= 0, (self.stops[numbers] - earliest).clip(1), 0)

    def compare(
        self, grid: Grid, pipeline: ForecastPipeline, begins: Ints | None, trusted: bool
    ) -> Overlap:
        """`begins` is where each series' new steps begin. A `trusted` file is all to be learned."""
        numbers, stops = pipeline.columns.numbers_of(grid), self.steps_in(grid, pipeline)
        # With no time column, a file of new rows counts from 0 again, and overlaps nothing.
        has_times = bool(pipeline.source.time) or grid.clock.dated
        placed = has_times | (stops == (stops if begins is None else begins))

        # Each block's steps in `grid`, which it may reach beyond. An absent series is -1.
        blocks = self.checksums.blocks
        tracks, places = np.divmod(blocks.starts, TRACK)
        owners, columns = np.divmod(tracks, self.tracks)
        series = self._places_in(numbers)[owners]
        first = places - self.stops[owners] + stops[series]
        last = first + blocks.stops - blocks.starts - 1
        reach = np.minimum(stops * placed, grid.lengths)[series]
        steps = np.stack([series, columns // 2, first.clip(0), np.minimum(last, reach - 1)])

        # A last step that has gained no rows must still have its value.
        settled = placed & (_cells_before(grid, stops) <= self.cells[numbers])
        rows = self._rows(grid, pipeline, stops, stops * placed, stops * settled)
        counts, differs = self.checksums.compare(rows)
        # Where a file may begin inside a step, another value there is no revision.
        is_open = _has_open_ends(grid, pipeline)
        whole = (counts == blocks.counts) & ~(differs & (first == 0) & is_open)
        finished = np.minimum(reach, observed_lengths(grid)[series] - is_open)
        within = (counts > 0) & (first >= is_open) & (last < finished)
        unchecked = (series >= 0) & (steps[2] <= steps[3]) & ~whole
        unchecked &= (columns % 2 == 0) | settled[series]

        # Such rows take the places of those that were learned.
        replaced = whole | self._blocks_of(numbers[~placed & (observed_lengths(grid) > stops)])
        replaced |= within & trusted
        return Overlap(
            grid,
            Stretches(*steps[:, whole & differs]),
            Stretches(*steps[:, unchecked]),
            Stretches(*steps[:, within & ~whole]),
            replaced,
            placed,
            not len(blocks.starts) and bool((stops * placed > 0).any()),
        )

    def are_filled_by(self, overlap: Overlap, pipeline: ForecastPipeline) -> bool:
        """Whether the file has values before the series' ends that the model has not learned."""
        stops = self.steps_in(overlap.grid, pipeline)
        rows = self._rows(overlap.grid, pipeline, stops, stops * overlap.placed, 0 * stops)
        return not overlap.unrecorded and self.checksums.lack_any(rows)

    def gaps_in(self, grid: Grid, pipeline: ForecastPipeline) -> Stretches:
        """The parts of `grid` that had no values, between some that were learned."""
        numbers, runs = pipeline.columns.numbers_of(grid), self.checksums.runs
        tracks, (first, stop) = np.divmod(np.stack([runs[1:-1:2], runs[2::2]]), TRACK)
        owners, columns = np.divmod(tracks[0], self.tracks)
        series = self._places_in(numbers)[owners]
        offsets = self.steps_in(grid, pipeline)[series] - self.stops[owners]
        first, stop = np.clip([first + offsets, stop + offsets], 0, grid.lengths[series])
        held = (series >= 0) & (tracks[0] == tracks[1]) & (columns % 2 == 0) & (first < stop)
        return Stretches(*np.stack([series, columns // 2, first, stop - 1])[:, held])

    def trained_on(
        self, grid: Grid, before: ForecastPipeline | None, after: ForecastPipeline
    ) -> Self:
        """As `including`. A series with other values than `before` learned is another series."""
        begins = self.steps_in(grid, before) if before else np.zeros(grid.n_series, np.int64)
        ends = self.following(grid, after, begins)[0]
        if not before:
            return ends.including(grid, None, after, np.zeros(0, bool), placed=True)
        overlap = self.compare(grid, before, None, trusted=True)
        others = self._blocks_of(before.columns.numbers_of(grid)[overlap.revised.series])
        return ends.including(grid, before, after, overlap.replaced | others, overlap.placed)

    def following(
        self, grid: Grid, pipeline: ForecastPipeline, begins: Ints
    ) -> tuple[Self, dict[str, Floats]]:
        """With the courses of the steps from `begins` on. Also gives each number's jumps there."""
        numbers, is_open = pipeline.columns.numbers_of(grid), _has_open_ends(grid, pipeline)
        begins, stops = begins - is_open, (observed_lengths(grid) - is_open) * (numbers >= 0)
        courses, jumps, season = self.courses.copy(), {}, min(pipeline.layout.seasons, default=1)
        for column, name in numeric_columns(grid, pipeline):
            records = courses[numbers, column]
            records, jumps[name] = followed(grid, name, begins, stops, records, season)
            courses[numbers[numbers >= 0], column] = records[numbers >= 0]
        return replace(self, courses=courses), jumps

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

        is_open, held = _has_open_ends(grid, after), _cells_before(grid, lengths)
        tails, cells = lengths * (taken & (lengths >= stops) & is_open), self.cells.copy()
        grown = further | ((tails > 0) & (held > cells[numbers]))
        cells[numbers[grown]] = held[grown]
        stale = self._blocks_of(numbers[grown]) & (self.checksums.blocks.starts // TRACK % 2 == 1)

        rows = self._rows(grid, after, stops, lengths * taken, tails)
        ends = moved[:, None].repeat(self.tracks, axis=1)
        checksums = self.checksums.without(replaced | stale).including(rows, ends)
        return replace(self, lags=lags, stops=moved, cells=cells, checksums=checksums)

    def _rows(
        self, grid: Grid, pipeline: ForecastPipeline, stops: Ints, until: Ints, tails: Ints
    ) -> KeyedValues:
        """Each series `until` a step, and its last few before `tails`. Its record `stops` so."""
        numbers, names = pipeline.columns.numbers_of(grid), column_names(pipeline)
        tracks = numbers[:, None] * self.tracks + np.arange(0, self.tracks, 2)
        firsts = tracks * TRACK + (self.stops[numbers] - stops)[:, None]
        finished = observed_lengths(grid) - _has_open_ends(grid, pipeline)
        yield from keyed_values(grid, names, firsts, np.minimum(finished, until))
        last = resized(grid, FEWEST_VALUES * (tails > 0), FEWEST_VALUES - tails)
        firsts = firsts + (TRACK + tails - FEWEST_VALUES)[:, None]
        yield from keyed_values(last, names, firsts[tails > 0], last.lengths)

    def _places_in(self, numbers: Ints) -> Ints:
        """Each learned series' place among `numbers`, or -1."""
        known, places = np.flatnonzero(numbers >= 0), np.full(len(self.stops), -1)
        places[numbers[known]] = known
        return places

    def _blocks_of(self, numbers: Ints) -> Flags:
        return np.isin(self.checksums.blocks.starts // (TRACK * self.tracks), numbers)


def _cells_before(grid: Grid, stops: Ints) -> Ints:
    if grid.cells is None:
        return np.zeros_like(stops)
    return grid.cells[grid.offsets[:-1] + stops.clip(1, grid.lengths) - 1]


def column_names(pipeline: ForecastPipeline) -> tuple[str, ...]:
    return (*pipeline.source.targets, *pipeline.source.others)


def numeric_columns(grid: Grid, pipeline: ForecastPipeline) -> list[tuple[int, str]]:
    """Each with its place among the `column_names`."""
    names = enumerate(column_names(pipeline))
    return [(n, name) for n, name in names if isinstance(grid.columns[name], np.ndarray)]


def _has_open_ends(grid: Grid, pipeline: ForecastPipeline) -> bool:
    """Whether a series' first and last steps may have had only some of their rows."""
    asked = pipeline.source.gridding
    merges = grid.repeats > 0 and bool(asked.duplicates or asked.absent == "zero")
    return merges or not grid.native or asked.min_coverage < 1
