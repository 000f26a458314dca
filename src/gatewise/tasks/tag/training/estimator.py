"""The tagger: its network, its defaults and its training."""

from collections.abc import Callable
from dataclasses import asdict, replace
from itertools import islice
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from torch import Tensor, nn

from gatewise.arrays import Flags, cross_entropy, run_numbers
from gatewise.data.text.tagged import read_tagged
from gatewise.doctor.case import Context
from gatewise.errors import GatewiseError
from gatewise.estimator.layers import MakeStack
from gatewise.estimator.report import Report, Scorer, with_warnings
from gatewise.estimator.space import DROPOUT, Space
from gatewise.estimator.supervised import Supervised
from gatewise.notes import note
from gatewise.tasks.shared.training.words import WordEmbedding, steps_for, with_validation
from gatewise.tasks.tag.pipeline import TagPipeline
from gatewise.tasks.tag.settings import TagSettings
from gatewise.tasks.tag.training import scores
from gatewise.tasks.tag.training.examples import UNTAGGED, TaggedExamples, fit_pipeline
from gatewise.train import Batch
from gatewise.wording import counted, listed


class TagNetwork(nn.Module):
    """Each word's tag, from the word itself and from what the recurrent layers read around it."""

    def __init__(self, pipeline: TagPipeline, settings: TagSettings, stack: MakeStack) -> None:
        super().__init__()
        model, width = settings.model, settings.words.embedding
        self.embedding = WordEmbedding(pipeline.lexicon, settings.words)
        self.recurrent = stack(width, events=0, bidirectional=model.bidirectional)
        self.dropout = nn.Dropout(model.dropout)
        self.head = nn.Linear(self.recurrent.output_size, len(pipeline.tags))

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        """tokens: (batch, steps, features). Gives (batch, steps, tags)."""
        x, _ = self.recurrent(self.embedding(tokens), lengths=lengths)
        return self.head(self.dropout(x))


