"""What a cell holds: its hooks, and for the library's own cells everything that a step reads."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

from torch import nn
from torch.nn.modules import module as torch_module

TORCH_PARTS = (nn.Linear, nn.LayerNorm, nn.LSTMCell, nn.GRUCell, nn.RNNCell)
HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_GLOBAL_HOOKS = [getattr(torch_module, f"_global{each}") for each in HOOKS]
_hooks_of = itemgetter(*HOOKS)


def direct_call(cell: Any) -> Callable[..., Any]:
    """The cell's `forward` if calling the cell would do nothing more. That saves a microsecond."""
    is_plain = type(cell).__call__ is nn.Module.__call__ and not cell._compiled_call_impl
    hooked = any(_hooks_of(vars(cell))) or any(_GLOBAL_HOOKS)
    return cell.forward if is_plain and not hooked else cell


def is_library_class(kind: type) -> bool:
    return kind in TORCH_PARTS or kind.__module__.startswith("gatewise.cells.")


def sealed_contents(cell: object) -> list[object] | None:
    """Everything that a step of `cell` depends on, or None if that cannot be known.

    It can be for gatewise's and torch's own cells, whose code reads nothing but their attributes.
    A user's code may read a global, a closure or another object, and so may a hook.
    """
    contents: list[object] = []
    pending: list[Any] = [cell]
    for module in pending:
        kind, own = type(module), getattr(module, "__dict__", {})
        if not is_library_class(kind):
            return None
        if "forward" in own or any(_hooks_of(own)):
            return None
        children = [each for each in own["_modules"].values() if each is not None]
        contents += [kind.forward, *own.values(), *own["_parameters"].values(), *children]
        pending += children
    return None if any(_GLOBAL_HOOKS) else contents
