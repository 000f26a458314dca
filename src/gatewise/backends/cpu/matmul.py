"""Matrix products, compiled once for each processor and shared by every cell's kernel.

A strip is one vector's width of a matrix's columns. The sums of a tile, a few rows by a few strips,
stay in registers for the whole depth. Every tile adds in the same order, so a row's result does
not depend on the rest of the batch or on the number of threads.
"""

import itertools
from functools import cache
from typing import NamedTuple

from llvmlite import ir

from gatewise.backends.cpu import bfloat
from gatewise.backends.cpu.code import Function, Number, Pointer, Value, Variable
from gatewise.backends.cpu.packing import Packing
from gatewise.backends.cpu.target import CACHE_LINE, Target

# Two FMA units with a latency of four cycles are kept busy by this many independent sums.
SUMS_IN_FLIGHT = 8
TALLEST, STRIPS_AT_ONCE = 6, 4


class Factors(NamedTuple):
    """c = a @ b, or c += a @ b. Strides count floats, and c is written in whole strips."""

    c: Pointer
    a: Pointer
    b: Pointer
    rows: Number
    depth: Number
    strips: Number
    c_row: Number
    a_row: Number
    a_depth: Number
    b_depth: Number
    b_strip: Number
    adds: Number
    # Take the strips from last to first. Those that were read last are still in the cache.
    is_reversed: Number
    # A product keeps the processor busy and the memory idle, so it fetches what is needed next.
    upcoming: Pointer
    upcoming_floats: Number


class _Tiles(NamedTuple):
    """The tiles of one shape in one group of strips."""

    factors: Pointer
    first_strip: Number
    next_group: Number  # how far from this group's part of b the next one's lies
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
    tiles = {}
    for height, widest in tile_widths(target).items():
        for width in range(1, widest + 1):
            with Function(module, f"tile_{height}_{width}", target) as tiles[height, width]:
                _tiles(tiles[height, width], height, width, bf16)
    with Function(module, "multiply", target) as multiply:
        _multiply(multiply, tiles)
    with Function(module, "multiply_rows", target) as code:
        _multiply_rows(code, multiply)
    with Function(module, "pack_and_multiply", target) as code:
        _pack_and_multiply(code, pack, multiply)


def _multiply_rows(code: Function, multiply: Function) -> None:
    """Rows `begin` to `end` of the result."""
    f = code.arguments.fields(Factors)
    c, a = f.c + code.begin * f.c_row, f.a + code.begin * f.a_row
    code.run(multiply, 0, f.strips, code.table(f._replace(c=c, a=a, rows=code.end - code.begin)))


def _pack_and_multiply(code: Function, pack: Function, multiply: Function) -> None:
    """For weights that are used once: a few strips at a time pass through the same memory."""
    p = code.arguments.pointer(0).fields(Packing)
    f = code.arguments.pointer(1).fields(Factors)
    with code.loop(code.begin, code.end, STRIPS_AT_ONCE) as first:
        last = (first + STRIPS_AT_ONCE).at_most(code.end)
        packed = f.b + (code.begin - first) * f.b_strip
        code.run(pack, first, last, code.table(p._replace(into=packed)))
        code.run(multiply, first, last, code.table(f._replace(b=packed)))


def _multiply(code: Function, tiles: dict[tuple[int, int], Function]) -> None:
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
    turns = (_divided_up(f.strips, widest) * count * f.depth).at_least(1)
    pace = _divided_up(f.upcoming_floats, turns).at_most(CACHE_LINE)

    with code.loop(0, groups.unless(strips < 1, 0)) as turn:
        group = turn.unless(f.is_reversed > 0, groups - 1 - turn)
        first = code.begin + group * narrow + group.at_most(wider)
        width = narrow.unless(group < wider, narrow + 1)
        next_group = width.unless(f.is_reversed > 0, 0 - width) * f.b_strip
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


def _tiles(code: Function, height: int, width: int, bf16: bool) -> None:
    """Rows `begin` to `end`, `height` at a time."""
    t = code.arguments.fields(_Tiles)
    f = t.factors.fields(Factors)
    lanes = code.target.lanes
    places = list(itertools.product(range(height), range(width)))
    b = f.b + t.first_strip * f.b_strip
    fetched, strip_ahead = Variable(code.index(0)), Variable(code.index(0))
    with code.loop(code.begin, code.end, height) as row:
        a, c = f.a + row * f.a_row, f.c + row * f.c_row + t.first_strip * lanes
        results = {(r, n): c + r * f.c_row + n * lanes for r, n in places}
        for (_, n), result in results.items():
            if n * lanes % CACHE_LINE == 0:
                result.prefetch()
        sums = {place: Variable(code.floats(0, lanes)) for place in places}
        # Each tile fetches one strip of the next group.
        ahead = t.next_group + strip_ahead.value * f.b_strip
        a_k, b_k, upcoming = Variable(a), Variable(b), Variable(t.upcoming + fetched.value)
        with code.loop(0, f.depth):
            # A small tile is bound by its loads already.
            if height > 4 and width > 1:
                (b_k.value + ahead).prefetch()
            if width > 1:
                upcoming.value.prefetch()
            # Each factor is loaded just before its first use.
            factor = cache(lambda r: (a_k.value + r * f.a_row).broadcast(lanes))
            weight = cache(lambda n: (b_k.value + n * f.b_strip).load(lanes))
            for r, n in places if width <= height else sorted(places, key=lambda place: place[1]):
                terms = factor(r), weight(n), sums[r, n].value
                sums[r, n].value = bfloat.dot(code, *terms) if bf16 else Value.fma(*terms)
            a_k.value += f.a_depth
            b_k.value += f.b_depth
            upcoming.value += t.pace
        with code.when(f.adds > 0):
            for place, result in results.items():
                sums[place].value += result.load(lanes)
        for place, result in results.items():
            result.store(sums[place].value)
        fetched.value += f.depth * t.pace
        strip_ahead.value = (strip_ahead.value + 1).at_most(width - 1)
