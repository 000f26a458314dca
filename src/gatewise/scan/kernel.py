"""What the generated kernels share: the checks on their tensors, and their place in autograd."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from gatewise.backends.plan import Plan
from gatewise.errors import CompileError
from gatewise.graph import Node, Step, nodes
from gatewise.scan.call import Outcome, Scan
from gatewise.scan.replay import needs_replay, replayed_gradients
from gatewise.scan.trace import Trace


def leaf_tensors(scan: Scan, traced: Trace) -> tuple[list[Tensor], frozenset[Node] | None]:
    """A checked tensor for each leaf, and the leaves that want a gradient (None for inference)."""
    tensors = [*traced.inputs(scan), *(each.float() for each in scan.state), *traced.operands]
    pairs = list(zip(traced.step.leaves, tensors, strict=True))
    wanted = None
    if torch.is_grad_enabled() and any(each.requires_grad for each in tensors):
        wanted = frozenset(
            leaf for leaf, each in pairs if each.requires_grad and leaf.op != "state"
        )
    return [_checked(leaf, each, tensors[0]) for leaf, each in pairs], wanted


def _checked(leaf: Node, tensor: Tensor, x: Tensor) -> Tensor:
    """The last check before a pointer reaches the kernel."""
    steps, rows = x.shape[:2]
    leading = {"input": (steps, rows), "state": (rows,), "row": (rows,)}.get(leaf.op, ())
    shape = (*leading, leaf.width, *leaf.attrs[1:])
    if tensor.shape != shape:
        raise ValueError(f"expected a tensor of shape {shape}, and got {tuple(tensor.shape)}")
    if tensor.is_cpu and not x.is_cpu:
        # The tracer keeps plain numbers on the CPU, and torch lets a scalar there join any tensor.
        tensor = tensor.to(x.device, non_blocking=not tensor.is_pinned())
    if (tensor.device, tensor.dtype, tensor.layout) != (x.device, torch.float32, torch.strided):
        raise CompileError(f"a kernel on {x.device} cannot take {tensor.dtype} on {tensor.device}")
    return tensor.resolve_neg() if leaf.op == "matrix" else _adjacent_columns(tensor)


def _adjacent_columns(tensor: Tensor) -> Tensor:
    if tensor.stride(-1) == 1 or tensor.shape[-1] == 1:
        return tensor.resolve_neg()
    if any(tensor.stride()) or tensor.requires_grad:
        return tensor.contiguous()
    # The gradient of a sum is one number repeated, which needs no room for every step.
    return tensor[(0,) * (tensor.dim() - 1)].contiguous().expand(tensor.shape)


def strides_of(tensor: Tensor) -> tuple[int, int]:
    """A sequence has strides for time and row, and a state for the row alone."""
    strides = (0, 0, *tensor.stride())
    return strides[-3], strides[-2]


class Launch(Protocol):
    """One pass, bound to its tensors."""

    def run(self, first: int, last: int, tape: Tensor | None = None) -> Tensor:
        """Run these steps on `tape`, or on a new one, and return it."""

    def totals(self) -> Tensor:
        """The record of that name, summed over every step that has run."""


class KernelJob(ABC):
    """One scan on one backend, which supplies the memory and the launches."""

    def __init__(self, scan: Scan, step: Step, plan: Plan, longest: int) -> None:
        self.step, self.plan, self.longest = step, plan, longest
        self.steps, self.rows = scan.inputs[0].shape[:2]
        self.device = scan.inputs[0].device
        self.batch_first, self.checkpoint = scan.batch_first, scan.checkpoint
        self.lengths, self.reverse = scan.lengths, scan.reverse

    @abstractmethod
    def allocate(self, *shape: int) -> Tensor:
        """Room for a sequence. A kernel never touches padding, so that must start as zeros."""

    @abstractmethod
    def launch(self, backward: bool, tensors: Mapping[Node, Tensor]) -> Launch: ...

    def block_steps(self) -> int:
        """Checkpoints fall a multiple of this apart."""
        return 1

    def run(self, tensors: Sequence[Tensor]) -> Outcome:
        if self.plan.backward:
            output, *state = _KernelScan.apply(self, *tensors)
            return self.by_time(output), tuple(state)
        output = self.by_time(self.new_sequence(self.step.output.width))
        launch, state = self.forward(tensors, output)
        launch.run(0, self.longest)
        return output, tuple(state)

    def zeros(self, *shape: int) -> Tensor:
        return torch.zeros(shape, dtype=torch.float32, device=self.device)

    def new_sequence(self, width: int) -> Tensor:
        """In the caller's layout."""
        shape = (self.rows, self.steps) if self.batch_first else (self.steps, self.rows)
        return self.allocate(*shape, width)

    def by_time(self, sequence: Tensor) -> Tensor:
        return sequence.transpose(0, 1) if self.batch_first else sequence

    def segments(self) -> list[tuple[int, int]]:
        steps = self.longest
        if not (self.checkpoint and steps):
            return [(0, steps)]
        length = math.isqrt(steps)
        length += -length % self.block_steps()
        return [(first, min(first + length, steps)) for first in range(0, steps, length)]

    def forward(self, tensors: Sequence[Tensor], output: Tensor) -> tuple[Launch, list[Tensor]]:
        """A launch, and the state that it advances in place."""
        step = self.step
        given = dict(zip(step.leaves, tensors, strict=True))
        for leaf in step.states:
            given[leaf] = given[leaf].clone(memory_format=torch.contiguous_format)
        given[nodes.leaf("output", 0, step.output.width)] = output
        return self.launch(False, given), [given[leaf] for leaf in step.states]


