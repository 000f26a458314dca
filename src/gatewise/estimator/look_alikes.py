"""Group the examples whose likeness would flatter a score, without proof that they are copies.

A cropped or warped copy of a smooth run may look no more like it than other runs do, and still give
its label away. So a ridge fit stands in for the model, and predicts each example twice: without
the example's group, and without all its nearest neighbours, whatever their class. The second
cannot lean on copies. Where the first does better, the groups grow until it no longer does.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import fcluster, linkage

from gatewise.arrays import Flags, Floats, Ints
from gatewise.estimator.lining_up import differ_by_noise, likeness_in_line
from gatewise.estimator.near_copies import DIVISIONS, FEWEST_DETAILS, blocks
from gatewise.estimator.ridge import fit_ridge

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
# Each example is linked to a few nearest. Under this share of a tight kind's links leave it.
LINKS, TIGHT, TIGHT_IN_LINE = 4, 0.08, 0.04
# Many copies of a run form kinds within their kind. Of two within this share, the wider counts.
AS_TIGHT = 0.01
# A walk along the links goes on with this chance. Skill survives if this share of it is kept.
GOING_ON, SURVIVING = 0.97, 0.5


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
    # Such groups are left out whole either way, which is slow and shows nothing.
    if valid is None and np.median(np.bincount(groups[rows])[groups[rows]]) >= MOST_LEFT_OUT:
        return False
    learned, asked = _sides(rows, classes, valid)
    if len(learned) < FEWEST_JUDGED:
        return False
    quiz = _Quiz(features, classes, groups, learned, asked)
    whole, kept = quiz.answers(quiz.likeness, quiz.halves.clip(max=MOST_LEFT_OUT))
    if _standard_errors(whole) <= VERY_CLEAR or kept.mean() >= LEAST_KEPT * whole.mean():
        return False
    return _standard_errors(USUALLY_KEPT * whole - kept) > BEYOND_DOUBT


def rests_on_tight_kinds(
    features: Floats,
    classes: Ints,
    groups: Ints,
    runs: Callable[[Ints], Floats],
    valid: Flags | None = None,
) -> bool:
    """Whether the classes fall into tight kinds, and the answers do not survive without their own.

    Kinds are sought by the features, and then by the `runs` at some rows, once those are lined up.
    """
    rows = np.random.default_rng(0).permutation(len(features))
    rows = rows[pd.Series(rows).groupby(classes[rows]).cumcount() < TRIED][: BLOCK // 2]
    learned, asked = _sides(rows, classes, valid)
    if len(learned) < SMALLEST_CLASS or not len(asked):
        return False
    quiz = _Quiz(features, classes, groups, learned, asked)

    def needs_own_kind(visits: Floats, sizes: Ints) -> bool:
        whole, kept = quiz.answers(visits, sizes)
        return _standard_errors(whole) > VERY_CLEAR and kept.mean() < SURVIVING * whole.mean()

    visits, sizes, leaving = _walk(quiz.directions @ quiz.directions.T, quiz.likeness, quiz.halves)
    if leaving < TIGHT and needs_own_kind(visits, sizes):
        return True
    shapes, count = runs(np.append(learned, asked)), len(learned)
    if shapes.shape[1] < FEWEST_DETAILS:
        return False
    among, likeness = np.split(likeness_in_line(shapes)[:, :count], [count])
    visits, sizes, leaving = _walk(among, likeness, quiz.halves)
    # A run's nearest may be as near by chance, and its kind may hold the copies of two runs.
    partners = np.argsort(-visits)[np.arange(len(sizes)), sizes // 4]
    are_copies = leaving < TIGHT_IN_LINE and differ_by_noise(shapes[count:], shapes[partners])
    return are_copies and needs_own_kind(visits, sizes)


def is_predictable(features: Floats, classes: Ints, groups: Ints) -> bool:
    """Whether the other groups tell something of each group's classes."""
    rows = np.random.default_rng(0).permutation(len(features))[: BLOCK // 2]
    targets = pd.get_dummies(classes[rows]).to_numpy(float)
    targets = targets - targets.mean(axis=0)
    errors = fit_ridge(features[rows], targets, np.ones(len(rows)), groups[rows])[1]
    agreement = pd.Series(np.vecdot(targets - errors, targets)).groupby(groups[rows]).sum()
    return _standard_errors(agreement.to_numpy()) > VERY_CLEAR


def _sides(rows: Ints, classes: Ints, valid: Flags | None) -> tuple[Ints, Ints]:
    """The rows to learn, and some to predict: the `valid` ones, or else learned ones."""
    learned, asked = (rows, rows) if valid is None else (rows[~valid[rows]], rows[valid[rows]])
    return learned, asked[np.isin(classes[asked], classes[learned])][:TRIED]


class _Quiz:
    """Predicts examples from `learned` ones. `likeness` has a row for each one `asked`."""

    def __init__(
        self, features: Floats, classes: Ints, groups: Ints, learned: Ints, asked: Ints
    ) -> None:
        self.in_class, self.own = (each[asked, None] == each[learned] for each in (classes, groups))
        self.halves = self.in_class.sum(axis=1) // 2 + 1
        self.features, self.count = features[np.append(learned, asked)], len(learned)
        coarse = _directions(_whitened(self.features, features[learned], COARSE_PENALTY))
        self.directions = coarse[: self.count]
        self.likeness = coarse[self.count :] @ self.directions.T

    def answers(self, likeness: Floats, left_out: Ints) -> Floats:
        """Two rows: the prediction of each one's class without its group, and without its like."""
        points = _whitened(self.features, self.features[: self.count])
        # With centred features and no bias, the other kinds would give away the one left out.
        points = np.column_stack([points, np.full(len(points), self.count**-0.5)])
        answers = np.empty((2, len(likeness)))
        for row, own in enumerate(self.own):
            fit = _StandIn(points[: self.count], self.in_class[row])
            nearest, sizes = np.lexsort([-likeness[row], ~own]), (own.sum(), left_out[row])
            weights = [fit.weights_without(nearest[:n]) for n in np.maximum.accumulate(sizes)]
            answers[:, row] = weights @ points[self.count + row]
        return answers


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


def _walk(among: Floats, likeness: Floats, most: Ints) -> tuple[Floats, Ints, float]:
    """Each asked example's visits, the size of its kind, and the share of links that leave a kind.

    A run's far-shifted copies are less like it than other runs are, but a chain of near ones leads
    to them. So its kind is the learned examples that a random walk from it visits most.

    Args:
        among: The likeness of the learned examples to each other.
    """
    links = _nearest(among - 2 * np.eye(len(among)))
    # A link that goes both ways counts most.
    links = (links + links.T) ** 2
    totals = links.sum(axis=1)
    visits = np.linalg.solve(np.diag(totals) - GOING_ON * links, _nearest(likeness).T).T
    visits += 1e-9 * likeness

    def tightest(nearest: Ints) -> tuple[float, int]:
        """The least share of links that leave the first so many, and how many those are."""
        inside = 2 * np.tril(links[np.ix_(nearest, nearest)]).sum(axis=1)
        leaving = 1 - inside.cumsum() / totals[nearest].cumsum()
        return leaving.min(), np.flatnonzero(leaving <= leaving.min() + AS_TIGHT).max() + 1

    nearest = (np.argsort(-each)[:size] for each, size in zip(visits, most, strict=True))
    leaving, sizes = zip(*map(tightest, nearest), strict=True)
    return visits, np.array(sizes), float(np.median(leaving))


def _nearest(likeness: Floats) -> Floats:
    """1 at each row's few largest, and otherwise 0."""
    links = np.zeros_like(likeness)
    np.put_along_axis(links, np.argpartition(-likeness, LINKS)[:, :LINKS], 1, axis=1)
    return links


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
