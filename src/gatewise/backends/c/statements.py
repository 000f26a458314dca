"""The body of the step function: a loop for each value that is kept in memory."""

import math
import re
import textwrap
from collections.abc import Mapping, Sequence
from itertools import chain

from gatewise.backends.c.layout import Address, Layout
from gatewise.backends.c.rules import (
    COMPARISON,
    REDUCERS,
    Expression,
    expression,
    tests_finiteness,
)
from gatewise.backends.c.text import number
from gatewise.backends.c.weights import TILE_INPUTS, Weight
from gatewise.graph import Node, nodes
from gatewise.graph.column_map import ColumnMap, shape_with
from gatewise.graph.nodes import BROADCASTS, ELEMENTWISE, REDUCTIONS, SCATTERS
from gatewise.graph.simplify import Cuts, parts_of

LINE_LENGTH, INDENT = 96, "    "
COUNTERS = "ijklmnopqrsuvw"


class Statements:
    def __init__(self, layout: Layout, weights: Mapping[Node, Weight]) -> None:
        self.layout, self.weights = layout, weights
        self.cuts = Cuts(layout.stored)

    def lines(self) -> list[str]:
        layout, lines = self.layout, []
        for node in layout.stored:
            place = layout.places[node]
            if node in layout.offsets:
                lines.append(f"float *const {place.array} = work + {layout.offsets[node]};")
            lines += [*self._computed(node, place), ""]
        lines += self._assigned(layout.output, Address("y"))
        for state, value in layout.new_states.items():
            if layout.place_of(value) != layout.places[state]:
                lines += self._assigned(value, layout.places[state])
        return lines

    def _computed(self, node: Node, place: Address) -> list[str]:
        if node.op == "matmul":
            return self._product(node, place)
        if node.op in REDUCTIONS | SCATTERS:
            return self._reduction(node, place)
        if node.op == "cat":
            parts = (self._assigned(part, place.moved(start)) for start, part in parts_of(node))
            return list(chain(*parts))
        # Its own cuts are those of a value that is not in memory.
        cuts = nodes.map_of(node).cuts if node.op == "gather" else self._cuts_below(node)
        shape = shape_with(cuts, node.width)
        return _nest(shape, f"{_element(place, shape)} = {self._formula(node, shape).as_float()};")

    def _cuts_below(self, node: Node) -> frozenset[int]:
        inlined = node.args if node.op in ELEMENTWISE else ()
        return frozenset().union(*(self.cuts[arg] for arg in inlined))

    def _assigned(self, node: Node, place: Address) -> list[str]:
        shape = shape_with(self.cuts[node], node.width)
        return _nest(shape, f"{_element(place, shape)} = {self._value(node, shape).as_float()};")

    def _reduction(self, node: Node, place: Address) -> list[str]:
        (value,), through = node.args, nodes.map_of(node)
        nothing, op = REDUCERS[node.op.removeprefix("scatter_")]
        shape = shape_with(through.cuts | self.cuts[value], value.width)
        total = _element(place, shape, through)
        updated = expression(op, Expression(total), self._value(value, shape))
        return [
            *_nest([node.width], f"{_element(place, [node.width])} = {nothing};"),
            *_nest(shape, f"{total} = {updated.text};"),
        ]

    def _product(self, node: Node, place: Address) -> list[str]:
        """For each group g of the row, add the inputs from k on to each block b of the outputs."""
        source, weight = self.layout.place_of(node.args[0]), self.weights[node.args[1]]
        (width, depth), block = weight.values.shape, weight.tile_outputs
        groups, blocks = node.width // width, width // block
        group_in, group_out = (("g", size if groups > 1 else 0) for size in (depth, width))
        total = _indexed(place, [group_out, ("b", block if blocks > 1 else 0), ("i", 1)])
        tile, cast = ("int8_t", "(float)") if weight.is_int8 else ("float", "")

        def add_inputs(start: int, stop: int, count: int) -> list[str]:
            # A loop that would run once is left out, and so is its counter.
            repeats = stop - start > count
            first, k = (0, 1) if repeats else (start, 0)
            inputs = [_indexed(source.moved(first + n), [group_in, ("k", k)]) for n in range(count)]
            factors = ", ".join(f"a{n} = {each}" for n, each in enumerate(inputs))
            products = " + ".join(f"a{n} * {cast}w[{n}][i]" for n in range(count))
            row = _sum([("k", k * blocks), ("b", count if blocks > 1 else 0)], first * blocks)
            one_tile = [
                f"const {tile} (*const w)[{block}] = {weight.name} + {row};",
                _loop("i", block),
                *_indented(_wrapped(f"{total} += {products};")),
            ]
            tiles = _block(_loop("b", blocks), one_tile) if blocks > 1 else one_tile
            loop = f"for (int k = {start}; k < {stop}; k += {count})" if repeats else ""
            return _block(loop, [*_wrapped(f"const float {factors};"), *tiles])

        def each_output(operation: str) -> list[str]:
            target = _indexed(place, [group_out, ("i", 1)])
            return [_loop("i", width), f"{INDENT}{target} {operation};"]

        whole, lines = depth - depth % TILE_INPUTS, each_output("= 0.0f")
        lines += add_inputs(0, whole, TILE_INPUTS) if whole else []
        lines += add_inputs(whole, depth, depth - whole) if whole < depth else []
        lines += each_output(f"*= {weight.scales_name}[i]") if weight.is_int8 else []
        return _block(_loop("g", groups), lines) if groups > 1 else lines

    def _value(self, node: Node, shape: list[int], through: ColumnMap | None = None) -> Expression:
        """`node` at the counters of a nest of loops."""
        if node in self.weights and node.width == 1:
            return Expression(number(self.weights[node].values[0]))
        if node in self.layout.places or node.op == "slice":
            return Expression(_element(self.layout.place_of(node), shape, through))
        return self._formula(node, shape)

    def _formula(self, node: Node, shape: list[int]) -> Expression:
        if node.op == "const":
            return Expression(number(node.attrs[0]))
        if node.op in BROADCASTS:
            return self._value(node.args[0], shape, nodes.map_of(node))
        if tests_finiteness(node) and node.args[0] not in self.layout.stored:
            value = self._value(node.args[0].args[0], shape)
            return Expression(f"is_finite({value.as_float()})", COMPARISON)
        return expression(node.op, *(self._value(arg, shape) for arg in node.args))


