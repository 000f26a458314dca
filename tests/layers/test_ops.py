"""Each torch op that the tracer knows, and the vector code behind the graph's ops."""

import math

import pytest
import torch
import torch.nn.functional as F
from twins import assert_near, sequence

from gatewise.nn import Recurrent


class Gallery(torch.nn.Module):
    """Applies each op to its own copy of the input, so that one kernel checks them all."""

    def __init__(self, ops):
        super().__init__()
        self.ops, self.state_sizes = ops, 1

    def forward(self, x, h):
        pairs = zip(self.ops, x.chunk(len(self.ops), 1), strict=True)
        results = [op(z).float().reshape(len(x), -1) for op, z in pairs]
        self.widths = [each.shape[1] for each in results]
        return torch.cat(results, 1), h


def assigned(z):
    out = torch.zeros(len(z), 6)
    out[:, 1:3] = z[:, :2]
    out[:, 0] = 2.0
    out[:, 3:] += z[:, 3:]
    before = out[:, :4]
    out[:, 2:5].sigmoid_()
    return torch.cat([out, before], 1)


def masked(z):
    scores, low = z.clone(), z < -1
    scores[low] = 0.5
    scores.data.masked_fill_(torch.arange(6) > 3, -math.inf)
    return scores.softmax(1) * low.any(1, True) + low.all(1, True) + scores.isinf()


def halves(op):
    return lambda z: op(*z.chunk(2, 1))


ACTIVATIONS = [
    *(F.relu, F.relu6, F.elu, F.selu, F.celu, F.gelu, F.silu, F.mish, F.softplus, F.softsign),
    *(F.logsigmoid, F.tanhshrink, F.softshrink, F.hardtanh, F.hardsigmoid, F.hardswish, F.glu),
    *(F.leaky_relu, torch.nn.Threshold(0.5, 2), torch.nn.GELU("tanh"), torch.nn.Softplus(3, 2)),
    lambda z: F.prelu(z, torch.linspace(0, 1, 6)),
]
ARITHMETIC = [
    *(torch.abs, torch.neg, torch.sign, torch.floor, torch.ceil, torch.round, torch.square),
    *(torch.sinh, torch.cosh, torch.exp2, halves(torch.maximum), halves(torch.min)),
    halves(torch.logaddexp),
    halves(lambda a, b: a.clamp(min=b) + 2 * a.clamp(max=b)),
    halves(lambda a, b: torch.lerp(a, b, 0.3) + torch.addcmul(a, a, b, value=3).sub(b, alpha=2)),
    halves(lambda a, b: a.where((a > 0) & ~(b >= 1) | (a == b), b).masked_fill(b < -1, 7)),
    lambda z: z.clamp(-1, 1) + z.clamp_min(0) + torch.clip(z, max=0.5) + z % 1.5,
    lambda z: z**3 + 2**z + (z.abs() + 1) ** -1.5 + z.abs() ** 1.7 + z ** torch.tensor(2.0),
    lambda z: 3 / (z * z + 1).log2().add(1).rsqrt() - z.data * z,
]
ROWS = [
    *(lambda z: z.sum(1), lambda z: z.mean(-1, keepdim=True), lambda z: z.var(1, unbiased=False)),
    *(lambda z: z.amax(1), lambda z: z.amin(1), lambda z: z.max(1).values, lambda z: z.min(1)[0]),
    *(lambda z: z.norm(dim=1), lambda z: torch.linalg.norm(z, 1, dim=1), F.normalize),
    *(lambda z: z.softmax(1), torch.nn.LogSoftmax(-1), lambda z: z.logsumexp(1)),
    *(lambda z: F.layer_norm(z, (6,)), lambda z: F.group_norm(z, 2), lambda z: z @ torch.ones(6)),
]
SHUFFLED = torch.arange(50) ** 3 % 41
MOVES = [
    *(lambda z: z.flip(1), lambda z: z.roll(2, 1), lambda z: z[:, ::2], lambda z: z[:, [4, 0]]),
    *(lambda z: z.repeat_interleave(4, 1), lambda z: F.pad(z, (1, 2), value=3.0), assigned),
    lambda z: z.view(-1, 2, 3).transpose(1, 2).contiguous().mean(1),
    lambda z: (z[:, :2, None] * z[:, None, 2:]).sum(2),
    lambda z: F.linear(z.view(-1, 3, 2), torch.tensor([[1.0, 2.0]])),
    lambda z: z[None].squeeze(0).clone().mul_(2).type_as(z),
    lambda z: F.pad(z, (2, -1)) + F.pad(z, (1, 0), "circular") * F.pad(z, (0, 1), "reflect"),
    masked,
    lambda z: (z.repeat(1, 7) * torch.arange(42.0))[:, SHUFFLED],
    lambda z: (z.repeat(1, 7) / 9 + 1).cumprod(1) + z.repeat(1, 7).cumsum(1),
]
W = torch.linspace(-1, 1, 2 * 12 * 6).view(2, 12, 6).sin()


