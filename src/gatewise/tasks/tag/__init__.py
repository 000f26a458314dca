"""A tag for each word."""

from typing import TYPE_CHECKING

from gatewise.lazy import lazy_names
from gatewise.registry import Task
from gatewise.tasks.tag.settings import TagSettings

if TYPE_CHECKING:
    from gatewise.tasks.tag.training.estimator import Tagger

TASK = Task(
    settings=TagSettings,
    estimator=f"{__name__}.training.estimator:Tagger",
    pipelines={"tag": f"{__name__}.pipeline:TagPipeline"},
)

__all__ = ["Tagger"]
__getattr__ = lazy_names(__name__, Tagger=TASK.estimator)
