"""Matrix products, compiled once for each processor and shared by every cell's kernel.

Each routine works on panels `begin` to `end` of its result's columns, so threads can share one.
The sums of a tile of rows by one panel stay in registers for the whole depth.
"""

import itertools
from dataclasses import dataclass, replace
from functools import cache

from llvmlite import ir

from gatewise.backends.cpu.code import Function, Pointer, Value, Variable
from gatewise.backends.cpu.target import CACHE_LINE, Target

ROUTINES = ("pack", "multiply", "accumulate")
# Two FMA units with a latency of four cycles are kept busy by this many independent sums.
SUMS_IN_FLIGHT = 8
UNROLL = 4
WEIGHTS_AHEAD = 512  # floats; far enough to hide the wait for weights that outgrow the cache


def build_routines(target: Target) -> ir.Module:
    module = ir.Module()
    for name, emit in zip(ROUTINES, (_pack, _multiply, _accumulate), strict=True):
        code = Function(module, name, target)
        emit(code)
        code.finish()
    return module


@dataclass(frozen=True)
class _Factors:
    """c = a @ b, or c += a @ b. Strides count floats."""

    c: Pointer
    a: Pointer
    b: Pointer
    rows: Value
    depth: Value
    c_row: Value
    a_row: Value | int
    a_depth: Value | int
    b_depth: Value | int
    b_panel: Value | int
    adds: bool
    # Memory to prefetch, and how many floats to move on by with each step of the depth.
    ahead: tuple[Pointer, Value] | None = None


def _pack(code: Function) -> None:
    """Copy a (depth, width) matrix to (panels, depth, panel), the order a tile reads it in."""
    lanes, panel = code.target.lanes, code.target.panel
    packed, source = code.arguments.pointer(0), code.arguments.pointer(1)
    depth, width, depth_stride, column_stride = (code.arguments[n] for n in range(2, 6))
    with code.loop(code.begin, code.end) as index:
        into, start = packed + index * depth * panel, source + index * panel * column_stride
        present = (width - index * panel).at_most(panel)
        copied = Variable(code.index(0))
        with code.when(present.equals(panel) & column_stride.equals(1)):
            with code.loop(0, depth) as k:
                (into + k * panel).store((start + k * depth_stride).load(panel))
            copied.value = depth
        with code.when(present.equals(panel) & depth_stride.equals(1)):
            with code.loop(0, depth - lanes + 1, lanes) as k, code.loop(0, panel, lanes) as column:
                square = [start + (column + n) * column_stride + k for n in range(lanes)]
                for n, row in enumerate(_transposed([line.load(lanes) for line in square])):
                    (into + (k + n) * panel + column).store(row)
            copied.value = depth // lanes * lanes
        with code.loop(copied.value, depth) as k:
            (into + k * panel).store(code.floats(0, panel))
            with code.loop(0, present) as column:
                value = (start + k * depth_stride + column * column_stride).load(1)
                (into + k * panel + column).store(value)


def _transposed(rows: list[Value]) -> list[Value]:
    """Interleaving the two halves of the rows, log2(n) times over, transposes a square."""
    n, half = len(rows), len(rows) // 2
    low = [lane for first in range(half) for lane in (first, n + first)]
    for _ in range(half.bit_length()):
        pairs = zip(rows[:half], rows[half:], strict=True)
        rows = [a.shuffled([lane + at for lane in low], b) for a, b in pairs for at in (0, half)]
    return rows


