"""Swap the recurrent layers of a whole model between torch's classes and gatewise's."""

import weakref
from collections.abc import Mapping
from copy import copy
from typing import Any

from torch import nn
from torch.nn.utils import parametrize

from gatewise.nn.drop_in import GRU, LSTM, RNN
from gatewise.nn.layer import AnyModule, Layer
from gatewise.notes import warn

OURS: dict[type, type] = {nn.LSTM: LSTM, nn.GRU: GRU, nn.RNN: RNN}
THEIRS = {ours: theirs for theirs, ours in OURS.items()}
ADDED = ("backend", "checkpoint", "forget_bias", "recurrent_dropout", "__module__")
# After `layer.compile()`, this attribute would go on calling the old layer.
NOT_CARRIED = (*ADDED, "_compiled_call_impl")


def convert(model: AnyModule) -> AnyModule:
    """Replace each of torch's LSTM, GRU and RNN in `model` by gatewise's.

    The new layers have the same Parameter objects and hooks, so an optimiser goes on working.
    The model is changed in place and returned. If it is itself such a layer, use the result.

    Example:
        >>> convert(torch.nn.ModuleList([torch.nn.GRU(16, 64)]))[0].backend
        'auto'
    """
    return _swap_within(model, OURS, {})


def revert(model: AnyModule) -> AnyModule:
    """Undo `convert`, for tools that know only torch's own classes, such as `quantize_dynamic`.

    Torch's layers take no `lengths` or `resets`, and have no `recurrent_dropout`.
    """
    return _swap_within(model, THEIRS, {})


def _swap_within(module: Any, classes: Mapping[type, type], done: dict[nn.Module, Any]) -> Any:
    """A layer that the model holds in two places stays one layer."""
    if module is None or module in done:
        return done.get(module)
    kind = parametrize.type_before_parametrizations(module)
    done[module] = _recast(module, classes[kind]) if kind in classes else module
    is_converted = classes is OURS and isinstance(module, Layer)
    if isinstance(module, tuple(classes)) and kind not in classes and not is_converted:
        warn(f"{kind.__name__} is a subclass, so it was left as it is. Change its base class.")
    for name, child in module._modules.items():
        module._modules[name] = _swap_within(child, classes, done)
    return done[module]


def _recast(old: nn.RNNBase, kind: Any) -> nn.RNNBase:
    if rate := getattr(old, "recurrent_dropout", 0):
        warn(f"Torch's {kind.__name__} has no recurrent_dropout, so {rate} no longer applies.")
    new = kind.__new__(kind)
    own = {name: value for name, value in vars(old).items() if name not in NOT_CARRIED}
    # The tables of hooks stay shared, so that a hook's handle still removes it.
    for name in ("_parameters", "_buffers", "_modules", "_flat_weights"):
        own[name] = copy(own[name])
    if issubclass(kind, Layer):
        new._mark_as_leaf()
    nn.Module.__setstate__(new, own)
    for hook in new._load_state_dict_pre_hooks.values():
        if getattr(hook, "with_module", False):  # it holds the old layer, and only weakly
            hook.module = weakref.ref(new)
    if parametrize.is_parametrized(old):
        parametrize._inject_new_class(new)
        for name in new.parametrizations:
            parametrize._inject_property(new, name)
    return new
