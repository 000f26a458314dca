"""One row of a comparison."""

from dataclasses import dataclass, field


@dataclass
class Standing:
    """A variant over all its seeds. Costs are medians; a trivial baseline has none.

    Attributes:
        scores: The ranked metric, for each seed.
        verdict: "best", "within noise", "worse", "noise unknown", "failed" or "no score". It is
            empty when the variants are not scored on the same thing.
        worse_by, margin: The gap to the best, and half the width of that gap's interval.
        metrics: The mean of every metric.
    """

    name: str
    scores: list[float]
    mean: float | None
    deviation: float | None
    verdict: str = ""
    worse_by: float | None = None
    margin: float | None = None
    parameters: float | None = None
    steps: float | None = None
    seconds: float | None = None
    latency: float | None = None
    peak_memory: float | None = None
    failure: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)
