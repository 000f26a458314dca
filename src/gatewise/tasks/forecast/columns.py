"""What was learned about each column from the training rows, and the panel that this gives."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gatewise.arrays import Flags, Floats, Ints, ranges, run_numbers, run_starts
from gatewise.data import Grid
from gatewise.notes import note
from gatewise.tasks.forecast import calendar
from gatewise.tasks.forecast.attributes import Attributes
from gatewise.tasks.forecast.bounds import Bounds
from gatewise.tasks.forecast.closures import ClosedMonths
from gatewise.tasks.forecast.direct import DirectPath
from gatewise.tasks.forecast.effect_size import EffectSize
from gatewise.tasks.forecast.extent import plain_key, series_keys
from gatewise.tasks.forecast.layout import WindowLayout
from gatewise.tasks.forecast.leads import Lead
from gatewise.tasks.forecast.panel import Earlier, Origins, Panel, frame_of, peaks_so_far
from gatewise.tasks.forecast.reopening import Reopening
from gatewise.tasks.forecast.settings import ForecastData
from gatewise.tasks.forecast.switches import Switches
from gatewise.tasks.forecast.turns import season_turns
from gatewise.tasks.shared.preparation import (
    Preparation,
    Scaler,
    difference,
    downtime_flags,
    take_log,
)
from gatewise.tasks.shared.settings import PreparationSettings
from gatewise.wording import quoted

HOLIDAY = "public holiday"
# Shorter series would be learned by heart if each had an embedding.
FEWEST_STEPS_FOR_IDENTITY = 200
# Deviations are taken to be in proportion to the level, until its logs spread by more than this.
PROPORTION_PRIOR = 0.5
# This share of the values at each end may be bad readings, and does not widen a range.
STRAY = 0.005


@dataclass(frozen=True)
class ForecastColumns:
    """The fitted half of a forecaster's inputs.

    Attributes:
        series: The ids of the series seen in training.
        identities: How many of them have an embedding: all, or none.
        centre, window_std, signed: (series, targets). The mean level, the usual deviation
            within a window, and whether a value was ever negative.
        events: Each event column's largest size. Events are only scaled, so none stays 0.
        level_power: For each target, the power of its level that its deviation grows with.
        typical_count, smallest_count: For each target, if they are forecast as counts: the mean
            of a typical series, and the smallest value above zero.
        occasional: The places of known columns, such as a promotion, whose effect the forecasts
            from one window take from the direct path, as the window may hold no such occasion.
            An anchored forecast's clear drivers are among them.
        added_categories: For a column, how many of its categories came with updates.
        known_ranges: (numbers, 2) the lowest and highest of each prepared known number, over the
            rows that were learned. The network reads nothing outside them.
        first_ranges, doubts: The same shape: those ranges before any was widened, and the share of
            an unknown effect that is left in the stretch added to each end.
        closures_only: Whether `direct` only tells which closed steps open. It speaks of levels, to
            the decoder, so a forecast of differences or by another head cannot follow it.
    """

    preparation: PreparationSettings
    targets: tuple[str, ...]
    target_range: Scaler
    known: Preparation
    past: Preparation
    events: list[tuple[str, float]]
    holidays: str | None
    calendar: tuple[str, ...]
    series: list[tuple[str, ...]]
    identities: int
    centre: NDArray[np.float64]
    window_std: NDArray[np.float64] = field(metadata={"formerly": "swing"})
    signed: NDArray[np.bool_]
    level_power: NDArray[np.float64] | None = None
    typical_count: NDArray[np.float64] | None = None
    smallest_count: NDArray[np.float64] | None = None
    bounds: Bounds | None = None
    attributes: Attributes | None = None
    direct: DirectPath | None = None
    occasional: tuple[int, ...] = ()
    added_categories: dict[str, int] = field(default_factory=dict)
    leads: tuple[Lead, ...] = ()
    known_ranges: NDArray[np.float64] | None = None
    first_ranges: NDArray[np.float64] | None = None
    doubts: NDArray[np.float64] | None = None
    closed_months: ClosedMonths | None = None
    reopening: Reopening | None = None
    closures_only: bool = False
    switches: Switches | None = None

    @classmethod
    def fit(
        cls,
        grid: Grid,
        lengths: Ints,
        data: ForecastData,
        preparation: PreparationSettings,
        lookback: int,
        counts: bool,
        headings: Sequence[str] = (),
    ) -> Self:
        """Fit on the first `lengths` steps of each series of `grid`."""
        actual, level, signal, _ = signals(grid, preparation)
        rows = ranges(grid.offsets[:-1], lengths)
        series = run_numbers(lengths)
        by_block = _by_block(signal, grid, lengths, lookback)
        variances = by_block.var()
        centre = _for_each_series(pd.DataFrame(level[rows]).groupby(series).mean(), grid)
        signed = np.logical_or.reduceat(actual < 0, grid.offsets[:-1], axis=0)
        is_raw = not (preparation.log or preparation.difference)
        has_level = is_raw & ~signed.any(axis=0)
        fields = calendar.choose_fields(grid.clock, int(lengths.max())) if data.calendar else ()
        attributes = Attributes.fit(grid, data.static, centre, lengths > 0) if data.static else None
        smallest = np.where(actual > 0, actual, np.inf).min(axis=0)
        smallest[np.isinf(smallest)] = 1.0
        given = with_holidays(grid, data.holidays)
        names = [*data.known, HOLIDAY] if data.holidays else data.known
        known = pd.DataFrame({name: given[name][rows] for name in names}, pd.RangeIndex(len(rows)))
        sizes = {name: np.nan_to_num(abs(grid.columns[name][rows])).max() for name in data.events}
        prepared = Preparation.fit(known, preparation)
        numbers = prepared.transform(known, run_starts(series))[:, : len(prepared.numeric)]
        known_ranges = np.array([numbers.min(0), numbers.max(0)], float).T if numbers.size else None
        enough = grid.n_series > 1 and np.median(lengths) >= FEWEST_STEPS_FOR_IDENTITY
        return cls(
            preparation=preparation,
            targets=tuple(grid.targets),
            target_range=Scaler.fit(actual[rows]),
            known=prepared,
            past=Preparation.fit(frame_of(grid, data.past).iloc[rows], preparation),
            events=[(name, float(size) or 1.0) for name, size in sizes.items()],
            holidays=data.holidays,
            calendar=fields,
            series=series_keys(grid),
            identities=grid.n_series if enough else 0,
            centre=centre,
            window_std=_pooled_std(variances, grid),
            signed=signed,
            level_power=np.where(has_level, _level_power(by_block.mean(), variances), 0.0),
            typical_count=np.maximum(np.median(centre, axis=0), smallest / 20) if counts else None,
            smallest_count=smallest if counts else None,
            bounds=Bounds.fit(actual, grid.lengths, headings or grid.targets),
            attributes=attributes,
            known_ranges=known_ranges,
            first_ranges=known_ranges,
            doubts=None if known_ranges is None else np.zeros_like(known_ranges),
        )

    def including(self, grid: Grid) -> Self:
        """These columns, also aware of any negative values in `grid`, and of its ranges."""
        lowest = np.fmin.reduceat(signals(grid, self.preparation)[0], grid.offsets[:-1])
        deepest, numbers = np.zeros(self.signed.shape), self.numbers_of(grid)
        deepest[numbers[numbers >= 0]] = lowest[numbers >= 0]
        known, past = (
            replace(part, scaler=_widened(part.scaler, part.numeric, grid))
            for part in (self.known, self.past)
        )
        target_range = _widened(self.target_range, self.targets, grid)
        return replace(
            self,
            signed=self.signed | (deepest < 0),
            bounds=self.bounds.including(deepest) if self.bounds else None,
            known=known,
            past=past,
            target_range=target_range,
        )

    def with_closures(self, panel: Panel, layout: WindowLayout, learned: int) -> Self:
        """So many series were `learned` before, perhaps from rows that `panel` lacks."""
        months = ClosedMonths.fit(panel, len(self.series), self.closed_months, learned)
        reopening = Reopening.fit(panel, months, self.reopening)
        known = self.is_known, self.is_category, self.direct
        switches = Switches.fit(panel, *known, layout, self.switches, learned)
        return replace(self, closed_months=months, reopening=reopening, switches=switches)

    @property
    def followed_direct(self) -> DirectPath | None:
        """The direct path, if the forecasts follow it."""
        return None if self.closures_only else self.direct

    @property
    def given_known(self) -> tuple[str, ...]:
        """The known columns that the user's files hold."""
        return tuple(name for name in self.known.columns if name != HOLIDAY or not self.holidays)

    @property
    def covariates(self) -> tuple[str, ...]:
        """The names of the panel's covariates, in order."""
        known, past = self.known, self.past
        return (*known.numeric, *past.numeric, *known.categories, *past.categories)

    @property
    def numbers(self) -> int:
        return len(self.known.numeric) + len(self.past.numeric)

    @property
    def category_sizes(self) -> tuple[int, ...]:
        return (*self.known.category_sizes, *self.past.category_sizes)

    @property
    def longest_lead(self) -> int:
        return max((max(lead.lags) for lead in self.leads), default=0)

    @property
    def has_input_references(self) -> bool:
        """Whether some of the decoder's references read other columns than the target."""
        return bool(self.known.columns or self.leads)

    @property
    def counts(self) -> bool:
        return self.typical_count is not None

    @property
    def static(self) -> tuple[str, ...]:
        return self.attributes.preparation.columns if self.attributes else ()

    @property
    def static_shape(self) -> tuple[int, tuple[int, ...]]:
        """The numbers, and the sizes of the categories, in the network's `static` input."""
        if self.attributes is None:
            return 0, ()
        return len(self.attributes.preparation.numeric), self.attributes.preparation.category_sizes

    @cached_property
    def is_known(self) -> NDArray[np.bool_]:
        return np.array([name in self.known.columns for name in self.covariates], bool)

    @property
    def is_category(self) -> NDArray[np.bool_]:
        return np.arange(len(self.covariates)) >= self.numbers

    @cached_property
    def planned_events(self) -> NDArray[np.bool_]:
        return np.array([name in self.known.columns for name, _ in self.events], bool)

    @cached_property
    def _numbering(self) -> dict[tuple[str, ...], int]:
        return {key: number for number, key in enumerate(self.series)}

    @cached_property
    def _plain_numbering(self) -> dict[tuple[str, ...], int]:
        keys = list(map(plain_key, self.series))
        counts = Counter(keys)
        return {key: number for number, key in enumerate(keys) if counts[key] == 1}

    def numbers_of(self, grid: Grid) -> Ints:
        """Each series' place in `series`, or -1 if it is new."""
        return self._numbers(series_keys(grid))

    @cached_property
    def _effect_size(self) -> EffectSize:
        signed = np.asarray(self.signed.any(axis=0))
        return EffectSize.of(self.window_std, self.centre, signed, self.preparation.log)

    def _numbers(self, keys: list[tuple[str, ...]]) -> Ints:
        """An id that is written in another way counts, if no other could be meant or means it."""
        numbers = np.array([self._numbering.get(key, -1) for key in keys], np.intp)
        others, guesses = np.flatnonzero(numbers < 0), numbers.copy()
        guesses[others] = [self._plain_numbering.get(plain_key(keys[i]), -1) for i in others]
        return np.where(np.bincount(guesses + 1)[guesses + 1] == 1, guesses, numbers)

    def with_learned_ids(self, grid: Grid) -> Grid:
        """An id may also be an attribute, whose categories are as training wrote them."""
        given = series_keys(grid)
        pairs = zip(self._numbers(given), given, strict=True)
        keys = [key if number < 0 else self.series[number] for number, key in pairs]
        if keys == given:
            return grid
        old, new = next(pair for pair in zip(given, keys, strict=True) if pair[0] != pair[1])
        note(
            f"Took ids for learned ones, as {quoted(', '.join(old))} for {quoted(', '.join(new))}."
        )
        return replace(grid, ids=pd.DataFrame(keys, columns=grid.ids.columns))

    def panel(self, grid: Grid, earlier: Earlier | None = None) -> Panel:
        starts, numbers = grid.offsets[:-1], self.numbers_of(grid)
        given, rows = with_holidays(grid, self.holidays), int(grid.offsets[-1])
        known = self.known.apply(*self.known.split(given, rows), starts)
        past = self.past.apply(*self.past.split(given, rows), starts)
        known_numbers, known_codes = np.hsplit(known, [len(self.known.numeric)])
        past_numbers, past_codes = np.hsplit(past, [len(self.past.numeric)])
        events = np.empty((len(known), len(self.events)), np.float32)
        for position, (name, size) in enumerate(self.events):
            events[:, position] = np.nan_to_num(grid.columns[name]) / size
        where, steps = pd.factorize(grid.steps())
        codes = calendar.calendar_codes(grid.clock, steps, self.calendar)
        shifts = calendar.clock_shifts(grid.clock, steps)
        new = numbers[:, None] < 0
        static, suggested = (
            self.attributes.of(self.with_learned_ids(grid)) if self.attributes else (None, None)
        )
        new_centre = self.centre.mean(axis=0) if suggested is None else suggested
        window_std = np.where(new, 0.0, self.window_std[numbers])
        outside = _outside(known_numbers, self.known_ranges)
        effect = effect_size = occasional_effect = beyond = None
        opening = self.direct.effects(known, numbers + 1, grid.lengths) if self.direct else None
        if self.direct and not self.closures_only:
            effect, effect_size = opening, self._effect_size
            if places := list(self.occasional):
                part = self.direct.of_columns(places)
                occasional_effect = part.effects(known[:, places], numbers + 1, grid.lengths)
            # Counts hold at the edge, as taking an effect out of them could leave less than 0.
            if self.known_ranges is not None and outside is not None and not self.counts:
                further = self.direct.beyond(self.known_ranges)
                guesses = [
                    further.of_columns([n]).effects(known[:, [n]], numbers + 1, grid.lengths)
                    for n in np.flatnonzero(outside.any(axis=0)).tolist()
                ]
                beyond = np.dstack(guesses)
        actual, level, signal, first = signals(grid, self.preparation)
        if beyond is not None:
            signal = signal - beyond.sum(axis=2) * np.repeat(window_std, grid.lengths, axis=0)
        panel = Panel(
            grid,
            actual,
            level,
            signal,
            first,
            covariates=np.hstack([known_numbers, past_numbers, known_codes, past_codes]),
            events=events,
            calendar=codes[where],
            shifts=None if shifts is None else shifts[where],
            codes=numbers + 1,
            centre=np.where(new, new_centre, self.centre[numbers]),
            window_std=window_std,
            static=static,
            suggested=suggested,
            effect=effect,
            effect_size=effect_size,
            opening_effect=opening,
            occasional_effect=occasional_effect,
            outside=outside,
            outside_first=_outside(known_numbers, self.first_ranges),
            beyond=beyond,
        )
        if self.switches or (new.any() and (self.closed_months or effect_size)):
            panel = self._with_own_past(panel, earlier)
        return replace(panel, turns=season_turns(panel, self.closed_months, self.reopening))

    def has_been_negative(self, panel: Panel, origins: Origins) -> Flags:
        which = (panel.series_of(origins.rows), origins.targets)
        signed = self.signed[panel.codes - 1] & (panel.codes > 0)[:, None]
        return signed[which] | (panel.deepest[origins.rows, origins.targets] < 0)

    def _with_own_past(self, panel: Panel, earlier: Earlier | None) -> Panel:
        """What the whole history of each series shows of its closures."""
        grid, actual, months = panel.grid, panel.actual, self.closed_months
        if earlier:
            # The first row sums up the earlier ones, and is no reading of its own step.
            actual = np.vstack([actual[:1] * np.nan, actual[1:]])
        own_season, peaks, ignored, usual_peaks = earlier or Earlier()
        if panel.effect_size and panel.effect is not None and not panel.codes.all():
            usual = panel.effect_size.usual(panel.effect.T, np.arange(actual.shape[1])).T
            so_far = peaks_so_far(grid, np.where(abs(actual) > 0, usual, np.nan))
            panel = replace(panel, usual_peaks=np.maximum(so_far, usual_peaks))
        defied = months.defied(grid, actual, panel.codes == 0) if months else None
        return replace(
            panel,
            own_season=None if defied is None else defied | np.array(own_season),
            peaks=np.maximum(peaks_so_far(grid, actual), peaks),
            ignored=self.switches.ignored_so_far(panel, actual, ignored) if self.switches else None,
        )


