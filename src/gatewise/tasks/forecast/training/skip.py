"""Where the decoder starts: at the blend of the references with the least error.

A small data set cannot settle even that blend, so it leans on the last reference, which is the
smoother or the regression.
"""

import numpy as np
import torch
from torch import nn

from gatewise.arrays import Floats
from gatewise.estimator.runner import TorchRunner
from gatewise.tasks.forecast.intervals import normal_ends
from gatewise.tasks.forecast.pipeline import ForecastPipeline
from gatewise.tasks.forecast.references import count_references
from gatewise.tasks.forecast.training.examples import LARGEST_TARGET, WindowExamples
from gatewise.tasks.forecast.training.heads import HALF_LIVES, Decoder, fading_over
from gatewise.tasks.forecast.training.network import DEVIATIONS
from gatewise.tasks.forecast.training.plan import ENOUGH_HORIZONS
from gatewise.train import Batch

FITTED_STEPS, FINAL_STEPS, CORRECTED_STEPS = 50_000, 200_000, 8_000
# Every weight is pulled towards 0 by this ridge, and towards the last reference by one of these.
RIDGE, PULLS = 0.003, (0.0, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0)
# A panel needs little prior, whatever one stretch of validation says. The pull is at most this
# number over the number of series.
PRIOR_SERIES = 200
# One stretch of a small data set may favour weights that only replay its own bend. So an anchored
# decoder's pull is at least this number over the number of horizons.
PRIOR_HORIZONS = 300
# By chance, two forecasts' errors differ by this share over the root of the number of horizons,
# and by more over the first few.
CHANCE_IN_ONE_HORIZON = 0.2
REWEIGHTINGS, TYPICAL_RESIDUAL, SMALLEST_RESIDUAL = 5, 0.3, 0.05
# A range is much wider from this factor on. The validation steps of a steady trend give 1.25.
MUCH_WIDER = 1.3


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


def correct_skip_path(network: nn.Module, examples: WindowExamples) -> None:
    """Add to the skip path the blend of the references that best explains the network's errors.

    One solve follows a change that would take many steps of training.
    """
    if examples.pipeline.stateful or not (decoders := decoders_of(network)):
        return
    batch = examples.batches(examples.count_for(CORRECTED_STEPS), seed=0, final=True)(0)
    errors = batch.target - TorchRunner(network)(batch.inputs)[..., 0].mean(axis=1)
    weights = batch.weight * TYPICAL_RESIDUAL / np.maximum(abs(errors), TYPICAL_RESIDUAL)
    terms = _terms(batch.inputs["references"]) * _freedom(batch, examples)[..., None]
    terms = terms.reshape(errors.size, -1).astype(np.float64)
    weighted = terms.T * (weights / max(weights.sum(), 1e-30)).ravel()
    gram = weighted @ terms + RIDGE * np.eye(len(weighted))
    change = torch.from_numpy(np.linalg.solve(gram, weighted @ errors.ravel()))
    for decoder in decoders:
        decoder.skip.data += change.to(decoder.skip)


def follow_wider_ranges(network: nn.Module, examples: WindowExamples, old: Floats | None) -> None:
    """A blend that suited the `old` ranges of the known numbers may fail far past them."""
    if old is None or (new := examples.pipeline.columns.known_ranges) is None:
        return
    if (np.ptp(new, axis=1) > MUCH_WIDER * np.ptp(old, axis=1)).any():
        correct_skip_path(network, examples)


def decoders_of(network: nn.Module) -> list[Decoder]:
    return [module for module in network.modules() if isinstance(module, Decoder)]


