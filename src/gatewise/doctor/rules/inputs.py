"""Input columns of the wrong size, and columns that repeat one another."""

import shlex
from collections.abc import Iterator

import numpy as np

from gatewise.doctor.case import Case
from gatewise.doctor.findings import Finding
from gatewise.doctor.inputs import MOST_COLUMNS_CORRELATED, InputStats, correlations
from gatewise.doctor.rules.fixes import Fix
from gatewise.doctor.wording import column, number, share

# Initial weights are made for inputs of about 1.
TOO_LARGE, TOO_SMALL = 10, 0.01
MOST_NAMED = 3
# A column's correlation with another, or with a weighted sum of others.
RELATED, REPEATED, SUMMED = 0.98, 0.997, 0.9999
SAMPLES_FOR_EACH_COLUMN = 20


def scale(case: Case) -> Iterator[Finding]:
    """A model may scale its own input, so a size counts only if it reaches some weights."""
    weighed = case.exam.first_weighed
    if weighed is None:
        weighed = case.exam.tracks[0].x.nan_to_num().abs().amax(dim=(0, 1))
    large = [each for each in case.inputs if each.size > TOO_LARGE]
    small = [each for each in case.inputs if each.deviation and _peak(each) < TOO_SMALL]
    if large and weighed.max() > max(TOO_LARGE, min(map(_peak, large)) / 2):
        yield _unscaled(case, sorted(large, key=lambda each: -each.size), "large")
    elif small and not case.context.task and ((weighed > 0) & (weighed < TOO_SMALL)).any():
        yield _unscaled(case, small, "small")


def collinearity(case: Case) -> Iterator[Finding]:
    samples = case.series.samples
    if case.series.argument not in case.exam.inputs:  # these are features, not the user's columns
        return
    # Indicator columns that sum to one are usual, and harmless.
    measured = [each for each in case.inputs if len(np.unique(samples[:, each.column])) > 2]
    if (
        not 1
        < len(measured)
        <= min(len(samples) / SAMPLES_FOR_EACH_COLUMN, MOST_COLUMNS_CORRELATED)
    ):
        return
    matrix = correlations(samples[:, [each.column for each in measured]])
    pairs = np.triu(abs(matrix), 1)
    first, second = np.unravel_index(pairs.argmax(), pairs.shape)
    closest = float(pairs[first, second])
    # What is left of each column once the others have explained all that they can.
    unexplained = 1 / np.diag(np.linalg.inv(matrix + 1e-9 * np.eye(len(matrix))))
    summed = np.flatnonzero(1 - unexplained > SUMMED**2)
    if closest < REPEATED and len(summed):
        spare = measured[summed[-1]]
        others = [column(measured[place].name) for place in summed[:-1]][:MOST_NAMED]
        evidence = (
            f"{column(spare.name)} is a weighted sum of other columns, to within "
            f"{unexplained[summed[-1]] ** 0.5:.1%} of its deviation."
            + f" They include {', '.join(others)}."
            * bool(others)
        )
    elif closest >= RELATED:
        spare = measured[second]
        evidence = (
            f"{column(measured[first].name)} and {column(spare.name)} have a correlation of "
            f"{matrix[first, second]:.4f}."
        )
    else:
        return
    yield Finding(
        "collinear-inputs",
        "warning" if closest >= REPEATED or len(summed) else "info",
        f"{_capitalised(column(spare.name))} repeats other inputs",
        f"{_capitalised(evidence)} Their influence cannot be told apart.",
        *drop_column(case, spare),
    )


def drop_column(case: Case, stats: InputStats) -> Fix:
    task, name = case.context.task, column(stats.name)
    if task is None:
        return f"Leave {name} out, or blank it, and train again.", f"{_indexed(case, stats)} = 0"
    for flag, listed in task.column_flags.items():
        if stats.name in listed:
            rest = ",".join(each for each in listed if each != stats.name)
            command = f"{flag} {shlex.quote(rest)}" if rest else ""
            return f"Train again without {name} in {flag}.", command
    return f"Train again without {name}.", f"--exclude {shlex.quote(stats.name)}"


def _unscaled(case: Case, columns: list[InputStats], size: str) -> Finding:
    worst, named = columns[0], [column(each.name) for each in columns[1 : 1 + MOST_NAMED]]
    evidence = (
        f"{_capitalised(column(worst.name))} has mean {number(worst.mean)} and deviation "
        f"{number(worst.deviation)}, where the weights expect about 0 and 1."
    )
    if worst.influence is not None and len(case.inputs) > len(columns):
        evidence += f" It has {share(worst.influence)} of the inputs' influence."
    if named:
        more = len(columns) - 1 - len(named)
        evidence += f" Also far too {size}: {', '.join(named)}{f' and {more:,} more' * bool(more)}."
    title = f"{_capitalised(column(worst.name))} is not scaled"
    if case.context.task:
        advice = (
            "That is after the scaling learned in training, so this data is unlike that. Check the "
            "column's units, and its codes for a missing value (--missing). Or train again on "
            "data like this, with outliers bounded."
        )
        return Finding("unscaled-input", "warning", title, evidence, advice, "--clamp 5")
    lines = [
        f"{(x := _indexed(case, each))} = ({x} - {each.mean:.6g}) / {each.deviation or 1:.6g}"
        for each in columns
    ]
    axis = case.series.feature_axis
    if len(columns) > 1 + MOST_NAMED and axis is not None:
        rest = f"dim=[d for d in range(x.dim()) if d != x.dim() - {-axis}], keepdim=True"
        lines = [
            f"rest = dict({rest})",
            "x = (x - x.mean(**rest)) / x.std(**rest).clamp(min=1e-12)",
        ]
    advice = "Standardise the input, with the training data's mean and deviation, and train again."
    return Finding("unscaled-input", "warning", title, evidence, advice, "\n".join(lines))


def _indexed(case: Case, stats: InputStats) -> str:
    axis = case.series.feature_axis
    return "x[...]" if axis is None else f"x[..., {stats.column}{', :' * (-axis - 1)}]"


def _peak(stats: InputStats) -> float:
    return max(-stats.low, stats.high)


def _capitalised(text: str) -> str:
    return text[0].upper() + text[1:]