def signals(grid: Grid, preparation: PreparationSettings) -> tuple[Floats, Floats, Floats, Ints]:
    """A panel's `actual`, `level`, `signal` and `first`."""
    actual = np.column_stack([grid.columns[name] for name in grid.targets])
    first = np.repeat(grid.offsets[:-1], grid.lengths)
    if name := preparation.downtime:
        down = downtime_flags(pd.Series(grid.columns[name], name=name))
        actual[down] = np.nan
        first = np.maximum.accumulate(np.where(down, np.arange(1, len(down) + 1), first))
    level = actual
    if preparation.log:
        pairs = zip(actual.T, grid.targets, strict=True)
        level = np.column_stack([take_log(values, name) for values, name in pairs])
    if not preparation.difference:
        return actual, level, level, first
    return actual, level, difference(level, preparation.difference, np.union1d(first, [0])), first


def with_holidays(grid: Grid, place: str | None) -> dict[str, Any]:
    if not place:
        return grid.columns
    where, steps = pd.factorize(grid.steps())
    return grid.columns | {HOLIDAY: calendar.count_holidays(grid.clock, steps, place)[where]}


def _widened(scaler: Scaler, names: tuple[str, ...], grid: Grid) -> Scaler:
    """The range that warnings go by. The mean and the scale stay, as the weights need them."""
    frame = pd.DataFrame(
        {name: grid.columns[name] for name in names if name in grid.columns}, dtype=np.float64
    )
    low, high = frame.reindex(columns=list(names)).quantile([STRAY, 1 - STRAY]).to_numpy(np.float64)
    return replace(scaler, low=np.fmin(scaler.low, low), high=np.fmax(scaler.high, high))


