"""How each learned series ended, so that a later file can be held against it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gatewise.arrays import Floats, Ints
from gatewise.data import Grid
from gatewise.tasks.forecast.extent import observed_lengths
from gatewise.tasks.forecast.pipeline import ForecastPipeline

# A mean of fewer values would give rows away.
FEWEST_VALUES = 4
# Blocks lie between these numbers of steps before a series' end. A series' first and last steps
# are in none, since resampling may have had only a part of their rows.
EDGES = 1 + np.append(0, FEWEST_VALUES * 2 ** np.arange(12))


@dataclass(frozen=True)
class SeriesEnds:
    """For each series of the model, the means of ever longer blocks of its learned steps.

    Attributes:
        lags: (series,) how many steps it ends before the model's cutoff date.
        means, counts: (series, blocks, targets), the latest block first.
    """

    lags: Ints
    means: Floats
    counts: Ints

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]], pipeline: ForecastPipeline) -> Self:
        """Series that `arrays` has no record of get an empty one."""
        shape = (len(pipeline.columns.series), len(EDGES) - 1, len(pipeline.columns.targets))
        lags, means, counts = np.zeros(shape[0], int), np.full(shape, np.nan), np.zeros(shape, int)
        if "ends/lags" in arrays:
            series, blocks, _ = arrays["ends/means"].shape
            lags[:series] = arrays["ends/lags"]
            means[:series, :blocks] = arrays["ends/means"]
            counts[:series, :blocks] = arrays["ends/counts"]
        return cls(lags, means, counts)

    def arrays(self) -> dict[str, NDArray[Any]]:
        blocks = 1 + np.flatnonzero(self.counts.any(axis=(0, 2))).max(initial=0)
        return {
            "ends/lags": self.lags,
            "ends/means": self.means[:, :blocks].astype(np.float32),
            "ends/counts": self.counts[:, :blocks].astype(np.uint16),
        }

    def steps_in(self, grid: Grid, pipeline: ForecastPipeline) -> Ints:
        """Where each series' own learned steps stop. That is 0 for a new series."""
        numbers = pipeline.columns.numbers_of(grid)
        return np.where(numbers >= 0, pipeline.seen.steps_in(grid, numbers) - self.lags[numbers], 0)

    def values_of(self, grid: Grid, pipeline: ForecastPipeline) -> Ints:
        """How many values each series is known to have had: one at least, unless it is new."""
        numbers = pipeline.columns.numbers_of(grid)
        return np.where(numbers >= 0, self.counts.sum(axis=1).max(axis=1)[numbers].clip(1), 0)

    def including(
        self, grid: Grid, before: ForecastPipeline | None, after: ForecastPipeline
    ) -> Self:
        """The record once `grid` is learned too, which made the pipeline `after` of `before`."""
        numbers, lengths = after.columns.numbers_of(grid), observed_lengths(grid)
        further = (numbers >= 0) & (lengths > (self.steps_in(grid, before) if before else 0))
        lags, means, counts = self.lags.copy(), self.means.copy(), self.counts.copy()
        if grid.clock.dated:
            cutoff = grid.clock.step_at(after.seen.until)
            lags += cutoff - grid.clock.step_at((before or after).seen.until)
            lags[numbers[further]] = (cutoff + 1 - grid.starts - lengths)[further]
        means[numbers[further]], counts[numbers[further]] = block_means(grid, lengths)[:, further]
        return type(self)(lags, means, counts)


def block_means(grid: Grid, stops: Ints) -> Floats:
    """(2, series, blocks, targets): the mean and the count of each block before `stops`."""
    values = np.column_stack([grid.columns[name] for name in grid.targets])
    edges = grid.offsets[:-1, None] + (stops[:, None] - EDGES).clip(1, grid.lengths[:, None])
    # Each block is summed alone, so that a large series cannot drown a small one that follows it.
    ascending = edges[:, ::-1].ravel()

    def totals(terms: Floats) -> Floats:
        sums = np.add.reduceat(np.pad(terms, ((0, 1), (0, 0))), ascending, dtype=np.float64)
        blocks = sums.reshape(*edges.shape, -1)[:, -2::-1]
        return np.where(np.diff(edges)[..., None] < 0, blocks, 0)

    sums, counts = totals(np.nan_to_num(values)), totals(np.isfinite(values).astype(np.float64))
    return np.stack([sums / np.where(counts >= FEWEST_VALUES, counts, np.nan), counts])
