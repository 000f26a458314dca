"""A stream of text, with the likeliest next token after each piece."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gatewise.data import Table
from gatewise.pipelines import Network
from gatewise.pipelines.text.generate import PASSAGE, GeneratePipeline
from gatewise.pipelines.text.vocabulary import UNKNOWN
from gatewise.runtime.streams.track import Key, Track


@dataclass(frozen=True)
class TextFollower:
    """A track's memory is the network's, then the log chance of each token coming next."""

    pipeline: GeneratePipeline
    network: Network
    column: str

    def advance(
        self, tracks: Mapping[Key, Track], table: Table, future: Table | None
    ) -> tuple[dict[Key, Track], pd.DataFrame]:
        track, answers = tracks.get((), Track()), []
        for text in table.texts(self.column):
            # Every text is split as if it began a line, which only the stream's first does.
            tokens = self.pipeline.encode([text]).codes[bool(track.count) :]
            for start in range(0, len(tokens), PASSAGE):
                track = self._read(track, tokens[start : start + PASSAGE])
            answers.append(self._answer(track))
        return {(): track}, pd.DataFrame(answers, columns=["prediction", "probability", "loss"])

    def _read(self, track: Track, tokens: np.ndarray) -> Track:
        memory = None
        before: Any = np.zeros((1, self.pipeline.vocabulary.size))
        if track.memory is not None:
            memory, before = np.hsplit(track.memory, [self.pipeline.memory_size])
        (logits,), memory = self.pipeline.advance(tokens[None], self.network, memory)
        chances = np.vstack([before, logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)])
        loss = track.marks.get("loss", 0.0) - float(chances[np.arange(len(tokens)), tokens].sum())
        memory = np.hstack([memory, chances[-1:]], dtype=np.float32)
        return Track(count=track.count + len(tokens), memory=memory, marks={"loss": loss})

    def _answer(self, track: Track) -> tuple[str, float, float]:
        assert track.memory is not None
        chances = track.memory[0, self.pipeline.memory_size + UNKNOWN + 1 :]
        best, scored = int(chances.argmax()), track.count - 1
        loss = track.marks["loss"] / scored if scored else np.nan
        return self.pipeline.vocabulary.tokens[best], float(np.exp(chances[best])), loss
