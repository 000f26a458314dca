"""What each task tells the doctor: its columns' names, its score and its picture."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from gatewise.doctor import Diagnosis
from gatewise.doctor.case import GOOD_GAIN, Context, Predictions, Score, TaskFacts
from gatewise.doctor.recorder import case_of
from gatewise.errors import GatewiseError
from gatewise.pipelines.forecast.extent import observed_lengths
from gatewise.tasks.report import Report
from gatewise.train import Batch, History
from gatewise.train.objective import device_of

ROWS = 64
MOST_CLASSES_DRAWN = 24
HORIZONS_DRAWN, FEWEST_STEPS_DRAWN = 7, 96
HORIZONS_REPLAYED, FEWEST_STEPS_REPLAYED = 30, 300
VALIDATION = "on validation data"
# The gain from which a forecast's own report claims skill.
LEAST_FORECAST_GAIN = 0.02


@dataclass(frozen=True)
class Results:
    """How a model did on the data. There is no report where that would flatter or mislead."""

    caption: str
    report: Report | None
    picture: dict[str, pd.DataFrame] = field(default_factory=dict)
    predictions: Predictions | None = None


def diagnose(estimator: Any, data: Any, y: Any, title: str | None, **reading: Any) -> Diagnosis:
    examine = {"forecast": _forecasts, "regress": _regression}.get(estimator.task, _labels)
    batch, results = examine(estimator, data, reading if y is None else {"y": y, **reading})
    batch = batch.to(device_of(estimator.network))
    context = describe(estimator, batch, estimator.history)
    assert context.task is not None
    stored, here = context.task.score, _score(results.report, "on this data")
    # The data may be what the model was trained on, so it cannot overrule a poor validation.
    doubted = stored is not None and here is not None and stored.gain < min(here.gain, GOOD_GAIN)
    task = replace(
        context.task,
        score=stored if here is None or doubted else here,
        picture=results.picture,
        scored_on=results.caption,
    )
    context = replace(
        context, title=title or context.title, task=task, predictions=results.predictions
    )
    return Diagnosis(case_of(estimator.network, batch, estimator.loss, context))


def describe(estimator: Any, batch: Batch, history: Sequence[History]) -> Context:
    """What is known without the data file, as it is during training."""
    pipeline, settings = estimator.pipeline, estimator.settings.keywords()
    task = TaskFacts(
        settings["learning_rate"],
        settings["max_steps"],
        settings["dropout"],
        _score(estimator.report, VALIDATION),
    )
    context = Context(type(estimator).__name__, history=history, task=task)
    if estimator.task == "forecast":
        columns = pipeline.columns
        own = columns.targets[0] if len(columns.targets) == 1 else "target"
        codes = [None] * len(columns.category_sizes)
        return replace(
            context,
            argument="history",
            names=[own, None, *columns.covariates[: columns.numbers], *codes],
            task=replace(
                task,
                least_gain=LEAST_FORECAST_GAIN,
                column_flags={"--known": settings["known"], "--past": settings["past"]},
                target_column=0,
                steps_ahead=settings["horizon"] + settings["gap"],
                known_ahead=columns.known.columns,
                # The forecast also reads the same step of earlier seasons directly.
                shortest_lookback=4 * max(settings["season"], default=0),
            ),
        )
    if "tokens" in batch.inputs:
        return replace(context, argument="tokens", tokens=estimator.tokens(batch))
    numeric = pipeline.signals.preparation.numeric
    rest = [None] * (batch.inputs["x"].shape[-1] - len(numeric))
    return replace(context, argument="x", names=[*numeric, *rest])


def _score(report: Report | None, where: str) -> Score | None:
    """Accuracy alone would take a detector of rare faults for no better than silence."""
    if report is None or not report.baselines:
        return None

    def error(metrics: dict[str, float]) -> float:
        value = metrics.get(judged, math.nan)
        return 1 - value if report.higher_is_better else value

    judged = "balanced_accuracy" if "balanced_accuracy" in report.metrics else report.headline
    name, baseline = min(report.baselines.items(), key=lambda pair: error(pair[1]))
    if not error(baseline) > 0:
        return None
    gain = 1 - error(report.metrics) / error(baseline)
    return Score(judged, report[judged], name, baseline[judged], gain, where)


def _caption(report: Report) -> str:
    """Without the file's path, which the title starts with: the page may be sent on."""
    return " ".join([f"Scored on {report.title.rpartition(': ')[2]}.", *report.notes])


