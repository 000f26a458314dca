"""The shape of a forecasting window, and its defaults."""

import math
from dataclasses import dataclass

import numpy as np

from gatewise.arrays import Floats

# Recurrent steps in a window. Fewer, wider steps train faster and remember more.
MOST_SEGMENTS = 14
LONGEST_DEFAULT_LOOKBACK = 2688
LONGEST_STEPWISE_LOOKBACK = 168
LONGEST_SEASON = 2000
# A lag is a season when values that far apart differ by less than this share of the worst lag's.
SEASONAL_DIP = 0.7


@dataclass(frozen=True)
class WindowLayout:
    """`lookback` steps up to the origin, `gap` steps skipped, then `horizon` steps forecast."""

    lookback: int
    horizon: int
    gap: int
    seasons: tuple[int, ...]
    segment: int

    @property
    def reach(self) -> int:
        """Steps from the origin to the last one forecast."""
        return self.gap + self.horizon

    @property
    def segments(self) -> int:
        return math.ceil(self.lookback / self.segment)

    @property
    def smoothing(self) -> tuple[int, ...]:
        """The spans over which known columns are averaged."""
        season = min(self.seasons, default=8)
        return tuple(min(max(span, 2), self.lookback) for span in (season // 6, season, 3 * season))

    @property
    def visible_seasons(self) -> tuple[int, ...]:
        return tuple(season for season in self.seasons if season <= self.lookback)


def default_lookback(
    seasons: tuple[int, ...], reach: int, length: int, stepwise: bool, driven: bool
) -> int:
    """Four of the longest season, in whole seasons, and at most half of a typical series.

    A series that is `driven` by a known measurement gets one. Older seasons had other weather,
    and mostly help the network to learn dates by heart.
    """
    wanted = max((1 if driven else 4) * max(seasons, default=0), 2 * reach, 64)
    longest = LONGEST_STEPWISE_LOOKBACK if stepwise else LONGEST_DEFAULT_LOOKBACK
    room = max(1, min(wanted, longest, length // 2))
    unit = max((season for season in seasons if season <= room), default=1)
    return room // unit * unit


def default_segment(lookback: int, seasons: tuple[int, ...]) -> int:
    """The fewest steps to a segment that keep the window short, dividing a season if possible."""
    least = math.ceil(lookback / MOST_SEGMENTS)
    period = seasons[0] if seasons else lookback
    return next((size for size in range(least, 2 * least + 1) if period % size == 0), least)


def detect_seasons(series: list[Floats]) -> tuple[int, ...]:
    """Up to two periods at which `series` repeat, the second a multiple of the first."""
    longest = min(int(np.median([len(values) for values in series])) // 2, 2 * LONGEST_SEASON)
    curves = [
        _mismatch(values, longest)
        for values in series
        if np.isfinite(values).sum() > max(longest, 8) and np.nanstd(values) > 0
    ]
    if not curves:
        return ()
    mismatch = np.mean(curves, axis=0)
    worst = np.maximum.accumulate(mismatch)
    dips = [
        lag
        for lag in range(2, longest // 2 + 1)
        if mismatch[lag] == mismatch[lag - lag // 4 - 1 : lag + lag // 4 + 2].min()
        and max(mismatch[lag], mismatch[2 * lag]) < SEASONAL_DIP * worst[lag]
    ]
    if not dips:
        return ()
    best = mismatch[dips].min()
    first = next(lag for lag in dips if mismatch[lag] < best + 0.4 * (worst[lag] - best))
    return (first, *_longer_season(mismatch[::first], first))


def _longer_season(mismatch: Floats, first: int) -> tuple[int, ...]:
    """`mismatch` is taken at the multiples of the first season."""
    for multiple in range(2, min(len(mismatch) - 1, 32)):
        neighbours = min(mismatch[multiple - 1], mismatch[multiple + 1])
        if mismatch[multiple] < 0.9 * neighbours - 0.005:
            return (multiple * first,)
    return ()


def _mismatch(values: Floats, longest: int) -> Floats:
    """The mean squared change over each lag up to `longest`, detrended, over the variance."""
    present = np.isfinite(values)
    steps = np.arange(len(values))
    trend = np.polyval(np.polyfit(steps[present], values[present], 1), steps)
    rest = np.where(present, values - trend, 0.0)
    if rest.std() < 1e-9 * np.nanstd(values):
        return np.zeros(longest + 1)
    size = 2 * len(values)
    counts, sums, squares = np.fft.rfft([present, rest, rest**2], size)
    pairs = np.fft.irfft(abs(counts) ** 2, size)
    changes = np.fft.irfft(2 * (squares * counts.conj()).real - 2 * abs(sums) ** 2, size)
    return (changes / np.maximum(pairs, 1))[: longest + 1] / rest.var()
