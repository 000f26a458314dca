"""The settings that `tune` searches, and how far."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gatewise.cells import find_cell
from gatewise.errors import GatewiseError
from gatewise.settings import TaskSettings
from gatewise.settings.fields import alternatives, flag
from gatewise.studies.variants import Values, changed, read_axes, scoring_of, spelt
from gatewise.tasks.estimator import Estimator

if TYPE_CHECKING:
    from optuna.trial import BaseTrial

RANGE = re.compile(r"(.+?)\.\.(.+)")
# A range whose ends differ by this factor is searched on a log scale.
LOGARITHMIC = 8


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    whole: bool = False

    def draw(self, trial: "BaseTrial", name: str) -> float:
        log = 0 < self.low <= self.high / LOGARITHMIC
        if self.whole:
            return trial.suggest_int(name, int(self.low), int(self.high), log=log)
        # Three digits keep the TOML file readable.
        return float(f"{trial.suggest_float(name, self.low, self.high, log=log):.3g}")

    def spelling_of(self, value: Any) -> Any:
        """What `draw` must be told in order to give this value, or None if it cannot."""
        value = value[0] if isinstance(value, tuple) and len(value) == 1 else value
        return value if isinstance(value, int | float) and self.low <= value <= self.high else None


@dataclass(frozen=True)
class Choice:
    values: tuple[Any, ...]

    def draw(self, trial: "BaseTrial", name: str) -> Any:
        by_spelling = {spelt(value): value for value in self.values}
        return by_spelling[trial.suggest_categorical(name, list(by_spelling))]

    def spelling_of(self, value: Any) -> str | None:
        return spelt(value) if spelt(value) in map(spelt, self.values) else None


Space = dict[str, Range | Choice]


def whole_space(fitted: Estimator[Any, Any], asked: Space) -> Space:
    """`asked`, and ranges around the task's defaults for this data. What the user set stays put."""
    now, signals = fitted.settings.keywords(), getattr(fitted.pipeline, "signals", None)
    rate, hidden, given = now["learning_rate"], now["hidden"], fitted.settings.given
    scaled = [tuple(max(1, int(width * by)) for width in hidden) for by in (0.25, 0.5, 1, 1.5, 2)]
    space: Space = {
        "learning_rate": Range(rate / 4, rate * 4),
        "dropout": Range(0, 0.6),
    }
    if not fitted.settings.run.init_from:
        space["hidden"] = Choice((*scaled, (*scaled[1], scaled[1][-1]), (*hidden, hidden[-1])))
        has_options = "cell_options" in {*given, *asked} or asked.keys() - now.keys()
        if not now.get("events") and not has_options:
            space["cell"] = Choice(("lstm", "gru", "layernorm-lstm"))
        if "pool" in now and not now["per_step"]:
            space["pool"] = Choice(("last", "mean", "max", "attention"))
    if decay := now["weight_decay"] * (now["optimizer"] == "adamw"):
        space["weight_decay"] = Range(decay / 10, decay * 5)
    if signals is not None:
        space["noise"] = Range(0, 0.6)
    elif "token_dropout" in now:
        space["token_dropout"] = Range(0, 0.6)
    return {name: each for name, each in space.items() if name not in given} | asked


def asked_space(kind: type[TaskSettings], settings: dict[str, Any], vary: Values) -> Space:
    """What `--vary` names: lists of values, and ranges written LOW..HIGH."""
    space: Space = {}
    for name, values in read_axes(kind, settings, vary).items():
        if name in scoring_of(kind):
            raise GatewiseError(f"{flag(name)} changes what is scored, so it cannot be searched.")
        found = RANGE.fullmatch(str(values[0])) if len(values) == 1 else None
        for value in found.groups() if found else values:
            changed(kind, settings, {name: value})
            if name == "cell":
                find_cell(value)
        space[name] = _range(kind, name, *found.groups()) if found else Choice(tuple(values))
    return space


def _range(kind: type[TaskSettings], name: str, low: str, high: str) -> Range:
    declared = kind.declared().get(name)
    try:
        ends = sorted([float(low), float(high)])
    except ValueError:
        raise GatewiseError(f"--vary {name}={low}..{high}: a range needs two numbers.") from None
    fractional = declared is None or float in alternatives(declared.hint)
    return Range(ends[0], ends[1], whole=not fractional)
