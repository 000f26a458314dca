"""The answer reaches the output from the input."""

from collections.abc import Iterator
from itertools import chain, islice

import numpy as np
import torch
from torch import Tensor

from gatewise.arrays import Floats
from gatewise.doctor.case import Case
from gatewise.doctor.exam import by_step
from gatewise.doctor.findings import Finding
from gatewise.doctor.inputs import standardised
from gatewise.doctor.matches import FEWEST_PAIRS, TargetMatch, is_too_close
from gatewise.doctor.rules import fixes
from gatewise.doctor.wording import capitalised, column
from gatewise.wording import counted

MOST_TRIED = 6
FURTHEST_LEAD = 200
TITLE = "An input gives the answer away"
CONSEQUENCE = "Scores made with it will not hold in use."


def in_input(case: Case) -> Iterator[Finding]:
    yield from islice(chain(_future_in_history(case), _target_in_input(case)), 1)


def _target_in_input(case: Case) -> Iterator[Finding]:
    """Change the input where it holds a step's target, and see whether that step's output moves."""
    for match in case.matches[:MOST_TRIED]:
        is_main = match.series is case.series and match.is_whole_input
        is_only_input = is_main and len(case.arguments) == 1
        # A model's only input is meant to tell it the answer.
        if (is_only_input and not match.is_exact) or not _output_reads(case, match, match.lead):
            continue
        # An autoencoder reads all of its input, and then gives it back.
        is_copy = is_main and match.is_per_step and match.lead == 0
        if not (is_copy and _output_reads(case, match, 1)):
            yield _finding(case, match)


def _future_in_history(case: Case) -> Iterator[Finding]:
    """Where an input column is the target's own past, another that shows its later values."""
    task = case.context.task
    if task is None or task.target_column is None:
        return
    windows = case.series.values.transpose(0, 1).flatten(1, 2).double().numpy()
    own = windows[..., task.target_column]
    if own.size < FEWEST_PAIRS or own.shape[1] < 8:
        return
    furthest = min(task.steps_ahead, own.shape[1] // 2, FURTHEST_LEAD)
    leaks = []
    for stats in (each for each in case.inputs if each.column != task.target_column):
        # A column known ahead is read at the last step of the horizon, so even a lagged copy leaks.
        is_known = stats.name in task.known_ahead
        leads = range(1 - furthest if is_known else 0, furthest + 1)
        best, lead = max((_closeness(windows[..., stats.column], own, n), n) for n in leads)
        if (lead > 0 or is_known) and is_too_close(best, _closeness(own, own, 1)):
            leaks.append((best, lead, stats))
    if leaks:
        best, lead, stats = max(leaks, key=lambda leak: leak[0])
        when = f"{counted(abs(lead), 'step')} {'later' if lead > 0 else 'earlier'}"
        evidence = (
            f"The input {column(stats.name)} has a correlation of {best:.4f} with the target "
            f"{when if lead else 'at the same step'}. {CONSEQUENCE}"
        )
        fix = fixes.drop_column(case, case.series, stats.column)
        yield Finding("target-leak", "warning", TITLE, evidence, *fix)


def _closeness(windows: Floats, target: Floats, lead: int) -> float:
    """The correlation, in the median window, of a column with the target `lead` steps later."""
    early, late = (windows, target) if lead >= 0 else (target, windows)
    pair = early[:, : early.shape[1] - abs(lead)], late[:, abs(lead) :]
    products = standardised(pair[0], axis=1) * standardised(pair[1], axis=1)
    return float(abs(np.median(products.mean(axis=1))))


def _output_reads(case: Case, match: TargetMatch, lead: int) -> bool:
    """Whether the output for a step depends on the matching columns, `lead` or more steps on."""
    series, target, trials = match.series, case.context.target, case.exam.trials
    assert target is not None
    times = torch.arange(series.steps)[:, None]
    if len(match.places) == 1:
        step, changed = 0, times == series.lengths - 1
    else:
        step = max(0, min(len(match.places), int(series.lengths.median()) - lead) - 1) // 2
        changed = times >= step + lead
    moves = trials.moves(series.disturbed(changed, match.columns))
    verdicts = (_moved_by(step, each, match, target) for each in moves or ())
    return next((each for each in verdicts if each is not None), False) and trials.repeats


def _moved_by(step: int, moved: Tensor, match: TargetMatch, target: Tensor) -> bool | None:
    """Whether an output moved for the target's steps up to this one. None if it has other steps."""
    steps, rows, columns = match.places.shape
    if steps == 1:
        if moved.squeeze().shape == target.squeeze().shape:
            return bool(moved.flatten()[match.places][..., match.target_columns].any())
        return bool(moved.any()) if columns == 1 else None
    # Where the output can be read both ways, it must have moved in both.
    layouts = [by_step(moved, steps, rows, time_first) for time_first in (True, False)]
    early = [bool(each[: step + 1].any()) for each in layouts if each is not None]
    return all(early) if early else None


def _finding(case: Case, match: TargetMatch) -> Finding:
    series, place = match.series, match.columns[0]
    name = series.argument if match.is_whole_input else column(str(series.names[place]))
    source = f"the input {name}" if series.argument == "x" or name.startswith('"') else name
    if match.is_next_step:
        evidence = (
            f"Each step's target is {source}, {counted(match.lead, 'step')} later. Changing the "
            "input from there on moves that step's output. In use, those steps are not yet known."
        )
        title = "The model reads the steps that it should predict"
        return Finding("target-leak", "warning", title, evidence, *_make_causal(case, match))

    if len(match.places) > 1 and not match.is_per_step:
        shared = counted(series.steps - match.lead, "step")
        evidence = f"The target begins with the last {shared} of {source}"
        fix = "End each window of input before its target begins, and train again.", ""
    else:
        evidence = f"The target has a correlation of {match.closeness:.4f} with {source}"
        shift = "shift the target one step later than the input, and train again."
        is_needed = len(case.arguments) == 1 or not series.given.is_floating_point()
        if is_needed and match.is_whole_input and match.is_exact and series.steps > 1:
            fix = capitalised(shift), ""
        else:
            advice, command = fixes.drop_column(case, series, place)
            may_be_own = match.is_exact and series.steps > 1 and not case.context.task
            fix = (
                f"{advice} If it is the series to forecast, {shift}" if may_be_own else advice,
                command,
            )
    evidence += f", and changing that moves the output. {CONSEQUENCE}"
    return Finding("target-leak", "warning", TITLE, evidence, *fix)


def _make_causal(case: Case, match: TargetMatch) -> fixes.Fix:
    steps = (match.series.steps, len(match.places))
    reverse = [t.name for t in case.exam.tracks if t.scan.reverse and t.steps in steps]
    if reverse:
        return f"{reverse[0]} runs backwards. Build the layer with bidirectional=False.", ""
    return (
        "Make each step depend on earlier steps alone. Pad a convolution on the left only, mask "
        "attention to later steps, and do not pool or normalise over time."
    ), ""
