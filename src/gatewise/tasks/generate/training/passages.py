"""A text as the generator trains on it: a few places in it, each read onwards a span at a time."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.ndimage import maximum_filter1d

from gatewise.arrays import Flags, ranges
from gatewise.estimator.fingerprints import Fingerprints
from gatewise.estimator.seen import SeenData
from gatewise.tasks.shared.text.vocabulary import Corpus
from gatewise.train import Batch

VALIDATION_PASSAGES = 10
SHORTEST_PASSAGE = 200
MOST_VALIDATION_TOKENS = 50_000
# Sampling starts from an empty state, so training returns to one now and then.
SPANS_BETWEEN_RESETS = 32
# A stretch of this many tokens seldom comes twice, unless it was copied.
COPIED_STRETCH = {"character": 64, "word": 16}


def fingerprints(corpus: Corpus, unit: str) -> Fingerprints:
    codes = corpus.codes[corpus.all_positions()]
    return Fingerprints.of_tokens(corpus.types, codes, corpus.lengths, COPIED_STRETCH[unit])


def learned(corpus: Corpus, unit: str, seen: SeenData) -> Flags:
    """For each token but a sequence's first, which is not predicted, whether `seen` holds it."""
    return seen.steps_in(fingerprints(corpus, unit))[ranges(0, corpus.lengths) > 0]


def fit_to_validate(corpus: Corpus, unit: str, seen: SeenData) -> Flags:
    """As `learned`, but flags the new tokens. A few beside a copy may be its unrecognised edge."""
    return ~maximum_filter1d(learned(corpus, unit, seen), 4 * COPIED_STRETCH[unit])


def split(whole: Corpus, share: float) -> tuple[Corpus, Corpus | None]:
    """Cut passages for validation out of one sequence, and give what lies between them first.

    The passages are spread evenly, as names and subjects change over a text: holding out its end
    would hide the last of them from training.
    """
    total = len(whole.codes)
    held = min(int(total * share), MOST_VALIDATION_TOKENS)
    if held < 2:
        return whole, None
    count = min(max(held // SHORTEST_PASSAGE, 1), VALIDATION_PASSAGES)
    lengths = np.full(count, held // count)
    starts = (2 * np.arange(count) + 1) * total // (2 * count) - lengths // 2
    resumes = np.append(0, starts + lengths)
    train = replace(whole, starts=resumes, lengths=np.append(starts, total) - resumes)
    return train, replace(whole, starts=starts, lengths=lengths)


def batches(corpus: Corpus, rows: int, span: int) -> Callable[[int], Batch]:
    """Each row goes on where it stopped, round and round the text, so its state carries over."""
    text = np.concatenate([corpus.codes_of(row) for row in range(len(corpus))])
    first = (np.arange(rows) * len(text) // rows)[:, None] + np.arange(span + 1)

    def batch(step: int) -> Batch:
        tokens = text[(first + step * span) % len(text)].astype(np.int64)
        continues = step % SPANS_BETWEEN_RESETS > 0
        return Batch({"tokens": tokens[:, :-1]}, tokens[:, 1:], per_step=True, continues=continues)

    return batch
