"""Settings that the text tasks share."""

from dataclasses import dataclass
from typing import Any, Literal

from gatewise.settings.fields import Settings, setting

WIDEST_EMBEDDING = 4096
LARGEST_VOCABULARY = 2_000_000
LONGEST_TEXT = 100_000


def embedding_setting() -> Any:
    return setting(
        64, "The width of a token's embedding.", at_least=1, at_most=WIDEST_EMBEDDING, adaptive=True
    )


def vocabulary_setting(default: int) -> Any:
    return setting(
        default, "Know at most this many tokens.", at_least=1, at_most=LARGEST_VOCABULARY
    )


def min_count_setting() -> Any:
    return setting(
        1, "Treat a token seen fewer times than this as unknown.", at_least=1, adaptive=True
    )


@dataclass(frozen=True, kw_only=True)
class WordSettings(Settings):
    """How words become vectors."""

    embedding: int = embedding_setting()
    embedding_norm: bool = setting(False, "Apply layer norm after the embedding.", adaptive=True)
    vocabulary: int = vocabulary_setting(30_000)
    min_count: int = min_count_setting()
    token_dropout: float = setting(
        0.2,
        "While training, hide this share of the words, and of their parts.",
        at_least=0,
        below=1,
        adaptive=True,
    )


@dataclass(frozen=True, kw_only=True)
class TextSettings(WordSettings):
    """The texts of a classifier."""

    text: str | None = setting(None, "The column of texts.", metavar="COL")
    format: Literal["table", "label-text"] = setting(
        "table", "With label-text, each line is a label, a space or a tab, and a text."
    )
    max_length: int = setting(
        1000, "Read this many tokens of each text.", at_least=1, at_most=LONGEST_TEXT
    )
    vectors: str | None = setting(
        None,
        "Pretrained vectors: a GloVe, word2vec or fastText text file, or a Hugging Face model.",
        metavar="FILE|MODEL",
    )
    tune_vectors: bool = setting(False, "Train the pretrained vectors too, or keep them frozen.")
