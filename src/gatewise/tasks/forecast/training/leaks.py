"""Input columns that hold the target's future, and how much the forecast owes to them.

The data makes a column a suspect. A trial then delays it until it holds no future. The delay is in
whole seasons, so that what the column fairly tells of the season stays in place.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from gatewise.arrays import Floats, Ints, commonest, run_numbers
from gatewise.doctor.case import COMPUTED, SuspectColumn
from gatewise.doctor.matches import CLOSE, FEWEST_PAIRS, ROUNDING, SHARE_OF_HONEST
from gatewise.interface.pipeline import Network
from gatewise.tasks.forecast.panel import Origins, Panel
from gatewise.tasks.forecast.training.examples import WindowExamples

MOST_ROWS, MOST_TARGETS, MOST_TRIED, WINDOWS_TRIED = 2500, 8, 4, 128
# How many steps each way a column is compared with the target. A formula gets the widest span
# that leaves enough rows with no gap in it.
SPANS, ROWS_FOR_EACH_TERM = (200, 30, 4), 5
LEAST_CORRELATION = 0.95
# A shorter series may not show its season, and then any driver of that beats the target's past.
SHORTEST_SERIES = 48
# A target's past tells a driver from a noisy copy only if it has this correlation with the target.
REGULAR = 0.9
# A formula that reads the future leaves at most this share of what one that does not would leave.
SHARE_OF_HONEST_FORMULA = 0.01

# For each column, the target's latest step that it may fairly hold, counted from its own.
FairLeads = Mapping[str, int]


def suspect_columns(examples: WindowExamples, network: Network) -> list[SuspectColumn]:
    """The closest first, each with the result of its trial."""
    pipeline, grid = examples.pipeline, examples.panel.grid
    # A known column is read at the end of the horizon, so even a lagged copy can leak.
    fair = dict.fromkeys(pipeline.columns.given_known, -pipeline.layout.reach)
    fair |= dict.fromkeys(pipeline.columns.past.columns, 0)
    rows = examples.steps[-MOST_ROWS:]
    series = run_numbers(examples.stops)[-MOST_ROWS:]
    names = [name for name in fair if isinstance(grid.columns[name], np.ndarray)]
    columns = pd.DataFrame({name: grid.columns[name][rows] for name in names}, dtype=float)
    columns = columns[[name for name in names if _varies(columns[name])]]
    if columns.empty:
        return []
    found = [
        (suspect, target)
        for target, values in enumerate(examples.panel.actual[rows, :MOST_TARGETS].T)
        for find in (_copies, _formulas)
        for suspect in find(columns, pd.Series(values), series, fair)
    ]
    closest: dict[str, tuple[SuspectColumn, int]] = {}
    for suspect, target in sorted(found, key=lambda pair: -pair[0].closeness):
        closest.setdefault(suspect.name, (suspect, target))
    return [
        _tried(suspect, target, suspect.lead - fair[suspect.name], examples, network)
        for suspect, target in list(closest.values())[:MOST_TRIED]
    ]


def _varies(column: pd.Series) -> bool:
    """A rare flag can meet a spike in the target by chance."""
    values = column.dropna().to_numpy()
    return len(values) >= FEWEST_PAIRS and (1 - commonest(values)[1]) * len(values) >= FEWEST_PAIRS


def _copies(
    columns: pd.DataFrame, target: pd.Series, series: Ints, fair: FairLeads
) -> Iterator[SuspectColumn]:
    """Columns that follow the target far more closely than its own past does.

    Ranks show a copy on any scale, such as its logarithm. A noisy copy is less like the target's
    past than the target is. A driver is more like it, as the noise is then the target's own.
    """
    span, by_series = SPANS[0], pd.concat([columns, target], axis=1).groupby(series)
    scaled = (by_series.obj - by_series.transform("mean")) / by_series.transform("std")
    is_short = np.median(np.bincount(series)[series]) < SHORTEST_SERIES
    least = COMPUTED if is_short else LEAST_CORRELATION
    # A few steps often fall in the same order as their driver's.
    ranks = (by_series.obj if is_short else by_series).rank(pct=True)
    for values in (scaled.to_numpy(), ranks.to_numpy()):
        *others, own = abs(_correlations(values, _around(values[:, -1], series, span)))
        left_by_own_past = 1 - own[:span].max()
        for name, fits in zip(columns, others, strict=True):
            closeness, lead = float(fits.max()), int(fits.argmax()) - span
            is_close = max(1 - closeness, ROUNDING) <= SHARE_OF_HONEST * left_by_own_past
            can_tell = not lead and closeness < CLOSE and own[:span].max() > REGULAR
            drives = can_tell and (fits - own)[:span] @ own[:span] > 0
            if lead > fair[name] and closeness > least and is_close and not drives:
                yield SuspectColumn(name, closeness, lead)


def _formulas(
    columns: pd.DataFrame, target: pd.Series, series: Ints, fair: FairLeads
) -> Iterator[SuspectColumn]:
    """Columns that are a weighted sum of the target's values, such as a change or a moving mean."""
    for span in SPANS:
        terms = _around(target.to_numpy(), series, span)
        whole = np.isfinite(terms).all(axis=1) & columns.notna().all(axis=1).to_numpy()
        if whole.sum() >= ROWS_FOR_EACH_TERM * terms.shape[1]:
            break
    else:
        return
    terms, values = (x[whole] - x[whole].mean(axis=0) for x in (terms, columns.to_numpy()))
    gram = terms.T @ terms
    gram += np.eye(len(gram)) * (1e-12 * gram[0, 0] or 1)

    def fitted(values: Floats, count: int) -> tuple[Floats, Floats]:
        """The weights of the first `count` terms, and the share of the variance that they leave."""
        weights = np.linalg.solve(gram[:count, :count], terms[:, :count].T @ values)
        left = (values - terms[:, :count] @ weights).var(axis=0)
        return weights, left / np.where(values.any(axis=0), values.var(axis=0), np.nan)

    weights, left = fitted(values, len(gram))
    for place in np.flatnonzero(left < 1 - COMPUTED**2):
        name, sizes = columns.columns[place], abs(weights[:, place])
        honest = fitted(values[:, place], max(0, span + fair[name] + 1))[1]
        lead = int(np.flatnonzero(sizes > sizes.max() / 10)[-1]) - span
        if lead > fair[name] and max(left[place], ROUNDING) < SHARE_OF_HONEST_FORMULA * honest:
            yield SuspectColumn(name, COMPUTED, lead, is_formula=True)


