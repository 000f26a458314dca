"""What a call tells its user beside its result: what was read, chosen, filled or dropped.

Code at any depth calls `note` or `warn`. A public call gathers those with `collect` and puts them
on its result, and only the outermost call logs them. Threads do not see each other's notes.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from gatewise.keywords import phrased

log = logging.getLogger("gatewise")


class Note(NamedTuple):
    """A sentence for the user. A warning is about something that they may need to put right."""

    text: str
    is_warning: bool = False


class Notes(list[Note]):
    @property
    def lines(self) -> list[str]:
        return [each.text for each in self]

    @property
    def warnings(self) -> list[str]:
        return [each.text for each in self if each.is_warning]

    @property
    def others(self) -> list[str]:
        """The lines that are not warnings."""
        return [each.text for each in self if not each.is_warning]


class _Collector(NamedTuple):
    notes: Notes
    pass_on: bool


_collectors: ContextVar[tuple[_Collector, ...]] = ContextVar("collectors", default=())


def note(text: str) -> None:
    emit(Note(text))


def warn(text: str) -> None:
    emit(Note(text, is_warning=True))


def emit(new: Note) -> None:
    """Hand a note to each open collector, innermost first, and then to the log."""
    new = new._replace(text=phrased(new.text))
    for collector in reversed(_collectors.get()):
        if new in collector.notes:
            return
        collector.notes.append(new)
        if not collector.pass_on:
            return
    log.log(logging.WARNING if new.is_warning else logging.INFO, new.text)


@contextmanager
def collect(*, pass_on: bool = True) -> Iterator[Notes]:
    """Gather the notes made inside the block, each once.

    Args:
        pass_on: Whether the caller's collector, or else the log, gets them too.
    """
    collector = _Collector(Notes(), pass_on)
    token = _collectors.set((*_collectors.get(), collector))
    try:
        yield collector.notes
    finally:
        _collectors.reset(token)
