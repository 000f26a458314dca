"""One pass of one cell over a batch of sequences, as every backend receives it."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gatewise.errors import GatewiseError
from gatewise.scan.arguments import CellCaller
from gatewise.scan.modes import is_observed
from gatewise.scan.state import State, describe, flatten, is_shaped, unflatten

# The output, and the state as a flat tuple: of one step, or of a whole scan.
Outcome = tuple[Tensor, tuple[Tensor, ...]]


def take_rows(tensors: tuple[Tensor, ...], rows: Tensor) -> tuple[Tensor, ...]:
    return tuple([each[rows] for each in tensors])


@dataclass(slots=True)
class Scan:
    """Shapes, types and lengths have been checked. Sequences are (time, batch, ...)."""

    layer: nn.Module
    # Tells a layer's scans apart, as torch does its weights: "", "_reverse", "_l1_reverse".
    suffix: str
    cell: Callable[..., State]
    inputs: tuple[Tensor, ...]
    state: tuple[Tensor, ...]
    # The cell's state, nested as the cell takes it. Only the nesting matters.
    nesting: State
    # On the CPU, as int64.
    lengths: Tensor | None = None
    # (time, batch) bool: the row starts afresh just before this scan reaches that time.
    resets: Tensor | None = None
    # Starting afresh means calling the cell with None, not with zeros.
    has_own_start: bool = False
    reverse: bool = False
    checkpoint: bool = False
    # The output is (time, batch, ...), but has the batch first in memory.
    batch_first: bool = False
    # Each is (batch, ...), and holds for all steps. `step` passes them after the extra inputs.
    context: tuple[Tensor, ...] = ()
    # `resets` is true in all rows at the scan's first step, and nowhere else.
    resets_only_first: bool = False
    # Without one, `step` gives the cell the tensors themselves, which it may change in place.
    caller: CellCaller | None = None

    def step(self, x: Tensor, state: tuple[Tensor, ...] | None, *extra: Tensor) -> Outcome:
        """Call the cell once, whichever way it returns its result."""
        nested = None if state is None else unflatten(state, self.nesting)
        if self.caller:
            result = self.caller(self.cell, (x, nested, *extra), self.context)
        else:
            result = self.cell(x, nested, *extra, *self.context)
        if is_shaped(result, self.nesting):
            new_state = flatten(result)
            output = new_state[0]
        elif is_shaped(result, (None, self.nesting)):
            output, new_state = result[0], flatten(result[1])
        else:
            raise self._mismatch(result, "its new state, or (output, new state)")
        for old, new in zip(self.state, new_state, strict=True):
            if new.shape != (x.shape[0], *old.shape[1:]):
                raise self._mismatch(result, "a state of the same shapes")
        return output, new_state

    def stand_ins(self, time: int) -> Tensor:
        """The row that the cell gets in each place: its own, or the longest once that has ended.

        Padding must not reach the cell: a NaN there would come back as 0 * NaN in the gradient.
        """
        assert self.lengths is not None
        rows = torch.arange(self.lengths.shape[0], device=self.lengths.device)
        return rows.where(self.lengths > time, self.lengths.int().argmax())

    def readable_context(self) -> tuple[Tensor, ...]:
        if self.lengths is None or not self.context or (not is_observed() and self.lengths.all()):
            return self.context
        return take_rows(self.context, self.stand_ins(0))

    def _mismatch(self, result: State, wanted: str) -> GatewiseError:
        return GatewiseError(
            f"{type(self.cell).__name__} returned {describe(result)} for the state "
            f"{describe(unflatten(self.state, self.nesting))}. It must return {wanted}. "
            "Check state_sizes."
        )
