"""Generate a kernel's calls to the shared routines: packing, products, and summing gradients."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from gatewise.backends.cpu.code import Function, Number, Pointer, Value
from gatewise.backends.cpu.crew import SharedTask
from gatewise.backends.cpu.header import (
    AS_NEEDED,
    Footprint,
    KernelHeader,
    buffer_at,
    position_of,
    whole_lines,
)
from gatewise.backends.cpu.matmul import Factors
from gatewise.backends.cpu.packing import Narrowing, StripCopy, Summing
from gatewise.backends.cpu.routines import ROUTINES
from gatewise.backends.statements import Outer, Product, Region
from gatewise.graph import Node

# With fewer multiply-adds, telling another thread about a product costs more than it saves.
WORTH_SHARING = 1 << 16


class ProductCall(NamedTuple):
    """The arguments of the function for a `Product`, whose `end` is the number of slots."""

    kernel: Pointer  # its arguments
    narrowed: Pointer  # room for factors in bfloat16
    operand: Pointer
    operand_row: Number
    result: Pointer
    result_row: Number
    step: Number
    upcoming: Pointer
    upcoming_floats: Number


class OuterCall(NamedTuple):
    """The same for an `Outer`."""

    kernel: Pointer
    narrowed: Pointer
    left: Pointer
    left_row: Number
    right: Pointer
    right_row: Number
    total: Pointer
    is_empty: Number


class Caller:
    """Writes calls into `code`, for the kernel with these `arguments`."""

    def __init__(self, code: Function, footprint: Footprint, arguments: Pointer) -> None:
        self.code, self.footprint, self.arguments = code, footprint, arguments
        self.header = arguments.fields(KernelHeader)

    def share(self, task: Pointer, items: Number, table: Pointer, is_divided: Number = 1) -> None:
        self._call("share", items, SharedTask(self.header.board, task, table, is_divided))

    def pack(self, product: Product) -> None:
        table = self.code.table(self._packing(product))
        self.share(self._routine("pack"), self.footprint.strips(product.width), table)

    def add_up(self, gradient: Node, total: Region) -> None:
        depth = math.prod(gradient.attrs[1:])
        summing = Summing(
            into=self._buffer(gradient)[0],
            source=self.header.scratch + total.offset,
            depth=depth,
            width=gradient.width,
            source_depth=total.size // depth,
            workers=self.header.workers,
            source_worker=self.header.scratch_each,
        )
        strips = self.footprint.strips(gradient.width)
        self.share(self._routine("add_up"), strips, self.code.table(summing))

    def multiply(self, product: Product, call: ProductCall, slots: Value) -> None:
        code, footprint = self.code, self.footprint
        packing, strips = self._packing(product), footprint.strips(product.width)
        is_divided = self._is_divided(slots, product.depth * product.width)
        with code.loop(0, product.groups) as group:
            a, a_row = call.operand + group * product.depth, call.operand_row
            if footprint.bf16:
                row = whole_lines(footprint.turns(product.depth))
                self._call("narrow", slots, Narrowing(call.narrowed, a, product.depth, row, a_row))
                a, a_row = call.narrowed, row
            factors = Factors(
                c=call.result + group * product.width,
                a=a,
                b=packing.into,
                rows=slots,
                depth=footprint.turns(product.depth),
                c_row=call.result_row,
                a_row=a_row,
                b_stride=packing.into_strip,
                is_reversed=call.step & 1,
                upcoming=call.upcoming,
                upcoming_floats=call.upcoming_floats,
            )
            table = code.table(factors)
            with code.when(self.header.packs < AS_NEEDED):
                self.share(self._routine("multiply"), strips, table, is_divided)
            with code.when(self.header.packs.equals(AS_NEEDED)):
                both = code.table([code.table(packing), table])
                self.share(self._routine("pack_and_multiply"), strips, both, is_divided)

    def accumulate(self, outer: Outer, call: OuterCall, slots: Value) -> None:
        code, footprint = self.code, self.footprint
        strips, depth = footprint.strips(outer.width), footprint.turns(slots)
        is_divided = self._is_divided(slots, outer.height * outer.width)
        with code.loop(0, outer.groups) as group:
            a, a_row = call.left + group * outer.height, call.left_row
            b, b_row = call.right + group * outer.width, call.right_row
            if footprint.bf16:
                a, a_row = self._paired(call.narrowed, a, a_row, slots, outer.height)
                b, b_row = self._paired(a + depth * a_row, b, b_row, slots, outer.width)
            factors = Factors(
                c=call.total,
                a=a,
                b=b,
                rows=outer.height,
                depth=depth,
                c_row=whole_lines(outer.width),
                a_row=a_row,
                b_stride=b_row,
                is_empty=call.is_empty.unless(group > 0, 0),
            )
            self.share(self._routine("accumulate"), strips, code.table(factors), is_divided)

    def _paired(
        self, into: Pointer, source: Pointer, source_row: Number, rows: Value, width: int
    ) -> tuple[Pointer, int]:
        """Round a matrix to bfloat16, with each two rows in one."""
        row = whole_lines(width)
        packing = StripCopy(into, source, rows, row, source_row, 1, row, self.footprint.lanes)
        self._call("pack", self.footprint.strips(width), packing)
        return into, row

    def _packing(self, product: Product) -> StripCopy:
        footprint, op, weight = self.footprint, product.node.op, product.node.args[1]
        source, strides = self._buffer(weight)
        source_depth, source_column = strides[::-1] if op == "matmul" else strides
        return StripCopy(
            into=self.header.packed + footprint.packed_at[op, weight][1],
            source=source,
            depth=product.depth,
            width=product.width,
            source_depth=source_depth,
            source_column=source_column,
            into_depth=footprint.lanes,
            into_strip=footprint.strip(product.depth),
        )

    def _is_divided(self, slots: Value, matrix_size: int) -> Value:
        """Workers with rows of their own keep the threads busy already."""
        worth = self.header.workers.equals(1) & (slots * matrix_size >= WORTH_SHARING)
        return self.code.index(0).unless(worth, 1)

    def _buffer(self, leaf: Node) -> tuple[Pointer, list[Value]]:
        return buffer_at(self.arguments, position_of(self.footprint.work, leaf.name), leaf.op)

    def _routine(self, name: str) -> Pointer:
        return self.header.routines.pointer(ROUTINES.index(name))

    def _call(self, name: str, items: Number, arguments: Sequence[Any]) -> None:
        self.code.run(self._routine(name), 0, items, self.code.table(arguments))
