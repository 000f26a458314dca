"""Simple forecasts read off a window, which the network weighs and corrects.

Their weighted sum is a skip path around the recurrent layers.
"""

import numpy as np

from gatewise.arrays import Floats, Ints
from gatewise.tasks.forecast.layout import WindowLayout
from gatewise.tasks.forecast.present import mean_present

# How many repeats of the shortest season, and of each longer one, are offered one by one.
SHORT_REPEATS, LONG_REPEATS = 7, 4
RECENT_VALUES = 3


def count_references(layout: WindowLayout) -> int:
    window, ahead = np.zeros((1, layout.lookback), np.float32), np.zeros((1, 1), np.intp)
    return int(references(window, ahead, window[:, :1], layout).shape[-1])


def references(window: Floats, ahead: Ints, zero: Floats, layout: WindowLayout) -> Floats:
    """(windows, steps ahead, references) from `window`, (windows, lookback) with NaN in its gaps.

    `ahead` counts each step from 0 on the local clock. Every reference lies at or before the
    origin, however long the horizon. `zero` is where 0 lies in each window's units, so that
    growth can be in proportion to the level.
    """
    count, length = window.shape
    age = np.where(np.isnan(window), 0, np.arange(length, dtype=np.int32))
    recent = age[:, -RECENT_VALUES:].copy()
    recent[:, 0] = age[:, : length - recent.shape[1] + 1].max(axis=1)
    latest = np.nan_to_num(np.take_along_axis(window, np.maximum.accumulate(recent, axis=1), 1))
    seasons = layout.visible_seasons
    fixed = [latest, mean_present(window[:, -(seasons[0] if seasons else 8) :], 1)[:, None]]
    fixed.append(np.tanh(zero / 10))
    moving = [_trend(window, ahead)[..., None]]
    for rank, season in enumerate(seasons):
        table, anomalies = _seasonal(window, season, LONG_REPEATS if rank else SHORT_REPEATS)
        moving.append(table[np.arange(count)[:, None], ahead % season])
        fixed.append(anomalies)
    held = np.concatenate(fixed, axis=1)[:, None]
    return np.concatenate([np.repeat(held, ahead.shape[1], axis=1), *moving], axis=-1)


def _seasonal(window: Floats, season: int, repeats: int) -> tuple[Floats, Floats]:
    """For each phase, its latest repeats and its mean; and how unusual the origin is."""
    count, length = window.shape
    cycles = window[:, length % season :].reshape(count, -1, season)
    profile = mean_present(cycles, 1)[:, None]
    cycles = np.where(np.isnan(cycles), profile, cycles)
    table = cycles[:, -repeats:]
    if cycles.shape[1] == 1:
        return table.transpose(0, 2, 1), window[:, :0]
    usual = np.concatenate([cycles[:, -2:-1], profile], axis=1)
    anomalies = cycles[:, -1:, -1] - usual[:, :, -1]
    return np.concatenate([table, profile], axis=1).transpose(0, 2, 1), anomalies


def _trend(window: Floats, ahead: Ints) -> Floats:
    """The rise of the window's least-squares line from the origin to each step."""
    length = window.shape[1]
    times = np.where(np.isnan(window), np.nan, np.arange(length, dtype=np.float32))
    times -= mean_present(times, 1)[:, None]
    # A short stretch of history says little about the slope, so its slope is shrunk.
    spread = np.maximum(mean_present(times**2, 1), length**2 / 48)
    slope = mean_present(times * window, 1) / spread
    return slope[:, None] * np.minimum(ahead + 1, 2 * length).astype(np.float32)
