"""Results that are no better than a trivial rule's, and the usual ways of being so."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gatewise.arrays import Floats, Ints
from gatewise.doctor.case import LEAST_GAIN, Case, Predictions
from gatewise.doctor.findings import Finding, Severity
from gatewise.doctor.inputs import correlations
from gatewise.doctor.rules.fixes import Fix
from gatewise.doctor.wording import number, share

# How far the forecast moves, as a share of how far the truth does: about the mean, and from the
# last observed value.
FLAT, LAGGED = 0.25, 0.35
# A target is sparse if this share of it is zero. Its forecast is too low below this share of it.
SPARSE, LOW_TOTAL = 0.5, 0.5
FEWEST_VALUES = 16
# The correlation from which changes count as foreseen: by the last change, or by the model.
PATTERNED = 0.2
# Training was still improving if its best weights came after this share of its steps.
LATE = 0.8

MORE_SIGNAL = (
    "If inputs that lead the target exist, add them. If none do, prefer the simple rule until "
    "more data shows a gain."
)


def skill(case: Case) -> Iterator[Finding]:
    task = case.context.task
    if task and task.score and task.score.gain < task.least_gain:
        score = task.score
        yield Finding(
            "no-skill",
            _if_trained(case),
            f'The model is {"hardly" if score.gain > 0 else "no"} better than "{score.baseline}"',
            f"The model's {score.metric} {score.where} is {number(score.value)}, and that of "
            f'"{score.baseline}" is {number(score.baseline_value)}.',
            *(_sparse_fix(case) or _longer_or_more_signal(case)),
        )


def shape(case: Case) -> Iterator[Finding]:
    """The causes are tried from the most specific: zeros also repeat the last value."""
    made = case.context.predictions or _predictions_of(case)
    if made is None or np.isfinite(made.actual).sum() < FEWEST_VALUES:
        return
    predicted = np.where(np.isnan(made.actual), np.nan, made.predicted)
    for find in (_zeros, _lagged, _flat):
        if finding := find(case, predicted, made):
            yield finding
            return


def _zeros(case: Case, predicted: Floats, made: Predictions) -> Finding | None:
    actual = made.actual[np.isfinite(made.actual)]
    zeros = float((actual == 0).mean())
    if not SPARSE <= zeros < 1 or actual.min() < 0:
        return None
    total = float(np.nansum(predicted) / actual.sum())
    if abs(total) >= LOW_TOTAL or not (fix := _predict_the_mean(case)):
        return None
    return Finding(
        "flat-forecast",
        "warning" if case.trained or not case.context.task else "info",
        "The forecast is near zero, because most values are zero",
        f"{share(zeros)} of the true values are zero, and the forecasts add up to "
        f"{share(max(total, 0))} of the true total. The absolute error is least at the median, "
        "which is zero here.",
        *fix,
    )


def _predict_the_mean(case: Case) -> Fix | None:
    """None if the loss already aims at the mean."""
    if task := case.context.task:
        advice = "Where most values are zero, train on the squared error, which aims at the mean."
        return (advice, task.mean_flags) if task.mean_flags else None
    gradient = case.exam.output_gradient
    if case.exam.loss is None or gradient is None:
        return None
    # An absolute or a pinball loss pulls as hard on a small error as on a large one.
    pulls = gradient[gradient != 0].unique()
    advice = "Train on a loss that aims at the mean, such as mse_loss or poisson_nll_loss."
    return (advice, "") if len(pulls) <= 2 else None


def _sparse_fix(case: Case) -> Fix | None:
    """A task's history is scaled, so its zeros show as each window's lowest value."""
    task, series = case.context.task, case.series
    if task is None or task.target_column is None:
        return None
    windows = [series.row(row)[:, task.target_column] for row in range(series.rows)]
    lowest = [(each == each.min()).mean() for each in windows if len(each)]
    return _predict_the_mean(case) if np.mean(lowest) >= SPARSE else None


def _lagged(case: Case, predicted: Floats, made: Predictions) -> Finding | None:
    if made.last is None:
        return None
    last = made.last[:, None]
    moved = _ratio(predicted - last, made.actual - last, made)
    if not (moved < LAGGED and _ratio(predicted - made.actual, last - made.actual, made) > 0.9):
        return None
    # Small moves are right for a series that drifts back to its mean, if they go the right way.
    moves = np.column_stack([(predicted - last).ravel(), (made.actual - last).ravel()])
    if _correlation(moves) > max(PATTERNED, 2 / len(made.actual) ** 0.5):
        return None
    task, fix = case.context.task, (MORE_SIGNAL, "")
    command = task.difference_flags if task else "target = target - last_value"
    if command and _changes_have_a_pattern(case):
        fix = "One change foretells the next, so model the change from step to step.", command
    return Finding(
        "lagged-forecast",
        "warning" if case.trained or not task else "info",
        "The forecast repeats the last value",
        f"The forecast moves from the last observed value only {share(moved)} as far as the truth "
        "does. On a plot it looks right, but late.",
        *fix,
    )


def _changes_have_a_pattern(case: Case) -> bool:
    """On a random walk, modelling the changes cannot help."""
    task, series = case.context.task, case.series
    own = task.target_column if task else _own_past(case)
    if own is None:
        return False
    changes = [np.diff(series.row(row)[:, own]) for row in range(series.rows)]
    pairs = np.concatenate([np.column_stack([each[:-1], each[1:]]) for each in changes])
    return abs(_correlation(pairs)) > PATTERNED


def _correlation(pairs: Floats) -> float:
    pairs = pairs[np.isfinite(pairs).all(axis=1)]
    return float(correlations(pairs)[0, 1]) if len(pairs) >= FEWEST_VALUES else 0.0


def _flat(case: Case, predicted: Floats, made: Predictions) -> Finding | None:
    spread, errors = _centred(made.actual, made), predicted - made.actual
    varied = _ratio(_centred(predicted, made), spread, made)
    # The mean of a few values, taken with hindsight, is too good a constant to compare with.
    long = made.actual.size >= FEWEST_VALUES * len(np.unique(_groups(made)))
    useless = long and _ratio(errors, spread, made) > 1 - LEAST_GAIN
    if not varied < (2 * FLAT if useless else FLAT):
        return None
    advice, command = _longer_or_more_signal(case)
    return Finding(
        "flat-forecast",
        _if_trained(case),
        "The prediction is nearly constant",
        f"The prediction varies only {share(varied)} as much as the truth does.",
        "A model that has found no pattern predicts the middle. Check that the target is scaled, "
        f"and that the history covers a whole season. {advice}",
        command,
    )


def _predictions_of(case: Case) -> Predictions | None:
    """For a plain model with a target like its output."""
    output, target = case.exam.output, case.context.target
    if output is None or target is None or case.context.task or not target.is_floating_point():
        return None
    if output.squeeze().shape != target.squeeze().shape or not output.dim():
        return None
    predicted, actual = (
        x.detach().cpu().double().reshape(len(output), -1) for x in (output, target)
    )
    for match in case.matches:
        if match.is_next_step and match.series.steps == len(match.places):
            # A next-step model makes one forecast at each step.
            real, places = match.series.real, match.places[..., match.target_columns[0]]
            predicted, actual = (x.flatten()[places][real][:, None] for x in (predicted, actual))
            last = match.series.values[:, :, -1, match.columns[0]][real].double().numpy()
            return Predictions(predicted.numpy(), actual.numpy(), last)
    own, series = _own_past(case), case.series
    if own is None or case.per_step:
        return Predictions(predicted.numpy(), actual.numpy())
    return Predictions(predicted.numpy(), actual.numpy(), series.last_step[:, own].numpy())


def _own_past(case: Case) -> int | None:
    """The input column that is the target's own past, if there is one."""
    series, target = case.series, case.context.target
    for match in case.matches:
        if match.series is series and match.is_next_step:
            return match.columns[0]
    if target is None or not case.inputs or target.shape[:1] != (series.rows,):
        return None
    first = target.detach().cpu().double().reshape(series.rows, -1)[:, :1]
    misses = (series.last_step - first).square().mean(dim=0)
    return int(misses.argmin()) if misses.min() < 0.5 * first.var(correction=0) else None


