"""Run a traced scan on the CPU kernel, as one node of the autograd graph."""

import ctypes
import math
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gatewise.backends.cpu import target
from gatewise.backends.cpu.program import Buffer, CpuLaunch, CpuProgram, Threads, compile_step
from gatewise.backends.cpu.workspace import Lease
from gatewise.graph import Node
from gatewise.scan.call import Outcome, Scan
from gatewise.scan.kernel import KernelJob, leaf_tensors, strides_of
from gatewise.scan.trace import Trace

TORCH_LIBRARIES = ("libtorch_cpu.so", "libtorch_cpu.dylib", "torch_cpu.dll")
SMALLEST_LEASE = 1 << 14  # floats; torch's allocator already reuses smaller blocks


@cache
def _parallel_for() -> int:
    folder = Path(torch.__file__).parent / "lib"
    for path in filter(Path.exists, (folder / name for name in TORCH_LIBRARIES)):
        if function := getattr(ctypes.CDLL(str(path)), "torch_parallel_for", None):
            return ctypes.cast(function, ctypes.c_void_p).value or 0
    return 0


_pool = cache(Threads)


def torch_pool() -> Threads:
    """Torch's own threads. A second pool would fight them for the cores."""
    return _pool(_parallel_for(), torch.get_num_threads() if _parallel_for() else 1)


def run_fused(scan: Scan, traced: Trace) -> Outcome:
    tensors, wanted = leaf_tensors(scan, traced)
    return _CpuJob(scan, compile_step(traced.step, wanted, target.host())).run(tensors)


def buffer_of(tensor: Tensor) -> Buffer:
    return tensor.data_ptr(), *strides_of(tensor)


def buffers_of(leaves: Iterable[Node], tensors: Iterable[Tensor]) -> dict[str, Buffer]:
    return {
        leaf.name: (each.data_ptr(), each.stride(0), each.stride(1))
        if leaf.op == "matrix"
        else buffer_of(each)
        for leaf, each in zip(leaves, tensors, strict=True)
    }


def _tensor_of(lease: Lease) -> Tensor:
    return torch.from_numpy(np.asarray(lease))


class _CpuJob(KernelJob):
    def __init__(self, scan: Scan, program: CpuProgram) -> None:
        steps, rows = scan.inputs[0].shape[:2]
        lengths = None if scan.lengths is None else scan.lengths.numpy()
        self.program, self.pool = program, torch_pool()
        self.batch = program.batch(rows, steps, lengths, scan.reverse, self.pool)
        super().__init__(scan, program.step, program.plan, self.batch.steps)

    def allocate(self, *shape: int) -> Tensor:
        if math.prod(shape) < SMALLEST_LEASE:
            return self.zeros(*shape)
        sequence = _tensor_of(Lease(*shape))
        return sequence.zero_() if self.batch.is_padded else sequence

    def launch(self, backward: bool, tensors: Mapping[Node, Tensor]) -> "_TensorLaunch":
        kernel = self.program.backward if backward else self.program.forward
        assert kernel is not None
        buffers = buffers_of(tensors, tensors.values())
        return _TensorLaunch(CpuLaunch(kernel, self.batch, buffers, self.pool))

    def block_steps(self) -> int:
        """Checkpoints fall between blocks, so that gradients are summed in the same order."""
        assert self.program.backward is not None
        return self.program.backward.block_steps(self.batch)


class _TensorLaunch:
    """A launch that takes and gives tensors."""

    def __init__(self, launch: CpuLaunch) -> None:
        self.launch = launch

    def run(self, first: int, last: int, tape: Tensor | None = None) -> Tensor:
        if tape is None:
            tape = _tensor_of(self.launch.new_tape(first, last))
        self.launch.run(first, last, tape.data_ptr())
        return tape

    def totals(self) -> Tensor:
        totals, *others = map(torch.from_numpy, np.asarray(self.launch.totals))
        for other in others:
            totals += other
        return totals
