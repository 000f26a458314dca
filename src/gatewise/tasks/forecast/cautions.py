"""What a user should know about the data behind a forecast."""

from collections.abc import Iterator

import numpy as np

from gatewise.arrays import Flags, Floats, Ints, ranges, run_containing
from gatewise.data import Grid
from gatewise.notes import note, warn
from gatewise.tasks.forecast.columns import ForecastColumns
from gatewise.tasks.forecast.layout import WindowLayout
from gatewise.tasks.forecast.next_steps import MERELY_LATE
from gatewise.tasks.forecast.outside import NEAR
from gatewise.tasks.forecast.panel import Origins, Panel
from gatewise.tasks.forecast.source import series_names
from gatewise.tasks.shared.preparation import FAR_OUTSIDE, Preparation
from gatewise.wording import counted

WINDOWS_AT_ONCE, MOST_READINGS_NAMED = 4096, 5
UNIT_LEAP = 5


def warn_about_windows(
    panel: Panel, origins: Ints, columns: ForecastColumns, layout: WindowLayout
) -> None:
    """Name new and short series, gaps and odd inputs in the windows at `origins`, which ascend."""
    grid, attributes = columns.with_learned_ids(panel.grid), columns.attributes
    series, first, count = np.unique(
        panel.series_of(origins), return_index=True, return_counts=True
    )
    earliest, latest = origins[first], origins[first + count - 1]
    blank = panel.latest_observed[latest].max(axis=1) < grid.offsets[series]
    if blank.any():
        warn(f"No history, so forecast from attributes alone: {series_names(grid, series[blank])}.")
    if len(new := series[(panel.codes[series] == 0) & ~blank]):
        basis = "history and attributes" if columns.attributes else "history alone"
        warn(f"Not seen in training, so forecast from {basis}: {series_names(grid, new)}.")
    starts = np.maximum(earliest + 1 - layout.lookback, grid.offsets[series])
    note_short(panel, series[~blank], (earliest + 1 - starts)[~blank], layout)
    behind, ahead = (ranges(starts, latest + 1 + more - starts) for more in (0, layout.reach))
    note_filled(panel, behind, columns)
    warn_about_negative_counts(panel.actual[behind], columns)
    for line in (
        *_leaps_in_size(panel, behind, columns),
        *_odd_inputs(columns.known, grid, ahead, NEAR),
        *_odd_inputs(columns.past, grid, behind, FAR_OUTSIDE),
        *(attributes.warnings(grid) if attributes else ()),
    ):
        warn(line)


def _odd_inputs(learned: Preparation, grid: Grid, rows: Ints, margin: float) -> Iterator[str]:
    """Numbers that lie `margin` widths outside their range at `rows`, and new categories."""
    scaler = learned.scaler
    for channel, name in enumerate(learned.numeric):
        low, high = scaler.low[channel], scaler.high[channel]
        # The holidays are not in the grid, and hold nothing odd.
        if (values := grid.columns.get(name)) is None:
            continue
        if not (((read := values[rows]) < low) | (read > high)).any():
            continue
        widths = np.fmax(np.maximum(low - values, values - high), 0) / (high - low or 1)
        if widths[worst := rows[widths[rows].argmax()]] > margin:
            first = grid.offsets[run_containing(grid.offsets, worst)]
            record = np.maximum.accumulate(np.append(0, widths[first : worst + 1]))
            leaps = np.diff(record) > np.maximum(record[:-1], FAR_OUTSIDE)
            leapt = bool(leaps.any() and widths[worst] > FAR_OUTSIDE)
            yield scaler.warning(channel, name, values[worst], is_far=leapt)
    yield from learned.new_categories([grid.columns[name][rows] for name in learned.categories])


def warn_about_negative_counts(actual: Floats, columns: ForecastColumns) -> None:
    """This floor is in the network, so no value can lift it."""
    if not columns.counts:
        return
    for name, values in zip(columns.targets, actual.T, strict=True):
        if (values < 0).any():
            warn(
                f'"{name}" holds {np.nanmin(values):g}, but a model of counts forecasts nothing '
                "below 0. If such values are real and will recur, train again with --loss mse."
            )


