"""A stream of text, with the likeliest next token after each piece."""

from typing import Any

import numpy as np
import pandas as pd

from gatewise.data import Table
from gatewise.interface.stream import UNSTARTED, SequenceState, States, Streamer
from gatewise.tasks.generate.pipeline import PASSAGE, GeneratePipeline
from gatewise.tasks.shared.text.vocabulary import UNKNOWN


class TextStreamer(Streamer[GeneratePipeline]):
    """The stream's memory is the network's, then the log chance of each token coming next."""

    # An empty text has no loss.
    optional_outputs = ("loss",)

    def read(self, observation: Any) -> Table:
        is_text = isinstance(observation, str)
        return super().read({self.schema.texts[0]: [observation]} if is_text else observation)

    def advance(
        self, sequences: States, table: Table, future: Table | None
    ) -> tuple[States, pd.DataFrame]:
        state, answers = sequences.get((), UNSTARTED), []
        for text in table.texts(self.schema.texts[0]):
            # Every text is split as if it began a line, which only the stream's first does.
            tokens = self.pipeline.encode([text]).codes
            tokens = tokens[1:] if state.count else tokens
            for start in range(0, len(tokens), PASSAGE):
                state = self._read_tokens(state, tokens[start : start + PASSAGE])
            answers.append(self._answer(state))
        return {(): state}, pd.DataFrame(answers, columns=list(self.schema.outputs))

    def _read_tokens(self, state: SequenceState, tokens: np.ndarray) -> SequenceState:
        memory = None
        before: Any = np.zeros((1, self.pipeline.vocabulary.size))
        if state.memory is not None:
            memory, before = np.hsplit(state.memory, [self.pipeline.memory_size])
        (logits,), memory = self.pipeline.advance(tokens[None], self.network, memory)
        chances = np.vstack([before, logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)])
        loss = state.marks.get("loss", 0.0) - float(chances[np.arange(len(tokens)), tokens].sum())
        memory = np.hstack([memory, chances[-1:]], dtype=np.float32)
        return SequenceState(count=state.count + len(tokens), memory=memory, marks={"loss": loss})

    def _answer(self, state: SequenceState) -> tuple[str, float, float]:
        assert state.memory is not None
        chances = state.memory[0, self.pipeline.memory_size + UNKNOWN + 1 :]
        best, scored = int(chances.argmax()), state.count - 1
        loss = state.marks["loss"] / scored if scored else np.nan
        return self.pipeline.vocabulary.tokens[best], float(np.exp(chances[best])), loss
