"""Settings that classification and regression share."""

from dataclasses import dataclass
from typing import Literal

from gatewise.errors import GatewiseError
from gatewise.settings.fields import Settings, Trait, setting
from gatewise.settings.model import ModelSettings
from gatewise.settings.reading import ReadSettings
from gatewise.settings.task import TaskSettings
from gatewise.tasks.shared.settings import PreparationSettings

LONGEST_SPAN = 1_000_000


@dataclass(frozen=True, kw_only=True)
class SensorData(Settings):
    """Where the sequences are in a table, and what is read from them."""

    id: tuple[str, ...] = setting(
        (),
        "Columns that tell one unit from another. No unit is on both sides of the split.",
        Trait.BASIC,
        Trait.CHANGES_SCORE,
        metavar="COLS",
    )
    time: tuple[str, ...] = setting(
        (),
        "The time column, or its parts. Without one, rows are in order.",
        Trait.BASIC,
        Trait.CHANGES_SCORE,
        metavar="COLS",
    )
    wide: bool = setting(
        False, "Each row is a whole sequence, with one column a step.", Trait.BASIC
    )
    channels_first: bool | None = setting(
        None, "Arrays are (sequences, channels, steps), as in aeon and sktime.", Trait.NO_FLAG
    )
    inputs: tuple[str, ...] = setting(
        (),
        "The input columns; by default, all that have no other role.",
        Trait.BASIC,
        metavar="COLS",
    )
    exclude: tuple[str, ...] = setting(
        (), "Columns to leave out of the inputs.", Trait.BASIC, metavar="COLS"
    )
    trust: tuple[str, ...] = setting(
        (),
        "Inputs that are real measurements, though they give the answer away.",
        Trait.FREE_ON_INIT_FROM,
        metavar="COLS",
    )
    events: tuple[str, ...] = setting(
        (), "The cell's extra input, as --cell event-lstm takes.", metavar="COLS"
    )
    independent: bool = setting(
        False,
        "Runs that look alike were recorded separately, and are not augmented copies.",
        Trait.FREE_ON_INIT_FROM,
        Trait.ONE_FILE,
        Trait.CHANGES_SCORE,
    )
    per_step: bool | None = setting(
        None,
        "An answer for each step; by default, when it changes within a sequence.",
        Trait.CHANGES_SCORE,
    )
    valid_share: float = setting(
        0.2,
        "The share of the data to validate on, without --valid.",
        Trait.FREE_ON_INIT_FROM,
        Trait.CHANGES_SCORE,
        at_least=0,
        below=1,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.wide and (self.time or self.events or self.per_step):
            raise GatewiseError(
                "--wide holds one signal and one answer in each row, so it takes no --time, "
                "--events or --per-step. Use one row a step, with --id."
            )


@dataclass(frozen=True, kw_only=True)
class SequenceModel(ModelSettings):
    """A network that gives an answer for a sequence, or for each of its steps."""

    bidirectional: bool = setting(
        False, "Read both ways. Not with an answer for each step, which is causal.", Trait.ADAPTIVE
    )
    pool: Literal["last", "mean", "max", "attention", "several"] = setting(
        "mean",
        "How the steps' outputs become one. Several is last, mean and max together.",
        Trait.ADAPTIVE,
    )
    refit: bool = setting(
        False,
        "End with a short fit that includes the held-out share, unless it set a threshold.",
        Trait.ADAPTIVE,
        Trait.FREE_ON_INIT_FROM,
        Trait.AFTER_SCORING,
    )


@dataclass(frozen=True, kw_only=True)
class SignalSettings(Settings):
    """How sensor signals are cut up for the network. Every N counts samples."""

    segment: int = setting(
        1, "Samples read in one recurrent step.", Trait.ADAPTIVE, at_least=1, at_most=4096
    )
    filters: int = setting(
        0,
        "Fixed convolutions whose linear model is blended with the network; 0 for none.",
        Trait.ADAPTIVE,
        at_least=0,
        at_most=8192,
    )
    change_lag: int = setting(
        0,
        "Also give each signal's change over N samples, on a log scale; 0 for none.",
        Trait.ADAPTIVE,
        at_least=0,
    )
    crop: int | None = setting(
        None, "Read only the last N samples of each sequence.", at_least=1, at_most=LONGEST_SPAN
    )
    window: int = setting(
        0,
        "Read sliding windows of N samples; 0 for whole sequences.",
        Trait.ADAPTIVE,
        at_least=0,
        at_most=LONGEST_SPAN,
    )
    stride: int | None = setting(
        None, "Samples between windows; by default, a quarter of one.", at_least=1
    )
    padding: Literal["mask", "circular"] = setting(
        "mask", "Ignore what lies past a short sequence's end, or repeat the sequence to fill it."
    )
    noise: float = setting(
        0.0,
        "While training, add noise of this many deviations.",
        Trait.ADAPTIVE,
        Trait.FREE_ON_INIT_FROM,
        at_least=0,
    )


@dataclass(frozen=True, kw_only=True)
class SensorSettings(TaskSettings):
    data: SensorData
    reading: ReadSettings
    preparation: PreparationSettings
    signals: SignalSettings
    model: SequenceModel
