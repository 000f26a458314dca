"""All that a forecaster takes from its data before a network is trained."""

from dataclasses import replace
from typing import Any

import numpy as np

from gatewise.arrays import Flags, ranges
from gatewise.data.time.clocks import TradingClock
from gatewise.errors import GatewiseError
from gatewise.estimator.seen import SeenData
from gatewise.notes import note
from gatewise.tasks.forecast import intervals
from gatewise.tasks.forecast.calendar import closed_days
from gatewise.tasks.forecast.columns import ForecastColumns, window_std_of
from gatewise.tasks.forecast.curves import Curves
from gatewise.tasks.forecast.direct import DirectPath
from gatewise.tasks.forecast.extent import Seen
from gatewise.tasks.forecast.layout import WindowLayout, default_regression, default_smoother
from gatewise.tasks.forecast.lead_search import find_leads
from gatewise.tasks.forecast.leads import Lead
from gatewise.tasks.forecast.panel import Origins, Panel
from gatewise.tasks.forecast.pipeline import ForecastPipeline
from gatewise.tasks.forecast.settings import MEAN_LOSSES, ForecastSettings
from gatewise.tasks.forecast.source import SeriesSource
from gatewise.tasks.forecast.training import learned, plan
from gatewise.tasks.forecast.training.examples import WindowExamples
from gatewise.wording import counted, quoted

# Where the members disagree, as beyond the training range, the intervals widen.
DOUBT = 1.5
# Windows that the smoother's prior and the regression's proportions are fitted on.
SMOOTHED_WINDOWS, REGRESSED_WINDOWS, FEWEST_REGRESSED = 1024, 128, 12
# With this many horizons to train on, laid end to end, the skip path learns a rare occasion itself.
HORIZONS_TO_LEARN_OCCASIONS = 400
LEADS_NAMED = 5
# A few long series each get curves of their own, beside the shared ones.
MOST_SEPARATE_FITS, FEWEST_ROWS_ALONE = 20, 500
SHORTEST_BLOCK = 12
# Fewer values than this past a known number's range may be bad readings, and do not widen it.
FEWEST_OUTSIDE = 5
# The doubt about an effect out there falls with the root of its rows, from this many on.
ROWS_OF_NO_SAY = 2


def new_pipeline(
    data: Any, settings: ForecastSettings
) -> tuple[ForecastPipeline, plan.Split, ForecastSettings]:
    """Also gives the settings, with the defaults that the data chose."""
    source, grid = SeriesSource.fit(data, settings)
    asked, split = settings.data, plan.split(grid, settings)
    settings = settings.with_defaults(loss=plan.default_loss(split.grid, settings))
    if counts := settings.model.loss == "poisson":
        plan.check_counts(split.grid, settings)
    if asked.holidays and isinstance(grid.clock, TradingClock):
        closed = closed_days(grid.clock, grid.steps(), asked.holidays)
        source = replace(source, grid_state=source.grid_state | {"holidays": closed})
    layout = plan.choose_layout(split, settings)
    settings = settings.with_defaults(
        lookback=layout.lookback, segment=layout.segment, season=layout.seasons or (1,)
    )
    preparation, headings = settings.preparation, source.target_headings
    pipeline = ForecastPipeline(
        source,
        ForecastColumns.fit(
            split.grid, split.train, asked, preparation, layout.lookback, counts, headings
        ),
        layout,
        Seen.of(split.grid),
        head=settings.model.head,
        quantiles=asked.quantiles,
        allow_negative=asked.allow_negative,
        stretch=np.ones((layout.horizon, len(intervals.coverages(asked.quantiles)))),
        doubt=DOUBT,
    )
    examples = None
    if pipeline.columns.known.columns:
        pipeline.columns = _with_direct_path(_training_part(pipeline, split, settings), settings)
        examples = _training_part(pipeline, split, settings)
        columns = _with_clear_drivers(examples)
        if preparation.difference or pipeline.head != "decoder":
            columns = replace(columns, closures_only=True, occasional=())
        if columns is not pipeline.columns:
            pipeline.columns, examples = columns, None
    if pipeline.head != "decoder":
        return pipeline, split, settings
    if examples is None:
        examples = _training_part(pipeline, split, settings)
    pipeline.columns = replace(pipeline.columns, leads=_leads(examples))
    pipeline.layout = _with_window_models(examples)
    return pipeline, split, settings


def inherited_pipeline(
    parent: ForecastPipeline, seen: SeenData, data: Any, settings: ForecastSettings
) -> tuple[ForecastPipeline, plan.Split]:
    """An --init-from model's pipeline, aware of the new data. No learned step validates."""
    reading = {k: v for k, v in vars(settings.reading).items() if k in settings.given}
    split = plan.split(
        parent.source.including(settings.data.weight).read(data, **reading), settings
    )
    if settings.model.loss == "poisson":
        if not parent.columns.counts:
            raise GatewiseError(
                "--loss poisson needs an --init-from model that was trained with it."
            )
        plan.check_counts(split.grid, settings)
    split = split.after(learned.learned_steps(parent, seen, split.grid))
    columns = parent.columns.including(split.grid)
    until = parent.seen.including(split.grid, columns.numbers_of(split.grid))
    pipeline = replace(parent, columns=columns, seen=until)
    if columns.known.numeric:
        pipeline.columns = with_wider_ranges(_training_part(pipeline, split, settings), settings)
    return pipeline, split


