"""Torch's larger ops, rewritten in smaller ones that the tracer knows. Names are torch's."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import itemgetter
from string import ascii_lowercase, ascii_uppercase
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gatewise.scan import stock
from gatewise.scan.state import flatten, map_state
from gatewise.scan.values import Unsupported

Dims = int | tuple[int, ...] | None
CUMULATIVE_BLOCK = 16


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


def _with_mean(spread: Tensor, x: Tensor, dim: Dims) -> tuple[Tensor, Tensor]:
    return spread, mean(x, dim).reshape(spread.shape)


def root(x: Tensor) -> Tensor:
    """The square root of a sum of squares. Torch gives it a gradient of 0 at 0."""
    return torch.where(x == 0, 0.0, torch.where(x == 0, 1.0, x).sqrt())


def norm(x: Tensor, p: float | str | None = 2, dim: Dims = None, keepdim: bool = False) -> Tensor:
    if p == 1:
        return x.abs().sum(dim, keepdim)
    if p == math.inf:
        return x.abs().amax(() if dim is None else dim, keepdim)
    if p in (2, "fro", None):
        return root((x * x).sum(dim, keepdim))
    if isinstance(p, str) or p is None or p < 1:
        raise Unsupported("only norms of order 1 and above compile")
    total = (x.abs() ** p).sum(dim, keepdim)
    is_infinite = total == math.inf  # where the root's gradient would be NaN, and torch's is 0
    return (total.masked_fill(is_infinite, 1) ** (1 / p)).masked_fill(is_infinite, math.inf)


def vector_norm(x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return norm(x, ord, dim, keepdim)


def matrix_norm(x: Tensor, ord: Any = "fro", dim: Dims = (-2, -1), keepdim: bool = False) -> Tensor:
    if ord not in ("fro", None):
        raise Unsupported("of the matrix norms, only Frobenius's compiles")
    return norm(x, 2, dim, keepdim)


def linalg_norm(x: Tensor, ord: Any = None, dim: Dims = None, keepdim: bool = False) -> Tensor:
    is_of_vectors = dim is not None and len(flatten(dim)) == 1
    return (norm if is_of_vectors else matrix_norm)(x, ord, dim, keepdim)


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


def softmax(x: Tensor, dim: int | None = None, _stacklevel: int = 0) -> Tensor:
    dim = int(x.dim() not in (0, 1, 3)) if dim is None else dim  # torch's old default
    grown = (x - x.detach().amax(dim, keepdim=True)).exp()
    return grown * grown.sum(dim, keepdim=True).reciprocal()


def logsumexp(x: Tensor, dim: int, keepdim: bool = False) -> Tensor:
    top = x.detach().amax(dim, keepdim=True)
    top = top.masked_fill(top.abs() == math.inf, 0)
    total = (x - top).exp().sum(dim, keepdim=True).log() + top
    return total if keepdim else total.squeeze(dim)


def cumulative(total: Callable[..., Tensor], neutral: float, x: Tensor, dim: int) -> Tensor:
    """`cumsum` or `cumprod`. A long axis goes by blocks, so that the work does not go as n²."""

    def so_far(x: Tensor, delay: int = 0) -> Tensor:
        # A product with this triangle would make NaN of an infinity.
        counts = x.new_ones(x.shape[-1], x.shape[-1], dtype=torch.bool).triu(delay)
        return total(torch.where(counts, x[..., None], neutral), -2)

    x, size = x.movedim(dim, -1), x.shape[dim]
    if size <= 2 * CUMULATIVE_BLOCK:
        return so_far(x).movedim(-1, dim)
    x = pad(x, (0, -size % CUMULATIVE_BLOCK), value=neutral).unflatten(-1, (-1, CUMULATIVE_BLOCK))
    within, before = so_far(x), so_far(total(x, -1), delay=1)[..., None]
    whole = within + before if total is torch.sum else within * before
    return whole.flatten(-2)[..., :size].movedim(-1, dim)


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
    groups = x.reshape(x.shape[0], num_groups, -1)
    normed = layer_norm(groups, groups.shape[2:], eps=eps).reshape(x.shape)
    return affine(normed.movedim(1, -1), weight, bias).movedim(-1, 1)


def instance_norm(
    x: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if running_mean is not None:
        raise Unsupported("it compiles only without running statistics")
    return group_norm(x, x.shape[1], weight, bias, eps)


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


def dropout(
    x: Tensor, p: float = 0.5, training: bool = True, train: bool = True, inplace: bool = False
) -> Tensor:
    if not (p and training and train):
        return x
    # Masks are drawn in memory order.
    return x * functional.dropout(torch.ones_like(x), p, inplace=inplace)


def glu(x: Tensor, dim: int = -1) -> Tensor:
    value, gate = x.chunk(2, dim)
    return value * gate.sigmoid()


def pad(
    x: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    for dim, *sides in zip(reversed(range(x.dim())), pad[::2], pad[1::2], strict=False):
        if mode != "constant":
            places = torch.arange(float(x.shape[dim]), device=x.device)
            x = x.index_select(dim, functional.pad(places[None], sides, mode)[0].long())
            continue
        start, end = (max(-n, 0) for n in sides)  # a negative side cuts
        x = x.narrow(dim, start, x.shape[dim] - start - end)
        shapes = [[*x.shape[:dim], n, *x.shape[dim + 1 :]] for n in sides]
        left, right = ([x.new_full(each, value or 0.0)] if each[dim] > 0 else [] for each in shapes)
        x = torch.cat([*left, x, *right], dim=dim)
    return x


def conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    stride, padding, dilation = (flatten(each)[0] for each in (stride, padding, dilation))
    reach = dilation * (weight.shape[2] - 1)
    named = {"valid": (0, 0), "same": (reach // 2, reach - reach // 2)}
    x = pad(x, named.get(padding, (padding, padding))).unflatten(1, (groups, -1)).mT
    starts = x.shape[2] - reach
    taps = torch.stack([x[:, :, n : n + starts : stride] for n in range(0, reach + 1, dilation)], 1)
    # With the groups last, the loops of a convolution by channel run along the channels.
    weight = weight.unflatten(0, (groups, -1)).permute(3, 1, 2, 0)
    y = torch.einsum("bktig,koig->btog", taps.permute(0, 1, 3, 4, 2), weight)
    return affine(y.mT.flatten(2), None, bias).mT


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if dropout_p or is_causal or enable_gqa:
        raise Unsupported("it compiles without dropout_p, is_causal and enable_gqa")
    scores = (query * (query.shape[-1] ** -0.5 if scale is None else scale)) @ key.mT
    if attn_mask is None:
        return scores.softmax(-1) @ value
    is_flags = attn_mask.dtype is torch.bool
    scores = torch.where(attn_mask, scores, -math.inf) if is_flags else scores + attn_mask
    sees_nothing = scores.detach().amax(-1, keepdim=True) == -math.inf  # and so gets zeros
    return scores.masked_fill(sees_nothing, 0).softmax(-1).masked_fill(sees_nothing, 0) @ value


def tensordot(a: Tensor, b: Tensor, dims: Any = 2) -> Tensor:
    ours, theirs = (range(-dims, 0), range(dims)) if isinstance(dims, int) else dims
    left, right = list(ascii_lowercase[: a.dim()]), list(ascii_uppercase[: b.dim()])
    for own, other in zip(ours, theirs, strict=True):
        right[other] = left[own]
    kept = [each for each in left + right if (each in left) != (each in right)]
    return torch.einsum("{},{}->{}".format(*map("".join, (left, right, kept))), a, b)


def bilinear(a: Tensor, b: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return affine(torch.einsum("...i,oij,...j->...o", a, weight, b), None, bias)


def addmm(x: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
    return alpha * (a @ b) + (beta * x if beta else 0)


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    a, b = (x / norm(x, 2, dim, True).clamp(min=eps) for x in (x1, x2))
    return (a * b).sum(dim)


def prod(x: Tensor, dim: int, keepdim: bool = False) -> Tensor:
    total = reduce(torch.mul, x.split(1, dim))
    return total if keepdim else total.squeeze(dim)


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    shape = torch.broadcast_shapes(*(each.shape for each in tensors))
    return tuple(each.expand(shape) for each in tensors)


def overwrite(x: Tensor, value: Tensor | float = 0.0) -> Tensor:
    x[...] = value
    return x


def diag_embed(x: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    if offset:
        raise Unsupported("it compiles only for the main diagonal")
    diagonal = torch.eye(x.shape[-1], dtype=torch.bool, device=x.device)
    return torch.where(diagonal, x[..., None], 0).movedim((-2, -1), (dim1, dim2))


def stock_layer(
    mode: str,
    x: Tensor,
    state: Any,
    weights: Sequence[Tensor],
    has_biases: bool,
    depth: int,
    p: float,
    training: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, ...]:
    """`nn.LSTM`, `GRU` or `RNN`, as decoders call them: on a sequence of one step."""
    time_axis = 1 if batch_first else 0
    if bidirectional or x.shape[time_axis] != 1:
        raise Unsupported("it compiles only for one step, in one direction")
    x, count, finals = x.squeeze(time_axis), len(weights) // depth, []
    for n in range(depth):
        cell = stock.StockCell.of(mode, weights[n * count : (n + 1) * count], has_biases)
        x = dropout(x, p, training) if n else x
        finals.append(flatten(cell(x, map_state(itemgetter(n), state))))
        x = finals[-1][0]
    return x.unsqueeze(time_axis).clone(), *map(torch.stack, zip(*finals, strict=True))


def _triangle(keep: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, diagonal=0: x.where(keep(x.new_ones(x.shape[-2:]), diagonal).bool(), 0)


COMPOSITE: dict[str, Callable[..., Any]] = {
    **{
        rule.__name__: rule
        for rules in [
            (mean, var, norm, linalg_norm, softmax, logsumexp, prod, glu, pad, dropout),
            (layer_norm, rms_norm, group_norm, instance_norm, batch_norm),
            (addmm, bilinear, tensordot, conv1d, cosine_similarity),
            (diag_embed, broadcast_tensors),
        ]
        for rule in rules
    },
    "cumsum": partial(cumulative, torch.sum, 0.0),
    "cumprod": partial(cumulative, torch.prod, 1.0),
    "max": largest,
    "min": smallest,
    "amin": lambda x, dim=(), keepdim=False: -(-x).amax(dim, keepdim),
    "any": lambda x, dim, keepdim=False: x.bool().float().amax(dim, keepdim) > 0,
    "all": lambda x, dim, keepdim=False: x.bool().float().amin(dim, keepdim) > 0,
    "std": lambda *args, **options: root(var(*args, **options)),
    "var_mean": lambda x, dim, *args, **options: _with_mean(var(x, dim, *args, **options), x, dim),
    "std_mean": lambda x, dim, *args, **options: _with_mean(x.std(dim, *args, **options), x, dim),
    "linalg_vector_norm": vector_norm,
    "linalg_matrix_norm": matrix_norm,
    "normalize": lambda x, p=2, dim=1, eps=1e-12: x / norm(x, p, dim, True).clamp(min=eps),
    "log_softmax": lambda x, dim, _stacklevel=0: x - logsumexp(x, dim, keepdim=True),
    "special_softmax": softmax,
    "softmin": lambda x, dim, _stacklevel=0: softmax(-x, dim),
    "baddbmm": addmm,
    "inner": lambda a, b: tensordot(a, b, ([-1], [-1])),
    "outer": lambda a, b: a[:, None] * b,
    "linalg_vecdot": lambda a, b, dim=-1: (a * b).sum(dim),
    **dict.fromkeys(("copy", "fill", "zero"), overwrite),
    "tril": _triangle(torch.tril),
    "triu": _triangle(torch.triu),
    "scaled_dot_product_attention": attention,
    "bernoulli": lambda p: (torch.rand(p.shape, device=p.device) < p).float(),
    **{mode.lower(): partial(stock_layer, mode) for mode in stock.EQUATIONS},
    "lstm_cell": stock.lstm,
    "gru_cell": stock.gru,
    "rnn_tanh_cell": stock.rnn_tanh,
    "rnn_relu_cell": stock.rnn_relu,
}
