"""Make a classifier's probabilities those of data like its training data.

A network's logits are split in two: the classes' shares, and the evidence that an example adds to
them. Each part gets one factor. So weak evidence fades to the shares, and two numbers can be
fitted on a small validation set, however many classes there are.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gatewise.arrays import Flags, Floats, Ints
from gatewise.estimator.logistic import cross_entropy_and_slopes, minimised, sample_of
from gatewise.interface.pipeline import Network
from gatewise.tasks.classify.classes import Classes

# How far each factor is expected to lie from its start, before any example is seen.
EVIDENCE_SPREAD, SHARES_SPREAD, OFFSET_SPREAD = 1.0, 0.3, 2.0
# Above 0, so that the order of the examples survives.
SMALLEST_FACTOR = 0.02
# A validation set of this size is believed half way.
EXAMPLES_FOR_EQUAL_SAY = 30


@dataclass(frozen=True)
class Blending:
    """A linear model on `features`, whose share of the logits is about `usual_share` ± `spread`.

    `alone` gives its logits. Without that, it is the baseline.
    """

    features: str
    usual_share: float
    spread: float
    alone: Network | None = None


def uncalibrated(classes: Classes, weights: Floats) -> Classes:
    """The classes of a network that is trained with these class weights, undoing only those."""
    weighted = replace(classes, weights=tuple(weights) if np.ptp(weights) else ())
    return _with_factors(weighted, 1.0, 1.0)


def calibrated(classes: Classes, logits: Floats, codes: Ints, sample_weight: Floats) -> Classes:
    return _with_factors(classes, *factors(classes, [logits], codes, sample_weight))


def keeping_shares(classes: Classes, logits: Floats, codes: Ints, sample_weight: Floats) -> Classes:
    """With only learned examples to go by, make each class's mean probability its share of them.

    Label smoothing, noise and a short training all lift a rare class. How sure the network should
    be cannot be told from these examples.
    """
    rows = sample_of(np.arange(len(codes)), len(classes))
    given = classes.scale * logits[rows] + classes.offsets
    targets = np.eye(len(classes))[codes[rows]] * sample_weight[rows, None]

    def loss(moves: Floats) -> tuple[float, Floats]:
        value, slopes = cross_entropy_and_slopes(given + moves, targets)
        pull = moves / OFFSET_SPREAD**2
        return value + float(pull @ moves) / 2, slopes.sum(axis=0) + pull

    moves = minimised(loss, np.zeros(len(classes)))
    return replace(classes, offsets=tuple(moves + classes.offsets))


def factors(
    classes: Classes,
    networks: Sequence[Floats],
    codes: Ints,
    sample_weight: Floats,
    usual: Sequence[float] = (1.0,),
    spread: float = EVIDENCE_SPREAD,
) -> Floats:
    """A factor for the evidence in each of several logits, and a last one for the shares.

    They are expected to lie within about `spread` of `usual`.
    """
    rows = sample_of(np.arange(len(codes)), len(classes))
    counts = np.bincount(codes[rows], sample_weight[rows], minlength=len(classes))
    # Validation data may have other shares than training data, or lack some classes.
    weights = classes.shares / np.where(counts > 0, counts, 1)
    targets = np.diag(weights * len(rows) / (weights @ counts))[codes[rows]]
    targets *= sample_weight[rows, None]
    return _fitted(
        classes, [logits[rows] for logits in networks], targets, counts > 0, usual, spread
    )


def share_in_blend(
    classes: Classes,
    network: Floats,
    linear: Floats,
    codes: Ints,
    sample_weight: Floats,
    blending: Blending,
) -> float:
    """The linear model's share of the logits. A handful of examples moves it little."""
    usual = [1 - blending.usual_share, blending.usual_share]
    own, theirs, _ = factors(
        classes, [network, linear], codes, sample_weight, usual, blending.spread
    )
    return float(theirs / (own + theirs))


def folded_into(weights: Floats, classes: Classes) -> Floats:
    """A linear model's weights, the biases first, with the calibration of `classes` applied."""
    folded = classes.scale * weights
    folded[0] += classes.offsets
    return folded.astype(np.float32)


def following(classes: Classes, before: Floats, after: Floats, validated: int) -> Classes:
    """Keep the calibration through a final fit, which makes the network surer of itself.

    Args:
        before, after: Logits of examples that were learned both before that fit and in it.
        validated: How many examples `classes` was calibrated on. A few may have stopped the first
            fit too early, and then the final one is right to be surer.
    """
    rows = sample_of(np.arange(len(before)), len(classes))
    every = np.ones(len(classes), bool)
    targets = classes.probabilities(before[rows])
    new = _with_factors(classes, *_fitted(classes, [after[rows]], targets, every))
    say = validated / (validated + EXAMPLES_FOR_EQUAL_SAY)
    offsets = say * np.array(new.offsets) + (1 - say) * np.array(classes.offsets)
    return replace(new, scale=say * new.scale + (1 - say) * classes.scale, offsets=tuple(offsets))


def expected_logits(classes: Classes) -> Floats:
    """What a network learns to say when it has no evidence."""
    return np.log(classes.shares * (classes.weights or 1))


def calibration_error(probabilities: Floats, actual: Ints) -> float:
    """The mean gap between the likeliest class's probability and its hit rate, in ten bins."""
    confidence = probabilities.max(axis=1)
    gaps = confidence - (probabilities.argmax(axis=1) == actual)
    bins = np.nan_to_num(confidence * 10).astype(np.int64).clip(0, 9)
    return round(float(abs(np.bincount(bins, gaps)).sum() / len(actual)), 12)


def _with_factors(classes: Classes, evidence: float, shares: float) -> Classes:
    offsets = shares * np.log(classes.shares) - evidence * expected_logits(classes)
    return replace(classes, scale=float(evidence), offsets=tuple(offsets))


def _fitted(
    classes: Classes,
    networks: list[Floats],
    targets: Floats,
    present: Flags,
    usual: Sequence[float] = (1.0,),
    spread: float = EVIDENCE_SPREAD,
) -> Floats:
    evidence = [logits - expected_logits(classes) for logits in networks]
    shares = np.broadcast_to(np.log(classes.shares), targets.shape)
    parts, targets = np.stack([*evidence, shares], axis=-1)[:, present], targets[:, present]
    start = np.append(usual, 1.0)
    spreads = np.append(np.full(len(networks), spread), SHARES_SPREAD)

    def loss(factors: Floats) -> tuple[float, Floats]:
        value, slopes = cross_entropy_and_slopes(parts @ factors, targets)
        moved = (factors - start) / spreads
        return value + moved @ moved / 2, np.tensordot(slopes, parts) + moved / spreads

    return minimised(loss, start, bounds=[(SMALLEST_FACTOR, None)] * len(start))
