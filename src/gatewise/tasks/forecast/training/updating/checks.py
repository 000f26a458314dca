"""Rows that an update must not learn: those in another unit, and those that rewrite the past."""

import numpy as np
import pandas as pd

from gatewise.arrays import Floats, Ints, ranges, run_numbers
from gatewise.data import Grid
from gatewise.doctor.wording import number
from gatewise.errors import GatewiseError
from gatewise.notes import warn
from gatewise.tasks.forecast.columns import ForecastColumns
from gatewise.tasks.forecast.extent import observed_lengths
from gatewise.tasks.forecast.pipeline import ForecastPipeline
from gatewise.tasks.forecast.source import series_names
from gatewise.tasks.forecast.training.updating.ends import EDGES, SeriesEnds, block_means
from gatewise.tasks.shared.preparation import undo_log
from gatewise.wording import quoted

# A series is steady when its usual deviation is below this share of its level.
STEADY = 0.5
# New values are out of line at these factors of every level that the series has had.
STEADY_FACTOR, UNSTEADY_FACTOR = 3.0, 100.0
# Among many series, a few do jump. A unit changes this share of them, or one by this factor.
SHARE_OF_SERIES, PLAIN_FACTOR = 0.2, 50.0
# A part of the new steps is judged alone if it has this many, and a fall if it lasts as long.
FEWEST_STEPS = 6
# An input has another unit when this share of it is outside its range, and its median is this many
# deviations from the mean, and one from the range.
OUTSIDE, DEVIATIONS_AWAY = 0.9, 3.0
# Rounding moves a block's mean by less than this share of the series' largest.
ROUNDING = 0.005
OVERRIDE = "If the rows are right, pass --accept-changes."


def check_rows(grid: Grid, pipeline: ForecastPipeline, ends: SeriesEnds, learned: Ints) -> None:
    """`learned` is where each series' new steps begin."""
    numbers = pipeline.columns.numbers_of(grid)
    begins = learned.clip(0, observed_lengths(grid))
    for target in range(len(grid.targets)):
        _check_target_unit(grid, target, pipeline.columns, ends.means[numbers, :, target], begins)
    _check_input_units(grid, pipeline.columns, begins)
    stops = ends.steps_in(grid, pipeline)
    # With no time column, a file of new rows counts from 0 again, and overlaps nothing.
    placed = (numbers >= 0) & (bool(pipeline.source.time) or grid.clock.dated or learned == stops)
    _check_overlap(grid, ends, numbers, np.where(placed, stops, 0))


def _check_target_unit(
    grid: Grid, target: int, columns: ForecastColumns, means: Floats, begins: Ints
) -> None:
    numbers, name, log = columns.numbers_of(grid), grid.targets[target], columns.preparation.log
    centre, deviation = columns.centre[numbers, target], columns.window_std[numbers, target]
    steady = deviation < STEADY * (1 if log else abs(centre))
    usual = undo_log(centre) if log else np.maximum(abs(centre), deviation)
    levels = np.column_stack([usual, np.where(abs(means) > 0, abs(means), np.nan)])
    levels[(numbers < 0) | (usual <= 0)] = np.nan
    lowest, highest = np.fmin.reduce(levels, axis=1), np.fmax.reduce(levels, axis=1)

    lengths = observed_lengths(grid)
    ratios, count = np.ones(grid.n_series), lengths - begins
    # A unit may also change part of the way through the new rows.
    for steps in (np.minimum(count, np.maximum(count // 8, FEWEST_STEPS)), count):
        sizes = pd.Series(
            abs(grid.columns[name][ranges(grid.offsets[:-1] + lengths - steps, steps)])
        )
        by_series = sizes.where(sizes > 0).groupby(run_numbers(steps))
        found = by_series.agg(["median", "max", "count"]).reindex(range(grid.n_series))
        median, top, present = found.to_numpy(np.float64).T
        factor = np.where(steady, STEADY_FACTOR, UNSTEADY_FACTOR)
        # An unsteady series may lie near zero for a while, as sunshine does.
        fell = (top * factor < lowest) & (
            steady | ((steps == count) & (present >= 4 * FEWEST_STEPS))
        )
        ratios = np.where(fell | (median > factor * highest), median / usual.clip(1e-300), ratios)

    if not len(odd := np.flatnonzero(ratios != 1)):
        return
    odd = odd[np.argsort(-abs(np.log(ratios[odd])))]
    ratio, whose = ratios[odd[0]], grid.label(odd[0])
    plain = steady[odd] & (abs(np.log(ratios[odd])) > np.log(PLAIN_FACTOR))
    if not plain.any() and len(odd) < SHARE_OF_SERIES * np.count_nonzero(
        (count > 0) & (numbers >= 0)
    ):
        warn(f"{quoted(name)} is far from its usual level in: {series_names(grid, odd)}.")
        return
    others = f", and {len(odd) - 1:,} more series changed so" if len(odd) > 1 else ""
    raise GatewiseError(
        f"{grid.name}: {quoted(name)}{f' of {whose}' if whose else ''} is about "
        f"{number(ratio * usual[odd[0]])} in new rows, {number(ratio)} times the "
        f"{number(usual[odd[0]])} that the model learned{others}. Check its unit. {OVERRIDE}"
    )


def _check_input_units(grid: Grid, columns: ForecastColumns, begins: Ints) -> None:
    rows = ranges(grid.offsets[:-1] + begins, (observed_lengths(grid) - begins))
    rows = rows[np.repeat(columns.numbers_of(grid) >= 0, grid.lengths)[rows]]
    for part in (columns.known, columns.past):
        scaler = part.scaler
        for name, mean, scale, low, high in zip(
            part.numeric, scaler.mean, scaler.scale, scaler.low, scaler.high, strict=True
        ):
            if name not in grid.columns or name in grid.targets or low == high:
                continue
            values = pd.Series(grid.columns[name][rows]).dropna()
            median, outside = values.median(), 1 - values.between(low, high).mean()
            far = abs(median - mean) > DEVIATIONS_AWAY * scale
            if far and outside >= OUTSIDE and not low - scale <= median <= high + scale:
                raise GatewiseError(
                    f"{grid.name}: {quoted(name)} is about {number(median)} in the new rows, and "
                    f"the model learned it from {number(low)} to {number(high)}. Check its unit. "
                    f"{OVERRIDE}"
                )


def _check_overlap(grid: Grid, ends: SeriesEnds, numbers: Ints, stops: Ints) -> None:
    """A block is compared only if the file has as many values in it as were learned."""
    means, counts = block_means(grid, stops)
    before = ends.means[numbers]
    slack = ROUNDING * np.fmax.reduce(abs(before), axis=1, keepdims=True)
    differs = (counts == ends.counts[numbers]) & (abs(means - before) > slack)
    if not differs.any():
        return
    series, block, target = place = tuple(np.argwhere(differs)[0])
    first, last = max(stops[series] - EDGES[block + 1], 1), stops[series] - EDGES[block] - 1
    since, until = (grid.clock.show(grid.starts[series] + step) for step in (first, last))
    whose, count = grid.label(series), differs.any(axis=(1, 2)).sum()
    others = f" In all, {count:,} series differ." if count > 1 else ""
    raise GatewiseError(
        f"{grid.name} overlaps times that the model has learned, with other values. From {since} "
        f"to {until}, {quoted(grid.targets[target])}{f' of {whose}' if whose else ''} averages "
        f"{means[place]:.4g}, and was {before[place]:.4g}.{others} "
        f"Check the file's times and values. {OVERRIDE}"
    )
