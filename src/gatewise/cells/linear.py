"""Cells whose gates see only the input, so that the state's update is linear in the state."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from gatewise.cells.lstm import TensorPair
from gatewise.errors import GatewiseError
from gatewise.scan import watch


class MinGRUCell(nn.Module):
    """minGRU (Feng and others, 2024): a GRU with no weights on the state.

    As in `GRUCell`, the update gate keeps the old state and starts at `forget_bias`.
    """

    def __init__(self, input_size: int, hidden_size: int, forget_bias: float = 1.0) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.state_sizes = input_size, hidden_size, hidden_size
        self.from_input = nn.Linear(input_size, 2 * hidden_size)
        nn.init.constant_(self.from_input.bias[:hidden_size], forget_bias)

    def forward(self, x: Tensor, h: Tensor) -> Tensor:
        z, candidate = self.from_input(x).chunk(2, dim=-1)
        return candidate + watch("update", torch.sigmoid(z)) * (h - candidate)


class LRUCell(nn.Module):
    """The linear recurrent unit (Orvieto and others, 2023), followed by a GELU.

    Each unit is a complex number that turns and shrinks at every step. The state is their real
    and imaginary parts, since ONNX has no complex arithmetic.

    Args:
        input_size: The width of `x`.
        hidden_size: The number of complex units, and the width of the output.
        r_min: The least share of a unit that one step keeps, at the start of training.
        r_max: The greatest.
        max_phase: The greatest angle through which a unit turns in one step, at the start.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        r_min: float = 0.8,
        r_max: float = 0.99,
        max_phase: float = math.pi,
    ) -> None:
        super().__init__()
        if not (0 < r_min <= r_max < 1 and max_phase > 0):
            raise GatewiseError("An LRU needs 0 < r_min <= r_max < 1, and a max_phase above 0.")
        self.input_size, self.hidden_size = input_size, hidden_size
        self.state_sizes = hidden_size, hidden_size
        squared = torch.empty(hidden_size).uniform_(r_min**2, r_max**2)
        self.log_decay = nn.Parameter((-0.5 * squared.log()).log())
        self.log_phase = nn.Parameter((max_phase * (1 - torch.rand(hidden_size))).log())
        self.log_gain = nn.Parameter(0.5 * (1 - squared).log())
        self.write = nn.Linear(input_size, 2 * hidden_size, bias=False)
        self.read = nn.Linear(2 * hidden_size, hidden_size, bias=False)
        self.skip = nn.Linear(input_size, hidden_size)

    def forward(self, x: Tensor, state: TensorPair) -> tuple[Tensor, TensorPair]:
        (re, im), (new_re, new_im) = state, self.write(x).chunk(2, dim=-1)
        radius = (-self.log_decay.exp()).exp()
        phase, gain = self.log_phase.exp(), self.log_gain.exp()
        cos, sin = radius * phase.cos(), radius * phase.sin()
        re, im = cos * re - sin * im + gain * new_re, sin * re + cos * im + gain * new_im
        return functional.gelu(self.read(torch.cat([re, im], dim=-1)) + self.skip(x)), (re, im)


