"""Each elementwise op as Triton source.

Triton has tanh, expm1 and log1p only in libdevice, which its interpreter cannot call. They are
written here in terms of the other ops, so that the code that is tested is the code that runs.
"""

import math
from collections.abc import Callable

from gatewise.graph.nodes import Node, apply, where

OPS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "tl.div_rn({0}, {1})",  # with `/`, 33 / 33 is below 1, and `floor` makes that 0
    "lt": "({0} < {1}).to(tl.float32)",
    "le": "({0} <= {1}).to(tl.float32)",
    "eq": "({0} == {1}).to(tl.float32)",
    "where": "tl.where({0} == 0, {2}, {1})",
    "maximum": "tl.maximum({0}, {1}, tl.PropagateNan.ALL)",
    "sqrt": "tl.sqrt_rn({0})",
    **{op: f"tl.{op}({{0}})" for op in ("abs", "floor", "exp", "log", "erf", "sin", "cos")},
}


def expm1(x: Node) -> Node:
    """Near zero, where subtracting 1 would lose the digits, by Taylor's series."""
    series = x * (1 / math.factorial(7))
    for power in range(6, 0, -1):
        series = (series + 1 / math.factorial(power)) * x
    return where(apply("abs", x) < 0.35, series, apply("exp", x) - 1)


def log1p(x: Node) -> Node:
    """The quotient undoes the rounding of 1 + x."""
    total = x + 1
    unchanged = apply("eq", total, 1) + apply("eq", x, math.inf)
    return where(unchanged, x, apply("log", total) * (x / (total - 1)))


def sigmoid(x: Node) -> Node:
    return 1 / (1 + apply("exp", -x))


def tanh(x: Node) -> Node:
    grown = expm1(x + x)
    return where(x > 10, 1, grown / (grown + 2))


FORMULAS: dict[str, Callable[[Node], Node]] = {
    op.__name__: op for op in (expm1, log1p, sigmoid, tanh)
}

# Each is (the starting value, how two partial results join, how a tile's columns join).
# `tl.sum` and `tl.max` are bound to the compiler or the interpreter when Triton is imported, which
# torch may do at any time. `tl.reduce` serves both. It ignores NaN in a maximum, so that is added.
_SUM = "tl.reduce({}, 1, tl.standard._sum_combine)"
_LARGEST = "tl.reduce({0}, 1, tl.standard._elementwise_max)"
REDUCERS = {
    "sum": (0.0, OPS["add"], _SUM),
    "amax": (
        -math.inf,
        OPS["maximum"],
        f"{_LARGEST} + {_SUM.format('tl.where({0} == {0}, 0, {0})')}",
    ),
}
