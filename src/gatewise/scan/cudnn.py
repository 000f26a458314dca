"""Run a stock cell's scan through torch's own fused op, which on a GPU is cuDNN."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pack_padded_sequence

from gatewise.graph import nodes
from gatewise.scan.call import Outcome, Scan
from gatewise.scan.loop import run_loop
from gatewise.scan.replay import Rerun, gradients_through, needs_replay
from gatewise.scan.stock import MODES, StockCell
from gatewise.scan.trace import Trace, trace

MOST_STEPS = 65535  # in one call to cuDNN


def suits_cudnn(scan: Scan) -> bool:
    """Whether torch's op can do all that the scan asks, given a stock cell."""
    return scan.resets is None and not (scan.checkpoint or len(scan.inputs) > 1 or scan.context)


def stock_twin(scan: Scan, traced: Trace | None = None) -> StockCell | None:
    """The stock cell that has the same graph as the scan's.

    A graph shows every option, hook and override that changes the result, as a class would not.
    """
    if isinstance(scan.cell, StockCell):
        return scan.cell
    traced = traced or trace(scan)
    step, weights = traced.step, dict(zip(traced.step.operands, traced.operands, strict=True))
    matrices = [leaf for leaf in weights if leaf.op == "matrix"]
    inputs, hidden = step.inputs[0].width, step.output.width
    is_flat = scan.inputs[0].dim() == 3 and not traced.forms
    if not is_flat or [leaf.attrs[1] for leaf in matrices] != [inputs, hidden]:
        return None
    width = matrices[0].width
    # A linear layer's bias is the operand after its matrix.
    biases = [weights.get(nodes.leaf("vector", leaf.attrs[0] + 1, width)) for leaf in matrices]
    shapes = [matrices[1].width, *(leaf.width for leaf in step.states)]
    for mode, (gates, states, *_) in MODES.items():
        if width == gates * hidden and shapes == [width, *[hidden] * states]:
            twin = StockCell(mode, (*map(weights.get, matrices), *biases))
            nesting = (None, None) if mode == "LSTM" else None
            if trace(replace(scan, cell=twin, nesting=nesting)).step == step:
                return twin
    return None


def asks_for_bfloat16(x: Tensor) -> bool:
    """Under that autocast, torch gives cuDNN float16, in which small gradients vanish."""
    kind = "cuda" if x.is_cuda else "cpu"
    is_cast = torch.is_autocast_enabled(kind) and x.dtype is not torch.float64
    return is_cast and torch.get_autocast_dtype(kind) is torch.bfloat16


def run_cudnn(scan: Scan, cell: StockCell) -> Outcome:
    # The backward pass keeps `given`, which must not keep any tensor alive.
    mode, states, present = cell.mode, len(scan.state), [w is not None for w in cell.weights]
    nesting = (None, None) if mode == "LSTM" else None
    bare = replace(scan, cell=StockCell(mode, ()), inputs=(), state=(), nesting=nesting)

    def given(tensors: Sequence[Tensor], dtype: torch.dtype) -> tuple[Scan, StockCell]:
        rest = (each.to(dtype) for each in tensors)
        x, *state = islice(rest, 1 + states)
        twin = StockCell(mode, tuple(next(rest) if is_held else None for is_held in present))
        return replace(bare, cell=twin, inputs=(x,), state=tuple(state)), twin

    def rerun(tensors: Sequence[Tensor]) -> Outcome:
        return run_loop(given(tensors, tensors[-1].dtype)[0])

    tensors = [scan.inputs[0], *scan.state, *(w for w in cell.weights if w is not None)]
    if asks_for_bfloat16(tensors[0]):
        with torch.autocast(tensors[0].device.type, enabled=False):
            outputs, state = _run(*given(tensors, torch.float32))
    else:
        outputs, state = _run(scan, cell)
    if not outputs.requires_grad:
        return outputs, state
    outputs, *final = _Replayable.apply(rerun, 1 + len(state), outputs, *state, *tensors)
    return outputs, tuple(final)


