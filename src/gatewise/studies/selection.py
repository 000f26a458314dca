"""The best of many scores on one validation set owes something to luck. This takes that out."""

import math
from dataclasses import replace
from statistics import fmean

import numpy as np

from gatewise.estimator.report import Report

Halves = list[dict[str, float]]


def without_selection(
    report: Report, winning: Halves | None, trials: list[Halves], metric: str
) -> Report:
    """Score each half of the validation data with the trial that did best on the other half.

    Args:
        report, winning: The report of the trial that won on all of it, and its `halves`.
        trials: Every finished trial's `halves`.
    """
    notes = [each for each in report.notes if each != report.verdict or report.in_doubt]
    if report.own:
        notes.append("The search chose the settings by the score on seen kinds, which flatters it.")
        return replace(report, notes=notes)
    if not winning:
        notes.append("The search chose the settings on these few examples, which flatters them.")
        return replace(report, notes=notes)

    # The validation loss is not kept by halves, so the headline stands in for it.
    metric = metric if metric in report.metrics else report.headline

    def winner(half: int) -> Halves:
        errors = [report.signs[metric] * halves[half][metric] for halves in trials]
        return trials[errors.index(min(errors, key=lambda x: math.inf if math.isnan(x) else x))]

    fair = winner(1)[0], winner(0)[1]

    def corrected(name: str) -> float:
        ours, theirs = ([half.get(name, math.nan) for half in halves] for halves in (winning, fair))
        # The halves give only the correction: the mean of their RMSEs, say, is below the whole one.
        value = report[name] - fmean(ours) + fmean(theirs)
        # Held between scores that were measured, it stays within the metric's range.
        measured = report[name], *theirs
        return float(np.clip(value, min(measured), max(measured)))

    metrics = {name: corrected(name) for name in report.metrics}
    notes.append(
        "So that the search does not flatter these scores, each half of the validation data is "
        "scored with the settings that did best on the other half."
    )
    return replace(report, metrics=metrics, notes=notes)
