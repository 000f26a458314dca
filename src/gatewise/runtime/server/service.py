"""Answer requests from a model, and keep the live sequences."""

import logging
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import pandas as pd

from gatewise.data import read_table
from gatewise.errors import GatewiseError
from gatewise.runtime.model import Model
from gatewise.runtime.roles import roles_of
from gatewise.runtime.server.batching import batches
from gatewise.runtime.server.protocol import Refusal, Request
from gatewise.runtime.streams import ModelStream
from gatewise.runtime.streams.track import joined
from gatewise.settings.export import ServeSettings
from gatewise.wording import listed, quoted

MOST_SERIES = 100
# A stream after a step, and its answer.
Foreseen = tuple[ModelStream, pd.DataFrame]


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
        self._sequences: OrderedDict[Hashable, _Sequence] = OrderedDict()

    def live_sequences(self, now: float) -> int:
        since = now - self.settings.idle_seconds
        return sum(each.last_used >= since for each in list(self._sequences.values()))

    def foresee(self, requests: Sequence[Request]) -> dict[int, Foreseen]:
        """Work out together the steps that allow it, by their place among the next requests.

        It changes nothing. On any error or warning, each request gets its own in its turn.
        """
        found: dict[int, Foreseen] = {}
        for places in batches(requests, self.roles):
            chosen = [requests[place] for place in places]
            rows = pd.DataFrame(joined(*(request.columns for request in chosen)))
            with _collecting_warnings() as warnings, suppress(Exception):
                stepped = ModelStream.step_copies(list(map(self._stream_of, chosen)), rows)
                found |= {} if warnings else dict(zip(places, stepped, strict=True))
        return found

    def answer(
        self, request: Request, arrived: float, foreseen: Foreseen | None = None
    ) -> tuple[pd.DataFrame, list[str]]:
        """The result table, and the warnings about this request's data.

        A sequence's idle time ends when a request arrives, however long that then waits.
        """
        if unknown := [name for name in request.outputs or () if name not in self.roles.outputs]:
            offered = listed(list(self.roles.outputs))
            raise GatewiseError(f"There is no output {listed(unknown)}. There are {offered}.")
        self._expire(arrived)
        if foreseen:
            return self._continue(request, arrived, lambda _: foreseen), []
        frame = pd.DataFrame(request.columns)
        self._check_work(frame, in_sequence=request.sequence is not None)
        with _collecting_warnings() as warnings:
            if request.sequence is not None:
                return self._continue(request, arrived, lambda s: (s, s.step(frame))), warnings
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
        self, request: Request, arrived: float, step: Callable[[ModelStream], Foreseen]
    ) -> pd.DataFrame:
        key, most = request.sequence, self.settings.max_sequences
        stream = self._stream_of(request)
        if not request.start:
            self._keep(key, stream, arrived)  # even a step that is refused is a sign of life
        elif key not in self._sequences and not request.end and len(self._sequences) >= most:
            raise Refusal(429, f"There are {most:,} live sequences, the limit.")
        stream, answer = step(stream)
        if request.end:
            self._sequences.pop(key, None)
        else:
            self._keep(key, stream, arrived)
        return answer

    def _stream_of(self, request: Request) -> ModelStream:
        if request.start:
            return self.model.stream(self.settings.max_rows)
        if request.sequence not in self._sequences:
            raise GatewiseError(
                f"The sequence {quoted(request.sequence)} has not started, has ended, or expired "
                f"after {self.settings.idle_seconds:g} idle seconds. Send its history with "
                "sequence_start."
            )
        return self._sequences[request.sequence].stream

    def _keep(self, key: Hashable, stream: ModelStream, now: float) -> None:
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
