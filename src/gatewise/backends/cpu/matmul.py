"""Matrix products, compiled once for each processor and shared by every cell's kernel.

A strip is one vector's width of a matrix's columns. The sums of a tile, a few rows by a few strips,
stay in registers for the whole depth. Every tile adds in the same order, so a row's result does
not depend on the rest of the batch or on the number of threads.
"""

import itertools
from functools import cache
from typing import Any, NamedTuple

from llvmlite import ir

from gatewise.backends.cpu import bfloat
from gatewise.backends.cpu.code import Function, Number, Pointer, Value, Variable
from gatewise.backends.cpu.packing import StripCopy
from gatewise.backends.cpu.target import CACHE_LINE, Target

# Two FMA units with a latency of four cycles are kept busy by this many independent sums.
SUMS_IN_FLIGHT = 8
TALLEST, STRIPS_AT_ONCE = 6, 4
NOTHING: Any = 0  # the null pointer


class Factors(NamedTuple):
    """`multiply` gives c = a @ b for a packed b, and `accumulate` adds a.T @ b to c.

    Strides count floats, and c is written in whole strips.
    """

    c: Pointer
    a: Pointer
    b: Pointer
    rows: Number
    depth: Number
    c_row: Number
    a_row: Number
    b_stride: Number  # between the strips of a packed b, or else between its rows
    is_empty: Number = 1  # c holds nothing to add to
    # Take the strips from last to first. Those that were read last are still in the cache.
    is_reversed: Number = 0
    # A product keeps the processor busy and the memory idle, so it fetches what is needed next.
    upcoming: Pointer = NOTHING
    upcoming_floats: Number = 0


class _Tiles(NamedTuple):
    """The tiles of one shape in one group of strips."""

    factors: Pointer
    first_strip: Number
    next_group: Number  # in strips from here
    upcoming: Pointer
    pace: Number  # the floats of `upcoming` to fetch with each step of the depth


