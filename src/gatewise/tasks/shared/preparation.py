"""From raw columns to the numbers a network reads, fitted on training rows alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gatewise.arrays import Floats, Ints, run_containing
from gatewise.errors import GatewiseError
from gatewise.tasks.shared.settings import PreparationSettings
from gatewise.wording import listed

MAX_CATEGORIES = 10_000
# Whitening lifts a direction by 1 / sqrt(variance + ridge), so a repeated column stays tame.
WHITENING_RIDGE = 1e-3
# An input is far out when it leaves the training range by this many times that range's width.
FAR_OUTSIDE = 1.0
# Standardised values stop here, so that a wild reading cannot overflow float32.
LARGEST = 1e6
DOWNTIME_WORDS = {"true": 1, "yes": 1, "y": 1, "false": 0, "no": 0, "n": 0}

# A column for each category: a Categorical, or texts with None or NaN for a blank.
Labels = Sequence[Any]


@dataclass(frozen=True)
class Scaler:
    """Each channel's mean, deviation and range. Gaps are ignored; a constant has scale 1."""

    mean: Floats
    scale: Floats
    low: Floats
    high: Floats

    @classmethod
    def fit(cls, values: Floats) -> Self:
        """Measure `values`, which is (rows, channels)."""
        table = pd.DataFrame(values, dtype=np.float64)
        mean, deviation, low, high = (
            np.nan_to_num(statistic.to_numpy(np.float64))
            for statistic in (table.mean(), table.std(ddof=0), table.min(), table.max())
        )
        return cls(mean, np.where(high > low, deviation, 1.0), low, high)

    def apply(self, values: Floats) -> Floats:
        return (values - self.mean) / self.scale

    def invert(self, values: Floats) -> Floats:
        return values * self.scale + self.mean

    @cached_property
    def _tolerated(self) -> tuple[Floats, Floats]:
        margin = FAR_OUTSIDE * np.maximum(self.high - self.low, self.scale)
        return self.low - margin, self.high + margin

    def warnings(self, values: Floats, names: tuple[str, ...], leeway: float = 0) -> list[str]:
        """A line for each channel that goes far outside its range, and `leeway` deviations more."""
        low, high = self._tolerated
        excess = np.maximum(low - values, values - high)
        if not (excess > 0).any():
            return []
        return [
            self.warning(i, names[i], values[np.nanargmax(excess[:, i]), i])
            for i in np.flatnonzero((excess > leeway * self.scale).any(axis=0)).tolist()
        ]

    def warning(self, channel: int, name: str, value: float, is_far: bool = True) -> str:
        span = f"its training range of {self.low[channel]:g} to {self.high[channel]:g}"
        if is_far:
            return f'"{name}" reaches {value:g}, far outside {span}. Check its unit.'
        return f'"{name}" reaches {value:g}, outside {span}. Its effect there is a guess.'

    def state(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name).tolist() for each in fields(self)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(**{name: np.array(values, np.float64) for name, values in state.items()})


