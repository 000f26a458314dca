"""What each input is measured against."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gatewise.arrays import Ints, ranges
from gatewise.tasks.forecast.columns import ForecastColumns
from gatewise.tasks.forecast.layout import WindowLayout
from gatewise.tasks.forecast.lead_search import find_leads
from gatewise.tasks.forecast.panel import Panel
from gatewise.wording import quoted


@dataclass(frozen=True)
class UsualInput:
    """An input that changes over time, and the value that stands for its having no effect.

    Attributes:
        values: The usual value in each series: a number, or a category's code.
        known: Whether it is known ahead.
        pending: For each target, how many steps up to the origin have yet to show in it.
        wording: The usual value, for a sentence.
    """

    name: str
    values: Any
    known: bool
    pending: Ints
    wording: str


def usual_inputs(
    panel: Panel, given: dict[str, Any], columns: ForecastColumns, layout: WindowLayout
) -> list[UsualInput]:
    """From each series' history in `given`, which has the raw columns and the holidays."""
    lengths = panel.grid.lengths - layout.reach
    rows, count = ranges(panel.grid.offsets[:-1], lengths), len(lengths)
    events = [name for name, _ in columns.events]
    scalers = {
        name: (each.scaler.low[place], each.scaler.mean[place], each.scaler.high[place])
        for each in (columns.known, columns.past)
        for place, name in enumerate(each.numeric)
    }

    def usual(name: str) -> tuple[Any, str]:
        column = given[name]
        if isinstance(column, pd.Categorical):
            code = int(np.bincount(column.codes[rows] + 1).argmax()) - 1
            return np.full(count, code), quoted(column.categories[code]) if code >= 0 else "a blank"
        if name in events:
            return np.zeros(count), "0"
        low, mean, high = scalers[name]
        history = column[rows][~np.isnan(column[rows])]
        is_flag = (low, high) == (0, 1) and np.isin(history, (0, 1)).all()
        if is_flag or 2 * (history == 0).sum() > len(history):
            return np.zeros(count), "0"
        means = np.nan_to_num(panel.statistic("mean", column[:, None], lengths)[:, 0], nan=mean)
        return means, f"its mean of {means[0]:,.6g}" if count == 1 else "its mean in each series"

    inputs, leads = [], _leads(panel, lengths, columns, layout)
    for name in dict.fromkeys((*columns.known.columns, *columns.past.columns, *events)):
        (values, wording), known = usual(name), name in columns.known.columns
        otherwise = 0 if known else layout.lookback
        pending = [leads.get((name, target), otherwise) for target in range(len(columns.targets))]
        inputs.append(UsualInput(name, values, known, np.array(pending), wording))
    return inputs


def _leads(
    panel: Panel, lengths: Ints, columns: ForecastColumns, layout: WindowLayout
) -> dict[tuple[str, int], int]:
    """The steps by which a past input runs ahead of a target, where it clearly does.

    A network may follow a lead that its model does not record, so the history is searched too.
    """
    names = (*columns.covariates[: columns.numbers], *(name for name, _ in columns.events))
    numbers = np.hstack([panel.covariates[:, : columns.numbers], panel.events])
    past = range(len(columns.known.numeric), len(names))
    found = find_leads(replace(panel, covariates=numbers), lengths, past, layout, None)
    return {
        (names[lead.column], lead.target): lead.lags[0]
        for lead in (*found, *columns.leads)
        if names[lead.column] not in columns.known.columns
    }
