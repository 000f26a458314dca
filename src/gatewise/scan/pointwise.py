"""Torch's elementwise ops as graph ops, by name. Gradients follow torch's, at the kinks too."""

import math
from collections.abc import Callable
from functools import partial

import torch

from gatewise.graph import Node
from gatewise.graph.nodes import Operand, apply, const, where
from gatewise.scan.values import Unsupported, by_name

exp, expm1, log, log1p, sqrt, sigmoid, tanh, erf, floor, absolute, maximum, equal = (
    partial(apply, op)
    for op in "exp expm1 log log1p sqrt sigmoid tanh erf floor abs maximum eq".split()
)
IS_BEFORE_2_14 = torch.__version__ < "2.14"
LARGEST = 3.4028234663852886e38  # in float32
SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def minimum(a: Operand, b: Operand) -> Node:
    return -maximum(-a, -b)


def clamp(x: Node, min: Operand | None = None, max: Operand | None = None) -> Node:
    x = x if min is None else where(x < min, min, x)
    return x if max is None else where(x > max, max, x)


def torch_clamp(x: Node, min: Operand | None = None, max: Operand | None = None) -> Node:
    """From torch 2.14, an `x` that equals a number gets no gradient, and shares a tensor's."""
    if IS_BEFORE_2_14:
        return clamp(x, min, max)
    if min is not None:
        x = maximum(x, min) if isinstance(min, Node) else where(x <= min, min, x)
    if max is not None:
        x = minimum(x, max) if isinstance(max, Node) else where(x >= max, max, x)
    return x


def hardtanh(x: Node, min_val: float = -1, max_val: float = 1) -> Node:
    return where(x <= min_val, min_val, where(x >= max_val, max_val, x))


def hardsigmoid(x: Node) -> Node:
    return where(x <= -3, 0, where(x >= 3, 1, x * (1 / 6) + 0.5))


def leaky_relu(x: Node, negative_slope: Operand = 0.01) -> Node:
    return where(x > 0, x, x * negative_slope)


def elu(x: Node, alpha: float = 1) -> Node:
    # Even the branch that is not taken must stay finite, or its zero gradient becomes NaN.
    return where(x > 0, x, alpha * expm1(where(x > 0, 0, x)))


def softplus(x: Node, beta: float = 1, threshold: float = 20) -> Node:
    return where(x * beta > threshold, x, log1p(exp(clamp(x * beta, max=threshold))) / beta)


def gelu(x: Node, approximate: str = "none") -> Node:
    if approximate == "tanh":
        return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))


