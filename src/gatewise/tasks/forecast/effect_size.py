"""How large the known columns' effect is for a series that the model has not learned.

The direct path gives effects in units of a series' usual deviation, and a new series has none. It
is guessed from the window alone, which is all that a stream keeps.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gatewise.arrays import Flags, Floats, Ints
from gatewise.tasks.forecast.direct import GUESS_ERROR, TINY
from gatewise.tasks.forecast.layout import WindowLayout
from gatewise.tasks.forecast.present import centred, mean_present, only_zeros, quantile_present

# A window shows its own deviation once it has so many values, and a season.
FEWEST_VALUES = 8
# A guess is at most this many times that deviation, and a fit at most as many times the guess.
LARGEST_FACTOR = 3.0
# This share of a window at each end may be bad readings, which must not swell the guess.
STRAY = 0.05
# Known columns open a series if they add this share of a usual level, which few promotions do.
OPENING = 0.75


@dataclass(frozen=True)
class EffectSize:
    """For each target: the learned series' typical deviation, and its share of their level.

    That share is 0 where the level says nothing of the size, as for temperatures or logs.
    """

    deviation: Floats
    share: Floats

    @classmethod
    def of(cls, window_std: Floats, centre: Floats, has_level: Flags) -> Self:
        deviations = np.where(window_std > 0, window_std, np.nan)
        shares = deviations / np.where(has_level & (centre > 0), centre, np.nan)
        return cls(quantile_present(deviations.T, 0.5), quantile_present(shares.T, 0.5))

    def units(
        self, levels: Floats, effect: Floats, centre: Floats, targets: Ints, layout: WindowLayout
    ) -> Floats:
        """(windows,): what an effect of 1 adds. `centre` is the level of a window with no value.

        `effect` goes on past the window.
        """
        behind = effect[:, : levels.shape[1]]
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
            (by_level > 0) & (low[:, 0] >= 0),
            np.where(shown, np.minimum(by_level, LARGEST_FACTOR * own), by_level),
            np.where(shown, own, self.deviation[targets]),
        )
        size = _borne_out(guess, levels, behind, layout).clip(0, LARGEST_FACTOR * guess)
        # Zeros before an opening show no size, so it is that of a new item.
        opens = self.share[targets] * (effect.max(axis=1) - behind.max(axis=1)) > OPENING
        return np.where(opens & only_zeros(levels), self.share[targets] * centre.clip(0), size)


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
