"""Ops that combine the columns of a row: reductions, and products with a matrix of weights."""

import math
from collections.abc import Sequence

from torch import Tensor

from gatewise.graph import Node, nodes
from gatewise.graph.column_map import ColumnMap
from gatewise.scan.values import MIXES_ROWS, Traced, Unsupported, Values


def reduction(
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
    shape = x.row_shape
    kept = [1 if each in dims else size for each, size in enumerate(shape)]
    return nodes.scatter(op, x.node, ColumnMap.broadcasting(kept, shape), math.prod(kept)), axis


def product(values: Values, x: Traced, weight: Tensor) -> Node:
    """`x @ weight.T`."""
    if weight.dim() != 2:
        raise Unsupported("its weight is not a matrix")
    if x.axis == x.tensor.dim() - 1:
        raise Unsupported(MIXES_ROWS)
    return nodes.matmul(x.node, values.matrix(weight))
