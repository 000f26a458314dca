"""One row of a sweep over a matrix: a panel of a few vectors at a time, from top to bottom.

What is the same all the way down a panel stays in registers, and so do sums that run down it. Sums
across it are finished together, a vector's worth at a time.
"""

from collections.abc import Callable
from functools import cache, partial, reduce

from gatewise.backends.cpu.code import Value, Variable
from gatewise.backends.cpu.row import REDUCERS, RowWriter, across_lanes, spans
from gatewise.backends.statements import Place, Write, places_of
from gatewise.graph import walk
from gatewise.graph.nodes import COSTLY

REGISTERS_A_VECTOR = 8  # of a panel: for its sums, its factors and the work on it
CACHE_LINE_BYTES = 64
Vector = tuple[Value, int]  # its first column, and its lanes


class TileWriter(RowWriter):
    def _axis_order(self) -> list[int]:
        """Vectors run along the axis on which most numbers lie side by side."""
        shape, places = self.sweep.shape, places_of(self.sweep)
        axes = list(range(len(shape)))
        if all(write.how in REDUCERS for write in self.sweep.writes):
            strides = [self._own_strides(place) for place in places]
            last = min(reversed(axes), key=lambda n: sum(s[n] not in (0, 1) for s in strides))
            axes.append(axes.pop(last))
        return axes

    def _inner_axes(self) -> int:
        return 2

    def _write_inner(self) -> None:
        code, lanes = self.code, self.code.target.lanes
        values = walk((write.value for write in self.sweep.writes), stop_at=self.sweep.reads)
        is_costly = any(node.op in COSTLY and node not in self.sweep.reads for node in values)
        panel = lanes if is_costly else lanes * (code.target.registers // REGISTERS_A_VECTOR)
        self.indices.append(code.index(0))
        for start, stop, width in spans(self.shape[-1], panel):
            with code.loop(start, stop, width) as first:
                self._panel([(first + n, min(lanes, width - n)) for n in range(0, width, lanes)])

    def _panel(self, vectors: list[Vector]) -> None:
        code, first = self.code, vectors[0][0]
        lanes = 1 << (vectors[0][1] - 1).bit_length()
        reductions = [write for write in self.sweep.writes if write.how in REDUCERS]
        across = [write for write in reductions if not self._stride(write.place)]
        down = [write for write in reductions if not self._row_stride(write.place)]
        running = {
            write: [
                Variable(self._identity(write, size))
                for size in ([lanes] if write in across else [size for _, size in vectors])
            ]
            for write in down
        }
        unfinished = {
            w: code.room(lanes * lanes, CACHE_LINE_BYTES) for w in across if w not in down
        }
        self.indices[-1] = code.index(0)
        fixed = {
            (place, vector): self._load(place, *vector)
            for place in self.sweep.reads.values()
            for vector in vectors
            if not self._row_stride(place)
        }
        for start, stop, height in spans(self.shape[-2], lanes):
            with code.loop(start, stop, height) as top:
                with code.loop(0, height) as row:
                    self.indices[-1] = top + row
                    for write, parts in self._row(vectors, fixed, {*across, *down}).items():
                        combine = REDUCERS[write.how][1]
                        if write in across:
                            whole = [self._padded(write, part, lanes) for part in parts]
                            parts = [reduce(combine, whole)]
                        if write in down:
                            for total, part in zip(running[write], parts, strict=True):
                                total.value = combine(total.value, part)
                        else:
                            (unfinished[write] + row * lanes).store(parts[0])
                self.indices[-1] = top
                for write, room in unfinished.items():
                    rows = [(room + n * lanes).load(lanes) for n in range(height)]
                    totals = _across_lanes_of_each(rows, lanes, REDUCERS[write.how][1])
                    into = self._address(write.place, first)
                    self._combine(write, into, self._row_stride(write.place), totals, height)
        self.indices[-1] = code.index(0)
        for write, sums in running.items():
            if write in across:
                total_of_all = across_lanes(sums[0].value, lanes, REDUCERS[write.how][1])
                self._store(write, first, total_of_all, 1)
            else:
                for (column, size), total in zip(vectors, sums, strict=True):
                    self._store(write, column, total.value, size)

    def _row(
        self, vectors: list[Vector], fixed: dict[tuple[Place, Vector], Value], held: set[Write]
    ) -> dict[Write, list[Value]]:
        """Compute one row of a panel. Gives the values of the `held` writes, and stores others."""
        repeated = cache(lambda place, lanes: self._load(place, vectors[0][0], lanes))

        def read(vector: Vector, place: Place) -> Value:
            if (place, vector) in fixed:
                return fixed[place, vector]
            return self._load(place, *vector) if self._stride(place) else repeated(place, vector[1])

        parts: dict[Write, list[Value]] = {w: [] for w in self.sweep.writes if w in held}
        for column, lanes in vectors:
            values = self._evaluate(partial(read, (column, lanes)), lanes)
            for write, value in zip(self.sweep.writes, values, strict=True):
                if write in held:
                    parts[write].append(value)
                else:
                    self._store(write, column, value, lanes)
        return parts

    def _row_stride(self, place: Place) -> int:
        return self._strides(place)[-2]

    def _padded(self, write: Write, vector: Value, lanes: int) -> Value:
        own = vector.raw.type.count
        if own == lanes:
            return vector
        return vector.shuffled([min(n, own) for n in range(lanes)], self._identity(write, own))


def _across_lanes_of_each(vectors: list[Value], lanes: int, combine: Callable[..., Value]) -> Value:
    """Lane n of the result combines the lanes of vector n. `lanes` is a power of two."""
    count, evens, odds = len(vectors), range(0, 2 * lanes, 2), range(1, 2 * lanes, 2)
    for _ in range(lanes.bit_length() - 1):
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
        vectors = [combine(a.shuffled(evens, b), a.shuffled(odds, b)) for a, b in pairs]
    return vectors[0].shuffled(range(count))