def _training_part(
    pipeline: ForecastPipeline, split: plan.Split, settings: ForecastSettings
) -> WindowExamples:
    panel = pipeline.panel(split.grid)
    weights = plan.row_weights(panel.grid, split, settings)
    return WindowExamples(pipeline, panel, 0 * split.train, split.train, weights)


def with_wider_ranges(examples: WindowExamples, settings: ForecastSettings) -> ForecastColumns:
    """Learn what known numbers do past their range.

    Inside it the direct path stays, as the network relies on it and the rows may be only recent.
    """
    columns, panel, weights = examples.pipeline.columns, examples.panel, examples.weights
    old, first, old_doubts = columns.known_ranges, columns.first_ranges, columns.doubts
    if old is None or first is None or old_doubts is None:
        return columns
    rows = examples.steps[np.isfinite(panel.signal[examples.steps]).any(axis=1)]
    values = panel.covariates[rows if weights is None else rows[weights[rows] > 0], : len(old)]
    if len(values := np.sort(values, axis=0)) < FEWEST_OUTSIDE:
        return columns
    low, high = values[FEWEST_OUTSIDE - 1], values[-FEWEST_OUTSIDE]
    wider = np.column_stack([np.minimum(old[:, 0], low), np.maximum(old[:, 1], high)])
    if (wider == first).all():
        return columns
    # Only rows in the outer half of an added stretch vouch for it.
    below, above = (first + wider).T / 2
    counts = np.column_stack([(values <= below).sum(axis=0), (values >= above).sum(axis=0)])
    doubts = np.where(wider == first, 0.0, (ROWS_OF_NO_SAY / counts.clip(ROWS_OF_NO_SAY)) ** 0.5)
    doubts = np.where(wider == old, np.minimum(doubts, old_doubts), doubts)
    columns = replace(columns, doubts=doubts)
    if (wider == old).all():
        return columns
    if direct := columns.direct:
        # The panel's signal is less the effect that was guessed beyond the range, if any was.
        guessed = direct.beyond(wider if columns.counts or columns.closures_only else old)
        direct = direct.extended(guessed, fit_direct_path(examples, settings), panel.codes, wider)
    return replace(columns, direct=direct, known_ranges=wider)


def _with_window_models(examples: WindowExamples) -> WindowLayout:
    """The layout with its smoother and its regression, fitted on the training rows."""
    pipeline, panel = examples.pipeline, examples.panel
    layout, columns = pipeline.layout, pipeline.columns
    if not len(examples):
        return layout
    windows, regression = pipeline.windows(panel), None
    if smoother := default_smoother(layout.lookback, layout.seasons, layout.reach):
        window, scaling = windows.scaled(origins := examples.spread_out(SMOOTHED_WINDOWS))
        window, _ = windows.without_leads(window, origins, scaling)
        series = panel.grid.n_series * examples.targets
        before, _ = windows.occasions(origins, scaling)
        smoother = smoother.fitted(window - before, scaling.apply(np.zeros(1)), series)
    if not columns.counts and (columns.known.numeric or not smoother):
        regression = default_regression(layout.lookback, layout.seasons, layout.reach)
        origins = _after_a_season(examples, max(regression.seasons, default=0))
        window, scaling = windows.scaled(origins)
        window, led = windows.without_leads(window, origins, scaling)
        before, after = windows.occasions(origins, scaling)
        known, further = windows.regressors(origins, scaling)
        outcome = scaling.apply(examples.truth(panel.signal, origins)) - after - led - further
        weights = examples.weights_at(origins)
        regression = regression.fitted(window - before, known, outcome, weights)
    anchored = bool(smoother) and _is_small(examples)
    return replace(layout, smoother=smoother, regression=regression, anchored=anchored)


def _is_small(examples: WindowExamples) -> bool:
    return examples.horizons < plan.ENOUGH_HORIZONS and not examples.pipeline.columns.counts


def _leads(examples: WindowExamples) -> tuple[Lead, ...]:
    columns, layout = examples.pipeline.columns, examples.pipeline.layout
    past = range(len(columns.known.numeric), columns.numbers)
    leads = find_leads(examples.panel, examples.stops, past, layout, examples.weights)
    for lead in leads[:LEADS_NAMED]:
        name, target = columns.covariates[lead.column], columns.targets[lead.target]
        note(f"{quoted(name)} leads {quoted(target)} by {counted(lead.lags[0], 'step')}.")
    return leads


