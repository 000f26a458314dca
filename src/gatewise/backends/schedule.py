"""Order one pass's values into loops and products, and give each a place in memory.

Time advances in blocks of a few steps. Only what touches the carried state must run step by
step. Products that do not (the input's projection, the weights' gradients) run `before` or
`after` a block's steps, on all its rows at once.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from gatewise.backends.in_place import update_in_place
from gatewise.backends.statements import (
    RECORDS,
    Outer,
    Pass,
    Place,
    Product,
    Region,
    Result,
    Statement,
    Sweep,
    Write,
    padded,
    places_of,
)
from gatewise.graph.column_map import can_nest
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
    widens,
)
from gatewise.graph.simplify import Cuts, parts_of

BEFORE, LOOP, AFTER = range(3)
CARRIED = frozenset({"state", "d_state"})
REDUCING = REDUCTIONS | SCATTERS
# Work on a row's matrices waits for the next multiple of this position. All that can precede it
# then does, and the matrices pass through the processor as few times as possible.
MATRIX_ROUND = 1000
# A tree of arithmetic up to this deep is computed again, and not stored.
CHEAP_VECTOR_DEPTH, CHEAP_MATRIX_DEPTH = 1, 3


def _has_a_place(node: Node) -> bool:
    return node.op in LEAVES or node.op == "slice"


Moment = tuple[int, int]  # a section, and a position in it


class Scheduler:
    """Schedules one pass. Forward it `saves` values on the tape; backward they are `saved`.

    `in_place` allows matrix states to be updated where they lie.
    """

    def __init__(
        self,
        results: Sequence[Result],
        alignment: int,
        saves: Mapping[Node, Region] = {},
        saved: Mapping[Node, Region] = {},
        outers: Sequence[tuple[Region, Node, Node, Node]] = (),
        in_place: bool = False,
    ) -> None:
        self.results, self.outers, self.saved, self.alignment = results, outers, saved, alignment
        self.homes = {**saves, **saved}
        self.factors = [factor for _, _, *pair in outers for factor in pair]
        roots = [*(result.value for result in results), *saves, *self.factors]
        self.nodes = walk(roots, stop_at=saved)
        self.in_place = in_place
        self.matrix_width = max((node.width for node in self.nodes if widens(node)), default=0)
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
        if self.in_place:
            self._update_in_place()
        timed = [*(pair for pair in self._sweeps_in_order() if pair[1].writes), *self.products]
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
                self.ready[node] = (section, MATRIX_ROUND if self._is_matrix(node) else 0)
                continue
            if node.op in PRODUCTS and node not in early and node not in carried:
                section = AFTER
            section, position = max([(section, 0), *(self.ready[arg] for arg in node.args)])
            if node.op in PRODUCTS:
                position += 2  # a sweep stores its operand, and then it runs
            elif node.op in REDUCING | CARRIED | BROADCASTS:
                position += 1  # it is read from what an earlier sweep has stored
            if self._is_matrix(node):
                position = padded(position or 1, MATRIX_ROUND)
            self.ready[node] = (section, position)

    def _is_matrix(self, node: Node) -> bool:
        return 0 < self.matrix_width <= node.width and node.op != "matrix"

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
        """Decide what each sweep loads. A value needed twice is stored, unless it is cheap."""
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
            depth = CHEAP_MATRIX_DEPTH if self._is_matrix(node) else CHEAP_VECTOR_DEPTH
            if source is not None and node not in available and not is_cheap(node, depth):
                source.writes.append(Write(self._home(node), node))
                available.add(node)
            if place := locate(node):
                sweep.reads[node] = place
            elif node.op != "const":
                computed_in[node] = sweep
                for arg in node.args:
                    visit(arg, sweep)

        def is_cheap(node: Node, depth: int) -> bool:
            if not depth or node.op not in ARITHMETIC:
                return False
            return all(a.op == "const" or locate(a) or is_cheap(a, depth - 1) for a in node.args)

        residents = {home: node for node, home in self.homes.items()}
        for _, sweep in self._sweeps_in_order():
            for write in list(sweep.writes):
                visit(write.value, sweep)
            available.update(
                residents[write.place.region]
                for write in sweep.writes
                if write.place.region in residents
            )

    def _update_in_place(self) -> None:
        sweeps = [sweep for _, sweep in self._sweeps_in_order()]
        multiplied = {place.region for _, each in self.products for place in places_of(each)}
        for node in self._computed():
            if node.op in CARRIED and self._is_matrix(node) and self.homes[node] not in multiplied:
                update_in_place(node, self.homes[node], sweeps)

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
