"""What a user can choose. Each setting has one name: as a keyword, a flag and a TOML key."""

from pkgutil import resolve_name

from gatewise.settings.config import read_config, to_toml
from gatewise.settings.model import ModelSettings
from gatewise.settings.task import TaskSettings
from gatewise.settings.training import RunSettings, TrainSettings

__all__ = [
    "TASKS",
    "ModelSettings",
    "RunSettings",
    "TaskSettings",
    "TrainSettings",
    "read_config",
    "settings_of",
    "to_toml",
]

TASKS = {
    "forecast": "gatewise.settings.forecast:ForecastSettings",
    "classify": "gatewise.settings.classify:ClassifySettings",
    "regress": "gatewise.settings.regress:RegressSettings",
    "tag": "gatewise.settings.tag:TagSettings",
    "generate": "gatewise.settings.generate:GenerateSettings",
}


def settings_of(task: str) -> type[TaskSettings]:
    return resolve_name(TASKS[task])
