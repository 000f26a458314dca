"""The distribution of what is often 0: a small count, or an amount that comes now and then."""

from itertools import product

import numpy as np
from scipy.special import ndtr, ndtri
from scipy.stats import nbinom

from gatewise.arrays import Floats, Ints
from gatewise.tasks.forecast.forecasts import Forecasts
from gatewise.tasks.forecast.paths.past import PastErrors
from gatewise.tasks.forecast.paths.spread import LARGEST_SCORE, Spread

# A count's variance is its mean, plus a multiple of that, plus a multiple of its square.
CLUMPING, DOUBT = (0.0, *np.geomspace(0.1, 30, 9)), (0.01, 0.1, 0.3, 1.0, 3.0)
COUNTS_FITTED, MEANS_TABLED, SCORES_TABLED = 10_000, 192, 281
# A series' pack size is read from its latest steps, if they hold enough values above 0.
STEPS_FOR_A_PACK, FEWEST_FOR_A_PACK = 256, 6
# Where more packs than this come at a time, they are an amount and no longer a count.
MOST_PACKS_COUNTED = 10
# Amounts are measured in units of their expected size. A few exponential ones stand beside them.
AMOUNT_SHARES, LARGEST_AMOUNT = (np.arange(500) + 0.5) / 500, 30
ASSUMED_AMOUNTS = -np.log((np.arange(5) + 0.5) / 5)
ASSUMED_CHANCE, TINY = 0.3, 1e-12


def sparse_spread(forecasts: Forecasts, past: PastErrors) -> Spread:
    """Either way, the mean is the forecast."""
    packs = _pack_sizes(forecasts)
    past_packs = (packs if past.latest is forecasts else _pack_sizes(past.latest))[:, None]
    if packs.all() and past_packs.all():
        counts = (past.actual / past_packs)[past.actual > 0]
        if (usual := float(np.median(counts)) if len(counts) else 1.0) <= MOST_PACKS_COUNTED:
            return NegativeBinomial(forecasts, past, packs, past_packs, usual)
    return OccasionalAmounts(forecasts, past, packs)


def _pack_sizes(forecasts: Forecasts) -> Floats:
    """For each origin, the whole number that its values are multiples of, or 0 if there is none."""
    panel, targets = forecasts.panel, forecasts.origins.targets
    steps = min(STEPS_FOR_A_PACK, int(panel.grid.lengths.max()))
    values = np.nan_to_num(panel.look_back(panel.actual, forecasts.origins, steps))
    whole = ((values == values.round()) & (values < 2**53)).all(axis=1)
    own = np.gcd.reduce((values * whole[:, None]).astype(np.int64), axis=1)
    common = np.zeros(len(panel.grid.targets), np.int64)
    np.gcd.at(common, targets, own)
    sure = np.count_nonzero(values, axis=1) >= FEWEST_FOR_A_PACK
    return np.where(whole, np.where(sure, own, common[targets]).clip(1), 0.0)


