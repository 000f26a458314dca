"""A regression's errors, beside those of always predicting the training mean."""

import math

import numpy as np
import pandas as pd

from gatewise.arrays import Floats
from gatewise.errors import GatewiseError
from gatewise.estimator.report import Report
from gatewise.tasks.regress.pipeline import RegressPipeline


def score(title: str, pipeline: RegressPipeline, values: pd.DataFrame, actual: Floats) -> Report:
    """Score `prediction` and the quantiles. Remaining life is scored with the truth capped."""
    known = ~np.isnan(actual)
    if not known.any():
        raise GatewiseError(f"{title}: there is no true value to score against.")
    values, actual = values[known], actual[known]
    metrics = _errors(values["prediction"].to_numpy(), actual, pipeline.cap)
    notes = (
        [f"The truth is capped at {pipeline.cap:g}, except in rmse_uncapped."]
        if pipeline.cap
        else []
    )
    if len(pipeline.quantiles) > 1:
        capped = np.clip(actual, None, pipeline.cap)
        inside = (values.iloc[:, 1] <= capped) & (capped <= values.iloc[:, -1])
        metrics["coverage"] = float(inside.mean())
        share = pipeline.quantiles[-1] - pipeline.quantiles[0]
        notes.append(f"The interval is meant to cover {share:.0%}.")
    baseline = _errors(np.full(len(actual), pipeline.mean), actual, pipeline.cap)
    return Report(
        f"{title}: {len(actual):,} values", metrics, {"training mean": baseline}, notes=notes
    )


def _errors(predicted: Floats, actual: Floats, cap: float | None) -> dict[str, float]:
    capped = np.clip(actual, None, cap)
    errors = predicted - capped
    squared = float(np.mean(errors**2))
    metrics = {
        "rmse": math.sqrt(squared),
        "mae": float(np.abs(errors).mean()),
        "bias": float(errors.mean()),
        "r2": 1 - squared / capped.var() if capped.var() else math.nan,
    }
    if cap:
        metrics["rmse_uncapped"] = math.sqrt(np.mean((predicted - actual) ** 2))
    return metrics