def _element(place: Address, shape: list[int], through: ColumnMap | None = None) -> str:
    through = through or ColumnMap((math.prod(shape),), (1,))
    terms = list(zip(COUNTERS, through.strides_in(shape), strict=False))
    return _indexed(place.moved(through.offset), terms)


def _indexed(place: Address, terms: Sequence[tuple[str, int]]) -> str:
    return f"{place.array}[{_sum(terms, place.offset)}]"


def _sum(terms: Sequence[tuple[str, int]], offset: int) -> str:
    words = [name if stride == 1 else f"{stride} * {name}" for name, stride in terms if stride]
    return " + ".join([*words, str(offset)] if offset or not words else words)


def _nest(shape: list[int], statement: str) -> list[str]:
    lines = _wrapped(statement)
    for name, size in reversed(list(zip(COUNTERS, shape, strict=False))):
        if size > 1:
            lines = [_loop(name, size), *_indented(lines)]
    return lines


def _loop(counter: str, count: int) -> str:
    return f"for (int {counter} = 0; {counter} < {count}; {counter}++)"


def _block(head: str, body: list[str]) -> list[str]:
    return [f"{head} {{".lstrip(), *_indented(body), "}"]


def _indented(lines: list[str]) -> list[str]:
    return [INDENT + line for line in lines]


def _wrapped(statement: str) -> list[str]:
    """Lines break only after a comma or a plus, and never inside an index."""
    glued = re.sub(r"\[[^]]*]|[^,+] ", lambda found: found[0].replace(" ", "\0"), statement)
    lines = textwrap.wrap(
        glued,
        LINE_LENGTH - 3 * len(INDENT),
        subsequent_indent=INDENT,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [line.replace("\0", " ") for line in lines]
