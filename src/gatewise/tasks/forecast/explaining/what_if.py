"""The forecasts that a model makes when some inputs take their usual values.

An input changes only at the steps whose effect is still to come: for a known one, those after the
origin. The target's history holds the effect of the earlier steps, and the model needs both to tell
the level from that effect.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gatewise.arrays import Flags, Floats, Ints, offsets_of, ranges, run_numbers
from gatewise.interface.pipeline import Network
from gatewise.notes import collect
from gatewise.tasks.forecast.attributes import static_frame
from gatewise.tasks.forecast.closure_finder import Closures
from gatewise.tasks.forecast.columns import signals
from gatewise.tasks.forecast.explaining.usual import UsualInput
from gatewise.tasks.forecast.own_months import OwnMonths
from gatewise.tasks.forecast.panel import Earlier, Origins, Panel
from gatewise.tasks.forecast.pipeline import ForecastPipeline
from gatewise.tasks.shared.preparation import fill_forward


@dataclass(frozen=True)
class WhatIf:
    """Answers for `contributions`. The parts are `inputs`, and then the attributes.

    Attributes:
        given: The panel's raw columns, and the holidays.
    """

    pipeline: ForecastPipeline
    network: Network
    panel: Panel
    origins: Origins
    given: dict[str, Any]
    inputs: list[UsualInput]
    allow_negative: bool

    def __call__(self, examples: Ints, present: Flags) -> Floats:
        """(examples, horizon), in the target's units."""
        pipeline, origins = self.pipeline, self.origins[examples]
        changed = self._changed(origins, present)
        moved = Origins(changed.grid.offsets[1:] - 1 - pipeline.layout.reach, origins.targets)
        if pipeline.stateful:
            memory, fresh = self._memory[examples], pipeline.layout.lookback
            levels = pipeline.stateful_runner(changed).run(moved, self.network, memory, fresh)[0]
        else:
            levels = pipeline.levels(changed, moved, self.network)
        finder = pipeline.closures(changed)
        closures = Closures(
            finder.closed(moved) | self._closed_by_history[examples],
            finder.turning(moved, None if self.opened is None else self.opened[examples]),
        )
        with collect(pass_on=False):
            forecasts = pipeline.finish(self.panel, origins, levels, self.allow_negative, closures)
        return forecasts.values[..., 0]

    @property
    def steps(self) -> int:
        """The steps that are copied for a forecast. The first only fills any gap after it."""
        layout = self.pipeline.layout
        carried = layout.lookback if self.pipeline.stateful else 0
        return 1 + carried + self.pipeline.window_steps + layout.reach

    @cached_property
    def _closed_by_history(self) -> Flags:
        """The copies are too short to show these."""
        return self.pipeline.closures(self.panel).by_history(self.origins, self._own_months)

    @cached_property
    def opened(self) -> Floats | None:
        return self.pipeline.closures(self.panel).as_last_year(self.origins, self._own_months)

    @cached_property
    def _own_months(self) -> list[OwnMonths]:
        return self.pipeline.closures(self.panel).own_months(self.origins)

    @cached_property
    def _attributes(self) -> pd.DataFrame:
        return static_frame(self.panel.grid, self.pipeline.columns.static)

    def _changed(self, origins: Origins, present: Flags) -> Panel:
        """A short series for each of the `origins`, which ends with its forecast period."""
        grid, columns = self.panel.grid, self.pipeline.columns
        series = self.panel.series_of(origins.rows)
        stops = origins.rows + 1 + self.pipeline.layout.reach
        starts = np.maximum(stops - self.steps, grid.offsets[series])
        rows, copies = ranges(starts, stops - starts), run_numbers(stops - starts)
        grid = replace(
            grid,
            ids=grid.ids.iloc[series].reset_index(drop=True),
            starts=self.panel.steps_of(starts),
            offsets=offsets_of(stops - starts),
            cells=None,
            columns={name: column[rows] for name, column in self.given.items()},
        )
        changed = dict(grid.columns)
        for each, kept in zip(self.inputs, present.T, strict=False):
            hidden = ~kept[copies] & (rows > (origins.rows - each.pending[origins.targets])[copies])
            column, usual = changed[each.name], each.values[series[copies]]
            if isinstance(column, pd.Categorical):
                codes = np.where(hidden, usual, column.codes)
                changed[each.name] = pd.Categorical.from_codes(codes, dtype=column.dtype)
            else:
                filled = np.where(rows == starts[copies], self._filled[each.name][rows], column)
                changed[each.name] = np.where(hidden, usual, filled)
        panel = replace(columns, holidays=None).panel(replace(grid, columns=changed))
        # One column may be both a target and an input, and only the input is to change.
        actual, level, signal, first = signals(grid, columns.preparation)
        panel = replace(panel, actual=actual, level=level, signal=signal, first=first)
        for name in (*Earlier._fields, "turns"):  # the copies are too short to show these
            if (whole := getattr(self.panel, name)) is not None:
                panel = replace(panel, **{name: whole[rows]})
        if columns.attributes is None:
            return panel
        frame = self._attributes.iloc[series].where(present[:, len(self.inputs) :])
        static, suggested = columns.attributes.of_frame(frame)
        centre = np.where(panel.codes[:, None] > 0, panel.centre, suggested)
        return replace(panel, static=static, suggested=suggested, centre=centre)

    @cached_property
    def _filled(self) -> dict[str, Floats]:
        starts = self.panel.grid.offsets[:-1]
        return {
            each.name: fill_forward(self.given[each.name][:, None], starts)[:, 0]
            for each in self.inputs
            if not isinstance(self.given[each.name], pd.Categorical)
        }

    @cached_property
    def _memory(self) -> Floats:
        """A stateful model's memory a look-back before each origin, which no change reaches."""
        panel, origins = self.panel, self.origins
        starts = panel.grid.offsets[panel.series_of(origins.rows)]
        rows = np.maximum(origins.rows - self.pipeline.layout.lookback, starts)
        runner = self.pipeline.stateful_runner(panel)
        return runner.run(Origins(rows, origins.targets), self.network)[1]
