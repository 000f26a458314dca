"""The distribution of what is often 0: a small count, or an amount that comes now and then."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.special import ndtr, ndtri
from scipy.stats import nbinom

from gatewise.arrays import Flags, Floats, Ints
from gatewise.tasks.forecast.forecasts import Forecasts
from gatewise.tasks.forecast.paths.past import PastErrors
from gatewise.tasks.forecast.paths.spread import LARGEST_SCORE, Spread, about_the_mean

# A count's variance is its mean, plus a multiple of that, plus a multiple of its square.
CLUMPING, DOUBT = (0.0, *np.geomspace(0.1, 30, 9)), (0.01, 0.1, 0.3, 1.0, 3.0)
COUNTS_FITTED, MEANS_TABLED, SCORES_TABLED, VARIANCE_STEP = 10_000, 192, 281, 0.3
# A series' pack size is read from its latest steps, if they hold enough values above 0.
STEPS_FOR_A_PACK, FEWEST_FOR_A_PACK = 256, 6
# Where more packs than this come at a time, they are an amount and no longer a count.
MOST_PACKS_COUNTED = 10
# Beside sparse series may stand steady ones, which are 0 on at most this share of enough steps.
# Those are counted whatever their size, if need be in this many parts of their mean.
SELDOM_ZERO, FEWEST_TO_BE_STEADY, PARTS_OF_A_MEAN = 0.02, 20, 10_000
# Amounts are measured in units of their expected size. A few exponential ones stand beside them.
AMOUNT_SHARES, LARGEST_AMOUNT = (np.arange(500) + 0.5) / 500, 30
ASSUMED_AMOUNTS = -np.log((np.arange(5) + 0.5) / 5)
ASSUMED_CHANCE, TINY = 0.3, 1e-12
# A series' own amounts, and its own variance, have an equal say with those of all series once it
# has had this many values above 0.
VALUES_FOR_A_SIZE, VALUES_FOR_A_VARIANCE = 1, 10


def sparse_spread(forecasts: Forecasts, past: PastErrors) -> Spread:
    """Each series is a count or an occasional amount. Either way, the mean is the forecast."""
    packs, counted = _pack_sizes(forecasts)
    past_packs, past_counted = (
        (packs, counted) if past.latest is forecasts else _pack_sizes(past.latest)
    )
    if not (counted.any() or past_counted.any()):
        return OccasionalAmounts(forecasts, past, packs)
    units, past_units = (np.where(each > 0, each, 1.0) for each in (packs, past_packs))
    counts = NegativeBinomial(forecasts, past.only(past_counted), units, past_units)
    if counted.all() and past_counted.all():
        return counts
    amounts = OccasionalAmounts(forecasts, past.only(~past_counted), packs)
    return Either(counts, amounts, counted, past_counted)


def _pack_sizes(forecasts: Forecasts) -> tuple[Floats, Flags]:
    """(origins, 1): what each one's values are multiples of, or 0; and whether to count those."""
    panel, targets = forecasts.panel, forecasts.origins.targets
    steps = min(STEPS_FOR_A_PACK, int(panel.grid.lengths.max()))
    values = panel.look_back(panel.actual, forecasts.origins, steps)
    present, values = np.isfinite(values).sum(axis=1), np.nan_to_num(values)
    whole = ((values == values.round()) & (values < 2**53)).all(axis=1)
    own = np.gcd.reduce((values * whole[:, None]).astype(np.int64), axis=1)
    common = np.zeros(len(panel.grid.targets), np.int64)
    np.gcd.at(common, targets, own)
    came = np.count_nonzero(values, axis=1)
    packs = np.where(came >= FEWEST_FOR_A_PACK, own, common[targets]).clip(1)
    usual = abs(values).sum(axis=1) / came.clip(1)
    steady = (came >= FEWEST_TO_BE_STEADY) & (came >= (1 - SELDOM_ZERO) * present)
    counted = steady | whole & (usual <= MOST_PACKS_COUNTED * packs)
    return np.where(whole, packs, steady * usual / PARTS_OF_A_MEAN)[:, None], counted[:, None]


@dataclass(frozen=True)
class Either(Spread):
    """The `first` spread for the origins that are `chosen`, and the `second` for the others."""

    first: Spread
    second: Spread
    chosen: Flags
    past_chosen: Flags

    def at(self, scores: Floats, which: Ints) -> Floats:
        values, chosen = np.empty(scores.shape), self.chosen[which, 0]
        for spread, own in ((self.first, chosen), (self.second, ~chosen)):
            values[:, own] = spread.at(scores[:, own], which[own])
        return values

    def scores_of(self, past: PastErrors) -> Floats:
        first, second = past.only(self.past_chosen), past.only(~self.past_chosen)
        return np.where(
            self.past_chosen, self.first.scores_of(first), self.second.scores_of(second)
        )


def _own_factors(
    forecasts: Forecasts, past: PastErrors, found: Floats, expected: Floats, equal_say: int
) -> tuple[Floats, Floats]:
    """How far each series' `found` has been from the `expected`, as far as its values can tell.

    Those are like `past.actual`. The results are (origins, 1), for `forecasts` and for `past`.
    """
    grid, known = forecasts.panel.grid, np.isfinite(found + expected)
    now, then = (
        each.series * len(grid.targets) + each.origins.targets for each in (forecasts, past.latest)
    )
    size = grid.n_series * len(grid.targets)
    own, pooled, values = (
        np.bincount(then, np.sum(each, (0, 2), where=known), size)
        for each in (found, expected, past.actual > 0)
    )
    say = past.novelty * values / (past.novelty * values + equal_say)
    factors = ((own + TINY) / (pooled + TINY)) ** say
    return factors[now, None], factors[then, None]


