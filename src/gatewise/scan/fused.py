"""Run a traced scan on the CPU kernel, as one node of the autograd graph."""

import ctypes
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from gatewise.backends.cpu import target, workspace
from gatewise.backends.cpu.batch import Batch
from gatewise.backends.cpu.program import Buffer, Launch, Pool, Program, compile_step
from gatewise.errors import CompileError
from gatewise.graph import Node
from gatewise.scan.call import Outcome, Scan
from gatewise.scan.trace import Trace

TORCH_LIBRARIES = ("libtorch_cpu.so", "libtorch_cpu.dylib", "torch_cpu.dll")


@cache
def _parallel_for() -> int:
    folder = Path(torch.__file__).parent / "lib"
    for path in filter(Path.exists, (folder / name for name in TORCH_LIBRARIES)):
        if function := getattr(ctypes.CDLL(str(path)), "torch_parallel_for", None):
            return ctypes.cast(function, ctypes.c_void_p).value or 0
    return 0


def torch_pool() -> Pool:
    """Torch's own threads. A second pool would fight them for the cores."""
    return Pool(_parallel_for(), torch.get_num_threads() if _parallel_for() else 1)


def run_fused(scan: Scan, traced: Trace) -> Outcome:
    step = traced.step
    tensors = [*traced.inputs(scan), *(each.float() for each in scan.state), *traced.operands]
    steps, rows = tensors[0].shape[:2]
    wanted = None
    if torch.is_grad_enabled() and any(each.requires_grad for each in tensors):
        pairs = zip(step.leaves, tensors, strict=True)
        wanted = frozenset(
            leaf for leaf, each in pairs if each.requires_grad and leaf.op != "state"
        )
    tensors = [_checked(*pair, steps, rows) for pair in zip(step.leaves, tensors, strict=True)]
    try:
        program = compile_step(step, wanted, target.host())
    except RecursionError:
        raise CompileError("the cell's step is too deep a chain of ops") from None
    pool, lengths = torch_pool(), None if scan.lengths is None else scan.lengths.numpy()
    batch = program.batch(rows, steps, lengths, scan.reverse, pool)
    job = _Job(program, batch, pool, steps, rows, scan.batch_first, scan.checkpoint)
    output, *state = _FusedScan.apply(job, *tensors)
    return (output.transpose(0, 1) if scan.batch_first else output), tuple(state)


def _checked(leaf: Node, tensor: Tensor, steps: int, rows: int) -> Tensor:
    """The last check before a pointer reaches the kernel."""
    leading = {"input": (steps, rows), "state": (rows,), "row": (rows,)}.get(leaf.op, ())
    shape = (*leading, leaf.width, *leaf.attrs[1:])
    if tensor.shape != shape:
        raise ValueError(f"expected a tensor of shape {shape}, and got {tuple(tensor.shape)}")
    if not tensor.is_cpu or tensor.dtype is not torch.float32 or tensor.layout is not torch.strided:
        raise CompileError(f"the CPU kernel cannot take {tensor.dtype} on {tensor.device}")
    return tensor.resolve_neg() if leaf.op == "matrix" else _adjacent_columns(tensor)


def _adjacent_columns(tensor: Tensor) -> Tensor:
    if tensor.stride(-1) == 1 or tensor.shape[-1] == 1:
        return tensor.resolve_neg()
    if any(tensor.stride()) or tensor.requires_grad:
        return tensor.contiguous()
    # The gradient of a sum is one number repeated, which needs no room for every step.
    return tensor[(0,) * (tensor.dim() - 1)].contiguous().expand(tensor.shape)


def buffer_of(tensor: Tensor) -> Buffer:
    """A sequence has strides for time and row, and a state for the row alone."""
    *_, time, row = (0, 0, *tensor.stride()[:-1])
    return tensor.data_ptr(), time, row


def buffers_of(leaves: Sequence[Node], tensors: Sequence[Tensor]) -> dict[str, Buffer]:
    return {
        leaf.name: (each.data_ptr(), each.stride(0), each.stride(1))
        if leaf.op == "matrix"
        else buffer_of(each)
        for leaf, each in zip(leaves, tensors, strict=True)
    }


