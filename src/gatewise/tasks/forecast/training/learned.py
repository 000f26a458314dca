"""Which steps of a file a forecaster has learned."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from gatewise.arrays import Flags, Floats, Ints, offsets_of, ranges, run_containing, run_numbers
from gatewise.data import Grid
from gatewise.estimator.doubts import NOISY_COPIES
from gatewise.estimator.excerpts import Excerpts, steps_to_sign
from gatewise.estimator.fingerprints import Fingerprints
from gatewise.estimator.near_copies import FEWEST_EXAMPLES, near_pairs
from gatewise.estimator.report import Report
from gatewise.estimator.seen import SHARE_OF_EXCERPTS, SeenData
from gatewise.tasks.forecast.extent import observed_lengths
from gatewise.tasks.forecast.pipeline import ForecastPipeline

# A step's shape is how it compares with each of the few before it. This many shapes in a row
# seldom come twice, even in a seasonal series.
STEPS_COMPARED, SHAPES_IN_A_TILE = 5, 48
# Neighbouring sites share a tile now and then, but not this share of their steps.
SHARED_BY_CHANCE = 0.05
# In a series that repeats itself, this share of the stretches have a shape that comes again.
SHARE_REPEATED = 0.2
# After so many learned cycles, signatures no longer take a further one for a copy.
CYCLES = 3


def remembering(seen: SeenData, grid: Grid) -> SeenData:
    return seen.including(value_prints(grid), _shapes(grid))


def learned_steps(pipeline: ForecastPipeline, seen: SeenData, grid: Grid) -> Ints:
    """Where each series' new steps begin, which may be outside it.

    A series that the model knows goes by time, since its values may have been revised, unless
    it was moved to later dates. Any other goes by its values, since it may be a copy.
    """
    numbers, values, shapes = pipeline.columns.numbers_of(grid), value_prints(grid), _shapes(grid)
    by_time, by_values = pipeline.seen.steps_in(grid, numbers), seen.lengths_in(values)
    # Without a record of values, as in the first release's files, only time is left to go by.
    if not seen.complete:
        return np.where(numbers >= 0, by_time, np.maximum(by_values, by_time))
    # An id does not settle it: every file with no id column has the same one.
    is_other = (numbers < 0) | ((by_values == 0) & _plainly_unlearned(seen, shapes, by_time))
    steps = np.where(is_other, by_values, by_time)
    moved = _learned_after(seen, values, steps, fewest=1)
    # A copy in other units keeps only its shapes, of which one tile may match by chance.
    rescaled = _learned_after(seen, shapes, steps - STEPS_COMPARED, fewest=2 * SHAPES_IN_A_TILE)
    if not (moved | rescaled).any():
        return steps
    copied = np.where(moved, by_values, seen.lengths_in(shapes) + STEPS_COMPARED)
    repeats = _repeats_itself(shapes) | _repeats_itself(values)
    return np.where((moved | rescaled) & ~repeats, copied, steps)


def with_excerpts(seen: SeenData, grid: Grid, lengths: Ints) -> SeenData:
    """The record, now able to recognise noisy copies of so many steps of each series."""
    excerpts = Excerpts.of_steps(*_targets(grid), steps_to_sign(grid.offsets[:-1], lengths))
    if len(lengths) == 1:
        return seen.with_excerpts(excerpts)
    pairs = near_pairs(excerpts.points, excerpts.sketches.classes)
    ours, theirs = excerpts.owners[pairs]
    # What several series share is signed once, unless it is a pattern that comes again in one.
    again = np.setdiff1d(pairs[0, theirs < ours], pairs[0, theirs == ours])
    return seen.with_excerpts(excerpts, ~np.isin(np.arange(len(excerpts.owners)), again))


def with_any_doubt(
    report: Report, seen: SeenData, grid: Grid, unseen: Ints, starts: Ints, stops: Ints
) -> Report:
    """The report on the rows from `starts` to `stops`, in doubt if some may be copies.

    A series that repeats its own learned rows, which end at `unseen`, is periodic and no copy.
    """
    (columns, owners), firsts = _targets(grid), grid.offsets[:-1]
    asked = ranges(starts, stops - starts)
    copies = asked[seen.noisy_copies(columns, owners, asked)]
    if not len(copies):
        return report
    signed = steps_to_sign(firsts, (np.minimum(unseen, starts) - firsts).clip(min=0))
    old, new = (Excerpts.of_steps(columns, owners, rows) for rows in (signed, copies))
    periodic = all(
        _repeats(old.points[old.owners == series], new.points[new.owners == series])
        for series in np.unique(new.owners)
    )
    return report if periodic else report.with_doubt(NOISY_COPIES)


def _repeats(old: Floats, new: Floats) -> bool:
    """Whether many `new` excerpts are far nearer to an `old` one than unrelated old ones are."""
    if len(old) < FEWEST_EXAMPLES:
        return False
    tree = KDTree(old)
    distances, nearest = tree.query(new)
    unrelated = tree.query(old[nearest], CYCLES + 1)[0][:, -1]
    return bool(np.mean(distances < unrelated / 2) > SHARE_OF_EXCERPTS)


def _targets(grid: Grid) -> tuple[list[Floats], Ints]:
    return [grid.columns[name] for name in grid.targets], run_numbers(grid.lengths)


def _learned_after(seen: SeenData, prints: Fingerprints, begins: Ints, fewest: int) -> Flags:
    """Whether each series goes on from that step with a copy of what was learned."""
    series, past = run_numbers(prints.lengths), ranges(-begins.clip(min=0), prints.lengths)
    found = seen.steps_in(prints, in_doubt=False) & (past >= 0)
    counts, reach = np.bincount(series[found], minlength=len(prints)), np.zeros_like(begins)
    np.maximum.at(reach, series[found], past[found])
    return (counts >= fewest) & (2 * counts > reach)


def _repeats_itself(prints: Fingerprints) -> Flags:
    """The new steps of such a series, a plain wave for one, look just like the learned ones."""
    starts = prints.window_starts
    series = run_containing(prints.offsets, starts)
    times = pd.Series(series).groupby([series, prints.windows(starts)]).transform("size")
    return np.bincount(series, (times > 1) - SHARE_REPEATED, len(prints)) > 0


def _plainly_unlearned(seen: SeenData, shapes: Fingerprints, before: Ints) -> Flags:
    """Whether each series has enough shape before that step to be recognised by, and is not."""
    starts = shapes.tile_starts
    series = run_containing(shapes.offsets, starts)
    ends = starts - shapes.offsets[series] + STEPS_COMPARED + SHAPES_IN_A_TILE
    tiles = np.bincount(series[ends <= before[series]], minlength=len(shapes))
    known = np.bincount(run_numbers(shapes.lengths), seen.steps_in(shapes), len(shapes))
    # However a copy was cut, two tiles' length of it holds a whole one.
    return (tiles >= 2) & (known < SHARED_BY_CHANCE * SHAPES_IN_A_TILE * tiles)


def value_prints(grid: Grid) -> Fingerprints:
    lengths = observed_lengths(grid)
    rows = ranges(grid.offsets[:-1], lengths)
    targets = (grid.columns[name][rows] for name in grid.targets)
    return Fingerprints.of_columns(targets, offsets_of(lengths))


def _shapes(grid: Grid) -> Fingerprints:
    """The rises and falls of the first target, which outlast rounding and a change of unit."""
    lengths = (observed_lengths(grid) - STEPS_COMPARED).clip(min=0)
    rows = ranges(grid.offsets[:-1] + STEPS_COMPARED, lengths)
    values = grid.columns[grid.targets[0]]
    rises = (values[rows] > values[rows - lag] for lag in range(1, STEPS_COMPARED + 1))
    shapes = Fingerprints.of_columns(rises, offsets_of(lengths))
    return replace(shapes, width=SHAPES_IN_A_TILE)
