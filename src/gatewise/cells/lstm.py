"""The LSTM, and the cells that differ from it in a line or two."""

from typing import Any

import torch
from torch import Tensor, nn

from gatewise.cells.init import projections, set_gate_biases
from gatewise.errors import GatewiseError
from gatewise.scan import watch

TensorPair = tuple[Tensor, Tensor]


class LSTMCell(nn.Module):
    """Long short-term memory (Hochreiter and Schmidhuber, 1997; Gers and others, 2000).

    The state is (h, c). The gates are in torch's order, with one bias where torch has two.

    Args:
        input_size: The width of `x`.
        hidden_size: The width of `h` and of `c`.
        forget_bias: The forget gate's initial bias. Higher gives a longer reach at the start.
        chrono: In place of that, spread the units' initial memories from 1 to this many steps.
        output_rate: How far open the output gate starts, between 0 and 1.
        init: "uniform" (torch's), "orthogonal" (recurrent weights; Xavier for the input's),
            "xavier", or "small" (uniform within 0.02).
        clip: Hold the cell state within this distance of zero.
        gate_gradient: Scale the gradient through the forget and input gates by this. The forward
            pass is unchanged.
        forget_norm: Batch norm on the forget gate. It couples the rows of a batch, so the cell
            trains in the Python loop and compiles in eval mode.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        forget_bias: float = 1.0,
        chrono: int | None = None,
        output_rate: float | None = None,
        init: str = "uniform",
        clip: float | None = None,
        gate_gradient: float = 1.0,
        forget_norm: bool = False,
    ) -> None:
        super().__init__()
        if clip is not None and clip <= 0:
            raise GatewiseError(f"clip must be above 0, not {clip}.")
        self.input_size, self.hidden_size = input_size, hidden_size
        self.state_sizes = hidden_size, hidden_size
        self.clip, self.gate_gradient = clip, gate_gradient
        self.from_input, self.from_hidden = projections(input_size, hidden_size, 4, init)
        set_gate_biases(self.from_input.bias, forget_bias, chrono, output_rate)
        self.forget_norm = _GateNorm(self.from_input.bias.chunk(4)[1]) if forget_norm else None

    def forward(self, x: Tensor, state: TensorPair) -> TensorPair:
        h, c = state
        i, f, g, o = (self.from_input(x) + self.from_hidden(h)).chunk(4, dim=-1)
        c = self.remember(c, i, f, g)
        return watch("output", torch.sigmoid(o)) * torch.tanh(c), c

    def remember(self, c: Tensor, i: Tensor, f: Tensor, g: Tensor) -> Tensor:
        """The new cell state, from the pre-activations of two gates and the candidate."""
        if self.forget_norm is not None:
            f = self.forget_norm(f)
        if self.gate_gradient != 1:
            i, f = (scale_gradient(gate, self.gate_gradient) for gate in (i, f))
        i = watch("input", torch.sigmoid(i))
        f = watch("forget", torch.sigmoid(f))
        c = f * c + i * watch("candidate", torch.tanh(g))
        return watch("cell", c if self.clip is None else c.clamp(-self.clip, self.clip))


class LayerNormLSTMCell(LSTMCell):
    """Layer norm on both projections and on the cell state (Ba, Kiros and Hinton, 2016)."""

    def __init__(self, input_size: int, hidden_size: int, **options: Any) -> None:
        super().__init__(input_size, hidden_size, **options)
        self.input_norm = nn.LayerNorm(4 * hidden_size)
        self.hidden_norm = nn.LayerNorm(4 * hidden_size, bias=False)
        self.cell_norm = nn.LayerNorm(hidden_size)
        # The gates' biases belong after the norm. A random one before it keeps the norm from
        # erasing the size of a single input.
        with torch.no_grad():
            self.input_norm.bias.copy_(self.from_input.bias)
            self.from_input.bias.uniform_(-(hidden_size**-0.5), hidden_size**-0.5)
        # At a gain of 1 the recurrence starts out chaotic, and its gradients explode.
        nn.init.constant_(self.hidden_norm.weight, 0.5)

    def forward(self, x: Tensor, state: TensorPair) -> TensorPair:
        h, c = state
        gates = self.input_norm(self.from_input(x)) + self.hidden_norm(self.from_hidden(h))
        i, f, g, o = gates.chunk(4, dim=-1)
        c = self.remember(c, i, f, g)
        return watch("output", torch.sigmoid(o)) * torch.tanh(self.cell_norm(c)), c


class PeepholeLSTMCell(LSTMCell):
    """Each gate also sees its own unit's cell state (Gers and Schmidhuber, 2000)."""

    def __init__(self, input_size: int, hidden_size: int, **options: Any) -> None:
        super().__init__(input_size, hidden_size, **options)
        self.peep_input = nn.Parameter(torch.zeros(hidden_size))
        self.peep_forget = nn.Parameter(torch.zeros(hidden_size))
        self.peep_output = nn.Parameter(torch.zeros(hidden_size))

    def forward(self, x: Tensor, state: TensorPair) -> TensorPair:
        h, c = state
        i, f, g, o = (self.from_input(x) + self.from_hidden(h)).chunk(4, dim=-1)
        c = self.remember(c, i + self.peep_input * c, f + self.peep_forget * c, g)
        return watch("output", torch.sigmoid(o + self.peep_output * c)) * torch.tanh(c), c


