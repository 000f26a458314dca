"""How a setting is declared, and how a value from Python, a flag or a TOML file becomes one."""

import csv
import math
import os
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from difflib import get_close_matches
from enum import Enum
from functools import cache
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, Literal, Self, Union, get_args, get_origin, get_type_hints

from gatewise.errors import GatewiseError

Keywords = dict[str, Any]

_BOUNDS = {
    "at least": lambda value, bound: value >= bound,
    "above": lambda value, bound: value > bound,
    "at most": lambda value, bound: value <= bound,
    "below": lambda value, bound: value < bound,
}
_EXPECTED = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
# What other libraries, or other tasks, call a setting.
_OTHER_NAMES = {
    "contamination": "false_alarm_rate",
    "epochs": "max_steps",
    "h": "horizon",
    "input_size": "lookback",
    "label": "target",
    "level": "quantiles",
    "lr": "learning_rate",
    "random_state": "seed",
    "target": "label",
}
_annotations = cache(get_type_hints)


class Trait(Enum):
    """What a setting means to the code that resumes, compares, tunes and gives help."""

    BASIC = "a first run needs it, so --help leads with it"
    NO_FLAG = "it is about data that only Python can pass, so the command line does not offer it"
    ADAPTIVE = "tasks replace its default to suit the data, so --help does not promise one"
    FREE_ON_INIT_FROM = "it may differ from that of an --init-from model"
    ONE_FILE = "it describes the files of one command, so no later command inherits it"
    CHANGES_SCORE = "runs that differ in it are scored on different things, and cannot be ranked"
    CHANGES_LOSS = "runs that differ in it have validation curves that cannot be compared"
    AFTER_SCORING = "it switches on work that follows the validation score, so trial runs skip it"
    RECURRENT_ONLY = "a linear or Transformer baseline cannot follow it"
    NAMES_FILE = "it names an input file, whose contents count and which no output may replace"
    MACHINE_SPECIFIC = "machines that share a study may differ in it"
    BOOKKEEPING = "it has no effect on the model"


def setting(
    default: Any,
    help: str,
    *traits: Trait,
    at_least: float | None = None,
    above: float | None = None,
    at_most: float | None = None,
    below: float | None = None,
    metavar: str | None = None,
) -> Any:
    """Declare a field of a `Settings` group. Bounds hold for a value, or each item of a tuple."""
    limits = zip(_BOUNDS, (at_least, above, at_most, below), strict=True)
    bounds = {name: bound for name, bound in limits if bound is not None}
    metadata = {"help": help, "bounds": bounds, "metavar": metavar, "traits": traits}
    if isinstance(default, dict):
        return field(default_factory=default.copy, metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A group of settings. Each value is converted to its annotated type and checked."""

    def __post_init__(self) -> None:
        for declared in fields(self):
            name, given = declared.name, getattr(self, declared.name)
            hint = hints(type(self))[name]
            try:
                value = _convert(given, hint)
            except (TypeError, ValueError, OverflowError):
                raise GatewiseError(
                    f"{flag(name)} must be {_expected(hint)}, not {given!r}."
                ) from None
            _check_bounds(name, value, declared.metadata.get("bounds", {}))
            object.__setattr__(self, name, value)

    def changed(self, **keywords: Any) -> Self:
        """These settings with a user's keywords, which may be misspelt."""
        check_keywords(keywords, type(self))
        return replace(self, **keywords)


def check_keywords(keywords: Iterable[str], *groups: type[Settings]) -> None:
    known = [name for group in groups for name in hints(group)]
    if unknown := [name for name in keywords if name not in known]:
        advice = suggestion(unknown[0], known) or f" There are {', '.join(known)}."
        raise GatewiseError(f'"{unknown[0]}" is not a keyword here.{advice}')


def split_keywords(group: type[Settings], keywords: Mapping[str, Any]) -> tuple[Keywords, Keywords]:
    """The keywords that belong to a group, and the rest."""
    own = {name: value for name, value in keywords.items() if name in hints(group)}
    return own, {name: value for name, value in keywords.items() if name not in own}


def hints(cls: Any) -> dict[str, Any]:
    """The annotation of each field of a dataclass."""
    annotations = _annotations(cls)
    return {declared.name: annotations[declared.name] for declared in fields(cls)}


def alternatives(hint: Any) -> tuple[Any, ...]:
    """The members of a union other than None, or the type itself."""
    members = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    return tuple(member for member in members if member is not NoneType)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or nothing when none is near."""
    nearest = get_close_matches(_OTHER_NAMES.get(name, name), list(known), n=1, cutoff=0.65)
    return f' Did you mean "{nearest[0]}"?' if nearest else ""


def _convert(value: Any, hint: Any) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if hint is Any or (value is None and NoneType in arguments):
        return value
    if origin in (Union, UnionType):
        for member in alternatives(hint):
            with suppress(TypeError, ValueError):
                return _convert(value, member)
        raise ValueError
    if origin is Literal:
        spellings = {str(choice): choice for choice in arguments}
        if (spelling := str(value).strip().lower()) not in spellings:
            raise ValueError
        return spellings[spelling]
    if origin is tuple:
        return tuple(_convert(item, arguments[0]) for item in items(value))
    if origin in (Mapping, dict):
        return _mapping(value, arguments[1])
    return _scalar(value, hint)


def _scalar(value: Any, kind: type) -> Any:
    if kind is bool:
        return ["false", "true"].index(str(value).lower()) == 1
    if isinstance(value, bool):
        raise TypeError
    if kind is int and isinstance(value, str | Real) and float(value).is_integer():
        return int(value) if isinstance(value, Integral) else int(float(value))
    if kind is float and math.isfinite(float(value)):
        return float(value)
    # Columns of a file with no header are numbered, so a number may stand for a name.
    if kind is str and isinstance(value, str | Real | os.PathLike):
        return str(value)
    if kind not in _EXPECTED and isinstance(value, kind):
        return value
    raise TypeError


def items(value: Any) -> list[Any]:
    """A list as it is, or text split at commas. Quotes protect an item that holds a comma."""
    if isinstance(value, str):
        rows = csv.reader(value.splitlines(), skipinitialspace=True)
        return [item.strip() for row in rows for item in row if item.strip()]
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) else [value]


def _mapping(value: Any, hint: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        pairs = (str(item).split("=", 1) for item in items(value))
        read = literal if hint is Any else str.strip
        value = {key.strip(): read(text) for key, text in pairs}
    return {str(key): _convert(item, hint) for key, item in value.items()}


def literal(text: str) -> Any:
    """The number or truth value that `text` spells, or else the text."""
    try:
        return tomllib.loads(f"value = {text.lower()}")["value"]
    except tomllib.TOMLDecodeError:
        return text.strip()


def _expected(hint: Any) -> str:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return " or ".join(_expected(member) for member in alternatives(hint))
    if origin is Literal:
        return " or ".join(f'"{choice}"' for choice in arguments)
    if origin is tuple:
        return f"a list separated by commas, each item {_expected(arguments[0])}"
    if origin in (Mapping, dict):
        return "NAME=VALUE pairs separated by commas"
    return _EXPECTED.get(hint, "a class")


def _check_bounds(name: str, value: Any, bounds: Mapping[str, float]) -> None:
    for item in value if isinstance(value, tuple) else (value,):
        if isinstance(item, Real) and not all(_BOUNDS[k](item, b) for k, b in bounds.items()):
            wanted = " and ".join(f"{kind} {bound:,}" for kind, bound in bounds.items())
            raise GatewiseError(f"{flag(name)} must be {wanted}, not {item}.")
