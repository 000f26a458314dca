"""Pretrained vectors, from `--vectors` into the pipeline and the network's first weights."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gatewise.data.text import hub, vectors
from gatewise.errors import GatewiseError
from gatewise.notes import note
from gatewise.tasks.classify.settings import ClassifySettings
from gatewise.tasks.classify.subwords import Subwords
from gatewise.tasks.classify.text_pipeline import TextClassifyPipeline
from gatewise.tasks.shared.text.splitters import plain
from gatewise.tasks.shared.text.vocabulary import Corpus, Vocabulary


def subwords(source: str | None) -> Subwords | None:
    """The tokenizer that goes with the vectors, if they are a model's."""
    return Subwords(hub.read_tokenizer(source)) if source and hub.is_model(source) else None


def add(
    settings: ClassifySettings, pipeline: TextClassifyPipeline, train: Corpus
) -> tuple[ClassifySettings, TextClassifyPipeline, dict[str, Any]]:
    """The settings and the pipeline with the vectors, and the weights that hold them."""
    source, counts = str(settings.texts.vectors), train.counts()
    if tokenizer := pipeline.reader.subwords:
        matrix = hub.read_embeddings(source, tokenizer.size)
        found = vectors.Vectors(tokenizer.names(range(len(matrix))), matrix)
    else:
        found = vectors.read_vector_file(source, counts, plain)
    known = Vocabulary(tuple(found.tokens))
    covered = np.average(known.numbers(counts) > 0, weights=list(counts.values()))
    if not covered:
        raise GatewiseError(
            f"--vectors: {source} has none of the training words. Check its language, and that "
            "it is UTF-8."
        )
    width = found.matrix.shape[1]
    note(
        f"{source}: {len(found.tokens):,} vectors of {width:,} numbers, "
        f"{'tuned' if settings.texts.tune_vectors else 'frozen'}, "
        f"cover {covered:.1%} of the training tokens."
    )
    if Path(source).expanduser().exists():  # a model file names no folder of this machine
        settings = replace(settings, texts=replace(settings.texts, vectors=Path(source).name))
    lexicon = replace(pipeline.lexicon, pretrained=known)
    weights = _weights(found.matrix, settings.texts.tune_vectors)
    return settings, replace(pipeline, lexicon=lexicon, vector_width=width), weights


def _weights(matrix: vectors.Matrix, tuned: bool) -> dict[str, Any]:
    """Vectors come at any scale. Tuned ones are brought to 1, which the learning rate suits."""
    spread = float(np.sqrt(np.mean(np.square(matrix)))) or 1.0
    rows = np.pad(matrix / spread if tuned else matrix, ((1, 0), (0, 0)))
    return {
        "embedding.pretrained.weight": rows,
        "embedding.pretrained_spread": np.float32(1 if tuned else spread),
    }
