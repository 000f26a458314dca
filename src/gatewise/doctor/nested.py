"""Tensors inside dicts, tuples, lists and records, each named by the expression that gets it."""

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from copy import copy
from dataclasses import fields, is_dataclass
from types import SimpleNamespace
from typing import Any

from torch import Tensor
from torch.distributions import Distribution
from torch.nn.utils.rnn import PackedSequence


def leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """All that `value` holds, with names such as `inputs[1]['static']`."""
    parts = _parts(value)
    if not parts:
        yield name, value
    for key, part in parts.items():
        yield from leaves(part, name + _accessor(value, key))


def float_tensors(value: Any) -> list[Tensor]:
    found = (leaf.data if isinstance(leaf, PackedSequence) else leaf for _, leaf in leaves(value))
    return [each for each in found if isinstance(each, Tensor) and each.is_floating_point()]


def map_tensors(change: Callable[[str, Any], Any], value: Any, name: str = "") -> Any:
    """A copy of `value`, with `change(name, tensor)` for each tensor and packed sequence."""
    if isinstance(value, Tensor | PackedSequence):
        return change(name, value)
    parts = {
        key: map_tensors(change, part, name + _accessor(value, key))
        for key, part in _parts(value).items()
    }
    if not parts:
        return value
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))(list(parts.values()))
    if isinstance(value, Mapping) and not isinstance(value, MutableMapping):
        return parts
    changed = copy(value)
    for key, part in parts.items():
        if isinstance(changed, MutableMapping):
            changed[key] = part
        else:
            object.__setattr__(changed, key, part)  # a dataclass may be frozen
    return changed


def _parts(value: Any) -> dict[Any, Any]:
    if isinstance(value, Tensor | PackedSequence):
        return {}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    if is_dataclass(value) and not isinstance(value, type):
        return {each.name: getattr(value, each.name, None) for each in fields(value)}
    return vars(value) if isinstance(value, SimpleNamespace | Distribution) else {}


def _accessor(value: Any, key: Any) -> str:
    return f"[{key!r}]" if isinstance(value, Mapping | tuple | list) else f".{key}"
