"""The wording that messages share."""

from collections.abc import Sequence
from typing import SupportsInt


def counted(count: SupportsInt, noun: str) -> str:
    """`counted(1200, "row")` is "1,200 rows"."""
    return f"{int(count):,} {noun}{'' if int(count) == 1 or noun.endswith('s') else 's'}"


def quoted(value: object) -> str:
    """A user's value, fit for a message: short, on one line, with no terminal controls."""
    text = str(value)
    shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text[:60])
    return f'"{shown}{"..." if len(text) > 60 else ""}"'


def listed(values: Sequence[object], most: int = 30) -> str:
    more = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(quoted(value) for value in values[:most]) + more
