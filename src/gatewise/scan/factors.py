"""The factors of a product that is summed over some of its axes.

`S @ (I - k kᵀ)` takes n³ multiplications as it is written, and n² as `S - (S k) kᵀ`. Papers write
the first, so `expanded_product` finds the second.
"""

import math
from collections.abc import Collection, Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from gatewise.graph import Node, nodes
from gatewise.graph.column_map import ColumnMap, composed
from gatewise.scan.values import Values

MOST_TERMS = 8


class Factor(NamedTuple):
    """A value, seen along the axes of the whole product. It repeats where a stride is 0."""

    node: Node
    view: ColumnMap

    @property
    def axes(self) -> set[int]:
        """Those along which it varies."""
        return {axis for axis, stride in enumerate(self.view.strides) if stride}

    def along(self, axes: Sequence[int]) -> Node:
        """Its numbers, in the order of these axes."""
        shape, strides, offset = self.view
        through = ColumnMap.of([shape[n] for n in axes], [strides[n] for n in axes], offset)
        return nodes.gather(self.node, through)

    def behind_gather(self) -> "Factor":
        """The same numbers, read from where a transpose or a broadcast took them."""
        view = self.node.op == "gather" and composed(nodes.map_of(self.node), self.view)
        return Factor(self.node.args[0], view) if view else self


def laid_out(node: Node, axes: Sequence[int], shape: tuple[int, ...]) -> Factor:
    """The factor whose numbers are `node`, in the order of these axes of `shape`."""
    strides = [0] * len(shape)
    for position, axis in enumerate(axes):
        strides[axis] += math.prod(shape[later] for later in axes[position + 1 :])
    return Factor(node, ColumnMap(shape, tuple(strides)))


def summed_product(factors: Sequence[Factor], summed: Collection[int] = ()) -> Factor:
    """The smallest factors are multiplied first, each time along no more axes than is needed."""
    shape = factors[0].view.shape

    def times(a: Factor, b: Factor) -> Factor:
        axes = sorted(a.axes | b.axes)
        return laid_out(a.along(axes) * b.along(axes), axes, shape)

    product = reduce(times, sorted(factors, key=lambda each: len(each.axes)))
    if not summed:
        return product
    axes = sorted(product.axes.union(summed))
    kept = [1 if axis in summed else shape[axis] for axis in axes]
    through = ColumnMap.broadcasting(kept, [shape[axis] for axis in axes])
    total = nodes.scatter("sum", product.along(axes), through, math.prod(kept))
    return laid_out(total, [axis for axis in axes if axis not in summed], shape)


def expanded_product(values: Values, other: Factor, matrix: Factor, summed: int) -> Factor | None:
    """The product of two matrices, if `matrix` is a sum of outer products and diagonals."""
    own = matrix.axes - other.axes - {summed}
    if len(own) != 1 or not other.axes - matrix.axes:
        return None
    (free,), shape = own, matrix.view.shape
    both, products = {summed, free}, []
    for term in _terms(values, matrix, both):
        apart = [each for each in term if not both <= each.axes]
        whole = [each for each in term if both <= each.axes]
        if not whole:
            inner = summed_product([other, *(f for f in apart if summed in f.axes)], [summed])
            products.append(summed_product([inner, *(f for f in apart if summed not in f.axes)]))
        elif all(_is_identity(values, each, summed, free) for each in whole):
            products.append(summed_product([_moved(f, summed, free) for f in (other, *apart)]))
        else:
            return None
    axes = [axis for axis in range(len(shape)) if axis != summed]
    return laid_out(reduce(add, (each.along(axes) for each in products)), axes, shape)


def _terms(values: Values, factor: Factor, axes: set[int]) -> list[list[Factor]]:
    """`factor` as a sum of products, split until few of their factors vary along all `axes`."""
    factor = factor.behind_gather()
    node, view = factor
    if node.op in ("const", "expand"):
        number = node.args[0] if node.args else nodes.const(node.attrs[0])
        return [[laid_out(number, [], view.shape)]]
    if not axes <= factor.axes:
        return [[factor]]
    is_masked = node.op == "where" and node.args[2].equals(0)
    if is_masked and _is_identity(values, Factor(node.args[0], view).behind_gather(), *axes):
        node = node.args[0] * node.args[1]  # as from `diag_embed`
    if node.op not in ("add", "sub", "mul"):
        return [[factor]]
    left, right = (_terms(values, Factor(arg, view), axes) for arg in node.args)
    if node.op == "sub":
        right = [[laid_out(nodes.const(-1), [], view.shape), *term] for term in right]
    terms = [a + b for a in left for b in right] if node.op == "mul" else left + right
    return terms if len(terms) <= MOST_TERMS else [[factor]]


def _is_identity(values: Values, factor: Factor, row: int, column: int) -> bool:
    if (flat := values.fixed_numbers(factor.node)) is None:
        return False
    varying = factor.view.without_repeats()
    places = np.indices(varying.shape, sparse=True)
    numbers = flat[varying.columns()].reshape(varying.shape)
    is_square = varying.shape[row] == varying.shape[column]
    return is_square and bool((numbers == (places[row] == places[column])).all())


def _moved(factor: Factor, source: int, destination: int) -> Factor:
    strides = list(factor.view.strides)
    strides[source], strides[destination] = 0, strides[destination] + strides[source]
    return Factor(factor.node, factor.view._replace(strides=tuple(strides)))
