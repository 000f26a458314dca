"""Generate the function that runs one pass of a plan over time.

A worker takes its parts of the batch one after another, each for the whole sequence. Rows are
independent, so workers never wait for each other. Where there is one worker and several threads,
they share each large product.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from llvmlite import ir

from gatewise.backends.cpu.code import Function, Number, Pointer, Value
from gatewise.backends.cpu.crew import CrewCall, SharedTask
from gatewise.backends.cpu.matmul import Factors
from gatewise.backends.cpu.packing import Narrowing, Packing, Summing
from gatewise.backends.cpu.routines import ROUTINES
from gatewise.backends.cpu.sweep import StepFrame, fill, find_buffer, write_sweep
from gatewise.backends.cpu.target import CACHE_LINE, Target
from gatewise.backends.schedule import Outer, Pass, Place, Product, Statement, Sweep, padded
from gatewise.graph import Node

# With fewer multiply-adds, telling another thread about a product costs more than it saves.
WORTH_SHARING = 1 << 16
OVERREAD = 2 * CACHE_LINE  # floats that a routine may read past the last record
# When a launch packs its weights.
ALREADY, FIRST, AS_NEEDED = range(3)


class KernelHeader(NamedTuple):
    """A kernel's arguments are a `CrewCall`, then these, then each buffer's address and strides."""

    first_step: Number
    last_step: Number
    tape: Pointer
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


class Footprint:
    """The memory that a pass needs beside its caller's buffers, in floats.

    A worker's scratch holds its totals, its `step` records, its `block` records, and last the
    factors of one product in bfloat16.
    """

    def __init__(self, work: Pass, target: Target, bf16: bool) -> None:
        self.sizes, self.lanes, self.bf16 = work.sizes, target.lanes, bf16
        # A product for each way in which a matrix is packed, and where that lies.
        self.packed_at: dict[tuple[str, Node], tuple[Product, int]] = {}
        self.packed = factors = 0
        for each in work.statements:
            if isinstance(each, Outer):
                factors = max(factors, _lines(each.height) + _lines(each.width))
            if isinstance(each, Product):
                factors = max(factors, _lines(each.depth))
                if _packing_key(each) not in self.packed_at:
                    self.packed_at[_packing_key(each)] = each, self.packed
                    self.packed += _lines(self.strips(each.width) * self.strip_floats(each.depth))
        self.slot = work.sizes["block"] + (factors if bf16 else 0)

    def strips(self, width: int) -> int:
        return -(-width // self.lanes)

    def turns(self, depth: Any) -> Any:
        """The multiply-adds that cover a depth."""
        return (depth + 1) // 2 if self.bf16 else depth

    def strip_floats(self, depth: int) -> int:
        """An odd number of vectors keeps neighbouring strips out of each other's cache sets."""
        return (self.turns(depth) | 1) * self.lanes

    def scratch(self, part_rows: int, block_steps: int) -> int:
        records = part_rows * (self.sizes["step"] + block_steps * self.slot)
        return self.sizes["totals"] + records + OVERREAD


def _lines(floats: int) -> int:
    return padded(floats, CACHE_LINE)


def _packing_key(product: Product) -> tuple[str, Node]:
    return product.node.op, product.node.args[1]


def build_kernel(work: Pass, backward: bool, target: Target, bf16: bool = False) -> ir.Module:
    """A module whose `main` is for the leader of a crew."""
    module, footprint = ir.Module(), Footprint(work, target, bf16)
    with Function(module, "workers", target) as workers:
        _WorkerWriter(workers, work, footprint, backward).write()
    with Function(module, "main", target) as main:
        _MainWriter(main, work, footprint).write(workers)
    return module


class _PassWriter:
    def __init__(self, code: Function, work: Pass, footprint: Footprint) -> None:
        self.code, self.work, self.footprint = code, work, footprint
        self.board = code.arguments.fields(CrewCall).board
        header = code.arguments.entry(len(CrewCall._fields))
        self.header = header.fields(KernelHeader)
        self.buffers = header.entry(len(KernelHeader._fields))

    def routine(self, name: str) -> Pointer:
        return self.header.routines.pointer(ROUTINES.index(name))

    def call(self, name: str, items: Value | int, arguments: Sequence[Any]) -> None:
        self.code.run(self.routine(name), 0, items, self.code.table(arguments))

    def share(
        self, task: Pointer, items: Value | int, arguments: Pointer, is_divided: Value | int = 1
    ) -> None:
        self.call("share", items, SharedTask(self.board, task, arguments, is_divided))

    def packing(self, product: Product) -> Packing:
        footprint, node = self.footprint, product.node
        source, strides = find_buffer(self.work, self.buffers, node.args[1].name)
        source_depth, source_column = strides[::-1] if node.op == "matmul" else strides
        return Packing(
            into=self.header.packed + footprint.packed_at[_packing_key(product)][1],
            source=source,
            depth=product.depth,
            width=product.width,
            source_depth=source_depth,
            source_column=source_column,
            into_depth=footprint.lanes,
            into_strip=footprint.strip_floats(product.depth),
        )


