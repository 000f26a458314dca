"""A jump: a sudden and lasting change of level, well beyond any that the series has made before.

Each column of each series has a `Course`, so new rows are judged by themselves.
"""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from gatewise.arrays import (
    Floats,
    Ints,
    length_buckets,
    ranges,
    run_containing,
    run_numbers,
    run_starts,
)
from gatewise.data import Grid
from gatewise.tasks.forecast.training.updating.blocks import FEWEST_VALUES, ROWS_AT_ONCE

# A change compares the means of so many values before a step, and from it on.
WIDTHS = np.array([(7, 1), (7, 3), (7, 7), (24, 24), (48, 48), (168, 168)])
RECORD_SIZE = 9 + 3 * len(WIDTHS)
# A jump is this many times the largest change, and more where few stretches have been seen.
MARGIN, DOUBT = 1.15, 2.0
# It is about a factor of 1.45 at least. It shows this share of itself at once, and to the end.
SMALLEST, SHOWN = 0.33, 0.5
# Past the first new step, a heat wave's steepest part may be found, so more must show, and sooner.
SHOWN_LATER, SOONER = 0.7, 3
# Where seams deviate by this much, a few values tell no level, so a wider stretch must show it.
ROUGH = 0.3
# Other values in a part of a stretch may move its mean by this many of those deviations.
STAND_IN = 0.4
# In a far larger unit, all values are under this share of the size, even if their level was 0.
SHRUNK = 0.02
# A seam is the change at the first new step, less the usual one at that time of the next seasons.
# That is less noisy, so a jump may be so many of its deviations, and a factor of about 1.3.
NEXT_SEASONS, SEAM_DEVIATIONS, SMALLEST_SEAM = 3, 4, 0.23
# One side of a swing lies no further from its middle than this share of its largest change.
ONE_SIDE = 0.6


class Course(NamedTuple):
    """Views of a column's figures, with the series last. Levels are arcsinh(value / `size`).

    Attributes:
        seen: How many values other than 0 it has had.
        squares: The sum of the squared seams, as if an update had begun at each step.
        extremes: Its lowest and highest level: the median of an update, or of a part of a long one.
        runs: The most steps in a row that it has been 0, and that it has not.
        levels: The last, for each of `WIDTHS`.
        largest: Its largest change for each of them, and then its largest seam.
        tried: How many changes it has had for each of them, and then how many `squares`.
    """

    size: Floats
    seen: Floats
    squares: Floats
    extremes: Floats
    runs: Floats
    levels: Floats
    largest: Floats
    tried: Floats

    @classmethod
    def of(cls, records: Floats) -> Self:
        singles, extremes, runs, levels, changes = np.split(records.T, [3, 5, 7, 7 + len(WIDTHS)])
        return cls._make([*singles, extremes, runs, levels, *np.split(changes, 2)])

    @property
    def long_level(self) -> Floats:
        """That of the widest stretch, in the column's unit."""
        return self.size * np.sinh(self.levels[-1])

    @property
    def learned_levels(self) -> Floats:
        """(series, levels): the last and the extreme ones in the column's unit, or 0 if none."""
        return (self.size * np.sinh(np.vstack([self.levels, self.extremes]))).T


def followed(
    grid: Grid, name: str, begins: Ints, stops: Ints, records: Floats, season: int
) -> tuple[Floats, Floats]:
    """The records after these steps, and each series' levels before and after a jump, or NaN."""
    records, jumps = records.astype(np.float64), np.full((grid.n_series, 2), np.nan)
    firsts = np.maximum(begins * (records[:, 1] > 0), stops - ROWS_AT_ONCE).clip(0)
    for group in length_buckets((stops - firsts).clip(0), ROWS_AT_ONCE):
        counts = (stops - firsts)[group].clip(0)
        values = grid.columns[name][ranges((grid.offsets[:-1] + firsts)[group], counts)]
        series, times = group.repeat(counts), ranges((firsts - begins)[group], counts)
        series, times, values = (each[np.isfinite(values)] for each in (series, times, values))
        starts = run_starts(series, is_on := (values != 0).astype(np.int64))
        lengths = np.diff(starts, append=len(values))
        np.maximum.at(Course.of(records).runs, (is_on[starts], series[starts]), lengths)
        # Zero is the same in most units, so a flag or a closure is no jump.
        if (held := values != 0).any():
            _follow(values[held], times[held], series[held], season, records, jumps)
    return records, jumps


