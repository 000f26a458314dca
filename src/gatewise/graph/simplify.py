"""Push slices down and pull concatenations up, until elementwise ops work on whole values.

`sigmoid(z[:2n])[n:]` becomes `sigmoid(z[n:2n])`, and the sum of four zero-padded gate gradients
becomes the four side by side. Afterwards a slice is only ever taken of a leaf or a product, and
a `cat` only appears at the top, or as the argument of a product.
"""

from functools import cache, reduce
from itertools import pairwise

from gatewise.graph import nodes
from gatewise.graph.nodes import ELEMENTWISE, PRODUCTS, REDUCTIONS, Node


def parts_of(node: Node) -> list[tuple[int, Node]]:
    """The values that lie side by side in `node`, each with its first column."""
    found, start = [], 0
    for part in node.args if node.op == "cat" else (node,):
        found.append((start, part))
        start += part.width
    return found


class Simplifier:
    """Rewrites values. One instance serves a step and its gradient, which share most of theirs."""

    def __init__(self) -> None:
        self._seams = cache(self._find_seams)
        self._piece = cache(self._make_piece)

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
            return nodes.apply(node.op, *(self._piece(arg, start, stop) for arg in node.args))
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
        return nodes.columns(node, start, stop)
