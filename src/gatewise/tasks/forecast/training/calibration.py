"""The steps of fitting a forecaster that lie around the training loop."""

from collections.abc import Callable

import numpy as np
from torch import nn

from gatewise.arrays import Floats
from gatewise.estimator.runner import TorchRunner
from gatewise.interface.pipeline import Network
from gatewise.tasks.forecast import intervals
from gatewise.tasks.forecast.panel import Origins
from gatewise.tasks.forecast.training.examples import WindowExamples
from gatewise.tasks.forecast.training.scores import Scores

# Forecast steps used to validate, and to calibrate and score.
VALIDATION_STEPS, CALIBRATION_STEPS = 20_000, 200_000
MOST_WINDOWS = 4096
# A stateful network is called once for each origin of a series, so it validates on fewer.
STATEFUL_SHARE = 8


def validation(examples: WindowExamples, loss: str) -> Callable[[nn.Module], float]:
    """The error of the averaged members, in units of each series' usual deviation."""
    pipeline, panel = examples.pipeline, examples.panel
    origins = _origins(examples, VALIDATION_STEPS)
    truth = examples.truth(panel.level, origins, pipeline.layout.gap)
    window_std = panel.window_std[panel.series_of(origins.rows), origins.targets]
    # Series that never moved in training have no unit of their own, and count only when alone.
    scored = np.isfinite(truth) & ((window_std > 0) | (window_std == 0).all())[:, None]
    unit = np.where(window_std > 0, window_std, 1.0)[:, None]

    def error(network: nn.Module) -> float:
        forecast = pipeline.levels(panel, origins, TorchRunner(network))[..., 0]
        errors = abs((forecast - truth) / unit)[scored] ** (2 if loss == "mse" else 1)
        return float(errors.sum() / max(1, len(errors)))

    return error


def calibrate(examples: WindowExamples, network: Network, loss: str) -> Scores:
    """Set the pipeline's intervals from the validation errors, and score those forecasts."""
    pipeline, panel = examples.pipeline, examples.panel
    origins = _origins(examples, CALIBRATION_STEPS)
    levels = pipeline.levels(panel, origins, network)
    truth = examples.truth(panel.level, origins, pipeline.layout.gap)
    pipeline.stretch = intervals.calibrate(levels, truth, pipeline.quantiles)
    forecasts = pipeline.finish(panel, origins, levels)
    starts = panel.grid.offsets[:-1] + examples.starts
    return Scores(forecasts, starts, pipeline.columns.is_known, loss)


def typical_spread(examples: WindowExamples, network: Network) -> Floats:
    """The geometric mean width of each interval, before calibration."""
    pipeline = examples.pipeline
    levels = pipeline.levels(examples.panel, _origins(examples, VALIDATION_STEPS), network)
    widths = levels[..., 1:].reshape(*levels.shape[:2], 2, -1).sum(axis=2)
    return np.exp(np.log(widths + 1e-300).mean(axis=(0, 1)))


def _origins(examples: WindowExamples, steps: int) -> Origins:
    count = count_windows(examples, steps)
    return examples.spread_out(count // STATEFUL_SHARE if examples.pipeline.stateful else count)


def count_windows(examples: WindowExamples, steps: int) -> int:
    """How many windows hold about this many forecast steps. Long look-backs count too."""
    layout = examples.pipeline.layout
    return int(np.clip(steps // max(layout.reach, layout.lookback // 32), 32, MOST_WINDOWS))
