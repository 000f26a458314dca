"""Inference on a drop-in layer, with almost no Python between the call and its kernels.

Most of a short call's time goes into describing it as scans. A plain call needs none of that: each
layer and direction advances its part of the final state, and writes its part of the output.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gatewise.backends.cpu.program import CpuKernel, CpuLaunch, Threads, compile_step
from gatewise.backends.cpu.row_order import RowOrder
from gatewise.backends.cpu.target import host
from gatewise.backends.cpu.workspace import FLOAT_BYTES
from gatewise.errors import CompileError
from gatewise.scan import Scan, trace
from gatewise.scan.fused import room, torch_threads
from gatewise.scan.kernel import is_in_memory
from gatewise.scan.modes import PLAIN_TENSORS
from gatewise.scan.state import State
from gatewise.scan.stock import StockCell, weights_named

GATES = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}
# Beyond this, torch multiplies one row by the weights sooner than a kernel can pack them.
WIDEST_FOR_ONE_ROW = 128


class _Prepared(NamedTuple):
    kernel: CpuKernel
    order: RowOrder
    threads: Threads
    # For each of the step's operands: its place among the layer's weights, its shape and strides.
    operands: list[tuple[int, torch.Size, tuple[int, ...]]]


def infer_directly(layer: nn.RNNBase, x: Tensor, hx: State) -> tuple[Tensor, State] | None:
    """The layer's result, or None for anything unusual or wrong, which scans deal with."""
    shape, hidden = x.shape, layer.hidden_size
    if layer.proj_size or (layer.dropout and layer.training) or torch.is_autocast_enabled("cpu"):
        return None
    if len(shape) != 3 or 0 in shape or not _is_plain(x, (*shape[:2], layer.input_size)):
        return None
    steps, rows, width = shape
    if steps == rows == 1 and hidden > WIDEST_FOR_ONE_ROW:
        return None
    strides = rows * width, width
    if layer.batch_first:
        steps, rows, strides = rows, steps, strides[::-1]
    names, directions = layer._all_weights, 1 + layer.bidirectional
    state = _copied_state(x, hx, layer.mode == "LSTM", (len(names), rows, hidden))
    if state is None:
        return None

    threads, wide = torch_threads(), directions * hidden
    for index, own_names in enumerate(names):
        is_reversed = index % directions
        if not is_reversed:
            outputs = room(steps, rows, wide)
        try:
            ready = _prepare(
                layer.mode, layer.bias, steps, rows, width, hidden, is_reversed, threads
            )
        except CompileError:
            return None
        buffers = [x.data_ptr(), *strides, 1]
        for each in state:
            buffers += (each.data_ptr() + index * rows * hidden * FLOAT_BYTES, hidden, 1)
        weights = weights_named(layer, own_names)
        for place, weight_shape, weight_strides in ready.operands:
            if not _is_plain(weights[place], weight_shape):
                return None
            buffers += (weights[place].data_ptr(), *weight_strides)
        buffers += (outputs.data_ptr() + is_reversed * hidden * FLOAT_BYTES, rows * wide, wide, 1)
        CpuLaunch(ready.kernel, ready.order, ready.threads, buffers).run(0, steps)
        if is_reversed == directions - 1:
            x, width, strides = outputs, wide, (rows * wide, wide)
    return x.transpose(0, 1) if layer.batch_first else x, state if len(state) > 1 else state[0]


def _is_plain(tensor: Any, shape: tuple[int, ...]) -> bool:
    return (
        type(tensor) in PLAIN_TENSORS
        and tensor.dtype is torch.float32
        and tensor.is_cpu
        and tensor.layout is torch.strided
        and tensor.shape == shape
        and tensor.is_contiguous()
        and is_in_memory(tensor)
    )


def _copied_state(
    x: Tensor, hx: Any, is_pair: bool, shape: tuple[int, ...]
) -> tuple[Tensor, ...] | None:
    if hx is None:
        return (x.new_zeros(*shape), x.new_zeros(*shape)) if is_pair else (x.new_zeros(*shape),)
    if not is_pair:
        return (hx.clone(),) if _is_plain(hx, shape) else None
    if type(hx) is tuple and len(hx) == 2 and _is_plain(hx[0], shape) and _is_plain(hx[1], shape):
        return hx[0].clone(), hx[1].clone()
    return None


@lru_cache(maxsize=256)
def _prepare(
    mode: str,
    bias: bool,
    steps: int,
    rows: int,
    width: int,
    hidden: int,
    is_reversed: int,
    threads: Threads,
) -> _Prepared:
    def blank(*shape: int) -> Tensor:
        return torch.empty(shape, dtype=torch.float32, device="cpu")

    gates, is_pair = GATES[mode] * hidden, mode == "LSTM"
    biases = (blank(gates), blank(gates)) if bias else (None, None)
    cell = StockCell(mode, (blank(gates, width), blank(gates, hidden), *biases))
    state = tuple(blank(2, hidden) for _ in range(1 + is_pair))
    nesting = (None, None) if is_pair else None
    traced = trace(Scan(nn.Module(), "", cell, (blank(1, 2, width),), state, nesting))
    places = {id(weight): place for place, weight in enumerate(cell.weights)}
    operands = [(places[id(each)], each.shape, each.stride()) for each in traced.operands]
    program = compile_step(traced.step, None, host(), False)
    order, threads = program.arrange(rows, steps, None, bool(is_reversed), threads)
    return _Prepared(program.forward, order, threads, operands)
