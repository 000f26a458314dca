"""The classifier's input adapter for texts."""

from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor, nn

from gatewise.arrays import Flags, Floats, Ints
from gatewise.data import Table
from gatewise.data.text.texts import texts_in_memory
from gatewise.doctor.case import Context
from gatewise.estimator.fingerprints import Fingerprints
from gatewise.estimator.layers import MakeStack
from gatewise.estimator.sample_weights import checked_weights, with_mean_one
from gatewise.estimator.seen import SeenData
from gatewise.estimator.sketches import Sketches
from gatewise.estimator.space import DROPOUT, POOLINGS, Space
from gatewise.estimator.splitting import Partition, copy_groups, held_out, joined
from gatewise.interface.pipeline import Network
from gatewise.notes import note, warn
from gatewise.tasks.classify.classes import Classes
from gatewise.tasks.classify.settings import ClassifySettings
from gatewise.tasks.classify.text_pipeline import TextClassifyPipeline, TextReader, Texts
from gatewise.tasks.classify.training import bag_of_words, pretrained, text_plan, unlearning
from gatewise.tasks.classify.training.adapter import Prepared
from gatewise.tasks.classify.training.calibration import Blending
from gatewise.tasks.classify.training.examples import Batches, LabelledExamples
from gatewise.tasks.shared.text.lexicon import Lexicon
from gatewise.tasks.shared.text.vocabulary import Corpus
from gatewise.tasks.shared.training.pooling import pooling
from gatewise.tasks.shared.training.words import (
    WordEmbedding,
    copies_of_training,
    near_copies,
    text_fingerprints,
    text_sketches,
    with_text_signatures,
    with_validation,
)
from gatewise.train import Batch, Sampler
from gatewise.wording import counted

BLENDING = Blending("word counts", usual_share=0.5, spread=1.0)


class TextNetwork(nn.Module):
    """Embeds the tokens, reads them in order, pools the outputs, and blends in a linear model."""

    def __init__(
        self, pipeline: TextClassifyPipeline, settings: ClassifySettings, stack: MakeStack
    ) -> None:
        super().__init__()
        model, words = settings.model, settings.texts
        self.embedding = WordEmbedding(
            pipeline.lexicon, words, pipeline.vector_width, words.tune_vectors
        )
        self.recurrent = stack(words.embedding, events=0, bidirectional=model.bidirectional)
        size = self.recurrent.output_size
        self.pool, size = pooling(model.pool, size, model.bidirectional)
        self.dropout = nn.Dropout(model.dropout)
        self.head = nn.Linear(size, len(pipeline.classes))
        self.blend = bag_of_words.Blend(pipeline) if pipeline.blends else None

    def forward(self, tokens: Tensor, lengths: Tensor, vectors: Tensor | None = None) -> Tensor:
        """tokens: (batch, steps, features). Gives (batch, classes)."""
        x, _ = self.recurrent(self.embedding(tokens, vectors), lengths=lengths)
        logits = self.head(self.dropout(self.pool(x, lengths)))
        return logits if self.blend is None else self.blend(logits, tokens, lengths)


