"""Give each reading its step on a clock, or say which row has none."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from gatewise.arrays import Ints
from gatewise.data.time.clocks import Clock, Frequency, MonthClock
from gatewise.data.time.frequency import (
    JITTER,
    bin_clock,
    infer_frequency,
    on_grid,
    parse_frequency,
    set_clock,
)
from gatewise.data.time.readings import Readings, merge_repeats
from gatewise.data.time.resample import resample
from gatewise.data.time.zones import DAY
from gatewise.settings.reading import GridSettings
from gatewise.wording import counted

CONFLICT_FIX = (
    "If they belong to different series, name the column that tells them apart with --id. "
    "If not, pass --duplicates mean|sum|first|last."
)


@dataclass(frozen=True, eq=False)
class Placed:
    readings: Readings
    steps: Ints
    clock: Clock
    native: Frequency | None  # the file's own, before any resampling


def place(
    readings: Readings,
    settings: GridSettings,
    rules: Mapping[str, str],
    merge_rules: Mapping[str, str] | None,
    trained: Frequency | None,
    holidays: Ints | None,
) -> Placed:
    """`rules` combine a bin's rows and `merge_rules` a time's. `trained` is a model's `native`."""
    readings = merge_repeats(readings, merge_rules, CONFLICT_FIX)
    _check_strays(readings)
    times, zone, dated = readings.times.values, readings.times.zone, readings.times.dated
    wanted = parse_frequency(settings.freq, dated) if settings.freq else None
    found = infer_frequency(times, readings.series, zone, dated)
    alike = found and trained and (found.unit, found.size) == (trained.unit, trained.size)
    own = trained if trained and (alike or not found or not wanted) else found or wanted
    if own is None and dated:
        raise readings.error(0, "is the only time in its series, and no series has two. Add rows.")
    native = set_clock(own or Frequency("count", 1), times, zone, holidays)
    if isinstance(native, MonthClock):
        native = replace(native, as_years=readings.times.style == "year")
    regular = on_grid(native, times)
    wanted = wanted and _with_closures_of(native.frequency, wanted)
    if wanted is None or (regular == 1 and _same_step(wanted, native.frequency)):
        readings, steps = _snap(readings, native, merge_rules, regular, trained is not None)
        return Placed(readings, steps, native, native.frequency)
    clock = bin_clock(wanted, times, zone, holidays)
    if regular >= 0.95 and wanted.length < 0.99 * native.frequency.length:
        raise readings.table.error(
            None,
            None,
            f"the rows are {native.freq} apart, so --freq {settings.freq} would have to invent "
            "values. Give a longer step, or finer data.",
        )
    own_clock = native if regular >= 0.95 else None
    readings, steps = resample(readings, own_clock, clock, rules, settings.min_coverage)
    return Placed(readings, steps, clock, own_clock.frequency if own_clock else None)


def _with_closures_of(own: Frequency, wanted: Frequency) -> Frequency:
    """Days and hours on which a market is closed get no bins."""
    size = wanted.size
    if not own.slots or wanted.slots or wanted.unit != "time" or DAY % size:
        return wanted
    opening = own.opening // size * size
    slots = min(math.ceil((own.opening + own.slots * own.size - opening) / size), int(DAY // size))
    return Frequency("time", size, own.weekdays, slots, opening)


def _same_step(wanted: Frequency, own: Frequency) -> bool:
    return (wanted.unit, wanted.size, wanted.weekdays) == (own.unit, own.size, own.weekdays)


def _snap(
    readings: Readings,
    clock: Clock,
    merge_rules: Mapping[str, str] | None,
    regular: float,
    trained: bool,
) -> tuple[Readings, Ints]:
    steps, errors = clock.nearest(readings.times.values)
    if (off := errors > JITTER).any():
        if trained:
            fix = "Give data at the step that the model was trained on."
        elif regular < 0.95:
            fix = "The times are irregular: choose a step to resample them to, with --freq."
        else:
            fix = f"Correct it, or pass --freq {clock.freq} to resample."
        more = f", nor do {counted(off.sum() - 1, 'more row')}" if off.sum() > 1 else ""
        raise readings.error(off.argmax(), f"does not fall on a step of {clock.freq}{more}. {fix}")
    apart = np.diff(steps)[np.diff(readings.series) == 0]
    if trained and len(apart) >= 8 and apart.min() > 1:
        raise readings.table.error(
            None,
            None,
            f"the model has steps of {clock.freq}, but these rows are {apart.min():,} or more "
            "steps apart. Give data at the step that the model was trained on.",
        )
    if moved := np.count_nonzero(errors > 1e-6):
        readings.table.notes.add(
            f"Moved {counted(moved, 'time')} to the nearest step of {clock.freq}."
        )
    if not apart.all():
        snapped = replace(readings, times=replace(readings.times, values=clock.instants(steps)))
        readings = merge_repeats(snapped, merge_rules, CONFLICT_FIX)
        steps = clock.nearest(readings.times.values)[0]
    return readings, steps


def _check_strays(readings: Readings) -> None:
    """Refuse a first or last few times that lie far from all others, as a mistyped year does."""
    times = np.unique(readings.times.values)
    if len(times) < 8:
        return
    gaps = np.diff(times)
    far = np.quantile(gaps, 0.9, method="lower") * np.clip(len(times), 24, 1000)
    if readings.times.dated:
        far = min(max(far, 20 * DAY), max(360 * DAY, 12 * np.median(gaps)))
    for gap in (-1, 0, -2, 1, -3, 2):
        if gaps[gap] > far and gaps[gap] > 3 * np.delete(gaps, [0, 1, 2, -3, -2, -1]).max():
            stray, neighbour = times[[gap, gap - 1]] if gap < 0 else times[[gap, gap + 1]]
            raise readings.error(
                (readings.times.values == stray).argmax(),
                f"lies far from all other times: the nearest is {readings.times.show(neighbour)}. "
                "If it is mistyped, correct it; if not, drop the row.",
            )
