"""Group the examples whose likeness would flatter a score, without proof that they are copies.

A cropped or warped copy of a smooth run may look no more like it than other runs do, and still give
its label away. So a ridge fit stands in for the model, and predicts each example twice: without
the example's group, and without all its nearest neighbours, whatever their class. The second
cannot lean on copies. Where the first does better, the groups grow until it no longer does.
"""

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import fcluster, linkage

from gatewise.arrays import Flags, Floats, Ints
from gatewise.estimator.near_copies import DIVISIONS, blocks

# Against features whose variances add up to 1.
PENALTY = 0.002
# A class keeps this many groups, and an example has as many neighbours as such a group holds.
FEWEST_GROUPS, MOST_NEIGHBOURS, SMALLEST_CLASS = 5, 24, 15
# Separate examples gain a little from their neighbours too: this share of what the rest gives.
USUAL_GAIN, LARGEST_USUAL_GAIN = 0.1, 0.5
# In standard errors. Grouping by mistake costs some time, and a doubt costs the verdict.
CLEAR, VERY_CLEAR = 2.0, 3.0
# Each step leaves this share of a class's groups.
STEP = 0.8
BLOCK, TRIED = 2048, 256
# Without half a class of neighbours, separate examples keep over this share of their prediction.
# It takes some dozens to tell, and a higher penalty finds more of a run's many copies.
LEAST_KEPT, FEWEST_JUDGED, MOST_LEFT_OUT, COARSE_PENALTY = 0.4, 40, 64, 0.02
# A few dozen may keep less by chance, so they must also be far below what is usual.
USUALLY_KEPT, BEYOND_DOUBT = 0.6, 4.0


def look_alikes(features: Floats, classes: Ints, groups: Ints) -> Ints:
    """The examples' `groups`, numbered from 0, once those that look alike are joined."""
    rng = np.random.default_rng(0)
    # A later division joins the groups that an earlier one's blocks have parted.
    for _ in range(DIVISIONS):
        means = pd.DataFrame(features).groupby(groups).mean().to_numpy()
        codes, leaders = classes[np.unique(groups, return_index=True)[1]], np.arange(len(means))
        for rows in blocks(means, np.arange(len(means)), rng, BLOCK):
            points = _whitened(means[rows], means[rows])
            for code in _large_classes(codes[rows]):
                in_class = codes[rows] == code
                members, clusters = pd.Series(rows[in_class]), _clusters(points, in_class)
                leaders[members] = members.groupby(clusters).transform("first")
        groups = np.unique(leaders, return_inverse=True)[1][groups]
        if len(means) <= BLOCK or groups.max() > STEP * len(means):
            break
    return groups


def is_flattered(features: Floats, classes: Ints, valid: Flags) -> bool:
    """Whether the `valid` examples owe far more to look-alikes than separate examples do."""
    gains, rng = [np.empty(0)], np.random.default_rng(0)
    for rows in blocks(features, rng.permutation(len(features)), rng, BLOCK):
        codes, given = classes[rows], valid[rows]
        if np.count_nonzero(~given) < SMALLEST_CLASS:
            continue
        points = _whitened(features[rows], features[rows[~given]])
        for code in _large_classes(codes[~given]):
            asked = points[given & (codes == code)][:TRIED]
            if len(asked):
                fit = _StandIn(points[~given], codes[~given] == code)
                gains.append(asked @ fit.weights - fit.expected(asked, LARGEST_USUAL_GAIN))
    return _standard_errors(np.concatenate(gains)) > VERY_CLEAR


