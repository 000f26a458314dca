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
SHARE_OF_SERIES, PLAIN_FACTOR = 0.05, 50.0
# The last of the new steps are also judged alone, and are at least this many.
FEWEST_STEPS = 6
STEPS_IN_A_LASTING_FALL, TROUGH_DEVIATIONS = 24, 1.5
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
    usual = undo_log(centre) if log else np.maximum(abs(centre), deviation)
    usual = np.where((numbers >= 0) & (usual > 0), usual, np.nan)
    variation = deviation if log else deviation / usual
    levels = np.column_stack([usual, np.where(means != 0, abs(means), np.nan)])
    new_steps = (observed_lengths(grid) - begins) * np.isfinite(usual)
    sizes = _sizes_out_of_line(grid, name, new_steps, levels, variation)
    if not len(odd := np.flatnonzero(np.isfinite(sizes))):
        return
    distances = abs(np.log(sizes / usual))[odd]
    is_plain = (variation[odd] < STEADY) & (distances > np.log(PLAIN_FACTOR))
    if not is_plain.any() and len(odd) < SHARE_OF_SERIES * np.count_nonzero(new_steps):
        warn(f"{quoted(name)} is far from its usual level in: {series_names(grid, odd)}.")
        return
    worst = odd[distances.argmax()]
    others = f" In all, {len(odd):,} series changed so." if len(odd) > 1 else ""
    raise GatewiseError(
        f"{grid.name}: {_column_of(grid, target, worst)} is about {number(sizes[worst])} in new "
        f"rows, {number(sizes[worst] / usual[worst])} times the {number(usual[worst])} that the "
        f"model learned.{others} Check its unit. {OVERRIDE}"
    )


def _sizes_out_of_line(
    grid: Grid, name: str, new_steps: Ints, levels: Floats, variation: Floats
) -> Floats:
    """Each series' median size in its new steps, or NaN if that is near any of its `levels`."""
    steady, stops = variation < STEADY, grid.offsets[:-1] + observed_lengths(grid)
    factor = np.where(steady, STEADY_FACTOR, UNSTEADY_FACTOR)
    # A few new steps may all lie in a trough, such as a night.
    trough = np.where(steady, 1 - TROUGH_DEVIATIONS * variation, 1)
    floor = np.fmin.reduce(levels, axis=1) * trough / factor
    ceiling = np.fmax.reduce(levels, axis=1) * factor
    result = np.full(grid.n_series, np.nan)
    # A unit may also change part of the way through the new rows.
    for steps in (np.minimum(new_steps, np.maximum(new_steps // 8, FEWEST_STEPS)), new_steps):
        sizes = pd.Series(abs(grid.columns[name][ranges(stops - steps, steps)]))
        found = sizes.where(sizes > 0).groupby(run_numbers(steps)).agg(["median", "max", "count"])
        median, top, count = found.reindex(range(grid.n_series)).to_numpy(np.float64).T
        # An unsteady series may lie near zero for a while, as sunshine does.
        lasting = (steps == new_steps) & (count >= STEPS_IN_A_LASTING_FALL)
        fell = (top < floor) & (steady | lasting)
        result = np.where(fell | (median > ceiling), median, result)
    return result


def _column_of(grid: Grid, target: int, series: int) -> str:
    return " of ".join(filter(None, [quoted(grid.targets[target]), grid.label(series)]))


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
    count = differs.any(axis=(1, 2)).sum()
    others = f" In all, {count:,} series differ." if count > 1 else ""
    raise GatewiseError(
        f"{grid.name} overlaps times that the model has learned, with other values. From {since} "
        f"to {until}, {_column_of(grid, target, series)} averages "
        f"{means[place]:.4g}, and was {before[place]:.4g}.{others} "
        f"Check the file's times and values. {OVERRIDE}"
    )
