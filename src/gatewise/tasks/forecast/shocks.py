"""What the end of a window says against its forecast: bad readings, and leaps that may hold."""

import numpy as np

from gatewise.arrays import Flags, Floats
from gatewise.tasks.forecast.calendar import DAY, has_long_steps
from gatewise.tasks.forecast.effect_size import IDLE
from gatewise.tasks.forecast.glitches import in_runs, level_leap, mend, restart_leap
from gatewise.tasks.forecast.panel import Origins
from gatewise.tasks.forecast.present import mean_present, only_zeros, quantile_present
from gatewise.tasks.forecast.windows import Windows
from gatewise.tasks.forecast.young import size_of

# So many idle weeks or months are a rest, whatever the season.
FEWEST_IDLE = 4
# The rise from a rest may be off by this share.
RISE_ERROR = 0.25
# A sudden one takes this share of it in one step.
SUDDEN = 0.75
# A busy level is this quantile of a window.
BUSY = 0.9


def shocks(windows: Windows, origins: Origins) -> tuple[Flags, Floats]:
    """Which of each window's last readings are bad, and (origins, horizon) how far it may leap."""
    layout, size = windows.layout, windows.effect_size(origins)
    levels, effect = windows.levels_and_effect(origins, windows.length, size)
    # Taking out the effect of a number past its range would hide the zeros.
    given = windows.given(origins, windows.length)
    leaps = [
        level_leap(levels, effect, layout),
        restart_leap(given, layout, windows.columns.counts),
        _first_opening(windows, origins, given),
        _interruption(windows, origins, given),
    ]
    bad = mend(levels, effect, layout, windows.turns(origins))
    # What was taken for a bad reading after so many zeros may be an opening.
    doubted = bad[:, -1] & (levels[:, -_shortest_rest(windows) :] == 0).all(axis=1)
    leap = np.max([*leaps, np.where(doubted, abs(given[:, -1]), 0)], axis=0)
    return bad, np.maximum(leap[:, None], _foretold_opening(windows, origins, given, size))


def _shortest_rest(windows: Windows) -> int:
    """So many idle steps are no weekend or night. Steps longer than a day have neither."""
    is_long = has_long_steps(windows.panel.grid.clock)
    return min(FEWEST_IDLE if is_long else windows.layout.shortest_stoppage, windows.length)


def _first_opening(windows: Windows, origins: Origins, given: Floats) -> Floats:
    """A new series that begins at night or at a weekend may open at the others' level."""
    panel, series = windows.panel, windows.panel.series_of(origins.rows)
    few = (given == 0).sum(axis=1) < min(windows.layout.shortest_stoppage, windows.length)
    waiting = (panel.codes[series] == 0) & only_zeros(given) & few & (not windows.columns.counts)
    return np.where(waiting, abs(panel.centre[series, origins.targets]), 0)


def _foretold_opening(windows: Windows, origins: Origins, given: Floats, size: Floats) -> Floats:
    """(origins, horizon): how far off a rise may be that the known columns foretell after a rest.

    Training holds few of them, so it counts until the series has run for as long again.
    """
    panel, columns, layout = windows.panel, windows.columns, windows.layout
    lately = abs(given[:, -2 * (rest := _shortest_rest(windows)) :])
    effect = windows.effect(origins, -lately.shape[1], layout.reach)
    if effect is None or panel.effect_size is None:
        return np.zeros((len(origins), layout.horizon))
    behind, ahead = effect[:, : lately.shape[1]], effect[:, -layout.horizon :]
    series, signed = panel.series_of(origins.rows), columns.has_been_negative(panel, origins)
    is_new = panel.codes[series] == 0
    is_low = np.where(
        is_new[:, None],
        panel.effect_size.usual(behind, origins.targets) < IDLE,
        lately < IDLE * panel.centre[series, origins.targets, None],
    )
    resting = in_runs((lately == 0) | (is_low & np.isfinite(lately) & ~signed[:, None]), rest)
    # A new series' window cannot show the size of a rise that would double its highest value.
    further = size[:, 0] * (ahead.max(axis=1) - behind.max(axis=1))
    is_guess = is_new & (further > np.fmax.reduce(abs(given), axis=1))
    resting |= is_guess[:, None]
    rise = size * (ahead - mean_present(np.where(resting, behind, np.nan), 1)[:, None])
    rise = np.where(signed[:, None], abs(rise), rise.clip(0)) * resting.any(axis=1, keepdims=True)
    # A rise by degrees, as of a heating season, is no opening, and validation has seen its like.
    jump = size * abs(np.diff(effect)).max(axis=1, keepdims=True)
    rise *= is_guess[:, None] | (jump >= SUDDEN * rise.max(axis=1, keepdims=True))
    # Counts and signed targets may vary by as much as their level.
    share = np.where(is_guess | signed | columns.counts, 1, RISE_ERROR)
    return share[:, None] * size_of(rise, columns.preparation.log)


def _interruption(windows: Windows, origins: Origins, given: Floats) -> Floats:
    """The network leans on the last hours, and has seldom seen a switch close them out of turn."""
    panel, columns, seasons = windows.panel, windows.columns, windows.layout.visible_seasons
    if not (columns.switches and seasons and (panel.grid.clock.seconds or DAY) < DAY):
        return np.zeros(len(origins))
    busy = size_of(quantile_present(abs(given), BUSY), columns.preparation.log)
    return RISE_ERROR * busy * columns.switches.interrupted(panel, origins, max(seasons))