class OccasionalAmounts(Spread):
    """Nothing, or else an amount whose expected size is a power of the forecast.

    The power is 0 if a higher forecast means more frequent amounts, and 1 if it means larger ones.
    """

    def __init__(self, forecasts: Forecasts, past: PastErrors, packs: Floats) -> None:
        self._means, self._packs = forecasts.values[..., 0], packs
        came = (past.actual > 0) & (past.forecast > 0)
        means, amounts = past.forecast[came], past.actual[came]
        self._power, self._scale = 1.0, 1 / ASSUMED_CHANCE
        if came.any():
            x, y = (np.log(each) - np.log(each).mean() for each in (means, amounts))
            self._power = float(np.clip((x @ y + 1) / (x @ x + 1), 0, 1))
            self._scale = amounts.sum() / (means**self._power).sum()
        relative = (amounts / self._size_and_chance(means)[0]).clip(max=LARGEST_AMOUNT)
        table = np.quantile(np.append(relative, ASSUMED_AMOUNTS), AMOUNT_SHARES)
        self._table = table / table.mean()

    def at(self, scores: Floats, which: Ints) -> Floats:
        size, chance = self._size_and_chance(self._means[which])
        shares, packs = 1 - ndtr(-scores) / chance, self._packs[which, None]
        amounts = size * np.interp(shares, AMOUNT_SHARES, self._table)
        packed = packs * (amounts / packs.clip(1)).round().clip(1)
        return np.where(shares > 0, np.where(packs > 0, packed, amounts), 0.0)

    def scores_of(self, past: PastErrors) -> Floats:
        size, chance = self._size_and_chance(past.forecast)
        above = chance * (1 - np.interp(past.actual / size, self._table, AMOUNT_SHARES))
        scores = -ndtri(np.where(past.actual <= 0, (1 + chance) / 2, above))
        return scores.clip(-LARGEST_SCORE, LARGEST_SCORE)

    def _size_and_chance(self, means: Floats) -> tuple[Floats, Floats]:
        size = np.maximum(self._scale * means.clip(TINY) ** self._power, means)
        return size, np.where(means > 0, means / size, TINY)


class NegativeBinomial(Spread):
    """Whole packs, of which `usual` come at a time. Past errors give the variance."""

    def __init__(
        self,
        forecasts: Forecasts,
        past: PastErrors,
        packs: Floats,
        past_packs: Floats,
        usual: float,
    ) -> None:
        self._packs, self._past_packs, self._usual = packs[:, None], past_packs, usual
        self._dispersion = self._likeliest(*self._in_packs(past))
        means = np.maximum(forecasts.values[..., 0] / self._packs, 1e-3)
        tabled = np.geomspace(means.min(), means.max(), MEANS_TABLED)
        steps = np.interp(np.log(means), np.log(tabled), np.arange(MEANS_TABLED)).round()
        used, rows = np.unique(steps.astype(np.intp), return_inverse=True)
        shares = ndtr(np.linspace(-LARGEST_SCORE, LARGEST_SCORE, SCORES_TABLED))
        self._rows = rows.reshape(means.shape)
        self._table = nbinom.ppf(shares, *self._parameters(tabled[used, None], self._dispersion))

    def at(self, scores: Floats, which: Ints) -> Floats:
        places = (scores / LARGEST_SCORE + 1) * (SCORES_TABLED - 1) / 2
        columns = places.round().clip(0, SCORES_TABLED - 1).astype(int)
        return self._packs[which] * self._table[self._rows[which], columns]

    def scores_of(self, past: PastErrors) -> Floats:
        counts, means = self._in_packs(past)
        shape = self._parameters(means, self._dispersion)
        middle = nbinom.cdf(counts, *shape) - nbinom.pmf(counts, *shape) / 2
        return ndtri(middle).clip(-LARGEST_SCORE, LARGEST_SCORE)

    def _in_packs(self, past: PastErrors) -> tuple[Floats, Floats]:
        packs = self._past_packs
        return np.round(past.actual / packs), np.maximum(past.forecast / packs, 1e-3)

    def _likeliest(self, counts: Floats, means: Floats) -> tuple[float, ...]:
        known = np.flatnonzero(counts >= 0)
        if not len(known):
            return 1.0, 0.3
        known = known[:: -(-len(known) // COUNTS_FITTED)]
        counts, means = counts.ravel()[known], means.ravel()[known]

        def likelihood(dispersion: tuple[float, ...]) -> float:
            return nbinom.logpmf(counts, *self._parameters(means, dispersion)).sum()

        return max(product(CLUMPING, DOUBT), key=likelihood)

    def _parameters(self, means: Floats, dispersion: tuple[float, ...]) -> tuple[Floats, Floats]:
        clumping, doubt = dispersion
        excess = clumping * self._usual + doubt * means
        return means / excess, 1 / (1 + excess)
