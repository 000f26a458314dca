"""A text as the generator trains on it: a few places in it, each read onwards a span at a time."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gatewise.tasks.shared.text.vocabulary import Corpus
from gatewise.train import Batch

VALIDATION_PASSAGES = 10
SHORTEST_PASSAGE = 200
MOST_VALIDATION_TOKENS = 50_000
# Sampling starts from an empty state, so training returns to one now and then.
SPANS_BETWEEN_RESETS = 32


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
