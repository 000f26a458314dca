"""Lower a model's precision, and measure what that costs."""

import time
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import onnx
import pandas as pd
from numpy.typing import NDArray

from gatewise.backends.onnx.precision import is_large, is_matrix, lower, weights_by_layer
from gatewise.errors import GatewiseError
from gatewise.exporting.capture import Capture
from gatewise.exporting.metric_check import (
    MetricCheck,
    PrecisionLoss,
    refuse_unknown_layers,
    too_much_loss,
)
from gatewise.exporting.subject import Subject
from gatewise.interface.pipeline import Arrays
from gatewise.runtime.session import Session
from gatewise.settings.export import ExportSettings
from gatewise.wording import listed

SYNTHETIC_SHAPE = (16, 64)
MOST_ROWS, MOST_STEPS_SHOWN = 64, 8
TIMING_ROUNDS, TIMING_SECONDS = 30, 0.3
# A smaller gain is within the noise of a short timing.
FASTER = 1.1


@dataclass
class Quantised:
    """A model in lower precision, beside its float32 form.

    Attributes:
        summary: The metric, size and latency, before and after.
        by_layer: The output's error when that layer alone is lowered.
        by_step: The error of each recurrent layer's output along the sequence.
        loss: What the tolerance is held against.
    """

    model: onnx.ModelProto
    summary: pd.DataFrame
    by_layer: pd.DataFrame
    by_step: pd.DataFrame
    loss: float
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        style: dict[str, Any] = {"index": False, "float_format": "{:.2e}".format, "na_rep": "-"}
        return "\n\n".join(
            [
                self.summary.to_string(float_format="{:.5g}".format, col_space=10),
                "Mean error of the output, as a share of its size, with one layer lowered\n"
                + self.by_layer.to_string(**style),
                "The same for each recurrent layer's own output, by time step, with all lowered\n"
                + self.by_step.to_string(**style),
                "\n".join(self.notes),
            ]
        )


def quantise(
    captured: Capture, subject: Subject, settings: ExportSettings, check: MetricCheck | None
) -> Quantised:
    """Raises, naming the layer at fault, if the result loses more than the tolerance."""
    study, precision = _Study(captured, subject.outputs[0], settings), settings.precision
    model, computing = study.lowered(study.layers)
    session = Session(model.SerializeToString())
    rows, loss = _loss(study, session, subject, check)
    rows["size, KiB"] = study.plain.ByteSize() / 1024, model.ByteSize() / 1024
    for inputs in (study.inputs, session.take(study.inputs, [0])):
        rows[f"ms, batch of {session.batch_of(inputs)}"] = study.latencies(session, inputs)
    result = Quantised(
        model,
        pd.DataFrame.from_dict(rows, "index", columns=["float32", precision]),
        study.by_layer(computing),
        study.by_step(),
        loss.share,
    )
    result.notes = [*_notes(result.by_layer, precision), *loss.lines(settings.tolerance)]
    if not loss.share <= settings.tolerance:
        worst = result.by_layer.set_index("layer")["error"].idxmax()
        raise too_much_loss(settings, str(worst), str(result))
    return result


def _loss(
    study: "_Study", session: Session, subject: Subject, check: MetricCheck | None
) -> tuple[dict[str, tuple[float, float]], PrecisionLoss]:
    """The metric before and after, and the loss."""
    if check is None:
        study.inputs = subject.probe(*SYNTHETIC_SHAPE)
        return {}, PrecisionLoss(study.error(session))
    before, after = check.compare(study.watched, session)
    metric = before.headline
    return {metric: (before[metric], after[metric])}, check.loss(
        before, after, study.error(session)
    )


