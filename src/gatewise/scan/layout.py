"""Ops that only move numbers about: views, slices, joins and broadcasts.

None has a rule of its own. Torch performs the op on tensors that hold their own positions, and
the result says where each number came from.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gatewise.arrays import Ints
from gatewise.graph import Node, nodes
from gatewise.graph.column_map import ColumnMap, composed
from gatewise.scan.state import flatten
from gatewise.scan.values import MIXES_ROWS, Traced, Unsupported, Values, row_shape

MOVES = frozenset(
    "view view_as reshape reshape_as flatten unflatten squeeze unsqueeze t T mT transpose permute "
    "movedim swapaxes expand expand_as broadcast_to repeat tile repeat_interleave getitem select "
    "narrow index_select chunk unsafe_chunk split split_with_sizes tensor_split hsplit unbind flip "
    "roll cat concat concatenate hstack column_stack stack moveaxis swapdims diagonal "
    "unfold ravel gather take_along_dim linalg_diagonal".split()
)
FEW_RUNS = 2  # up to this, slices side by side are better than a loop
MOST_RUNS = 16  # beyond this, a search for each column makes smaller code
LARGEST_SEARCH = 1 << 18  # comparisons; beyond this the Python loop is quicker
MOST_REMEMBERED = 4096


class Joined(NamedTuple):
    """Regular patterns that lie side by side along an inner axis, as after a `cat` or a `roll`."""

    pieces: list[ColumnMap]  # each with that axis first
    arrangement: ColumnMap  # which puts it back


# Columns of a value: a regular pattern, a few of them, or else (start, stop) runs.
Selection = ColumnMap | Joined | list[tuple[int, int]]
# For each result of a move: its batch axis, and the columns that it takes.
_remembered: dict[object, list[tuple[int | None, Selection]]] = {}


def selection_of(columns: Ints) -> Selection:
    """`columns` has the shape of a row of the result."""
    flat = columns.ravel()
    breaks = np.flatnonzero(np.diff(flat) != 1) + 1
    if len(breaks) >= FEW_RUNS and (pattern := ColumnMap.matching(flat)):
        return pattern
    if len(breaks) >= MOST_RUNS:
        ways = filter(None, (_joined_along(columns, axis) for axis in range(columns.ndim)))
        if joined := min(ways, key=lambda way: len(way.pieces), default=None):
            return joined
    return [(int(piece[0]), int(piece[-1]) + 1) for piece in np.split(flat, breaks)]


def _joined_along(columns: Ints, axis: int) -> Joined | None:
    moved = np.moveaxis(columns, axis, 0)
    slabs, pieces = moved.reshape(len(moved), -1), list[ColumnMap]()
    while len(slabs):
        steps = np.diff(slabs, axis=0)
        count = 1 + int(np.append((steps != steps[:1, :1]).any(1), True).argmax())
        piece = ColumnMap.matching(slabs[:count].ravel())
        if piece is None or len(pieces) == MOST_RUNS:
            return None
        pieces.append(piece)
        slabs = slabs[count:]
    places = np.moveaxis(np.arange(moved.size).reshape(moved.shape), 0, axis)
    return Joined(
        pieces, ColumnMap.of(places.shape, [n // places.itemsize for n in places.strides])
    )


def _through(source: Node, pattern: ColumnMap) -> Node:
    """Two gathers become one, unless that would read each number many times from far apart."""
    both = source.op == "gather" and composed(nodes.map_of(source), pattern)
    if both and (both.strides[-1] in (0, 1) or pattern.width <= source.width):
        return nodes.gather(source.args[0], ColumnMap.of(*both))
    return nodes.gather(source, pattern)


def gather(values: Values, source: Node, runs: Selection) -> Node:
    if isinstance(runs, ColumnMap):
        return _through(source, runs)
    if isinstance(runs, Joined):
        return nodes.gather(nodes.cat(_through(source, p) for p in runs.pieces), runs.arrangement)
    if len(runs) <= MOST_RUNS:
        return nodes.cat([nodes.columns(source, start, stop) for start, stop in runs])
    return _searched(values, source, np.concatenate([np.arange(*run) for run in runs]))


def _searched(values: Values, source: Node, columns: Ints) -> Node:
    """Columns in no regular pattern. Each is the sum of `source` with all the others masked."""
    shape = source.width, len(columns)
    if math.prod(shape) > LARGEST_SEARCH:
        raise Unsupported(f"it takes {shape[1]} of {shape[0]} numbers in no regular pattern")
    by_source, by_result = ColumnMap.of(shape, (1, 0)), ColumnMap.of(shape, (0, 1))
    offered, wanted = (
        values.constant(torch.from_numpy(each), None) for each in (np.arange(shape[0]), columns)
    )
    is_wanted = nodes.apply("eq", nodes.gather(offered, by_source), nodes.gather(wanted, by_result))
    masked = nodes.where(is_wanted, nodes.gather(source, by_source), 0)
    return nodes.scatter("sum", masked, by_result, len(columns))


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
    shapes = row_shape(tensor, own_axis, values.rows), row_shape(result, axis, values.rows)
    return _through(node, ColumnMap.broadcasting(*shapes))


def overlaid(values: Values, old: Traced, written: Traced) -> Node:
    """`old`, once `written` has replaced the part of it that they share in memory."""
    addresses, changed = _addresses(old), _addresses(written).ravel()
    column_at = np.full(max(addresses.max(), changed.max()) + 1, -1)
    column_at[addresses.ravel()] = np.arange(addresses.size)
    column_at[changed] = addresses.size + np.arange(changed.size)
    both = nodes.cat([old.node, written.node])
    return gather(values, both, selection_of(np.asarray(column_at[addresses])))


def _addresses(traced: Traced) -> Ints:
    """Where the first row's numbers lie in the tensor's storage."""
    tensor, shape = traced.tensor, traced.row_shape
    places = np.indices(shape).reshape(len(shape), traced.node.width)
    return (np.array(tensor.stride(), int) @ places + tensor.storage_offset()).reshape(shape)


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
    key = (signature, values.rows, *((each.tensor.shape, each.axis) for each in sources))
    origins = _remembered.get(key)
    if origins is None:
        origins = _follow(perform, sources, values.rows)
        if signature is not None and len(_remembered) < MOST_REMEMBERED:
            _remembered[key] = origins
    whole = nodes.cat([each.node for each in sources])
    for tensor, (new_axis, runs) in zip(flatten(result), origins, strict=True):
        values.bind(tensor, gather(values, whole, runs), new_axis)


def _joined_constant(values: Values, tensor: Tensor, axis: int | None) -> Node:
    if axis is not None and (axis >= tensor.dim() or tensor.shape[axis] % values.rows):
        raise Unsupported(MIXES_ROWS)
    return values.constant(tensor, axis)


def _follow(
    perform: Callable[[list[Tensor]], Any], sources: list[Traced], rows: int
) -> list[tuple[int | None, Selection]]:
    width, start, positions = sum(each.node.width for each in sources), 0, []
    for each in sources:
        columns = torch.arange(start, start + each.node.width, device="cpu")
        positions.append(_for_all_rows(columns.reshape(each.row_shape), each.axis, rows, width))
        start += each.node.width
    # The op may hold an index on the step's device.
    results = perform([each.to(sources[0].tensor.device) for each in positions])
    return [_origin(moved.cpu(), rows, width) for moved in flatten(results)]


def _for_all_rows(first: Tensor, axis: int | None, rows: int, width: int) -> Tensor:
    """The positions in the whole batch, from those in its `first` row."""
    if axis is None:
        return first
    starts = torch.arange(rows, device="cpu").reshape(-1, *[1] * (first.dim() - axis)) * width
    return (first.unsqueeze(axis) + starts).flatten(axis, axis + 1)


def _origin(moved: Tensor, rows: int, width: int) -> tuple[int | None, Selection]:
    if not moved.numel():
        raise Unsupported("it gives an empty tensor")
    if rows == 1:
        return None, selection_of(moved.numpy())
    for axis in (dim for dim, size in enumerate(moved.shape) if size % rows == 0):
        first = moved.narrow(axis, 0, moved.shape[axis] // rows)
        if torch.equal(moved, _for_all_rows(first, axis, rows, width)):
            return axis, selection_of(first.numpy())
    raise Unsupported(MIXES_ROWS)
