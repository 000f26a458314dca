"""The forecasts that a sceptic would make without a network. None reads past its origin."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from gatewise.arrays import Flags, Floats, Ints, ranges
from gatewise.estimator.report import KNOWN_COLUMNS
from gatewise.tasks.forecast.forecasts import Forecasts

# The fit on the known columns is a sum of broken lines, one for each. A column with few values,
# such as a category, has a knot at each.
KNOTS, MOST_CATEGORIES = 13, 32
MOST_ROWS_FITTED = 20_000
# More series than this share one fit, each in its own units.
MOST_SEPARATE_FITS = 20
REWEIGHTINGS, SMALLEST_RESIDUAL = 8, 0.01


@dataclass(frozen=True)
class Baselines:
    """Simple forecasts of the same steps as `forecasts`.

    Attributes:
        starts: Each series' first scored row. Fits are to the rows before it.
        known: Which of the panel's covariates are known ahead.
        squared: Whether errors are judged by their squares, and not by their sizes.
    """

    forecasts: Forecasts
    starts: Ints
    known: Flags
    squared: bool

    def all(self) -> dict[str, Floats]:
        """Each as (origins, horizon). The season that does best here stands for them all."""
        forecasts, last = self.forecasts, self._last_value()
        found = {"last value": last}
        if seasons := forecasts.layout.seasons:
            seasonal = (self._seasonal_naive(season, last) for season in seasons)
            found["seasonal naive"] = min(seasonal, key=self._error)
        # The median is the best constant where errors are judged by their sizes.
        for name in ("mean",) if self.squared else ("mean", "median"):
            found[name] = self._of_history(name)[forecasts.series, forecasts.origins.targets, None]
        found["zero"] = np.zeros(1)
        if self.known.any():
            found[KNOWN_COLUMNS] = self._fit_on_known()
        return {name: np.where(np.isnan(values), last, values) for name, values in found.items()}

    @cached_property
    def _offsets(self) -> Ints:
        return self.forecasts.panel.grid.offsets[self.forecasts.series]

    @cached_property
    def _history(self) -> Ints:
        """For each series, how many rows it has up to its first origin."""
        offsets = self.forecasts.panel.grid.offsets
        stops = np.minimum(self.starts - self.forecasts.layout.gap, offsets[1:])
        return np.maximum(stops - offsets[:-1], 0)

    def _error(self, values: Floats) -> float:
        errors = abs(values - self.forecasts.actual) ** (2 if self.squared else 1)
        return float(pd.Series(errors.ravel()).mean())

    def _last_value(self) -> Floats:
        panel, origins = self.forecasts.panel, self.forecasts.origins
        latest = panel.latest_observed[origins.rows, origins.targets]
        last = np.where(latest >= self._offsets, panel.actual[latest, origins.targets], np.nan)
        return np.broadcast_to(last[:, None], self.forecasts.rows.shape)

    def _seasonal_naive(self, season: int, last: Floats) -> Floats:
        """The latest repeat at or before the origin; over a gap, the one before, then `last`."""
        forecasts, result = self.forecasts, last
        origins = forecasts.origins
        latest = origins.rows[:, None] - (origins.rows[:, None] - forecasts.rows) % season
        for rows in (latest - season, latest):
            values = forecasts.panel.actual[rows.clip(0), origins.targets[:, None]]
            result = np.where((rows >= self._offsets[:, None]) & ~np.isnan(values), values, result)
        return result

    def _of_history(self, name: str) -> Floats:
        """(series, targets): a statistic of the history, or NaN where there is none."""
        return self.forecasts.panel.statistic(name, self.forecasts.panel.actual, self._history)

    def _fit_on_known(self) -> Floats:
        forecasts, panel = self.forecasts, self.forecasts.panel
        series, targets = forecasts.series, forecasts.origins.targets
        mean, deviation = self._of_history("mean"), self._of_history("std")
        deviation = np.where(deviation > 0, deviation, 1.0)
        owners = series if len(np.unique(series)) <= MOST_SEPARATE_FITS else np.zeros_like(series)
        # A short history would handicap the fit, so it is made again each time that doubles.
        growth = (forecasts.origins.rows + 1 - self._offsets) / self._history[series].clip(1)
        doublings = np.log2(growth).astype(np.int64)
        fits = pd.DataFrame({"owner": owners, "target": targets, "doublings": doublings})

        result = np.full(forecasts.rows.shape, np.nan)
        for chosen in fits.groupby(list(fits.columns)).indices.values():
            members, target = np.unique(series[chosen]), targets[chosen[0]]
            lengths = self._history[members] << doublings[chosen[0]]
            rows = ranges(panel.grid.offsets[members], lengths)
            rows = rows[np.isfinite(panel.actual[rows, target])]
            if not len(rows):
                continue
            rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), MOST_ROWS_FITTED), dtype=int)]
            own = (panel.series_of(rows), target)
            standard = _additive_fit(
                panel.covariates[rows][:, self.known],
                np.nan_to_num((panel.actual[rows, target] - mean[own]) / deviation[own]),
                panel.covariates[forecasts.rows[chosen].ravel()][:, self.known],
                self.squared,
            )
            own = (series[chosen, None], target)
            result[chosen] = mean[own] + deviation[own] * standard.reshape(len(chosen), -1)
        return result


def _additive_fit(x: Floats, y: Floats, new: Floats, squared: bool) -> Floats:
    """Fit `y` on the columns of `x`, and predict it for `new`."""
    knots = [_knots(column) for column in x.T]
    basis, weights = _broken_lines(x, knots), np.ones(len(y))
    # Weighting each row by the inverse of its residual turns squared errors into absolute ones.
    for _ in range(1 if squared else REWEIGHTINGS):
        weighted = basis.T * weights
        gram = (weighted @ basis).toarray() + np.eye(basis.shape[1])
        heights = np.linalg.solve(gram, weighted @ y)
        weights = 1 / np.maximum(abs(y - basis @ heights), SMALLEST_RESIDUAL)
    return _broken_lines(new, knots) @ heights


def _knots(column: Floats) -> Floats:
    values = np.unique(column)
    if len(values) <= MOST_CATEGORIES:
        return values
    return np.unique(np.quantile(column, np.linspace(0, 1, KNOTS)))


def _broken_lines(x: Floats, knots: list[Floats]) -> sparse.csr_array:
    """Each value as shares of the two knots around it."""
    blocks, rows = [], np.tile(np.arange(len(x)), 2)
    for column, own in zip(x.T, knots, strict=True):
        shares, places = np.modf(np.interp(column, own, np.arange(len(own))))
        entries = np.append(1 - shares, shares), (rows, np.append(places, places + 1).astype(int))
        blocks.append(sparse.coo_array(entries, shape=(len(x), len(own) + 1)))
    return sparse.hstack(blocks, format="csr")
