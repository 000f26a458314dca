"""Write a cell as a function that asks for its state where it needs it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gatewise.estimator.stepwise.floats import InFloats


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
        with InFloats():
            output = self.step(x, carried)
        return _row(output), tuple(_row(slot.value) for slot in carried.slots)


def _row(values: Tensor) -> Tensor:
    return values.float().reshape(1, -1)