class MambaCell(nn.Module):
    """One Mamba block (Gu and Dao, 2023), with about as many weights as an LSTM of these widths.

    The state is the inputs that the short convolution looks back on, and a matrix of modes by
    channels.

    Args:
        input_size: The width of `x`.
        hidden_size: The width of the output.
        modes: How many rates of decay each channel has.
    """

    TAPS, STEP_RANK = 4, 8
    SHORTEST_STEP, LONGEST_STEP = 1e-3, 1e-1

    def __init__(self, input_size: int, hidden_size: int, modes: int = 4) -> None:
        super().__init__()
        if modes < 1:
            raise GatewiseError(f"modes must be at least 1, not {modes}.")
        taps, rank = self.TAPS, self.STEP_RANK
        lstm_weights = 4 * hidden_size * (input_size + hidden_size + 1)
        channel_weights = 2 * input_size + hidden_size + 2 * rank + 3 * modes + taps + 4
        channels = max(1, lstm_weights // channel_weights)
        self.input_size, self.hidden_size, self.modes = input_size, hidden_size, modes
        self.state_sizes = (taps - 1, channels), (modes, channels)
        self.expand = nn.Linear(input_size, 2 * channels)
        self.taps = nn.Parameter(torch.empty(taps, channels).uniform_(-1, 1) / taps**0.5)
        self.select = nn.Linear(channels, rank + 2 * modes, bias=False)
        self.step_size = nn.Linear(rank, channels)
        rates = torch.arange(1.0, modes + 1)[:, None].repeat(1, channels)
        self.log_rates, self.skip = nn.Parameter(rates.log()), nn.Parameter(torch.ones(channels))
        self.contract = nn.Linear(channels, hidden_size, bias=False)
        with torch.no_grad():
            limits = math.log(self.SHORTEST_STEP), math.log(self.LONGEST_STEP)
            # The inverse of softplus, which must give these steps back.
            self.step_size.bias.uniform_(*limits).exp_().expm1_().log_()

    def forward(self, x: Tensor, state: TensorPair) -> tuple[Tensor, TensorPair]:
        (recent, memory), (u, gate) = state, self.expand(x).chunk(2, dim=-1)
        recent = torch.cat([recent, u[:, None]], dim=1)
        u = functional.silu((self.taps * recent).sum(1))
        low_rank, b, c = self.select(u).split([self.STEP_RANK, self.modes, self.modes], dim=-1)
        step = functional.softplus(self.step_size(low_rank))
        kept = torch.exp(-step[:, None] * self.log_rates.exp())
        memory = kept * memory + b[..., None] * (step * u)[:, None]
        y = ((c[..., None] * memory).sum(1) + self.skip * u) * functional.silu(gate)
        y = self.contract(rms_norm(y))
        return y + x if self.input_size == self.hidden_size else y, (recent[:, 1:], memory)


class _HeadedCell(nn.Module):
    """A cell that stores values under keys, in a square matrix for each head."""

    def __init__(self, input_size: int, hidden_size: int, heads: int, forget_bias: float) -> None:
        super().__init__()
        if heads < 1:
            raise GatewiseError(f"heads must be at least 1, not {heads}.")
        self.input_size, self.hidden_size, self.heads = input_size, hidden_size, heads
        self.head_size = max(2, math.ceil(hidden_size / heads))
        self.vectors = nn.Linear(input_size, 4 * heads * self.head_size)
        self.gates = nn.Linear(input_size, 2 * heads)
        self.join = nn.Linear(heads * self.head_size, hidden_size)
        with torch.no_grad():
            self.gates.bias[heads:] = forget_bias + torch.linspace(0, 3, heads)

    def project(self, x: Tensor) -> tuple[Tensor, ...]:
        """The query, key, value and output gate as (batch, heads, n), then the input and forget
        gates as (batch, heads). None has its activation yet.
        """
        vectors = self.vectors(x).unflatten(1, (4, self.heads, self.head_size))
        return *vectors.unbind(1), *self.gates(x).chunk(2, dim=-1)

    def emit(self, read: Tensor, gate: Tensor) -> Tensor:
        return self.join(
            watch("output", torch.sigmoid(gate.flatten(1))) * rms_norm(read).flatten(1)
        )


class MLSTMCell(_HeadedCell):
    """mLSTM (Beck and others, 2024): a matrix memory, with an exponential input gate.

    The state is (C, n, m). The memory `C` and the sum of its keys `n` are kept divided by exp(m),
    which cancels and stops them overflowing.

    Args:
        input_size: The width of `x`.
        hidden_size: The width of the output, which the heads share.
        heads: The number of memories.
        forget_bias: The first head's initial forget bias. The others' rise to 3 more.
    """

    def __init__(
        self, input_size: int, hidden_size: int, heads: int = 4, forget_bias: float = 1.0
    ) -> None:
        super().__init__(input_size, hidden_size, heads, forget_bias)
        self.state_sizes = (heads, self.head_size, self.head_size), (heads, self.head_size), heads

    def forward(self, x: Tensor, state: tuple[Tensor, ...]) -> tuple[Tensor, tuple[Tensor, ...]]:
        (memory, keys, m), (q, k, v, o, log_i, f) = state, self.project(x)
        watch("forget", torch.sigmoid(f))
        log_f = functional.logsigmoid(f) + m
        m = torch.maximum(log_f, log_i).relu()  # at least 0, so that exp(-m) cannot overflow
        f, k = (log_f - m).exp()[..., None], (log_i - m).exp()[..., None] * k / self.head_size**0.5
        memory, keys = f[..., None] * memory + k[..., None] * v[..., None, :], f * keys + k
        scale = torch.maximum((keys * q).sum(-1).abs(), (-m).exp()) + 1e-6
        return self.emit((q[..., None] * memory).sum(-2) / scale[..., None], o), (memory, keys, m)


class DeltaNetCell(_HeadedCell):
    """Gated DeltaNet (Yang, Kautz and Hatamizadeh, 2025): a matrix memory that corrects itself.

    A step writes the difference between its value and what the memory holds under its key. The
    options are as for `MLSTMCell`.
    """

    def __init__(
        self, input_size: int, hidden_size: int, heads: int = 4, forget_bias: float = 1.0
    ) -> None:
        super().__init__(input_size, hidden_size, heads, forget_bias)
        self.state_sizes = torch.Size([heads, self.head_size, self.head_size])

    def forward(self, x: Tensor, memory: Tensor) -> TensorPair:
        q, k, v, o, i, f = self.project(x)
        q, k = (rms_norm(functional.silu(each)) / self.head_size**0.5 for each in (q, k))
        memory = watch("forget", torch.sigmoid(f))[..., None, None] * memory
        error = functional.silu(v) - (k[..., None] * memory).sum(-2)
        change = watch("input", torch.sigmoid(i))[..., None] * error
        memory = memory + k[..., None] * change[..., None, :]
        return self.emit((q[..., None] * memory).sum(-2), o), memory


def rms_norm(x: Tensor) -> Tensor:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-5)
