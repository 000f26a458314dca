"""Every series of a file, prepared once and laid end to end. Windows are read from it by index."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gatewise.arrays import Flags, Floats, Ints, ranges, run_containing, run_numbers
from gatewise.data import Grid
from gatewise.tasks.forecast.effect_size import EffectSize


@dataclass(frozen=True)
class Panel:
    """One row for each step of each series, with room for a forecast past its last value.

    Attributes:
        actual: (rows, targets) as observed. Gaps and downtime are NaN, and are never filled.
        level: `actual`, after any log.
        signal: `level`, after any differencing and less `beyond`. The network forecasts this.
        first: For each row, the earliest row that it may look back to: its series' start, or the
            row after the latest downtime.
        covariates: (rows, columns) known and past inputs, the numbers before the category codes.
        shifts: Each row's offset from UTC in steps, where the clocks change.
        codes: Each series' number in the model, or 0 for a new one.
        centre, window_std: (series, targets). The mean level, and the usual deviation within a
            window, in training. That deviation is 0 for a new series.
        static: (series, columns) the prepared attributes, the numbers before the category codes.
        suggested: (series, targets) the level that the attributes suggest.
        effect: (rows, targets) what the known columns add, in units of `window_std`.
        effect_size: Gives that unit for new series. None if there is no `effect`.
        occasional_effect: The part of that which comes from `ForecastColumns.occasional`.
        opening_effect: `effect` for the closures, which have it also where no forecast follows it.
        outside: (rows, known numbers) how far each lies above the range that was learned, or below
            it, in widths of that range. None if all are within it.
        outside_first: The same for the range of the first training, before it was widened.
        beyond: (rows, targets, numbers that are ever `outside`) what each adds, in the units of
            `effect`. What a window bears out is taken from it, and added to its forecast.
        own_season: (rows, targets) whether a new series has yet been open in a month in which most
            learned ones close. None if no series can have been.
        peaks: (rows, targets) `peaks_so_far`, which show the size of a series that is closed.
            None unless there are switches, or a new series and closed months or an `effect`.
        usual_peaks: The same for `EffectSize.usual` at the steps that ran, if it applies.
        ignored: (rows, switches) whether the series is known to run at each, if there are any.
        turns: (rows, targets) the readings that fit a season's opening or closing, if any may.
    """

    grid: Grid
    actual: Floats
    level: Floats
    signal: Floats
    first: Ints
    covariates: NDArray[np.float32]
    events: NDArray[np.float32]
    calendar: NDArray[np.uint8]
    shifts: Ints | None
    codes: Ints
    centre: Floats
    window_std: Floats
    static: NDArray[np.float32] | None = None
    suggested: Floats | None = None
    effect: Floats | None = None
    effect_size: EffectSize | None = None
    occasional_effect: Floats | None = None
    opening_effect: Floats | None = None
    outside: Floats | None = None
    outside_first: Floats | None = None
    beyond: Floats | None = None
    own_season: Flags | None = None
    peaks: Floats | None = None
    usual_peaks: Floats | None = None
    ignored: Flags | None = None
    turns: Flags | None = None

    def series_of(self, rows: Ints) -> Ints:
        return run_containing(self.grid.offsets, rows)

    def codes_below(self, count: int) -> Ints:
        """`codes`, with 0 for a series that an update has numbered but not yet learned."""
        return np.where(self.codes < count, self.codes, 0)

    def steps_of(self, rows: Ints) -> Ints:
        series = self.series_of(rows)
        return self.grid.starts[series] + rows - self.grid.offsets[series]

    @cached_property
    def widths_beyond(self) -> Floats:
        """In the shape of `beyond`: how far `outside` each of its numbers lies."""
        assert self.outside is not None
        assert self.beyond is not None
        widths = abs(self.outside[:, None, self.outside.any(axis=0)])
        return np.broadcast_to(widths, self.beyond.shape)

    def look_back(self, values: Floats, origins: "Origins", length: int) -> Floats:
        """(origins, length) of `values` up to each origin, with NaN where there is no history."""
        rows = origins.rows[:, None] + np.arange(1 - length, 1)
        window = values[np.maximum(rows, 0), origins.targets[:, None]]
        return np.where(rows >= self.first[origins.rows, None], window, np.nan)

    def peak_at(self, origins: "Origins") -> Floats:
        """(origins,) of `peaks`, or 0 where there are none."""
        if self.peaks is None:
            return np.zeros(len(origins))
        return self.peaks[origins.rows, origins.targets]

    def statistic(self, name: str, values: Floats, lengths: Ints) -> Floats:
        """(series, targets): such as the "mean" of each series' first `lengths` rows, or NaN."""
        rows = ranges(self.grid.offsets[:-1], lengths)
        by_series = pd.DataFrame(values[rows]).groupby(self.series_of(rows)).agg(name)
        return by_series.reindex(range(self.grid.n_series)).to_numpy(np.float64)

    def mean_change(self, values: Floats, lag: int, lengths: Ints) -> Floats:
        """(series, targets): the mean absolute change over `lag`, in the first `lengths` rows."""
        return self.statistic("mean", abs(values[lag:] - values[:-lag]), lengths - lag)

    @cached_property
    def latest_observed(self) -> Ints:
        """(rows, targets): the last row so far that holds a value, perhaps of an earlier series."""
        return _latest(~np.isnan(self.actual))

    @cached_property
    def latest_nonzero(self) -> Ints:
        """The same for a value other than 0."""
        return _latest(abs(self.actual) > 0)

    @cached_property
    def deepest(self) -> Floats:
        """(rows, targets): each series' lowest value so far, or 0 until one is negative."""
        if not (self.actual < 0).any():
            return np.broadcast_to(0.0, self.actual.shape)
        negative = pd.DataFrame(np.fmin(self.actual, 0))
        return negative.groupby(run_numbers(self.grid.lengths)).cummin().to_numpy()


