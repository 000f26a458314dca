"""Copies of a model, so that the user's own is never run or changed."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gatewise.errors import GatewiseError
from gatewise.scan.state import flatten


def private_copy(model: nn.Module) -> nn.Module:
    """The copy is in eval mode, and every weight in it takes a gradient."""
    if not isinstance(model, nn.Module):
        advice = " Call its own method: model.diagnose(data)." if hasattr(model, "diagnose") else ""
        raise GatewiseError(
            f"the model must be a torch.nn.Module, not {type(model).__name__}.{advice}"
        )
    if isinstance(model, torch.jit.ScriptModule):
        raise GatewiseError("TorchScript hides a model's layers. Pass the module before scripting.")
    while isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        model = model.module
    model = getattr(model, "_orig_mod", model)  # what torch.compile wraps
    copy = deepcopy(model, _stand_ins(model)).eval()
    for weight in copy.parameters():
        weight.requires_grad_(weight.is_floating_point() or weight.is_complex())
    return copy


def twin_of(model: nn.Module) -> nn.Module:
    """A cheap copy, which shares the model's weights."""
    return deepcopy(model, _stand_ins(model) | {id(each): each for each in model.parameters()})


def use_batch_statistics(model: nn.Module) -> None:
    """A batch norm that has seen no data has no statistics, and in eval mode scales nothing."""
    for module in model.modules():
        if getattr(module, "num_batches_tracked", None) == 0:
            module.train()


@contextmanager
def same_random_state() -> Iterator[None]:
    """Whatever is drawn inside the block, from torch, NumPy or Python, is put back."""
    python, numpy = random.getstate(), np.random.get_state()
    devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    try:
        with torch.random.fork_rng(devices=devices):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def _stand_ins(model: nn.Module) -> dict[int, Any]:
    """What `deepcopy` would refuse: a state kept from the last call, an open file, a lock."""
    found: dict[int, Any] = {}
    for module in model.modules():
        for value in flatten([*vars(module).values(), *module.buffers(recurse=False)]):
            if isinstance(value, Tensor):
                if not value.is_leaf:
                    found[id(value)] = value.detach().clone()
            elif not isinstance(value, dict | set) and not callable(value):
                found[id(value)] = value
    return found
