"""Combine readings into coarser bins. A bin that lacks some of its readings is a gap."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from gatewise.data.arrays import Flags, Floats, Ints, run_starts
from gatewise.data.clocks import Clock
from gatewise.data.frequency import JITTER
from gatewise.data.notes import counted, quoted
from gatewise.data.readings import Readings, combine


def resample(
    readings: Readings,
    native: Clock | None,
    clock: Clock,
    rules: Mapping[str, str],
    coverage: float,
) -> tuple[Readings, Ints]:
    """One reading for each bin of `clock`, and its step. `native` is None for irregular times."""
    notes, times = readings.table.notes, readings.times.values
    slots = None
    if native is not None:
        slots, errors = native.nearest(times)
        times = np.where(errors <= JITTER, native.instants(slots), times)
        slots = np.where(errors <= JITTER, slots, np.nan)
    steps, inside = clock.bins(times)
    if not inside.any():
        raise readings.error(0, "is on a weekend, as every row is. Leave out --freq B.")
    if not inside.all():
        notes.add(f"Dropped {counted(np.count_nonzero(~inside), 'row')} on closed days.")
        readings, steps = readings.take(inside), steps[inside]
        slots = None if slots is None else slots[inside]
    starts = run_starts(readings.series, steps)
    notes.add(
        f"Resampled {counted(len(readings), 'row')} into {counted(len(starts), 'bin')} of {clock.freq}."
    )
    distinct, places = np.unique(steps[starts], return_inverse=True)
    expected = native.count(clock.instants(distinct), clock.ends(distinct))[places] if native else 0
    columns = {}
    for name, values in readings.columns.items():
        if slots is None:
            whole = _between_edges(readings.series, values, starts) | (coverage < 1)
        else:
            whole = (
                _slots_filled(readings.series, slots, values, starts) >= coverage * expected - 1e-9
            )
        columns[name] = _whole_bins(readings, name, combine(values, starts, rules[name]), whole)
    return replace(readings.take(starts), columns=columns), steps[starts]


def _slots_filled(series: Ints, slots: Floats, values: Floats, starts: Ints) -> Ints:
    """How many of the file's own steps have a value, in each bin."""
    rows = np.flatnonzero(~np.isnan(values) & ~np.isnan(slots))
    distinct = rows[run_starts(series[rows], slots[rows])]
    return np.diff(np.searchsorted(distinct, starts), append=len(distinct))


def _between_edges(series: Ints, values: Floats, starts: Ints) -> Flags:
    """With no step to count by, only a bin with readings before and after it is surely whole."""
    filled = np.flatnonzero(np.logical_or.reduceat(~np.isnan(values), starts))
    firsts = run_starts(series[starts[filled]])
    inner = np.ones(len(starts), dtype=bool)
    inner[filled[firsts]] = inner[filled[firsts - 1]] = False
    return inner


def _whole_bins(readings: Readings, name: str, values: Floats, whole: Flags) -> Floats:
    table, filled = readings.table, ~np.isnan(values)
    if name in readings.categories or not (partial := np.count_nonzero(filled & ~whole)):
        return values
    fix = "--min-coverage 0.5, say, keeps a bin that has half of its readings"
    if partial == filled.sum():
        raise table.error(name, None, f"no bin of --freq has all of its readings. {fix}.")
    advice = f" ({fix})" if partial > max(2 * (readings.series[-1] + 1), 0.05 * len(values)) else ""
    table.notes.add(f"Left {counted(partial, 'incomplete bin')} of {quoted(name)} empty{advice}.")
    return np.where(whole, values, np.nan)
