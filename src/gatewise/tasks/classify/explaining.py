"""Which channels and steps, or which words, made a classifier's prediction."""

from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from gatewise.arrays import Flags, Floats, Ints, offsets_of, ranges, run_numbers
from gatewise.data import FilePath
from gatewise.interface.pipeline import Network
from gatewise.notes import note
from gatewise.tasks.classify.classes import Classes
from gatewise.tasks.classify.pipeline import SensorClassifyPipeline
from gatewise.tasks.classify.text_pipeline import TextClassifyPipeline
from gatewise.tasks.shared.attribution import BASE, beside_ids, contributions
from gatewise.tasks.shared.sensors.explaining import explain_sequences
from gatewise.tasks.shared.text.vocabulary import Corpus

# A probability levels off near 1, so evidence that came second would seem to count for nothing.
UNIT = "the log-odds of the predicted class"
# A longer text is cut into this many phrases, or the work would grow with its length squared.
MOST_PARTS = 100


def explain_sensors(
    pipeline: SensorClassifyPipeline,
    data: Any,
    network: Network,
    plot: FilePath | None,
    **reading: Any,
) -> pd.DataFrame:
    recordings, measure = pipeline.read(data, **reading), partial(_log_odds, pipeline.classes)
    return explain_sequences(pipeline, recordings, network, measure, UNIT, plot)


def explain_texts(
    pipeline: TextClassifyPipeline,
    data: Any,
    network: Network,
    plot: FilePath | None,
    **reading: Any,
) -> pd.DataFrame:
    """For each text, a base row and a row for each word."""
    ids, texts = pipeline.ids_and_texts(data, **reading)
    corpus, encoded = texts.corpus, pipeline.encode(texts)
    whole, parts = pipeline.logits(encoded, network), corpus.lengths.clip(max=MOST_PARTS)

    def answer(rows: Ints, present: Flags) -> Floats:
        shorter = replace(encoded, corpus=_with_only(corpus.select(rows), present))
        return _log_odds(pipeline.classes, pipeline.logits(shorter, network), whole[rows])

    shares = contributions(parts, corpus.lengths, answer)[:, 0]
    note(f"Contributions add up to {UNIT}, each against the text without that word.")
    owners, names, positions = run_numbers(parts + 1), [], []
    for row, count in enumerate(parts):
        words, edges = corpus[row], -(-np.arange(count + 1) * corpus.lengths[row] // max(count, 1))
        names += [BASE, *(" ".join(words[start:stop]) for start, stop in pairwise(edges))]
        positions += [0, *(edges[:-1] + 1)]
    columns = {
        "prediction": pipeline.classes.answers(whole)["prediction"][owners],
        "position": positions,
        "input": names,
        "contribution": shares,
    }
    if plot:
        from gatewise.tasks.classify.plot import draw  # matplotlib is slow to load

        draw(pd.DataFrame(columns), plot)
    return beside_ids(ids, owners, columns, "text")


def _with_only(corpus: Corpus, present: Flags) -> Corpus:
    """Each text is cut into equal parts, one for each column of `present`."""
    owners = run_numbers(corpus.lengths)
    kept = present[owners, ranges(0, corpus.lengths) * present.shape[1] // corpus.lengths[owners]]
    lengths = np.bincount(owners[kept], minlength=len(corpus))
    codes = corpus.codes[corpus.all_positions()[kept]]
    return Corpus(corpus.types, codes, offsets_of(lengths)[:-1], lengths)


def _log_odds(classes: Classes, logits: Floats, unchanged: Floats) -> Floats:
    """By `logits`, of the class that is predicted from `unchanged`."""
    chosen = classes.decide(classes.probabilities(unchanged))[:, None] == np.arange(len(classes))
    scores = classes.scale * logits.astype(np.float64) + (classes.offsets or 0.0)
    return scores[chosen] - np.logaddexp.reduce(np.where(chosen, -np.inf, scores), axis=1)
