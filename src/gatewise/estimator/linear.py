"""Parts from which a task builds its linear baseline."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

WORDS_READ = 5


class LinearFilter(nn.Module):
    """A linear map of the latest `taps` steps, or of those around each. Called as `Stack` is."""

    def __init__(
        self, input_size: int, output_size: int, centred: bool = False, taps: int = WORDS_READ
    ) -> None:
        super().__init__()
        self.output_size, self.centred, self.behind = output_size, centred, taps - 1
        self.weights = nn.Conv1d(input_size, output_size, taps, padding=taps // 2 if centred else 0)

    def forward(
        self, x: Tensor, state: Any = None, lengths: Tensor | None = None, resets: None = None
    ) -> tuple[Tensor, Tensor]:
        x = torch.where(real_steps(x, lengths)[..., None], x, 0)
        if not self.centred:
            x = torch.cat([last_steps(x[:, :0], self.behind) if state is None else state, x], dim=1)
        return self.weights(x.transpose(1, 2)).transpose(1, 2), last_steps(x, self.behind)


def start_at_zero(layer: nn.Module, inputs: int) -> float:
    """Also gives a scale for the inputs, or Adam's steps would grow with their number."""
    for weight in layer.parameters():
        nn.init.zeros_(weight)
    return min(1.0, 8 * inputs**-0.5)


def side_by_side(parts: Sequence[Tensor | None]) -> Tensor:
    return torch.cat([part for part in parts if part is not None], dim=-1)


def real_steps(x: Tensor, lengths: Tensor | None) -> Tensor:
    """(batch, steps): where `x` is not padding."""
    if lengths is None:
        return x.new_ones(x.shape[:2], dtype=torch.bool)
    return torch.arange(x.shape[1], device=x.device) < lengths[:, None]


def last_steps(x: Tensor, count: int) -> Tensor:
    """The last `count` entries on axis 1, after zeros if there are fewer."""
    return torch.cat([x.new_zeros(len(x), count, *x.shape[2:]), x], dim=1)[:, x.shape[1] :]
