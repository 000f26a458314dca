"""What a stream does about a logger's placeholder, and about a mistyped time."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import median_low
from typing import Any

import numpy as np

from gatewise.arrays import Floats
from gatewise.data.reading.numbers import placeholders
from gatewise.errors import GatewiseError
from gatewise.interface.stream import Leap, SequenceState
from gatewise.notes import warn
from gatewise.wording import counted, quoted

# No placeholder is smaller in size.
SMALLEST_PLACEHOLDER = 99
# A time that comes this many of the usual intervals after the last may be mistyped.
LEAP = 2.5
# The usual interval is the median of the latest few.
INTERVALS_KEPT = 7
# So many times in a row may be mistyped. After more, the leap to them was a real gap.
LONGEST_RUN = 10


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
        if found := set(placeholders(values)).intersection(new[suspect[:, n], n].tolist()):
            value = min(found)
            raise GatewiseError(
                f"{quoted(names[n])}: {value:.10g} lies far from the other values and looks like a "
                f"placeholder. Send a gap as NaN, or train with --missing {value:.10g}; or with "
                "--missing none if it is real."
            )


def marks_after(marks: dict[str, Any], times: Sequence[float]) -> dict[str, Any]:
    """`marks` with the `latest` of some ascending times, and the `intervals` that led to it."""
    if not times:
        return dict(marks)
    known = [marks["latest"]] if "latest" in marks else []
    known += times[-INTERVALS_KEPT - 1 :]
    intervals = [*marks.get("intervals", ()), *(b - a for a, b in pairwise(known))]
    return marks | {"latest": times[-1], "intervals": intervals[-INTERVALS_KEPT:]}


def find_leaps(marks: dict[str, Any], times: Sequence[float]) -> list[int]:
    """The positions of those new times that may yet prove to be mistyped.

    A sequence's first two times are among them, since there is no interval to judge them by.
    """
    found = []
    for position in range(max(0, len(times) - LONGEST_RUN), len(times)):
        before = marks_after(marks, times[max(0, position - INTERVALS_KEPT - 1) : position])
        if times[position] - before.get("latest", -math.inf) > LEAP * _usual_interval(before):
            found.append(position)
    return found


def leaps_after(state: SequenceState, added: int) -> tuple[Leap, ...]:
    """The leaps that are still in doubt once there have been `added` more times."""
    leaps = (leap._replace(run=leap.run + added) for leap in state.leaps)
    return tuple(leap for leap in leaps if leap.run <= LONGEST_RUN)


def state_to_continue(state: SequenceState, time: float, day: float | None) -> SequenceState:
    """`state`, or the one before a leap if the times from there on now prove to be mistyped.

    Args:
        time: The earliest of the new rows.
        day: The length of a day in its unit, or None for a counter.
    """
    for position, leap in enumerate(state.leaps):
        if _was_mistyped(leap, time, day):
            warn(
                f"The stream's times from {leap.shown} on lie ahead of this observation's, so they "
                f"were taken to be mistyped. That leaves out {counted(leap.run, 'observation')}."
            )
            earlier = (each._replace(run=each.run - leap.run) for each in state.leaps[:position])
            return replace(leap.before, leaps=tuple(earlier))
    return state


def _was_mistyped(leap: Leap, time: float, day: float | None) -> bool:
    marks, ahead = leap.before.marks, leap.time - time
    if "latest" not in marks:
        return day is not None and ahead > leap.run * day
    if time <= marks["latest"]:
        return False
    if leap.run == 1:
        return ahead > 0
    # Several times that agree are evidence of a real gap, and then this row is merely late.
    # A true time would carry on from before the leap, and the leap would be far beyond it.
    return ahead > max(time - marks["latest"], leap.run * _usual_interval(marks))


def _usual_interval(marks: dict[str, Any]) -> float:
    return median_low(marks.get("intervals") or [0.0])
