"""What a network is told about each token: a few features, whose embeddings it adds up."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from gatewise.arrays import Ints, length_buckets
from gatewise.interface.pipeline import Network
from gatewise.stored import Stored
from gatewise.tasks.shared.text.settings import WordSettings
from gatewise.tasks.shared.text.splitters import plain
from gatewise.tasks.shared.text.vocabulary import UNKNOWN, Corpus, Vocabulary

TOKENS_IN_A_CALL = 8192
TOKENS_FOR_PAIRS = 2_000_000
# Every step updates the whole table, so a wide embedding keeps fewer parts of words, and pairs.
MOST_EXTRA_WEIGHTS = 30_000 * 64


def _subword_features(token: str) -> list[str]:
    """The word and parts of it, which it shares with its relatives and its misspellings."""
    starts = [token[:size] if len(token) >= size else "" for size in (4, 5, 7)]
    ending, middle = token[-4:] if len(token) > 4 else "", token[2:7] if len(token) > 6 else ""
    return [token, *starts, ending, middle]


def _shape_features(token: str) -> list[str]:
    """The word, its first and last characters, and the pattern of its capitals and digits."""
    word = re.sub(r"\d", "0", plain(token))
    kinds = "".join(
        "A" if c.isupper() else "a" if c.isalpha() else "0" if c.isdigit() else c for c in token
    )
    ends = [word[-size:] if len(word) > size else "" for size in (1, 2, 3, 4, 5)]
    starts = [word[:size] if len(word) > size else "" for size in (1, 2, 3, 4, 5)]
    return [word, re.sub(r"(.)\1{2,}", r"\1\1", kinds), *ends, *starts]


# Each gives a fixed number of features, the word itself first, and "" for one that it lacks.
# Saved models name these, so they never change.
FEATURES: dict[str, Callable[[str], list[str]]] = {
    "meaning": _subword_features,
    "form": _shape_features,
}


@dataclass(frozen=True)
class EncodedText:
    """A corpus, and for each of its types the numbers of its features and pretrained vector."""

    corpus: Corpus
    features: Ints
    vectors: Ints | None


@dataclass(frozen=True)
class Lexicon(Stored):
    """The features that training saw. An unknown word still has some, such as its ending.

    Attributes:
        kind: Which of `FEATURES` describes a token.
        features: Each as its place in that description, a colon, and its text.
        pairs: Words that are often neighbours, as `first * features.size + second`, in order. A
            pair is a further feature of its second word.
        pretrained: The tokens that have a pretrained vector.
    """

    kind: Literal["meaning", "form"]
    features: Vocabulary
    pairs: tuple[int, ...] = ()
    pretrained: Vocabulary | None = None

    @classmethod
    def fit(cls, corpus: Corpus, kind: Any, settings: WordSettings) -> Self:
        words: Counter[str] = Counter()
        parts: Counter[str] = Counter()
        for token, times in corpus.counts().items():
            for place, feature in enumerate(_described(token, kind)):
                if feature:
                    (parts if place else words)[feature] += times
        kept = (
            Vocabulary.fit(words, settings.min_count, settings.vocabulary),
            Vocabulary.fit(parts, 2, _most_extras(settings)),
        )
        return cls(kind, Vocabulary(kept[0].tokens + kept[1].tokens))

    def with_pairs(self, corpus: Corpus, settings: WordSettings) -> Self:
        """Add the commonest pairs of neighbours, from a bounded sample of the sequences."""
        words = self.encode(corpus).features[:, 0]
        stride = int(corpus.lengths.sum()) // TOKENS_FOR_PAIRS + 1
        sample = (words[corpus.codes_of(row)] for row in range(0, len(corpus), stride))
        keys = np.concatenate([self._pair_keys(sequence) for sequence in sample])
        keys, counts = np.unique(keys[keys > 0], return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[: _most_extras(settings)]
        return replace(self, pairs=tuple(np.sort(keys[commonest[counts[commonest] > 1]]).tolist()))

    @property
    def size(self) -> int:
        """The rows that the table of embeddings needs."""
        return self.features.size + len(self.pairs)

    @property
    def words(self) -> list[str]:
        return [name[2:] for name in self.features.tokens if name.startswith("0:")]

    def encode(self, corpus: Corpus) -> EncodedText:
        # A last row of unknown features stands for padding.
        types = [*corpus.types, ""]
        names = (feature for token in types for feature in _described(token, self.kind))
        features = self.features.numbers(names).reshape(len(types), -1)
        vectors = self.pretrained.numbers(types) if self.pretrained else None
        return EncodedText(corpus, features, vectors)

    def inputs(self, encoded: EncodedText, rows: Ints) -> dict[str, NDArray[Any]]:
        """Some rows, as the network takes them."""
        codes = encoded.corpus.padded(encoded.corpus.codes, rows, -1)
        features = encoded.features[codes]
        if self.pairs:
            keys = self._pair_keys(features[..., 0])
            places = np.searchsorted(self._pairs, keys)
            known = self._pairs.take(places, mode="clip") == keys
            features = np.dstack([features, np.where(known, places + self.features.size, UNKNOWN)])
        vectors = {} if encoded.vectors is None else {"vectors": encoded.vectors[codes]}
        return {"tokens": features, **vectors, "lengths": encoded.corpus.lengths[rows]}

    def run(self, encoded: EncodedText, network: Network) -> Iterator[tuple[Ints, NDArray[Any]]]:
        """Every row once, a group at a time, with the network's output for it."""
        for rows in length_buckets(encoded.corpus.lengths, TOKENS_IN_A_CALL):
            yield rows, network(self.inputs(encoded, rows))

    def probe(self, batch: int, steps: int) -> dict[str, NDArray[Any]]:
        rng, width = np.random.default_rng(0), len(_described("", self.kind)) + bool(self.pairs)
        inputs = {"tokens": rng.integers(self.size, size=(batch, steps, width))}
        if self.pretrained:
            inputs["vectors"] = rng.integers(self.pretrained.size, size=(batch, steps))
        return inputs | {"lengths": steps - np.arange(batch) % steps}

    def shown(self, inputs: Any) -> list[list[str]]:
        """The words that a batch of inputs stands for, with "?" for an unknown one."""
        names = ["?", *self.words]
        rows = [[names[number] for number in row] for row in inputs["tokens"][..., 0].tolist()]
        if self.pretrained:
            others = ["?", *self.pretrained.tokens]
            rows = [
                [others[number] if number else name for name, number in zip(*pair, strict=True)]
                for pair in zip(rows, inputs["vectors"].tolist(), strict=True)
            ]
        return [row[:end] for row, end in zip(rows, inputs["lengths"].tolist(), strict=True)]

    @cached_property
    def _pairs(self) -> Ints:
        return np.array(self.pairs)

    def _pair_keys(self, words: Ints) -> Ints:
        """For each word, its pair with the one before; 0 where either is unknown."""
        before = np.zeros_like(words)
        before[..., 1:] = words[..., :-1]
        return np.where((before > 0) & (words > 0), before * self.features.size + words, 0)


def _most_extras(settings: WordSettings) -> int:
    return MOST_EXTRA_WEIGHTS // settings.embedding


def _described(token: str, kind: str) -> list[str]:
    return [text and f"{place}:{text}" for place, text in enumerate(FEATURES[kind](token))]