class LabelledTexts(LabelledExamples[TextClassifyPipeline]):
    def fingerprints(self) -> Fingerprints:
        return text_fingerprints(self.read.corpus)

    def with_signatures(self, seen: SeenData) -> SeenData:
        return with_text_signatures(seen, self.read.corpus, self._every_code)

    def learned(self, seen: SeenData) -> Flags:
        known = _learned(seen, self.pipeline.classes, self.read, self.fingerprints())
        return known[:, self._labelled]

    def fit_baseline(self, start: Floats | None) -> Floats:
        codes, weights = self._every_code, self._every_weight
        return bag_of_words.fit(self.pipeline, self._encoded, codes, weights, start)

    def baseline_logits(self, weights: Floats) -> Floats:
        return bag_of_words.logits(self.pipeline, self._encoded, weights)[self._labelled]

    def logits_as_if_new(self, network: Network, by_heart: Floats | float) -> Floats:
        logits = unlearning.logits(self.pipeline, self._encoded, self._every_code, network)
        return logits[self._labelled]

    def _sample_weights(self) -> Floats:
        weights = 1.0 if self.read.weights is None else self.read.weights
        return with_mean_one(np.where(self.read.labels.notna(), weights, 0.0))

    def _evidence_groups(self) -> Ints:
        return joined(
            near_copies(self.read.corpus, classes=self._every_code), self.fingerprints().steps
        )

    def _batches(self, codes: Ints, weights: Floats, size: int, seed: int, noise: float) -> Batches:
        lexicon, encoded = self.pipeline.lexicon, self._encoded
        sampler = Sampler(len(codes), size, seed, encoded.corpus.lengths)

        def batch(step: int) -> Batch:
            rows = sampler.rows(step)
            return Batch(lexicon.inputs(encoded, rows), codes[rows], weights[rows])

        return batch


# This module is an `InputAdapter`, and these are two of its functions.
labelled, build_network = LabelledTexts, TextNetwork


def applies(settings: ClassifySettings, data: Any) -> bool:
    """Whether the data is texts. If not, the settings for texts are refused."""
    named = settings.texts.text or settings.texts.format == "label-text"
    if named or any(texts_in_memory(data) or ()):
        return True
    text_plan.refuse(settings, vars(settings.texts), "texts. Add --text COL or --format label-text")
    return False


def prepare(
    settings: ClassifySettings,
    data: Any,
    y: Any,
    sample_weight: Any,
    parent: TextClassifyPipeline | None,
    seen: SeenData,
) -> Prepared:
    text_plan.check(settings, data, y)
    reader = parent.reader if parent else _reader(settings)
    table = _table(reader, data, y, settings)
    everything = weighted(reader.texts(table, y, labels=True), y, sample_weight)
    prints = text_fingerprints(everything.corpus)
    classes = parent.classes if parent else Classes.fit(everything.labels.dropna(), table.name)
    codes = classes.codes(everything.labels, table.name)
    _describe(everything, codes, prints)
    settings = with_validation(settings, len(codes), share=0.1)

    if settings.run.valid is None:
        ids, share = settings.data.id, settings.data.valid_share if seen.complete else 0
        units = table.groups(ids)[0][everything.labels.index] if ids else np.arange(len(codes))
        groups = copy_groups(prints, joined(near_copies(everything.corpus, classes=codes), units))
        _, known = _learned(seen, classes, everything, prints)
        chosen = held_out(groups, codes, share, settings.training.seed, known)
        valid = everything.select(chosen & (codes >= 0))
    else:
        chosen = np.zeros(len(codes), bool)
        valid = _given_valid(reader, settings, seen.including(prints), classes, everything)
    train = everything.select(~chosen & (codes >= 0))

    settings = text_plan.planned(settings, train.corpus)
    pipeline, weights = parent, dict[str, Any]()
    if pipeline is None:
        words = settings.texts
        lexicon = Lexicon.fit(train.corpus, "meaning", words)
        note(f"The vocabulary has {counted(len(lexicon.words), 'token')}.")
        pipeline = TextClassifyPipeline(
            classes=classes,
            reader=replace(reader, formats=table.formats),
            lexicon=lexicon.with_pairs(train.corpus, words),
            blends=len(classes) <= bag_of_words.MOST_CLASSES_BLENDED,
        )
        if words.vectors:
            settings, pipeline, weights = pretrained.add(settings, pipeline, train.corpus)
    return Prepared(
        settings,
        settings.training,
        replace(pipeline, like_scikit_learn=y is not None),
        Partition(
            train,
            valid if len(valid.corpus) else None,
            everything.select(codes >= 0) if settings.run.valid is None else None,
        ),
        weights,
    )


