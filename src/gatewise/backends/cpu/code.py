"""A thin layer over llvmlite's builder, so that generated code reads as arithmetic and loops.

No fast-math flag is ever set. A NaN reaches the user, and a multiply and add fuse only where
`fma` says so, which gives every variant of a kernel the same bits.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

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
        kind, arguments = self.raw.type, [self.raw, *(self.like(other).raw for other in others)]
        signature = ir.FunctionType(kind, [kind] * len(arguments))
        function = _declare(self.builder.module, f"llvm.{name}.v{kind.count}f32", signature)
        return Value(self.builder, self.builder.call(function, arguments))

    def fma(self, factor: Value | float, term: Value | float) -> Value:
        return self.intrinsic("fmuladd", factor, term)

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

    def pointer(self, index: int) -> Pointer:
        return Pointer(self.builder, self.builder.load(self._step(index, I64), typ=POINTER))

    def load(self, lanes: int) -> Value:
        kind = ir.VectorType(F32, lanes)
        return Value(self.builder, self.builder.load(self.raw, typ=kind, align=4))

    def broadcast(self, lanes: int) -> Value:
        return self.load(1).shuffled([0] * lanes)

    def prefetch(self) -> None:
        """Start fetching this line into the second-level cache. Any address is harmless."""
        signature = ir.FunctionType(VOID, [POINTER, I32, I32, I32])
        function = _declare(self.builder.module, "llvm.prefetch.p0", signature)
        self.builder.call(function, [self.raw, I32(0), I32(2), I32(1)])

    def store(self, value: Value) -> None:
        self.builder.store(value.raw, self.raw, align=4)


class Variable:
    """A value that changes in a loop. LLVM keeps it in a register."""

    def __init__(self, first: Value) -> None:
        self.builder = first.builder
        with self.builder.goto_entry_block():
            self.slot = self.builder.alloca(first.raw.type)
        self.value = first

    @property
    def value(self) -> Value:
        return Value(self.builder, self.builder.load(self.slot))

    @value.setter
    def value(self, value: Value) -> None:
        self.builder.store(value.raw, self.slot)


class Function:
    """The body of one task, which works on items `begin` to `end`."""

    def __init__(self, module: ir.Module, name: str, target: Target) -> None:
        function = ir.Function(module, TASK, name)
        function.attributes.add("nounwind")
        self.target = target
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

    def table(self, entries: Sequence[Value | Pointer | int]) -> Pointer:
        """Arguments for another task, on the stack."""
        with self.builder.goto_entry_block():
            table = self.builder.alloca(I64, len(entries))
        table.type = POINTER
        for position, entry in enumerate(entries):
            slot = self.builder.gep(table, [I64(position)], source_etype=I64)
            self.builder.store(I64(entry) if isinstance(entry, int) else entry.raw, slot)
        return Pointer(self.builder, table)

    def call(self, signature: ir.FunctionType, callee: Pointer, *values: Value | Pointer) -> None:
        callee.raw.type = signature.as_pointer()  # llvmlite takes a call's signature from here
        self.builder.call(callee.raw, [value.raw for value in values])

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
        # Writing the register stalls the processor, and a routine's caller has often set it.
        differs = builder.icmp_unsigned("!=", flags, flushing)
        with builder.if_then(differs):
            builder.call(write, [changed])
        yield
        with builder.if_then(differs):
            builder.call(write, [original])

    def finish(self) -> None:
        self.builder.ret_void()


def _declare(module: ir.Module, name: str, signature: ir.FunctionType) -> ir.Function:
    return module.globals.get(name) or ir.Function(module, signature, name)
