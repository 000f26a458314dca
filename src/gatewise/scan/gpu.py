"""Run a traced scan on Triton kernels. Torch performs the large matmuls and owns the memory."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gatewise.backends.statements import Outer, Place, Product
from gatewise.backends.triton import jit
from gatewise.backends.triton.program import (
    Stages,
    TritonKernel,
    TritonProgram,
    TritonStage,
    lower_step,
)
from gatewise.backends.triton.source import ROWS, weights_name
from gatewise.graph import Node
from gatewise.scan.call import Outcome, Scan
from gatewise.scan.forms import restored
from gatewise.scan.kernel import KernelJob, leaf_tensors
from gatewise.scan.trace import Trace

MOST_BLOCK_FLOATS = 1 << 26  # bounds the memory for values that pass between matmuls and the loop
MOST_BLOCK_STEPS = 65535  # CUDA's limit on a grid's second dimension


def why_no_launch(device: torch.device) -> str | None:
    """Why no kernel can run on this device now."""
    if device.type == "cpu" and jit.is_interpreted():
        return None
    if device.type != "cuda":
        return (
            f'backend="triton" runs on a CUDA device, and the input is on {device}. '
            "To test it on the CPU, set TRITON_INTERPRET=1."
        )
    if torch.cuda.is_current_stream_capturing():
        return "A CUDA graph cannot hold Triton's kernels, which take numbers from the CPU"
    return _failure_of_a_trial(device)


@cache
def _failure_of_a_trial(device: torch.device) -> str | None:
    try:
        with _on_device(device):
            jit.launch_nothing()
    except Exception as error:  # Triton passes on those of the C compiler and of the driver
        return f"Triton cannot start a kernel here: {error}"
    return None


def run_triton(scan: Scan, traced: Trace) -> Outcome:
    tensors, wanted = leaf_tensors(scan, traced)
    return restored(traced.forms, _TritonJob(scan, lower_step(traced.step, wanted)).run(tensors))


class RankOrder:
    """Rows by rank, longest first, so that those active at a step come first.

    Only a row at a step within its length has a slot, so padding costs no work and no memory.
    """

    def __init__(self, lengths: Sequence[int], reverse: bool, device: torch.device) -> None:
        ends = np.asarray(lengths)
        self.steps, self.shortest = int(ends.max()), int(ends.min())
        times = np.arange(self.steps)[:: -1 if reverse else 1]
        active = len(ends) - np.bincount(ends).cumsum()
        slots = np.pad(active[times].cumsum(), (1, 0))
        rows = np.pad(np.argsort(-ends, kind="stable"), (0, -len(ends) % ROWS))
        self.slots: list[int] = slots.tolist()
        tables = {"rows": rows, "times": times, "slots": slots}
        joined = torch.from_numpy(np.concatenate(list(tables.values()))).to(device)
        parts = joined.split([len(table) for table in tables.values()])
        self.tables = dict(zip(tables, parts, strict=True))


_order = lru_cache(maxsize=32)(RankOrder)


class _TritonJob(KernelJob):
    def __init__(self, scan: Scan, program: TritonProgram) -> None:
        x = scan.inputs[0]
        lengths = [len(x)] * x.shape[1] if scan.lengths is None else scan.lengths.tolist()
        self.program, self.order = program, _order(tuple(lengths), scan.reverse, x.device)
        super().__init__(scan, program.step, program.plan, self.order.steps)

    def allocate(self, *shape: int) -> Tensor:
        return self.zeros(*shape) if self.order.shortest < self.steps else self.empty(*shape)

    def new_tape(self, first: int, last: int) -> Tensor:
        slots = self.order.slots[last] - self.order.slots[first]
        return self.empty(slots, self.plan.forward.sizes["tape"])

    def launch(self, backward: bool, tensors: Sequence[Tensor]) -> "_TritonLaunch":
        stages = self.program.backward if backward else self.program.forward
        assert stages is not None
        return _TritonLaunch(self, stages, tensors)


class _TritonLaunch:
    def __init__(self, job: _TritonJob, stages: Stages, tensors: Sequence[Tensor]) -> None:
        self.job, self.stages, self.sizes = job, stages, stages.records.sizes
        self.slots, self.is_wide = job.order.slots, stages.is_wide(job.rows)
        self.arguments: dict[str, Any] = dict(job.order.tables)
        for leaf, tensor in zip(stages.work.buffers, tensors, strict=True):
            names = leaf.name, f"{leaf.name}_time", f"{leaf.name}_row"
            strides = (0, 0, *tensor.stride())[-3:-1]
            self.arguments.update(zip(names, (tensor, *strides), strict=True))
        for node in () if self.is_wide else (each.node for each in stages.products):
            # Always a copy, since a view of a parameter need not be aligned.
            packed = self._weights(node).clone(memory_format=torch.contiguous_format)
            self.arguments[weights_name(node)] = packed
        self.arguments["step"] = job.empty(job.rows, self.sizes["step"])
        if stages.backward:
            self.arguments["totals"] = job.zeros(job.rows, self.sizes["totals"])
            self.summed = job.zeros(stages.work.sizes["totals"])

    def run(self, first: int, last: int, tape: Tensor | None = None) -> None:
        slots, job = self.slots, self.job
        if tape is None:
            tape = job.new_tape(first, last)
        length = MOST_BLOCK_FLOATS // (job.rows * max(1, self.sizes["block"]))
        length = min(max(1, length), MOST_BLOCK_STEPS)
        # A backward pass can be called inside autocast, and a record cannot hold its results.
        with _on_device(job.device), torch.autocast(job.device.type, enabled=False):
            for start in self._in_order(range(first, last, length)):
                stop = min(start + length, last)
                self.arguments.update(
                    origin=slots[start],
                    tape=tape[slots[start] - slots[first] :],
                    block=job.empty(slots[stop] - slots[start], self.sizes["block"]),
                )
                self._run_block(start, stop)
                # Held here, one segment's memory would still be in use when the next is made.
                del self.arguments["tape"], self.arguments["block"]
        if self.stages.work.totals and first == 0:
            self._deliver_totals()

    def _deliver_totals(self) -> None:
        by_rows = self.arguments["totals"].sum(0)
        for region, start in self.stages.records.totals_at.items():
            self.summed.narrow(0, region.offset, region.size).copy_(by_rows[start:][: region.size])
        for leaf, region in self.stages.work.totals.items():
            gradient = self.arguments[leaf.name]
            total = self.summed.narrow(0, region.offset, region.size)
            gradient.copy_(total.view(*leaf.attrs[1:], -1)[..., : leaf.width].t())

    def _in_order(self, steps: range) -> range:
        return steps[::-1] if self.stages.backward else steps

    def _run_block(self, first: int, last: int) -> None:
        self._run_stages(self.stages.before, first, last)
        if self.is_wide:
            for step in self._in_order(range(first, last)):
                self._run_stages(self.stages.tiled, step, step + 1)
        else:
            self._run_stages([self.stages.fused], first, last)
        self._run_stages(self.stages.after, first, last)

    def _run_stages(self, stages: Sequence[TritonStage], first: int, last: int) -> None:
        self.arguments.update(first=first, last=last)
        for stage in stages:
            if isinstance(stage, TritonKernel):
                self._launch(stage, last - first)
            elif isinstance(stage, Product):
                self._multiply(stage)
            else:
                self._accumulate(stage)

    def _launch(self, kernel: TritonKernel, steps: int) -> None:
        # When a checkpoint is replayed, every step writes its output to the same place.
        overwrites = "output0" in kernel.source.arguments and not self.arguments["output0_time"]
        grid = -(-self.job.rows // ROWS), 1 if kernel.is_serial or overwrites else steps
        jit.launch(kernel.source, grid, self.arguments)

    def _multiply(self, product: Product) -> None:
        depth, width = product.depth, product.width
        for group in range(product.groups):
            operand = self._columns(product.operand + group * depth, depth)
            result = self._columns(product.result + group * width, width)
            torch.mm(operand, self._weights(product.node), out=result)

    def _accumulate(self, outer: Outer) -> None:
        height, width = outer.height, outer.width
        total = self.summed.narrow(0, outer.total.offset, outer.total.region.size).view(height, -1)
        for group in range(outer.groups):
            left = self._columns(outer.left + group * height, height)
            total[:, :width].addmm_(left.t(), self._columns(outer.right + group * width, width))

    def _weights(self, product: Node) -> Tensor:
        """As (depth, width)."""
        weight = self.arguments[product.args[1].name]
        return weight.t() if product.op == "matmul" else weight

    def _columns(self, place: Place, width: int) -> Tensor:
        """A value at every slot of the steps being run, as a matrix."""
        given, name = self.arguments, place.region.buffer
        start, stop = self.slots[given["first"]], self.slots[given["last"]]
        origin = start if name == "step" else given["origin"]
        return given[name][start - origin : stop - origin, place.offset : place.offset + width]


def _on_device(device: torch.device) -> AbstractContextManager[Any]:
    """Triton launches on the current GPU. Its interpreter computes masked-out values in NumPy."""
    return torch.cuda.device(device) if device.type == "cuda" else np.errstate(all="ignore")
