"""The readings with which a season opens or closes. They jump, but are no bad ones."""

import numpy as np
import pandas as pd

from gatewise.arrays import Flags, Floats, Ints, run_numbers, run_starts
from gatewise.tasks.forecast.closures import (
    FEWEST_YEARS,
    MONTH,
    ClosedMonths,
    apply_to,
    closed_phases,
    new_with_empty_month,
)
from gatewise.tasks.forecast.effect_size import LARGEST_OPENING
from gatewise.tasks.forecast.panel import Origins, Panel
from gatewise.tasks.forecast.reopening import Reopening, dates


def season_turns(
    panel: Panel, months: ClosedMonths | None, reopening: Reopening | None
) -> Flags | None:
    """(rows, targets): a 0 that begins a yearly closure, and likely values in the month after."""
    grid, actual, new = panel.grid, panel.actual, panel.codes == 0
    if not (reopening or new_with_empty_month(panel).any()):
        return None
    series, month = run_numbers(grid.lengths), dates(panel, np.arange(len(actual)))[0]
    starts = run_starts(series, month)
    visits = run_numbers(np.diff(starts, append=len(series)))
    series, month = series[starts], month[starts]
    shape = len(starts), actual.shape[1]
    closed, peaks = np.zeros((*shape, MONTH.size), bool), np.full(shape, np.nan)
    stopping = np.zeros(shape, bool)
    if new.any():
        closed, peaks = _from_history(actual, starts, series, month)
        closed &= new[series, None, None]
    if months and reopening:
        codes, firsts = panel.codes_below(len(reopening.week))[series], Origins.at(starts, shape[1])
        is_known = codes == panel.codes[series]
        applies = is_known[:, None] & apply_to(panel, firsts).reshape(shape)
        closed |= months.closed[codes, :, : MONTH.size] & applies[..., None]
        learned = reopening.peaks[codes, :, month] * reopening.units(panel, firsts).reshape(shape)
        if reopening.stops is not None:
            stopping = applies & (reopening.stops[codes, :, month] > 0)
        peaks = np.where(new[series, None] & np.isfinite(peaks), peaks, learned)
    each = np.arange(len(starts))
    inside, after = (closed[each, :, x % MONTH.size][visits] for x in (month, month - 1))
    # Only the first 0 jumps. Excusing a later one would break the run that shows another date.
    closes = (inside | stopping[visits]) & (actual == 0)
    closes &= np.roll(~inside & (abs(actual) > 0), 1, axis=0)
    opens = after & ~inside & (actual != 0) & (abs(actual) <= LARGEST_OPENING * peaks[visits])
    return closes | opens


def _from_history(actual: Floats, starts: Ints, series: Ints, month: Ints) -> tuple[Flags, Floats]:
    """For each visit of a month: (targets, months) closed until then, and its last visit's peak."""
    peaks = pd.DataFrame(np.fmax.reduceat(abs(actual), starts))
    steps = np.add.reduceat(np.isfinite(actual), starts, dtype=np.int64)
    is_open = peaks.to_numpy() > 0
    is_seen = is_open | (3 * steps > pd.DataFrame(steps).groupby(series).cummax().to_numpy())

    def earlier(flags: Flags) -> Ints:
        counts = flags[..., None] & (month[:, None, None] == np.arange(MONTH.size))
        totals = counts.cumsum(axis=0) - counts
        return totals - totals[np.searchsorted(series, series)]

    closed = closed_phases(earlier(is_seen), earlier(is_open), FEWEST_YEARS)
    return closed, peaks.groupby([series, month]).shift().to_numpy(np.float64)
