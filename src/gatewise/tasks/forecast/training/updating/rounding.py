"""What a column's values were rounded to, and how to compare them with another file's."""

from typing import NamedTuple, Self

import numpy as np

from gatewise.arrays import Floats, Ints

MOST_DECIMALS, NOT_ROUNDED = 10, 99
# Prices such as 100 and 200 are round of themselves, and not for want of digits.
FEWEST_DIGITS = 4
# The relative errors of numbers that were held so. The first leaves this many digits as they were.
SINGLE_PRECISION, DOUBLE_PRECISION, SINGLE_DIGITS = 1e-7, 1e-12, 7
VALUES_AT_ONCE = 100_000


class Precision(NamedTuple):
    """The most decimals, and the most significant digits, of a column or of each value's."""

    decimals: Ints | int
    digits: Ints | int

    @classmethod
    def of(cls, values: Floats) -> Self:
        decimals, after_first = 0, FEWEST_DIGITS - 1
        for some in np.array_split(values, 1 + len(values) // VALUES_AT_ONCE):
            decimals = _decimals(some, decimals)
            after_first = _decimals(some / 10 ** _exponents(some), after_first)
        return cls(decimals, after_first + 1)

    def like(self, learned: Self, values: Floats) -> tuple[Floats, Floats]:
        """`values` as they were `learned`, and how far the same readings may be from that."""
        if all(np.all(own == other) for own, other in zip(self, learned, strict=True)):
            return values, np.zeros_like(values)
        own, unit = self._units(values), learned._units(values)
        rounded = np.where(own < unit, (values / unit).round() * unit, values)
        # A finer value that lies halfway may have been rounded either way.
        halfway = abs(values - rounded) + SINGLE_PRECISION * abs(values) > 0.499 * unit
        return rounded, np.select([own > unit, own < unit], [own / 2, unit * halfway])

    def noise(self, values: Floats) -> Floats:
        """How far floating-point arithmetic may have moved `values`."""
        shares = np.where(self.digits > SINGLE_DIGITS, SINGLE_PRECISION, DOUBLE_PRECISION)
        return shares * abs(values)

    def _units(self, values: Floats) -> Floats:
        last_digit = _exponents(values) + 1 - self.digits
        return 10.0 ** np.maximum(last_digit, -self.decimals)


def _decimals(values: Floats, least: int) -> int:
    for decimals in range(least, MOST_DECIMALS + 1):
        if np.allclose(values.round(decimals), values, rtol=1e-13, atol=0, equal_nan=True):
            return decimals
    return NOT_ROUNDED


def _exponents(values: Floats) -> Floats:
    return np.floor(np.log10(abs(values).clip(10.0**-NOT_ROUNDED)))
