"""A Mamba-style selective state-space layer, written as a cell."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from gatewise.studies.baselines.size import lstm_parameters

TAPS = 4
STEP_RANK = 8
SHORTEST_STEP, LONGEST_STEP = 1e-3, 1e-1

Vectors = tuple[Tensor, ...]


class StateSpaceCell(nn.Module):
    """One Mamba block (Gu and Dao, 2023), about as large as an LSTM of the same widths.

    Mamba's state is a matrix of channels by modes. Here each mode is a vector of its own, so the
    cell compiles. The inputs that the short convolution looks back on come first in the state.

    Args:
        modes: How many rates of decay each channel has.
    """

    def __init__(self, input_size: int, hidden_size: int, modes: int = 4) -> None:
        super().__init__()
        for_each_channel = 2 * input_size + hidden_size + 2 * STEP_RANK + 3 * modes + TAPS + 4
        channels = max(1, lstm_parameters(input_size, [hidden_size]) // for_each_channel)
        self.input_size, self.hidden_size, self.modes = input_size, hidden_size, modes
        self.state_sizes = (channels,) * (TAPS - 1 + modes)
        self.expand = nn.Linear(input_size, 2 * channels)
        self.taps = nn.Parameter(torch.empty(TAPS, channels).uniform_(-1, 1) / TAPS**0.5)
        self.select = nn.Linear(channels, STEP_RANK + 2 * modes, bias=False)
        self.step_size = nn.Linear(STEP_RANK, channels)
        self.log_rates = nn.Parameter(
            torch.arange(1.0, modes + 1).log()[:, None].repeat(1, channels)
        )
        self.skip = nn.Parameter(torch.ones(channels))
        self.contract = nn.Linear(channels, hidden_size, bias=False)
        with torch.no_grad():
            steps = self.step_size.bias.uniform_(math.log(SHORTEST_STEP), math.log(LONGEST_STEP))
            steps.exp_().expm1_().log_()  # so that softplus gives those steps back

    def forward(self, x: Tensor, state: Vectors) -> tuple[Tensor, Vectors]:
        u, gate = self.expand(x).chunk(2, dim=-1)
        recent, modes = (*state[: TAPS - 1], u), state[TAPS - 1 :]
        u = functional.silu(_dot(self.taps.unbind(), recent))
        low_rank, b, c = self.select(u).split([STEP_RANK, self.modes, self.modes], dim=-1)
        step = functional.softplus(self.step_size(low_rank))
        modes = tuple(
            torch.exp(-step * rate) * mode + step * u * written
            for mode, rate, written in zip(modes, self.log_rates.exp(), b.split(1, -1), strict=True)
        )
        y = (_dot(c.split(1, -1), modes) + self.skip * u) * functional.silu(gate)
        y = self.contract(y * torch.rsqrt(y.square().mean(-1, keepdim=True) + 1e-5))
        return y + x if self.input_size == self.hidden_size else y, (*recent[1:], *modes)


def _dot(weights: Vectors, vectors: Vectors) -> Tensor:
    first, *rest = (weight * vector for weight, vector in zip(weights, vectors, strict=True))
    return sum(rest, first)
