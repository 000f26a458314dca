"""A text as the generator trains on it: a few places in it, each read onwards a span at a time."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.ndimage import maximum_filter1d

from gatewise.arrays import Flags, Ints, offsets_of, ranges, run_containing
from gatewise.estimator.fingerprints import Fingerprints, Hashes
from gatewise.estimator.seen import SeenData
from gatewise.estimator.signatures import MOST_EXAMPLES
from gatewise.tasks.generate.pipeline import START
from gatewise.tasks.shared.text.splitters import words
from gatewise.tasks.shared.text.vocabulary import Corpus
from gatewise.tasks.shared.training.words import text_sketches, with_text_signatures
from gatewise.train import Batch

VALIDATION_PASSAGES = 10
SHORTEST_PASSAGE = 200
MOST_VALIDATION_TOKENS = 50_000
# Sampling starts from an empty state, so training returns to one now and then.
SPANS_BETWEEN_RESETS = 32
# A stretch of this many tokens seldom comes twice, unless it was copied.
COPIED_STRETCH = {"character": 64, "word": 16}
# A line this long is a copy wherever it comes again. A shorter one may be a common phrase.
COPIED_LINE = {"character": 32, "word": 8}


def remembering(corpus: Corpus, unit: str, seen: SeenData) -> SeenData:
    """The record, with the text as it runs on, and with each line as one step."""
    text, lines = _text_and_lines(corpus, unit)
    long = np.flatnonzero(lines.lengths >= COPIED_LINE[unit])
    seen = seen.including(text, _one_step_each(lines.wholes[long]))
    signed = np.random.default_rng(0).permutation(long)[:MOST_EXAMPLES]
    return with_text_signatures(seen, _as_words(corpus, lines, signed, unit))


def learned(corpus: Corpus, unit: str, seen: SeenData) -> Flags:
    """Two rows: for each token that is predicted, whether `seen` holds it, and whether it may."""
    text, lines = _text_and_lines(corpus, unit)
    held = seen.steps_in(text) | seen.steps_in(_one_step_each(lines.wholes)).repeat(lines.lengths)
    doubted = np.logical_and.reduceat(held, lines.offsets[:-1])
    long = np.flatnonzero(lines.lengths >= COPIED_LINE[unit])
    doubted[long] = seen.with_near_copies(
        doubted[long], lambda: text_sketches(_as_words(corpus, lines, long, unit))
    )[1]
    return np.stack([held, held | doubted.repeat(lines.lengths)])[:, ranges(0, corpus.lengths) > 0]


def _as_words(corpus: Corpus, lines: Fingerprints, chosen: Ints, unit: str) -> Corpus:
    starts, offsets = lines.offsets[chosen], offsets_of(corpus.lengths)
    starts += (corpus.starts - offsets[:-1])[run_containing(offsets, starts)]
    each = replace(corpus, starts=starts, lengths=lines.lengths[chosen])
    gap = " " if unit == "word" else ""
    return Corpus.of(words(gap.join(each[row])) for row in range(len(each)))


def _text_and_lines(corpus: Corpus, unit: str) -> tuple[Fingerprints, Fingerprints]:
    codes = corpus.codes[corpus.all_positions()]
    text = Fingerprints.of_tokens(corpus.types, codes, corpus.lengths, COPIED_STRETCH[unit])
    breaks = np.flatnonzero(np.array([token == START for token in corpus.types])[codes])
    return text, replace(text, offsets=np.union1d(text.offsets, breaks))


def _one_step_each(hashes: Hashes) -> Fingerprints:
    return Fingerprints(hashes, np.arange(len(hashes) + 1))


def unlearned(corpus: Corpus, unit: str, seen: SeenData) -> Flags:
    """The tokens that are neither `learned` nor near those, where a copy may go unrecognised."""
    return ~maximum_filter1d(learned(corpus, unit, seen)[1], 4 * COPIED_STRETCH[unit])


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
