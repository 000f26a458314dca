"""Excerpts around a run's landmarks, by which it is compared with runs that begin elsewhere.

A landmark is a local peak, so it moves with the signal, and survives a scale and mild noise.
Model files hold signatures of excerpts, so the way that they are computed never changes.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from gatewise.arrays import Floats, Ints, ranges, run_numbers
from gatewise.estimator.near_copies import FEWEST_DETAILS
from gatewise.estimator.outlines import standardised
from gatewise.estimator.sketches import Sketches, fixed_weights

SUMS, NARROWEST, NARROW, WIDEST = 32, 6, 12, 256
# Of long sequences, so many steps are signed, which bounds the time and the model's size.
MOST_SIGNED = 30_000
# A sequence that is signed gets this many, if it has them. A copy of fewer may pass for chance.
FEWEST_SIGNED = 300


@dataclass(frozen=True)
class Excerpts:
    """In order, about seven from a typical run. Each has its run, and the step where it starts."""

    owners: Ints
    places: Ints
    points: Floats
    width: int

    @classmethod
    def of_runs(cls, columns: Sequence[Floats], lengths: Ints, width: int) -> Self:
        owners, places = run_numbers(lengths), ranges(0, lengths)
        margins = np.minimum(places, lengths[owners] - width % 2 - places)
        heights, reach = np.zeros(len(owners)), width // 6
        for column in columns:
            narrow, wide = (uniform_filter1d(column, width // part | 1) for part in (8, 2))
            bumps = np.where(margins >= width // 4, narrow - wide, np.nan)
            heights += standardised(bumps, owners, len(lengths))[0]
        highest = heights == maximum_filter1d(heights, 2 * reach + 1)
        peaks = np.flatnonzero(highest & (margins >= width // 2))
        # Every step of a plateau is highest, and only its first counts.
        starts = peaks[np.diff(peaks, prepend=-width) > reach] - width // 2

        points, changes = np.zeros((len(starts), SUMS), np.float32), np.zeros(len(starts))
        for number, column in enumerate(columns if len(starts) else []):
            values = sliding_window_view(column, width)[starts]
            points += unit_rows(values) @ fixed_weights(width, SUMS, number)
            changes += np.count_nonzero(np.diff(values), axis=1)
        detailed = changes >= FEWEST_DETAILS
        return cls(owners[starts[detailed]], places[starts[detailed]], points[detailed], width)

    @classmethod
    def of_steps(cls, columns: Iterable[Floats], owners: Ints, steps: Ints) -> Self:
        """Of some steps of long sequences, which may have gaps. `owners` numbers the sequences."""
        filled = [pd.Series(each[steps]).ffill().bfill().fillna(0).to_numpy() for each in columns]
        return cls.of_runs(filled, np.bincount(owners[steps]), NARROW)

    @property
    def sketches(self) -> Sketches:
        alike = np.zeros(len(self.points), np.int64)
        return Sketches(self.points[None], alike, alike, np.ones(len(alike), bool))


def steps_to_sign(starts: Ints, lengths: Ints) -> Ints:
    """An equal share of each sequence, or of a sample of very many. Backtests ask for the ends."""
    ordered = np.sort(lengths)
    # What the shorter sequences leave goes to the longer ones.
    shares = (MOST_SIGNED - ordered.cumsum() + ordered) // np.arange(len(lengths), 0, -1)
    taken = lengths.clip(max=max(shares.max(), FEWEST_SIGNED))
    order = np.random.default_rng(0).permutation(len(lengths))
    taken[order[taken[order].cumsum() > MOST_SIGNED]] = 0
    return ranges(starts + lengths - taken, taken)


def excerpt_width(lengths: Ints) -> int:
    """A quarter of a typical run, or up to half of a short one."""
    typical = np.median(lengths)
    return int(np.clip(typical // 4, np.clip(typical // 2, NARROWEST, NARROW), WIDEST))


def unit_rows(values: Floats) -> Floats:
    """Each row with a mean of 0 and a length of 1. A flat one is all 0."""
    centred = values - values.mean(axis=1, keepdims=True, dtype=np.float64)
    return centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(min=1e-9)
