"""Train one model, and measure its scores and its costs."""

import time
from collections import deque
from dataclasses import dataclass
from statistics import median
from timeit import repeat
from typing import Any

from gatewise.errors import GatewiseError
from gatewise.estimator.base import Estimator
from gatewise.estimator.report import Report
from gatewise.notes import warn
from gatewise.stored import Stored
from gatewise.studies.baselines import build_estimator
from gatewise.train import Callback, Run

EXAMPLES_TIMED, TIMINGS = 9, 3


@dataclass(frozen=True)
class Measurement(Stored):
    """One trained model. A score that is not defined is None.

    Attributes:
        metrics, baselines: Those of its report on validation data.
        signs: As `signs_of` gives them.
        seconds: Spent in the training loop, validation included.
        latency: Seconds for the network to answer one example.
        peak_memory: Bytes, of the whole process, if it had one to itself.
    """

    title: str
    metrics: dict[str, float | None]
    baselines: dict[str, dict[str, float | None]]
    signs: dict[str, int]
    parameters: int
    steps: int
    seconds: float
    latency: float
    peak_memory: int | None = None


def measure(task: str, data: Any, y: Any, settings: dict[str, Any]) -> Measurement:
    meter = _Meter()
    estimator = build_estimator(task, settings).fit(data, y, callbacks=[meter])
    if (validation := report_of(estimator)).in_doubt:
        warn(str(validation.verdict))
    report = validation.to_dict(tables=False)
    return Measurement(
        report["title"],
        report["metrics"] | {"valid_loss": estimator.history[0].best_loss},
        report["baselines"],
        signs_of(estimator),
        parameters=sum(weight.numel() for weight in estimator.network.parameters()),
        steps=sum(stage.steps for stage in estimator.history),
        seconds=meter.seconds,
        latency=meter.latency(estimator),
    )


def report_of(estimator: Estimator[Any, Any]) -> Report:
    if estimator.report is None:
        raise GatewiseError(
            "nothing is held out for validation, so there is no score to judge by. Pass --valid "
            "FILE, or raise --valid-share."
        )
    return estimator.report


def signs_of(estimator: Estimator[Any, Any]) -> dict[str, int]:
    """`Report.signs`, and that of the validation loss, by which a study may rank too."""
    return report_of(estimator).signs | {"valid_loss": 1}


class _Meter(Callback):
    """Times training, and keeps a few real examples to time the trained network on."""

    def __init__(self) -> None:
        self.seconds = self.started = 0.0
        self.examples: deque[dict[str, Any]] = deque(maxlen=EXAMPLES_TIMED)

    def on_start(self, run: Run) -> None:
        self.started = time.perf_counter()

    def on_step(self, run: Run) -> None:
        self.examples.append({name: x[:1].clone() for name, x in run.batch.inputs.items()})

    def on_end(self, run: Run) -> None:
        self.seconds += time.perf_counter() - self.started

    def latency(self, estimator: Estimator[Any, Any]) -> float:
        network = estimator.runner

        def fastest(example: dict[str, Any]) -> float:
            return min(repeat(lambda: network(example), number=1, repeat=TIMINGS))

        return median(fastest(estimator.example_like(each)) for each in self.examples)
