"""What a pass is made of: loops and products, and the places in memory that they read and write.

A row at a step is a slot. Intermediate values live in three kinds of record:
`step` (one for each row), `block` (for each slot of a block) and `tape` (for each slot of the
sequence, written going forward and read going back).
"""

import string
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from gatewise.graph.column_map import ColumnMap, shape_with
from gatewise.graph.nodes import Node, walk

RECORDS = ("step", "block", "tape", "totals")


def padded(width: int, alignment: int) -> int:
    """The floats that `width` columns take up. A layout and its kernel must agree on this."""
    return width + -width % alignment


@dataclass(eq=False)
class Region:
    """A part of a record, or a whole buffer of the caller's."""

    buffer: str
    size: int = 0
    offset: int = 0

    @property
    def kind(self) -> str:
        """The name of its record, or the op of its buffer's leaf."""
        return self.buffer.rstrip(string.digits)


@dataclass(frozen=True)
class Place:
    """Adjacent columns from `column` on, or those that a map picks `through` there."""

    region: Region
    column: int = 0
    through: ColumnMap | None = None

    @property
    def start(self) -> int:
        """In its region."""
        return self.column + (self.through.offset if self.through else 0)

    @property
    def offset(self) -> int:
        """In its record or buffer."""
        return self.region.offset + self.start

    def __add__(self, columns: int) -> "Place":
        return Place(self.region, self.column + columns)


@dataclass(frozen=True)
class Result:
    """A value that a pass must deliver. The next step reads those that are `carried`."""

    place: Place
    value: Node
    carried: bool = False
    adds: bool = False


@dataclass(frozen=True)
class Write:
    """A `sum` or an `amax` replaces the whole of its region."""

    place: Place
    value: Node
    how: Literal["set", "add", "sum", "amax"] = "set"


@dataclass(eq=False)
class Sweep:
    """One nest of loops over `width` columns of each row. What is not in `reads` is computed."""

    width: int
    cuts: frozenset[int] = frozenset()
    writes: list[Write] = field(default_factory=list)
    reads: dict[Node, Place] = field(default_factory=dict)

    @property
    def shape(self) -> list[int]:
        return shape_with(self.cuts, self.width)

    @property
    def regions(self) -> list[Region]:
        return list(dict.fromkeys(place.region for place in places_of(self)))

    def pattern(self) -> Hashable:
        """Equal for sweeps that do the same, each on its own `regions`."""
        regions = {region: index for index, region in enumerate(self.regions)}
        order = walk((write.value for write in self.writes), stop_at=self.reads)
        number = {node: index for index, node in enumerate(order)}

        def where(place: Place) -> Hashable:
            region = place.region
            return regions[region], region.kind, region.size, place.column, place.through

        values = [
            where(self.reads[node])
            if node in self.reads
            else (node.op, node.attrs, *map(number.get, node.args))
            for node in order
        ]
        writes = [(where(write.place), number[write.value], write.how) for write in self.writes]
        return self.width, self.cuts, tuple(values), tuple(writes)


@dataclass(frozen=True)
class Product:
    """`result = operand @ matrix.T` for a `matmul` node, or `operand @ matrix` for `matmul_t`.

    Each of a row's `groups` takes `depth` columns of the operand to `width` of the result.
    """

    node: Node
    operand: Place
    result: Place

    @property
    def width(self) -> int:
        weight = self.node.args[1]
        return weight.width if self.node.op == "matmul" else weight.attrs[1]

    @property
    def groups(self) -> int:
        return self.node.width // self.width

    @property
    def depth(self) -> int:
        return self.node.args[0].width // self.groups


@dataclass(frozen=True)
class Outer:
    """`total += left.T @ right`, over the slots of a block and the `groups` of each."""

    total: Place
    left: Place
    right: Place
    height: int
    width: int
    groups: int


Statement = Sweep | Product | Outer


@dataclass(frozen=True)
class Pass:
    before: list[Statement]
    loop: list[Statement]
    after: list[Statement]
    # The floats in one record of each kind.
    sizes: dict[str, int]
    # The caller's buffers, in the order in which it gives them.
    buffers: tuple[Node, ...] = ()
    # For each buffer that takes the gradient of a weight, where in `totals` that is summed. A
    # matrix lies there transposed, since its wider side makes better use of vectors.
    totals: Mapping[Node, Region] = field(default_factory=dict)
    # Where the tape would hold a matrix, the forward pass keeps only these states, at the start of
    # each block. From there the backward pass runs a `replay`, which writes that block's tape.
    checkpointed: tuple[Node, ...] = ()
    replay: "Pass | None" = None

    @property
    def statements(self) -> list[Statement]:
        replayed = self.replay.statements if self.replay else []
        return [*replayed, *self.before, *self.loop, *self.after]

    def describe(self) -> str:
        """The whole pass as text: equal texts mean equal code."""
        sweeps = [each for each in self.statements if isinstance(each, Sweep)]
        roots = [write.value for sweep in sweeps for write in sweep.writes]
        roots += [each.node for each in self.statements if isinstance(each, Product)]
        number = {node: index for index, node in enumerate(walk(roots))}
        values = [(node, [number[arg] for arg in node.args]) for node in number]
        reads = [[number[node] for node in sweep.reads] for sweep in sweeps]
        return repr((self, values, [number[root] for root in roots], reads))


def places_of(statement: Statement) -> list[Place]:
    if isinstance(statement, Sweep):
        return [*statement.reads.values(), *(write.place for write in statement.writes)]
    if isinstance(statement, Product):
        return [statement.operand, statement.result]
    return [statement.total, statement.left, statement.right]