class OccasionalAmounts(Spread):
    """Nothing, or else an amount whose expected size is a power of the forecast.

    The power is 0 if a higher forecast means more frequent amounts, and 1 if it means larger ones.
    Each series' sizes have a factor of their own.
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
        pooled = np.where(came, self._size_and_chance(past.forecast, 1.0)[0], np.nan)
        self._own, self._past_own = _own_factors(
            forecasts, past, past.actual, pooled, VALUES_FOR_A_SIZE
        )
        sizes = self._size_and_chance(past.forecast, self._past_own)[0]
        relative = (amounts / sizes[came]).clip(max=LARGEST_AMOUNT)
        table = np.quantile(np.append(relative, ASSUMED_AMOUNTS), AMOUNT_SHARES)
        self._table = table / table.mean()

    def at(self, scores: Floats, which: Ints) -> Floats:
        size, chance = self._size_and_chance(self._means[which], self._own[which])
        shares, packs = 1 - ndtr(-scores) / chance, self._packs[which]
        amounts = size * np.interp(shares, AMOUNT_SHARES, self._table)
        packed = packs * (amounts / packs.clip(1)).round().clip(1)
        return np.where(shares > 0, np.where(packs > 0, packed, amounts), 0.0)

    def scores_of(self, past: PastErrors) -> Floats:
        size, chance = self._size_and_chance(past.forecast, self._past_own)
        above = chance * (1 - np.interp(past.actual / size, self._table, AMOUNT_SHARES))
        scores = -ndtri(np.where(past.actual <= 0, (1 + chance) / 2, above))
        return about_the_mean(scores.clip(-LARGEST_SCORE, LARGEST_SCORE), past)

    def _size_and_chance(self, means: Floats, own: Floats | float) -> tuple[Floats, Floats]:
        size = np.maximum(own * self._scale * means.clip(TINY) ** self._power, means)
        return size, np.where(means > 0, means / size, TINY)


class NegativeBinomial(Spread):
    """Whole packs. Past errors give each series' variance."""

    def __init__(
        self, forecasts: Forecasts, past: PastErrors, packs: Floats, past_packs: Floats
    ) -> None:
        self._packs, self._past_packs = packs, past_packs
        counts, means = self._in_packs(past)
        at_a_time = np.median(counts[counts > 0]) if (counts > 0).any() else 1.0
        self._usual = min(float(at_a_time), MOST_PACKS_COUNTED)
        self._dispersion = self._likeliest(counts, means)
        variances = means * (1 + self._excess(means, self._dispersion))
        own, self._past_own = _own_factors(
            forecasts, past, (counts - means) ** 2, variances, VALUES_FOR_A_VARIANCE
        )
        means = np.maximum(forecasts.values[..., 0] / self._packs, 1e-3)
        # Quantiles are slow to find, so steps of like mean and variance share a row of a table.
        logs = np.log(means)
        step = max(np.ptp(logs) / MEANS_TABLED, TINY)
        tabled = np.exp(logs.min() + step * ((logs - logs.min()) / step).round())
        own = np.exp(VARIANCE_STEP * (np.log(own) / VARIANCE_STEP).round())
        # As one complex number, a pair sorts quickly.
        used, rows = np.unique((tabled + 1j * own).ravel(), return_inverse=True)
        shares = ndtr(np.linspace(-LARGEST_SCORE, LARGEST_SCORE, SCORES_TABLED))
        self._rows = rows.reshape(means.shape)
        self._sizes = np.where(forecasts.values[..., 0] > 0, means / tabled, 0.0)
        shape = self._parameters(used.real[:, None], used.imag[:, None], self._dispersion)
        self._table = nbinom.ppf(shares, *shape)

    def at(self, scores: Floats, which: Ints) -> Floats:
        places = (scores / LARGEST_SCORE + 1) * (SCORES_TABLED - 1) / 2
        columns = places.round().clip(0, SCORES_TABLED - 1).astype(int)
        counts = self._sizes[which] * self._table[self._rows[which], columns]
        return self._packs[which] * counts.round()

    def scores_of(self, past: PastErrors) -> Floats:
        counts, means = self._in_packs(past)
        shape = self._parameters(means, self._past_own, self._dispersion)
        middle = nbinom.cdf(counts, *shape) - nbinom.pmf(counts, *shape) / 2
        return about_the_mean(ndtri(middle).clip(-LARGEST_SCORE, LARGEST_SCORE), past)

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
            return nbinom.logpmf(counts, *self._parameters(means, 1.0, dispersion)).sum()

        return max(product(CLUMPING, DOUBT), key=likelihood)

    def _excess(self, means: Floats, dispersion: tuple[float, ...]) -> Floats:
        clumping, doubt = dispersion
        return clumping * self._usual + doubt * means

    def _parameters(
        self, means: Floats, own: Floats | float, dispersion: tuple[float, ...]
    ) -> tuple[Floats, Floats]:
        excess = np.maximum(own * (1 + self._excess(means, dispersion)) - 1, 1e-3)
        return means / excess, 1 / (1 + excess)