def _outside(values: Floats, limits: Floats | None) -> Floats | None:
    """A number that never varied has no width, so any other value is half of one away."""
    if limits is None or not (excess := values - values.clip(*limits.T)).any():
        return None
    widths = np.ptp(limits, axis=1)
    return np.divide(excess, widths, out=np.sign(excess) / 2, where=widths > 0)


def _level_power(means: pd.DataFrame, variances: pd.DataFrame) -> NDArray[np.float64]:
    """The slope of log deviation on log mean, over the blocks within each series."""
    usable = (means > 0) & (variances > 0)
    x, y = np.log(means.where(usable)), np.log(variances.where(usable)) / 2
    x -= x.groupby(level=0).transform("mean")
    slope = ((x * y).sum() + PROPORTION_PRIOR**2) / ((x * x).sum() + PROPORTION_PRIOR**2)
    return slope.to_numpy(np.float64).clip(0, 1)


def window_std_of(values: Floats, grid: Grid, lengths: Ints, lookback: int) -> Floats:
    """(series, targets): the usual deviation within a window, in the first `lengths` steps."""
    return _pooled_std(_by_block(values, grid, lengths, lookback).var(), grid)


def _by_block(values: Floats, grid: Grid, lengths: Ints, lookback: int) -> Any:
    rows, blocks = ranges(grid.offsets[:-1], lengths), ranges(0, lengths) // max(lookback, 8)
    return pd.DataFrame(values[rows]).groupby([run_numbers(lengths), blocks])


def _pooled_std(variances: pd.DataFrame, grid: Grid) -> NDArray[np.float64]:
    return np.sqrt(_for_each_series(variances.groupby(level=0).mean(), grid))


def _for_each_series(table: pd.DataFrame, grid: Grid) -> NDArray[np.float64]:
    return np.nan_to_num(table.reindex(range(grid.n_series)).to_numpy(np.float64))
