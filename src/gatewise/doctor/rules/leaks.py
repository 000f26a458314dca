"""The answer reaches the output from the input."""

from collections.abc import Iterator

import torch
from torch import Tensor

from gatewise.doctor.case import COMPUTED, Case, SuspectColumn
from gatewise.doctor.exam import by_step
from gatewise.doctor.findings import Finding
from gatewise.doctor.matches import TargetMatch
from gatewise.doctor.rules import fixes
from gatewise.doctor.wording import capitalised, column, continued, number
from gatewise.wording import counted

MOST_TRIED = 6
# A forecast leans on a column if delaying it multiplies the error by this much. That is a leak if
# the column follows the target this closely; otherwise it may be a fair and strong driver.
LEANS, FOLLOWS = 1.1, 0.98
TITLE = "An input gives the answer away"
CONSEQUENCE = "Scores made with it will not hold in use."


def in_input(case: Case) -> Iterator[Finding]:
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
            return


def in_forecast_columns(case: Case) -> Iterator[Finding]:
    """A column that is computed from the target's future leaks even before a model leans on it."""
    task = case.context.task
    if task is None:
        return
    leaks = [s for s in task.suspects if s.closeness >= (FOLLOWS if s.rise >= LEANS else COMPUTED)]
    doubts = [each for each in task.suspects if each.closeness >= FOLLOWS or each.rise >= LEANS]
    # A noisy copy of the target and a strong, honest driver look alike.
    if sure := [each for each in leaks if each.closeness >= COMPUTED]:
        fix = fixes.train_without(task, sure[0].name)
        consequence = f" {CONSEQUENCE}" if sure[0].rise >= LEANS else ""
        yield Finding("target-leak", "warning", TITLE, _evidence(sure[0]) + consequence, *fix)
    elif doubts:
        suspect, title = (leaks or doubts)[0], "An input may give the answer away"
        advice, command = fixes.train_without(task, suspect.name)
        advice = continued("Check that its values are known in time. If they are not,", advice)
        evidence = _evidence(suspect)
        yield Finding(
            "target-leak", "warning" if leaks else "info", title, evidence, advice, command
        )


def _evidence(suspect: SuspectColumn) -> str:
    steps = f"{counted(abs(suspect.lead), 'step')} {'later' if suspect.lead > 0 else 'earlier'}"
    when = steps if suspect.lead else "at the same step"
    if suspect.is_formula:
        tie = f"is a weighted sum of the target's values, including the one {when}"
    else:
        tie = f"has a correlation of {suspect.closeness:.4f} with the target {when}"
    if suspect.rise < LEANS:
        effect = "The forecast hardly leans on it yet."
    else:
        delay = counted(suspect.delay, "step")
        effect = (
            f"Delayed by {delay}, it makes the error up to {number(suspect.rise)} times as large."
        )
    return f"The input {column(suspect.name)} {tie}. {effect}"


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
