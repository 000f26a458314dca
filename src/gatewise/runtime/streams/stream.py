"""The stream of a whole model: raw values in, the result table out."""

import os
from collections.abc import Iterable, Mapping, Sequence
from copy import copy, deepcopy
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from gatewise.data import Table, cell_text, read_table
from gatewise.errors import GatewiseError
from gatewise.pipelines import Pipeline
from gatewise.pipelines.forecast import ForecastPipeline
from gatewise.pipelines.text.generate import GeneratePipeline
from gatewise.runtime.roles import Roles, SensorPipeline, roles_of
from gatewise.runtime.streams.forecast import ForecastFollower
from gatewise.runtime.streams.sensors import SensorFollower, is_causal
from gatewise.runtime.streams.text import TextFollower
from gatewise.runtime.streams.track import Follower, Key, Track
from gatewise.settings.reading import ReadSettings

if TYPE_CHECKING:
    from gatewise.runtime.model import Model

LONGEST = 1_000_000
# A column that tells the rows of several streams apart.
OWNER = "(stream)"


def carries_state(pipeline: Pipeline) -> bool:
    """Whether a stream needs the network's state, which the pipeline itself does not pass."""
    return isinstance(pipeline, SensorPipeline) and is_causal(pipeline.signals.framing)


class ModelStream:
    """Each answer is what `predict` gives on all the rows so far. Made by `model.stream()`.

    Each id in the observations is a sequence of its own. One thread at a time may use a stream.
    """

    def __init__(self, model: "Model", longest: int) -> None:
        self._identity, self._longest = model.identity, longest
        self._roles = roles_of(model.pipeline)
        self._tracks: dict[Key, Track] = {}
        pipeline = self._roles.pipeline
        self._follower: Follower
        if isinstance(pipeline, ForecastPipeline):
            self._follower = ForecastFollower(self._roles, model.network)
            self._reading = pipeline.source.reading, pipeline.source.formats
        elif isinstance(pipeline, SensorPipeline):
            self._follower = SensorFollower(pipeline, model.network, model.carry)
            self._reading = pipeline.columns.reading, pipeline.columns.formats
        elif isinstance(pipeline, GeneratePipeline):
            self._follower = TextFollower(pipeline, model.network, self._roles.texts[0])
            self._reading = ReadSettings(), {}
        else:
            raise GatewiseError(
                "This model reads each text whole, so it has no stream. Use predict."
            )

    def step(self, observation: Any, future: Any = None) -> pd.DataFrame:
        """The answer after one more observation, or several.

        NaN is a gap, as in a file. An observation that is refused leaves the stream as it was.

        Args:
            observation: A dict or a Series for one row, or a table. A model that reads only
                numbers also takes them as an array, (channels,) or (steps, channels). A generator
                takes the next piece of text.
            future: A forecaster's known columns for the steps ahead, with their times.
        """
        if future is not None and not self._roles.known:
            raise GatewiseError("future= holds a forecaster's known columns, and there are none.")
        table = self._table(_as_table(observation, self._roles))
        ahead = None if future is None else self._table(future)
        changed, answer = self._follower.advance(self._tracks, table, ahead)
        _check_finite(changed.values(), answer)
        self._update(changed)
        return answer

    @staticmethod
    def step_copies(
        streams: Sequence["ModelStream"], rows: pd.DataFrame
    ) -> list[tuple["ModelStream", pd.DataFrame]]:
        """For streams of one sensor model and a row for each: a stepped copy, and its answer."""
        first, copies = streams[0], [copy(stream) for stream in streams]
        assert isinstance(first._follower, SensorFollower)
        table = first._table(rows.assign(**{OWNER: np.arange(len(rows))}))
        tracks = {(str(n), *key): t for n, s in enumerate(streams) for key, t in s._tracks.items()}
        changed, answer = first._follower.also_by(OWNER, table).advance(tracks, table, None)
        _check_finite(changed.values(), answer)
        for (owner, *key), track in changed.items():
            copies[int(owner)]._update({tuple(key): track})
        answer = answer.drop(columns=OWNER, errors="ignore")
        return [(stream, answer[n : n + 1]) for n, stream in enumerate(copies)]

    def _update(self, changed: dict[Key, Track]) -> None:
        tracks = self._tracks | changed
        if (kept := sum(map(len, tracks.values()))) > self._longest:
            raise GatewiseError(
                f"The stream would have to keep {kept:,} rows, and its limit is {self._longest:,}. "
                "Reset a sequence when it ends."
            )
        self._tracks = tracks

    def reset(self, *id: object) -> None:
        """Forget every sequence or, given its value in each id column, one."""
        if not id:
            self._tracks = {}
        elif self._tracks.pop(tuple(map(cell_text, id)), None) is None:
            raise GatewiseError(
                f"The stream has no sequence with the id {', '.join(map(str, id))}."
            )

    @property
    def state(self) -> dict[str, Any]:
        """A copy of all that the stream remembers, as plain JSON. Assign it to restore it.

        It moves between a model and its exports, and between no others.
        """
        sequences = [{"id": list(key), **track.state()} for key, track in self._tracks.items()]
        return deepcopy({"model": self._identity, "sequences": sequences})

    @state.setter
    def state(self, state: dict[str, Any]) -> None:
        try:
            model, sequences = state["model"], deepcopy(state["sequences"])
            tracks = {tuple(each["id"]): Track.from_state(each) for each in sequences}
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise GatewiseError(f"This is not the state of a stream ({error}).") from None
        if model != self._identity:
            raise GatewiseError("This state is another model's. Feed the stream its history again.")
        self._tracks = tracks

    def _table(self, data: Any) -> Table:
        return read_table(data, *self._reading)


def _as_table(observation: Any, roles: Roles) -> Any:
    if isinstance(observation, pd.Series):
        return pd.DataFrame([observation]).infer_objects()
    if isinstance(observation, Mapping):
        return {name: x if is_list_like(x) else [x] for name, x in observation.items()}
    if isinstance(observation, str) and isinstance(roles.pipeline, GeneratePipeline):
        return {roles.texts[0]: [observation]}
    if hasattr(observation, "columns") or isinstance(observation, str | os.PathLike):
        return observation
    names = list(dict.fromkeys(roles.numbers))
    values = np.asarray(observation, object)
    if values.ndim < 2:
        values = values.reshape((-1, 1) if len(names) == 1 else (1, -1))
    if roles.time or roles.texts or values.shape[1:] != (len(names),):
        raise GatewiseError(
            f"An observation holds {', '.join(roles.inputs)}. Give a dict or a table with those."
        )
    return pd.DataFrame(values, columns=names).infer_objects()


def _check_finite(tracks: Iterable[Track], answer: pd.DataFrame) -> None:
    # The loss of an empty text is rightly undefined.
    values = (column for name, column in answer.items() if name != "loss")
    numbers = [each.to_numpy() for each in values if each.dtype.kind == "f"]
    numbers += [track.memory for track in tracks if track.memory is not None]
    if not all(np.isfinite(each).all() for each in numbers):
        raise GatewiseError("The model's answer to this observation is not finite.")
