"""Cells whose state is their output."""

import torch
from torch import Tensor, nn

from gatewise.cells.init import projections
from gatewise.scan import watch


class RNNCell(nn.Module):
    """The plain recurrent cell (Elman, 1990). `init` is as for `LSTMCell`."""

    def __init__(self, input_size: int, hidden_size: int, init: str = "uniform") -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.state_sizes = input_size, hidden_size, hidden_size
        self.from_input, self.from_hidden = projections(input_size, hidden_size, 1, init)

    def forward(self, x: Tensor, h: Tensor) -> Tensor:
        return watch("candidate", torch.tanh(self.from_input(x) + self.from_hidden(h)))


class GRUCell(nn.Module):
    """The gated recurrent unit (Cho and others, 2014), in torch's form.

    The update gate keeps the old state, so it is the one that starts at `forget_bias`.
    """

    def __init__(
        self, input_size: int, hidden_size: int, forget_bias: float = 1.0, init: str = "uniform"
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.state_sizes = input_size, hidden_size, hidden_size
        self.from_input, self.from_hidden = projections(input_size, hidden_size, 3, init, True)
        nn.init.constant_(self.from_input.bias[hidden_size : 2 * hidden_size], forget_bias)

    def forward(self, x: Tensor, h: Tensor) -> Tensor:
        r, z, n = self.from_input(x).chunk(3, dim=-1)
        recurrent_r, recurrent_z, recurrent_n = self.from_hidden(h).chunk(3, dim=-1)
        r = watch("reset", torch.sigmoid(r + recurrent_r))
        z = watch("update", torch.sigmoid(z + recurrent_z))
        n = watch("candidate", torch.tanh(n + r * recurrent_n))
        return n + z * (h - n)
