"""A language model's way from text to tokens, and from its output to scores and new text."""

import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gatewise.arrays import Floats, Ints, length_buckets, softmax
from gatewise.data import read_table, read_text
from gatewise.data.text.texts import is_path, is_table_file, name_of, read_lines, texts_in_memory
from gatewise.interface.pipeline import Network, Pipeline, Schema
from gatewise.notes import warn
from gatewise.settings.reading import ReadSettings
from gatewise.tasks.generate.settings import SampleSettings
from gatewise.tasks.shared.text.splitters import spaced_words
from gatewise.tasks.shared.text.vocabulary import UNKNOWN, Corpus, Vocabulary
from gatewise.wording import listed

# Every text is read as if a line had just ended, so its first token has something to follow.
START = "\n"
# A long text is scored in passages, side by side. Each first rereads the end of the one before.
PASSAGE, RUN_UP = 2048, 256
MOST_LOGITS = 1 << 24
MOST_TOKENS = 1 << 14


@dataclass(frozen=True, kw_only=True)
class GeneratePipeline(Pipeline):
    """Scores and continues text, a character or a word at a time.

    Attributes:
        column: The column of texts, when the data is a table.
        counts: How often each token occurred in training, the unknown one first.
        memory_size: The width of the network's state, which goes in and out as one row.
    """

    name: ClassVar[str] = "generate"
    streamer: ClassVar[str | None] = "gatewise.tasks.generate.stream:TextStreamer"

    unit: Literal["character", "word"]
    column: str | None = None
    vocabulary: Vocabulary = Vocabulary()  # noqa: RUF009
    counts: tuple[int, ...] = ()
    memory_size: int = 0

    @property
    def names(self) -> list[str]:
        """The token that each number stands for."""
        return ["\ufffd", *self.vocabulary.tokens]

    def read(self, data: Any, **reading: Any) -> tuple[str, str]:
        """The data's name and its text. Several texts become a line each."""
        if self._is_plain(data):
            return str(data), read_text(data, ReadSettings().changed(**reading))
        return name_of(data), "\n".join(self._texts(data, **reading))

    def split(self, text: str) -> Iterable[str]:
        text = START + unicodedata.normalize("NFC", text).replace("\r\n", "\n")
        return text if self.unit == "character" else spaced_words(text)

    def numbered(self, corpus: Corpus) -> Corpus:
        """The corpus with the vocabulary's numbers as its codes."""
        numbers = self.vocabulary.numbers(corpus.types).astype(np.int32)
        return replace(corpus, types=self.names, codes=numbers[corpus.codes])

    def encode(self, texts: Iterable[str]) -> Corpus:
        return self.numbered(Corpus.of(map(self.split, texts)))

    def predict(self, data: Any, network: Network, **reading: Any) -> pd.DataFrame:
        """For each line or text: the likeliest next token, its probability, and the text's loss."""
        corpus = self.encode(self._texts(data, **reading))
        losses, best, chances = self.scores(corpus, network)
        ends = corpus.starts + corpus.lengths - 1
        losses[ends] = 0
        scored = np.where(corpus.lengths > 1, corpus.lengths - 1, np.nan)
        return pd.DataFrame(
            {
                "prediction": [corpus.types[number] for number in best[ends]],
                "probability": chances[ends],
                "loss": np.add.reduceat(losses, corpus.starts) / scored,
            }
        )

    def scores(self, corpus: Corpus, network: Network) -> tuple[Floats, Ints, Floats]:
        """At each of `corpus.codes`: the next token's loss, the likeliest one, and its chance."""
        total = len(corpus.codes)
        losses, best, chances = np.zeros(total), np.zeros(total, np.int64), np.zeros(total)
        passages, run_ups = _passages(corpus)
        most = min(MOST_LOGITS // self.vocabulary.size, MOST_TOKENS)
        for rows in length_buckets(passages.lengths, most):
            positions, real = passages.positions(rows)
            logits, _ = self.advance(corpus.codes[positions], network)
            scored = real & (np.arange(real.shape[1]) >= run_ups[rows, None])
            at, logits = positions[scored], logits[scored]
            logits -= logits.max(axis=1, keepdims=True)
            logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
            each = np.arange(len(at))
            losses[at] = -logits[each, corpus.codes.take(at + 1, mode="clip")]
            best[at] = logits[:, UNKNOWN + 1 :].argmax(axis=1) + 1
            chances[at] = np.exp(logits[each, best[at]])
        return losses, best, chances

    def advance(self, tokens: Any, network: Network, memory: Any = None) -> tuple[Any, Any]:
        """Read (batch, steps) tokens on from `memory`. Gives the logits and the new memory."""
        output = network(self._inputs(tokens, memory))
        logits, memory = np.split(output, [output.shape[1] - self.memory_size], axis=1)
        return logits.reshape(*tokens.shape, -1), memory

    def sample(self, network: Network, prompt: str = "", **options: Any) -> Iterator[str]:
        """Continue a prompt, a token at a time. The options are those of `SampleSettings`."""
        settings = SampleSettings(prompt=prompt).changed(**options)
        pieces = list(self.split(settings.prompt))
        tokens, memory = self.vocabulary.numbers(pieces), None
        if unknown := [piece for piece, n in zip(pieces, tokens, strict=True) if n == UNKNOWN]:
            warn(f"The model does not know {listed(list(dict.fromkeys(unknown)), 10)}.")
        rng, previous = np.random.default_rng(settings.seed), pieces[-1]
        for _ in range(settings.length):
            for start in range(0, len(tokens), PASSAGE):
                passage = tokens[None, start : start + PASSAGE]
                logits, memory = self.advance(passage, network, memory)
            choice = _draw(logits[0, -1, UNKNOWN + 1 :], settings, rng)
            token = self.vocabulary.tokens[choice]
            # `spaced_words` gave a line's first word a space that the text did not have.
            yield (token.removeprefix(" ") or token) if previous == START else token
            tokens, previous = np.array([choice + 1]), token

    def schema(self) -> Schema:
        return Schema(
            texts=(self.column or "text",),
            text_outputs=("prediction",),
            number_outputs=("probability", "loss"),
        )

    def too_much_work(self, rows: pd.DataFrame, limit: int, streamed: bool) -> str | None:
        size = sum(len(str(text)) for _, column in rows.items() for text in column)
        if size > limit:
            return f"A request may have {limit:,} characters, and this has {size:,}."
        return None

    def probe(self, batch: int, steps: int) -> dict[str, NDArray[Any]]:
        rng = np.random.default_rng(0)
        memory = rng.uniform(0.1, 0.5, (batch, self.memory_size)) * (np.arange(batch) % 2)[:, None]
        return self._inputs(rng.integers(self.vocabulary.size, size=(batch, steps)), memory)

    def _inputs(self, tokens: Any, memory: Any) -> dict[str, NDArray[Any]]:
        memory = np.zeros((len(tokens), self.memory_size)) if memory is None else memory
        return {"tokens": tokens.astype(np.int64), "memory": memory.astype(np.float32)}

    def _texts(self, data: Any, **reading: Any) -> list[str]:
        if (texts := texts_in_memory(data)) is not None:
            return texts
        if self._is_plain(data):
            return read_lines(data, ReadSettings().changed(**reading))
        column = self.column or "text"
        table = read_table(
            data, ReadSettings().changed(**reading), names=[column], keep_totals=True, keys=()
        )
        return table.texts(column)

    def _is_plain(self, data: Any) -> bool:
        return is_path(data) and not (self.column and is_table_file(data))


def _passages(corpus: Corpus) -> tuple[Corpus, Ints]:
    """Sequences cut to a bounded length, and how many of each one's tokens are only a run-up."""
    pieces, offsets = corpus.cut(PASSAGE)
    run_ups = np.minimum(offsets, RUN_UP)
    passages = replace(pieces, starts=pieces.starts - run_ups, lengths=pieces.lengths + run_ups)
    return passages, run_ups


def _draw(logits: Floats, settings: SampleSettings, rng: np.random.Generator) -> int:
    if not settings.temperature:
        return int(logits.argmax())
    choices = np.arange(len(logits))
    if settings.top_k and settings.top_k < len(logits):
        choices = np.sort(np.argpartition(-logits, settings.top_k)[: settings.top_k])
    scaled = (logits[choices].astype(np.float64) - logits.max()) / max(settings.temperature, 1e-9)
    return int(rng.choice(choices, p=softmax(scaled[None])[0]))
