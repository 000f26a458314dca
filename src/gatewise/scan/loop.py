"""The plain Python loop: it runs any cell, and is the reference for every other backend."""

import math
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.utils.checkpoint import checkpoint

from gatewise.errors import GatewiseError
from gatewise.scan.arguments import caller_for
from gatewise.scan.buffers import restore_buffers, saved_buffers
from gatewise.scan.call import Outcome, Scan, take_rows
from gatewise.scan.modes import is_building_graph, is_observed
from gatewise.scan.python_state import PythonState, undisturbed
from gatewise.scan.random_state import PrivateDraws

Tensors = tuple[Tensor, ...]
# Each step's time and inputs, in the order that they are taken.
Moments = Sequence[tuple[int, Tensors]]


def run_loop(scan: Scan) -> Outcome:
    """While torch observes the call, nothing here branches on the value of a length or a reset."""
    steps, rows = scan.inputs[0].shape[:2]
    scan = replace(scan, lengths=scan.lengths if rows else None, caller=caller_for(scan.cell))
    # Batch norm must get the live rows alone, and masks cannot give it that.
    has_no_values = is_observed() or scan.inputs[0].is_meta
    masked = has_no_values and (scan.lengths is None or not _normalises_batches(scan.layer))
    if not masked and torch.jit.is_tracing():
        raise GatewiseError("Batch norm with lengths can be traced only in eval mode.")
    longest = steps if scan.lengths is None or masked else int(scan.lengths.max())
    if not longest:
        return _zero_outputs(scan), scan.state
    if scan.context and scan.lengths is not None:
        context = scan.readable_context()
        if masked:
            context = _ones_if((scan.lengths == 0).all(), context)
        scan = replace(scan, context=context)
    # Indexing a step at a time would make the backward pass quadratic in the length.
    moments = list(enumerate(zip(*[each.unbind() for each in scan.inputs], strict=True)))
    moments = moments if masked else moments[:longest]
    moments = moments[::-1] if scan.reverse else moments
    advance, axis = _step_with_masks if masked else _step_live_rows, int(scan.batch_first)

    def run(moments: Moments, state: Tensors) -> Outcome:
        outputs = []
        for time, inputs in moments:
            output, state = advance(scan, time, inputs, state)
            outputs.append(output)
        return torch.stack(outputs, axis), state

    if scan.checkpoint and torch.is_grad_enabled() and not is_observed():
        pieces, state = _checkpointed(scan.layer, run, moments, scan.state)
        outputs = torch.cat(pieces, axis)
    else:
        outputs, state = run(moments, scan.state)
    outputs = outputs.flip(axis) if scan.reverse else outputs
    if not masked and longest < steps:
        padding = (0, 0) * (outputs.dim() - axis - 1) + (0, steps - longest)
        outputs = nn.functional.pad(outputs, padding)
    return (outputs.transpose(0, 1) if axis else outputs), state


def _checkpointed(
    layer: nn.Module, run: Callable[[Moments, Tensors], Outcome], moments: Moments, state: Tensors
) -> tuple[list[Tensor], Tensors]:
    """Torch recomputes with the same random numbers. This gives it the same cell too."""
    pieces, length = [], math.isqrt(len(moments))
    if any(map(nn.parameter.is_lazy, (*layer.parameters(), *layer.buffers()))):  # until a step
        piece, state = run(moments[:1], state)
        pieces, moments = [piece], moments[1:]
    for first in range(0, len(moments), length):
        before = _Snapshot(layer)
        # Cached weights will be gone by the backward pass.
        if (obstacle := before.python.obstacle) or parametrize._cache_enabled:
            reason = f": {obstacle}" if obstacle else " within parametrize.cached()"
            warnings.warn(f"checkpoint=True saves no memory{reason}", stacklevel=2)
            piece, state = run(moments[first:], state)
            return [*pieces, piece], state
        segment = partial(run, moments[first : first + length])
        piece, state = checkpoint(segment, state, use_reentrant=False, context_fn=before.contexts)
        pieces.append(piece)
    return pieces, state


class _Snapshot:
    """What a step may change in a layer. Within `with`, the layer is as it was then."""

    def __init__(self, layer: nn.Module) -> None:
        self.layer, self.python, self.buffers = layer, PythonState(layer), saved_buffers(layer)

    def contexts(self) -> tuple[Any, Any]:
        """For the forward pass, and for its recomputation."""
        return nullcontext(), self

    def restore(self) -> None:
        self.python.restore()
        restore_buffers(self.buffers)

    def __enter__(self) -> None:
        self.latest = _Snapshot(self.layer)
        self.restore()

    def __exit__(self, *error: object) -> None:
        self.latest.restore()


