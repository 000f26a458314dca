"""The gradient of a step: a table of rules, and one walk over the graph."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import accumulate, pairwise

from gatewise.graph.nodes import (
    Node,
    apply,
    cat,
    columns,
    const,
    dependents,
    expand,
    gather,
    leaf,
    map_of,
    matmul_t,
    reduce,
    scatter,
    walk,
    where,
)
from gatewise.graph.step import Step


def _share(dy: Node, a: Node, b: Node) -> Node:
    """The part of a maximum's gradient that goes to `a`. A tie is halved, as in torch."""
    return where(a < b, 0, where(apply("eq", a, b), dy * 0.5, dy))


def _among_largest(dy: Node, y: Node, a: Node) -> Node:
    """Equal largest values share the gradient."""
    through = map_of(y)
    largest = apply("eq", a, gather(y, through))
    return largest * gather(dy / scatter("sum", largest, through, y.width), through)


def _among_zeros(dy: Node, start: int, width: int) -> Node:
    return cat([const(0, start), dy, const(0, width - start - dy.width)])


def _split(dy: Node, parts: tuple[Node, ...]) -> tuple[Node, ...]:
    edges = accumulate((part.width for part in parts), initial=0)
    return tuple(columns(dy, start, stop) for start, stop in pairwise(edges))


# (dy, the op's result y, its arguments) -> a gradient for each argument, or None for none.
RULES: dict[str, Callable[..., tuple[Node | None, ...]]] = {
    "add": lambda dy, y, a, b: (dy, dy),
    "sub": lambda dy, y, a, b: (dy, -dy),
    "mul": lambda dy, y, a, b: (dy * b, dy * a),
    "div": lambda dy, y, a, b: (dy / b, -(dy / b) * y),
    "maximum": lambda dy, y, a, b: (_share(dy, a, b), _share(dy, b, a)),
    "abs": lambda dy, y, a: (dy * ((a > 0) - (a < 0)),),
    "sqrt": lambda dy, y, a: (dy * 0.5 / y,),
    "exp": lambda dy, y, a: (dy * y,),
    "expm1": lambda dy, y, a: (dy * (y + 1),),
    "log": lambda dy, y, a: (dy / a,),
    "log1p": lambda dy, y, a: (dy / (a + 1),),
    "sigmoid": lambda dy, y, a: (dy * (y * (1 - y)),),
    "tanh": lambda dy, y, a: (dy * (1 - y * y),),
    "erf": lambda dy, y, a: (dy * (2 / math.sqrt(math.pi)) * apply("exp", -a * a),),
    "sin": lambda dy, y, a: (dy * apply("cos", a),),
    "cos": lambda dy, y, a: (-dy * apply("sin", a),),
    "where": lambda dy, y, test, a, b: (None, where(test, dy, 0), where(test, 0, dy)),
    "floor": lambda dy, y, a: (None,),
    "detach": lambda dy, y, a: (None,),
    "lt": lambda dy, y, a, b: (None, None),
    "le": lambda dy, y, a, b: (None, None),
    "eq": lambda dy, y, a, b: (None, None),
    "sum": lambda dy, y, a: (expand(dy, a.width),),
    "amax": lambda dy, y, a: (_among_largest(dy, y, a),),
    "expand": lambda dy, y, a: (reduce("sum", dy),),
    "scatter_sum": lambda dy, y, a: (gather(dy, map_of(y)),),
    "scatter_amax": lambda dy, y, a: (_among_largest(dy, y, a),),
    "gather": lambda dy, y, a: (scatter("sum", dy, map_of(y), a.width),),
    "slice": lambda dy, y, a: (_among_zeros(dy, y.attrs[0], a.width),),
    "cat": lambda dy, y, *parts: _split(dy, parts),
    "matmul": lambda dy, y, a, weight: (matmul_t(dy, weight), None),
}


@dataclass(frozen=True)
class Gradient:
    """What one step adds to each gradient, given the leaves `d_output` and `d_state`."""

    of_leaves: dict[Node, Node]
    # (matrix, a, dy): the outer product of a and dy, summed over rows and steps.
    of_matrices: list[tuple[Node, Node, Node]]


def differentiate(step: Step, wanted: Collection[Node]) -> Gradient:
    """Gradients of the `wanted` leaves and of every state, which carries them back in time."""
    sources = {*wanted, *step.states}
    needed = dependents(step.results, sources.__contains__)
    gradients: dict[Node, Node] = {}
    of_matrices = []

    def add(node: Node, gradient: Node | None) -> None:
        if gradient is not None and node in needed:
            gradients[node] = gradients[node] + gradient if node in gradients else gradient

    add(step.output, leaf("d_output", 0, step.output.width))
    for index, state in enumerate(step.new_states):
        add(state, leaf("d_state", index, state.width))
    for node in reversed(walk(step.results)):
        if node not in gradients or not node.args:
            continue
        dy = gradients[node]
        for arg, gradient in zip(node.args, RULES[node.op](dy, node, *node.args), strict=True):
            add(arg, gradient)
        if node.op == "matmul" and node.args[1] in sources:
            of_matrices.append((node.args[1], node.args[0], dy))

    unused_states = {state: const(0, state.width) for state in step.states}
    reached = {node: gradients[node] for node in step.leaves if node in gradients}
    return Gradient(unused_states | reached, of_matrices)
