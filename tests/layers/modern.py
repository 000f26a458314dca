"""Cells with matrix, complex or per-head states, each spelled in a different way.

Every class takes (input_size, heads, size). `context_for` gives the context, if it needs one.
"""

import math

import torch
import torch.nn.functional as F
from torch import nn


def weight(*shape):
    return nn.Parameter(torch.randn(*shape) / shape[-1] ** 0.5)


class Headed(nn.Module):
    """Projects the input to `vectors` vectors and two numbers for each head."""

    vectors = 3

    def __init__(self, input_size, heads, size):
        super().__init__()
        self.input_size, self.heads, self.size = input_size, heads, size
        self.project = nn.Linear(input_size, self.vectors * heads * size)
        self.gates = nn.Linear(input_size, 2 * heads)
        self.state_sizes = torch.Size([heads, size, size])

    def split(self, x):
        return self.project(x).view(-1, self.vectors, self.heads, self.size).unbind(1)


class MLSTMColumns(Headed):
    """Vectors are columns and gates are 1 x 1 matrices, so that every product is an `@`."""

    def __init__(self, input_size, heads, size):
        super().__init__(input_size, heads, size)
        self.state_sizes = (heads, size, size), (heads, size, 1), (heads, 1, 1)
        self.norm = nn.GroupNorm(heads, heads * size)

    def forward(self, x, state):
        C, n, m = state
        q, k, v = (each.clone().unsqueeze_(-1) for each in self.split(x))
        i, f = self.gates(x)[..., None, None].chunk(2, 1)
        log_f = F.logsigmoid(f + 3)
        top = torch.max(log_f + m, i)
        f, i, k = torch.exp(log_f + m - top), torch.exp(i - top), k / math.sqrt(self.size)
        C, n = f * C + i * (k @ v.transpose(-1, -2)), f * n + i * k
        scale = torch.maximum((q.mT @ n).abs(), torch.exp(-top)) + 1e-6
        return self.norm((q.transpose(-1, -2) @ C / scale).flatten(1)), (C, n, top)


class MLSTMEinsum(Headed):
    """As in the paper, C holds values by keys. The cell makes its own first state."""

    def __init__(self, input_size, heads, size):
        super().__init__(input_size, heads, size)
        del self.state_sizes

    def forward(self, x, state=None):
        q, k, v = self.split(x)
        i, f = self.gates(x).chunk(2, -1)
        if state is None:
            state = x.new_zeros(*k.shape, self.size), torch.zeros_like(k), torch.zeros_like(i)
        C, n, m = state
        log_f = F.logsigmoid(f + 3) + m
        m = torch.maximum(log_f, i)
        f, i, k = (log_f - m).exp(), (i - m).exp(), k * self.size**-0.5
        C = torch.einsum("bh,bhvk->bhvk", f, C) + torch.einsum("bh,bhv,bhk->bhvk", i, v, k)
        n = f.unsqueeze(-1) * n + i.unsqueeze(-1) * k
        scale = torch.einsum("...k,...k", n, q).abs().clamp(min=1)
        return torch.einsum("bhvk,bhk->bhv", C, q) / scale[..., None], (C, n, m)


class MultiHeadSLSTM(nn.Module):
    """The recurrent weights are block-diagonal, and the states keep their heads' axis."""

    def __init__(self, input_size, heads, size):
        super().__init__()
        self.input_size, self.state_sizes = input_size, ((heads, size),) * 4
        self.project = nn.Linear(input_size, 4 * heads * size)
        self.blocks = weight(heads, 4, size, size)

    def forward(self, x, state):
        h, c, n, m = state
        mixed = torch.einsum("bhi,hgoi->bgho", h, self.blocks)
        i, f, z, o = (self.project(x).view_as(mixed) + mixed).unbind(1)
        log_f = F.logsigmoid(f) + m
        m = torch.maximum(log_f, i)
        f, i = (log_f - m).exp(), (i - m).exp()
        c, n = f * c + i * z.tanh(), f * n + i
        return o.sigmoid() * c / n, c, n, m


