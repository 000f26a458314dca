"""A language model that continues a text."""

from typing import TYPE_CHECKING

from gatewise.lazy import lazy_names
from gatewise.registry import Task
from gatewise.tasks.generate.settings import GenerateSettings

if TYPE_CHECKING:
    from gatewise.tasks.generate.training.estimator import Generator

TASK = Task(
    settings=GenerateSettings,
    estimator=f"{__name__}.training.estimator:Generator",
    pipelines={"generate": f"{__name__}.pipeline:GeneratePipeline"},
    commands={"sample": f"{__name__}.commands:sample"},
)

__all__ = ["Generator"]
__getattr__ = lazy_names(__name__, Generator=TASK.estimator)
