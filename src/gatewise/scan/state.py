"""A cell's state: one tensor, or tuples of them to any depth."""

from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor

State = Any
NESTS = (tuple, list)


def flatten(state: State) -> tuple[Any, ...]:
    if not isinstance(state, NESTS):
        return (state,)
    leaves: tuple[Any, ...] = tuple(state)
    for part in leaves:
        if isinstance(part, NESTS):
            return tuple([leaf for part in state for leaf in flatten(part)])
    return leaves


def map_state(function: Callable[[Any], Any], state: State) -> State:
    if not isinstance(state, NESTS):
        return function(state)
    return nested_like(state, [map_state(function, part) for part in state])


def nested_like(nest: State, parts: list[Any]) -> State:
    """`parts` as a list, a tuple or a named tuple, whichever `nest` is."""
    return nest._make(parts) if hasattr(nest, "_make") else type(nest)(parts)


def unflatten(leaves: Iterable[Any], like: State) -> State:
    remaining = iter(leaves)
    return map_state(lambda _: next(remaining), like)


def is_shaped(state: State, like: State) -> bool:
    """Whether `state` is made of tensors, nested as `like` is."""
    if not isinstance(like, NESTS):
        return isinstance(state, Tensor)
    return isinstance(state, NESTS) and len(state) == len(like) and all(map(is_shaped, state, like))


def shapes_of(state: State) -> Any:
    """Equal for two states of the same nesting and shapes. It is quick enough for every step."""
    if isinstance(state, NESTS):
        return [each.shape if type(each) is Tensor else shapes_of(each) for each in state]
    return getattr(state, "shape", None)


def describe(state: State) -> str:
    if isinstance(state, NESTS):
        return f"({', '.join(map(describe, state))})"
    return f"tensor{list(state.shape)}" if isinstance(state, Tensor) else type(state).__name__


def detach_state(state: State) -> State:
    """The same state, cut from its history, to carry into the next chunk of a long sequence."""
    return None if state is None else map_state(Tensor.detach, state)
