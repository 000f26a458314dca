"""Score a model on data through another network than its own."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from gatewise.pipelines.base import Network
from gatewise.tasks.estimator import Estimator
from gatewise.tasks.regress.life import life_left
from gatewise.tasks.report import Report


@dataclass(frozen=True)
class Judge:
    """`options` are those of the model's `evaluate`."""

    model: Estimator[Any, Any]
    data: Any
    options: dict[str, Any]

    @property
    def assumes_failure(self) -> bool:
        """With no true remaining life, each record is taken to end in failure, as in training."""
        answered = {"truth", "y"} & self.options.keys()
        return bool(getattr(self.model.pipeline, "cap", None)) and not answered

    def compare(self, before: Network, after: Network) -> tuple[Report, Report]:
        options = dict(self.options)
        # Both networks are flattered alike, so a forecaster may be scored on rows that it has seen.
        if self.model.task == "forecast":
            options["include_seen"] = True
        if self.assumes_failure:
            pipeline = self.model.pipeline
            runs = pipeline.columns.read(self.data, **options)
            left = life_left(runs, pipeline.cap, None).to_numpy()
            options["y"] = np.split(left, runs.offsets[1:-1])
        first = self.model.with_runner(before).evaluate(self.data, **options)
        with _silenced():  # it would say the same again
            return first, self.model.with_runner(after).evaluate(self.data, **options)


@contextmanager
def _silenced() -> Iterator[None]:
    log = logging.getLogger("gatewise")
    was_disabled, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = was_disabled
