"""The record of whatever was dropped, filled or merged, and the wording that messages share."""

import logging
from collections.abc import Sequence
from typing import SupportsInt

logger = logging.getLogger("gatewise")


class Notes:
    """Sentences about how data was read. Each is kept, and logged, once."""

    def __init__(self, level: int = logging.INFO) -> None:
        self.level = level
        self.lines: list[str] = []

    def add(self, line: str) -> None:
        if line not in self.lines:
            self.lines.append(line)
            logger.log(self.level, line)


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