class Earlier(NamedTuple):
    """The `Panel` fields of these names, after the rows that a stream dropped."""

    own_season: Sequence[bool] = (False,)
    peaks: Sequence[float] = (0.0,)
    ignored: Sequence[bool] = ()
    usual_peaks: Sequence[float] = (0.0,)


@dataclass(frozen=True)
class Origins:
    """Where forecasts are made: each from a row of the panel, for one target."""

    rows: Ints
    targets: Ints

    @classmethod
    def at(cls, rows: Ints, targets: int) -> "Origins":
        """Every target, at each of `rows`."""
        return cls(np.repeat(rows, targets), np.tile(np.arange(targets), len(rows)))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Ints | NDArray[np.bool_] | slice) -> "Origins":
        return Origins(self.rows[which], self.targets[which])

    def ahead(self, start: int, stop: int) -> Ints:
        """(origins, stop - start) rows, counting from 0 at the step after the origin."""
        return self.rows[:, None] + np.arange(start + 1, stop + 1)


def _latest(flags: Flags) -> Ints:
    return np.maximum.accumulate(np.where(flags, np.arange(len(flags))[:, None], -1), axis=0)


def peaks_so_far(grid: Grid, actual: Floats) -> Floats:
    """(rows, targets): the most that two steps in a row have reached, as one may be a glitch."""
    held = np.nan_to_num(np.minimum(actual, np.roll(actual, 1, axis=0)))
    held[grid.offsets[:-1]] = 0
    return highest_so_far(grid, held)


def highest_so_far(grid: Grid, values: NDArray[Any]) -> NDArray[Any]:
    """The running maximum of each column, within each series."""
    return pd.DataFrame(values).groupby(run_numbers(grid.lengths)).cummax().to_numpy(values.dtype)


def frame_of(grid: Grid, names: tuple[str, ...]) -> pd.DataFrame:
    index = pd.RangeIndex(grid.offsets[-1])
    return pd.DataFrame({name: grid.columns[name] for name in names}, index, copy=False)
