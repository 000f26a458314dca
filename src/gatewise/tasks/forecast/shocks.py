"""What the end of a window says against its forecast: bad readings, and leaps that may hold."""

import numpy as np

from gatewise.arrays import Flags, Floats
from gatewise.tasks.forecast.calendar import DAY
from gatewise.tasks.forecast.effect_size import IDLE
from gatewise.tasks.forecast.glitches import in_runs, level_leap, mend, restart_leap
from gatewise.tasks.forecast.panel import Origins
from gatewise.tasks.forecast.present import only_zeros, quantile_present
from gatewise.tasks.forecast.windows import Windows
from gatewise.tasks.forecast.young import size_of

# So many idle weeks or months are a rest, whatever the season.
FEWEST_IDLE = 4
# The rise from a rest may be off by this share.
RISE_ERROR = 0.25
# A busy level is this quantile of a window.
BUSY = 0.9


def shocks(windows: Windows, origins: Origins) -> tuple[Flags, Floats]:
    """Which of each window's last readings are bad, and how far its level may have leapt."""
    layout, size = windows.layout, windows.effect_size(origins)
    levels, effect = windows.levels_and_effect(origins, windows.length, size)
    # Taking out the effect of a number past its range would hide the zeros.
    given = windows.given(origins, windows.length)
    leaps = [
        level_leap(levels, effect, layout),
        restart_leap(given, layout, windows.columns.counts),
        _first_opening(windows, origins, given),
        _foretold_opening(windows, origins, given, size),
        _interruption(windows, origins, given),
    ]
    bad = mend(levels, effect, layout, windows.turns(origins))
    # What was taken for a bad reading after so many zeros may be an opening.
    doubted = bad[:, -1] & (levels[:, -_shortest_rest(windows) :] == 0).all(axis=1)
    return bad, np.max([*leaps, np.where(doubted, abs(given[:, -1]), 0)], axis=0)


def _shortest_rest(windows: Windows) -> int:
    """So many idle steps are no weekend or night. Steps longer than a day have neither."""
    is_long = (windows.panel.grid.clock.seconds or 0) > DAY
    return min(FEWEST_IDLE if is_long else windows.layout.shortest_stoppage, windows.length)


def _first_opening(windows: Windows, origins: Origins, given: Floats) -> Floats:
    """A new series that begins at night or at a weekend may open at the others' level."""
    panel, series = windows.panel, windows.panel.series_of(origins.rows)
    few = (given == 0).sum(axis=1) < min(windows.layout.shortest_stoppage, windows.length)
    waiting = (panel.codes[series] == 0) & only_zeros(given) & few & (not windows.columns.counts)
    return np.where(waiting, abs(panel.centre[series, origins.targets]), 0)


def _foretold_opening(windows: Windows, origins: Origins, given: Floats, size: Floats) -> Floats:
    """How far off a rise may be that the known columns foretell after a rest.

    Training holds few of them, so it counts until the series has run for as long again.
    """
    panel, columns, rest = windows.panel, windows.columns, _shortest_rest(windows)
    lately = abs(given[:, -2 * rest :])
    if (effect := windows.effect(origins, -lately.shape[1], windows.layout.reach)) is None:
        return np.zeros(len(origins))
    behind, ahead = np.hsplit(effect * size, [lately.shape[1]])
    rises = ahead.max(axis=1, keepdims=True) - behind
    signed = columns.has_been_negative(panel, origins)
    rises[signed] = np.maximum(rises, behind - ahead.min(axis=1, keepdims=True))[signed]
    rise = rises.max(axis=1, where=in_runs(lately < IDLE * rises, rest), initial=0)
    is_new = panel.codes[panel.series_of(origins.rows)] == 0
    is_guess = is_new & (np.fmax.reduce(given, axis=1) < IDLE * rise)
    # Counts and signed targets may vary by as much as their level.
    share = np.where(is_guess | signed | columns.counts, 1, RISE_ERROR)
    return share * size_of(rise, columns.preparation.log)


def _interruption(windows: Windows, origins: Origins, given: Floats) -> Floats:
    """The network leans on the last hours, and has seldom seen a switch close them out of turn."""
    panel, columns, seasons = windows.panel, windows.columns, windows.layout.visible_seasons
    if not (columns.switches and seasons and (panel.grid.clock.seconds or DAY) < DAY):
        return np.zeros(len(origins))
    busy = size_of(quantile_present(abs(given), BUSY), columns.preparation.log)
    return RISE_ERROR * busy * columns.switches.interrupted(panel, origins, max(seasons))
