"""Forecasts of steps that no weights have learned, to compare weights and set intervals by."""

from dataclasses import dataclass
from functools import cached_property
from math import sqrt
from statistics import NormalDist

import numpy as np

from gatewise.arrays import Floats, Ints, ranges
from gatewise.interface.pipeline import Network
from gatewise.notes import collect
from gatewise.tasks.forecast import intervals
from gatewise.tasks.forecast.layout import WindowLayout
from gatewise.tasks.forecast.panel import Origins, Panel
from gatewise.tasks.forecast.pipeline import ForecastPipeline
from gatewise.tasks.forecast.settings import MEAN_LOSSES
from gatewise.tasks.forecast.training.calibration import STATEFUL_SHARE
from gatewise.tasks.forecast.training.examples import WindowExamples

# Forecast steps on which weights are compared and intervals are set.
SCORED_STEPS = 8_000
# The intervals that the model had count as much as this many new forecasts.
FORECASTS_FOR_EQUAL_SAY = 14
# A shorter horizon counts as a part of a forecast.
WHOLE_FORECAST = 12


@dataclass(frozen=True)
class Trial:
    """Forecasts of each series' steps from `begins` on, at every distance.

    Each has at least `history` steps before it.
    """

    pipeline: ForecastPipeline
    panel: Panel
    begins: Ints
    history: Ints
    weights: Floats | None

    @cached_property
    def examples(self) -> WindowExamples:
        grid, layout = self.panel.grid, self.pipeline.layout
        lengths = grid.lengths - layout.reach
        counted = ranges(0, grid.lengths) >= np.repeat(self.begins, grid.lengths)
        starts = np.maximum(self.begins - layout.horizon + 1, self.history)
        weights = counted * (1.0 if self.weights is None else self.weights)
        starts = np.where(self.begins < lengths, starts, lengths + layout.gap)
        return WindowExamples(self.pipeline, self.panel, starts, lengths, weights)

    @cached_property
    def origins(self) -> Origins:
        count = self.examples.count_for(SCORED_STEPS)
        return self.examples.spread_out(
            count // STATEFUL_SHARE if self.pipeline.stateful else count
        )

    @cached_property
    def say(self) -> Floats:
        return self.examples.weights_at(self.origins, self.pipeline.layout.gap)

    @cached_property
    def truth(self) -> Floats:
        truth = self.examples.truth(self.panel.level, self.origins, self.pipeline.layout.gap)
        return np.where(self.say > 0, truth, np.nan)

    @property
    def forecasts(self) -> float:
        """How many separate forecasts the evidence is worth. Series share much of their luck."""
        offsets, stops = self.panel.grid.offsets[:-1], self.examples.stops
        starts = np.maximum(self.begins, self.examples.starts).clip(max=stops)
        observed = np.append(0, np.isfinite(self.panel.level).any(axis=1).cumsum())
        steps = observed[offsets + stops] - observed[offsets + starts]
        evidence = steps.sum() / sqrt(np.count_nonzero(steps) or 1)
        return float(evidence / max(self.pipeline.layout.horizon, WHOLE_FORECAST))

    def error(self, levels: Floats, loss: str) -> float:
        """As in validation, each series counts in its own units. A square is rooted again."""
        unit, power = self.examples.units(self.origins), 2 if loss in MEAN_LOSSES else 1
        errors = abs(levels[..., 0] - self.truth) / np.where(
            unit > 0, unit, np.inf if unit.any() else 1
        )
        scored = np.isfinite(self.truth)
        return float((errors[scored] ** power @ self.say[scored]) ** (1 / power))

    def widening(self, network: Network) -> Floats:
        """(intervals,): the factor that covers these errors, mixed with normal ones that fit now.

        Over many updates, a mixture's quantile holds the coverage to its share. An average of
        each week's own quantile would not.
        """
        pipeline, counts = self.pipeline, self.pipeline.columns.counts
        if not len(self.origins):
            return np.ones(pipeline.stretch.shape[1])
        with collect(pass_on=False):
            _, levels = pipeline.plain_and_adjusted(self.panel, self.origins, network)
        truth = np.maximum(self.truth, levels[..., 0]) if counts else self.truth
        truth = np.where(pipeline.closures(self.panel).closed(self.origins), np.nan, truth)
        needed = intervals.needed_stretch(levels, truth) / np.maximum(pipeline.stretch, 1e-9)
        normal, factors = NormalDist().inv_cdf, []
        sizes = np.array([normal(share) for share in np.arange(1001, 2000, 2) / 2000])
        for interval, coverage in enumerate(intervals.coverages(pipeline.quantiles)):
            coverage = (1 + coverage) / 2 if counts else coverage
            new = needed[..., interval][np.isfinite(needed[..., interval])]
            mixed = np.append(new, sizes / normal((1 + coverage) / 2))
            say = np.append(
                np.full(len(new), self.forecasts / max(len(new), 1)),
                np.full(len(sizes), FORECASTS_FOR_EQUAL_SAY / len(sizes)),
            )
            factors.append(np.quantile(mixed, coverage, weights=say, method="inverted_cdf"))
        return np.clip(factors, 1 / intervals.LARGEST_ADJUSTMENT, intervals.LARGEST_ADJUSTMENT)


def history_needed(lengths: Ints, layout: WindowLayout) -> Ints:
    """The first steps of a file serve only as history, unless that would leave too little."""
    return np.minimum(layout.lookback, lengths // 2) + layout.gap
