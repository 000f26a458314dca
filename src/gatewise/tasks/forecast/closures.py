"""Times at which a target has always been exactly 0, such as Sundays, nights or each January.

The window shows those of a season. It seldom spans years, so closed months are learned.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gatewise.arrays import Flags, Floats, Ints, run_numbers, run_starts
from gatewise.data import Clock, Grid
from gatewise.tasks.forecast.calendar import DAY, FIELDS, local_times
from gatewise.tasks.forecast.intervals import sides
from gatewise.tasks.forecast.layout import WindowLayout
from gatewise.tasks.forecast.panel import Origins, Panel, highest_so_far
from gatewise.tasks.forecast.present import quantile_present

MONTH = FIELDS["month"]
# Christmas and New Year fall on the same weekday, so two weeks show nothing.
FEWEST_SEASONS, FEWEST_YEARS = 3, 2
# A few sales may all come at the same phase by chance.
FEWEST_OPEN = 8
# A phase that is merely quiet may be 0 this many times as often as the others that sometimes are.
# It is closed if its zeros are, even so, less likely than the second number.
QUIETER, CHANCE = 1.5, 0.02
# So many phases that are never 0 count among those others, so that one stray value decides nothing.
STEADY_PHASES = 2
# A closed month is 0 for at least so many days. A Sunday or a stray row is not one.
FEWEST_EMPTY_DAYS = 7
# Known columns open a step if their effect passes that at any closed one by this many deviations.
OPENING_EFFECT = 0.25
# A series with too few years to tell is taken to close when this share of the others do.
SHARED = 0.8


@dataclass(frozen=True)
class ClosedMonths:
    """The first axis is a series' code. The last of the 13 months stands for steps that span two.

    Code 0 holds the months that nearly all series share, for new ones. A series with too few years
    of its own has them too, unless it has been open when most others close.

    Attributes:
        closed: (codes, targets, months).
        effects: The same shape: the highest effect of the known columns in each closed month.
        assumed: (codes, targets, 1) those that have yet to meet a shared month, or to run at all.
    """

    closed: NDArray[np.bool_]
    effects: NDArray[np.float64]
    assumed: NDArray[np.bool_] | None = None

    @classmethod
    def fit(
        cls, panel: Panel, series: int, before: Self | None, learned: int = 0, share: bool = True
    ) -> Self | None:
        """For a model of so many `series`. What was closed `before` stays so until it opens.

        So many series were `learned` from other rows too. Without `share`, each stands alone.
        """
        grid, shape = panel.grid, (series + 1, panel.actual.shape[1], MONTH.size + 1)
        if not _has_months(grid.clock) or not (before or (panel.actual == 0).any()):
            return before
        codes, months = panel.codes[run_numbers(grid.lengths)], months_of(grid.clock, grid.steps())
        visits = run_starts(codes, months)
        cells = codes[visits, None], np.arange(shape[1]), months[visits, None]
        steps = np.add.reduceat(np.isfinite(panel.actual), visits, dtype=np.int64)
        was_open = np.logical_or.reduceat(abs(panel.actual) > 0, visits)
        # Rows that end on New Year's Day say little of that January.
        most = pd.DataFrame(steps).groupby(codes[visits]).transform("max").to_numpy()
        seen, opened, effects = np.zeros(shape), np.zeros(shape), np.full(shape, -np.inf)
        np.add.at(seen, cells, was_open | (3 * steps > most))
        np.add.at(opened, cells, was_open)
        at_zero = np.where(panel.actual == 0, known_effect(panel), -np.inf)
        np.maximum.at(effects, cells, np.maximum.reduceat(at_zero, visits))
        closed = np.zeros(shape, bool)
        closed[1:, :, :-1] = closed_phases(seen[1:, :, :-1], opened[1:, :, :-1], FEWEST_YEARS)
        assumed, ran = np.zeros((*shape[:2], 1), bool), opened.sum(axis=2, keepdims=True) > 0
        if before:
            old = slice(len(before.closed))
            assumed[old] = False if before.assumed is None else before.assumed
            ran[old] |= before.closed.any(axis=2, keepdims=True)
            closed[old] |= before.closed & (opened[old] == 0)
            # What was only assumed is judged again.
            closed[1:] &= ~assumed[1:] | (seen[1:] >= FEWEST_YEARS)
            np.maximum(effects[old], before.effects, out=effects[old], where=before.closed)
        if share:
            # These rows need not show that a learned series was open.
            is_young = assumed | (np.arange(len(closed)) > learned)[:, None, None]
            undecided = is_young & ~closed & (opened == 0)
            shared, fits = _shared(closed, opened > 0, undecided)
            usual, lent = typical(effects[1:], closed[1:]), undecided & shared & fits & ran
            closed |= lent
            np.maximum(effects, usual, out=effects, where=lent)
            closed[0], effects[0] = shared, usual
            assumed[:] = lent.any(axis=2, keepdims=True) | (is_young & ~ran)
            assumed &= ~(closed & (seen > 0)).any(axis=2, keepdims=True)
            assumed[0] = True
        return cls(closed, np.where(closed, effects, 0.0), assumed) if closed.any() else None

    def ahead(self, panel: Panel, origins: Origins, layout: WindowLayout, length: int) -> Flags:
        closed, is_assumed = self._ahead(panel, origins, layout, length)
        return closed & ~is_assumed

    def doubted(
        self,
        panel: Panel,
        origins: Origins,
        layout: WindowLayout,
        length: int,
        quantiles: tuple[float, ...],
    ) -> Floats:
        """As `Reopening.ahead`, where a closure is only assumed: 0, or up to the recent values."""
        closed, is_assumed = self._ahead(panel, origins, layout, length)
        recent = panel.look_back(panel.actual, origins, min(length, layout.shortest_stoppage))
        highest = np.nan_to_num(recent).max(axis=1, initial=0)[:, None, None]
        values = highest * (sides(quantiles) > 0)
        return np.where((closed & is_assumed)[..., None], values, np.nan)

    def _ahead(
        self, panel: Panel, origins: Origins, layout: WindowLayout, length: int
    ) -> tuple[Flags, Flags]:
        """The closed steps, and whether each origin has only the other series to go by.

        None is closed while the last `length` steps hold a value in a closed month.
        """
        rows, targets = origins.ahead(-length, layout.reach).clip(0), origins.targets[:, None]
        months = months_of(panel.grid.clock, panel.steps_of(rows.ravel())).reshape(rows.shape)
        whose = panel.codes[panel.series_of(origins.rows), None], targets
        window = panel.look_back(panel.actual, origins, length)
        closed = self.closed[*whose, months] & apply_to(panel, origins)
        is_assumed = ~(closed[:, :length] & (window == 0)).any(axis=1, keepdims=True)
        is_assumed &= False if self.assumed is None else self.assumed[*whose, 0]
        closed &= ~(closed[:, :length] & (abs(window) > 0)).any(axis=1, keepdims=True)
        closed &= (
            known_effect(panel)[rows, targets] <= self.effects[*whose, months] + OPENING_EFFECT
        )
        return closed[:, length + layout.gap :], is_assumed

    def defied(self, grid: Grid, actual: Floats, new: Flags) -> Flags | None:
        """(rows, targets): whether a `new` series has yet been open when most others close."""
        usual = self.closed[0] | (self.closed[1:].mean(axis=0) >= 0.5)
        if not (new.any() and usual.any()):
            return None
        is_open = usual.T[months_of(grid.clock, grid.steps())] & (abs(actual) > 0)
        return highest_so_far(grid, is_open & new[run_numbers(grid.lengths), None])


def _shared(closed: Flags, opened: Flags, undecided: Flags) -> tuple[Flags, Flags]:
    """The months that nearly all series close, and (codes, targets, 1) the series that fit them."""
    closing, decided = closed[1:].sum(axis=0), (~undecided[1:]).sum(axis=0).clip(1)
    shared = (closing >= SHARED * decided) | (closed[0] & ~opened[1:].any(axis=0))
    # Those that stay open may be what keeps a month from being shared.
    defied = opened & (2 * closing >= decided)
    return shared, ~np.asarray(defied.any(axis=2, keepdims=True))


def apply_to(panel: Panel, origins: Origins) -> Flags:
    """(origins, 1): whether the closed months hold. A new series may have defied them."""
    coded = panel.codes[panel.series_of(origins.rows), None] > 0
    own = panel.own_season
    return coded if own is None else coded | ~own[origins.rows, origins.targets, None]


def typical(values: Floats, counted: Flags) -> Floats:
    """The median over the first axis of the values that are `counted`, or 0."""
    by_cell = np.where(counted, values, np.nan).reshape(len(values), -1).T
    return quantile_present(by_cell, 0.5).reshape(values.shape[1:])


def new_with_empty_month(panel: Panel) -> Flags:
    """(series,): those that were not learned, and hold a month of nothing but zeros."""
    grid, new = panel.grid, panel.codes == 0
    if not (new.any() and _has_months(grid.clock) and (panel.actual == 0).any()):
        return np.zeros_like(new)
    series = run_numbers(grid.lengths)
    visits = run_starts(series, months_of(grid.clock, grid.steps()))
    zeros = np.add.reduceat(panel.actual == 0, visits, dtype=np.int64)
    empty = zeros * (grid.clock.seconds or 0) >= FEWEST_EMPTY_DAYS * DAY
    empty &= ~np.logical_or.reduceat(abs(panel.actual) > 0, visits)
    return new & np.isin(np.arange(len(new)), series[visits][empty.any(axis=1)])


def closed_in_season(panel: Panel, origins: Origins, layout: WindowLayout, length: int) -> Flags:
    """(origins, horizon): the steps whose phase of a season was closed in the last `length`."""
    window = panel.look_back(panel.actual, origins, length)
    rows = origins.ahead(-length, layout.reach).clip(0)
    effect = known_effect(panel)[rows, origins.targets[:, None]]
    found, was_open, seasons = np.zeros(rows.shape, bool), abs(window) > 0, layout.visible_seasons
    for season in seasons:
        cells = _cells(panel, rows, season)
        closed = _closed_cells(window, cells, season)[cells]
        usual = np.where(closed[:, :length] & (window == 0), effect[:, :length], -np.inf)
        found |= closed & (effect <= usual.max(axis=1, keepdims=True) + OPENING_EFFECT)
    if len(seasons) > 1:
        # An hour that first opened within the last week may now open on the other days too.
        cells = _cells(panel, rows, min(seasons))
        opened, early = cells[:, :length][was_open], was_open.nonzero()[1] < length - max(seasons)
        found &= ~np.isin(cells, np.setdiff1d(opened, opened[early]))
    return found[:, length + layout.gap :]


def just_opened(panel: Panel, origins: Origins, layout: WindowLayout, length: int) -> Floats:
    """(origins, horizon): the latest working day's value at hours closed until a week ago, or 0.

    The seasons are called a day and a week here.
    """
    day, week = min(layout.visible_seasons), max(layout.visible_seasons)
    window = panel.look_back(panel.actual, origins, length)
    cells = _cells(panel, origins.ahead(-length, layout.reach).clip(0), day)
    behind, ahead = cells[:, :length], cells[:, length:]
    applies = _closed_cells(window[:, : length - week], cells, day)[ahead]
    if not applies.any():
        return np.zeros((len(origins), layout.horizon))
    was_open, steps = abs(window) > 0, np.arange(length)
    totals = np.pad(was_open.cumsum(axis=1), [(0, 0), (1, 0)])
    before, after = (totals[:, (steps + n).clip(0, length)] for n in (-(day // 2), day // 2))
    working, latest = after > before, np.zeros(len(origins) * day, np.intp)
    shown = working & np.isfinite(window)
    np.maximum.at(latest, behind[shown], shown.nonzero()[1])
    applies &= (latest[ahead] > 0) & working[:, length - week + np.arange(layout.reach) % week]
    values = np.nan_to_num(np.take_along_axis(window, latest[ahead], axis=1))
    return (values * applies)[:, layout.gap :]


def _cells(panel: Panel, rows: Ints, season: int) -> Ints:
    """For `rows`, (origins, steps): a number for each origin and phase, by the local clock."""
    local = rows if panel.shifts is None else rows + panel.shifts[rows]
    return np.arange(len(rows))[:, None] * season + local % season


def _closed_cells(window: Floats, cells: Ints, season: int) -> Flags:
    """For each number of a cell, whether it is closed in `window`, which begins with `cells`."""
    behind = cells[:, : window.shape[1]]
    seen, opened = (
        np.bincount(behind[flags], None, len(window) * season).reshape(-1, season)
        for flags in (np.isfinite(window), abs(window) > 0)
    )
    return closed_phases(seen, opened, FEWEST_SEASONS).ravel()


def closed_phases(seen: Floats | Ints, opened: Floats | Ints, fewest: int) -> Flags:
    """From how often each phase, along the last axis, was seen and was other than 0."""

    def total(counts: Floats | Ints | Flags, where: Flags | bool = True) -> Floats:
        return np.sum(counts, axis=-1, keepdims=True, where=where)

    mixed, steady = (opened > 0) & (opened < seen), (opened > 0) & (opened == seen)
    share = STEADY_PHASES / total(steady).clip(STEADY_PHASES)
    others = total(seen, mixed) + share * total(seen, steady)
    chance = (QUIETER * total(seen - opened, mixed) / others.clip(1)).clip(max=1) ** seen
    return (opened == 0) & (seen >= fewest) & (chance <= CHANCE) & (total(opened) >= FEWEST_OPEN)


def _has_months(clock: Clock) -> bool:
    return (clock.seconds or np.inf) <= MONTH.longest_step


def months_of(clock: Clock, steps: Ints) -> Ints:
    """From 0 to 11. A week may be dated by either end, so it gets 12 if a neighbour's differs."""
    where, distinct = pd.factorize(steps)
    near = int(DAY < (clock.seconds or 0) < 28 * DAY)
    first, last = (MONTH.read(local_times(clock, distinct + n).to_numpy()) for n in (-near, near))
    return np.where(first == last, first, MONTH.size)[where]


def known_effect(panel: Panel) -> Floats:
    effect = panel.opening_effect
    return np.broadcast_to(0.0, panel.actual.shape) if effect is None else effect
