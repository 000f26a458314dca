"""Bad readings and leaps of level at the end of a window, where they matter most."""

import numpy as np

from gatewise.arrays import Flags, Floats, Ints
from gatewise.tasks.forecast.layout import WindowLayout
from gatewise.tasks.forecast.present import mean_present, quantile_present
from gatewise.tasks.forecast.references import RECENT_VALUES

FEWEST_VALUES = 16
# A reading is bad when its unexplained jump is this many times this quantile of the window's.
TIMES_THE_USUAL, USUAL_QUANTILE = 4.0, 0.95
READINGS_BEFORE = 5


def mend(window: Floats, effect: Floats | None, layout: WindowLayout) -> Flags:
    """Replace bad readings in `window`, and flag them as (windows, RECENT_VALUES).

    A jump is no surprise if it also came a season ago, or if `effect`, that of the known columns,
    jumps too. A run of more than `layout.longest_glitch` readings is a new level, and stays.
    """
    flags = np.zeros((len(window), RECENT_VALUES), bool)
    if not layout.longest_glitch or window.shape[1] < FEWEST_VALUES + RECENT_VALUES:
        return flags
    earlier = window[:, :-RECENT_VALUES]
    deviation = _deviation(earlier) + 1e-9 * abs(window[:, -RECENT_VALUES - 1])
    jumped = (abs(np.diff(window[:, -RECENT_VALUES - 1 :])) > deviation[:, None]).any(axis=1)
    rows = np.flatnonzero(jumped & (np.isfinite(earlier).sum(axis=1) >= FEWEST_VALUES))
    if not len(rows):
        return flags

    values, changes = window[rows], np.diff(window[rows])
    expected = [np.zeros_like(changes)]
    expected += [] if effect is None else [np.diff(effect[rows])]
    expected += [_delayed(changes, season) for season in reversed(layout.visible_seasons)]
    surprises = np.fmin.reduce(abs(changes - np.stack(expected)))[:, :-RECENT_VALUES]
    limit = TIMES_THE_USUAL * quantile_present(surprises, USUAL_QUANTILE)
    limit = np.maximum(limit, deviation[rows])
    level = quantile_present(earlier[rows, -READINGS_BEFORE:], 0.5)
    for step in range(-RECENT_VALUES, 0):
        before, now = values[:, step - 1], values[:, step]
        guesses = [each[:, step] for each in expected]
        bad = np.fmin.reduce(abs(now - before - np.stack(guesses))) > limit
        # The jump back from an earlier bad reading is as large, and is no fault.
        bad &= abs(now - level) > abs(before - level)
        now[bad] = (before + np.where(abs(guesses[-1]) < limit, guesses[-1], 0))[bad]
        flags[rows, step] = bad
    if layout.longest_glitch < RECENT_VALUES:
        flags[flags[:, -layout.longest_glitch - 1 :].all(axis=1)] = False
    mended = flags[rows].any(axis=1)
    window[rows[mended]] = values[mended]
    return flags


def level_leap(window: Floats, effect: Floats | None, layout: WindowLayout) -> Floats:
    """(windows,): how far the level has leapt within the shortest season, or 0.

    It has leapt if more readings than can be bad ones are all out of line with each season.
    """
    seasons, run, leaps = layout.visible_seasons, layout.longest_glitch + 1, np.zeros(len(window))
    if not seasons or not layout.longest_glitch:
        return leaps

    def surprises(rows: Ints | slice, last: int) -> Floats:
        forms = [window[rows, -last:]]
        forms += [] if effect is None else [forms[0] - effect[rows, -last:]]
        return np.fmin.reduce([abs(x - _delayed(x, season)) for x in forms for season in seasons])

    latest = surprises(slice(None), max(seasons) + run)[:, -run:].min(axis=1)
    rows = np.flatnonzero(latest > _deviation(window[:, : -seasons[0]]))
    if len(rows):
        earlier = surprises(rows, window.shape[1])[:, : -seasons[0]]
        leapt = latest[rows] > TIMES_THE_USUAL * quantile_present(earlier, USUAL_QUANTILE)
        leaps[rows] = latest[rows] * (leapt & (np.isfinite(earlier).sum(axis=1) >= FEWEST_VALUES))
    return leaps


def _deviation(values: Floats) -> Floats:
    return np.sqrt(mean_present((values - mean_present(values, 1)[:, None]) ** 2, 1))


def _delayed(values: Floats, steps: int) -> Floats:
    return np.pad(values, [(0, 0), (steps, 0)], constant_values=np.nan)[:, : values.shape[1]]
