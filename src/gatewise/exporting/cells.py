"""From a layer's scan to the recurrence that the ONNX backend writes."""

import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from gatewise.backends.onnx.cells import Equations, StepGraph, StockWeights, Weights
from gatewise.backends.onnx.recurrence import Recurrence
from gatewise.errors import CompileError, GatewiseError
from gatewise.exporting.guards import GIVE_VALUES, Guarding, place_of, users_caller
from gatewise.exporting.statements import only_reports
from gatewise.exporting.torch_graph import torch_graph
from gatewise.scan import Outcome, Scan, intercept, run_loop, trace
from gatewise.scan.arguments import on_copies
from gatewise.scan.attributes import sealed_contents
from gatewise.scan.buffers import same_numbers
from gatewise.scan.cudnn import stock_twin
from gatewise.scan.forms import Form, flat_state
from gatewise.scan.loop import step_with_resets
from gatewise.scan.own_start import CallLog
from gatewise.scan.python_state import undisturbed
from gatewise.scan.stock import StockCell
from gatewise.scan.tracer import READS_VALUES


class Attempt(NamedTuple):
    """How to record. `one_row` is for a step in which torch's exporter freezes the batch size."""

    opset: int
    one_row: bool
    unused: Collection[str]


class ExportedScan(NamedTuple):
    """A scan's recurrence, and a sample of its outcome. With `forms`, both have flat tensors."""

    recurrence: Recurrence
    outcome: Outcome
    forms: tuple[Form, ...] = ()


def exported(scan: Scan, layer: str, attempt: Attempt) -> ExportedScan:
    """Torch writes a step on matrices best. Complex numbers, and ops that it lacks, are traced."""
    outcome = outputs, state = run_loop(scan)
    forms = tuple(map(Form.of, (outputs[0], *state)))
    is_traced = attempt.one_row and not _equations(scan) and _equations(flattened(scan, forms))
    if not (is_traced or any(form.is_complex for form in forms)):
        try:
            return ExportedScan(_recurrence(scan, outcome, layer, attempt), outcome)
        except GatewiseError:
            if not _equations(flattened(scan, forms)):
                raise
    flat = flattened(scan, forms)
    outcome = run_loop(flat)
    return ExportedScan(_recurrence(flat, outcome, layer, attempt), outcome, forms)


def flattened(scan: Scan, forms: tuple[Form, ...]) -> Scan:
    """The same scan on real (batch, n) tensors, given the forms of its output and its states."""
    if not forms:
        return scan
    shapes = [each.shape[2:] for each in scan.inputs]

    def cell(x: Tensor, state: Sequence[Tensor] | None, *others: Tensor) -> Outcome:
        given, context = (x, *others[: len(shapes) - 1]), others[len(shapes) - 1 :]
        x, *extra = (each.reshape(-1, *shape) for each, shape in zip(given, shapes, strict=True))
        shaped = None if state is None else tuple(map(Form.restored, forms[1:], state))
        output, new_state = replace(scan, context=context).step(x, shaped, *extra)
        return forms[0].flattened(output), flat_state(forms, new_state)

    inputs, state = tuple(each.flatten(2) for each in scan.inputs), flat_state(forms, scan.state)
    return replace(scan, cell=cell, inputs=inputs, state=state, nesting=(None,) * len(state))


def _recurrence(scan: Scan, outcome: Outcome, layer: str, attempt: Attempt) -> Recurrence:
    (outputs, state), equations = outcome, _equations(scan)
    return Recurrence(
        layer,
        equations or _step_graph(scan, attempt),
        _stock_weights(scan) if equations else None,
        (tuple(outputs.shape[2:]), *(tuple(each.shape[1:]) for each in state)),
        has_lengths=scan.lengths is not None,
        reverse=scan.reverse,
    )


def sequences_of(scan: Scan) -> list[Tensor]:
    """What changes with time, in the order that a traced step takes it."""
    return [*scan.inputs, *([] if scan.resets is None else [scan.resets.unsqueeze(2).float()])]


def _equations(scan: Scan) -> Equations | None:
    if scan.context:  # a trace would hold the probe's values as weights
        return None
    try:
        traced = trace(scan)
    except CompileError:
        return None
    is_shaped = traced.forms or any(each.dim() != 3 for each in scan.inputs)
    if is_shaped or traced.draws or any(each.op == "row" for each in traced.step.operands):
        return None
    if _counts_rows(scan):
        return None
    return Equations(traced.step, tuple(map(_array, traced.operands)))


