"""Divide a step's work between the forward and the backward pass."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cache

from gatewise.backends.schedule import Pass, Place, Region, Result, Scheduler, padded
from gatewise.graph.gradients import differentiate
from gatewise.graph.nodes import ARITHMETIC, BROADCASTS, ELEMENTWISE, Node, dependents, leaf, walk
from gatewise.graph.simplify import Simplifier
from gatewise.graph.step import Step

# A value this many times as wide as what it is made from is cheaper to compute again than to keep.
WIDENING = 4


@dataclass(frozen=True)
class Plan:
    """Both passes over one step.

    Buffers outside the kernel are named after their leaf (`input0`, `state1`, `vector2`), with
    `output0` for the output and `d_` before the name for a gradient. The forward pass takes the
    step's leaves and the output. The backward pass takes the operands, the output's gradient, and
    the gradients of the states and of the leaves that it `reached`.
    """

    forward: Pass
    backward: Pass | None = None
    reached: tuple[Node, ...] = ()


def gradient_of(buffer: Node) -> Node:
    return Node(f"d_{buffer.op}", buffer.width, attrs=buffer.attrs)


def make_plan(step: Step, wanted: Collection[Node] | None, alignment: int) -> Plan:
    """Plan for the gradients of the `wanted` leaves, or for inference if that is None.

    Each region of a record starts at a multiple of `alignment` floats and is padded to one.
    """
    simplify = Simplifier()
    results = [Result(Place(Region("output0")), simplify(step.output))]
    for state, value in zip(step.states, step.new_states, strict=True):
        results.append(Result(Place(Region(state.name)), simplify(value), carried=True))
    output = leaf("output", 0, step.output.width)
    buffers = (*step.leaves, output)
    if wanted is None:
        return Plan(replace(Scheduler(results, alignment).run(), buffers=buffers))

    gradient = differentiate(step, wanted)
    totals: dict[Node, Region] = {}
    by_value: dict[Node, Region] = {}
    gradients = []
    for source, raw in gradient.of_leaves.items():
        value = simplify(raw)
        if source.op != "vector":
            place = Place(Region(gradient_of(source).name))
            gradients.append(Result(place, value, source.op == "state", adds=source.op == "row"))
            continue
        # Two biases that are added together have one gradient.
        if value not in by_value:
            by_value[value] = Region("totals", source.width)
            gradients.append(Result(Place(by_value[value]), value, adds=True))
        totals[gradient_of(source)] = by_value[value]
    outers = []
    for weight, value, dy in gradient.of_matrices:
        size = weight.attrs[1] * padded(weight.width, alignment)
        total = totals.setdefault(gradient_of(weight), Region("totals", size))
        outers.append((total, weight, simplify(value), simplify(dy)))

    tape = {node: Region("tape", node.width) for node in _worth_saving(gradients, outers)}
    forward = Scheduler(results, alignment, saves=tape).run()
    backward = Scheduler(gradients, alignment, saved=tape, outers=outers).run()
    reached = tuple(
        each
        for each in (*step.inputs, *step.operands)
        if each in gradient.of_leaves or gradient_of(each) in totals
    )
    given = (*step.operands, *map(gradient_of, (output, *step.states, *reached)))
    return Plan(
        replace(forward, buffers=buffers), replace(backward, buffers=given, totals=totals), reached
    )


def _worth_saving(
    gradients: list[Result], outers: list[tuple[Region, Node, Node, Node]]
) -> list[Node]:
    """The forward values to keep for the backward pass, which redoes the plain arithmetic."""
    roots = [result.value for result in gradients] + [dy for *_, dy in outers]
    backward = dependents(roots, lambda node: node.op in ("d_output", "d_state"))
    read = {*roots, *(arg for node in backward for arg in node.args)} - backward
    saved = dict.fromkeys(value for _, _, value, _ in outers)
    widened: set[Node] = set()
    for node in walk(roots):
        repeats = node.op == "gather" and node.width >= WIDENING * node.args[0].width
        if repeats or (node.op in ELEMENTWISE and not widened.isdisjoint(node.args)):
            widened.add(node)

    @cache
    def missing(node: Node) -> list[Node]:
        if node in saved or node.op in ("const", "vector", "matrix"):
            return []
        if node.op == "slice" and not missing(node.args[0]):
            return []
        if node.op in ARITHMETIC | BROADCASTS or node.op == "cat" or node in widened:
            return list(dict.fromkeys(source for arg in node.args for source in missing(arg)))
        return [node]

    for node in walk(roots):
        if node in read:
            sources = missing(node)
            few = sum(source.width > 1 for source in sources) <= 1
            cheaper = few or node.op == "cat" or node in widened
            if sources:
                saved.update(dict.fromkeys(sources if cheaper else [node]))
                missing.cache_clear()
    return list(saved)
