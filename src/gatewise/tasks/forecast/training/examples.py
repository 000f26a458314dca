"""The windows of one stretch of the data, as batches to train on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial

import numpy as np

from gatewise.arrays import Flags, Floats, Ints, ranges
from gatewise.tasks.forecast.calendar import YEAR
from gatewise.tasks.forecast.carry import StatefulRunner
from gatewise.tasks.forecast.closures import known_effect
from gatewise.tasks.forecast.panel import Origins, Panel
from gatewise.tasks.forecast.pipeline import ForecastPipeline
from gatewise.tasks.forecast.windows import InputArrays, Scaling
from gatewise.train import Batch, step_rng

# Shares of each batch that stand in for new series.
SHORTENED = 0.04  # keep little of their history
ANONYMOUS = 0.1  # lose their id
BLANK = 0.05  # keep only their attributes, where there are any
# The share of a final fit's windows that is drawn from the latest data.
RECENCY = 0.7
# Steps between a stateful network's updates. A prime, so that origins fall on every phase.
CHUNK = 37
MOST_WINDOWS, STEPS_CUT_AT_ONCE = 8192, 75_000
# In scaled units. One spike in a flat series must not drown every other example.
LARGEST_TARGET = 50.0


@dataclass(frozen=True)
class WindowExamples:
    """Origins whose forecasts are scored on each series' steps from `starts` up to `stops`.

    `weights` says how much each row of the panel counts.
    """

    pipeline: ForecastPipeline
    panel: Panel
    starts: Ints
    stops: Ints
    weights: Floats | None = None

    @cached_property
    def rows(self) -> Ints:
        """Every origin with an observed value both in its window and in its horizon."""
        layout, offsets = self.pipeline.layout, self.panel.grid.offsets[:-1]
        history = np.clip(self.stops // 3, 1, layout.lookback)
        first = np.where(self.starts > 0, self.starts - layout.gap, history).clip(1)
        rows = ranges(offsets + first - 1, self.stops - layout.gap - first)
        series = self.panel.series_of(rows)
        observed = np.append(0, np.isfinite(self.panel.signal).any(axis=1).cumsum())
        begin = np.maximum(rows + 1 - layout.lookback, self.panel.first[rows])
        end = np.minimum(rows + 1 + layout.reach, self._stop_rows[series])
        behind = observed[rows + 1] > observed[begin]
        return rows[behind & (observed[end] > observed[rows + 1 + layout.gap])]

    @property
    def targets(self) -> int:
        return int(self.panel.signal.shape[1])

    def __len__(self) -> int:
        return len(self.rows) * self.targets

    @property
    def horizons(self) -> float:
        """How many forecasts the steps hold, laid end to end."""
        return len(self) / self.pipeline.layout.reach

    def count_for(self, steps: int) -> int:
        """How many windows hold about this many forecast steps. Long look-backs count too."""
        layout = self.pipeline.layout
        return int(np.clip(steps // max(layout.reach, layout.lookback // 32), 32, MOST_WINDOWS))

    def spread_out(self, most: int) -> Origins:
        """At most this many origins, from all over, and the same each time."""
        chosen = np.sort(np.random.default_rng(0).choice(len(self), min(most, len(self)), False))
        return Origins(self.rows[chosen // self.targets], chosen % self.targets)

    def batch(self, origins: Origins) -> Batch:
        """The windows at `origins`, as they are. A stateful network starts each from blank."""
        if not self.pipeline.stateful:
            return self._batch(origins, *self.pipeline.windows(self.panel).cut(origins))
        lookback, offsets = self.pipeline.layout.lookback, self.panel.grid.offsets
        starts = np.maximum(
            origins.rows + 1 - lookback, offsets[self.panel.series_of(origins.rows)]
        )
        rows = np.minimum(starts[:, None] + np.arange(lookback), origins.rows[:, None])
        inputs, scaling = self._stateful_runner.cut(
            rows, origins.rows + 1 - starts, origins.targets
        )
        inputs["resets"][:, 0] = True
        return self._batch(origins, inputs, scaling)

    def batches(self, size: int, seed: int, final: bool) -> Callable[[int], Batch]:
        """Each step's training batch. Those of a `final` fit favour the latest steps."""
        if self.pipeline.stateful:
            return partial(self._next_chunk, size=size, seed=seed)
        layout = self.pipeline.layout
        # Cutting a few dozen windows is mostly overhead, so several steps' are cut together.
        together = max(1, min(STEPS_CUT_AT_ONCE // (layout.lookback + layout.reach), 512) // size)

        @lru_cache(maxsize=1)
        def drawn(number: int) -> Batch:
            return self._draw(
                step_rng(seed, number), together * size, self._recency if final else 0
            )

        def batch(step: int) -> Batch:
            number, place = divmod(step, together)
            return drawn(number).rows(slice(place * size, (place + 1) * size))

        return batch

    def _draw(self, rng: np.random.Generator, size: int, recency: float) -> Batch:
        layout = self.pipeline.layout
        rows = rng.choice(self.rows, size)
        rows = np.where(rng.random(size) < recency, rng.choice(self._latest, size), rows)
        origins = Origins(rows, rng.integers(self.targets, size=size))
        short = np.ceil(layout.lookback ** rng.random(size)).astype(np.intp)
        kept = np.where(rng.random(size) < SHORTENED, short, layout.lookback)
        if self.panel.static is not None and not self.pipeline.columns.preparation.difference:
            kept *= rng.random(size) >= BLANK
        inputs, scaling = self.pipeline.windows(self.panel).cut(origins, kept)
        if "series" in inputs:
            inputs["series"] *= (rng.random(size) >= ANONYMOUS) & (kept > 0)
        if "static" in inputs:
            codes = inputs["static"][:, self.pipeline.columns.static_shape[0] :]
            codes *= rng.random(codes.shape) >= ANONYMOUS
        return self._batch(origins, inputs, scaling)

    def final_weights(self, origins: Origins) -> Floats:
        """How often a final fit draws each origin, against drawing all alike."""
        latest = np.isin(origins.rows, self._latest)
        return 1 - self._recency + self._recency * latest * len(self.rows) / len(self._latest)

    def truth(self, values: Floats, origins: Origins, skip: int = 0) -> Floats:
        """(origins, reach - skip) of `values` after each origin; NaN past the stretch's end.

        So is a lockdown that nothing foretold, which would only teach the network to aim low.
        """
        panel, rows = self.panel, origins.ahead(skip, self.pipeline.layout.reach)
        series, cells = panel.series_of(origins.rows), (rows, origins.targets[:, None])
        counts = rows < self._stop_rows[series, None]
        if self.pipeline.layout.forgets_closures:
            made_in, made_for = self.in_one_off_closure(origins, skip)
            size, centre = (
                x[series, origins.targets, None] for x in (panel.window_std, panel.centre)
            )
            is_foretold = known_effect(panel)[cells] * size < -centre / 2
            counts &= made_in | ~made_for | is_foretold
        return np.where(counts, values[cells], np.nan)

    def in_one_off_closure(self, origins: Origins, skip: int) -> tuple[Flags, Flags]:
        """Whether each origin is in one, as (origins, 1), and each step after it, as in `truth`."""
        rows = origins.ahead(-1, self.pipeline.layout.reach)
        closed = self._one_off_closures[rows, origins.targets[:, None]]
        return closed[:, :1], closed[:, 1 + skip :]

    @cached_property
    def _one_off_closures(self) -> Flags:
        """(rows, targets): those that each series' last window forgets."""
        ends = Origins.at(self._stop_rows[self.stops > 0] - 1, self.targets)
        closed = np.zeros(self.panel.actual.shape, bool)
        if (forgotten := self.pipeline.windows(self.panel).forgotten(ends)) is not None:
            which, steps = forgotten.nonzero()
            closed[ends.rows[which] + 1 + steps - forgotten.shape[1], ends.targets[which]] = True
        return closed

    def weights_at(self, origins: Origins, skip: int = 0) -> Floats:
        """(origins, reach - skip): how much each step after each origin counts."""
        rows = origins.ahead(skip, self.pipeline.layout.reach)
        return np.ones(rows.shape) if self.weights is None else self.weights[rows]

    def units(self, origins: Origins) -> Floats:
        """(origins, 1): what errors are measured in, so that series of any size count alike.

        Counts keep their own size, so that their totals add up. It is 0 for a constant series.
        """
        if (typical := self.pipeline.columns.typical_count) is not None:
            return typical[origins.targets, None]
        return self._mean_changes[self.panel.series_of(origins.rows), origins.targets, None]

    @cached_property
    def _mean_changes(self) -> Floats:
        """(series, targets): the mean change over a season, or else the usual deviation."""
        panel, lag = self.panel, min(self.pipeline.layout.visible_seasons, default=1)
        means = panel.mean_change(panel.level, lag, self.stops)
        return np.where(means > 1e-6 * panel.window_std, means, panel.window_std)

    def _batch(self, origins: Origins, inputs: InputArrays, scaling: Scaling) -> Batch:
        target = scaling.apply(self.truth(self.panel.signal, origins))
        weight = np.isfinite(target) * self.weights_at(origins)
        typical = self.pipeline.columns.typical_count
        if typical is not None:
            # That makes the loss the likelihood of the counts themselves, so that totals add up.
            weight *= scaling.scale / typical[origins.targets, None]
        # Differences inside the gap are summed into the horizon, and a recursive head reads them.
        if not self.pipeline.columns.preparation.difference and self.pipeline.head != "recursive":
            weight[:, : self.pipeline.layout.gap] = 0
        largest = LARGEST_TARGET if typical is None else np.inf
        return Batch(
            inputs, np.nan_to_num(target).clip(-largest, largest), weight.astype(np.float32)
        )

    def _next_chunk(self, step: int, size: int, seed: int) -> Batch:
        """Each row of the batch walks through the series in turn, from a place of its own."""
        places = step_rng(seed, 0).integers(len(self.steps), size=size) + step * CHUNK
        rows = self.steps[(places[:, None] + np.arange(CHUNK)) % len(self.steps)]
        targets = np.arange(size) % self.targets
        inputs, scaling = self._stateful_runner.cut(rows, np.full(size, CHUNK), targets)
        inputs["resets"][:, 0] |= step == 0
        if "series" in inputs:
            inputs["series"] *= np.arange(size) >= ANONYMOUS * size - 0.5
        return replace(
            self._batch(Origins(rows[:, -1], targets), inputs, scaling), continues=step > 0
        )

    @cached_property
    def _stop_rows(self) -> Ints:
        return self.panel.grid.offsets[:-1] + self.stops

    @cached_property
    def steps(self) -> Ints:
        """The panel's rows from each series' start up to its stop."""
        return ranges(self.panel.grid.offsets[:-1], self.stops)

    @property
    def _recency(self) -> float:
        """The latest steps show what the series now share, such as growth, if they are one time."""
        return RECENCY if self.panel.grid.clock.dated or self.panel.grid.n_series == 1 else 0.0

    @cached_property
    def _latest(self) -> Ints:
        """The last quarter of the origins, or a whole year, so that no season is favoured."""
        age = self._stop_rows[self.panel.series_of(self.rows)] - self.rows
        year = YEAR / (self.panel.grid.clock.seconds or np.inf)
        return self.rows[age <= max(np.quantile(age, 0.25), year)]

    @cached_property
    def _stateful_runner(self) -> StatefulRunner:
        return self.pipeline.stateful_runner(self.panel)
