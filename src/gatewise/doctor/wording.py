"""Numbers as people read them."""

import math
import re

from gatewise.wording import quoted


def number(value: float | None) -> str:
    """Three significant digits, with no exponent in the everyday range."""
    if value is None:
        return "n/a"
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "infinite"
    return f"{value:,.0f}" if 999.5 <= abs(value) < 1e7 else f"{value:.3g}"


def share(value: float | None) -> str:
    return "n/a" if value is None or not math.isfinite(value) else f"{value:.0%}"


def plain_name(layer: str) -> str:
    """A task's layer for readers who never see its modules: "encoder 1, network 2"."""
    found = re.fullmatch(r"(?:members\.(\d+)\.)?(?:(.*)\.)?layers\.(\d+)(_reverse)?", layer)
    if not found:
        return layer
    member, role, depth, reverse = found.groups()
    if stack := re.fullmatch(r"layers\.(\d+)", role or ""):
        depth = stack[1]
    role = next((each for each in ("encoder", "decoder") if each in (role or "")), "layer")
    network = f", network {int(member) + 1}" if member and member != "0" else ""
    return f"{role} {int(depth) + 1}{', reverse' if reverse else ''}{network}"


def column(name: str) -> str:
    """A column's name in a sentence. One that is known by its number needs no quotes."""
    numbered = re.fullmatch(r"column \d+( of inputs.*)?", name) and name.isprintable()
    return name if numbered else quoted(name)


def continued(opening: str, sentence: str) -> str:
    """The sentence as a clause after `opening`."""
    return f"{opening} {sentence[0].lower()}{sentence[1:]}"


def capitalised(text: str) -> str:
    return text[0].upper() + text[1:]
