"""A score, an alarm and a cause for each step, learned from normal readings."""

from typing import TYPE_CHECKING

from gatewise.lazy import lazy_names
from gatewise.registry import Task
from gatewise.tasks.detect.settings import DetectSettings, FaultLabels

if TYPE_CHECKING:
    from gatewise.tasks.detect.training.estimator import Detector

TASK = Task(
    settings=DetectSettings,
    estimator=f"{__name__}.training.estimator:Detector",
    pipelines={"detect": f"{__name__}.pipeline:DetectPipeline"},
    options={"evaluate": FaultLabels},
)

__all__ = ["Detector"]
__getattr__ = lazy_names(__name__, Detector=TASK.estimator)
