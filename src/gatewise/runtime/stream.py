"""The stream of a whole model: raw values in, the result table out."""

from collections.abc import Sequence
from copy import copy, deepcopy
from typing import Any

import numpy as np
import pandas as pd

from gatewise.data import cell_text
from gatewise.errors import GatewiseError
from gatewise.interface.pipeline import with_notes
from gatewise.interface.stream import Key, Sequences, SequenceState, Streamer

LONGEST = 1_000_000
# A column that tells the rows of several streams apart.
OWNER = "(stream)"


class ModelStream:
    """Each answer is what `predict` gives on all the rows so far. Made by `model.stream()`.

    Each id in the observations is a sequence of its own. One thread at a time may use a stream.
    """

    def __init__(self, streamer: Streamer[Any], identity: str, longest: int) -> None:
        self._streamer, self._identity, self._longest = streamer, identity, longest
        self._sequences: dict[Key, SequenceState] = {}

    def step(self, observation: Any, future: Any = None) -> pd.DataFrame:
        """The answer after one more observation, or several.

        NaN is a gap, as in a file. An observation that is refused leaves the stream as it was.

        Args:
            observation: A dict or a Series for one row, or a table. A model that reads only
                numbers also takes them as an array, (channels,) or (steps, channels). A generator
                takes the next piece of text.
            future: A forecaster's known columns for the steps ahead, with their times.
        """
        return with_notes(lambda: self._step(observation, future))

    def _step(self, observation: Any, future: Any) -> pd.DataFrame:
        streamer = self._streamer
        if future is not None and not streamer.schema.known:
            raise GatewiseError("future= holds a forecaster's known columns, and there are none.")
        table = streamer.read(observation)
        ahead = None if future is None else streamer.table(future)
        changed, answer = streamer.advance(self._sequences, table, ahead)
        self._check_finite(changed, answer)
        self._update(changed)
        return answer

    @staticmethod
    def step_copies(
        streams: Sequence["ModelStream"], rows: pd.DataFrame
    ) -> list[tuple["ModelStream", pd.DataFrame]]:
        """For streams of one model and a row for each: a stepped copy, and its answer."""
        streamer, copies = streams[0]._streamer, [copy(stream) for stream in streams]
        table = streamer.table(rows.assign(**{OWNER: np.arange(len(rows))}))
        sequences = {
            (str(owner), *key): state
            for owner, stream in enumerate(streams)
            for key, state in stream._sequences.items()
        }
        changed, answer = streamer.keyed_by(OWNER, table).advance(sequences, table, None)
        streams[0]._check_finite(changed, answer)
        for (owner, *key), state in changed.items():
            copies[int(owner)]._update({tuple(key): state})
        answer = answer.drop(columns=OWNER, errors="ignore")
        return [(stream, answer[n : n + 1]) for n, stream in enumerate(copies)]

    def _update(self, changed: Sequences) -> None:
        states = {**self._sequences, **changed}
        if (kept := sum(map(len, states.values()))) > self._longest:
            raise GatewiseError(
                f"The stream would have to keep {kept:,} rows, and its limit is {self._longest:,}. "
                "Reset a sequence when it ends."
            )
        self._sequences = states

    def reset(self, *id: object) -> None:
        """Forget every sequence or, given its value in each id column, one."""
        if not id:
            self._sequences = {}
        elif self._sequences.pop(tuple(map(cell_text, id)), None) is None:
            raise GatewiseError(
                f"The stream has no sequence with the id {', '.join(map(str, id))}."
            )

    @property
    def state(self) -> dict[str, Any]:
        """A copy of all that the stream remembers, as plain JSON. Assign it to restore it.

        It moves between a model and its exports, and between no others.
        """
        sequences = [{"id": list(key), **each.state()} for key, each in self._sequences.items()]
        return deepcopy({"model": self._identity, "sequences": sequences})

    @state.setter
    def state(self, state: dict[str, Any]) -> None:
        try:
            model, sequences = state["model"], deepcopy(state["sequences"])
            states = {tuple(each["id"]): SequenceState.from_state(each) for each in sequences}
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise GatewiseError(f"This is not the state of a stream ({error}).") from None
        if model != self._identity:
            raise GatewiseError("This state is another model's. Feed the stream its history again.")
        self._sequences = states

    def _check_finite(self, changed: Sequences, answer: pd.DataFrame) -> None:
        required = (x for name, x in answer.items() if name not in self._streamer.optional_outputs)
        numbers = [each.to_numpy() for each in required if each.dtype.kind == "f"]
        numbers += [state.memory for state in changed.values() if state.memory is not None]
        if not all(np.isfinite(each).all() for each in numbers):
            raise GatewiseError("The model's answer to this observation is not finite.")
