"""The score that a given share of new rows exceed."""

import numpy as np

from gatewise.arrays import Floats, run_numbers

# Added to a statistic's mean in a whole unit, and in a spell of one. A calm spell is mostly chance,
# and says little of how rough another may be.
CALMEST_UNIT, CALMEST_SPELL = 0.02, 0.15
# A simulated stretch is at most so many times as rough as the roughest known.
MOST_ROUGHER = 2.0
HIGH_QUANTILE, LEAST_SCORE = 0.9, 1e-3
DRAWS, TAIL_ROWS = 40_000, 50


def threshold_for(held: list[Floats], learned: list[Floats], rate: float, calmest: float) -> float:
    """From stretches of normal rows, held out and learned, with a column for each statistic.

    Most alarms come from the roughest stretches, and a few known ones may hold none as rough. So
    new ones are simulated. Each statistic keeps its course, and its mean is drawn from Student's t
    for the logs of its known means. One stretch with a faint fault moves that little.
    """
    # The network errs less on the rows that it has learned.
    high, low = (
        np.median([np.quantile(x.max(axis=1), HIGH_QUANTILE) for x in xs]) for xs in (held, learned)
    )
    stretches = held + [each * max(1, high / max(low, LEAST_SCORE)) for each in learned]
    count, lengths = len(stretches), np.array([len(each) for each in stretches])
    sizes = np.log([each.mean(axis=0) + calmest for each in stretches])
    sizes -= np.average(sizes, axis=0, weights=lengths)
    spread = np.sqrt(np.average(sizes**2, axis=0, weights=lengths) * (count + 1) / (count - 1))
    drawn = spread * np.random.default_rng(0).standard_t(count - 1, (DRAWS, 1))
    drawn = np.minimum(drawn, sizes.max(axis=0) + np.log(MOST_ROUGHER))
    rows = np.linspace(0, lengths.sum() - 1, DRAWS).astype(np.int64)
    new = np.concatenate(stretches)[rows] * np.exp(drawn - sizes[run_numbers(lengths)[rows]])
    scores = new.max(axis=1).clip(min=LEAST_SCORE)
    # Further out than the rows can show, the tail is taken to be exponential.
    shown = max(rate, min(TAIL_ROWS / min(DRAWS, lengths.sum()), 1 - HIGH_QUANTILE))
    start = np.quantile(scores, 1 - shown)
    return float(start + (scores[scores >= start].mean() - start) * np.log(shown / rate))