def _after_a_season(examples: WindowExamples, season: int) -> Origins:
    """A window that lacks a whole season would make that season seem of no use."""
    origins, panel = examples.spread_out(REGRESSED_WINDOWS), examples.panel
    whole = origins.rows + 1 - panel.first[origins.rows] >= season
    return origins[whole] if whole.sum() >= FEWEST_REGRESSED else origins


def fit_direct_path(examples: WindowExamples, settings: ForecastSettings) -> DirectPath:
    """The calendar is fitted too, and so is a level for each season's worth of steps.

    Otherwise a column would take the credit for any cycle or trend that it shares with the target.
    """
    panel, columns, lengths = _undifferenced(examples), examples.pipeline.columns, examples.stops
    rows, median = examples.steps, settings.model.loss not in MEAN_LOSSES
    series, count = panel.series_of(rows), len(columns.known.columns)
    x = np.hstack([panel.covariates[rows][:, columns.is_known], panel.calendar[rows]])
    flags = np.append(columns.is_category[columns.is_known], np.ones(len(columns.calendar), bool))
    block = max((SHORTEST_BLOCK, *examples.pipeline.layout.visible_seasons))
    blocks = rows - ranges(0, lengths) % block
    weights = np.ones(len(rows)) if examples.weights is None else examples.weights[rows]

    def fitted(target: int, chosen: Flags) -> Curves:
        unit = panel.window_std[series, target]
        y = panel.signal[rows, target] / np.where(unit > 0, unit, np.nan)
        chosen = chosen & np.isfinite(y) & (weights > 0)
        if not chosen.any():
            return Curves([np.zeros(1)] * count, [np.zeros(1)] * count)
        y = y[chosen] - (panel.centre[series, target][chosen] / unit[chosen])
        found = Curves.fit(x[chosen], y, flags, blocks[chosen], weights[chosen], median)
        return replace(found, knots=found.knots[:count], heights=found.heights[:count])

    few = 1 < len(lengths) <= MOST_SEPARATE_FITS and lengths.min() >= FEWEST_ROWS_ALONE
    groups = [series >= 0, *(series == each for each in range(len(lengths)) if few)]
    return DirectPath([[fitted(n, group) for group in groups] for n in range(examples.targets)])


def _undifferenced(examples: WindowExamples) -> Panel:
    """The known columns add to the level, whatever the network forecasts."""
    panel, pipeline = examples.panel, examples.pipeline
    if not pipeline.columns.preparation.difference:
        return panel
    window_std = window_std_of(panel.level, panel.grid, examples.stops, pipeline.layout.lookback)
    return replace(panel, signal=panel.level, window_std=window_std)


def _with_direct_path(examples: WindowExamples, settings: ForecastSettings) -> ForecastColumns:
    columns = replace(examples.pipeline.columns, direct=fit_direct_path(examples, settings))
    if examples.stops.sum() >= HORIZONS_TO_LEARN_OCCASIONS * examples.pipeline.layout.reach:
        return columns
    values = examples.panel.covariates[examples.steps]
    mostly_one_value = (values == np.median(values, axis=0)).mean(axis=0) > 0.5
    occasional = np.flatnonzero((mostly_one_value | columns.is_category)[columns.is_known])
    return replace(columns, occasional=tuple(occasional.tolist()))


def _with_clear_drivers(examples: WindowExamples) -> ForecastColumns:
    """A forecast that is anchored to the smoother follows only what the smoother is told of.

    The smoother also sizes those effects, as on few rows the curves share them with the calendar.
    """
    columns, layout = examples.pipeline.columns, examples.pipeline.layout
    places = np.setdiff1d(range(len(columns.known.numeric)), columns.occasional).astype(int)
    smoother = default_smoother(layout.lookback, layout.seasons, layout.reach)
    if not (columns.direct and smoother and len(places) and _is_small(examples)):
        return columns
    panel = _undifferenced(examples)
    lengths, factors = panel.grid.lengths, np.ones((examples.targets, len(columns.known.columns)))
    rest = panel.signal / np.where(panel.window_std > 0, panel.window_std, np.nan).repeat(
        lengths, 0
    )
    rest -= 0 if panel.occasional_effect is None else panel.occasional_effect
    if examples.weights is not None:
        rest[examples.weights == 0] = np.nan
    alone = [(columns.direct.of_columns([n]), panel.covariates[:, [n]]) for n in places]
    parts = [rest, *(path.effects(x, panel.codes, lengths) for path, x in alone)]
    # Whole windows back from the last training step, so that no step counts twice.
    ends = examples.steps[ranges(1 - examples.stops, examples.stops) % smoother.length == 0]
    for target in range(examples.targets):
        origins = Origins(ends, np.full_like(ends, target))
        windows = [panel.look_back(part, origins, smoother.length) for part in parts]
        factors[target, places] = smoother.clear_slopes(np.stack(windows, axis=1))
    is_clear = np.count_nonzero(factors, axis=0) > 0
    occasional = tuple(sorted([*columns.occasional, *places[is_clear[places]].tolist()]))
    direct = columns.direct.times(np.where(is_clear, factors, 1))
    return replace(columns, direct=direct, occasional=occasional)
