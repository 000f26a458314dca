"""A run in progress, the record that it leaves, and the callbacks that watch it."""

import math
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from torch import Tensor, nn

from gatewise.settings import TrainSettings
from gatewise.stored import Stored
from gatewise.train.batches import Batch
from gatewise.train.objective import Loss, Objective
from gatewise.train.update import Updater


@dataclass(frozen=True)
class Record:
    """One stretch of training, up to a validation. A value that was not finite is None."""

    step: int
    loss: float | None
    valid_loss: float | None
    gradient_norm: float | None
    learning_rate: float


@dataclass
class History(Stored):
    """What happened in a run. Callbacks may add JSON to `diagnostics`; the model file keeps it."""

    records: list[Record] = field(default_factory=list)
    steps: int = 0
    skipped: int = 0
    best_step: int = 0
    best_loss: float | None = None
    stopped_early: bool = False
    interrupted: bool = False
    diagnostics: dict[str, Any] = field(default_factory=dict)


class Run:
    """Everything that changes while training. Callbacks read it, and may set `stop`.

    Attributes:
        step: Steps finished so far.
        batch, loss, gradient_norm: Those of the latest step. The norm is before clipping.
    """

    batch: Batch

    def __init__(self, model: nn.Module, loss: Loss, settings: TrainSettings) -> None:
        self.model, self.settings = model, settings
        self.objective = Objective(model, loss, settings.truncate)
        self.updater = Updater(model, settings)
        self.history = History()
        self.loss = self.gradient_norm = math.nan
        self.stop = False
        self.best_weights: dict[str, Tensor] | None = None
        self.lowest = math.inf
        self.since_gain = 0
        self.skipped_in_a_row = 0
        self.recent: list[tuple[float, float]] = []

    @property
    def step(self) -> int:
        return self.history.steps

    @property
    def finished(self) -> bool:
        return self.stop or self.history.stopped_early or self.step >= self.settings.max_steps

    def count_step(self, applied: bool) -> None:
        self.history.steps += 1
        self.history.skipped += not applied
        self.skipped_in_a_row = 0 if applied else self.skipped_in_a_row + 1
        if applied:
            self.recent.append((self.loss, self.gradient_norm))

    def record(self, valid_loss: float | None) -> None:
        """Close a stretch. The model must hold the weights that `valid_loss` was measured on."""
        loss, norm = map(fmean, zip(*self.recent, strict=True)) if self.recent else (None, None)
        self.recent = []
        shown = valid_loss if valid_loss is not None and math.isfinite(valid_loss) else None
        rate = self.updater.learning_rate(self.step - 1)
        self.history.records.append(Record(self.step, loss, shown, norm, rate))

        watched = loss if valid_loss is None else shown
        gained = watched is not None and watched < self.lowest
        if watched is not None and gained:
            self.lowest, self.since_gain = watched, 0
        elif self.settings.length_at(self.step - 1) is None:
            self.since_gain += 1
        self.updater.note_validation(self.since_gain)

        if valid_loss is not None:
            self.history.stopped_early = 0 < self.settings.patience <= self.since_gain
            self.history.stopped_early &= self.step < self.settings.max_steps
        if gained or valid_loss is None:
            self.keep_weights(shown)

    def keep_weights(self, valid_loss: float | None = None) -> None:
        """Make the model's present weights the ones that the run ends with, if they are finite."""
        weights = self.model.state_dict()
        if all(weight.isfinite().all() for weight in self.updater.weights):
            self.best_weights = {name: weight.clone() for name, weight in weights.items()}
            self.history.best_step, self.history.best_loss = self.step, valid_loss


class Callback:
    """Watches a run. Override the moments that you need."""

    def on_start(self, run: Run) -> None:
        """Before the first step, which is not step 0 in a resumed run."""

    def on_gradients(self, run: Run) -> None:
        """After the backward pass, before clipping. The gradients may not be finite."""

    def on_step(self, run: Run) -> None:
        """After each step, applied or skipped."""

    def on_validation(self, run: Run) -> None:
        """After each new entry in `run.history.records`, with or without validation data."""

    def on_divergence(self, run: Run) -> None:
        """Before the run fails. Raise a `GatewiseError` to replace the trainer's message."""

    def on_end(self, run: Run) -> None:
        """However the run ends. The model holds the weights that it will keep."""