class _Replayable(torch.autograd.Function):
    """Passes on `count` results. For the gradients that cuDNN lacks, it goes round them."""

    @staticmethod
    def forward(ctx: Any, rerun: Rerun, count: int, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.rerun = rerun
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors[count:])
        # Copies, as cuDNN reads its output going backward, and the caller may change it in place.
        return tuple(each.clone() for each in tensors[:count])

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        tensors = ctx.saved_tensors
        if not needs_replay(upstream):
            return None, None, *upstream, *[None] * len(tensors)
        return None, None, *[None] * len(upstream), *gradients_through(ctx.rerun, tensors, upstream)


def _run(scan: Scan, cell: StockCell) -> Outcome:
    x, lengths = scan.inputs[0], scan.lengths
    steps, rows = x.shape[:2]
    if steps > MOST_STEPS:
        return _run_in_stretches(scan, cell)
    if lengths is None or bool((lengths == steps).all()):
        outputs, state = _call(cell, [x.flip(0) if scan.reverse else x], scan.state)
        return (outputs.flip(0) if scan.reverse else outputs), state
    if not lengths.any():
        return run_loop(scan)

    # Packing the positions, and not the numbers, reverses each row and drops empty ones for free.
    live, times = lengths.nonzero()[:, 0], torch.arange(steps, device="cpu")[:, None]
    positions = (lengths - 1 - times if scan.reverse else times) * rows
    positions = positions + torch.arange(rows, device="cpu")
    packed = pack_padded_sequence(positions[:, live], lengths[live], enforce_sorted=False)
    positions, ranked = packed.data.to(x.device), live[packed.sorted_indices].to(x.device)
    outputs, state = _call(
        cell,
        [x.flatten(0, 1).index_select(0, positions), packed.batch_sizes],
        [each.index_select(0, ranked) for each in scan.state],
    )
    padded = outputs.new_zeros(steps * rows, outputs.shape[1]).index_copy_(0, positions, outputs)
    pairs = zip(scan.state, state, strict=True)
    final = tuple(old.index_copy(0, ranked, new.to(old.dtype)) for old, new in pairs)
    return padded.unflatten(0, (steps, rows)), final


def _run_in_stretches(scan: Scan, cell: StockCell) -> Outcome:
    """A long sequence in several calls, each from the state that the one before it left."""
    order = -1 if scan.reverse else 1
    state, outputs = scan.state, []
    for start in range(0, len(scan.inputs[0]), MOST_STEPS)[::order]:
        x = scan.inputs[0][start : start + MOST_STEPS]
        lengths = None if scan.lengths is None else (scan.lengths - start).clamp(0, len(x))
        output, state = _run(replace(scan, inputs=(x,), state=state, lengths=lengths), cell)
        outputs.append(output)
    return torch.cat(outputs[::order]), state


def _call(cell: StockCell, sequence: list[Tensor], state: Sequence[Tensor]) -> Outcome:
    """`sequence` is a padded input, or a packed one and its batch sizes."""
    hx = [each[None].contiguous() for each in state]
    # cuDNN keeps what the backward pass needs only in training mode. There is no dropout here.
    options = {"num_layers": 1, "dropout": 0.0, "train": torch.is_grad_enabled()}
    layout = {"batch_first": False} if len(sequence) == 1 else {}
    outputs, *final = MODES[cell.mode].layer_op(
        *sequence,
        hx if cell.mode == "LSTM" else hx[0],
        _in_one_buffer(cell),
        has_biases=True,
        bidirectional=False,
        **options,
        **layout,
    )
    return outputs, tuple(each[0] for each in final)


def _in_one_buffer(cell: StockCell) -> list[Tensor]:
    """The weights as cuDNN stores them, matrices first. Otherwise torch warns on every call."""
    w_ih, w_hh, b_ih, b_hh, *projection = cell.weights
    assert w_ih is not None
    stored = [w_ih, w_hh, *projection, b_ih, b_hh]
    filled = [w_ih.new_zeros(len(w_ih)) if each is None else each for each in stored]
    parts = torch.cat([each.flatten() for each in filled]).split([each.numel() for each in filled])
    views = [part.view_as(each) for part, each in zip(parts, filled, strict=True)]
    return [*views[:2], *views[-2:], *views[2:-2]]
