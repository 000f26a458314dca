"""The smallest whole task: at each row of a table, predict one column from another's past."""

from gatewise.registry import Task
from toy_task.settings import ToySettings

TASK = Task(
    settings=ToySettings,
    estimator=f"{__name__}.training:Toy",
    pipelines={"toy": f"{__name__}.pipeline:ToyPipeline"},
)
