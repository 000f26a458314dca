"""Divide a step's work between the forward and the backward pass."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache

from gatewise.backends.schedule import Pass, Place, Region, Result, Scheduler, padded
from gatewise.graph.gradients import differentiate
from gatewise.graph.nodes import ARITHMETIC, Node, dependents, walk
from gatewise.graph.simplify import Simplifier
from gatewise.graph.step import Step


@dataclass(frozen=True)
class Plan:
    """Both passes over one step.

    Buffers outside the kernel are named after their leaf (`input0`, `state1`, `vector2`), with
    `output0` for the output and `d_` before the name for a gradient. `totals` locates the
    gradient of each vector and matrix in the record of that name; a matrix's is transposed.
    """

    forward: Pass
    backward: Pass | None
    totals: dict[Node, Region]
    # The inputs and rows whose gradient the backward pass writes.
    reached: tuple[Node, ...]


def make_plan(step: Step, wanted: Collection[Node] | None, alignment: int) -> Plan:
    """Plan for the gradients of the `wanted` leaves, or for inference if that is None.

    Each region of a record starts at a multiple of `alignment` floats and is padded to one.
    """
    simplify = Simplifier()
    results = [Result(Place(Region("output0")), simplify(step.output))]
    for state, value in zip(step.states, step.new_states, strict=True):
        results.append(Result(Place(Region(state.name)), simplify(value), carried=True))
    if wanted is None:
        return Plan(Scheduler(results, alignment).run(), None, {}, ())

    gradient = differentiate(step, wanted)
    totals: dict[Node, Region] = {}
    by_value: dict[Node, Region] = {}
    gradients = []
    for leaf, raw in gradient.of_leaves.items():
        value = simplify(raw)
        if leaf.op != "vector":
            place = Place(Region(f"d_{leaf.name}"))
            gradients.append(Result(place, value, leaf.op == "state", adds=leaf.op == "row"))
            continue
        # Two biases that are added together have one gradient.
        if value not in by_value:
            by_value[value] = Region("totals", leaf.width)
            gradients.append(Result(Place(by_value[value]), value, adds=True))
        totals[leaf] = by_value[value]
    outers = []
    for weight, value, dy in gradient.of_matrices:
        size = value.width * padded(weight.width, alignment)
        total = totals.setdefault(weight, Region("totals", size))
        outers.append((total, simplify(value), simplify(dy)))

    tape = {node: Region("tape", node.width) for node in _worth_saving(gradients, outers)}
    return Plan(
        Scheduler(results, alignment, saves=tape).run(),
        Scheduler(gradients, alignment, saved=tape, outers=outers).run(),
        totals,
        tuple(leaf for leaf in gradient.of_leaves if leaf.op in ("input", "row")),
    )


def _worth_saving(gradients: list[Result], outers: list[tuple[Region, Node, Node]]) -> list[Node]:
    """The forward values to keep for the backward pass, which redoes the plain arithmetic."""
    roots = [result.value for result in gradients] + [dy for _, _, dy in outers]
    backward = dependents(roots, lambda node: node.op in ("d_output", "d_state"))
    read = {*roots, *(arg for node in backward for arg in node.args)} - backward
    saved = dict.fromkeys(value for _, value, _ in outers)

    @cache
    def missing(node: Node) -> list[Node]:
        if node in saved or node.op in ("const", "vector", "matrix"):
            return []
        if node.op == "slice" and not missing(node.args[0]):
            return []
        if node.op in ARITHMETIC or node.op in ("expand", "cat"):
            return list(dict.fromkeys(source for arg in node.args for source in missing(arg)))
        return [node]

    for node in walk(roots):
        if node in read:
            missing.cache_clear()
            sources = missing(node)
            cheaper = sum(source.width > 1 for source in sources) <= 1 or node.op == "cat"
            saved.update(dict.fromkeys(sources if cheaper else [node]))
    return list(saved)
