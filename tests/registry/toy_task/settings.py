from dataclasses import dataclass

from gatewise.settings import TaskSettings
from gatewise.settings.fields import Settings, Trait, setting


@dataclass(frozen=True, kw_only=True)
class ToyColumns(Settings):
    signal: str = setting("x", "The column to read.", Trait.BASIC)
    answer: str = setting("y", "The column to predict.", Trait.BASIC, Trait.CHANGES_SCORE)


@dataclass(frozen=True, kw_only=True)
class ToySettings(TaskSettings):
    """Predict one column from the past of another."""

    columns: ToyColumns
