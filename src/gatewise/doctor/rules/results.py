"""Results that are no better than a trivial rule's, and the two usual ways of being so."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gatewise.doctor.case import LEAST_GAIN, Case, Predictions
from gatewise.doctor.findings import Finding, Severity
from gatewise.doctor.layers import Array
from gatewise.doctor.wording import number, share

# How far the forecast moves, as a share of how far the truth does: about the mean, and from the
# last observed value.
FLAT, LAGGED = 0.25, 0.35
FEWEST_VALUES = 16

MORE_SIGNAL = (
    "If inputs that lead the target exist, add them. If none do, no model will do better: use "
    "the simple rule."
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
            f"{MORE_SIGNAL} If the training loss was still falling, train for longer.",
            _longer(case),
        )


def shape(case: Case) -> Iterator[Finding]:
    made = case.context.predictions or _predictions_of(case)
    if made is None or np.isfinite(made.actual).sum() < FEWEST_VALUES:
        return
    predicted = np.where(np.isnan(made.actual), np.nan, made.predicted)
    if made.last is not None:
        last = made.last[:, None]
        moved = _ratio(predicted - last, made.actual - last, made)
        if moved < LAGGED and _ratio(predicted - made.actual, last - made.actual, made) > 0.9:
            yield Finding(
                "lagged-forecast",
                "warning" if case.trained or not case.context.task else "info",
                "The forecast repeats the last value",
                f"The forecast moves from the last observed value only {share(moved)} as far as "
                "the truth does. On a plot it looks right, but late.",
                f"Model the change from step to step, to see what skill is left. {MORE_SIGNAL}",
                "--difference 1" if case.context.task else "target = target - last_value",
            )
            return
    spread, errors = _centred(made.actual, made), predicted - made.actual
    varied = _ratio(_centred(predicted, made), spread, made)
    # The mean of a few values, taken with hindsight, is too good a constant to compare with.
    long = made.actual.size >= FEWEST_VALUES * len(np.unique(_groups(made)))
    useless = long and _ratio(errors, spread, made) > 1 - LEAST_GAIN
    if varied < (2 * FLAT if useless else FLAT):
        yield Finding(
            "flat-forecast",
            _if_trained(case),
            "The prediction is nearly constant",
            f"The prediction varies only {share(varied)} as much as the truth does.",
            "A model that has found no pattern predicts the middle. Train for longer, with a "
            f"scaled target and a history that covers a whole season. {MORE_SIGNAL}",
            _longer(case),
        )


def _predictions_of(case: Case) -> Predictions | None:
    """For a plain model with a target like its output. An input may be the target's own past."""
    output, target, series = case.exam.output, case.context.target, case.series
    if output is None or target is None or case.context.task or not target.is_floating_point():
        return None
    if output.squeeze().shape != target.squeeze().shape or not output.dim():
        return None
    predicted, actual = (
        x.detach().cpu().double().reshape(len(output), -1) for x in (output, target)
    )
    if not case.inputs or len(actual) != len(series.lengths):
        return Predictions(predicted.numpy(), actual.numpy())
    finals = series.values[series.lengths - 1, range(len(actual)), -1].double()
    misses = (finals - actual[:, :1]).square().mean(dim=0)
    own = misses.min() < 0.5 * actual[:, 0].var()
    last = finals[:, misses.argmin()].numpy() if own else None
    return Predictions(predicted.numpy(), actual.numpy(), last)


def _groups(made: Predictions) -> Array:
    series = np.zeros(len(made.actual)) if made.series is None else made.series
    return np.repeat(series, made.actual.shape[1])


def _centred(values: Array, made: Predictions) -> Array:
    flat = pd.Series(values.ravel())
    return (flat - flat.groupby(_groups(made)).transform("mean")).to_numpy()


def _ratio(ours: Array, truths: Array, made: Predictions) -> float:
    """Of two mean sizes, in the median series."""
    frame = pd.DataFrame({"ours": abs(ours.ravel()), "truths": abs(truths.ravel())}).dropna()
    sizes = frame.groupby(_groups(made)[frame.index]).mean()
    sizes = sizes[sizes["truths"] > 0]
    return float((sizes["ours"] / sizes["truths"]).median())


def _if_trained(case: Case) -> Severity:
    """Every model starts out flat and without skill."""
    return "warning" if case.trained else "info"


def _longer(case: Case) -> str:
    task = case.context.task
    return f"--max-steps {max(4 * task.max_steps, 1000)}" if task else ""
