"""Which values of a step are kept in memory, and where. The others are parts of expressions."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gatewise.graph import Node, Step, walk
from gatewise.graph.nodes import BROADCASTS, ELEMENTWISE, LEAVES, PRODUCTS, REDUCTIONS, SCATTERS
from gatewise.graph.simplify import Simplifier

MOST_OPS_IN_AN_EXPRESSION = 12
ALWAYS_STORED = PRODUCTS | REDUCTIONS | SCATTERS | {"cat"}


class Address(NamedTuple):
    array: str
    offset: int = 0

    def moved(self, columns: int) -> "Address":
        return Address(self.array, self.offset + columns)


class Layout:
    """`names` has the C array behind each leaf.

    Attributes:
        stored: The values that are computed into memory, in order.
        places: Of those, and of the leaves.
        offsets: Where each that is not computed straight into the state lies in the work array.
        work: That array's size, in floats.
    """

    def __init__(self, step: Step, names: Mapping[Node, str]) -> None:
        self.output, *new_states = _simplified(step.results)
        pairs = zip(step.states, new_states, strict=True)
        self.new_states = {old: _set_aside(new) for old, new in pairs if new is not old}
        results = [self.output, *self.new_states.values()]
        self.stored = _worth_storing(results)
        self.places = {leaf: Address(name) for leaf, name in names.items()}
        self._last_read = {
            source: position
            for position, node in enumerate(self.stored)
            for source, _ in self._reads(node)
        } | {_base(each): len(self.stored) for each in results}
        for state, value in self.new_states.items():
            if value not in self.places and self._may_overwrite(state, value):
                self.places[value] = self.places[state]
        self.offsets = self._allocate()
        self.work = max((start + node.width for node, start in self.offsets.items()), default=0)
        self.places |= {node: Address(f"t{n}") for n, node in enumerate(self.offsets, 1)}

    def place_of(self, node: Node) -> Address:
        if node in self.places:
            return self.places[node]
        return self.place_of(node.args[0]).moved(node.attrs[0])  # a slice

    def _reads(self, node: Node, aligned: bool = True) -> Iterator[tuple[Node, bool]]:
        """What computing `node` reads, and whether only in the column that it is writing."""
        aligned = aligned and node.op in ELEMENTWISE
        for arg in node.args:
            if arg.op in LEAVES or arg in self.stored:
                yield arg, aligned
            else:
                yield from self._reads(arg, aligned)

    def _may_overwrite(self, state: Node, value: Node) -> bool:
        return (
            value in self.stored
            and self._last_read.get(state, -1) <= self.stored[value]
            and (state, False) not in self._reads(value)
        )

    def _allocate(self) -> dict[Node, int]:
        """Each value takes the first gap among those that are still to be read."""
        offsets: dict[Node, int] = {}
        live: list[Node] = []
        for position, node in enumerate(self.stored):
            if node in self.places:
                continue
            live = [each for each in live if self._last_read[each] >= position]
            start = 0
            for other in sorted(live, key=offsets.__getitem__):
                if offsets[other] - start >= node.width:
                    break
                start = offsets[other] + other.width
            offsets[node] = start
            live.append(node)
        return offsets


def _simplified(results: tuple[Node, ...]) -> list[Node]:
    simplify = Simplifier()
    for node in walk(results):  # from the leaves up, so that a deep stack recurses no deeper
        if node.op != "matrix":
            simplify(node)
    return list(map(simplify, results))


def _set_aside(node: Node) -> Node:
    """A state that moves to another is copied first, since it is overwritten too."""
    return Node("cat", node.width, (node,)) if _base(node).op == "state" else node


def _worth_storing(results: list[Node]) -> dict[Node, int]:
    """Those that must lie in memory, are used twice, or make a long expression; and their order."""
    order = walk(results)
    uses = Counter(arg for node in order for arg in node.args)
    addressed = {*results}
    addressed |= {n.args[0] for n in order if n.op in PRODUCTS | BROADCASTS | {"slice"}}
    stored: dict[Node, int] = {}
    sizes: dict[Node, int] = {}
    for node in order:
        if node.op in LEAVES or node.op == "slice":
            keep = False
        elif node.op in ELEMENTWISE:
            sizes[node] = 1 + sum(sizes.get(arg, 0) for arg in node.args if arg not in stored)
            keep = node in addressed or uses[node] > 1 or sizes[node] > MOST_OPS_IN_AN_EXPRESSION
        else:
            keep = node in addressed or node.op in ALWAYS_STORED
        if keep:
            stored[node] = len(stored)
    return stored


def _base(node: Node) -> Node:
    return _base(node.args[0]) if node.op == "slice" else node
