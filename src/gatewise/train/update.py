"""From a gradient to new weights: clipping, the schedule, the optimiser and averaging."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import clip_grad_norm_, clip_grads_with_norm_, get_total_norm

from gatewise.nn import Recurrent
from gatewise.settings import TrainSettings
from gatewise.train.optimizer import Optimizer

WARM_UP = 0.25
PLATEAU_FACTOR = 0.5
PLATEAU_PATIENCE = 3
RECENT_NORMS = 100
FEWEST_NORMS = 10


def _cosine(done: float) -> float:
    return (1 + math.cos(math.pi * done)) / 2


def _one_cycle(done: float) -> float:
    if done < WARM_UP:
        return 1 - 0.96 * _cosine(done / WARM_UP)
    return _cosine((done - WARM_UP) / (1 - WARM_UP))


# The share of the run that is done -> the share of the peak learning rate.
SCHEDULES: dict[str, Callable[[float], float]] = {
    "one-cycle": _one_cycle,
    "cosine": _cosine,
    "step": lambda done: 0.1 ** ((done >= 0.5) + (done >= 0.75)),
    "plateau": lambda done: 1.0,
    "constant": lambda done: 1.0,
}


class Updater:
    """Changes a model's weights, given their gradients."""

    def __init__(self, model: nn.Module, settings: TrainSettings) -> None:
        self.settings = settings
        self.weights: list[Tensor] = [w for w in model.parameters() if w.requires_grad]
        self.layers = _layers(model)
        self.optimizer = Optimizer(self.weights, settings)
        self.averages = [w.detach().clone() for w in self.weights] if settings.average else []
        self.recent_norms: list[float] = []
        self.plateaus = 0

    def clear_gradients(self) -> None:
        for weight in self.weights:
            weight.grad = None

    def gradient_norm(self) -> float:
        return get_total_norm([w.grad for w in self.weights if w.grad is not None]).item()

    def learning_rate(self, step: int) -> float:
        share = SCHEDULES[self.settings.schedule](step / self.settings.max_steps)
        return self.settings.learning_rate * share * PLATEAU_FACTOR**self.plateaus

    def clip(self, norm: float) -> None:
        mode, limit = self.settings.clip_mode, self.settings.clip
        if mode == "quantile":
            if len(self.recent_norms) >= FEWEST_NORMS:
                limit = float(np.quantile(self.recent_norms, self.settings.clip_quantile))
            self.recent_norms = [*self.recent_norms, norm][-RECENT_NORMS:]
        if not 0 < limit < norm:
            return
        if mode == "layer":
            for layer in self.layers:
                clip_grad_norm_(layer, limit)
        else:
            clip_grads_with_norm_(self.weights, limit, torch.tensor(norm))

    @torch.no_grad()
    def step(self, step: int) -> None:
        self.optimizer.step(self.learning_rate(step))
        if self.averages:
            # A short memory at first, or the average would cling to the random start.
            decay = min(self.settings.average, step / (step + 9))
            torch._foreach_lerp_(self.averages, self.weights, 1 - decay)

    def note_validation(self, since_gain: int) -> None:
        """On the plateau schedule, cut the rate each time that patience runs out."""
        if self.settings.schedule == "plateau" and since_gain:
            self.plateaus += since_gain % PLATEAU_PATIENCE == 0

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Give the model its averaged weights for a while, if any are kept."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def state_dict(self) -> dict[str, Any]:
        return {
            "optimizer": self.optimizer.state,
            "averages": self.averages,
            "recent_norms": self.recent_norms,
            "plateaus": self.plateaus,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.state = state["optimizer"]
        self.averages, self.recent_norms = state["averages"], state["recent_norms"]
        self.plateaus = state["plateaus"]

    @torch.no_grad()
    def _swap(self) -> None:
        for average, weight in zip(self.averages, self.weights, strict=False):
            held = weight.clone()
            weight.copy_(average)
            average.copy_(held)


def _layers(module: nn.Module) -> list[list[Tensor]]:
    """The weights of each layer. A recurrent layer counts as one, whatever its cell holds."""
    if isinstance(module, Recurrent):
        return [list(module.parameters())]
    own: dict[str, list[Tensor]] = {}
    for name, weight in module.named_parameters(recurse=False):
        # torch's stacked layers end their names in _l0, _l1 and so on.
        depth = name.removesuffix("_reverse").rpartition("_l")[2]
        own.setdefault(depth if depth.isdigit() else "", []).append(weight)
    return [*own.values(), *(layer for child in module.children() for layer in _layers(child))]