def _follow(
    values: Floats, times: Ints, series: Ints, season: int, records: Floats, jumps: Floats
) -> None:
    """Fill in `records` and `jumps`. `times` count the steps since each series' record ended."""
    starts, rows = run_starts(series), np.arange(len(values))
    counts, record = np.diff(starts, append=len(values)), records[series[starts]]
    owners, places, stops = run_numbers(counts), ranges(0, counts), starts + counts
    size, seen, squares, extremes, _, levels, largest, tried = Course.of(record)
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

    since_then, seen_before = mean_from(len(values)), seen[owners] + places
    # A ramp is steep too, but it began earlier or goes on.
    in_all = since_then - mean_before(rows, places, WIDTHS[3, 0], levels[3, owners])

    def outline(which: int, sooner: int, average: str) -> Floats:
        """At each row: the change at once, from there to the end, and since the record."""
        width, learned = WIDTHS[which, 0], levels[which, owners]
        before, last = mean_before(rows, places, width, learned), left <= width
        final = pd.Series(values[last]).groupby(owners[last]).agg(average).to_numpy()[owners]
        later = (mean_from(sooner) - mean_before(rows, places, sooner, before)) / SHOWN_LATER
        at_once = np.where(places > 0, later, (mean_from(width) - before) / SHOWN)
        return np.stack([at_once, final - before, final - learned])

    of_seams = np.sqrt(squares / tried[-1].clip(1))
    deviation = np.where(tried[-1] > 0, of_seams, largest[0] / 2)
    is_rough, fine = (deviation > ROUGH)[owners], outline(0, SOONER, "median")
    coarse = outline(3, WIDTHS[3, 0], "mean") if is_rough.any() else fine
    widest, lately = np.maximum.reduceat(abs(values), starts), abs(levels[:4]).max(axis=0)
    shrunk = (counts >= WIDTHS[3, 0]) & (widest < SHRUNK) & (lately > SHRUNK)
    jumps[series[starts[shrunk]]] = (size * np.sinh([lately, widest])).T[shrunk]

    # A nightly fall may hide a rise, but not from the seam.
    just_before = mean_before(rows, places, FEWEST_VALUES, levels[0, owners])
    seams = _beyond_next_seasons(values - just_before, owners, times, season)
    seams[(seen_before < FEWEST_VALUES) | ((places < FEWEST_VALUES) & (times != places))] = np.nan
    usual = np.maximum(largest[-1], SEAM_DEVIATIONS * of_seams)
    bound = _bound(usual, tried[-1], max(season, FEWEST_VALUES), 1).clip(SMALLEST_SEAM)
    seam, at_end = seams[starts], mean_before(stops, counts, season, levels[0])
    is_lasting = (np.sign(seam) * (at_end - levels[3:]) > SHOWN * abs(seam)).any(axis=0)
    found = (abs(seam) > bound) & is_lasting
    jumps[series[starts[found]]] = (size * np.sinh([levels[0], levels[0] + seam])).T[found]
    largest[-1] = np.fmax(largest[-1], abs(seam))
    squares += np.add.reduceat(np.nan_to_num(seams) ** 2, starts)
    tried[-1] += np.add.reduceat(np.isfinite(seams), starts)

    # Half a wider stretch tells a rough series' level too, unless it is one side of a slow swing.
    wide, step = WIDTHS[3, 0], in_all[starts]
    bound = np.maximum(_bound(largest[3], tried[3], wide, wide), ONE_SIDE * largest[2])
    found = is_rough[starts] & (wide <= 2 * counts) & (times[stops - 1] < wide - 1)
    found &= abs(step) > bound.clip(SMALLEST) * np.sqrt(wide / counts)
    ends = mean_from(FEWEST_VALUES)[np.maximum(starts, [starts, stops - FEWEST_VALUES])]
    found &= (np.sign(step) * (ends - levels[3]) > SHOWN * abs(step)).all(axis=0)
    jumps[series[starts[found]]] = (size * np.sinh([levels[3], levels[3] + step])).T[found]

    for (back, on), level, most, tries in zip(WIDTHS, levels, largest, tried, strict=False):
        before = mean_before(rows, places, back, level[owners])
        measured = (left >= on) & (seen_before >= back)
        change = (mean_from(on) - before) * measured
        peaks = pd.Series(abs(change)).groupby(owners).idxmax().to_numpy()
        elsewhere = abs(change) * (abs(rows - peaks[owners]) >= back + on)
        bound = _bound(np.maximum(most, np.maximum.reduceat(elsewhere, starts)), tries, back, on)
        # The last level stands in for a part of its values, which a swing may have put elsewhere.
        slack = STAND_IN * deviation[owners] * ((places > 0) & (places < back))
        at = np.flatnonzero(abs(change) > bound.clip(SMALLEST)[owners] + slack)
        # Much can change over a long gap.
        since = np.where(places[at] < back, places[at] - back, times[(at - back).clip(0)])
        at = at[times[at + on - 1] - since < 2 * (back + on)]
        is_coarse = is_rough[at] & (back > FEWEST_VALUES)
        at_once, to_end, from_learned = np.where(is_coarse, coarse[:, at], fine[:, at])
        shown = np.stack([at_once * SHOWN, since_then[at] - before[at], to_end]) / change[at]
        is_jump = (abs(at_once) > abs(in_all[at])) & (shown > SHOWN).all(axis=0)
        # The end of a promotion leads back to the learned level.
        at = at[is_jump & (abs(from_learned) > SHOWN * abs(change[at]))]
        at = at[abs(change[at]).argsort()]
        around = np.stack([before[at], before[at] + change[at]])
        jumps[series[at]] = (size[owners[at]] * np.sinh(around)).T
        most[:] = np.maximum(most, abs(change[peaks]))
        tries += np.add.reduceat(measured, starts)
        level[:] = mean_before(stops, counts, back, level)
    # The levels lag behind a late jump, which must not be found in them again.
    jumped = abs(np.diff(np.arcsinh(jumps[series[starts]] / size[:, None]))[:, 0])
    largest[:-1] = np.fmax(largest[:-1], jumped)
    parts = run_starts(owners, places * (counts // WIDTHS[-1, 0])[owners] // counts[owners])
    medians = pd.Series(values).groupby(run_containing(parts, rows)).median().to_numpy()
    extremes[:, seen == 0] = [[np.inf], [-np.inf]]
    np.minimum.at(extremes[0], owners[parts], medians)
    np.maximum.at(extremes[1], owners[parts], medians)
    seen += counts
    records[series[starts]] = record


def _bound(largest: Floats, tried: Floats, back: int, on: int) -> Floats:
    margin = MARGIN + DOUBT * np.sqrt(back / (tried + back + on))
    return np.where(tried >= back, margin * largest, np.inf)


def _beyond_next_seasons(changes: Floats, owners: Ints, times: Ints, season: int) -> Floats:
    """Each change less the median of those whole seasons later, or NaN where one is missing."""
    keys = owners * (np.ptp(times) + NEXT_SEASONS * season + 1) + times
    wanted = keys + season * np.arange(1, NEXT_SEASONS + 1)[:, None]
    later = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    is_held = (keys[later] == wanted).all(axis=0) & (season > 1)
    return np.where(is_held, changes - np.median(changes[later], axis=0), np.nan)
