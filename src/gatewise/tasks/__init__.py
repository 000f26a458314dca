"""Forecast, classify, regress, tag and generate. Each task owns its network, loss and metrics."""

import os
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from gatewise.artifact import Artifact
from gatewise.errors import GatewiseError

if TYPE_CHECKING:
    from gatewise.tasks.estimator import Estimator

# A model file picks a row of this table. It never names code to import.
ESTIMATORS = {
    "forecast": "gatewise.tasks.forecast:Forecaster",
    "classify": "gatewise.tasks.classify:Classifier",
    "regress": "gatewise.tasks.regress:Regressor",
    "tag": "gatewise.tasks.tag:Tagger",
    "generate": "gatewise.tasks.generate:Generator",
}


def estimator_of(task: str) -> "type[Estimator[Any, Any]]":
    if task not in ESTIMATORS:
        raise GatewiseError(f'there is no task "{task}". The tasks are {", ".join(ESTIMATORS)}.')
    return resolve_name(ESTIMATORS[task])


def load(path: str | os.PathLike[str], cell: str | type | None = None, device: str = "cpu") -> Any:
    """Open a model file as the `Forecaster`, `Classifier` or other estimator that saved it.

    Args:
        cell: Your own cell, as a class or "FILE.py:CLASS", if the model was trained with one.
        device: "cpu", "cuda" or "auto".
    """
    artifact = Artifact.read(path)
    return estimator_of(artifact.task).from_artifact(artifact, path, cell, device)
