"""The linear baseline for sensor runs."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from gatewise.estimator.linear import LinearFilter, side_by_side, start_at_zero
from gatewise.tasks.shared.sensors.signals import Signals
from gatewise.tasks.shared.training.channels import Channels

SAMPLES_READ, BINS = 31, 32


class LinearSensors(nn.Module):
    """For each step, a filter. For a sequence, a linear map of its means over equal stretches."""

    def __init__(self, signals: Signals, outputs: int, with_spread: bool) -> None:
        super().__init__()
        preparation, self.with_spread = signals.preparation, with_spread
        self.per_step = signals.framing.per_step
        self.channels = Channels(
            len(preparation.numeric), preparation.category_sizes, derived=signals.derived
        )
        size = signals.framing.segment * self.channels.output_size + len(signals.event_scales)
        self.head = (
            LinearFilter(size, outputs, taps=SAMPLES_READ)
            if self.per_step
            else nn.Linear(BINS * size, outputs)
        )
        self.scale = start_at_zero(self.head, size * (SAMPLES_READ if self.per_step else BINS))

    def forward(
        self,
        x: Tensor,
        lengths: Tensor,
        events: Tensor | None = None,
        resets: Tensor | None = None,
        state: Any = None,
    ) -> tuple[Tensor, Any]:
        x = self.scale * side_by_side([self.channels(x).flatten(2), events])
        if self.per_step:
            output, state = self.head(x, state, lengths)
        else:
            output = self.head(_binned(x, lengths).flatten(1))
        if self.with_spread:
            output = torch.stack([output[..., 0], functional.softplus(output[..., 1])], dim=-1)
        return output, state


def _binned(x: Tensor, lengths: Tensor) -> Tensor:
    """(batch, BINS, n). In a sequence with fewer steps than that, neighbouring bins share one."""
    edges = torch.arange(BINS + 1, device=x.device)[:, None] * lengths[:, None, None] / BINS
    steps = torch.arange(x.shape[1], device=x.device)
    inside = (steps >= edges[:, :-1].floor()) & (steps < edges[:, 1:].ceil())
    return inside / inside.sum(dim=2, keepdim=True).clamp(min=1) @ x
