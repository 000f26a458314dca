"""Torch's larger ops, rewritten in smaller ones that the tracer knows. Names are torch's."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gatewise.scan import stock
from gatewise.scan.values import Unsupported

Dims = int | tuple[int, ...] | None


def mean(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    total = x.sum(dim, keepdim)
    return total * (total.numel() / x.numel())


def var(
    x: Tensor,
    dim: Dims = None,
    unbiased: bool = True,
    keepdim: bool = False,
    correction: float | None = None,
) -> Tensor:
    centred = x - x.mean(dim, keepdim=True)
    total = (centred * centred).sum(dim, keepdim)
    return total / (x.numel() / total.numel() - (unbiased if correction is None else correction))


def root(x: Tensor) -> Tensor:
    """The square root of a sum of squares. Torch gives it a gradient of 0 at 0."""
    return torch.where(x == 0, 0.0, torch.where(x == 0, 1.0, x).sqrt())


def norm(x: Tensor, p: float | str | None = 2, dim: Dims = None, keepdim: bool = False) -> Tensor:
    if p == 1:
        return x.abs().sum(dim, keepdim)
    if p == math.inf:
        return x.abs().amax(() if dim is None else dim, keepdim)
    if p not in (2, "fro", None):
        raise Unsupported("only the 1, 2 and infinity norms compile")
    return root((x * x).sum(dim, keepdim))


def vector_norm(x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return norm(x, ord, dim, keepdim)


def linalg_norm(x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False) -> Tensor:
    if not isinstance(dim, int):
        raise Unsupported("matrix norms do not compile")
    return norm(x, ord, dim, keepdim)


def largest(x: Tensor, dim: int | Tensor | None = None, keepdim: bool = False) -> Any:
    """`torch.max`. Along a dimension it picks the first of equal values, for the gradient too."""
    if dim is None or isinstance(dim, Tensor):
        return x.amax() if dim is None else torch.maximum(x, dim)
    top = x.detach().amax(dim, keepdim=True)
    places = torch.arange(float(x.shape[dim]), device=x.device)
    places = places.reshape(-1, *[1] * (x.dim() - 1 - dim % x.dim()))
    first = torch.where((x == top) | x.isnan(), places, math.inf).amin(dim, keepdim=True)
    picked = torch.where(places == first, x, 0.0).sum(dim, keepdim)
    return torch.return_types.max((picked, first.reshape(picked.shape)))


def smallest(x: Tensor, dim: int | Tensor | None = None, keepdim: bool = False) -> Any:
    found = largest(-x, -dim if isinstance(dim, Tensor) else dim, keepdim)
    return -found if isinstance(found, Tensor) else torch.return_types.min((-found[0], found[1]))


def softmax(x: Tensor, dim: int, _stacklevel: int = 0) -> Tensor:
    grown = (x - x.detach().amax(dim, keepdim=True)).exp()
    return grown * grown.sum(dim, keepdim=True).reciprocal()


def logsumexp(x: Tensor, dim: int, keepdim: bool = False) -> Tensor:
    top = x.detach().amax(dim, keepdim=True)
    total = (x - top).exp().sum(dim, keepdim=True).log() + top
    return total if keepdim else total.squeeze(dim)


def cumsum(x: Tensor, dim: int) -> Tensor:
    ones = x.new_ones(x.shape[dim], x.shape[dim]).tril()
    return functional.linear(x.movedim(dim, -1), ones).movedim(-1, dim)


def affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def rms_norm(
    x: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    power = mean(x * x, tuple(range(-len(normalized_shape), 0)), keepdim=True)
    return affine(x * (power + (torch.finfo().eps if eps is None else eps)).rsqrt(), weight, None)


def layer_norm(
    x: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    centred = x - mean(x, tuple(range(-len(normalized_shape), 0)), keepdim=True)
    return affine(rms_norm(centred, normalized_shape, None, eps), weight, bias)


def group_norm(
    x: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    if x.dim() != 2:
        raise Unsupported("it compiles only on (batch, n)")
    groups = x.unflatten(1, (num_groups, -1))
    return affine(layer_norm(groups, groups.shape[2:], eps=eps).flatten(1), weight, bias)


def batch_norm(
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if training or x.dim() != 2:
        raise Unsupported("it compiles only in eval mode, on (batch, n)")
    return affine((x - running_mean) * (running_var + eps).rsqrt(), weight, bias)


def dropout(x: Tensor, p: float = 0.5, training: bool = True, train: bool = True) -> Tensor:
    if not (p and training and train):
        return x
    return x * functional.dropout(x.new_ones(x.shape), p)


def glu(x: Tensor, dim: int = -1) -> Tensor:
    value, gate = x.chunk(2, dim)
    return value * gate.sigmoid()


def pad(
    x: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    if mode != "constant" or any(pad[2:]) or min(pad) < 0:
        raise Unsupported("only constant padding of the last dimension compiles")
    left, right = ([x.new_full((*x.shape[:-1], n), value or 0.0)] if n else [] for n in pad[:2])
    return torch.cat([*left, x, *right], dim=-1)


def einsum(equation: str, *operands: Any) -> Tensor:
    """As a broadcast product and a sum, or as `linear` where the second factor is a matrix."""
    a, b = operands if len(operands) > 1 else operands[0]
    given, result = equation.replace(" ", "").replace("...", "_").split("->")
    left, right = given.split(",")
    if len(left) == 2 and right[-1] in left and right[:-1] in result and right[0] == result[0]:
        a, b, left, right = b, a, right, left
    if len(right) == 2 and left[-1] in right and result == left[:-1] + right.replace(left[-1], ""):
        return functional.linear(a, b if right[1] == left[-1] else b.t())
    raise Unsupported(f'"{equation}" is not a product with a matrix of weights')


COMPOSITE: dict[str, Callable[..., Any]] = {
    **{
        rule.__name__: rule
        for rule in (mean, var, norm, linalg_norm, softmax, logsumexp, cumsum, glu, pad, einsum)
    },
    **{rule.__name__: rule for rule in (layer_norm, rms_norm, group_norm, batch_norm, dropout)},
    "max": largest,
    "min": smallest,
    "amin": lambda x, dim=(), keepdim=False: -(-x).amax(dim, keepdim),
    "std": lambda *args, **options: root(var(*args, **options)),
    "linalg_vector_norm": vector_norm,
    "normalize": lambda x, p=2, dim=1, eps=1e-12: x / norm(x, p, dim, True).clamp(min=eps),
    "log_softmax": lambda x, dim, _stacklevel=0: x - logsumexp(x, dim, keepdim=True),
    "addmm": lambda x, a, b, beta=1, alpha=1: alpha * (a @ b) + (beta * x if beta else 0),
    "bernoulli": lambda p: (torch.rand(p.shape, device=p.device) < p).float(),
    "lstm_cell": stock.lstm,
    "gru_cell": stock.gru,
    "rnn_tanh_cell": stock.rnn_tanh,
    "rnn_relu_cell": stock.rnn_relu,
}
