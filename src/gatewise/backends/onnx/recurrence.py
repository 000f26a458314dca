"""One pass of a cell over time, as an LSTM, GRU or RNN node, or else as a Scan."""

from collections.abc import Collection, Sequence
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper

from gatewise.backends.onnx.builder import Builder, opset_of, prune, replace_all, typed
from gatewise.backends.onnx.cells import Equations, StepGraph, StockWeights

# The domain of the nodes that stand for recurrences until `assemble` replaces them.
PLACEHOLDERS = "gatewise"


@dataclass(frozen=True)
class Recurrence:
    """What a placeholder stands for.

    Its inputs are the (time, batch, ...) sequences, with any resets last; any context; the state;
    and any lengths. Its outputs are the output at every step, then the final state.

    Attributes:
        layer: The module's name in the network.
        shapes: Of each output, without time and batch.
        stock: The same cell, if ONNX has a node for it.
    """

    layer: str
    cell: Equations | StepGraph
    stock: StockWeights | None
    shapes: tuple[tuple[int, ...], ...]
    has_lengths: bool
    reverse: bool

    def write(self, builder: Builder, arguments: Sequence[str], as_scan: bool) -> list[str]:
        given = list(arguments)
        lengths = given.pop() if self.has_lengths else None
        inputs, state = given[: 1 - len(self.shapes)], given[1 - len(self.shapes) :]
        if self.stock and not as_scan:
            return self._stock_node(builder, self.stock, inputs[0], state, lengths)
        return self._scan(builder, inputs, state, lengths)

    def _stock_node(
        self, b: Builder, stock: StockWeights, x: str, state: list[str], lengths: str | None
    ) -> list[str]:
        weights, attributes = stock.arguments(b, self.layer)
        outputs, *final = b.op_with(
            len(self.shapes),
            stock.kind,
            x,
            *weights,
            b.cast(lengths, np.int32) if lengths else "",
            *(b.unsqueeze(each, 0) for each in state),
            direction="reverse" if self.reverse else "forward",
            **attributes,
        )
        final = [b.squeeze(each, 0) for each in final]
        if lengths:
            # ONNX Runtime gives a row of length 0 a state of zeros, not the one that it came with.
            began = b.unsqueeze(b.op("Greater", lengths, b.integers(0)), 1)
            final = [b.op("Where", began, new, old) for new, old in zip(final, state, strict=True)]
        return [b.squeeze(outputs, 1), *final]

    def _scan(
        self, b: Builder, inputs: list[str], state: list[str], lengths: str | None
    ) -> list[str]:
        sequences, body = self.cell.prepare(b, inputs, self.layer)
        inner = b.inner()
        old = [inner.name("state") for _ in state]
        slices = [inner.name("slice") for _ in sequences]
        results, taken = body(inner, slices, old), list(map(typed, [*old, *slices]))
        if lengths:
            # Scan has no lengths of its own, so it scans a mask too.
            sequences, live = [*sequences, _live(b, inputs[0], lengths)], inner.name("live")
            taken.append(typed(live, onnx.TensorProto.BOOL))
            results = [
                inner.op("Where", inner.unsqueeze(live, *range(1, 1 + len(shape))), new, held)
                for new, held, shape in zip(results, [b.floats(0), *old], self.shapes, strict=True)
            ]
        # A body's outputs must be distinct values of its own. Older runtimes need their shapes.
        output, *new_state = (
            typed(inner.op("Identity", each), shape=(None, *shape))
            for each, shape in zip(results, self.shapes, strict=True)
        )
        step = helper.make_graph(inner.nodes, b.name("step"), taken, [*new_state, output])
        prune(step)
        *final, outputs = b.op_with(
            len(self.shapes),
            "Scan",
            *state,
            *sequences,
            body=step,
            num_scan_inputs=len(sequences),
            scan_input_directions=[int(self.reverse)] * len(sequences),
            scan_output_directions=[int(self.reverse)],
        )
        return [outputs, *final]


def assemble(
    outline: onnx.ModelProto, recurrences: Sequence[Recurrence], as_scans: Collection[str] = ()
) -> onnx.ModelProto:
    """`outline` with its placeholders filled in. The layers in `as_scans` get no stock node."""
    builder = Builder("recurrence", opset_of(outline))
    for node in outline.graph.node:
        if node.domain != PLACEHOLDERS:
            builder.nodes.append(node)
            continue
        recurrence = recurrences[helper.get_node_attr_value(node, "number")]
        results = recurrence.write(builder, node.input, recurrence.layer in as_scans)
        for name, value in zip(node.output, results, strict=True):
            builder.bind(name, value)
    model = deepcopy(outline)
    replace_all(model.opset_import, [helper.make_opsetid("", builder.opset)])
    model.ir_version = helper.find_min_ir_version_for(model.opset_import)
    replace_all(model.graph.node, builder.nodes)
    model.graph.initializer.extend(builder.constants)
    prune(model.graph)
    return model


def _live(b: Builder, x: str, lengths: str) -> str:
    """(time, batch): whether each step lies within its row's length."""
    steps = b.op("Gather", b.op("Shape", x), b.integers(0))
    times = b.op("Range", b.integers(0), steps, b.integers(1))
    return b.op("Less", b.unsqueeze(times, 1), lengths)
