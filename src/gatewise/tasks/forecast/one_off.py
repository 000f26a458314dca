"""A closure that is no part of a series' year, such as a lockdown, in steps longer than a day.

A window of weeks or months holds it for years, and each year's forecast would repeat it.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gatewise.arrays import Flags, Floats, Ints
from gatewise.tasks.forecast.present import quantile_present, runs_holding

# With more closures out of turn than this, a window shows that they are to be expected.
MOST_CLOSURES = 3
# A step is shut below the first of these shares of its usual size, and back at the second.
SHUT_SHARE, BACK_SHARE = 0.2, 0.5
# What is usual is this quantile, which is the higher of two years.
USUAL_QUANTILE = 0.6
# Refunds may take sales this share of their peak below 0. Any other series is shut only at 0.
REFUNDS = 0.05


def one_off_closures(window: Floats, season: int) -> Flags:
    """The steps of closures that have ended, at phases at which the series has mostly run."""
    found, sizes = np.zeros(window.shape, bool), abs(window)
    lowest, highest = np.fmin.reduce(sizes, axis=1), np.fmax.reduce(sizes, axis=1)
    if not len(rows := np.flatnonzero(lowest < SHUT_SHARE * highest)):
        return found
    window, sizes = window[rows], sizes[rows]
    usual = _usual_by_phase(sizes, season)
    is_amount = np.fmin.reduce(window, axis=1) >= -REFUNDS * highest[rows]
    shut = (sizes == 0) | (is_amount[:, None] & (sizes < SHUT_SHARE * usual))
    running = np.isfinite(sizes) & ~shut
    odd = shut & (_count_by_phase(running, season) >= _count_by_phase(shut, season))
    # What came in both of the last two years may be a new habit.
    odd &= _count_by_phase(shut & (np.arange(window.shape[1])[::-1] < 2 * season), season) < 2
    # Steps that adjoin a yearly closure show that its dates move. Those before a launch, or more
    # than a year of them at the window's start, may be no closure at all.
    leading = shut & (running.cumsum(axis=1) == 0)
    is_launch = np.isnan(window[:, :1]) | (leading.sum(axis=1, keepdims=True) >= season)
    odd &= ~runs_holding(shut, ~odd) & ~(leading & is_launch)
    closures = (np.diff(1 * odd, prepend=0) > 0).sum(axis=1, keepdims=True)
    has_ended = (running & (sizes >= BACK_SHARE * usual))[:, ::-1].cumsum(axis=1)[:, ::-1] > 0
    found[rows] = odd & has_ended & (closures <= MOST_CLOSURES)
    return found


def steps_to_reopening(forgotten: Flags) -> Ints:
    """For each step of a window, how far off the next one is that was not forgotten."""
    steps = np.arange(forgotten.shape[1])
    kept = np.where(forgotten, steps[-1], steps)
    return np.minimum.accumulate(kept[:, ::-1], axis=1)[:, ::-1] - steps


def _usual_by_phase(values: Floats, season: int) -> Floats:
    by_phase = _cycles(values, season, np.nan).swapaxes(1, 2).reshape(len(values) * season, -1)
    usual = quantile_present(by_phase, USUAL_QUANTILE).reshape(-1, season)
    return usual[:, np.arange(values.shape[1]) % season]


def _count_by_phase(flags: Flags, season: int) -> Ints:
    """For each step, how many `flags` of its row lie at the same phase."""
    return np.asarray(_cycles(flags, season, 0).sum(axis=1)[:, np.arange(flags.shape[1]) % season])


def _cycles(values: NDArray[Any], season: int, padding: float) -> NDArray[Any]:
    padded = np.pad(values, [(0, 0), (0, -values.shape[1] % season)], constant_values=padding)
    return padded.reshape(len(values), -1, season)
