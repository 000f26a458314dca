"""Settings of the regressor."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from gatewise.errors import GatewiseError
from gatewise.settings.fields import Settings, Trait, setting
from gatewise.tasks.shared.sensors.settings import SensorSettings


@dataclass(frozen=True, kw_only=True)
class TargetSettings(Settings):
    """The value to predict, and its interval."""

    target: str | None = setting(
        None, "The column to predict.", Trait.BASIC, Trait.CHANGES_SCORE, metavar="COL"
    )
    remaining_life: float | None = setting(
        None,
        "Predict the time left to failure, up to this cap, from units that ran until they failed.",
        Trait.BASIC,
        Trait.CHANGES_SCORE,
        above=0,
        metavar="CAP",
    )
    failed: str | None = setting(
        None,
        "A column that is 1 or true for the units that did fail.",
        Trait.FREE_ON_INIT_FROM,
        metavar="COL",
    )
    quantiles: tuple[float, ...] = setting(
        (0.1, 0.9),
        "The quantiles to give beside the prediction.",
        Trait.FREE_ON_INIT_FROM,
        above=0,
        below=1,
    )
    loss: Literal["mse", "mae", "huber"] = setting(
        "mse",
        "What the prediction minimises: mse gives the mean, mae the median.",
        Trait.FREE_ON_INIT_FROM,
        Trait.CHANGES_LOSS,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "quantiles", tuple(sorted(set(self.quantiles))))
        if self.target and self.remaining_life:
            raise GatewiseError("--remaining-life derives the target, so leave --target out.")


@dataclass(frozen=True, kw_only=True)
class RegressSettings(SensorSettings):
    """Predict a value, or the remaining life, for each sequence or each step."""

    targets: TargetSettings

    unused: ClassVar[tuple[str, ...]] = ("filters",)
    example: ClassVar[str] = "engines.csv --remaining-life 125 --id engine --time cycle"


@dataclass(frozen=True, kw_only=True)
class TruthSettings(Settings):
    """What a score needs when the data does not hold the answers."""

    truth: Any = setting(
        None,
        "A regression's true value at each unit's last step.",
        Trait.NAMES_FILE,
        metavar="FILE",
    )
