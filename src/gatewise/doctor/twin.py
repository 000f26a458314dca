"""Copies of a model, so that the user's own is never run or changed."""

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


class InstrumentedCell(nn.RNNCellBase):
    """One of torch's cells. A call from a hand-written loop becomes a scan of one step."""

    @property
    def equations(self) -> StockCell:
        mode = "LSTM" if isinstance(self, nn.LSTMCell) else "GRU"
        mode = f"RNN_{self.nonlinearity.upper()}" if isinstance(self, nn.RNNCell) else mode
        return StockCell(mode, (self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh))

    def forward(self, input: Tensor, hx: State = None) -> State:
        if input.dim() == 1:
            start = None if hx is None else map_state(lambda each: each[None], hx)
            batch = InstrumentedCell.forward(self, input[None], start)
            return map_state(lambda each: each[0], batch)
        if hx is None:
            zeros = input.new_zeros(len(input), self.hidden_size)
            hx = (zeros, zeros) if isinstance(self, nn.LSTMCell) else zeros
        if INSIDE_A_SCAN.get():
            return self.equations(input, hx)
        step = scan.Scan(self, "", self.equations, (input[None],), flatten(hx), hx)
        return unflatten(scan.run(step, "eager")[1], hx)


class InstrumentedLSTMCell(InstrumentedCell, nn.LSTMCell): ...


class InstrumentedGRUCell(InstrumentedCell, nn.GRUCell): ...


class InstrumentedRNNCell(InstrumentedCell, nn.RNNCell): ...


INSTRUMENTED: dict[type, type] = {
    nn.LSTM: LSTM,
    nn.GRU: GRU,
    nn.RNN: RNN,
    nn.LSTMCell: InstrumentedLSTMCell,
    nn.GRUCell: InstrumentedGRUCell,
    nn.RNNCell: InstrumentedRNNCell,
}


def private_copy(model: nn.Module) -> nn.Module:
    """The copy is in eval mode, and every weight in it takes a gradient."""
    if not isinstance(model, nn.Module):
        raise GatewiseError(f"the model must be a torch.nn.Module, not {type(model).__name__}.")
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


def instrument(model: nn.Module) -> None:
    """Make torch's recurrent layers and cells run as scans, so that their gates can be seen."""
    for module in model.modules():
        for stock, instrumented in INSTRUMENTED.items():
            if isinstance(module, stock) and not isinstance(module, instrumented):
                kind: type = type(module)
                module.__class__ = (
                    instrumented if kind is stock else _instrumented_subclass(kind, instrumented)
                )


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


@cache
def _instrumented_subclass(subclass: type, instrumented: type) -> type[nn.Module]:
    """A user's subclass keeps its own `forward`, and reaches ours through `super()`."""

    class Instrumented(subclass, instrumented): ...  # type: ignore[misc]

    Instrumented.__name__ = subclass.__name__
    return Instrumented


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
