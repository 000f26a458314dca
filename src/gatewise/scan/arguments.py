"""A cell may change its arguments in place, so it gets its own."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gatewise.errors import GatewiseError
from gatewise.scan.attributes import is_library_class
from gatewise.scan.modes import is_observed
from gatewise.scan.state import State, flatten, map_state
from gatewise.scan.stock import StockCell

# Takes a cell and its arguments, and gives the cell's result.
CellCaller = Callable[..., State]


def copied(arguments: State) -> State:
    return map_state(lambda each: each.clone() if isinstance(each, Tensor) else each, arguments)


def on_copies(cell: Callable[..., State], *arguments: Any) -> State:
    return cell(*copied(arguments))


def caller_for(cell: object) -> CellCaller | None:
    """For many steps of the cell. There is none where it is known to change nothing."""
    if isinstance(cell, StockCell) or is_library_class(type(cell)):
        return None
    return on_copies if is_observed() else _CopyingIfNeeded()


class _CopyingIfNeeded:
    """Copies stop once a step with a state has left them alone. Later steps are only watched."""

    only_reads: bool | None = None

    def __call__(self, cell: Callable[..., State], *arguments: Any) -> State:
        if self.only_reads is False or arguments[1] is None:
            return on_copies(cell, *arguments)
        given = arguments if self.only_reads else copied(arguments)
        tensors = flatten(given)
        try:
            versions = [each._version for each in tensors]
        except RuntimeError:  # a tensor from `inference_mode` does not count its changes
            self.only_reads = False
            return on_copies(cell, *arguments)
        result = cell(*given)
        is_unchanged = versions == [each._version for each in tensors]
        if not self.only_reads:
            # A write through `.data` or NumPy shows only in the numbers.
            pairs = zip(tensors, flatten(arguments), strict=True)
            self.only_reads = is_unchanged and all(a.is_meta or torch.equal(a, b) for a, b in pairs)
        elif not is_unchanged:
            raise GatewiseError(
                "The cell changed an argument in place, which it did not do at its first step, so "
                "it has overwritten an earlier output or a tensor of yours. Begin its forward "
                "with a copy of that argument, as in `h = h.clone()`."
            )
        return result
