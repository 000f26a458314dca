"""Answer requests from a model, and keep the live sequences."""

import logging
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import pandas as pd

from gatewise.data import read_table
from gatewise.data.notes import listed, quoted
from gatewise.errors import GatewiseError
from gatewise.runtime.model import Model
from gatewise.runtime.roles import roles_of
from gatewise.runtime.server.protocol import Refusal, Request
from gatewise.runtime.streams import ModelStream
from gatewise.settings.export import ServeSettings

MOST_SERIES = 100


@dataclass(frozen=True)
class _Sequence:
    stream: ModelStream
    last_used: float


class Service:
    """One thread answers every request, in the order that they arrived, so nothing is locked."""

    def __init__(self, model: Model, settings: ServeSettings) -> None:
        self.model, self.settings, self.roles = model, settings, roles_of(model.pipeline)
        self._by_step = replace(model, pipeline=self.roles.pipeline)
        # The longest idle comes first.
        self._sequences: OrderedDict[int | str, _Sequence] = OrderedDict()

    def live_sequences(self, now: float) -> int:
        since = now - self.settings.idle_seconds
        return sum(each.last_used >= since for each in list(self._sequences.values()))

    def answer(self, request: Request, arrived: float) -> tuple[pd.DataFrame, list[str]]:
        """The result table, and the warnings about this request's data.

        A sequence's idle time ends when a request arrives, however long that then waits.
        """
        if unknown := [name for name in request.outputs or () if name not in self.roles.outputs]:
            offered = listed(list(self.roles.outputs))
            raise GatewiseError(f"There is no output {listed(unknown)}. There are {offered}.")
        self._expire(arrived)
        frame = pd.DataFrame(request.columns)
        self._check_work(frame, in_sequence=request.sequence is not None)
        with _collecting_warnings() as warnings:
            if request.sequence is not None:
                return self._continue(request.sequence, request, frame, arrived), warnings
            # A model of wide tables also takes those, with a tensor for each of their columns.
            by_step = all(name in frame for name in self.roles.numbers)
            return (self._by_step if by_step else self.model).predict(frame), warnings

    def _check_work(self, frame: pd.DataFrame, in_sequence: bool) -> None:
        """Where few rows can hold much work, one request must not keep all the others waiting."""
        if self.model.task == "generate":
            size = sum(len(str(text)) for _, column in frame.items() for text in column)
            if size > (most := self.settings.max_rows):
                raise Refusal(
                    413, f"A request may have {most:,} characters, and this has {size:,}."
                )
        if self.model.task == "forecast" and in_sequence and len(frame) > MOST_SERIES:
            table = read_table(frame)
            if len(table.groups(self.roles.id)[1]) > MOST_SERIES:
                raise Refusal(413, f"A step may have {MOST_SERIES} series. Use more sequences.")

    def _continue(
        self, key: int | str, request: Request, frame: pd.DataFrame, arrived: float
    ) -> pd.DataFrame:
        limits = self.settings
        if request.start:
            is_new = key not in self._sequences and not request.end
            if is_new and len(self._sequences) >= limits.max_sequences:
                raise Refusal(429, f"There are {limits.max_sequences:,} live sequences, the limit.")
            stream = self.model.stream(limits.max_rows)
        elif key in self._sequences:
            stream = self._sequences[key].stream
            self._keep(key, stream, arrived)
        else:
            raise GatewiseError(
                f"The sequence {quoted(key)} has not started, has ended, or expired after "
                f"{limits.idle_seconds:g} idle seconds. Send its history with sequence_start."
            )
        answer = stream.step(frame)
        if request.end:
            self._sequences.pop(key, None)
        else:
            self._keep(key, stream, arrived)
        return answer

    def _keep(self, key: int | str, stream: ModelStream, now: float) -> None:
        self._sequences[key] = _Sequence(stream, now)
        self._sequences.move_to_end(key)

    def _expire(self, now: float) -> None:
        since = now - self.settings.idle_seconds
        while self._sequences and next(iter(self._sequences.values())).last_used < since:
            self._sequences.popitem(last=False)


@contextmanager
def _collecting_warnings() -> Iterator[list[str]]:
    """What this thread logs belongs to the client, and would flood the server's own log."""
    log, thread = logging.getLogger("gatewise"), threading.get_ident()
    warnings: list[str] = []

    def keep(record: logging.LogRecord) -> bool:
        if record.thread == thread and record.levelno >= logging.WARNING:
            warnings.append(record.getMessage())
        return record.thread != thread

    log.addFilter(keep)
    try:
        yield warnings
    finally:
        log.removeFilter(keep)
