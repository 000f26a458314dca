"""Defaults that follow from the data's size and shape, never from its name."""

import math
from dataclasses import replace
from typing import TypeVar

import numpy as np

from gatewise.errors import GatewiseError
from gatewise.notes import note
from gatewise.settings import TrainSettings
from gatewise.tasks.shared.sensors.recordings import Recordings
from gatewise.tasks.shared.sensors.settings import SensorSettings
from gatewise.tasks.shared.sensors.signals import Signals
from gatewise.tasks.shared.sensors.spans import Framing

S = TypeVar("S", bound=SensorSettings)

LONGEST_WHOLE_RUN = 512
DEFAULT_WINDOW = 256
LONGEST_SHAPE = 128
USUAL_LONGEST_SEGMENT = 16
FILTERS, MOST_SEQUENCES_FILTERED = 1024, 20_000
# Below this many sequences, the fifth that is held out is worth training on in the end.
FEW_SEQUENCES = 2000
FEW_STEPS = 100_000
EPOCHS = 60
FEWEST_STEPS, MOST_STEPS = 400, 6000
# Recurrent steps, over all rows of all batches: about a minute on two cores at the default width.
WORK = 12_000_000


def has_answer_for_each_step(recordings: Recordings, settings: SensorSettings) -> bool:
    if settings.data.per_step is not None:
        return settings.data.per_step
    changing = recordings.first_changing()
    if changing is not None:
        note(f"The answer changes within {recordings.label(changing)}: each step gets its own.")
    return changing is not None


def with_shape(settings: S, train: Recordings, per_step: bool) -> S:
    """Choose how the signals are framed, and the network that reads them."""
    settings = settings.with_defaults(per_step=per_step, dropout=0.2, noise=0.1)
    if per_step:
        window = max(DEFAULT_WINDOW, 4 * (settings.training.truncate or 0))
        long = train.lengths.max() > max(LONGEST_WHOLE_RUN, window)
        hidden = 32 if len(train.inputs) < FEW_STEPS else 64
        return settings.with_defaults(window=window if long else 0, hidden=hidden)
    # A short sequence is told by its shape. A long one is told by its texture as well.
    textured = np.median(train.lengths) > LONGEST_SHAPE
    return settings.with_defaults(
        segment=_segment(settings, train), change_lag=int(textured), pool="several"
    )


def with_filters(settings: S, signals: Signals, train: Recordings) -> S:
    """Choose whether a classifier has fixed filters. They describe a whole sequence of numbers."""
    possible = not signals.framing.per_step and signals.preparation.numeric
    if settings.signals.filters and not possible:
        raise GatewiseError("--filters needs one label for each sequence, and inputs of numbers.")
    # They read on through downtime. And with many examples, they cost more time than they gain.
    useful = train.downtime is None and len(train) <= MOST_SEQUENCES_FILTERED
    return settings.with_defaults(filters=FILTERS if possible and useful else 0)


def framing_for(settings: SensorSettings, train: Recordings) -> Framing:
    asked, per_step = settings.signals, bool(settings.data.per_step)
    if per_step:
        _refuse_what_sees_ahead(settings)
    if asked.stride and not asked.stride <= asked.window:
        raise GatewiseError("--stride needs a --window that is at least as long.")
    span = min(filter(None, (asked.window, asked.crop)), default=int(train.lengths.max()))
    return Framing(
        per_step=per_step,
        segment=asked.segment,
        crop=asked.crop,
        window=asked.window,
        stride=asked.stride or max(1, asked.window // (4 * asked.segment) * asked.segment),
        circular=span if asked.padding == "circular" else None,
    )


def with_budget(settings: S, framing: Framing, train: Recordings) -> S:
    """Choose the batch size and the number of steps."""
    lengths = framing.windows(train.offsets).lengths / framing.segment
    rows = 16 if len(lengths) < 200 else 32 if len(lengths) < 5000 else 64
    settings = settings.with_defaults(batch_size=rows)
    rows = min(settings.training.batch_size, len(lengths))
    wanted = np.clip(EPOCHS * len(lengths) / rows, FEWEST_STEPS, MOST_STEPS)
    affordable = WORK / (rows * lengths.mean() * (1 + settings.model.bidirectional))
    steps = int(round(min(wanted, max(affordable, FEWEST_STEPS / 2)), -1))
    # A few units with an answer at every step are soon learned by heart, unless the weights decay
    # about as fast as the run is long.
    decay = FEWEST_STEPS / max(steps, FEWEST_STEPS) if framing.per_step else 0.05
    return settings.with_defaults(
        max_steps=steps,
        learning_rate=0.05 if settings.training.optimizer == "sgd" else 5e-3,
        weight_decay=decay if settings.training.optimizer == "adamw" else 0.0,
        refit=len(train) < FEW_SEQUENCES and settings.run.valid is None,
    )


def in_recurrent_steps(settings: SensorSettings) -> TrainSettings:
    """The training settings, with lengths in segments as the trainer counts them."""
    training, segment = settings.training, settings.signals.segment
    if training.truncate and settings.model.bidirectional:
        raise GatewiseError("--truncate carries the state forward, so it needs --no-bidirectional.")
    return replace(
        training,
        curriculum=tuple(math.ceil(length / segment) for length in training.curriculum),
        truncate=training.truncate and math.ceil(training.truncate / segment),
    )


def _refuse_what_sees_ahead(settings: SensorSettings) -> None:
    signals = settings.signals
    offending = {
        "--bidirectional": settings.model.bidirectional,
        "--segment": signals.segment > 1,
        "--crop": signals.crop,
        "--padding circular": signals.padding == "circular",
    }
    if name := next((name for name, asked in offending.items() if asked), None):
        raise GatewiseError(
            f"{name} is for one answer a sequence. Here each step gets its own, from that step "
            "and those before it. Leave it out; --window limits how far back a step looks."
        )


def _segment(settings: SensorSettings, train: Recordings) -> int:
    """About the square root of the length for one channel, and fewer for several."""
    limits = filter(None, (settings.signals.window, settings.signals.crop))
    length = min([float(np.median(train.lengths)), *limits])
    timed = train.events is not None or train.downtime is not None
    wanted = 1 if timed else math.sqrt(length / train.inputs.shape[1])
    wanted = max(min(wanted, USUAL_LONGEST_SEGMENT), length / LONGEST_WHOLE_RUN)
    return 2 ** max(0, round(math.log2(wanted)))
