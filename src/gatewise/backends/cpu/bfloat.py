"""Products in bfloat16. A pair of neighbours in the depth takes the place of one float.

Where the processor lacks the instructions, integer arithmetic imitates them, for the tests.
"""

from llvmlite import ir

from gatewise.backends.cpu.code import Function, Value

UPPER_HALF = -(1 << 16)


class _BFloatType(ir.Type):  # type: ignore[misc]
    def _to_string(self) -> str:
        return "bfloat"


HALVES = ir.VectorType(_BFloatType(), 32)


def narrowed(code: Function, first: Value, second: Value) -> Value:
    """The numbers of `first` and then of `second`, rounded, in the room of one vector."""
    lanes = code.target.lanes
    if not code.target.has_bf16:
        even, odd = (first.shuffled(range(n, 2 * lanes, 2), second) for n in (0, 1))
        return paired(code, even, odd)
    return _as_floats(first, _converted(first, second))


def paired(code: Function, first: Value, second: Value) -> Value:
    """Each lane holds that lane of `first` and of `second`, rounded."""
    lanes = code.target.lanes
    if not code.target.has_bf16:
        return ((_rounded(first) >> 16) & 0xFFFF | _rounded(second)).reinterpreted()
    order = [lane + half for lane in range(lanes) for half in (0, lanes)]
    return _as_floats(first, _converted(first, second).shuffled(order))


def dot(code: Function, a: Value, b: Value, total: Value) -> Value:
    """`total` plus both products of each lane's pairs."""
    if not code.target.has_bf16:
        (a_low, a_high), (b_low, b_high) = _unpaired(a), _unpaired(b)
        return a_low.fma(b_low, a_high.fma(b_high, total))
    pairs = (code.builder.bitcast(each.raw, HALVES) for each in (b, a))
    name = "llvm.x86.avx512bf16.dpbf16ps.512"
    return Value(code.builder, total.call(name, total.raw.type, total.raw, *pairs))


def _converted(first: Value, second: Value) -> Value:
    name = "llvm.x86.avx512bf16.cvtne2ps2bf16.512"
    return Value(first.builder, first.call(name, HALVES, second.raw, first.raw))


def _as_floats(like: Value, halves: Value) -> Value:
    return Value(like.builder, like.builder.bitcast(halves.raw, like.raw.type))


def _rounded(value: Value) -> Value:
    """To the nearest, and to even in a tie."""
    bits = value.reinterpreted()
    return (bits + 0x7FFF + ((bits >> 16) & 1)) & UPPER_HALF


def _unpaired(pairs: Value) -> tuple[Value, Value]:
    bits = pairs.reinterpreted()
    return (bits << 16).reinterpreted(), (bits & UPPER_HALF).reinterpreted()
