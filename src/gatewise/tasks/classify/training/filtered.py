"""A sensor classifier that blends its recurrent network with a linear model on fixed filters."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gatewise.arrays import Floats, Ints
from gatewise.estimator.ridge import fit_ridge
from gatewise.tasks.classify.pipeline import SensorClassifyPipeline
from gatewise.tasks.classify.training import calibration
from gatewise.tasks.classify.training.examples import LabelledExamples
from gatewise.tasks.shared.sensors.signals import EncodedSignals
from gatewise.tasks.shared.sensors.spans import SAMPLES_IN_A_CALL, Spans
from gatewise.tasks.shared.sensors.training.filters import FilterBank
from gatewise.tasks.shared.sensors.training.splitting import copies_and_units
from gatewise.tasks.shared.sensors.training.weighting import weights_for
from gatewise.train.batches import as_tensor

# The linear model is fitted on no more than these.
MOST_SEQUENCES, MOST_SAMPLES = 3000, 5_000_000
# It predicts 1 for the right class and 0 for the others. Logits are usually this much larger.
USUAL_SCALE = 8.0


class FilteredNetwork(nn.Module):
    """Only `network` is trained by gradients.

    Attributes:
        weights: The linear model's, with the biases in the first row.
        scale, shift: They make its outputs calibrated logits.
        share: The linear model's say in the blend.
    """

    def __init__(self, network: nn.Module, pipeline: SensorClassifyPipeline, filters: int) -> None:
        super().__init__()
        signals, classes = pipeline.signals, len(pipeline.classes)
        self.network = network
        self.bank = FilterBank(
            len(signals.preparation.numeric), filters, pipeline.span, signals.framing.segment
        )
        self.weights = nn.Buffer(torch.zeros(1 + self.bank.size, classes))
        self.scale, self.shift = nn.Buffer(torch.zeros(())), nn.Buffer(torch.zeros(classes))
        self.share = nn.Buffer(torch.zeros(()))

    def forward(
        self,
        x: Tensor,
        lengths: Tensor,
        events: Tensor | None = None,
        resets: Tensor | None = None,
    ) -> tuple[Tensor, Any]:
        linear = self._linear(x, lengths)
        own, state = self.network(x, lengths, events, resets)
        return (1 - self.share) * own + self.share * linear, state

    @torch.no_grad()
    def filters_alone(self, inputs: Any) -> Floats:
        return self._linear(*self._given(inputs)).cpu().numpy()

    @torch.no_grad()
    def fit_linear(self, examples: LabelledExamples[Any], parent: Any, seed: int) -> Floats:
        """Fit the linear model, and calibrate it on each sequence as if that were left out.

        Gives what each sequence adds to its own logits, by being in the fit. `parent` is the
        `init_from` network, or None.
        """
        pipeline, recordings = examples.pipeline, examples.read
        classes, signals, rng = pipeline.classes, pipeline.signals, np.random.default_rng(seed)
        codes = classes.codes(pipeline.labels_of(recordings), recordings.name)
        chosen = _affordable(codes, signals.framing.whole(recordings.offsets).lengths, rng)
        by_heart = np.zeros((len(codes), len(classes)))
        recordings, codes = recordings.select(chosen), codes[chosen]
        encoded, sample_weight = signals.encode(recordings), weights_for(recordings, per_step=False)
        if not self.bank.slopes.any():
            self.bank.draw(
                *self._given(signals.inputs(encoded, _some(pipeline, encoded, rng))), rng
            )
        features = signals.outputs(encoded, lambda x: self.bank(*self._given(x)).cpu().numpy())

        start = np.zeros(self.weights.shape) if parent is None else parent.weights.cpu().numpy()
        targets = np.eye(len(classes))[codes]
        unexplained = targets - features @ start[1:] - start[0]
        weights, errors = fit_ridge(
            features, unexplained, sample_weight, copies_and_units(recordings)
        )
        self.weights.copy_(torch.as_tensor(start + weights))
        # A parent may have learned these sequences, so they say nothing of its confidence.
        if parent is None:
            self._calibrate(pipeline, targets - errors, codes, sample_weight)
        by_heart[chosen] = features @ weights[1:] + weights[0] - (unexplained - errors)
        return self.scale.item() * by_heart

    def _linear(self, x: Tensor, lengths: Tensor) -> Tensor:
        outputs = self.bank(x, lengths) @ self.weights[1:] + self.weights[0]
        return self.scale * outputs + self.shift

    def _calibrate(
        self, pipeline: SensorClassifyPipeline, left_out: Floats, codes: Ints, sample_weight: Floats
    ) -> None:
        classes = pipeline.classes
        expected = calibration.expected_logits(classes)
        logits = USUAL_SCALE * (left_out - classes.shares) + expected
        evidence, shares = calibration.factors(classes, [logits], codes, sample_weight)
        scale = evidence * USUAL_SCALE
        shift = expected + (shares - 1) * np.log(classes.shares) - scale * classes.shares
        self.scale.fill_(scale)
        self.shift.copy_(torch.as_tensor(shift))

    def _given(self, inputs: Any) -> tuple[Tensor, Tensor]:
        device = self.weights.device
        return as_tensor(inputs["x"], device), as_tensor(inputs["lengths"], device)


def _affordable(codes: Ints, lengths: Ints, rng: np.random.Generator) -> Ints:
    """The sequences to fit on. If that is not all of them, each class still has a few."""
    order = rng.permutation(np.flatnonzero(codes >= 0))
    count = min(MOST_SEQUENCES, int(MOST_SAMPLES / lengths.mean()))
    few = [order[codes[order] == code][:5] for code in np.unique(codes[order])]
    return np.union1d(order[:count], np.concatenate(few))


def _some(pipeline: SensorClassifyPipeline, encoded: EncodedSignals, rng: Any) -> Spans:
    spans = pipeline.signals.framing.windows(encoded.offsets)
    count = max(SAMPLES_IN_A_CALL // int(spans.lengths.max()), 2)
    return spans.take(rng.permutation(len(spans.lengths))[:count])
