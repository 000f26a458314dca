"""Which steps of a file a forecaster has learned."""

import numpy as np

from gatewise.arrays import Ints, offsets_of, ranges
from gatewise.data import Grid
from gatewise.estimator.fingerprints import Fingerprints
from gatewise.estimator.seen import SeenData
from gatewise.tasks.forecast.extent import observed_lengths
from gatewise.tasks.forecast.pipeline import ForecastPipeline


def fingerprints(grid: Grid) -> Fingerprints:
    lengths = observed_lengths(grid)
    rows = ranges(grid.offsets[:-1], lengths)
    targets = (grid.columns[name][rows] for name in grid.targets)
    return Fingerprints.of_columns(targets, offsets_of(lengths))


def learned_steps(pipeline: ForecastPipeline, seen: SeenData, grid: Grid) -> Ints:
    """Where each series' new steps begin, which may be outside it.

    A series that the model knows by its id goes by time, since its values may have been revised.
    Any other goes by its values, since it may be a copy.
    """
    numbers = pipeline.columns.numbers_of(grid)
    by_time = pipeline.seen.steps_in(grid, numbers)
    if (numbers >= 0).all():
        return by_time
    # Without a record of values, as in the first release's files, only time is left to go by.
    by_values = seen.lengths_in(fingerprints(grid))
    return np.where(numbers >= 0, by_time, np.maximum(by_values, 0 if seen.complete else by_time))
