"""Logistic regression that can start from given weights, and keeps classes that have no example."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from gatewise.arrays import Floats, Ints

MOST_ITERATIONS = 80
# A fit takes at most this many examples, and fewer where each has many features or classes.
MOST_EXAMPLES, MOST_CELLS = 50_000, 10_000_000


def sample_of(rows: Ints, width: int) -> Ints:
    """Those of the rows to fit on, when each takes `width` numbers."""
    count = min(len(rows), MOST_EXAMPLES, max(MOST_CELLS // width, 100))
    return np.sort(np.random.default_rng(0).choice(rows, count, replace=False))


def fit_logistic(
    x: Any, codes: Ints, sample_weight: Floats, start: Floats, penalty: float
) -> Floats:
    """Weights of the shape of `start`, (1 + features, classes), with the biases in the first row.

    Args:
        x: (examples, features), dense or sparse.
        penalty: How hard the weights are pulled towards `start`.
    """
    targets = np.eye(start.shape[1])[codes] * sample_weight[:, None]
    penalties = np.append(min(penalty, 0.01), np.full(x.shape[1], penalty))[:, None]

    def loss(flat: Floats) -> tuple[float, Floats]:
        weights = flat.reshape(start.shape)
        value, slopes = cross_entropy_and_slopes(x @ weights[1:] + weights[0], targets)
        pull = penalties * (weights - start)
        gradient = np.vstack([slopes.sum(axis=0), x.T @ slopes]) + pull
        return value + np.vdot(pull, weights - start) / 2, gradient.ravel()

    return minimised(loss, start.ravel()).reshape(start.shape)


def cross_entropy_and_slopes(logits: Floats, targets: Floats) -> tuple[float, Floats]:
    """The summed loss, and its gradient in the logits. A row of `targets` sums to its weight."""
    logs = log_softmax(logits, axis=1)
    return -np.vdot(targets, logs), np.exp(logs) * targets.sum(axis=1, keepdims=True) - targets


def minimised(
    loss: Callable[[Floats], tuple[float, Floats]], start: Floats, bounds: Any = None
) -> Floats:
    options = {"maxiter": MOST_ITERATIONS, "maxcor": 5, "ftol": 1e-5}
    return minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
