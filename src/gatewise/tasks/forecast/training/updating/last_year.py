"""A change that came at this time last year too, as at Christmas, is no mistake."""

import numpy as np
import pandas as pd

from gatewise.arrays import Flags, Floats, Ints, ranges, run_numbers
from gatewise.data import Grid
from gatewise.data.time_units import SECOND
from gatewise.tasks.forecast.calendar import DAY
from gatewise.tasks.forecast.extent import observed_lengths

# The last week, or the last step if that is longer, is set against so many before it.
WEEKS_BEFORE = 4
# Last year's change is this share of the one in question, and within this factor of this year's.
SHOWN, ALIKE = 0.5, 1.3


def came_last_year(grid: Grid, name: str, series: Ints, factors: Floats | float) -> Flags:
    """For each of `series`, which seem to have changed by these `factors`."""
    clock, lengths = grid.clock, observed_lengths(grid)[series]
    if not clock.seconds or not len(series):
        return np.zeros(len(series), bool)
    last, week = (grid.starts[series] + lengths - 1).max(), max(round(7 * DAY / clock.seconds), 1)
    year = last - clock.nearest(clock.instants([last]) - 365 * DAY * SECOND)[0][0]

    def level(back: int, width: int) -> Floats:
        counts = np.where(lengths >= back + width, width, 0)
        rows = ranges(grid.offsets[series] + lengths - back - width, counts)
        means = pd.Series(grid.columns[name][rows]).groupby(run_numbers(counts)).mean()
        return means.where(means > 0).reindex(range(len(series))).to_numpy(np.float64)

    now, then = (np.log(level(x, week) / level(x + week, WEEKS_BEFORE * week)) for x in (0, year))
    change = np.log(np.where(np.greater(factors, 0), factors, np.nan))
    return (then * change > SHOWN * change**2) & (abs(now - then) < np.log(ALIKE))
