"""Settings of the text generator."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from gatewise.settings.fields import Settings, Trait, setting
from gatewise.settings.model import ModelSettings
from gatewise.settings.reading import ReadSettings
from gatewise.settings.task import TaskSettings
from gatewise.tasks.shared.text.settings import (
    embedding_setting,
    min_count_setting,
    vocabulary_setting,
)

LONGEST_SAMPLE = 1_000_000


@dataclass(frozen=True, kw_only=True)
class GenerateData(Settings):
    """The text to learn from."""

    unit: Literal["character", "word"] = setting(
        "character", "What one step reads and writes.", Trait.BASIC, Trait.CHANGES_SCORE
    )
    text: str | None = setting(
        None,
        "The column of texts, if DATA is a table.",
        Trait.BASIC,
        Trait.FREE_ON_INIT_FROM,
        metavar="COL",
    )
    vocabulary: int = vocabulary_setting(10_000, Trait.CHANGES_SCORE)
    min_count: int = min_count_setting(Trait.ADAPTIVE, Trait.CHANGES_SCORE)
    valid_share: float = setting(
        0.03,
        "The share of the text to validate on, without --valid.",
        Trait.FREE_ON_INIT_FROM,
        Trait.CHANGES_SCORE,
        at_least=0,
        at_most=0.5,
    )


@dataclass(frozen=True, kw_only=True)
class GenerateModel(ModelSettings):
    embedding: int = embedding_setting()


@dataclass(frozen=True, kw_only=True)
class GenerateSettings(TaskSettings):
    """Learn to continue a text, by character or by word."""

    data: GenerateData
    reading: ReadSettings
    model: GenerateModel

    unused: ClassVar[tuple[str, ...]] = (
        "curriculum",
        "time_format",
        "years",
        "decimal",
        "subtotals",
    )
    example: ClassVar[str] = "plays.txt --unit word"


@dataclass(frozen=True, kw_only=True)
class SampleSettings(Settings):
    """How a generator draws text."""

    prompt: str = setting("", "The text to continue.")
    length: int = setting(
        500, "Characters to write, or words and marks.", at_least=0, at_most=LONGEST_SAMPLE
    )
    temperature: float = setting(
        0.8, "Higher is more varied; 0 always takes the likeliest token.", at_least=0
    )
    top_k: int | None = setting(None, "Draw among the N likeliest tokens only.", at_least=1)
    seed: int | None = setting(None, "The same seed gives the same text.", at_least=0)
