"""Divide a step's work between the forward and the backward pass."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cache, partial

from gatewise.backends.schedule import Scheduler
from gatewise.backends.statements import Pass, Place, Region, Result, padded
from gatewise.graph.gradients import differentiate
from gatewise.graph.nodes import (
    ARITHMETIC,
    BROADCASTS,
    ELEMENTWISE,
    Node,
    dependents,
    leaf,
    walk,
    widens,
)
from gatewise.graph.simplify import Simplifier
from gatewise.graph.step import Step

# A value is too large to keep for every step if it is this wide, and this many times the output.
SMALLEST_MATRIX, OUTPUTS_TO_A_MATRIX = 256, 8


@dataclass(frozen=True)
class Plan:
    """Both passes over one step.

    Buffers outside the kernel are named after their leaf (`input0`, `state1`, `vector2`), with
    `output0` for the output and `d_` before the name for a gradient. The forward pass takes the
    step's leaves and the output. The backward pass takes the operands, the output's gradient, and
    the gradients of the states and of the leaves that it `reached`. If it has a replay, the
    inputs and room for the states come first.
    """

    forward: Pass
    backward: Pass | None = None
    reached: tuple[Node, ...] = ()
    has_matrix_on_tape: bool = False


def gradient_of(buffer: Node) -> Node:
    return Node(f"d_{buffer.op}", buffer.width, attrs=buffer.attrs)


def make_plan(
    step: Step, wanted: Collection[Node] | None, alignment: int, on_cpu: bool = False
) -> Plan:
    """Plan for the gradients of the `wanted` leaves, or for inference if that is None.

    Each region of a record starts at a multiple of `alignment` floats and is padded to one.
    `on_cpu`, one thread has a row to itself, and so can update it in place and replay it in cache.
    """
    simplify, schedule = Simplifier(), partial(Scheduler, alignment=alignment, in_place=on_cpu)
    results = [Result(Place(Region("output0")), simplify(step.output))]
    for state, value in zip(step.states, step.new_states, strict=True):
        results.append(Result(Place(Region(state.name)), simplify(value), carried=True))
    output = leaf("output", 0, step.output.width)
    buffers = (*step.leaves, output)
    if wanted is None:
        return Plan(replace(schedule(results).run(), buffers=buffers))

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
    reached = tuple(
        each
        for each in (*step.inputs, *step.operands)
        if each in gradient.of_leaves or gradient_of(each) in totals
    )
    given = (*step.operands, *map(gradient_of, (output, *step.states, *reached)))
    has_matrix = _has_matrix(step, tape)
    replays = has_matrix and on_cpu
    taping = schedule(results[1:] if replays else results, saves=tape).run()
    backward = replace(schedule(gradients, saved=tape, outers=outers).run(), totals=totals)
    if not replays:
        forward = replace(taping, buffers=buffers)
        return Plan(forward, replace(backward, buffers=given), reached, has_matrix)
    forward = replace(schedule(results).run(), buffers=buffers, checkpointed=step.states)
    backward = replace(
        backward,
        sizes={name: max(size, taping.sizes[name]) for name, size in backward.sizes.items()},
        buffers=(*step.inputs, *step.states, *given),
        checkpointed=step.states,
        replay=taping,
    )
    return Plan(forward, backward, reached, has_matrix)


def _has_matrix(step: Step, values: Collection[Node]) -> bool:
    smallest = max(SMALLEST_MATRIX, OUTPUTS_TO_A_MATRIX * step.output.width)
    return any(node.width >= smallest for node in values) and any(map(widens, walk(step.results)))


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
        if widens(node) or (node.op in ELEMENTWISE and not widened.isdisjoint(node.args)):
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
