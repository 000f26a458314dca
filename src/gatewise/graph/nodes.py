"""The values of one step, and the ops that combine them.

A node is a vector of float32 that belongs to one row of the batch. Neither the batch nor time
appears in a graph, which is why a new batch size or length compiles nothing. Truth is 1 or 0.

A matrix in a row is flat too. Only `gather` and the scatters see its shape, through a `ColumnMap`.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable
from typing import Any
from weakref import WeakValueDictionary

from gatewise.graph.column_map import ColumnMap

# Leaves. `attrs[0]` numbers each among the step's inputs, states or operands.
#   input    new at every step          row      one vector for each row, the same at every step
#   state    carried from the last      vector   shared by all rows and steps
#   matrix   shared, (width, depth)     d_output, d_state   gradients that reach the step
LEAVES = frozenset({"input", "state", "row", "vector", "matrix", "d_output", "d_state"})
ARITHMETIC = frozenset({"add", "sub", "mul", "maximum", "abs", "floor", "lt", "le", "eq", "where"})
COSTLY = frozenset(
    {"div", "sqrt", "exp", "expm1", "log", "log1p", "sigmoid", "tanh", "erf", "sin", "cos"}
)
ELEMENTWISE = ARITHMETIC | COSTLY | {"detach"}
REDUCTIONS = frozenset({"sum", "amax"})
SCATTERS = frozenset({"scatter_sum", "scatter_amax"})
PRODUCTS = frozenset({"matmul", "matmul_t"})
BROADCASTS = frozenset({"expand", "gather"})
# The rest are const, slice and cat.

# The second argument that leaves the first as it is.
NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1}


class Node:
    """One value. Equal expressions are the same object, so sharing needs no pass of its own."""

    __slots__ = ("__weakref__", "args", "attrs", "op", "width")
    op: str
    width: int
    args: tuple[Node, ...]
    attrs: tuple[Any, ...]

    def __new__(
        cls, op: str, width: int, args: tuple[Node, ...] = (), attrs: tuple[Any, ...] = ()
    ) -> Node:
        key = (op, width, args, attrs)
        node = _INTERNED.get(key)
        if node is None:
            node = super().__new__(cls)
            node.op, node.width, node.args, node.attrs = key
            _INTERNED[key] = node
        return node

    @property
    def name(self) -> str:
        """What backends call the buffer behind a leaf."""
        return f"{self.op}{self.attrs[0]}"

    def equals(self, value: float) -> bool:
        return self.op == "const" and self.attrs[0] == value

    def __repr__(self) -> str:
        return f"Node({self.op}, width={self.width}, attrs={self.attrs})"

    def __add__(self, other: Operand) -> Node:
        return apply("add", self, other)

    def __sub__(self, other: Operand) -> Node:
        return apply("sub", self, other)

    def __rsub__(self, other: Operand) -> Node:
        return apply("sub", other, self)

    def __mul__(self, other: Operand) -> Node:
        return apply("mul", self, other)

    def __truediv__(self, other: Operand) -> Node:
        return apply("div", self, other)

    def __rtruediv__(self, other: Operand) -> Node:
        return apply("div", other, self)

    def __neg__(self) -> Node:
        return apply("mul", self, -1)

    def __lt__(self, other: Operand) -> Node:
        return apply("lt", self, other)

    def __le__(self, other: Operand) -> Node:
        return apply("le", self, other)

    def __gt__(self, other: Operand) -> Node:
        return apply("lt", other, self)

    def __ge__(self, other: Operand) -> Node:
        return apply("le", other, self)

    __radd__ = __add__
    __rmul__ = __mul__


Operand = Node | float
_INTERNED: WeakValueDictionary[tuple[Any, ...], Node] = WeakValueDictionary()


def leaf(op: str, index: int, width: int) -> Node:
    return Node(op, width, attrs=(index,))


def matrix(index: int, width: int, depth: int) -> Node:
    """A weight laid out as `torch.nn.Linear` has it: `width` rows of `depth` numbers."""
    return Node("matrix", width, attrs=(index, depth))


def const(value: float, width: int = 1) -> Node:
    return Node("const", width, attrs=(float(value),))


def expand(value: Operand, width: int) -> Node:
    """Repeat a number, or a value of width 1, across `width` columns."""
    if not isinstance(value, Node):
        return const(value, width)
    if value.width == width:
        return value
    assert value.width == 1, f"{value} does not broadcast to width {width}"
    if value.op == "const":
        return const(value.attrs[0], width)
    return Node("expand", width, (value,))


def apply(op: str, *operands: Operand) -> Node:
    """An elementwise op. Multiplying by zero is kept, since a NaN must reach the user."""
    width = max([value.width for value in operands if isinstance(value, Node)], default=1)
    args = tuple([expand(value, width) for value in operands])
    if op in ("add", "mul") and args[0].equals(NEUTRAL[op]):
        return args[1]
    if op in NEUTRAL and args[1].equals(NEUTRAL[op]):
        return args[0]
    if op == "where" and args[1] is args[2]:
        return args[1]
    return Node(op, width, args)


def where(test: Operand, chosen: Operand, otherwise: Operand) -> Node:
    return apply("where", test, chosen, otherwise)


def reduce(op: str, value: Node) -> Node:
    """The `sum` or `amax` of a row."""
    return value if value.width == 1 else Node(op, 1, (value,))


def gather(value: Node, through: ColumnMap) -> Node:
    """Column i of the result is column `through.columns()[i]` of `value`."""
    if value.op == "const":
        return const(value.attrs[0], through.width)
    if through.strides == (1,):
        return columns(value, through.offset, through.offset + through.width)
    if through.strides == (0,):
        return expand(columns(value, through.offset, through.offset + 1), through.width)
    return Node("gather", through.width, (value,), (through,))


def scatter(op: str, value: Node, through: ColumnMap, width: int) -> Node:
    """Column j of the result is the `sum` or `amax` of the columns that `through` maps to j."""
    if width == 1:
        return reduce(op, value)
    if through == ColumnMap((width,), (1,)):
        return value
    return Node(f"scatter_{op}", width, (value,), (through,))


def map_of(node: Node) -> ColumnMap:
    """What a broadcast reads through, or a reduction or scatter writes through."""
    if node.attrs:
        return node.attrs[0]
    return ColumnMap((max(node.width, node.args[0].width),), (0,))


def widens(node: Node) -> bool:
    """Whether it repeats a value so often that it is cheaper to compute again than to keep."""
    return node.op == "gather" and node.width >= 4 * node.args[0].width


def columns(value: Node, start: int, stop: int) -> Node:
    if stop - start == value.width:
        return value
    return Node("slice", stop - start, (value,), (start,))


def cat(parts: Iterable[Node]) -> Node:
    kept = tuple(part for part in parts if part.width)
    return kept[0] if len(kept) == 1 else Node("cat", sum(part.width for part in kept), kept)


def matmul(value: Node, weight: Node) -> Node:
    """`value @ weight.T`, as a linear layer has it. A wider value is several, side by side."""
    return Node("matmul", value.width // weight.attrs[1] * weight.width, (value, weight))


def matmul_t(value: Node, weight: Node) -> Node:
    """`value @ weight`, which takes a gradient back through `matmul`."""
    return Node("matmul_t", value.width // weight.width * weight.attrs[1], (value, weight))


def walk(roots: Iterable[Node], stop_at: Container[Node] = ()) -> list[Node]:
    """Every node under `roots`, each after its arguments. Nothing under `stop_at` is visited."""
    order: dict[Node, None] = {}
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        node, ready = pending.pop()
        if ready or node in stop_at:
            order.setdefault(node)
        elif node not in order:
            pending.append((node, True))
            pending.extend((arg, False) for arg in reversed(node.args))
    return list(order)


def dependents(roots: Iterable[Node], is_source: Callable[[Node], bool]) -> set[Node]:
    """The nodes under `roots` that are sources, or are computed from one."""
    found: set[Node] = set()
    for node in walk(roots):
        if is_source(node) or not found.isdisjoint(node.args):
            found.add(node)
    return found
