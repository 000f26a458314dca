"""Torch's LSTM, GRU and RNN on generated kernels.

They are subclasses, so the arguments, weights, initialisation and `state_dict` are torch's own.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from gatewise.errors import GatewiseError
from gatewise.nn.layer import Layer, check_backend, outside_torch_compile
from gatewise.nn.recurrent import check_state_type
from gatewise.nn.sequences import Lengths, Packing, Sequences
from gatewise.scan import run
from gatewise.scan.dispatch import is_intercepted, obstacle
from gatewise.scan.state import State, describe, flatten, is_shaped, map_state, unflatten
from gatewise.scan.stock import StockCell


class _DropIn(Layer, nn.RNNBase):
    def __init__(
        self, *args: Any, backend: str = "auto", checkpoint: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.backend, self.checkpoint = check_backend(backend), checkpoint

    @outside_torch_compile
    def forward(
        self,
        input: Tensor | PackedSequence,
        hx: State = None,
        lengths: Lengths = None,
        resets: Tensor | None = None,
    ) -> tuple[Any, State]:
        """As torch's, with the `lengths` and `resets` of `Recurrent`."""
        plain = lengths is None and resets is None
        if isinstance(input, PackedSequence):
            if not plain:
                raise GatewiseError("A PackedSequence has its own lengths, and takes no resets.")
            if self._leaves_to_torch(input.data):
                return super().forward(input, hx)
            packing = Packing(input)
            outputs, hx = run_stock(self, packing.padded(), hx, self.backend, self.checkpoint)
            return packing.pack(outputs), hx
        if not isinstance(input, Tensor):
            raise TypeError(f"The input must be a tensor, not {type(input).__name__}.")
        if plain and self._leaves_to_torch(input):
            return super().forward(input, hx)
        if input.dim() != 2:
            sequences = Sequences.check(input, lengths, resets, (), self.batch_first)
            outputs, hx = run_stock(self, sequences, hx, self.backend, self.checkpoint)
            return sequences.as_given(outputs), hx
        lengths = None if lengths is None else torch.as_tensor(lengths).reshape(-1)
        resets = None if resets is None else torch.as_tensor(resets)[:, None]
        sequences = Sequences.check(input[:, None], lengths, resets, (), batch_first=False)
        hx = None if hx is None else map_state(lambda each: each.unsqueeze(1), hx)
        outputs, hx = run_stock(self, sequences, hx, self.backend, self.checkpoint)
        return outputs[:, 0], map_state(lambda each: each[:, 0], hx)

    def _leaves_to_torch(self, x: Tensor) -> bool:
        """Where the kernel cannot run, torch's layer (cuDNN, on a GPU) is better than the loop."""
        free = self.backend == "auto" and not self.checkpoint and not is_intercepted()
        return free and obstacle(x) is not None


def run_stock(
    layer: nn.RNNBase, sequences: Sequences, hx: State, backend: str, checkpoint: bool = False
) -> tuple[Tensor, State]:
    """Run the weights of any torch LSTM, GRU or RNN as scans. The outputs have time first."""
    directions = ("", "_reverse") if layer.bidirectional else ("",)
    hx = _checked_state(layer, sequences, hx, layer.num_layers * len(directions))
    starts = zip(*(each.unbind() for each in flatten(hx)), strict=True)
    finals = []
    for depth in range(layer.num_layers):
        parts = []
        for direction in directions:
            scan = sequences.scan(
                bool(direction),
                layer=layer,
                suffix=f"_l{depth}{direction}" if layer.num_layers > 1 else direction,
                cell=StockCell.of(layer, f"_l{depth}{direction}"),
                state=next(starts),
                nesting=hx,
                checkpoint=checkpoint,
            )
            outputs, final = run(scan, backend)
            parts.append(outputs)
            finals.append(final)
        if layer.bidirectional:
            outputs = sequences.as_given(torch.cat(list(map(sequences.as_given, parts)), dim=2))
        if depth + 1 < layer.num_layers:
            dropped = nn.functional.dropout(outputs, layer.dropout, layer.training)
            sequences = sequences.with_input(dropped)
    return outputs, unflatten(map(torch.stack, zip(*finals, strict=True)), hx)


def _checked_state(layer: nn.RNNBase, sequences: Sequences, hx: State, count: int) -> State:
    x = sequences.inputs[0]
    if x.dim() != 3:
        raise ValueError(f"{layer.mode}: Expected input to be 2D or 3D, got {x.dim()}D instead")
    layer.check_input(x, None)
    h_width = layer.proj_size or layer.hidden_size
    widths = (h_width, layer.hidden_size) if layer.mode == "LSTM" else h_width
    if hx is None:
        return map_state(lambda width: x.new_zeros(count, sequences.rows, width), widths)
    shapes = [(count, sequences.rows, width) for width in flatten(widths)]
    if not is_shaped(hx, widths) or [each.shape for each in flatten(hx)] != shapes:
        # The type that torch raises here, for programs that catch it.
        expected = " and ".join(map(str, shapes))
        raise RuntimeError(f"Expected hidden size {expected}, got {describe(hx)}")
    check_state_type(flatten(hx), x)
    return tuple(hx) if isinstance(hx, list) else hx


class LSTM(_DropIn, nn.LSTM):
    """`torch.nn.LSTM`, with `backend` and `checkpoint` as in `Recurrent`.

    Example:
        >>> lstm = LSTM(16, 64, num_layers=2, bidirectional=True)
        >>> outputs, (h, c) = lstm(torch.randn(100, 3, 16), lengths=[100, 40, 0])
        >>> outputs.shape, h.shape
        (torch.Size([100, 3, 128]), torch.Size([4, 3, 64]))
    """


class GRU(_DropIn, nn.GRU):
    """`torch.nn.GRU`, with `backend` and `checkpoint` as in `Recurrent`."""


class RNN(_DropIn, nn.RNN):
    """`torch.nn.RNN`, with `backend` and `checkpoint` as in `Recurrent`."""
