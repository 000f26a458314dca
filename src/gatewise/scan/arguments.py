"""A cell may change its arguments in place, so it gets its own."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gatewise.errors import GatewiseError
from gatewise.scan.attributes import is_library_class
from gatewise.scan.buffers import same_numbers
from gatewise.scan.modes import is_observed
from gatewise.scan.state import State, map_state
from gatewise.scan.stock import StockCell

Arguments = tuple[Any, ...]
# Takes a cell, the arguments of one step and the context, and gives the cell's result.
CellCaller = Callable[[Callable[..., State], Arguments, Arguments], State]
_HOOKS = ("_forward_pre_hooks", "_forward_hooks")


def copied(arguments: State) -> State:
    return map_state(lambda each: each.clone() if isinstance(each, Tensor) else each, arguments)


def on_copies(cell: Callable[..., State], arguments: Arguments, context: Arguments) -> State:
    return cell(*copied((*arguments, *context)))


def caller_for(cell: object) -> CellCaller | None:
    """For many steps of the cell. There is none where it is known to change nothing."""
    is_known = isinstance(cell, StockCell) or is_library_class(type(cell))
    if is_known and not any(getattr(cell, hooks, None) for hooks in _HOOKS):
        return None
    return on_copies if is_observed() else _SharingContext()


class _SharingContext:
    """A context that is only read is shared, as autograd would keep a copy for each step."""

    only_reads: bool | None = None

    def __call__(
        self, cell: Callable[..., State], arguments: Arguments, context: Arguments
    ) -> State:
        # A tensor from `inference_mode` does not count its changes.
        if not context or self.only_reads is False or torch.is_inference_mode_enabled():
            return on_copies(cell, arguments, context)
        shared = self.only_reads and not any(each.is_inference() for each in context)
        given = context if shared else tuple(each.clone() for each in context)
        versions = [each._version for each in given]
        result = cell(*copied(arguments), *given)
        is_unchanged = versions == [each._version for each in given]
        if not shared:
            # A write through `.data` or NumPy shows only in the numbers.
            is_alike = context[0].is_meta or all(map(same_numbers, given, context))
            self.only_reads = is_unchanged and is_alike
        elif not is_unchanged:
            raise GatewiseError(
                "The cell changed its context in place, which it did not do at its first step, so "
                "it has overwritten a tensor of yours. Keep what changes in the cell's state."
            )
        return result
