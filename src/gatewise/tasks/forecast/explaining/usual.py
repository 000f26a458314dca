"""What each input is measured against."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gatewise.arrays import Floats, Ints, ranges
from gatewise.tasks.forecast.columns import ForecastColumns
from gatewise.tasks.forecast.layout import WindowLayout
from gatewise.tasks.forecast.panel import Panel
from gatewise.tasks.shared.preparation import difference
from gatewise.wording import quoted

# A lead is believed when its correlation is this many times the size of one by chance.
CLEAR_LEAD = 6.0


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

    inputs = []
    for name in dict.fromkeys((*columns.known.columns, *columns.past.columns, *events)):
        (values, wording), known = usual(name), name in columns.known.columns
        pending = (
            np.zeros(len(columns.targets), int) if known else _lead(given[name], panel, layout)
        )
        for lead in columns.leads:
            if columns.covariates[lead.column] == name:
                pending[lead.target] = lead.lags[0]
        inputs.append(UsualInput(name, values, known, pending, wording))
    return inputs


def _lead(column: Any, panel: Panel, layout: WindowLayout) -> Ints:
    """The steps by which a past input runs ahead of each target, or else the whole window."""
    whole = np.full(panel.level.shape[1], layout.lookback)
    if isinstance(column, pd.Categorical):
        return whole
    # Changes, less those of a season ago, hold no trend or cycle that the two might share.
    changes: Floats = np.column_stack([column, panel.level])
    for lag in (1, *layout.visible_seasons[:1]):
        changes = difference(changes, lag, panel.grid.offsets[:-1])
    changes, size = np.nan_to_num(changes), len(changes) + layout.lookback
    spectra = np.fft.rfft(changes, 1 << size.bit_length(), axis=0)
    products = abs(np.fft.irfft(spectra[:, 1:] * spectra[:, :1].conj(), axis=0)[: layout.lookback])
    norms = np.linalg.norm(changes, axis=0)
    clear = products.max(axis=0) * len(changes) ** 0.5 > CLEAR_LEAD * norms[0] * norms[1:]
    lead = products.argmax(axis=0)
    return np.where(clear & (lead > 0), lead, whole)
