"""The plain Python loop: it runs any cell, and is the reference for every other backend."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from gatewise.scan.call import Outcome, Scan
from gatewise.scan.random_state import RandomState


def run_loop(scan: Scan) -> Outcome:
    steps, rows = scan.inputs[0].shape[:2]
    longest = steps if scan.lengths is None or not rows else int(scan.lengths.max())
    if not longest:
        return _nothing(scan), scan.state
    # Indexing a step at a time would make the backward pass quadratic in the length.
    moments = list(enumerate(zip(*(each.unbind() for each in scan.inputs), strict=True)))[:longest]
    moments = moments[::-1] if scan.reverse else moments

    def run(
        moments: Sequence[tuple[int, tuple[Tensor, ...]]], state: tuple[Tensor, ...]
    ) -> Outcome:
        outputs = []
        for time, inputs in moments:
            output, state = _step_live_rows(scan, time, inputs, state)
            outputs.append(output)
        return torch.stack(outputs), state

    if scan.checkpoint and torch.is_grad_enabled():
        pieces, state, length = [], scan.state, math.isqrt(longest)
        for first in range(0, longest, length):
            segment = moments[first : first + length]
            piece, state = checkpoint(run, segment, state, use_reentrant=False)
            pieces.append(piece)
        outputs = torch.cat(pieces)
    else:
        outputs, state = run(moments, scan.state)
    outputs = outputs.flip(0) if scan.reverse else outputs
    if longest < steps:
        outputs = torch.cat([outputs, outputs.new_zeros(steps - longest, *outputs.shape[1:])])
    return outputs, state


def select_rows(test: Tensor, chosen: Tensor | float, otherwise: Tensor) -> Tensor:
    """`where`, for a test that has only the leading dimensions."""
    return torch.where(test[(..., *[None] * (otherwise.dim() - test.dim()))], chosen, otherwise)


def _step_live_rows(
    scan: Scan, time: int, inputs: tuple[Tensor, ...], state: tuple[Tensor, ...]
) -> Outcome:
    """Padding never reaches the cell: a NaN there would come back as 0 * NaN in the gradient."""
    resets = None if scan.resets is None else scan.resets[time]
    if scan.lengths is None or (scan.lengths > time).all():
        return _step(scan, inputs, state, resets)
    alive = (scan.lengths > time).to(inputs[0].device)
    live = alive.nonzero()[:, 0]
    # A live row stands in for each ended one, so that a cell holding a mask for each row still
    # fits. Batch norm would count the stand-ins, so it gets the live rows alone.
    alone = _normalises_batches(scan.layer)
    rows = live if alone else torch.where(alive, torch.arange(len(alive)).to(live), live[0])
    output, new_state = _step(
        scan,
        tuple(each[rows] for each in inputs),
        tuple(each[rows] for each in state),
        None if resets is None else resets[rows],
    )

    def placed(old: Tensor, new: Tensor) -> Tensor:
        return old.index_copy(0, live, (new if alone else new[live]).to(old.dtype))

    blank = output.new_zeros(len(alive), *output.shape[1:])
    return placed(blank, output), tuple(map(placed, state, new_state))


def _step(
    scan: Scan, inputs: tuple[Tensor, ...], state: tuple[Tensor, ...], resets: Tensor | None
) -> Outcome:
    x, *extra = inputs
    if resets is None or not resets.any():
        return scan.step(x, state, *extra)
    if scan.has_own_start and resets.all():
        return scan.step(x, None, *extra)
    # A cell with its own start runs twice. The run that a row discards starts from ones, which
    # are safe to divide by.
    blank, generators = float(scan.has_own_start), RandomState()
    output, state = scan.step(x, tuple(select_rows(resets, blank, each) for each in state), *extra)
    if not scan.has_own_start:
        return output, state
    generators.restore()  # one step has one set of dropout masks
    first_output, first_state = scan.step(x, None, *extra)
    pairs = zip((first_output, *first_state), (output, *state), strict=True)
    output, *merged = (select_rows(resets, first, later) for first, later in pairs)
    return output, tuple(merged)


def _normalises_batches(layer: nn.Module) -> bool:
    return any(isinstance(each, nn.BatchNorm1d | nn.BatchNorm2d) for each in layer.modules())


def _nothing(scan: Scan) -> Tensor:
    """All-zero outputs. Only a step of the cell can tell their shape."""
    x, *extra = (each.new_ones(each.shape[1:]) for each in scan.inputs)
    output, _ = scan.step(x, None if scan.has_own_start else scan.state, *extra)
    return output.expand(len(scan.inputs[0]), *output.shape).where(x.new_zeros(()).bool(), 0)