@dataclass(frozen=True)
class _Job:
    program: Program
    batch: Batch
    pool: Pool
    steps: int
    rows: int
    batch_first: bool
    checkpoint: bool

    def new_sequence(self, width: int) -> Tensor:
        """In the caller's layout. The kernel never touches padding, so that starts as zeros."""
        shape = (self.rows, self.steps) if self.batch_first else (self.steps, self.rows)
        allocate = workspace.zeros if self.batch.is_padded else workspace.empty
        return torch.from_numpy(allocate(*shape, width))

    def by_time(self, sequence: Tensor) -> Tensor:
        return sequence.transpose(0, 1) if self.batch_first else sequence

    def segments(self) -> list[tuple[int, int]]:
        """Checkpoints fall between blocks, so that gradients are summed in the same order."""
        steps, backward = self.batch.steps, self.program.backward
        if not (self.checkpoint and backward and steps):
            return [(0, steps)]
        length = math.isqrt(steps)
        length += -length % backward.block_steps(self.batch)
        return [(first, min(first + length, steps)) for first in range(0, steps, length)]

    def forward(self, tensors: Sequence[Tensor], output: Tensor) -> tuple[Launch, list[Tensor]]:
        """A launch, and the state that it advances in place."""
        step = self.program.step
        given = tensors[len(step.inputs) : len(step.inputs) + len(step.states)]
        state = [each.clone(memory_format=torch.contiguous_format) for each in given]
        buffers = buffers_of(step.leaves, tensors) | buffers_of(step.states, state)
        buffers["output0"] = buffer_of(output)
        return Launch(self.program.forward, self.batch, buffers, self.pool), state


class _FusedScan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, job: _Job, *tensors: Tensor) -> tuple[Tensor, ...]:
        step, output = job.program.step, job.new_sequence(job.program.step.output.width)
        launch, state = job.forward(tensors, job.by_time(output))
        ctx.job = job
        ctx.set_materialize_grads(False)
        if job.checkpoint:
            starts = []
            for first, last in job.segments():
                starts.append(torch.cat(state, dim=1))
                launch.run(first, last)
            ctx.save_for_backward(torch.stack(starts), *tensors)
        else:
            # As a saved tensor, the tape lives exactly as long as autograd can still need it.
            tape = torch.from_numpy(launch.run(0, job.batch.steps))
            ctx.save_for_backward(tape, *tensors[len(step.inputs) + len(step.states) :])
        return output, *state

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError(
                'A generated kernel has no second derivative. For create_graph=True, use backend="eager".'
            )
        job: _Job = ctx.job
        step, kernel = job.program.step, job.program.backward
        assert kernel is not None
        kept, *tensors = ctx.saved_tensors
        gradients, d_output = _seed(job, upstream)
        buffers = buffers_of(step.operands, tensors[len(tensors) - len(step.operands) :])
        buffers |= {f"d_{leaf.name}": buffer_of(each) for leaf, each in gradients.items()}
        launch = Launch(kernel, job.batch, buffers | {"d_output0": buffer_of(d_output)}, job.pool)
        if job.checkpoint:
            _replay(job, launch, tensors, kept)
        else:
            launch.run(0, job.batch.steps, kept.contiguous().numpy())
        if launch.totals is not None:
            gradients |= _weight_gradients(job.program, launch.totals)
        return None, *map(gradients.get, step.leaves)


def _seed(job: _Job, upstream: Sequence[Tensor | None]) -> tuple[dict[Node, Tensor], Tensor]:
    """Room for the gradients that the kernel writes row by row, and the output's gradient."""
    step, (d_output, *d_states) = job.program.step, upstream
    gradients = {}
    for leaf, given in zip(step.states, d_states, strict=True):
        gradients[leaf] = torch.zeros(job.rows, leaf.width, dtype=torch.float32)
        if given is not None:
            gradients[leaf].copy_(given)
    for leaf in job.program.plan.reached:
        if leaf.op == "input":
            gradients[leaf] = job.by_time(job.new_sequence(leaf.width))
        else:
            gradients[leaf] = torch.zeros(job.rows, leaf.width, dtype=torch.float32)
    if d_output is None:
        return gradients, torch.zeros(step.output.width, dtype=torch.float32)
    return gradients, _adjacent_columns(job.by_time(d_output).detach())


def _replay(job: _Job, backward: Launch, tensors: Sequence[Tensor], starts: Tensor) -> None:
    """From the last segment to the first: run forward again from its checkpoint, then back."""
    discarded = torch.empty(job.rows, job.program.step.output.width, dtype=torch.float32)
    forward, state = job.forward(tensors, discarded)
    widths = [each.shape[1] for each in state]
    for (first, last), start in reversed(list(zip(job.segments(), starts, strict=True))):
        for each, saved in zip(state, start.split(widths, dim=1), strict=True):
            each.copy_(saved)
        backward.run(first, last, forward.run(first, last))


def _weight_gradients(program: Program, by_worker: workspace.Floats) -> dict[Node, Tensor]:
    totals, *others = torch.from_numpy(by_worker)
    for other in others:
        totals += other
    gradients = {}
    for leaf, field in program.plan.totals.items():
        total = totals[field.offset : field.offset + field.size]
        if leaf.op == "matrix":
            total = total.view(leaf.attrs[1], -1)[:, : leaf.width].t()
        gradients[leaf] = total.clone(memory_format=torch.contiguous_format)
    return gradients
