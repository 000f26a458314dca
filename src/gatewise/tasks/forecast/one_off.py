"""A closure that is no part of a series' year, such as a lockdown, in steps longer than a day.

A window of weeks or months holds it for years, and each year's forecast would repeat it.
"""

import numpy as np

from gatewise.arrays import Flags, Floats, Ints
from gatewise.tasks.forecast.effect_size import IDLE
from gatewise.tasks.forecast.layout import WindowLayout
from gatewise.tasks.forecast.present import quantile_present

# With more closures out of turn than this, a window shows that they are to be expected.
MOST_CLOSURES = 3


def forget_closures(window: Floats, layout: WindowLayout) -> None:
    """Make a gap of zeros that have ended, at phases at which the series has mostly run."""
    if not (layout.forgets_closures and len(rows := np.flatnonzero((window == 0).any(axis=1)))):
        return
    zero, running = window[rows] == 0, abs(window[rows]) > 0
    season = max(layout.seasons, default=1)
    odd = zero & (_count_by_phase(running, season) >= _count_by_phase(zero, season))
    closures = (np.diff(1 * odd, prepend=0) > 0).sum(axis=1, keepdims=True)
    # A stray sale ends no closure.
    sizes = np.where(running, abs(window[rows]), np.nan)
    is_busy = sizes >= IDLE * quantile_present(sizes, 0.5)[:, None]
    has_ended = is_busy[:, ::-1].cumsum(axis=1)[:, ::-1] > 0
    window[rows] = np.where(odd & has_ended & (closures <= MOST_CLOSURES), np.nan, window[rows])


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
