"""Run a traced scan on the CPU kernel, as one node of the autograd graph."""

import ctypes
import math
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gatewise.backends.cpu import target
from gatewise.backends.cpu.program import CpuLaunch, CpuProgram, Threads, compile_step
from gatewise.backends.cpu.workspace import Lease
from gatewise.scan.call import Outcome, Scan
from gatewise.scan.forms import restored
from gatewise.scan.kernel import KernelJob, leaf_tensors
from gatewise.scan.trace import Trace

TORCH_LIBRARIES = ("libtorch_cpu.so", "libtorch_cpu.dylib", "torch_cpu.dll")
CPU = torch.device("cpu")
SMALLEST_LEASE = 1 << 15  # floats; torch's allocator already reuses smaller blocks


@cache
def _parallel_for() -> int:
    folder = Path(torch.__file__).parent / "lib"
    for path in filter(Path.exists, (folder / name for name in TORCH_LIBRARIES)):
        if function := getattr(ctypes.CDLL(str(path)), "torch_parallel_for", None):
            return ctypes.cast(function, ctypes.c_void_p).value or 0
    return 0


_threads = cache(Threads)


def torch_threads() -> Threads:
    """Torch's own threads. A second pool would fight them for the cores."""
    parallel_for = _parallel_for()
    return _threads(parallel_for, torch.get_num_threads() if parallel_for else 1)


def run_fused(scan: Scan, traced: Trace, bf16: bool = False) -> Outcome:
    """With `bf16`, products take their factors in bfloat16 if the processor gains by that."""
    tensors, wanted = leaf_tensors(scan, traced)
    host = target.host()
    program = compile_step(traced.step, wanted, host, bf16 and host.has_bf16)
    return restored(traced.forms, _CpuJob(scan, program).run(tensors))


def room(*shape: int) -> Tensor:
    """Uninitialised floats on the CPU."""
    if math.prod(shape) < SMALLEST_LEASE:
        return torch.empty(*shape, dtype=torch.float32, device=CPU)
    return torch.from_numpy(np.asarray(Lease(*shape)))


def buffers_of(tensors: Iterable[Tensor]) -> list[int]:
    buffers = []
    for tensor in tensors:
        buffers.append(tensor.data_ptr())
        buffers += tensor.stride()
    return buffers


class _CpuJob(KernelJob):
    def __init__(self, scan: Scan, program: CpuProgram) -> None:
        steps, rows = scan.inputs[0].shape[:2]
        lengths = None if scan.lengths is None else scan.lengths.numpy()
        self.program = program
        self.order, self.threads = program.arrange(
            rows, steps, lengths, scan.reverse, torch_threads()
        )
        super().__init__(scan, program.step, program.plan, self.order.steps)

    def allocate(self, *shape: int) -> Tensor:
        sequence = room(*shape)
        return sequence.zero_() if self.order.is_padded else sequence

    def new_tape(self, first: int, last: int) -> Tensor:
        return room(self.program.forward.tape_floats(self.order, first, last))

    def launch(self, backward: bool, tensors: Sequence[Tensor]) -> "_TensorLaunch":
        kernel = self.program.backward if backward else self.program.forward
        assert kernel is not None
        launch = CpuLaunch(kernel, self.order, self.threads, buffers_of(tensors))
        return _TensorLaunch(launch, tensors)

    def block_steps(self) -> int:
        """Checkpoints fall between blocks, so that gradients are summed in the same order."""
        assert self.program.backward is not None
        return self.program.backward.block_steps(self.order)


class _TensorLaunch:
    """A launch that keeps its tensors alive, and takes its tape as one."""

    def __init__(self, launch: CpuLaunch, tensors: Sequence[Tensor]) -> None:
        self.launch, self.tensors = launch, tensors

    def run(self, first: int, last: int, tape: Tensor | None = None) -> None:
        self.launch.run(first, last, 0 if tape is None else tape.data_ptr())
