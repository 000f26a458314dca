"""A value, or the remaining life, for each sequence or each step."""

from typing import TYPE_CHECKING

from gatewise.lazy import lazy_names
from gatewise.registry import Task
from gatewise.tasks.regress.settings import RegressSettings, TruthSettings

if TYPE_CHECKING:
    from gatewise.tasks.regress.training.estimator import Regressor

TASK = Task(
    settings=RegressSettings,
    estimator=f"{__name__}.training.estimator:Regressor",
    pipelines={"regress": f"{__name__}.pipeline:RegressPipeline"},
    options={"evaluate": TruthSettings, "export": TruthSettings},
)

__all__ = ["Regressor"]
__getattr__ = lazy_names(__name__, Regressor=TASK.estimator)
