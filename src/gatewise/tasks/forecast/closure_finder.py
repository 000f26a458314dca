"""Which steps of a forecast are closed, and which open or close where the network cannot tell."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gatewise.arrays import Flags, Floats
from gatewise.notes import warn
from gatewise.tasks.forecast.closures import (
    ClosedMonths,
    closed_in_season,
    just_opened,
    typical,
)
from gatewise.tasks.forecast.columns import ForecastColumns
from gatewise.tasks.forecast.layout import WindowLayout
from gatewise.tasks.forecast.own_months import OwnMonths, own_months
from gatewise.tasks.forecast.panel import Origins, Panel
from gatewise.tasks.forecast.reopening import Reopening
from gatewise.tasks.shared.preparation import undo_log
from gatewise.wording import quoted


class Closures(NamedTuple):
    """What `ClosureFinder.closed` and `turning` give."""

    closed: Flags
    turning: Floats | None


@dataclass(frozen=True)
class ClosureFinder:
    """It judges an origin by its last `length` steps, and copies a few of them at a time."""

    panel: Panel
    layout: WindowLayout
    columns: ForecastColumns
    quantiles: tuple[float, ...]
    length: int
    in_parts: Callable[[Origins], Iterable[Origins]]

    def at(self, origins: Origins) -> Closures:
        owns = self.own_months(origins)
        closed = self.by_window(origins) | self.by_history(origins, owns)
        return Closures(closed, self.turning(origins, self.as_last_year(origins, owns)))

    def own_months(self, origins: Origins) -> list[OwnMonths]:
        return list(own_months(self.panel, origins, self.columns))

    def closed(self, origins: Origins) -> Flags:
        """(origins, horizon): the steps at times when the target has always been 0."""
        return self.by_window(origins) | self.by_history(origins, self.own_months(origins))

    def by_window(self, origins: Origins) -> Flags:
        """The closures that need no more than the window and what was learned."""
        closed = np.zeros((len(origins), self.layout.horizon), bool)
        learned = self.columns.closed_months, self.columns.switches
        if len(origins) and self._has_closures:
            finders = [closed_in_season] if (self.panel.actual == 0).any() else []
            for find in finders + [each.ahead for each in learned if each]:
                closed |= self._by_parts(find, self.panel, origins)
        return closed

    def by_history(self, origins: Origins, owns: list[OwnMonths]) -> Flags:
        """The closed months of new series."""
        closed = np.zeros((len(origins), self.layout.horizon), bool)
        for own in owns if self._has_closures else ():
            closed[own.places] = self._by_parts(own.months.ahead, own.panel, origins[own.places])
        return closed

    def just_opened(self, origins: Origins) -> Floats | None:
        """As `closures.just_opened`, or None where no hour can have."""
        has_hours = self._has_closures and len(self.layout.visible_seasons) > 1
        if not (has_hours and len(origins) and (self.panel.actual == 0).any()):
            return None
        return self._by_parts(just_opened, self.panel, origins)

    def if_not_switched_off(self, origins: Origins, closed: Flags) -> Floats | None:
        """As `Switches.in_doubt` at the steps that are not `closed`, or None if none can be."""
        if not ((switches := self.columns.switches) and switches.twins.any() and len(origins)):
            return None
        levels = np.where(closed, np.nan, self._by_parts(switches.in_doubt, self.panel, origins))
        if np.isfinite(levels).any():
            places = np.unique(switches.values[switches.twins.any(axis=1), 1]).astype(np.intp)
            names = " and ".join(quoted(self.columns.covariates[place]) for place in places)
            warn(
                f"In training, {names} only marked a closure together. Where one now marks it "
                "alone, the interval holds both outcomes. Train with only the one that decides."
            )
        return levels

    def turning(self, origins: Origins, yearly: Floats | None) -> Floats | None:
        """(origins, horizon, 1 + quantiles) where a series opens or may close, and else NaN.

        `yearly` is from `as_last_year`, which may need more history than this panel holds.
        """
        if not len(origins):
            return None
        found = yearly, self._switched_on(origins), self._doubted(origins)
        if not (given := [each for each in found if each is not None]):
            return None
        return reduce(lambda first, second: np.where(np.isnan(first), second, first), given)

    def as_last_year(self, origins: Origins, owns: list[OwnMonths]) -> Floats | None:
        """As `Reopening.ahead`, by what was learned or else by a new series' own history."""
        columns = self.columns
        if not (len(origins) and (columns.reopening or owns)):
            return None
        values = np.full((len(origins), self.layout.horizon, 1 + len(self.quantiles)), np.nan)
        if columns.reopening and columns.closed_months:
            values = self._ahead(columns.reopening, columns.closed_months, self.panel, origins)
        for own in owns:
            if reopening := Reopening.fit(own.history, own.months, None):
                asked = own.months, own.panel, origins[own.places]
                values[own.places] = self._ahead(reopening, *asked)
        return values

    def _ahead(
        self, reopening: Reopening, months: ClosedMonths, coded: Panel, origins: Origins
    ) -> Floats:
        asked = self.layout, self.length, months, self.quantiles
        signed = partial(self.columns.has_been_negative, self.panel)
        return np.concatenate(
            [reopening.ahead(coded, x, *asked, signed(x)) for x in self.in_parts(origins)]
        )

    def _switched_on(self, origins: Origins) -> Floats | None:
        panel, columns, parts = self.panel, self.columns, []
        # A peak does not show the level of sparse counts, and their quantiles are not normal.
        if columns.counts or not (switches := columns.switches):
            return None
        # A median, as is the typical level of `OpenLevels`.
        usual, levels = typical(columns.centre, columns.window_std > 0), panel.centre
        effect = panel.effect
        if columns.preparation.log:
            usual, levels, effect = undo_log(usual), undo_log(levels), None
        scales = levels / np.where(usual > 0, usual, np.inf)
        for x in self.in_parts(origins):
            off = switches.off(panel, x, self.layout.lookback, self.layout.reach)
            window = switches.look_back(panel, panel.actual, x, self.layout.lookback)
            own = scales[panel.series_of(x.rows), x.targets], columns.has_been_negative(panel, x)
            parts.append(
                switches.levels.ahead(
                    panel, x, self.layout, window, off, self.quantiles, *own, effect
                )
            )
        return np.concatenate(parts)

    def _doubted(self, origins: Origins) -> Floats | None:
        if not ((months := self.columns.closed_months) and self._has_closures):
            return None
        doubted = partial(months.doubted, quantiles=self.quantiles)
        return self._by_parts(doubted, self.panel, origins)

    @property
    def _has_closures(self) -> bool:
        """Older files may lack the bounds, or the direct path by which an opening is foreseen."""
        columns = self.columns
        return bool(columns.bounds and (columns.direct or not columns.known.columns))

    def _by_parts(self, find: Callable[..., Any], panel: Panel, origins: Origins) -> NDArray[Any]:
        parts = self.in_parts(origins)
        return np.concatenate([find(panel, x, self.layout, self.length) for x in parts])
