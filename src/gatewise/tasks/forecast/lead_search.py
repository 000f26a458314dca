"""Which past columns lead a target, by how many steps, and with what slopes.

The seasons and each one's own past are taken out of both, and what is left is cross-correlated.
"""

import math
from typing import Any

import numpy as np
import pandas as pd

from gatewise.arrays import Flags, Floats, Ints, offsets_of, ranges, run_numbers
from gatewise.tasks.forecast.layout import WindowLayout
from gatewise.tasks.forecast.leads import Lead
from gatewise.tasks.forecast.panel import Panel
from gatewise.tasks.shared.preparation import fill_forward, shift

# The search reads the latest rows, and fewer where there are many pairs of a column and a target.
FEWEST_ROWS, MOST_ROWS, MOST_STEPS, ROWS_FOR_ALL_PAIRS = 2000, 50_000, 20_000, 5_000_000
FEWEST_STEPS, FEWEST_CYCLES, MOST_LAGS = 12, 4, 12
# A lag counts from this many standard errors, if it rests on about this many matching steps.
CLEAR_LAG, FEWEST_MATCHES = 5.0, 16
# In deviations. The largest floods must not drown what the lesser ones show.
LARGEST_NEWS = 2.0
# A column's best lag needs this correlation, and these multiples of that at lag 0 and of any at
# which it trails. A cycle that both share, or a copy of the target, shows at those too.
LEAST_CORRELATION, TIMES_THE_PRESENT, TIMES_ANY_TRAILING = 0.2, 0.5, 1.5
# The deviation of a series' own size around that of all series, which is 1.
SIZE_PRIOR = 0.5
ROUNDS, MEDIAN_OF_A_NORMAL = 3, 0.6745


