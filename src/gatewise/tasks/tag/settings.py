"""Settings of the tagger."""

from dataclasses import dataclass
from typing import ClassVar

from gatewise.settings.fields import Trait, setting
from gatewise.settings.model import ModelSettings
from gatewise.settings.reading import ReadSettings
from gatewise.settings.tag_columns import TagColumns
from gatewise.settings.task import TaskSettings
from gatewise.tasks.shared.text.settings import WordSettings


@dataclass(frozen=True, kw_only=True)
class TagModel(ModelSettings):
    bidirectional: bool = setting(True, "Read each sentence both ways.")
    valid_share: float = setting(
        0.05,
        "The share to validate on, without --valid.",
        Trait.ADAPTIVE,
        Trait.FREE_ON_INIT_FROM,
        Trait.CHANGES_SCORE,
        at_least=0,
        below=1,
    )
    refit: bool = setting(
        True,
        "End with a short fit that includes that share.",
        Trait.ADAPTIVE,
        Trait.FREE_ON_INIT_FROM,
        Trait.AFTER_SCORING,
    )


@dataclass(frozen=True, kw_only=True)
class TagSettings(TaskSettings):
    """Give a tag to each word: its part of speech, say, or a BIO tag for names."""

    columns: TagColumns
    reading: ReadSettings
    words: WordSettings
    model: TagModel

    unused: ClassVar[tuple[str, ...]] = ("truncate", "time_format", "years", "decimal", "subtotals")
    example: ClassVar[str] = "sentences.conllu"
