"""Answer requests from a model, and keep the live sequences."""

from collections import OrderedDict
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

from gatewise.errors import GatewiseError
from gatewise.interface.stream import Columns
from gatewise.notes import collect
from gatewise.runtime.model import Model
from gatewise.runtime.server.protocol import Refusal, Request, SequenceId
from gatewise.runtime.server.saving import StateFolder
from gatewise.runtime.stream import ModelStream
from gatewise.settings.export import ServeSettings
from gatewise.wording import listed, quoted


class _Sequence(NamedTuple):
    """`steps` counts the requests that it has taken, its start among them."""

    stream: ModelStream
    steps: int
    last_used: float


class Service:
    """It answers one request at a time, in the order that they arrived, so nothing is locked."""

    def __init__(self, model: Model, settings: ServeSettings, now: float) -> None:
        self.model, self.settings, self.schema = model, settings, model.pipeline.schema()
        self.outputs = self.schema.outputs
        self._by_step = replace(model, pipeline=model.pipeline.long_form())
        # The longest idle comes first.
        self._sequences: OrderedDict[SequenceId, _Sequence] = OrderedDict()
        self._folder = StateFolder(settings.state_folder) if settings.state_folder else None
        try:
            for key, steps, state in self._folder.sequences() if self._folder else ():
                self._sequences[key] = _Sequence(self._restored(state), steps, now)
        except GatewiseError:
            self.close()
            raise

    def close(self) -> None:
        if self._folder:
            self._folder.close()

    def live_sequences(self, now: float) -> int:
        return sum(self._is_live(each, now) for each in list(self._sequences.values()))

    def find(self, keys: list[SequenceId], now: float) -> tuple[SequenceId, int]:
        """The first of `keys` that names a live sequence, and how many requests it has taken."""
        for key in keys:
            if (sequence := self._sequences.get(key)) and self._is_live(sequence, now):
                return key, sequence.steps
        raise Refusal(404, self._absence_of(keys[0]))

    def answer(self, request: Request, arrived: float) -> tuple[Columns, dict[str, Any]]:
        """The result, and the response's parameters.

        A sequence's idle time ends when a request arrives, however long that then waits.
        """
        if unknown := [name for name in request.outputs or () if name not in self.outputs]:
            offered = listed(list(self.outputs))
            raise GatewiseError(f"There is no output {listed(unknown)}. There are {offered}.")
        self._expire(arrived)
        parameters: dict[str, Any] = {}
        # What is said belongs to the client, and would flood the server's own log.
        with collect(pass_on=False) as said:
            if request.sequence is not None:
                result, steps = self._continue(request.sequence, request, arrived)
                parameters["sequence_steps"] = steps
            else:
                # A model of wide tables also takes those, with a tensor for each of their columns.
                by_step = all(name in request.columns for name in self.schema.numbers)
                model = self._by_step if by_step else self.model
                result = model.predict(self._frame(request), subtotals=False)
        if warnings := said.warnings:
            parameters["warnings"] = warnings
        return result, parameters

    def _frame(self, request: Request) -> pd.DataFrame:
        frame, streamed = pd.DataFrame(request.columns), request.sequence is not None
        if why := self.model.pipeline.too_much_work(frame, self.settings.max_rows, streamed):
            raise Refusal(413, why)
        return frame

    def _continue(self, key: SequenceId, request: Request, arrived: float) -> tuple[Columns, int]:
        before = self._sequence_for(key, request, arrived)
        # A copy takes the step, so that nothing has changed if it cannot be saved.
        after = _Sequence(copy(before.stream), before.steps + 1, arrived)
        result = after.stream.step_plain(request.columns)
        if result is None:
            result = after.stream.step(self._frame(request))
        if request.end:
            self._forget(key)
        else:
            if self._folder:
                self._folder.save(key, after.steps, after.stream.state)
            self._keep(key, after)
        return result, after.steps

    def _sequence_for(self, key: SequenceId, request: Request, arrived: float) -> _Sequence:
        most = self.settings.max_sequences
        if request.start:
            if key not in self._sequences and not request.end and len(self._sequences) >= most:
                raise Refusal(429, f"There are {most:,} live sequences, the limit.")
            return _Sequence(self.model.stream(self.settings.max_rows), 0, arrived)
        if key not in self._sequences:
            raise GatewiseError(self._absence_of(key))
        # Even a step that is refused is a sign of life.
        self._keep(key, self._sequences[key]._replace(last_used=arrived))
        return self._sequences[key]

    def _absence_of(self, key: SequenceId) -> str:
        return (
            f"The sequence {quoted(key)} has not started, has ended, or expired after "
            f"{self.settings.idle_seconds:g} idle seconds. Send its history with sequence_start."
        )

    def _restored(self, state: dict[str, Any]) -> ModelStream:
        stream = self.model.stream(self.settings.max_rows)
        try:
            stream.state = state
        except GatewiseError:
            raise GatewiseError(
                f"{self.settings.state_folder} holds the sequences of another model. Serve that "
                "one, or choose another --state-folder."
            ) from None
        return stream

    def _keep(self, key: SequenceId, sequence: _Sequence) -> None:
        self._sequences[key] = sequence
        self._sequences.move_to_end(key)

    def _forget(self, key: SequenceId) -> None:
        if self._folder:
            self._folder.remove(key)
        self._sequences.pop(key, None)

    def _is_live(self, sequence: _Sequence, now: float) -> bool:
        return sequence.last_used >= now - self.settings.idle_seconds

    def _expire(self, now: float) -> None:
        while self._sequences:
            key, oldest = next(iter(self._sequences.items()))
            if self._is_live(oldest, now):
                return
            # On a full disk, another client's expiry must not fail this request.
            with suppress(Refusal):
                self._forget(key)
            self._sequences.pop(key, None)
