"""Give each reading its step on a clock, or say which row has none."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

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
from gatewise.data.time.questions import ask_about_absent
from gatewise.data.time.readings import Readings, merge_repeats
from gatewise.data.time.resample import resample
from gatewise.data.time_units import DAY
from gatewise.notes import note
from gatewise.settings.reading import GridSettings
from gatewise.wording import counted

_CONFLICT_FIX = (
    "If they belong to different series, name the column that tells them apart with --id. If not, "
    "pass --duplicates mean (or sum, first or last); for a log of sales, --duplicates sum "
    "--absent zero."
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
    state: Mapping[str, Any],
) -> Placed:
    """`rules` combine a bin's rows and `merge_rules` a time's. `state` is a model's, or empty."""
    readings = merge_repeats(readings, merge_rules, _CONFLICT_FIX)
    _check_strays(readings)
    asked = parse_frequency(settings.freq, readings.times.dated) if settings.freq else None
    holidays = np.array(state.get("holidays", []), dtype=np.int64)
    native, fit = _native_clock(readings, asked, settings, state, holidays)
    summed = [n for n in rules if (asked and rules[n] == "sum") or settings.duplicates == "sum"]
    may_ask = not state and not settings.absent
    if asked is None or (fit == 1 and _same_step(_step(asked, native, fit, state), native)):
        readings, steps = _snap(readings, native, merge_rules, fit, settings, state)
        if may_ask:
            ask_about_absent(readings, native, True, summed)
        return Placed(readings, steps, native, native.frequency)
    if fit >= 0.95 and asked.length < 0.99 * native.frequency.length:
        if settings.absent != "zero":
            raise readings.table.error(
                None,
                None,
                f"the rows are {native.freq} apart, so --freq {settings.freq} would have to invent "
                "values. Give a longer step, or finer data.",
            )
        fit = 0
    # A reading that is stamped with the end of its interval belongs to the bin of the start.
    shifted = readings.times.ending and not (fit == 1 and asked.length == native.frequency.length)
    if shifted:
        starts = readings.times.values - (min(native.frequency.length, DAY) if fit >= 0.95 else 1)
        readings = replace(readings, times=replace(readings.times, values=starts))
        native = _native_clock(readings, asked, settings, state, holidays)[0]
    times, own = readings.times, native if fit >= 0.95 else None
    clock = bin_clock(_step(asked, native, fit, state), times.values, times.zone, holidays)
    if may_ask:
        ask_about_absent(readings, own or clock, own is not None, summed)
    readings, steps = resample(readings, own, clock, rules, settings)
    if shifted and asked.length < DAY:  # bins within a day are stamped as the readings were
        clock = replace(clock, origin=clock.origin + asked.size)
    clock = replace(clock, labels=times.labels)
    return Placed(readings, steps, clock, own.frequency if own else None)


def _native_clock(
    readings: Readings,
    asked: Frequency | None,
    settings: GridSettings,
    state: Mapping[str, Any],
    holidays: Ints,
) -> tuple[Clock, float]:
    """The clock of the rows as they come, and the share of them that fall on its steps."""
    times = readings.times
    trained = Frequency(**state["frequency"]) if state.get("frequency") else None
    if trained and (not asked or (np.diff(times.values) == trained.size).all()):
        found: Frequency | None = trained
    else:
        found = infer_frequency(times.values, readings.series, times.zone, times.dated)
    if found and settings.absent == "zero":  # a day with no row is a zero, so none is closed
        found = Frequency(found.unit, found.size)
    alike = found and trained and (found.unit, found.size) == (trained.unit, trained.size)
    own = trained if trained and (alike or not found or not asked) else found or asked
    if own is None and times.dated:
        raise readings.error(0, "is the only time in its series, and no series has two. Add rows.")
    clock = set_clock(own or Frequency("count", 1), times.values, times.zone, holidays)
    if isinstance(clock, MonthClock):
        clock = replace(clock, as_years=times.style == "year")
    return replace(clock, labels=times.labels), on_grid(clock, times.values)


def _step(asked: Frequency, native: Clock, fit: float, state: Mapping[str, Any]) -> Frequency:
    """The step that --freq gives. Within a day, it keeps to opening hours that every row keeps."""
    if "step" in state:
        return Frequency(**state["step"])
    # A model from release 0.1.0 stores no step, and kept to the opening days with any --freq.
    if state or (asked.size < DAY and fit == 1):
        return _with_closures_of(native.frequency, asked)
    return asked


def _with_closures_of(own: Frequency, wanted: Frequency) -> Frequency:
    """Days and hours on which a market is closed get no bins."""
    size = wanted.size
    if not own.slots or wanted.slots or wanted.unit != "time" or DAY % size:
        return wanted
    opening = own.opening // size * size
    slots = min(math.ceil((own.opening + own.slots * own.size - opening) / size), int(DAY // size))
    return Frequency("time", size, own.weekdays, slots, opening)


def _same_step(wanted: Frequency, clock: Clock) -> bool:
    own = clock.frequency
    return (wanted.unit, wanted.size, wanted.weekdays) == (own.unit, own.size, own.weekdays)


def _snap(
    readings: Readings,
    clock: Clock,
    merge_rules: Mapping[str, str] | None,
    fit: float,
    settings: GridSettings,
    state: Mapping[str, Any],
) -> tuple[Readings, Ints]:
    """Move each reading to the nearest step of its own clock."""
    steps, errors = clock.nearest(readings.times.values)
    if (off := errors > JITTER).any():
        if state:
            fix = "Give data at the step that the model was trained on."
        elif fit < 0.95:
            fix = "The times are irregular: choose a step to resample them to, with --freq."
        else:
            step = "D for every day, or --freq B" if clock.freq == "B" else clock.freq
            fix = f"Correct it, or resample with --freq {step}."
        more = f", nor do {counted(off.sum() - 1, 'more row')}" if off.sum() > 1 else ""
        raise readings.error(off.argmax(), f"does not fall on a step of {clock.freq}{more}. {fix}")
    apart = np.diff(steps)[np.diff(readings.series) == 0]
    if state and settings.absent != "zero" and len(apart) >= 8 and apart.min() > 1:
        raise readings.table.error(
            None,
            None,
            f"the model has steps of {clock.freq}, but these rows are {apart.min():,} or more "
            "steps apart. Give data at the step that the model was trained on.",
        )
    if moved := np.count_nonzero(errors > 1e-6):
        note(f"Moved {counted(moved, 'time')} to the nearest step of {clock.freq}.")
    if not apart.all():
        snapped = replace(readings, times=replace(readings.times, values=clock.instants(steps)))
        readings = merge_repeats(snapped, merge_rules, _CONFLICT_FIX)
        steps = clock.nearest(readings.times.values)[0]
    return readings, steps


def _check_strays(readings: Readings) -> None:
    """Refuse a first or last few times that lie far from all others, as a mistyped year does."""
    times = np.unique(readings.times.values)
    if len(times) < 8:
        return
    gaps = np.diff(times)
    if gaps.max() <= 3 * gaps.min():
        return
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