def on_matrices(op):
    """`op` takes a (2, 3) matrix for each row."""
    return lambda z: op(z.view(-1, 2, 3))


def wide(z):
    return z.repeat(1, 10).view(-1, 20, 3) * torch.arange(20.0)[:, None]


PRODUCTS = [
    *map(
        on_matrices,
        [
            *(lambda m: m @ m.mT, lambda m: m.mT.bmm(m), lambda m: W[0, :4, :2] @ m),
            lambda m: torch.einsum("bij,bkj,bkl->bli", m, m, m),
            lambda m: torch.einsum("bii->bi", m[..., :2]) + torch.einsum("...ij->...i", m),
            lambda m: torch.einsum("bij,ij", m, W[0, :2, :3]),
            lambda m: torch.einsum("ihj,bhj->ibh", W[:, :2, :3], m).transpose(0, 1),
            lambda m: torch.bmm(m, W[0, :3].expand(len(m), -1, -1)),
            lambda m: (m.repeat(1, 1, 4)[:, :, None] @ W).squeeze(2),
            lambda m: torch.tensordot(m, W[:, :3], 2) + torch.inner(m, W[0, :6, :3]).sum(1),
            lambda m: F.bilinear(m[:, 0], m[:, 1], W[:, :3, :3], W[0, 0, :2]),
            lambda m: torch.linalg.vecdot(m, m.flip(1)) + F.cosine_similarity(m, m + 1, 2),
            lambda m: m.reshape(-1, 3).softmax(1) * W[0, :2, :3].repeat(len(m), 1),
            lambda m: (m.mT * m[:, None, :, 0]).sum(2) + m.prod(1),
            lambda m: torch.diag_embed(m).sum(1).tril() + (m.mT @ m).triu(1),
            lambda m: torch.linalg.matrix_norm(m) + m.norm(3, dim=(1, 2)),
            lambda m: F.instance_norm(m, eps=0.1) + F.group_norm(m, 1, W[0, 0, :2], eps=0.1),
            lambda m: torch.stack(torch.var_mean(m, 1), 1),
            lambda m: F.pad(m, (1, 0, 0, 2), value=2.0),
            lambda m: F.conv1d(m, W[:, :2, :2], W[0, 0, :2], padding=2, stride=2, dilation=2),
        ],
    ),
    lambda z: z.clone().copy_(z.flip(1)) + z.softmax(1, dtype=torch.float32).nan_to_num(),
    lambda z: (z / 8).tan().gather(1, torch.tensor([5, 0]).expand(len(z), 2)),
    lambda z: torch.cat(torch.broadcast_tensors(z.tanh().cumprod(1), z[:, :1]), 1),
    lambda z: wide(z).roll(1, 2),
    lambda z: torch.cat([wide(z)[..., 1:], wide(-z)[..., :1]], 2),
]


def on_complex(op):
    def apply(z):
        result = op(torch.complex(z[:, :3], z[:, 3:] + 0.25))
        return torch.view_as_real(result.resolve_conj()) if result.is_complex() else result

    return apply


def scaled_in_place(c):
    size, c = c.abs(), c.clone()
    c *= 1 + 2j
    c += size
    return c


