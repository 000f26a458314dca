"""Where each learned series ended and what it held, so that a later file can be held against it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gatewise.arrays import Flags, Floats, Ints, run_containing
from gatewise.data import Grid
from gatewise.tasks.forecast.extent import observed_lengths
from gatewise.tasks.forecast.pipeline import ForecastPipeline
from gatewise.tasks.forecast.training.updating.blocks import (
    FEWEST_VALUES,
    SERIES,
    Blocks,
    KeyedRows,
    decimals_of,
    edges,
)

# A file may overlap only a part of a series' last block, so its steps have a hash each.
LAST_STEPS = np.arange(1 - 2 * FEWEST_VALUES, 0)
# Blocks are shorter where there are few series and columns to keep them for.
DENSITIES, DENSITY_OF_ALL = (2, 8), 20_000


class Revisions(NamedTuple):
    """Where a file differs from what was learned: each somewhere from step `first` to `last`."""

    series: Ints
    column: Ints
    first: Ints
    last: Ints


@dataclass(frozen=True)
class SeriesEnds:
    """Each array but those of `blocks` has a row for each series of the model.

    Attributes:
        lags: How many steps it ends before the model's cutoff date.
        stops: The key of the step after its last.
        decimals: (series, columns) what its values were rounded to.
        hashes: (series, `LAST_STEPS`, columns).
    """

    lags: Ints
    stops: Ints
    decimals: Ints
    hashes: Ints
    blocks: Blocks

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]], pipeline: ForecastPipeline) -> Self:
        """Series that `arrays` has no record of get an empty one."""
        series, columns = len(pipeline.columns.series), len(column_names(pipeline))
        own: dict[str, Ints] = {
            "lags": np.zeros(series, np.int64),
            "stops": np.arange(series, dtype=np.int64) * SERIES + SERIES // 2,
            "decimals": np.zeros((series, columns), np.int8),
            "hashes": np.zeros((series, len(LAST_STEPS), columns), np.uint8),
        }
        if "ends/starts" not in arrays:
            return cls(**own, blocks=Blocks(np.zeros(0, np.int64), *np.zeros((2, 0, columns))))
        for name, each in own.items():
            each[: len(arrays["ends/lags"])] = arrays[f"ends/{name}"]
        return cls(**own, blocks=Blocks(*(arrays[f"ends/{name}"] for name in Blocks._fields)))

    def arrays(self) -> dict[str, NDArray[Any]]:
        parts = vars(self) | self.blocks._asdict()
        parts["weights"] = self.blocks.weights.astype(np.uint32)
        return {f"ends/{name}": each for name, each in parts.items() if name != "blocks"}

    def steps_in(self, grid: Grid, pipeline: ForecastPipeline) -> Ints:
        """Where each series' own learned steps stop. That is 0 for a new series."""
        numbers = pipeline.columns.numbers_of(grid)
        return np.where(numbers >= 0, pipeline.seen.steps_in(grid, numbers) - self.lags[numbers], 0)

    def lengths_of(self, grid: Grid, pipeline: ForecastPipeline) -> Ints:
        """How many steps each series is known to have had: one at least, unless it is new."""
        numbers = pipeline.columns.numbers_of(grid)
        earliest = self._edge_from(numbers * SERIES)
        return np.where(numbers >= 0, (self.stops[numbers] - earliest).clip(1), 0)

    def levels(self, target: int) -> Floats:
        """(series, ages): the means of ever longer and older stretches, or NaN."""
        starts, sums, weights = self.blocks
        series = starts // SERIES
        ages = np.log2((self.stops[series] - starts).clip(1) * 2 - 1).astype(int)
        totals = np.zeros((2, len(self.stops), ages.max(initial=0) + 1))
        for total, terms in zip(totals, (sums, weights), strict=True):
            np.add.at(total, (series, ages), terms[:, target])
        return totals[0] / np.where(totals[1] > 0, totals[1], np.nan)

    def revisions(self, grid: Grid, pipeline: ForecastPipeline, stops: Ints) -> Revisions:
        """`stops` is where each series' learned steps stop in `grid`.

        A block is compared only if the file has values for the same steps of it.
        """
        numbers, learned = pipeline.columns.numbers_of(grid), self.blocks
        if not len(learned.starts):
            return Revisions(*np.zeros((4, 0), np.intp))
        firsts = self.stops[numbers] - stops
        spans = firsts + _whole_steps(grid, pipeline).clip(max=stops * (numbers >= 0))
        spans[0] = np.maximum(spans[0], self._edge_from(numbers * SERIES))
        rows = KeyedRows(grid, column_names(pipeline), firsts, spans, self.decimals[numbers])
        found, slack = rows.summed(learned.starts)
        compared = (found.weights == learned.weights) & (learned.weights > 0)
        block, column = np.nonzero(compared & (abs(found.sums - learned.sums) > slack))
        series = pd.Index(numbers[numbers >= 0]).get_indexer(learned.starts[block] // SERIES)
        series = np.flatnonzero(numbers >= 0)[series]
        in_blocks = series, column, learned.starts[block], learned.starts[block + 1] - 1

        keys = self.stops[numbers, None] + LAST_STEPS
        now, before = rows.hashes(keys), self.hashes[numbers]
        asked = (now > 0) & (before > 0) & ~compared[run_containing(learned.starts, keys)]
        series, step, column = np.nonzero(asked & (now != before))
        in_last_steps = series, column, keys[series, step], keys[series, step]
        series, column, first, last = np.hstack([in_blocks, in_last_steps])
        return Revisions(series, column, first - firsts[series], last - firsts[series])

    def including(
        self, grid: Grid, before: ForecastPipeline | None, after: ForecastPipeline
    ) -> Self:
        """The record once `grid` is learned too, which made the pipeline `after` of `before`."""
        numbers, lengths = after.columns.numbers_of(grid), observed_lengths(grid)
        stops = self.steps_in(grid, before) if before else np.zeros_like(lengths)
        revised = np.zeros(grid.n_series, bool)
        if before:
            revised[self.revisions(grid, before, stops).series] = True
        further = (numbers >= 0) & (lengths > stops)
        lags, moved = self.lags.copy(), self.stops.copy()
        if grid.clock.dated:
            cutoff = grid.clock.step_at(after.seen.until)
            lags += cutoff - grid.clock.step_at((before or after).seen.until)
            lags[numbers[further]] = (cutoff + 1 - grid.starts - lengths)[further]
        moved[numbers[further]] += (lengths - stops)[further]

        names, firsts = column_names(after), self.stops[numbers] - stops
        decimals = np.tile([decimals_of(grid.columns[name]) for name in names], (len(stops), 1))
        rows = KeyedRows(grid, names, firsts, firsts + _whole_steps(grid, after), decimals)
        # What the file leaves out is kept, unless it may no longer be what a longer file holds.
        agrees = ~revised & (decimals == self.decimals[numbers]).all(axis=1)
        taken = np.flatnonzero((further | revised) & (rows.spans[0] < rows.spans[1]))
        ends = replace(self, lags=lags, stops=moved)
        return ends._with_rows(rows, taken, numbers[taken], agrees[taken]) if len(taken) else ends

    def _with_rows(self, rows: KeyedRows, taken: Ints, numbers: Ints, agrees: Flags) -> Self:
        """The series `taken` of `rows` replace what they overlap, or else all, of `numbers`."""
        first, end = rows.spans[:, taken]
        next_edge = self._edge_from(first)
        continues = agrees & (self._edge_from(numbers * SERIES) < first)
        first = np.where(continues & (next_edge < end), next_edge, first)
        cuts = (np.arange(len(self.stops), dtype=np.int64) + 1) * SERIES
        cuts[numbers] = np.where(continues, first, 0)
        kept = self.blocks.take(self.blocks.starts < cuts[self.blocks.starts // SERIES])

        decimals, hashes, last_steps = self.decimals.copy(), self.hashes.copy(), rows.firsts.copy()
        last_steps[taken] = self.stops[numbers]
        decimals[numbers] = rows.decimals[taken]
        hashes[numbers] = rows.hashes(last_steps[:, None] + LAST_STEPS)[taken]

        spans = np.zeros_like(rows.spans)
        spans[:, taken] = first, end
        density = int(np.clip(DENSITY_OF_ALL // decimals.size, *DENSITIES))
        fresh, _ = replace(rows, spans=spans).summed(edges(first, end, density))
        blocks = kept.joined(fresh).thinned(density)
        return replace(self, decimals=decimals, hashes=hashes, blocks=blocks)

    def _edge_from(self, keys: Ints) -> Ints:
        """The first start of a block at or after each key, which may be a later series'."""
        starts = np.append(self.blocks.starts, len(self.stops) * SERIES)
        return starts[np.searchsorted(starts, keys)]


def column_names(pipeline: ForecastPipeline) -> tuple[str, ...]:
    return (*pipeline.source.targets, *pipeline.source.others)


def _whole_steps(grid: Grid, pipeline: ForecastPipeline) -> Ints:
    """(2, series). A first or last step that may have had only some of its rows is left out."""
    margin = int(grid.repeats > 0 or not grid.native or pipeline.source.gridding.min_coverage < 1)
    return np.stack([np.full(grid.n_series, margin), observed_lengths(grid) - margin])
