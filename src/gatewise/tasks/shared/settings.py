"""How numbers are prepared for the network, in every numeric task."""

from dataclasses import dataclass

from gatewise.settings.fields import Settings, Trait, setting


@dataclass(frozen=True, kw_only=True)
class PreparationSettings(Settings):
    difference: int = setting(
        0,
        "Model the change over N steps: 1 for a trend, or a season's length.",
        Trait.CHANGES_LOSS,
        at_least=0,
    )
    log: bool = setting(
        False, "Model log(1 + target), for swings that grow with the level.", Trait.CHANGES_LOSS
    )
    whiten: bool = setting(False, "Decorrelate the numeric inputs (ZCA).")
    affine: bool = setting(False, "Learn a scale and a shift for each input channel.")
    clamp: float | None = setting(None, "Limit standardised inputs to ±X, such as 5.", above=0)
    downtime: str | None = setting(
        None, "A column that is 1 or true during downtime, which resets the state.", metavar="COL"
    )
