"""Classification of texts, from raw text to labels and probabilities."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gatewise.arrays import Flags, Floats
from gatewise.data import TEXT, Table, extension, read_table
from gatewise.data.text.texts import (
    is_path,
    is_table_file,
    label_text_table,
    name_of,
    read_lines,
    texts_in_memory,
)
from gatewise.errors import GatewiseError
from gatewise.interface.pipeline import Network, Schema
from gatewise.notes import note
from gatewise.settings.reading import ReadSettings
from gatewise.stored import Stored
from gatewise.tasks.classify.pipeline import ClassifyPipeline
from gatewise.tasks.classify.subwords import Subwords
from gatewise.tasks.shared.sensors.columns import typed_labels
from gatewise.tasks.shared.text.lexicon import EncodedText, Lexicon
from gatewise.tasks.shared.text.splitters import plain_words
from gatewise.tasks.shared.text.vocabulary import Corpus
from gatewise.wording import counted, listed


@dataclass(frozen=True)
class Texts:
    """Texts cut into tokens, and their labels and sample weights if those were asked for."""

    name: str
    corpus: Corpus
    labels: pd.Series
    weights: Floats | None = None

    def select(self, rows: Flags) -> Self:
        corpus, weights = self.corpus.select(rows), self.weights
        weights = None if weights is None else weights[rows]
        return replace(self, corpus=corpus, labels=self.labels[rows], weights=weights)


@dataclass(frozen=True, kw_only=True)
class TextReader(Stored):
    """Where the texts and labels are, and how a text becomes tokens.

    Attributes:
        id: Columns that `predict` repeats, where the data has them.
        lines: The model was trained on lines of a label and a text.
        formats: `Table.formats` of the training file.
        subwords: A pretrained model's tokenizer, if it takes the place of words.
    """

    text: str = "text"
    label: str = "label"
    id: tuple[str, ...] = ()
    lines: bool = False
    max_length: int
    reading: ReadSettings
    formats: dict[str, str] = field(default_factory=dict)
    subwords: Subwords | None = None

    def table(
        self,
        data: Any,
        classes: list[str] | None = None,
        also_words: Collection[str] = (),
        **options: Any,
    ) -> Table:
        """The data with its text column. With `classes`, the rows need no labels.

        See `label_text_table` for `also_words`.
        """
        reading = self.reading.changed(**options)
        if (texts := texts_in_memory(data)) is not None:
            return read_table(pd.DataFrame({self.text: texts}, dtype=TEXT), keep_totals=True)
        if is_path(data) and (not is_table_file(data) or extension(data) == ".tsv"):
            lines = read_lines(data, reading)
            plain = self.lines or (classes is not None and extension(data) == ".txt")
            if plain and not self._is_header(lines[0]):
                table = label_text_table(lines, name_of(data), reading, classes, also_words)
                columns = dict(zip((self.label, self.text), table.cells.values(), strict=True))
                return replace(table, cells=columns)
        if classes is None:
            return read_table(data, reading, self.formats, names=(self.text, self.label))
        return read_table(data, reading, self.formats, names=[self.text], keep_totals=True, keys=())

    def texts(self, table: Table, y: Any, labels: bool) -> Texts:
        cuts: list[int] = []
        corpus = Corpus.of(self._tokens(each_text(table, self.text), cuts))
        if cuts:
            note(
                f"{table.name}: --max-length {self.max_length} cut {len(cuts):,} of "
                f"{counted(len(corpus), 'text')}, and with that {counted(sum(cuts), 'token')} "
                f"({sum(cuts) / (sum(cuts) + len(corpus.codes)):.1%} of all)."
            )
        return Texts(table.name, corpus, self._labels(table, y) if labels else pd.Series())

    def _tokens(self, texts: Iterable[str], cuts: list[int]) -> Iterator[Iterable[str]]:
        for tokens in map(self.subwords or plain_words, texts):
            if len(tokens) > self.max_length:
                cuts.append(len(tokens) - self.max_length)
            yield islice(tokens, self.max_length)

    def _labels(self, table: Table, y: Any) -> pd.Series:
        if y is None:
            return typed_labels(table, self.label)
        values = np.asarray(y, dtype=object).ravel()
        if isinstance(y, str) or len(values) != len(table):
            found = listed([y]) if isinstance(y, str) else counted(len(values), "value")
            raise GatewiseError(
                f"y must hold a label for each of {len(table):,} texts, not {found}."
            )
        return pd.Series(values).infer_objects()

    def _is_header(self, line: str) -> bool:
        """Whether a file's first line shows it to be a table, such as the model was trained on."""
        cells = [cell.strip(' "').casefold() for cell in re.split("[,;\t|]", line)]
        return self.text.casefold() in cells or self.text.isdecimal()


@dataclass(frozen=True, kw_only=True)
class TextClassifyPipeline(ClassifyPipeline):
    """`blends` says that the network holds a linear model too. In format 1, none does."""

    name: ClassVar[str] = "classify-text"
    explainer: ClassVar[str | None] = "gatewise.tasks.classify.explaining:explain_texts"

    reader: TextReader
    lexicon: Lexicon
    vector_width: int = 0
    blends: bool = False

    def read(self, data: Any, y: Any = None, answers: bool = False, **reading: Any) -> Texts:
        own_labels = answers and y is None
        table = self.reader.table(data, **reading) if own_labels else self._table(data, **reading)
        return self.reader.texts(table, y, answers)

    def predict(self, data: Any, network: Network, **options: Any) -> pd.DataFrame:
        ids, texts = self.ids_and_texts(data, **options)
        return pd.concat([ids, self._classify(texts, network)], axis=1)

    def ids_and_texts(self, data: Any, **reading: Any) -> tuple[pd.DataFrame, Texts]:
        table = self._table(data, **reading)
        ids = pd.DataFrame({name: table.column(name) for name in self.reader.id if table.has(name)})
        return ids, self.reader.texts(table, None, labels=False)

    def _table(self, data: Any, **reading: Any) -> Table:
        names = self.classes.names
        words = [name for name in names if name.isalpha() and name.lower() in self.lexicon.words]
        return self.reader.table(data, names, words, **reading)

    def labels_of(self, examples: Texts) -> pd.Series:
        return examples.labels

    def encode(self, examples: Texts) -> EncodedText:
        return self.lexicon.encode(examples.corpus)

    def logits(self, encoded: EncodedText, network: Network) -> Floats:
        logits = np.empty((len(encoded.corpus), len(self.classes)))
        for rows, output in self.lexicon.run(encoded, network):
            logits[rows] = output
        return logits

    def schema(self) -> Schema:
        return self.classes.added_to(Schema(texts=(self.reader.text,)))

    def probe(self, batch: int, steps: int) -> dict[str, NDArray[Any]]:
        return self.lexicon.probe(batch, steps)


def each_text(table: Table, column: str) -> Iterator[str]:
    """A column's texts, a few at a time, so that they are never all copied."""
    cells = table.strings(column).fill_null("")
    for start in range(0, len(cells), 4096):
        yield from cells[start : start + 4096].to_pylist()
