"""One row of a sweep, as a loop of vector code."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial, reduce

from gatewise.backends.cpu.code import Function, Pointer, Value, Variable
from gatewise.backends.cpu.elementwise import OPS
from gatewise.backends.statements import Place, Region, Sweep, Write
from gatewise.graph import Node
from gatewise.graph.column_map import ColumnMap

REDUCERS = {"sum": (0.0, OPS["add"]), "amax": (-math.inf, OPS["maximum"])}


def spans(width: int, lanes: int) -> list[tuple[int, int, int]]:
    """(start, stop, lanes): whole vectors, then a narrower one for the columns that are left."""
    whole = width - width % lanes
    both = (0, whole, lanes), (whole, width, width - whole)
    return [span for span in both if span[0] < span[1]]


def fill(code: Function, start: Pointer, count: int, value: float) -> None:
    for first, stop, lanes in spans(count, code.target.lanes):
        with code.loop(first, stop, lanes) as column:
            (start + column).store(code.floats(value, lanes))


def copy(code: Function, into: Pointer, source: Pointer, count: int) -> None:
    for first, stop, lanes in spans(count, code.target.lanes):
        with code.loop(first, stop, lanes) as column:
            (into + column).store((source + column).load(lanes))


class RowWriter:
    """Vectors run along the last axis of `shape`.

    `ahead` says how far off a sequence's next step lies. The caller's sequences are too large for
    the cache and their rows lie far apart, so that is fetched early.
    """

    def __init__(
        self, code: Function, sweep: Sweep, bases: dict[Region, Pointer], ahead: dict[Region, Value]
    ) -> None:
        self.code, self.sweep, self.bases, self.ahead = code, sweep, bases, ahead
        self.order = self._axis_order()
        self.shape = [sweep.shape[axis] for axis in self.order]
        self.indices: list[Value] = []

    def write(self) -> None:
        for write in (each for each in self.sweep.writes if each.how in REDUCERS):
            region = write.place.region
            fill(self.code, self.bases[region], region.size, REDUCERS[write.how][0])
        with ExitStack() as loops:
            outer = self.shape[: -self._inner_axes()]
            self.indices = [loops.enter_context(self.code.loop(0, size)) for size in outer]
            self._write_inner()

    def _axis_order(self) -> list[int]:
        return list(range(len(self.sweep.shape)))

    def _inner_axes(self) -> int:
        """How many of the last axes `_write_inner` loops over."""
        return 1

    def _write_inner(self) -> None:
        code, writes = self.code, self.sweep.writes
        subtotals: dict[Write, list[Value]] = {
            write: [] for write in writes if write.how in REDUCERS and not self._stride(write.place)
        }
        for start, stop, lanes in spans(self.shape[-1], code.target.lanes):
            running = {write: Variable(self._identity(write, lanes)) for write in subtotals}
            with code.loop(start, stop, lanes) as column:
                values = self._evaluate(partial(self._load, column=column, lanes=lanes), lanes)
                for write, value in zip(writes, values, strict=True):
                    if write in running:
                        running[write].value = REDUCERS[write.how][1](running[write].value, value)
                    else:
                        self._store(write, column, value, lanes)
            for write, total in running.items():
                subtotals[write].append(across_lanes(total.value, lanes, REDUCERS[write.how][1]))
        for write, totals in subtotals.items():
            self._store(write, code.index(0), reduce(REDUCERS[write.how][1], totals), 1)

    def _identity(self, write: Write, lanes: int) -> Value:
        return self.code.floats(REDUCERS[write.how][0], lanes)

    def _own_strides(self, place: Place) -> list[int]:
        return (place.through or ColumnMap((self.sweep.width,), (1,))).strides_in(self.sweep.shape)

    def _strides(self, place: Place) -> list[int]:
        strides = self._own_strides(place)
        return [strides[axis] for axis in self.order]

    def _stride(self, place: Place) -> int:
        return self._strides(place)[-1]

    def _address(self, place: Place, column: Value) -> Pointer:
        address = self.bases[place.region] + place.start
        for index, stride in zip([*self.indices, column], self._strides(place), strict=True):
            if stride:
                address += index * stride
        if place.region in self.ahead and (self._stride(place) or not self.indices):
            (address + self.ahead[place.region]).prefetch()
        return address

    def _load(self, place: Place, column: Value, lanes: int) -> Value:
        return self._address(place, column).load_spaced(lanes, self._stride(place))

    def _evaluate(self, read: Callable[[Place], Value], lanes: int) -> list[Value]:
        """Every load comes before any store, so a state may be updated in place."""

        @cache
        def value_of(node: Node) -> Value:
            if place := self.sweep.reads.get(node):
                return read(place)
            if node.op == "const":
                return self.code.floats(node.attrs[0], lanes)
            return OPS[node.op](*map(value_of, node.args))

        return [value_of(write.value) for write in self.sweep.writes]

    def _store(self, write: Write, column: Value, value: Value, lanes: int) -> None:
        into = self._address(write.place, column)
        if write.how == "set":
            into.store(value)
        else:
            self._combine(write, into, self._stride(write.place), value, lanes)

    def _combine(self, write: Write, into: Pointer, stride: int, value: Value, lanes: int) -> None:
        combine = REDUCERS[write.how][1] if write.how in REDUCERS else OPS["add"]
        if stride == 1:
            into.store(combine(into.load(lanes), value))
        else:
            for lane in range(lanes):
                number = into + lane * stride
                number.store(combine(number.load(1), value.shuffled([lane])))


def across_lanes(vector: Value, lanes: int, combine: Callable[..., Value]) -> Value:
    if lanes == 1:
        return vector
    half = lanes // 2
    halves = vector.shuffled(range(half)), vector.shuffled(range(half, 2 * half))
    total = across_lanes(combine(*halves), half, combine)
    return combine(total, vector.shuffled([lanes - 1])) if lanes % 2 else total
