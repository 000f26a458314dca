"""Each series' errors in validation. Later errors compare only with those of the same series."""

from typing import Any

import numpy as np
import pandas as pd

from gatewise.arrays import Floats
from gatewise.estimator.model import TaskModel
from gatewise.estimator.report import KNOWN_COLUMNS
from gatewise.tasks.forecast.pipeline import ForecastPipeline
from gatewise.tasks.forecast.settings import MEAN_LOSSES
from gatewise.tasks.forecast.training.scores import Scores

STORED_AS = "validation/errors"
# What the last update found: see `hardness`, and `Advice.futile_updates`.
HARDNESS, FUTILE_UPDATES = "latest/hardness", "latest/futile"
# The model's MAE, and the mean loss of the model and of the simple rule.
EXPECTED = ("expected_mae", "expected_loss", "expected_baseline_loss")


def power_of(loss: str) -> int:
    return 2 if loss in MEAN_LOSSES else 1


def simple_rule(scores: Scores) -> str:
    """The best of the baselines that read no input, and so cannot go out of date."""
    actual, baselines, power = scores.forecasts.actual, scores.baselines, power_of(scores.loss)
    names = [name for name in baselines if name != KNOWN_COLUMNS]
    return min(names, key=lambda name: np.nanmean(abs(baselines[name] - actual) ** power))


def measured_errors(scores: Scores, series: int) -> Floats:
    """(series, targets, `EXPECTED`) for a model of that many `series`. NaN where none is scored."""
    forecasts, power = scores.forecasts, power_of(scores.loss)
    ours = abs(forecasts.values[..., 0] - forecasts.actual).ravel()
    theirs = abs(scores.baselines[simple_rule(scores)] - forecasts.actual).ravel()
    targets = len(forecasts.panel.grid.targets)
    owners = (forecasts.panel.codes[forecasts.series] - 1) * targets + forecasts.origins.targets
    terms = pd.DataFrame(np.column_stack([ours, ours**power, theirs**power]))
    means = terms.groupby(owners.repeat(forecasts.layout.horizon)).mean()
    return means.reindex(range(series * targets)).to_numpy().reshape(series, targets, -1)


def hardness(steps: pd.DataFrame, model: TaskModel[Any, ForecastPipeline], horizon: int) -> Floats:
    """(series, targets): how many times its error in validation the simple rule has by now.

    That is at least 1. `steps` are those of a `Breakdown`. A median over their horizons leaves out
    the few that a jump spoiled.
    """
    before, power = validation_errors(model)[..., -1], power_of(model.settings.model.loss)
    result = model.for_updates.get(HARDNESS, np.ones_like(before)).copy()
    steps = steps[(steps["expected_baseline_loss"] > 0) & steps["has_history"]]
    keys = [steps["number"], steps["target"], (steps["step"].max() - steps["step"]) // horizon]
    losses = (steps["baseline_mae"] ** power).groupby(keys).mean().groupby(level=[0, 1]).median()
    which = tuple(losses.index.get_level_values(level).to_numpy() for level in (0, 1))
    result[which] = np.fmax(losses.to_numpy() / before[which], 1) ** (1 / power)
    return result


def expected_errors(model: TaskModel[Any, ForecastPipeline]) -> Floats:
    """Those in validation, and larger where the last update found a series harder to forecast."""
    errors, power = validation_errors(model), power_of(model.settings.model.loss)
    if HARDNESS not in model.for_updates:
        return errors
    return errors * model.for_updates[HARDNESS][..., None] ** [1, power, power]


def validation_errors(model: TaskModel[Any, ForecastPipeline]) -> Floats:
    """As `measured_errors` gave them. Series that updates added are not among them."""
    if STORED_AS in model.for_updates:
        return model.for_updates[STORED_AS]
    deviations, report = model.pipeline.columns.window_std, model.report
    if not report or not deviations.any():
        return np.full((*deviations.shape, len(EXPECTED)), np.nan)
    # The first release kept only the mean over all series, which is shared out by their sizes.
    power = power_of(model.settings.model.loss)
    metric = "rmse" if power == 2 else "mae"
    rule = min(each[metric] for name, each in report.baselines.items() if name != KNOWN_COLUMNS)
    sizes = deviations[..., None] ** [1, power, power]
    means = [report["mae"], report[metric] ** power, rule**power]
    return sizes / sizes.mean(axis=(0, 1)) * means
