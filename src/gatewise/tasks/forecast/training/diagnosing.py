"""What the forecaster tells the doctor."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gatewise.arrays import Ints
from gatewise.doctor.case import Context, Predictions, SuspectColumn
from gatewise.estimator.diagnosing import Results
from gatewise.estimator.verdict import LEAST_GAIN
from gatewise.tasks.forecast.columns import ForecastColumns
from gatewise.tasks.forecast.forecasts import Forecasts
from gatewise.tasks.forecast.settings import MEAN_LOSSES, ForecastSettings
from gatewise.tasks.forecast.training.backtest import Backtest

HORIZONS_DRAWN, FEWEST_STEPS_DRAWN = 7, 96
HORIZONS_REPLAYED, FEWEST_STEPS_REPLAYED = 30, 300


def describe(
    context: Context,
    columns: ForecastColumns,
    settings: ForecastSettings,
    suspects: list[SuspectColumn],
) -> Context:
    assert context.task is not None
    data = settings.data
    own = columns.targets[0] if len(columns.targets) == 1 else "target"
    codes = [None] * len(columns.category_sizes)
    task = replace(
        context.task,
        least_gain=LEAST_GAIN,
        column_flags={"--known": data.known, "--past": data.past},
        target_column=0,
        suspects=suspects,
        # The forecast also reads the same step of earlier seasons directly.
        shortest_lookback=4 * max(data.season, default=0),
        mean_flags="" if settings.model.loss in MEAN_LOSSES else "--loss mse",
        difference_flags="" if settings.preparation.difference else "--difference 1",
    )
    names = [own, None, *columns.covariates[: columns.numbers], *codes]
    return replace(context, argument="history", names=names, task=task)


def steps_to_replay(horizon: int, length: int) -> int:
    """How much of a series to look at, when none of it is new to the model."""
    return max(1, min(max(HORIZONS_REPLAYED * horizon, FEWEST_STEPS_REPLAYED), length // 3))


def results_of(backtest: Backtest) -> Results:
    forecasts, layout = backtest.forecasts, backtest.forecasts.layout
    drawn = ("last value", "seasonal naive")
    baselines = {name: x for name, x in backtest.scores.baselines.items() if name in drawn}
    predicted, actual = forecasts.values[..., 0], forecasts.actual
    errors = {
        name: pd.DataFrame(abs(values - actual)).mean()
        for name, values in {"model": predicted, **baselines}.items()
    }
    owners = forecasts.series * len(forecasts.panel.grid.targets) + forecasts.origins.targets
    return Results.of(
        backtest.report(tables=False),
        Predictions(predicted, actual, baselines["last value"][:, 0], owners),
        forecast=_latest_forecasts(forecasts, owners),
        by_step=pd.DataFrame(errors).set_axis(np.arange(layout.horizon) + layout.gap + 1),
    )


def _latest_forecasts(forecasts: Forecasts, owners: Ints) -> pd.DataFrame:
    """The last few windows of the first series, end to end."""
    grid, horizon = forecasts.panel.grid, forecasts.layout.horizon
    count = max(HORIZONS_DRAWN, FEWEST_STEPS_DRAWN // horizon)
    chosen = np.flatnonzero(owners == owners[0])[-count:]
    values = forecasts.values[chosen].reshape(len(chosen) * horizon, -1)
    columns = {"actual": forecasts.actual[chosen].ravel(), "forecast": values[:, 0]}
    if values.shape[1] > 2:
        columns |= {"low": values[:, 1], "high": values[:, -1]}
    times = grid.clock.times(forecasts.panel.steps_of(forecasts.rows[chosen].ravel()))
    if isinstance(times, pd.DatetimeIndex):
        times = times.strftime("%d %b %Y" if (times[-1] - times[0]).days > 3 else "%d %b %H:%M")
    target, series = grid.targets[forecasts.origins.targets[0]], grid.label(forecasts.series[0])
    name = " · ".join(filter(None, [target, series]))
    return pd.DataFrame(columns, times).rename_axis(columns=name)
