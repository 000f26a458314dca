"""Class weights, the alarm threshold and the metrics."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from gatewise.arrays import Floats, Ints
from gatewise.errors import GatewiseError
from gatewise.estimator.report import LINEAR_MODEL, Report
from gatewise.estimator.sample_weights import with_mean_one
from gatewise.estimator.verdict import FEWEST_FOR_SKILL, accuracy_margin, verdict
from gatewise.notes import warn
from gatewise.tasks.classify.classes import Classes
from gatewise.tasks.classify.training.calibration import calibration_error

LARGEST_CONFUSION_MATRIX = 100
BASELINE = "commonest class"
SMALLEST_PROBABILITY = 1e-12


def class_weights(classes: Classes, asked: str | Mapping[str, float]) -> Floats:
    if asked == "balanced":
        return 1 / (len(classes) * classes.shares)
    weights = np.ones(len(classes))
    if isinstance(asked, Mapping):
        for name, weight in asked.items():
            weights[classes.index(name, "--class-weight")] = weight
    return weights


def alarm_threshold(
    classes: Classes, probabilities: Floats, codes: Ints, sample_weight: Floats, rate: float
) -> float:
    """The lowest threshold that a new normal example exceeds with at most this probability."""
    normal = ~np.isin(codes, classes.positive)
    scores = classes.alarm_scores(probabilities[normal])
    if not len(scores):
        raise GatewiseError(
            "--false-alarm-rate needs normal examples to validate on, and there are none. "
            "Pass --valid FILE, or raise --valid-share."
        )
    # A new score is equally likely to fall in any of the n + 1 gaps around those seen.
    falling = np.argsort(-scores)
    above = with_mean_one(sample_weight[normal])[falling].cumsum()
    allowed = int(np.sum(above <= rate * (len(scores) + 1)))
    if not allowed:
        warn(
            f"{len(scores):,} normal validation examples are too few for a false-alarm rate of "
            f"{rate:g}: expect about {1 / (len(scores) + 1):.2g}. It takes {math.ceil(1 / rate):,}."
        )
    return float(scores[falling[max(allowed - 1, 0)]])


def score(
    title: str,
    classes: Classes,
    probabilities: Floats,
    linear: Floats | None,
    actual: Ints,
    groups: Ints,
    sample_weight: Floats,
) -> Report:
    """With two classes, precision, recall and F1 are the alarm's. With more, they are means.

    Args:
        linear: The linear model's probabilities, if there is one.
        groups: As `verdict` takes them.
        sample_weight: Only the verdict heeds it.
    """
    predicted = classes.decide(probabilities)
    shares = np.broadcast_to(classes.shares, probabilities.shape)
    baselines = {BASELINE: (shares, shares.argmax(axis=1))}
    if linear is not None:
        # The threshold was set for the model's own probabilities.
        baselines[LINEAR_MODEL] = linear, replace(classes, threshold=None).decide(linear)
    weights = sample_weight * (np.take(classes.weights, actual) if classes.weights else 1.0)
    skill = verdict(
        "weighted log loss" if classes.weights or np.ptp(weights) else "log loss",
        weights * _log_losses(probabilities * (classes.weights or 1.0), actual),
        {
            name: weights * _log_losses(theirs * (classes.weights or 1.0), actual)
            for name, (theirs, _) in baselines.items()
        },
        groups,
        LINEAR_MODEL,
        fewest_groups=FEWEST_FOR_SKILL,
    )
    by_class = _by_class(classes, actual, predicted)
    tables = {"by_class": by_class}
    if len(classes) <= LARGEST_CONFUSION_MATRIX:
        tables["confusion_matrix"] = _confusion(classes, actual, predicted)
    alarms = " or ".join(f'"{classes.names[i]}"' for i in classes.positive[:10])
    subject = f"those of {alarms}" if len(classes) == 2 else "means over the classes"
    margin, on_chance = accuracy_margin(actual == predicted, groups)
    notes = [skill, *on_chance, f"Precision, recall, F1 and AUC are {subject}."]
    if classes.threshold is not None:
        notes.append(f"An alarm is raised when P({alarms}) is above {classes.threshold:.4g}.")
    return Report(
        f"{title}: {len(actual):,} labels",
        _metrics(classes, actual, probabilities, predicted),
        {name: _metrics(classes, actual, *answers) for name, answers in baselines.items()},
        tables,
        notes,
        higher_is_better=True,
        margin=margin,
    )


def _log_losses(odds: Floats, actual: Ints) -> Floats:
    probabilities = odds[np.arange(len(actual)), actual] / odds.sum(axis=1)
    return -np.log(np.maximum(probabilities, SMALLEST_PROBABILITY))


def _metrics(
    classes: Classes, actual: Ints, probabilities: Floats, predicted: Ints
) -> dict[str, float]:
    by_class = _by_class(classes, actual, predicted)
    present = by_class["examples"] > 0
    counted = by_class.iloc[list(classes.positive)] if len(classes) == 2 else by_class[present]
    metrics = {
        "accuracy": float(np.mean(actual == predicted)),
        "balanced_accuracy": float(by_class["recall"][present].mean()),
        **{name: float(counted[name].mean()) for name in ("precision", "recall", "f1")},
        "auc": _auc(classes, actual, probabilities),
        "log_loss": float(_log_losses(probabilities, actual).mean()),
        "calibration_error": calibration_error(probabilities, actual),
    }
    if len(classes) == 2 or classes.threshold is not None:
        alarms = pd.Series(np.isin(predicted, classes.positive))
        metrics["false_alarm_rate"] = float(alarms[~np.isin(actual, classes.positive)].mean())
    return metrics


def _by_class(classes: Classes, actual: Ints, predicted: Ints) -> pd.DataFrame:
    examples, calls, hits = (
        np.bincount(codes, minlength=len(classes))
        for codes in (actual, predicted, actual[actual == predicted])
    )
    return pd.DataFrame(
        {
            "class": classes.names,
            "precision": hits / calls.clip(min=1),
            "recall": hits / examples.clip(min=1),
            "f1": 2 * hits / (calls + examples).clip(min=1),
            "examples": examples,
        }
    )


def _auc(classes: Classes, actual: Ints, probabilities: Floats) -> float:
    """How often a member of a class outranks a non-member, with a tie counting half."""
    present = np.unique(actual)
    if len(present) < 2:
        return math.nan
    scored = np.array(classes.positive) if len(classes) == 2 else present
    members = actual[:, None] == scored
    ranks, sizes = rankdata(probabilities[:, scored], axis=0), members.sum(axis=0)
    wins = (ranks * members).sum(axis=0) - sizes * (sizes + 1) / 2
    return float(np.mean(wins / (sizes * (len(actual) - sizes))))


def _confusion(classes: Classes, actual: Ints, predicted: Ints) -> pd.DataFrame:
    """A row for each actual class, and a column for each predicted one."""
    count = len(classes)
    cells = np.bincount(actual * count + predicted, minlength=count**2).reshape(count, count)
    table = pd.DataFrame(cells, columns=classes.names)
    table.insert(0, "actual \\ predicted", classes.names, allow_duplicates=True)
    return table