def tile_widths(target: Target) -> dict[int, int]:
    """For each height of tile, the most strips. The shorter side's factors need registers too."""
    return {
        height: max(
            width
            for width in range(1, max(STRIPS_AT_ONCE, SUMS_IN_FLIGHT // height) + 1)
            if height * width + min(height, width) < target.registers
        )
        for height in range(1, TALLEST + 1)
    }


def add_products(module: ir.Module, target: Target, bf16: bool, pack: Function) -> None:
    routines = {}
    for name, is_packed in (("multiply", True), ("accumulate", False)):
        tiles = {}
        for height, widest in tile_widths(target).items():
            for width in range(1, widest + 1):
                with Function(module, f"{name}_{height}_{width}", target) as tiles[height, width]:
                    _tiles(tiles[height, width], height, width, is_packed, bf16)
        with Function(module, name, target) as routines[name]:
            _cover(routines[name], tiles)
    with Function(module, "pack_and_multiply", target) as code:
        _pack_and_multiply(code, pack, routines["multiply"])


def _pack_and_multiply(code: Function, pack: Function, multiply: Function) -> None:
    """For weights that are used once: a few strips at a time pass through the same memory."""
    p = code.arguments.pointer(0).fields(StripCopy)
    f = code.arguments.pointer(1).fields(Factors)
    with code.loop(code.begin, code.end, STRIPS_AT_ONCE) as first:
        last = (first + STRIPS_AT_ONCE).at_most(code.end)
        packed = f.b + (code.begin - first) * f.b_stride
        code.run(pack, first, last, code.table(p._replace(into=packed)))
        code.run(multiply, first, last, code.table(f._replace(b=packed)))


def _cover(code: Function, tiles: dict[tuple[int, int], Function]) -> None:
    """Strips `begin` to `end`, in tiles of nearly equal size, since a small one runs slowly."""
    f = code.arguments.fields(Factors)
    widths, strips = tile_widths(code.target), code.end - code.begin
    count = _divided_up(f.rows, TALLEST).at_least(1)
    short = f.rows // count
    taller = f.rows - short * count
    taller_end = taller * (short + 1)
    tallest, widest = short.unless(taller > 0, short + 1), code.index(1)
    for rows, most in widths.items():
        widest = widest.unless(tallest.equals(rows), most)
    groups = _divided_up(strips, widest).at_least(1)
    narrow = strips // groups
    wider = strips - narrow * groups
    pace = _divided_up(f.upcoming_floats, (groups * count * f.depth).at_least(1))
    pace = pace.at_most(code.target.lanes).unless(code.begin > 0, 0)  # only the leader reads it

    with code.loop(0, groups.unless(strips < 1, 0)) as turn:
        group = turn.unless(f.is_reversed > 0, groups - 1 - turn)
        first = code.begin + group * narrow + group.at_most(wider)
        width = narrow.unless(group < wider, narrow + 1)
        next_group = width.unless(f.is_reversed > 0, 0 - width)
        with code.loop(0, 2) as is_short:
            height = short + 1 - is_short
            begin, end = taller_end * is_short, taller_end.unless(is_short > 0, f.rows)
            upcoming = f.upcoming + (turn * count + taller * is_short) * f.depth * pace
            table = code.table(_Tiles(code.arguments, first, next_group, upcoming, pace))
            for rows, most in widths.items():
                with code.when(height.equals(rows) & (begin < end)):
                    for columns in range(1, most + 1):
                        with code.when(width.equals(columns)):
                            code.run(tiles[rows, columns], begin, end, table)


def _divided_up(total: Value, size: Value | int) -> Value:
    return (total + size - 1) // size


def _tiles(code: Function, height: int, width: int, is_packed: bool, bf16: bool) -> None:
    """Rows `begin` to `end`, `height` at a time."""
    t = code.arguments.fields(_Tiles)
    f = t.factors.fields(Factors)
    lanes = code.target.lanes
    a_row, a_depth = (f.a_row, 1) if is_packed else (1, f.a_row)
    b_strip, b_depth = (f.b_stride, lanes) if is_packed else (lanes, f.b_stride)
    b = f.b + t.first_strip * b_strip
    places = list(itertools.product(range(height), range(width)))
    # A low tile is bound by its loads. A tall one has time to fetch a strip of the next group, and
    # is unrolled so that the loop's own instructions do not hold it up.
    is_tall = height > 4 and width > 1
    unrolled = 2 if is_tall else 1

    def advance(k: Value) -> None:
        # Each factor is loaded just before its first use.
        factor = cache(lambda r: (a + r * a_row + k * a_depth).broadcast(lanes))
        weight = cache(lambda n: (b + n * b_strip + k * b_depth).load(lanes))
        for r, n in places if width <= height else sorted(places, key=lambda place: place[1]):
            terms = factor(r), weight(n), sums[r, n].value
            sums[r, n].value = bfloat.dot(code, *terms) if bf16 else Value.fma(*terms)

    tile = Variable(code.index(0))
    with code.loop(code.begin, code.end, height) as row:
        a, c = f.a + row * a_row, f.c + row * f.c_row + t.first_strip * lanes
        results = {(r, n): c + r * f.c_row + n * lanes for r, n in places}
        for (_, n), result in results.items():
            if n * lanes % CACHE_LINE == 0:
                result.prefetch()
        sums = {place: Variable(code.floats(0, lanes)) for place in places}
        weights_ahead = b + (t.next_group + tile.value.at_most(width - 1)) * b_strip
        upcoming = t.upcoming + tile.value * f.depth * t.pace
        whole = f.depth // unrolled * unrolled
        with code.loop(0, whole, unrolled) as k:
            if is_packed and is_tall:
                (weights_ahead + k * b_depth).prefetch()
            if is_packed:
                (upcoming + k * t.pace).prefetch()
            for offset in range(unrolled):
                advance(k + offset)
        if unrolled > 1:
            with code.loop(whole, f.depth) as k:
                advance(k)
        if not is_packed:
            with code.when(f.is_empty.equals(0)):
                for place, result in results.items():
                    sums[place].value += result.load(lanes)
        for place, result in results.items():
            result.store(sums[place].value)
        tile.value += 1
