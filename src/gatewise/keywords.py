"""Messages are written with flags. A caller in Python reads them with keywords instead."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

SWITCHES = frozenset(
    """accept-changes allow-negative bidirectional captions checkpoint header include-seen
    independent log per-step resume stateful subtotals tensorrt tune-vectors wide""".split()
)
# After a flag, these are its value. Any other word of plain letters continues the sentence.
CHOICES = frozenset(
    """auto buddhist circular comma count cpu cuda excel gap gregorian h lstm mean min ms mse none
    period point poisson recursive s sum word zero""".split()
)
ALWAYS_WITH_A_NAME = ("exclude", "keep-float32", "trust")

# A user's text, and a command to type, stay as they are.
_KEPT = r'"[^"\n]*"|`gatewise [^`\n]*`|^ *(?:gatewise|trtexec) .* --.*'
_VALUE = r"""'[^'\n]*'|"[^"\n]*"|(?!--)[^\s()]*[^\s().,:;]"""
_FLAG = rf"(?<![\w/\\-])--(?P<name>[a-z][a-z0-9-]*)(?: (?P<value>{_VALUE}))?(?P<more>(?= --))?"
_PIECE = re.compile(f"{_KEPT}|{_FLAG}", re.MULTILINE)
_AS_IT_IS = re.compile(r"""["'].*|-?(0|[1-9]\d*)(\.\d+)?(e-?\d+)?|FILE|DATA|COL|N""")

# For the whole process, as a server answers from several threads.
_with_flags = False


@contextmanager
def speaking_in_flags(with_flags: bool = True) -> Iterator[None]:
    """Within the block, messages stay as they are written, for the command line."""
    global _with_flags
    before, _with_flags = _with_flags, with_flags
    try:
        yield
    finally:
        _with_flags = before


def phrased(message: str) -> str:
    """`Pass --absent zero.` becomes `Pass absent="zero".`, unless the command line is speaking."""
    return message if _with_flags else _PIECE.sub(_as_keyword, message)


def _as_keyword(piece: re.Match[str]) -> str:
    name, value = piece["name"], piece["value"]
    if name is None:
        return piece[0]
    plain, rest = name.removeprefix("no-"), piece.string[piece.end() :]
    keyword, comma = plain.replace("-", "_"), "" if piece["more"] is None else ","
    if piece.start() == 0 and not value and rest.startswith(":"):  # what the message is about
        return keyword
    # A sentence ends in a full stop, so a line that ends without one is something to type.
    if plain not in SWITCHES and value and (rest[:1] in ("", "\n") or _is_value(name, value)):
        literal = value if _AS_IT_IS.fullmatch(value) else f'"{value}"'
        return f"{keyword}={literal}{comma}"
    truth = str(name == plain) if plain in SWITCHES else ""
    return f"{keyword}={truth} {value}" if value else f"{keyword}={truth}{comma}"


def _is_value(name: str, word: str) -> bool:
    is_prose = re.fullmatch("[a-z]+('s)?", word) and word not in CHOICES
    return name in ALWAYS_WITH_A_NAME or not is_prose
