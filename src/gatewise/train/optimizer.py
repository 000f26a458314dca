"""Adam, AdamW and SGD, through torch's functions.

Building any of torch's optimiser classes imports its compiler, which takes seconds.
"""

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from gatewise.settings import TrainSettings

SECOND_BETA, EPSILON = 0.999, 1e-8


class Optimizer:
    """`state` holds, for each weight, its mean gradient, its mean square and its update count."""

    def __init__(self, weights: list[Tensor], settings: TrainSettings) -> None:
        self.weights, self.settings = weights, settings
        self.state = [
            (torch.zeros_like(w), torch.zeros_like(w), torch.zeros((), device=w.device))
            for w in weights
        ]

    def step(self, rate: float) -> None:
        """Update each weight that has a gradient."""
        live = [i for i, weight in enumerate(self.weights) if weight.grad is not None]
        # Decay on a bias would wear away the forget gate's, which gives the layer its memory.
        self._update(
            [i for i in live if self.weights[i].ndim > 1], rate, self.settings.weight_decay
        )
        self._update([i for i in live if self.weights[i].ndim <= 1], rate, 0.0)

    def _update(self, chosen: list[int], rate: float, decay: float) -> None:
        if not chosen:
            return
        rule, momentum = self.settings.optimizer, self.settings.momentum
        weights = [self.weights[i] for i in chosen]
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        means, squares, counts = map(list, zip(*(self.state[i] for i in chosen), strict=True))
        if rule == "sgd":
            sgd(
                weights,
                gradients,
                means,
                lr=rate,
                weight_decay=decay,
                momentum=momentum,
                dampening=0.0,
                nesterov=False,
                maximize=False,
            )
            return
        # The fused step has no complex numbers, and ignores strides: it would write past a slice.
        has_complex = any(map(torch.is_complex, weights))
        is_contiguous = all(map(Tensor.is_contiguous, weights + gradients))
        adam(
            weights,
            gradients,
            means,
            squares,
            [],
            counts,
            lr=rate,
            weight_decay=decay,
            decoupled_weight_decay=rule == "adamw",
            beta1=momentum,
            beta2=SECOND_BETA,
            eps=EPSILON,
            fused=is_contiguous and not has_complex,
            has_complex=has_complex,
            amsgrad=False,
            maximize=False,
        )
