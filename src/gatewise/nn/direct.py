"""A plain call of a drop-in layer, with almost no Python between it and its kernels.

Most of a short call's time goes into describing it as scans, which a plain call does not need.
Anything unusual or wrong is declined before any work is done, and left to the scans.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gatewise.backends.cpu.program import CpuLaunch, CpuProgram, compile_step
from gatewise.backends.cpu.target import host
from gatewise.backends.cpu.workspace import FLOAT_BYTES
from gatewise.errors import CompileError
from gatewise.scan import Scan, trace
from gatewise.scan.fused import buffers_of, room, torch_threads
from gatewise.scan.kernel import adjacent_columns, is_in_memory
from gatewise.scan.loop import Tensors
from gatewise.scan.modes import PLAIN_TENSORS
from gatewise.scan.replay import needs_replay, replayed_gradients
from gatewise.scan.state import State
from gatewise.scan.stock import MODES, StockCell

# Beyond this, torch multiplies one row by the weights sooner than a kernel can pack them.
WIDEST_FOR_ONE_ROW = 128


class _Compiled(NamedTuple):
    """The kernels of one layer and direction."""

    program: CpuProgram
    # For each of the step's operands: its place among the layer's weights, and its shape.
    places: list[int]
    shapes: list[torch.Size]
    # For each gradient that the backward pass writes, beside the state's: the place of its leaf.
    reached: list[int]


# A layer's directions, from the first layer to the last, each with its operands.
WeightedKernels = list[tuple[_Compiled, list[Tensor]]]


def run_directly(layer: nn.RNNBase, x: Tensor, hx: Any) -> tuple[Tensor, State] | None:
    """The layer's result, or None if the call is not a plain one."""
    shape, is_pair, trains = x.shape, layer.mode == "LSTM", torch.is_grad_enabled()
    if layer.proj_size or torch.is_autocast_enabled("cpu"):
        return None
    if (trains and layer.checkpoint) or (not trains and layer.training and layer.dropout):
        return None
    if len(shape) != 3 or 0 in shape or not _is_plain(x, (*shape[:2], layer.input_size)):
        return None
    if shape[0] == shape[1] == 1 and layer.hidden_size > WIDEST_FOR_ONE_ROW:
        return None
    size = len(layer._all_weights), shape[0 if layer.batch_first else 1], layer.hidden_size
    state = hx if is_pair or hx is None else (hx,)
    if state is not None:
        is_whole = type(state) is tuple and len(state) == (2 if is_pair else 1)
        if not (is_whole and all(_is_plain(each, size) for each in state)):
            return None
    if (stages := _stages(layer, trains, x.requires_grad)) is None:
        return None
    outputs, state = (_train if trains else _infer)(layer, stages, x, state, size)
    return outputs.transpose(0, 1) if layer.batch_first else outputs, state if is_pair else state[0]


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


def _stages(layer: nn.RNNBase, trains: bool, wants_input: bool) -> WeightedKernels | None:
    """A weight that is computed, as by a parametrization, is not among `_parameters`."""
    stages: WeightedKernels = []
    width, hidden, held = layer.input_size, layer.hidden_size, layer._parameters
    directions = 1 + layer.bidirectional
    if trains and not all(each is not None and each.requires_grad for each in held.values()):
        return None
    for index, names in enumerate(layer._all_weights):
        if index == directions:  # the second layer
            width, wants_input = directions * hidden, True
        compiled = _compile(layer.mode, layer.bias, width, hidden, trains, trains and wants_input)
        if compiled is None:
            return None
        weights: list[Any] = [held.get(names[place]) for place in compiled.places]
        if not all(map(_is_plain, weights, compiled.shapes)):
            return None
        stages.append((compiled, weights))
    return stages


def _infer(
    layer: nn.RNNBase,
    stages: WeightedKernels,
    x: Tensor,
    start: Tensors | None,
    size: tuple[int, ...],
) -> tuple[Tensor, Tensors]:
    """Each stage advances its part of the final state, and writes its part of the output."""
    _, rows, hidden = size
    if start is None:
        state = tuple([x.new_zeros(*size) for _ in stages[0][0].program.step.states])
    else:
        state = tuple([each.clone() for each in start])
    steps, width = x.shape[1 if layer.batch_first else 0], x.shape[2]
    directions = 1 + layer.bidirectional
    strides = (width, steps * width) if layer.batch_first else (rows * width, width)
    wide = directions * hidden
    for index, (compiled, weights) in enumerate(stages):
        direction = index % directions
        if direction == 0:
            outputs = room(steps, rows, wide)
        buffers = [x.data_ptr(), *strides, 1]
        for each in state:
            buffers += (each.data_ptr() + index * rows * hidden * FLOAT_BYTES, hidden, 1)
        buffers += buffers_of(weights)
        buffers += (outputs.data_ptr() + direction * hidden * FLOAT_BYTES, rows * wide, wide, 1)
        arranged = compiled.program.arrange(rows, steps, None, direction == 1, torch_threads())
        CpuLaunch(compiled.program.forward, *arranged, buffers).run(0, steps)
        if direction == directions - 1:
            x, strides = outputs, (rows * wide, wide)
    return x, state


