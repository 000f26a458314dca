"""A forecast from one window alone, by the kind of model that exponential smoothing fits.

A series is taken to be noise, a wandering level, a passing swing, a damped slope, a steady drift
and a slowly changing season. No proportions are fitted. A fixed set of them is tried, on the
values and on their fourth roots, and each forecasts with a say in line with its likelihood. That
is steadier than one best fit, and it takes two matrix products. In a panel, the candidates that
suit the other series start with more say.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gatewise.arrays import Floats, Ints, softmax
from gatewise.tasks.forecast.present import fill_along_season, quantile_present

# How many candidates are drawn from `RANGES`, and from `SMOOTH_RANGES`.
ROUGH, SMOOTH = 96, 8
CANDIDATES = ROUGH + SMOOTH
# Each is drawn evenly on a log scale. Deviations are in units of the noise's.
RANGES = {
    "level": (0.07, 12),
    "swing": (0.3, 5),
    "swing_decay": (0.05, 0.6),
    "slope": (0.003, 0.4),
    "slope_decay": (0.1, 0.5),
    "drift": (0.03, 1.5),
    "season": (0.3, 20),
    "season_decay": (0.001, 0.1),
    "season_roughness": (0.015, 1),
    "season_width": (0.3, 1.5),
}
# In a smooth series, such as a price index, the slope outweighs the noise and lasts for years.
SMOOTH_RANGES = RANGES | {"level": (1, 12), "slope": (0.3, 4), "slope_decay": (0.02, 0.12)}
SHARE_WITH_NO_SEASON, SHARE_WITH_NO_TREND = 0.2, 0.2
# On this root of the values, seasons and growth are nearly in proportion to the level.
ROOT = 4
# No candidate is the truth, so the likelihood is not trusted in full.
TRUST = 0.9
# Before any series is seen, each candidate counts as the best for this many.
SERIES_FOR_EACH, PRIOR_ROUNDS = 0.1, 5
# In steps. The size of the noise is judged mostly by the latest.
NOISE_HALF_LIFE = 24
# The innovations are two hundred times the size of the windows.
WINDOWS_AT_ONCE = 64
# A slope is clear at this many standard errors, and with this many steps to spare.
CLEAR_SLOPE, FEWEST_SPARE = 3.0, 8
# A spike is this many times as far from its window's median as nine values in ten are.
SPIKE = 3.0
# Keeps a constant or repeated row from making a regression singular.
RIDGE = 1e-6


class _Filters(NamedTuple):
    """Each candidate's linear maps. Steps run backwards from the origin and are relative to it.

    A step's innovation depends on later steps only, so the same maps serve a shorter history.
    """

    innovations: NDArray[np.float32]  # (steps, candidates * steps)
    forecasts: NDArray[np.float32]  # (candidates, steps, reach)
    log_sizes: Floats  # (1 + steps, candidates), summed over the steps so far
    variances: Floats  # (1 + steps, candidates, reach), given the steps so far


class _Fits(NamedTuple):
    """How each candidate fits some windows, in both forms: as they are, and on their roots."""

    latest: Floats  # (windows, 1)
    size: Floats  # (windows, 1), the latest value's height above zero
    earlier: Ints  # (windows,) values before the latest
    innovations: Floats  # (windows, forms, candidates, steps)
    noise: Floats  # (windows, forms, candidates), a variance
    likelihood: Floats  # (windows, forms * candidates), a log


@dataclass(frozen=True)
class Smoother:
    """Reads the last `length` steps. `season` is 1 for none; `candidates` has `RANGES`' keys.

    `prior` is the log of each form and candidate's say, before a window is seen.
    """

    length: int
    season: int
    reach: int
    candidates: dict[str, list[float]]
    prior: NDArray[np.float64] = field(default_factory=lambda: np.zeros(2 * CANDIDATES))

    @classmethod
    def draw(cls, length: int, season: int, reach: int) -> Self:
        rng = np.random.default_rng(0)

        def evenly(count: int) -> Floats:
            return (rng.permutation(count) + 0.5) / count

        rough = {name: low * (high / low) ** evenly(ROUGH) for name, (low, high) in RANGES.items()}
        rough["season"] *= evenly(ROUGH) > SHARE_WITH_NO_SEASON
        flat = evenly(ROUGH) < SHARE_WITH_NO_TREND
        rough["slope"][flat] = rough["drift"][flat] = 0
        # Some of those should be close to plain noise.
        for name in ("level", "swing"):
            rough[name][flat] = rough[name][flat] ** 2 / RANGES[name][1]
        drawn = {
            name: np.append(rough[name], low * (high / low) ** evenly(SMOOTH))
            for name, (low, high) in SMOOTH_RANGES.items()
        }
        # Smooth series are often seasonally adjusted.
        drawn["season"][ROUGH::2] = 0
        drawn["season"] *= season > 1
        return cls(length, season, reach, {k: x.round(5).tolist() for k, x in drawn.items()})

    def fitted(self, window: Floats, zero: Floats, series: int) -> Self:
        """With the prior that suits these windows, which come from that many series."""
        likelihood = np.concatenate([fits.likelihood for fits in self._in_parts(window, zero)])
        prior = self.prior
        for _ in range(PRIOR_ROUNDS):
            prior = np.log(series * softmax(likelihood + prior).mean(axis=0) + SERIES_FOR_EACH)
        return replace(self, prior=prior.round(4))

    def forecast(self, window: Floats, zero: Floats) -> tuple[Floats, Floats]:
        """The forecast and its error's deviation, both (windows, reach).

        `window` has NaN in its gaps, and `zero` is where 0 lies in its units.
        """
        forecasts, deviations = zip(*map(self._forecast, self._in_parts(window, zero)), strict=True)
        return np.concatenate(forecasts), np.concatenate(deviations)

    def clear_slopes(self, windows: Floats) -> Floats:
        """Of the first row on the others, in (windows, rows, steps). An unclear slope is 0.

        Each candidate regresses what it could not foresee, beside a free level for each phase, so
        a shared trend or season misleads none. The first row's gaps and spikes are left out.
        """
        phases = np.arange(self.length) % self.season == np.arange(1, self.season)[:, None]
        gram, sizes, count, own = np.zeros(1), np.zeros(1), 0, windows.shape[1]
        for rows in windows:
            away = abs(rows[:1] - quantile_present(rows[:1], 0.5))
            table = np.where(away <= SPIKE * quantile_present(away, 0.9), [*rows, *phases], np.nan)
            fits = self._fits(table, np.array(np.inf))
            news = fits.innovations[:, 0].swapaxes(0, 1).astype(np.float64)
            whole = news @ news.swapaxes(1, 2) + RIDGE * np.eye(news.shape[1])
            gram = gram + np.linalg.inv(np.linalg.inv(whole)[:, :own, :own])
            sizes = sizes + np.linalg.slogdet(whole[:, own:, own:])[1] / 2
            sizes += self._filters.log_sizes[fits.earlier[0]]
            count += max(fits.earlier[0] - len(phases), 0)
        found, kept = np.zeros(own), list(range(1, own))
        while kept and (spare := count - len(kept)) >= FEWEST_SPARE:
            inverse, moments = np.linalg.inv(gram[:, kept][..., kept]), gram[:, :1, kept]
            slopes = (moments @ inverse)[:, 0]
            noise = (gram[:, 0, 0] - (slopes * moments[:, 0]).sum(axis=1)) / spare
            fit = (np.linalg.slogdet(inverse)[1] - spare * np.log(noise)) / 2 - sizes
            mean = (say := softmax(TRUST * fit[None])[0]) @ slopes
            variance = say @ (noise[:, None] * inverse.diagonal(0, 1, 2) + (slopes - mean) ** 2)
            if (clarity := abs(mean) / variance**0.5).min() >= CLEAR_SLOPE:
                found[kept] = mean
                break
            del kept[clarity.argmin()]
        return found[1:]

    def _in_parts(self, window: Floats, zero: Floats) -> Iterator[_Fits]:
        for start in range(0, len(window), WINDOWS_AT_ONCE):
            part = slice(start, start + WINDOWS_AT_ONCE)
            yield self._fits(window[part], zero[part])

    def _fits(self, window: Floats, zero: Floats) -> _Fits:
        values = self._without_gaps(window[:, -self.length :].astype(np.float64))[:, ::-1]
        present, latest = ~np.isnan(values[:, 1:]), np.nan_to_num(values[:, :1])
        count, values = present.sum(axis=1), np.where(present, values[:, 1:], latest)
        positive = ((values > zero) & (latest > zero)).all(axis=1, keepdims=True)
        size = np.where(positive, latest - zero, 1.0)
        ratios = np.where(positive, (values - zero) / size, 1.0)
        forms = np.stack([values - latest, ROOT * size * (ratios ** (1 / ROOT) - 1)], axis=1)

        filters, shape = self._filters, (len(values), 2, -1, self.length - 1)
        innovations = (_rows(forms.astype(np.float32)) @ filters.innovations).reshape(shape)
        short = np.flatnonzero(count < self.length - 1)
        innovations[short] *= present[short, None, None]
        recency = 0.5 ** (np.arange(self.length - 1, dtype=np.float32) / NOISE_HALF_LIFE)
        sums = _rows(innovations**2) @ np.column_stack([np.ones_like(recency), recency])
        squares, recent = sums.T.astype(np.float64).reshape(2, *shape[:3])
        # Two fewer, as for the variance of Student's t.
        noise = recent / np.maximum(present @ recency - 2, 1)[:, None, None]
        fit = -filters.log_sizes[count, None] - count[:, None, None] / 2 * np.log(squares + 1e-20)
        stretching = (1 / ROOT - 1) * np.log(ratios).sum(axis=1, keepdims=True)
        fit[:, 1] += np.where(positive, stretching, -np.inf)
        return _Fits(latest, size, count, innovations, noise, TRUST * fit.reshape(len(fit), -1))

    def _forecast(self, fits: _Fits) -> tuple[Floats, Floats]:
        """Its variance is the candidates' own, plus that between them and between the forms."""
        filters, size = self._filters, fits.size
        say = softmax(fits.likelihood + self.prior).reshape(fits.noise.shape)
        share = say.sum(axis=2, keepdims=True)
        say /= np.maximum(share, 1e-300)
        by_candidate = fits.innovations.reshape(-1, *fits.innovations.shape[2:]).swapaxes(0, 1)
        each = (by_candidate @ filters.forecasts).swapaxes(0, 1).astype(np.float64)
        each = each.reshape(*say.shape, self.reach)
        changes = (say[:, :, None] @ each)[:, :, 0]
        each -= changes[:, :, None]
        variances = (say[:, :, None] @ np.square(each, out=each))[:, :, 0]
        variances += (say * fits.noise) @ filters.variances[fits.earlier]
        # Back from the roots, on which errors grow with the level.
        growth = (1 + changes[:, 1] / (ROOT * size)).clip(0)
        changes[:, 1] = size * (growth**ROOT - 1)
        variances[:, 1] *= growth ** (2 * ROOT - 2)
        change = (share * changes).sum(axis=1)
        variance = (share * (variances + (changes - change[:, None]) ** 2)).sum(axis=1)
        # A handful of values may agree by chance.
        return fits.latest + change, np.sqrt(variance) + 1 / (1 + fits.earlier[:, None])

    def _without_gaps(self, window: Floats) -> Floats:
        """The steps before the first value stay empty."""
        gaps = np.isnan(window)
        if len(holed := np.flatnonzero((gaps[:, 1:] & ~gaps[:, :-1]).any(axis=1))):
            before = np.logical_and.accumulate(gaps[holed], axis=1)
            window[holed] = np.where(before, np.nan, fill_along_season(window[holed], self.season))
        return window

    @cached_property
    def _filters(self) -> _Filters:
        behind, ahead = -np.arange(1, self.length), np.arange(1, self.reach + 1)
        changes = self._change_variances()

        def covariance(a: NDArray[np.int64], b: NDArray[np.int64]) -> Floats:
            apart = changes[:, abs(a[:, None] - b)]
            return (changes[:, abs(a), None] + changes[:, None, abs(b)] - apart) / 2

        root = np.linalg.cholesky(covariance(behind, behind))
        whiten = np.linalg.inv(root)
        forecasts = whiten @ covariance(behind, ahead)
        log_sizes = np.log(np.diagonal(root, axis1=1, axis2=2)).T.cumsum(axis=0)
        explained = np.pad((forecasts**2).cumsum(axis=1), [(0, 0), (1, 0), (0, 0)])
        return _Filters(
            np.ascontiguousarray(_rows(whiten.round(12)).T, np.float32),
            forecasts.round(12).astype(np.float32),
            np.pad(log_sizes, [(1, 0), (0, 0)]),
            (changes[:, None, ahead] - explained).swapaxes(0, 1).clip(0).copy(),
        )

    def _change_variances(self) -> Floats:
        """(candidates, lags): the variance of the change over each lag."""
        of = {name: np.array(values)[:, None] for name, values in self.candidates.items()}
        lag, kept = np.arange(self.length + self.reach), 1 - of["slope_decay"]
        passing = 2 * (lag > 0) + 2 * of["swing"] ** 2 * (1 - (1 - of["swing_decay"]) ** lag)
        slope = lag * (1 + kept) / (1 - kept) - 2 * kept * (1 - kept**lag) / (1 - kept) ** 2
        smooth = np.exp(-2 * (np.sin(np.pi * lag / self.season) / of["season_width"]) ** 2)
        alike = smooth + of["season_roughness"] * ((lag % self.season == 0) - smooth)
        season = 2 * (1 - alike * (1 - of["season_decay"]) ** (lag / self.season))
        shape = of["slope"] ** 2 * slope + (of["drift"] * lag) ** 2 + of["season"] ** 2 * season
        return passing + of["level"] ** 2 * lag + (1 + of["level"] ** 2) * shape


def _rows(values: Floats) -> Floats:
    return values.reshape(-1, values.shape[-1])
