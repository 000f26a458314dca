"""The linear model on plain features that a sensor model's scores stand beside.

Its weights are (1 + features, outputs), with the biases first. Model files hold them, so the
features never change.
"""

from collections.abc import Iterator

import numpy as np
from sklearn.linear_model import RidgeCV

from gatewise.arrays import Floats, Ints, ranges
from gatewise.estimator.logistic import fit_logistic, sample_of
from gatewise.tasks.shared.sensors.signals import EncodedSignals, Signals

BINS = 16
LAGS, SPANS = (0, 1, 2), (8, 64)
FEATURES_OF_A_CHANNEL = BINS + 6
MOST_CATEGORIES = 16
PENALTY = 3.0


def fit_classes(
    signals: Signals, encoded: EncodedSignals, codes: Ints, sample_weight: Floats, count: int
) -> Floats:
    rows, x, mean, scale = _standard_features(signals, encoded, np.flatnonzero(codes >= 0))
    start = np.zeros((1 + x.shape[1], count))
    weights = fit_logistic(x, codes[rows], sample_weight[rows], start, PENALTY)
    return _for_raw_features(weights, mean, scale)


def fit_values(
    signals: Signals, encoded: EncodedSignals, targets: Floats, sample_weight: Floats
) -> Floats:
    rows, x, mean, scale = _standard_features(signals, encoded, np.flatnonzero(~np.isnan(targets)))
    ridge = RidgeCV(PENALTY * 10.0 ** np.arange(4)).fit(x, targets[rows], sample_weight[rows])
    return _for_raw_features(np.append(ridge.intercept_, ridge.coef_)[:, None], mean, scale)


def outputs(signals: Signals, encoded: EncodedSignals, weights: Floats) -> Floats:
    """For each step or each sequence. The features are never all in memory at once."""
    total, used = weights[:1], 1
    for block in _features(signals, encoded):
        total = total + block @ weights[used : used + block.shape[1]]
        used += block.shape[1]
    return total


def _standard_features(
    signals: Signals, encoded: EncodedSignals, rows: Ints
) -> tuple[Ints, Floats, Floats, Floats]:
    """A sample of the rows, its standardised features, and their mean and deviation."""
    rows = sample_of(rows, FEATURES_OF_A_CHANNEL * encoded.values.shape[1])
    x = np.hstack([block[rows] for block in _features(signals, encoded)])
    mean, scale = x.mean(axis=0), np.maximum(x.std(axis=0), 1e-3)
    return rows, (x - mean) / scale, mean, scale


def _for_raw_features(weights: Floats, mean: Floats, scale: Floats) -> Floats:
    slopes = weights[1:] / scale[:, None]
    return np.vstack([weights[0] - mean @ slopes, slopes])


def _features(signals: Signals, encoded: EncodedSignals) -> Iterator[Floats]:
    describe = _of_steps if signals.framing.per_step else _of_sequences
    for channel in _channels(signals, encoded):
        yield np.column_stack(describe(channel.astype(np.float64), encoded.offsets))


def _channels(signals: Signals, encoded: EncodedSignals) -> Iterator[Floats]:
    numbers = len(signals.preparation.numeric)
    yield from encoded.values[:, :numbers].T
    for position, size in enumerate(signals.preparation.category_sizes, numbers):
        for code in range(1, min(size, MOST_CATEGORIES + 1)):
            yield (encoded.values[:, position] == code).astype(np.float32)
    if encoded.events is not None:
        yield from encoded.events.T


def _of_sequences(x: Floats, offsets: Ints) -> list[Floats]:
    """The mean, deviation, range, mean change and last value, and the means of equal stretches."""
    starts, stops = offsets[:-1], offsets[1:]
    edges = starts[:, None] + np.outer(stops - starts, np.arange(BINS + 1)) // BINS
    bins = _means(x, edges[:, :-1], np.maximum(edges[:, 1:], edges[:, :-1] + 1))
    changes = abs(np.diff(x, prepend=0))
    changes[starts] = 0
    extremes = np.minimum.reduceat(x, starts), np.maximum.reduceat(x, starts)
    moments = _moments(x, starts, stops)
    return [*moments, *extremes, _means(changes, starts, stops), x[stops - 1], bins]


def _of_steps(x: Floats, offsets: Ints) -> list[Floats]:
    """The latest values, and the mean and deviation over a short and a long span up to each."""
    steps, behind = np.arange(len(x)), ranges(0, np.diff(offsets))
    features = [x[steps - np.minimum(behind, lag)] for lag in LAGS]
    for span in SPANS:
        features += _moments(x, steps - np.minimum(behind, span - 1), steps + 1)
    return features


def _moments(x: Floats, starts: Ints, stops: Ints) -> list[Floats]:
    mean = _means(x, starts, stops)
    return [mean, np.sqrt(np.maximum(_means(x**2, starts, stops) - mean**2, 0))]


def _means(x: Floats, starts: Ints, stops: Ints) -> Floats:
    sums = np.append(0, x.cumsum())
    return (sums[stops] - sums[starts]) / (stops - starts)