class _MainWriter(_PassWriter):
    def write(self, workers: Function) -> None:
        code, header = self.code, self.header
        with code.when(header.packs.equals(FIRST)):
            for product, _ in self.footprint.packed_at.values():
                strips = self.footprint.strips(product.width)
                self.share(self.routine("pack"), strips, code.table(self.packing(product)))
        self.share(code.address(workers), header.workers, code.arguments)
        # The backward pass comes to the first step last.
        with code.when(header.first_step.equals(0)):
            for gradient, total in self.work.totals.items():
                is_matrix = gradient.op == "d_matrix"
                rows, width = (
                    (gradient.width, gradient.attrs[1]) if is_matrix else (1, gradient.width)
                )
                summing = Summing(
                    into=find_buffer(self.work, self.buffers, gradient.name)[0],
                    source=header.scratch + total.offset,
                    width=width,
                    source_row=total.size // rows,
                    workers=header.workers,
                    source_worker=header.scratch_each,
                )
                self.share(self.routine("add_up"), rows, code.table(summing))


class _WorkerWriter(_PassWriter):
    def __init__(self, code: Function, work: Pass, footprint: Footprint, backward: bool) -> None:
        super().__init__(code, work, footprint)
        self.backward, self.direction = backward, -1 if backward else 1
        # The tape is far larger than the cache. One product fetches the next step's part.
        self.fetcher = next((each for each in work.loop if isinstance(each, Product)), None)
        self.started: set[Place] = set()

    def write(self) -> None:
        code, header, sizes = self.code, self.header, self.work.sizes
        first, last, length = header.first_step, header.last_step, header.block_steps
        blocks = ((last - first + length - 1) // length).at_least(1)
        with code.loop(code.begin, code.end) as worker:
            totals = header.scratch + worker * header.scratch_each
            step = totals + sizes["totals"]
            block = step + header.part_rows * sizes["step"]
            self.records = {"step": step, "block": block, "tape": header.tape, "totals": totals}
            self.narrowed = block + header.part_rows * length * sizes["block"]
            with code.loop(0, header.parts_each) as turn, self._count(0, blocks) as index:
                self.part = worker * header.parts_each + turn
                self.start = first + index * length
                self.stop = (self.start + length).at_most(last)
                # A worker's first block sets its totals, even if it has no slots.
                self.is_first = turn.equals(0) & self.stop.equals(header.steps)
                with code.when(self.is_first | (self._slots(self.start, self.stop) > 0)):
                    self._block()

    def _block(self) -> None:
        vectors = (total for each, total in self.work.totals.items() if each.op == "d_vector")
        with self.code.when(self.is_first):
            for total in dict.fromkeys(vectors):
                fill(self.code, self.records["totals"] + total.offset, total.size, 0)
        self._whole_block(self.work.before)
        with self._count(self.start, self.stop) as step:
            self._statements(self.work.loop, step, step + 1, self._frame(step))
        self._whole_block(self.work.after)

    def _whole_block(self, statements: list[Statement]) -> None:
        self._statements(statements, self.start, self.stop, None)

    def _statements(
        self, statements: list[Statement], start: Value, stop: Value, frame: Pointer | None
    ) -> None:
        """A `frame` is given where there is one step."""
        code, records, slots = self.code, self._records_at(start), self._slots(start, stop)
        for statement in statements:
            if isinstance(statement, Outer):
                self._outer(statement, records, slots)
            elif isinstance(statement, Product):
                self._product(statement, records, slots, start)
            else:
                sweep = self._function_for(statement)
                if frame:
                    code.run(sweep, 0, slots, frame)
                    continue
                with code.loop(start, stop) as step:
                    code.run(sweep, 0, self._slots(step, step + 1), self._frame(step))

    def _function_for(self, sweep: Sweep) -> Function:
        with Function(self.code.module, "sweep", self.code.target) as code:
            write_sweep(code, self.work, sweep)
        return code

    @contextmanager
    def _count(self, start: Value | int, stop: Value) -> Iterator[Value]:
        with self.code.loop(start, stop) as index:
            yield stop - 1 - (index - start) if self.backward else index

    def _slots_before(self, step: Value) -> Value:
        return self.header.slots[step * self.header.workers * self.header.parts_each + self.part]

    def _slots(self, start: Value, stop: Value) -> Value:
        return self._slots_before(stop) - self._slots_before(start)

    def _records_at(self, step: Value) -> dict[str, Pointer]:
        """The records of the part's first row."""
        slots = {
            "block": self._slots(self.start, step),
            "tape": self._slots_before(step) + self.header.tape_starts[self.part],
        }
        moved = {name: self.records[name] + n * self.work.sizes[name] for name, n in slots.items()}
        return self.records | moved

    def _frame(self, step: Value) -> Pointer:
        header = self.header
        frame = StepFrame(
            **self._records_at(step),
            rows=header.rows.entry(self.part * header.part_rows),
            time=header.times[step],
            next_time=header.times[(step + self.direction).at_least(0)],
            buffers=self.buffers,
        )
        return self.code.table(frame)

    def _is_divided(self, slots: Value, matrix_size: int) -> Value:
        """Workers with rows of their own keep the threads busy already."""
        worth = self.header.workers.equals(1) & (slots * matrix_size >= WORTH_SHARING)
        return self.code.index(0).unless(worth, 1)

    def _product(
        self, product: Product, records: dict[str, Pointer], slots: Value, step: Value
    ) -> None:
        code, footprint, sizes = self.code, self.footprint, self.work.sizes
        packing, strips = self.packing(product), footprint.strips(product.width)
        upcoming = slots * (sizes["tape"] if product is self.fetcher else 0)
        with code.loop(0, product.groups) as group:
            a = _address(records, product.operand) + group * product.depth
            a_row = sizes[product.operand.region.buffer]
            if footprint.bf16:
                into_row = _lines(footprint.turns(product.depth))
                self.call(
                    "narrow", slots, Narrowing(self.narrowed, a, product.depth, into_row, a_row)
                )
                a, a_row = self.narrowed, into_row
            factors = Factors(
                c=_address(records, product.result) + group * product.width,
                a=a,
                b=packing.into,
                rows=slots,
                depth=footprint.turns(product.depth),
                strips=strips,
                c_row=sizes[product.result.region.buffer],
                a_row=a_row,
                a_depth=1,
                b_depth=packing.into_depth,
                b_strip=packing.into_strip,
                adds=0,
                is_reversed=step & 1,
                upcoming=records["tape"] + upcoming * self.direction,
                upcoming_floats=upcoming,
            )
            table = code.table(factors)
            is_divided = self._is_divided(slots, product.depth * product.width)
            with code.when(self.header.packs < AS_NEEDED):
                self.share(self.routine("multiply"), strips, table, is_divided)
            with code.when(self.header.packs.equals(AS_NEEDED)):
                both = code.table([code.table(packing), table])
                self.share(self.routine("pack_and_multiply"), strips, both, is_divided)

    def _outer(self, outer: Outer, records: dict[str, Pointer], slots: Value) -> None:
        code, footprint = self.code, self.footprint
        is_first_of_total = int(outer.total not in self.started)
        self.started.add(outer.total)
        with code.loop(0, outer.groups) as group:
            factors, room = [], self.narrowed
            for place, width in ((outer.left, outer.height), (outer.right, outer.width)):
                start = _address(records, place) + group * width
                stride = self.work.sizes[place.region.buffer]
                if footprint.bf16:
                    row, strips = _lines(width), footprint.strips(width)
                    packing = Packing(room, start, slots, row, stride, 1, row, footprint.lanes)
                    self.call("pack", strips, packing)
                    start, stride, room = room, row, room + footprint.turns(slots) * row
                factors.append((start, stride))
            (a, a_depth), (b, b_depth) = factors
            product = Factors(
                c=_address(records, outer.total),
                a=a,
                b=b,
                rows=outer.height,
                depth=footprint.turns(slots),
                strips=footprint.strips(outer.width),
                c_row=_lines(outer.width),
                a_row=1,
                a_depth=a_depth,
                b_depth=b_depth,
                b_strip=footprint.lanes,
                adds=code.index(1).unless(self.is_first & (group < is_first_of_total), 0),
                is_reversed=0,
                upcoming=a,
                upcoming_floats=0,
            )
            is_divided = self._is_divided(slots, outer.height * outer.width)
            self.share(self.routine("multiply_rows"), outer.height, code.table(product), is_divided)


def _address(records: dict[str, Pointer], place: Place) -> Pointer:
    return records[place.region.buffer] + place.offset
