"""Numbers, names and users' text, as C spells them."""

import math
import re
from collections.abc import Container
from itertools import chain, count
from typing import Any

import numpy as np
from numpy.typing import NDArray

NUMBERS_IN_A_LINE = {"f": 6, "i": 16}


def number(value: float) -> str:
    """The shortest literal that is the same float32."""
    with np.errstate(over="ignore"):
        single = np.float32(value)
    if math.isnan(single):
        return "NAN"
    if math.isinf(single):
        return "INFINITY" if single > 0 else "-INFINITY"
    return f"{single!s}f"


def initialiser(values: NDArray[Any], indent: str = "") -> str:
    """An array of any rank, in braces."""
    inner = indent + "    "
    if values.ndim == 1 and indent:
        return f"{{{_wrapped(values, indent + ' ')}}}"
    if values.ndim == 1:
        return f"{{\n{inner}{_wrapped(values, inner)}\n}}"
    return "{\n" + "".join(f"{inner}{initialiser(x, inner)},\n" for x in values) + indent + "}"


def _wrapped(values: NDArray[Any], indent: str) -> str:
    size = NUMBERS_IN_A_LINE[values.dtype.kind]
    words = values.astype(str).tolist()
    if values.dtype.kind == "f":
        words = [f"{word}f" if word[-1].isdigit() else number(float(word)) for word in words]
    return f",\n{indent}".join(", ".join(words[n : n + size]) for n in range(0, len(words), size))


def string(text: str) -> str:
    """A literal in UTF-8 that is also safe in a comment, and holds no trigraph."""

    def octal(found: str) -> str:
        return "".join(f"\\{byte:03o}" for byte in found.encode(errors="replace"))

    plain = "".join(c if c.isprintable() and c not in '"\\' else octal(c) for c in text)
    return '"' + re.sub(r"(?<=\*)/|/(?=\*)|\?(?=\?)", lambda found: octal(found[0]), plain) + '"'


def identifier(text: str, taken: Container[str] = ()) -> str:
    """`text` with an underscore for whatever C does not allow, and a number if it is taken."""
    stem = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")
    numbered = (f"{stem}_{n}" for n in count(2))
    return next(name for name in chain([stem], numbered) if name not in taken)
