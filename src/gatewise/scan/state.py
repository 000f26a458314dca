"""A cell's state: one tensor, or tuples of them to any depth."""

from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor

State = Any


def flatten(state: State) -> tuple[Any, ...]:
    if isinstance(state, tuple | list):
        return tuple([leaf for part in state for leaf in flatten(part)])
    return (state,)


def map_state(function: Callable[[Any], Any], state: State) -> State:
    if not isinstance(state, tuple | list):
        return function(state)
    parts = [map_state(function, part) for part in state]
    return state._make(parts) if hasattr(state, "_make") else type(state)(parts)


def unflatten(leaves: Iterable[Any], like: State) -> State:
    remaining = iter(leaves)
    return map_state(lambda _: next(remaining), like)


def is_shaped(state: State, like: State) -> bool:
    """Whether `state` is made of tensors, nested as `like` is."""
    if not isinstance(like, tuple | list):
        return isinstance(state, Tensor)
    return (
        isinstance(state, tuple | list)
        and len(state) == len(like)
        and all(map(is_shaped, state, like))
    )


def describe(state: State) -> str:
    if isinstance(state, tuple | list):
        return f"({', '.join(map(describe, state))})"
    return f"tensor{list(state.shape)}" if isinstance(state, Tensor) else type(state).__name__


def detach_state(state: State) -> State:
    """The same state, cut from its history, to carry into the next chunk of a long sequence."""
    return None if state is None else map_state(Tensor.detach, state)
