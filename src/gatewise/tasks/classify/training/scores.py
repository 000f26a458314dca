"""Class weights, the alarm threshold and the metrics."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
from sklearn.metrics import precision_recall_fscore_support, roc_auc_score

from gatewise.arrays import Floats, Ints
from gatewise.errors import GatewiseError
from gatewise.estimator.report import Report
from gatewise.notes import warn
from gatewise.tasks.classify.classes import Classes

LARGEST_CONFUSION_MATRIX = 100
BASELINE = "commonest class"


def class_weights(classes: Classes, codes: Ints, asked: str | Mapping[str, float]) -> Floats:
    """A weight for each class, and a last one of 0 for the code -1."""
    weights = np.ones(len(classes))
    if asked == "balanced":
        counts = np.bincount(codes[codes >= 0], minlength=len(classes))
        weights = counts.mean() / counts.clip(min=1)
    elif isinstance(asked, Mapping):
        for name, weight in asked.items():
            weights[classes.index(name, "--class-weight")] = weight
    return np.append(weights, 0.0)


def alarm_threshold(classes: Classes, probabilities: Floats, codes: Ints, rate: float) -> float:
    """The lowest threshold that a new normal example exceeds with at most this probability."""
    normal = (codes >= 0) & ~np.isin(codes, classes.positive)
    scores = np.sort(classes.alarm_scores(probabilities[normal]))
    if not len(scores):
        raise GatewiseError(
            "--false-alarm-rate needs normal examples to validate on, and there are none. "
            "Pass --valid FILE, or raise --valid-share."
        )
    # A new score is equally likely to fall in any of the n + 1 gaps around those seen.
    allowed = math.floor(rate * (len(scores) + 1))
    if not allowed:
        warn(
            f"{len(scores):,} normal validation examples are too few for a false-alarm rate of "
            f"{rate:g}: expect about {1 / (len(scores) + 1):.2g}. It takes {math.ceil(1 / rate):,}."
        )
    return float(scores[-max(allowed, 1)])


def score(title: str, classes: Classes, probabilities: Floats, codes: Ints) -> Report:
    """With two classes, precision, recall and F1 are the alarm's. With more, they are means."""
    probabilities, actual = probabilities[codes >= 0], codes[codes >= 0]
    predicted = classes.decide(probabilities)
    commonest = np.full(len(actual), np.argmax(classes.counts))
    by_class = _by_class(classes, actual, predicted)
    tables = {"by_class": by_class}
    if len(classes) <= LARGEST_CONFUSION_MATRIX:
        tables["confusion_matrix"] = _confusion(classes, actual, predicted)
    alarms = " or ".join(f'"{classes.names[i]}"' for i in classes.positive[:10])
    subject = f"those of {alarms}" if len(classes) == 2 else "means over the classes"
    notes = [f"Precision, recall, F1 and AUC are {subject}."]
    if classes.threshold is not None:
        notes.append(f"An alarm is raised when P({alarms}) is above {classes.threshold:.4g}.")
    return Report(
        f"{title}: {len(actual):,} labels",
        _metrics(classes, actual, predicted, _auc(classes, actual, probabilities)),
        {BASELINE: _metrics(classes, actual, commonest, 0.5)},
        tables,
        notes,
        higher_is_better=True,
    )


def _metrics(classes: Classes, actual: Ints, predicted: Ints, auc: float) -> dict[str, float]:
    by_class = _by_class(classes, actual, predicted)
    present = by_class["examples"] > 0
    counted = by_class.iloc[list(classes.positive)] if len(classes) == 2 else by_class[present]
    metrics = {
        "accuracy": float(np.mean(actual == predicted)),
        "balanced_accuracy": float(by_class["recall"][present].mean()),
        **{name: float(counted[name].mean()) for name in ("precision", "recall", "f1")},
        "auc": auc,
    }
    if len(classes) == 2 or classes.threshold is not None:
        alarms = pd.Series(np.isin(predicted, classes.positive))
        metrics["false_alarm_rate"] = float(alarms[~np.isin(actual, classes.positive)].mean())
    return metrics


def _by_class(classes: Classes, actual: Ints, predicted: Ints) -> pd.DataFrame:
    columns = precision_recall_fscore_support(
        actual, predicted, labels=np.arange(len(classes)), zero_division=0
    )
    names = ("precision", "recall", "f1", "examples")
    table = pd.DataFrame({"class": classes.names, **dict(zip(names, columns, strict=True))})
    return table.astype({"examples": int})


def _auc(classes: Classes, actual: Ints, probabilities: Floats) -> float:
    present = np.unique(actual)
    if len(present) < 2:
        return math.nan
    scored = classes.positive if len(classes) == 2 else present
    return float(np.mean([roc_auc_score(actual == c, probabilities[:, c]) for c in scored]))


def _confusion(classes: Classes, actual: Ints, predicted: Ints) -> pd.DataFrame:
    """A row for each actual class, and a column for each predicted one."""
    count = len(classes)
    cells = np.bincount(actual * count + predicted, minlength=count**2).reshape(count, count)
    table = pd.DataFrame(cells, columns=classes.names)
    table.insert(0, "actual \\ predicted", classes.names, allow_duplicates=True)
    return table
