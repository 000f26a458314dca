"""Lengthen an axis of a step's operands, such as the places of an encoder, with the same results.

One kernel then serves every length up to the longer one. The new places repeat the last real one,
so they hold no new infinity, and every reduction along the axis masks them.

A value is flat, so its part in the axis is a `stride`: the columns from one place to the next, or
0 if it has no such axis. Each reduction gives its argument a stride, which is handed down to the
operands.
"""

import math
from dataclasses import replace
from functools import cache, lru_cache

import numpy as np

from gatewise.graph import nodes
from gatewise.graph.column_map import ColumnMap
from gatewise.graph.nodes import BROADCASTS, LEAVES, REDUCTIONS, SCATTERS, Node
from gatewise.graph.simplify import parts_of
from gatewise.graph.step import Step


class _NotPaddable(Exception):
    """The step does more with the axis than to broadcast along it and to reduce it."""


@lru_cache(maxsize=1024)
def padded_step(step: Step, length: int, longer: int) -> tuple[Step, dict[Node, int]] | None:
    """The step with `longer` places, and the stride of each old operand that it takes, in order.

    One more operand follows those, which is 1 at the real places and 0 at the new.
    """
    index = 1 + max((each.attrs[0] for each in step.operands), default=0)
    padder = _Padder(length, nodes.leaf("vector", index, longer))
    try:
        output, *new_states = (padder.padded(each, 0) for each in step.results)
    except _NotPaddable:
        return None
    strides = {each: padder.strides[each] for each in step.operands if each in padder.strides}
    if not any(strides.values()):
        return None
    operands = (*map(padder.padded, strides, strides.values()), padder.is_real)
    return replace(step, operands=operands, output=output, new_states=tuple(new_states)), strides


class _Padder:
    def __init__(self, length: int, is_real: Node) -> None:
        self.length, self.longer, self.is_real = length, is_real.width, is_real
        self.strides: dict[Node, int] = {}  # of the leaves
        self.padded = cache(self._pad)

    def _pad(self, node: Node, stride: int) -> Node:
        width, attrs = self._grown(node.width, stride), node.attrs
        if node.op in BROADCASTS:
            source, through = _part_read(node.args[0], nodes.map_of(node))
            through, source_stride = self._map(through, stride)
            return nodes.gather(self.padded(source, source_stride), through)
        if node.op in REDUCTIONS | SCATTERS:
            return self._reduction(node, stride, width)
        if node.op == "matmul":
            value, weight = node.args
            _require(stride % weight.width == 0)
            value = self.padded(value, stride // weight.width * weight.attrs[1])
            return nodes.matmul(value, self.padded(weight, 0))
        if node.op in LEAVES:
            _require(node.op in ("row", "vector") or not stride)
            _require(self.strides.setdefault(node, stride) == stride)
        if node.op == "slice":
            attrs = (self._grown(attrs[0], stride),)
        return Node(node.op, width, tuple(self.padded(arg, stride) for arg in node.args), attrs)

    def _grown(self, columns: int, stride: int) -> int:
        if not stride:
            return columns
        _require(columns % (self.length * stride) == 0)
        return columns // self.length * self.longer

    def _map(self, through: ColumnMap, stride: int) -> tuple[ColumnMap, int]:
        """The padded map, and the stride on its far side."""
        if not stride:
            return through, 0
        self._grown(through.width, stride)
        columns = through.columns().reshape(-1, self.length, stride)
        firsts, far = columns[:, :1], int(columns[0, 1, 0] - columns[0, 0, 0])
        _require(far >= 0 and bool((np.diff(columns, axis=1) == far).all()))
        if far:
            outer, inner = np.divmod(firsts, self.length * far)
            _require(bool((inner < far).all()))
            firsts = outer * self.longer * far + inner
        found = ColumnMap.matching((firsts + far * np.arange(self.longer)[:, None]).ravel())
        if found is None:
            raise _NotPaddable
        return found, far

    def _reduction(self, node: Node, stride: int, width: int) -> Node:
        op, through = node.op.removeprefix("scatter_"), nodes.map_of(node)
        axes = list(zip(through.shape, through.strides, strict=True))
        value_stride = 0
        if stride:  # it keeps the axis
            value_stride = int((through.columns() // stride % self.length).astype(bool).argmax())
        elif (self.length, 0) in axes:
            value_stride = math.prod(through.shape[axes.index((self.length, 0)) + 1 :])
        through, far = self._map(through, value_stride)
        _require(far == stride)
        value = self.padded(node.args[0], value_stride)
        if value_stride and not stride:
            shape = value.width // (self.longer * value_stride), self.longer, value_stride
            is_real = nodes.gather(self.is_real, ColumnMap.of(shape, (0, 1, 0)))
            value = nodes.where(is_real, value, 0 if op == "sum" else -math.inf)
        return nodes.scatter(op, value, through, width)


def _part_read(source: Node, through: ColumnMap) -> tuple[Node, ColumnMap]:
    """The parts of a `cat` may differ in their strides, and a gather often reads only one."""
    columns = through.without_repeats().columns()
    for start, part in parts_of(source):
        if start <= columns.min() and columns.max() < start + part.width:
            return part, through._replace(offset=through.offset - start)
    return source, through


def _require(holds: bool) -> None:
    if not holds:
        raise _NotPaddable
