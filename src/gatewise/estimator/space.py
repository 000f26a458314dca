"""The settings that `tune` searches, and how far."""

from dataclasses import dataclass
from typing import Any

from gatewise.settings import TaskSettings


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    whole: bool = False


@dataclass(frozen=True)
class Choice:
    values: tuple[Any, ...]


Space = dict[str, Range | Choice]

DROPOUT = Range(0, 0.6)
POOLINGS = Choice(("last", "mean", "max", "attention", "several"))


def common_space(settings: TaskSettings) -> Space:
    """Ranges around the values that a task chose for its data."""
    training, hidden = settings.training, settings.model.hidden
    scaled = [tuple(max(1, int(width * by)) for width in hidden) for by in (0.25, 0.5, 1, 1.5, 2)]
    space: Space = {
        "learning_rate": Range(training.learning_rate / 4, training.learning_rate * 4),
        "dropout": DROPOUT,
        "hidden": Choice((*scaled, (*scaled[1], scaled[1][-1]), (*hidden, hidden[-1]))),
        "cell": Choice(("lstm", "gru", "layernorm-lstm")),
    }
    if training.weight_decay and training.optimizer == "adamw":
        space["weight_decay"] = Range(training.weight_decay / 10, training.weight_decay * 5)
    return space
