"""Copy matrices into the order in which products read them, and gradients back out."""

from typing import NamedTuple

from gatewise.backends.cpu import bfloat
from gatewise.backends.cpu.code import Function, Number, Pointer, Value, Variable


class StripCopy(NamedTuple):
    """Copy a (depth, width) matrix in strips of one vector's width. Strides count floats.

    In bfloat16, one vector holds two steps of the depth.
    """

    into: Pointer
    source: Pointer
    depth: Number
    width: Number
    source_depth: Number
    source_column: Number
    into_depth: Number
    into_strip: Number


class Narrowing(NamedTuple):
    """Round the rows of a matrix to bfloat16."""

    into: Pointer
    source: Pointer
    width: Number
    into_row: Number
    source_row: Number


class Summing(NamedTuple):
    """Add up the workers' copies of a (depth, width) matrix, and write its transpose."""

    into: Pointer
    source: Pointer
    depth: Number
    width: Number
    source_depth: Number
    workers: Number
    source_worker: Number


def pack(code: Function, bf16: bool) -> None:
    """Strips `begin` to `end`: by vectors where the source allows, and the edges by numbers."""
    p = code.arguments.fields(StripCopy)
    lanes, pace = code.target.lanes, 2 if bf16 else 1
    whole_strips = (p.width // lanes).at_most(code.end)

    def put(strip: Value, k: Value, vectors: list[Value]) -> None:
        into = p.into + strip * p.into_strip + k // pace * p.into_depth
        if bf16:
            pairs = zip(vectors[::2], vectors[1::2], strict=True)
            vectors = [bfloat.paired(code, *pair) for pair in pairs]
        for n, vector in enumerate(vectors):
            (into + n * p.into_depth).store(vector)

    copied = Variable(code.index(0))
    with code.when(p.source_column.equals(1)):
        copied.value = p.depth // pace * pace
        with code.loop(0, copied.value, pace) as k, code.loop(code.begin, whole_strips) as strip:
            start = p.source + k * p.source_depth + strip * lanes
            put(strip, k, [(start + n * p.source_depth).load(lanes) for n in range(pace)])
    with code.when(p.source_depth.equals(1) & (p.source_column > 1) & (p.depth >= lanes)):
        copied.value = p.depth // pace * pace
        with code.loop(code.begin, whole_strips) as strip, code.loop(0, copied.value, lanes) as k:
            first = k.at_most(copied.value - lanes)  # the last square overlaps the one before
            lines = [p.source + (strip * lanes + n) * p.source_column + first for n in range(lanes)]
            for line in lines:
                (line + lanes * p.source_column).prefetch()
            put(strip, first, _transposed([line.load(lanes) for line in lines]))

    with code.loop(code.begin, code.end) as strip:
        present = (p.width - strip * lanes).at_most(lanes)
        with code.loop(copied.value.unless(present < lanes, 0), p.depth, pace) as k:
            start = p.source + k * p.source_depth + strip * lanes * p.source_column
            counts = [present.unless(k + n >= p.depth, 0) for n in range(pace)]
            starts = [start + n * p.source_depth for n in range(pace)]
            edges = zip(starts, counts, strict=True)
            put(strip, k, [_first_lanes(code, *edge, p.source_column) for edge in edges])


def _first_lanes(code: Function, start: Pointer, count: Value, stride: Value) -> Value:
    """A vector of `count` numbers, and then zeros."""
    lanes = code.target.lanes
    vector = Variable(code.floats(0, lanes))
    with code.loop(0, count) as lane:
        number = (start + (count - 1 - lane) * stride).broadcast(lanes)
        vector.value = number.shuffled([0, *range(lanes, 2 * lanes - 1)], vector.value)
    return vector.value


def _transposed(rows: list[Value]) -> list[Value]:
    """A square is transposed by swapping the corners of its blocks, at every size of block."""
    n = len(rows)
    for size in (1 << power for power in range(n.bit_length() - 1)):
        upper = [n + lane - size if lane & size else lane for lane in range(n)]
        lower = [lane + size for lane in upper]
        rows = [
            rows[row & ~size].shuffled(lower if row & size else upper, rows[row | size])
            for row in range(n)
        ]
    return rows


def narrow(code: Function) -> None:
    """Rows `begin` to `end`. It reads past their ends, and writes whole vectors."""
    n = code.arguments.fields(Narrowing)
    lanes = code.target.lanes
    with code.loop(code.begin, code.end) as row:
        source, into = n.source + row * n.source_row, n.into + row * n.into_row
        with code.loop(0, (n.width + 1) // 2, lanes) as pair:
            first, second = ((source + (2 * pair + half)).load(lanes) for half in (0, lanes))
            (into + pair).store(bfloat.narrowed(code, first, second))
        with code.when((n.width & 1).equals(1)):
            last = (source + (n.width - 1)).broadcast(lanes)
            alone = bfloat.paired(code, last, code.floats(0, lanes))
            (into + n.width // 2).store(alone.shuffled([0]))


def add_up(code: Function) -> None:
    """Strips `begin` to `end`, by squares unless the matrix is smaller than one."""
    s = code.arguments.fields(Summing)
    lanes = code.target.lanes
    smallest = s.depth.at_most(s.width)
    start, stop = code.begin * lanes, (code.end * lanes).at_most(s.width)
    for size, suits in ((lanes, smallest >= lanes), (1, smallest < lanes)):
        with code.when(suits), code.loop(start, stop, size) as n, code.loop(0, s.depth, size) as m:
            # The last squares overlap those before them, and write the same numbers there.
            column, k = n.at_most(s.width - size), m.at_most(s.depth - size)
            lines = [s.source + (k + line) * s.source_depth + column for line in range(size)]
            totals = [Variable(line.load(size)) for line in lines]
            with code.loop(1, s.workers) as worker:
                for total, line in zip(totals, lines, strict=True):
                    total.value += (line + worker * s.source_worker).load(size)
            for row, vector in enumerate(_transposed([total.value for total in totals])):
                (s.into + (column + row) * s.depth + k).store(vector)
