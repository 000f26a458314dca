"""Published cells, written in the many ways that people write them."""

import math
from collections import namedtuple

import torch
import torch.nn.functional as F
from torch import nn


def weight(*shape):
    return nn.Parameter(torch.randn(*shape) / math.sqrt(shape[0]))


class TextbookLSTM(nn.Module):
    """A matrix for each gate, `@`, and a state made on demand."""

    def __init__(self, n_in, n):
        super().__init__()
        self.n = n
        self.W = nn.ParameterDict({gate: weight(n_in, n) for gate in "ifgo"})
        self.U = nn.ParameterDict({gate: weight(n, n) for gate in "ifgo"})
        self.b = nn.ParameterDict({gate: weight(n) for gate in "ifgo"})

    def forward(self, x, state=None):
        assert x.dim() == 2
        if state is None:
            state = torch.zeros(x.size(0), self.n).to(x.device), x.new_zeros(x.shape[0], self.n)
        h, c = state
        i, f, g, o = (x @ self.W[k] + h @ self.U[k] + self.b[k] for k in "ifgo")
        c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
        return torch.sigmoid(o) * torch.tanh(c), c


class OriginalGRU(nn.Module):
    """Cho and others, 2014: the reset gate comes before a second product."""

    def __init__(self, n_in, n):
        super().__init__()
        self.gates, self.candidate = nn.Linear(n_in + n, 2 * n), nn.Linear(n_in + n, n)

    def forward(self, x, h):
        r, z = self.gates(torch.cat([x, h], 1)).sigmoid().split(h.size(1), 1)
        return (1 - z) * h + z * self.candidate(torch.cat((x, r * h), dim=-1)).tanh()


Memory = namedtuple("Memory", "h c")


class ScriptStyleLayerNorm(nn.Module):
    """Ba and others, 2016, returning (output, state), with a norm for each gate."""

    def __init__(self, n_in, n):
        super().__init__()
        self.w_ih, self.w_hh, self.gain = weight(4 * n, n_in), weight(4 * n, n), weight(4, n)

    def forward(self, input, state):
        gates = torch.addmm(torch.mm(input, self.w_ih.t()), state[0], self.w_hh.t())
        gates = gates.view(input.size(0), 4, -1)
        gates = (gates - gates.mean(-1, keepdim=True)) / (gates.std(-1, keepdim=True) + 1e-5)
        i, f, g, o = (gates * self.gain).unbind(1)
        c = f.sigmoid() * state[1] + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
        return h, Memory(h, c)


class Mogrifier(nn.Module):
    """Melis and others, 2020."""

    def __init__(self, n_in, n):
        super().__init__()
        self.q, self.r, self.lstm = nn.Linear(n, n_in), nn.Linear(n_in, n), nn.LSTMCell(n_in, n)

    def forward(self, x, state):
        h, c = state
        for _ in range(2):
            x = 2 * torch.sigmoid(self.q(h)) * x
            h = 2 * torch.sigmoid(self.r(x)) * h
        return self.lstm(x, (h, c))


class OrderedNeurons(nn.Module):
    """Shen and others, 2019."""

    def __init__(self, n_in, n):
        super().__init__()
        self.n, self.linear = n, nn.Linear(n_in + n, 4 * n + n)

    def forward(self, x, state):
        h, c = state
        gates = self.linear(torch.cat([x, h], dim=1))
        master_f, master_i = (F.softmax(m, -1).cumsum(-1) for m in gates[:, : self.n].chunk(2, 1))
        master_f, master_i = master_f[:, :, None], 1.0 - master_i.unsqueeze(2)
        i, f, g, o = gates[:, self.n :].view(-1, 2 * self.n, 2).chunk(4, 1)
        overlap = master_f * master_i
        f, i = (
            f.sigmoid() * overlap + master_f - overlap,
            i.sigmoid() * overlap + master_i - overlap,
        )
        c = f * c.view(len(x), -1, 2) + i * g.tanh()
        return (o.sigmoid() * c.tanh()).flatten(1), c.reshape(-1, self.n)


class Antisymmetric(nn.Module):
    """Chang and others, 2019: the matrix is computed from a parameter."""

    def __init__(self, n_in, n):
        super().__init__()
        self.W, self.V, self.step = weight(n, n), nn.Linear(n_in, n), 0.1

    def forward(self, x, h):
        A = self.W - self.W.T - 0.01 * torch.eye(h.shape[-1])
        return h + self.step * torch.tanh(torch.einsum("bj,ij->bi", h, A) + self.V(x))


class IndRNN(nn.Module):
    """Li and others, 2018: no recurrent product, and work done in place."""

    def __init__(self, n_in, n):
        super().__init__()
        self.input, self.u = nn.Linear(n_in, n), nn.Parameter(torch.rand(n))

    def forward(self, x, h):
        total = self.input(x)
        total += h * self.u.clamp(-1, 1).expand_as(h)
        return F.relu(total, inplace=True)


class FastGRNN(nn.Module):
    """Kusupati and others, 2018: low rank, learned scalars, and columns for the batch."""

    def __init__(self, n_in, n):
        super().__init__()
        self.W, self.U1, self.U2 = weight(n, n_in), weight(n, 2), weight(2, n)
        self.zeta, self.nu = nn.Parameter(torch.tensor(1.0)), nn.Parameter(-4 * torch.ones(1, 1))
        self.bias = weight(n, 1)

    def forward(self, x, h):
        pre = (self.W @ x.t() + self.U1.mm(self.U2.mm(h.T)) + self.bias).t()
        z = F.hardsigmoid(pre)
        return z * h + (self.zeta.sigmoid() * (1.0 - z) + self.nu.sigmoid()) * torch.tanh(pre)


