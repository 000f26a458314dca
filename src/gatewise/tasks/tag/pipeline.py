"""Tagging, from a file or from tokens to a tag for each, and back into the file."""

import sys
from dataclasses import dataclass
from itertools import chain
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gatewise.arrays import Floats, Ints, softmax
from gatewise.data import FilePath, check_output, extension
from gatewise.data.outputs import writing
from gatewise.data.text.tagged import read_untagged
from gatewise.data.text.texts import is_table_file
from gatewise.interface.pipeline import Network, Pipeline, Schema
from gatewise.settings.reading import ReadSettings
from gatewise.settings.tag_columns import TagColumns
from gatewise.tasks.shared.text.lexicon import EncodedText, Lexicon
from gatewise.tasks.shared.text.splitters import words
from gatewise.tasks.shared.text.vocabulary import Corpus
from gatewise.tasks.tag import spans


@dataclass(frozen=True, kw_only=True)
class TagPipeline(Pipeline):
    """Tags each token.

    Attributes:
        tags: In the order of the network's outputs.
        usual_tags: The number of each word's commonest tag, the unknown word's first.
        strict_spans: Every span in training began with B-, so every predicted one does too.
    """

    name: ClassVar[str] = "tag"

    columns: TagColumns
    reading: ReadSettings
    lexicon: Lexicon
    tags: tuple[str, ...]
    usual_tags: tuple[int, ...]
    strict_spans: bool

    def predict(self, data: Any, network: Network, **reading: Any) -> pd.DataFrame:
        """A row for each token: `sentence`, `token`, `prediction` and its `probability`.

        For a file with a token on each line, `attrs["file"]` is its text with the tags put in.
        """
        options = self.reading.changed(**reading)
        sentences = read_untagged(data, self.columns, options, self.tags, words)
        corpus = Corpus.of(sentences.tokens)
        logits = self.logits(self.lexicon.encode(corpus), network)
        chosen = self.decide(logits, corpus)
        tags = [self.tags[number] for number in chosen]
        table = pd.DataFrame(
            {
                "sentence": np.repeat(pd.Index(sentences.ids), corpus.lengths),
                "token": list(chain.from_iterable(sentences.tokens)),
                "prediction": tags,
                "probability": softmax(logits)[np.arange(len(chosen)), chosen],
            }
        )
        if sentences.file:
            table.attrs["file"] = sentences.file.with_tags(tags, self.columns.tag)
        return table

    def check_output(self, path: FilePath | None) -> None:
        if is_table_file(path):
            super().check_output(path)

    def write(self, table: pd.DataFrame, path: FilePath | None) -> None:
        """Write the file that was read, with the tags put in, unless the path names a table."""
        text, table = table.attrs.get("file"), pd.DataFrame(table)
        if text is None or (is_table_file(path) and extension(str(path)) != ".tsv"):
            super().write(table, path)
        elif path is None or str(path) == "-":
            sys.stdout.write(text)
        else:
            check_output(path)
            with writing(path) as stream:
                stream.write(text.encode())

    def logits(self, encoded: EncodedText, network: Network) -> Floats:
        """A row for each of the corpus's codes; zeros for those of sentences that it leaves out."""
        logits = np.zeros((len(encoded.corpus.codes), len(self.tags)))
        for rows, output in self.lexicon.run(encoded, network):
            positions, real = encoded.corpus.positions(rows)
            logits[positions[real]] = output[real]
        return logits

    def decide(self, logits: Floats, corpus: Corpus) -> Ints:
        chosen = logits.argmax(axis=1)
        if self.strict_spans:
            allowed = spans.allowed_steps(self.tags)
            for start, length in zip(corpus.starts, corpus.lengths, strict=True):
                sentence = slice(start, start + length)
                chosen[sentence] = spans.best_path(logits[sentence], allowed)
        return chosen

    def schema(self) -> Schema:
        return Schema(
            id=(self.columns.id or "sentence",),
            texts=(self.columns.token or "token",),
            text_outputs=("sentence", "token", "prediction"),
            number_outputs=("probability",),
        )

    def probe(self, batch: int, steps: int) -> dict[str, NDArray[Any]]:
        return self.lexicon.probe(batch, steps)