@dataclass(frozen=True)
class Preparation:
    """Standardises, whitens and clamps numeric columns, and numbers the categories of the rest."""

    numeric: tuple[str, ...]
    categories: dict[str, tuple[str, ...]]
    scaler: Scaler
    whitening: Floats | None = None
    clamp: float | None = None

    @classmethod
    def fit(cls, frame: pd.DataFrame, settings: PreparationSettings) -> Self:
        """Fit on `frame`, which holds the input columns of the training rows."""
        numeric = tuple(name for name in frame if pd.api.types.is_numeric_dtype(frame[name]))
        categories = {name: _categories(frame[name]) for name in frame if name not in numeric}
        values = _numbers(frame, numeric)
        scaler = Scaler.fit(values)
        whitening = _zca(np.nan_to_num(scaler.apply(values))) if settings.whiten else None
        return cls(numeric, categories, scaler, whitening if numeric else None, settings.clamp)

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns in the order that `transform` gives them."""
        return (*self.numeric, *self.categories)

    @property
    def width(self) -> int:
        return len(self.columns)

    @property
    def category_sizes(self) -> tuple[int, ...]:
        """How many codes each category has, counting 0 for a missing or new value."""
        return tuple(len(values) + 1 for values in self.categories.values())

    def split(
        self, columns: pd.DataFrame | Mapping[str, Any], rows: int = 0
    ) -> tuple[Floats, Labels]:
        """The numbers, as (rows, numeric), and the categories. A mapping comes with its `rows`."""
        if isinstance(columns, pd.DataFrame):
            labels = [pd.Categorical(columns[name]) for name in self.categories]
            return _numbers(columns, self.numeric), labels
        numbers = np.array([columns[name] for name in self.numeric], np.float64)
        return numbers.reshape(len(self.numeric), rows).T, [columns[n] for n in self.categories]

    def transform(self, frame: pd.DataFrame, starts: Ints | None = None) -> NDArray[np.float32]:
        return self.apply(*self.split(frame), starts)

    def apply(
        self, numbers: Floats, labels: Labels, starts: Ints | None = None
    ) -> NDArray[np.float32]:
        """(rows, width), with no NaN. `starts` holds the first row of each series."""
        values = self.scaler.apply(fill_forward(numbers, starts))
        values[np.isnan(values)] = 0
        if self.whitening is not None:
            values = values @ self.whitening
        limit = self.clamp or LARGEST
        prepared = np.empty((len(values), self.width), np.float32)
        prepared[:, : len(self.numeric)] = values.clip(-limit, limit)
        for position, (name, column) in enumerate(zip(self.categories, labels, strict=True)):
            prepared[:, len(self.numeric) + position] = self._codes(name, column)
        return prepared

    def warnings(self, numbers: Floats, labels: Labels, leeway: float = 0) -> list[str]:
        """A line for each column that holds something unlike the training rows."""
        return self.scaler.warnings(numbers, self.numeric, leeway) + self.new_categories(labels)

    def new_categories(self, labels: Labels) -> list[str]:
        lines = []
        for name, column in zip(self.categories, labels, strict=True):
            unknown = (self._codes(name, column) == 0) & ~pd.isna(column)
            if unknown.any():
                new = listed(list(pd.unique(column[unknown])), 5)
                lines.append(f'"{name}" holds {new}, not seen in training: read as unknown.')
        return lines

    def state(self) -> dict[str, Any]:
        return {
            "numeric": list(self.numeric),
            "categories": [[name, list(values)] for name, values in self.categories.items()],
            "scaler": self.scaler.state(),
            "whitening": None if self.whitening is None else self.whitening.tolist(),
            "clamp": self.clamp,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(
            tuple(state["numeric"]),
            {name: tuple(values) for name, values in state["categories"]},
            Scaler.from_state(state["scaler"]),
            None if state["whitening"] is None else np.array(state["whitening"]),
            state["clamp"],
        )

    @cached_property
    def _numbering(self) -> dict[str, dict[str, int]]:
        return {
            name: {value: code for code, value in enumerate(values, 1)}
            for name, values in self.categories.items()
        }

    def _codes(self, name: str, column: Any) -> Ints:
        if isinstance(column, pd.Categorical):
            return np.append(self._codes(name, column.categories.astype("str")), 0)[column.codes]
        return np.array([self._numbering[name].get(label, 0) for label in column], np.intp)


def fill_forward(values: Floats, starts: Ints | None = None) -> Floats:
    """Carry each channel's last value over its gaps, never from one series into the next."""
    present = ~np.isnan(values)
    if present.all():
        return values
    if starts is not None:
        present[starts] = True
    source = np.maximum.accumulate(present * np.arange(len(values))[:, None], axis=0)
    return np.take_along_axis(values, source, axis=0)


def shift(values: Floats, lag: int, starts: Ints | None = None) -> Floats:
    """The value `lag` rows earlier in the same series, or NaN where there is none."""
    rows = np.arange(len(values))
    first = 0 if starts is None else starts[run_containing(starts, rows)]
    return np.where((rows - lag >= first)[:, None], values[np.maximum(rows - lag, 0)], np.nan)


def difference(values: Floats, lag: int, starts: Ints | None = None) -> Floats:
    """The change over `lag` rows. Each series' first `lag` rows are NaN."""
    return values - shift(values, lag, starts)


def take_log(values: Floats, column: str) -> Floats:
    """log(1 + value), so that zeros are allowed."""
    if (values < 0).any():
        raise GatewiseError(
            f'column "{column}" holds {np.nanmin(values):g}, and --log needs values of 0 or more. '
            "Correct it, or train without --log."
        )
    return np.log1p(values)


def undo_log(values: Floats) -> Floats:
    return np.expm1(np.minimum(values, np.log(np.finfo(np.float32).max), dtype=np.float64))


def downtime_flags(column: pd.Series) -> NDArray[np.bool_]:
    """True where the column is non-zero, true or yes. An empty cell is not downtime."""
    if not pd.api.types.is_numeric_dtype(column):
        flags = column.astype("str").str.strip().str.lower().map(DOWNTIME_WORDS)
        unclear = column[flags.isna() & column.notna()]
        if len(unclear):
            raise GatewiseError(
                f'the --downtime column "{column.name}" holds "{unclear.iloc[0]}". '
                "Mark downtime with 1 or true, and other steps with 0, false or an empty cell."
            )
        column = flags
    return np.nan_to_num(column.to_numpy(np.float64, na_value=np.nan)) != 0


def _numbers(frame: pd.DataFrame, names: tuple[str, ...]) -> Floats:
    return frame[list(names)].to_numpy(np.float64, na_value=np.nan)


def _categories(column: pd.Series) -> tuple[str, ...]:
    values = column.dropna().astype("str").unique()
    if len(values) > MAX_CATEGORIES:
        raise GatewiseError(
            f'column "{column.name}" has {len(values):,} different texts, and a category may have '
            f"{MAX_CATEGORIES:,}. Leave it out of the inputs, or group its values."
        )
    return tuple(sorted(values))


def _zca(standardised: Floats) -> Floats:
    """The symmetric matrix that decorrelates the channels while moving them the least."""
    variances, axes = np.linalg.eigh(standardised.T @ standardised / len(standardised))
    return (axes / np.sqrt(variances.clip(0) + WHITENING_RIDGE)) @ axes.T
