"""Where each learned series ended and what it held, so that a later file can be held against it."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gatewise.arrays import Flags, Floats, Ints
from gatewise.data import Grid
from gatewise.tasks.forecast.extent import observed_lengths
from gatewise.tasks.forecast.pipeline import ForecastPipeline
from gatewise.tasks.forecast.training.updating.blocks import (
    FEWEST_VALUES,
    TRACK,
    Blocks,
    Checksums,
    KeyedRows,
    decimals_of,
)

# A file may overlap only a part of a series' last block, so its steps have a hash each.
LAST_STEPS = np.arange(1 - 2 * FEWEST_VALUES, 0)
# Blocks are shorter where there are few series and columns to keep them for.
DENSITIES, DENSITY_OF_ALL = (4, 16), 20_000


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
    """

    grid: Grid
    revised: Stretches
    unchecked: Stretches
    lacking: Stretches
    replaced: Flags


@dataclass(frozen=True)
class SeriesEnds:
    """Each array has a row for each series of the model.

    Attributes:
        lags: How many steps it ends before the model's cutoff date.
        stops: The place of the step after its last.
        decimals: (series, columns) what its values were rounded to.
        hashes: (series, `LAST_STEPS`, columns).
    """

    lags: Ints
    stops: Ints
    decimals: Ints
    hashes: Ints
    checksums: Checksums

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]], pipeline: ForecastPipeline) -> Self:
        """Series that `arrays` has no record of get an empty one."""
        series, columns = len(pipeline.columns.series), len(column_names(pipeline))
        own: dict[str, Ints] = {
            "lags": np.zeros(series, np.int64),
            "stops": np.full(series, TRACK // 2, np.int64),
            "decimals": np.zeros((series, columns), np.int8),
            "hashes": np.zeros((series, len(LAST_STEPS), columns), np.uint8),
        }
        if "ends/runs" not in arrays:
            none = np.zeros(0, np.int64)
            return cls(**own, checksums=Checksums(Blocks._make([none] * 5), none))
        for name, each in own.items():
            each[: len(arrays["ends/lags"])] = arrays[f"ends/{name}"]
        starts, stops = _unpacked(arrays["ends/blocks"]).reshape(-1, 2).T.copy()
        blocks = Blocks(starts, stops, *(arrays[f"ends/{name}"] for name in Blocks._fields[2:]))
        return cls(**own, checksums=Checksums(blocks, _unpacked(arrays["ends/runs"])))

    def arrays(self) -> dict[str, NDArray[Any]]:
        blocks = self.checksums.blocks
        parts: dict[str, Any] = vars(self) | {
            "runs": _packed(self.checksums.runs),
            "blocks": _packed(np.column_stack([blocks.starts, blocks.stops]).ravel()),
            "weights": blocks.weights.astype(np.int32),
            "sums": blocks.sums,
            "doubts": blocks.doubts.astype(np.float32),
        }
        return {f"ends/{name}": each for name, each in parts.items() if name != "checksums"}

    def steps_in(self, grid: Grid, pipeline: ForecastPipeline) -> Ints:
        """Where each series' own learned steps stop. That is 0 for a new series."""
        numbers = pipeline.columns.numbers_of(grid)
        return np.where(numbers >= 0, pipeline.seen.steps_in(grid, numbers) - self.lags[numbers], 0)

    def lengths_of(self, grid: Grid, pipeline: ForecastPipeline) -> Ints:
        """How many steps each series is known to have had: one at least, unless it is new."""
        numbers = pipeline.columns.numbers_of(grid)
        tracks = self._tracks(numbers)[:, 0] * TRACK
        starts = np.append(self.checksums.blocks.starts, self.decimals.size * TRACK)
        earliest = starts[np.searchsorted(starts, tracks)] - tracks
        return np.where(numbers >= 0, (self.stops[numbers] - earliest).clip(1), 0)

    def levels(self, target: int) -> Floats:
        """(series, ages): the means of ever longer and older stretches, or NaN."""
        blocks, (series, columns, places) = self.checksums.blocks, self._block_places()
        ages = np.log2((self.stops[series] - places) * 2 - 1).astype(int)
        totals = np.zeros((2, len(self.stops), ages.max(initial=0) + 1))
        for total, terms in zip(totals, (blocks.sums, blocks.weights), strict=True):
            np.add.at(total, (series, ages), terms * (columns == target))
        return totals[0] / np.where(totals[1] > 0, totals[1], np.nan)

    def compare(
        self, grid: Grid, pipeline: ForecastPipeline, begins: Ints | None, trusted: bool
    ) -> Overlap:
        """`begins` is where each series' new steps begin. A `trusted` file is all to be learned."""
        numbers, stops = pipeline.columns.numbers_of(grid), self.steps_in(grid, pipeline)
        # With no time column, a file of new rows counts from 0 again, and overlaps nothing.
        has_times = bool(pipeline.source.time) or grid.clock.dated
        placed = has_times | (stops == (stops if begins is None else begins))
        blocks, (owners, columns, places) = self.checksums.blocks, self._block_places()
        rows = self._rows(grid, pipeline, stops, stops * placed)
        weights, differs = self.checksums.compare(rows)
        whole = weights == blocks.weights

        known, in_grid = np.flatnonzero(numbers >= 0), np.full(len(self.stops), -1)
        in_grid[numbers[known]] = known
        series = in_grid[owners]
        first = places - self.stops[owners] + stops[series]
        stop, reach = first + blocks.stops - blocks.starts, np.minimum(stops * placed, grid.lengths)
        steps = np.stack([series, columns, first.clip(0), np.minimum(stop, reach[series]) - 1])
        unchecked = (series >= 0) & ~whole & (steps[2] <= steps[3])
        within = (weights > 0) & (rows.spans[0, series] <= first) & (stop <= rows.spans[1, series])

        last = stops[:, None] + LAST_STEPS
        now, before = rows.hashes(last), self.hashes[numbers]
        summed = np.append(whole, False)[blocks.holding(rows.firsts[:, None] + last[..., None])]
        odd, step, column = np.nonzero((now > 0) & (before > 0) & (now != before) & ~summed)
        in_last_steps = odd, column, last[odd, step], last[odd, step]
        revised = Stretches(*np.hstack([steps[:, whole & differs], in_last_steps]))
        # What the file leaves out of such a series may no longer be what a longer file holds.
        renewed = np.append(
            revised.series, np.flatnonzero(~placed & (observed_lengths(grid) > stops))
        )
        replaced = (within if trusted else whole) | np.isin(series, renewed)
        lacking = Stretches(*steps[:, unchecked & within])
        return Overlap(grid, revised, Stretches(*steps[:, unchecked]), lacking, replaced)

    def including(
        self, grid: Grid, before: ForecastPipeline | None, after: ForecastPipeline, replaced: Flags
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

        taken = further | np.isin(numbers, self._block_places()[0][replaced])
        kept = replace(self.checksums, blocks=self.checksums.blocks.take(~replaced))
        decimals, hashes, changed = self.decimals.copy(), self.hashes.copy(), numbers[taken]
        # The sums of one track must all be of values that were rounded alike.
        is_empty = ~np.isin(self._tracks(changed), kept.blocks.starts // TRACK)
        own = [decimals_of(grid.columns[name]) for name in column_names(after)]
        decimals[changed] = np.where(is_empty, own, decimals[changed])
        ends, stops = replace(self, stops=moved, decimals=decimals), np.maximum(stops, lengths)
        rows = ends._rows(grid, after, stops, lengths * taken)
        hashes[changed] = rows.hashes(stops[:, None] + LAST_STEPS)[taken]
        density = int(np.clip(DENSITY_OF_ALL // decimals.size, *DENSITIES))
        checksums = kept.including(rows, moved.repeat(len(own)), density)
        return replace(ends, lags=lags, hashes=hashes, checksums=checksums)

    def _rows(self, grid: Grid, pipeline: ForecastPipeline, stops: Ints, until: Ints) -> KeyedRows:
        """Each series of `grid` up to a step, given the step at which its record `stops`."""
        numbers = pipeline.columns.numbers_of(grid)
        firsts = self._tracks(numbers) * TRACK + (self.stops[numbers] - stops)[:, None]
        spans = _whole_steps(grid, pipeline).clip(max=until)
        return KeyedRows(grid, column_names(pipeline), firsts, spans, self.decimals[numbers])

    def _tracks(self, numbers: Ints) -> Ints:
        """(series, columns)."""
        return np.arange(self.decimals.size, dtype=np.int64).reshape(self.decimals.shape)[numbers]

    def _block_places(self) -> tuple[Ints, Ints, Ints]:
        """Each block's series, column and first place."""
        tracks, places = np.divmod(self.checksums.blocks.starts, TRACK)
        return *np.divmod(tracks, self.decimals.shape[1]), places


def column_names(pipeline: ForecastPipeline) -> tuple[str, ...]:
    return (*pipeline.source.targets, *pipeline.source.others)


def _whole_steps(grid: Grid, pipeline: ForecastPipeline) -> Ints:
    """(2, series). A first or last step that may have had only some of its rows is left out."""
    margin = int(grid.repeats > 0 or not grid.native or pipeline.source.gridding.min_coverage < 1)
    return np.stack([np.full(grid.n_series, margin), observed_lengths(grid) - margin])


def _packed(keys: Ints) -> NDArray[np.uint8]:
    """Keys that are in order take about a byte each this way."""
    return np.frombuffer(
        zlib.compress(np.diff(keys, prepend=0).tobytes(), level=1), np.uint8
    ).copy()


def _unpacked(packed: NDArray[np.uint8]) -> Ints:
    return np.frombuffer(zlib.decompress(packed.tobytes()), np.int64).cumsum()
