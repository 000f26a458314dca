"""Answer requests from a model, and keep the live sequences."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import pandas as pd

from gatewise.errors import GatewiseError
from gatewise.interface.stream import joined
from gatewise.notes import collect, warnings_among
from gatewise.runtime.model import Model
from gatewise.runtime.server.protocol import Refusal, Request
from gatewise.runtime.stream import ModelStream
from gatewise.settings.export import ServeSettings
from gatewise.wording import listed, quoted

# A stream after a step, and its answer.
Stepped = tuple[ModelStream, pd.DataFrame]


@dataclass(frozen=True)
class _Sequence:
    stream: ModelStream
    last_used: float


class Service:
    """One thread answers every request, in the order that they arrived, so nothing is locked."""

    def __init__(self, model: Model, settings: ServeSettings) -> None:
        self.model, self.settings, self.schema = model, settings, model.pipeline.schema()
        self._by_step = replace(model, pipeline=model.pipeline.long_form())
        # The longest idle comes first.
        self._sequences: OrderedDict[Hashable, _Sequence] = OrderedDict()

    def live_sequences(self, now: float) -> int:
        since = now - self.settings.idle_seconds
        return sum(each.last_used >= since for each in list(self._sequences.values()))

    def precompute_batch(self, requests: Sequence[Request]) -> dict[int, Stepped]:
        """Work out together the steps that allow it, by their place among the next requests.

        It changes nothing. On any error or warning, each request gets its own in its turn.
        """
        found: dict[int, Stepped] = {}
        for places in self._batches(requests):
            chosen = [requests[place] for place in places]
            rows = pd.DataFrame(joined(*(request.columns for request in chosen)))
            with collect(pass_on=False) as said, suppress(Exception):
                stepped = ModelStream.step_copies(list(map(self._stream_of, chosen)), rows)
                found |= {} if warnings_among(said) else dict(zip(places, stepped, strict=True))
        return found

    def answer(
        self, request: Request, arrived: float, precomputed: Stepped | None = None
    ) -> tuple[pd.DataFrame, list[str]]:
        """The result table, and the warnings about this request's data.

        A sequence's idle time ends when a request arrives, however long that then waits.
        """
        if unknown := [name for name in request.outputs or () if name not in self.schema.outputs]:
            offered = listed(list(self.schema.outputs))
            raise GatewiseError(f"There is no output {listed(unknown)}. There are {offered}.")
        self._expire(arrived)
        if precomputed:
            return self._continue(request, arrived, lambda _: precomputed), []
        frame = pd.DataFrame(request.columns)
        streamed = request.sequence is not None
        # What is said belongs to the client, and would flood the server's own log.
        with collect(pass_on=False) as said:
            if why := self.model.pipeline.too_much_work(frame, self.settings.max_rows, streamed):
                raise Refusal(413, why)
            if streamed:
                table = self._continue(request, arrived, lambda s: (s, s.step(frame)))
            else:
                # A model of wide tables also takes those, with a tensor for each of their columns.
                by_step = all(name in frame for name in self.schema.numbers)
                table = (self._by_step if by_step else self.model).predict(frame)
        return table, warnings_among(said)

    def _batches(self, requests: Sequence[Request]) -> list[list[int]]:
        """Groups of places in `requests`. Only the first request of a sequence can be in one."""
        groups = defaultdict(list)
        seen: set[int | str | None] = {None}
        for place, request in enumerate(requests if self.model.pipeline.streamer else ()):
            if request.sequence not in seen:
                groups[self.model.streamer.batch_key(request.columns)].append(place)
            seen.add(request.sequence)
        return [places for key, places in groups.items() if key is not None and len(places) > 1]

    def _continue(
        self, request: Request, arrived: float, step: Callable[[ModelStream], Stepped]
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
