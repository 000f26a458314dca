"""Forecasts made at some origins, and the table that users get."""

from collections.abc import Container
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from gatewise.arrays import Flags, Floats, Ints
from gatewise.tasks.forecast.intervals import quantile_name
from gatewise.tasks.forecast.layout import WindowLayout
from gatewise.tasks.forecast.panel import Origins, Panel

RESULT_COLUMNS = ("origin", "time", "target", "actual", "forecast", "seen")


@dataclass(frozen=True)
class Forecasts:
    """`values` is (origins, horizon, 1 + quantiles), in the target's units.

    They are all 0 at the steps that are `closed`, which is (origins, horizon). At those that are
    `turning` a series opens or may close, and they are not the network's.
    """

    panel: Panel
    origins: Origins
    layout: WindowLayout
    quantiles: tuple[float, ...]
    values: Floats
    closed: Flags
    turning: Flags

    @cached_property
    def rows(self) -> Ints:
        """(origins, horizon): the panel row of each step forecast."""
        return self.origins.ahead(self.layout.gap, self.layout.reach)

    @cached_property
    def series(self) -> Ints:
        return self.panel.series_of(self.origins.rows)

    @cached_property
    def actual(self) -> Floats:
        return self.panel.actual[self.rows, self.origins.targets[:, None]]

    @property
    def was_open(self) -> Flags:
        """Only these steps test an interval. Any would cover a night that was closed, as ever."""
        return ~self.closed | (self.actual != 0)

    def __getitem__(self, which: Ints) -> Self:
        return self._part(which, origins=self.origins[which])

    def first(self, steps: int) -> Self:
        return self._part(np.s_[:, :steps], layout=replace(self.layout, horizon=steps))

    def _part(self, index: Any, **changes: Any) -> Self:
        arrays = {name: getattr(self, name)[index] for name in ("values", "closed", "turning")}
        return replace(self, **arrays, **changes)

    def table(self) -> pd.DataFrame:
        """A row for each step: the ids, the time, the forecast and its quantiles."""
        return pd.DataFrame(self.columns())

    def columns(self) -> dict[str, Any]:
        return self.keys() | value_columns(self.values, self.quantiles)

    def keys(self, with_origin: bool = False, ids: pd.DataFrame | None = None) -> dict[str, Any]:
        """The columns that name each step. `ids` may stand in for those of the series."""
        grid, horizon = self.panel.grid, self.layout.horizon
        series = np.repeat(self.series, horizon)
        columns: dict[str, Any] = {
            id_name(str(name)): cells.array.take(series)
            for name, cells in (grid.ids if ids is None else ids).items()
        }
        if with_origin:
            columns["origin"] = self._times(np.repeat(self.origins.rows, horizon))
        columns["time"] = self._times(self.rows.ravel())
        if len(grid.targets) > 1:
            columns["target"] = pd.Index(grid.targets)[np.repeat(self.origins.targets, horizon)]
        return columns

    def _times(self, rows: Ints) -> pd.Index:
        if len(self.origins) == 1:
            return self.panel.grid.clock.times(self.panel.steps_of(rows))
        where, distinct = pd.factorize(rows)
        return self.panel.grid.clock.times(self.panel.steps_of(distinct))[where]


def value_columns(values: Floats, quantiles: tuple[float, ...]) -> dict[str, Floats]:
    names = ["forecast", *map(quantile_name, quantiles)]
    return dict(zip(names, values.reshape(-1, len(names)).T, strict=True))


def id_name(name: str, taken: Container[str] = RESULT_COLUMNS) -> str:
    """What an id column is called in a table that has columns of its own."""
    return f"{name}_id" if name in taken else name
