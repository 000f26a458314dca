"""Find the initial state of a cell that makes its own."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from gatewise.scan.python_state import undisturbed
from gatewise.scan.state import State, flatten, map_state


def initial_state(cell: nn.Module, zeros: State, x: Tensor, *others: Tensor) -> State:
    """The state that a cell makes for itself when it is given None, or else `zeros`.

    A cell never returns that state. But once it has made it, it goes on with the same torch calls
    as for a given state, and each tensor of its own stands where the given one stood.
    """
    given = map_state(torch.ones_like, zeros)
    later, first = _calls_of(cell, x, given, others), _calls_of(cell, x, None, others)
    unmatched, found = {id(each) for each in flatten(given)}, dict[int, Any]()
    for (function, arguments), (same, own) in zip(later[::-1], first[::-1], strict=False):
        if function != same or len(arguments) != len(own):
            break
        found |= {id(a): b for a, b in zip(arguments, own, strict=True) if id(a) in unmatched}
        unmatched -= found.keys()

    def start(one: Tensor) -> Tensor:
        with suppress(TypeError, RuntimeError):  # it is no number, or does not broadcast
            return (torch.zeros_like(one) + found.get(id(one), 0)).expand_as(one).to(one.dtype)
        return torch.zeros_like(one)

    return map_state(start, given)


def _calls_of(cell: nn.Module, x: Tensor, state: State, others: Sequence[Tensor]) -> list[Any]:
    with undisturbed(cell), CallLog() as log:
        result = cell(x, state, *others)
    calls = [(function, given) for function, given, made in log.calls if any(map(Tensor.dim, made))]
    return [*calls, (None, flatten(result))]


class CallLog(TorchFunctionMode):
    """The torch calls that compute a tensor, each with its arguments and its results."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[Callable[..., Any], tuple[Any, ...], list[Tensor]]] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if made := [each for each in flatten(result) if isinstance(each, Tensor)]:
            self.calls.append((func, flatten((args, list((kwargs or {}).values()))), made))
        return result