def _train(
    layer: nn.RNNBase,
    stages: WeightedKernels,
    x: Tensor,
    start: Tensors | None,
    size: tuple[int, ...],
) -> tuple[Tensor, Tensors]:
    count, rows, hidden = size
    if start is None:
        starts = [(x.new_zeros(1, rows, hidden),) * len(stages[0][0].program.step.states)] * count
    else:
        starts = [start] if count == 1 else list(zip(*[s.split(1) for s in start], strict=True))
    x = x.transpose(0, 1) if layer.batch_first else x
    directions, results = 1 + layer.bidirectional, []
    for index, (compiled, weights) in enumerate(stages):
        direction = index % directions
        if index and direction == 0 and layer.dropout and layer.training:
            x = nn.functional.dropout(x, layer.dropout)
        results.append(_Stage.apply(compiled, direction == 1, x, *starts[index], *weights))
        if directions == 1:
            x = results[-1][0]
        elif direction == 1:
            x = torch.cat([results[-2][0], results[-1][0]], dim=2)
    if count == 1:
        return x, results[0][1:]
    return x, tuple(map(torch.cat, zip(*[each[1:] for each in results], strict=True)))


class _Stage(torch.autograd.Function):
    """`tensors` are the leaves of the step: x with time first, the state, and the operands.

    Each tensor of the state is (1, rows, hidden), as the layer takes and gives it.
    """

    @staticmethod
    def forward(ctx: Any, compiled: _Compiled, reverse: bool, *tensors: Tensor) -> Tensors:
        program, x, first_weight = compiled.program, tensors[0], -len(compiled.places)
        (steps, rows, _), hidden = x.shape, program.step.output.width
        order, threads = program.arrange(rows, steps, None, reverse, torch_threads())
        state = [each.clone() for each in tensors[1:first_weight]]
        outputs = room(steps, rows, hidden)
        tape = room(program.forward.tape_floats(order, 0, steps))
        buffers = [x.data_ptr(), *x.stride()[:2], 1]
        for each in state:
            buffers += (each.data_ptr(), hidden, 1)
        buffers += buffers_of((*tensors[first_weight:], outputs))
        CpuLaunch(program.forward, order, threads, buffers).run(0, steps, tape.data_ptr())
        ctx.call = compiled, reverse, order, threads, tape.shape, x.shape
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(tape, *tensors)
        return outputs, *state

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        compiled, reverse, order, threads, tape_shape, x_shape = ctx.call
        program, (tape, *tensors) = compiled.program, ctx.saved_tensors
        weights = tensors[len(upstream) :]
        # A hook may have stored them in another layout, and `to` may have changed a weight's type.
        is_intact = _is_plain(tape, tape_shape) and all(map(_is_plain, weights, compiled.shapes))
        if needs_replay(upstream) or not is_intact:
            return None, None, *replayed_gradients(program.step, tensors, None, reverse, upstream)

        (steps, rows, _), hidden = x_shape, program.step.output.width
        d_output, *d_state = upstream
        if d_output is None:
            d_output = tape.new_zeros(hidden).expand(steps, rows, hidden)
        d_output = adjacent_columns(d_output)
        buffers = buffers_of((*weights, d_output))
        gradients: list[Tensor | None] = [None] * len(tensors)
        for place, given in enumerate(d_state, 1):
            each = gradients[place] = tape.new_zeros(1, rows, hidden)
            if given is not None:
                each.copy_(given)
            buffers += (each.data_ptr(), hidden, 1)
        for place in compiled.reached:
            each = room(*x_shape) if place == 0 else torch.empty_like(tensors[place])
            gradients[place] = each
            buffers += (each.data_ptr(), *each.stride())
        CpuLaunch(program.backward, order, threads, buffers).run(0, steps, tape.data_ptr())
        return None, None, *gradients


@lru_cache(maxsize=256)
def _compile(
    mode: str, bias: bool, width: int, hidden: int, trains: bool, wants_input: bool
) -> _Compiled | None:
    def blank(*shape: int) -> Tensor:
        return torch.empty(shape, dtype=torch.float32, device="cpu")

    gates, is_pair = MODES[mode].gates * hidden, mode == "LSTM"
    biases = (blank(gates), blank(gates)) if bias else (None, None)
    cell = StockCell(mode, (blank(gates, width), blank(gates, hidden), *biases))
    state = tuple(blank(2, hidden) for _ in range(MODES[mode].states))
    nesting = (None, None) if is_pair else None
    try:
        traced = trace(Scan(nn.Module(), "", cell, (blank(1, 2, width),), state, nesting))
        step = traced.step
        wanted = frozenset((*step.operands, *step.inputs) if wants_input else step.operands)
        program = compile_step(step, wanted if trains else None, host(), False)
    except CompileError:
        return None
    places = {id(weight): place for place, weight in enumerate(cell.weights)}
    return _Compiled(
        program,
        [places[id(each)] for each in traced.operands],
        [each.shape for each in traced.operands],
        [step.leaves.index(leaf) for leaf in program.plan.reached],
    )
