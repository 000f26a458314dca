"""Accuracy by token, and precision, recall and F1 by span."""

import math

import numpy as np
import pandas as pd

from gatewise.arrays import Ints, run_containing
from gatewise.estimator.report import Report
from gatewise.estimator.verdict import accuracy_margin
from gatewise.tasks.shared.text.vocabulary import UNKNOWN
from gatewise.tasks.tag.pipeline import TagPipeline
from gatewise.tasks.tag.spans import marks_spans, spans
from gatewise.tasks.tag.training.examples import UNTAGGED, TaggedExamples
from gatewise.wording import counted, listed

BASELINE = "each word's usual tag"

# A kind, and where it starts and ends.
Items = set[tuple[str, int, int]]


def score(
    title: str, pipeline: TagPipeline, examples: TaggedExamples, words: Ints, predicted: Ints
) -> Report:
    """`words` numbers each token. With BIO tags the headline is span F1, as most tokens are O."""
    at, by_span = examples.tagged, marks_spans(pipeline.tags)
    unknown = words[at] == UNKNOWN
    actual = _items(examples, examples.codes, by_span)

    def metrics(chosen: Ints) -> dict[str, float]:
        right = chosen[at] == examples.codes[at]
        spanwise = _agreement(actual, _items(examples, chosen, True)) if by_span else {}
        return {
            **{f"span_{name}": value for name, value in spanwise.items()},
            "accuracy": float(right.mean()),
            "unknown_word_accuracy": float(right[unknown].mean()) if unknown.any() else math.nan,
        }

    sentences = run_containing(examples.corpus.starts, at)
    margin, on_margin = accuracy_margin(predicted[at] == examples.codes[at], sentences)
    notes = [f"{unknown.mean():.1%} of the tokens are unknown words.", *on_margin]
    if new := examples.tags[len(pipeline.tags) :]:
        notes.append(f"The model has no tag {listed(new, 10)}, so those tokens count as errors.")
    found = _items(examples, predicted, by_span)
    return Report(
        f"{title}: {counted(len(at), 'token')}",
        metrics(predicted),
        {BASELINE: metrics(np.array(pipeline.usual_tags)[words])},
        {"by_span" if by_span else "by_tag": _by_kind(actual, found)},
        notes,
        higher_is_better=True,
        margin=_f1_margin(actual, found, examples.corpus.starts) if by_span else margin,
    )


def _items(examples: TaggedExamples, codes: Ints, by_span: bool) -> Items:
    """The spans, or else each token. Where the truth is missing, nothing counts."""
    names = np.array([*examples.tags, "O"])[np.where(examples.codes == UNTAGGED, UNTAGGED, codes)]
    if not by_span:
        return {(str(names[place]), place, place + 1) for place in examples.tagged.tolist()}
    return {
        (kind, first + start, first + stop)
        for first, length in zip(examples.corpus.starts, examples.corpus.lengths, strict=True)
        for kind, start, stop in spans(names[first : first + length].tolist())
    }


def _agreement(actual: Items, predicted: Items) -> dict[str, float]:
    right = len(actual & predicted)
    return {
        "f1": 2 * right / max(len(actual) + len(predicted), 1),
        "precision": right / max(len(predicted), 1),
        "recall": right / max(len(actual), 1),
    }


def _f1_margin(actual: Items, predicted: Items, sentence_starts: Ints) -> float:
    """F1 is an accuracy: the share of the actual and the predicted spans that are both."""
    if not (every := sorted([*actual, *predicted])):
        return math.inf
    hits = np.array([each in actual and each in predicted for each in every])
    starts = np.array([start for _, start, _ in every])
    return accuracy_margin(hits, run_containing(sentence_starts, starts))[0]


def _by_kind(actual: Items, predicted: Items) -> pd.DataFrame:
    kinds: dict[str, tuple[Items, Items]] = {}
    for side, items in enumerate((actual, predicted)):
        for item in items:
            kinds.setdefault(item[0], (set(), set()))[side].add(item)
    return pd.DataFrame(
        {"tag": kind, **_agreement(*kinds[kind]), "examples": len(kinds[kind][0])}
        for kind in sorted(kinds)
    )
