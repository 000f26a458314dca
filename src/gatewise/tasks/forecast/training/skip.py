"""Where the decoder starts: at the blend of the references with the least error.

A small data set cannot settle even that blend, so it leans on the smoother or, where there is
none, on synthetic seasonal series.
"""

from statistics import NormalDist

import numpy as np
import torch
from torch import nn

from gatewise.arrays import Floats
from gatewise.tasks.forecast.intervals import coverages
from gatewise.tasks.forecast.layout import WindowLayout
from gatewise.tasks.forecast.pipeline import ForecastPipeline
from gatewise.tasks.forecast.references import count_references, references
from gatewise.tasks.forecast.training.examples import LARGEST_TARGET, WindowExamples
from gatewise.tasks.forecast.training.heads import Decoder, fading_over
from gatewise.tasks.forecast.training.network import DEVIATIONS
from gatewise.tasks.forecast.training.plan import ENOUGH_HORIZONS

FITTED_STEPS, FINAL_STEPS = 50_000, 200_000
RIDGES = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 1000.0)
# By chance, two forecasts' errors differ by this share over the root of the number of horizons,
# and by more over the first few.
CHANCE_IN_ONE_HORIZON = 0.2
REWEIGHTINGS, TYPICAL_RESIDUAL, SMALLEST_RESIDUAL = 5, 0.3, 0.05
MOST_SYNTHETIC = 0.9


def start_skip_path(network: nn.Module, skip: Floats, pipeline: ForecastPipeline) -> None:
    for decoder in decoders_of(network):
        decoder.skip.data.copy_(torch.from_numpy(skip))
        if pipeline.layout.smoother:
            _start_at_normal_spreads(decoder, pipeline.quantiles)


def blend(network: nn.Module, skip: Floats, share: float) -> None:
    """Make the forecast this `share` of the network's, and the rest the linear one by `skip`."""
    for decoder in decoders_of(network):
        decoder.skip.data.lerp_(torch.from_numpy(skip).to(decoder.skip), 1 - share)
        for weight in decoder.output.parameters():
            by_step = weight.data.unflatten(0, (decoder.stride, -1))
            by_step[:, :1] *= share
            by_step[:, decoder.outputs :] *= share


def decoders_of(network: nn.Module) -> list[Decoder]:
    return [module for module in network.modules() if isinstance(module, Decoder)]


class SkipFit:
    """The skip path's weights for some examples, at any strength of the pull towards a prior."""

    def __init__(self, examples: WindowExamples, median: bool, final: bool = False) -> None:
        """A `final` fit is not trained further, and so takes more examples."""
        self.median = median
        pipeline, layout = examples.pipeline, examples.pipeline.layout
        inputs, target, weights = _rows(examples, FINAL_STEPS if final else FITTED_STEPS)
        self.prior = np.zeros(inputs.shape[1])
        share = MOST_SYNTHETIC * (1 - len(examples) / layout.reach / ENOUGH_HORIZONS)
        plain = pipeline.references == count_references(layout)
        if layout.smoother:
            # The smoother is the last reference, and the last set of weights does not fade.
            self.prior[-1] = 1.0
        elif share > 0 and plain and not pipeline.columns.preparation.difference:
            made_up, outcomes = _synthetic(layout, examples.count_for(FITTED_STEPS))
            inputs = np.concatenate([inputs, *_terms(made_up)])
            target = np.append(target, outcomes)
            each = share / (1 - share) * weights.sum() / outcomes.size
            weights = np.append(weights, np.full(outcomes.size, each))
        target, weights = target - inputs @ self.prior, weights / weights.sum()
        trust = weights
        # Weighting each row by the inverse of its residual turns squared errors into absolute ones.
        for _ in range(REWEIGHTINGS if median else 1):
            weighted = inputs.T * trust
            self.gram, self.moments = weighted @ inputs, weighted @ target
            residuals = inputs @ (self.weights(RIDGES[0]) - self.prior) - target
            trust = weights * TYPICAL_RESIDUAL / np.maximum(abs(residuals), SMALLEST_RESIDUAL)

    def weights(self, ridge: float) -> Floats:
        penalty = ridge * np.eye(len(self.prior))
        return self.prior + np.linalg.solve(self.gram + penalty, self.moments)

    def best_ridge(self, valid: WindowExamples) -> float:
        """The strongest pull to the smoother that `valid` does not clearly speak against."""
        layout = valid.pipeline.layout
        if not layout.smoother:
            return RIDGES[0]
        inputs, target, weights = _rows(valid, FITTED_STEPS)
        power = 1 if self.median else 2
        errors = np.array(
            [weights @ abs(inputs @ self.weights(ridge) - target) ** power for ridge in RIDGES]
        )
        horizons = len(valid) / layout.reach
        chance = CHANCE_IN_ONE_HORIZON * (horizons**-0.5 + 2 / horizons)
        return RIDGES[np.flatnonzero(errors <= errors.min() * (1 + chance))[-1]]


def _rows(examples: WindowExamples, steps: int) -> tuple[Floats, Floats, Floats]:
    """The terms of the linear forecast, the target and the weight, for each step that counts."""
    batch = examples.batch(examples.spread_out(examples.count_for(steps)))
    scored = batch.weight > 0
    # A target that was cut short says nothing of the references' weights.
    if (uncut := scored & (abs(batch.target) != LARGEST_TARGET)).any():
        scored = uncut
    parts = (_terms(batch.inputs["references"]), batch.target, batch.weight)
    inputs, target, weights = (part[scored].astype(np.float64) for part in parts)
    return inputs, target, weights


def _terms(values: Floats) -> Floats:
    fading = fading_over(values.shape[1]).numpy()[:, :, None]
    return (fading * values[:, :, None]).reshape(*values.shape[:2], -1)


def _start_at_normal_spreads(decoder: Decoder, quantiles: tuple[float, ...]) -> None:
    """Undo `network.finished`, so that each interval starts as a normal error would have it."""
    ends = [NormalDist().inv_cdf((1 + each) / 2) for each in coverages(quantiles)]
    raw = 1 + np.log(np.expm1(np.diff([0, *ends]) / DEVIATIONS))
    bias = decoder.output.bias.data.view(decoder.stride, -1)
    bias[:, 1 : decoder.outputs] = torch.from_numpy(np.tile(raw, 2))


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
