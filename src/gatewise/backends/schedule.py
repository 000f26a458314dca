"""Order one pass's values into loops and products, and give each a place in memory.

Time advances in blocks of a few steps. Only what touches the carried state must run step by
step. Products that do not (the input's projection, the weights' gradients) run `before` or
`after` a block's steps, on all its rows at once.

A row at a step is a slot. Intermediate values live in three kinds of record:
`step` (one for each row), `block` (for each slot of a block) and `tape` (for each slot of the
sequence, written going forward and read going back).
"""

import string
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from gatewise.graph.column_map import ColumnMap, can_nest, shape_with
from gatewise.graph.nodes import (
    ARITHMETIC,
    BROADCASTS,
    LEAVES,
    PRODUCTS,
    REDUCTIONS,
    SCATTERS,
    Node,
    dependents,
    map_of,
    walk,
)
from gatewise.graph.simplify import Cuts, parts_of

BEFORE, LOOP, AFTER = range(3)
RECORDS = ("step", "block", "tape", "totals")
CARRIED = frozenset({"state", "d_state"})
REDUCING = REDUCTIONS | SCATTERS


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


@dataclass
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

    @property
    def statements(self) -> list[Statement]:
        return [*self.before, *self.loop, *self.after]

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


def _has_a_place(node: Node) -> bool:
    return node.op in LEAVES or node.op == "slice"


Moment = tuple[int, int]  # a section, and a position in it


