"""Sequences and answers that are given as arrays."""

import os
from typing import Any

import numpy as np
import pandas as pd

from gatewise.arrays import Floats, Ints, offsets_of, run_containing
from gatewise.data import Table
from gatewise.errors import GatewiseError
from gatewise.tasks.shared.sensors.recordings import Recordings

SHAPES = "(sequences, steps), (sequences, steps, channels), or a list of (steps, channels) arrays"


def is_array(data: Any) -> bool:
    return not isinstance(data, str | os.PathLike | dict) and not hasattr(data, "columns")


def from_arrays(data: Any, channels_first: bool | None) -> tuple[Floats, Ints]:
    """The values end to end, and the offsets. Steps of NaN at a sequence's end are padding.

    Args:
        channels_first: None refuses arrays that seem to have their channels first.
    """
    try:
        given: list[Floats] = [np.asarray(sequence, dtype=np.float64) for sequence in data]
        shapes = [x.shape for x in given if x.ndim == 2]
        sequences = [
            _unpadded(x[:, None] if x.ndim == 1 else x.T if channels_first else x) for x in given
        ]
        steps, channels = np.max(shapes, axis=0) if shapes else (1, 1)
        in_doubt = channels_first is None and steps < channels
        values = sequences[0] if in_doubt else np.concatenate(sequences)
    except (TypeError, ValueError) as why:
        raise GatewiseError(f"The data must be numbers shaped {SHAPES}: {why}.") from None
    if in_doubt:
        raise GatewiseError(
            f"The first sequence has the shape {shapes[0]}, which would be more channels than "
            "steps. For (cases, channels, steps), as aeon and sktime have them, pass "
            "channels_first=True. For (sequences, steps, channels), pass channels_first=False."
        )
    offsets = offsets_of(np.array([len(x) for x in sequences]))
    if np.isinf(values).any():
        sequence = run_containing(offsets, np.flatnonzero(np.isinf(values).any(axis=1)))[0] + 1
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
        return _answers_of_rows(pd.Series(y).reset_index(drop=True), recordings, table)
    if len(y) != len(recordings):
        raise GatewiseError(f"y has {len(y):,} values, for {len(recordings):,} sequences.")
    return pd.Series(y).iloc[recordings.owners].reset_index(drop=True)


def _answers_of_rows(y: pd.Series, recordings: Recordings, table: Table) -> pd.Series:
    """Rows that were merged into one step must agree in their answer, where they give one."""
    steps = recordings.step_of_row
    if steps is None or len(recordings.rows) == len(y):
        return y.iloc[recordings.rows].reset_index(drop=True)
    if (differs := y.notna() & (y != y.groupby(steps).transform("first"))).any():
        raise table.error(
            None,
            int(differs.argmax()),
            "an earlier row has the same time and inputs, with another answer. Correct one or, if "
            "both are steps, train with --time none, which takes the rows as they come.",
        )
    return y.groupby(steps).first()


def shaped_like(data: Any, values: Any, recordings: Recordings) -> Any:
    """Values for each step, shaped as the sequences in `data` were."""
    if not is_array(data):
        return values[recordings.given_order]
    pieces = np.split(values, recordings.offsets[1:-1])
    return np.stack(pieces) if len(set(recordings.lengths)) == 1 else pieces


def _unpadded(sequence: Floats) -> Floats:
    if sequence.ndim != 2 or not sequence.size:
        raise ValueError(f"one sequence has the shape {sequence.shape}")
    present = np.flatnonzero(~np.isnan(sequence).all(axis=1))
    return sequence[: present[-1] + 1 if len(present) else 1]
