"""Compare a sample of runs, each pair at the shift where it agrees best.

Many copies of one run, each with a shift and noise of its own, spread out as separate runs do. Once
they are lined up, they differ only by noise, and separate runs differ in shape too.
"""

from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np
from scipy.ndimage import uniform_filter1d

from gatewise.arrays import Floats, Ints, offsets_of
from gatewise.estimator.excerpts import unit_rows

# So many steps are compared, at shifts of up to this share, after averaging over one such part.
MOST_STEPS, FARTHEST, PARTS = 512, 0.2, 24
# Under this share of noise lasts from one step to the next. A smaller difference is rounding.
LASTING, ROUNDING = 0.15, 0.01


def beginnings(columns: Sequence[Floats], lengths: Ints, rows: Ints) -> Floats:
    """(rows, steps): a mix of the channels. A short run keeps its last value."""
    places = np.arange(min(int(np.quantile(lengths, 0.1)), MOST_STEPS))
    steps = offsets_of(lengths)[rows, None] + places.clip(max=lengths[rows, None] - 1)
    weights = np.random.default_rng(0).standard_normal(len(columns))
    return np.tensordot(weights, [each[steps] for each in columns], 1)


def likeness_in_line(runs: Floats) -> Floats:
    """Each pair's highest correlation."""
    span = runs.shape[1] // PARTS | 1
    smooth = uniform_filter1d(runs, span)
    pairs = _overlaps(smooth, smooth, every=span // 2 + 1)
    likeness = reduce(np.maximum, (late @ early.T for late, early in pairs))
    return np.maximum(likeness, likeness.T)


def differ_by_noise(ours: Floats, theirs: Floats) -> bool:
    """Whether a typical run and its partner have the same shape."""
    gaps = (a - b for pair in ((ours, theirs), (theirs, ours)) for a, b in _overlaps(*pair))
    sums = [(np.vecdot(gap, gap), np.vecdot(gap[:, 1:], gap[:, :-1])) for gap in gaps]
    squares, lasting = np.swapaxes(sums, 0, 1)
    best = squares.argmin(axis=0), np.arange(len(ours))
    return bool(np.median(lasting[best] - LASTING * squares[best]) < ROUNDING**2)


def _overlaps(ours: Floats, theirs: Floats, every: int = 1) -> Iterator[tuple[Floats, Floats]]:
    """For each shift, our last steps and their first ones."""
    steps = ours.shape[1]
    for shift in range(int(FARTHEST * steps) + 1):
        late, early = ours[:, shift::every], theirs[:, : steps - shift : every]
        yield unit_rows(late).astype(np.float32), unit_rows(early).astype(np.float32)
