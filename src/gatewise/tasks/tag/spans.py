"""Tags that mark spans, such as B-PER, I-PER and O."""

import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from gatewise.arrays import Flags, Floats, Ints

# Besides BIO, there is BIOES, and BILOU, whose L and U are its E and S.
_SPAN_TAG = re.compile(r"O|[BIESLU]([-_].+)?")


def marks_spans(tags: Iterable[str]) -> bool:
    tags = list(tags)
    return all(map(_SPAN_TAG.fullmatch, tags)) and any(tag[0] in "BI" for tag in tags)


def spans(tags: Sequence[str]) -> Iterator[tuple[str, int, int]]:
    """Each span's kind, start and end. As in the CoNLL scorer, a stray I- begins a span."""
    kind, start = None, 0
    for place, tag in enumerate([*tags, "O"]):
        if kind is not None and (tag[0] not in "IEL" or tag[2:] != kind):
            yield kind, start, place
            kind = None
        if kind is None and tag[0] != "O":
            kind, start = tag[2:], place
        if kind is not None and tag[0] in "ELSU":
            yield kind, start, place + 1
            kind = None


def allowed_steps(tags: Sequence[str]) -> Flags:
    """Whether each tag may follow each other one. A last row stands for a sentence's start."""
    return np.array(
        [
            [tag[0] not in "IEL" or (before[0] in "BI" and before[2:] == tag[2:]) for tag in tags]
            for before in (*tags, "O")
        ]
    )


def best_path(logits: Floats, allowed: Flags) -> Ints:
    """The likeliest tags for one sentence that take only allowed steps (Viterbi)."""
    path = logits.argmax(axis=1)
    if allowed[np.append(-1, path[:-1]), path].all():
        return path
    penalties = np.where(allowed, 0, -np.inf)
    totals, before = penalties[-1] + logits[0], []
    for scores in logits[1:]:
        options = totals[:, None] + penalties[:-1]
        before.append(options.argmax(axis=0))
        totals = options.max(axis=0) + scores
    path[-1] = totals.argmax()
    for place in reversed(range(len(before))):
        path[place] = before[place][path[place + 1]]
    return path
