"""Replaying the forecasts that a model would have made."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gatewise.arrays import Flags
from gatewise.data import Table, check_limit
from gatewise.estimator.report import Report
from gatewise.estimator.seen import SeenData
from gatewise.interface.pipeline import Network
from gatewise.notes import note
from gatewise.settings.fields import check_keywords, split_keywords
from gatewise.settings.reading import ReadSettings
from gatewise.tasks.forecast.cautions import have_history, warn_about_windows
from gatewise.tasks.forecast.forecasts import Forecasts, value_columns
from gatewise.tasks.forecast.outside import refuse_other_units
from gatewise.tasks.forecast.panel import Origins
from gatewise.tasks.forecast.paths.totals import TotalForecasts, Totals
from gatewise.tasks.forecast.pipeline import ForecastPipeline
from gatewise.tasks.forecast.schedule import Period, choose_origins, choose_period
from gatewise.tasks.forecast.settings import BacktestSettings
from gatewise.tasks.forecast.training.learned import learned_steps, with_any_doubt
from gatewise.tasks.forecast.training.scores import Scores, name_unscored
from gatewise.wording import counted, listed

# Gives the pipeline and network of a model that has learned all but the last N steps.
Retrain = Callable[[Table, int], tuple[ForecastPipeline, Network]]


@dataclass(frozen=True)
class Backtest:
    scores: Scores
    period: Period
    notes: list[str]
    learned: SeenData
    totals: TotalForecasts | None = None

    @property
    def forecasts(self) -> Forecasts:
        return self.scores.forecasts

    @property
    def seen(self) -> Flags:
        """(origins, horizon): whether the model was trained or validated on that step."""
        return self.forecasts.rows < self.period.unseen[self.forecasts.series, None]

    def table(self) -> pd.DataFrame:
        """A row for each step or total that lies within the data."""
        forecasts = self.forecasts
        shown = self.totals or forecasts
        add = self.totals.of.add if self.totals else np.ravel
        columns = shown.keys(with_origin=True) | {"actual": add(forecasts.actual)}
        columns |= value_columns(shown.values, forecasts.quantiles)
        if self.seen.any():
            columns["seen"] = add(self.seen) > 0
        beyond = add(forecasts.rows >= self.period.stops[forecasts.series, None])
        table = pd.DataFrame(columns)[beyond == 0].reset_index(drop=True)
        table.attrs["sum_over"] = self.totals.of.span if self.totals else 1
        return table

    def report(self, tables: bool = True) -> Report:
        forecasts = self.forecasts
        title = (
            f"Backtest: {counted(len(forecasts.origins), 'forecast')} of "
            f"{counted(forecasts.layout.horizon, 'step')}"
        )
        if self.totals:
            title += f", added up to {counted(len(self.totals.of), 'total')}"
            report = self.scores.report_of_totals(self.totals, title, self.notes)
        else:
            report = self.scores.report(title, self.notes, tables)
        seen = self.seen[np.isfinite(forecasts.actual)]
        if not seen.any():
            grid, period = forecasts.panel.grid, self.period
            rows = period.unseen, period.starts, period.stops
            return with_any_doubt(report, self.learned, grid, *rows)
        notes = [each for each in report.notes if each != report.verdict]
        notes.append(f"The model had seen {seen.mean():.0%} of these steps, which flatters it.")
        return replace(report, notes=notes, learned=int(seen.sum()))


def replay(
    pipeline: ForecastPipeline,
    network: Network,
    retrain: Retrain,
    learned: SeenData,
    loss: str,
    data: Any,
    options: dict[str, Any],
    any_unit: bool = False,
) -> Backtest:
    """`any_unit` is for a diagnosis, which reports an input in another unit itself."""
    check_keywords(options, BacktestSettings, ReadSettings)
    asked, reading = split_keywords(BacktestSettings, options)
    settings, table = BacktestSettings(**asked), pipeline.source.table(data, **reading)
    panel = pipeline.panel(pipeline.source.read(table))
    seen = learned_steps(pipeline, learned, panel.grid)
    if panel.grid.clock.dated:
        # What other series did at some time tells of this one, so the cutoff date holds for all.
        seen = np.maximum(seen, pipeline.seen.steps_in(panel.grid, panel.codes - 1))
    period = choose_period(panel.grid, seen, pipeline.layout, settings)
    rows = choose_origins(panel, period, pipeline.layout, settings)
    origins = Origins.at(rows, len(panel.grid.targets))
    origins = origins[have_history(panel, origins, pipeline.layout)]
    check_limit("rows", len(origins) * pipeline.layout.horizon, "the backtest (raise --stride)")
    if not any_unit:
        refuse_other_units(panel, rows, pipeline.columns, pipeline.layout.reach)
    warn_about_windows(panel, rows, pipeline.columns, pipeline.layout)
    notes = name_unscored(panel.grid, panel.series_of(rows)) + known_input_caveat(pipeline)
    forecasts = pipeline.forecast(panel, origins, network, settings.allow_negative)
    if every := settings.refit_every or settings.update_every:
        forecasts = _with_refits(forecasts, partial(retrain, table), period, settings)
        done = "trained again" if settings.refit_every else "updated"
        notes.append(f"The model was {done} every {counted(every, 'step')}.")
    scores = Scores(forecasts, period.starts, pipeline.columns.is_known, loss)
    if not settings.has_totals:
        return Backtest(scores, period, notes, learned)
    outlook = pipeline.outlook(forecasts, network, settings.allow_negative)
    totals = Totals.of(forecasts, settings, outlook.static, replayed=True)
    summed = outlook.forecasts_of(totals, forecasts.quantiles)
    return Backtest(scores, period, notes, learned, summed)


def known_input_caveat(pipeline: ForecastPipeline) -> list[str]:
    """The caveat on any score that takes the observed future of some columns as known."""
    if not (known := pipeline.columns.given_known):
        return []
    return [
        f"The recorded values of {listed(known)} stand in as known. Where they would have been "
        "forecasts, as with weather, real errors will be larger."
    ]


def _with_refits(
    forecasts: Forecasts,
    retrain: Callable[[int], tuple[ForecastPipeline, Network]],
    period: Period,
    settings: BacktestSettings,
) -> Forecasts:
    """The first origins keep their forecasts. Each later run of them gets a new model."""
    panel, origins = forecasts.panel, forecasts.origins
    if panel.grid.clock.dated:
        steps_left = panel.steps_of(period.stops - 1).max() - panel.steps_of(origins.rows)
    else:
        steps_left = period.stops[panel.series_of(origins.rows)] - 1 - origins.rows
    runs = (steps_left.max() - steps_left) // (settings.refit_every or settings.update_every or 1)
    later = np.unique(runs)[1:]
    values = forecasts.values.copy()
    for number, run in enumerate(later, 1):
        note(
            f"{'Training again' if settings.refit_every else 'Updating'}, {number} of {len(later)}."
        )
        pipeline, network = retrain(int(steps_left[runs == run].max()))
        own_panel, chosen = pipeline.columns.panel(panel.grid), origins[runs == run]
        fresh = pipeline.forecast(own_panel, chosen, network, settings.allow_negative)
        values[runs == run] = fresh.values
    return replace(forecasts, values=values)
