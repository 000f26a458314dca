"""The windows of one stretch of the data, as batches to train on."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gatewise.arrays import Floats, Ints, ranges
from gatewise.tasks.forecast.calendar import YEAR
from gatewise.tasks.forecast.carry import StatefulRunner
from gatewise.tasks.forecast.panel import Origins, Panel
from gatewise.tasks.forecast.pipeline import ForecastPipeline
from gatewise.tasks.forecast.windows import Inputs, Scaling
from gatewise.train import Batch, step_rng

# These shares of a batch lose most of their history, or their id, as new series do.
SHORTENED, ANONYMOUS = 0.04, 0.1
# Steps between a stateful network's updates. A prime, so that origins fall on every phase.
CHUNK = 37
# In scaled units. One spike in a flat series must not drown every other example.
LARGEST_TARGET = 50.0


@dataclass(frozen=True)
class WindowExamples:
    """Origins whose forecasts are scored on each series' steps from `starts` up to `stops`."""

    pipeline: ForecastPipeline
    panel: Panel
    starts: Ints
    stops: Ints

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
        end = np.minimum(rows + 1 + layout.reach, (offsets + self.stops)[series])
        behind = observed[rows + 1] > observed[begin]
        return rows[behind & (observed[end] > observed[rows + 1 + layout.gap])]

    @property
    def targets(self) -> int:
        return int(self.panel.signal.shape[1])

    def __len__(self) -> int:
        return len(self.rows) * self.targets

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

    def draw(self, step: int, size: int, seed: int, recency: float) -> Batch:
        """A training batch. `recency` is the share that is drawn from the latest steps."""
        if self.pipeline.stateful:
            return self._next_chunk(step, size, seed)
        rng, layout = step_rng(seed, step), self.pipeline.layout
        rows = rng.choice(self.rows, size)
        rows = np.where(rng.random(size) < recency, rng.choice(self._latest, size), rows)
        origins = Origins(rows, rng.integers(self.targets, size=size))
        short = np.ceil(layout.lookback ** rng.random(size)).astype(np.intp)
        kept = np.where(rng.random(size) < SHORTENED, short, layout.lookback)
        inputs, scaling = self.pipeline.windows(self.panel).cut(origins, kept)
        if "series" in inputs:
            inputs["series"] *= rng.random(size) >= ANONYMOUS
        return self._batch(origins, inputs, scaling)

    def truth(self, values: Floats, origins: Origins, skip: int = 0) -> Floats:
        """(origins, reach - skip) of `values` after each origin; NaN past the stretch's end."""
        rows = origins.ahead(skip, self.pipeline.layout.reach)
        stops = (self.panel.grid.offsets[:-1] + self.stops)[self.panel.series_of(origins.rows)]
        return np.where(rows < stops[:, None], values[rows, origins.targets[:, None]], np.nan)

    def _batch(self, origins: Origins, inputs: Inputs, scaling: Scaling) -> Batch:
        target = scaling.apply(self.truth(self.panel.signal, origins))
        weight = np.isfinite(target).astype(np.float32)
        # Differences inside the gap are summed into the horizon, and a recursive head reads them.
        if not self.pipeline.columns.preparation.difference and self.pipeline.head != "recursive":
            weight[:, : self.pipeline.layout.gap] = 0
        target = np.nan_to_num(target).clip(-LARGEST_TARGET, LARGEST_TARGET)
        return Batch(inputs, target, weight)

    def _next_chunk(self, step: int, size: int, seed: int) -> Batch:
        """Each row of the batch walks through the series in turn, from a place of its own."""
        places = step_rng(seed, 0).integers(len(self._walk), size=size) + step * CHUNK
        rows = self._walk[(places[:, None] + np.arange(CHUNK)) % len(self._walk)]
        targets = np.arange(size) % self.targets
        inputs, scaling = self._stateful_runner.cut(rows, np.full(size, CHUNK), targets)
        inputs["resets"][:, 0] |= step == 0
        if "series" in inputs:
            inputs["series"] *= np.arange(size) >= ANONYMOUS * size - 0.5
        return replace(
            self._batch(Origins(rows[:, -1], targets), inputs, scaling), continues=step > 0
        )

    @cached_property
    def _walk(self) -> Ints:
        return ranges(self.panel.grid.offsets[:-1], self.stops)

    @cached_property
    def _latest(self) -> Ints:
        """The last quarter of the origins, or a whole year, so that no season is favoured."""
        stops = self.panel.grid.offsets[:-1] + self.stops
        age = stops[self.panel.series_of(self.rows)] - self.rows
        year = YEAR / (self.panel.grid.clock.seconds or np.inf)
        return self.rows[age <= max(np.quantile(age, 0.25), year)]

    @cached_property
    def _stateful_runner(self) -> StatefulRunner:
        return self.pipeline.stateful_runner(self.panel)
