"""Complex arithmetic, rewritten on real and imaginary parts. Names are torch's."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor

from gatewise.scan.composite import root
from gatewise.scan.layout import MOVES
from gatewise.scan.state import NESTS, flatten, map_state
from gatewise.scan.values import Unsupported, by_name

TRANSFORMS = {f"fft_{name}": getattr(torch.fft, name) for name in ("fft", "ifft", "rfft", "irfft")}
LONGEST_TRANSFORM = 256  # as a product it costs n², where the loop's costs n log n


@dataclass(frozen=True)
class Pair:
    """Each part is a real tensor or a number. A part that is the number 0 costs nothing."""

    re: Any
    im: Any = 0

    def __add__(self, other: Any) -> Pair:
        other = pair(other)
        return Pair(_sum(self.re, other.re), _sum(self.im, other.im))

    def __neg__(self) -> Pair:
        return Pair(-self.re, -self.im)

    def __sub__(self, other: Any) -> Pair:
        return self + -pair(other)

    def __mul__(self, other: Any) -> Pair:
        if isinstance(other, int) and other == 1:
            return self
        return multilinear(lambda a, b: a * b, self, other)

    def __truediv__(self, other: Any) -> Pair:
        other = pair(other)
        if _is_zero(other.im):
            return self * (1 / other.re)
        return self * conjugate(other) / (other.re * other.re + other.im * other.im)

    def filled(self) -> Pair:
        """With a tensor for each part."""
        like = self.re if isinstance(self.re, Tensor) else self.im
        if not isinstance(like, Tensor):
            return self
        parts = (self.re, self.im)
        return Pair(*(p if isinstance(p, Tensor) else torch.full_like(like, p) for p in parts))


def pair(value: Any) -> Pair:
    return value if isinstance(value, Pair) else Pair(value)


def _is_zero(part: Any) -> bool:
    return not isinstance(part, Tensor) and part == 0


def _sum(a: Any, b: Any) -> Any:
    return b if _is_zero(a) else a if _is_zero(b) else a + b


def multilinear(function: Callable[..., Any], *factors: Any) -> Pair:
    """A function that is linear in each factor: a term for each choice of their parts."""
    totals: list[Any] = [0, 0]
    for choice in itertools.product(*(enumerate((f.re, f.im)) for f in map(pair, factors))):
        powers, parts = zip(*choice, strict=True)
        if not any(map(_is_zero, parts)):
            is_negative, is_imaginary = divmod(sum(powers) % 4, 2)
            term = function(*parts)
            totals[is_imaginary] = _sum(totals[is_imaginary], -term if is_negative else term)
    return Pair(*totals)


def partwise(function: Callable[..., Any], z: Any, *args: Any, **options: Any) -> Any:
    """An op that treats the two parts alike. `z` and the result may each be several tensors."""
    if any(isinstance(each, torch.dtype) for each in (*args, *options.values())):
        raise Unsupported("on complex numbers it compiles only without a change of type")
    given = map_state(lambda each: pair(each).filled(), z)
    args = tuple(each.filled().re if isinstance(each, Pair) else each for each in args)  # view_as
    re = function(map_state(lambda each: each.re, given), *args, **options)
    im = function(map_state(lambda each: each.im, given), *args, **options)
    return tuple(map(Pair, re, im)) if isinstance(re, NESTS) else Pair(re, im)


def conjugate(z: Pair) -> Pair:
    return Pair(z.re, -z.im)


def magnitude(z: Pair) -> Tensor:
    return root(z.re * z.re + z.im * z.im)


def angle(z: Pair) -> Tensor:
    z = z.filled()
    return torch.atan2(z.im, z.re)


def polar(abs: Tensor, angle: Tensor) -> Pair:
    return Pair(abs * angle.cos(), abs * angle.sin())


def exp(z: Pair) -> Pair:
    z = z.filled()
    return polar(z.re.exp(), z.im)


def expm1(z: Pair) -> Pair:
    """Subtracting 1 would lose the digits near 0."""
    z = z.filled()
    return Pair(z.re.expm1() * z.im.cos() - 2 * (z.im * 0.5).sin().square(), exp(z).im)


def tanh(z: Pair) -> Pair:
    z = z.filled()
    slope, cos, sin = z.re.tanh(), z.im.cos(), z.im.sin()
    return Pair(slope * cos, sin) / Pair(cos, slope * sin)


def sign(z: Pair) -> Pair:
    size = magnitude(z)
    return z * torch.where(size == 0, 0.0, 1 / torch.where(size == 0, 1.0, size))


def power(z: Pair, exponent: Any) -> Pair:
    if not isinstance(exponent, int | float) or exponent not in range(1, 9):
        raise Unsupported("only small whole powers of a complex number compile")
    return reduce(Pair.__mul__, [z] * int(exponent))


def where(condition: Tensor, a: Any, b: Any) -> Pair:
    a, b = pair(a), pair(b)
    return Pair(*(torch.where(condition, x, y) for x, y in ((a.re, b.re), (a.im, b.im))))


def linear(x: Any, weight: Any, bias: Any = None) -> Pair:
    return multilinear(torch.nn.functional.linear, x, weight) + (0 if bias is None else bias)


def einsum(equation: str, *operands: Any) -> Pair:
    return multilinear(partial(torch.einsum, equation), *flatten(operands))


def view_as_real(z: Pair) -> Tensor:
    z = z.filled()
    return torch.stack([z.re, z.im], dim=-1)


def fourier(transform: Any, z: Any, n: int | None = None, dim: int = -1, norm: Any = None) -> Any:
    """A product with the transforms of the unit vectors."""
    z = pair(z)
    size, device = z.filled().re.shape[dim], z.filled().re.device
    if size > LONGEST_TRANSFORM:
        raise Unsupported(f"it compiles for at most {LONGEST_TRANSFORM} points")
    total = Pair(0)
    for part, unit in ((z.re, 1), (z.im, 1j)):
        if not _is_zero(part):
            basis = transform(unit * torch.eye(size, device=device), n, -1, norm)
            basis = Pair(basis.real, basis.imag) if basis.is_complex() else basis
            total += multilinear(torch.matmul, part.movedim(dim, -1), basis)
    return partwise(torch.movedim, total, -1, dim)


def _product(a: Any, b: Any) -> Pair:
    return pair(a) * b


_RULES: dict[str, Callable[..., Any]] = {
    "add radd": lambda a, other, alpha=1: pair(a) + pair(other) * alpha,
    "sub subtract": lambda a, other, alpha=1: pair(a) - pair(other) * alpha,
    "rsub": lambda a, b: pair(b) - a,
    "mul multiply rmul": _product,
    "div divide truediv true_divide": lambda a, other: pair(a) / other,
    "rdiv rtruediv": lambda a, b: pair(b) / a,
    "reciprocal": lambda z: Pair(1) / z,
    "addcmul": lambda z, a, b, value=1: _product(a, b) * value + z,
    "lerp": lambda start, end, weight: (pair(end) - start) * weight + start,
    "square": lambda z: z * z,
    "pow": power,
    "matmul mm bmm mv dot linalg_matmul": partial(multilinear, torch.matmul),
    "addmm baddbmm": lambda z, a, b: multilinear(torch.matmul, a, b) + z,
    "outer": partial(multilinear, torch.outer),
    "tensordot": lambda a, b, dims=2: multilinear(partial(torch.tensordot, dims=dims), a, b),
    "linalg_vecdot": lambda a, b, dim=-1: partwise(torch.sum, conjugate(pair(a)) * b, dim),
    **{name: partial(fourier, transform) for name, transform in TRANSFORMS.items()},
    "complex": lambda real, imag: Pair(real, imag),
    "view_as_complex": lambda x: Pair(*x.unbind(-1)),
    "real": lambda z: z.filled().re,
    "imag": lambda z: z.filled().im,
    "conj conj_physical": conjugate,
    "mH adjoint": lambda z: partwise(lambda part: part.mT, conjugate(z)),
    "abs absolute": magnitude,
    "norm": lambda z, *args, **options: magnitude(z).norm(*args, **options),
    "linalg_vector_norm": lambda z, *a, **k: torch.linalg.vector_norm(magnitude(z), *a, **k),
    "normalize": lambda z, p=2, dim=1, eps=1e-12: z / magnitude(z).norm(p, dim, True).clamp(eps),
    "sgn": sign,
    "log": lambda z: Pair(magnitude(z).log(), angle(z)),
    "sqrt": lambda z: polar(magnitude(z).sqrt(), angle(z) / 2),
    "sigmoid": lambda z: tanh(z * 0.5) * 0.5 + 0.5,
    "masked_fill": lambda z, mask, value: where(mask, value, z),
    "to type type_as cfloat cpu resolve_conj": lambda z, *_, **__: pair(z),
    **{rule.__name__: rule for rule in (angle, polar, exp, expm1, tanh, where, linear, einsum)},
    "view_as_real": view_as_real,
}
COMPLEX = by_name(_RULES)
PARTWISE = MOVES | {"sum", "mean", "cumsum", "neg", "negative", "clone", "contiguous", "detach"}
