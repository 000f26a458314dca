"""The LSTM with exponential gates."""

import torch
from torch import Tensor, nn

from gatewise.cells.init import projections, set_gate_biases
from gatewise.scan import watch

Four = tuple[Tensor, Tensor, Tensor, Tensor]


class SLSTMCell(nn.Module):
    """sLSTM (Beck and others, 2024): an exponential input gate, and a normalised memory.

    The state is (h, c, n, m). `n` sums the gates as `c` sums the candidates, so c / n is a
    weighted mean. Both are kept divided by exp(m), which cancels and stops them overflowing.
    The options are as for `LSTMCell`.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        forget_bias: float = 1.0,
        chrono: int | None = None,
        output_rate: float | None = None,
        init: str = "uniform",
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size = input_size, hidden_size
        self.state_sizes = (hidden_size,) * 4
        self.from_input, self.from_hidden = projections(input_size, hidden_size, 4, init)
        set_gate_biases(self.from_input.bias, forget_bias, chrono, output_rate)

    def forward(self, x: Tensor, state: Four) -> Four:
        h, c, n, m = state
        log_i, f, g, o = (self.from_input(x) + self.from_hidden(h)).chunk(4, dim=-1)
        # An empty memory has nothing to keep, so the first input alone sets the scale.
        log_f = torch.where(n == 0, log_i, nn.functional.logsigmoid(f) + m)
        m = torch.maximum(log_f, log_i)
        i, f = torch.exp(log_i - m), torch.exp(log_f - m)
        c = f * c + i * watch("candidate", torch.tanh(g))
        n = f * n + i
        # What the gates do to the mean: the newest candidate's share of it, and the rest.
        watch("forget", 1 - watch("input", i / n))
        return watch("output", torch.sigmoid(o)) * watch("cell", c / n), c, n, m
