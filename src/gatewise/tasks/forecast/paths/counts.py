"""The distribution of a sparse count."""

from itertools import product
from typing import Any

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


class NegativeBinomial(Spread):
    """Whole multiples of a unit, whose mean is the forecast. Past errors give the variance."""

    def __init__(self, forecasts: Forecasts, past: PastErrors) -> None:
        seen = past.actual[past.actual > 0]
        whole = (seen == seen.round()).all() and (seen < 2**53).all()
        self._unit = float((np.gcd.reduce(seen.astype(np.int64)) or 1) if whole else seen.min())
        self._usual = float(np.median(seen)) / self._unit if len(seen) else 1.0
        self._dispersion = self._likeliest(past)
        means = np.maximum(forecasts.values[..., 0] / self._unit, 1e-3)
        tabled = np.geomspace(means.min(), means.max(), MEANS_TABLED)
        steps = np.interp(np.log(means), np.log(tabled), np.arange(MEANS_TABLED)).round()
        used, rows = np.unique(steps.astype(np.intp), return_inverse=True)
        shares = ndtr(np.linspace(-LARGEST_SCORE, LARGEST_SCORE, SCORES_TABLED))
        self._rows = rows.reshape(means.shape)
        self._table = self._unit * nbinom.ppf(shares, *self._parameters(tabled[used, None]))

    def at(self, scores: Floats, which: Ints) -> Floats:
        places = (scores / LARGEST_SCORE + 1) * (SCORES_TABLED - 1) / 2
        return self._table[self._rows[which], places.round().clip(0, SCORES_TABLED - 1).astype(int)]

    def scores_of(self, past: PastErrors) -> Floats:
        counts, shape = np.round(past.actual / self._unit), self._shape_of(past.forecast)
        middle = nbinom.cdf(counts, *shape) - nbinom.pmf(counts, *shape) / 2
        return ndtri(middle).clip(-LARGEST_SCORE, LARGEST_SCORE)

    def _likeliest(self, past: PastErrors) -> tuple[float, ...]:
        known = np.flatnonzero(past.actual >= 0)
        if not len(known):
            return 1.0, 0.3
        known = known[:: -(-len(known) // COUNTS_FITTED)]
        counts, forecast = np.round(past.actual.ravel()[known] / self._unit), past.forecast.ravel()

        def likelihood(dispersion: tuple[float, ...]) -> float:
            return nbinom.logpmf(counts, *self._shape_of(forecast[known], dispersion)).sum()

        return max(product(CLUMPING, DOUBT), key=likelihood)

    def _shape_of(self, forecast: Floats, dispersion: Any = None) -> tuple[Floats, Floats]:
        return self._parameters(np.maximum(forecast / self._unit, 1e-3), dispersion)

    def _parameters(self, means: Floats, dispersion: Any = None) -> tuple[Floats, Floats]:
        clumping, doubt = dispersion or self._dispersion
        excess = clumping * self._usual + doubt * means
        return means / excess, 1 / (1 + excess)
