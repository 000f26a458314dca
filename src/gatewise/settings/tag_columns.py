"""Where a file of tagged sentences keeps its tokens and tags."""

from dataclasses import dataclass

from gatewise.settings.fields import Settings, Trait, setting


@dataclass(frozen=True, kw_only=True)
class TagColumns(Settings):
    """Where the tokens and tags are. Columns that have no names go by number."""

    token: str | None = setting(
        None,
        "The column of tokens; by default, token or word, or the first.",
        Trait.BASIC,
        Trait.FREE_ON_INIT_FROM,
        metavar="COL",
    )
    tag: str | None = setting(
        None,
        "The column of tags; by default, tag, label or upos, or the last.",
        Trait.BASIC,
        Trait.FREE_ON_INIT_FROM,
        Trait.CHANGES_SCORE,
        metavar="COL",
    )
    id: str | None = setting(
        None,
        "The column that tells sentences apart, if blank lines do not.",
        Trait.BASIC,
        Trait.FREE_ON_INIT_FROM,
        Trait.CHANGES_SCORE,
        metavar="COL",
    )
