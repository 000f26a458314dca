"""Settings of the tagger."""

from dataclasses import dataclass
from typing import ClassVar

from gatewise.settings.fields import Settings, setting
from gatewise.settings.model import ModelSettings
from gatewise.settings.reading import ReadSettings
from gatewise.settings.task import TaskSettings
from gatewise.settings.text import WordSettings


@dataclass(frozen=True, kw_only=True)
class TagColumns(Settings):
    """Where the tokens and tags are. Columns that have no names go by number."""

    token: str | None = setting(
        None, "The column of tokens; by default, token or word, or the first.", metavar="COL"
    )
    tag: str | None = setting(
        None, "The column of tags; by default, tag, label or upos, or the last.", metavar="COL"
    )
    id: str | None = setting(
        None, "The column that tells sentences apart, if blank lines do not.", metavar="COL"
    )


@dataclass(frozen=True, kw_only=True)
class TagModel(ModelSettings):
    bidirectional: bool = setting(True, "Read each sentence both ways.")
    valid_share: float = setting(
        0.05, "The share to validate on, without --valid.", at_least=0, below=1, adaptive=True
    )
    refit: bool = setting(True, "End with a short fit that includes that share.", adaptive=True)


@dataclass(frozen=True, kw_only=True)
class TagSettings(TaskSettings):
    """Give a tag to each word: its part of speech, say, or a BIO tag for names."""

    columns: TagColumns
    reading: ReadSettings
    words: WordSettings
    model: TagModel

    unused: ClassVar[tuple[str, ...]] = ("truncate", "time_format", "decimal")
    free: ClassVar[tuple[str, ...]] = (
        *TaskSettings.free,
        *("token", "tag", "id", "valid_share", "refit", "token_dropout"),
    )