def _counts_rows(scan: Scan) -> bool:
    """Whether a tensor with no batch axis depends on the batch size, as `ones(n).sum()` does."""

    def tensors(copies: int) -> list[Tensor]:
        inputs = {name: torch.cat([each] * copies) for name, each in _step_inputs(scan).items()}
        with undisturbed(scan.layer), CallLog() as log:
            _OneStep(scan)(**inputs)
        return [each for *_, made in log.calls for each in made]

    if not _is_library_cell(scan):
        with suppress(Exception):  # the cell takes one batch size only
            pairs = zip(tensors(1), tensors(2), strict=False)
            return any(a.shape == b.shape and not same_numbers(a, b) for a, b in pairs)
    return False


def _is_library_cell(scan: Scan) -> bool:
    return isinstance(scan.cell, StockCell) or bool(sealed_contents(scan.cell))


def _stock_weights(scan: Scan) -> StockWeights | None:
    """ONNX's own nodes have no projection, and cannot start afresh within a sequence."""
    if scan.resets is not None:
        return None
    cell = stock_twin(scan)
    if cell is None or len(cell.weights) > 4:
        return None
    weights: tuple[Any, ...] = cell.weights
    blank = np.zeros(len(weights[0]), np.float32)
    w_ih, w_hh, b_ih, b_hh = (blank if each is None else _array(each) for each in weights)
    kind = cell.mode.partition("_")[0]
    return StockWeights(kind, w_ih, w_hh, b_ih, b_hh, relu=cell.mode == "RNN_RELU")


def _array(tensor: Tensor) -> Weights:
    return np.ascontiguousarray(tensor.numpy(force=True), np.float32)


def guard_step(scan: Scan, cell: Equations | StepGraph, guarding: Guarding) -> None:
    """Equations, and a step on one row, were made at one batch size and hold no guard for it.

    This takes a step in the recording of the network, of which only the guards reach the file.
    """
    has_guards = isinstance(cell, StepGraph) and not cell.one_row
    if has_guards or _is_library_cell(scan):
        return
    guarding.in_fixed_step = True
    with intercept(run_loop):
        _OneStep(scan)(**_step_inputs(scan))
    guarding.in_fixed_step = False


def _step_inputs(scan: Scan) -> dict[str, Tensor]:
    inputs = {f"input{n}": each[0] for n, each in enumerate(sequences_of(scan))}
    inputs |= {f"state{n}": each for n, each in enumerate(scan.state)}
    return inputs | {f"context{n}": each for n, each in enumerate(scan.context)}


def _step_graph(scan: Scan, attempt: Attempt) -> StepGraph:
    """Torch's exporter knows ops that the compiler does not, and states of any shape."""
    step, inputs = _OneStep(scan), _step_inputs(scan)
    if one_row := attempt.one_row and not _counts_rows(scan):
        inputs = {name: each[:1] for name, each in inputs.items()}
    with _RefusingValues(type(scan.cell).__name__, attempt.unused):
        step(**inputs)
    outputs = [f"result{n}" for n in range(1 + len(scan.state))]
    axes = {name: {0: "batch"} for name in inputs}
    for n, each in enumerate(scan.context):  # such as the steps of an encoder's outputs
        axes[f"context{n}"] |= {axis: f"context{n}_{axis}" for axis in range(1, each.dim())}
    graph = torch_graph(step, inputs, outputs, axes, attempt.opset, Guarding(attempt.unused)).graph
    return StepGraph(graph, len(scan.context), one_row)


class _OneStep(nn.Module):
    def __init__(self, scan: Scan) -> None:
        super().__init__()
        self.layer, self.scan = scan.layer, scan

    def forward(self, **named: Tensor) -> tuple[Tensor, ...]:
        inputs, state, context = (
            tuple(each for name, each in named.items() if name.startswith(kind))
            for kind in ("input", "state", "context")
        )
        scan = replace(self.scan, context=context, caller=on_copies)
        if scan.resets is None:
            output, state = scan.step(inputs[0], state, *inputs[1:])
        else:
            output, state = step_with_resets(scan, inputs[:-1], state, inputs[-1][:, 0].bool())
        return output, *state


class _RefusingValues(TorchFunctionMode):
    """A recording would keep the branch that the probe took, and be wrong on other data."""

    def __init__(self, cell: str, unused: Collection[str]) -> None:
        super().__init__()
        self.cell, self.unused = cell, unused

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func.__name__ in READS_VALUES and not isinstance(args[0], nn.Parameter):
            caller = users_caller(sys._getframe(1))
            where = place_of(caller) if caller else func.__name__
            is_unused = func.__name__ in GIVE_VALUES and where in self.unused
            if not (is_unused or (caller and only_reports(caller, may_raise=True))):
                raise GatewiseError(
                    f"{self.cell} cannot be exported: Python reads or branches on a tensor's value "
                    f"({where}), and a file holds no Python. Use torch.where. An `assert` may stay "
                    "if it has a line of its own, changes nothing in place, and is not caught."
                )
        return func(*args, **(kwargs or {}))
