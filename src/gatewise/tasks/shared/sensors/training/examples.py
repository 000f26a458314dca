"""Recordings as training examples: the split, the fitted signals and the batches."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gatewise.arrays import Floats, Ints
from gatewise.doctor.case import Context
from gatewise.estimator.space import POOLINGS, Range, Space
from gatewise.estimator.splitting import held_out
from gatewise.notes import note
from gatewise.tasks.shared.sensors.recordings import Recordings
from gatewise.tasks.shared.sensors.settings import SensorSettings
from gatewise.tasks.shared.sensors.signals import Signals
from gatewise.tasks.shared.sensors.training import plan
from gatewise.tasks.shared.sensors.training.plan import S
from gatewise.train import Batch, Sampler, step_rng
from gatewise.wording import counted


def valid_source(settings: SensorSettings) -> tuple[Any, Any]:
    """`valid` as data and y. In Python it may be that pair already."""
    valid = settings.run.valid
    return valid if isinstance(valid, tuple) else (valid, None)


def split(
    recordings: Recordings, codes: Ints | None, settings: SensorSettings
) -> tuple[Recordings, Recordings | None]:
    """The training and validation parts: whole units, by class where `codes` has each step's."""
    share, units = settings.data.valid_share, recordings.units
    everything = np.arange(len(recordings))
    if len(recordings) == 1 and (cut := int(recordings.lengths[0] * (1 - share))) > 0 and share:
        note(f"There is one sequence, so its last {share:.0%} is for validation.")
        return recordings.select(everything, end=cut), recordings.select(everything, begin=cut)

    assert recordings.answers is not None
    answered = np.unique(recordings.owners[recordings.answers.notna()])
    if unanswered := len(recordings) - len(answered):
        note(f"Left out {counted(unanswered, 'sequence')} with nothing to learn from.")
        steps = np.isin(recordings.owners, answered)
        return split(recordings.select(answered), None if codes is None else codes[steps], settings)
    chosen = held_out(units[recordings.owners], codes, share, settings.training.seed)
    valid = chosen[recordings.starts]
    if not valid.any():
        return recordings, None
    note(f"Training on {counted((~valid).sum(), 'sequence')}, validating on {valid.sum():,}.")
    return recordings.select(everything[~valid]), recordings.select(everything[valid])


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
    recordings: Recordings,
    targets: NDArray[Any],
    weights: Floats,
    *,
    size: int,
    seed: int,
    noise: float = 0.0,
) -> Callable[[int], Batch]:
    """Batches of spans. `targets` and `weights` have an entry for each step, or each sequence."""
    encoded, framing = signals.encode(recordings), signals.framing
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
        inputs = signals.inputs(encoded, chosen)
        if noise:
            x = inputs["x"]
            x += deviations * step_rng(seed, step).standard_normal(x.shape, np.float32)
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