def _around(values: Floats, series: Ints, span: int) -> Floats:
    """(rows, 2 * span + 1): the values before and after each row; NaN outside its series."""
    owners = sliding_window_view(np.pad(series, span, constant_values=-1), 2 * span + 1)
    windows = sliding_window_view(np.pad(values, span), 2 * span + 1)
    return np.where(owners == series[:, None], windows, np.nan)


def _correlations(a: Floats, b: Floats) -> Floats:
    """Of each column of `a` with each of `b`, on the rows that both have. 0 where those are few."""
    has_a, has_b = (np.isfinite(x).astype(float) for x in (a, b))
    a, b = np.where(has_a, a, 0).T, np.where(has_b, b, 0)
    count, sum_a, sum_b = has_a.T @ has_b, a @ has_b, has_a.T @ b
    spreads = (count * (a**2 @ has_b) - sum_a**2) * (count * (has_a.T @ b**2) - sum_b**2)
    enough = count >= np.maximum(FEWEST_PAIRS, count.max(axis=1, keepdims=True) / 2)
    return (count * (a @ b) - sum_a * sum_b) / np.where(
        enough & (spreads > 1e-6), spreads, np.inf
    ) ** 0.5


def _tried(
    suspect: SuspectColumn, target: int, excess: int, examples: WindowExamples, network: Network
) -> SuspectColumn:
    """`excess` is how many steps too late the values are that the column holds."""
    pipeline, grid = examples.pipeline, examples.panel.grid
    season = min(pipeline.layout.seasons, default=1)
    delay = season * math.ceil(excess / season)
    starts = np.repeat(grid.offsets[:-1], grid.lengths)
    delayed = grid.columns[suspect.name][np.maximum(np.arange(len(starts)) - delay, starts)]
    changed = pipeline.columns.panel(replace(grid, columns=grid.columns | {suspect.name: delayed}))
    rows = examples.spread_out(WINDOWS_TRIED).rows
    origins = Origins(rows, np.full_like(rows, target))
    truth = examples.truth(examples.panel.level, origins, pipeline.layout.gap)
    unit = examples.units(origins)

    def errors(panel: Panel) -> Floats:
        missed = abs(pipeline.levels(panel, origins, network)[..., 0] - truth)
        return np.nansum(missed / np.where(unit > 0, unit, np.nan), axis=0) + ROUNDING

    rise = float((errors(changed) / errors(examples.panel)).max())
    return replace(suspect, delay=delay, rise=rise)
