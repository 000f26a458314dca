"""Recordings as training examples: the split, the fitted signals and the batches."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gatewise.arrays import Floats
from gatewise.doctor.case import Context
from gatewise.estimator.space import POOLINGS, Range, Space
from gatewise.tasks.shared.sensors.recordings import Recordings
from gatewise.tasks.shared.sensors.signals import EncodedSignals, Signals
from gatewise.tasks.shared.sensors.spans import Spans
from gatewise.tasks.shared.sensors.training import plan
from gatewise.tasks.shared.sensors.training.plan import S
from gatewise.train import Batch, Sampler, step_rng


def fit_signals(
    settings: S, train: Recordings, per_step: bool, parent: Signals | None
) -> tuple[S, Signals]:
    """The settings with their defaults chosen, and the signals fitted or taken from a parent."""
    signals = parent
    if signals is None:
        settings = plan.with_shape(settings, train, per_step)
        framing = plan.framing_for(settings, train)
        signals = Signals.fit(train, framing, settings.preparation, settings.signals.change_lag)
    return plan.with_budget(settings, signals.framing, train), signals


def batches(
    signals: Signals,
    encoded: EncodedSignals,
    targets: NDArray[Any],
    weights: Floats,
    *,
    size: int,
    seed: int,
    noise: float = 0.0,
) -> Callable[[int], Batch]:
    """Batches of spans. `targets` and `weights` have an entry for each step, or each sequence."""
    framing = signals.framing
    spans = framing.windows(encoded.offsets)
    if framing.per_step:
        answered = np.concatenate([[0], np.cumsum(weights > 0)])
        spans = spans.take(
            np.flatnonzero(answered[spans.starts + spans.lengths] > answered[spans.starts])
        )
    else:
        spans = spans.take(np.flatnonzero(weights[spans.owners]))
    sampler = Sampler(len(spans.starts), size, seed, spans.lengths)
    deviations = np.float32(noise) * signals.measured

    def batch(step: int) -> Batch:
        chosen = spans.take(sampler.rows(step))
        rng = step_rng(seed, step)
        if noise and framing.segment > 1:
            # A later start cuts the segments in other places.
            late = rng.integers(np.minimum(framing.segment, chosen.lengths // 8) + 1)
            chosen = Spans(chosen.owners, chosen.starts + late, chosen.lengths - late)
        inputs = signals.inputs(encoded, chosen)
        if noise:
            x = inputs["x"]
            x += deviations * rng.standard_normal(x.shape, np.float32)
        if not framing.per_step:
            return Batch(inputs, targets[chosen.owners], weights[chosen.owners])
        steps = framing.samples(chosen)[0][..., 0]
        real = np.arange(steps.shape[1]) < chosen.lengths[:, None]
        return Batch(inputs, targets[steps], weights[steps] * real, per_step=True)

    return batch


def with_input_names(context: Context, signals: Signals, batch: Batch) -> Context:
    """Tell a diagnosis which channels of a batch are which columns."""
    numeric = signals.preparation.numeric
    derived = [None] * (batch.inputs["x"].shape[-1] - len(numeric))
    return replace(context, argument="x", names=[*numeric, *derived])


def search_space(signals: Signals) -> Space:
    return {"noise": Range(0, 0.6)} | ({} if signals.framing.per_step else {"pool": POOLINGS})