class Scheduler:
    """Schedules one pass. Forward it `saves` values on the tape; backward they are `saved`."""

    def __init__(
        self,
        results: Sequence[Result],
        alignment: int,
        saves: Mapping[Node, Region] = {},
        saved: Mapping[Node, Region] = {},
        outers: Sequence[tuple[Region, Node, Node, Node]] = (),
    ) -> None:
        self.results, self.outers, self.saved, self.alignment = results, outers, saved, alignment
        self.homes = {**saves, **saved}
        self.factors = [factor for _, _, *pair in outers for factor in pair]
        roots = [*(result.value for result in results), *saves, *self.factors]
        self.nodes = walk(roots, stop_at=saved)
        self.sweeps: dict[tuple[Moment, int], list[Sweep]] = {}
        self.cuts = Cuts(saved)
        self.products: list[tuple[Moment, Statement]] = []
        self.ready: dict[Node, Moment] = {}

    def run(self) -> Pass:
        self._find_moments()
        self._store_intermediates()
        for result in self.results:
            # Position 0 copies the carried state aside, after which it may be overwritten.
            self._write(result.place, result.value, (LOOP, 1), "add" if result.adds else "set")
        for total, weight, left, right in self.outers:
            sizes = weight.attrs[1], weight.width, right.width // weight.width
            outer = Outer(Place(total), self._home(left), self._home(right), *sizes)
            section, position = max(self.ready[left], self.ready[right], (AFTER, 0))
            self.products.append(((section, position + 1), outer))
        self._connect_sweeps()
        timed = [*self._sweeps_in_order(), *self.products]
        sections: list[list[Statement]] = [[], [], []]
        for (section, _), statement in sorted(timed, key=lambda pair: pair[0]):
            sections[section].append(statement)
        before, loop, after = sections
        return Pass(before, loop, after, self._lay_out(sections))

    def _find_moments(self) -> None:
        """The earliest moment at which a sweep can use each value."""
        products = [node for node in self._computed() if node.op in PRODUCTS]
        recurrent = dependents(self.nodes, lambda node: node.op in CARRIED) - set(self.saved)
        early = set(walk((node for node in products if node not in recurrent), self.saved))
        carried = set(walk((result.value for result in self.results if result.carried), self.saved))
        for node in self.nodes:
            section = BEFORE if node in early else LOOP
            if node in self.saved:
                self.ready[node] = (section, 0)
                continue
            if node.op in PRODUCTS and node not in early and node not in carried:
                section = AFTER
            section, position = max([(section, 0), *(self.ready[arg] for arg in node.args)])
            waits = node.op in REDUCING | CARRIED | BROADCASTS
            self.ready[node] = (section, position + (2 if node.op in PRODUCTS else waits))

    def _computed(self) -> Iterator[Node]:
        return (node for node in self.nodes if node not in self.saved)

    def _store_intermediates(self) -> None:
        """Give a home to whatever a product, a reduction or a broadcast takes or makes."""
        stored = {*self.homes, *self.factors}
        for node in self._computed():
            if node.op in PRODUCTS | REDUCING | CARRIED:
                stored.add(node)
            if node.op in PRODUCTS or (node.op in BROADCASTS and not _has_a_place(node.args[0])):
                stored.add(node.args[0])
        for node in self._computed():
            if node not in stored:
                continue
            home, (section, position) = self._home(node), self.ready[node]
            if node.op in PRODUCTS:
                product = Product(node, self._home(node.args[0]), home)
                self.products.append(((section, position - 1), product))
                if product.groups > 1:  # the last group is stored in whole vectors, as all are
                    home.region.size = node.width + self.alignment
            elif node.op in REDUCING:
                place = Place(home.region, through=map_of(node))
                write = Write(place, node.args[0], "sum" if node.op.endswith("sum") else "amax")
                self._add((section, position - 1), write)
            elif node.op in CARRIED:
                self._add((LOOP, 0), Write(home, node))
            else:
                self._write(home, node, (BEFORE, 0), "set")

    def _home(self, node: Node) -> Place:
        return Place(self.homes.setdefault(node, Region("step", node.width)))

    def _add(self, moment: Moment, write: Write) -> None:
        """Join the first sweep of this moment whose loops can serve the write."""
        width, through = write.value.width, write.place.through
        cuts = self.cuts[write.value] | (through.cuts if through else frozenset())
        sweeps = self.sweeps.setdefault((moment, width), [])
        if not any(can_nest(each.cuts | cuts) for each in sweeps):
            sweeps.append(Sweep(width))
        sweep = next(each for each in sweeps if can_nest(each.cuts | cuts))
        sweep.cuts |= cuts
        sweep.writes.append(write)

    def _sweeps_in_order(self) -> list[tuple[Moment, Sweep]]:
        return [(key[0], sweep) for key in sorted(self.sweeps) for sweep in self.sweeps[key]]

    def _write(
        self, place: Place, value: Node, earliest: Moment, how: Literal["set", "add"]
    ) -> None:
        for column, part in [(0, value)] if value in self.saved else parts_of(value):
            terms: dict[Moment, Node] = {}
            for term in self._terms(part) if how == "add" else [part]:
                moment = max(earliest, self.ready[term])
                terms[moment] = terms[moment] + term if moment in terms else term
            for moment, term in terms.items():
                self._add(moment, Write(place + column, term, how))

    def _terms(self, total: Node) -> list[Node]:
        """A sum is added as its terms become ready, so that none has to be kept for the last."""
        terms = []
        while total.op == "add" and total not in self.saved:
            earlier, term = total.args
            if self.ready[earlier] == self.ready[term]:
                break
            total = earlier
            terms.append(term)
        return [total, *terms]

    def _connect_sweeps(self) -> None:
        """Decide what each sweep loads. A value needed twice is stored, unless it is one op."""
        available = {*self.saved, *(node for node in self.nodes if node.op in PRODUCTS)}
        computed_in: dict[Node, Sweep] = {}

        def locate(node: Node) -> Place | None:
            if node in available:
                return self._home(node)
            if node.op in LEAVES:
                return Place(Region(node.name))
            if node.op == "slice" or node.op in BROADCASTS:
                whole = locate(node.args[0])
                assert whole is not None, f"{node} comes before its argument"
                if node.op == "slice":
                    return whole + node.attrs[0]
                return Place(whole.region, whole.column, map_of(node))
            return None

        def visit(node: Node, sweep: Sweep) -> None:
            source = computed_in.get(node)
            if source is sweep:
                return
            if source is not None and node not in available and not is_one_op(node):
                source.writes.append(Write(self._home(node), node))
                available.add(node)
            if place := locate(node):
                sweep.reads[node] = place
            elif node.op != "const":
                computed_in[node] = sweep
                for arg in node.args:
                    visit(arg, sweep)

        def is_one_op(node: Node) -> bool:
            return node.op in ARITHMETIC and all(a.op == "const" or locate(a) for a in node.args)

        residents = {home: node for node, home in self.homes.items()}
        for _, sweep in self._sweeps_in_order():
            for write in list(sweep.writes):
                visit(write.value, sweep)
            available.update(
                residents[write.place.region]
                for write in sweep.writes
                if write.place.region in residents
            )

    def _lay_out(self, sections: list[list[Statement]]) -> dict[str, int]:
        """Assign offsets. A value that is used outside the loop needs room for a whole block."""
        regions: dict[Region, None] = dict.fromkeys(self.homes.values())
        for section, statements in enumerate(sections):
            for place in (place for statement in statements for place in places_of(statement)):
                regions[place.region] = None
                if section != LOOP and place.region.buffer == "step":
                    place.region.buffer = "block"
        sizes = dict.fromkeys(RECORDS, 0)
        for item in regions:
            if item.buffer in sizes:
                item.offset = sizes[item.buffer]
                sizes[item.buffer] += padded(item.size, self.alignment)
        # An odd number of units keeps successive records out of each other's cache sets.
        return {name: size and size | self.alignment for name, size in sizes.items()}