V = torch.complex(W[0, :3, :3], W[1, :3, :3])
COMPLEX = [
    *map(
        on_complex,
        [
            *(
                torch.abs,
                torch.angle,
                torch.sgn,
                torch.sqrt,
                torch.log,
                torch.conj,
                torch.reciprocal,
            ),
            *(lambda c: (c / 3).exp(), lambda c: (c / 8).tanh(), lambda c: (c / 8).sigmoid()),
            *(
                lambda c: 1j * c**3 - 2,
                lambda c: (1 - c) / V[0],
                lambda c: c.imag * c,
                scaled_in_place,
            ),
            lambda c: F.linear(c, V, V[1]) + c.real.cfloat() @ V.mH,
            lambda c: torch.einsum("bi,bj,ij->bj", c, c.conj(), V),
            lambda c: torch.cat([c, c.real[:, :1]], 1).view(-1, 2, 2).mH.mean(1),
            lambda c: torch.where(c.real > 0, c, 0) + torch.polar(c.real.exp(), c.imag),
            lambda c: torch.view_as_complex(torch.view_as_real(c).tanh()),
            lambda c: torch.fft.ifft(torch.fft.fft(c, norm="ortho") * V[0], 4),
            lambda c: torch.fft.irfft(torch.fft.rfft(c.real, 4) * c),
            lambda c: torch.outer(torch.linalg.vecdot(c, V[0]), V[1]) + torch.tensordot(c, V, 1),
            F.normalize,
        ],
    ),
    *(torch.atan, halves(lambda a, b: torch.atan2(a + 0.25, b))),
]
GALLERIES = [ACTIVATIONS, ARITHMETIC, ROWS, MOVES, PRODUCTS, COMPLEX]


@pytest.mark.parametrize(
    ("ops", "batch"), [*((ops, 6) for ops in GALLERIES), (MOVES + PRODUCTS, 1)]
)
def test_ops_follow_torch_at_their_kinks_too(ops, batch):
    x = 2 * torch.randn(20, batch, 6 * len(ops))
    x[:8] = (2 * x[:8]).round() / 2
    x[0] = 0
    cell = Gallery(ops)
    found = []
    for backend in ("fused", "eager"):
        y = Recurrent(cell, backend=backend)(x.requires_grad_())[0]
        torch.manual_seed(1)
        (gradient,) = torch.autograd.grad(y, x, torch.randn_like(y))
        found.append([*y.split(cell.widths, 2), *gradient.chunk(len(ops), 2)])
    for index, pair in enumerate(zip(*found, strict=True)):
        try:
            assert_near(*pair)
        except AssertionError as error:
            pytest.fail(f"op {index % len(ops)}, {'gradient' * (index >= len(ops))}: {error}")


def test_vector_functions_are_accurate_everywhere():
    names = "exp expm1 log log1p sigmoid tanh erf sqrt sin cos".split()
    sizes = torch.cat([torch.logspace(-30, 30, 2000), torch.linspace(0, 20, 2000)])
    x = torch.cat([sizes, -sizes, torch.tensor([math.inf, -math.inf, math.nan, 1, -1])])
    cell = Gallery([getattr(torch, name) for name in names])
    results = Recurrent(cell, backend="fused")(x.view(-1, 1, 1).expand(-1, 1, len(names)))[0][:, 0]
    for name, got in zip(names, results.T, strict=True):
        periodic = name in ("sin", "cos")
        kept = x.abs() < 1e14 if periodic else ~((x.abs() - 88).abs() < 1)
        torch.testing.assert_close(
            got[kept],
            getattr(torch, name)(x.double()).float()[kept],
            rtol=2e-6,
            atol=5e-7 if periodic else 1e-35,
            equal_nan=True,
            msg=lambda text, name=name: f"{name}: {text}",
        )
    assert results[:, names.index("tanh")].nan_to_num().abs().max() == 1
    assert results[:, names.index("sin") :].nan_to_num().abs().max() < 1 + 1e-6


def test_a_nan_reaches_the_user():
    ops = [F.relu, F.hardtanh, lambda z: z.clamp(0, 1), lambda z: z.amax(1), lambda z: 0 * z]
    x = sequence(1, 2, 2 * len(ops)) * math.nan
    assert Recurrent(Gallery(ops), backend="fused")(x)[0].isnan().all()
