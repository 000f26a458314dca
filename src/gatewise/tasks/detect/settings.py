"""Settings of the detector."""

from dataclasses import dataclass
from typing import ClassVar

from gatewise.settings.fields import Settings, Trait, setting
from gatewise.tasks.shared.sensors.settings import SensorSettings

DRIFT_STEPS = 128


@dataclass(frozen=True, kw_only=True)
class FaultLabels(Settings):
    """Known faults, which a detector does not need."""

    label: str | None = setting(
        None,
        "A column that is 1 or true during a known fault.",
        Trait.FREE_ON_INIT_FROM,
        Trait.CHANGES_SCORE,
        metavar="COL",
    )


@dataclass(frozen=True, kw_only=True)
class AlarmSettings(FaultLabels):
    """What counts as a fault."""

    false_alarm_rate: float = setting(
        0.002,
        "The share of normal rows that may alarm.",
        Trait.BASIC,
        Trait.FREE_ON_INIT_FROM,
        above=0,
        below=1,
    )
    drift_steps: int | None = setting(
        None,
        "A level that moves slowly over N steps is drifting, which is no fault. "
        f"By default {DRIFT_STEPS}, and less for short training runs.",
        Trait.FREE_ON_INIT_FROM,
        at_least=32,
    )


@dataclass(frozen=True, kw_only=True)
class DetectSettings(SensorSettings):
    """Learn what is normal, with no labels, and raise an alarm at what is not."""

    alarms: AlarmSettings

    unused: ClassVar[tuple[str, ...]] = tuple(
        "wide trust events per_step difference log whiten affine clamp segment change_lag crop "
        "filters window stride padding noise bidirectional pool refit independent".split()
    )
    example: ClassVar[str] = "pumps.csv --id pump --time second"
