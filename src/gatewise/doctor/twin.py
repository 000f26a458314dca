"""A copy of a model whose recurrent layers all run as scans, so that their gates can be seen."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gatewise import scan
from gatewise.doctor.probe import INSIDE_A_SCAN
from gatewise.errors import GatewiseError
from gatewise.nn import GRU, LSTM, RNN
from gatewise.scan.state import State, flatten, map_state, unflatten
from gatewise.scan.stock import StockCell


class OpenCell(nn.RNNCellBase):
    """One of torch's cells. A call from a hand-written loop becomes a scan of one step."""

    @property
    def equations(self) -> StockCell:
        mode = "LSTM" if isinstance(self, nn.LSTMCell) else "GRU"
        mode = f"RNN_{self.nonlinearity.upper()}" if isinstance(self, nn.RNNCell) else mode
        return StockCell(mode, (self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh))

    def forward(self, input: Tensor, hx: State = None) -> State:
        if input.dim() == 1:
            start = None if hx is None else map_state(lambda each: each[None], hx)
            return map_state(lambda each: each[0], OpenCell.forward(self, input[None], start))
        if hx is None:
            zeros = input.new_zeros(len(input), self.hidden_size)
            hx = (zeros, zeros) if isinstance(self, nn.LSTMCell) else zeros
        if INSIDE_A_SCAN.get():
            return self.equations(input, hx)
        step = scan.Scan(self, "", self.equations, (input[None],), flatten(hx), hx)
        return unflatten(scan.run(step, "eager")[1], hx)


OPENINGS: dict[type, type] = {
    nn.LSTM: LSTM,
    nn.GRU: GRU,
    nn.RNN: RNN,
    **{
        cell: type(cell.__name__, (OpenCell, cell), {})
        for cell in (nn.LSTMCell, nn.GRUCell, nn.RNNCell)
    },
}


def twin_of(model: nn.Module) -> nn.Module:
    """The copy is in eval mode, and every weight in it takes a gradient."""
    if not isinstance(model, nn.Module):
        raise GatewiseError(f"the model must be a torch.nn.Module, not {type(model).__name__}.")
    if isinstance(model, torch.jit.ScriptModule):
        raise GatewiseError("TorchScript hides a model's layers. Pass the module before scripting.")
    while isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        model = model.module
    model = getattr(model, "_orig_mod", model)  # what torch.compile wraps
    twin = deepcopy(model, _stand_ins(model)).eval()
    for module in twin.modules():
        _open(module)
        # A batch norm that has seen no data has no statistics, and would scale nothing.
        if getattr(module, "num_batches_tracked", None) == 0:
            module.train()
    for weight in twin.parameters():
        weight.requires_grad_(weight.is_floating_point())
    return twin


@contextmanager
def same_random_state() -> Iterator[None]:
    """Whatever the model draws within, from torch, NumPy or Python, is put back."""
    python, numpy = random.getstate(), np.random.get_state()
    devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    try:
        with torch.random.fork_rng(devices=devices):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def _open(module: nn.Module) -> None:
    for closed, opened in OPENINGS.items():
        if isinstance(module, closed) and not isinstance(module, opened):
            kind: type = type(module)
            module.__class__ = opened if kind is closed else _beneath(kind, opened)
            vars(module).update(backend="auto", checkpoint=False)


@cache
def _beneath(subclass: type, opened: type) -> type[nn.Module]:
    """A user's subclass keeps its own `forward`, and reaches ours through `super()`."""
    return type(subclass.__name__, (subclass, opened), {})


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