def select_rows(test: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    """`where`, for a test that has only the leading dimensions."""
    return torch.where(test[(..., *[None] * (otherwise.dim() - test.dim()))], chosen, otherwise)


def fill_rows(test: Tensor, value: int, tensor: Tensor) -> Tensor:
    return select_rows(test, tensor.new_full((), value), tensor)


def step_with_resets(scan: Scan, inputs: Tensors, state: Tensors, resets: Tensor) -> Outcome:
    """One step, in which the rows in `resets` start afresh."""
    x, *extra = inputs
    if not scan.has_own_start:
        return scan.step(x, tuple([fill_rows(resets, 0, each) for each in state]), *extra)
    # The cell runs twice, with the same dropout masks and from the same buffers.
    draws = None if is_building_graph() else PrivateDraws()
    buffers = [] if is_observed() else saved_buffers(scan.layer)
    with draws or nullcontext():
        first_output, first_state = scan.step(x, None, *extra)
    restore_buffers(buffers)
    # The rows that discard this run give it ones, which are safe to divide by.
    output, state = scan.step(x, tuple([fill_rows(resets, 1, each) for each in state]), *extra)
    if draws:
        draws.spend()
    pairs = zip((first_output, *first_state), (output, *state), strict=True)
    output, *merged = [select_rows(resets, first, later) for first, later in pairs]
    return output, tuple(merged)


def _ones_if(test: Tensor, tensors: Tensors) -> Tensors:
    """Where no row is left to stand in for the others, ones do. They are safe to divide by."""
    return tuple([fill_rows(test.to(each.device), 1, each) for each in tensors])


def _step_with_masks(scan: Scan, time: int, inputs: Tensors, state: Tensors) -> Outcome:
    """Every step is taken, and the results of the rows that have ended are discarded."""
    held, ended = state, None
    resets: Tensors = () if scan.resets is None or scan.resets_only_first else (scan.resets[time],)
    if scan.lengths is not None:
        ended = (scan.lengths <= time).to(inputs[0].device)
        rows, is_over = scan.stand_ins(time), ended.all()
        inputs, state = [_ones_if(is_over, take_rows(each, rows)) for each in (inputs, state)]
        resets = take_rows(resets, rows)
    if resets:
        output, state = step_with_resets(scan, inputs, state, *resets)
    else:
        is_first = time == (scan.inputs[0].shape[0] - 1 if scan.reverse else 0)
        start = None if scan.resets_only_first and is_first else state
        output, state = scan.step(inputs[0], start, *inputs[1:])
    if ended is None:
        return output, state
    kept = [select_rows(ended, old, new) for old, new in zip(held, state, strict=True)]
    return fill_rows(ended, 0, output), tuple(kept)


def _step_live_rows(scan: Scan, time: int, inputs: Tensors, state: Tensors) -> Outcome:
    resets = () if scan.resets is None else (scan.resets[time],)
    if scan.lengths is None or (scan.lengths > time).all():
        return _step(scan, inputs, state, *resets)
    alive = (scan.lengths > time).to(inputs[0].device)
    live = alive.nonzero()[:, 0]
    # With stand-ins, a cell that holds a mask for each row still fits. Batch norm would count
    # them, so it gets the live rows alone.
    alone = _normalises_batches(scan.layer)
    rows = live if alone else scan.stand_ins(time).to(live.device)
    if scan.context and alone:
        scan = replace(scan, context=take_rows(scan.context, rows))
    output, new_state = _step(
        scan, take_rows(inputs, rows), take_rows(state, rows), *take_rows(resets, rows)
    )

    def placed(old: Tensor, new: Tensor) -> Tensor:
        dtype = torch.promote_types(old.dtype, new.dtype)
        return old.to(dtype).index_copy(0, live, (new if alone else new[live]).to(dtype))

    blank = output.new_zeros(len(alive), *output.shape[1:])
    return placed(blank, output), tuple(map(placed, state, new_state))


def _step(scan: Scan, inputs: Tensors, state: Tensors, resets: Tensor | None = None) -> Outcome:
    if resets is None or not resets.any():
        return scan.step(inputs[0], state, *inputs[1:])
    if scan.has_own_start and resets.all():
        return scan.step(inputs[0], None, *inputs[1:])
    return step_with_resets(scan, inputs, state, resets)


def _normalises_batches(layer: nn.Module) -> bool:
    norms = (nn.BatchNorm1d, nn.BatchNorm2d)
    return any(isinstance(each, norms) and each.training for each in layer.modules())


def _zero_outputs(scan: Scan) -> Tensor:
    """For a scan with no step to take. Only a step of the cell can tell the outputs' shape."""
    x, *extra = (each.new_ones(each.shape[1:]) for each in scan.inputs)
    scan = replace(scan, context=_ones_if(torch.tensor(True), scan.context))
    with nullcontext() if is_observed() else undisturbed(scan.layer):
        output, _ = scan.step(x, None if scan.has_own_start else scan.state, *extra)
    return output.expand(len(scan.inputs[0]), *output.shape).where(x.new_zeros(()).bool(), 0)
