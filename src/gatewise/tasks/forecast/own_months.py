"""The closed months of series that the model has not learned, from their history alone."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gatewise.arrays import Ints
from gatewise.tasks.forecast.calendar import DAY
from gatewise.tasks.forecast.closures import ClosedMonths, new_with_empty_month
from gatewise.tasks.forecast.columns import ForecastColumns
from gatewise.tasks.forecast.extent import resized
from gatewise.tasks.forecast.panel import Origins, Panel


class OwnMonths(NamedTuple):
    """`months` are those of `history`, for the origins at `places`. `panel` has their codes."""

    places: Ints
    panel: Panel
    history: Panel
    months: ClosedMonths


def own_months(panel: Panel, origins: Origins, columns: ForecastColumns) -> Iterator[OwnMonths]:
    """What an update would learn at each origin, so that a backtest reads no later row.

    Origins of the same day share one fit.
    """
    grid, series = panel.grid, panel.series_of(origins.rows)
    asked = np.flatnonzero(new_with_empty_month(panel)[series])
    steps = panel.steps_of(origins.rows[asked])
    steps -= steps % max(1, int(DAY // (grid.clock.seconds or DAY)))
    for step in np.unique(steps):
        places = asked[steps == step]
        chosen = np.isin(np.arange(grid.n_series), series[places])
        history = columns.panel(resized(grid, (step + 1 - grid.starts).clip(1) * chosen))
        codes = chosen * chosen.cumsum()
        history = replace(history, codes=codes[chosen])
        if months := ClosedMonths.fit(history, int(chosen.sum()), None):
            yield OwnMonths(places, replace(panel, codes=codes), history, months)
