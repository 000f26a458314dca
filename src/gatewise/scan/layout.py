"""Ops that only move numbers about: views, slices, joins and broadcasts.

None has a rule of its own. Torch performs the op on tensors that hold their own positions, and
the result says where each number came from.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gatewise.arrays import Ints
from gatewise.graph import Node, nodes
from gatewise.graph.column_map import ColumnMap
from gatewise.scan.state import flatten
from gatewise.scan.values import MIXES_ROWS, Traced, Unsupported, Values, row_shape

MOVES = frozenset(
    "view view_as reshape reshape_as flatten unflatten squeeze unsqueeze t T mT transpose permute "
    "movedim swapaxes expand expand_as broadcast_to repeat tile repeat_interleave getitem select "
    "narrow index_select chunk unsafe_chunk split split_with_sizes tensor_split hsplit unbind flip "
    "roll cat concat concatenate hstack column_stack stack".split()
)
FEW_RUNS = 2  # up to this, slices side by side are better than a loop
MOST_RUNS = 16  # beyond this, one product with a matrix of 0s and 1s makes smaller code
MOST_REMEMBERED = 4096

# Columns of a value: a regular pattern, or else (start, stop) runs.
Selection = ColumnMap | list[tuple[int, int]]
# For each result of a move: its batch axis, and the columns that it takes.
_remembered: dict[object, list[tuple[int | None, Selection]]] = {}


def selection_of(columns: Ints) -> Selection:
    breaks = np.flatnonzero(np.diff(columns) != 1) + 1
    if len(breaks) >= FEW_RUNS and (pattern := ColumnMap.matching(columns)):
        return pattern
    return [(int(piece[0]), int(piece[-1]) + 1) for piece in np.split(columns, breaks)]


def gather(values: Values, source: Node, runs: Selection) -> Node:
    if isinstance(runs, ColumnMap):
        return nodes.gather(source, runs)
    if len(runs) <= MOST_RUNS:
        return nodes.cat([nodes.columns(source, start, stop) for start, stop in runs])
    columns = torch.cat([torch.arange(start, stop) for start, stop in runs])
    selection = torch.nn.functional.one_hot(columns, source.width).float()
    return nodes.matmul(source, values.matrix(selection))


def broadcast(values: Values, tensor: Tensor, result: Tensor, axis: int | None) -> Node:
    """`tensor` as an argument of an elementwise op whose `result` has its batch at `axis`."""
    own_axis = None if axis is None else axis - result.dim() + tensor.dim()
    if traced := values.find(tensor):
        if traced.axis != own_axis:
            raise Unsupported(MIXES_ROWS)
        node = traced.node
    else:
        has_batch = own_axis is not None and own_axis >= 0 and tensor.shape[own_axis] > 1
        own_axis = own_axis if has_batch else None
        node = values.constant(tensor, own_axis)
    if node.width in (1, result.numel() // values.rows):
        return node
    shapes = row_shape(tensor, own_axis), row_shape(result, axis)
    return nodes.gather(node, ColumnMap.broadcasting(*shapes))


def overlaid(values: Values, old: Traced, written: Traced) -> Node:
    """`old`, once `written` has replaced the part of it that they share in memory."""
    column_at = {address: column for column, address in enumerate(_addresses(written))}
    columns = [
        old.node.width + column_at[address] if address in column_at else column
        for column, address in enumerate(_addresses(old))
    ]
    return gather(values, nodes.cat([old.node, written.node]), selection_of(np.array(columns)))


def _addresses(traced: Traced) -> list[int]:
    """Where the first row's numbers lie in the tensor's storage."""
    tensor, shape = traced.tensor, row_shape(traced.tensor, traced.axis)
    places = np.indices(shape).reshape(len(shape), traced.node.width)
    return (np.array(tensor.stride(), int) @ places + tensor.storage_offset()).tolist()


def move(
    values: Values,
    perform: Callable[[list[Tensor]], Any],
    tensors: Sequence[Tensor],
    result: Any,
    signature: object = None,
) -> None:
    """Trace `result = perform(tensors)`. A `signature` of the op lets its answer be remembered."""
    found = [values.find(tensor) for tensor in tensors]
    axis = next(each.axis for each in found if each)
    sources = [
        each or Traced(tensor, _joined_constant(values, tensor, axis), axis)
        for each, tensor in zip(found, tensors, strict=True)
    ]
    key = (signature, *((each.tensor.shape, each.axis) for each in sources))
    origins = _remembered.get(key)
    if origins is None:
        origins = _follow(perform, sources, values.rows)
        if signature is not None and len(_remembered) < MOST_REMEMBERED:
            _remembered[key] = origins
    whole = nodes.cat([each.node for each in sources])
    for tensor, (new_axis, runs) in zip(flatten(result), origins, strict=True):
        values.bind(tensor, gather(values, whole, runs), new_axis)


def _joined_constant(values: Values, tensor: Tensor, axis: int | None) -> Node:
    if axis is not None and tensor.shape[axis : axis + 1] != (values.rows,):
        raise Unsupported(MIXES_ROWS)
    return values.constant(tensor, axis)


def _follow(
    perform: Callable[[list[Tensor]], Any], sources: list[Traced], rows: int
) -> list[tuple[int | None, Selection]]:
    width, start, positions = sum(each.node.width for each in sources), 0, []
    for each in sources:
        columns = torch.arange(start, start + each.node.width)
        numbered = columns.reshape(row_shape(each.tensor, each.axis))
        positions.append(numbered + _row_numbers(each.tensor, each.axis, rows) * width)
        start += each.node.width
    # The op may hold an index on the step's device.
    results = perform([each.to(sources[0].tensor.device) for each in positions])
    return [_origin(moved.cpu(), rows, width) for moved in flatten(results)]


def _row_numbers(like: Tensor, axis: int | None, rows: int) -> Tensor:
    return torch.arange(rows).reshape([rows if dim == axis else 1 for dim in range(like.dim())])


def _origin(moved: Tensor, rows: int, width: int) -> tuple[int | None, Selection]:
    if not moved.numel():
        raise Unsupported("it gives an empty tensor")
    if rows == 1:
        return None, selection_of(moved.flatten().numpy())
    for axis in (dim for dim, size in enumerate(moved.shape) if size == rows):
        first = moved.narrow(axis, 0, 1)
        if (moved == first + _row_numbers(moved, axis, rows) * width).all():
            return axis, selection_of(first.flatten().numpy())
    raise Unsupported(MIXES_ROWS)
