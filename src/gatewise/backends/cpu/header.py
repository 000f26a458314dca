"""What a kernel is given: its arguments, and the layout of the memory that it works in."""

from itertools import takewhile
from typing import Any, NamedTuple

from gatewise.backends.cpu.code import Number, Pointer, Value
from gatewise.backends.cpu.target import CACHE_LINE, Target
from gatewise.backends.statements import Outer, Pass, Product, padded
from gatewise.graph import Node

OVERREAD = 2 * CACHE_LINE  # floats that a routine may read past the last record
# When a launch packs its weights.
ALREADY, FIRST, AS_NEEDED = range(3)
# The axes of each kind of buffer: (time, row, column), or the last of them.
RANKS = {"input": 3, "output": 3, "state": 2, "row": 2, "matrix": 2, "vector": 1}
RANKS |= {f"d_{op}": rank for op, rank in RANKS.items()}


class KernelHeader(NamedTuple):
    """The start of a kernel's arguments. Each buffer's address and strides follow."""

    # A `CrewCall`.
    board: Pointer
    parallel_for: Pointer
    main: Pointer

    first_step: Number
    last_step: Number
    tape: Pointer  # or the checkpoints: (part, block, row)
    tape_starts: Pointer  # (part): where slot 0 would lie on the tape

    packs: Number
    packed: Pointer
    scratch: Pointer
    scratch_each: Number  # floats, for each worker
    block_steps: Number
    routines: Pointer

    # The `RowOrder`.
    steps: Number
    workers: Number
    parts_each: Number  # for each worker
    part_rows: Number
    rows: Pointer  # (part, part_rows): row numbers
    times: Pointer  # (step)
    slots: Pointer  # (step + 1, part): how many slots come before a step


def position_of(work: Pass, name: str) -> int:
    """Where a buffer's address is among the arguments."""
    earlier = takewhile(lambda buffer: buffer.name != name, work.buffers)
    return len(KernelHeader._fields) + sum(1 + RANKS[buffer.op] for buffer in earlier)


def buffer_at(arguments: Pointer, position: Number, op: str) -> tuple[Pointer, list[Value]]:
    """A buffer's address and strides."""
    return arguments.pointer(position), [arguments[position + 1 + n] for n in range(RANKS[op])]


def whole_lines(floats: int) -> int:
    return padded(floats, CACHE_LINE)


class Footprint:
    """The memory that a pass needs beside its caller's buffers, in floats.

    A worker's scratch holds its totals, its `step` records, its `block` records, a block's tape if
    it replays, and last the factors of one product in bfloat16.
    """

    def __init__(self, work: Pass, target: Target, bf16: bool) -> None:
        self.work, self.lanes, self.bf16 = work, target.lanes, bf16
        # By op and matrix: a product that needs the matrix packed that way, and where it lies.
        self.packed_at: dict[tuple[str, Node], tuple[Product, int]] = {}
        self.packed = factors = 0
        for each in work.statements:
            if isinstance(each, Outer):
                factors = max(factors, whole_lines(each.height) + whole_lines(each.width))
            if isinstance(each, Product):
                factors = max(factors, whole_lines(each.depth))
                if (key := (each.node.op, each.node.args[1])) not in self.packed_at:
                    self.packed_at[key] = each, self.packed
                    self.packed += whole_lines(self.strips(each.width) * self.strip(each.depth))
        self.replayed_tape = work.sizes["tape"] if work.replay else 0
        self._slot = work.sizes["block"] + self.replayed_tape + (factors if bf16 else 0)
        self.checkpoint = sum(whole_lines(state.width) for state in work.checkpointed)  # a row's

    def strips(self, width: int) -> int:
        return -(-width // self.lanes)

    def turns(self, depth: Any) -> Any:
        """The multiply-adds that cover a depth."""
        return (depth + 1) // 2 if self.bf16 else depth

    def strip(self, depth: int) -> int:
        """An odd number of vectors keeps neighbouring strips out of each other's cache sets."""
        return (self.turns(depth) | 1) * self.lanes

    def scratch(self, part_rows: int, block_steps: int) -> int:
        sizes = self.work.sizes
        return sizes["totals"] + part_rows * (sizes["step"] + block_steps * self._slot) + OVERREAD