class ProjectedLSTM(nn.Module):
    """Sak and others, 2014: states of unequal widths, slices, and weight norm."""

    state_sizes = 3, 6

    def __init__(self, n_in, n):
        super().__init__()
        self.gates = nn.utils.parametrizations.weight_norm(nn.Linear(n_in + 3, 4 * n))
        self.project = nn.Linear(n, 3, bias=False)

    def forward(self, x, state):
        n, gates = state[1].size(1), self.gates(torch.hstack([x, state[0]]))
        opened = torch.sigmoid(gates[..., : 3 * n])
        c = opened[:, :n] * state[1] + opened[:, n : 2 * n] * torch.tanh(gates[:, -n:])
        return self.project(opened.narrow(1, 2 * n, n) * torch.tanh(c.clamp(min=-1, max=1))), c


class Zoneout(nn.Module):
    """Krueger and others, 2017, with dropout on the input."""

    def __init__(self, n_in, n):
        super().__init__()
        self.drop, self.gru = nn.Dropout(0.2), nn.GRUCell(n_in, n)

    def forward(self, x, h):
        keep = h.new_empty(h.size()).bernoulli_(0.3)
        new = keep * h + (1 - keep) * self.gru(self.drop(x), h)
        return torch.where(torch.rand_like(h) < 0.1, h, new)


class LiquidTimeConstant(nn.Module):
    """Hasani and others, 2021: a solver unrolled inside the step, from a learned start."""

    def __init__(self, n_in, n):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(n_in + n, 5), nn.SiLU(), nn.Linear(5, n), nn.Sigmoid())
        self.tau, self.A, self.h0 = weight(n), weight(n), weight(1, n)

    def forward(self, x, h=None):
        h = self.h0.repeat(x.size(0), 1) if h is None else h
        for _ in range(2):
            f = self.net(torch.cat([x, h], -1))
            h = (h + 0.3 * f * self.A) / (1 + 0.3 * (1 / F.softplus(self.tau) + f))
        return h


class SynapticLiquid(nn.Module):
    """The same paper's full model, in which every pair of units has a sigmoid of its own."""

    def __init__(self, n_in, n, solver_steps=6):
        super().__init__()
        self.state_sizes, self.solver_steps = n, solver_steps
        self.sensory, self.inner = (
            nn.ParameterList(weight(rows, n) for _ in range(4)) for rows in (n_in, n)
        )
        self.capacity, self.leak, self.rest = weight(n), weight(n), weight(n)

    def currents(self, v, synapses):
        strength, middle, slope, reversal = synapses
        opened = F.softplus(strength) * torch.sigmoid(slope * (v.unsqueeze(-1) - middle))
        return (opened * reversal).sum(1), opened.sum(1)

    def forward(self, x, v):
        drive, load = self.currents(x, self.sensory)
        capacity, leak = F.softplus(self.capacity) * self.solver_steps, F.softplus(self.leak)
        for _ in range(self.solver_steps):
            inner_drive, inner_load = self.currents(v, self.inner)
            above = capacity * v + leak * self.rest + inner_drive + drive
            v = above / (capacity + leak + inner_load + load + 1e-8)
        return v


class RealGatedLRU(nn.Module):
    """De and others, 2024, with an output that is not the state."""

    def __init__(self, n_in, n):
        super().__init__()
        self.linear, self.rate, self.norm = nn.Linear(n_in, 3 * n), weight(n), nn.RMSNorm(n)
        self.out = nn.Linear(n, 4)

    def forward(self, x, h):
        r, i, u = torch.tensor_split(self.linear(x), 3, dim=1)
        a = torch.sigmoid(self.rate) ** (8 * torch.sigmoid(r))
        h = a * h + torch.sqrt(1 - a**2) * (torch.sigmoid(i) * u)
        return F.gelu(self.out(self.norm(h))), h


class MultiFunction(nn.Module):
    """Weissenborn and Rocktäschel, 2016: a softmax over a stack of operations."""

    def __init__(self, n_in, n):
        super().__init__()
        self.feature, self.choice = nn.Linear(n_in + n, n), nn.Linear(n_in + n, 4 * n)

    def forward(self, x, h):
        both = torch.concat([x, h], axis=1)
        v = torch.tanh(self.feature(both))
        options = torch.stack([torch.max(h, v), torch.min(h, v), h * v, 0.5 * (h - v).abs()])
        shares = self.choice(both).reshape(-1, 4, h.size(1)).softmax(dim=1).permute(1, 0, 2)
        return (shares * options).sum(0)


class Spiking(nn.Module):
    """Integrate and fire, with a straight-through gradient (Neftci and others, 2019)."""

    def __init__(self, n_in, n):
        super().__init__()
        self.input = nn.Linear(n_in, n)
        self.register_buffer("leak", torch.linspace(0.5, 0.9, n))

    def forward(self, x, state):
        spikes, potential = state
        with torch.no_grad():
            kept = torch.ones_like(spikes) - spikes
        potential = self.leak * potential * kept + self.input(x)
        soft = torch.sigmoid(4 * (potential - 0.3))
        return ((potential > 0.3).float() - soft).detach() + soft, potential


PUBLISHED = [
    TextbookLSTM,
    OriginalGRU,
    ScriptStyleLayerNorm,
    Mogrifier,
    OrderedNeurons,
    Antisymmetric,
    IndRNN,
    FastGRNN,
    ProjectedLSTM,
    Zoneout,
    LiquidTimeConstant,
    RealGatedLRU,
    MultiFunction,
    Spiking,
]