def has_few_kinds(
    features: Floats, classes: Ints, groups: Ints, valid: Flags | None = None
) -> bool:
    """Whether answers are told only by the nearest examples, in classes of too few kinds to group.

    So it is with a few runs and many copies of each, or with many classes of a dozen copies. The
    answers are those of the `valid` examples or else of each in turn, without its group.
    """
    rng = np.random.default_rng(0)
    rows = rng.permutation(next(blocks(features, rng.permutation(len(features)), rng, BLOCK)))
    learned, asked = (rows, rows) if valid is None else (rows[~valid[rows]], rows[valid[rows]])
    if len(learned) < FEWEST_JUDGED:
        return False
    # Such groups are left out whole either way, which is slow and shows nothing.
    if valid is None and np.median(np.bincount(groups[rows])[groups[rows]]) >= MOST_LEFT_OUT:
        return False
    asked = asked[np.isin(classes[asked], classes[learned])][:TRIED]
    both, count = features[np.append(learned, asked)], len(learned)
    # The features are centred, so without a bias the other kinds would give away the one left out.
    points = np.column_stack([_whitened(both, both[:count]), np.full(len(both), count**-0.5)])
    coarse = _directions(_whitened(both, both[:count], COARSE_PENALTY))
    whole, kept = np.empty((2, len(asked)))
    for place, (row, point) in enumerate(zip(asked, points[count:], strict=True)):
        in_class, own = classes[learned] == classes[row], groups[learned] == groups[row]
        nearest = np.lexsort([-(coarse[:count] @ coarse[count + place]), ~own])
        sizes = own.sum(), max(own.sum(), min(in_class.sum() // 2 + 1, MOST_LEFT_OUT))
        fit = _StandIn(points[:count], in_class)
        whole[place], kept[place] = (point @ fit.weights_without(nearest[:n]) for n in sizes)
    if _standard_errors(whole) <= VERY_CLEAR or kept.mean() >= LEAST_KEPT * whole.mean():
        return False
    return _standard_errors(USUALLY_KEPT * whole - kept) > BEYOND_DOUBT


class _StandIn:
    """A ridge fit that tells one class from the others, and can forget any of its examples."""

    def __init__(self, points: Floats, in_class: Flags) -> None:
        targets = in_class - in_class.mean()
        self.points, self.weights = points, targets @ points
        self.errors = targets - points @ self.weights
        self.neighbours = min(int(in_class.sum()) // FEWEST_GROUPS, MOST_NEIGHBOURS)

    def weights_without(self, rows: Ints) -> Floats:
        gone = self.points[rows]
        errors = np.linalg.solve(np.eye(len(rows)) - gone @ gone.T, self.errors[rows])
        return self.weights - errors @ gone

    def expected(self, asked: Floats, usual_gain: float) -> Floats:
        """What it would predict for members of the class, were none of their neighbours a copy."""
        likeness = asked @ _directions(self.points).T
        near = np.argpartition(-likeness, self.neighbours, axis=1)[:, : self.neighbours]
        fair = np.vecdot(asked, [self.weights_without(rows) for rows in near])
        return fair + usual_gain * max(fair.mean(), 0)


def _clusters(points: Floats, in_class: Flags) -> Ints:
    """A number for each member of the class."""
    fit, members = _StandIn(points, in_class), np.flatnonzero(in_class)
    tried = np.random.default_rng(0).permutation(len(members))[:TRIED]
    asked = points[members[tried]]
    expected = fit.expected(asked, USUAL_GAIN)

    def gain(clusters: Ints) -> float:
        numbers, which = np.unique(clusters[tried], return_inverse=True)
        weights = np.array([fit.weights_without(members[clusters == each]) for each in numbers])
        return _standard_errors(np.vecdot(asked, weights[which]) - expected)

    clusters, count = np.arange(len(members)), len(members)
    if gain(clusters) > CLEAR:
        tree = linkage(_directions(points[members]), "ward")
        # The model learns more from copies than its stand-in, so that must do clearly worse.
        while count > FEWEST_GROUPS and gain(clusters) > -CLEAR:
            count = max(int(count * STEP), FEWEST_GROUPS)
            clusters = fcluster(tree, count, "maxclust")
    return clusters


def _large_classes(classes: Ints) -> Ints:
    return np.flatnonzero(np.bincount(classes) >= SMALLEST_CLASS)


def _whitened(features: Floats, learned: Floats, penalty: float = PENALTY) -> Floats:
    """Points whose products are how far a `learned` example's answer moves a ridge prediction.

    A crop or a shift moves a run in a few common directions, and this shrinks those.
    """
    mean = learned.mean(axis=0, dtype=np.float64)
    scale = (learned.std(axis=0) + 1e-3) * np.sqrt(learned.size)
    standard = (learned - mean) / scale
    variances, axes = np.linalg.eigh(standard.T @ standard)
    return (features - mean) / scale @ (axes / np.sqrt(variances + penalty))


def _directions(points: Floats) -> Floats:
    return points / np.linalg.norm(points, axis=1, keepdims=True).clip(min=1e-9)


def _standard_errors(values: Floats) -> float:
    """How many of those the mean is above 0."""
    if len(values) < FEWEST_GROUPS:
        return 0.0
    return float(values.mean() * np.sqrt(len(values)) / (values.std(ddof=1) + 1e-9))