def _groups(made: Predictions) -> Ints:
    series = np.zeros(len(made.actual), int) if made.series is None else made.series
    return np.repeat(series, made.actual.shape[1])


def _centred(values: Floats, made: Predictions) -> Floats:
    flat = pd.Series(values.ravel())
    return (flat - flat.groupby(_groups(made)).transform("mean")).to_numpy()


def _ratio(ours: Floats, truths: Floats, made: Predictions) -> float:
    """Of two mean sizes, in the median series."""
    frame = pd.DataFrame({"ours": abs(ours.ravel()), "truths": abs(truths.ravel())}).dropna()
    sizes = frame.groupby(_groups(made)[frame.index]).mean()
    sizes = sizes[sizes["truths"] > 0]
    return float((sizes["ours"] / sizes["truths"]).median())


def _if_trained(case: Case) -> Severity:
    """Every model starts out flat and without skill."""
    return "warning" if case.trained else "info"


def _longer_or_more_signal(case: Case) -> Fix:
    """More steps cannot help a run whose validation loss had stopped falling."""
    for stage in case.context.history[:1]:
        if stage.best_loss is not None and stage.best_step < LATE * stage.steps:
            return MORE_SIGNAL, ""
    task = case.context.task
    command = f"--max-steps {max(4 * task.max_steps, 1000)}" if task else ""
    return f"If the loss was still falling, train for longer. {MORE_SIGNAL}", command
