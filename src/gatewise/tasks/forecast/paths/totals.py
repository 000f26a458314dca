"""Which steps of which series make up each total."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.sparse import csc_array, csr_array

from gatewise.arrays import Flags, Floats, Ints, run_numbers
from gatewise.data import Grid
from gatewise.data.reading.cells import name_key
from gatewise.errors import GatewiseError
from gatewise.notes import note, warn
from gatewise.tasks.forecast.extent import observed_lengths
from gatewise.tasks.forecast.forecasts import Forecasts
from gatewise.tasks.forecast.settings import TotalSettings
from gatewise.wording import counted, listed, quoted


@dataclass(frozen=True)
class Totals:
    """Sums of the steps of some forecasts.

    Attributes:
        parts: (totals, origins * horizon), 1 where a step belongs to a total.
        groups: For each series, what the series that are added up have in common.
        occasions: For each origin, a number that those of one round of forecasts share.
        families: For each origin, a number that those which are added up share.
        span: How many steps each total covers.
    """

    forecasts: Forecasts
    parts: csr_array
    groups: pd.DataFrame
    occasions: Ints
    families: Ints
    span: int

    @classmethod
    def of(
        cls, forecasts: Forecasts, asked: TotalSettings, static: tuple[str, ...], replayed: bool
    ) -> Self:
        """If forecasts were `replayed`, only those made at one time are added up."""
        grid, horizon, span = forecasts.panel.grid, forecasts.layout.horizon, asked.sum_over or 1
        if span > horizon:
            raise GatewiseError(
                f"--sum-over {span} is more than the {counted(horizon, 'step')} of a forecast."
            )
        if horizon % span:
            note(f"No total covers the last {counted(horizon % span, 'step')} of {horizon:,}.")
        groups = groups_of(grid, asked.sum_by, static)
        occasions = when_made(forecasts) if replayed else np.zeros_like(forecasts.series)
        numbers = numbered(groups)
        keys = [numbers[forecasts.series], occasions, forecasts.origins.targets]
        steps = forecasts.panel.steps_of(forecasts.rows)
        members = pd.Series(steps[:, 0]).groupby(keys)
        first, earliest = (members.transform(end).to_numpy()[:, None] for end in ("max", "min"))
        if (first > earliest).any():
            warn("Some series end before others, so totals cover only the steps forecast for all.")
        if (members.transform("size") < np.bincount(numbers)[keys[0]]).any():
            warn("Some totals leave out series that had not begun by then, or had stopped.")
        blocks = (steps - first) // span
        whole = (blocks >= 0) & (first + (blocks + 1) * span <= earliest + horizon)
        if not whole.any():
            raise GatewiseError(
                f"{grid.name}: the series end at different times, and no total is forecast for all "
                "of them. Give each its latest rows."
            )
        families = members.ngroup().to_numpy()
        totals = np.unique((families[:, None] * horizon + blocks)[whole], return_inverse=True)[1]
        shape = (totals.max() + 1, steps.size)
        parts = csr_array((np.ones(len(totals)), (totals, np.flatnonzero(whole))), shape=shape)
        return cls(forecasts, parts, groups, occasions, families, span)

    def __len__(self) -> int:
        return self.parts.shape[0]

    @cached_property
    def first_steps(self) -> Ints:
        """For each total, the place of its first part among all the steps forecast."""
        return self.parts.indices[self.parts.indptr[:-1]]

    def add(self, values: Floats | Flags) -> Floats:
        """From (origins, horizon) to (totals,). A total with a missing part is missing."""
        return self.parts @ values.ravel()

    def add_some(self, origins: Ints, paths: Floats) -> tuple[Ints, Floats]:
        """The totals that `origins` are part of, and those parts' sums along each of `paths`."""
        horizon = self.forecasts.layout.horizon
        parts = self._by_step[:, (origins[:, None] * horizon + np.arange(horizon)).ravel()]
        totals = np.unique(parts.indices)
        return totals, parts[totals] @ paths.reshape(len(paths), -1).T

    @cached_property
    def _by_step(self) -> csc_array:
        return self.parts.tocsc()

    def keys(self, with_origin: bool = False) -> dict[str, Any]:
        """The columns that name each total. Its time is that of its first step."""
        steps = self.forecasts.keys(with_origin, self.groups)
        return {name: column[self.first_steps] for name, column in steps.items()}


class TotalForecasts(NamedTuple):
    """`values` is (totals, 1 + quantiles)."""

    of: Totals
    values: Floats

    def keys(self, with_origin: bool = False) -> dict[str, Any]:
        return self.of.keys(with_origin)


def groups_of(grid: Grid, names: tuple[str, ...], static: tuple[str, ...]) -> pd.DataFrame:
    """For each series, its values in the columns `names`: by default its ids, or "none"."""
    if not names:
        return grid.ids
    if not grid.clock.dated and np.ptp(observed_lengths(grid)):
        raise GatewiseError(
            f"{grid.name}: the series have no dates and differ in length, so --sum-by cannot tell "
            "which steps belong together. Train with --time."
        )
    columns, usable = {}, {name_key(name): name for name in (*static, *grid.ids)}
    for given in () if names == ("none",) and "none" not in usable else names:
        if (name := usable.get(name_key(given))) is None:
            have = f"The model has {listed(list(usable.values()))}" if usable else "It has none"
            raise GatewiseError(
                f"--sum-by takes the model's --id and --static columns, not {quoted(given)}. "
                f'{have}; "none" adds up all series.'
            )
        if name in grid.ids:
            columns[name] = grid.ids[name]
        else:
            columns[name] = pd.Series(grid.columns[name]).groupby(run_numbers(grid.lengths)).first()
    return pd.DataFrame(columns, pd.RangeIndex(grid.n_series))


def when_made(forecasts: Forecasts) -> Ints:
    """Without dates, that is counted from each series' end."""
    grid, rows = forecasts.panel.grid, forecasts.origins.rows
    if grid.clock.dated:
        return forecasts.panel.steps_of(rows)
    return rows - (grid.offsets[:-1] + observed_lengths(grid))[forecasts.series]


def numbered(groups: pd.DataFrame) -> Ints:
    """A number for each series, which those of one group share."""
    if groups.columns.empty:
        return np.zeros(len(groups), np.intp)
    return groups.groupby(list(groups), sort=False, observed=True, dropna=False).ngroup().to_numpy()
