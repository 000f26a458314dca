"""The tasks. All other code finds a task here, and never imports one."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any

from gatewise.errors import GatewiseError
from gatewise.settings import TaskSettings
from gatewise.settings.fields import Settings

# A model file picks a row of this table. It never names code to import.
TASKS = {
    "forecast": "gatewise.tasks.forecast:TASK",
    "classify": "gatewise.tasks.classify:TASK",
    "regress": "gatewise.tasks.regress:TASK",
    "detect": "gatewise.tasks.detect:TASK",
    "tag": "gatewise.tasks.tag:TASK",
    "generate": "gatewise.tasks.generate:TASK",
}


@dataclass(frozen=True, kw_only=True)
class Task:
    """What a task's folder holds. Code is named as "module:name", so that it loads only when used.

    Attributes:
        estimator: Its `Estimator`.
        pipelines: Its `Pipeline` classes, by the `name` that model files know them by.
        options: For a command that all tasks share, such as "predict", the flags that it adds.
        commands: The commands that only this task has.
    """

    settings: type[TaskSettings]
    estimator: str
    pipelines: Mapping[str, str]
    options: Mapping[str, type[Settings]] = field(default_factory=dict)
    commands: Mapping[str, str] = field(default_factory=dict)


def task_named(name: str) -> Task:
    if name not in TASKS:
        raise GatewiseError(f'there is no task "{name}". The tasks are {", ".join(TASKS)}.')
    return resolve_name(TASKS[name])


def all_tasks() -> dict[str, Task]:
    return {name: task_named(name) for name in TASKS}


def settings_of(task: str) -> type[TaskSettings]:
    return task_named(task).settings


def estimator_of(task: str) -> type[Any]:
    """The task's `Estimator` class, which loads torch."""
    return resolve_name(task_named(task).estimator)
