"""What each call on traced tensors gave, so that tracing a cell again skips the rules.

The call itself still runs, and any difference in its arguments makes it a new one.
"""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from torch import Tensor

from gatewise.graph import Node
from gatewise.scan.state import NESTS, flatten
from gatewise.scan.values import Values

MOST_CALLS = 8192
PLAIN = frozenset({int, float, bool, str, type(None), type(...)})


class _Answer(NamedTuple):
    numbers: list[float]  # which its rule made operands of
    results: list[tuple[Node, int | None]]


_ANSWERS: dict[Hashable, _Answer] = {}


def key_of(values: Values, function: Any, args: Any, kwargs: dict[str, Any]) -> Hashable:
    """None if an argument is a weight, or anything else that the graph does not describe."""
    try:
        arguments = _described(values, [*args, *kwargs.values()])
    except LookupError:
        return None
    return function, values.rows, len(values.operands), arguments, *kwargs


def _described(values: Values, value: Any) -> tuple[Any, ...]:
    kind = type(value)
    if kind is Tensor and (traced := values.find(value)):
        return traced.node, value.shape, traced.axis, value.dtype
    if kind in PLAIN:
        return kind, value
    if kind is slice or isinstance(value, NESTS):
        parts = (value.start, value.stop, value.step) if kind is slice else value
        return kind, *[_described(values, part) for part in parts]
    raise LookupError


def recalled(values: Values, key: Hashable, call: Callable[[], Any]) -> Any:
    """The result of a call that has been traced before, or else None."""
    if (answer := _ANSWERS.get(key)) is None:
        return None
    result = call()
    for number in answer.numbers:
        values.number(number)
    for tensor, (node, axis) in zip(flatten(result), answer.results, strict=True):
        if id(tensor) not in values.traced:
            values.bind(tensor, node, axis)
    return result


def remembered(values: Values, key: Hashable, translate: Callable[[], Any]) -> Any:
    """Trace a call. Its answer is kept unless the rule needed more than the arguments' nodes."""
    numbers, others = len(values.numbers), values.other_needs
    result = translate()
    found = [values.traced.get(id(each)) for each in flatten(result)]
    if values.other_needs == others and all(found):
        if len(_ANSWERS) >= MOST_CALLS:
            _ANSWERS.clear()
        results = [(each.node, each.axis) for each in found if each]
        _ANSWERS[key] = _Answer(values.numbers[numbers:], results)
    return result
