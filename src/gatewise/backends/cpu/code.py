"""A thin layer over llvmlite's builder, so that generated code reads as arithmetic and loops.

No fast-math flag is ever set. A NaN reaches the user, and a multiply and add fuse only where
`fma` says so, which gives every variant of a kernel the same bits.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

from llvmlite import ir

from gatewise.backends.cpu.target import Target

F32, I32, I64, POINTER, VOID = (
    ir.FloatType(),
    ir.IntType(32),
    ir.IntType(64),
    ir.PointerType(),
    ir.VoidType(),
)
# (begin, end, arguments): what torch_parallel_for calls, and so the type of every function here.
TASK = ir.FunctionType(VOID, [I64, I64, POINTER])
PARALLEL_FOR = ir.FunctionType(I32, [I64, I64, I64, POINTER, POINTER])
# An integer in a table of arguments: a `Value`, or a Python integer where the table is filled.
Number: TypeAlias = Any
Fields = TypeVar("Fields")
FLUSH_DENORMALS = 0x8040  # the FTZ and DAZ bits of x86's MXCSR


def _binary(on_floats: str, on_integers: str = "") -> Callable[[Value, Value | float], Value]:
    def method(self: Value, other: Value | float) -> Value:
        build = getattr(self.builder, on_floats if self.is_float else on_integers)
        return Value(self.builder, build(self.raw, self.like(other).raw))

    return method


def _comparison(symbol: str) -> Callable[[Value, Value | float], Value]:
    def method(self: Value, other: Value | float) -> Value:
        compare = self.builder.fcmp_ordered if self.is_float else self.builder.icmp_signed
        return Value(self.builder, compare(symbol, self.raw, self.like(other).raw))

    return method


@dataclass(frozen=True, eq=False)
class Value:
    """A 64-bit index, or a vector of floats or of their bits. Python numbers mix with either."""

    builder: ir.IRBuilder
    raw: ir.Value

    @property
    def is_float(self) -> bool:
        return bool(getattr(self.raw.type, "element", None) == F32)

    def like(self, other: Value | float) -> Value:
        if isinstance(other, Value):
            return other
        if isinstance(self.raw.type, ir.VectorType):
            number = float(other) if self.is_float else other
            return Value(self.builder, self.raw.type([number] * self.raw.type.count))
        return Value(self.builder, self.raw.type(other))

    __add__ = __radd__ = _binary("fadd", "add")
    __sub__ = _binary("fsub", "sub")
    __mul__ = __rmul__ = _binary("fmul", "mul")
    __truediv__ = _binary("fdiv")
    __floordiv__ = _binary("", "sdiv")
    __and__ = _binary("", "and_")
    __or__ = _binary("", "or_")
    __lshift__ = _binary("", "shl")
    __rshift__ = _binary("", "ashr")
    __lt__, __le__, __gt__, __ge__, equals = map(_comparison, ("<", "<=", ">", ">=", "=="))

    def __neg__(self) -> Value:
        return Value(self.builder, self.builder.fneg(self.raw))

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Value:
        return self.like(other) / self

    def unless(self, test: Value, replacement: Value | float) -> Value:
        """This value, but `replacement` wherever `test` holds."""
        chosen = self.builder.select(test.raw, self.like(replacement).raw, self.raw)
        return Value(self.builder, chosen)

    def at_most(self, limit: Value | float) -> Value:
        return self.unless(self > limit, limit)

    def at_least(self, limit: Value | float) -> Value:
        return self.unless(self < limit, limit)

    def intrinsic(self, name: str, *others: Value | float) -> Value:
        """Call `llvm.<name>`, whose arguments and result all have this value's type."""
        kind, rest = self.raw.type, [self.like(other).raw for other in others]
        return Value(
            self.builder, self.call(f"llvm.{name}.v{kind.count}f32", kind, self.raw, *rest)
        )

    def fma(self, factor: Value | float, term: Value | float) -> Value:
        return self.intrinsic("fmuladd", factor, term)

    def call(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        signature = ir.FunctionType(result, [each.type for each in arguments])
        return self.builder.call(_declare(self.builder.module, name, signature), arguments)

    def reinterpreted(self) -> Value:
        """The bits of floats as integers, or the reverse."""
        kind = ir.VectorType(I32 if self.is_float else F32, self.raw.type.count)
        return Value(self.builder, self.builder.bitcast(self.raw, kind))

    def to_float(self) -> Value:
        kind = ir.VectorType(F32, self.raw.type.count)
        return Value(self.builder, self.builder.sitofp(self.raw, kind))

    def shuffled(self, lanes: Sequence[int], other: Value | None = None) -> Value:
        """The given lanes of this vector followed by `other`."""
        mask = ir.VectorType(I32, len(lanes))(list(lanes))
        return Value(self.builder, self.builder.shuffle_vector(self.raw, (other or self).raw, mask))


@dataclass(frozen=True, eq=False)
class Pointer:
    """An address. Adding to it counts floats; indexing it reads a table of 64-bit integers."""

    builder: ir.IRBuilder
    raw: ir.Value

    def _step(self, offset: Value | int, unit: ir.Type) -> ir.Value:
        index = offset.raw if isinstance(offset, Value) else I64(offset)
        return self.builder.gep(self.raw, [index], source_etype=unit)

    def __add__(self, floats: Value | int) -> Pointer:
        return Pointer(self.builder, self._step(floats, F32))

    def __getitem__(self, index: Value | int) -> Value:
        return Value(self.builder, self.builder.load(self._step(index, I64), typ=I64))

    def pointer(self, index: Value | int) -> Pointer:
        return Pointer(self.builder, self.builder.load(self._step(index, I64), typ=POINTER))

    def load(self, lanes: int) -> Value:
        kind = ir.VectorType(F32, lanes)
        return Value(self.builder, self.builder.load(self.raw, typ=kind, align=4))

    def set(self, index: Value | int, entry: Value | Pointer | int) -> None:
        raw = I64(entry) if isinstance(entry, int) else entry.raw
        self.builder.store(raw, self._step(index, I64))

    def entry(self, index: Value | int) -> Pointer:
        """The address of a table's entry."""
        return Pointer(self.builder, self._step(index, I64))

    def fields(self, table: type[Fields]) -> Fields:
        """Read the named tuple `table` from here."""
        kinds = enumerate(table.__annotations__.values())
        return table(*[self.pointer(n) if kind is Pointer else self[n] for n, kind in kinds])

    def acquire(self) -> Value:
        """Read an integer, and with it see all that its writer did before `release`."""
        return Value(self.builder, self.builder.load_atomic(self.raw, "acquire", 8, typ=I64))

    def release(self, value: Value) -> None:
        self.builder.atomic_rmw("xchg", self.raw, value.raw, "release")

    def exchange(self, expected: Value, value: Value) -> Value:
        """Whether this thread was the one that changed the integer here from `expected`."""
        outcome = self.builder.cmpxchg(self.raw, expected.raw, value.raw, "acq_rel", "acquire")
        return Value(self.builder, self.builder.extract_value(outcome, 1))

    def load_spaced(self, lanes: int, stride: int) -> Value:
        if stride in (0, 1):
            return self.load(lanes) if stride else self.broadcast(lanes)
        vector = ir.VectorType(F32, lanes)(None)
        for lane in range(lanes):
            number = self.builder.load((self + lane * stride).raw, typ=F32)
            vector = self.builder.insert_element(vector, number, I32(lane))
        return Value(self.builder, vector)

    def broadcast(self, lanes: int) -> Value:
        return self.load(1).shuffled([0] * lanes)

    def prefetch(self) -> None:
        """Start fetching this line into the second-level cache. Any address is harmless."""
        signature = ir.FunctionType(VOID, [POINTER, I32, I32, I32])
        function = _declare(self.builder.module, "llvm.prefetch.p0", signature)
        self.builder.call(function, [self.raw, I32(0), I32(2), I32(1)])

    def store(self, value: Value) -> None:
        self.builder.store(value.raw, self.raw, align=4)


Held = TypeVar("Held", Value, Pointer)


class Variable(Generic[Held]):
    """A value or a pointer that changes in a loop. LLVM keeps it in a register."""

    def __init__(self, first: Held) -> None:
        self.builder = first.builder
        self.kind: type[Held] = type(first)
        with self.builder.goto_entry_block():
            self.slot = self.builder.alloca(first.raw.type)
        self.value = first

    @property
    def value(self) -> Held:
        return self.kind(self.builder, self.builder.load(self.slot))

    @value.setter
    def value(self, value: Held) -> None:
        self.builder.store(value.raw, self.slot)


class Function:
    """The body of one task, which works on items `begin` to `end`."""

    def __init__(self, module: ir.Module, name: str, target: Target) -> None:
        function = ir.Function(module, TASK, module.get_unique_name(name))
        # Small functions keep the time to compile in proportion to the cell.
        function.attributes.add("noinline")
        function.attributes.add("nounwind")
        self.module, self.target, self.function = module, target, function
        self.builder = builder = ir.IRBuilder(function.append_basic_block())
        body = function.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        begin, end, arguments = function.args
        self.begin, self.end = Value(builder, begin), Value(builder, end)
        self.arguments = Pointer(builder, arguments)

    def index(self, value: Value | int) -> Value:
        return self.begin.like(value)

    def floats(self, value: float, lanes: int) -> Value:
        return Value(self.builder, ir.VectorType(F32, lanes)([float(value)] * lanes))

    @contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
        """`for index in range(start, stop, step)`."""
        builder, counter = self.builder, Variable(self.index(start))
        body, after = builder.append_basic_block(), builder.append_basic_block()
        builder.cbranch((counter.value < stop).raw, body, after)
        builder.position_at_end(body)
        yield counter.value
        counter.value += step
        builder.cbranch((counter.value < stop).raw, body, after)
        builder.position_at_end(after)

    @contextmanager
    def when(self, test: Value) -> Iterator[None]:
        with self.builder.if_then(test.raw):
            yield

    @contextmanager
    def as_long_as(self, test: Callable[[], Value]) -> Iterator[None]:
        builder = self.builder
        check, body, after = (builder.append_basic_block() for _ in range(3))
        builder.branch(check)
        builder.position_at_end(check)
        builder.cbranch(test().raw, body, after)
        builder.position_at_end(body)
        yield
        builder.branch(check)
        builder.position_at_end(after)

    def room(self, floats: int, aligned_bytes: int = 8) -> Pointer:
        """Memory on the stack."""
        with self.builder.goto_entry_block():
            room = self.builder.alloca(I64, (floats + 1) // 2)
        room.type, room.align = POINTER, aligned_bytes
        return Pointer(self.builder, room)

    def table(self, entries: Sequence[Any]) -> Pointer:
        """Arguments for another task: values, pointers and integers."""
        table = self.room(2 * len(entries))
        for position, entry in enumerate(entries):
            table.set(position, entry)
        return table

    def address(self, task: Function) -> Pointer:
        return Pointer(self.builder, task.function)

    def call(self, signature: ir.FunctionType, callee: Pointer, *values: Value | Pointer) -> None:
        callee.raw.type = signature.as_pointer()  # llvmlite takes a call's signature from here
        self.builder.call(callee.raw, [value.raw for value in values])

    def run(
        self, task: Function | Pointer, begin: Value | int, end: Value | int, arguments: Pointer
    ) -> None:
        callee = self.address(task) if isinstance(task, Function) else task
        self.call(TASK, callee, self.index(begin), self.index(end), arguments)

    def ticks(self) -> Value:
        """The processor's clock, in a unit of its own."""
        return Value(self.builder, self.begin.call("llvm.readcyclecounter", I64))

    def pause(self) -> None:
        """Tell the processor that this thread is waiting for another."""
        if self.target.is_x86:
            self.begin.call("llvm.x86.sse2.pause", VOID)
        elif self.target.triple.startswith(("aarch64", "arm64")):
            self.begin.call("llvm.aarch64.isb", VOID, I32(15))

    @contextmanager
    def denormals_flushed(self) -> Iterator[None]:
        """Fading gradients pass through the denormal range, which x86 handles in microcode."""
        if not self.target.is_x86:
            yield
            return
        builder, signature = self.builder, ir.FunctionType(VOID, [POINTER])
        read = _declare(builder.module, "llvm.x86.sse.stmxcsr", signature)
        write = _declare(builder.module, "llvm.x86.sse.ldmxcsr", signature)
        original, changed = self.table([0]).raw, self.table([0]).raw
        builder.call(read, [original])
        flags = builder.load(original, typ=I32)
        flushing = builder.or_(flags, I32(FLUSH_DENORMALS))
        builder.store(flushing, changed)
        builder.call(write, [changed])
        yield
        builder.call(write, [original])

    def __enter__(self) -> Function:
        return self

    def __exit__(self, *_: object) -> None:
        self.builder.ret_void()


def _declare(module: ir.Module, name: str, signature: ir.FunctionType) -> ir.Function:
    return module.globals.get(name) or ir.Function(module, signature, name)
