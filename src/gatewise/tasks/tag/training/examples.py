"""Tagged sentences as numbers: split, dealt into batches, and summed up as a pipeline."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from gatewise.arrays import Flags, Ints
from gatewise.data.text.tagged import Sentences
from gatewise.errors import GatewiseError
from gatewise.estimator.seen import SeenData
from gatewise.estimator.signatures import SHARE_IN_GROUPS
from gatewise.estimator.splitting import copy_groups, held_out
from gatewise.tasks.shared.text.lexicon import Lexicon
from gatewise.tasks.shared.text.vocabulary import UNKNOWN, Corpus
from gatewise.tasks.shared.training.words import (
    copies_of_training,
    near_copies,
    text_fingerprints,
    text_sketches,
    with_text_signatures,
)
from gatewise.tasks.tag import spans
from gatewise.tasks.tag.pipeline import TagPipeline
from gatewise.tasks.tag.settings import TagSettings
from gatewise.train import Batch, Sampler
from gatewise.wording import listed

MOST_TAGS = 2000
# A file with no breaks between its sentences is trained on in pieces of this many tokens.
LONGEST_SENTENCE = 256
UNTAGGED = -1


@dataclass(frozen=True)
class TaggedExamples:
    """Sentences, and for each of the corpus's codes a place in `tags`, or `UNTAGGED`."""

    name: str
    corpus: Corpus
    tags: list[str]
    codes: Ints

    @classmethod
    def of(cls, sentences: Sentences, known: tuple[str, ...] = ()) -> Self:
        """The `known` tags keep their numbers, and any others follow."""
        found = set(sentences.tags) - {None}
        if not found:
            raise GatewiseError(f"{sentences.name} has no tags. Check --tag.")
        tags = [*known, *sorted(map(str, found - set(known)))]
        codes = pd.Index(tags).get_indexer(pd.Index(sentences.tags, dtype=object))
        return cls(sentences.name, Corpus.of(sentences.tokens), tags, codes)

    @property
    def tagged(self) -> Ints:
        """The positions of these sentences' tokens that have a tag."""
        positions = self.corpus.all_positions()
        return positions[self.codes[positions] != UNTAGGED]

    def select(self, rows: Flags) -> Self:
        return replace(self, corpus=self.corpus.select(rows))

    def in_pieces(self) -> Self:
        return replace(self, corpus=self.corpus.cut(LONGEST_SENTENCE)[0])

    def split(self, share: float, seed: int, seen: SeenData) -> tuple[Self, Self]:
        """For training and for validation. No copied or learned sentence validates."""
        if not share or not seen.complete:
            return self, self.select(np.zeros(len(self.corpus), bool))
        units = near_copies(self.corpus)
        matter = units.max() + 1 < (1 - SHARE_IN_GROUPS) * len(units)
        groups = copy_groups(text_fingerprints(self.corpus), units if matter else None)
        chosen = held_out(groups, None, share, seed, self._known(seen)[1])
        return self.select(~chosen), self.select(chosen)

    def learned(self, seen: SeenData, train: Corpus | None = None) -> Flags:
        """Two rows: for each of `tagged`, whether `seen` holds its sentence, and whether it may.

        Where the sentences that it holds are at hand, as `train`, more near-copies are found.
        """
        pieces = self.in_pieces()
        known = pieces._known(seen)
        if train is not None:
            known[1] |= copies_of_training(train, pieces.corpus)
        learned = known.repeat(pieces.corpus.lengths, axis=1)
        return learned[:, self.codes[pieces.corpus.all_positions()] != UNTAGGED]

    def added_to(self, seen: SeenData) -> SeenData:
        return with_text_signatures(seen.including(text_fingerprints(self.corpus)), self.corpus)

    def _known(self, seen: SeenData) -> Flags:
        held = seen.sequences_in(text_fingerprints(self.corpus))
        return seen.with_near_copies(held, lambda: text_sketches(self.corpus))

    def with_tags_of(self, chosen: Flags) -> Self:
        """With no tag left for the rest of `tagged`."""
        codes = self.codes.copy()
        codes[self.tagged[~chosen]] = UNTAGGED
        return replace(self, codes=codes)

    def batches(self, lexicon: Lexicon, size: int, seed: int) -> Callable[[int], Batch]:
        """Padding and tokens without a tag have a weight of 0."""
        encoded = lexicon.encode(self.corpus)
        sampler = Sampler(len(self.corpus), size, seed, self.corpus.lengths)

        def batch(step: int) -> Batch:
            rows = sampler.rows(step)
            codes = self.corpus.padded(self.codes, rows, UNTAGGED)
            weight = (codes != UNTAGGED).astype(np.float32)
            return Batch(lexicon.inputs(encoded, rows), codes.clip(min=0), weight, per_step=True)

        return batch


def fit_pipeline(train: TaggedExamples, settings: TagSettings) -> TagPipeline:
    tags, at = train.tags, train.tagged
    if not 2 <= len(tags) <= MOST_TAGS or not len(at):
        raise GatewiseError(
            f"{train.name}: a tagger needs 2 to {MOST_TAGS:,} different tags to train on, and "
            f"there are {len(tags):,}: {listed(tags, 5)}. Check --tag."
        )
    lexicon = Lexicon.fit(train.corpus, "form", settings.words)
    words = lexicon.encode(train.corpus).features[train.corpus.codes[at], 0]
    return TagPipeline(
        columns=settings.columns,
        reading=settings.reading.remembered(),
        lexicon=lexicon,
        tags=tuple(tags),
        usual_tags=_usual_tags(words, train.codes[at], len(lexicon.words)),
        strict_spans=spans.marks_spans(tags) and _takes_only_allowed_steps(train),
    )


def _usual_tags(words: Ints, codes: Ints, count: int) -> tuple[int, ...]:
    """An unknown word is most like those that were seen once."""
    rare = codes[np.bincount(words)[words] == 1]
    fallback = int(np.bincount(rare if len(rare) else codes).argmax())
    pairs = Counter(zip(words.tolist(), codes.tolist(), strict=True)).most_common()
    usual = {word: code for (word, code), _ in reversed(pairs) if word != UNKNOWN}
    return tuple(usual.get(word, fallback) for word in range(count + 1))


def _takes_only_allowed_steps(examples: TaggedExamples) -> bool:
    at = np.intersect1d(examples.tagged, examples.tagged + 1)
    return bool(
        spans.allowed_steps(examples.tags)[examples.codes[at - 1], examples.codes[at]].all()
    )
