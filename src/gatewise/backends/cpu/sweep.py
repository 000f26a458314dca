"""Generate the function that runs one sweep over the rows of a step."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, reduce
from typing import NamedTuple

from gatewise.backends.cpu.code import Function, Number, Pointer, Value, Variable
from gatewise.backends.cpu.elementwise import OPS
from gatewise.backends.cpu.header import buffer_at, position_of
from gatewise.backends.schedule import RECORDS, Pass, Place, Region, Sweep, Write
from gatewise.graph import Node
from gatewise.graph.column_map import ColumnMap

REDUCERS = {"sum": (0.0, OPS["add"]), "amax": (-math.inf, OPS["maximum"])}


class StepFrame(NamedTuple):
    """The active rows of one part, at one step."""

    # The records of the first of them.
    step: Pointer
    block: Pointer
    tape: Pointer
    totals: Pointer

    rows: Pointer  # their numbers in the batch
    time: Number
    next_time: Number
    kernel: Pointer  # its arguments


def locations(work: Pass, sweep: Sweep) -> list[int]:
    """For each region, its offset in a record or its buffer's position among the arguments."""
    return [
        region.offset if region.buffer in RECORDS else position_of(work, region.buffer)
        for region in sweep.regions
    ]


def write_sweep(code: Function, work: Pass, sweep: Sweep, moves: bool) -> None:
    """Rows `begin` to `end`. It is given a frame's address, and its `locations` if it `moves`."""
    frame = code.arguments.pointer(0).fields(StepFrame)
    starts, ahead = {}, {}
    strides: dict[Region, Number] = {}
    for n, (region, fixed) in enumerate(zip(sweep.regions, locations(work, sweep), strict=True)):
        location = code.arguments[1 + n] if moves else fixed
        if region.buffer in RECORDS:
            starts[region] = getattr(frame, region.buffer) + location
            strides[region] = 0 if region.buffer == "totals" else work.sizes[region.buffer]
            continue
        starts[region], own = buffer_at(frame.kernel, location, region.kind)
        strides[region] = own[-2] if len(own) > 1 else 0
        if len(own) == 3:
            starts[region] += frame.time * own[0]
            ahead[region] = (frame.next_time - frame.time) * own[0]
    with code.loop(code.begin, code.end) as index:
        row = frame.rows[index]
        bases = {
            region: start + (index if region.buffer in RECORDS else row) * strides[region]
            for region, start in starts.items()
        }
        _RowWriter(code, sweep, bases, ahead).write()


def fill(code: Function, start: Pointer, count: int, value: float) -> None:
    for first, stop, lanes in _spans(count, code.target.lanes):
        with code.loop(first, stop, lanes) as column:
            (start + column).store(code.floats(value, lanes))


def _spans(width: int, lanes: int) -> list[tuple[int, int, int]]:
    """(start, stop, lanes): whole vectors, then a narrower one for the columns that are left."""
    whole = width - width % lanes
    spans = (0, whole, lanes), (whole, width, width - whole)
    return [span for span in spans if span[0] < span[1]]


class _RowWriter:
    """One row of a sweep. Vectors run along the last axis of its shape.

    `ahead` says how far off a sequence's next step lies. The caller's sequences are too large for
    the cache and their rows lie far apart, so that is fetched early.
    """

    def __init__(
        self, code: Function, sweep: Sweep, bases: dict[Region, Pointer], ahead: dict[Region, Value]
    ) -> None:
        self.code, self.sweep, self.bases, self.ahead = code, sweep, bases, ahead
        self.shape = sweep.shape
        self.indices: list[Value] = []

    def write(self) -> None:
        for write in (each for each in self.sweep.writes if each.how in REDUCERS):
            region = write.place.region
            fill(self.code, self.bases[region], region.size, REDUCERS[write.how][0])
        with ExitStack() as loops:
            self.indices = [loops.enter_context(self.code.loop(0, n)) for n in self.shape[:-1]]
            self._last_axis()

    def _last_axis(self) -> None:
        code, writes = self.code, self.sweep.writes
        partial: dict[Write, list[Value]] = {
            write: [] for write in writes if write.how in REDUCERS and not self._stride(write.place)
        }
        for start, stop, lanes in _spans(self.shape[-1], code.target.lanes):
            running = {w: Variable(code.floats(REDUCERS[w.how][0], lanes)) for w in partial}
            with code.loop(start, stop, lanes) as column:
                for write, value in zip(writes, self._evaluate(column, lanes), strict=True):
                    if write in running:
                        running[write].value = REDUCERS[write.how][1](running[write].value, value)
                    else:
                        self._store(write, column, value, lanes)
            for write, total in running.items():
                partial[write].append(_across_lanes(total.value, lanes, REDUCERS[write.how][1]))
        for write, totals in partial.items():
            self._store(write, code.index(0), reduce(REDUCERS[write.how][1], totals), 1)

    def _strides(self, place: Place) -> list[int]:
        return (place.through or ColumnMap((self.sweep.width,), (1,))).strides_in(self.shape)

    def _stride(self, place: Place) -> int:
        return self._strides(place)[-1]

    def _address(self, place: Place, column: Value) -> Pointer:
        address = self.bases[place.region] + place.start
        for index, stride in zip([*self.indices, column], self._strides(place), strict=True):
            if stride:
                address += index * stride
        if place.region in self.ahead:
            (address + self.ahead[place.region]).prefetch()
        return address

    def _evaluate(self, column: Value, lanes: int) -> list[Value]:
        @cache
        def value_of(node: Node) -> Value:
            if place := self.sweep.reads.get(node):
                return self._address(place, column).load_spaced(lanes, self._stride(place))
            if node.op == "const":
                return self.code.floats(node.attrs[0], lanes)
            return OPS[node.op](*map(value_of, node.args))

        return [value_of(write.value) for write in self.sweep.writes]

    def _store(self, write: Write, column: Value, value: Value, lanes: int) -> None:
        into, stride = self._address(write.place, column), self._stride(write.place)
        combine = REDUCERS[write.how][1] if write.how in REDUCERS else OPS["add"]
        if write.how == "set":
            into.store(value)
        elif stride == 1:
            into.store(combine(into.load(lanes), value))
        else:
            for lane in range(lanes):
                number = into + lane * stride
                number.store(combine(number.load(1), value.shuffled([lane])))


def _across_lanes(vector: Value, lanes: int, combine: Callable[..., Value]) -> Value:
    if lanes == 1:
        return vector
    half = lanes // 2
    halves = vector.shuffled(range(half)), vector.shuffled(range(half, 2 * half))
    total = _across_lanes(combine(*halves), half, combine)
    return combine(total, vector.shuffled([lanes - 1])) if lanes % 2 else total
