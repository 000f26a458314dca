"""A regression's errors, beside those of a constant and of a linear model."""

import math

import numpy as np
import pandas as pd

from gatewise.arrays import Floats, Ints, at_most
from gatewise.estimator.report import LINEAR_MODEL, Report
from gatewise.estimator.verdict import FEWEST_FOR_SKILL, loss_margin, verdict
from gatewise.tasks.regress.pipeline import RegressPipeline


def score(
    title: str,
    pipeline: RegressPipeline,
    values: pd.DataFrame,
    linear: Floats | None,
    actual: Floats,
    groups: Ints,
    sample_weight: Floats,
    loss: str,
) -> Report:
    """Score `prediction` and the quantiles. Remaining life is scored with the truth capped.

    Args:
        linear: The linear model's predictions, if there is one.
        groups: As `verdict` takes them.
        sample_weight: Only the verdict heeds it.
        loss: What the model minimises, which picks the headline metric.
    """
    predicted, capped = values["prediction"].to_numpy(), at_most(actual, pipeline.cap)
    squared = loss == "mse"
    baselines = {"training mean": np.full(len(actual), pipeline.mean)}
    if pipeline.median is not None and not squared:
        baselines["training median"] = np.full(len(actual), pipeline.median)
    if linear is not None:
        baselines[LINEAR_MODEL] = linear
    metrics = _errors(predicted, actual, pipeline.cap)
    metrics = metrics if squared else {"mae": metrics["mae"]} | metrics

    power = 2 if squared else 1
    theirs = {name: sample_weight * abs(x - capped) ** power for name, x in baselines.items()}
    ours = abs(predicted - capped) ** power
    measure = "RMSE" if squared else "MAE"
    judged = f"weighted {measure}" if np.ptp(sample_weight) else measure
    notes = [
        verdict(
            judged,
            sample_weight * ours,
            theirs,
            groups,
            LINEAR_MODEL,
            squared=squared,
            fewest_groups=FEWEST_FOR_SKILL,
        )
    ]
    margin, on_chance = loss_margin(measure, ours, groups, squared=squared)
    notes += on_chance
    if pipeline.cap:
        notes.append(f"The truth is capped at {pipeline.cap:g}, except in rmse_uncapped.")
    if len(pipeline.quantiles) > 1:
        inside = (values.iloc[:, 1] <= capped) & (capped <= values.iloc[:, -1])
        metrics["coverage"] = float(inside.mean())
        share = pipeline.quantiles[-1] - pipeline.quantiles[0]
        notes.append(f"The interval is meant to cover {share:.0%}.")
    errors = {name: _errors(x, actual, pipeline.cap) for name, x in baselines.items()}
    return Report(f"{title}: {len(actual):,} values", metrics, errors, notes=notes, margin=margin)


def r_squared(predicted: Floats, actual: Floats, weights: Floats | None = None) -> float:
    variance = np.average((actual - np.average(actual, weights=weights)) ** 2, weights=weights)
    squared = np.average((predicted - actual) ** 2, weights=weights)
    return float(1 - squared / variance) if variance else math.nan


def _errors(predicted: Floats, actual: Floats, cap: float | None) -> dict[str, float]:
    capped = at_most(actual, cap)
    errors = predicted - capped
    squared = float(np.mean(errors**2))
    metrics = {
        "rmse": math.sqrt(squared),
        "mae": float(np.abs(errors).mean()),
        "bias": float(errors.mean()),
        "r2": r_squared(predicted, capped),
    }
    if cap:
        metrics["rmse_uncapped"] = math.sqrt(np.mean((predicted - actual) ** 2))
    return metrics
