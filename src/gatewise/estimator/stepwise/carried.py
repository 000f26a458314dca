"""Write a cell as a function that asks for its state where it needs it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


@dataclass
class Slot:
    """A part of the state. Whatever `value` holds when the step ends is kept for the next."""

    name: str
    value: Tensor


class Carried:
    """Hands out the parts of a state, in the order that they are asked for. They start at zero."""

    def __init__(self, state: Sequence[Tensor] | None) -> None:
        self._state = state
        self.slots: list[Slot] = []

    def take(self, name: str, *shape: int) -> Slot:
        old = torch.zeros(shape) if self._state is None else self._state[len(self.slots)]
        self.slots.append(Slot(name, old.reshape(shape)))
        return self.slots[-1]


class FunctionCell(nn.Module):
    """`step` takes one row, (1, input_size), and gives one.

    Attributes:
        state_names, state_sizes: Of the parts that it takes, found by a trial step.
    """

    def __init__(self, step: Callable[[Tensor, Carried], Tensor], input_size: int) -> None:
        super().__init__()
        self.step, self.input_size, trial = step, input_size, Carried(None)
        with torch.no_grad():
            step(torch.zeros(1, input_size), trial)
        self.state_names = tuple(slot.name for slot in trial.slots)
        self.state_sizes = tuple(slot.value.numel() for slot in trial.slots)

    def forward(self, x: Tensor, state: Sequence[Tensor]) -> tuple[Tensor, tuple[Tensor, ...]]:
        carried = Carried(state)
        with _InFloats():
            output = self.step(x, carried)
        return _row(output), tuple(_row(slot.value) for slot in carried.slots)


def _row(values: Tensor) -> Tensor:
    return values.float().reshape(1, -1)


class _InFloats(TorchFunctionMode):
    """A graph has neither integers nor empty tensors, which the code around a cell may use."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func is Tensor.long and args[0].is_floating_point():
            return args[0].sign() * args[0].abs().floor()
        if func is nn.functional.embedding:
            codes, table = args[:2]
            one_hot = codes[..., None] == torch.arange(float(len(table)))
            return nn.functional.linear(one_hot.float(), table.t())
        if func is torch.as_tensor and isinstance(args[0], Tensor):
            return args[0].to(kwargs["dtype"]) if kwargs and kwargs.get("dtype") else args[0]
        if func is Tensor.__getitem__ and _is_plain(args[1]):
            blank = torch.empty(args[0].shape)[args[1]]
            if not blank.numel():
                return blank
        if func is torch.cat:
            args = ([part for part in args[0] if part.numel()] or args[0], *args[1:])
        return func(*args, **(kwargs or {}))


def _is_plain(index: Any) -> bool:
    return not any(isinstance(x, Tensor) for x in (index if isinstance(index, tuple) else [index]))
