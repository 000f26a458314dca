"""What the generated kernels share: the checks on their tensors, and their place in autograd."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Protocol

import torch
from torch import Tensor

from gatewise.backends.plan import Plan
from gatewise.errors import CompileError
from gatewise.graph import Node, Step
from gatewise.scan.call import Outcome, Scan
from gatewise.scan.forms import flat_state
from gatewise.scan.replay import needs_replay, replayed_gradients
from gatewise.scan.trace import Trace


def leaf_tensors(scan: Scan, traced: Trace) -> tuple[list[Tensor], frozenset[Node] | None]:
    """A checked tensor for each leaf, and the leaves that want a gradient (None for inference)."""
    tensors = [*traced.inputs(scan), *flat_state(traced.forms, scan.state), *traced.operands]
    leaves, x = traced.step.leaves, tensors[0]
    _make_readable(tensors, leaves, _shapes(traced.step, *x.shape[:2]), x.device)
    if not torch.is_grad_enabled():
        return tensors, None
    wanted = [leaf for leaf, each in zip(leaves, tensors, strict=True) if each.requires_grad]
    return tensors, frozenset(wanted).difference(traced.step.states) if wanted else None


def _make_readable(
    tensors: list[Tensor],
    leaves: Sequence[Node],
    shapes: Sequence[tuple[int, ...]],
    device: torch.device,
) -> None:
    """The last check before a pointer reaches the kernel. It is on the path of every pass."""
    for index, (each, shape) in enumerate(zip(tensors, shapes, strict=True)):
        is_plain = each.dtype is torch.float32 and each.layout is torch.strided
        if not (is_plain and each.shape == shape and each.device == device):
            each = tensors[index] = _converted(leaves[index], each, shape, device)
        if not (each.is_contiguous() and is_in_memory(each)):
            is_matrix = leaves[index].op == "matrix"  # which is packed, whatever its strides
            tensors[index] = _in_memory(each) if is_matrix else adjacent_columns(each)


def is_in_memory(tensor: Tensor) -> bool:
    """Torch may leave a negation for later, and gives no memory to some gradients that are zero."""
    return tensor.data_ptr() != 0 and not tensor.is_neg()


def _in_memory(tensor: Tensor) -> Tensor:
    if is_in_memory(tensor):
        return tensor
    if not tensor._is_zerotensor() and tensor.numel() and not tensor.data_ptr():
        raise RuntimeError("A tensor's memory has been freed.")
    return _copy(tensor)


@lru_cache(maxsize=256)
def _shapes(step: Step, steps: int, rows: int) -> list[tuple[int, ...]]:
    leading = {"input": (steps, rows), "state": (rows,), "row": (rows,)}
    return [(*leading.get(leaf.op, ()), leaf.width, *leaf.attrs[1:]) for leaf in step.leaves]


def _converted(leaf: Node, tensor: Tensor, shape: tuple[int, ...], device: torch.device) -> Tensor:
    if tensor.shape != shape:
        raise ValueError(f"expected a tensor of shape {shape}, and got {tuple(tensor.shape)}")
    if leaf.op == "state":
        tensor = tensor.float()
    if tensor.is_cpu and tensor.device != device:
        # The tracer keeps plain numbers on the CPU, and torch lets a scalar there join any tensor.
        tensor = tensor.to(device, non_blocking=not tensor.is_pinned())
    if (tensor.device, tensor.dtype, tensor.layout) != (device, torch.float32, torch.strided):
        raise CompileError(f"a kernel on {device} cannot take {tensor.dtype} on {tensor.device}")
    return tensor


def adjacent_columns(tensor: Tensor) -> Tensor:
    tensor = _in_memory(tensor)
    if tensor.stride(-1) == 1 or tensor.shape[-1] == 1:
        return tensor
    if any(tensor.stride()) or (tensor.requires_grad and torch.is_grad_enabled()):
        return tensor.contiguous()
    # The gradient of a sum is one number repeated, which needs no room for every step.
    return tensor[(0,) * (tensor.dim() - 1)].contiguous().expand(tensor.shape)


class Launch(Protocol):
    """One pass, bound to its tensors."""

    def run(self, first: int, last: int, tape: Tensor | None = None) -> object:
        """Run these steps. Going backward, step 0 completes the gradients of the weights."""


class KernelJob(ABC):
    """One scan on one backend, which supplies the memory and the launches."""

    def __init__(self, scan: Scan, step: Step, plan: Plan, longest: int) -> None:
        self.step, self.plan, self.longest = step, plan, longest
        self.steps, self.rows = scan.inputs[0].shape[:2]
        self.device = scan.inputs[0].device
        self.batch_first = scan.batch_first
        # A kernel that replays has checkpoints of its own.
        self.replays = bool(plan.forward.checkpointed)
        self.checkpoint = (scan.checkpoint or plan.has_matrix_on_tape) and not self.replays
        self.lengths, self.reverse = scan.lengths, scan.reverse

    @abstractmethod
    def allocate(self, *shape: int) -> Tensor:
        """Room for a sequence. A kernel never touches padding, so that must start as zeros."""

    @abstractmethod
    def new_tape(self, first: int, last: int) -> Tensor: ...

    @abstractmethod
    def launch(self, backward: bool, tensors: Sequence[Tensor]) -> Launch:
        """`tensors` are the pass's buffers, in order."""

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

    def empty(self, *shape: int) -> Tensor:
        return torch.empty(*shape, dtype=torch.float32, device=self.device)

    def zeros(self, *shape: int) -> Tensor:
        return torch.zeros(*shape, dtype=torch.float32, device=self.device)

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
        first = len(self.step.inputs)
        last = first + len(self.step.states)
        state = [_copy(each) for each in tensors[first:last]]
        return self.launch(False, [*tensors[:first], *state, *tensors[last:], output]), state


