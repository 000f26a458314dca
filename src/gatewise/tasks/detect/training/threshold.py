"""The score that a given share of new rows exceed."""

import numpy as np

from gatewise.arrays import Floats, run_numbers

# Added to a statistic's mean in a whole unit, and in a spell of one. A calm spell is mostly chance,
# and says little of how rough another may be.
CALMEST_UNIT, CALMEST_SPELL = 0.02, 0.15
# A simulated stretch is at most so many times as rough as the roughest known.
MOST_ROUGHER = 2.0
# A rough unit's baseline often stops following, so its statistics grow faster than its roughness.
UNIT_ROOM = 1.1
# Among at least so many stretches, one that is so many deviations above the rest holds a fault.
FEWEST_TO_COMPARE, OUTLIER = 8, 3.5
HIGH_QUANTILE, LEAST_SCORE = 0.9, 1e-3
DRAWS, TAIL_ROWS = 40_000, 50
# Scores rise through a run's first steps: so many, or this share of a short run.
SETTLING_STEPS, SETTLING_SHARE = 100, 2 / 3


def threshold_for_units(
    held: list[Floats], learned: list[Floats], rate: float, parts: int = 1
) -> float:
    """It holds for whole runs like these, and for longer ones, which go on as these end.

    Each unit comes in so many `parts`, and one fault may make them all rough.
    """

    def ends(runs: list[Floats]) -> list[Floats]:
        return [run[min(SETTLING_STEPS, int(SETTLING_SHARE * len(run))) :] for run in runs]

    return max(
        threshold_for(*runs, rate, CALMEST_UNIT, UNIT_ROOM, outliers=parts)
        for runs in ((held, learned), (ends(held), ends(learned)))
    )


def threshold_for(
    held: list[Floats],
    learned: list[Floats],
    rate: float,
    calmest: float,
    room: float = 1.0,
    outliers: int = 1,
) -> float:
    """From stretches of normal rows, held out and learned, with a column for each statistic.

    Most alarms come from the roughest stretches, and a few known ones may hold none as rough. So
    new ones are simulated. Each statistic keeps its course, and its mean is drawn from Student's t
    for the logs of its known means, whose spread is widened by `room`.
    """
    # The network errs less on the rows that it has learned.
    high, low = _height(held), _height(learned)
    stretches = held + [each * max(1, high / max(low, LEAST_SCORE)) for each in learned]
    count, lengths = len(stretches), np.array([len(each) for each in stretches])
    sizes = np.log([each.mean(axis=0) + calmest for each in stretches])
    usual = _without_outliers(sizes, outliers)
    middle = np.average(usual, axis=0, weights=lengths)
    variance = np.average((usual - middle) ** 2, axis=0, weights=lengths)
    spread = room * np.sqrt(variance * (count + 1) / (count - 1))
    drawn = middle + spread * np.random.default_rng(0).standard_t(count - 1, (DRAWS, 1))
    drawn = np.minimum(drawn, usual.max(axis=0) + np.log(MOST_ROUGHER))
    rows = np.linspace(0, lengths.sum() - 1, DRAWS).astype(np.int64)
    new = np.concatenate(stretches)[rows] * np.exp(drawn - sizes[run_numbers(lengths)[rows]])
    scores = new.max(axis=1).clip(min=LEAST_SCORE)
    # Further out than the rows can show, the tail is taken to be exponential.
    shown = max(rate, min(TAIL_ROWS / min(DRAWS, lengths.sum()), 1 - HIGH_QUANTILE))
    start = np.quantile(scores, 1 - shown)
    return float(start + (scores[scores >= start].mean() - start) * np.log(shown / rate))


def _height(stretches: list[Floats]) -> float:
    """A high score of the usual stretch. Each counts by its rows, so a stub decides nothing."""
    heights = [np.quantile(each.max(axis=1), HIGH_QUANTILE) for each in stretches]
    return float(np.median(np.repeat(heights, [len(each) for each in stretches])))


def _without_outliers(sizes: Floats, most: int) -> Floats:
    """In each column, up to `most` sizes far above all the others are replaced by their mean."""
    if len(sizes) < FEWEST_TO_COMPARE:
        return sizes
    others = np.sort(sizes, axis=0)[:-most]
    mean = others.mean(axis=0)
    limit = np.maximum(mean + OUTLIER * others.std(axis=0, ddof=1), others[-1])
    return np.where(sizes > limit, mean, sizes)
