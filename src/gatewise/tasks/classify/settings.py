"""Settings of the classifier."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

from gatewise.errors import GatewiseError
from gatewise.settings.fields import Settings, Trait, setting
from gatewise.tasks.shared.sensors.settings import SensorSettings
from gatewise.tasks.shared.text.settings import TextSettings


@dataclass(frozen=True, kw_only=True)
class LabelSettings(Settings):
    """The classes, and what a mistake in each costs."""

    label: str | None = setting(
        None,
        "The column of labels. A .ts file needs none.",
        Trait.BASIC,
        Trait.CHANGES_SCORE,
        metavar="COL",
    )
    class_weight: Literal["balanced", "none"] | Mapping[str, float] = setting(
        "none",
        "How much missing each class costs, such as fault=10. It moves the prediction.",
        Trait.FREE_ON_INIT_FROM,
        Trait.CHANGES_LOSS,
        metavar="balanced|none|CLASS=X,...",
    )
    label_smoothing: float = setting(
        0.0,
        "The share of each label spread over all classes.",
        Trait.ADAPTIVE,
        Trait.FREE_ON_INIT_FROM,
        at_least=0,
        below=1,
    )
    false_alarm_rate: float | None = setting(
        None,
        "Set the alarm threshold on validation data for this rate: 0.01, say.",
        Trait.FREE_ON_INIT_FROM,
        above=0,
        below=1,
    )
    positive: tuple[str, ...] = setting(
        (),
        "The classes that are alarms; by default, all but the commonest.",
        Trait.FREE_ON_INIT_FROM,
        metavar="CLASSES",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if (
            isinstance(self.class_weight, Mapping)
            and min(self.class_weight.values(), default=1) <= 0
        ):
            raise GatewiseError("each --class-weight must be above 0.")


@dataclass(frozen=True, kw_only=True)
class ClassifySettings(SensorSettings):
    """Give a label to each text, each sequence or each step."""

    labels: LabelSettings
    texts: TextSettings

    unused: ClassVar[tuple[str, ...]] = ("log",)
    example: ClassVar[str] = "runs.csv --label state --id run --time second"
