"""Combine readings into coarser bins. A bin that lacks some of its readings is a gap."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from gatewise.arrays import Flags, Floats, Ints, run_starts
from gatewise.data.time.clocks import Clock
from gatewise.data.time.frequency import JITTER
from gatewise.data.time.readings import Readings, combine
from gatewise.data.time_units import DAY
from gatewise.notes import note, warn
from gatewise.settings.reading import GridSettings
from gatewise.wording import counted, quoted


def resample(
    readings: Readings,
    native: Clock | None,
    clock: Clock,
    rules: Mapping[str, str],
    settings: GridSettings,
) -> tuple[Readings, Ints]:
    """One reading for each bin of `clock`, and its step. `native` is None for irregular times."""
    times, coverage = readings.times.values, settings.min_coverage
    slots = np.full(len(times), np.nan)
    if native is not None:
        slots, errors = native.nearest(times)
        times = np.where(errors <= JITTER, native.instants(slots), times)
        slots = np.where(errors <= JITTER, slots, np.nan)
    steps, inside = clock.bins(times)
    if not inside.any():
        raise readings.error(0, "is on a weekend, as every row is. Leave out --freq B.")
    if not inside.all():
        warn(f"Dropped {counted(np.count_nonzero(~inside), 'row')} on closed days.")
        readings, steps, slots = readings.take(inside), steps[inside], slots[inside]
    starts = run_starts(readings.series, steps)
    bins = counted(len(starts), "bin")
    note(f"Resampled {counted(len(readings), 'row')} into {bins} of {clock.freq}.")
    if native is not None:
        distinct, places = np.unique(steps[starts], return_inverse=True)
        expected = native.count(clock.instants(distinct), clock.ends(distinct))[places]
    known_ahead = _known_ahead(readings, starts)
    columns = {}
    for name, values in readings.columns.items():
        combined = combine(values, starts, rules[name])
        if settings.absent == "zero":
            whole = _within_log(readings, native, clock, steps[starts]) | (coverage < 1)
            if native is not None and name in readings.targets:
                share = np.diff(starts, append=len(values)) / np.maximum(expected, 1)
                combined = _with_zeros(combined, np.minimum(share, 1), rules[name])
        elif native is None:
            whole = _between_edges(readings.series, values, starts) | (coverage < 1)
        else:
            rows = np.flatnonzero(~np.isnan(values) & ~np.isnan(slots))
            whole = _coverage(readings.series, slots, rows, starts, expected) >= coverage - 1e-9
            whole |= expected == 0  # rows on a day that is otherwise closed
        whole |= known_ahead & (rules[name] != "sum")
        columns[name] = _whole_bins(readings, name, combined, whole)
    return replace(readings.take(starts), columns=columns), steps[starts]


def _coverage(series: Ints, slots: Floats, rows: Ints, starts: Ints, expected: Floats) -> Floats:
    """The share of each bin's `expected` slots that `rows` fill.

    A series, or a column, that is only ever read at every nth slot needs only those.
    """
    rows = rows[run_starts(series[rows], slots[rows])]
    firsts = run_starts(series[rows])
    apart = np.diff(slots[rows], append=0).astype(np.int64)
    apart[firsts - 1] = 0
    strides = np.ones(series[-1] + 1, dtype=np.int64)
    enough = np.diff(firsts, append=len(rows)) >= 20
    strides[series[rows[firsts[enough]]]] = np.gcd.reduceat(apart, firsts)[enough]
    filled = np.diff(np.searchsorted(rows, starts), append=len(rows))
    return filled / np.maximum(expected // strides[series[starts]], 1)


def _known_ahead(readings: Readings, starts: Ints) -> Flags:
    """Runs of bins with one row each and no target: known values, given at the model's step."""
    single = np.diff(starts, append=len(readings)) == 1
    for name in readings.targets:
        single &= np.isnan(readings.columns[name][starts])
    return single & (np.append(single[1:], False) | np.append(False, single[:-1]))


def _within_log(readings: Readings, native: Clock | None, clock: Clock, steps: Ints) -> Flags:
    """In a log, only the first and the last bin can lack rows: it may begin and end inside them."""
    times = readings.times.values
    observed = np.any([~np.isnan(readings.columns[name]) for name in readings.targets], axis=0)
    times = times[observed] if observed.any() else times
    end = times.max(keepdims=True)
    if native is not None:
        end = native.ends(native.nearest(end)[0])
    elif not (clock.zone.to_wall(times) % DAY).any():
        end = end + DAY
    last = clock.bins(times.max(keepdims=True))[0]
    return (clock.instants(steps) >= times.min()) & ((clock.ends(steps) <= end) | (steps > last))


def _with_zeros(values: Floats, share: Floats, rule: str) -> Floats:
    """What bins hold if the steps with no row, all but `share` of them, are zeros."""
    if rule == "mean":
        return values * share
    return np.where(share < 1, np.minimum(values, 0), values) if rule == "min" else values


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
    note(f"Left {counted(partial, 'incomplete bin')} of {quoted(name)} empty{advice}.")
    return np.where(whole, values, np.nan)
