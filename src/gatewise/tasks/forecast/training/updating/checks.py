"""Rows that an update must not learn: those in another unit, and those that rewrite the past."""

from dataclasses import astuple, replace

import numpy as np
import pandas as pd

from gatewise.arrays import Flags, Floats, Ints, ranges, run_numbers
from gatewise.data import Grid
from gatewise.doctor.wording import number
from gatewise.errors import GatewiseError
from gatewise.notes import note, warn
from gatewise.tasks.forecast.calendar import DAY
from gatewise.tasks.forecast.columns import ForecastColumns
from gatewise.tasks.forecast.extent import observed_lengths, resized
from gatewise.tasks.forecast.pipeline import ForecastPipeline
from gatewise.tasks.forecast.source import series_names
from gatewise.tasks.forecast.training.learned import value_prints
from gatewise.tasks.forecast.training.updating.ends import (
    Overlap,
    SeriesEnds,
    Stretches,
    column_names,
)
from gatewise.tasks.forecast.training.updating.jumps import Course
from gatewise.tasks.forecast.training.updating.last_year import came_last_year
from gatewise.tasks.forecast.training.updating.update import Updatable
from gatewise.tasks.shared.preparation import undo_log
from gatewise.wording import counted, listed, quoted

# A series is steady when its usual deviation is below this share of its level.
STEADY = 0.5
# New values are out of line at these factors of every level that the series has had.
STEADY_FACTOR, UNSTEADY_FACTOR = 3.0, 100.0
# Among many series, a few do jump. A unit changes this share of them, or one by this factor.
SHARE_OF_SERIES, PLAIN_FACTOR = 0.05, 50.0
# The last of the new steps are also judged alone, and are at least this many.
FEWEST_STEPS = 6
STEPS_IN_A_LASTING_FALL = 24
# An input has another unit when this share of it is outside its range, and its median is this many
# deviations from the mean, and one from the range.
OUTSIDE, DEVIATIONS_AWAY = 0.9, 3.0
# A flag seems inverted when it has its rare value in over this share of the steps, and in so many
# times as many as it ever has in a row.
MOSTLY, LONGER = 2 / 3, 2
# A trend may speed up by this factor.
TREND_SLACK = 2
MOVED = "Much of that column differs, as it would if the times had shifted or had another zone."
ROUNDED = "So it would with more or fewer decimals than were learned, which could hide a revision."
FOLLOW_LEARNED = "With no dates, new rows must follow learned ones in the same file."
OVERRIDE = "If the rows are right, pass --accept-changes."


def check_ids(grid: Grid, pipeline: ForecastPipeline, ends: SeriesEnds) -> None:
    """Where running series stop and unknown ones appear, they may be the same, renamed."""
    numbers, lengths = pipeline.columns.numbers_of(grid), observed_lengths(grid)
    running, new = np.flatnonzero(ends.lags == 0), np.flatnonzero(numbers < 0)
    if len(new) == len(numbers) != len(running):
        return  # a file of new series alone
    stopped = np.setdiff1d(running, numbers[lengths > ends.steps_in(grid, pipeline)])
    # Among many series a few stop and begin, but then the old ones keep their earlier rows.
    has_past = pipeline.seen.steps_in(grid, numbers)[new] > 0
    is_swap = has_past.any() and not np.isin(stopped, numbers).all()
    if is_swap or min(len(stopped), len(new)) > SHARE_OF_SERIES * len(running):
        old = listed([", ".join(pipeline.columns.series[each]) for each in stopped], 5)
        raise GatewiseError(
            f"{grid.name} has no new rows for {old}, and has series that the model does not "
            f"know: {series_names(grid, new)}. If they were renamed, give them their old ids. "
            f"{OVERRIDE}"
        )