def _leaps_in_size(panel: Panel, rows: Ints, columns: ForecastColumns) -> list[str]:
    """A series may grow far past its training range. Only a leap hints at another unit."""
    usual, values = columns.target_range, panel.actual[rows]
    if not usual.warnings(values, columns.targets):
        return []
    sizes = abs(panel.actual)
    largest = np.fmax.accumulate(np.vstack([np.maximum(-usual.low, usual.high), sizes[:-1]]))
    smallest = np.fmin.accumulate(np.vstack([usual.low, sizes[:-1]]))
    leapt = ((sizes > UNIT_LEAP * largest) | (UNIT_LEAP * sizes < smallest)).any(axis=0)
    return usual.warnings(np.where(leapt, values, usual.low), columns.targets)


def have_history(panel: Panel, origins: Origins, layout: WindowLayout) -> Flags:
    """False, with a warning, for a target that has not begun or has stopped, unlike the others."""
    grid, series = panel.grid, panel.series_of(origins.rows)
    newest = panel.latest_observed[origins.rows].max(axis=1)
    own = panel.latest_observed[origins.rows, origins.targets]
    empty = (own < grid.offsets[series]) & (newest >= grid.offsets[series])
    stopped = ~empty & (newest >= grid.offsets[series]) & _stopped(panel, origins, newest, layout)
    for lacking, reason in (
        (empty, "has no values to forecast from"),
        (stopped, "stopped before the other targets"),
    ):
        for target in np.unique(origins.targets[lacking]):
            which = np.unique(series[lacking & (origins.targets == target)])
            whose = f": {series_names(grid, which)}" if len(grid.ids.columns) else ""
            warn(f'Left out "{grid.targets[target]}" where it {reason}{whose}.')
    return ~(empty | stopped)


def _stopped(panel: Panel, origins: Origins, newest: Ints, layout: WindowLayout) -> Flags:
    """Whether a target's last value is too far behind `newest`, the last row with any target.

    One that is read only now and then, such as a weekly count in daily rows, may miss a turn.
    """
    own = panel.latest_observed[origins.rows, origins.targets]
    oldest = origins.rows + 1 - layout.lookback
    stopped = (own < oldest) & (newest >= oldest)
    late = np.flatnonzero((own >= oldest) & (newest - own > max(layout.reach, MERELY_LATE)))
    for start in range(0, len(late), WINDOWS_AT_ONCE):
        some = late[start : start + WINDOWS_AT_ONCE]
        present = np.isfinite(panel.look_back(panel.actual, origins[some], layout.lookback))
        span = own[some] - oldest[some] - present.argmax(axis=1)
        spacing = span / np.maximum(present.sum(axis=1) - 1, 1)
        stopped[some] = newest[some] - own[some] > 2 * spacing
    return stopped


def warn_about_bad_readings(panel: Panel, origins: Origins, bad: Flags) -> None:
    """Name the latest readings that the forecasts at `origins` do not believe."""
    which, steps = np.nonzero(bad)
    rows = origins.rows[which] + 1 + steps - bad.shape[1]
    if not (found := set(zip(rows.tolist(), origins.targets[which].tolist(), strict=True))):
        return
    grid, named = panel.grid, []
    for row, target in sorted(found)[:MOST_READINGS_NAMED]:
        label = grid.label(panel.series_of(np.array([row]))[0])
        when = grid.clock.show(panel.steps_of(np.array([row]))[0])
        whose = f" of {label}" if label else ""
        named.append(f'"{grid.targets[target]}"{whose} is {panel.actual[row, target]:g} at {when}')
    more = f"; and {len(found) - len(named):,} more" if len(found) > len(named) else ""
    warn(
        f"Far out of line with the readings before, so not used as the latest level: "
        f"{'; '.join(named)}{more}. If the level has really changed, further readings will show it."
    )


def note_short(panel: Panel, series: Ints, lengths: Ints, layout: WindowLayout) -> None:
    if len(short := series[2 * lengths < layout.lookback]):
        warn(
            f"Shorter than the look-back of {counted(layout.lookback, 'step')}, so forecast "
            f"from what there is: {series_names(panel.grid, short)}."
        )


def note_filled(panel: Panel, rows: Ints, columns: ForecastColumns) -> None:
    """Count the gaps in numeric inputs. Those in a target are marked as gaps, and never filled."""
    for name in (*columns.known.numeric, *columns.past.numeric):
        values = panel.grid.columns.get(name)
        if values is not None and (gaps := np.isnan(values[rows]).sum()):
            note(f'Filled "{name}" at {counted(gaps, "step")} with the value before.')