class SkipFit:
    """The skip path's weights for some examples, at any strength of the pull towards a prior."""

    def __init__(self, examples: WindowExamples, median: bool, final: bool = False) -> None:
        """A `final` fit favours the latest steps. It is not trained further, so it reads more."""
        self.median, pipeline, layout = median, examples.pipeline, examples.pipeline.layout
        # The regression is a prior only for data too small to settle the blend.
        is_small = (horizons := examples.horizons) < ENOUGH_HORIZONS
        self.has_prior = bool(layout.smoother or (layout.regression and is_small))
        inputs, target, weights = _rows(examples, median, final)
        self.prior = np.zeros(inputs.shape[1])
        # The last set of weights does not fade.
        self.prior[-1] = bool(layout.smoother or layout.regression)
        least = np.full(pipeline.references, PRIOR_HORIZONS / horizons if layout.anchored else 0.0)
        if pipeline.columns.has_input_references:
            # The references that read other inputs must be free to take the smoother's place.
            least[count_references(layout) :] = 0
        self.least_pulls = np.tile(least, len(HALF_LIVES))
        trust = weights = weights / weights.sum()
        # Weighting each row by the inverse of its residual turns squared errors into absolute ones.
        for _ in range(REWEIGHTINGS if median else 1):
            weighted = inputs.T * trust
            self.gram, self.moments = weighted @ inputs, weighted @ target
            residuals = inputs @ self.weights(0.0) - target
            trust = weights * TYPICAL_RESIDUAL / np.maximum(abs(residuals), SMALLEST_RESIDUAL)

    def weights(self, pull: float) -> Floats:
        pulls = np.maximum(pull, self.least_pulls)
        gram = self.gram + np.diag(RIDGE + pulls)
        return np.linalg.solve(gram, self.moments + pulls * self.prior)

    def best_pull(self, valid: WindowExamples) -> float:
        """The strongest pull that `valid` does not clearly speak against."""
        if not self.has_prior:
            return 0.0
        inputs, target, weights = _rows(valid, self.median, final=False)
        pulls = [pull for pull in PULLS if pull * valid.panel.grid.n_series <= PRIOR_SERIES]
        power = 1 if self.median else 2
        errors = np.array(
            [weights @ abs(inputs @ self.weights(pull) - target) ** power for pull in pulls]
        )
        chance = CHANCE_IN_ONE_HORIZON * (valid.horizons**-0.5 + 2 / valid.horizons)
        return pulls[np.flatnonzero(errors <= errors.min() * (1 + chance))[-1]]


def _rows(examples: WindowExamples, median: bool, final: bool) -> tuple[Floats, Floats, Floats]:
    """The terms of the linear forecast, the target and the weight, for each step that counts."""
    origins = examples.spread_out(examples.count_for(FINAL_STEPS if final else FITTED_STEPS))
    batch = examples.batch(origins)
    scored = batch.weight > 0
    # A target that was cut short says nothing of the references' weights.
    if (uncut := scored & (abs(batch.target) != LARGEST_TARGET)).any():
        scored = uncut
    weight = batch.weight * examples.final_weights(origins)[:, None] if final else batch.weight
    references, freedom = batch.inputs["references"], _freedom(batch, examples)
    needed = batch.target + (1 / freedom - 1) * (batch.target - references[..., -1])
    parts = (_terms(references), needed, weight * freedom ** (1 if median else 2))
    inputs, target, weights = (part[scored].astype(np.float64) for part in parts)
    return inputs, target, weights


def _freedom(batch: Batch, examples: WindowExamples) -> Floats:
    """For each step, the share of a departure from the smoother that the decoder lets through."""
    if not examples.pipeline.layout.anchored:
        return np.ones_like(batch.target)
    return batch.inputs["deviation"][..., 0].clip(max=1)


def _terms(values: Floats) -> Floats:
    fading = fading_over(values.shape[1]).numpy()[:, :, None]
    return (fading * values[:, :, None]).reshape(*values.shape[:2], -1)


def _start_at_normal_spreads(decoder: Decoder, quantiles: tuple[float, ...]) -> None:
    """Undo `network.finished`, so that each interval starts as a normal error would have it."""
    raw = 1 + np.log(np.expm1(np.diff([0, *normal_ends(quantiles)]) / DEVIATIONS))
    bias = decoder.output.bias.data.view(decoder.stride, -1)
    bias[:, 1 : decoder.outputs] = torch.from_numpy(np.tile(raw, 2))