def _scores(report: Report) -> pd.DataFrame:
    return pd.DataFrame({"model": report.metrics, **report.baselines}).loc[list(report.metrics)].T


def _labels(estimator: Any, data: Any, options: dict[str, Any]) -> tuple[Batch, Results]:
    batch, report = estimator.batch(data, ROWS, **options), estimator.evaluate(data, **options)
    table = report.tables.get("confusion_matrix")
    if table is None:
        return batch, Results(_caption(report), report, {"scores": _scores(report)})
    counts = table.iloc[:, 1:].to_numpy()
    shown = np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[:MOST_CLASSES_DRAWN])
    names = table.columns[1:][shown]
    confusion = pd.DataFrame(counts[np.ix_(shown, shown)], names, names)
    fewer = f" The matrix has the {len(shown)} commonest classes." * (len(shown) < len(counts))
    picture = {"scores": _scores(report), "confusion": confusion}
    return batch, Results(_caption(report) + fewer, report, picture)


def _regression(estimator: Any, data: Any, options: dict[str, Any]) -> tuple[Batch, Results]:
    pipeline, y = estimator.pipeline, options.pop("y", None)
    recordings = estimator._read(pipeline.columns, data, y, **options)
    predicted = pipeline.values(recordings, estimator.runner)["prediction"].to_numpy()
    actual = estimator._capped(recordings)
    picture = {"predictions": pd.DataFrame({"actual": actual, "predicted": predicted}).dropna()}
    batch = estimator._batches(recordings, ROWS, noise=0.0)(0)
    if pipeline.cap and y is None:
        caption = "The remaining life is counted to the end of each record, as in training."
        return batch, Results(caption, None, picture)
    report = estimator.evaluate(data, y, **options)
    made = Predictions(predicted[:, None], actual[:, None])
    return batch, Results(_caption(report), report, picture | {"scores": _scores(report)}, made)


def _forecasts(estimator: Any, data: Any, reading: dict[str, Any]) -> tuple[Batch, Results]:
    # The forecaster imports this module.
    from gatewise.tasks.forecast.scores import Scores

    source, horizon = estimator.pipeline.source, estimator.pipeline.layout.horizon
    table = source.table(data, **reading)
    batch = estimator.batch(table, ROWS)
    try:
        backtest, seen = estimator.replay(table), False
    except GatewiseError:
        # No step is new to the model. Any other refusal comes again.
        wanted = max(HORIZONS_REPLAYED * horizon, FEWEST_STEPS_REPLAYED)
        last = max(1, min(wanted, int(observed_lengths(source.read(table)).max()) // 3))
        backtest, seen = estimator.replay(table, last=last, include_seen=True), True
    forecasts, report = backtest.forecasts, backtest.report(tables=False)
    baselines = Scores(forecasts, backtest.period.starts).baselines
    predicted, actual = forecasts.values[..., 0], forecasts.actual
    errors = {
        name: pd.DataFrame(abs(values - actual)).mean()
        for name, values in {"model": predicted, **baselines}.items()
    }
    by_step = pd.DataFrame(errors).set_axis(np.arange(horizon) + forecasts.layout.gap + 1)
    owners = forecasts.series * len(forecasts.panel.grid.targets) + forecasts.origins.targets
    return batch, Results(
        _caption(report),
        None if seen else report,
        {
            "forecast": _latest_forecasts(forecasts, owners),
            "by_step": by_step,
            "scores": _scores(report),
        },
        Predictions(predicted, actual, baselines["last value"][:, 0], owners),
    )


def _latest_forecasts(forecasts: Any, owners: Any) -> pd.DataFrame:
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
