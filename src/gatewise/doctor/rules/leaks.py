"""What reaches the output and should not: the answer itself, or padding."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from torch import Tensor, nn

from gatewise.doctor.case import Case
from gatewise.doctor.findings import Finding
from gatewise.doctor.inputs import InputStats, standardised
from gatewise.doctor.layers import Array
from gatewise.doctor.probe import OUTPUT
from gatewise.doctor.rules import fixes
from gatewise.doctor.rules.inputs import drop_column
from gatewise.doctor.wording import column, share
from gatewise.wording import counted

# A leak follows the target this closely, and leaves unexplained at most this share of what an
# honest neighbour in time would. A smooth series is close to its own next value, too.
LEAKING, SHARE_OF_HONEST = 0.995, 0.2
FEWEST_CASES, FEWEST_FOR_A_CLASS = 16, 4
FURTHEST_LEAD = 200

Leak = tuple[InputStats, float, str]


def target(case: Case) -> Iterator[Finding]:
    task = case.context.task
    forecasts = task is not None and task.target_column is not None
    leaks = _leaks_of_the_future(case) if forecasts else _leaks_of_the_answer(case)
    if worst := max(leaks, key=lambda leak: leak[1], default=None):
        stats, closeness, when = worst
        yield Finding(
            "target-leak",
            "warning",
            "An input gives the answer away",
            f"The input {column(stats.name)} has a correlation of {closeness:.4f} with the "
            f"target{when}. Scores made with it will not hold in use.",
            *drop_column(case, stats),
        )


def padding(case: Case) -> Iterator[Finding]:
    series, exam = case.series, case.exam
    short = series.lengths < len(series.values)
    if case.context.task or not short.any():
        return
    reading = [
        (track, gradients[OUTPUT] != 0)
        for track, gradients in zip(exam.tracks, exam.gradients, strict=True)
        if case.reads_series(track)
    ]
    rows = f"{int(short.sum()):,} of {counted(len(short), 'row')} end in padding"
    padded = share(1 - series.real.float().mean().item())
    reached = [track for track, touched in reading if (touched & ~series.real).any()]
    if series.unmasked and reached:
        # Steps past the end harm no earlier output of a forward layer, if the loss leaves them out.
        harmless = exam.per_step and exam.loss is None and not isinstance(exam.model, nn.RNNBase)
        harmless &= not any(track.scan.reverse for track in reached)
        yield Finding(
            "padding-leak",
            "info" if harmless else "warning",
            "Padding reaches the output",
            f"{rows} ({padded} of all steps). {reached[0].name} reads it as data, so a row's "
            "result depends on the longest row in its batch.",
            "Pack the batch, or give lengths= to a gatewise layer. Then take each row's own "
            "last output, and leave padding out of any pooling or loss.",
            "torch.nn.utils.rnn.pack_padded_sequence(x, lengths, "
            f"batch_first={reached[0].batch_first}, enforce_sorted=False)\n"
            + fixes.final_output(case, "lengths"),
        )
    elif reading and _hears_only_whole_rows(reading[-1][1].any(dim=0), series.lengths):
        yield Finding(
            "padding-leak",
            "warning",
            "Short rows are read at their padding",
            f"{rows}, and the output depends on none of their steps. For them, "
            "output[:, -1] is padding.",
            "Take each row's own last output.",
            fixes.final_output(case, "lengths"),
        )


def _hears_only_whole_rows(heard: Tensor, lengths: Tensor) -> bool:
    short = (lengths > 0) & (lengths < lengths.max())
    return bool(heard.any() and short.any() and not heard[short].any())


def _leaks_of_the_future(case: Case) -> Iterator[Leak]:
    """Within each window, a column that shows the target as it will be at some later step."""
    task, values = case.context.task, case.series.values
    assert task is not None
    windows = values.transpose(0, 1).flatten(1, 2).double().numpy()
    own = windows[..., task.target_column]
    reach = min(task.steps_ahead, own.shape[1] // 2, FURTHEST_LEAD)

    def closeness(inputs: Array, lead: int) -> float:
        early, late = (inputs, own) if lead >= 0 else (own, inputs)
        pair = early[:, : early.shape[1] - abs(lead)], late[:, abs(lead) :]
        products = standardised(pair[0], axis=1) * standardised(pair[1], axis=1)
        return float(abs(np.median(products.mean(axis=1))))

    for stats in case.inputs:
        if stats.column == task.target_column or own.size < FEWEST_CASES or own.shape[1] < 8:
            continue
        # A column known ahead is read at the last step of the horizon, so even a lagged copy leaks.
        leads = range(1 - reach, reach + 1) if stats.name in task.known_ahead else range(reach + 1)
        best, lead = max((closeness(windows[..., stats.column], n), n) for n in leads)
        usable = lead > 0 or stats.name in task.known_ahead
        if usable and _too_close(best, closeness(own, 1)):
            when = f" {counted(abs(lead), 'step')} {'later' if lead > 0 else 'earlier'}"
            yield stats, best, when if lead else " at the same step"


def _leaks_of_the_answer(case: Case) -> Iterator[Leak]:
    series, answers = case.series, case.context.target
    if answers is None or not case.inputs or len(series.values) < 2:
        return
    steps, rows = series.values.shape[:2]
    answers, values = answers.detach().cpu().squeeze(), series.values[:, :, -1]
    if answers.shape == (rows,):
        chosen = series.lengths > 1
        now, before = (values[series.lengths - n, range(rows)][chosen] for n in (1, 2))
    elif answers.shape in ((rows, steps), (steps, rows)):
        time_first = answers.shape != (rows, steps) or (
            rows == steps and not case.exam.tracks[0].batch_first
        )
        answers, chosen = (answers if time_first else answers.t())[1:], series.real[1:]
        now, before = values[1:][chosen], values[:-1][chosen]
    else:
        return
    wanted = answers[chosen].numpy()
    for stats in case.inputs if len(wanted) >= FEWEST_CASES else ():
        this, last = (each[:, stats.column].double().numpy() for each in (now, before))
        closeness = _correlation(this, wanted)
        labels = len(set(wanted)) * FEWEST_FOR_A_CLASS <= len(wanted)
        if labels:
            closeness = _correlation(
                this, pd.Series(this).groupby(wanted).transform("mean").to_numpy()
            )
        may_be_its_past = not (labels or case.context.task or np.array_equal(this, last))
        if _too_close(closeness, _correlation(this, last) * may_be_its_past):
            yield stats, closeness, ""


def _correlation(first: Array, second: Array) -> float:
    pair = (standardised(np.asarray(each, np.float64)) for each in (first, second))
    return float(abs(np.multiply(*pair).mean()))


def _too_close(closeness: float, honest: float) -> bool:
    return closeness > LEAKING and 1 - closeness <= SHARE_OF_HONEST * (1 - honest)
