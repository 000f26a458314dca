"""Cells as users write them."""

import torch
from torch import nn


class TwoStage(nn.Module):
    """A second product on the result of a first, and an output that is not the state."""

    def __init__(self, input_size, hidden_size):
        super().__init__()
        self.input_size, self.state_sizes = input_size, hidden_size
        self.gate = nn.Linear(input_size + hidden_size + 1, hidden_size)
        self.candidate = nn.Linear(input_size + hidden_size, hidden_size)
        self.offset = nn.Parameter(torch.ones(1))

    def forward(self, x, h):
        keep = torch.sigmoid(self.gate(torch.cat([x, h, self.offset.expand(len(x), 1)], dim=1)))
        h = torch.lerp(nn.functional.gelu(self.candidate(torch.cat([x, keep * h], 1))), h, keep)
        return torch.softmax(h, dim=1) + nn.functional.elu(h), h


class OwnStart(nn.Module):
    def __init__(self, input_size, hidden_size):
        super().__init__()
        self.input_size, self.inner = input_size, nn.GRUCell(input_size, hidden_size)
        self.first = nn.Linear(input_size, hidden_size)

    def forward(self, x, h=None):
        return self.inner(x, torch.tanh(self.first(x) + 1) if h is None else h)


class Pairs(nn.Module):
    """Its state is a vector, and its step passes through a matrix for each row."""

    def __init__(self, input_size, hidden_size):
        super().__init__()
        self.input_size, self.state_sizes = input_size, hidden_size
        self.mix = nn.Linear(input_size, 2)

    def forward(self, x, h):
        pairs = torch.tanh(h[:, :, None] + x[:, None])
        return self.mix(pairs).amax(2) + pairs.mean(2)


class MatrixMemory(nn.Module):
    """Its state is a matrix, so the compiler refuses it."""

    def __init__(self, input_size, hidden_size):
        super().__init__()
        self.input_size, self.project = input_size, nn.Linear(input_size, 3 * hidden_size)

    def forward(self, x, memory=None):
        query, key, value = torch.tanh(self.project(x)).chunk(3, dim=1)
        written = key[:, :, None] * value[:, None]
        memory = written if memory is None else 0.8 * memory + written
        return (query[:, :, None] * memory).sum(1), memory


class Branching(nn.RNNCell):
    def forward(self, x, h):
        h = super().forward(x, h)
        return h / 2 if x.abs().max() > 1000 else h


class Noisy(nn.RNNCell):
    def forward(self, x, h):
        return super().forward(x, h) + 0.1 * torch.randn_like(h)
