"""The three forms in which a cell reaches ONNX."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from gatewise.backends.onnx.builder import Builder, typed
from gatewise.graph import Node, Step, walk
from gatewise.graph.nodes import dependents

Weights = NDArray[np.float32]
# Writes one step: (builder, this step's slice of each sequence, state) -> output, *new state.
Body = Callable[[Builder, Sequence[str], Sequence[str]], list[str]]

COMPARISONS = {"lt": "Less", "le": "LessOrEqual", "eq": "Equal"}
DIRECT = {
    "maximum": "Max",
    "detach": "Identity",
    **{op: op.title() for op in ["add", "sub", "mul", "div", "abs", "floor", "sqrt", "exp", "log"]},
    **{op: op.title() for op in ["sigmoid", "tanh", "erf", "sin", "cos"]},
}


def _picked(b: Builder, x: str, columns: NDArray[Any]) -> str:
    return b.op("Gather", x, b.integers(columns), axis=-1)


def _shape_like(b: Builder, x: str, width: int) -> str:
    """The shape of `x`, with another width."""
    rows = b.slice(b.op("Shape", x), 0, -1, axis=0)
    return b.op("Concat", rows, b.integers([width]), axis=0)


def _product(b: Builder, node: Node, x: str, weight: str) -> str:
    value, matrix = node.args
    if node.width == matrix.width:
        return b.op("MatMul", x, weight)
    groups = _picked(b, x, np.arange(value.width).reshape(-1, matrix.attrs[1]))
    return b.op("Reshape", b.op("MatMul", groups, weight), _shape_like(b, x, node.width))


def _expm1(b: Builder, node: Node, x: str) -> str:
    """tanh(x / 2) (exp(x) + 1), since subtracting 1 would lose the digits near 0."""
    slope = b.op("Tanh", b.op("Mul", x, b.floats(0.5)))
    return b.op("Mul", slope, b.op("Add", b.op("Exp", x), b.floats(1)))


def _log1p(b: Builder, node: Node, x: str) -> str:
    """The log of 1 + x, plus what rounding took from that sum. Only a small x needs it."""
    one = b.floats(1)
    total = b.op("Add", x, one)
    lost = b.op("Div", b.op("Sub", x, b.op("Sub", total, one)), total)
    is_small = b.op("Less", b.op("Abs", x), one)
    return b.op("Add", b.op("Log", total), b.op("Where", is_small, lost, b.floats(0)))


# (builder, the node, its arguments' values) -> its value. Features are always the last axis.
COMPOSED: dict[str, Callable[..., str]] = {
    "const": lambda b, node: b.floats(np.full(node.width, node.attrs[0])),
    "expm1": _expm1,
    "log1p": _log1p,
    "where": lambda b, node, test, x, y: b.op("Where", b.cast(test, np.bool_), x, y),
    "sum": lambda b, node, x: b.op("ReduceSum", x, b.integers([-1])),
    "amax": lambda b, node, x: b.row_maximum(x),
    "gather": lambda b, node, x: _picked(b, x, node.attrs[0].columns()),
    "scatter_sum": lambda b, node, x: b.op(
        "ReduceSum", _picked(b, x, node.attrs[0].groups()), b.integers([-1]), keepdims=0
    ),
    "scatter_amax": lambda b, node, x: b.row_maximum(
        _picked(b, x, node.attrs[0].groups()), keepdims=0
    ),
    "matmul": _product,
    "slice": lambda b, node, x: b.slice(x, node.attrs[0], node.attrs[0] + node.width, -1),
    "expand": lambda b, node, x: b.op("Expand", x, b.integers([node.width])),
    "cat": lambda b, node, *parts: b.op("Concat", *parts, axis=-1),
}
# For each of ONNX's gates, its place among torch's.
GATE_ORDER = {"LSTM": [0, 3, 1, 2], "GRU": [1, 0, 2], "RNN": [0]}


@dataclass(frozen=True)
class StockWeights:
    """A cell that ONNX has a node for, with its gates in torch's order."""

    kind: str
    from_input: Weights
    from_hidden: Weights
    input_bias: Weights
    hidden_bias: Weights
    relu: bool = False

    def arguments(self, builder: Builder, layer: str) -> tuple[list[str], dict[str, Any]]:
        """The node's W, R and B, and its attributes."""
        bias = np.concatenate([self._reordered(self.input_bias), self._reordered(self.hidden_bias)])
        arrays = self._reordered(self.from_input), self._reordered(self.from_hidden), bias
        attributes: dict[str, Any] = {"hidden_size": self.from_hidden.shape[1]}
        if self.kind == "GRU":
            attributes["linear_before_reset"] = 1
        if self.kind == "RNN":
            attributes["activations"] = ["Relu" if self.relu else "Tanh"]
        return [builder.constant(each[None], layer) for each in arrays], attributes

    def _reordered(self, values: Weights) -> Weights:
        gates = np.split(values, len(GATE_ORDER[self.kind]))
        return np.concatenate([gates[place] for place in GATE_ORDER[self.kind]])


