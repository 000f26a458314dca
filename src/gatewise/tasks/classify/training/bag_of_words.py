"""A linear model on the counts of a text's words, their parts and their pairs.

It is the text classifier's baseline, and a part of its network too: counts suit a topic, which
shows in many words, better than a recurrent layer trained on little data does. Its weights have a
row of biases, and then a row for each feature of the lexicon.
"""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from gatewise.arrays import Floats, Ints, length_buckets
from gatewise.estimator.linear import real_steps
from gatewise.estimator.logistic import fit_logistic, sample_of
from gatewise.tasks.classify.text_pipeline import TextClassifyPipeline
from gatewise.tasks.shared.text.lexicon import TOKENS_IN_A_CALL, EncodedText
from gatewise.tasks.shared.text.vocabulary import UNKNOWN

# With many classes, features share rows to stay within this.
MOST_WEIGHTS = 2_000_000
# The network looks up a weight for each feature of each token and each class at once.
MOST_CLASSES_BLENDED = 256
PENALTY = 0.3
# How much a part of a word, and a pair of words, count beside a word.
PART, PAIR = 0.4, 0.7
FEATURES_OF_A_TOKEN = 7


class Blend(nn.Module):
    """Mixes the linear model's logits into others. No gradient trains it."""

    def __init__(self, pipeline: TextClassifyPipeline) -> None:
        super().__init__()
        self.kept = nn.Buffer(torch.ones(()))
        self.bias = nn.Buffer(torch.zeros(len(pipeline.classes)))
        self.weights = nn.Buffer(torch.zeros(_shape(pipeline)))

    def forward(self, logits: Tensor, tokens: Tensor, lengths: Tensor) -> Tensor:
        known = (tokens != UNKNOWN) & real_steps(tokens, lengths)[..., None]
        rows = torch.where(known, _rows(tokens, len(self.weights)), 0)
        sums = nn.functional.embedding(rows, self.weights).sum(2).sum(1)
        return self.kept * logits + self.bias + sums / lengths.clamp(min=1)[:, None] ** 0.5

    def set(self, share: float, weights: Floats, shift: Floats) -> None:
        """Give this share to a linear model, with `shift` added to its logits."""
        self.kept.fill_(1 - share)
        self.bias.copy_(torch.tensor(share * (weights[0] + shift)))
        self.weights[1:].copy_(torch.tensor(share * weights[1:]))


def fit(
    pipeline: TextClassifyPipeline,
    encoded: EncodedText,
    codes: Ints,
    sample_weight: Floats,
    start: Floats | None,
) -> Floats:
    shape = _shape(pipeline)
    width = int(FEATURES_OF_A_TOKEN * encoded.corpus.lengths.mean()) + shape[1]
    chosen = sample_of(np.flatnonzero(codes >= 0), width)
    groups = [chosen[at] for at in length_buckets(encoded.corpus.lengths[chosen], TOKENS_IN_A_CALL)]
    counts = sparse.vstack(
        [_counts(pipeline.lexicon.inputs(encoded, rows), shape[0]) for rows in groups], "csr"
    )
    order = np.concatenate(groups)
    codes, sample_weight = codes[order], sample_weight[order]
    scales = _scales(pipeline, counts, codes, sample_weight)[:, None]
    start = np.zeros(shape) if start is None else start
    x = (counts @ sparse.diags_array(scales[1:, 0])).tocsr()
    return fit_logistic(x, codes, sample_weight, start / scales, PENALTY) * scales


def logits(pipeline: TextClassifyPipeline, encoded: EncodedText, weights: Floats) -> Floats:
    def linear(inputs: Any) -> Floats:
        return _counts(inputs, len(weights)) @ weights[1:] + weights[0]

    return pipeline.logits(encoded, linear)


def _shape(pipeline: TextClassifyPipeline) -> tuple[int, int]:
    classes = len(pipeline.classes)
    return min(max(pipeline.lexicon.size, 2), MOST_WEIGHTS // classes), classes


def _rows(features: Any, count: int) -> Any:
    return 1 + (features + count - 2) % (count - 1)


def _counts(inputs: Any, rows: int) -> sparse.csr_array:
    """(texts, rows - 1), over the root of each text's length."""
    tokens, lengths = inputs["tokens"], inputs["lengths"]
    known = tokens != UNKNOWN
    texts = known.nonzero()[0]
    entries = lengths[texts].astype(np.float32) ** -0.5, (texts, _rows(tokens[known], rows) - 1)
    return sparse.csr_array(entries, shape=(len(tokens), rows - 1))


def _scales(
    pipeline: TextClassifyPipeline, counts: sparse.csr_array, codes: Ints, sample_weight: Floats
) -> Floats:
    """For each row of weights, how freely it may grow.

    That is more for a feature that is rare, as in TF-IDF, and for one that leans to some class, as
    in Wang and Manning's NBSVM.
    """
    shares, lexicon = pipeline.classes.shares, pipeline.lexicon
    by_class = (counts > 0).T @ (np.eye(len(shares))[codes] * sample_weight[:, None])
    rarity = 1 + np.log((1 + sample_weight.sum()) / (1 + by_class.sum(axis=1)))
    smoothed = by_class + len(shares) * shares
    logs = np.log(smoothed / smoothed.sum(axis=0))
    leaning = np.sqrt((logs - (logs @ shares)[:, None]) ** 2 @ shares)
    # The lexicon numbers its words first, then the parts of words, then the pairs.
    features = np.arange(1, counts.shape[1] + 1)
    kinds = np.select(
        [features <= len(lexicon.words), features < lexicon.features.size], [1, PART], PAIR
    )
    scales = kinds * np.sqrt(rarity * (leaning + 0.05))
    typical_norm = np.sqrt((counts.power(2) @ scales**2).mean())
    return np.append(1.0, scales / (typical_norm or 1.0))
