"""Generate the function that runs one pass of a plan over time.

A worker takes its parts of the batch one after another, each for the whole sequence. Rows are
independent, so workers never wait for each other.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, reduce
from typing import NamedTuple

from llvmlite import ir

from gatewise.backends.cpu.code import PARALLEL_FOR, TASK, Function, Pointer, Value, Variable
from gatewise.backends.cpu.elementwise import OPS
from gatewise.backends.cpu.matmul import ROUTINES
from gatewise.backends.cpu.target import CACHE_LINE, Target
from gatewise.backends.schedule import (
    RECORDS,
    Outer,
    Pass,
    Place,
    Product,
    Statement,
    Sweep,
    Write,
    padded,
    places_of,
)
from gatewise.graph import Node

# A smaller matrix stays in one core's cache, and waking a second thread costs more than it saves.
WORTH_SHARING = 1 << 17
REDUCERS = {"sum": (0.0, OPS["add"]), "amax": (-math.inf, OPS["maximum"])}


class KernelHeader(NamedTuple):
    """The start of a kernel's arguments. Three follow for each buffer: address, and two strides.

    The strides are for time and row, or for a matrix its own two.
    """

    # These four change from one segment to the next.
    first_step: int
    last_step: int
    tape: int
    tape_starts: int  # (part): where slot 0 would lie on the tape

    block_steps: int
    parts: int
    parts_each: int  # for each worker
    part_rows: int
    rows: int  # (part, part_rows): row numbers
    times: int  # (step)
    slots: int  # (step + 1, part): how many slots come before a step

    packed: int
    scratch: int
    scratch_each: int  # floats, for each worker
    totals: int

    parallel_for: int  # 0 with one thread
    pack: int
    multiply: int
    accumulate: int


@dataclass(frozen=True)
class Interface:
    """What a pass needs from its caller."""

    buffers: list[str]
    # Where each product's matrix is packed, keyed by (op, matrix).
    packed_at: dict[tuple[str, Node], int]
    packed_size: int


def interface_of(work: Pass, target: Target) -> Interface:
    names = [place.region.buffer for statement in work.statements for place in places_of(statement)]
    packed_at: dict[tuple[str, Node], int] = {}
    size = 0
    for product in (each.node for each in work.statements if isinstance(each, Product)):
        value, weight = product.args
        names.append(weight.name)
        if (product.op, weight) not in packed_at:
            packed_at[product.op, weight] = size
            size += value.width * padded(product.width, target.panel)
    return Interface(
        [name for name in dict.fromkeys(names) if name not in RECORDS], packed_at, size
    )


def build_kernel(work: Pass, backward: bool, target: Target) -> ir.Module:
    """A module with `prepare`, which packs the weights, and `run`, which takes worker numbers."""
    module = ir.Module()
    _KernelWriter(Function(module, "prepare", target), work).prepare()
    _KernelWriter(Function(module, "run", target), work).run(backward)
    return module


Address = Callable[[Place], Pointer]


class _KernelWriter:
    def __init__(self, code: Function, work: Pass) -> None:
        self.code, self.work = code, work
        self.interface = interface_of(work, code.target)
        self.buffers = {}
        for position, name in enumerate(self.interface.buffers):
            at = len(KernelHeader._fields) + 3 * position
            self.buffers[name] = (
                code.arguments.pointer(at),
                code.arguments[at + 1],
                code.arguments[at + 2],
            )

    def number(self, name: str) -> Value:
        return self.code.arguments[KernelHeader._fields.index(name)]

    def pointer(self, name: str) -> Pointer:
        return self.code.arguments.pointer(KernelHeader._fields.index(name))

    def prepare(self) -> None:
        for (op, weight), offset in self.interface.packed_at.items():
            source, *strides = self.buffers[weight.name]
            depth, width = weight.width, weight.attrs[1]
            if op == "matmul":
                depth, width, strides = width, depth, strides[::-1]
            packed = self.pointer("packed") + offset
            self._routine("pack", depth, width, [packed, source, depth, width, *strides])
        self.code.finish()

    def run(self, backward: bool) -> None:
        self.direction = -1 if backward else 1
        self.fetcher = next((each for each in self.work.loop if isinstance(each, Product)), None)
        code, sizes, each = self.code, self.work.sizes, self.number("parts_each")
        first, last, length = map(self.number, ("first_step", "last_step", "block_steps"))
        with code.denormals_flushed(), code.loop(code.begin, code.end) as worker:
            scratch = self.pointer("scratch") + worker * self.number("scratch_each")
            self.records = {
                "step": scratch,
                "block": scratch + self.number("part_rows") * sizes["step"],
                "tape": self.pointer("tape"),
                "totals": self.pointer("totals") + worker * sizes["totals"],
            }
            with (
                code.loop(worker * each, (worker + 1) * each) as self.part,
                self._count(0, (last - first + length - 1) // length, backward) as block,
            ):
                self.start = first + block * length
                self.stop = (self.start + length).at_most(last)
                with code.when(self._slots_before(self.start) < self._slots_before(self.stop)):
                    self._whole_block(self.work.before)
                    with self._count(self.start, self.stop, backward) as step:
                        for statement in self.work.loop:
                            self._statement(statement, step, step + 1)
                    self._whole_block(self.work.after)
        code.finish()

    @contextmanager
    def _count(self, start: Value | int, stop: Value, downward: bool) -> Iterator[Value]:
        with self.code.loop(start, stop) as index:
            yield stop - 1 - (index - start) if downward else index

    def _slots_before(self, step: Value) -> Value:
        return self.pointer("slots")[step * self.number("parts") + self.part]

    def _whole_block(self, statements: list[Statement]) -> None:
        for statement in statements:
            self._statement(statement, self.start, self.stop)

    def _records_at(self, step: Value) -> dict[str, Pointer]:
        """The records of the part's first row."""
        slot = self._slots_before(step)
        slots = {
            "block": slot - self._slots_before(self.start),
            "tape": slot + self.pointer("tape_starts")[self.part],
        }
        moved = {name: self.records[name] + n * self.work.sizes[name] for name, n in slots.items()}
        return self.records | moved

    def _statement(self, statement: Statement, start: Value, stop: Value) -> None:
        if isinstance(statement, Sweep):
            with self.code.loop(start, stop) as step:
                self._sweep_rows(statement, step)
            return
        records, slots = (
            self._records_at(start),
            self._slots_before(stop) - self._slots_before(start),
        )

        def at(place: Place) -> Pointer:
            return records[place.region.buffer] + place.offset

        def stride(place: Place) -> int:
            return self.work.sizes[place.region.buffer]

        arguments: list[Value | Pointer | int]
        if isinstance(statement, Outer):
            left, right, height = statement.left, statement.right, statement.height
            total_row = padded(statement.width, self.code.target.panel)
            pointers = [at(statement.total), at(left), at(right)]
            arguments = [*pointers, height, slots, total_row, stride(left), stride(right)]
            self._routine("accumulate", height, statement.width, arguments)
        else:
            node, result, operand = statement.node, statement.result, statement.operand
            depth = node.args[0].width
            weight = self.pointer("packed") + self.interface.packed_at[node.op, node.args[1]]
            # The tape is far larger than the cache. One product fetches the next step's part.
            amount = slots * (self.work.sizes["tape"] if statement is self.fetcher else 0)
            upcoming = records["tape"] + amount * self.direction
            pointers = [at(result), at(operand), weight, upcoming]
            arguments = [*pointers, slots, depth, stride(result), stride(operand), amount]
            self._routine("multiply", depth, node.width, arguments)

    def _routine(
        self, name: str, height: int, width: int, arguments: list[Value | Pointer | int]
    ) -> None:
        """Call one of the matrix routines for every panel of a (height, width) matrix."""
        assert name in ROUTINES
        code, table = self.code, self.code.table(arguments)
        panels = code.index(0), code.index(-(-width // code.target.panel))
        # Workers that have rows of their own keep the threads busy already.
        idle = self.number("parts").equals(self.number("parts_each")) if name != "pack" else True
        shared = (self.number("parallel_for") * int(height * width >= WORTH_SHARING) > 0) & idle
        with code.builder.if_else(shared.raw) as (together, alone):
            with together:
                task = code.index(1), self.pointer(name), table
                code.call(PARALLEL_FOR, self.pointer("parallel_for"), *panels, *task)
            with alone:
                code.call(TASK, self.pointer(name), *panels, table)

    def _sweep_rows(self, sweep: Sweep, step: Value) -> None:
        records, time = self._records_at(step), self.pointer("times")[step]
        next_time = self.pointer("times")[(step + self.direction).at_least(0)]
        rows, first = self.pointer("rows"), self.part * self.number("part_rows")
        with self.code.loop(0, self._slots_before(step + 1) - self._slots_before(step)) as index:
            row = rows[first + index]
            bases = {}
            for name in dict.fromkeys(place.region.buffer for place in places_of(sweep)):
                if name in RECORDS:
                    stride = 0 if name == "totals" else self.work.sizes[name]
                    bases[name] = records[name] + index * stride
                elif name.startswith("vector"):
                    bases[name] = self.buffers[name][0]
                else:
                    start, time_stride, row_stride = self.buffers[name]
                    bases[name] = start + (time * time_stride + row * row_stride)
                    if not name.removeprefix("d_").startswith(("state", "row")):
                        upcoming = start + (next_time * time_stride + row * row_stride)
                        _prefetch_row(self.code, sweep, name, upcoming)
            _sweep_row(self.code, sweep, lambda place: bases[place.region.buffer] + place.offset)


def _prefetch_row(code: Function, sweep: Sweep, buffer: str, row: Pointer) -> None:
    """The caller's sequences are also too large for the cache, and their rows lie far apart."""
    for offset in {place.offset for place in places_of(sweep) if place.region.buffer == buffer}:
        with code.loop(0, sweep.width, CACHE_LINE) as column:
            (row + offset + column).prefetch()


def _sweep_row(code: Function, sweep: Sweep, address: Address) -> None:
    """Whole vectors in a loop, then one narrower vector for the columns that are left."""
    lanes = code.target.lanes
    whole = sweep.width - sweep.width % lanes
    partial: dict[Write, list[Value]] = {w: [] for w in sweep.writes if w.how in REDUCERS}
    for start, stop, count in ((0, whole, lanes), (whole, sweep.width, sweep.width - whole)):
        if start == stop:
            continue
        running = {w: Variable(code.floats(REDUCERS[w.how][0], count)) for w in partial}
        with code.loop(start, stop, count) as column:
            values = _evaluate(code, sweep, address, column, count)
            for write, value in zip(sweep.writes, values, strict=True):
                into = address(write.place) + column
                if write in running:
                    running[write].value = REDUCERS[write.how][1](running[write].value, value)
                else:
                    into.store(into.load(count) + value if write.how == "add" else value)
        for write, total in running.items():
            partial[write].append(_across_lanes(total.value, count, REDUCERS[write.how][1]))
    for write, totals in partial.items():
        address(write.place).store(reduce(REDUCERS[write.how][1], totals))


def _evaluate(
    code: Function, sweep: Sweep, address: Address, column: Value, lanes: int
) -> list[Value]:
    @cache
    def value_of(node: Node) -> Value:
        if node in sweep.reads:
            start = address(sweep.reads[node])
            return start.broadcast(lanes) if node.op == "expand" else (start + column).load(lanes)
        if node.op == "const":
            return code.floats(node.attrs[0], lanes)
        return OPS[node.op](*map(value_of, node.args))

    return [value_of(write.value) for write in sweep.writes]


def _across_lanes(vector: Value, lanes: int, combine: Callable[..., Value]) -> Value:
    if lanes == 1:
        return vector
    half = lanes // 2
    halves = vector.shuffled(range(half)), vector.shuffled(range(half, 2 * half))
    total = _across_lanes(combine(*halves), half, combine)
    return combine(total, vector.shuffled([lanes - 1])) if lanes % 2 else total
