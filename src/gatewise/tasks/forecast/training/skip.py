"""Where the skip path starts: the blend of the references with the least absolute error.

A few years of months cannot settle even that blend, so synthetic seasonal series make up for
the windows that a small data set lacks.
"""

import numpy as np
import torch
from torch import nn

from gatewise.arrays import Floats
from gatewise.tasks.forecast.layout import WindowLayout
from gatewise.tasks.forecast.references import references
from gatewise.tasks.forecast.training.calibration import count_windows
from gatewise.tasks.forecast.training.examples import WindowExamples
from gatewise.tasks.forecast.training.heads import Decoder
from gatewise.tasks.forecast.training.plan import ENOUGH_HORIZONS

FITTED_STEPS = 50_000
RIDGE = 0.003
REWEIGHTINGS = 4
MOST_SYNTHETIC = 0.9


def start_skip_path(network: nn.Module, examples: WindowExamples) -> None:
    decoders = [module for module in network.modules() if isinstance(module, Decoder)]
    if not decoders:
        return
    layout, count = examples.pipeline.layout, count_windows(examples, FITTED_STEPS)
    fading = decoders[0].fading.cpu().numpy()[:, :, None]

    def terms(values: Floats) -> Floats:
        return (fading * values[:, :, None]).reshape(*values.shape[:2], -1)

    batch = examples.batch(examples.spread_out(count))
    scored = batch.weight > 0
    inputs, target = terms(batch.inputs["references"])[scored], batch.target[scored]
    weights = np.ones(len(target))
    share = MOST_SYNTHETIC * (1 - len(examples) / layout.reach / ENOUGH_HORIZONS)
    if share > 0 and not examples.pipeline.columns.preparation.difference:
        made_up, outcomes = _synthetic(layout, count)
        inputs = np.concatenate([inputs, *terms(made_up)])
        target = np.append(target, outcomes)
        each = share / (1 - share) * len(weights) / outcomes.size
        weights = np.append(weights, np.full(outcomes.size, each))
    skip = _least_absolute(inputs.astype(np.float64), target, weights)
    for decoder in decoders:
        decoder.skip.data.copy_(torch.from_numpy(skip))


def _least_absolute(inputs: Floats, target: Floats, weights: Floats) -> Floats:
    """Ridge regression, reweighted towards the least absolute error."""
    trust, ridge = weights, RIDGE * np.eye(inputs.shape[1])
    for _ in range(REWEIGHTINGS):
        weighted = inputs.T * trust / trust.sum()
        solution = np.linalg.solve(weighted @ inputs + ridge, weighted @ target)
        trust = weights / np.maximum(abs(inputs @ solution - target), 0.05)
    return solution


def _synthetic(layout: WindowLayout, count: int) -> tuple[Floats, Floats]:
    """References and outcomes of series that mix a trend, a wandering level, seasons and noise."""
    rng, lookback = np.random.default_rng(0), layout.lookback
    steps = np.arange(lookback + layout.reach)

    def sized(typical: float, shape: Floats) -> Floats:
        return typical * rng.lognormal(0, 0.7, (count, 1)) * shape

    series = sized(1.5 / lookback, rng.normal(size=(count, 1)) * steps)
    series += sized(0.6 / lookback**0.5, rng.normal(size=series.shape).cumsum(axis=1))
    series += sized(0.3, rng.normal(size=series.shape))
    for season in layout.visible_seasons:
        series += sized(0.8, rng.normal(size=(count, season))[:, steps % season])
    history = series[:, :lookback]
    deviation = np.hypot(history.std(axis=1, keepdims=True), 0.5)
    series = (series - history.mean(axis=1, keepdims=True)) / deviation
    ahead = np.tile(np.arange(layout.reach), (count, 1))
    zero = -rng.lognormal(2, 1, (count, 1))
    return references(series[:, :lookback], ahead, zero, layout), series[:, lookback:]
