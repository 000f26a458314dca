"""Replaying the forecasts that a model would have made."""

import logging
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gatewise.data import Table, check_limit
from gatewise.pipelines.forecast import ForecastPipeline, Forecasts
from gatewise.pipelines.forecast.cautions import caution
from gatewise.pipelines.forecast.panel import Origins, Panel
from gatewise.pipelines.forecast.schedule import Period, choose_origins, choose_period
from gatewise.settings.forecast import BacktestSettings
from gatewise.tasks.forecast.scores import Scores
from gatewise.tasks.report import Report
from gatewise.wording import counted, listed

if TYPE_CHECKING:
    from gatewise.tasks.forecast.forecaster import Forecaster

log = logging.getLogger("gatewise")


@dataclass(frozen=True)
class Backtest:
    forecasts: Forecasts
    period: Period
    notes: list[str]

    @property
    def seen(self) -> np.ndarray[Any, np.dtype[np.bool_]]:
        """(origins, horizon): whether the model was trained or validated on that step."""
        return self.forecasts.rows < self.period.unseen[self.forecasts.series, None]

    def table(self) -> pd.DataFrame:
        table = self.forecasts.backtest_table(self.period.stops)
        if self.seen.any():
            table = table.assign(seen=self.seen.ravel()[table.index])
        return table.reset_index(drop=True)

    def report(self, tables: bool = True) -> Report:
        forecasts, notes = self.forecasts, self.notes
        scored = np.isfinite(forecasts.actual)
        if share := self.seen[scored].sum() / max(1, scored.sum()):
            notes = [*notes, f"The model had seen {share:.0%} of these steps, which flatters it."]
        title = (
            f"Backtest: {counted(len(forecasts.origins), 'forecast')} of "
            f"{counted(forecasts.layout.horizon, 'step')}"
        )
        return Scores(forecasts, self.period.starts).report(title, notes, tables)


def replay(model: "Forecaster", data: Any, options: dict[str, Any]) -> Backtest:
    names = {field.name for field in fields(BacktestSettings)}
    settings = BacktestSettings(**{k: v for k, v in options.items() if k in names})
    pipeline = model.pipeline
    table = pipeline.source.table(data, **{k: v for k, v in options.items() if k not in names})
    panel = pipeline.panel(pipeline.source.read(table))
    seen = pipeline.seen.steps_in(panel.grid, panel.codes - 1)
    period = choose_period(panel.grid, seen, pipeline.layout, settings)
    rows = choose_origins(panel, period, pipeline.layout, settings)
    origins = Origins.at(rows, len(panel.grid.targets))
    check_limit("rows", len(origins) * pipeline.layout.horizon, "the backtest (raise --stride)")
    caution(panel, rows, pipeline.columns, pipeline.layout)
    notes = flattery(pipeline)
    if not settings.refit_every:
        return Backtest(_forecast(model, panel, origins, settings), period, notes)
    forecasts = _with_refits(model, table, panel, origins, period, settings)
    notes.append(f"The model was trained again every {counted(settings.refit_every, 'step')}.")
    return Backtest(forecasts, period, notes)


def flattery(pipeline: ForecastPipeline) -> list[str]:
    """The caveat on any score that takes the observed future of some columns as known."""
    if not (known := pipeline.columns.given_known):
        return []
    return [
        f"The recorded values of {listed(known)} stand in as known. Where they would have been "
        "forecasts, as with weather, real errors will be larger."
    ]


def _forecast(
    model: "Forecaster", panel: Panel, origins: Origins, settings: BacktestSettings
) -> Forecasts:
    levels = model.pipeline.levels(panel, origins, model.runner)
    return model.pipeline.finish(panel, origins, levels, settings.allow_negative)


def _with_refits(
    model: "Forecaster",
    table: Table,
    panel: Panel,
    origins: Origins,
    period: Period,
    settings: BacktestSettings,
) -> Forecasts:
    """The model serves the first origins. Each later run of them gets a model trained afresh."""
    if panel.grid.clock.dated:
        steps_left = panel.steps_of(period.stops - 1).max() - panel.steps_of(origins.rows)
    else:
        steps_left = period.stops[panel.series_of(origins.rows)] - 1 - origins.rows
    runs = (steps_left.max() - steps_left) // (settings.refit_every or 1)
    later = np.unique(runs)[1:]
    forecasts = _forecast(model, panel, origins, settings)
    values = forecasts.values.copy()
    for number, run in enumerate(later, 1):
        log.info(f"Training again, {number} of {len(later)}.")
        holdout = int(steps_left[runs == run].max())
        fresh = type(model)(**model.settings.keywords()).fit(table, holdout=holdout)
        own_panel = fresh.pipeline.columns.panel(panel.grid)
        values[runs == run] = _forecast(fresh, own_panel, origins[runs == run], settings).values
    return replace(forecasts, values=values)
