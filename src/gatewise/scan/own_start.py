"""Find the initial state of a cell that makes its own."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from gatewise.scan.arguments import copied
from gatewise.scan.layout import MOVES
from gatewise.scan.python_state import undisturbed
from gatewise.scan.state import State, flatten, map_state
from gatewise.scan.tracer import DESCRIBES, identify, owner_of


def initial_state(cell: nn.Module, zeros: State, x: Tensor, *others: Tensor) -> State:
    """The state that a cell makes for itself when it is given None, or else `zeros`.

    A cell never returns that state. But once it has made it, it goes on with the same torch calls
    as for a given state, and each tensor of its own stands where the given one stood.
    """
    given = map_state(torch.ones_like, zeros)
    later, first = _calls_of(cell, x, given, others), _calls_of(cell, x, None, others)
    ids, found = {id(each) for each in flatten(given)}, dict[int, Any]()
    for (function, arguments, _), (same, own, old) in zip(later[::-1], first[::-1], strict=False):
        if function != same or len(arguments) != len(own):
            break
        found = {id(a): b for a, b in zip(arguments, own, strict=True) if id(a) in ids} | found
        for theirs, ours, before in zip(arguments, own, flatten(old), strict=False):
            if before is not None and id(owner_of(theirs)) in ids:
                ours.copy_(before)  # undoes an update in place

    def start(one: Tensor) -> Tensor:
        with suppress(TypeError, RuntimeError):  # it is no number, or does not broadcast
            return (torch.zeros_like(one) + found.get(id(one), 0)).expand_as(one).to(one.dtype)
        return torch.zeros_like(one)

    return map_state(start, given)


def _calls_of(cell: nn.Module, x: Tensor, state: State, others: Sequence[Tensor]) -> list[Any]:
    x, *others = copied((x, *others))
    with undisturbed(cell), CallLog() as log:
        result = cell(x, state, *others)
    calls = [call for *call, made in log.calls if any(map(Tensor.dim, made))]
    return [*calls, (None, flatten(result), None)]


class CallLog(TorchFunctionMode):
    """The torch calls that give tensors, with their arguments, overwritten numbers and results."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[Callable[..., Any], tuple[Any, ...], Any, list[Tensor]]] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        name, in_place = identify(func)
        old = copied(args[0]) if args and in_place and name not in DESCRIBES | MOVES else None
        result = func(*args, **(kwargs or {}))
        if made := [each for each in flatten((result, old)) if isinstance(each, Tensor)]:
            self.calls.append((func, flatten((args, list((kwargs or {}).values()))), old, made))
        return result
