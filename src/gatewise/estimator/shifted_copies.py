"""Find runs that hold the same stretch of a signal, each with its own noise or scale.

Excerpts that are alike propose a partner and a shift. The two runs are then compared wherever they
overlap, and a run's copies are the partners before a gap in those distances.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order

from gatewise.arrays import Flags, Floats, Ints, covered, offsets_of
from gatewise.estimator.excerpts import Excerpts, excerpt_width, unit_rows
from gatewise.estimator.near_copies import (
    DIVISIONS,
    FEWEST_EXAMPLES,
    NEIGHBOURS,
    nearest,
    pairs_before_gaps,
    size_of_a_kind,
)
from gatewise.estimator.outlines import GOLDEN_RATIO
from gatewise.estimator.splitting import linked

# The share of the shorter run that two must have in common.
LEAST_OVERLAP = 1 / 3
# Where an overlap is compared. The spacing is uneven, so that it is no signal's period.
SAMPLED = np.sort(np.arange(128) * GOLDEN_RATIO % 1)
# A file is searched whole only if, of so many runs, more have a shifted copy than chance explains.
TRIED, FEWEST_COPIED, SHARE_COPIED = 300, 6, 0.03
# Distances: of dense windows, of a periodic run from itself, and what rounding adds. Unrelated runs
# are about 1.4 apart.
CLOSE, ECHO, ROUNDING = 0.5, 0.25, 0.03
# A run's copies are at most this many times as far as the nearest of them.
TIMES_NEAREST = 3
PAIRS_AT_ONCE = 512
NO_COPIES = np.empty((3, 0), np.int64)


def shifted_copies(columns: Sequence[Floats], lengths: Ints, classes: Ints) -> Ints:
    """Three rows: a run, its copy, and the step of the run at which the copy would begin."""
    excerpts = Excerpts.of_runs(columns, lengths, excerpt_width(lengths))
    if len(excerpts.points) < FEWEST_EXAMPLES:
        return NO_COPIES
    runs = np.random.default_rng(0).permutation(np.unique(excerpts.owners))
    tried, *others = np.array_split(runs, -(-len(runs) // TRIED))

    def copies_of(some: Ints) -> Ints:
        proposed = _proposals(excerpts, neighbours, distances, some, lengths)
        return _copies(_compared(columns, lengths, proposed), classes)

    # A quick search clears most files. It may see only part of a kind, and take that for copies.
    for divisions in (1, DIVISIONS):
        neighbours, distances = nearest(excerpts.points, divisions)
        ours, theirs, shifts = found = copies_of(tried)
        copied = np.unique(ours[(shifts != 0) | (lengths[ours] != lengths[theirs])])
        if len(copied) < max(FEWEST_COPIED, SHARE_COPIED * len(tried)):
            return NO_COPIES
    return _without_kinds(np.hstack([found, *map(copies_of, others)]), lengths, classes)


def repeated(excerpts: Excerpts, copies: Ints, lengths: Ints) -> Flags:
    """For each excerpt, whether an earlier run holds all of it too."""
    ours, theirs = copies[:2].max(axis=0), copies[:2].min(axis=0)
    shifts = copies[2] * np.sign(copies[0] - copies[1])
    offsets, begins = offsets_of(lengths), shifts.clip(min=0)
    stops = (np.minimum(lengths[ours], shifts + lengths[theirs]) - excerpts.width + 1).clip(begins)
    shared = covered(offsets[ours] + begins, offsets[ours] + stops, offsets[-1])
    return shared[offsets[excerpts.owners] + excerpts.places]


def _proposals(
    excerpts: Excerpts, neighbours: Ints, distances: Floats, runs: Ints, lengths: Ints
) -> pd.DataFrame:
    """The likeliest partners of each of `runs`, itself included, each at its likeliest shift."""
    rows = np.flatnonzero(np.isin(excerpts.owners, runs))
    own, other = rows.repeat(neighbours.shape[1]), neighbours[rows].ravel()
    ours, theirs = excerpts.owners[own], excerpts.owners[other]
    shifts = excerpts.places[own] - excerpts.places[other]
    overlaps = np.minimum(lengths[ours], shifts + lengths[theirs]) - shifts.clip(min=0)
    enough = overlaps >= LEAST_OVERLAP * np.minimum(lengths[ours], lengths[theirs])
    votes = pd.DataFrame({"ours": ours, "theirs": theirs, "shift": shifts, "overlap": overlaps})
    votes["weight"] = (distances[rows, :1] / distances[rows]).ravel() ** 2
    votes = votes[enough].groupby(list(votes)[:-1], as_index=False).sum()
    best = votes.sort_values("weight", ascending=False, kind="stable")
    return best.drop_duplicates(["ours", "theirs"]).groupby("ours").head(NEIGHBOURS)


def _compared(columns: Sequence[Floats], lengths: Ints, pairs: pd.DataFrame) -> pd.DataFrame:
    """With the distance over each overlap, and whether the difference there is mostly noise."""
    ours, theirs, shifts, overlaps = pairs[["ours", "theirs", "shift", "overlap"]].to_numpy().T
    offsets = offsets_of(lengths)
    squares, lasting = np.zeros((2, len(pairs)))
    for first in range(0, len(pairs), PAIRS_AT_ONCE):
        at = slice(first, first + PAIRS_AT_ONCE)
        steps = np.outer(overlaps[at] - 1, SAMPLED).astype(np.int64)
        steps = np.hstack([steps, steps + 1])
        here = steps + (offsets[ours[at]] + shifts[at].clip(min=0))[:, None]
        there = steps + (offsets[theirs[at]] - shifts[at].clip(max=0))[:, None]
        for column in columns:
            now, then = np.hsplit(unit_rows(column[here]) - unit_rows(column[there]), 2)
            squares[at] += (now**2 + then**2).sum(axis=1) / len(columns)
            # Noise does not last from one step to the next, and a difference in shape does.
            lasting[at] += 2 * (now * then).sum(axis=1) / len(columns)
    is_noise = lasting < squares / 2 + ROUNDING**2
    return pairs.assign(distance=np.sqrt(squares).clip(min=1e-4), is_noise=is_noise)


def _copies(pairs: pd.DataFrame, classes: Ints) -> Ints:
    if pairs.empty:
        return NO_COPIES
    pairs = pairs.sort_values(["ours", "distance"])
    runs, firsts, counts = np.unique(pairs["ours"], return_index=True, return_counts=True)
    # A run with fewer partners repeats its last, which makes no gap.
    rows = firsts[:, None] + np.minimum(np.arange(max(counts.max(), 3)), counts[:, None] - 1)
    distances, shifts = (pairs[name].to_numpy()[rows] for name in ("distance", "shift"))
    chosen = pairs_before_gaps(rows, distances, classes, runs)[1]
    # Dense windows have too many copies to show a gap. Unlike runs of one kind, no two of them
    # have the same shift.
    crowded = (counts == NEIGHBOURS) & (distances[:, -1] < CLOSE)
    by_chance = np.random.default_rng(0).permuted(shifts[crowded], axis=0)
    if _ties(shifts[crowded]) < _ties(by_chance) / 2 - NEIGHBOURS:
        chosen = np.append(chosen, rows[crowded])
    # Poor proposals make a gap too. Runs of one kind before it differ in shape, or lie far beyond
    # the true copies.
    farthest = np.repeat(TIMES_NEAREST * distances[:, 0] + ROUNDING, counts)
    # A run that repeats itself is like any other of its period, at some shift.
    echoes = pairs["ours"][(pairs["ours"] == pairs["theirs"]) & (pairs["distance"] < ECHO)]
    periodic = pairs[["ours", "theirs"]].isin(set(echoes)).any(axis=1)
    plausible = (pairs["is_noise"] & (pairs["distance"] < farthest) & ~periodic).to_numpy()
    return pairs[["ours", "theirs", "shift"]].to_numpy()[chosen[plausible[chosen]]].T


def _without_kinds(copies: Ints, lengths: Ints, classes: Ints) -> Ints:
    """Runs of one event, each with an onset of its own, link up into much of their class.

    So do the windows of a recording. But those spread along it, and a kind's runs lie in one place.
    """
    groups = linked(copies[:2], np.arange(len(lengths)))
    sizes = np.bincount(groups)
    large = (sizes > 1) & (sizes**2 >= np.bincount(groups, size_of_a_kind(classes)))
    both_ways = np.hstack([copies, [copies[1], copies[0], -copies[2]]])
    ours, theirs, shifts = both_ways[:, np.unique(both_ways[:2], axis=1, return_index=True)[1]]
    links = csr_array((np.arange(1, len(shifts) + 1), (ours, theirs)), (len(lengths),) * 2)
    is_kind, starts = np.zeros_like(large), np.zeros(len(lengths), np.int64)
    for group in np.flatnonzero(large):
        runs, sources = breadth_first_order(links, (groups == group).argmax())
        for run, link in zip(runs[1:], links[sources[runs[1:]], runs[1:]], strict=True):
            starts[run] = starts[sources[run]] + shifts[link - 1]
        early, late = np.quantile(starts[runs], [0.25, 0.75])
        is_kind[group] = late - early < np.median(lengths[runs]) / 2
    return copies[:, ~is_kind[groups[copies[0]]]]


def _ties(shifts: Ints) -> int:
    return int(np.count_nonzero(np.diff(np.sort(shifts)) == 0))
