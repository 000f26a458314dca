"""How a file is read, and how its rows are laid on a time grid."""

from dataclasses import dataclass, fields
from typing import Literal

from gatewise.settings.fields import Settings, Trait, setting


@dataclass(frozen=True, kw_only=True)
class ReadSettings(Settings):
    """Each of these is found from the file itself when it is left unset."""

    encoding: str | None = setting(
        None, "The text encoding, such as gbk.", Trait.ONE_FILE, metavar="NAME"
    )
    missing: tuple[str, ...] = setting(
        (),
        "Values that stand for a gap, such as -999; or none, if such values are real.",
        metavar="VALUES",
    )
    time_format: str | None = setting(
        None,
        "How times are written: %d/%m/%Y, say, or epoch, excel, period or count.",
        Trait.ONE_FILE,
        metavar="FORMAT",
    )
    years: Literal["gregorian", "buddhist"] | None = setting(
        None, "The calendar of a year such as 2567.", Trait.ONE_FILE
    )
    decimal: Literal["point", "comma"] | None = setting(None, "The decimal mark.", Trait.ONE_FILE)
    separator: str | None = setting(
        None, "The character between cells, or tab, or space.", Trait.ONE_FILE, metavar="CHAR"
    )
    header: bool | None = setting(None, "Whether a row names the columns.")
    captions: bool | None = setting(
        None, "Whether captions, as in a survey, follow the header.", Trait.ONE_FILE
    )
    subtotals: bool | None = setting(
        None, "Whether rows that add up others are totals, to leave out.", Trait.ONE_FILE
    )
    sheet: str | None = setting(None, "The sheet of a workbook.", Trait.ONE_FILE, metavar="NAME")

    def remembered(self) -> "ReadSettings":
        """What holds for later files too. The rest only settles what they leave ambiguous."""
        kept = (f.name for f in fields(self) if Trait.ONE_FILE not in f.metadata["traits"])
        return ReadSettings(**{name: getattr(self, name) for name in kept})


@dataclass(frozen=True, kw_only=True)
class GridSettings(Settings):
    freq: str | None = setting(
        None,
        "Resample to this step: 15min, h, D, B (trading days), W, MS, QS or YS.",
        Trait.BASIC,
        Trait.CHANGES_SCORE,
        metavar="F",
    )
    timezone: str | None = setting(
        None, "The zone of the local clock, such as Europe/Berlin.", metavar="TZ"
    )
    aggregate: tuple[str, ...] = setting(
        (),
        "How --freq combines a column: mean (the default), sum, min, max, first or last.",
        metavar="COL=HOW",
    )
    duplicates: Literal["mean", "sum", "first", "last"] | None = setting(
        None, "How to merge rows that share a time."
    )
    absent: Literal["zero", "gap"] | None = setting(
        None,
        "What a step with no row is: zero, as in a log of sales, or a gap.",
        Trait.CHANGES_SCORE,
    )
    stamps: Literal["start", "end"] | None = setting(
        None,
        "Whether a time marks the start or the end of its reading's interval, for --freq.",
        Trait.CHANGES_SCORE,
    )
    min_coverage: float = setting(
        1.0,
        "The share of its readings that a --freq bin needs, or it is a gap.",
        above=0,
        at_most=1,
    )


@dataclass(frozen=True, kw_only=True)
class ColumnSettings(Settings):
    """The column options of every task, as `gatewise inspect` takes them."""

    time: tuple[str, ...] = setting(
        (), "The time column, or its parts; by default, the first that holds dates.", metavar="COLS"
    )
    id: tuple[str, ...] = setting((), "Columns that tell one series from another.", metavar="COLS")
    wide: bool = setting(False, "Each row is a series or, with --time, a day.")
    target: tuple[str, ...] = setting((), "The columns to predict.", metavar="COLS")
    known: tuple[str, ...] = setting((), "Inputs known for the forecast period.", metavar="COLS")
    past: tuple[str, ...] = setting((), "Inputs known only up to the origin.", metavar="COLS")
    inputs: tuple[str, ...] = setting((), "A classifier's or regressor's inputs.", metavar="COLS")
    events: tuple[str, ...] = setting((), "The cell's extra input.", metavar="COLS")
    exclude: tuple[str, ...] = setting((), "Columns to leave out.", metavar="COLS")
    label: str | None = setting(None, "The column of labels.", metavar="COL")
    text: str | None = setting(None, "The column of texts.", metavar="COL")
    format: Literal["table", "label-text"] = setting(
        "table", "With label-text, each line is a label and then a text."
    )
    token: str | None = setting(None, "A tagger's column of tokens.", metavar="COL")
    tag: str | None = setting(None, "A tagger's column of tags.", metavar="COL")
    downtime: str | None = setting(None, "The column that marks downtime.", metavar="COL")
    failed: str | None = setting(None, "The column that marks units that failed.", metavar="COL")
