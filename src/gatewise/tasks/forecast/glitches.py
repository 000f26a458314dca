"""Bad readings at the end of a window, where they matter most, changes of level, and episodes."""

import numpy as np

from gatewise.arrays import Flags, Floats, Ints
from gatewise.tasks.forecast.layout import WindowLayout, smoothable
from gatewise.tasks.forecast.present import mean_present, only_zeros, quantile_present
from gatewise.tasks.forecast.references import RECENT_VALUES

FEWEST_VALUES = 16
# A reading is bad when its unexplained jump is this many times this quantile of the window's.
TIMES_THE_USUAL, USUAL_QUANTILE = 4.0, 0.95
READINGS_BEFORE = 5
# A shift of level is this many times the largest other change that lasted as long.
CLEAR_SHIFT = 3.0
# An episode is so many times a typical distance from the median season: overall, and at its hour.
CLEAR_EPISODE, ODD_FOR_ITS_HOUR, TYPICAL_QUANTILE = 10.0, 5.0, 0.6
# An episode is this many times as far as any other season. It has ended when this share is left.
ALONE, ENDED_SHARE = 1.5, 0.25
# A routine has held for so many working days, and the busy hours moved by at most this share of it.
ROUTINE_DAYS, BUSY_SHARE = 3, 0.25
# It is so many times a typical change from week to week at its hour.
CLEAR_ROUTINE = 2.0
# A series that is running is 0 at most this often, as when it is closed at weekends.
MOST_CLOSED = 1 / 3
# So many zeros at a phase of a season, with no other value, are no bad readings.
FEWEST_CLOSED = 2
WEEK = 7


def mend(
    window: Floats, effect: Floats | None, layout: WindowLayout, turns: Flags | None = None
) -> Flags:
    """Replace bad readings in `window`, and flag them as (windows, RECENT_VALUES).

    A jump is no surprise if it also came a season ago, or if `effect`, that of the known columns,
    jumps too. A run of more than `layout.longest_glitch` readings is a new level, and stays.
    `turns` is `Panel.turns` at the last RECENT_VALUES steps.
    """
    flags = np.zeros((len(window), RECENT_VALUES), bool)
    if not layout.longest_glitch or window.shape[1] < FEWEST_VALUES + RECENT_VALUES:
        return flags
    earlier = window[:, :-RECENT_VALUES]
    deviation = _deviation(earlier) + 1e-9 * abs(window[:, -RECENT_VALUES - 1])
    jumped = (abs(np.diff(window[:, -RECENT_VALUES - 1 :])) > deviation[:, None]).any(axis=1)
    rows = np.flatnonzero(jumped & (np.isfinite(earlier).sum(axis=1) >= FEWEST_VALUES))
    if not len(rows):
        return flags

    values, changes = window[rows], np.diff(window[rows])
    expected = [np.zeros_like(changes)]
    expected += [] if effect is None else [np.diff(effect[rows])]
    expected += [_delayed(changes, season) for season in reversed(layout.visible_seasons)]
    surprises = np.fmin.reduce(abs(changes - np.stack(expected)))[:, :-RECENT_VALUES]
    limit = TIMES_THE_USUAL * quantile_present(surprises, USUAL_QUANTILE)
    limit = np.maximum(limit, deviation[rows])
    if effect is not None:
        # Calm steps, as in a closure, say nothing of the noise where the effect has since gone.
        moved = abs(effect[rows, -RECENT_VALUES:] - effect[rows, -RECENT_VALUES - 1, None])
        limit = np.maximum(limit, moved.max(axis=1))
    level = quantile_present(earlier[rows, -READINGS_BEFORE:], 0.5)
    lags = [times * season for season in layout.visible_seasons for times in (1, 2)]
    lags = [lag for lag in lags if lag <= earlier.shape[1]]
    for step in range(-RECENT_VALUES, 0):
        before, now = values[:, step - 1], values[:, step]
        guesses = [each[:, step] for each in expected]
        bad = np.fmin.reduce(abs(now - before - np.stack(guesses))) > limit
        # The jump back from an earlier bad reading is as large, and is no fault.
        bad &= abs(now - level) > abs(before - level)
        # Nor is the jump back to an earlier season's level, as when an outage ends.
        for lag in lags:
            bad &= ~(abs(now - values[:, step - lag]) < abs(now - before) / 4)
        # Nor is a closed day, though a stoppage has made gaps of the latest like it.
        for season in layout.visible_seasons:
            alike = values[:, step::-season]
            bad &= (abs(alike) > 0).any(axis=1) | ((alike == 0).sum(axis=1) < FEWEST_CLOSED)
        # Nor is a yearly closing, or an opening until there is a week of values to judge it by.
        if turns is not None:
            week_ago = _delayed(values, max(layout.visible_seasons, default=WEEK))[:, step]
            bad &= ~turns[rows, step] | ((now != 0) & (abs(week_ago) > 0))
        now[bad] = (before + np.where(abs(guesses[-1]) < limit, guesses[-1], 0))[bad]
        flags[rows, step] = bad
    if layout.longest_glitch < RECENT_VALUES:
        flags[flags[:, -layout.longest_glitch - 1 :].all(axis=1)] = False
    mended = flags[rows].any(axis=1)
    window[rows[mended]] = values[mended]
    return flags