class Tagger(Supervised[TagSettings, TagPipeline]):
    """Gives a tag to each word. It takes `train tag`'s settings.

    Example:
        model = Tagger().fit("train.conllu")
        model.predict("test.conllu")  # a table: sentence, token, prediction, probability

        model = Tagger().fit([["Ada", "sings"]], [["B-PER", "O"]])
        model.predict([["Ada", "sings"]])  # [["B-PER", "O"]]
    """

    task: ClassVar[str] = "tag"
    estimator_type: ClassVar[str] = "tagger"
    takes_weights: ClassVar[bool] = False

    def predict(self, data: Any, **reading: Any) -> Any:
        """The result table; or for lists of tokens, a list of tags for each."""
        table = self.predict_table(data, **reading)
        if not isinstance(data, list | tuple | pd.Series | np.ndarray):
            return table
        if any(isinstance(sentence, str) for sentence in data):
            return table
        tags = iter(table["prediction"])
        return [list(islice(tags, len(sentence))) for sentence in data]

    @with_warnings
    def evaluate(self, data: Any, y: Any = None, **reading: Any) -> Report:
        """Accuracy, and span F1 for BIO tags, beside those of each word's usual tag."""
        examples = self._read(data, y, **reading)
        known = examples.learned(self.seen)
        return self._evaluate(self._scorer(examples), examples.name, known, lambda: True)

    def loss(self, output: Tensor, target: Tensor) -> Tensor:
        return nn.functional.cross_entropy(output.transpose(1, 2), target, reduction="none")

    def batch(self, data: Any, rows: int = 32, y: Any = None, **reading: Any) -> Batch:
        return self._batches(self._known(self._read(data, y, **reading)).in_pieces(), rows)(0)

    def search_space(self) -> Space:
        return super().search_space() | {"token_dropout": DROPOUT}

    def describe(self, batch: Batch, context: Context) -> Context:
        return replace(context, argument="tokens", tokens=self.pipeline.lexicon.shown(batch.inputs))

    def build_network(self, stack: MakeStack) -> nn.Module:
        return TagNetwork(self.pipeline, self.settings, stack)

    def _fit(self, data: Any, y: Any) -> None:
        asked, source = self.settings, self.settings.run.valid
        known = self.parent.pipeline.tags if self.parent else ()
        sentences = read_tagged(data, y, asked.columns, asked.reading, exact=not self.parent)
        everything = TaggedExamples.of(sentences, known).in_pieces()
        if known and (new := everything.tags[len(known) :]):
            raise GatewiseError(
                f"{sentences.name}: the --init-from model has no tag {listed(new, 10)}. Correct "
                "the tags, or train a new model."
            )
        asked = with_validation(asked, len(everything.corpus), share=0.05)
        share = asked.model.valid_share if source is None else 0
        train, valid = everything.split(share, asked.training.seed, self.seen)
        self.settings = _planned(asked, len(train.corpus))
        self.pipeline = (
            replace(self.parent.pipeline, columns=asked.columns)
            if self.parent
            else fit_pipeline(train, self.settings)
        )
        note(
            f"{sentences.name}: {counted(len(sentences.tokens), 'sentence')}, "
            f"{counted(len(sentences.tags), 'token')} and {counted(len(train.tags), 'tag')}."
        )
        inherited, self.seen = self.seen, train.added_to(self.seen)
        if source is not None:
            valid = self._read(*asked.run.valid_data_and_y, **asdict(asked.reading))
            if (learned := valid.learned(self.seen, train.corpus)[1]).any():
                note(
                    f"{valid.name}: left {counted(learned.sum(), 'token')} out of validation, as "
                    "the model learns a copy of their sentences."
                )
                valid = valid.with_tags_of(~learned)

        self.network = self._new_network()
        size = self.settings.training.batch_size
        if not len(self._known(valid).tagged):
            self._warn_unscored()
            self._train(self._batches(train, size))
            return
        self._train(self._batches(train, size), self._validation(self._known(valid)))
        tagged = valid.codes[valid.corpus.all_positions()] != UNTAGGED
        owners = run_numbers(valid.corpus.lengths)[tagged]
        self.report = self._validate(lambda model: model._scorer(valid), owners, lambda: True)
        if self.settings.model.refit and source is None:
            self.seen = everything.added_to(inherited)
            self._refit(self._batches(everything, size), self.settings.training)

    def _read(self, data: Any, y: Any, **reading: Any) -> TaggedExamples:
        options = self.pipeline.reading.changed(**reading)
        sentences = read_tagged(data, y, self.pipeline.columns, options, exact=False)
        return TaggedExamples.of(sentences, self.pipeline.tags)

    def _known(self, examples: TaggedExamples) -> TaggedExamples:
        """No loss can be given for a tag that the model lacks."""
        codes = np.where(examples.codes < len(self.pipeline.tags), examples.codes, UNTAGGED)
        return replace(examples, codes=codes)

    def _batches(self, examples: TaggedExamples, size: int) -> Callable[[int], Batch]:
        return examples.batches(self.pipeline.lexicon, size, self.settings.training.seed)

    def _validation(self, valid: TaggedExamples) -> Callable[[nn.Module], float]:
        encoded, at = self.pipeline.lexicon.encode(valid.corpus), valid.tagged
        weights = np.ones(len(valid.codes[at]))
        return lambda _: cross_entropy(
            self.pipeline.logits(encoded, self.runner)[at], valid.codes[at], weights
        )

    def _scorer(self, examples: TaggedExamples) -> Scorer:
        """Scores any of the tagged tokens."""
        pipeline, corpus = self.pipeline, examples.corpus
        encoded = pipeline.lexicon.encode(corpus)
        words = encoded.features[corpus.codes, 0]
        predicted = pipeline.decide(pipeline.logits(encoded, self.runner), corpus)

        def score(title: str, chosen: Flags) -> Report:
            return scores.score(title, pipeline, examples.with_tags_of(chosen), words, predicted)

        return score


def _planned(settings: TagSettings, sentences: int) -> TagSettings:
    settings = settings.with_defaults(batch_size=32)
    return settings.with_defaults(
        max_steps=steps_for(sentences, settings.training.batch_size, epochs=18),
        embedding=64,
        hidden=(96,),
        dropout=0.3,
        token_dropout=0.4,
        learning_rate=1e-2,
        weight_decay=0.5,
        average=0.99,
    )
