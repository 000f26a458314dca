"""Settings of the regressor."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from gatewise.errors import GatewiseError
from gatewise.settings.fields import Settings, setting
from gatewise.settings.sensors import SensorSettings


@dataclass(frozen=True, kw_only=True)
class TargetSettings(Settings):
    """The value to predict, and its interval."""

    target: str | None = setting(None, "The column to predict.", metavar="COL")
    remaining_life: float | None = setting(
        None,
        "Predict the time left to failure, up to this cap, from units that ran until they failed.",
        above=0,
        metavar="CAP",
    )
    failed: str | None = setting(
        None, "A column that is 1 or true for the units that did fail.", metavar="COL"
    )
    quantiles: tuple[float, ...] = setting(
        (0.1, 0.9), "The quantiles to give beside the prediction.", above=0, below=1
    )
    loss: Literal["mse", "mae", "huber"] = setting(
        "mse", "What the prediction minimises: mse gives the mean, mae the median."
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

    free: ClassVar[tuple[str, ...]] = (*SensorSettings.free, "quantiles", "loss", "failed")
