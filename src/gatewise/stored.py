"""How fitted state becomes JSON, and comes back."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any, Self, get_args, get_origin

import numpy as np
from numpy.typing import NDArray

from gatewise.settings.fields import alternatives, hints


class Stored:
    """A dataclass that goes to JSON and back. The annotations, never the file, pick the types.

    Saved models must keep opening. So a new field needs a default, and a renamed one names its old
    key, as in `field(metadata={"formerly": "old"})`.
    """

    def state(self) -> dict[str, Any]:
        return _fields_to_json(self)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return _fields_from_json(state, cls)


def to_json(value: Any) -> Any:
    """`value` as plain lists, dicts, text and numbers."""
    if hasattr(value, "from_state"):
        return value.state()
    if is_dataclass(value):
        return _fields_to_json(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    return value


def _from_json(value: Any, hint: Any) -> Any:
    kinds = alternatives(hint)
    if value is None or len(kinds) > 1:
        return value
    kind, arguments = get_origin(kinds[0]) or kinds[0], get_args(kinds[0])
    if hasattr(kind, "from_state"):
        return kind.from_state(value)
    if is_dataclass(kind):
        return _fields_from_json(value, kind)
    if kind in (np.ndarray, NDArray):  # from NumPy 2.5, `NDArray` is an alias that stays unopened
        return np.array(value)
    if kind in (dict, Mapping):
        return {key: _from_json(item, arguments[1]) for key, item in value.items()}
    if kind in (list, tuple):
        is_plain = arguments[0] in (str, int, float)  # as a vocabulary's many tokens are
        return kind(value if is_plain else (_from_json(item, arguments[0]) for item in value))
    return value


def _fields_to_json(instance: Any) -> dict[str, Any]:
    return {f.name: to_json(getattr(instance, f.name)) for f in fields(instance) if f.init}


def _fields_from_json(state: Mapping[str, Any], cls: Any) -> Any:
    renamed = {f.metadata["formerly"]: f.name for f in fields(cls) if "formerly" in f.metadata}
    values = {renamed.get(key, key): value for key, value in state.items()}
    return cls(**{name: _from_json(value, hints(cls)[name]) for name, value in values.items()})
