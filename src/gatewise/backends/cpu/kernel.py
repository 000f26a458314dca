"""Generate the function that runs one pass of a plan over time.

A worker takes its parts of the batch one after another, each for the whole sequence. Rows are
independent, so workers never wait for each other. Where there is one worker and several threads,
they share each large product.

Each statement is a call. Statements that differ only in where their values lie call one function,
so the steps of a solver add little code.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial

from llvmlite import ir

from gatewise.backends.cpu.calls import Caller, OuterCall, ProductCall
from gatewise.backends.cpu.code import Function, Number, Pointer, Value
from gatewise.backends.cpu.header import (
    FIRST,
    Footprint,
    KernelHeader,
    buffer_at,
    position_of,
    whole_lines,
)
from gatewise.backends.cpu.row import copy, fill
from gatewise.backends.cpu.sweep import StepFrame, locations, write_sweep
from gatewise.backends.cpu.target import Target
from gatewise.backends.statements import Outer, Pass, Place, Product, Statement, Sweep

RecordPointers = dict[str, Pointer]


def build_kernel(work: Pass, backward: bool, target: Target, bf16: bool = False) -> ir.Module:
    """A module whose `main` is for the leader of a crew."""
    module, footprint = ir.Module(), Footprint(work, target, bf16)
    with Function(module, "workers", target) as workers:
        _WorkerWriter(workers, footprint, backward).write()
    with Function(module, "main", target) as main:
        caller = Caller(main, footprint, main.arguments)
        with main.when(caller.header.packs.equals(FIRST)):
            for product, _ in footprint.packed_at.values():
                caller.pack(product)
        caller.share(main.address(workers), caller.header.workers, main.arguments)
        # The backward pass comes to the first step last.
        with main.when(caller.header.first_step.equals(0)):
            for gradient, total in work.totals.items():
                caller.add_up(gradient, total)
    return module


class _WorkerWriter:
    """Writes the task of workers `begin` to `end`."""

    def __init__(self, code: Function, footprint: Footprint, backward: bool) -> None:
        self.code, self.footprint, self.work = code, footprint, footprint.work
        self.header = code.arguments.fields(KernelHeader)
        self.direction = -1 if backward else 1
        # The tape is far larger than the cache. One product fetches the next step's part.
        self.fetcher = next((each for each in self.work.loop if isinstance(each, Product)), None)
        sweeps = (each for each in self.work.statements if isinstance(each, Sweep))
        self.repeats = Counter(sweep.pattern() for sweep in sweeps)
        self.functions: dict[Hashable, Function] = {}
        self.started: set[Place] = set()

    def write(self) -> None:
        code, header, sizes = self.code, self.header, self.work.sizes
        first, last, length = header.first_step, header.last_step, header.block_steps
        blocks = ((last - first + length - 1) // length).at_least(1)
        with code.loop(code.begin, code.end) as worker:
            totals = header.scratch + worker * header.scratch_each
            step = totals + sizes["totals"]
            block = step + header.part_rows * sizes["step"]
            own_tape = block + header.part_rows * length * sizes["block"]
            tape = own_tape if self.work.replay else header.tape
            self.records = {"step": step, "block": block, "tape": tape, "totals": totals}
            self.narrowed = own_tape + header.part_rows * length * self.footprint.replayed_tape
            with code.loop(0, header.parts_each) as turn, self._count(0, blocks) as index:
                self.part = worker * header.parts_each + turn
                self.start = first + index * length
                self.stop = (self.start + length).at_most(last)
                # A worker's first block sets its totals, even if it has no slots.
                self.is_first = turn.equals(0) & self.stop.equals(header.steps)
                with code.when(self.is_first | (self._slots(self.start, self.stop) > 0)):
                    if self.work.checkpointed:
                        self._checkpoint(self.part * blocks + index)
                    self._block()

    def _checkpoint(self, number: Value) -> None:
        """Save the part's states, or restore them for a replay."""
        code, header = self.code, self.header
        with code.loop(0, header.part_rows) as index:
            row = header.rows[self.part * header.part_rows + index]
            saved = header.tape + (number * header.part_rows + index) * self.footprint.checkpoint
            with code.when(row >= 0):
                for state in self.work.checkpointed:
                    position = position_of(self.work, state.name)
                    start, strides = buffer_at(code.arguments, position, state.op)
                    live = start + row * strides[0]
                    into, source = (live, saved) if self.work.replay else (saved, live)
                    copy(code, into, source, state.width)
                    saved += whole_lines(state.width)

    def _block(self) -> None:
        vectors = (total for each, total in self.work.totals.items() if each.op == "d_vector")
        with self.code.when(self.is_first):
            for total in dict.fromkeys(vectors):
                fill(self.code, self.records["totals"] + total.offset, total.size, 0)
        if self.work.replay:
            self.direction = 1
            self._sections(self.work.replay)
            self.direction = -1
        self._sections(self.work)

    def _sections(self, work: Pass) -> None:
        self._statements(work.before, self.start, self.stop)
        with self._count(self.start, self.stop) as step:
            self._statements(work.loop, step, step + 1, self._frame(step))
        self._statements(work.after, self.start, self.stop)

    def _statements(
        self, statements: list[Statement], start: Value, stop: Value, frame: Pointer | None = None
    ) -> None:
        """A `frame` is given where there is one step."""
        records, slots = self._records_at(start), self._slots(start, stop)
        for statement in statements:
            if isinstance(statement, Outer):
                self._outer(statement, records, slots)
            elif isinstance(statement, Product):
                self._product(statement, records, slots, start)
            elif frame:
                self._sweep(statement, frame, slots)
            else:
                with self.code.loop(start, stop) as step:
                    self._sweep(statement, self._frame(step), self._slots(step, step + 1))

    def _function(self, name: str, key: Hashable, write: Callable[[Function], None]) -> Function:
        if key not in self.functions:
            with Function(self.code.module, name, self.code.target) as self.functions[key]:
                write(self.functions[key])
        return self.functions[key]

    def _sweep(self, sweep: Sweep, frame: Pointer, slots: Value) -> None:
        pattern = sweep.pattern()
        # Locations that are built into the code take no registers.
        moves = self.repeats[pattern] > 1
        write = partial(write_sweep, work=self.work, sweep=sweep, moves=moves)
        table = self.code.table([frame, *(locations(self.work, sweep) if moves else [])])
        self.code.run(self._function("sweep", pattern, write), 0, slots, table)

    def _product(
        self, product: Product, records: RecordPointers, slots: Value, step: Value
    ) -> None:
        def write(code: Function) -> None:
            call = code.arguments.fields(ProductCall)
            Caller(code, self.footprint, call.kernel).multiply(product, call, code.end)

        upcoming = slots * (self.work.sizes["tape"] if product is self.fetcher else 0)
        call = ProductCall(
            self.code.arguments,
            self.narrowed,
            *self._matrix(records, product.operand),
            *self._matrix(records, product.result),
            step,
            records["tape"] + upcoming * self.direction,
            upcoming,
        )
        key = product.node.op, product.node.args[1], product.groups
        self.code.run(self._function("product", key, write), 0, slots, self.code.table(call))

    def _outer(self, outer: Outer, records: RecordPointers, slots: Value) -> None:
        def write(code: Function) -> None:
            call = code.arguments.fields(OuterCall)
            Caller(code, self.footprint, call.kernel).accumulate(outer, call, code.end)

        call = OuterCall(
            self.code.arguments,
            self.narrowed,
            *self._matrix(records, outer.left),
            *self._matrix(records, outer.right),
            records["totals"] + outer.total.offset,
            self.code.index(0).unless(self.is_first, int(outer.total not in self.started)),
        )
        self.started.add(outer.total)
        key = outer.height, outer.width, outer.groups
        self.code.run(self._function("outer", key, write), 0, slots, self.code.table(call))

    def _matrix(self, records: RecordPointers, place: Place) -> tuple[Pointer, Number]:
        """A value at every slot: its address, and the stride between slots."""
        return records[place.region.buffer] + place.offset, self.work.sizes[place.region.buffer]

    @contextmanager
    def _count(self, start: Value | int, stop: Value) -> Iterator[Value]:
        with self.code.loop(start, stop) as index:
            yield stop - 1 - (index - start) if self.direction < 0 else index

    def _slots_before(self, step: Value) -> Value:
        return self.header.slots[step * self.header.workers * self.header.parts_each + self.part]

    def _slots(self, start: Value, stop: Value) -> Value:
        return self._slots_before(stop) - self._slots_before(start)

    def _records_at(self, step: Value) -> RecordPointers:
        """The records of the part's first row."""
        slots = dict.fromkeys(("block", "tape"), self._slots(self.start, step))
        if not self.work.replay:
            slots["tape"] = self._slots_before(step) + self.header.tape_starts[self.part]
        moved = {name: self.records[name] + n * self.work.sizes[name] for name, n in slots.items()}
        return self.records | moved

    def _frame(self, step: Value) -> Pointer:
        header = self.header
        frame = StepFrame(
            **self._records_at(step),
            rows=header.rows.entry(self.part * header.part_rows),
            time=header.times[step],
            next_time=header.times[(step + self.direction).at_least(0)],
            kernel=self.code.arguments,
        )
        return self.code.table(frame)
