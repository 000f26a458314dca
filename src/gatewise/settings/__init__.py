"""What a user can choose. Each setting has one name: as a keyword, a flag and a TOML key."""

from gatewise.settings.config import read_config, to_toml
from gatewise.settings.model import ModelSettings
from gatewise.settings.task import TaskSettings
from gatewise.settings.training import RunSettings, TrainSettings

__all__ = [
    "ModelSettings",
    "RunSettings",
    "TaskSettings",
    "TrainSettings",
    "read_config",
    "to_toml",
]