class SLSTMByBmm(MultiHeadSLSTM):
    """The same, with the heads as the batch of a `bmm`."""

    def forward(self, x, state):
        h, c, n, m = state
        given = self.project(x).view(len(x), h.shape[1], -1).transpose(0, 1)
        gates = torch.baddbmm(given, h.transpose(0, 1), self.blocks.flatten(1, 2).mT)
        i, f, z, o = gates.transpose(0, 1).chunk(4, -1)
        top = torch.max(f + m, i)
        f, i = torch.exp(f + m - top), torch.exp(i - top)
        c, n = f * c + i * torch.tanh(z), f * n + i
        h = torch.sigmoid(o) * c / n
        return F.layer_norm(h, h.shape[-1:]).flatten(1), (h, c, n, top)


class GatedLinearAttention(Headed):
    """The heads join the batch, for `bmm`."""

    vectors = 4

    def forward(self, x, S):
        rows, size = len(x), self.size
        q, k, v, g = (each.reshape(rows * self.heads, 1, size) for each in self.split(x))
        decay = (F.logsigmoid(g) / 16).exp().transpose(1, 2)
        S = S.view(-1, size, size) * decay + torch.bmm(k.transpose(1, 2), v)
        read = F.rms_norm(torch.bmm(q * size**-0.5, S), (size,), eps=1e-3)
        return read.view(rows, -1), S.view(rows, self.heads, size, size)


class GatedDeltaNet(Headed):
    """Broadcasts and sums."""

    def forward(self, x, S):
        q, k, v = self.split(x)
        q, k = F.normalize(F.silu(q), dim=-1), F.normalize(F.silu(k), dim=-1)
        beta, alpha = self.gates(x).sigmoid().unsqueeze(-1).chunk(2, 1)
        S = S * alpha.unsqueeze(-1)
        v = (v - (S * k[..., None]).sum(-2)) * beta
        S = S + k.unsqueeze(-1) * v.unsqueeze(-2)
        return torch.einsum("bhk,bhkv->bhv", q, S).flatten(1), S


class DeltaNetAsPrinted(Headed):
    """S <- S alpha (I - beta k k') + beta v k', with the matrix product written out."""

    def forward(self, x, S):
        q, k, v = (each.unsqueeze(-1) for each in self.split(x))
        q, k = (each / each.norm(dim=-2, keepdim=True) for each in (q, k))
        beta, alpha = self.gates(x).sigmoid()[..., None, None].chunk(2, 1)
        S = S @ (alpha * (torch.eye(self.size) - beta * k @ k.mT)) + beta * v @ k.mT
        return torch.matmul(S, q).flatten(1), S


class RWKV7(Headed):
    """With its token shift, which keeps the last input."""

    vectors = 5

    def __init__(self, input_size, heads, size):
        super().__init__(input_size, heads, size)
        self.state_sizes = input_size, (heads, size, size)
        self.shift, self.bonus = nn.Parameter(torch.rand(input_size)), weight(heads, size)

    def forward(self, x, state):
        (last, S), H, N = state, self.heads, self.size
        r, w, k, v, a = self.split(torch.lerp(x, last, self.shift))
        w, a = torch.exp(-0.606531 * torch.sigmoid(w)), torch.sigmoid(a)
        unit = F.normalize(k, dim=-1, p=2.0)
        vk = v.view(-1, H, N, 1) @ k.view(-1, H, 1, N)
        ab = (-unit).view(-1, H, N, 1) @ (unit * a).view(-1, H, 1, N)
        S = self.advance(S, w, ab) + vk
        y = F.group_norm((S @ r.view(-1, H, N, 1)).view(-1, H * N), H, eps=64e-5)
        return y + ((r * k * self.bonus).sum(-1, keepdim=True) * v).flatten(1), (x, S)

    def advance(self, S, w, ab):
        return S * w.unsqueeze(2) + S @ ab


class RWKV7AsPrinted(RWKV7):
    def advance(self, S, w, ab):
        return torch.einsum("bhij,bhjk->bhik", S, torch.diag_embed(w) + ab)


