"""From a trained model to its file, and back."""

from copy import copy
from dataclasses import replace
from typing import Any

from gatewise.artifact import Artifact, blaming_file
from gatewise.cells import CELLS
from gatewise.data import FilePath, check_output
from gatewise.data.outputs import MODEL
from gatewise.errors import GatewiseError
from gatewise.estimator.layers import cell_name
from gatewise.estimator.model import CPU, TaskModel
from gatewise.estimator.placing import placed
from gatewise.estimator.report import Report
from gatewise.estimator.runner import TorchRunner
from gatewise.estimator.seen import SeenData
from gatewise.interface.pipeline import restore_pipeline, store_pipeline
from gatewise.registry import estimator_of
from gatewise.train import History
from gatewise.train.objective import device_of

PROBE_BATCH, PROBE_STEPS = 3, 24
UPDATES = "updates/"


def save(model: TaskModel[Any, Any], path: FilePath) -> None:
    check_output(path, kind=MODEL)
    probe = model.pipeline.probe(PROBE_BATCH, PROBE_STEPS)
    layers = model.settings.model
    # A kernel that was asked for here may not exist where the file is opened.
    backend = "eager" if layers.backend == "eager" else "auto"
    network = model.network
    if device_of(network) != CPU:
        portable = copy(model)
        portable.settings = replace(model.settings, model=replace(layers, backend=backend))
        network = portable.network_with(model.weights)
    baseline = {} if model.baseline is None else {"baseline": model.baseline}
    for_updates = {UPDATES + name: array for name, array in model.for_updates.items()}
    Artifact(
        task=model.task,
        settings={**model.settings.keywords(), "cell": cell_name(layers.cell), "backend": backend},
        pipeline=store_pipeline(model.pipeline),
        weights=model.weights,
        probe_inputs=probe,
        probe_output=TorchRunner(network)(probe),
        history=[stage.state() for stage in model.history],
        report=model.report.to_dict(tables=False) if model.report else None,
        scoring=model.seen.arrays() | baseline | for_updates,
    ).write(path)


def load(path: FilePath, cell: str | type | None = None, device: str = "cpu") -> Any:
    """Open a model file as the `Forecaster`, `Classifier` or other estimator that saved it.

    Args:
        cell: Your own cell, as a class or "FILE.py:CLASS", if the model was trained with one.
        device: "cpu", "cuda" or "auto".
    """
    artifact = Artifact.read(path)
    estimator = estimator_of(artifact.task)
    with blaming_file(path):
        model: TaskModel[Any, Any] = estimator(**artifact.settings)
        pipeline = restore_pipeline(artifact.pipeline)
        model.history = [History.from_state(stage) for stage in artifact.history]
        model.report = Report.from_dict(artifact.report) if artifact.report else None
        model.seen = SeenData.from_arrays(artifact.scoring)
        model.baseline = artifact.scoring.get("baseline")
        model.for_updates = {
            name.removeprefix(UPDATES): array
            for name, array in artifact.scoring.items()
            if name.startswith(UPDATES)
        }
    trained_with = model.settings.model.cell
    if cell is None and trained_with not in CELLS:
        raise GatewiseError(
            f"{path} was trained with a cell of its own, {trained_with}, and a model file "
            "holds no code. Name the cell again: --cell FILE.py:CLASS."
        )
    model.set_params(cell=cell or trained_with)
    model.pipeline = pipeline
    model.pipeline_as_saved = artifact.pipeline
    model.network = model.network_with(artifact.weights)
    if not TorchRunner(model.network).reproduces(artifact.probe_inputs, artifact.probe_output):
        raise GatewiseError(
            f"{path} does not give the output that it gave when it was saved, so its cell has "
            f"changed. Use {trained_with} as it was then, or train again."
        )
    placed(model.network, device, model.settings, pipeline)
    return model
