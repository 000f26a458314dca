"""A forecast from one window alone, for seasons too long for the smoother and for known columns.

The window is regressed on the known columns, with errors that follow a Gaussian process: noise, a
passing swing, a slow level and each season. Its proportions are fitted once, so a forecast takes
one matrix product. Spikes are compressed first, so that they carry neither the fit nor the level.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from gatewise.arrays import Floats, Ints
from gatewise.tasks.forecast.present import fill_along_season, quantile_present

# Where the search starts. Values beyond `spike` times the window's median deviation are compressed,
# and sizes are in that unit. A life counts repeats: of the season itself, or else of the shortest.
START = {
    "noise": 0.1,
    "swing": 0.5,
    "swing_life": 0.25,
    "level": 0.5,
    "level_life": 4.0,
    "slope": 0.5,
    "spike": 3.0,
}
SEASON_START = {"size": 0.7, "life": 20.0, "width": 0.5, "roughness": 0.2}
# A longer season mostly adds a detail to the shorter, such as a weekend.
LONGER_SEASON_SHARE = 0.3
# The search multiplies or divides each proportion by these in turn, and keeps a gain of this share.
FACTORS, LEAST_GAIN = (3.0, 2.0), 0.003
# In the window's units. A window that is mostly flat has no spread of its own.
SMALLEST_SPREAD = 0.05
# Undoing the compression is exponential, so a forecast stays this near the compressed window.
FURTHEST_BEYOND = 1.0


@dataclass(frozen=True)
class WindowRegression:
    """Reads the last `length` steps. `proportions` has `START`'s keys, and those of each season."""

    length: int
    seasons: tuple[int, ...]
    reach: int
    proportions: dict[str, float]

    @classmethod
    def start(cls, length: int, seasons: tuple[int, ...], reach: int) -> Self:
        proportions = dict(START)
        for rank, season in enumerate(seasons):
            own = {f"{name} {season}": value for name, value in SEASON_START.items()}
            for name in ("size", "width"):
                own[f"{name} {season}"] *= LONGER_SEASON_SHARE if rank else 1
            proportions |= own
        return cls(length, seasons, reach, proportions)

    def fitted(self, window: Floats, known: Floats, outcome: Floats, weights: Floats) -> Self:
        """With the proportions that forecast `outcome` best. It may have gaps."""

        def error(model: Self) -> float:
            return float(np.nansum(weights * abs(model.forecast(window, known) - outcome)))

        best, least = self, error(self)
        for factor in FACTORS:
            for name in self.proportions:
                for change in (factor, 1 / factor):
                    changed = {name: best.proportions[name] * change}
                    trial = replace(best, proportions=best.proportions | changed)
                    if (found := error(trial)) < (1 - LEAST_GAIN) * least:
                        best, least = trial, found
                        break
        return best

    def forecast(self, window: Floats, known: Floats) -> Floats:
        """(windows, reach). `window` has NaN in its gaps.

        `known` is (windows, columns, the window's steps + reach), each column of about unit size.
        """
        window, known = window[:, -self.length :], known[..., -self.length - self.reach :]
        centre = quantile_present(window, 0.5)[:, None]
        spread = np.maximum(quantile_present(abs(window - centre), 0.5), SMALLEST_SPREAD)
        unit = self.proportions["spike"] * spread[:, None].astype(np.float64)
        values = np.arcsinh((window - centre) / unit)
        behind = known[..., : self.length].astype(np.float64, order="C")
        if len(holed := np.flatnonzero(np.isnan(window).any(axis=1))):
            # The known columns get the same gaps, so that filling them keeps their relation.
            both = np.concatenate([values[holed, None], behind[holed]], axis=1)
            both = np.where(np.isnan(window[holed, None]), np.nan, both)
            filled = fill_along_season(both.reshape(-1, self.length), min(self.seasons, default=1))
            both = filled.reshape(both.shape)
            values[holed], behind[holed] = both[:, 0], both[:, 1:]
        forecast = values @ self._maps[1]
        if known.shape[1]:
            forecast += self._known_part(values, behind, known[..., self.length :])
        low, high = values.min(axis=1, keepdims=True), values.max(axis=1, keepdims=True)
        return centre + unit * np.sinh(forecast.clip(low - FURTHEST_BEYOND, high + FURTHEST_BEYOND))

    def _known_part(self, values: Floats, behind: Floats, ahead: Floats) -> Floats:
        """Generalised least-squares slopes, times what the columns' own past does not foretell."""
        precision, onward = self._maps
        mean = behind.mean(axis=2, keepdims=True)
        behind, ahead = behind - mean, ahead - mean
        rows = behind.reshape(-1, self.length)
        weighted = (rows @ precision).reshape(behind.shape)
        penalty = np.eye(behind.shape[1]) / self.proportions["slope"] ** 2
        gram = weighted @ behind.swapaxes(1, 2) + penalty
        slopes = np.linalg.solve(gram, weighted @ values[..., None])
        return (slopes * (ahead - (rows @ onward).reshape(ahead.shape))).sum(axis=1)

    @cached_property
    def _maps(self) -> tuple[Floats, Floats]:
        """The inverse of the window's covariance, and the map from its values to those ahead."""
        steps = np.arange(self.length + self.reach)
        covariance = self._covariances(steps)[abs(steps[: self.length, None] - steps)]
        precision = np.linalg.inv(covariance[:, : self.length])
        return precision, precision @ covariance[:, self.length :]

    def _covariances(self, lag: Ints) -> Floats:
        of, period = self.proportions, min(self.seasons, default=8)
        total = 1 + of["noise"] ** 2 * (lag == 0)
        for name in ("swing", "level"):
            total += of[name] ** 2 * np.exp(-lag / period / of[f"{name}_life"])
        for season in self.seasons:
            size, life, width, roughness = (of[f"{name} {season}"] for name in SEASON_START)
            smooth = np.exp(-2 * (np.sin(np.pi * lag / season) / width) ** 2)
            alike = smooth + roughness * (lag % season == 0)
            total += size**2 * alike * np.exp(-lag / season / life)
        return total
