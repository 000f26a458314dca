"""What a stream does about a logger's placeholder, and about a mistyped time."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gatewise.arrays import Floats
from gatewise.data.reading.numbers import placeholders
from gatewise.errors import GatewiseError
from gatewise.interface.stream import SequenceState
from gatewise.notes import warn
from gatewise.wording import quoted

# No placeholder is smaller in size.
SMALLEST_PLACEHOLDER = 99
# A time that comes this many of the shortest intervals after the last may be mistyped.
LEAP = 2.5


def refuse_placeholders(
    names: Sequence[str], new: Floats, kept: Floats, low: Floats, high: Floats
) -> None:
    """Refuse in `new`, (rows, names), what `predict` would among all the rows so far.

    The rows that are `kept`, and each column's usual range, stand for those.
    """
    outside = (new < low) | (new > high)
    if not np.count_nonzero(outside):
        return
    suspect = outside & (np.abs(new) >= SMALLEST_PLACEHOLDER)
    for n in np.flatnonzero(suspect.any(axis=0)).tolist():
        values = np.concatenate([np.linspace(low[n], high[n], 5), kept[:, n], new[:, n]])
        for value in set(placeholders(values)).intersection(new[suspect[:, n], n].tolist()):
            raise GatewiseError(
                f"{quoted(names[n])}: {value:.10g} lies far from the other values and looks like a "
                f"placeholder. Send a gap as NaN, or train with --missing {value:.10g}; or with "
                "--missing none if it is real."
            )


class Progress(NamedTuple):
    """A sequence's marks after some rows. With a `leap`, the last of them may be mistyped."""

    marks: dict[str, Any]
    leap: bool


def progress(marks: dict[str, Any], times: Sequence[float]) -> Progress:
    """Marks the `latest` of some ascending times, and the shortest `interval` there has been."""
    known = [marks["latest"], *times] if "latest" in marks else times
    intervals = [b - a for a, b in pairwise(known) if b > a]
    shortest = min([marks.get("interval") or math.inf, *intervals[:-1]])
    if not intervals:
        return Progress(marks | {"latest": times[-1]}, leap="latest" not in marks)
    leap = shortest == math.inf or intervals[-1] > LEAP * shortest
    return Progress(marks | {"latest": times[-1], "interval": min(shortest, intervals[-1])}, leap)


def with_fallback(state: SequenceState, before: SequenceState) -> SequenceState:
    return replace(state, fallback=replace(before, fallback=None))


def state_to_continue(state: SequenceState, time: float, day: float | None) -> SequenceState:
    """`state`, or the one before its last row if that row's time now proves to be mistyped.

    Args:
        time: The earliest of the new rows.
        day: The length of a day in its unit, or None for a counter.
    """
    before, latest = state.fallback, state.marks.get("latest", -math.inf)
    if before is None or time >= latest:
        return state
    if "latest" in before.marks:
        was_mistyped = time > before.marks["latest"]
    else:
        was_mistyped = day is not None and latest - time > day
    if not was_mistyped:
        return state
    warn(
        f"The last observation's time, {state.marks['shown']}, lies ahead of this one's, so it was "
        "taken for a slip. That observation is left out."
    )
    return before
