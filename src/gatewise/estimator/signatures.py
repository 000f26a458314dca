"""Signatures, by which a later file's near-copies of learned examples are recognised.

A copy is far nearer to one learned example than any other learned example is. A new member of a
tight group is not. So each signature has a reach of its own, which follows the distance to the
example's nearest neighbour: a small move flips few of its bits, and one of that distance flips
half. The bits are stripes across random directions, and do not add up to a picture of it.

Where examples vary in few ways, some are that near by chance. How many is measured by leaving each
learned example out in turn, and matches count only in a file that has far more.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc, bdtrik, pdtrc

from gatewise.arrays import Flags, Floats, Ints
from gatewise.estimator.fingerprints import Hashes
from gatewise.estimator.near_copies import FEWEST_EXAMPLES, nearest, pairs_before_gaps
from gatewise.estimator.sketches import Sketches, fixed_weights
from gatewise.estimator.splitting import linked

# Unrelated examples differ in half of the bits, and in `MOST_FLIPS` once in a billion pairs.
BITS, MOST_FLIPS = 256, 80
# Two pairs at one distance may differ by about so many flips.
FLIPS_BY_LUCK = 10
# Widths are rounded to powers of this, so that a file's bits are computed only a few times.
WIDTH_STEP = 2**0.5
# Matches count when they are this many times those by chance. They may be copies if so many are
# unlikely, and are copies if very unlikely.
TIMES_CHANCE, UNLIKELY, VERY_UNLIKELY = 4, 1e-3, 1e-5
# Added to the matches by chance, for those that few examples do not show. Most have many flips.
UNSEEN_CHANCES = 1 + 2 * (np.arange(BITS + 1) / MOST_FLIPS) ** 4
# In a file with copies, each set of signatures also doubts about this share of the new examples.
DOUBTED_BY_CHANCE = 0.01
MOST_EXAMPLES = 100_000
# Fewer near-copies than this in the training data are too few to move a score.
SHARE_IN_GROUPS = 0.005
# Matches are counted on at most so many examples, new or left out. A larger file is searched whole
# only if those show copies.
TRIED, NEIGHBOURS_TRIED = 4000, 8
PAIRS_AT_ONCE = 2**16


@dataclass(frozen=True, eq=False)
class Signatures:
    """Those of the examples of one training, in one view of their sketches.

    Attributes:
        of_groups: Whether each stands for a group of near-copies, and reaches over all of it.
            A match may then be one more copy, or a new member of a tight group.
        bits, widths, keys: For each example. A width is given as a power of `WIDTH_STEP`.
        by_chance: For each number of flips, how many learned examples match another with no more.
    """

    view: int
    of_groups: bool
    bits: Hashes
    widths: Ints
    keys: Ints
    by_chance: Ints

    def matches(self, sketches: Sketches, asked: Flags) -> tuple[Flags, Flags]:
        """Which of the `asked` examples are copies, and which may be."""
        tried, others = np.split(_shuffled(asked & sketches.detailed), [TRIED])
        flips = np.full(len(asked), BITS)
        points, keys = sketches.views[self.view], sketches.keys
        flips[tried] = self.fewest_flips(points[tried], keys[tried])
        counts, usual, learned = _counts_within(flips), self.by_chance, self.by_chance[-1]
        expected = (usual + UNSEEN_CHANCES) * len(tried) / learned
        most = (counts - TIMES_CHANCE * expected)[: MOST_FLIPS + 1].argmax()
        count = counts[most]
        if count <= TIMES_CHANCE * expected[most] or pdtrc(count - 1, expected[most]) > UNLIKELY:
            return np.zeros_like(asked), np.zeros_like(asked)
        flips[others] = self.fewest_flips(points[others], keys[others])
        # The rate by chance is itself an estimate, so proof takes a test of two samples.
        both = count + usual[most + FLIPS_BY_LUCK]
        chance = bdtrc(count - 1, both, len(tried) / (len(tried) + learned))
        proven = chance < VERY_UNLIKELY and not self.of_groups
        unrelated = bdtrik(DOUBTED_BY_CHANCE / len(self.bits), BITS, 0.5)
        reach = min(unrelated, np.searchsorted(usual, DOUBTED_BY_CHANCE * learned, "right") - 1)
        # Where examples vary in few ways, many new ones lie within `MOST_FLIPS`.
        least = MOST_FLIPS if chance < VERY_UNLIKELY else most
        return (flips <= most) & proven, flips <= max(reach, least)

    def arrays(self, prefix: str) -> dict[str, NDArray[Any]]:
        return {prefix + name: np.atleast_1d(value) for name, value in vars(self).items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]], prefix: str) -> Self:
        view, of_groups, *rest = (arrays[prefix + each.name] for each in fields(cls))
        return cls(view.item(), of_groups.item(), *rest)

    def fewest_flips(self, points: Floats, keys: Ints, own: Ints | None = None) -> Ints:
        """From each point to any signature of its key, but the one that `own` numbers."""
        along, fewest = _directions(points), np.full(len(points), BITS)
        for key in np.intersect1d(keys, self.keys):
            rows, same = np.flatnonzero(keys == key), self.keys == key
            for width in np.unique(self.widths[same]):
                numbers = np.flatnonzero(same & (self.widths == width))
                known = self.bits[numbers].T.copy()
                for block in np.array_split(rows, len(rows) * known.shape[1] // PAIRS_AT_ONCE + 1):
                    flips = _flips(_bits(along[block], width).T[..., None], known[:, None])
                    if own is not None:
                        flips[own[block, None] == numbers] = BITS
                    fewest[block] = np.minimum(fewest[block], flips.min(axis=1))
        return fewest


def signatures_of(sketches: Sketches, distinct: Flags | bool) -> Iterator[Signatures]:
    """For each view, those of the examples, and those of any groups of near-copies among them."""
    sample = _shuffled(distinct & sketches.detailed)[:MOST_EXAMPLES]
    if len(sample) < FEWEST_EXAMPLES:
        return
    for view, every in enumerate(sketches.views):
        # Sorted, they keep no trace of the examples' order.
        rows = sample[every[sample, 0].argsort()]
        points, keys = every[rows].astype(np.float64), sketches.keys[rows]
        neighbours, distances = nearest(points)
        yield _signed(view, sketches.stripe, points, keys, neighbours, distances)

        pairs = pairs_before_gaps(neighbours, distances, sketches.classes[rows])
        groups = linked(pairs, np.arange(len(rows)))
        _, firsts, sizes = np.unique(groups, return_index=True, return_counts=True)
        if FEWEST_EXAMPLES <= len(firsts) < (1 - SHARE_IN_GROUPS) * len(rows):
            points, keys = points[firsts], keys[firsts]
            signed = _signed(view, sketches.stripe, points, keys, *nearest(points))
            kept = {name: getattr(signed, name)[sizes > 1] for name in ("bits", "widths", "keys")}
            yield replace(signed, of_groups=True, **kept)


def _signed(
    view: int, stripe: float, points: Floats, keys: Ints, neighbours: Ints, gaps: Floats
) -> Signatures:
    spread = max(np.sqrt(points.var(axis=0).sum()), gaps.min())
    widths = np.log(stripe * gaps[:, :2].clip(max=spread)) / np.log(WIDTH_STEP)
    widths = widths.round().astype(np.int16)
    parts = len(points) // TRIED + 1
    left_out = np.arange(0, len(points), parts)
    blocks = np.array_split(np.arange(len(points)), parts)
    bits = np.vstack([_bits(_directions(points[rows]), widths[rows, :1]) for rows in blocks])
    signed = Signatures(view, False, bits, widths[:, 0], keys.astype(np.int32), np.empty(0, int))
    # Among texts, most matches by chance are with one of the many that are not neighbours.
    fewest = signed.fewest_flips(points[left_out], keys[left_out], own=left_out)
    along = _directions(points[left_out])
    for other in neighbours[left_out, :NEIGHBOURS_TRIED].T:
        # Had its nearest neighbour not been learned, a signature would reach on to its second.
        width = np.where(neighbours[other, 0] == left_out, widths[other, 1], widths[other, 0])
        flips = _flips(*(_bits(x, width[:, None]).T for x in (along, _directions(points[other]))))
        np.minimum(fewest, flips, out=fewest, where=keys[left_out] == keys[other])
    return replace(signed, by_chance=_counts_within(fewest))


def _shuffled(chosen: Flags) -> Ints:
    return np.random.default_rng(0).permutation(np.flatnonzero(chosen))


def _directions(points: Floats) -> Floats:
    """Where each point lies along each bit's direction."""
    return points.astype(np.float64) @ fixed_weights(points.shape[1], BITS, -1)


def _bits(along: Floats, widths: Ints) -> Hashes:
    """Whether each place is in an odd stripe. The stripes begin elsewhere for each bit."""
    stripes = along / WIDTH_STEP**widths + np.arange(BITS) * 2 / BITS
    return np.packbits(stripes % 2 >= 1, axis=1).view("<u8")


def _flips(ours: Hashes, theirs: Hashes) -> Ints:
    """In how many bits they differ. The first axis holds the words."""
    return np.bitwise_count(ours ^ theirs).sum(axis=0, dtype=np.int16)


def _counts_within(flips: Ints) -> Ints:
    return np.bincount(flips, minlength=BITS + 1).cumsum()