class _Study:
    """Variants of one model, all run on the same `inputs`."""

    def __init__(self, captured: Capture, output: str, settings: ExportSettings) -> None:
        self.captured, self.output, self.precision = captured, output, settings.precision
        self.tensorrt = settings.tensorrt
        self.plain = captured.model()
        self.reference = Session(self.plain.SerializeToString())
        self.weights = weights_by_layer(self.plain)
        self.inputs: Arrays = {}
        kept = settings.keep_float32
        refuse_unknown_layers([name for name in kept if name not in self.weights], self.weights)
        self.layers = [
            name
            for name, weights in self.weights.items()
            if name not in kept and any(map(is_matrix, weights.values()))
        ]
        if not self.layers:
            raise GatewiseError(f"No layer is left to write in {self.precision}.")

    def watched(self, inputs: Arrays) -> NDArray[Any]:
        """The float32 network, which keeps some rows of its first call for the other measures."""
        if not self.inputs:
            rows = np.linspace(0, self.reference.batch_of(inputs) - 1, MOST_ROWS).astype(int)
            self.inputs = self.reference.take(inputs, np.unique(rows))
        return self.reference(inputs)

    def lowered(
        self, layers: Collection[str], captured: Capture | None = None
    ) -> tuple[onnx.ModelProto, set[str]]:
        model = (captured or self.captured).model(as_scans=list(filter(self._needs_scan, layers)))
        return lower(model, self.precision, layers)

    def _needs_scan(self, layer: str) -> bool:
        if self.precision == "int8":
            # A stock node has no integer form, which a large layer gains by.
            return any(map(is_large, self.weights[layer].values()))
        # TensorRT masks a stock node's padding with a float32 zero, which does not fit float16.
        recurrences = self.captured.recurrences
        return self.tensorrt and any(r.has_lengths for r in recurrences if r.layer == layer)

    @cached_property
    def expected(self) -> NDArray[Any]:
        return self.reference.run(self.inputs)[self.output]

    def error(self, session: Session) -> float:
        return float(_mean_error(session.run(self.inputs)[self.output], self.expected))

    def latencies(self, session: Session, inputs: Arrays) -> tuple[float, float]:
        """The best milliseconds of float32 and of `session`, which take turns."""
        best, deadline = [np.inf, np.inf], time.perf_counter() + TIMING_SECONDS
        for done in range(TIMING_ROUNDS):
            for place, each in enumerate((self.reference, session)):
                start = time.perf_counter()
                each.run(inputs)
                best[place] = min(best[place], 1000 * (time.perf_counter() - start))
            if done >= 2 and time.perf_counter() > deadline:
                break
        return best[0], best[1]

    def by_layer(self, computing: set[str]) -> pd.DataFrame:
        rows = []
        for name, weights in sorted(self.weights.items()):
            row = {"layer": name, "weights": sum(each.size for each in weights.values())}
            if name not in self.layers:
                rows.append(row | {"stored": "float32", "error": np.nan, "speed": "-"})
                continue
            session, speed = Session(self.lowered([name])[0].SerializeToString()), "no faster"
            if name in computing:
                before, after = self.latencies(session, self.inputs)
                speed = f"{before / after:.1f}x" if before > FASTER * after else speed
            rows.append(
                row | {"stored": self.precision, "error": self.error(session), "speed": speed}
            )
        return pd.DataFrame(rows)

    def by_step(self) -> pd.DataFrame:
        opened, values = self.captured.opened()
        if not values:
            return pd.DataFrame()
        expected, found = (
            Session(model.SerializeToString()).run(self.inputs)
            for model in (opened.model(), self.lowered(self.layers, opened)[0])
        )
        columns = {}
        for layer, name in sorted(values.items()):
            # Padding is zero in both, and adds nothing to either sum.
            errors = _mean_error(found[name], expected[name], tuple(range(1, found[name].ndim)))
            columns[layer] = pd.Series(errors, 1 + np.arange(len(errors)))
        table = pd.DataFrame(columns).T
        steps = np.unique(np.geomspace(1, max(1, table.shape[1]), MOST_STEPS_SHOWN).round())
        shown = table.reindex(columns=steps.astype(int)).add_prefix("step ")
        return shown.rename_axis("layer").reset_index()


def _mean_error(found: NDArray[Any], expected: NDArray[Any], axis: Any = None) -> NDArray[Any]:
    error = np.abs(found - expected).sum(axis) / np.maximum(np.abs(expected).sum(axis), 1e-30)
    return np.where(np.isnan(error), np.inf, error)


def _notes(by_layer: pd.DataFrame, precision: str) -> list[str]:
    left = by_layer.loc[by_layer["stored"] == "float32", "layer"].tolist()
    slow = by_layer.loc[by_layer["speed"] == "no faster", "layer"].tolist()
    lowered = len(by_layer) - len(left)
    why = {
        "int8": "only a large matrix gains from integer arithmetic",
        "fp16": "a CPU widens float16 to compute, and the gain comes on a GPU",
    }
    notes = []
    if left:
        notes.append(f"Not quantised, as kept or as holding no matrix: {listed(left)}.")
    if slow:
        which = "Every layer is" if len(slow) == lowered else f"{listed(slow)}:"
        notes.append(f"{which} smaller in {precision} but no faster here: {why[precision]}.")
    return notes
