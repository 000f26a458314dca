"""Modules that read a whole sequence, as cells that give at each step the result so far."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from gatewise.nn import Pool, Recurrent


class _RunningMean(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.state_sizes = (size, 1)

    def forward(self, x: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        mean, count = state
        return mean + (x - mean) / (count + 1), count + 1


class _RunningMax(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.state_sizes = (size, 1)

    def forward(self, x: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        largest, begun = state
        return torch.where(begun > 0, torch.maximum(largest, x), x), torch.ones_like(begun)


class _RunningAttention(nn.Module):
    def __init__(self, size: int, score: nn.Module) -> None:
        super().__init__()
        self.score, self.state_sizes = score, (size, 1, 1)

    def forward(self, x: Tensor, state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        (mean, log_total, begun), score = state, self.score(x)
        log_total = torch.where(begun > 0, torch.logaddexp(log_total, score), score)
        return mean + (x - mean) * (score - log_total).exp(), log_total, torch.ones_like(begun)


class _RunningPool(nn.Module):
    def __init__(self, pool: Pool) -> None:
        super().__init__()
        self.time_axis = int(pool.batch_first)
        cells: dict[str, Callable[[], nn.Module]] = {
            "mean": lambda: _RunningMean(pool.size),
            "max": lambda: _RunningMax(pool.size),
            "attention": lambda: _RunningAttention(pool.size, pool.score),
        }
        self.running = None
        if pool.kind != "last":
            self.running = Recurrent(cells[pool.kind](), batch_first=pool.batch_first)

    def forward(self, outputs: Tensor, lengths: Any = None) -> Tensor:
        outputs = outputs if self.running is None else self.running(outputs)[0]
        return outputs.select(self.time_axis, -1)


# For each kind of module, its running form. That is called with the same arguments.
# A task's own module gives its form from a method, `running_form`.
RUNNING_FORMS: dict[type[nn.Module], Callable[[Any], nn.Module]] = {Pool: _RunningPool}
