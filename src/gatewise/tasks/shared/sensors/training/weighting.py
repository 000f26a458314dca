"""Sample weights, from the order of `y` to that of the steps."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gatewise.arrays import Floats, Ints
from gatewise.errors import GatewiseError
from gatewise.estimator.sample_weights import checked_weights, with_mean_one
from gatewise.notes import note
from gatewise.tasks.shared.sensors.arrays import is_by_step, spread
from gatewise.tasks.shared.sensors.recordings import Recordings
from gatewise.wording import counted


def weighted(recordings: Recordings, y: Any, sample_weight: Any) -> Recordings:
    """The recordings with any weights. A weight of 0 takes away its answer.

    A sequence that is left with no answer goes. A step stays, as the history of those after it.
    """
    if sample_weight is None:
        return recordings
    if is_by_step(sample_weight) and y is not None and not is_by_step(y):
        raise GatewiseError("sample_weight must be shaped as y is: one number for each answer.")
    given = spread(sample_weight, "sample_weight", recordings, _heaviest)
    weights, owners = checked_weights(given, len(given), "answer"), recordings.owners
    answers = recordings.answers_for(per_step=True).where(weights > 0)
    if answers.isna().all():
        raise GatewiseError("the sample_weight of every answer is zero. Give some a weight.")
    recordings = replace(recordings, answers=answers, weights=weights)
    emptied = np.setdiff1d(owners[weights == 0], owners[answers.notna()])
    if not len(emptied):
        return recordings
    note(f"Left out {counted(len(emptied), 'sequence')} with a weight of 0.")
    return recordings.select(np.setdiff1d(owners, emptied))


def weights_for(recordings: Recordings, per_step: bool) -> Floats:
    """The weight of each of `answers_for`: 1 on average, and 0 where there is no answer."""
    answered = recordings.answers_for(per_step=True).notna().to_numpy()
    weights = np.where(answered, 1.0 if recordings.weights is None else recordings.weights, 0.0)
    if per_step:
        return with_mean_one(weights)
    heaviest = np.maximum.reduceat(weights, recordings.starts)
    if (differs := answered & (weights != heaviest[recordings.owners])).any():
        raise GatewiseError(
            f"sample_weight changes within {recordings.label(recordings.owners[differs][0])}, "
            "which has one answer. Give its rows one weight."
        )
    return with_mean_one(heaviest)


def _heaviest(weights: pd.Series, steps: Ints) -> pd.Series:
    """A repeated row counts once, with its largest weight."""
    return pd.Series(checked_weights(weights, len(steps), "row")).groupby(steps).max()
