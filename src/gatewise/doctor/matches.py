"""Where the target's values also stand in the input.

That alone is no fault: a next-step model's target is its own input, one step on. It is a leak only
if the output can read those values, which `rules.leaks` tests.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gatewise.arrays import Floats, Ints, commonest
from gatewise.doctor.inputs import MOST_COLUMNS_CORRELATED, standardised
from gatewise.doctor.series import InputSeries

# A copy follows the target this closely, and leaves unexplained at most this share of what an
# honest neighbour in time would. A smooth series is close to its own next value, too.
CLOSE, SHARE_OF_HONEST = 0.995, 0.2
# What rounding takes from the correlation of a float32 column with a rescaled copy.
ROUNDING = 1e-10
FEWEST_PAIRS, MOST_PAIRS, FEWEST_FOR_A_CLASS, MOST_LEADS = 16, 512, 4, 48
# The label that torch's losses skip.
IGNORED = -100


@dataclass(frozen=True)
class TargetMatch:
    """Input columns that hold the target of step `t` at their step `t + lead`.

    Attributes:
        places: The target as (time, batch, columns), given as indices into the flattened target.
        lead: For a target of one step, it stands for each row's last real step.
        closeness: The size of the correlation.
        is_exact: Whether the values are the same but for their units.
    """

    series: InputSeries
    columns: list[int]
    target_columns: list[int]
    places: Tensor
    lead: int
    closeness: float
    is_exact: bool

    @property
    def is_whole_input(self) -> bool:
        return len(self.columns) == self.series.width

    @property
    def is_per_step(self) -> bool:
        """A model that shifts its input itself has one step more than its target."""
        return len(self.places) >= max(2, self.series.steps - 1)

    @property
    def is_next_step(self) -> bool:
        return self.is_per_step and self.lead > 0


def _is_too_close(closeness: float, honest: float) -> bool:
    return closeness > CLOSE and max(1 - closeness, ROUNDING) <= SHARE_OF_HONEST * (1 - honest)


def target_matches(series: InputSeries, target: Tensor) -> Iterator[TargetMatch]:
    target = target.detach().cpu()
    values = series.values[:, :, -1].double()
    one_hot = (
        series.width > 2 and _is_one_hot(values[series.real]) and not target.is_floating_point()
    )
    values = values.argmax(dim=2, keepdim=True).double() if one_hot else values
    for places in _layouts(target, series):
        answers = target.flatten()[places].double()
        if max(values.shape[2], answers.shape[2]) > MOST_COLUMNS_CORRELATED:
            continue
        if series.steps == 1 and answers[:, 0].numel() > 1:
            continue
        answers[answers == IGNORED] = torch.nan
        exact: dict[int, TargetMatch] = {}
        for match in _closest_leads(series, values.numpy(), answers.numpy(), places):
            if one_hot:
                match = replace(match, columns=list(range(series.width)))
            if match.is_exact:
                first = exact.setdefault(match.lead, match)
                if first is not match:
                    first.columns.extend(match.columns)
                    first.target_columns.extend(match.target_columns)
            # Among many targets, as in a spectrum, some follow an input closely by nature.
            elif answers.shape[2] == 1 and series.given.is_floating_point() and not one_hot:
                yield match
        yield from exact.values()


def _is_one_hot(steps: Tensor) -> bool:
    return bool(((steps == 0) | (steps == 1)).all() and (steps.sum(dim=1) == 1).all())


def _layouts(target: Tensor, series: InputSeries) -> Iterator[Tensor]:
    """Each way to read the target as (time, batch, columns)."""
    places, rows = torch.arange(target.numel()).reshape(target.shape), series.rows
    if not target.dim() or not target.numel():
        return
    if target.shape == series.given.shape:
        yield series.arranged(places).flatten(2)
        return
    time_first = series.axes[0] == 0
    fitting = [axis for axis, size in enumerate(target.shape[:2]) if size == rows]
    if not fitting:
        if len(target) % rows == 0:
            steps = len(target) // rows
            shape = (steps, rows, -1) if time_first else (rows, steps, -1)
            yield places.reshape(shape) if time_first else places.reshape(shape).transpose(0, 1)
        return
    places = places.movedim(fitting[-1] if time_first else fitting[0], 0)
    if target.dim() <= 2:
        yield places.reshape(1, rows, -1)
    if target.dim() > 2 or target.numel() > rows:
        yield places.reshape(rows, places.shape[1], -1).transpose(0, 1)


def _closest_leads(
    series: InputSeries, values: Floats, answers: Floats, places: Tensor
) -> Iterator[TargetMatch]:
    """For each column, the lead at which it fits the target best, if that fit is suspect."""
    steps, spare = series.steps, series.steps - len(answers)
    is_measured = series.given.is_floating_point()
    first = spare if spare > 1 or len(answers) == 1 else 0
    best: dict[int, tuple[tuple[bool, float, bool], TargetMatch | None]] = {}
    for lead in range(first, min(steps, first + MOST_LEADS)):
        times, target_times, rows = _pairs(series, values, answers, lead)
        if len(rows) < FEWEST_PAIRS:
            continue
        x, y = values[times, rows], answers[target_times, rows]
        matrix = standardised(x).T @ standardised(y) / len(rows)
        is_label = lead == first and is_measured and _are_labels(y)
        if is_label:
            matrix = np.maximum(abs(matrix), _agreement_within_classes(x, y[:, 0]))
        for column in np.flatnonzero(abs(matrix).max(axis=1) > CLOSE).tolist():
            partner = int(abs(matrix[column]).argmax())
            ours, theirs, fit = x[:, column], y[:, partner], float(matrix[column, partner])
            is_equal = bool(abs(ours - theirs).max() <= 1e-6 * abs(theirs).max())
            is_exact = is_equal or (fit > 1 - ROUNDING and is_measured and not is_label)
            match = TargetMatch(series, [column], [partner], places, lead, abs(fit), is_exact)
            # An honest input ends a step before the target begins. What it shows then is fair.
            lag = 1 if match.is_per_step or len(answers) == 1 else steps - lead
            earlier = values[(times - lag).clip(0), rows, column][times >= lag]
            honest = _persistence(ours[times >= lag], earlier, lag)
            too_close = _is_too_close(abs(fit), 0 if is_label else honest)
            suspect = too_close or (is_exact and match.is_next_step)
            # A periodic series fits at several leads. The nearest, with the same values, is meant.
            rank = not is_equal, max(1 - abs(fit), ROUNDING), fit < 0
            if column not in best or rank < best[column][0]:
                best[column] = rank, match if suspect else None
    return (match for _, match in best.values() if match is not None)


def _pairs(series: InputSeries, values: Floats, answers: Floats, lead: int) -> list[Ints]:
    """The input's step, the target's step and the row, for a sample of the real, finite values."""
    if len(answers) == 1:
        rows = np.flatnonzero(series.lengths.numpy())
        times, target_times = series.lengths.numpy()[rows] - 1, np.zeros_like(rows)
    else:
        target_times, rows = series.real[lead : lead + len(answers)].numpy().nonzero()
        times = target_times + lead
    chosen = np.random.default_rng(0).choice(len(rows), min(len(rows), MOST_PAIRS), replace=False)
    times, target_times, rows = times[chosen], target_times[chosen], rows[chosen]
    finite = np.isfinite(values[times, rows].sum(axis=1) + answers[target_times, rows].sum(axis=1))
    return [times[finite], target_times[finite], rows[finite]]


def _persistence(now: Floats, earlier: Floats, lag: int) -> float:
    """How well a column foretells itself. One that is the same at every step is not a series."""
    if len(now) < 2 or (lag == 1 and np.array_equal(now, earlier)):
        return 0.0
    return float(abs((standardised(now) * standardised(np.nan_to_num(earlier))).mean()))


def _are_labels(answers: Floats) -> bool:
    if answers.shape[1] > 1 or (answers != answers.round()).any():
        return False
    classes = np.unique(answers)
    return classes[-1] - classes[0] < 2 * len(classes) <= 2 * len(answers) / FEWEST_FOR_A_CLASS


def _agreement_within_classes(x: Floats, labels: Floats) -> Floats:
    """(columns, 1): each column's correlation with its mean in each class."""
    means = pd.DataFrame(x).groupby(labels).transform("mean").to_numpy()
    # A column that is nearly always the same can agree with a small class by chance.
    varied = np.array([commonest(column)[1] < 0.9 for column in x.T])
    return ((standardised(x) * standardised(means)).mean(axis=0) * varied)[:, None]
