"""A series' usual level and its calendar, free of the effects of the known inputs.

A network reads the daily cycle both from the clock and from yesterday's values, so hiding either
shows only a part of it. The cycle is therefore measured in the history itself.
"""

from typing import Any

import numpy as np
import pandas as pd

from gatewise.arrays import Floats, Ints
from gatewise.tasks.forecast.calendar import CYCLES_NEEDED, FIELDS
from gatewise.tasks.forecast.explaining.usual import UsualInput
from gatewise.tasks.forecast.forecasts import Forecasts

MOST_BENDS, ROWS_FOR_A_BEND = 5, 100
MOST_TREND_BENDS = 12
MOST_CATEGORIES = 20
RIDGE = 1e-6


def base_and_calendar(
    forecasts: Forecasts,
    fields: tuple[str, ...],
    given: dict[str, Any],
    known: list[UsualInput],
    effects: Floats,
) -> tuple[Floats, Floats]:
    """(origins, 1) and (origins, horizon), before any log is undone. With no history, base is NaN.

    `effects` is what the model says that the known inputs add to each step ahead.
    """
    panel, origins, grid = forecasts.panel, forecasts.origins, forecasts.panel.grid
    local_steps = grid.steps() + (0 if panel.shifts is None else panel.shifts)
    cycles: list[tuple[float, Ints]] = [
        (FIELDS[name].cycle / (grid.clock.seconds or 1), codes)
        for name, codes in zip(fields, panel.calendar.T, strict=True)
    ]
    cycles += [(season, local_steps % season) for season in forecasts.layout.seasons]
    base, calendar = np.full((len(origins), 1), np.nan), np.zeros_like(effects)
    for place, series in enumerate(forecasts.series):
        level = panel.level[:, origins.targets[place]]
        past = np.arange(grid.offsets[series], origins.rows[place] + 1)
        if not len(past := past[~np.isnan(level[past])]):
            continue
        rows, span = np.append(past, forecasts.rows[place]), past[-1] + 1 - past[0]
        repeated = [(length, codes) for length, codes in cycles if span >= CYCLES_NEEDED * length]
        longest = max((length for length, _ in repeated), default=span)
        bases = [_basis(given[each.name][rows], each.values[series]) for each in known]
        base[place], calendar[place] = _decompose(
            level[past],
            np.hstack([_trend(past, len(rows), int(span / longest) - 1), *bases]),
            [codes[rows].astype(np.intp) for _, codes in repeated],
            effects[place],
        )
    return base, calendar


def _decompose(y: Floats, x: Floats, cycles: list[Ints], effects: Floats) -> tuple[float, Floats]:
    """Regress `y` on `x` and the `cycles`, which both go on for the steps of `effects`."""
    count, table = len(y), np.column_stack([x[: len(y)], y])
    table -= table.mean(axis=0)
    for codes in cycles:
        table -= _means(table, codes[:count])[codes[:count]]
    # The model's own answers settle what the history cannot, such as a flag for each weekend.
    both = np.vstack([table, np.column_stack([x[count:], effects])])
    gram, penalty = both.T @ both, np.diag(RIDGE * (x**2).sum(axis=0) + 1e-300)
    slopes = np.linalg.solve(gram[:-1, :-1] + penalty, gram[:-1, -1])
    fitted = len(slopes) + max((len(np.unique(codes)) for codes in cycles), default=1)
    noise = ((table[:, -1] - table[:, :-1] @ slopes) ** 2).sum() / max(count - fitted, count / 4)
    rest = y - x[:count] @ slopes
    base, calendar = float(rest.mean()), np.zeros(len(x))
    for codes in cycles:
        means = _means((rest - base - calendar[:count])[:, None], codes[:count], codes.max() + 1)
        pattern = means[codes, 0]
        # A pattern no larger than noise would make is shrunk to nothing.
        by_chance, size = noise * (np.count_nonzero(means) - 1), (pattern[:count] ** 2).sum()
        calendar += pattern * (1 - by_chance / size if size > max(by_chance, 0) else 0)
    return base, calendar[count:]


def _means(table: Floats, codes: Ints, size: int = 0) -> Floats:
    """(codes, columns): the mean of the rows that have each code, or 0."""
    counts = np.bincount(codes, minlength=size)
    totals = [np.bincount(codes, column, size) for column in table.T]
    return np.column_stack(totals) / np.maximum(counts, 1)[:, None]


def _trend(past: Ints, rows: int, bends: int) -> Floats:
    """A broken line through the `past`, with a mean of 0. It is 0 in the rows after that."""
    knots = np.linspace(past[0], past[-1], min(max(bends, 0), MOST_TREND_BENDS) + 2)[:-1]
    line = np.zeros((rows, len(knots)))
    line[: len(past)] = np.maximum(past[:, None], knots)
    line[: len(past)] -= line[: len(past)].mean(axis=0)
    return line


def _basis(column: Any, usual: Any) -> Floats:
    """A broken line, or a flag for each common category. All are 0 at the usual value."""
    if isinstance(column, pd.Categorical):
        codes, counts = np.unique(column.codes[column.codes != usual], return_counts=True)
        return 1.0 * (column.codes[:, None] == codes[np.argsort(-counts)[:MOST_CATEGORIES]])
    column = np.nan_to_num(column, nan=usual)
    bends = min(len(column) // ROWS_FOR_A_BEND, MOST_BENDS)
    knots = np.unique(np.sort(column)[np.arange(bends + 1) * len(column) // (bends + 1)])
    knots[0] = -np.inf
    return np.maximum(column[:, None], knots) - np.maximum(usual, knots)