class LSTM25Cell(LSTMCell):
    """An LSTM whose pre-activations are multiplied by `gain`. No paper defines "LSTM 2.5"."""

    def __init__(
        self, input_size: int, hidden_size: int, gain: float = 2.5, **options: Any
    ) -> None:
        super().__init__(input_size, hidden_size, **options)
        self.gain = gain

    def forward(self, x: Tensor, state: TensorPair) -> TensorPair:
        h, c = state
        i, f, g, o = (self.gain * (self.from_input(x) + self.from_hidden(h))).chunk(4, dim=-1)
        c = self.remember(c, i, f, g)
        return watch("output", torch.sigmoid(o)) * torch.tanh(c), c


class EventLSTMCell(LSTMCell):
    """An extra input drives the gates directly, so that an event changes the memory at once.

    Args:
        input_size: The width of `x`.
        hidden_size: The width of `h` and of `c`.
        event_size: The width of the extra input.
        drives: "forget", "input" or "both". At the start, an event of 1 closes the forget gate
            and opens the input gate; training adjusts that for each unit.
    """

    STRENGTH = 2.0

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        event_size: int = 1,
        drives: str = "both",
        **options: Any,
    ) -> None:
        super().__init__(input_size, hidden_size, **options)
        if drives not in ("forget", "input", "both"):
            raise GatewiseError(f"drives must be forget, input or both, not {drives!r}.")
        self.event_size = event_size
        self.event_to_forget = None if drives == "input" else self._drive(-self.STRENGTH)
        self.event_to_input = None if drives == "forget" else self._drive(self.STRENGTH)

    def _drive(self, strength: float) -> nn.Linear:
        linear = nn.Linear(self.event_size, self.hidden_size, bias=False)
        nn.init.constant_(linear.weight, strength)
        return linear

    def forward(self, x: Tensor, state: TensorPair, event: Tensor | None = None) -> TensorPair:
        h, c = state
        i, f, g, o = (self.from_input(x) + self.from_hidden(h)).chunk(4, dim=-1)
        if event is not None and self.event_to_forget is not None:
            f = f + self.event_to_forget(event)
        if event is not None and self.event_to_input is not None:
            i = i + self.event_to_input(event)
        c = self.remember(c, i, f, g)
        return watch("output", torch.sigmoid(o)) * torch.tanh(c), c


def scale_gradient(x: Tensor, factor: float) -> Tensor:
    """Exactly `x`, with `factor` times its gradient."""
    return x.detach() + factor * (x - x.detach())


class _GateNorm(nn.BatchNorm1d):
    """Batch norm that takes over a gate's bias, which it would otherwise subtract."""

    def __init__(self, bias: Tensor) -> None:
        super().__init__(len(bias))
        with torch.no_grad():
            self.bias.copy_(bias)
            bias.zero_()

    def forward(self, x: Tensor) -> Tensor:
        if len(x) > 1:
            return super().forward(x)
        # One row has no spread, as at the end of a batch's longest sequence. The statistics are
        # copied because later steps change them, and the backward pass needs these.
        assert self.running_mean is not None
        assert self.running_var is not None
        mean, variance = self.running_mean.clone(), self.running_var.clone()
        return nn.functional.batch_norm(x, mean, variance, self.weight, self.bias, eps=self.eps)
