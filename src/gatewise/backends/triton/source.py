"""Write statements of a pass as the source of one Triton kernel.

A program owns a few rows, and takes them through its steps one statement at a time. Rows are
independent, so programs never wait for each other. The threads of one program do: a statement
leaves its results in memory, where other threads read them, so each ends in a barrier.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import count

from gatewise.backends.statements import RECORDS, Place, Product, Region, Sweep, Write, places_of
from gatewise.backends.triton.elementwise import FORMULAS, OPS, REDUCERS
from gatewise.graph import Node
from gatewise.graph.column_map import ColumnMap

# More rows would leave most of a GPU idle at the usual batch sizes. With one, a batch of 256 has
# more programs than an H100 has processors, and each reads all the weights.
ROWS = 2
WARPS = 8
SWEEP_COLUMNS = 32 * WARPS  # one for each thread
PRODUCT_TILE = 4 * SWEEP_COLUMNS  # weights, so that each thread loads four at once
MOST_DEPTHS = 32  # of a tile; a deeper one would pass the operand through shared memory
LOADS_IN_FLIGHT = 8

# The types of a kernel's arguments. Only weights are promised to be aligned.
NUMBER, TABLE, FLOATS, WEIGHTS = "i64", "*i64", "*fp32", "*fp32:16"
# Tables: (rank) row numbers, (step) times, and (step + 1) slots before a step. `origin` is the
# slot at which `block` and `tape` begin.
HEADER = {
    **dict.fromkeys(("rows", "times", "slots"), TABLE),
    **dict.fromkeys(("first", "last", "origin"), NUMBER),
}


@dataclass(frozen=True)
class KernelSource:
    """A function called `kernel`. Its grid is (groups of `ROWS` rows, programs that share time)."""

    text: str
    arguments: Mapping[str, str] = field(compare=False)


@dataclass(frozen=True)
class Records:
    """The floats in a record of each kind.

    Here `totals` has a record for each row, since rows that shared one would race. It holds only
    the regions that sweeps add to, at `totals_at`.
    """

    sizes: Mapping[str, int]
    totals_at: Mapping[Region, int]


def weights_name(product: Node) -> str:
    """The argument that holds a product's matrix, contiguous, as (depth, width)."""
    return f"{product.op}_{product.args[1].name}"


def write_kernel(
    statements: Sequence[Sweep | Product], records: Records, backward: bool
) -> KernelSource:
    code = _SourceWriter(records)
    code.line(f"lowest = tl.program_id(0).to(tl.int64) * {ROWS}")
    code.line(f"rank = lowest + tl.arange(0, {ROWS})[:, None]")
    code.line("row = tl.load(rows + rank)")
    with code.nested("for turn in range(tl.program_id(1), last - first, tl.num_programs(1)):"):
        code.line(f"now = {'last - 1 - turn' if backward else 'first + turn'}")
        code.line("time = tl.load(times + now)")
        code.line("start = tl.load(slots + now)")
        code.line("active = tl.load(slots + now + 1) - start")
        with code.nested("if lowest < active:"):
            code.line("live = rank < active")
            code.line("slot = start - origin + rank")
            places = [place for statement in statements for place in places_of(statement)]
            for name in dict.fromkeys(place.region.buffer for place in places):
                code.locate(name)
            for statement in statements:
                if isinstance(statement, Sweep):
                    code.sweep(statement)
                else:
                    code.product(statement)
                code.line("tl.debug_barrier()")
    return code.finish()


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def _filled(shape: tuple[int, ...], value: float) -> str:
    return f'tl.full({shape}, float("{value}"), tl.float32)'


def _within(index: str, limit: int, tile: int) -> list[str]:
    """The mask that a loop over tiles needs, if the last one overhangs."""
    return [f"({index} < {limit})"] if limit % tile else []


def _load(pointer: str, masks: Sequence[str]) -> str:
    return f"tl.load({pointer}, {' & '.join(masks)}, 0.0)" if masks else f"tl.load({pointer})"


def _mapped(index: str, through: ColumnMap | None) -> str:
    """Where a map takes the columns called `index`, counted from its offset."""
    if through is None:
        return index
    terms = [
        f"{index} // {math.prod(through.shape[axis + 1 :])} % {size} * {stride}"
        for axis, (size, stride) in enumerate(zip(through.shape, through.strides, strict=True))
        if stride
    ]
    return f"({' + '.join(terms) or f'{index} * 0'})"


