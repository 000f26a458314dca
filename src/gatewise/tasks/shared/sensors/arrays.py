"""Sequences and answers that are given as arrays."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gatewise.arrays import Floats, Ints, offsets_of, run_containing
from gatewise.errors import GatewiseError
from gatewise.tasks.shared.sensors.recordings import Recordings

SHAPES = "(sequences, steps), (sequences, steps, channels), or a list of (steps, channels) arrays"


def is_array(data: Any) -> bool:
    is_table = isinstance(data, str | os.PathLike | dict) or hasattr(data, "columns")
    # One kind of sparse array is a dict.
    return not is_table or hasattr(data, "toarray")


def from_arrays(data: Any, channels_first: bool | None) -> tuple[Floats, Ints]:
    """The values end to end, and the offsets. Steps of NaN at a sequence's end are padding.

    Args:
        channels_first: None refuses arrays that seem to have their channels first.
    """
    data = _dense(data)
    try:
        given = [_real(sequence) for sequence in data]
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
    """`y` for each step."""
    if isinstance(y, str):
        raise GatewiseError(f"y must hold the answers, not {y!r}. Name a column by keyword.")
    return spread(y, "y", recordings, partial(_agreed, recordings))


def spread(
    given: Any, name: str, recordings: Recordings, merge: Callable[[pd.Series, Ints], pd.Series]
) -> pd.Series:
    """A value for each step, from one for each sequence, each table row, or each step.

    Args:
        name: The argument that `given` was.
        merge: From the rows' values and steps to the steps' values, where rows share a step.
    """
    values, table, steps = _plain(given), recordings.table, recordings.step_of_row
    if not _is_list(values):
        raise GatewiseError(f"{name} must hold a value for each example, not {given!r:.60}.")
    if is_by_step(values):
        if len(values) != len(recordings) or (list(map(len, values)) < recordings.lengths).any():
            raise GatewiseError(
                f"{name} must have a value for each step of each sequence in {recordings.name}."
            )
        cut = zip(values, recordings.lengths, strict=True)
        return pd.Series(np.concatenate([each[:length] for each, length in cut]))
    flat = pd.Series([each[0] for each in values] if _is_nested(values) else values)
    if table is not None and len(flat) == len(table):
        if steps is not None and len(recordings.rows) != len(flat):
            return merge(flat, steps)
        return flat.iloc[recordings.rows].reset_index(drop=True)
    if len(flat) != len(recordings):
        rows = f" in {len(table):,} rows" if table and len(table) != len(recordings) else ""
        raise GatewiseError(
            f"{name} has {len(flat):,} values, for {len(recordings):,} sequences{rows}."
        )
    return flat.iloc[recordings.owners].reset_index(drop=True)


def is_by_step(given: Any) -> bool:
    """Whether there is a list of values for each sequence. A single column is not."""
    values = _plain(given)
    return _is_nested(values) and any(len(each) != 1 for each in values)


def _plain(given: Any) -> Any:
    if hasattr(given, "to_numpy"):
        return given.to_numpy()
    return np.asarray(given) if hasattr(given, "__array__") else given


def _is_list(values: Any) -> bool:
    if isinstance(values, np.ndarray):
        return values.ndim > 0
    return isinstance(values, Sequence) and not isinstance(values, str)


def _is_nested(values: Any) -> bool:
    return _is_list(values) and len(values) > 0 and np.ndim(values[0]) > 0


def _agreed(recordings: Recordings, y: pd.Series, steps: Ints) -> pd.Series:
    """Rows that were merged into one step must agree in their answer, where they give one."""
    assert recordings.table is not None
    if (differs := y.notna() & (y != y.groupby(steps).transform("first"))).any():
        raise recordings.table.error(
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


def _dense(data: Any) -> Any:
    """These refusals have scikit-learn's words, which its users know and its checks look for."""
    if hasattr(data, "toarray"):
        raise GatewiseError("Sparse data is not supported. Pass data.toarray().")
    data = _plain(data)
    if not isinstance(data, np.ndarray) or data.dtype.kind not in "biuf":
        return data
    if data.ndim == 1:
        raise GatewiseError(f"The data has one axis. Reshape your data to {SHAPES}.")
    if data.shape[1:2] == (0,):
        raise GatewiseError(
            f"The data has 0 feature(s) (shape={data.shape}) while a minimum of 1 is required."
        )
    return data


def _real(sequence: Any) -> Floats:
    if np.iscomplexobj(sequence):
        raise ValueError("Complex data not supported; give each part a channel")
    return np.asarray(sequence, dtype=np.float64)


def _unpadded(sequence: Floats) -> Floats:
    if sequence.ndim != 2 or not sequence.size:
        raise ValueError(f"one sequence has the shape {sequence.shape}")
    present = np.flatnonzero(~np.isnan(sequence).all(axis=1))
    return sequence[: present[-1] + 1 if len(present) else 1]