@dataclass(frozen=True)
class Equations:
    """A cell that the compiler traced, with the value of each of its operands."""

    step: Step
    operands: tuple[Weights, ...]

    def prepare(self, outer: Builder, inputs: Sequence[str], layer: str) -> tuple[list[str], Body]:
        """Compute for all steps at once whatever needs no state. The body does the rest."""
        step, order = self.step, walk(self.step.results)
        carried = dependents(step.results, lambda node: node.op == "state")
        by_row = dependents(step.results, lambda node: node.op in ("state", "input"))
        values = dict(zip(step.inputs, inputs, strict=True))
        for node, operand in zip(step.operands, self.operands, strict=True):
            values[node] = outer.constant(operand, layer)
            if node.op == "matrix":
                values[node] = outer.op("Transpose", values[node], perm=[1, 0])
        _Writer(outer, values, by_row, inputs[0]).write([n for n in order if n not in carried])
        read = [*(arg for node in order if node in carried for arg in node.args), *step.results]
        fed = [n for n in dict.fromkeys(read) if n in by_row - carried] or [step.inputs[0]]

        def body(inner: Builder, slices: Sequence[str], state: Sequence[str]) -> list[str]:
            given = dict(zip([*fed, *step.states], [*slices, *state], strict=True))
            writer = _Writer(inner, values | given, by_row, state[0])
            writer.write([node for node in order if node in carried])
            return [writer.for_each_row(node) for node in step.results]

        return [values[node] for node in fed], body


@dataclass(frozen=True)
class StepGraph:
    """One step of a cell that the compiler refuses, as torch's exporter wrote it.

    The graph's inputs are named `input0` and so on, then `state0`, then `context0`. If it was
    recorded with `one_row`, it may hold that batch size, and so is run for each row in turn.
    """

    graph: onnx.GraphProto
    contexts: int = 0
    one_row: bool = False

    def prepare(self, outer: Builder, inputs: Sequence[str], layer: str) -> tuple[list[str], Body]:
        """`inputs` ends with the context, which the body reads from the graph around it."""
        sequences = list(inputs[: len(inputs) - self.contexts])

        def body(inner: Builder, slices: Sequence[str], state: Sequence[str]) -> list[str]:
            given = {f"input{n}": value for n, value in enumerate(slices)}
            given |= {f"state{n}": value for n, value in enumerate(state)}
            given |= {f"context{n}": value for n, value in enumerate(inputs[len(sequences) :])}
            if self.one_row:
                return self._for_each_row(inner, given, layer)
            return inner.inline(self.graph, given, layer)

        return sequences, body

    def _for_each_row(self, b: Builder, given: dict[str, str], layer: str) -> list[str]:
        inner = b.inner()
        rows = {
            x.name: typed(inner.name("row"), x.type.tensor_type.elem_type) for x in self.graph.input
        }
        batches = {name: inner.unsqueeze(row.name, 0) for name, row in rows.items()}
        results = [typed(inner.squeeze(y, 0)) for y in inner.inline(self.graph, batches, layer)]
        body = helper.make_graph(inner.nodes, b.name("rows"), list(rows.values()), results)
        batch = [given[name] for name in rows]
        return b.op_with(len(results), "Scan", *batch, body=body, num_scan_inputs=len(batch))


@dataclass
class _Writer:
    """A value outside `by_row` is one vector, which broadcasts over the rows of `anchor`."""

    builder: Builder
    values: dict[Node, str]
    by_row: set[Node]
    anchor: str
    flags: dict[Node, str] = field(default_factory=dict)  # comparisons, before they become floats

    def write(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if node not in self.values:
                self.values[node] = self._lowered(node)

    def for_each_row(self, node: Node) -> str:
        if node in self.by_row:
            return self.values[node]
        shape = _shape_like(self.builder, self.anchor, 1)
        return self.builder.op("Expand", self.values[node], shape)

    def _lowered(self, node: Node) -> str:
        joins_rows = node.op == "cat" and node in self.by_row
        args = [self.for_each_row(arg) if joins_rows else self.values[arg] for arg in node.args]
        if node.op in DIRECT:
            return self.builder.op(DIRECT[node.op], *args)
        if node.op in COMPARISONS:
            self.flags[node] = self.builder.op(COMPARISONS[node.op], *args)
            return self.builder.cast(self.flags[node], np.float32)
        if node.op == "where":
            args[0] = self.flags.get(node.args[0], args[0])
        return COMPOSED[node.op](self.builder, node, *args)
