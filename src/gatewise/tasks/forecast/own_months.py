"""The closed months of series that the model has not learned, from their history alone."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gatewise.arrays import Ints, run_starts
from gatewise.tasks.forecast.calendar import DAY, local_times
from gatewise.tasks.forecast.closures import MONTH, ClosedMonths, new_with_empty_month
from gatewise.tasks.forecast.columns import ForecastColumns
from gatewise.tasks.forecast.extent import resized
from gatewise.tasks.forecast.panel import Origins, Panel

# A month's zeros count once a third of it has passed, so the fit is made so many days into it.
DAYS_BEFORE_A_FIT = 11
# No month comes twice in fewer days, so the short copies in `explain` need no fit.
FEWEST_DAYS = 11 * 28


class OwnMonths(NamedTuple):
    """`months` are those of `history`, for the origins at `places`. `panel` has their codes."""

    places: Ints
    panel: Panel
    history: Panel
    months: ClosedMonths


def own_months(panel: Panel, origins: Origins, columns: ForecastColumns) -> Iterator[OwnMonths]:
    """What an update would learn before each origin, so that a backtest reads no later row.

    A fit is slow, so the origins of a month share one.
    """
    grid, series = panel.grid, panel.series_of(origins.rows)
    is_long = grid.lengths * (grid.clock.seconds or 0) >= FEWEST_DAYS * DAY
    asked = np.flatnonzero((new_with_empty_month(panel) & is_long)[series])
    if not len(asked):
        return
    span = np.arange(grid.starts.min(), (grid.starts + grid.lengths).max())
    times = local_times(grid.clock, span).to_numpy() - np.timedelta64(DAYS_BEFORE_A_FIT, "D")
    fits = span[run_starts(MONTH.read(times))]
    steps = fits[np.searchsorted(fits, panel.steps_of(origins.rows[asked]), "right") - 1]
    for step in np.unique(steps):
        places = asked[steps == step]
        chosen = np.isin(np.arange(grid.n_series), series[places])
        history = columns.panel(resized(grid, (step + 1 - grid.starts).clip(1) * chosen))
        codes = chosen * chosen.cumsum()
        history = replace(history, codes=codes[chosen])
        # No forecast may depend on which other series are in the file.
        if months := ClosedMonths.fit(history, int(chosen.sum()), None, share=False):
            places = places[
                months.closed[codes[series[places]], origins.targets[places]].any(axis=1)
            ]
            if len(places):
                yield OwnMonths(places, replace(panel, codes=codes), history, months)
