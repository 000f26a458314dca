"""The shape of a forecasting window, and its defaults."""

import math
from dataclasses import dataclass

import numpy as np

from gatewise.arrays import Floats
from gatewise.tasks.forecast.regression import WindowRegression
from gatewise.tasks.forecast.smoother import Smoother

# Recurrent steps in a window. Fewer, wider steps train faster and remember more.
MOST_SEGMENTS, MOST_DECODER_STEPS = 14, 8
LONGEST_DEFAULT_LOOKBACK = 2688
LONGEST_STEPWISE_LOOKBACK = 168
LONGEST_SEASON = 2000
SMOOTHED_STEPS, LONGEST_SMOOTHED_SEASON, LONGEST_SMOOTHED_REACH = 96, 53, 400
LONGEST_REGRESSED = 672
# A shift of level or an outage is judged by this many of the longest season.
JUDGED_SEASONS = 4
FEWEST_ANALOGUES, MOST_ANALOGUES = 10, 32
# A lag is a season when values that far apart differ by less than this share of the worst lag's.
SEASONAL_DIP = 0.7
# A random walk has long waves of its own, so a long season's dip must be deeper until it has
# come this many times.
SURE_REPEATS = 18
# In a short series only these are looked for, by an F test at this level in this share of them.
COMMON_SEASONS, SIGNIFICANCE, SHARE_OF_SERIES = (4, 7, 12, 24, 52), 0.002, 0.2


@dataclass(frozen=True)
class WindowLayout:
    """`lookback` steps up to the origin, `gap` steps skipped, then `horizon` steps forecast.

    Attributes:
        most_decoder_steps: A longer reach is walked several steps at a time.
        smoother: Gives the decoder one more reference, and the size of its errors.
        regression: Gives it another, where there are known columns or there is no smoother.
        analogues: How many of the window's earlier seasons give it a third, or 0.
        longest_glitch: Up to this many odd readings at the origin are taken to be bad ones.
        recent_forecasts: How many earlier forecasts, a horizon apart, adjust the intervals.
        anchored: Whether the decoder departs from the smoother in units of the smoother's
            deviation, where that is less than the window's.
        forgets_closures: Whether a window reads a one-off closure as a gap.
    """

    lookback: int
    horizon: int
    gap: int
    seasons: tuple[int, ...]
    segment: int
    most_decoder_steps: int = 12
    smoother: Smoother | None = None
    regression: WindowRegression | None = None
    analogues: int = 0
    longest_glitch: int = 0
    recent_forecasts: int = 0
    anchored: bool = False
    forgets_closures: bool = False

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

    @property
    def change_lag(self) -> int:
        """Changes over so many steps are free of a season, if the window holds one twice."""
        return min((season for season in self.seasons if 2 * season <= self.lookback), default=1)

    @property
    def shortest_stoppage(self) -> int:
        """So many zeros in a row are more than a season's closure, or a week's."""
        return max((7, *self.seasons)) + 1

    @property
    def shift_history(self) -> int:
        """The steps that a shift of level or an outage is judged by, or 0.

        A smoother follows a shift by itself, but may have little say beside known numbers.
        """
        if not self.longest_glitch or (self.smoother and not self.regression):
            return 0
        return JUDGED_SEASONS * max(self.visible_seasons, default=0)


def default_lookback(
    seasons: tuple[int, ...], reach: int, length: int, stepwise: bool, repeats: int
) -> int:
    """`repeats` of the longest season, in whole seasons, and at most a typical series."""
    wanted = max(repeats * max(seasons, default=0), 2 * reach, SMOOTHED_STEPS)
    longest = LONGEST_STEPWISE_LOOKBACK if stepwise else LONGEST_DEFAULT_LOOKBACK
    # Two long seasons are better spent on more examples than on one whole window.
    room = max(1, min(wanted, longest, length if smoothable(seasons, reach) else length // 2))
    unit = max((season for season in seasons if season <= room), default=1)
    return room if room == length else room // unit * unit


def smoothable(seasons: tuple[int, ...], reach: int) -> bool:
    """Whether a `Smoother` can hold the seasons, and is small enough to be quick."""
    longest = max(seasons, default=1)
    return (
        len(seasons) < 2 and longest <= LONGEST_SMOOTHED_SEASON and reach <= LONGEST_SMOOTHED_REACH
    )


def default_smoother(lookback: int, seasons: tuple[int, ...], reach: int) -> Smoother | None:
    if lookback < 4 or not smoothable(seasons, reach):
        return None
    season = max(seasons, default=1)
    return Smoother.draw(min(lookback, max(SMOOTHED_STEPS, 3 * season)), season, reach)


def default_regression(lookback: int, seasons: tuple[int, ...], reach: int) -> WindowRegression:
    """It reads two of the longest season. Its cost grows with the square of that."""
    length = min(lookback, max(SMOOTHED_STEPS, 2 * max(seasons, default=0)), LONGEST_REGRESSED)
    return WindowRegression.start(length, tuple(each for each in seasons if each <= length), reach)


def default_analogues(lookback: int, seasons: tuple[int, ...], reach: int) -> int:
    """Each needs a whole season before it in the window, and the reach after it."""
    if not seasons or smoothable(seasons, reach):
        return 0
    count = lookback // seasons[0] - math.ceil(reach / seasons[0])
    return min(count, MOST_ANALOGUES) if count >= FEWEST_ANALOGUES else 0


def default_segment(lookback: int, seasons: tuple[int, ...]) -> int:
    """Steps to a segment: enough to keep the window short, and a season or a part of one."""
    least = math.ceil(lookback / MOST_SEGMENTS)
    period = seasons[0] if seasons else 1
    return next((size for size in range(2 * least, least, -1) if period % size == 0), least)


def detect_seasons(series: list[Floats]) -> tuple[int, ...]:
    """Up to two periods at which `series` repeat, the second a multiple of the first."""
    return _repeating_lags(series) or _common_season(series)


def _common_season(series: list[Floats]) -> tuple[int, ...]:
    """The season, if any, in which the change from step to step depends on the phase."""
    from scipy.special import fdtrc

    def chance(changes: Floats, season: int) -> float:
        steps = np.flatnonzero(np.isfinite(changes))
        changes, phases, spare = changes[steps], steps % season, len(steps) - season
        if spare < max(season / 2, 4) or not np.ptp(changes) > 1e-9 * abs(changes).max():
            return 1.0
        means = np.bincount(phases, changes)[phases] / np.bincount(phases)[phases]
        ratio = means.var() / max((changes - means).var(), 1e-6 * changes.var())
        return max(float(fdtrc(season - 1, spare, ratio * spare / (season - 1))), 1e-300)

    chances = np.array([[chance(np.diff(x), season) for x in series] for season in COMMON_SEASONS])
    best = int(np.log(chances).sum(axis=1).argmin())
    return (
        (COMMON_SEASONS[best],) if (chances[best] < SIGNIFICANCE).mean() >= SHARE_OF_SERIES else ()
    )


def _repeating_lags(series: list[Floats]) -> tuple[int, ...]:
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
    lags = np.arange(len(mismatch)).clip(1)
    sure = np.minimum(sum(map(len, series)) / lags / SURE_REPEATS, 1)
    deep = SEASONAL_DIP * worst * np.where(lags > max(COMMON_SEASONS), sure, 1)
    dips = [
        lag
        for lag in range(2, longest // 2 + 1)
        if mismatch[lag] == mismatch[lag - lag // 4 - 1 : lag + lag // 4 + 2].min()
        and max(mismatch[lag], mismatch[2 * lag]) < deep[lag]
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