def _is_one_column(place: Place) -> bool:
    return place.through is not None and place.through.strides == (0,)


class _SourceWriter:
    def __init__(self, records: Records) -> None:
        self.records, self.arguments = records, dict(HEADER)
        self.lines: list[str] = []
        self.depth, self.numbers = 1, count()

    def line(self, text: str) -> None:
        self.lines.append("    " * self.depth + text)

    def let(self, expression: str, stem: str = "v") -> str:
        """A fresh name, since Triton does not let a name change its shape."""
        name = f"{stem}{next(self.numbers)}"
        self.line(f"{name} = {expression}")
        return name

    @contextmanager
    def nested(self, header: str) -> Iterator[None]:
        self.line(header)
        self.depth += 1
        yield
        self.depth -= 1

    @contextmanager
    def tiles(self, size: int, tile: int, stem: str, unroll: int = 1) -> Iterator[str]:
        """Loop over `size` in tiles, and give the name of each tile's indices."""
        if size <= tile:
            yield self.let(f"tl.arange(0, {tile})", stem)
            return
        start = f"from{next(self.numbers)}"
        loop = f"tl.range(0, {size}, {tile}, loop_unroll_factor={min(unroll, size // tile)})"
        with self.nested(f"for {start} in {loop}:"):
            yield self.let(f"{start} + tl.arange(0, {tile})", stem)

    def finish(self) -> KernelSource:
        # Annotated numbers keep one type whatever their size, so a new batch compiles nothing.
        declared = (f"{n}: tl.int64" if k == NUMBER else n for n, k in self.arguments.items())
        lines = [f"def kernel({', '.join(declared)}):", *self.lines, ""]
        return KernelSource("\n".join(lines), self.arguments)

    def locate(self, name: str) -> None:
        """Point `at_<name>` at the part of a buffer that belongs to each row at this step."""
        self.arguments[name] = FLOATS
        if name in RECORDS:
            index = "slot" if name in ("block", "tape") else "rank"
            self.line(f"at_{name} = {name} + {index} * {self.records.sizes[name]}")
        else:
            self.arguments |= {f"{name}_time": NUMBER, f"{name}_row": NUMBER}
            self.line(f"at_{name} = {name} + time * {name}_time + row * {name}_row")

    def at(self, place: Place) -> str:
        start = self.records.totals_at.get(place.region, place.region.offset)
        return f"at_{place.region.buffer} + {start + place.start}"

    def sweep(self, sweep: Sweep) -> None:
        plain = []
        for write in sweep.writes:
            through = write.place.through
            if through and write.place.region.size > 1:
                self._scatter(sweep, write, through)
            else:
                plain.append(write)
        if plain:
            self._by_columns(replace(sweep, writes=plain))

    def _scatter(self, sweep: Sweep, write: Write, through: ColumnMap) -> None:
        """Threads take a column of the result each, and loop over the numbers that go into it."""
        start, join, _ = REDUCERS[write.how]
        flat = ColumnMap((sweep.width,), (1,)).strides_in(through.shape)

        def along(strides: Sequence[int], kept: bool) -> ColumnMap:
            axes = [axis for axis, stride in enumerate(through.strides) if bool(stride) == kept]
            return ColumnMap.of([through.shape[n] for n in axes], [strides[n] for n in axes])

        firsts, terms, into = along(flat, True), along(flat, False), along(through.strides, True)
        region = write.place.region
        if into.width < region.size:
            with self._columns(region.size) as (column, mask, _):
                empty = _filled((1, 1), start)
                self.line(f"tl.store({self.at(Place(region))} + {column}, {empty}, {mask})")
            self.line("tl.debug_barrier()")
        with self._columns(into.width) as (column, mask, tile):
            total = self.let(_filled((ROWS, tile), start), "total")
            term = f"term{next(self.numbers)}"
            with self.nested(f"for {term} in range({terms.width}):"):
                source = self.let(f"{_mapped(column, firsts)} + {_mapped(term, terms)}")
                (value,) = self._evaluate(replace(sweep, writes=[write]), source, mask)
                self.line(f"{total} = {join.format(total, value)}")
            place = f"{self.at(write.place)} + {_mapped(column, into)}"
            self.line(f"tl.store({place}, {total}, {mask})")

    @contextmanager
    def _columns(self, width: int) -> Iterator[tuple[str, str, int]]:
        """Loop over tiles of columns. Gives the names of their indices and mask, and their size."""
        tile = min(_power_of_two(width), SWEEP_COLUMNS)
        with self.tiles(width, tile, "columns") as columns:
            column = self.let(f"{columns}[None, :]", "column")
            mask = self.let(" & ".join(["live", *_within(column, width, tile)]), "mask")
            yield column, mask, tile

    def _by_columns(self, sweep: Sweep) -> None:
        tile = min(_power_of_two(sweep.width), SWEEP_COLUMNS)
        running = {
            write: self.let(_filled((ROWS, tile), REDUCERS[write.how][0]), "running")
            for write in sweep.writes
            if write.how in REDUCERS
        }
        with self._columns(sweep.width) as (column, mask, _):
            values = self._evaluate(sweep, column, mask)
            stores = []
            for write, value in zip(sweep.writes, values, strict=True):
                into = f"{self.at(write.place)} + {column}"
                if total := running.get(write):
                    joined = REDUCERS[write.how][1].format(total, value)
                    self.line(f"{total} = tl.where({mask}, {joined}, {total})")
                elif write.how == "add":
                    stores.append((into, self.let(f"{_load(into, [mask])} + {value}")))
                else:
                    stores.append((into, value))
            # No load can be moved above a store, so they all come first and wait together.
            for into, value in stores:
                self.line(f"tl.store({into}, {value}, {mask})")
        for write, total in running.items():
            result = self.let(REDUCERS[write.how][2].format(total))
            self.line(f"tl.store({self.at(write.place)}, {result}[:, None], live)")

    def _evaluate(self, sweep: Sweep, column: str, mask: str) -> list[str]:
        @cache
        def value_of(node: Node) -> str:
            if place := sweep.reads.get(node):
                if _is_one_column(place):
                    return self.let(_load(self.at(place), ["live"]))
                return self.let(
                    _load(f"{self.at(place)} + {_mapped(column, place.through)}", [mask])
                )
            if node.op == "const":
                return self.let(_filled((1, 1), node.attrs[0]))
            if node.op in FORMULAS:
                return value_of(FORMULAS[node.op](*node.args))
            return self.let(OPS[node.op].format(*map(value_of, node.args)))

        return [value_of(write.value) for write in sweep.writes]

    def product(self, product: Product) -> None:
        operand, result = self.at(product.operand), self.at(product.result)
        if product.groups == 1:
            self._multiply(product, operand, result)
            return
        group = f"group{next(self.numbers)}"
        with self.nested(f"for {group} in range({product.groups}):"):
            operand += f" + {group} * {product.depth}"
            self._multiply(product, operand, f"{result} + {group} * {product.width}")

    def _multiply(self, product: Product, start: str, into: str) -> None:
        """Plain float32 multiply-adds. Tensor cores need more rows, and would round to TF32.

        A narrow result would leave threads idle, so they share the depth too, and add up after.
        """
        depth, width = product.depth, product.width
        wide = min(_power_of_two(width), PRODUCT_TILE)
        deep = min(_power_of_two(depth), PRODUCT_TILE // wide, MOST_DEPTHS)
        weights = weights_name(product.node)
        self.arguments[weights] = WEIGHTS
        operand = self.let(f"({start})[:, :, None]", "operand")
        with self.tiles(width, wide, "columns") as columns:
            column = self.let(f"{columns}[None, None, :]", "column")
            total = self.let(_filled((ROWS, deep, wide), 0.0), "total")
            with self.tiles(depth, deep, "depths", LOADS_IN_FLIGHT) as depths:
                k = self.let(f"{depths}[None, :, None]", "depth")
                inside = _within(k, depth, deep)
                value = self.let(_load(f"{operand} + {k}", ["live[:, :, None]", *inside]))
                pointer = f"{weights} + {k} * {width} + {column}"
                weight = self.let(_load(pointer, [*inside, *_within(column, width, wide)]))
                self.line(f"{total} = tl.fma({value}, {weight}, {total})")
            result = self.let(REDUCERS["sum"][2].format(total))
            mask = " & ".join(["live", *_within(f"{columns}[None, :]", width, wide)])
            self.line(f"tl.store({into} + {columns}[None, :], {result}, {mask})")
