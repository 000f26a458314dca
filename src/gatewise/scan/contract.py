"""Ops that combine the columns of a row: reductions, and products with a matrix of weights."""

from collections.abc import Sequence, Sized
from functools import reduce
from typing import TypeVar

import numpy as np
from torch import Tensor

from gatewise.graph import Node, nodes
from gatewise.scan.layout import gather, runs_of
from gatewise.scan.values import MIXES_ROWS, Traced, Unsupported, Values, row_shape

MOST_GROUPS = 64  # each is unrolled into code of its own
Groups = TypeVar("Groups", bound=Sized)


def reduction(
    values: Values,
    op: str,
    x: Traced,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
) -> tuple[Node, int | None]:
    """The `sum` or `amax` of `x` along `dim`, and the batch axis of the result."""
    rank = x.tensor.dim()
    named = [dim] if isinstance(dim, int) else dim or range(rank)
    dims = sorted(each % max(rank, 1) for each in named)
    if x.axis in dims:
        raise Unsupported(MIXES_ROWS)
    axis = x.axis if keepdim or x.axis is None else x.axis - sum(d < x.axis for d in dims)
    shape = row_shape(x.tensor, x.axis)
    if all(size == 1 for each, size in enumerate(shape) if each not in dims):
        return nodes.reduce(op, x.node), axis

    columns = np.moveaxis(np.arange(x.node.width).reshape(shape), dims, range(-len(dims), 0))
    groups = columns.reshape(-1, int(np.prod([shape[each] for each in dims])))
    along_rows = len(runs_of(groups[0])) == 1 and len(groups) <= MOST_GROUPS
    parts = [gather(values, x.node, runs_of(g)) for g in _few(groups if along_rows else groups.T)]
    if along_rows:
        return nodes.cat([nodes.reduce(op, part) for part in parts]), axis
    return reduce(lambda a, b: nodes.apply("add" if op == "sum" else "maximum", a, b), parts), axis


def product(values: Values, x: Traced, weight: Tensor) -> Node:
    """`x @ weight.T`."""
    if weight.dim() != 2:
        raise Unsupported("its weight is not a matrix")
    if x.axis == x.tensor.dim() - 1:
        raise Unsupported(MIXES_ROWS)
    matrix, depth = values.matrix(weight), weight.shape[1]
    starts = _few(range(0, x.node.width, depth))
    return nodes.cat([nodes.matmul(nodes.columns(x.node, n, n + depth), matrix) for n in starts])


def _few(groups: Groups) -> Groups:
    if len(groups) > MOST_GROUPS:
        raise Unsupported(f"it divides a row into more than {MOST_GROUPS} groups")
    return groups