def find_leads(
    panel: Panel, lengths: Ints, columns: range, layout: WindowLayout, weights: Floats | None
) -> tuple[Lead, ...]:
    """Among these `columns` of the covariates, in the first `lengths` steps of each series."""
    targets = panel.level.shape[1]
    if not columns or lengths.max() < FEWEST_STEPS:
        return ()
    most = int(np.clip(ROWS_FOR_ALL_PAIRS // (targets * len(columns)), FEWEST_ROWS, MOST_ROWS))
    sample = LeadSample(panel, lengths, most, layout)
    inputs = panel.covariates[sample.rows][:, columns].astype(np.float64)
    x, x_sizes = sample.without_seasons(inputs)
    x_news = np.column_stack([sample.news(each) for each in x.T])
    leads = []
    for target, levels in enumerate(panel.level[sample.rows].T):
        scored = np.isfinite(levels) & (True if weights is None else weights[sample.rows] > 0)
        y, y_sizes = (part[:, 0] for part in sample.without_seasons(levels[:, None]))
        found = _clear_lags(x_news, sample.news(y) * scored, sample.longest_lead)
        if not found:
            continue
        terms = [sample.lagged(x[:, place], lags) for place, lags in found.items()]
        slopes, gains = sample.regress(np.hstack(terms), y, scored)
        parts = np.split(slopes, np.cumsum([len(lags) for lags in found.values()]))
        for (place, lags), part in zip(found.items(), parts, strict=False):
            sizes = np.zeros(len(lengths) + 1)
            unit = np.where(x_sizes[:, place] > 0, x_sizes[:, place], np.inf)
            sizes[sample.chosen + 1] = gains * y_sizes / unit
            own = sample.autoregression(sample.standardised(inputs[:, [place]])[0][:, 0])
            fitted: list[Any] = [lags, part, sizes, sample.own_lags, own]
            leads.append(Lead(target, columns[place], *(tuple(each.tolist()) for each in fitted)))
    return tuple(leads)


class LeadSample:
    """The last training steps of some `chosen` series, about `most` rows laid end to end."""

    def __init__(self, panel: Panel, lengths: Ints, most: int, layout: WindowLayout) -> None:
        kept, usable = np.minimum(lengths, min(most, MOST_STEPS)), lengths >= FEWEST_STEPS
        self.chosen = np.flatnonzero(usable)[:: math.ceil(kept[usable].sum() / most)]
        ends, kept = (panel.grid.offsets[:-1] + lengths)[self.chosen], kept[self.chosen]
        self.rows, self.series = ranges(ends - kept, kept), run_numbers(kept)
        self.starts = offsets_of(kept)[:-1]
        longest_cycle = int(np.median(kept[self.series])) // FEWEST_CYCLES
        seasons = [season for season in layout.seasons if season <= longest_cycle]
        self.phases = ranges(0, kept) % max(seasons, default=1)
        self.longest_lead = min(layout.lookback, longest_cycle)
        lags = np.unique(np.outer([1, *seasons], [1, 2, 3])[..., None] + np.arange(2))
        self.own_lags = lags[lags <= self.longest_lead]

    def standardised(self, values: Floats) -> tuple[Floats, Floats]:
        """(rows, columns) within each series, and (series, columns) their deviations."""
        by_series = pd.DataFrame(values).groupby(self.series)
        means, sizes = by_series.mean().to_numpy(), by_series.std().fillna(0).to_numpy()
        unit = np.where(sizes > 0, sizes, np.inf)
        return (values - means[self.series]) / unit[self.series], sizes

    def without_seasons(self, values: Floats) -> tuple[Floats, Floats]:
        """`standardised`, less the mean change at each phase, which takes out any drift too."""
        changes = pd.DataFrame(fill_forward(values, self.starts)).groupby(self.series).diff()
        odd = changes - changes.groupby([self.series, self.phases]).transform("mean")
        # The rounding errors of an exact cycle must not pass for news.
        odd = odd.where(odd.abs() > 1e-5 * changes.abs(), 0.0)
        return self.standardised(odd.groupby(self.series).cumsum().to_numpy())

    def lagged(self, values: Floats, lags: Ints) -> Floats:
        return np.hstack([shift(values[:, None], lag, self.starts) for lag in lags])

    def autoregression(self, values: Floats) -> Floats:
        return _least_squares(self.lagged(values, self.own_lags), values)

    def news(self, values: Floats) -> Floats:
        """What the values' own past does not foretell, or 0 where there is too little of it."""
        earlier = self.lagged(values, self.own_lags)
        news = np.nan_to_num(values - earlier @ _least_squares(earlier, values))
        news = news.clip(*LARGEST_NEWS * news.std() * np.array([-1, 1]))
        return news - news.mean()

    def regress(self, terms: Floats, y: Floats, scored: Flags) -> tuple[Floats, Floats]:
        """Slopes with autocorrelated errors (Cochrane-Orcutt), and each series' gain on them."""
        table = np.column_stack([terms, y])
        slopes: Floats = np.zeros(terms.shape[1])
        for _ in range(ROUNDS):
            own = self.autoregression(y - terms @ slopes)
            filtered = table - np.column_stack(
                [self.lagged(each, self.own_lags) @ own for each in table.T]
            )
            filtered[~(scored & np.isfinite(filtered).all(axis=1))] = np.nan
            slopes = _least_squares(filtered[:, :-1], filtered[:, -1])
        fitted, actual = np.nan_to_num([filtered[:, :-1] @ slopes, filtered[:, -1]])
        prior = np.mean((actual - fitted) ** 2) / SIZE_PRIOR**2 + 1e-12
        products, squares = (np.bincount(self.series, fitted * each) for each in (actual, fitted))
        return slopes, (products + prior) / (squares + prior)


def _clear_lags(x: Floats, y: Floats, longest: int) -> dict[int, Ints]:
    """For each column of `x` that leads `y`, the lags, the strongest first."""
    size, lags = 1 << (len(y) + longest).bit_length(), np.arange(-longest, longest + 1)

    def products(x: Floats, y: Floats) -> Floats:
        return np.fft.irfft(np.fft.rfft(y, size) * np.fft.rfft(x.T, size).conj())[:, lags]

    sums = abs(products(x, y))
    correlations = sums / np.maximum(np.linalg.norm(x, axis=0) * np.linalg.norm(y), 1e-9)[:, None]
    # Series that move together repeat each other's chance matches, which shows at every lag.
    by_chance = np.median(correlations, axis=1, keepdims=True) / MEDIAN_OF_A_NORMAL
    least = CLEAR_LAG * np.maximum(by_chance, len(y) ** -0.5)
    clear = (lags > 0) & (correlations > least) & (sums**2 > FEWEST_MATCHES * products(x**2, y**2))
    found = {}
    for place, (kept, each) in enumerate(zip(clear, correlations, strict=True)):
        rivals = (TIMES_THE_PRESENT * each[longest], TIMES_ANY_TRAILING * each[:longest].max())
        if (each[kept] > max(LEAST_CORRELATION, *rivals)).any():
            found[place] = lags[kept][np.argsort(-each[kept])[:MOST_LAGS]]
    return found


def _least_squares(x: Floats, y: Floats) -> Floats:
    """On the rows with no gap. All are of about unit size."""
    whole = np.isfinite(x).all(axis=1) & np.isfinite(y)
    x, y = x[whole], y[whole]
    return np.linalg.solve(x.T @ x + 1e-6 * np.eye(x.shape[1]), x.T @ y)