def weighted(examples: Texts, y: Any, sample_weight: Any) -> Texts:
    if sample_weight is None:
        return examples
    weights = checked_weights(sample_weight, len(examples.corpus), "text")
    kept = replace(examples, weights=weights).select(weights > 0)
    if weights.all():
        return kept
    note(f"Left out {counted(np.count_nonzero(weights == 0), 'text')} with a weight of 0.")
    # The order in which tokens first appear breaks ties in the vocabulary.
    return replace(kept, corpus=Corpus.of(kept.corpus[row] for row in range(len(kept.corpus))))


def build_linear_network(pipeline: TextClassifyPipeline) -> None:
    return None


def trained_part(network: nn.Module) -> nn.Module:
    return network


def fit_filters(network: nn.Module, examples: LabelledTexts, parent: Any, seed: int) -> float:
    return 0.0


def blending(network: TextNetwork, settings: ClassifySettings) -> Blending | None:
    return BLENDING if network.blend is not None and settings.texts.blend else None


def blend_in(network: TextNetwork, share: float, baseline: Floats, shift: Floats) -> None:
    if network.blend is not None:
        network.blend.set(share, baseline, shift)


def on_device(pipeline: TextClassifyPipeline, network: nn.Module) -> None:
    return None


def search_space(pipeline: TextClassifyPipeline) -> Space:
    return {"pool": POOLINGS, "token_dropout": DROPOUT}


def with_input_names(context: Context, pipeline: TextClassifyPipeline, batch: Batch) -> Context:
    return replace(context, argument="tokens", tokens=pipeline.lexicon.shown(batch.inputs))


def _reader(settings: ClassifySettings) -> TextReader:
    return TextReader(
        text=settings.texts.text or "text",
        label=settings.labels.label or "label",
        id=settings.data.id,
        lines=settings.texts.format == "label-text",
        max_length=settings.texts.max_length,
        reading=settings.reading.remembered(),
        subwords=pretrained.subwords(settings.texts.vectors),
    )


def _table(reader: TextReader, data: Any, y: Any, settings: ClassifySettings) -> Table:
    given = {name: value for name, value in asdict(settings.reading).items() if value is not None}
    table = reader.table(data, None if y is None else [], **given)
    if y is None and table.find(reader.text) == table.find(reader.label):
        raise table.error(reader.text, None, "it cannot be both --text and --label.")
    return table


def _given_valid(
    reader: TextReader, settings: ClassifySettings, seen: SeenData, classes: Classes, train: Texts
) -> Texts:
    data, y = settings.run.valid_data_and_y
    table = _table(reader, data, y, settings)
    texts = reader.texts(table, y, labels=True)
    _, repeated = _learned(seen, classes, texts, text_fingerprints(texts.corpus))
    codes = np.concatenate([classes.codes(each.labels, each.name) for each in (train, texts)])
    repeated |= copies_of_training(train.corpus, texts.corpus, codes)
    if repeated.any():
        note(
            f"{table.name}: left {counted(repeated.sum(), 'text')} out of validation, as the "
            "model learns a copy of each."
        )
    return texts.select(~repeated)


def _learned(seen: SeenData, classes: Classes, texts: Texts, prints: Fingerprints) -> Flags:
    return seen.with_near_copies(seen.sequences_in(prints), partial(_sketches, classes, texts))


def _sketches(classes: Classes, texts: Texts) -> Sketches:
    return text_sketches(texts.corpus, classes.codes(texts.labels, texts.name))


def _describe(texts: Texts, codes: Ints, prints: Fingerprints) -> None:
    lengths, keys = texts.corpus.lengths, prints.steps
    note(
        f"{texts.name}: {counted(len(lengths), 'text')} of {lengths.min():,} to "
        f"{lengths.max():,} tokens; {len(keys) - len(np.unique(keys)):,} repeat an earlier one."
    )
    if unlabelled := np.count_nonzero(codes < 0):
        warn(f"Left out {counted(unlabelled, 'row')} with no label.")
