"""One step of a cell, from its leaves to its results."""

from dataclasses import dataclass, replace
from functools import cache, cached_property

from gatewise.graph.nodes import PRODUCTS, Node, walk, where


@dataclass(frozen=True)
class Step:
    """A traced cell. Two cells with the same equations and widths give equal steps.

    `inputs` change with time: the observation, extra inputs, the reset flag and random masks.
    `operands` do not: they are the weights, and whatever torch computes from weights alone.
    """

    inputs: tuple[Node, ...]
    states: tuple[Node, ...]
    operands: tuple[Node, ...]
    output: Node
    new_states: tuple[Node, ...]

    @cached_property
    def leaves(self) -> tuple[Node, ...]:
        return (*self.inputs, *self.states, *self.operands)

    @property
    def results(self) -> tuple[Node, ...]:
        return (self.output, *self.new_states)


def choose(test: Node, chosen: Node, otherwise: Node) -> Node:
    """`where` for two versions of a whole step, selecting only where the versions differ.

    Every op works on a row at a time, so where(t, f(a), f(b)) is f(where(t, a, b)). A cell's first
    step and its later ones therefore share their products and gates.
    """

    @cache
    def merge(a: Node, b: Node) -> Node:
        if a is b:
            return a
        alike = (a.op, a.attrs) == (b.op, b.attrs) and _widths(a) == _widths(b)
        if not alike or (a.op in PRODUCTS and a.args[1] is not b.args[1]):
            return where(test, a, b)
        return Node(a.op, a.width, tuple(map(merge, a.args, b.args)), a.attrs)

    return merge(chosen, otherwise)


def with_shared_products(step: Step) -> Step:
    """`step`, with `choose` for each `where` on a whole row if that saves products."""
    rewritten: dict[Node, Node] = {}
    for node in walk(step.results):
        args = tuple(rewritten[arg] for arg in node.args)
        on_a_row = node.op == "where" and args[0].op == "expand"
        same = Node(node.op, node.width, args, node.attrs)
        rewritten[node] = choose(args[0].args[0], *args[1:]) if on_a_row else same
    output, *new_states = (rewritten[each] for each in step.results)
    shared = replace(step, output=output, new_states=tuple(new_states))
    return min(step, shared, key=lambda each: sum(n.op in PRODUCTS for n in walk(each.results)))


def _widths(node: Node) -> list[int]:
    return [arg.width for arg in node.args]
