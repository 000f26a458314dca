"""Ridge regression on many features, whose settings are chosen by leaving examples out."""

from collections.abc import Iterable

import numpy as np

from gatewise.arrays import Floats, Ints

# Against a mean square of 1 for each example's features.
PENALTIES = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
# The bias is the weight of a constant feature, so large that the penalty hardly touches it.
CONSTANT = 10.0
# A feature that hardly varies is not magnified beyond this share of the usual deviation.
LEAST_DEVIATION = 0.05
FEWEST_GROUPS = 5


def fit_ridge(
    x: Floats, targets: Floats, sample_weight: Floats, groups: Ints
) -> tuple[Floats, Floats]:
    """The weights, with the biases first, and each example's errors when its group is left out.

    With too few groups to leave one out, each example is left out alone.
    """
    numbers, sizes = np.unique(groups, return_counts=True)
    shared = numbers[sizes > 1] if len(numbers) >= FEWEST_GROUPS else numbers[:0]
    together: list[Ints] = [np.flatnonzero(groups == number) for number in shared]
    # Scaling an example by the root of its weight makes its squared error count by that weight.
    roots = np.sqrt(sample_weight)[:, None]
    weights, errors = _best(_fit_scaled(x, scale, targets, roots, together) for scale in _scales(x))
    return weights, errors / roots


def _scales(x: Floats) -> list[Floats]:
    """Each feature's own deviation brings out rare events. One for all lets less noise through."""
    deviation = x.std(axis=0)
    own = (deviation + LEAST_DEVIATION * deviation.mean() + 1e-6) * np.sqrt(x.shape[1])
    return [own, np.full_like(own, np.linalg.norm(own) / np.sqrt(len(own)))]


def _fit_scaled(
    x: Floats, scale: Floats, targets: Floats, roots: Floats, together: list[Ints]
) -> tuple[Floats, Floats]:
    mean = x.mean(axis=0)
    standard, targets = roots * ((x - mean) / scale).astype(np.float64), roots * targets
    values, vectors = np.linalg.eigh(standard @ standard.T + CONSTANT**2 * roots * roots.T)

    def solved(penalty: float) -> tuple[Floats, Floats]:
        shrunk = vectors / (values + penalty)
        dual = shrunk @ (vectors.T @ targets)
        errors = dual / (shrunk * vectors).sum(axis=1, keepdims=True)
        for rows in together:
            errors[rows] = np.linalg.solve(shrunk[rows] @ vectors[rows].T, dual[rows])
        return dual, errors

    dual, errors = _best(map(solved, PENALTIES))
    slopes = standard.T @ dual / scale[:, None]
    return np.vstack([CONSTANT**2 * (roots * dual).sum(axis=0) - mean @ slopes, slopes]), errors


def _best(fits: Iterable[tuple[Floats, Floats]]) -> tuple[Floats, Floats]:
    return min(fits, key=lambda fit: np.square(fit[1]).sum())
