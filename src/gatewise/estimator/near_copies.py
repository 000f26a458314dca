"""Find examples that are one example with small changes, such as augmentation makes.

No hash survives noise, so each example is sketched as a few random sums, which keep the distances
between examples. Its copies are the neighbours before a gap in those distances.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
from scipy.ndimage import uniform_filter1d
from scipy.sparse import csr_array

from gatewise.arrays import Floats, Ints, offsets_of, ranges, run_numbers
from gatewise.estimator.outlines import standardised

SUMS, NEIGHBOURS = 64, 64
# A gap is the ratio of a neighbour's distance to the one before. It must be wide and very unlikely,
# unless this share of the examples have a wide and unlikely one at the same rank.
WIDE_GAP, NARROW_GAP, SHARE_AUGMENTED = 1.5, 1.15, 0.25
UNLIKELY, VERY_UNLIKELY = 0.05, 1e-4
# A tight group that holds this much of its class, or of the data, is a kind of example.
SHARE_OF_A_CLASS, SHARE_OF_THE_DATA = 0.5, 0.2
FEWEST_EXAMPLES, NO_PAIRS = 11, np.empty((2, 0), np.int64)
# Runs with fewer changes, and texts with fewer words, often resemble each other by chance.
FEWEST_DETAILS = 8
# Neighbours are sought within blocks, in several different divisions of the examples.
BLOCK, DIVISIONS = 1024, 3
# Weights repeat after this many steps, or words. It is a prime, so that it is no signal's period.
WEIGHTS = 8191
# The smooth sketch averages over one such part of a run.
PARTS = 16


def near_runs(columns: Iterable[pd.Series], lengths: Ints, classes: Ints) -> Ints:
    """Two rows: pairs of runs, of which one is the other with noise, or at another scale.

    `Sketches.of_runs` would link separate runs here, as its smooth view has only 16 numbers.

    Args:
        classes: Each run's class, or -1.
    """
    if len(lengths) < FEWEST_EXAMPLES:
        return NO_PAIRS
    owners, places = run_numbers(lengths), ranges(0, lengths) % WEIGHTS
    rng, span = np.random.default_rng(0), max(int(np.median(lengths)) // PARTS, 1)
    # The smooth sketch averages noise away. The other has no scale, and keeps every vibration.
    smooth, scaleless = np.zeros((2, len(lengths), SUMS))
    changes = np.zeros(len(lengths))
    for column in columns:
        weights = rng.standard_normal((places.max() + 1, SUMS), np.float32)
        own = standardised(column.to_numpy(), owners, len(lengths))[0]
        overall = ((column - column.mean()) / column.std()).fillna(0).to_numpy(np.float32)
        smooth += weighted_sums(overall, places, lengths, uniform_filter1d(weights, span, axis=0))
        scaleless += weighted_sums(own, places, lengths, weights)
        changed = (np.diff(overall, prepend=0) != 0) & (places > 0)
        changes += np.bincount(owners, changed, len(lengths))
    pairs = np.hstack([near_pairs(sketch, classes) for sketch in (smooth, scaleless)])
    return pairs[:, changes[pairs[0]] >= FEWEST_DETAILS]


def weighted_sums(values: Floats, places: Ints, lengths: Ints, weights: Floats) -> Floats:
    entries = values.astype(np.float32, copy=False), places, offsets_of(lengths)
    return csr_array(entries, shape=(len(lengths), len(weights))) @ weights


def near_pairs(sketches: Floats, classes: Ints) -> Ints:
    if len(sketches) < FEWEST_EXAMPLES:
        return NO_PAIRS
    return pairs_before_gaps(*nearest(sketches), classes)


def pairs_before_gaps(
    neighbours: Ints, distances: Floats, classes: Ints, asked: Ints | slice = slice(None)
) -> Ints:
    """Two rows: each row, and each neighbour that lies far closer than the next ones do.

    Args:
        asked: The examples that the rows are for.
    """
    logs, count = np.log(distances), distances.shape[1]
    copies = np.arange(1, count - 1)
    few_enough = copies + 1 < size_of_a_kind(classes, asked)[:, None]
    gaps = np.diff(logs[:, :-1])
    # Where examples vary in few ways, wide gaps come by chance. Their dimension shows in how fast
    # the neighbours beyond the gap grow in number.
    dimensions = np.log(count / (copies + 1)) / (logs[:, -1:] - logs[:, 1:-1]).clip(min=1e-6)
    chances = np.exp(-copies * dimensions * gaps)
    wide, narrow = (few_enough & (gaps > np.log(ratio)) for ratio in (WIDE_GAP, NARROW_GAP))
    # Augmentation gives many examples the same number of copies, and so a gap at the same rank.
    usual = (wide & (chances < UNLIKELY)).mean(axis=0) >= SHARE_AUGMENTED
    is_gap = (wide & (chances < VERY_UNLIKELY)) | (narrow & usual)
    ours, ranks = np.nonzero(np.arange(count) < (is_gap * copies).max(axis=1, keepdims=True))
    return np.stack([ours, neighbours[ours, ranks]])


def size_of_a_kind(classes: Ints, asked: Ints | slice = slice(None)) -> Floats:
    """For each of the `asked` examples, the size from which its tight group is a kind."""
    class_sizes = np.bincount(classes + 1)[classes[asked] + 1]
    return np.minimum(class_sizes * SHARE_OF_A_CLASS, len(classes) * SHARE_OF_THE_DATA)


def nearest(points: Floats, divisions: int = DIVISIONS) -> tuple[Ints, Floats]:
    """Each point's neighbours and their distances, nearest first. Exact within one block."""
    points = points - points.mean(axis=0)
    count, rng = min(NEIGHBOURS, len(points) - 1), np.random.default_rng(0)
    neighbours = np.full((len(points), count), -1, np.int32)
    squares = np.full(neighbours.shape, np.inf, np.float32)
    norms = np.square(points).sum(axis=1)
    for _ in range(divisions if len(points) > BLOCK else 1):
        for rows in blocks(points, np.arange(len(points)), rng, BLOCK):
            new = norms[rows, None] - 2 * points[rows] @ points[rows].T + norms[rows]
            np.fill_diagonal(new, np.inf)
            # A neighbour from an earlier division must not be counted twice.
            again = np.where(np.isin(neighbours[rows], rows), np.inf, squares[rows])
            both = np.hstack([again, new], dtype=np.float32)
            best = np.argpartition(both, count, axis=1)[:, :count]
            earlier = np.take_along_axis(neighbours[rows], best.clip(max=count - 1), axis=1)
            neighbours[rows] = np.where(best < count, earlier, rows[(best - count).clip(min=0)])
            squares[rows] = np.take_along_axis(both, best, axis=1)
    order = squares.argsort(axis=1)
    # Below this, a distance is the sketch's own rounding.
    distances = np.sqrt(np.sort(squares, axis=1).clip(min=1e-9 * np.median(norms) + 1e-30))
    return np.take_along_axis(neighbours, order, axis=1), distances


def blocks(points: Floats, rows: Ints, rng: np.random.Generator, most: int) -> Iterator[Ints]:
    """Halve the rows along random directions, which seldom part two close points."""
    if len(rows) <= most:
        yield rows
        return
    along = points[rows] @ rng.standard_normal(points.shape[1])
    for half in np.array_split(rows[along.argsort()], 2):
        yield from blocks(points, half, rng, most)
