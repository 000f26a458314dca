"""A label for each sequence, each step or each text."""

from typing import TYPE_CHECKING

from gatewise.lazy import lazy_names
from gatewise.registry import Task
from gatewise.tasks.classify.settings import ClassifySettings

if TYPE_CHECKING:
    from gatewise.tasks.classify.training.estimator import Classifier

TASK = Task(
    settings=ClassifySettings,
    estimator=f"{__name__}.training.estimator:Classifier",
    pipelines={
        "classify-sensors": f"{__name__}.pipeline:SensorClassifyPipeline",
        "classify-text": f"{__name__}.text_pipeline:TextClassifyPipeline",
    },
)

__all__ = ["Classifier"]
__getattr__ = lazy_names(__name__, Classifier=TASK.estimator)
