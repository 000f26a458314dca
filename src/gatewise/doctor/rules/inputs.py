"""Input columns of the wrong size, and columns that repeat one another."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby

import numpy as np

from gatewise.arrays import Floats
from gatewise.doctor.case import Case
from gatewise.doctor.findings import Finding
from gatewise.doctor.inputs import (
    MOST_COLUMNS_CORRELATED,
    TOO_LARGE,
    TOO_SMALL,
    InputStats,
    correlations,
    measure_inputs,
)
from gatewise.doctor.rules import fixes
from gatewise.doctor.series import InputSeries
from gatewise.doctor.trials import Changes
from gatewise.doctor.weighing import weighed_peaks
from gatewise.doctor.wording import capitalised, column, number, share

# Standardising a column must change what the weights meet by this factor.
RELIEF = 3
MOST_NAMED, MOST_TRIED_ALONE = 3, 8
# A column's correlation with another, or with a weighted sum of others.
RELATED, REPEATED, SUMMED = 0.98, 0.997, 0.9999
SAMPLES_FOR_EACH_COLUMN = 20


def scale(case: Case) -> Iterator[Finding]:
    """A model may scale its own input, so the fix is tried: it must change what weights meet."""
    trials, is_task = case.exam.trials, case.context.task is not None
    whole = [each for each in case.arguments if not each.given.is_floating_point()]
    columns = [*case.inputs, *([] if is_task else measure_inputs(whole))]
    columns = [each for each in columns if each.argument in trials.tensors]
    large = [each for each in columns if each.size > TOO_LARGE]
    small = [each for each in columns if each.deviation and each.peak < TOO_SMALL and not is_task]
    before = weighed_peaks(trials, {}) if large or small else None
    if before is None:
        return

    def is_relieved(group: list[InputStats], grows: bool) -> bool:
        extreme = (before > 0) & (before < TOO_SMALL) if grows else before > TOO_LARGE
        after = weighed_peaks(trials, _standardised(case, group)) if extreme.any() else None
        if after is None or after.shape != before.shape:
            return False
        # A model that enlarges a small column itself would now get a huge one.
        if grows and after.max() > RELIEF * max(TOO_LARGE, before.max().item()):
            return False
        return bool(((after / before if grows else before / after)[extreme] > RELIEF).any())

    if found := _culprits(large, partial(is_relieved, grows=False)):
        yield _unscaled(case, sorted(found, key=lambda each: -each.size), "large")
    elif found := _culprits(small, partial(is_relieved, grows=True)):
        yield _unscaled(case, found, "small")


def collinearity(case: Case) -> Iterator[Finding]:
    # A layer's own input holds features, not the user's columns.
    for series in (each for each in case.arguments if each.argument in case.exam.trials.tensors):
        if finding := _repeated_column(case, series):
            yield finding
            return


def _culprits(
    suspects: list[InputStats], is_relieved: Callable[[list[InputStats]], bool]
) -> list[InputStats]:
    """Columns that share their weights, as in a convolution, show only when tried together."""
    found = []
    for _, columns in groupby(suspects, lambda each: each.argument):
        group = list(columns)
        if is_relieved(group):
            is_few = 1 < len(group) <= MOST_TRIED_ALONE
            found += [each for each in group if is_few and is_relieved([each])] or group
    return found


def _standardised(case: Case, columns: Sequence[InputStats]) -> Changes:
    """The columns are of one argument. Its padding stays as it is."""
    series = case.argument(columns[0].argument)
    changed = series.given.clone() if series.given.is_floating_point() else series.given.float()
    real = series.real.to(changed.device)
    for each in columns:
        values = series.arranged(changed)[..., each.column]
        values[real] = (values[real] - each.mean) / (each.deviation or 1)
    return {series.argument: changed}


def _unscaled(case: Case, columns: list[InputStats], size: str) -> Finding:
    worst, named = columns[0], [column(each.name) for each in columns[1 : 1 + MOST_NAMED]]
    evidence = (
        f"{capitalised(column(worst.name))} has mean {number(worst.mean)} and deviation "
        f"{number(worst.deviation)}, where the weights expect about 0 and 1."
    )
    if worst.influence and len(case.inputs) > len(columns):
        evidence += f" It has {share(worst.influence)} of the inputs' influence."
    if named:
        more = len(columns) - 1 - len(named)
        evidence += f" Also far too {size}: {', '.join(named)}"
        evidence += f" and {more:,} more." if more else "."
    title = f"{capitalised(column(worst.name))} is not scaled"
    if case.context.task:
        advice = (
            "That is after the scaling learned in training, so this data is unlike that. Check the "
            "column's units, and its codes for a missing value (--missing). Or train again on "
            "data like this, with outliers bounded."
        )
        return Finding("unscaled-input", "warning", title, evidence, advice, "--clamp 5")
    series = case.argument(worst.argument)
    if (code := _missing_code(series.samples[:, worst.column])) is not None:
        evidence += f" Its only large value is {code:g}, which looks like a code for a gap."
        advice = "Fill those gaps, and train again. In a standardised column, 0 is the mean."
        values = fixes.column_of(series, worst.column)
        command = f"{values}[{values} == {code!r}] = 0"
        return Finding("unscaled-input", "warning", title, evidence, advice, command)
    lines = [
        line
        for series in case.arguments
        for line in _scaling(series, [each for each in columns if each.argument == series.argument])
    ]
    advice = "Standardise the input, with the training data's mean and deviation, and train again."
    return Finding("unscaled-input", "warning", title, evidence, advice, "\n".join(lines))


def _missing_code(values: Floats) -> float | None:
    """A value such as -999 in a column that is otherwise scaled. Standardising would flatten it."""
    is_large = abs(values) > TOO_LARGE
    codes, rest = np.unique(values[is_large]), np.unique(values[~is_large])
    is_code = len(codes) == 1 and len(rest) > 1 and abs(codes[0]) > TOO_LARGE * abs(rest).max()
    return float(codes[0]) if is_code else None


def _scaling(series: InputSeries, columns: list[InputStats]) -> Iterator[str]:
    x, axis = series.argument, series.feature_axis
    if columns and not series.given.is_floating_point():
        yield f"{x} = {x}.float()"
    if len(columns) > 1 + MOST_NAMED and axis is not None:
        others = [n for n in range(series.given.dim()) if n != series.given.dim() + axis]
        yield f"std, mean = torch.std_mean({x}, dim={others}, keepdim=True)"
        yield f"{x}[...] = ({x} - mean) / std.clamp(min=1e-12)"
        return
    for each in columns:
        values = fixes.column_of(series, each.column)
        yield f"{values} = ({values} - {each.mean:.6g}) / {each.deviation or 1:.6g}"


def _repeated_column(case: Case, series: InputSeries) -> Finding | None:
    columns = [each for each in case.inputs if each.argument == series.argument]
    # Columns of few values, such as indicators or static ones, often sum to one another by chance.
    # A column that is not read does no harm.
    measured = [
        each
        for each in columns
        if each.influence != 0 and len(np.unique(series.samples[:, each.column])) > 2 * len(columns)
    ]
    most = min(len(series.samples) / SAMPLES_FOR_EACH_COLUMN, MOST_COLUMNS_CORRELATED)
    if not 1 < len(measured) <= most:
        return None
    matrix = correlations(series.samples[:, [each.column for each in measured]])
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
        )
        evidence += f" They include {', '.join(others)}." if others else ""
    elif closest >= RELATED:
        spare = measured[second]
        evidence = (
            f"{column(measured[first].name)} and {column(spare.name)} have a correlation of "
            f"{matrix[first, second]:.4f}."
        )
    else:
        return None
    return Finding(
        "collinear-inputs",
        "warning" if closest >= REPEATED or len(summed) else "info",
        f"{capitalised(column(spare.name))} repeats other inputs",
        f"{capitalised(evidence)} Their influence cannot be told apart.",
        *fixes.drop_column(case, series, spare.column),
    )
