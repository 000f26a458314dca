"""Which score to rank by, and whether a difference in it is more than noise."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from scipy.stats import t as student

from gatewise.errors import GatewiseError

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Difference:
    """How much worse one variant is than another, give or take `margin` (None with one seed)."""

    worse_by: float
    margin: float | None

    @property
    def is_clear(self) -> bool:
        return self.margin is not None and abs(self.worse_by) > self.margin


def difference(scores: Sequence[float], reference: Sequence[float], sign: int) -> Difference:
    """A paired t interval. A seed fixes the split, so scores of the same seed go together."""
    gaps = [sign * (a - b) for a, b in zip(scores, reference, strict=True)]
    if len(gaps) < 2:
        return Difference(gaps[0], None)
    # An accuracy moves in whole examples, so its gaps can be equal by chance.
    equal = all(math.isclose(gap, gaps[0]) for gap in gaps)
    deviation = stdev(scores if equal else gaps)
    width = float(student.ppf((1 + CONFIDENCE) / 2, len(gaps) - 1))
    return Difference(fmean(gaps), width * deviation / math.sqrt(len(gaps)))


def choose_metric(asked: str | None, ranked: Collection[str]) -> str:
    """The metric to rank by: the one asked for, or else the task's headline."""
    metric = (asked or next(iter(ranked))).lower().replace("-", "_")
    if metric not in ranked:
        raise GatewiseError(f'--metric must be one of {", ".join(ranked)}, not "{asked}".')
    return metric