class SelectiveStateSpace(nn.Module):
    """A Mamba step: its short convolution rolls a buffer, and each channel has `size` modes."""

    def __init__(self, input_size, heads, size):
        super().__init__()
        channels, self.modes = heads * size, min(size, 16)
        self.input_size, self.state_sizes = input_size, ((channels, 4), (channels, self.modes))
        self.expand = nn.Linear(input_size, 2 * channels)
        self.conv = nn.Conv1d(channels, channels, 4, groups=channels)
        self.select, self.step = nn.Linear(channels, 4 + 2 * self.modes), nn.Linear(4, channels)
        self.log_A = nn.Parameter(torch.arange(1.0, self.modes + 1).log().repeat(channels, 1))
        self.D = nn.Parameter(torch.ones(channels))

    def convolve(self, recent, u):
        recent = torch.roll(recent, shifts=-1, dims=-1)
        recent[:, :, -1] = u
        return recent, torch.sum(recent * self.conv.weight[:, 0], dim=-1) + self.conv.bias

    def forward(self, x, state):
        u, gate = self.expand(x).chunk(2, -1)
        recent, u = self.convolve(state[0], u)
        u = F.silu(u)
        dt, B, C = self.select(u).split([4, self.modes, self.modes], -1)
        dt = F.softplus(self.step(dt) - 2)
        kept = torch.exp(torch.einsum("bd,dn->bdn", dt, -self.log_A.exp()))
        h = state[1] * kept + u[..., None] * torch.einsum("bd,bn->bdn", dt, B)
        y = (h @ C.unsqueeze(-1)).squeeze(2) + self.D * u
        return y * F.silu(gate), (recent, h)


class StateSpaceByConv1d(SelectiveStateSpace):
    def convolve(self, recent, u):
        recent = torch.cat([recent[:, :, 1:], u.unsqueeze(2)], dim=2)
        return recent, self.conv(recent)[:, :, 0]


class ComplexLRU(nn.Module):
    """The weights are pairs of real ones, and the state starts as real zeros."""

    def __init__(self, input_size, heads, size):
        super().__init__()
        n = self.state_sizes = heads * size
        self.input_size = input_size
        self.nu, self.theta = nn.Parameter(torch.rand(n) - 3), nn.Parameter(torch.randn(n) / 2)
        self.B_re, self.B_im = weight(n, input_size), weight(n, input_size)
        self.C_re, self.C_im = weight(n, n), weight(n, n)

    def forward(self, x, h):
        factor = torch.exp(-torch.exp(self.nu) + 1j * torch.exp(self.theta))
        B = (self.B_re + 1j * self.B_im) * torch.sqrt(1 - factor.abs() ** 2)[:, None]
        h = factor * h + x.to(torch.complex64) @ B.T
        return (h @ torch.complex(self.C_re, self.C_im).T).real, h


class ComplexDiagonalStateSpace(nn.Module):
    """Complex weights, modes for each channel, and a turn that depends on the input."""

    def __init__(self, input_size, heads, size):
        super().__init__()
        self.input_size, self.project = input_size, nn.Linear(input_size, 2 * heads * size)
        self.B, self.C = (nn.Parameter(torch.randn(heads * size, 8).cfloat() * 1j) for _ in "BC")
        self.radius = nn.Parameter(torch.randn(8))

    def forward(self, x, h=None):
        u, phase = self.project(x).unsqueeze(-1).chunk(2, 1)
        written = self.B * u
        turn = torch.polar(self.radius.sigmoid().expand(*phase.shape[:2], -1), phase)
        h = written if h is None else turn * h + written
        return 2 * torch.einsum("bdn,dn->bd", h, self.C.conj()).real, h


