"""Compile a step, and call its kernels on raw memory.

Nothing here can check an address. Callers vouch for every buffer's shape, type and strides.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from struct import Struct
from typing import NamedTuple

from gatewise.arrays import Ints
from gatewise.backends.cpu.calls import WORTH_SHARING
from gatewise.backends.cpu.crew import Governor, board_floats
from gatewise.backends.cpu.header import (
    ALREADY,
    AS_NEEDED,
    FIRST,
    OVERREAD,
    RANKS,
    Footprint,
    KernelHeader,
)
from gatewise.backends.cpu.jit import Library
from gatewise.backends.cpu.kernel import build_kernel
from gatewise.backends.cpu.routines import routines_for
from gatewise.backends.cpu.row_order import RowOrder
from gatewise.backends.cpu.target import CACHE_LINE, Target
from gatewise.backends.cpu.workspace import FLOAT_BYTES, Lease
from gatewise.backends.plan import make_plan
from gatewise.backends.statements import Pass, Product
from gatewise.graph import Node, Step, walk
from gatewise.graph.nodes import widens

# The slots of a block. Going forward it should be small, for the input's projection to stay in
# the cache. Going backward it is the depth of the weights' gradients, which should be large.
FORWARD_BLOCK, BACKWARD_BLOCK = 24, 72
# A part of the batch has few enough rows for one step's values to stay in the cache.
FEWEST_ROWS, MOST_ROWS, MOST_STEP_FLOATS = 4, 48, 1 << 17
# Matrix states are read and written at every step, so a part's should fit the first-level cache.
MOST_STATE_FLOATS = 1 << 13
FEWEST_STEPS_TO_A_CHECKPOINT = 32
WORTH_A_THREAD = 1 << 19  # multiply-adds
# A thread takes rows of its own only if it gets this many slots and rows. It needs more rows when
# a matrix is too large for its cache.
SLOTS_EACH, ROWS_EACH, ROWS_EACH_UNCACHED = 32, 4, 8
CACHED_FLOATS = 5 << 16
# Threads that share products leave the sweeps to their leader, which limits what they can gain.
MOST_GAIN_BY_SHARING = 4
PACKING_SLOTS = 8  # packing the weights takes about as long as using them this many times
_GOVERNOR = Governor()


class Threads(NamedTuple):
    """`parallel_for` is the address of a function like torch_parallel_for."""

    parallel_for: int
    number: int


class CpuKernel:
    """One compiled pass."""

    def __init__(self, work: Pass, backward: bool, target: Target, bf16: bool) -> None:
        self.footprint = Footprint(work, target, bf16)
        self.block_slots = BACKWARD_BLOCK if backward else FORWARD_BLOCK
        self.routines = routines_for(target, bf16)
        build = partial(build_kernel, work, backward, target, bf16)
        self.library = Library(f"{backward} {bf16} {work.describe()}", build, target)
        self.main = self.library.address("main")
        buffers = sum(1 + RANKS[each.op] for each in work.buffers)
        self.arguments = Struct(f"{len(KernelHeader._fields) + buffers}q")

    def block_steps(self, order: RowOrder) -> int:
        steps = -(-self.block_slots // order.part_rows)
        if self.footprint.checkpoint:
            steps = max(FEWEST_STEPS_TO_A_CHECKPOINT, math.isqrt(order.steps) // 2)
        return max(1, min(order.steps, steps))

    def tape_floats(self, order: RowOrder, first: int, last: int) -> int:
        if self.footprint.checkpoint:
            blocks = max(1, -(-order.steps // self.block_steps(order)))
            return order.rows.size * blocks * self.footprint.checkpoint
        return order.tape(first, last).slots * self.footprint.work.sizes["tape"] + OVERREAD


class CpuLaunch:
    """A kernel with its memory in hand. `buffers` has each one's address and then its strides.

    Its first run packs the weights. While they are unchanged, it may `borrow` an earlier launch's.
    """

    def __init__(
        self,
        kernel: CpuKernel,
        order: RowOrder,
        threads: Threads,
        buffers: Sequence[int],
        borrow: "CpuLaunch | None" = None,
    ) -> None:
        self.kernel, self.order, self.threads, self.buffers = kernel, order, threads, buffers
        self.block_steps = kernel.block_steps(order)
        self.scratch_each = kernel.footprint.scratch(order.part_rows, self.block_steps)
        board, scratch = board_floats(threads.number), order.workers * self.scratch_each
        self.memory = Lease(board + scratch + (0 if borrow else kernel.footprint.packed))
        self.scratch = self.memory.address + board * FLOAT_BYTES
        self.packed: int = borrow.packed if borrow else self.scratch + scratch * FLOAT_BYTES
        self.packs = ALREADY if borrow else AS_NEEDED if order.is_one_step else FIRST

    def run(self, first: int, last: int, tape: int = 0) -> None:
        self._call(self._arguments(first, last, tape))
        if self.packs == FIRST:
            self.packs = ALREADY

    def bound(self) -> Callable[[], None]:
        """Pack now, and give the cheapest way to run every step. It needs this object alive."""
        self.packs = FIRST
        self.run(0, 0)
        arguments = self._arguments(0, self.order.steps, 0)
        if self.threads.number == 1:
            return partial(self.kernel.routines.run_crew, 0, 1, arguments)
        return partial(self._call, arguments)

    def _call(self, arguments: bytes) -> None:
        run_crew, size = self.kernel.routines.run_crew, self.threads.number
        if size == 1:
            run_crew(0, 1, arguments)
        else:
            _GOVERNOR.run(run_crew, size, arguments, self.memory.address)

    def _arguments(self, first: int, last: int, tape: int) -> bytes:
        """In the order of `KernelHeader`, which is too slow to build here."""
        kernel, order = self.kernel, self.order
        # Held here, because another thread may replace it in the order's cache.
        self.layout = order.tape(first, last)
        return kernel.arguments.pack(
            self.memory.address,
            self.threads.parallel_for,
            kernel.main,
            first,
            last,
            tape,
            self.layout.address,
            self.packs,
            self.packed,
            self.scratch,
            self.scratch_each,
            self.block_steps,
            kernel.routines.table,
            *order.header,
            *self.buffers,
        )


class CpuProgram:
    """A step's kernels: forward alone, or both passes for the gradients of the `wanted` leaves.

    With `bf16`, the factors of products are rounded to bfloat16, and all else stays in float32.
    """

    def __init__(
        self, step: Step, wanted: frozenset[Node] | None, target: Target, bf16: bool = False
    ) -> None:
        self.step = step
        self.plan = plan = make_plan(step, wanted, CACHE_LINE, on_cpu=True)
        self.forward = CpuKernel(plan.forward, False, target, bf16)
        self.backward = CpuKernel(plan.backward, True, target, bf16) if plan.backward else None
        products = [each for each in plan.forward.statements if isinstance(each, Product)]
        self._largest = max((each.width * each.depth for each in products), default=0)
        self._work = sum(each.node.width * each.depth for each in products)
        sweeping = CACHE_LINE * sum(node.width for node in walk(step.results)) // 2
        record = max(each.sizes["step"] for each in (plan.forward, plan.backward) if each)
        self._part_rows = min(max(MOST_STEP_FLOATS // (record or 1), FEWEST_ROWS), MOST_ROWS)
        if any(map(widens, walk(step.results))):
            self._suit_matrices(sweeping)
        self._work += sweeping
        self._unpadded = lru_cache(maxsize=64)(self._arrange)

    def _suit_matrices(self, sweeping: int) -> None:
        if sweeping > self._work:
            self._largest = 0  # threads that shared products would leave most work to one of them
        # Only a product inside the loop gains from having several rows at once.
        has_product = any(isinstance(each, Product) for each in self.plan.forward.loop)
        fitting = MOST_STATE_FLOATS // sum(state.width for state in self.step.states)
        self._part_rows = min(self._part_rows, max(fitting, FEWEST_ROWS if has_product else 1))

    def arrange(
        self, rows: int, steps: int, lengths: Ints | None, reverse: bool, threads: Threads
    ) -> tuple[RowOrder, Threads]:
        """The order of the rows, and the threads that are worth waking."""
        if lengths is None:
            return self._unpadded(rows, steps, None, reverse, threads)
        return self._arrange(rows, steps, lengths, reverse, threads)

    def _arrange(
        self, rows: int, steps: int, lengths: Ints | None, reverse: bool, threads: Threads
    ) -> tuple[RowOrder, Threads]:
        """Split the rows between threads, unless they do better to share each product.

        With few rows or few slots the time goes into reading the weights and writing their
        gradients, and threads that share a product each do a part of that.
        """
        number = max(
            1, min(threads.number, (rows * steps + PACKING_SLOTS) * self._work // WORTH_A_THREAD)
        )
        rows_each = ROWS_EACH if self._largest < CACHED_FLOATS else ROWS_EACH_UNCACHED
        gain_by_rows = min(rows / rows_each, rows * steps / SLOTS_EACH)
        if self._largest >= WORTH_SHARING and gain_by_rows < min(number, MOST_GAIN_BY_SHARING):
            workers, number = 1, min(number, 2 * MOST_GAIN_BY_SHARING)
        else:
            workers = number = min(number, rows)
        order = RowOrder(rows, steps, lengths, workers, reverse, self._part_rows)
        return order, threads._replace(number=number)


compile_step = lru_cache(maxsize=256)(CpuProgram)
