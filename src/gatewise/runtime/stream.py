"""The stream of a whole model: raw values in, the result table out."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from gatewise.data import TEXT, cell_text
from gatewise.errors import GatewiseError
from gatewise.interface.pipeline import as_given, with_notes
from gatewise.interface.plain import NotPlain, cells_of
from gatewise.interface.stream import Columns, Key, SequenceState, States, Streamer

LONGEST = 1_000_000


class ModelStream:
    """Each answer is what `predict` gives on all the rows so far. Made by `model.stream()`.

    Each id in the observations is a sequence of its own. One thread at a time may use a stream.
    """

    def __init__(self, streamer: Streamer[Any], identity: str, longest: int) -> None:
        self._streamer, self._identity, self._longest = streamer, identity, longest
        self._sequences: dict[Key, SequenceState] = {}
        self._rows_kept = 0

    def __copy__(self) -> "ModelStream":
        twin = ModelStream(self._streamer, self._identity, self._longest)
        twin._sequences, twin._rows_kept = dict(self._sequences), self._rows_kept
        return twin

    def step(self, observation: Any, future: Any = None) -> Any:
        """The answer after one more observation, or several.

        NaN is a gap, as in a file. An observation that is refused leaves the stream as it was.

        Args:
            observation: A dict or a Series for one row, or a table. A model that reads only
                numbers also takes them as an array, (channels,) or (steps, channels). A generator
                takes the next piece of text.
            future: A forecaster's known columns for the steps ahead, and any new items.
        """
        return as_given(with_notes(lambda: self._step(observation, future)), observation, {})

    def step_plain(self, observation: Any, future: Any = None) -> Columns | None:
        """`step` on arrays. It gives None, and does nothing, if the observation needs a table."""
        streamer = self._streamer
        if future is not None and not streamer.takes_future:
            raise GatewiseError("future= holds a forecaster's known columns, and there are none.")
        if isinstance(observation, np.ndarray | list | tuple | float | int):
            observation = streamer.named(observation)
        try:
            ahead = None if future is None else cells_of(future)
            changed, answer = streamer.advance_plain(self._sequences, cells_of(observation), ahead)
        except NotPlain:
            return None
        self._accept(changed, answer)
        return answer

    def _step(self, observation: Any, future: Any) -> pd.DataFrame:
        if (columns := self.step_plain(observation, future)) is not None:
            return _table_of(columns)
        streamer = self._streamer
        table = streamer.read(observation)
        ahead = None if future is None else streamer.table(future)
        changed, answer = streamer.advance(self._sequences, table, ahead)
        self._accept(changed, answer)
        return answer

    def _accept(self, changed: States, answer: Columns) -> None:
        optional = self._streamer.optional_outputs
        numbers = [x for n, x in answer.items() if n not in optional and _holds_floats(x)]
        numbers += [state.memory for state in changed.values() if state.memory is not None]
        if numbers and not np.isfinite(np.concatenate(numbers, axis=None)).all():
            raise GatewiseError("The model's answer to this observation is not finite.")
        added = (len(state) - len(self._sequences.get(key, ())) for key, state in changed.items())
        if (kept := self._rows_kept + sum(added)) > self._longest:
            raise GatewiseError(
                f"The stream would have to keep {kept:,} rows, and its limit is {self._longest:,}. "
                "Reset a sequence when it ends."
            )
        self._sequences.update(changed)
        self._rows_kept = kept

    def reset(self, *id: object) -> None:
        """Forget every sequence or, given its value in each id column, one."""
        if not id:
            self._sequences, self._rows_kept = {}, 0
        elif (key := tuple(map(cell_text, id))) in self._sequences:
            self._rows_kept -= len(self._sequences.pop(key))
        else:
            raise GatewiseError(
                f"The stream has no sequence with the id {', '.join(map(str, id))}."
            )

    @property
    def state(self) -> dict[str, Any]:
        """A copy of all that the stream remembers, as plain JSON. Assign it to restore it.

        It moves between a model and its exports, and between no others.
        """
        sequences = [{"id": list(key), **each.state()} for key, each in self._sequences.items()]
        return {"model": self._identity, "sequences": sequences}

    @state.setter
    def state(self, state: dict[str, Any]) -> None:
        try:
            model, sequences = state["model"], state["sequences"]
            states = {tuple(each["id"]): SequenceState.from_state(each) for each in sequences}
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise GatewiseError(f"This is not the state of a stream ({error}).") from None
        if model != self._identity:
            raise GatewiseError("This state is another model's. Feed the stream its history again.")
        self._sequences, self._rows_kept = states, sum(map(len, states.values()))


def _table_of(columns: Mapping[str, Any]) -> pd.DataFrame:
    """`pd.DataFrame(columns)`, whose checks would take a quarter of a sensor model's step."""
    if not hasattr(pd.api, "internals"):  # pandas 2 has no way past them
        return pd.DataFrame(columns)
    labels, rows = _labels(tuple(columns), len(next(iter(columns.values()))))
    blocks = [(_block(column), np.array([n])) for n, column in enumerate(columns.values())]
    return pd.api.internals.create_dataframe_from_blocks(blocks, rows.view(), labels.view())


def _block(column: Any) -> Any:
    """An extension array, or a NumPy array of one row, with the type that pandas would infer."""
    if isinstance(column, list):
        column = np.array(column, object if isinstance(column[0], str) else None)
    if isinstance(column, np.ndarray):
        is_text = column.dtype.kind in "OU" and all(isinstance(each, str) for each in column)
        return pd.array(column, TEXT) if is_text else column[None]
    if isinstance(column, pd.Index) and not isinstance(column.dtype, np.dtype):
        return column.array
    values = pd.Series(column)
    return values.to_numpy(copy=True)[None] if isinstance(values.dtype, np.dtype) else values.array


@lru_cache(64)
def _labels(names: tuple[str, ...], rows: int) -> tuple[pd.Index, pd.Index]:
    return pd.Index(names), pd.RangeIndex(rows)


def _holds_floats(column: Any) -> bool:
    return hasattr(column, "dtype") and column.dtype.kind == "f"
