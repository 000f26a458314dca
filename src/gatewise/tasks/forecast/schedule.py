"""Where a backtest makes its forecasts."""

import re
from dataclasses import dataclass

import numpy as np

from gatewise.arrays import Ints, ranges
from gatewise.data import Grid
from gatewise.errors import GatewiseError
from gatewise.notes import note
from gatewise.tasks.forecast.calendar import DAY
from gatewise.tasks.forecast.extent import before_last, observed_lengths
from gatewise.tasks.forecast.layout import WindowLayout
from gatewise.tasks.forecast.panel import Panel
from gatewise.tasks.forecast.settings import BacktestSettings


@dataclass(frozen=True)
class Period:
    """For each series, the panel rows that are scored, and the first that the model never saw."""

    starts: Ints
    stops: Ints
    unseen: Ints


def choose_period(
    grid: Grid, seen: Ints, layout: WindowLayout, settings: BacktestSettings
) -> Period:
    """The last steps asked for, or else all that are unseen. `seen` counts from each start."""
    lengths, offsets = observed_lengths(grid), grid.offsets[:-1]
    if settings.last:
        begins = before_last(grid, settings.last)
    elif settings.include_seen or (seen <= 0).all():
        history = min(layout.lookback, int(lengths.max()) // 2) + layout.gap
        note(f"The first {history:,} steps serve only as history.")
        begins = np.full_like(lengths, history)
        if grid.clock.dated:
            begins += grid.starts.min() - grid.starts
    else:
        begins = seen
    overlaps = begins.clip(0) < np.minimum(seen, lengths)
    if not settings.include_seen and (overlaps.any() or (seen >= lengths).all()):
        spare, whose = lengths - seen, grid.name
        if grid.clock.dated and overlaps.any():
            # One cutoff serves all series, so it must follow the latest step that any has seen.
            ends = grid.starts + np.minimum(seen, lengths)
            spare = np.where(overlaps, (grid.starts + lengths).max() - ends, spare.max())
        count = max(0, int(spare.min() if overlaps.any() else spare.max()))
        fix = "Give later data, or train with --holdout N"
        if count:
            fix = f"Pass --last {count} or less"
        elif (seen < lengths).any():
            whose, fix = f"{grid.name}, {grid.label(int(spare.argmin()))}", "Leave --last out"
        elif not grid.clock.dated:
            fix += ". With no dates, new rows must follow the training rows in the same file"
        raise GatewiseError(
            f"{whose}: {f'only the last {count:,}' if count else 'none'} of its steps come "
            f"after those that the model was trained and validated on. {fix}. To look at the fit "
            "on seen steps, which flatters the model, pass --include-seen."
        )
    return Period(offsets + begins, offsets + lengths, offsets + seen)


def choose_origins(
    panel: Panel, period: Period, layout: WindowLayout, settings: BacktestSettings
) -> Ints:
    """The rows to forecast from. Each has some history, and something to be scored on."""
    offsets, first = panel.grid.offsets[:-1], period.starts - 1 - layout.gap
    earliest = np.maximum(first, offsets)
    rows = ranges(earliest, period.stops - 1 - layout.gap - earliest)
    series = panel.series_of(rows)
    if settings.origin_at:
        chosen = _at_local_time(panel, rows, settings.origin_at, settings.stride)
    else:
        stride = settings.stride or layout.horizon
        # A window that runs past the data is kept only if no earlier one reaches the end.
        reached = rows - stride + layout.reach + 1 >= period.stops[series]
        redundant = reached & (rows - stride >= earliest[series])
        chosen = ((rows - first[series]) % stride == 0) & ~redundant
    chosen &= panel.latest_observed[rows].max(axis=1) >= offsets[series]
    if not chosen.any():
        raise GatewiseError(
            f"{panel.grid.name}: no forecast fits in the steps to be scored. Each needs history "
            "before it. Give more rows, or change --last or --origin-at."
        )
    return rows[chosen]


def _at_local_time(panel: Panel, rows: Ints, wanted: str, stride: int | None) -> Ints:
    clock = panel.grid.clock
    parts = re.fullmatch(r"([01]?\d|2[0-3])(?::([0-5]\d))?(?::00)?", wanted.strip())
    if not parts:
        raise GatewiseError(f'--origin-at takes a time of day such as 10:00, not "{wanted}".')
    local = clock.local(panel.steps_of(rows))
    if local is None or clock.seconds is None or clock.seconds >= DAY:
        raise GatewiseError("--origin-at needs data with several steps in a day.")
    days = local.to_numpy().astype("M8[D]").astype(np.int64)
    times = local.to_numpy() - local.normalize().to_numpy()
    matches = np.flatnonzero(times == np.timedelta64(60 * int(parts[1]) + int(parts[2] or 0), "m"))
    if len(rows) * clock.seconds >= DAY and not len(matches):
        raise GatewiseError(f"--origin-at {wanted}: no {clock.freq} step begins at that time.")
    if stride and stride * clock.seconds % DAY:
        raise GatewiseError("with --origin-at, --stride must be a whole number of days, in steps.")
    # On the night that the clocks go back, one time of day comes twice.
    keys = np.stack([panel.series_of(rows), days])[:, matches]
    chosen = np.zeros(len(rows), bool)
    chosen[matches[np.unique(keys, axis=1, return_index=True)[1]]] = True
    if stride and len(matches):
        chosen &= (days - days[matches].min()) % int(stride * clock.seconds // DAY) == 0
    return chosen
