"""Settings of the classifier."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

from gatewise.errors import GatewiseError
from gatewise.settings.fields import Settings, setting
from gatewise.settings.sensors import SensorSettings
from gatewise.settings.text import TextSettings


@dataclass(frozen=True, kw_only=True)
class LabelSettings(Settings):
    """The classes, and what a mistake in each costs."""

    label: str | None = setting(None, "The column of labels. A .ts file needs none.", metavar="COL")
    class_weight: Literal["balanced", "none"] | Mapping[str, float] = setting(
        "none",
        "How much each class counts in the loss, such as fault=10.",
        metavar="balanced|none|CLASS=X,...",
        adaptive=True,
    )
    label_smoothing: float = setting(
        0.0, "The share of each label spread over all classes.", at_least=0, below=1, adaptive=True
    )
    false_alarm_rate: float | None = setting(
        None,
        "Set the alarm threshold on validation data for this rate: 0.01, say.",
        above=0,
        below=1,
    )
    positive: tuple[str, ...] = setting(
        (), "The classes that are alarms; by default, all but the commonest.", metavar="CLASSES"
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
    free: ClassVar[tuple[str, ...]] = (
        *SensorSettings.free,
        "class_weight",
        "label_smoothing",
        "false_alarm_rate",
        "positive",
        "token_dropout",
        "tune_vectors",
    )
