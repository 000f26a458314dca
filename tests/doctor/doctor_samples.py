"""Small models of the kinds that users bring."""

import torch
from torch import nn


class Regression(nn.Module):
    """A recurrent layer, batch first, read at its last step."""

    def __init__(self, kind=nn.LSTM, columns=3, hidden=16, **options):
        super().__init__()
        self.rnn = kind(columns, hidden, batch_first=True, **options)
        self.head = nn.Linear(hidden * (1 + self.rnn.bidirectional), 1)

    def forward(self, x):
        return self.head(self.rnn(x)[0][:, -1])[:, 0]


class Loop(nn.Module):
    """A hand-written loop over one of torch's cells, time first."""

    def __init__(self, cell):
        super().__init__()
        self.cell = cell

    def forward(self, x):
        state, outputs = None, []
        for step in x:
            state = self.cell(step, state)
            outputs.append(state[0] if isinstance(state, tuple) else state)
        return torch.stack(outputs)


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(1))


def with_biases(model, **values):
    """Set gates' biases of a `Regression`, by the gates' names."""
    is_gru = isinstance(model.rnn, nn.GRU)
    order = (
        ["reset", "update", "candidate"] if is_gru else ["input", "forget", "candidate", "output"]
    )
    for gate, value in values.items():
        model.rnn.bias_ih_l0.data.chunk(len(order))[order.index(gate)][:] = value
    return model


def problems(diagnosis):
    return [finding.code for finding in diagnosis.problems]
