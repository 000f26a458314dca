"""What the tasks on text share: the search for copies, word embeddings and a training budget."""

from typing import TypeVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from gatewise.arrays import Flags, Ints
from gatewise.estimator.fingerprints import Fingerprints
from gatewise.estimator.near_copies import FEWEST_EXAMPLES
from gatewise.estimator.near_texts import near_texts
from gatewise.estimator.seen import SeenData
from gatewise.estimator.sketches import Sketches
from gatewise.settings import TaskSettings
from gatewise.tasks.shared.text.lexicon import Lexicon
from gatewise.tasks.shared.text.settings import WordSettings
from gatewise.tasks.shared.text.vocabulary import UNKNOWN, Corpus

# A rare feature is hardly trained, and should then add next to nothing.
INITIAL_SPREAD = 0.02
FEWEST_STEPS, MOST_STEPS, FEWEST_EPOCHS = 200, 3000, 2
MOST_VALIDATION_EXAMPLES = 4000

S = TypeVar("S", bound=TaskSettings)


def with_validation(settings: S, examples: int, share: float) -> S:
    """A large set holds out less than `share`, and so little that a refit would add nothing."""
    capped = min(share, MOST_VALIDATION_EXAMPLES / examples)
    return settings.with_defaults(valid_share=capped, refit=capped == share)


def text_fingerprints(corpus: Corpus) -> Fingerprints:
    return Fingerprints.of_texts(corpus.types, corpus.codes[corpus.all_positions()], corpus.lengths)


def text_sketches(corpus: Corpus, classes: Ints | int = -1) -> Sketches:
    words, classes = corpus.codes[corpus.all_positions()], np.full(len(corpus), classes)
    return Sketches.of_texts(corpus.types, words, corpus.lengths, classes)


def near_copies(*parts: Corpus, classes: Ints | int = -1) -> Ints:
    """For each text of each part, a number that it shares with its near-copies."""
    types = [token.casefold() for each in parts for token in each.types]
    numbers = pd.factorize(np.array(types, object))[0]
    starts = np.cumsum([0, *(len(each.types) for each in parts[:-1])])
    codes = [x.codes[x.all_positions()] + start for x, start in zip(parts, starts, strict=True)]
    lengths = np.concatenate([each.lengths for each in parts])
    return near_texts(numbers[np.concatenate(codes)], lengths, np.full(len(lengths), classes))


def copies_of_training(train: Corpus, valid: Corpus, classes: Ints | int = -1) -> Flags:
    """For each text of `valid`, whether it has a near-copy in `train`."""
    groups = near_copies(train, valid, classes=classes)
    return np.isin(groups[len(train) :], groups[: len(train)])


def with_text_signatures(seen: SeenData, learned: Corpus, classes: Ints | int = -1) -> SeenData:
    """The record, now able to recognise near-copies of these texts too."""
    if len(learned) < FEWEST_EXAMPLES:
        return seen
    sketches = text_sketches(learned, classes).pool(near_copies(learned, classes=classes))
    return seen.with_signatures(sketches, text_fingerprints(learned))


def steps_for(examples: int, batch_size: int, epochs: int) -> int:
    """A small set gets more epochs than that, and a large one fewer."""
    in_epoch = -(-examples // batch_size)
    return max(min(epochs * in_epoch, MOST_STEPS), FEWEST_EPOCHS * in_epoch, FEWEST_STEPS)


class WordEmbedding(nn.Module):
    """A token's vector: the sum of its features' embeddings, and of its pretrained vector's image.

    Args:
        pretrained_width: The width of the pretrained vectors, or 0 when there are none.
        tuned: Whether training changes them.
    """

    def __init__(
        self,
        lexicon: Lexicon,
        settings: WordSettings,
        pretrained_width: int = 0,
        tuned: bool = False,
    ) -> None:
        super().__init__()
        self.token_dropout = settings.token_dropout
        self.features = nn.Embedding(lexicon.size, settings.embedding, padding_idx=UNKNOWN)
        with torch.no_grad():
            self.features.weight *= INITIAL_SPREAD
        if lexicon.pretrained:
            shape = (lexicon.pretrained.size, pretrained_width)
            self.pretrained = nn.Embedding.from_pretrained(
                torch.zeros(shape), freeze=not tuned, padding_idx=UNKNOWN
            )
            self.pretrained_spread = nn.Buffer(torch.ones(()))
            self.projection = nn.Linear(pretrained_width, settings.embedding, bias=False)
        self.norm = nn.LayerNorm(settings.embedding) if settings.embedding_norm else nn.Identity()

    def forward(self, features: Tensor, vectors: Tensor | None = None) -> Tensor:
        """features: (batch, steps, n). vectors: (batch, steps). Gives (batch, steps, embedding)."""
        x = self._training_sum(features) if self.training else self.features(features).sum(2)
        if vectors is not None:
            x = x + self.projection(self.pretrained(vectors)) / self.pretrained_spread
        return self.norm(x)

    def _training_sum(self, features: Tensor) -> Tensor:
        """Leaving features out at random teaches the network what to do with an unknown word."""
        kept = torch.rand(features.shape, device=features.device) >= self.token_dropout
        sums = nn.functional.embedding_bag(
            (features * kept).flatten(0, 1), self.features.weight, mode="sum", padding_idx=UNKNOWN
        )
        return sums.unflatten(0, features.shape[:2]) / (1 - self.token_dropout)
