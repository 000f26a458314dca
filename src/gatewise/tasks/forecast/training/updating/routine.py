"""An update as the user asks for it, from a file; and updates in turn, for a backtest."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gatewise.arrays import Floats, Ints
from gatewise.data import Grid, Table
from gatewise.errors import GatewiseError
from gatewise.estimator.report import Report
from gatewise.interface.pipeline import Network
from gatewise.notes import collect
from gatewise.settings.fields import split_keywords
from gatewise.tasks.forecast.cautions import have_history, note_short
from gatewise.tasks.forecast.extent import observed_lengths, resized, without_last
from gatewise.tasks.forecast.panel import Origins
from gatewise.tasks.forecast.pipeline import ForecastPipeline
from gatewise.tasks.forecast.schedule import Period, choose_origins
from gatewise.tasks.forecast.settings import BacktestSettings, UpdateSettings
from gatewise.tasks.forecast.source import series_names
from gatewise.tasks.forecast.training.backtest import Backtest, known_input_caveat
from gatewise.tasks.forecast.training.scores import Scores
from gatewise.tasks.forecast.training.updating.checks import (
    FOLLOW_LEARNED,
    check_filled_gaps,
    check_ids,
    in_learned_units,
    verified,
)
from gatewise.tasks.forecast.training.updating.ends import SeriesEnds
from gatewise.tasks.forecast.training.updating.repeats import check_repeats
from gatewise.tasks.forecast.training.updating.rescaled import check_scales
from gatewise.tasks.forecast.training.updating.surprise import check_errors
from gatewise.tasks.forecast.training.updating.trial import history_needed
from gatewise.tasks.forecast.training.updating.update import (
    Updatable,
    Update,
    first_new_steps,
    unscored_steps,
    updated,
)
from gatewise.tasks.forecast.training.watching.advice import Advice
from gatewise.wording import counted


def update_from(model: Updatable, data: Any, **options: Any) -> tuple[Update, Report]:
    """Check the rows, score the model on the new ones, and update a copy of it."""
    asked, reading = split_keywords(UpdateSettings, options)
    settings, pipeline = UpdateSettings(**asked), model.pipeline
    grid = _read(model, pipeline.source.table(data, **reading))
    begins, ends = first_new_steps(model, grid), SeriesEnds.from_arrays(model.for_updates, pipeline)
    if not settings.accept_changes:
        check_ids(grid, pipeline, ends)
        grid, begins = in_learned_units(grid, pipeline, ends, begins)
    overlap = ends.compare(grid, pipeline, begins, settings.accept_changes)
    if not settings.accept_changes:
        check_filled_gaps(overlap, pipeline, ends)
        check_repeats(grid, pipeline, ends, begins)
        grid, begins = verified(overlap, model, begins)
    new_steps = (observed_lengths(grid) - begins.clip(0)).max(initial=0) if grid.n_series else 0
    if not (new_steps or (grid.n_series and ends.are_filled_by(overlap, pipeline))):
        if not grid.clock.dated:
            reason = FOLLOW_LEARNED
        elif (begins > pipeline.seen.steps_in(grid, pipeline.columns.numbers_of(grid))).any():
            reason = "The model has learned these values under earlier dates. Check the times."
        else:
            reason = f"The model has learned up to {pipeline.seen.until}."
        raise GatewiseError(f"{grid.name}: no step is new, so there is nothing to learn. {reason}")
    title = f"Before the update: {counted(new_steps, 'new step')}"
    cause = "no new step has enough rows before it" if new_steps else "the rows only fill gaps"
    report, records = Report(title, {}, notes=[f"There is no score: {cause}."]), {}
    lengths = observed_lengths(grid)
    starts = np.maximum(begins, history_needed(lengths, pipeline.layout))
    unscored = unscored_steps(model, grid, begins)
    fair_starts = np.maximum(starts, unscored)
    checked = scored = _backtest(model, grid, begins, fair_starts)
    if not settings.accept_changes:
        if ((fair_starts > starts) & (lengths > starts)).any():
            # Forecasts from too few rows are no score of the model, but can show a gross mistake.
            with collect(pass_on=False):
                checked = _backtest(model, grid, begins, starts)
        if checked:
            check_errors(model, checked[0].breakdown, checked[1])
        check_scales(grid, model, ends, begins)
    if scored:
        advice = scored[0]
        backtest = advice.breakdown.backtest
        notes = list(backtest.notes)
        if len(short := np.flatnonzero((begins < lengths) & (lengths <= fair_starts))):
            notes.append(f"Not scored, for want of earlier rows: {series_names(grid, short)}.")
        report = backtest.scores.report(title, notes, tables=False)
        records = advice.for_next_time(model)
    outcome = updated(model, grid, begins, unscored, overlap, settings.max_steps)
    outcome.model.for_updates |= records
    new = np.flatnonzero(
        outcome.model.pipeline.columns.numbers_of(grid) >= len(pipeline.columns.series)
    )
    named = [f"New series: {series_names(grid, new)}."] if len(new) else []
    return outcome, replace(report, notes=[*report.notes, *named, *outcome.lines()])


@dataclass
class UpdatesInTurn:
    """Stands in for training afresh in a backtest. Each call goes on from the one before."""

    model: Updatable
    grid: Grid | None = None

    def __call__(self, table: Table, holdout: int) -> tuple[ForecastPipeline, Network]:
        with collect(pass_on=False):
            self.grid = self.grid or _read(self.model, table)
            so_far = resized(self.grid, without_last(self.grid, holdout))
            so_far = resized(so_far, observed_lengths(so_far))
            begins = first_new_steps(self.model, so_far)
            if (so_far.lengths > begins).any():
                ends = SeriesEnds.from_arrays(self.model.for_updates, self.model.pipeline)
                overlap = ends.compare(so_far, self.model.pipeline, begins, trusted=True)
                unscored = unscored_steps(self.model, so_far, begins)
                self.model = updated(self.model, so_far, begins, unscored, overlap).model
        return self.model.pipeline, self.model.runner


def _read(model: Updatable, table: Table) -> Grid:
    weight = model.settings.data.weight
    source = model.pipeline.source.including(weight if weight and table.has(weight) else None)
    return model.pipeline.columns.with_learned_ids(source.read(table))


def _backtest(
    model: Updatable, grid: Grid, begins: Ints, starts: Ints
) -> tuple[Advice, Floats] | None:
    """Also gives the levels before the intervals followed the errors, which may be mistakes."""
    pipeline, layout, lengths = model.pipeline, model.pipeline.layout, observed_lengths(grid)
    panel = pipeline.panel(grid)
    offsets, starts = panel.grid.offsets[:-1], np.minimum(starts, np.maximum(begins, lengths))
    period = Period(offsets + starts, offsets + lengths, offsets + begins)
    if not (lengths > starts.clip(min=1 + layout.gap)).any():
        return None
    scored = np.flatnonzero(lengths > starts)
    note_short(panel, scored, starts[scored], layout)
    rows = choose_origins(panel, period, layout, BacktestSettings())
    origins = Origins.at(rows, len(grid.targets))
    origins = origins[have_history(panel, origins, layout)]
    plain, adjusted = pipeline.plain_and_adjusted(panel, origins, model.runner)
    forecasts = pipeline.finish(panel, origins, adjusted)
    scores = Scores(forecasts, period.starts, pipeline.columns.is_known, model.settings.model.loss)
    backtest = Backtest(scores, period, known_input_caveat(pipeline), model.seen)
    return Advice.of(model, backtest), plain
