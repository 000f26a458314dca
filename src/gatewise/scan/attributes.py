"""What a cell holds: to learn whether a step changes it, or whether it changed between calls."""

from operator import is_
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_module

TORCH_PARTS = (nn.Linear, nn.LayerNorm, nn.LSTMCell, nn.GRUCell, nn.RNNCell)
HOOKS = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")


def same(a: object, b: object) -> bool:
    if a is b:
        return True
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return a.shape == b.shape and bool(torch.isclose(a, b, 0, 0, equal_nan=True).all())
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(same, a, b))
    return isinstance(a, int | float | str | torch.device) and a == b


class Attributes:
    """A snapshot of a cell's attributes, and of the lists and dicts among them."""

    def __init__(self, cell: object) -> None:
        self.copies: list[tuple[str, Any, Any]] = []
        for module in cell.modules() if isinstance(cell, nn.Module) else ():
            self.copies.append(("", vars(module), vars(module).copy()))
            held = (pair for pair in vars(module).items() if type(pair[1]) in (dict, list))
            self.copies += [(name, each, each.copy()) for name, each in held]

    def changed(self) -> str | None:
        """The name of an attribute that has changed."""
        for name, holder, copy in self.copies:
            if type(holder) is list:
                if not same(holder, copy):
                    return name
            elif len(holder) != len(copy) or not all(map(is_, holder.values(), copy.values())):
                for key in holder.keys() | copy.keys():
                    if not same(holder.get(key, self), copy.get(key, self)):
                        return str(key) if name in ("", "_buffers") else name
        return None

    def restore(self) -> None:
        if self.changed() is None:
            return
        for _, holder, copy in self.copies:
            holder.clear()
            (holder.extend if type(holder) is list else holder.update)(copy)


def sealed_contents(cell: object) -> list[object] | None:
    """Everything that a step of `cell` depends on, or None if that cannot be known.

    It can be for gatewise's and torch's own cells, whose code reads nothing but their attributes.
    A user's code may read a global, a closure or another object, and so may a hook.
    """
    contents: list[object] = []
    pending: list[Any] = [cell]
    for module in pending:
        kind, own = type(module), getattr(module, "__dict__", {})
        if kind not in TORCH_PARTS and not kind.__module__.startswith("gatewise.cells."):
            return None
        if "forward" in own or any(own[f"_{hooks}"] for hooks in HOOKS):
            return None
        children = [each for each in own["_modules"].values() if each is not None]
        contents += [kind.forward, *own.values(), *own["_parameters"].values(), *children]
        pending += children
    return None if any(getattr(torch_module, f"_global_{each}") for each in HOOKS) else contents
