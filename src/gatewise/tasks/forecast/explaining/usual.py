"""What each input is measured against."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gatewise.arrays import Ints, ranges
from gatewise.tasks.forecast.columns import ForecastColumns
from gatewise.tasks.forecast.panel import Panel
from gatewise.wording import quoted


@dataclass(frozen=True)
class UsualInput:
    """An input that changes over time, and the value that stands for its having no effect.

    Attributes:
        values: The usual value in each series: a number, or a category's code.
        known: Whether it is known ahead.
        wording: The usual value, for a sentence.
    """

    name: str
    values: Any
    known: bool
    wording: str


def usual_inputs(
    panel: Panel, given: dict[str, Any], columns: ForecastColumns, lengths: Ints
) -> list[UsualInput]:
    """From the first `lengths` steps of each series of `given`, which has the holidays too."""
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

    found = {name: usual(name) for name in (*columns.known.columns, *columns.past.columns, *events)}
    return [
        UsualInput(name, values, name in columns.known.columns, wording)
        for name, (values, wording) in found.items()
    ]
