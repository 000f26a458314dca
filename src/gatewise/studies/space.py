"""The space that `tune` searches, and how it draws from it."""

import re
from typing import TYPE_CHECKING, Any

from gatewise.cells import find_cell
from gatewise.errors import GatewiseError
from gatewise.estimator.base import Estimator
from gatewise.estimator.space import Choice, Range, Space
from gatewise.settings import TaskSettings
from gatewise.settings.fields import Keywords, Trait, alternatives, flag
from gatewise.studies.variants import changed, read_axes, spelt

if TYPE_CHECKING:
    from optuna.trial import BaseTrial

RANGE = re.compile(r"(.+?)\.\.(.+)")
# A range whose ends differ by this factor is searched on a log scale.
LOGARITHMIC = 8


def draw(trial: "BaseTrial", name: str, among: Range | Choice) -> Any:
    if isinstance(among, Choice):
        by_spelling = {spelt(value): value for value in among.values}
        return by_spelling[trial.suggest_categorical(name, list(by_spelling))]
    log = 0 < among.low <= among.high / LOGARITHMIC
    if among.whole:
        return trial.suggest_int(name, int(among.low), int(among.high), log=log)
    # Three digits keep the TOML file readable.
    return float(f"{trial.suggest_float(name, among.low, among.high, log=log):.3g}")


def spelling_of(value: Any, among: Range | Choice) -> Any:
    """What `draw` must be told in order to give this value, or None if it cannot."""
    if isinstance(among, Choice):
        return spelt(value) if spelt(value) in map(spelt, among.values) else None
    value = value[0] if isinstance(value, tuple) and len(value) == 1 else value
    return value if isinstance(value, int | float) and among.low <= value <= among.high else None


def whole_space(fitted: Estimator[Any, Any], asked: Space) -> Space:
    """`asked`, and the task's own space for this data. What the user set stays put."""
    settings, fixed = fitted.settings, set(fitted.settings.given)
    if settings.run.init_from:
        fixed |= settings.defining_names() | {"cell"}
    # One cell's options mean nothing to another.
    if "cell_options" in {*fixed, *asked} or asked.keys() - settings.declared().keys():
        fixed.add("cell")
    return {name: each for name, each in fitted.search_space().items() if name not in fixed} | asked


def asked_space(kind: type[TaskSettings], settings: Keywords, vary: Keywords) -> Space:
    """What `--vary` names: lists of values, and ranges written LOW..HIGH."""
    space: Space = {}
    for name, values in read_axes(kind, settings, vary).items():
        if name in kind.names_with(Trait.CHANGES_SCORE):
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
