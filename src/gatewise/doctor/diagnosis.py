"""The result of a diagnosis."""

import math
import os
from dataclasses import asdict
from typing import Any

import numpy as np

from gatewise.doctor.case import Case
from gatewise.doctor.findings import Finding
from gatewise.doctor.report import charts, figures, heat, page
from gatewise.doctor.rules import findings_of
from gatewise.doctor.weights import measure_weights, norms_by_layer, spectra
from gatewise.doctor.wording import plain_name
from gatewise.wording import counted

MOST_ROWS_SHOWN = 40


class Diagnosis:
    """Print it, show it in a notebook, or `save` it. It holds on to no part of the model.

    Attributes:
        findings: The root cause first. A symptom follows its cause, and names it in `cause`.
        layers: `LayerStats` for each recurrent layer and direction, in the order that they ran.
            A loop over plain layers has one, without gates.
        inputs: `InputStats` for each numeric input column.
        weights, spectra: `WeightStats` for each parameter; a `Spectrum` for each recurrent block.
        gradient_norms: By layer, recurrent or not.
    """

    def __init__(self, case: Case) -> None:
        self.findings = findings_of(case)
        self.layers, self.inputs = case.layers, case.inputs
        self.weights = measure_weights(case.exam)
        one_each = {(t.scan.layer, t.scan.suffix): t for t in reversed(case.exam.tracks)}
        self.spectra = [each for track in reversed(one_each.values()) for each in spectra(track)]
        self.gradient_norms = norms_by_layer({w.name: w.gradient_norm for w in self.weights})
        self._context, self._panels = case.context, heat.heat_maps(case)
        self._rows, self._samples = case.series.values.shape[1:3]
        self._loss_at_each_step = case.exam.loss is not None and case.per_step

    @property
    def problems(self) -> list[Finding]:
        """The errors and warnings."""
        return [finding for finding in self.findings if finding.severity != "info"]

    @property
    def verdict(self) -> str:
        if not self.problems:
            return "No problems found"
        return f"{counted(len(self.problems), 'problem')} found"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report: one HTML file that needs no network."""
        page.save(self.html(), path)

    def html(self) -> str:
        context, shown = self._context, self.layers[: heat.MOST_LAYERS]
        picture = context.task.picture if context.task else {}
        return page.render(
            "report.html",
            diagnosis=self,
            title=context.title,
            task=context.task,
            rows=self._rows,
            samples=self._samples,
            layers=shown,
            main=max(shown, key=lambda layer: layer.steps),
            panels=self._panels,
            ramp=heat.RAMP,
            memory=figures.memory(shown, self._loss_at_each_step),
            training=figures.training(context.history, plain_name if context.task else str),
            results=figures.results(picture),
            scores=picture.get("scores"),
            confusion=picture.get("confusion"),
            inputs=sorted(self.inputs, key=lambda each: -(each.influence or 0)),
            histogram=charts.histogram,
            most_rows=MOST_ROWS_SHOWN,
        )

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON, without the arrays. A value that is not finite is None."""
        task = self._context.task
        return as_json(
            {
                "findings": [asdict(each) | {"fix": each.fix} for each in self.findings],
                "score": asdict(task.score) if task and task.score else None,
                "layers": [
                    {"name": each.name, "units": each.units, "steps": each.steps, **each.summary()}
                    for each in self.layers
                ],
                "inputs": [asdict(each) for each in self.inputs],
                "weights": [asdict(each) for each in self.weights],
                "spectra": [asdict(each) for each in self.spectra],
                "gradient_norms": self.gradient_norms,
            }
        )

    def __repr__(self) -> str:
        reaches = [
            f"{layer.name} reaches back {min(layer.reach, layer.steps):,} of "
            f"{counted(layer.steps, 'step')}."
            for layer in self.layers[: heat.MOST_LAYERS]
            if layer.reach
        ]
        if reaches and self._samples > 1:
            reaches.append(f"Each step of the first layer reads {self._samples:,} of the data's.")
        return "\n".join([f"{self.verdict}.", *map(str, self.findings), *reaches])

    def _repr_html_(self) -> str:
        return page.inline(self.html())


def as_json(value: Any) -> Any:
    if isinstance(value, dict):
        kept = {key: each for key, each in value.items() if not isinstance(each, np.ndarray)}
        return {key: as_json(each) for key, each in kept.items()}
    if isinstance(value, list | tuple):
        return [as_json(each) for each in value]
    if isinstance(value, float | np.floating):
        return float(f"{value:.6g}") if math.isfinite(value) else None
    return value
