"""Cells that reach each corner of the lowering, and the comparison with the loop."""

import torch
from torch import nn
from torch.nn import functional

from gatewise.cells import CELLS
from gatewise.scan.state import flatten

FEATURES = 3


class TwoStage(nn.Module):
    """The original GRU, whose second product waits for the first."""

    def __init__(self, inputs=FEATURES, hidden=5):
        super().__init__()
        self.state_sizes = hidden
        self.gates = nn.Linear(inputs + hidden, 2 * hidden)
        self.candidate = nn.Linear(inputs + hidden, hidden)

    def forward(self, x, h):
        r, z = self.gates(torch.cat([x, h], 1)).sigmoid().chunk(2, 1)
        return z * h + (1 - z) * self.candidate(torch.cat([x, r * h], 1)).tanh()


class EveryOp(nn.Module):
    state_sizes = FEATURES

    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.rand(FEATURES))

    def forward(self, x, h):
        a = x * self.scale + h
        grown = a.sin().expm1() + a.abs().log1p() + (a * a + 1).sqrt().log() + a.cos().exp()
        stepped = torch.where(a <= 0.3, a.erf(), (4 * x).floor() / 8) + (a < x) + (a == x)
        return (grown / 4 - stepped + torch.maximum(a, x) - a.amax(1, keepdim=True)).tanh()


class Surrounded(nn.Module):
    """Weights on both sides of the loop, one of them used twice, and an output that is no state."""

    state_sizes = 4

    def __init__(self):
        super().__init__()
        self.norm, self.first = nn.LayerNorm(FEATURES), nn.Linear(FEATURES, 4)
        self.shared, self.last = nn.Linear(4, 4), nn.Linear(4, 2)

    def forward(self, x, h):
        h = (self.shared(self.first(self.norm(x)).relu()) + self.shared(h)).tanh()
        return self.last(h), h


class ManyTiles(nn.Module):
    """A softmax and products that overhang several tiles, in width and in depth."""

    state_sizes = FEATURES

    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(FEATURES, 1030), nn.Linear(1030, FEATURES)

    def forward(self, x, h):
        return self.down(30 * self.up(x + h).softmax(1))


class OwnStart(nn.Module):
    """It learns its initial state."""

    def __init__(self):
        super().__init__()
        self.start, self.mix = nn.Parameter(torch.randn(FEATURES)), nn.Linear(FEATURES, FEATURES)

    def forward(self, x, h=None):
        h = self.start.expand_as(x) if h is None else h
        return (x + self.mix(h)).tanh()


class Masked(nn.Module):
    """It draws a new mask at every step."""

    state_sizes = FEATURES

    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(FEATURES, FEATURES)

    def forward(self, x, h):
        return x + functional.dropout(self.mix(h), 0.3, self.training)


class Pairs(nn.Module):
    """A matrix in each row: broadcasts, reductions along both axes, groups, and a strided slice."""

    state_sizes = 6

    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(FEATURES, 2)

    def forward(self, x, h):
        pairs = (x[:, None, :] * h[:, :, None] + h[:, None, ::2].flip(2)).tanh()
        return self.mix(pairs).amax(2) + pairs.sum(1).repeat_interleave(2, 1) + x.repeat(1, 2)


class ComplexMatrix(nn.Module):
    """Wide enough, beside its output, for training to recompute it between checkpoints."""

    state_sizes = torch.Size([FEATURES, 44])

    def __init__(self):
        super().__init__()
        self.phase = nn.Parameter(torch.randn(44))

    def forward(self, x, memory):
        memory = (1j * self.phase - 0.1).exp() * memory + x[..., None]
        return memory.real.mean(2), memory


UNUSUAL_CELLS = [ComplexMatrix, Pairs, TwoStage, EveryOp, Surrounded, ManyTiles, OwnStart, Masked]


def built_in(name, hidden):
    """A built-in cell, and the widths of its extra inputs."""
    return CELLS[name](FEATURES, hidden), [1] if name == "event-lstm" else []


def results_and_gradients(layer, x, state=None, **masks):
    results = flatten(layer(x, state, **masks))
    generator = torch.Generator().manual_seed(0)
    upstream = [torch.randn(each.shape, generator=generator).to(each) for each in results]
    leaves = [x, *(() if state is None else flatten(state)), *layer.parameters()]
    return [*results, *torch.autograd.grad(results, leaves, upstream)]


def assert_matches_loop(layer, x, state=None, **masks):
    """Outputs, final states, and the gradient of everything."""
    got = results_and_gradients(layer, x, state, **masks)
    for part in layer.modules():
        part.backend = "eager"
    for ours, theirs in zip(got, results_and_gradients(layer, x, state, **masks), strict=True):
        torch.testing.assert_close(
            ours, theirs, rtol=1e-4, atol=2e-5 * float(theirs.detach().abs().max())
        )


def padded_with_nan(steps, lengths, device, batch_first=False):
    x = torch.randn(steps, len(lengths), FEATURES)
    x[torch.arange(steps)[:, None] >= torch.tensor(lengths)] = torch.nan
    return (x.transpose(0, 1).contiguous() if batch_first else x).to(device).requires_grad_()
