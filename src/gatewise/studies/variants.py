"""Which models and settings to try."""

import inspect
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from gatewise.cells import CELLS, find_cell
from gatewise.errors import GatewiseError
from gatewise.estimator.layers import cell_name
from gatewise.registry import estimator_of, settings_of
from gatewise.settings import TaskSettings
from gatewise.settings.fields import Keywords, flag, items, literal, suggestion
from gatewise.studies.baselines import BASELINES
from gatewise.studies.measuring import Measurement

MOST_VARIANTS = 200
DEFAULT = "default"


@dataclass
class Variant:
    """A choice of settings, with its measurement or its failure for each seed."""

    name: str
    settings: Keywords
    runs: dict[int, Measurement] = field(default_factory=dict)
    failures: dict[int, str] = field(default_factory=dict)


def variants_of(task: str, settings: Keywords, models: Any, vary: Keywords) -> list[Variant]:
    """Each model with each combination of the values. With neither, a default set of models."""
    kind = settings_of(task)
    axes = read_axes(kind, settings, vary)
    if models and "cell" in axes:
        raise GatewiseError("--models and --vary cell do the same thing. Keep one.")
    if models or "cell" in axes or not axes:
        axes = {"cell": _models(task, settings, axes.pop("cell", models)), **axes}
    if (count := math.prod(map(len, axes.values()))) > MOST_VARIANTS:
        raise GatewiseError(
            f"that makes {count:,} variants, and the limit is {MOST_VARIANTS}. Vary fewer settings "
            "at once, or search them with gatewise tune."
        )
    choices = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    variants = [Variant(name_of(choice), changed(kind, settings, choice)) for choice in choices]
    if len({variant.name for variant in variants}) < len(variants):
        raise GatewiseError("two of the cells have the same name. Rename one.")
    return variants


def read_axes(kind: type[TaskSettings], settings: Keywords, vary: Keywords) -> dict[str, list[Any]]:
    """Each varied name, spelt as a keyword, with its distinct values."""
    axes: dict[str, list[Any]] = {}
    for spelling, values in vary.items():
        name = spelling.strip().lstrip("-").replace("-", "_")
        if name == "seed":
            raise GatewiseError("the seed is not a choice to vary. To compare, use --seeds N.")
        if name not in kind.declared() and name not in (options := _cell_options(settings)):
            raise GatewiseError(
                f'--vary: "{spelling}" is neither a setting of this task nor an option of the '
                f"cell.{suggestion(name, [*kind.declared(), *options])}"
            )
        axes[name] = _distinct([*axes.get(name, ()), *items(values)])
        if not axes[name]:
            raise GatewiseError(f"--vary {spelling} has no values. Write {spelling}=A,B.")
    return axes


def changed(kind: type[TaskSettings], settings: Keywords, choice: Keywords) -> Keywords:
    """`settings` with the chosen values, checked. Names that are not settings go to the cell."""
    result = dict(settings)
    for name, value in sorted(choice.items(), key=lambda pair: pair[0] not in kind.declared()):
        default = value is None or str(value) == DEFAULT
        if name in kind.declared():
            result[name] = None if default else value
        elif not default:
            option = literal(value) if isinstance(value, str) else value
            options = kind.from_keywords(**result).model.cell_options
            result["cell_options"] = {**options, name: option}
    kind.from_keywords(**result)
    return {name: value for name, value in result.items() if value is not None}


def name_of(choice: Keywords) -> str:
    return " ".join(
        cell_name(value) if name == "cell" else f"{flag(name)[2:]}={spelt(value)}"
        for name, value in choice.items()
    )


def _models(task: str, settings: Keywords, asked: Any) -> list[Any]:
    own = settings.get("cell") or "lstm"
    groups = {
        "all": [*(name for name in CELLS if name != "event-lstm"), *BASELINES],
        DEFAULT: [own],
        # Every report holds the trivial baselines, so these need no training.
        **{name: [] for name in estimator_of(task).trivial_baselines},
    }
    models: list[Any] = []
    for model in items(asked) or [own, "gru", *BASELINES]:
        if isinstance(model, str) and ":" not in model:
            model = model.lower().replace("_", "-").replace(" ", "-")
            if model not in (known := list(dict.fromkeys([*CELLS, *BASELINES, *groups]))):
                raise GatewiseError(
                    f'there is no model "{model}".{suggestion(model, known)} Choose from '
                    f"{', '.join(known)}, or name your own cell as FILE.py:CLASS."
                )
        else:
            find_cell(model)
        models += groups.get(model, [model])
    return _distinct(models) or [own]


def _cell_options(settings: Keywords) -> list[str]:
    """The keywords that the cell, or a class that it extends, takes after its two widths."""
    classes = find_cell(settings.get("cell") or "lstm").__mro__
    return [
        name
        for each in classes
        for name, parameter in list(inspect.signature(each).parameters.items())[2:]
        if parameter.kind is not parameter.VAR_KEYWORD
    ]


def _distinct(values: Iterable[Any]) -> list[Any]:
    return list({spelt(value): value for value in values}.values())


def spelt(value: Any) -> str:
    if isinstance(value, Mapping):
        return ",".join(f"{name}={item}" for name, item in value.items())
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    if isinstance(value, float):
        return f"{value:g}"
    if isinstance(value, bool):
        return str(value).lower()
    return DEFAULT if value is None else str(value)
