"""The static columns: what holds for a whole series, and the level that it suggests."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gatewise.arrays import Flags, Floats, run_numbers
from gatewise.data import Grid
from gatewise.errors import GatewiseError
from gatewise.tasks.forecast.curves import Curves
from gatewise.tasks.shared.preparation import Preparation
from gatewise.tasks.shared.settings import PreparationSettings


@dataclass(frozen=True)
class Attributes:
    """For each target, `curves` give asinh(level / unit), a log that allows zero and below."""

    preparation: Preparation
    curves: list[Curves]
    units: NDArray[np.float64]

    @classmethod
    def fit(cls, grid: Grid, names: tuple[str, ...], levels: Floats, trained: Flags) -> Self:
        """`levels` is each series' mean, as (series, targets). Only the `trained` have one."""
        _check_constant(grid, names)
        frame, levels = static_frame(grid, names)[trained], levels[trained]
        preparation = Preparation.fit(frame, PreparationSettings())
        x = preparation.transform(frame, np.arange(len(frame)))
        is_category = np.arange(x.shape[1]) >= len(preparation.numeric)
        units = np.maximum(abs(levels).mean(axis=0) / 100, 1e-30)
        blocks, weights = np.zeros(len(x), np.intp), np.ones(len(x))
        curves = [
            Curves.fit(x, y, is_category, blocks, weights, median=False)
            for y in np.arcsinh(levels / units).T
        ]
        return cls(preparation, curves, units)

    def of(self, grid: Grid) -> tuple[NDArray[np.float32], Floats]:
        """Each series' prepared attributes, and the level of each target that they suggest."""
        return self.of_frame(static_frame(grid, self.preparation.columns))

    def of_frame(self, frame: pd.DataFrame) -> tuple[NDArray[np.float32], Floats]:
        x = self.preparation.transform(frame, np.arange(len(frame)))
        return x, np.sinh(np.column_stack([curves(x) for curves in self.curves])) * self.units

    def warnings(self, grid: Grid) -> list[str]:
        frame = static_frame(grid, self.preparation.columns)
        return self.preparation.warnings(*self.preparation.split(frame))


def static_frame(grid: Grid, names: tuple[str, ...]) -> pd.DataFrame:
    """A row for each series, with the last value that it has. An id column is a category."""
    columns = {}
    for name in names:
        if name in grid.ids:
            columns[name] = grid.ids[name].astype("str").to_numpy()
            continue
        rows = np.where(pd.isna(grid.columns[name]), -1, np.arange(grid.offsets[-1]))
        last = np.maximum.reduceat(rows, grid.offsets[:-1])
        columns[name] = pd.api.extensions.take(grid.columns[name], last, allow_fill=True)
    return pd.DataFrame(columns)


def _check_constant(grid: Grid, names: tuple[str, ...]) -> None:
    series = run_numbers(grid.lengths)
    for name in (name for name in names if name not in grid.ids):
        column = pd.Series(grid.columns[name])
        # Resampling a constant may move its last digit.
        column = column.astype(np.float32) if column.dtype == np.float64 else column
        if len(varying := np.flatnonzero(column.groupby(series).nunique() > 1)):
            first, second = column[series == varying[0]].dropna().unique()[:2]
            raise GatewiseError(
                f'{grid.name}: the --static column "{name}" is both {first} and {second} in '
                f"{grid.label(varying[0]) or 'the one series'}. Name a column that changes over "
                "time in --known or --past."
            )