class _KernelScan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, job: KernelJob, *tensors: Tensor) -> tuple[Tensor, ...]:
        output = job.new_sequence(job.step.output.width)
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
            tape = launch.run(0, job.longest)
            ctx.save_for_backward(tape, *tensors)
        return output, *state

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        job: KernelJob = ctx.job
        step, (kept, *tensors) = job.step, ctx.saved_tensors
        if needs_replay(upstream):
            by_time = [None if upstream[0] is None else job.by_time(upstream[0]), *upstream[1:]]
            return None, *replayed_gradients(step, tensors, job.lengths, job.reverse, by_time)
        gradients, d_output = _seed(job, upstream)
        given = dict(zip(step.operands, tensors[len(tensors) - len(step.operands) :], strict=True))
        given[nodes.leaf("d_output", 0, step.output.width)] = d_output
        for leaf, gradient in gradients.items():
            given[nodes.leaf(f"d_{leaf.op}", leaf.attrs[0], leaf.width)] = gradient
        launch = job.launch(True, given)
        if job.checkpoint:
            _replay(job, launch, tensors, kept)
        else:
            launch.run(0, job.longest, kept.contiguous())
        if job.plan.totals:
            gradients |= _weight_gradients(job.plan, launch.totals())
        return None, *map(gradients.get, step.leaves)


def _seed(job: KernelJob, upstream: Sequence[Tensor | None]) -> tuple[dict[Node, Tensor], Tensor]:
    """Room for the gradients that the kernel writes row by row, and the output's gradient."""
    d_output, *d_states = upstream
    gradients = {}
    for leaf, given in zip(job.step.states, d_states, strict=True):
        gradients[leaf] = job.zeros(job.rows, leaf.width)
        if given is not None:
            gradients[leaf].copy_(given)
    for leaf in job.plan.reached:
        if leaf.op == "input":
            gradients[leaf] = job.by_time(job.new_sequence(leaf.width))
        else:
            gradients[leaf] = job.zeros(job.rows, leaf.width)
    if d_output is None:
        return gradients, job.zeros(job.step.output.width)
    return gradients, _adjacent_columns(job.by_time(d_output).detach())


def _replay(job: KernelJob, backward: Launch, tensors: Sequence[Tensor], starts: Tensor) -> None:
    """From the last segment to the first: run forward again from its checkpoint, then back."""
    discarded = job.zeros(job.rows, job.step.output.width)
    forward, state = job.forward(tensors, discarded)
    widths = [each.shape[1] for each in state]
    for (first, last), start in reversed(list(zip(job.segments(), starts, strict=True))):
        for each, saved in zip(state, start.split(widths, dim=1), strict=True):
            each.copy_(saved)
        backward.run(first, last, forward.run(first, last))


def _weight_gradients(plan: Plan, totals: Tensor) -> dict[Node, Tensor]:
    gradients = {}
    for leaf, region in plan.totals.items():
        shape = (leaf.width, *leaf.attrs[1:])
        strides = (1, region.size // shape[-1])[: len(shape)]
        total = totals.as_strided(shape, strides, totals.storage_offset() + region.offset)
        gradients[leaf] = total.clone(memory_format=torch.contiguous_format)
    return gradients
