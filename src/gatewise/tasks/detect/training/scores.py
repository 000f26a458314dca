"""A detector's scores. Against known faults, each row counts by its own score alone."""

import math

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, roc_auc_score

from gatewise.arrays import Flags, Floats, Ints, ranges, run_starts
from gatewise.estimator.report import Report
from gatewise.wording import counted


def without_labels(title: str, steps: pd.DataFrame) -> Report:
    """`steps` has the columns "error" and "alarm_rate", and each baseline's error."""
    means = steps.mean().astype(float).to_dict()
    metrics = {name: means.pop(name) for name in ("error", "alarm_rate")}
    return Report(
        f"{title}: {counted(len(steps), 'row')}",
        metrics,
        {str(name): {"error": error} for name, error in means.items()},
        notes=["The error is that of forecasts one step ahead, in each channel's usual changes."],
    )


def against_labels(
    title: str, scores: Floats, baseline: Floats, faulty: Floats, owners: Ints
) -> Report:
    """`faulty` is 1 in a fault and 0 outside. A score above 1 is an alarm."""
    delays = _delays(scores > 1, faulty, owners)
    title = f"{title}: {counted(len(faulty), 'row')}, with {counted(len(delays), 'event')}"
    return Report(
        title,
        _metrics(scores, faulty, owners),
        {"mahalanobis": _metrics(baseline, faulty, owners)},
        notes=[
            "An event is a run of rows labelled as a fault. An alarm inside it catches it, and "
            "the delay is the median number of steps until then."
        ],
        higher_is_better=True,
    )


def _metrics(scores: Floats, faulty: Floats, owners: Ints) -> dict[str, float]:
    both = 0 < faulty.sum() < len(faulty)
    delays, alarms = pd.Series(_delays(scores > 1, faulty, owners)), pd.Series(scores > 1)
    return {
        "auc": float(roc_auc_score(faulty, scores)) if both else math.nan,
        "average_precision": float(average_precision_score(faulty, scores)) if both else math.nan,
        "events_caught": float(delays.notna().mean()),
        "delay": float(delays.dropna().median()),
        "false_alarm_rate": float(alarms[faulty == 0].mean()),
    }


def _delays(alarms: Flags, faulty: Floats, owners: Ints) -> Floats:
    """For each event, the steps before its first alarm, or NaN."""
    starts = run_starts(faulty, owners)
    since_start = ranges(0, np.diff(starts, append=len(faulty)))
    return np.fmin.reduceat(np.where(alarms, since_start, np.nan), starts)[faulty[starts] > 0]
