"""Settings of the forecaster."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from gatewise.errors import GatewiseError
from gatewise.settings.fields import Settings, Trait, setting
from gatewise.settings.model import ModelSettings
from gatewise.settings.reading import GridSettings, ReadSettings
from gatewise.settings.task import TaskSettings
from gatewise.tasks.shared.settings import PreparationSettings

MOST_QUANTILES = 99
MOST_MEMBERS = 32
MEAN_LOSSES = ("mse", "poisson")
ALLOW_NEGATIVE = "Let a forecast go below 0 where the data never did, and a percentage past 100."


@dataclass(frozen=True, kw_only=True)
class ForecastData(Settings):
    """What is forecast, from what, and how far ahead. Every N counts steps after resampling."""

    target: tuple[str, ...] = setting(
        (), "The columns to forecast.", Trait.BASIC, Trait.CHANGES_SCORE, metavar="COLS"
    )
    time: tuple[str, ...] = setting(
        (),
        "The time column, or its parts. Without one, each row is a step.",
        Trait.BASIC,
        Trait.CHANGES_SCORE,
        metavar="COLS",
    )
    id: tuple[str, ...] = setting(
        (),
        "Columns that tell one series from another.",
        Trait.BASIC,
        Trait.CHANGES_SCORE,
        metavar="COLS",
    )
    wide: bool = setting(False, "Each row is a series or, with --time, a day.")
    known: tuple[str, ...] = setting(
        (),
        "Inputs known for the forecast period, such as forecast weather.",
        Trait.BASIC,
        metavar="COLS",
    )
    past: tuple[str, ...] = setting(
        (), "Inputs known only up to the origin.", Trait.BASIC, metavar="COLS"
    )
    static: tuple[str, ...] = setting(
        (),
        "Attributes of a series, by which a new one is forecast too. An id column may be one.",
        metavar="COLS",
    )
    weight: str | None = setting(
        None,
        "A column that says how much each row counts in training; 0 leaves it unlearned.",
        Trait.FREE_ON_INIT_FROM,
        Trait.CHANGES_LOSS,
        metavar="COL",
    )
    events: tuple[str, ...] = setting(
        (), "The cell's extra input. Name them in --known too if they are planned.", metavar="COLS"
    )
    holidays: str | None = setting(
        None,
        "Add public holidays as a known input, such as AU-VIC.",
        Trait.BASIC,
        metavar="COUNTRY[-REGION]",
    )
    calendar: bool = setting(True, "Give the network the hour, weekday and month, as embeddings.")
    horizon: int | None = setting(
        None, "Steps to forecast. Required.", Trait.BASIC, Trait.CHANGES_SCORE, at_least=1
    )
    gap: int = setting(
        0, "Steps to skip between the origin and the horizon.", Trait.CHANGES_SCORE, at_least=0
    )
    lookback: int | None = setting(
        None, "Steps of history behind each forecast; by default, a few seasons.", at_least=1
    )
    season: tuple[int, ...] = setting(
        (),
        "Steps in each season, such as 24,168, or 1 for none. By default, from the frequency or "
        "the data.",
        at_least=1,
    )
    quantiles: tuple[float, ...] = setting(
        (0.1, 0.9), "The quantiles to give beside the forecast.", above=0, below=1
    )
    allow_negative: bool = setting(False, ALLOW_NEGATIVE)
    holdout: int = setting(
        0,
        "Keep the last N steps out of training altogether.",
        Trait.BASIC,
        Trait.FREE_ON_INIT_FROM,
        Trait.CHANGES_SCORE,
        at_least=0,
    )
    valid_size: int | None = setting(
        None,
        "Validate on the last N steps before the holdout; by default, about a fifth.",
        Trait.FREE_ON_INIT_FROM,
        Trait.CHANGES_SCORE,
        at_least=1,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "season", tuple(sorted(set(self.season))))
        object.__setattr__(self, "quantiles", _in_order(self.quantiles))


@dataclass(frozen=True, kw_only=True)
class ForecastModel(ModelSettings):
    """The network around the recurrent layers."""

    head: Literal["decoder", "last", "mean", "attention", "recursive"] = setting(
        "decoder",
        "A recurrent decoder; last-state, mean or attention pooling into a linear layer; or "
        "one step at a time, fed its own forecasts.",
        Trait.RECURRENT_ONLY,
    )
    loss: Literal["mae", "mse", "huber", "poisson"] = setting(
        "mae",
        "What the forecast minimises: mae gives the median, mse the mean, and poisson the mean "
        "of counts. By default poisson for sparse counts, and otherwise mae.",
        Trait.ADAPTIVE,
        Trait.FREE_ON_INIT_FROM,
        Trait.CHANGES_LOSS,
    )
    segment: int | None = setting(
        None, "Steps of history read in one recurrent step.", Trait.ADAPTIVE, at_least=1
    )
    members: int = setting(
        1, "Networks to train and average.", Trait.ADAPTIVE, at_least=1, at_most=MOST_MEMBERS
    )
    stateful: bool = setting(
        False,
        "Carry the state through the whole series, so that a stream recomputes no history.",
        Trait.RECURRENT_ONLY,
    )
    reset_every: int | None = setting(
        None,
        "With --head recursive, clear the memory every N steps.",
        Trait.RECURRENT_ONLY,
        at_least=1,
    )
    warm_up: int | None = setting(
        None,
        "After each such reset, read the last N values again; by default 24.",
        Trait.RECURRENT_ONLY,
        at_least=1,
    )
    refit: bool = setting(
        True,
        "End with a short fit that includes the validation rows.",
        Trait.FREE_ON_INIT_FROM,
        Trait.AFTER_SCORING,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.reset_every and self.head != "recursive":
            raise GatewiseError("--reset-every needs --head recursive.")
        if self.warm_up and not self.reset_every:
            raise GatewiseError("--warm-up follows each reset, so it needs --reset-every.")
        if self.stateful and (self.head != "decoder" or self.members > 1):
            raise GatewiseError("--stateful needs the default --head, and one member.")
        if (self.stateful or self.head == "recursive") and (self.segment or 1) > 1:
            raise GatewiseError(
                "--stateful and --head recursive read one step at a time. Leave --segment out."
            )


@dataclass(frozen=True, kw_only=True)
class ForecastSettings(TaskSettings):
    """Forecast one series or many, with calibrated intervals."""

    data: ForecastData
    reading: ReadSettings
    grid: GridSettings
    preparation: PreparationSettings
    model: ForecastModel

    unused: ClassVar[tuple[str, ...]] = ("truncate", "curriculum", "valid")
    example: ClassVar[str] = "load.csv --time time --target load --known temperature --horizon 24"


@dataclass(frozen=True, kw_only=True)
class TotalSettings(Settings):
    """Totals in place of single steps and series, with intervals of their own."""

    sum_over: int | None = setting(None, "Give totals over N steps.", at_least=1)
    sum_by: tuple[str, ...] = setting(
        (),
        'Give totals over the series that share these ids or attributes; "none" adds up all.',
        metavar="COLS",
    )

    @property
    def has_totals(self) -> bool:
        return bool(self.sum_over or self.sum_by)


@dataclass(frozen=True, kw_only=True)
class BacktestSettings(TotalSettings):
    """Which past forecasts are replayed."""

    last: int | None = setting(
        None, "Cover the last N steps; by default, all that the model has not seen.", at_least=1
    )
    stride: int | None = setting(
        None, "Steps between origins; by default, the horizon.", at_least=1
    )
    origin_at: str | None = setting(
        None, "Forecast each day from the step at this local time.", metavar="HH:MM"
    )
    refit_every: int | None = setting(
        None, "Train again every N steps, on all the data up to then.", at_least=1
    )
    update_every: int | None = setting(
        None, "Update the model every N steps, with all the data up to then.", at_least=1
    )
    include_seen: bool = setting(False, "Allow steps that the model has seen, and mark them.")
    allow_negative: bool = setting(False, ALLOW_NEGATIVE)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.refit_every and self.update_every:
            raise GatewiseError("--refit-every and --update-every are two routines. Choose one.")


@dataclass(frozen=True, kw_only=True)
class UpdateSettings(Settings):
    """How a trained model takes in new rows."""

    max_steps: int | None = setting(
        None, "Steps to train for; by default, a small share of those of training.", at_least=1
    )
    accept_changes: bool = setting(
        False, "Take rows that seem wrong or renamed, or that revise learned ones."
    )


@dataclass(frozen=True, kw_only=True)
class FutureSettings(Settings):
    """What a forecast takes beside the history."""

    future: Any = setting(
        None,
        "A forecast's known columns, in a file of their own.",
        Trait.NAMES_FILE,
        metavar="FILE",
    )
    allow_negative: bool = setting(False, ALLOW_NEGATIVE)
    horizon: int | None = setting(
        None, "Forecast only the first N of the model's steps.", at_least=1
    )


@dataclass(frozen=True, kw_only=True)
class PredictSettings(FutureSettings, TotalSettings):
    """The form that a forecast is given in."""

    quantiles: tuple[float, ...] = setting(
        (), "Give these quantiles in place of the model's own.", at_least=0.001, at_most=0.999
    )
    samples: int | None = setting(
        None, "Give N possible paths in place of the forecast and its quantiles.", at_least=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "quantiles", _in_order(self.quantiles))
        if self.samples and self.quantiles:
            raise GatewiseError("--samples gives paths, which have no --quantiles. Choose one.")


def _in_order(quantiles: tuple[float, ...]) -> tuple[float, ...]:
    if len(set(quantiles)) > MOST_QUANTILES:
        raise GatewiseError(f"--quantiles takes at most {MOST_QUANTILES} values.")
    return tuple(sorted(set(quantiles)))
