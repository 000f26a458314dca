"""The steps of fitting a forecaster that lie around the training loop."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from torch import nn

from gatewise.arrays import Floats
from gatewise.estimator.runner import TorchRunner
from gatewise.interface.pipeline import Network
from gatewise.nn.layer import copy_of
from gatewise.tasks.forecast import intervals
from gatewise.tasks.forecast.panel import Origins
from gatewise.tasks.forecast.pipeline import Cut
from gatewise.tasks.forecast.settings import MEAN_LOSSES
from gatewise.tasks.forecast.training.examples import WindowExamples
from gatewise.tasks.forecast.training.scores import Scores
from gatewise.tasks.forecast.training.skip import blend

# Forecast steps used to validate, and to calibrate and score.
VALIDATION_STEPS, CALIBRATION_STEPS = 20_000, 200_000
# The shares of the network in its blend with the linear forecast. What a network gains by little
# on one stretch it often loses on the next, so the smallest share near enough to the best wins.
SHARES = (0.25, 0.5, 0.75, 1.0)
# That margin is the first of these, plus the second over the number of horizons that validate.
NEAR_ENOUGH, NEAR_ON_ONE_HORIZON = 0.003, 0.3
# A stateful network is called once for each origin of a series, so it validates on fewer.
STATEFUL_SHARE = 8
# The intervals before they are stretched count as much as this many validation steps.
STEPS_FOR_EQUAL_SAY = 30
# Beside other inputs they count only from this pull on, as the forecast is then the smoother's.
LEANING_PULL = 10
# Fewer steps than this in one series, and than the second in all, understate how far it moves.
ENOUGH_ALONE, ENOUGH_TOGETHER = 12, 30
# A series is young up to this many steps or a season. Each age is tried on so many forecast steps.
YOUNG_STEPS, STEPS_FOR_AN_AGE = 8, 1500


class ValidationLoss:
    """The error of the averaged members, in each series' own units.

    With `skip`, the weights of a linear forecast, it is that of their best blend with it.
    """

    def __init__(self, examples: WindowExamples, loss: str, skip: Floats | None) -> None:
        self.examples, self.skip, self.power = examples, skip, 2 if loss in MEAN_LOSSES else 1
        self.origins, gap = _origins(examples, VALIDATION_STEPS), examples.pipeline.layout.gap
        self.truth = examples.truth(examples.panel.level, self.origins, gap)
        unit = examples.units(self.origins)
        # Series that never moved have no unit of their own, and count only when alone.
        self.scored = np.isfinite(self.truth) & ((unit > 0) | (unit == 0).all())
        self.unit = np.where(unit > 0, unit, 1.0)
        self.weights = examples.weights_at(self.origins, gap)[self.scored]
        self.linear: Floats | None = None

    def __call__(self, network: nn.Module) -> float:
        return min(self._by_share(network).values())

    def best_share(self, network: nn.Module) -> float:
        errors = self._by_share(network)
        margin = 1 + NEAR_ENOUGH + NEAR_ON_ONE_HORIZON / self.examples.horizons
        enough = margin**self.power * min(errors.values())
        return min((share for share, error in errors.items() if error <= enough), default=1.0)

    def _by_share(self, network: nn.Module) -> dict[float, float]:
        forecast = self._forecast(network)
        if self.skip is None:
            return {1.0: self._error(forecast)}
        if self.linear is None:
            blend(twin := copy_of(network), self.skip, 0.0)
            self.linear = self._forecast(twin)
        return {
            share: self._error(self.linear + share * (forecast - self.linear)) for share in SHARES
        }

    def _forecast(self, network: nn.Module) -> Floats:
        pipeline, runner = self.examples.pipeline, TorchRunner(network)
        if pipeline.stateful:
            return pipeline.levels(self.examples.panel, self.origins, runner)[..., 0]
        return pipeline.levels_of(self._parts, runner)[..., 0]

    @cached_property
    def _parts(self) -> list[Cut]:
        return list(self.examples.pipeline.cut_in_parts(self.examples.panel, self.origins))

    def _error(self, forecast: Floats) -> float:
        errors = abs((forecast - self.truth) / self.unit)[self.scored] ** self.power
        return float(errors @ self.weights / max(self.weights.sum(), 1e-30))


def calibrate(examples: WindowExamples, network: Network, loss: str, pull: float = 0.0) -> Scores:
    """Set the pipeline's intervals from the validation errors, and score those forecasts."""
    pipeline, panel = examples.pipeline, examples.panel
    leans = pull >= LEANING_PULL or not pipeline.columns.has_input_references
    pipeline.leans_on_smoother = leans and pipeline.layout.anchored
    origins = _origins(examples, CALIBRATION_STEPS)
    levels = pipeline.levels(panel, origins, network)
    truth = examples.truth(panel.level, origins, pipeline.layout.gap)
    closures = pipeline.closures(panel).at(origins)
    truth[closures.closed | (examples.weights_at(origins, pipeline.layout.gap) == 0)] = np.nan
    # No later forecast is like those that were made in a lockdown, or for it.
    made_in, made_for = examples.in_one_off_closure(origins, pipeline.layout.gap)
    truth[made_in | made_for] = np.nan
    stretch = intervals.calibrate(levels, truth, pipeline.quantiles, pipeline.columns.counts)
    steps = (examples.stops - examples.starts).sum() * examples.targets
    # A few outcomes, such as a run of zeros, may ask for no width at all.
    narrowest = STEPS_FOR_EQUAL_SAY / (steps + STEPS_FOR_EQUAL_SAY)
    if pipeline.layout.smoother and leans:
        if pipeline.layout.anchored:
            # A calm stretch is no promise, and the errors of one forecast mostly go together.
            steps = np.where(stretch < 1, steps / pipeline.layout.horizon**0.5, steps)
        stretch = stretch ** (steps / (steps + STEPS_FOR_EQUAL_SAY))
    shown = max(examples.stops.max() / ENOUGH_ALONE, examples.stops.sum() / ENOUGH_TOGETHER)
    stretch = np.maximum(stretch, narrowest) / min(shown, 1) ** 0.5
    pipeline.stretch, pipeline.gives_means = stretch, loss == "mse"
    forecasts = pipeline.finish(panel, origins, levels, closures=closures)
    pipeline.coherence = pipeline.outlook(forecasts, network, False).measured_coherence()
    starts = panel.grid.offsets[:-1] + examples.starts
    return Scores(forecasts, starts, pipeline.columns.is_known, loss)