class MassConservingLSTM(nn.Module):
    """The first input is a mass, and the others steer it. A softmax redistributes it."""

    def __init__(self, input_size, heads, size):
        super().__init__()
        self.input_size, self.state_sizes = input_size, size
        self.into, self.out = nn.Linear(input_size + size, size), nn.Linear(input_size + size, size)
        self.between = nn.Linear(input_size + size, size * size)

    def forward(self, x, c):
        seen = torch.cat([x, c / (c.norm(1, dim=-1, keepdim=True) + 1)], dim=-1)
        into = F.normalize(self.into(seen).sigmoid().unsqueeze(1), p=1, dim=-1)
        between = self.between(seen).view(-1, c.shape[1], c.shape[1]).softmax(-1)
        mass = torch.matmul(x[:, None, :1].abs(), into) + torch.matmul(c.unsqueeze(-2), between)
        out = self.out(seen).sigmoid()
        return out * mass.squeeze(-2), (1 - out) * mass.squeeze(-2)


class LiquidSynapses(nn.Module):
    """A liquid time-constant cell: a sigmoid for every pair of units, in a fused solver."""

    def __init__(self, input_size, heads, size):
        super().__init__()
        self.input_size, self.state_sizes = input_size, size
        self.sense = nn.Linear(input_size, size)
        self.w, self.mu, self.sigma, self.reversal = (weight(size, size) for _ in range(4))

    def forward(self, x, v):
        sensed = self.sense(x)
        for _ in range(3):
            open_ = F.softplus(self.w) * torch.sigmoid((v.unsqueeze(-1) - self.mu) * self.sigma)
            pull = torch.einsum("bij,ij->bj", open_, self.reversal)
            v = (3 * v + pull + sensed) / (4 + open_.sum(dim=1))
        return v


class AdditiveDecoder(nn.Module):
    """Attends to an encoder's outputs, of which some are padding."""

    def __init__(self, input_size, heads, size):
        super().__init__()
        n = self.width = heads * size
        self.input_size, self.heads, self.state_sizes = input_size, heads, (n, n)
        self.query, self.key, self.score = nn.Linear(n, n), nn.Linear(n, n), nn.Linear(n, 1)
        self.lstm = nn.LSTMCell(input_size + n, n)

    def attend(self, h, memory, padding):
        scores = self.score(torch.tanh(self.query(h).unsqueeze(1) + self.key(memory))).squeeze(2)
        weights = F.softmax(scores.masked_fill(padding, -math.inf), dim=1)
        return torch.bmm(weights.unsqueeze(1), memory).squeeze(1)

    def forward(self, x, state, memory, padding):
        return self.lstm(torch.cat([x, self.attend(state[0], memory, padding)], 1), state)


class DotProductDecoder(AdditiveDecoder):
    def attend(self, h, memory, padding):
        q, k, v = (
            each.unflatten(2, (self.heads, -1)).transpose(1, 2)
            for each in (self.query(h)[:, None], self.key(memory), memory)
        )
        return F.scaled_dot_product_attention(q, k, v, ~padding[:, None, None]).flatten(1)


class MultiheadDecoder(AdditiveDecoder):
    def __init__(self, input_size, heads, size):
        super().__init__(input_size, heads, size)
        self.attention = nn.MultiheadAttention(self.width, heads, batch_first=True)

    def attend(self, h, memory, padding):
        return self.attention(h[:, None], memory, memory, key_padding_mask=padding)[0][:, 0]


def context_for(cell, rows, places=5):
    if not isinstance(cell, AdditiveDecoder):
        return ()
    padding = torch.arange(places) >= 2 + torch.arange(rows)[:, None] % places
    return torch.randn(rows, places, cell.width, requires_grad=True), padding


MODERN = [
    *(MLSTMColumns, MLSTMEinsum, MultiHeadSLSTM, SLSTMByBmm, GatedLinearAttention, GatedDeltaNet),
    *(DeltaNetAsPrinted, RWKV7, RWKV7AsPrinted, SelectiveStateSpace, StateSpaceByConv1d),
    *(ComplexLRU, ComplexDiagonalStateSpace, MassConservingLSTM, LiquidSynapses),
    *(AdditiveDecoder, DotProductDecoder, MultiheadDecoder),
]
