"""The steps of an export to ONNX."""

import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from gatewise.backends.onnx.builder import walk_nodes
from gatewise.backends.onnx.cells import GATE_ORDER, StepGraph
from gatewise.data import check_output, replacing
from gatewise.errors import GatewiseError
from gatewise.estimator.base import Estimator
from gatewise.exporting import check as checks
from gatewise.exporting.capture import Capture, capture
from gatewise.exporting.guards import NUMBER
from gatewise.exporting.metric_check import MetricCheck
from gatewise.exporting.plain_python import hiding_the_recording
from gatewise.exporting.quantising import Quantised, quantise
from gatewise.exporting.subject import Subject
from gatewise.exporting.tensorrt import build_engine, engine_path
from gatewise.nn import Recurrent
from gatewise.runtime.model import with_checksum
from gatewise.runtime.session import Session
from gatewise.scan.python_state import PythonState, is_users
from gatewise.settings.export import ExportSettings

# Torch's exporter, and the patches around it, hold for the whole process.
_ONE_AT_A_TIME = threading.RLock()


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

    def __repr__(self) -> str:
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


def _faithful_capture(subject: Subject) -> tuple[Capture, onnx.ModelProto, Session, float]:
    """A path that code keeps for recordings is never taken: nothing proves that the two agree."""
    with hiding_the_recording() as askers:
        try:
            return _checked_capture(subject)
        except Exception as error:  # the ordinary path may not expect its sizes to be tensors
            if not askers:
                raise
            places = "; ".join(sorted(askers))
            reason = error if isinstance(error, GatewiseError) else f"Recording raised {error!r}"
            raise GatewiseError(
                f"{str(reason).rstrip('.')}. The code asks if it is recorded ({places}), and "
                "export takes the ordinary path, since one kept for export could differ at a size "
                "that is not checked. If the path for export is right, make it the only one, as "
                "with `n**0.5` for `math.sqrt(n)` or `(n + 63) // 64` for `math.ceil(n / 64)`. A "
                "check is skipped if `if not torch.jit.is_tracing():` holds only `assert`, "
                "`raise` or messages, changes nothing in place, has no error caught, and Python "
                "can read its source."
            ) from error


def _checked_capture(
    subject: Subject, one_row: bool = False
) -> tuple[Capture, onnx.ModelProto, Session, float]:
    """Torch's exporter may freeze a cell's batch size, as at `len(x)`.

    The second try therefore takes the compiler's graph, or else records the step on one row.
    """
    captured = capture(subject, one_row)
    model, before = captured.model(), PythonState(subject.network, copies_tensors=False)
    try:
        session = Session(model.SerializeToString())
        return captured, model, session, checks.check(subject, session.run, "ONNX Runtime")
    except GatewiseError as error:
        if one_row or not any(isinstance(each.cell, StepGraph) for each in captured.recurrences):
            raise GatewiseError(" ".join([str(error), *_suspects(model, before)])) from None
        return _checked_capture(subject, one_row=True)


def _suspects(model: onnx.ModelProto, before: PythonState) -> Iterator[str]:
    """What is known of the code that may explain a failed check."""
    # A layer's own attributes only save it work.
    if kept := [f"`{name}`" for name in before.changes() if not hasattr(Recurrent, name)]:
        yield (
            f"The code changes {', '.join(dict.fromkeys(kept))} as it runs, and a file keeps "
            "nothing between calls. Make that an argument or, if it is a cache that only grows, "
            "fill it first by one call at the greatest length."
        )
    names = (node.name.partition(NUMBER)[2] for node in walk_nodes(model.graph.node))
    if places := "".join(dict.fromkeys(names)):
        yield f"Python takes a size or a value as a fixed number{places}."


def export_onnx(
    subject: Subject,
    estimator: Estimator[Any, Any] | None,
    file: Path,
    options: ExportSettings,
    metric_check: MetricCheck | None,
) -> Exported:
    """The pipeline of `estimator`, if there is one, goes into the file."""
    if options.tensorrt:
        check_output(engine_path(file))
    with _ONE_AT_A_TIME:
        captured, graph, session, error = _faithful_capture(subject)
    if estimator is None or any(is_users(each.__module__) for each in subject.network.modules()):
        checks.check_far(subject, session.run)
    quantised = None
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