def _copy(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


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
                launch.run(first, last, job.new_tape(first, last))
            ctx.save_for_backward(torch.stack(starts), *tensors)
        else:
            # As a saved tensor, the tape lives exactly as long as autograd can still need it.
            tape = job.new_tape(0, job.longest)
            launch.run(0, job.longest, tape)
            ctx.save_for_backward(tape, *tensors)
        return output, *state

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        job: KernelJob = ctx.job
        step, (kept, *tensors) = job.step, ctx.saved_tensors
        if needs_replay(upstream):
            by_time = [None if upstream[0] is None else job.by_time(upstream[0]), *upstream[1:]]
            return None, *replayed_gradients(step, tensors, job.lengths, job.reverse, by_time)
        # A hook may have stored them in another layout, and `to` may have changed a weight's type.
        _make_readable(tensors, step.leaves, _shapes(step, job.steps, job.rows), job.device)
        kept = kept.to(job.device, torch.float32)
        d_output, gradients = _seed(job, upstream)
        operands = tensors[len(step.inputs) + len(step.states) :]
        buffers = [*operands, d_output, *gradients.values()]
        if job.replays:
            states = [job.empty(job.rows, state.width) for state in step.states]
            buffers = [*tensors[: len(step.inputs)], *states, *buffers]
        launch = job.launch(True, buffers)
        if job.checkpoint:
            _by_segments(job, launch, tensors, kept)
        else:
            launch.run(0, job.longest, kept.contiguous())
        return None, *map(gradients.get, step.leaves)


def _seed(job: KernelJob, upstream: Sequence[Tensor | None]) -> tuple[Tensor, dict[Node, Tensor]]:
    """The output's gradient, and room for those that the kernel gives."""
    d_output, *d_states = upstream
    gradients = {}
    for leaf, given in zip(job.step.states, d_states, strict=True):
        gradients[leaf] = job.zeros(job.rows, leaf.width) if given is None else _copy(given)
    for leaf in job.plan.reached:
        if leaf.op == "input":
            gradients[leaf] = job.by_time(job.new_sequence(leaf.width))
        elif leaf.op == "row":
            gradients[leaf] = job.zeros(job.rows, leaf.width)
        else:
            gradients[leaf] = job.empty(leaf.width, *leaf.attrs[1:])
    if d_output is None:
        return job.zeros(job.step.output.width).expand(job.steps, job.rows, -1), gradients
    return adjacent_columns(job.by_time(d_output)), gradients


def _by_segments(
    job: KernelJob, backward: Launch, tensors: Sequence[Tensor], starts: Tensor
) -> None:
    """From the last segment to the first: run forward again from its checkpoint, then back."""
    discarded = job.empty(job.rows, job.step.output.width).expand(job.steps, -1, -1)
    forward, state = job.forward(tensors, discarded)
    widths = [each.shape[1] for each in state]
    for (first, last), start in reversed(list(zip(job.segments(), starts, strict=True))):
        for each, saved in zip(state, start.split(widths, dim=1), strict=True):
            each.copy_(saved)
        tape = job.new_tape(first, last)
        forward.run(first, last, tape)
        backward.run(first, last, tape)
        del tape  # or two segments' tapes would be alive at once
