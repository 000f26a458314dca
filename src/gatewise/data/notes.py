"""The record of whatever was dropped, filled or merged."""

import logging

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
