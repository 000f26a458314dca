"""Room in a trained model for series, categories and values that it has not met."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gatewise.arrays import Flags, Floats
from gatewise.data import Grid
from gatewise.notes import note
from gatewise.tasks.forecast.attributes import static_frame
from gatewise.tasks.forecast.columns import ForecastColumns
from gatewise.tasks.forecast.curves import Curves
from gatewise.tasks.forecast.direct import DirectPath
from gatewise.tasks.forecast.extent import Seen, observed_lengths, resized
from gatewise.tasks.forecast.layout import WindowLayout
from gatewise.tasks.forecast.pipeline import ForecastPipeline
from gatewise.tasks.forecast.settings import ForecastSettings
from gatewise.tasks.forecast.training.examples import WindowExamples
from gatewise.tasks.forecast.training.preparing import fit_direct_path, with_wider_ranges
from gatewise.tasks.shared.preparation import MAX_CATEGORIES, Preparation
from gatewise.wording import listed, quoted

# A series' level and deviation are kept for good, so they rest on this many values and a season.
FEWEST_VALUES = 8


def welcoming(
    pipeline: ForecastPipeline,
    grid: Grid,
    weights: Floats | None,
    settings: ForecastSettings,
    is_scored: bool,
) -> ForecastPipeline:
    """A pipeline that knows all of `grid`. What it knew before is forecast as before.

    `weights` are those of the rows of `pipeline.panel(grid)`. Only a file that `is_scored` in some
    step may extend the curves of the known columns.
    """
    grid = resized(grid, observed_lengths(grid))
    grown = _with_categories(_with_series(pipeline, grid, settings), grid, weights, settings)
    panel = grown.panel(grid)
    if grown.columns.known.numeric and is_scored:
        examples = WindowExamples(grown, panel, 0 * grid.lengths, grid.lengths, weights)
        grown = replace(grown, columns=with_wider_ranges(examples, settings))
    columns, learned = grown.columns.including(grid), len(pipeline.columns.series)
    return replace(grown, columns=columns.with_closures(panel, grown.layout, learned))


def has_enough_values(grid: Grid, layout: WindowLayout) -> Flags:
    """Whether each series, if it is new, can be taken in."""
    observed = np.isfinite(grid.columns[grid.targets[0]])
    values = np.add.reduceat(observed, grid.offsets[:-1], dtype=int)
    return values >= max((FEWEST_VALUES, *layout.visible_seasons))


def with_more_rows(
    weights: dict[str, NDArray[Any]], like: dict[str, NDArray[Any]]
) -> dict[str, NDArray[Any]]:
    """Embeddings that have grown get rows of zeros, which is how an unknown code is read."""
    grown = {name: np.zeros_like(each) for name, each in like.items()}
    for name, each in weights.items():
        grown[name][tuple(map(slice, each.shape))] = each
    return grown


def _with_series(
    pipeline: ForecastPipeline, grid: Grid, settings: ForecastSettings
) -> ForecastPipeline:
    columns, layout = pipeline.columns, pipeline.layout
    is_new = (columns.numbers_of(grid) < 0) & has_enough_values(grid, layout)
    if not is_new.any():
        return pipeline
    new = resized(grid, grid.lengths * is_new)
    targets_alone = replace(settings.data, known=(), past=(), static=(), events=(), holidays=None)
    own = ForecastColumns.fit(
        new, new.lengths, targets_alone, columns.preparation, layout.lookback, columns.counts
    )
    bounds, direct = columns.bounds, columns.direct
    if bounds and own.bounds:
        limits, piled = (bounds.limits, own.bounds.limits), (bounds.piled, own.bounds.piled)
        bounds = replace(bounds, limits=np.hstack(limits), piled=np.hstack(piled))
    if direct and len(direct.curves[0]) > 1:
        direct = DirectPath([curves + curves[:1] * new.n_series for curves in direct.curves])
    columns = replace(
        columns,
        series=columns.series + own.series,
        identities=columns.identities + new.n_series if columns.identities else 0,
        centre=np.vstack([columns.centre, own.centre]),
        window_std=np.vstack([columns.window_std, own.window_std]),
        signed=np.vstack([columns.signed, own.signed]),
        bounds=bounds,
        direct=direct,
    )
    seen, ends = pipeline.seen, Seen.of(new)
    seen = replace(seen, counts=seen.counts + ends.counts, endings=seen.endings + ends.endings)
    return replace(pipeline, columns=columns, seen=seen)


def _with_categories(
    pipeline: ForecastPipeline, grid: Grid, weights: Floats | None, settings: ForecastSettings
) -> ForecastPipeline:
    old, added = pipeline.columns, dict(pipeline.columns.added_categories)

    def extended(part: Preparation, given: Any) -> Preparation:
        categories = dict(part.categories)
        for name, labels in part.categories.items():
            found = set(map(str, pd.Series(given[name]).dropna().unique()))
            if new := sorted(found - set(labels))[: MAX_CATEGORIES - len(labels)]:
                note(f"New in {quoted(name)}: {listed(new, 5)}.")
                categories[name] = (*labels, *new)
                added[name] = len(new) + old.added_categories.get(name, 0)
        return replace(part, categories=categories)

    known, past = extended(old.known, grid.columns), extended(old.past, grid.columns)
    if attributes := old.attributes:
        before = attributes.preparation
        after = extended(before, static_frame(grid, before.columns))
        curves = [_with_codes(each, before, after) for each in attributes.curves]
        attributes = replace(attributes, preparation=after, curves=curves)
    columns = replace(old, known=known, past=past, attributes=attributes, added_categories=added)
    grown = replace(pipeline, columns=columns)
    if not old.direct or known.categories == old.known.categories:
        return grown
    # A few steps of training cannot learn an effect from nothing, but the direct path can.
    examples = WindowExamples(grown, grown.panel(grid), 0 * grid.lengths, grid.lengths, weights)
    fresh = fit_direct_path(examples, settings)
    codes = examples.panel.covariates[examples.steps][:, columns.is_known]
    direct = [
        [_with_codes(each, old.known, known, (fitted[0], codes)) for each in curves]
        for curves, fitted in zip(old.direct.curves, fresh.curves, strict=True)
    ]
    return replace(grown, columns=replace(columns, direct=DirectPath(direct)))


def _with_codes(
    curves: Curves, old: Preparation, new: Preparation, fit: tuple[Curves, Floats] | None = None
) -> Curves:
    """A new category has an unknown one's height, or else what a `fit` to some rows gives it."""
    knots, heights = list(curves.knots), list(curves.heights)
    sizes = zip(old.category_sizes, new.category_sizes, strict=True)
    for column, (before, after) in enumerate(sizes, len(old.numeric)):
        if before == after:
            continue
        codes = np.arange(after, dtype=np.float64)
        own = np.interp(np.where(codes < before, codes, 0), knots[column], heights[column])
        if fit and len(familiar := fit[1][fit[1][:, column] < before, column].astype(np.intp)):
            fitted = np.interp(codes, fit[0].knots[column], fit[0].heights[column])
            # A fit gives only differences between categories. The familiar ones set the level.
            own[before:] = fitted[before:] + (own - fitted)[familiar].mean()
        knots[column], heights[column] = codes, own
    return replace(curves, knots=knots, heights=heights)