def in_learned_units(
    grid: Grid, pipeline: ForecastPipeline, ends: SeriesEnds, learned: Ints
) -> tuple[Grid, Ints]:
    """The file less any few series that are out of line, and where the new steps begin in that.

    `learned` is where they begin in `grid`.
    """
    numbers, kept = pipeline.columns.numbers_of(grid), np.ones(grid.n_series, bool)
    # A series that is reported late has new steps before those that others have learned.
    follows = np.minimum(learned, ends.steps_in(grid, pipeline))
    begins = follows.clip(0, observed_lengths(grid))
    new_steps = (observed_lengths(grid) - begins) * (numbers >= 0)
    courses = ends.courses[numbers]
    if begins.any() and not ends.courses.any():  # as in a model of release 0.1.0
        ends = ends.following(resized(grid, begins), pipeline, 0 * begins[begins > 0])[0]
    for name, jumps in ends.following(grid, pipeline, follows)[1].items():
        is_plain = np.zeros(grid.n_series, bool)
        if name in grid.targets:
            target = grid.targets.index(name)
            record = Course.of(courses[:, target])
            far, is_plain = _far_levels(grid, target, pipeline, record, new_steps)
            # A jump knows the level just before it, which may be far from the usual one.
            jumps = np.where(np.isfinite(jumps[:, 1:]), jumps, far)
            odd = np.flatnonzero(abs(jumps[:, 0]) > 0)
            jumps[odd[came_last_year(grid, name, odd, jumps[odd, 1] / jumps[odd, 0])]] = np.nan
        kept[_few_or_refused(grid, name, jumps, is_plain, new_steps)] = False
    if begins.max(initial=0) < pipeline.layout.lookback // 2:
        _check_flags(grid, pipeline, ends, begins, new_steps)
    is_followed = bool(ends.courses.any() and (follows >= 0).any())
    # A unit may also change part of the way through the new rows.
    for steps in np.minimum(new_steps, np.maximum(new_steps // 8, FEWEST_STEPS)), new_steps:
        _check_input_ranges(grid, pipeline.columns, begins, steps, is_followed)
    return grid if kept.all() else resized(grid, grid.lengths * kept), learned[kept]


def _few_or_refused(grid: Grid, name: str, jumps: Floats, is_plain: Flags, steps: Ints) -> Ints:
    """The series that jump between two levels. Many of them, or a plain case, are refused."""
    if not len(odd := np.flatnonzero(np.isfinite(jumps[:, 1]))):
        return odd
    if not is_plain.any() and len(odd) < SHARE_OF_SERIES * np.count_nonzero(steps):
        warn(
            f"Left out, as {quoted(name)} is far from its usual level: {series_names(grid, odd)}. "
            f"{OVERRIDE}"
        )
        return odd
    before, now = jumps[shown := odd[is_plain[odd].argmax()]]
    others = f" In all, {len(odd):,} series changed so." if len(odd) > 1 else ""
    cause = "unit" if now * before > 0 else "sign and unit, and that gaps are blank rather than 0"
    raise GatewiseError(
        f"{grid.name}: {column_of(grid, name, shown)} jumps from about {number(before)} to "
        f"{number(now)} in new rows.{others} Check its {cause}. {OVERRIDE}"
    )


def _far_levels(
    grid: Grid, target: int, pipeline: ForecastPipeline, record: Course, new_steps: Ints
) -> tuple[Floats, Flags]:
    """Each series' usual level, and its new one if that is far off by any route, or else NaN."""
    columns, season = pipeline.columns, max(pipeline.layout.visible_seasons, default=1)
    numbers, name, log = columns.numbers_of(grid), grid.targets[target], columns.preparation.log
    centre, deviation = columns.centre[numbers, target], columns.window_std[numbers, target]
    usual = undo_log(centre) if log else np.maximum(abs(centre), deviation)
    usual = np.where((numbers >= 0) & (usual > 0), usual, np.nan)
    variation = deviation if log else deviation / usual
    levels = np.column_stack([usual, abs(record.learned_levels)])
    levels[levels == 0] = np.nan
    new_steps = new_steps * np.isfinite(usual)
    # A steady series stays on one side of zero, so there a change of sign is a fall.
    side = np.where(centre < 0, -1, 1)
    steady = (variation < STEADY) & (side * record.extremes >= 0).all(axis=0)
    values = grid.columns[name] * side.repeat(grid.lengths)
    values = np.where(steady.repeat(grid.lengths), values, abs(values))
    stops, span = grid.offsets[:-1] + observed_lengths(grid), max(season, FEWEST_STEPS)

    def of_last(steps: Ints, statistic: str) -> Floats:
        last = pd.Series(values[ranges(stops - steps, steps)])
        found = last.where(last != 0).groupby(run_numbers(steps)).agg(statistic)
        return found.reindex(range(grid.n_series)).to_numpy(np.float64)

    # A few steps may all lie in a trough, and an unsteady series may stay near zero for longer.
    median, is_whole = of_last(new_steps, "median"), steady & (new_steps >= span)
    factor = np.where(steady, STEADY_FACTOR, UNSTEADY_FACTOR)
    floor = np.fmin.reduce(levels, axis=1) / np.where(is_whole, factor, UNSTEADY_FACTOR)
    is_lasting = steady | (of_last(new_steps, "count") >= STEPS_IN_A_LASTING_FALL)
    fell = is_lasting & (np.where(is_whole, median, of_last(new_steps, "max")) < floor)
    sizes = np.where(fell | (median > np.fmax.reduce(levels, axis=1) * factor), median, np.nan)
    sizes[is_whole & (of_last(span * is_whole, "count") == 0) & (record.runs[0] < span)] = 0
    if (grid.clock.seconds or 0) >= 28 * DAY:
        # A first month of 0 is a long closure by itself, which only a few of many series have.
        closed = steady & (new_steps > 0) & (values[stops - 1] == 0) & (record.runs[0] == 0)
        if closed.sum() >= SHARE_OF_SERIES * np.count_nonzero(new_steps):
            sizes[closed] = 0
    # Zeros are no unit, and a few of many series may have closed.
    distances = abs(np.log(np.where(sizes > 0, sizes / usual, 1)))
    return (side * np.stack([usual, sizes])).T, steady & (distances > np.log(PLAIN_FACTOR))


def column_of(grid: Grid, name: str, series: int) -> str:
    return " of ".join(filter(None, [quoted(name), grid.label(series)]))


def trend_allowance(grid: Grid, name: str, begins: Ints, rows: Ints) -> Floats:
    """How far the low and the high end of a column's range may have moved by these `rows`.

    That goes by how they moved over as many steps before each series' new ones, at `begins`.
    """
    values, since = pd.Series(grid.columns[name]), ranges(-begins, grid.lengths)
    learned, earlier = values[since < 0], values[since < -since[rows].max() - 1]
    moved = [learned.min() - earlier.min(), learned.max() - earlier.max()]
    return TREND_SLACK * np.nan_to_num(moved)


def learned_inputs(grid: Grid, columns: ForecastColumns) -> dict[str, list[float]]:
    """The mean, deviation, lowest and highest learned value of each number that `grid` has."""
    return {
        name: figures
        for part in (columns.known, columns.past)
        for name, *figures in zip(part.numeric, *astuple(part.scaler), strict=True)
        if name in grid.columns and name not in grid.targets
    }


def _check_input_ranges(
    grid: Grid, columns: ForecastColumns, begins: Ints, last: Ints, is_followed: bool
) -> None:
    """An input that `is_followed` from its learned values, with no jump, may go further."""
    rows = ranges(grid.offsets[:-1] + observed_lengths(grid) - last, last)
    for name, (mean, scale, low, high) in learned_inputs(grid, columns).items():
        values = pd.Series(grid.columns[name][rows]).dropna()
        median, outside = values.median(), 1 - values.between(low, high).mean()
        if low == high or not (outside >= OUTSIDE and abs(median - mean) > DEVIATIONS_AWAY * scale):
            continue
        fall, rise = trend_allowance(grid, name, begins, rows)
        earlier = pd.Series(grid.columns[name][ranges(grid.offsets[:-1], begins)]).median()
        slack = high - low if is_followed and not (earlier < low or earlier > high) else scale
        if not low + fall - slack <= median <= high + rise + slack:
            raise GatewiseError(
                f"{grid.name}: {quoted(name)} is about {number(median)} in new rows, and "
                f"the model learned it from {number(low)} to {number(high)}. Check its unit. "
                f"{OVERRIDE}"
            )


def _check_flags(
    grid: Grid, pipeline: ForecastPipeline, ends: SeriesEnds, begins: Ints, steps: Ints
) -> None:
    """For a file of new rows alone. With learned rows, the errors tell a closure from a mistake."""
    rows = ranges(grid.offsets[:-1] + begins, steps)
    for name, (mean, _, low, high) in learned_inputs(grid, pipeline.columns).items():
        values, share = grid.columns[name][rows], mean / (high or 1)
        if low != 0 or not np.isin(values[np.isfinite(values)], [0, high]).all():
            continue
        rare = int(share < 0.5)
        count, share = np.count_nonzero(values == rare * high), min(share, 1 - share)
        longest = Course.of(ends.courses[:, column_names(pipeline).index(name)]).runs[rare].max()
        fewest = max(MOSTLY * len(rows), LONGER * longest * np.count_nonzero(steps))
        if longest and share < 1 - MOSTLY and count > fewest:
            raise GatewiseError(
                f"{grid.name}: {quoted(name)} is {number(rare * high)} in {count / len(rows):.0%} "
                f"of the new rows. It was in {share:.0%} of the learned ones, and for at most "
                f"{counted(int(longest), 'step')} in a row. Check which value means on. {OVERRIDE}"
            )


def check_filled_gaps(overlap: Overlap, pipeline: ForecastPipeline, ends: SeriesEnds) -> None:
    """No forecast judges those values, so they are held against their series' other sizes."""
    grid, gaps = overlap.grid, ends.gaps_in(overlap.grid, pipeline)
    courses = ends.courses[pipeline.columns.numbers_of(grid)]
    for column in np.unique(gaps.column):
        name = column_names(pipeline)[column]
        if not isinstance(values := grid.columns[name], np.ndarray):
            continue
        own = (gaps.column == column) & overlap.placed[gaps.series]
        series, _, first, last = (each[own] for each in gaps)
        is_filled = np.zeros(len(values), bool)
        is_filled[ranges(grid.offsets[series] + first, last + 1 - first)] = True
        sizes, owners = pd.Series(abs(values)).where(values != 0), run_numbers(grid.lengths)
        filled = sizes.where(is_filled).groupby(owners).agg(["median", "count"])
        others = sizes.mask(is_filled).groupby(owners).agg(["min", "max", "count"])
        levels = abs(Course.of(courses[:, column]).learned_levels)
        low = np.fmin(others["min"], levels.min(axis=1))
        high = np.fmax(others["max"], levels.max(axis=1))
        is_sure = np.minimum(filled["count"], others["count"]) >= FEWEST_STEPS
        factor, median = np.where(is_sure, STEADY_FACTOR, PLAIN_FACTOR), filled["median"]
        # A few values may lie near zero by chance.
        is_low = (median * factor < low) & (filled["count"] >= FEWEST_STEPS)
        if (is_odd := (is_low | (median > factor * high)) & (high > 0)).any():
            shown = is_odd.argmax()
            raise GatewiseError(
                f"{grid.name}: {column_of(grid, name, shown)} is about {number(median[shown])} in "
                f"size where it fills gaps, and otherwise {number(low[shown])} to "
                f"{number(high[shown])}. Check its unit. {OVERRIDE}"
            )


def verified(overlap: Overlap, model: Updatable, begins: Ints) -> tuple[Grid, Ints]:
    """The file less the learned times that cannot be checked, and `begins` in that."""
    grid, names, unchecked = overlap.grid, column_names(model.pipeline), overlap.unchecked
    series, which, first, last = overlap.revised
    if len(series):
        steps = (last + 1 - first)[(series == series[0]) & (which == which[0])].sum()
        values, hint = grid.columns[names[which[0]]], "Check the file's times and values."
        if 2 * steps >= begins[series[0]] and isinstance(values, np.ndarray):
            # Values that are found at other times have not been rounded.
            found = model.seen.steps_in(value_prints(grid))
            is_moved = names[which[0]] in grid.targets and 2 * found.sum() > begins.clip(0).sum()
            hint = MOVED if is_moved else f"{MOVED} {ROUNDED}"
        if not (model.pipeline.source.time or grid.clock.dated):
            hint = f"{FOLLOW_LEARNED} {hint}"
        raise GatewiseError(
            f"{grid.name} overlaps times that the model has learned, with other values: "
            f"{_located(grid, names, overlap.revised, 'has changed')} {hint} {OVERRIDE}"
        )
    if overlap.unrecorded:
        note(
            "The model has no record of the rows that it learned, as release 0.1.0 kept none, so "
            "this file's earlier rows are taken as they are. Later files are compared with them."
        )
    if len(overlap.lacking.series):
        warn(
            f"{_located(grid, names, overlap.lacking, 'lacks a value that the model has learned')} "
            f"The other values there cannot be checked, so they are left out. {OVERRIDE}"
        )
    if not len(unchecked.series):
        return grid, begins
    starts, columns = grid.offsets[:-1], dict(grid.columns)
    for column, name in enumerate(names):
        series, _, first, last = (each[unchecked.column == column] for each in unchecked)
        columns[name] = columns[name].copy()
        columns[name][ranges(starts[series] + first, last + 1 - first)] = np.nan
    observed = np.any([np.isfinite(columns[name]) for name in grid.targets], axis=0)
    rows = np.append(np.flatnonzero(observed), len(observed))
    cuts = rows[np.searchsorted(rows, starts)] - starts
    cuts = np.minimum(cuts, grid.lengths) * np.isin(np.arange(grid.n_series), unchecked.series)
    if cuts.any():
        note(
            f"Left out up to {counted(cuts.max(), 'step')} at the start, which the model has "
            "learned and cannot check by themselves."
        )
    lengths = grid.lengths - cuts
    return resized(replace(grid, columns=columns), lengths, -cuts), (begins - cuts)[lengths > 0]


def _located(grid: Grid, names: tuple[str, ...], stretches: Stretches, verb: str) -> str:
    series, column, *steps = (each[0] for each in stretches)
    since, until = (grid.clock.show(grid.starts[series] + step) for step in steps)
    when = f"at {since}" if since == until else f"between {since} and {until}"
    count = len(np.unique(stretches.series))
    others = f" In all, that holds for {count:,} series." if count > 1 else ""
    return f"{column_of(grid, names[column], series)} {verb} {when}.{others}"
