"""A closure that is no part of a series' year, such as a lockdown, in steps longer than a day.

A window of weeks or months holds it for years, and each year's forecast would repeat it.
"""

import numpy as np

from gatewise.arrays import Flags, Floats, Ints
from gatewise.tasks.forecast.effect_size import IDLE
from gatewise.tasks.forecast.present import quantile_present, runs_holding

# With more closures out of turn than this, a window shows that they are to be expected.
MOST_CLOSURES = 3


def one_off_closures(window: Floats, season: int) -> Flags:
    """The zeros that have ended, at phases at which the series has mostly run."""
    found = window == 0
    if not len(rows := np.flatnonzero(found.any(axis=1))):
        return found
    zero, running = found[rows], abs(window[rows]) > 0
    odd = zero & (_count_by_phase(running, season) >= _count_by_phase(zero, season))
    # What came in both of the last two years may be a new habit.
    odd &= _count_by_phase(zero & (np.arange(window.shape[1])[::-1] < 2 * season), season) < 2
    # Zeros that adjoin the yearly ones show that its dates move. Those before a launch, or more
    # than a year of them at the window's start, may be no closure at all.
    leading = zero & (running.cumsum(axis=1) == 0)
    is_launch = np.isnan(window[rows, :1]) | (leading.sum(axis=1, keepdims=True) >= season)
    odd &= ~runs_holding(zero, ~odd) & ~(leading & is_launch)
    closures = (np.diff(1 * odd, prepend=0) > 0).sum(axis=1, keepdims=True)
    # A stray sale ends no closure.
    sizes = np.where(running, abs(window[rows]), np.nan)
    is_busy = sizes >= IDLE * quantile_present(sizes, 0.5)[:, None]
    has_ended = is_busy[:, ::-1].cumsum(axis=1)[:, ::-1] > 0
    found[rows] = odd & has_ended & (closures <= MOST_CLOSURES)
    return found


def steps_to_reopening(forgotten: Flags) -> Ints:
    """For each step of a window, how far off the next one is that was not forgotten."""
    steps = np.arange(forgotten.shape[1])
    kept = np.where(forgotten, steps[-1], steps)
    return np.minimum.accumulate(kept[:, ::-1], axis=1)[:, ::-1] - steps


def _count_by_phase(flags: Flags, season: int) -> Ints:
    """For each step, how many `flags` of its row lie at the same phase."""
    count, length = flags.shape
    cycles = np.pad(flags, [(0, 0), (0, -length % season)]).reshape(count, -1, season)
    return np.asarray(cycles.sum(axis=1)[:, np.arange(length) % season])