def young_spreads(examples: WindowExamples, network: Network) -> NDArray[np.float64] | None:
    """The least spreads at which intervals hold for a new series of 1, 2, 4 and more steps."""
    pipeline, panel, layout = examples.pipeline, examples.panel, examples.pipeline.layout
    oldest = min(max((YOUNG_STEPS, *layout.visible_seasons)), layout.lookback // 2)
    if not oldest or pipeline.outputs == 1:
        return None
    origins = _origins(examples, STEPS_FOR_AN_AGE)
    truth, least = examples.truth(panel.level, origins, layout.gap), []
    truth[pipeline.closures(panel).closed(origins)] = np.nan
    as_new = replace(panel, codes=0 * panel.codes, window_std=0 * panel.window_std)
    for age in (2**power for power in range(oldest.bit_length())):
        first = panel.first.copy()
        first[origins.rows] = np.maximum(first[origins.rows], origins.rows + 1 - age)
        levels = pipeline.levels(cut := replace(as_new, first=first), origins, network)
        sizes = pipeline.young_series(cut, origins, age).sizes
        least.append(
            intervals.least_spreads(
                levels, truth, sizes, pipeline.stretch, pipeline.quantiles, pipeline.columns.counts
            )
        )
    # The ages in between get the wider of their neighbours'.
    return np.maximum(least, least[1:] + least[-1:])


def typical_spread(examples: WindowExamples, network: Network) -> Floats:
    """The geometric mean width of each interval, before calibration."""
    pipeline = examples.pipeline
    origins = _origins(examples, VALIDATION_STEPS)
    return typical_width(pipeline.levels(examples.panel, origins, network))


def typical_width(levels: Floats) -> Floats:
    widths = levels[..., 1:].reshape(*levels.shape[:2], 2, -1).sum(axis=2)
    return np.exp(np.log(widths + 1e-300).mean(axis=(0, 1)))


def _origins(examples: WindowExamples, steps: int) -> Origins:
    count = examples.count_for(steps)
    return examples.spread_out(count // STATEFUL_SHARE if examples.pipeline.stateful else count)
