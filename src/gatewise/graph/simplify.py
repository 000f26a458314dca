"""Push slices down and pull concatenations up, until elementwise ops work on whole values.

`sigmoid(z[:2n])[n:]` becomes `sigmoid(z[n:2n])`, and the sum of four zero-padded gate gradients
becomes the four side by side. Afterwards a slice is only ever taken of a leaf, a product or a
scatter, and a `cat` only appears at the top, or as the argument of a product or a gather. One nest
of loops can compute any elementwise expression, whatever gathers it holds.
"""

from collections.abc import Collection, Container
from functools import cache, reduce
from itertools import pairwise

from gatewise.graph import nodes
from gatewise.graph.column_map import ColumnMap, can_nest
from gatewise.graph.nodes import ELEMENTWISE, PRODUCTS, REDUCTIONS, SCATTERS, Node


def parts_of(node: Node) -> list[tuple[int, Node]]:
    """The values that lie side by side in `node`, each with its first column."""
    found, start = [], 0
    for part in node.args if node.op == "cat" else (node,):
        found.append((start, part))
        start += part.width
    return found


class Cuts(dict[Node, frozenset[int]]):
    """For each value, the cuts that a loop needs to compute it. Those `in_memory` need none."""

    def __init__(self, in_memory: Container[Node] = ()) -> None:
        self.in_memory = in_memory

    def __missing__(self, node: Node) -> frozenset[int]:
        found: frozenset[int] = frozenset()
        if node.op == "gather" and node not in self.in_memory:
            found = nodes.map_of(node).cuts
        elif node.op in ELEMENTWISE and node not in self.in_memory:
            found = found.union(*[self[arg] for arg in node.args])
        self[node] = found
        return found


def _through_memory(node: Node, start: int, stop: int) -> Node:
    """The same columns, read from memory as the argument of any gather is."""
    return Node("gather", stop - start, (node,), (ColumnMap((stop - start,), (1,), start),))


class Simplifier:
    """Rewrites values. One instance serves a step and its gradient, which share most of theirs."""

    def __init__(self) -> None:
        self._seams = cache(self._find_seams)
        self._piece = cache(self._make_piece)
        self._cuts = Cuts()

    def __call__(self, node: Node) -> Node:
        edges = sorted({0, node.width, *self._seams(node)})
        return nodes.cat(self._piece(node, start, stop) for start, stop in pairwise(edges))

    def _find_seams(self, node: Node) -> frozenset[int]:
        """The columns at which the formula for `node` changes."""
        if node.op == "cat":
            return frozenset(
                start + seam for start, part in parts_of(node) for seam in (0, *self._seams(part))
            )
        if node.op == "slice":
            shifted = (seam - node.attrs[0] for seam in self._seams(node.args[0]))
            return frozenset(seam for seam in shifted if 0 < seam < node.width)
        if node.op in ELEMENTWISE:
            return frozenset().union(*map(self._seams, node.args))
        return frozenset()

    def _make_piece(self, node: Node, start: int, stop: int) -> Node:
        """Columns `start` to `stop` of `node`, which cross no seam."""
        if node.op == "const":
            return nodes.const(node.attrs[0], stop - start)
        if node.op == "detach":
            return self._piece(node.args[0], start, stop)
        if node.op in ELEMENTWISE:
            args = [self._piece(arg, start, stop) for arg in node.args]
            return nodes.apply(node.op, *self._nesting(args))
        if node.op == "gather":
            whole = nodes.gather(self(node.args[0]), nodes.map_of(node))
            return whole if stop - start == node.width else _through_memory(whole, start, stop)
        if node.op == "expand":
            return nodes.expand(self(node.args[0]), stop - start)
        if node.op == "slice":
            return self._piece(node.args[0], start + node.attrs[0], stop + node.attrs[0])
        if node.op == "cat":
            first, part = next(pair for pair in reversed(parts_of(node)) if pair[0] <= start)
            return self._piece(part, start - first, stop - first)
        if node.op in REDUCTIONS:
            combine = "add" if node.op == "sum" else "maximum"
            partial = (nodes.reduce(node.op, part) for _, part in parts_of(self(node.args[0])))
            return reduce(lambda a, b: nodes.apply(combine, a, b), partial)
        if node.op in PRODUCTS:
            node = Node(node.op, node.width, (self(node.args[0]), node.args[1]))
        if node.op in SCATTERS:
            (value,) = self._nesting([self(node.args[0])], nodes.map_of(node).cuts)
            node = Node(node.op, node.width, (value,), node.attrs)
        return nodes.columns(node, start, stop)

    def _nesting(self, values: list[Node], cuts: Collection[int] = ()) -> list[Node]:
        """`values` as one nest of loops with these `cuts` can compute them."""
        needed, fitted = set(cuts), []
        for value in values:
            fits = value.op != "cat" and can_nest(needed | self._cuts[value])
            fitted.append(value if fits else _through_memory(value, 0, value.width))
            needed |= self._cuts[fitted[-1]]
        return fitted
