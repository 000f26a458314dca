"""A column's scale: the size of its values, and of its moves from one step to the next.

Another unit multiplies both. The moves show it where the level wanders or lies around 0, and all
the series together show it where each has only a few new steps.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from gatewise.arrays import Floats, Ints, ranges, run_numbers
from gatewise.data import Grid
from gatewise.tasks.forecast.extent import observed_lengths
from gatewise.tasks.forecast.pipeline import ForecastPipeline
from gatewise.tasks.forecast.training.updating.blocks import SavedArrays
from gatewise.tasks.forecast.training.updating.ends import SeriesEnds, column_names, numeric_columns

# A range is kept for stretches of each of these lengths, once a file holds so many of them.
STRETCHES, FEWEST_STRETCHES = 6 * 2 ** np.arange(7), 4
# A new scale is this factor beyond the range, or this share of the range's own width if more.
MARGIN, SHARE_OF_RANGE = 1.3, 0.5
# The last of so many parts of the new steps shows this share of it, as a past storm does not.
PARTS, LASTING = 3, 0.7
# An input makes only a part of a target's moves, so one that follows it passes its range by less.
FOLLOWED = 1.1
# As shares of the change in an input's size: the least that its moves show in another unit, and
# how near to it the change in a target's size is if that follows.
SHOWN, ALIKE = 0.2, 0.2


@dataclass(frozen=True)
class ScaleChange:
    """The size and the move of all the new steps, and of the latest, as shares of the usual ones.

    `limits` are the logarithms of the lowest and the highest that were learned.
    """

    whole: Floats
    latest: Floats
    limits: Floats

    @property
    def offsets(self) -> Floats:
        """How far the size and the move lie from the middles of their ranges, in logarithms."""
        return np.log(self.whole) - self.limits.mean(axis=0)

    @property
    def sides(self) -> Ints:
        """For the size and the move: 1 if it stays well above its range, -1 if below, or else 0."""
        change, latest = self.offsets, np.log(self.latest) - self.limits.mean(axis=0)
        width = np.ptp(self.limits, axis=0)
        is_beyond = abs(change) > width / 2 + np.maximum(np.log(MARGIN), SHARE_OF_RANGE * width)
        return np.where(change > 0, 1, -1) * (is_beyond & (latest * change > LASTING * change**2))

    @property
    def is_one_factor(self) -> bool:
        """A heat wave is none: it raises the size, and leaves the moves as they were."""
        (size, move), unlike = self.offsets, np.ptp(self.offsets)
        # A short history has ranges wide enough to fit a factor to moves that have not changed.
        if not self.sides[1] and move * size <= SHOWN * size**2:
            return False
        return bool(unlike <= np.ptp(self.limits, axis=0).mean() + np.log(MARGIN) / 2)

    def is_within(self, factor: float) -> bool:
        """Whether its size is that near to the middle of its range."""
        return bool(abs(self.offsets[0]) < np.log(factor))

    def follows(self, cause: Self) -> bool:
        """As sales follow visits. Noise may hide that in its moves, but not in its size."""
        size, given = self.offsets[0], cause.offsets[0]
        return self.has_moved(up=cause.whole[1] > 1) or bool(abs(size - given) < ALIKE * abs(given))

    def has_moved(self, up: bool) -> bool:
        """Whether its moves have left their range on that side."""
        low, high = np.exp(self.limits[:, 1])
        return bool(self.whole[1] > FOLLOWED * high if up else self.whole[1] < low / FOLLOWED)


@dataclass(frozen=True)
class Scales:
    """What a model keeps of its columns' scales. NaN is no record.

    Attributes:
        usual: (columns, series, 2): the mean size and move of the steps that move. One that mostly
            rests has none, since it has shown too little of what it can do.
        limits: (columns, stretches, 2, 2): the lowest and the highest size and move that a stretch
            has had, as shares of the usual ones.
    """

    usual: Floats
    limits: Floats

    @classmethod
    def from_arrays(cls, arrays: SavedArrays, pipeline: ForecastPipeline) -> Self:
        columns = len(column_names(pipeline))
        usual = np.full((columns, len(pipeline.columns.series), 2), np.nan)
        limits = np.full((columns, len(STRETCHES), 2, 2), np.nan)
        if (stored := arrays.get("scales/usual")) is not None:
            usual[:, : stored.shape[1]], limits[:] = stored, arrays["scales/limits"]
        return cls(usual, limits)

    def arrays(self) -> SavedArrays:
        return {"scales/usual": self.usual, "scales/limits": self.limits}

    def including(self, grid: Grid, pipeline: ForecastPipeline) -> Self:
        usual, limits = self.usual.copy(), self.limits.copy()
        for column, name in numeric_columns(grid, pipeline):
            steps = _steps(grid, name, pipeline, np.zeros_like(grid.lengths))
            moves = steps["move"] > 0
            own = steps.where(moves).assign(moves=moves).groupby(steps["series"]).mean()
            own = own[(own["moves"] > 0.5) & np.isnan(usual[column, own.index, 0])]
            usual[column, own.index] = own[["size", "move"]]
            shares = _shares(steps, usual[column]).groupby("time").mean()
            new = np.empty((0, 2))
            for stretch, (low, high) in zip(STRETCHES, limits[column], strict=True):
                if np.isfinite(low).all() or len(shares) >= FEWEST_STRETCHES * stretch:
                    # A short file counts as one stretch, so that no range falls behind.
                    means = shares.rolling(min(stretch, len(shares))).mean().to_numpy()
                    # A new scale may go on, and longer stretches hold only a part of it so far.
                    last = means[-1:]
                    is_new = ((last * MARGIN < low) | (last > high * MARGIN)).any(axis=1)
                    new = np.vstack([new, last[is_new]])
                    held = np.vstack([low, high, new, means])
                    low[:], high[:] = np.fmin.reduce(held), np.fmax.reduce(held)
        return type(self)(usual, limits)

    def changes(
        self, grid: Grid, pipeline: ForecastPipeline, ends: SeriesEnds, begins: Ints
    ) -> Iterator[tuple[str, ScaleChange]]:
        """For each column that has a record, and enough steps from `begins` on."""
        for column, name in numeric_columns(grid, pipeline):
            usual, limits = self.usual[column], self.limits[column]
            by_time = _shares(_steps(grid, name, pipeline, begins), usual).groupby("time")
            # The limits are those of all the series, and a few of them vary more.
            running = np.isfinite(usual[ends.lags == 0, 0]).sum()
            shares = by_time.mean()[2 * by_time.size() >= running].to_numpy()
            known = limits[(len(shares) >= STRETCHES) & (limits > 0).all(axis=(1, 2))]
            if len(known) and (last := shares[-len(shares) // PARTS :]).any(axis=0).all():
                yield name, ScaleChange(shares.mean(axis=0), last.mean(axis=0), np.log(known[-1]))


def _steps(grid: Grid, name: str, pipeline: ForecastPipeline, begins: Ints) -> pd.DataFrame:
    """The learned series' steps from `begins` on. With no dates, they are aligned by their ends."""
    numbers, lengths = pipeline.columns.numbers_of(grid), observed_lengths(grid)
    firsts = begins.clip(0) + 1
    counts = (lengths - firsts).clip(0) * (numbers >= 0)
    rows, values = ranges(grid.offsets[:-1] + firsts, counts), grid.columns[name]
    steps = {
        "series": numbers[run_numbers(counts)],
        "time": ranges(firsts + (grid.starts if grid.clock.dated else -lengths), counts),
        "size": abs(values[rows]),
        "move": abs(values[rows] - values[rows - 1]),
    }
    return pd.DataFrame(steps).dropna()


def _shares(steps: pd.DataFrame, usual: Floats) -> pd.DataFrame:
    """Rests are left out: one stuck day would take a range down to 0, and so hide every factor."""
    steps = steps[steps["move"] > 0]
    return (steps.set_index("time")[["size", "move"]] / usual[steps["series"]]).dropna()
