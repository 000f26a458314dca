"""Compile a step, and call its kernels on raw memory.

Nothing here can check an address. Callers vouch for every buffer's shape, type and strides.
"""

import ctypes
from array import array
from collections.abc import Callable, Mapping
from functools import cache, lru_cache, partial

from gatewise.backends.cpu.batch import Indices, RowOrder, unpadded_order
from gatewise.backends.cpu.jit import TASK, Library
from gatewise.backends.cpu.kernel import WORTH_SHARING, KernelHeader, build_kernel, interface_of
from gatewise.backends.cpu.matmul import ROUTINES, build_routines
from gatewise.backends.cpu.target import Target
from gatewise.backends.cpu.workspace import FLOAT_BYTES, Lease
from gatewise.backends.plan import make_plan
from gatewise.backends.schedule import Pass, Product
from gatewise.graph import Node, Step, walk

# An address, and the strides in floats for time and row. Columns are always adjacent.
Buffer = tuple[int, int, int]

# The slots of a block. Going forward it should be small, for the input's projection to stay in
# the cache. Going backward it is the depth of the weights' gradients, which should be large.
FORWARD_BLOCK, BACKWARD_BLOCK = 24, 96
WORTH_A_THREAD = 1 << 19  # multiply-adds
_PARALLEL_FOR = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 3, *[ctypes.c_void_p] * 2)


class Threads:
    """Threads, as the address of a function like torch_parallel_for."""

    def __init__(self, parallel_for: int, threads: int) -> None:
        self.parallel_for, self.threads = parallel_for, threads
        self.run = _PARALLEL_FOR(parallel_for)


@cache
def _routines(target: Target) -> tuple[Library, dict[str, int]]:
    library = Library("routines", partial(build_routines, target), target)
    return library, {name: library.address(name) for name in ROUTINES}


class CpuKernel:
    """One compiled pass."""

    def __init__(self, work: Pass, backward: bool, target: Target) -> None:
        self.sizes, self.interface = work.sizes, interface_of(work, target)
        self.block_slots = BACKWARD_BLOCK if backward else FORWARD_BLOCK
        self.routines = _routines(target)[1]
        build = partial(build_kernel, work, backward, target)
        self.library = Library(f"{backward} {work.describe()}", build, target)
        self.prepare = TASK(self.library.address("prepare"))
        self.entry = self.library.address("run")
        self.run = TASK(self.entry)

    def block_steps(self, batch: RowOrder) -> int:
        return -(-self.block_slots // batch.part_rows)


class CpuLaunch:
    """A kernel with its weights packed and its scratch memory in hand, ready to run.

    While the weights are unchanged, it may take them already `packed` from an earlier launch.
    """

    def __init__(
        self,
        kernel: CpuKernel,
        batch: RowOrder,
        buffers: Mapping[str, Buffer],
        pool: Threads,
        packed: Lease | None = None,
    ) -> None:
        self.kernel, self.batch, self.pool = kernel, batch, pool
        sizes, block_steps = kernel.sizes, kernel.block_steps(batch)
        scratch_each = batch.part_rows * (sizes["step"] + block_steps * sizes["block"])
        self._scratch = Lease(batch.workers, scratch_each)
        self.packed = packed or Lease(kernel.interface.packed_size)
        self.totals = Lease(batch.workers, sizes["totals"])
        ctypes.memset(self.totals.address, 0, batch.workers * sizes["totals"] * FLOAT_BYTES)
        rows, times, slots = batch.tables
        header = KernelHeader(
            first_step=0,
            last_step=batch.steps,
            tape=0,
            tape_starts=slots,  # without a tape, any table will do
            block_steps=block_steps,
            parts=batch.parts,
            parts_each=batch.parts_each,
            part_rows=batch.part_rows,
            rows=rows,
            times=times,
            slots=slots,
            packed=self.packed.address,
            scratch=self._scratch.address,
            scratch_each=scratch_each,
            totals=self.totals.address,
            parallel_for=pool.parallel_for if pool.threads > 1 else 0,
            **kernel.routines,
        )
        self._table = array("q", header)
        for name in kernel.interface.buffers:
            self._table.extend(buffers[name])
        self._arguments = self._table.buffer_info()[0]
        if packed is None:
            kernel.prepare(0, 0, self._arguments)

    def bound(self) -> Callable[[], None]:
        """The cheapest way to run the same steps again. It is valid while this object lives."""
        workers = self.batch.workers
        if workers == 1:
            return partial(self.kernel.run, 0, 1, self._arguments)
        return partial(self.pool.run, 0, workers, 1, self.kernel.entry, self._arguments)

    def new_tape(self, first: int, last: int) -> Lease:
        return Lease(self.batch.tape(first, last)[1] * self.kernel.sizes["tape"])

    def run(self, first: int, last: int, tape: int) -> None:
        starts = self.batch.tape(first, last)[0].buffer_info()[0]
        self._table[:4] = array("q", (first, last, tape, starts))
        self.bound()()


class CpuProgram:
    """A step's kernels: forward alone, or both passes for the gradients of the `wanted` leaves."""

    def __init__(self, step: Step, wanted: frozenset[Node] | None, target: Target) -> None:
        self.step, self.target = step, target
        self.plan = plan = make_plan(step, wanted, target.panel)
        self.forward = CpuKernel(plan.forward, False, target)
        self.backward = CpuKernel(plan.backward, True, target) if plan.backward else None
        products = [each.node for each in plan.forward.loop if isinstance(each, Product)]
        self._largest = max((node.width * node.args[0].width for node in products), default=0)
        self._work = self.forward.interface.packed_size + sum(n.width for n in walk(step.results))

    def batch(
        self, rows: int, steps: int, lengths: Indices | None, reverse: bool, pool: Threads
    ) -> RowOrder:
        """Split the rows between threads, unless they do better to share each product.

        With few rows a product is bound by reading the weights, and sharing it halves the reading.
        """
        workers = max(1, min(pool.threads, rows, rows * steps * self._work // WORTH_A_THREAD))
        if self._largest >= WORTH_SHARING and rows < pool.threads * self.target.tile_rows:
            workers = 1
        if lengths is None:
            return unpadded_order(rows, steps, workers, reverse)
        return RowOrder(lengths, steps, workers, reverse)


compile_step = lru_cache(maxsize=256)(CpuProgram)