def follow_shift(window: Floats, effect: Floats | None, layout: WindowLayout) -> None:
    """Move the steps before a clear shift of level to the new level, in place.

    A shift is one change from the longest season before, by an amount or in proportion, that
    dwarfs every other. A trend, a spell of weather or an earlier holiday shows in the other
    changes, and so raises the bar. It is followed by degrees as it lasts.
    """
    if not layout.shift_history:
        return
    seasons, run = layout.visible_seasons, layout.longest_glitch + 1
    season, span = max(seasons), max(min(seasons) // 4, run)
    rest = window if effect is None else window - effect
    present = np.isfinite(changes := rest[:, season:] - rest[:, :-season])
    changes = np.where(present, changes, 0)
    steps = np.arange(window.shape[1])

    # By an amount, and in proportion. A shift shows in the changes for one season from its start.
    shapes = np.stack([np.ones_like(window), window])
    before = np.where(present, shapes[..., :-season], 0)
    products, squares = (_sums_from(x, season)[..., :-run] for x in (before * changes, before**2))
    sizes = products / np.maximum(squares, 1e-300)
    gains = (sizes * products).swapaxes(0, 1).reshape(len(window), -1)
    (form, start), rows = np.divmod(gains.argmax(axis=1), sizes.shape[2]), np.arange(len(window))
    size, start = sizes[form, rows, start][:, None], start[:, None] + 1
    inside = present & (steps[season:] >= start) & (steps[:-season] < start)
    fitted = size * before[form, rows] * inside

    shown = inside.sum(axis=1)
    height = abs(fitted).sum(axis=1) / np.maximum(shown, 1)
    others = _largest_mean(changes - fitted, shown.clip(span, max(min(seasons), span)))
    clear = (height > CLEAR_SHIFT * others) & (shown >= run)
    clear &= present.sum(axis=1) - shown >= FEWEST_VALUES
    if not len(rows := np.flatnonzero(clear)):
        return
    move = (size * shapes[form, np.arange(len(window))] * (steps < start))[rows]
    # The level may be back already. And the week after a holiday is no shift, but the holiday was.
    back = (fitted - changes)[rows, -run:] * np.sign(fitted[rows].sum(axis=1, keepdims=True))
    lasts = np.maximum(3 * back.mean(axis=1), 1.5 * back[:, -1]) < height[rows]
    lasts &= _off_season(rest[rows] + move, min(seasons)) < _off_season(rest[rows], min(seasons))
    # A storm or a closure fills a day and then ends, so within a week a shift must outlast the day.
    ages = (min(seasons), min(seasons) + span) if len(seasons) > 1 else (0, season)
    window[rows] += move * np.interp(len(steps) - start[rows], ages, (0, 1)) * lasts[:, None]


def follow_routine(window: Floats, effect: Floats | None, layout: WindowLayout) -> None:
    """Give the earlier working days the hours that the latest ones have all changed, in place.

    New opening hours end each night, and would be forgotten as episodes. The seasons are called a
    day and a week here.
    """
    seasons = layout.visible_seasons
    if not layout.shift_history or len(seasons) < 2 or max(seasons) % min(seasons):
        return
    day, week = min(seasons), max(seasons)
    own = slice(window.shape[1] % week, None)
    rest = window[:, own] if effect is None else (window - effect)[:, own]
    weeks = rest.reshape(len(rest), -1, week // day, day)
    oldest = np.take_along_axis(weeks, np.isfinite(weeks).argmax(axis=1, keepdims=True), 1)[:, 0]
    change, limit = weeks[:, -1] - oldest, _deviation(rest)[:, None, None]
    often = (abs(change) > limit).sum(axis=1) >= ROUTINE_DAYS
    if not len(rows := np.flatnonzero(often.any(axis=1))):
        return
    rest, weeks, oldest, change, limit = (x[rows] for x in (rest, weeks, oldest, change, limit))
    activity = np.nan_to_num(oldest - np.nanmin(oldest, axis=(1, 2), keepdims=True))
    around = _sums_from(np.tile(activity.reshape(-1, week), 3), day)[:, week + day // 2 :][:, :week]
    working = (2 * around > around.max(axis=1, keepdims=True)).reshape(change.shape)
    latest = working & (working[:, ::-1].cumsum(axis=1)[:, ::-1] <= ROUTINE_DAYS)
    size, level = (mean_present(np.where(latest, x, np.nan), 1) for x in (change, weeks[:, -1]))
    side = np.sign(size)
    clear = (latest & (side[:, None] * change > limit)).sum(axis=1) == ROUTINE_DAYS
    noise = _at_each_phase(abs(rest[:, week:] - rest[:, :-week]), day, TYPICAL_QUANTILE)[:, :day]
    clear &= abs(size) > CLEAR_ROUTINE * noise
    # A closure or a spell of weather moves the whole day.
    usual = activity.mean(axis=1)
    busy = quantile_present(np.where(usual > usual.mean(axis=1, keepdims=True), size, np.nan), 0.5)
    clear &= side * busy[:, None] < BUSY_SHARE * abs(size)
    clear = _two_hours(np.tile(side * clear, 3), day)[:, None, day : 2 * day]
    move = level[:, None, None] - weeks
    behind = (working & clear)[:, None] & (abs(weeks - oldest[:, None]) < abs(move))
    window[rows, own] += np.where(behind, move, 0).reshape(rest.shape)


def forget_episodes(window: Floats, effect: Floats | None, layout: WindowLayout) -> None:
    """Replace an outage, a spike or a holiday that has ended by the median season, in place.

    The references would repeat it a season later. In an episode, one of the longest seasons is
    far from all the others.
    """
    seasons = layout.visible_seasons
    if not layout.shift_history or smoothable(layout.seasons, layout.reach):
        return
    short, long = min(seasons), max(seasons)
    own = slice(window.shape[1] % long, None)
    rest = window[:, own] if effect is None else (window - effect)[:, own]
    votes = _with_third_season(rest, short, long)
    off = rest - (typical := _at_each_phase(votes, long, 0.5))
    limit = CLEAR_EPISODE * quantile_present(distance := abs(off), TYPICAL_QUANTILE)
    limit = np.maximum(limit, _deviation(typical) / 2)[:, None]
    odd = distance > limit
    passed = odd & (distance[:, -1:] < np.maximum(limit / 2, ENDED_SHARE * distance))
    # A quiet night in a heat wave is no end. The end was sudden, or this hour was odd yesterday.
    lately = slice(-1 - short, -1)
    sudden = odd[:, lately] & (distance[:, -short:] < ENDED_SHARE * distance[:, lately])
    ended = sudden.any(axis=1) | odd[:, -1 - short] | ~odd[:, -short:].any(axis=1)
    if not len(rows := np.flatnonzero(ended & passed.any(axis=1))):
        return
    odd, distance = passed[rows], distance[rows]
    cycles = np.sort(np.nan_to_num(distance).reshape(len(rows), -1, long), axis=1)
    seen = np.isfinite(votes[rows]).reshape(cycles.shape).sum(axis=1)
    odd &= distance > np.tile(np.where(seen >= 3, ALONE * cycles[:, -2], np.inf), cycles.shape[1])
    # Some hours, such as a peak, vary far more than the others.
    odd &= distance > ODD_FOR_ITS_HOUR * _at_each_phase(distance, short, TYPICAL_QUANTILE)
    inside = _two_hours(np.where(odd, np.sign(off[rows]), 0), short)
    window[rows, own] -= np.where(inside, off[rows], 0)


def forget_stoppage(window: Floats, effect: Floats | None, layout: WindowLayout) -> None:
    """Make a gap of a long run of zeros that has ended, as when an item is in stock again.

    A smoother would take the restart for a steep trend, and the zeros for a lack of noise. They
    stay if `effect` explains most of the restart, as that of a flag `open` does.
    """
    if not (layout.smoother and layout.longest_glitch):
        return
    span, zero = layout.shortest_stoppage, window == 0
    if not len(rows := np.flatnonzero(zero.sum(axis=1) >= span)):
        return
    zero, running = zero[rows], abs(window[rows]) > 0
    stopped = in_runs(zero, span)
    since = ~np.logical_or.accumulate(stopped[:, ::-1], axis=1)[:, ::-1]
    restarted = (running & since).sum(axis=1) > layout.longest_glitch
    for steps in (since, ~stopped):
        zeros, others = ((flags & steps).sum(axis=1) for flags in (zero, running))
        restarted &= zeros <= MOST_CLOSED * (zeros + others)
    if effect is not None:
        idle = np.fmax.reduce(np.where(stopped, effect[rows], np.nan), axis=1, keepdims=True)
        level, rise = (x * (running & since) for x in (window[rows], effect[rows] - idle))
        restarted &= 2 * np.nansum(rise, axis=1) < abs(np.nansum(level, axis=1))
    window[rows] = np.where(stopped & restarted[:, None], np.nan, window[rows])


def restart_leap(window: Floats, layout: WindowLayout, counts: bool) -> Floats:
    """(windows,): the size of the first readings after a stoppage, which may be bad ones, or 0.

    Later ones show little of the level and the season, so it then fades, unless they are `counts`.
    """
    run, span, leaps = layout.longest_glitch, layout.shortest_stoppage, np.zeros(len(window))
    stopped = (window[:, -run - span : -run] == 0).sum(axis=1) == span
    first = np.nan_to_num(abs(window[:, -1])) * (stopped | only_zeros(window[:, :-run]))
    zero = window[:, -2 * span :] == 0
    if not counts and len(rows := np.flatnonzero(zero.sum(axis=1) >= span)):
        ended = in_runs(zero[rows], span)[:, ::-1]
        since = np.arange(zero.shape[1])[::-1] < (age := ended.argmax(axis=1))[:, None]
        level = mean_present(np.where(since, abs(window[rows, -2 * span :]), np.nan), 1)
        leaps[rows] = level * run / age.clip(max(run, 1))
    return np.maximum(first, leaps)


def level_leap(window: Floats, effect: Floats | None, layout: WindowLayout) -> Floats:
    """(windows,): how far the level has leapt within the shortest season, or 0.

    It has leapt if more readings than can be bad ones are all out of line with each season.
    """
    seasons, run, leaps = layout.visible_seasons, layout.longest_glitch + 1, np.zeros(len(window))
    # A smoother's deviation already grows with a leap.
    if not layout.shift_history or layout.smoother:
        return leaps

    def surprises(rows: Ints | slice, last: int) -> Floats:
        forms = [window[rows, -last:]]
        forms += [] if effect is None else [forms[0] - effect[rows, -last:]]
        return np.fmin.reduce([abs(x - _delayed(x, season)) for x in forms for season in seasons])

    latest = surprises(slice(None), max(seasons) + run)[:, -run:].min(axis=1)
    rows = np.flatnonzero(latest > _deviation(window[:, : -seasons[0]]))
    if len(rows):
        earlier = surprises(rows, window.shape[1])[:, : -seasons[0]]
        # The first week's weekend is a surprise too, for want of a week before it.
        if earlier.shape[1] >= max(seasons) + FEWEST_VALUES:
            earlier = earlier[:, max(seasons) :]
        leapt = latest[rows] > TIMES_THE_USUAL * quantile_present(earlier, USUAL_QUANTILE)
        leaps[rows] = latest[rows] * (leapt & (np.isfinite(earlier).sum(axis=1) >= FEWEST_VALUES))
    return leaps


def _two_hours(sides: Floats, day: int) -> Flags:
    """A change of the clocks moves a sharp peak by an hour, so a real change lasts two."""
    return in_runs(sides, max(day // 12, 2))


def in_runs(sides: Floats | Flags, span: int) -> Flags:
    """Whether each step is one of `span` in a row that are all 1, or all -1."""
    within = slice(span - 1, span - 1 + sides.shape[1])
    return _sums_from(abs(_sums_from(sides, span)) == span, span)[:, within] > 0


def _sums_from(values: Floats | Flags, span: int) -> Floats:
    """The sum of each run of `span` steps that overlaps `values`, along the last axis."""
    length = values.shape[-1]
    totals = np.zeros((*values.shape[:-1], length + 2 * span - 1))
    np.cumsum(values, axis=-1, out=totals[..., span : span + length])
    totals[..., span + length :] = totals[..., span + length - 1, None]
    return totals[..., span:] - totals[..., :-span]


def _largest_mean(values: Floats, spans: Ints) -> Floats:
    """The furthest from 0 of each row's means over as many steps as its span."""
    totals = np.pad(values.cumsum(axis=1), [(0, 0), (1, 0)])
    starts = (np.arange(totals.shape[1]) - spans[:, None]).clip(0)
    return abs(totals - np.take_along_axis(totals, starts, axis=1)).max(axis=1) / spans


def _with_third_season(values: Floats, short: int, long: int) -> Floats:
    """With no third week to say which of two is the odd one, the median day stands in for it."""
    values, third = values.copy(), slice(-3 * long, -2 * long)
    if len(rows := np.flatnonzero(np.isnan(values[:, third]).any(axis=1))):
        stand_in = _at_each_phase(values[rows], short, 0.5)
        values[rows, third] = np.where(np.isnan(values[rows]), stand_in, values[rows])[:, third]
    return values


def _at_each_phase(values: Floats, season: int, level: float) -> Floats:
    """For each step, a quantile of the steps of its row at the same phase of `season`."""
    count, length = values.shape
    cycles = values[:, length % season :].reshape(count, -1, season).swapaxes(1, 2)
    quantiles = quantile_present(cycles.reshape(count * season, -1), level).reshape(count, season)
    return quantiles[:, np.arange(-length, 0) % season]


def _off_season(values: Floats, season: int) -> Floats:
    """How far each row usually is from its mean season."""
    cycles = values[:, values.shape[1] % season :].reshape(len(values), -1, season)
    return _deviation((cycles - mean_present(cycles, 1)[:, None]).reshape(len(values), -1))


def _deviation(values: Floats) -> Floats:
    return np.sqrt(mean_present((values - mean_present(values, 1)[:, None]) ** 2, 1))


def _delayed(values: Floats, steps: int) -> Floats:
    return np.hstack([np.full((len(values), steps), np.nan), values])[:, : values.shape[1]]
