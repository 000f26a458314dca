"""How large the known columns' effect is for a series that the model has not learned.

The direct path gives effects in units of a series' usual deviation, and a new series has none. It
is guessed from the window and two peaks of its history, which is all that a stream keeps.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gatewise.arrays import Flags, Floats, Ints
from gatewise.tasks.forecast.direct import GUESS_ERROR, TINY
from gatewise.tasks.forecast.layout import WindowLayout
from gatewise.tasks.forecast.present import centred, mean_present, quantile_present

# A window shows its own deviation once it has so many values, and a season.
FEWEST_VALUES = 8
# A guess is at most this many times that deviation, and a fit at most as many times the guess.
LARGEST_FACTOR = 3.0
# This share of a window at each end may be bad readings, which must not swell the guess.
STRAY = 0.05
# A step is idle where the known columns leave less than this share of a usual level.
IDLE = 0.25
# Where they leave less than this one, a series' level says nothing of its size.
SHUT = 0.05
# A window says little of a level that is so many times its own.
FAR = 2.0
# An opening is believed up to this many times the series' peak.
LARGEST_OPENING = 2.0


@dataclass(frozen=True)
class EffectSize:
    """For each target: the learned series' typical deviation, and its share of their level.

    That share is 0 where the level says nothing of the size, as for temperatures. For a `log` it
    tells only of idle steps, as other effects do not grow with the level.
    """

    deviation: Floats
    share: Floats
    log: bool

    @classmethod
    def of(cls, window_std: Floats, centre: Floats, signed: Flags, log: bool) -> Self:
        deviations = np.where(window_std > 0, window_std, np.nan)
        shares = deviations / np.where(~signed & (centre > 0), centre, np.nan)
        return cls(quantile_present(deviations.T, 0.5), quantile_present(shares.T, 0.5), log)

    def units(
        self,
        levels: Floats,
        effect: Floats,
        centre: Floats,
        peaks: Floats,
        targets: Ints,
        layout: WindowLayout,
    ) -> Floats:
        """(windows,): what an effect of 1 adds. `centre` is the level of a window with no value.

        `effect` goes on past the window. `peaks` is (2, windows): the series' own, and `usual`'s.
        """
        behind, usual = effect[:, : levels.shape[1]], self.usual(effect, targets)
        size = self._by_deviation(levels, behind, centre, targets, layout)
        is_far = usual.max(axis=1) > FAR * usual[:, : levels.shape[1]].max(axis=1)
        is_amount = quantile_present(levels, STRAY) >= 0
        rows = np.flatnonzero(((usual < IDLE).any(axis=1) | is_far) & is_amount)
        levels, (peak, usual_peak) = levels[rows], peaks[:, rows]
        peak = np.log1p(peak) if self.log else peak
        level, is_shown = _usual_level(levels, usual[rows], centre[rows], peak, usual_peak)
        guess = self.share[targets[rows]] * level
        # While it rests, a series shows no effect at all.
        borne_out = _borne_out(guess, levels, behind[rows], layout).clip(0, guess)
        size[rows] = np.select([np.isnan(guess), is_shown], [size[rows], borne_out], guess)
        return size

    def usual(self, effect: Floats, targets: Ints) -> Floats:
        """The share of its usual level that each step of `effect` leaves a series."""
        return 1 + self.share[targets, None] * effect

    def _by_deviation(
        self, levels: Floats, effect: Floats, centre: Floats, targets: Ints, layout: WindowLayout
    ) -> Floats:
        count = np.isfinite(levels).sum(axis=1)
        low, high = (quantile_present(levels, end)[:, None] for end in (STRAY, 1 - STRAY))
        reach = np.where(high > low, high - low, np.inf)
        sound = levels.clip(low - reach, high + reach)
        level = np.where(count > 0, mean_present(sound, 1), centre)
        own = np.sqrt(mean_present((sound - level[:, None]) ** 2, 1))
        shown = count >= max(FEWEST_VALUES, min(layout.visible_seasons, default=0))
        # A window with no promotion varies less than is usual, so the level is the better guide.
        by_level = self.share[targets] * level
        guess = np.where(
            (by_level > 0) & (low[:, 0] >= 0) & (not self.log),
            np.where(shown, np.minimum(by_level, LARGEST_FACTOR * own), by_level),
            np.where(shown, own, self.deviation[targets]),
        )
        return _borne_out(guess, levels, effect, layout).clip(0, LARGEST_FACTOR * guess)


def _usual_level(
    levels: Floats, usual: Floats, centre: Floats, peak: Floats, usual_peak: Floats
) -> tuple[Floats, Flags]:
    """(windows,): what `usual` is a share of, and whether the window's running steps show that.

    The mean and the deviation of such a window tell mostly how much of it was idle. It is NaN for
    a series that runs where the others are shut.
    """
    usual, shown = usual[:, : levels.shape[1]], np.isfinite(levels)
    idle, running = shown & (usual < IDLE), shown & (usual >= IDLE)
    has_run = (usual_peak >= IDLE) & (peak > 0)
    likely = peak[:, None] * (usual / usual_peak.clip(IDLE)[:, None]).clip(1)
    levels = np.minimum(levels, np.where(has_run[:, None], LARGEST_OPENING * likely, np.inf))
    (low, usual_low), (high, usual_high), (mean, usual_mean) = (
        [mean_present(np.where(steps, x, np.nan), 1) for x in (levels, usual)]
        for steps in (idle, running, shown)
    )
    within, before = usual_high - usual_low, usual_peak - usual_mean
    # The wider contrast tells more, but a peak is only one reading.
    by_peak = has_run & (before >= np.maximum(IDLE, FAR * within))
    is_shown, has_base = (high > 0) & (within >= IDLE) & ~by_peak, quantile_present(levels, 0.5) > 0
    choices = [
        (by_peak, (peak - mean).clip(0) / before.clip(IDLE)),
        (is_shown, (high - low).clip(0) / within.clip(IDLE)),
        (has_base & (usual_mean >= SHUT), mean / usual_mean.clip(SHUT)),
        (~has_base, centre.clip(0)),
    ]
    return np.select([when for when, _ in choices], [x for _, x in choices], np.nan), is_shown


def _borne_out(guess: Floats, levels: Floats, effect: Floats, layout: WindowLayout) -> Floats:
    """`guess`, moved towards the slope of the changes over a season, as far as that is clear."""
    lag = layout.change_lag
    changes = [each[:, lag:] - each[:, :-lag] for each in (levels, effect)]
    present = np.isfinite(changes[0])
    spare = present.sum(axis=1) - 2
    y, x = (centred(each, present) for each in changes)
    xx, xy, yy = ((a * b).sum(axis=1) for a, b in ((x, x), (x, y), (y, y)))
    # Each value is in two changes.
    noise = 2 * (yy - xy**2 / (xx + TINY)).clip(0) / spare.clip(1)
    doubt = (GUESS_ERROR * guess) ** 2 * (spare >= FEWEST_VALUES)
    return guess + doubt * (xy - guess * xx) / (doubt * xx + noise + TINY)
