"""A jump: a sudden and lasting change of level, well beyond any that the series has made before.

Each column of each series has a record: its size, its count of values and, for each of `WIDTHS`,
its last level, its largest change and its count of changes. So new rows are judged by themselves.
"""

import numpy as np
import pandas as pd

from gatewise.arrays import Floats, Ints, length_buckets, ranges, run_numbers, run_starts
from gatewise.data import Grid
from gatewise.tasks.forecast.training.updating.blocks import FEWEST_VALUES, ROWS_AT_ONCE

# A change compares the means of so many values before a step, and from it on.
WIDTHS = np.array([(7, 1), (7, 3), (7, 7), (24, 24), (48, 48), (168, 168)])
RECORD_SIZE = 2 + 3 * len(WIDTHS)
# A jump is this many times the largest change, and more where few stretches have been seen.
MARGIN, DOUBT = 1.15, 2.0
# It is about a factor of 1.45 at least. It shows this share of itself at once, and to the end.
SMALLEST, SHOWN = 0.33, 0.5
# Past the first new step, a heat wave's steepest part may be found, so more must show, and sooner.
SHOWN_LATER, SOONER = 0.7, 3
# In a far larger unit, all values are under this share of the size, even if their level was 0.
SHRUNK = 0.02


def followed(
    grid: Grid, name: str, begins: Ints, stops: Ints, records: Floats
) -> tuple[Floats, Floats]:
    """The records after these steps, and each series' levels before and after a jump, or NaN."""
    records, jumps = records.astype(np.float64), np.full((grid.n_series, 2), np.nan)
    firsts = np.maximum(begins * (records[:, 1] > 0), stops - ROWS_AT_ONCE).clip(0)
    for group in length_buckets((stops - firsts).clip(0), ROWS_AT_ONCE):
        counts = (stops - firsts)[group].clip(0)
        values = grid.columns[name][ranges((grid.offsets[:-1] + firsts)[group], counts)]
        # Zero is the same in most units, so a flag or a closure is no jump.
        if (held := np.isfinite(values) & (values != 0)).any():
            series, times = group.repeat(counts), ranges((firsts - begins)[group], counts)
            _follow(values[held], times[held], series[held], records, jumps)
    return records, jumps


def last_levels(records: Floats) -> Floats:
    return records[:, :1] * np.sinh(records[:, 2 : 2 + len(WIDTHS)])


def _follow(values: Floats, times: Ints, series: Ints, records: Floats, jumps: Floats) -> None:
    """Fill in `records` and `jumps`. `times` count the steps since each series' record ended."""
    starts, rows = run_starts(series), np.arange(len(values))
    counts, record = np.diff(starts, append=len(values)), records[series[starts]]
    owners, places, stops = run_numbers(counts), ranges(0, counts), starts + counts
    (size, seen), (levels, largest, tried) = record.T[:2], np.split(record.T[2:], 3)
    # A series that changes its sign has no natural zero, so it is followed more by differences.
    share = np.where(np.add.reduceat(values < 0, starts) % counts > 0, 2.5, 0.5)
    size[:] = np.where(size > 0, size, share * np.add.reduceat(abs(values), starts) / counts)
    # Like a logarithm, so that a change is a factor, but one that goes through zero.
    values = np.arcsinh(values / size[owners])
    sums, left = np.append(0, values.cumsum()), counts[owners] - places
    levels[:] = np.where(seen > 0, levels, (sums[stops] - sums[starts]) / counts)

    def mean_before(rows: Ints, held: Ints, width: int, earlier: Floats) -> Floats:
        held = np.minimum(held, width)
        return (sums[rows] - sums[rows - held] + (width - held) * earlier) / width

    def mean_from(width: int) -> Floats:
        held = np.minimum(left, width)
        return (sums[rows + held] - sums[:-1]) / held

    just_before = mean_before(rows, places, FEWEST_VALUES, levels[0, owners])
    last = left <= FEWEST_VALUES
    final = pd.Series(values[last]).groupby(owners[last]).median().to_numpy()[owners]
    later = (mean_from(SOONER) - mean_before(rows, places, SOONER, just_before)) / SHOWN_LATER
    at_once = np.where(places > 0, later, (mean_from(FEWEST_VALUES) - just_before) / SHOWN)
    since_then, learned = mean_from(len(values)), levels[0, owners]
    # A ramp is steep too, but it began earlier or goes on.
    in_all = since_then - mean_before(rows, places, WIDTHS[3, 0], levels[3, owners])
    is_sudden, seen_before = abs(at_once) > abs(in_all), seen[owners] + places
    widest, lately = np.maximum.reduceat(abs(values), starts), abs(levels[:4]).max(axis=0)
    shrunk = (counts >= WIDTHS[3, 0]) & (widest < SHRUNK) & (lately > SHRUNK)
    jumps[series[starts[shrunk]]] = (size * np.sinh([lately, widest])).T[shrunk]
    for (back, on), level, most, tries in zip(WIDTHS, levels, largest, tried, strict=True):
        before = mean_before(rows, places, back, level[owners])
        measured = (left >= on) & (seen_before >= back)
        change = (mean_from(on) - before) * measured
        peaks = pd.Series(abs(change)).groupby(owners).idxmax().to_numpy()
        elsewhere = abs(change) * (abs(rows - peaks[owners]) >= back + on)
        bound = np.maximum(most, np.maximum.reduceat(elsewhere, starts))
        bound *= MARGIN + DOUBT * np.sqrt(back / (tries + back + on))
        bound = np.where(tries >= back, bound.clip(SMALLEST), np.inf)
        at = np.flatnonzero(is_sudden & (abs(change) > bound[owners]))
        # Much can change over a long gap.
        since = np.where(places[at] < back, places[at] - back, times[(at - back).clip(0)])
        at = at[times[at + on - 1] - since < 2 * (back + on)]
        lasting = np.stack([since_then[at] - before[at], final[at] - just_before[at]]) / SHOWN
        at = at[(at_once[at] / change[at] > 1) & (lasting / change[at] > 1).all(axis=0)]
        # The end of a promotion leads back to the learned level.
        at = at[abs(final[at] - learned[at]) > SHOWN * abs(change[at])]
        at = at[abs(change[at]).argsort()]
        around = np.stack([before[at], before[at] + change[at]])
        jumps[series[at]] = (size[owners[at]] * np.sinh(around)).T
        most[:] = np.maximum(most, abs(change[peaks]))
        tries += np.add.reduceat(measured, starts)
        level[:] = mean_before(stops, counts, back, level)
    seen += counts
    records[series[starts]] = record
