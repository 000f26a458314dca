"""Settings that the text tasks share."""

from dataclasses import dataclass
from typing import Any, Literal

from gatewise.settings.fields import Settings, Trait, setting

WIDEST_EMBEDDING = 4096
LARGEST_VOCABULARY = 2_000_000
LONGEST_TEXT = 100_000


def embedding_setting() -> Any:
    return setting(
        64,
        "The width of a token's embedding.",
        Trait.ADAPTIVE,
        at_least=1,
        at_most=WIDEST_EMBEDDING,
    )


def vocabulary_setting(default: int, *traits: Trait) -> Any:
    return setting(
        default, "Know at most this many tokens.", *traits, at_least=1, at_most=LARGEST_VOCABULARY
    )


def min_count_setting(*traits: Trait) -> Any:
    return setting(1, "Treat a token seen fewer times than this as unknown.", *traits, at_least=1)


@dataclass(frozen=True, kw_only=True)
class WordSettings(Settings):
    """How words become vectors."""

    embedding: int = embedding_setting()
    embedding_norm: bool = setting(False, "Apply layer norm after the embedding.")
    vocabulary: int = vocabulary_setting(30_000)
    min_count: int = min_count_setting()
    token_dropout: float = setting(
        0.2,
        "While training, hide this share of the words, and of their parts.",
        Trait.ADAPTIVE,
        Trait.FREE_ON_INIT_FROM,
        at_least=0,
        below=1,
    )


@dataclass(frozen=True, kw_only=True)
class TextSettings(WordSettings):
    """The texts of a classifier."""

    text: str | None = setting(None, "The column of texts.", Trait.BASIC, metavar="COL")
    format: Literal["table", "label-text"] = setting(
        "table", "With label-text, each line is a label, a space or a tab, and a text.", Trait.BASIC
    )
    max_length: int = setting(
        1000, "Read this many tokens of each text.", at_least=1, at_most=LONGEST_TEXT
    )
    blend: bool = setting(
        False,
        "Blend the network with a linear model on word counts, as validation data favours.",
        Trait.ADAPTIVE,
        Trait.FREE_ON_INIT_FROM,
        Trait.AFTER_SCORING,
    )
    vectors: str | None = setting(
        None,
        "Pretrained vectors: a GloVe, word2vec or fastText text file, or a Hugging Face model.",
        Trait.NAMES_FILE,
        metavar="FILE|MODEL",
    )
    tune_vectors: bool = setting(
        False, "Train the pretrained vectors too, or keep them frozen.", Trait.FREE_ON_INIT_FROM
    )
