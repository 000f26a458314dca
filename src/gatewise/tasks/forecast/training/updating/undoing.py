"""Simple mistakes that new rows may hold, each with the columns as they would be without it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gatewise.arrays import Floats, Ints, ranges
from gatewise.data import Grid
from gatewise.tasks.forecast.columns import ForecastColumns
from gatewise.tasks.forecast.extent import observed_lengths
from gatewise.tasks.forecast.training.updating.checks import (
    DEVIATIONS_AWAY,
    SHARE_OF_SERIES,
    STEADY_FACTOR,
    column_of,
    learned_inputs,
)
from gatewise.tasks.forecast.training.updating.jumps import WIDTHS, Course
from gatewise.tasks.forecast.training.updating.last_year import came_last_year
from gatewise.wording import quoted

# A holiday or a hot day often moves a real series by up to this factor.
SMALLEST_FACTOR = 1.3
# Some factor, or some other series, would explain any errors in fewer values than this.
FEWEST_VALUES = 7
# In a large panel a few series do leap, so a factor is tried for no smaller share of them.
MANY = 0.25
# Each try costs a backtest. None is made that takes inputs this many deviations further out.
MOST_INPUTS_TRIED, FURTHER_OUT = 4, 0.5
ROWS_COMPARED = 5_000
# A factor is tried for an input that changes this many times as much as it usually does. Otherwise
# a chance step of a noisy input would explain any change in its effect.
UNUSUAL, CHANGES_RECALLED = 2.0, 168
# The errors may correct such a factor by no more than this one.
MOST_CORRECTED = 1.5
# The common change of unit that no factor undoes. Kelvin is far outside any learned range.
TEMPERATURES: dict[str, Callable[[Floats], Floats]] = {
    "Fahrenheit to Celsius": lambda values: (values - 32) / 1.8,
    "Celsius to Fahrenheit": lambda values: 1.8 * values + 32,
}
# The earlier level is that of so many periods. A step back undoes this share of a factor.
PERIODS_RECALLED, MOST_OF_IT = 12, 0.75


class Undoing(NamedTuple):
    """`columns` replace those of the file, in `series`.

    Attributes:
        factor: What the target was divided by.
        nearer: How many deviations nearer to their learned means it brings the inputs.
        scaled: For an input's factor, gives the undoing that moves the values so many times as far.
    """

    cause: str
    columns: dict[str, Floats]
    series: Ints
    factor: float = 1.0
    nearer: float = 0.0
    scaled: "Callable[[float], Undoing] | None" = None


@dataclass(frozen=True)
class Suspects:
    """What may have spoiled the forecasts of `target`, from each series' row `starts` on.

    Attributes:
        first: The first steps from there, as in a `Breakdown`. The rows before them gave their
            forecasts.
        period: Whole seasons, and no fewer steps than those.
        records: Each column's figures for a `Course` of these series.
    """

    grid: Grid
    columns: ForecastColumns
    target: int
    starts: Ints
    first: pd.DataFrame
    period: int
    records: dict[str, Floats]

    def __iter__(self) -> Iterator[Undoing]:
        if (other := _likeliest_swap(self.first, "target", self.target)) is not None:
            yield self._swapped(self._name, self.grid.targets[other])
        yield from self._swapped_series()
        yield from self._target_units()
        ranked = sorted(self._inputs(), key=lambda each: -each[0])[:MOST_INPUTS_TRIED]
        yield from (undo()._replace(nearer=gain) for gain, undo in ranked if gain > -FURTHER_OUT)

    @property
    def _name(self) -> str:
        return self.grid.targets[self.target]

    @cached_property
    def _own(self) -> pd.DataFrame:
        return self.first[self.first["target"] == self.target]

    @cached_property
    def _series(self) -> Ints:
        return np.unique(self._own["series"])

    @cached_property
    def _counts(self) -> Ints:
        """How many steps each series has from its start to its last value."""
        return self.grid.offsets[:-1] + observed_lengths(self.grid) - self.starts

    def _rows(self, series: Ints) -> Ints:
        return ranges(self.starts[series], (self.grid.offsets[1:] - self.starts)[series])

    def _with(self, name: str, rows: Ints, values: Floats) -> dict[str, Floats]:
        column = self.grid.columns[name].copy()
        column[rows] = values
        return {name: column}

    def _swapped(self, one: str, other: str) -> Undoing:
        rows, given = self._rows(self._series), self.grid.columns
        undone = self._with(one, rows, given[other][rows])
        undone |= self._with(other, rows, given[one][rows])
        cause = f"{quoted(one)} and {quoted(other)} swapped back. Check which is which"
        return Undoing(cause, undone, self._series)

    def _inverted(self, name: str, low: float, high: float) -> Undoing:
        rows = self._rows(self._series)
        undone = self._with(name, rows, low + high - self.grid.columns[name][rows])
        return Undoing(f"{quoted(name)} inverted. Check which value means on", undone, self._series)

    def _divided(self, name: str, factor: float, series: Ints) -> Undoing:
        rows = self._rows(series)
        whose = column_of(self.grid, name, series[0]) if len(series) == 1 else quoted(name)
        return Undoing(
            f"{whose} divided by {factor:.2g}. Check its unit",
            self._with(name, rows, self.grid.columns[name][rows] / factor),
            series,
            factor if name == self._name else 1.0,
        )

    def _converted(self, name: str, units: str) -> Undoing:
        rows = self._rows(self._series)
        undone = self._with(name, rows, TEMPERATURES[units](self.grid.columns[name][rows]))
        return Undoing(f"{quoted(name)} turned from {units}. Check its unit", undone, self._series)

    def _input_divided(self, name: str, factor: float) -> Undoing:
        def scaled(times: float) -> Undoing:
            change = np.clip(factor + times * (1 - factor), 1 / MOST_CORRECTED, MOST_CORRECTED)
            better = factor / change
            return self._divided(name, better if _is_a_unit(better) else factor, self._series)

        return self._divided(name, factor, self._series)._replace(scaled=scaled)

    def _swapped_series(self) -> Iterator[Undoing]:
        """In a wide file, those are columns too. Among many, two trade places by chance."""
        if SHARE_OF_SERIES * len(self._series) > 2:
            return
        worst = int(self._own.groupby("series")["size"].mean().idxmax())
        if (other := _likeliest_swap(self._own, "series", worst)) is None:
            return
        pair = np.array([worst, other])
        if (count := self._counts[pair].min()) >= FEWEST_VALUES:
            rows = self.starts[pair, None] + np.arange(count)
            names = " and ".join(map(self.grid.label, pair))
            undone = self._with(self._name, rows, self.grid.columns[self._name][rows[::-1]])
            yield Undoing(f"{names} swapped back. Check which is which", undone, pair)

    def _target_units(self) -> Iterator[Undoing]:
        """One factor for all series, or for those that rose, or for those that fell."""
        sums = self._own[["actual", "forecast", "usual"]].abs().groupby(self._own["series"]).sum()
        # From a forecast of about 0, any error is a huge factor, and dividing by it leaves none.
        factors = (sums["actual"] / sums["forecast"])[sums["forecast"] > sums["usual"]]
        moved = factors[factors > SMALLEST_FACTOR], factors[factors < 1 / SMALLEST_FACTOR]
        fewest = MANY * len(factors) if SHARE_OF_SERIES * len(factors) > 1 else 1
        for group in (factors, *(each for each in moved if fewest <= len(each) < len(factors))):
            series, factor = group.index.to_numpy(), group.median()
            is_unit = self._counts[series].sum() >= FEWEST_VALUES and _is_a_unit(factor)
            if not is_unit or self._is_return(series, factor):
                continue
            if came_last_year(self.grid, self._name, series, factor).mean() < 0.5:
                yield self._divided(self._name, factor, series)

    def _is_return(self, series: Ints, factor: float) -> bool:
        """Whether that only leads back to the earlier level, as the end of a promotion does."""
        own = self._own[self._own["series"].isin(series)]
        rows = own["row"].to_numpy()[:, None] - self.period * np.arange(1, PERIODS_RECALLED + 1)
        values = abs(self.grid.columns[self._name].take(rows, mode="clip"))
        held = rows >= self.grid.offsets[own["series"].to_numpy(), None]
        # A few weeks' rows may all lie in the promotion, but the model knows the level before.
        learned = abs(Course.of(self.records[self._name]).long_level)[own["series"]]
        learned = np.where(learned > 0, learned, np.nan) * (own["forecast"].to_numpy() != 0)
        earlier = pd.DataFrame(np.where(held, values, learned[:, None])).median(axis=1).to_numpy()
        known = np.isfinite(earlier)
        return goes_back(earlier[known].sum(), own["forecast"].abs()[known].sum(), factor)

    def _inputs(self) -> Iterator[tuple[float, Callable[[], Undoing]]]:
        """Each with its `nearer`, which is cheap to find for every pair of columns."""
        # Events are mostly 0.
        learned = {name: [0.0, size, 0.0, size] for name, size in self.columns.events}
        learned |= learned_inputs(self.grid, self.columns)
        rows = ranges(self.starts[self._series], self._counts[self._series])
        rows = rows[:: 1 + len(rows) // ROWS_COMPARED]
        some = {name: self.grid.columns[name][rows] for name in learned}

        def gain(name: str, values: Floats) -> float:
            mean, scale, *_ = learned[name]
            if not (differs := abs(values - some[name]) > 0).any():
                return -np.inf
            return float(np.mean((abs(some[name] - mean) - abs(values - mean))[differs]) / scale)

        for a, b in combinations(learned, 2):
            yield (gain(a, some[b]) + gain(b, some[a])) / 2, partial(self._swapped, a, b)
        factors, conversions = [], []
        for name, (mean, scale, low, high) in learned.items():
            if (np.isin(some[name], [low, high]) | np.isnan(some[name])).all():
                yield gain(name, low + high - some[name]), partial(self._inverted, name, low, high)
                continue
            for units, convert in TEMPERATURES.items():
                # A heat wave is far from the mean too, so coming nearer is no evidence.
                nearer = min(gain(name, convert(some[name])), 0)
                conversions.append((nearer, partial(self._converted, name, units)))
            level = np.nanmean(some[name])
            furthest = max(DEVIATIONS_AWAY * scale, abs(level - mean))
            for factor, size in self._factors_of(name, np.hypot(mean, scale)):
                # The end of a heat wave is a step too, but undoing it leads far from the mean.
                if size >= UNUSUAL and _is_a_unit(factor) and abs(level / factor - mean) < furthest:
                    factors.append((size, name, factor))
        # These tie in `nearer`, so the clearest come first.
        for _, name, factor in sorted(factors, reverse=True):
            yield 0.0, partial(self._input_divided, name, factor)
        # So do these for any wide input, which shows no sign of a change by that.
        yield from conversions

    def _factors_of(self, name: str, learned_size: float) -> Iterator[tuple[float, float]]:
        """By which an input changes at `starts`, each with how many usual changes that is.

        One step suits a smooth input, and all the steps one that is noisy or swings fast. With no
        earlier rows, the steps are set against its last learned levels, and with few, against
        `learned_size`, its root mean square. So are steps far above that, since for an input such
        as rain no change from one stretch to the next is unusual.
        """
        starts, counts = self.starts[self._series], self._counts[self._series]
        room, values = starts - self.grid.offsets[self._series], self.grid.columns[name]
        if not room.any() and name in self.records:
            levels = abs(Course.of(self.records[name][self._series]).learned_levels).mean(axis=0)
            for width, before in zip(WIDTHS[[3, -1], 0], levels[[3, len(WIDTHS) - 1]], strict=True):
                rows = ranges(starts, counts.clip(max=width))
                yield pd.Series(abs(values[rows])).mean() / (before or np.nan), UNUSUAL
        whole = np.sqrt(np.nanmean(values[ranges(starts, counts)] ** 2)) / (learned_size or np.nan)
        if room.max() < counts.max() or whole > STEADY_FACTOR:
            yield whole, UNUSUAL
        surest = np.inf
        for width in sorted({1, self._own["step"].nunique(), counts.max()}, reverse=True):
            held = np.minimum(room, counts).clip(max=width)
            before, after = (
                pd.Series(abs(values[ranges(each, held)])).mean()
                for each in (starts - held, starts)
            )
            if not (before > 0 and after > 0):
                continue
            usual = _usual_change(values, starts[held > 0], room[held > 0], held.max())
            if usual > surest:
                continue  # more steps have measured it better
            factor, surest = after / before, np.fmin(surest, usual)
            yield factor, abs(_change(before, after)) / usual if usual > 0 else UNUSUAL


def _change(before: Any, after: Any) -> Any:
    """Near the logarithm of their ratio, but finite where one is 0."""
    return 2 * (after - before) / (after + before)


def _usual_change(values: Floats, stops: Ints, room: Ints, width: int) -> float:
    """The median one between stretches of `width` rows before `stops`, or NaN if they are few."""
    room = room.clip(max=CHANGES_RECALLED + PERIODS_RECALLED * width)
    sizes = pd.Series(abs(values[ranges(stops - room, room)])).groupby(ranges(-room, room)).mean()
    means = sizes.rolling(width, min_periods=1).mean().iloc[width - 1 :]
    changes = abs(_change(means.shift(width), means)).dropna()
    return changes.median() if len(changes) >= max(width, FEWEST_VALUES) else np.nan


def goes_back(then: Floats | float, now: Floats | float, factor: float) -> bool:
    """Whether any of these changes undoes most of `factor`."""
    return bool(np.any(np.sign(factor - 1) * (then - now * factor**MOST_OF_IT) > 0))


def _is_a_unit(factor: float) -> bool:
    return 0 < factor < 1 / SMALLEST_FACTOR or factor > SMALLEST_FACTOR


def _likeliest_swap(steps: pd.DataFrame, key: str, one: int) -> int | None:
    """The series or target whose forecasts suit `one` best, if trading them suits the two."""
    if steps[key].nunique() < 2:
        return None
    table = steps.set_index(["step", "series", "target"])[["actual", "forecast"]].unstack(key)
    actual, forecast = table["actual"], table["forecast"]
    errors = abs(actual - forecast).mean()
    theirs, ours = actual.sub(forecast[one], axis=0), forecast.sub(actual[one], axis=0)
    left = ((abs(theirs).mean() + abs(ours).mean()) / (errors + errors[one])).drop(one)
    return int(left.idxmin()) if (left < 1).any() else None
