"""Shapley values: what each part of an example adds to the answer, for any task and any network.

The parts are put in one at a time, and each is credited with the change that it makes. That is
averaged over orders, so two parts that act together share the credit.
"""

from collections.abc import Callable
from functools import lru_cache
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd

from gatewise.arrays import Flags, Floats, Ints, length_buckets, offsets_of

BASE = "base"
MOST_PARTS_IN_EVERY_ORDER = 6
# Beyond that, orders are drawn until they take about this many answers.
ANSWERS, FEWEST_DRAWN = 128, 2
STEPS_AT_ONCE = 200_000

Answer = Callable[[Ints, Flags], Floats]


def contributions(parts: Ints, steps: Ints, answer: Answer) -> Floats:
    """For each example in turn, the answer with no part present, and then each part's share.

    Args:
        parts, steps: How many of each every example has. The steps bound the size of a call.
        answer: Takes examples, which repeat, and (examples, parts) flags of what is present.
            It gives (examples, outputs).
    """
    shares: list[Floats] = []
    places, starts = [], offsets_of(parts + 1)
    for count in np.unique(parts).tolist():
        subsets, weights = _design(count)
        alike = np.flatnonzero(parts == count)
        for bucket in length_buckets(steps[alike], STEPS_AT_ONCE // len(subsets)):
            some = alike[bucket]
            examples, present = some.repeat(len(subsets)), np.tile(subsets, (len(some), 1))
            size = max(STEPS_AT_ONCE // max(steps[some].max(), 1), 1)
            calls = (slice(start, start + size) for start in range(0, len(examples), size))
            answers = np.concatenate([answer(examples[call], present[call]) for call in calls])
            shares.extend(weights @ answers.reshape(len(some), len(subsets), -1))
            places.append((starts[some, None] + np.arange(count + 1)).ravel())
    return np.concatenate(shares)[np.argsort(np.concatenate(places))]


def input_name(name: str, reserved: tuple[str, ...] = (BASE,)) -> str:
    """What a column is called in a table that has rows of its own."""
    return f"{name} (column)" if name in reserved else name


def beside_ids(ids: pd.DataFrame, owners: Ints, columns: dict[str, Any], noun: str) -> pd.DataFrame:
    """`columns` after each row's ids. Where ids are lacking or shared, `noun` counts examples."""
    keys = ids.rename(columns={name: f"{name}_id" for name in (*columns, noun)})
    if ids.columns.empty or ids.duplicated().any():
        keys = keys.assign(**{noun: np.arange(1, owners[-1] + 2)})
    return keys.iloc[owners].reset_index(drop=True).assign(**columns)


@lru_cache(maxsize=128)
def _design(parts: int) -> tuple[Flags, Floats]:
    """The subsets to ask about, and the (1 + parts, subsets) weights of their answers."""
    if parts <= MOST_PARTS_IN_EVERY_ORDER:
        ranks = np.array(list(permutations(range(parts))), np.intp)
    else:
        rng = np.random.default_rng(0)
        count = max(ANSWERS // (2 * parts), FEWEST_DRAWN)
        drawn = np.array([rng.permutation(parts) for _ in range(count)])
        # An order and its reverse together are exact where parts interact only in pairs.
        ranks = np.concatenate([drawn, parts - 1 - drawn])
    stages = ranks[:, None, :] < np.arange(parts + 1)[:, None]
    stages = stages.reshape(len(ranks) * (parts + 1), parts)
    subsets, which = np.unique(stages, axis=0, return_inverse=True)
    which = which.reshape(len(ranks), parts + 1)
    weights = np.zeros((1 + parts, len(subsets)))
    weights[0, which[0, 0]] = 1
    for rank, subset in zip(ranks, which, strict=True):
        weights[1 + np.arange(parts), subset[rank + 1]] += 1 / len(ranks)
        weights[1 + np.arange(parts), subset[rank]] -= 1 / len(ranks)
    return subsets, weights