def power(x: Operand, exponent: Operand) -> Node:
    if not isinstance(x, Node):
        if x <= 0:
            raise Unsupported("its base is not positive")
        return exp(exponent * math.log(x))
    if isinstance(exponent, Node) or 2 * exponent != int(2 * exponent):
        return _any_power(x, exponent)
    if exponent < 0:
        return 1 / power(x, -exponent)
    if exponent != int(exponent):
        return sqrt(x) if exponent == 0.5 else _any_power(x, exponent)
    if exponent <= 1:
        return x if exponent else const(1)
    half = power(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


def _any_power(x: Node, exponent: Operand) -> Node:
    at_zero = equal(x, 0)
    size = exp(exponent * log(absolute(where(at_zero, 1, x))))
    odd = exponent - 2 * floor(exponent * 0.5)
    sign = where(x < 0, where(equal(odd, 0), 1, where(equal(odd, 1), -1, math.nan)), 1)
    of_zero = where(apply("lt", exponent, 0), math.inf, equal(exponent, 0))
    return where(at_zero, where(equal(exponent, 1), x, of_zero), sign * size)


def round_to_even(x: Node) -> Node:
    near = floor(x + 0.5)
    odd = near - 2 * floor(near * 0.5)
    return apply("detach", near - where(equal(near - x, 0.5), odd, 0))


def logaddexp(a: Node, b: Node) -> Node:
    gap = where(equal(a, b), 0, a - b)  # two infinities would give NaN
    return maximum(a, b) + log1p(exp(-absolute(gap)))


def atan(x: Node) -> Node:
    """Halving the angle twice leaves one whose series needs five terms."""
    x = clamp(x, -1e18, 1e18)  # whose square is finite
    for _ in range(2):
        x = x / (1 + sqrt(1 + x * x))
    square = x * x
    return 4 * x * (1 - square * (1 / 3 - square * (1 / 5 - square * (1 / 7 - square * (1 / 9)))))


def atan2(y: Node, x: Node) -> Node:
    is_steep, sign = absolute(x) < absolute(y), where(y < 0, -1, 1)
    larger = where(is_steep, y, x)
    small = atan(where(is_steep, x, y) / where(equal(larger, 0), math.inf, larger))
    return where(is_steep, sign * (math.pi / 2) - small, small + where(x < 0, sign * math.pi, 0))


def nan_to_num(x: Node, nan: float = 0, posinf: float = LARGEST, neginf: float = -LARGEST) -> Node:
    finite = where(equal(x, math.inf), posinf, where(equal(x, -math.inf), neginf, x))
    return where(equal(x, x), finite, nan)


def is_true(x: Operand) -> Node:
    return 1 - equal(x, 0)


# Their Python numbers are passed to the kernel, where other rules build theirs into it.
ARITHMETIC: dict[str, Callable[..., Node]] = {
    "add": lambda a, other, alpha=1: a + alpha * other,
    "sub subtract": lambda a, other, alpha=1: a - alpha * other,
    "mul multiply": lambda a, other: a * other,
    "div divide truediv true_divide": lambda a, other: a / other,
    "radd": lambda a, b: b + a,
    "rsub": lambda a, b: b - a,
    "rmul": lambda a, b: b * a,
    "rdiv rtruediv": lambda a, b: b / a,
    "lerp": lambda start, end, weight: start + weight * (end - start),
    "addcmul": lambda x, a, b, value=1: x + value * a * b,
    "addcdiv": lambda x, a, b, value=1: x + value * a / b,
}
_FUNCTIONS: dict[str, Callable[..., Node]] = {
    **{op: partial(apply, op) for op in "exp expm1 log log1p sqrt tanh erf sin cos floor".split()},
    "sigmoid special_expit": sigmoid,
    "abs absolute": absolute,
    "detach data": partial(apply, "detach"),
    "neg negative": lambda x: -x,
    "pos": lambda x: x,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / sqrt(x),
    "square": lambda x: x * x,
    "pow": power,
    "rpow": lambda exponent, x: power(x, exponent),
    "exp2": lambda x: power(2, x),
    "log2": lambda x: log(x) * (1 / math.log(2)),
    "log10": lambda x: log(x) * (1 / math.log(10)),
    "logaddexp": logaddexp,
    "atan arctan": atan,
    "atan2 arctan2": atan2,
    "tan": lambda x: apply("sin", x) / apply("cos", x),
    "hypot": lambda a, b: sqrt(a * a + b * b),
    "nan_to_num": nan_to_num,
    "sinh": lambda x: 0.5 * (expm1(x) - expm1(-x)),
    "cosh": lambda x: 0.5 * (exp(x) + exp(-x)),
    "sign sgn": lambda x: (x > 0) - (x < 0),
    "ceil": lambda x: -floor(-x),
    "round": round_to_even,
    "remainder mod": lambda a, b: a - b * floor(a / b),
    "maximum": maximum,
    "minimum": minimum,
    "clamp clip": torch_clamp,
    "clamp_min": lambda x, min: torch_clamp(x, min=min),
    "clamp_max": lambda x, max: torch_clamp(x, max=max),
    "relu": lambda x: where(x <= 0, 0, x),
    "relu6": lambda x: hardtanh(x, 0, 6),
    "threshold _threshold": lambda x, threshold, value: where(x <= threshold, value, x),
    "leaky_relu prelu": leaky_relu,
    "elu": elu,
    "selu": lambda x: SELU_SCALE * elu(x, SELU_ALPHA),
    "celu": lambda x, alpha=1: elu(x / alpha) * alpha,
    "gelu": gelu,
    "silu": lambda x: x * sigmoid(x),
    "mish": lambda x: x * tanh(softplus(x)),
    "softplus": softplus,
    "softsign": lambda x: x / (1 + absolute(x)),
    "log_sigmoid": lambda x: minimum(x, 0) - log1p(exp(-absolute(x))),
    "tanhshrink": lambda x: x - tanh(x),
    "softshrink": lambda x, lambd=0.5: x - clamp(x, -lambd, lambd),
    "hardtanh": hardtanh,
    "hardsigmoid": hardsigmoid,
    "hardswish": lambda x: x * hardsigmoid(x),
    "where": where,
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    "lt less": lambda a, b: a < b,
    "le less_equal": lambda a, b: a <= b,
    "gt greater": lambda a, b: a > b,
    "ge greater_equal": lambda a, b: a >= b,
    "eq": equal,
    "ne not_equal": lambda a, b: 1 - equal(a, b),
    "isnan": lambda x: 1 - equal(x, x),
    "isinf": lambda x: equal(absolute(x), math.inf),
    "isfinite": lambda x: absolute(x) < math.inf,
    "and logical_and bitwise_and": lambda a, b: is_true(a) * is_true(b),
    "or logical_or bitwise_or": lambda a, b: maximum(is_true(a), is_true(b)),
    "invert logical_not bitwise_not": lambda x: equal(x, 0),
}
TAKES_NUMBERS = frozenset(by_name(ARITHMETIC))
POINTWISE = by_name(ARITHMETIC | _FUNCTIONS)
