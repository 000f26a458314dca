"""Each elementwise op as vector code. LLVM has no vector exp or tanh, so they are built here."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from gatewise.backends.cpu.code import Value

# Adding this to a float rounds it to a whole number, which is then in the low bits of the sum.
ROUNDER = 1.5 * 2**23
EXPONENT_BIAS, MANTISSA_BITS = 127, 23
LN2 = math.log(2)
# 1 / (2 pi) as a sum of three floats, which keeps an angle exact up to 1e14.
TURNS_IN_A_RADIAN = (0.15915493667125702, 6.4206382432985265e-09, 7.342738699078887e-17)
# tanh(x) / x as a quotient of polynomials in x squared, fitted for the least relative error (7e-9)
# up to this reach. Beyond it, tanh is within float32's rounding of 1.
TANH_REACH = 8.0
TANH_ABOVE = (1.52925388e-08, 2.19391786e-05, 0.00357431662, 0.134467974, 1.0)
TANH_BELOW = (8.54772566e-07, 0.000341572391, 0.0261748154, 0.467801273, 1.0)


def _fit(function: Callable[..., object], degree: int, *domain: float) -> list[float]:
    """The coefficients of a polynomial that is close to the best on `domain`, highest first."""
    fitted = Chebyshev.interpolate(function, degree, domain=domain)  # type: ignore[arg-type]
    return list(fitted.convert(kind=Polynomial).coef[::-1])


EXP2M1_OVER_X = _fit(lambda x: np.expm1(x * LN2) / x, 5, -0.5, 0.5)
# These three are polynomials in x squared.
ATANH_OVER_X = _fit(lambda s: np.arctanh(np.sqrt(s)) / np.sqrt(s), 3, 0, 0.03)
SINE_OF_TURNS_OVER_X = _fit(lambda s: np.sin(2 * np.pi * np.sqrt(s)) / np.sqrt(s), 5, 0, 1 / 16)
ERF_OVER_X = _fit(lambda s: np.vectorize(math.erf)(np.sqrt(s)) / np.sqrt(s), 6, 0, 1)
LOG_ERFC = _fit(lambda x: np.log(np.vectorize(math.erfc)(x + 2.5)), 9, -1.5, 1.5)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.like(coefficients[0])
    for coefficient in coefficients[1:]:
        total = total.fma(x, coefficient)
    return total


def _split(x: Value, sign: int, lowest: int = -126, highest: int = 126) -> tuple[Value, Value]:
    """(s, r) with exp(sign * x) = s * 2**r, where s is a power of two and r is within 1/2."""
    factor = sign / LN2
    low, high = sorted((lowest / factor, highest / factor))
    x = x.at_least(low).at_most(high)
    rounded = x.fma(factor, ROUNDER + EXPONENT_BIAS)
    rest = x.fma(factor, ROUNDER + EXPONENT_BIAS - rounded)
    return (rounded.reinterpreted() << MANTISSA_BITS).reinterpreted(), rest


def exp(x: Value) -> Value:
    scale, rest = _split(x, 1, lowest=-127, highest=128)  # the bits of zero and of infinity
    return scale * rest.fma(_polynomial(rest, EXP2M1_OVER_X), 1)


def expm1(x: Value) -> Value:
    scale, rest = _split(x, 1)
    return scale.fma(rest * _polynomial(rest, EXP2M1_OVER_X), scale - 1).unless(x > 80, exp(x))


def sigmoid(x: Value) -> Value:
    """2**r is (even + r odd) / (even - r odd), after Padé, and shares the sigmoid's division."""
    scale, rest = _split(x, -1)
    odd = rest.fma(rest, 60 / LN2**2)
    even = odd.fma(12 / LN2, -600 / LN2**3)
    below = (-rest).fma(odd, even)
    return below / scale.fma(rest.fma(odd, even), below)


def tanh(x: Value) -> Value:
    square = (x * x).at_most(TANH_REACH**2)
    quotient = x * _polynomial(square, TANH_ABOVE) / _polynomial(square, TANH_BELOW)
    return quotient.at_least(-1).at_most(1)


def log(x: Value) -> Value:
    """With x = m * 2**n and m near 1, log x = n log 2 + 2 atanh((m - 1) / (m + 1))."""
    bits = x.reinterpreted()
    n = (bits - x.like(math.sqrt(0.5)).reinterpreted()) >> MANTISSA_BITS
    m = (bits - (n << MANTISSA_BITS)).reinterpreted()
    ratio = (m - 1) / (m + 1)
    y = n.to_float().fma(LN2, 2 * ratio * _polynomial(ratio * ratio, ATANH_OVER_X))
    return x.unless(x < math.inf, y).unless(x.equals(0), -math.inf).unless(x < 0, math.nan)


def log1p(x: Value) -> Value:
    """The quotient undoes the rounding of 1 + x."""
    total = x + 1
    return (log(total) * (x / (total - 1))).unless(total.equals(1), x).unless(x.equals(math.inf), x)


def erf(x: Value) -> Value:
    size = x.intrinsic("fabs").at_most(4)
    far = (1 - exp(_polynomial(size - 2.5, LOG_ERFC))).intrinsic("copysign", x)
    return far.unless(size < 1, x * _polynomial(x * x, ERF_OVER_X))


def _turns(x: Value) -> Value:
    """The angle in turns, from -1/2 to 1/2. Whole turns leave each product before it is rounded."""

    def fraction(turns: Value) -> Value:
        return turns - turns.intrinsic("rint")

    *large, small = TURNS_IN_A_RADIAN
    first, second = (fraction(x.fma(part, -(x * part).intrinsic("rint"))) for part in large)
    return fraction(first + x.fma(small, second))


def _sine_of_turns(turns: Value) -> Value:
    return turns * _polynomial(turns * turns, SINE_OF_TURNS_OVER_X)


def sin(x: Value) -> Value:
    turns = _turns(x)
    return _sine_of_turns(
        turns.unless(turns > 0.25, 0.5 - turns).unless(turns < -0.25, -0.5 - turns)
    )


def cos(x: Value) -> Value:
    return _sine_of_turns(0.25 - _turns(x).intrinsic("fabs"))


def maximum(a: Value, b: Value) -> Value:
    """NaN if either is."""
    return (a + b).unless(a >= b, a).unless(a < b, b)


def _truth(like: Value, test: Value) -> Value:
    return like.like(0).unless(test, 1)


OPS: dict[str, Callable[..., Value]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "lt": lambda a, b: _truth(a, a < b),
    "le": lambda a, b: _truth(a, a <= b),
    "eq": lambda a, b: _truth(a, a.equals(b)),
    "where": lambda test, a, b: a.unless(test.equals(0), b),
    "abs": lambda a: a.intrinsic("fabs"),
    "floor": lambda a: a.intrinsic("floor"),
    "sqrt": lambda a: a.intrinsic("sqrt"),
    **{op.__name__: op for op in (maximum, exp, expm1, log, log1p, sigmoid, tanh, erf, sin, cos)},
}
