"""Sequences and answers that are given as arrays."""

import os
from typing import Any

import numpy as np
import pandas as pd

from gatewise.arrays import Floats, Ints, offsets_of, run_containing
from gatewise.errors import GatewiseError
from gatewise.tasks.shared.sensors.recordings import Recordings

SHAPES = "(sequences, steps), (sequences, steps, channels), or a list of (steps, channels) arrays"


def is_array(data: Any) -> bool:
    return not isinstance(data, str | os.PathLike | dict) and not hasattr(data, "columns")


def from_arrays(data: Any) -> tuple[Floats, Ints]:
    """The values end to end, and the offsets. Steps of NaN at a sequence's end are padding."""
    try:
        sequences = [np.asarray(sequence, dtype=np.float64) for sequence in data]
        sequences = [x[:, None] if x.ndim == 1 else x for x in sequences]
        values = np.concatenate([_unpadded(x) for x in sequences])
    except (TypeError, ValueError) as why:
        raise GatewiseError(f"The data must be numbers shaped {SHAPES}: {why}.") from None
    offsets = offsets_of(np.array([len(_unpadded(x)) for x in sequences]))
    if np.isinf(values).any():
        sequence = run_containing(offsets, np.isinf(values).any(axis=1).argmax()) + 1
        raise GatewiseError(f"Sequence {sequence} holds an infinite value. Use NaN for a gap.")
    return values, offsets


def spread_answers(y: Any, recordings: Recordings) -> pd.Series:
    """`y` for each step. It is given for each sequence, each table row, or each step."""
    name, table = recordings.name, recordings.table
    y = y.to_numpy() if hasattr(y, "to_numpy") else y
    if not hasattr(y, "__len__") or isinstance(y, str):
        raise GatewiseError(f"y must hold the answers, not {y!r}. Name a column by keyword.")
    if len(y) and np.ndim(y[0]) > 0:
        if all(len(answers) == 1 for answers in y):
            return spread_answers([answers[0] for answers in y], recordings)
        if len(y) != len(recordings) or (list(map(len, y)) < recordings.lengths).any():
            raise GatewiseError(f"y must have a value for each step of each sequence in {name}.")
        cut = zip(y, recordings.lengths, strict=True)
        return pd.Series(np.concatenate([answers[:length] for answers, length in cut]))
    if table is not None and len(y) == len(table):
        return pd.Series(y).iloc[recordings.rows].reset_index(drop=True)
    if len(y) != len(recordings):
        raise GatewiseError(f"y has {len(y):,} values, for {len(recordings):,} sequences.")
    return pd.Series(y).iloc[recordings.owners].reset_index(drop=True)


def shaped_like(data: Any, values: Any, recordings: Recordings) -> Any:
    """Values for each step, shaped as the sequences in `data` were."""
    if not is_array(data):
        return values[np.argsort(recordings.rows, kind="stable")]
    pieces = np.split(values, recordings.offsets[1:-1])
    return np.stack(pieces) if len(set(recordings.lengths)) == 1 else pieces


def _unpadded(sequence: Floats) -> Floats:
    if sequence.ndim != 2 or not sequence.size:
        raise ValueError(f"one sequence has the shape {sequence.shape}")
    present = np.flatnonzero(~np.isnan(sequence).all(axis=1))
    return sequence[: present[-1] + 1 if len(present) else 1]
