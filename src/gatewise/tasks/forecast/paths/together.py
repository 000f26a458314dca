"""Normal scores that move together, over the steps and across the series, as past errors did."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import toeplitz

from gatewise.arrays import Flags, Floats, Ints
from gatewise.tasks.forecast.paths.past import PastErrors

# A series' own errors have an equal say with those of all series once they span this many horizons.
HORIZONS_FOR_EQUAL_SAY = 2
POOLED_WINDOWS, ASSUMED_WINDOWS = 2048, 128
# With no past error, this share of each error's variance is taken to be common to all series.
ASSUMED_COMMON_SHARE = 0.25


class Together:
    """Draws `count` paths of scores.

    A path is a random sum of the past errors, with one weight for each earlier origin. So any
    steps of any series are correlated as they were then. A short history says little, and is
    blended with a simpler account: one pattern over the steps, and one correlation between series.

    Args:
        scores: (earlier forecasts, origins, horizon), with NaN where there was no error.
        least: What `measure_coherence` gave on validation. A network learns the slow and the shared
            parts of its training errors best, so those errors alone would make totals too sure.
    """

    def __init__(
        self, scores: Floats, past: PastErrors, least: tuple[float, ...], count: int
    ) -> None:
        self._rng = np.random.default_rng(0)
        scores = scores[np.isfinite(scores).any(axis=(1, 2))]
        known, assumed = np.isfinite(scores), least[1] or ASSUMED_COMMON_SHARE
        scores = self._filled(np.nan_to_num(scores), known, (assumed, least[0]))
        scores = _raised(_raised(scores, 2, least[0]), 1, least[1])
        size = np.sqrt((scores**2).sum(axis=0))
        horizons = past.independent(len(scores) * (size > 0))
        say = horizons / (horizons + HORIZONS_FOR_EQUAL_SAY)
        self._own = (scores * np.sqrt(say) / np.maximum(size, 1e-12)).astype(np.float32)
        self._rest = np.sqrt(1 - say, dtype=np.float32)
        self._pattern = self._pattern_of(scores[known.any(axis=2)], past.novelty)
        self._common_share = correlation_along(1, scores, otherwise=assumed)
        self._weights = _of_one_size(self._normal(count, len(scores)), self._own, past.novelty)
        self._common = self._normal(count, 1, len(self._pattern))

    def draw(self, which: Ints) -> Floats:
        """(paths, origins, horizon). Each origin is to be drawn once."""
        count, _, rank = self._common.shape
        mixed = self._normal(count, len(which), rank) * (1 - self._common_share) ** 0.5
        mixed += self._common * self._common_share**0.5
        pooled = np.tensordot(mixed, self._pattern, 1)
        return np.tensordot(self._weights, self._own[:, which], 1) + self._rest[which] * pooled

    def _filled(self, scores: Floats, known: Flags, assumed: tuple[float, float]) -> Floats:
        """Zeros in place of missing scores would weaken every correlation that they are part of.

        So they are drawn with the mean correlations of the known ones, across series and over
        steps, and then moved towards the known scores beside them.
        """
        if known.all():
            return scores
        shares = {
            axis: correlation_along(axis, scores, assumed[axis - 1], known) for axis in (1, 2)
        }
        drawn = self._normal(*scores.shape)
        for axis, share in shares.items():
            mean, whole = drawn.mean(axis, keepdims=True), 1 + (scores.shape[axis] - 1) * share
            drawn = (1 - share) ** 0.5 * (drawn - mean) + whole**0.5 * mean
        for axis, share in shares.items():
            misses, count = (x.sum(axis, keepdims=True) for x in (known * (scores - drawn), known))
            drawn = drawn + share * misses / (1 + (count - 1).clip(0) * share)
        return np.where(known, scores, drawn)

    def _pattern_of(self, windows: Floats, novelty: float) -> Floats:
        """(rank, horizon), which turns independent scores into ones correlated as in `windows`.

        Beside them stand a few synthetic errors, each half noise and half a random walk.
        """
        horizons, horizon = len(windows) * novelty, windows.shape[1]
        windows = windows[:: 1 + len(windows) // POOLED_WINDOWS]
        noise, steps = self._normal(2, ASSUMED_WINDOWS, horizon)
        assumed = noise + steps.cumsum(axis=1) / np.sqrt(np.arange(1, horizon + 1))
        rows = [_unit(windows) * horizons**0.5, _unit(assumed) * HORIZONS_FOR_EQUAL_SAY**0.5]
        pattern: Any = np.linalg.qr(np.concatenate(rows), mode="r")
        return _unit(pattern).astype(np.float32)

    def _normal(self, *shape: int) -> Floats:
        return self._rng.standard_normal(shape, np.float32)


def _of_one_size(weights: Floats, scores: Floats, novelty: float) -> Floats:
    """(paths, earlier forecasts) `weights`, scaled so that no path is wilder in every series.

    A few weights are all large or all small by chance. Skewed series would then rise and fall
    together, however independent they are. Forecasts that overlap have like `scores`, so their
    weights add up or cancel.
    """
    if not scores.any():
        return weights
    lags, flat = np.arange(len(scores)), scores.reshape(len(scores), -1)
    products = flat @ flat.T
    alike = np.array([products.trace(lag) for lag in lags]) * (1 - lags * novelty).clip(0)
    squares = (weights @ toeplitz(alike / alike[0]) * weights).mean(axis=1, keepdims=True)
    return (weights / np.sqrt(squares)).astype(np.float32)


def _unit(columns: Floats) -> Floats:
    return columns / np.maximum(np.linalg.norm(columns, axis=0), 1e-12)


def measure_coherence(scores: Floats, occasions: Ints) -> tuple[float, ...]:
    """Of (origins, horizon) scores: the mean correlation of two steps, and of two series."""
    known, scores = np.isfinite(scores), np.nan_to_num(scores)
    terms = known, scores, scores**2
    over_steps = _correlation(*(each.sum(axis=1) for each in terms))
    by_occasion = (pd.DataFrame(each).groupby(occasions).sum().to_numpy() for each in terms)
    return over_steps or 0.0, _correlation(*by_occasion) or 0.0


def correlation_along(
    axis: int, scores: Floats, otherwise: float, known: Flags | bool = True
) -> float:
    terms = np.broadcast_to(known, scores.shape), scores, scores**2
    measured = _correlation(*(each.sum(axis=axis) for each in terms))
    return otherwise if measured is None else measured


def _correlation(counts: Floats, sums: Floats, squares: Floats) -> float | None:
    """The mean correlation of two scores in one group, if any group has two."""
    pairs = ((counts - 1) * squares).sum()
    return float(np.clip((sums**2 - squares).sum() / pairs, 0, 1)) if pairs > 0 else None


def _raised(scores: Floats, axis: int, least: float) -> Floats:
    """`scores`, with their means along `axis` enlarged until their correlation is `least`."""
    if (present := correlation_along(axis, scores, otherwise=least)) >= least:
        return scores
    others = scores.shape[axis] - 1
    now, wanted = ((1 + others * each) / max(1 - each, 1e-3) for each in (present, least))
    return scores + (np.sqrt(wanted / now) - 1) * scores.mean(axis, keepdims=True)
