"""`gatewise.export`."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from torch import nn

from gatewise.backends.onnx.cells import GATE_ORDER
from gatewise.data import check_output, replacing
from gatewise.errors import GatewiseError
from gatewise.estimator.base import Estimator
from gatewise.exporting import check as checks
from gatewise.exporting import subject as subjects
from gatewise.exporting.capture import capture
from gatewise.exporting.metric_check import MetricCheck
from gatewise.exporting.quantising import Quantised, quantise
from gatewise.exporting.tensorrt import build_engine, engine_path
from gatewise.runtime.model import with_checksum
from gatewise.runtime.session import Session
from gatewise.settings.export import ExportSettings


@dataclass
class Exported:
    """What was written, and how it checked out. Print it for a summary.

    Attributes:
        recurrences: How many LSTM, GRU, RNN and Scan nodes the file has.
        error: Of the float32 graph against the original, as a share of the output's scale.
        quantised: With a lower precision, its tables: `summary`, `by_layer` and `by_step`.
        engine_error: As `error`, for a TensorRT engine.
    """

    path: Path
    size: int
    recurrences: dict[str, int]
    error: float
    quantised: Quantised | None = None
    engine_error: float | None = None

    def __str__(self) -> str:
        nodes = ", ".join(f"{count} {kind}" for kind, count in self.recurrences.items())
        lines = [
            *([f"{self.quantised}\n"] if self.quantised else []),
            f"Wrote {self.path}: {self.size / 1024:,.0f} KiB; recurrent nodes: {nodes or 'none'}.",
            f"In float32, ONNX Runtime is within {self.error:.0e} of the original, at "
            f"{len(checks.SHAPES)} other batch sizes and lengths.",
        ]
        if self.engine_error is not None:
            engine = engine_path(self.path)
            lines.append(
                f"Wrote {engine}, which is within {self.engine_error:.0e} of the original."
            )
        return "\n".join(lines)


def export(
    model: Estimator[Any, Any] | nn.Module,
    path: str | os.PathLike[str],
    *,
    check: Any = None,
    check_options: Mapping[str, Any] | None = None,
    input_size: int | Sequence[int] | None = None,
    extra_sizes: Sequence[int] = (),
    lengths: bool = False,
    resets: bool = False,
    probe: subjects.Probe | None = None,
    **settings: Any,
) -> Exported:
    """Write an ONNX file with dynamic batch and length, unless it differs from the original.

    Args:
        model: A trained model, whose pipeline goes into the file; a recurrent layer, whose state
            becomes `state0`, `state1`... in and `new_state0`... out; or any module, with `probe`.
        check: A model's data, on which a lower precision is judged by the task's metric.
        check_options: What the model's `evaluate` needs beside that, such as `truth` or `y`.
        input_size: A layer's input width, if its cell has no attribute of that name.
        extra_sizes: The widths of a layer's extra inputs, which become `extra0`...
        lengths: Give a layer the input `lengths`.
        resets: Give a layer the input `resets`. A cell that makes its own start always has it.
        probe: For a module of your own, `probe(batch, steps)` gives its arguments by name.
        settings: The flags of `gatewise export`, such as `precision="int8"`.

    Example:
        >>> export(gatewise.nn.LSTM(16, 64), "lstm.onnx", lengths=True)  # doctest: +SKIP
    """
    options, file = ExportSettings(**settings), Path(path).expanduser()
    estimator = model if isinstance(model, Estimator) else None
    if file.suffix.lower() != ".onnx":
        raise GatewiseError(f"{path}: the name of an exported file ends in .onnx.")
    for output in (file, *[engine_path(file)] * options.tensorrt):
        check_output(output, [check])
    metric_check = None
    if check is not None:
        if estimator is None or options.precision == "fp32":
            raise GatewiseError("--check judges --precision fp16 or int8, on a trained model.")
        metric_check = MetricCheck(estimator, check, dict(check_options or {}))
    if isinstance(model, Estimator):
        subject = subjects.of_model(model)
    elif probe:
        subject = subjects.of_module(model, probe)
    else:
        subject = subjects.of_layer(model, input_size, extra_sizes, lengths, resets)
    captured = capture(subject)
    graph, quantised = captured.model(), None
    error = checks.check(subject, Session(graph.SerializeToString()).run, "ONNX Runtime")
    if options.precision != "fp32":
        quantised = quantise(captured, subject, options, metric_check)
        graph = quantised.model
        # Its error has been judged. At other shapes it need only run, and give sane numbers.
        checks.check(subject, Session(graph.SerializeToString()).run, "ONNX Runtime", tolerance=1)
    if estimator:
        onnx.helper.set_model_props(graph, estimator.deployed().metadata(options.precision))
    onnx.checker.check_model(graph)
    with replacing(file) as temporary:
        temporary.write_bytes(with_checksum(graph.SerializeToString()))
    kinds = [node.op_type for node in graph.graph.node if node.op_type in (*GATE_ORDER, "Scan")]
    exported = Exported(file, graph.ByteSize(), dict(Counter(kinds)), error, quantised)
    if options.tensorrt:
        exported.engine_error = build_engine(graph, file, subject, options)
    return exported
