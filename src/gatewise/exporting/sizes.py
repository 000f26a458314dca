"""While torch records, a size is a tensor. The recording tells such a one from a tensor of data."""

from typing import Any, TypeGuard

import torch
from torch import Tensor

SIZES = {"size", "numel"}
SCALINGS = SIZES | {"Constant", "NumToTensor", "Int", "clone", "mul", "floor_divide"}
NUMBER_OPS = SCALINGS | set(
    "add sub rsub div neg abs pow reciprocal remainder eq ne lt le gt ge".split()
)
RESHAPES = ("slice", "unsqueeze", "view", "reshape")
recorded = torch._C._get_value_trace  # type: ignore[attr-defined]


def is_size(value: object) -> TypeGuard[Tensor]:
    """Whether it is computed from sizes, and outside a recording would be a Python number."""
    if not (type(value) is Tensor and torch._C._is_tracing() and not value.dim()):
        return False
    ops = set(map(_op, _sources(recorded(value))))
    return ops <= NUMBER_OPS and bool(ops & SIZES)


def is_from_batch(value: Tensor) -> bool:
    """Whether it is one number or an `arange`, computed from the size of a first axis."""
    source = recorded(value)
    while _op(source.node()) in RESHAPES:
        source = source.node().inputsAt(0)
    if value.dim() and _op(source.node()) != "arange":
        return False
    return any(
        _op(node) == "numel" or (_op(node) == "size" and node.inputsAt(1).toIValue() == 0)
        for node in _sources(source)
    )


def is_scaled_size(value: Tensor) -> bool:
    """Such as `batch * heads`, which differs at each size that is checked. `n // 64` does not."""
    return set(map(_op, _sources(recorded(value)))) <= SCALINGS and bool(value)


def _sources(value: Any) -> list[Any]:
    """The nodes that led to a value, back to the sizes, and leaving out those that handle data."""
    values, seen = [value], set[int]()
    for each in values:
        for source in () if _op(each.node()) in SIZES else each.node().inputs():
            is_data = _has_axes(source) and any(map(_has_axes, source.node().inputs()))
            if not is_data and source.unique() not in seen:
                seen.add(source.unique())
                values.append(source)
    return [each.node() for each in values]


def _has_axes(value: Any) -> bool:
    return isinstance(value.type(), torch.TensorType) and bool(value.type().dim())


def _op(node: Any) -> str:
    return str(node.kind()).partition("::")[2].rstrip("_")
