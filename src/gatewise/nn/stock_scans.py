"""Run the weights of any torch LSTM, GRU or RNN as scans."""

from operator import is_
from typing import Any

import torch
from torch import Tensor, nn

from gatewise.errors import GatewiseError
from gatewise.nn.sequences import PackedLayout, Sequences
from gatewise.scan import run
from gatewise.scan.state import State, describe, flatten, shapes_of
from gatewise.scan.stock import StockCell


def run_stock(
    layer: nn.RNNBase,
    sequences: Sequences,
    hx: State,
    backend: str,
    checkpoint: bool = False,
    packing: PackedLayout | None = None,
) -> tuple[Tensor, State]:
    """The outputs have time first, in memory too.

    Torch's have that layout, and the layout decides which numbers a later dropout takes.
    """
    directions = ("", "_reverse") if layer.bidirectional else ("",)
    cells = [StockCell.of(layer.mode, each, layer.bias) for each in weights_by_cell(layer)]
    starts = _starts(layer, sequences.inputs[0], hx, len(cells))
    nesting = (None, None) if layer.mode == "LSTM" else None
    x = sequences.inputs[0]
    finals: list[tuple[Tensor, ...]] = []
    for depth in range(layer.num_layers):
        if depth and layer.dropout and layer.training:
            x = _dropout(x, layer.dropout, packing)
        parts = []
        for direction in directions:
            cell, state = cells[len(finals)], starts[len(finals)]
            suffix = f"_l{depth}{direction}" if layer.num_layers > 1 else direction
            scan = sequences.scan(layer, suffix, cell, state, nesting, reverse=bool(direction))
            scan.inputs, scan.checkpoint = (x, *_recurrent_mask(layer, x, state[0])), checkpoint
            outputs, final = run(scan, backend)
            parts.append(outputs)
            finals.append(final)
        x = torch.cat(parts, dim=2) if layer.bidirectional else outputs
    stacked = tuple(map(torch.stack, zip(*finals, strict=True)))
    return x, stacked if nesting else stacked[0]


def weights_by_cell(layer: nn.RNNBase) -> list[list[Any]]:
    """The weights of each layer and direction, for one call.

    A parametrization may be random or keep a state, so it must run just as often as in torch's
    layer. Torch's way of gathering the weights ensures that, but is slow where none has changed.
    """
    held = map(layer._parameters.get, layer._flat_weights_names)
    if not all(map(is_, held, layer._flat_weights)):
        layer._update_flat_weights()
    flat, count = layer._flat_weights, len(layer._all_weights[0])
    return [flat[first : first + count] for first in range(0, len(flat), count)]


def _dropout(x: Tensor, rate: float, packing: PackedLayout | None) -> Tensor:
    """A seed gives torch's masks, which for a packed batch are drawn in its order."""
    if packing is None:
        return nn.functional.dropout(x, rate)
    return packing.pad(nn.functional.dropout(packing.pack(x).data, rate))


def _recurrent_mask(layer: nn.RNNBase, x: Tensor, h: Tensor) -> tuple[Tensor, ...]:
    """A further input that repeats one mask at every step, or else nothing."""
    rate = getattr(layer, "recurrent_dropout", 0.0)
    if not (rate and layer.training):
        return ()
    return (nn.functional.dropout(h.new_ones(h.shape), rate).expand(x.shape[0], -1, -1),)


def _starts(layer: nn.RNNBase, x: Tensor, hx: State, count: int) -> list[tuple[Tensor, ...]]:
    """The state from which each layer and direction starts. The errors are torch's types."""
    if x.dim() != 3:
        raise ValueError(f"{layer.mode}: Expected input to be 2D or 3D, got {x.dim()}D instead")
    layer.check_input(x, None)
    rows, widths = x.shape[1], [layer.proj_size or layer.hidden_size]
    widths += [layer.hidden_size] if layer.mode == "LSTM" else []
    if hx is None:
        zeros = {width: x.new_zeros((rows, width)) for width in dict.fromkeys(widths)}
        return [tuple([zeros[width] for width in widths])] * count
    shapes = [(count, rows, width) for width in widths]
    if shapes_of(hx) != (shapes if layer.mode == "LSTM" else shapes[0]):
        expected = " and ".join(map(str, shapes))
        raise RuntimeError(f"Expected hidden size {expected}, got {describe(hx)}")
    state = flatten(hx)
    for each in state:
        mixed = each.dtype != x.dtype and not torch.is_autocast_enabled(x.device.type)
        if mixed or each.device != x.device:
            raise GatewiseError(
                f"The state is {each.dtype} on {each.device}, but x is {x.dtype} on {x.device}."
            )
    if count == 1:  # quicker than `unbind`, going backward too
        return [tuple([each.squeeze(0) for each in state])]
    return list(zip(*[each.unbind() for each in state], strict=True))
