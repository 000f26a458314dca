"""Record a network: torch writes what lies around the recurrent layers, and gatewise those."""

from collections.abc import Collection
from copy import deepcopy
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import onnx
import torch
from onnx import helper
from torch import Tensor

from gatewise import __version__
from gatewise.backends.onnx.builder import OPSET, replace_all
from gatewise.backends.onnx.recurrence import PLACEHOLDERS, Recurrence, assemble
from gatewise.exporting.cells import (
    Attempt,
    ExportedScan,
    exported,
    flattened,
    guard_step,
    sequences_of,
)
from gatewise.exporting.guards import Guarding
from gatewise.exporting.subject import Subject
from gatewise.exporting.torch_graph import DynamicAxes, OpsetTooLow, torch_graph
from gatewise.exporting.traced_len import LenCalls
from gatewise.exporting.unused_values import unused_values
from gatewise.interface.pipeline import Arrays
from gatewise.scan import Outcome, Scan, intercept, run_loop
from gatewise.scan.forms import restored

# (batch, steps). An axis is dynamic if it differs between the two.
RECORDED, OTHER = (3, 7), (4, 9)


@dataclass(frozen=True)
class Capture:
    """`outline` has a placeholder node for each of `recurrences`."""

    outline: onnx.ModelProto
    recurrences: list[Recurrence]

    def model(self, as_scans: Collection[str] = ()) -> onnx.ModelProto:
        return assemble(self.outline, self.recurrences, as_scans)

    def opened(self) -> tuple["Capture", dict[str, str]]:
        """A copy whose outputs are each recurrent layer's, from its first run; and their names."""
        outline, names = deepcopy(self.outline), dict[str, str]()
        for node in outline.graph.node:
            if node.domain == PLACEHOLDERS:
                layer = self.recurrences[helper.get_node_attr_value(node, "number")].layer
                names.setdefault(layer, node.output[0])
        replace_all(outline.graph.output, [onnx.ValueInfoProto(name=n) for n in names.values()])
        return Capture(outline, self.recurrences), names


def capture(subject: Subject, one_row: bool) -> Capture:
    inputs, other = subject.probe(*RECORDED), subject.probe(*OTHER)
    with intercept(run_loop):
        with LenCalls() as recorded:
            subject.run(inputs)
        with LenCalls() as len_calls:
            other |= subject.run(other)
        len_calls.check_splits(recorded)
        unused = unused_values(subject.network, lambda: subject.run(inputs), recorded.takers)
    attempt = Attempt(OPSET, one_row, unused)
    while True:
        try:
            with len_calls.traced():
                return _record(subject, inputs, other, attempt)
        except OpsetTooLow as refusal:
            attempt = attempt._replace(opset=refusal.needed)


def _record(subject: Subject, inputs: Arrays, other: Arrays, attempt: Attempt) -> Capture:
    """`other` has the inputs and the outputs at the other size."""
    scans: list[ExportedScan] = []

    def describe(scan: Scan) -> Outcome:
        name = subject.name_of(scan.layer) + scan.suffix
        with intercept(run_loop):  # a layer within the cell is part of its step
            scans.append(exported(scan, name, attempt))
        return restored(scans[-1].forms, scans[-1].outcome)

    with intercept(describe):
        values = {**inputs, **subject.run(inputs)}
    # The network runs twice: recorded, and then plainly.
    calls, guarding = cycle(enumerate(scans)), Guarding(attempt.unused)
    axes = _dynamic_axes(values, other)

    def stand_in(scan: Scan) -> Outcome:
        number, (recurrence, outcome, forms) = next(calls)
        guard_step(scan, recurrence.cell, guarding)
        scan, lengths = flattened(scan, forms), [] if scan.lengths is None else [scan.lengths]
        outputs = _Placeholder.apply(
            (number, outcome), *sequences_of(scan), *scan.readable_context(), *scan.state, *lengths
        )
        state = tuple(_FinalState.apply((n, each), outputs) for n, each in enumerate(outcome[1]))
        return restored(forms, (outputs, state))

    with torch.no_grad(), intercept(stand_in):
        outline = torch_graph(
            subject.network, subject.tensors(inputs), subject.outputs, axes, attempt.opset, guarding
        )
    graph = outline.graph
    replace_all(graph.input, [_declared(name, values, axes) for name in inputs])
    replace_all(graph.output, [_declared(name, values, axes) for name in subject.outputs])
    outline.producer_name, outline.producer_version = "gatewise", __version__
    return Capture(outline, [each.recurrence for each in scans])


class _Placeholder(torch.autograd.Function):
    """To torch's exporter, a whole scan is this one node.

    It gives only the outputs, since the exporter fails on a tuple that nothing uses.
    """

    @staticmethod
    def forward(context: Any, call: tuple[int, Outcome], *arguments: Tensor) -> Tensor:
        return call[1][0].clone()

    @staticmethod
    def symbolic(graph: Any, call: tuple[int, Outcome], *arguments: Any) -> Any:
        number, (outputs, state) = call
        shapes = [[None, None, *outputs.shape[2:]], *([None, *each.shape[1:]] for each in state)]
        results = graph.op(
            f"{PLACEHOLDERS}::Scan", *arguments, number_i=number, outputs=len(shapes)
        )
        for result, shape in zip(results, shapes, strict=True):
            result.setType(torch.TensorType.get().with_dtype(torch.float32).with_sizes(shape))
        return results[0]


class _FinalState(torch.autograd.Function):
    """Picks a tensor of the state from the placeholder that gave `outputs`."""

    @staticmethod
    def forward(context: Any, part: tuple[int, Tensor], outputs: Tensor) -> Tensor:
        return part[1].clone()

    @staticmethod
    def symbolic(graph: Any, part: tuple[int, Tensor], outputs: Any) -> Any:
        return outputs.node().outputsAt(1 + part[0])


def _dynamic_axes(values: Arrays, other: Arrays) -> DynamicAxes:
    known = dict(zip(zip(RECORDED, OTHER, strict=True), ("batch", "steps"), strict=True))
    return {
        name: {
            axis: known.get(sizes, f"{name}_{axis}")
            for axis, sizes in enumerate(zip(array.shape, other[name].shape, strict=True))
            if sizes[0] != sizes[1]
        }
        for name, array in values.items()
    }


def _declared(name: str, values: Arrays, axes: DynamicAxes) -> onnx.ValueInfoProto:
    shape = [axes[name].get(axis, size) for axis, size in enumerate(values[name].shape)]
    kind = helper.np_dtype_to_tensor_dtype(values[name].dtype)
    return helper.make_tensor_value_info(name, kind, shape)