def _multiply(code: Function) -> None:
    """c = a @ b, where b is packed.

    A product keeps the processor busy and the memory idle, so it also fetches `upcoming`: the
    `amount` floats that the caller will need next.
    """
    c, a, b, upcoming = (code.arguments.pointer(n) for n in range(4))
    rows, depth, c_row, a_row, amount = (code.arguments[n] for n in range(4, 9))
    panel = code.target.panel
    product = _Factors(c, a, b, rows, depth, c_row, a_row, 1, panel, depth * panel, adds=False)
    with code.denormals_flushed():
        first = Variable(code.begin)
        # A few rows have too few sums in one panel, so they take several at once.
        for height in range(1, SUMS_IN_FLIGHT // 2):
            count = -(-SUMS_IN_FLIGHT // (2 * height))
            last = code.end - count
            with code.when(rows.equals(height)), code.loop(code.begin, last + 1, count) as index:
                _tile(code, product, code.index(0), height, index, count)
                first.value = index + count
        rounds = (_tile_count(code, rows) * depth * code.end).at_least(1)
        pace = ((amount + rounds - 1) // rounds).at_most(CACHE_LINE // 2)
        _tiles(code, replace(product, ahead=(upcoming, pace)), first.value)


def _accumulate(code: Function) -> None:
    """c += a.T @ b, where a and b hold one record for each of `depth` slots."""
    c, a, b = (code.arguments.pointer(n) for n in range(3))
    rows, depth, c_row, a_slot, b_slot = (code.arguments[n] for n in range(3, 8))
    product = _Factors(c, a, b, rows, depth, c_row, 1, a_slot, b_slot, code.target.panel, adds=True)
    with code.denormals_flushed():
        _tiles(code, product, code.begin)


def _tile_count(code: Function, rows: Value) -> Value:
    return ((rows + code.target.tile_rows - 1) // code.target.tile_rows).at_least(1)


def _tiles(code: Function, product: _Factors, first_panel: Value) -> None:
    """Cover the rows with tiles of nearly equal height, since one short tile would run slowly."""
    count = _tile_count(code, product.rows)
    short = product.rows // count
    taller = product.rows - short * count
    with code.loop(first_panel, code.end) as index, code.loop(0, count) as tile:
        row, wanted = tile * short + tile.at_most(taller), short.unless(tile < taller, short + 1)
        if product.ahead:
            upcoming, pace = product.ahead
            passed = (index * count + tile) * product.depth * pace
            product = replace(product, ahead=(upcoming + passed, pace))
        for height in range(1, code.target.tile_rows + 1):
            with code.when(wanted.equals(height)):
                _tile(code, product, row, height, index, 1)


def _tile(code: Function, p: _Factors, row: Value, height: int, first: Value, panels: int) -> None:
    lanes, panel = code.target.lanes, code.target.panel
    halves = [(first + n, half) for n in range(panels) for half in (0, lanes)]
    a_rows = [p.a + (row + r) * p.a_row for r in range(height)]
    b_columns = [p.b + index * p.b_panel + half for index, half in halves]
    sums = [[Variable(code.floats(0, lanes)) for _ in halves] for _ in a_rows]
    for r in range(height):
        (p.c + (row + r) * p.c_row + first * panel).prefetch()

    def advance(k: Value, prefetches: bool) -> None:
        if p.ahead and prefetches:
            (b_columns[0] + k * p.b_depth + WEIGHTS_AHEAD).prefetch()
            (p.ahead[0] + k * p.ahead[1]).prefetch()
        # Each operand is loaded just before its first use, and the shorter side stays in registers.
        factor = cache(lambda r: (a_rows[r] + k * p.a_depth).broadcast(lanes))
        weight = cache(lambda n: (b_columns[n] + k * p.b_depth).load(lanes))
        order = itertools.product(range(height), range(len(halves)))
        for r, n in order if panels == 1 else sorted(order, key=lambda pair: pair[1]):
            sums[r][n].value = factor(r).fma(weight(n), sums[r][n].value)

    # A lower tile waits for its weights, so unrolling it would only slow the compiler down.
    whole = p.depth // UNROLL * UNROLL if height > 2 else code.index(0)
    with code.loop(0, whole, UNROLL) as k:
        for offset in range(UNROLL):
            advance(k + offset, prefetches=offset % 2 == 0)
    with code.loop(whole, p.depth) as k:
        advance(k, prefetches=False)
    for r, row_sums in enumerate(sums):
        for (index, half), total in zip(halves, row_sums, strict=True):
            into = p.c + (row + r) * p.c_row + index * panel + half
            into.store(total.value + into.load(lanes) if p.adds else total.value)
