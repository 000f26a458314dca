"""A forecaster's evaluation, with advice, as text, as JSON or as a page."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup

from gatewise.doctor.report import page
from gatewise.doctor.report.charts import COLOURS, GREY, INK, THIRD, Line, chart, sparkline
from gatewise.estimator.evaluation import Evaluation
from gatewise.tasks.forecast.training.watching.advice import SOME_OUTSIDE, Advice
from gatewise.tasks.forecast.training.watching.breakdown import Breakdown

WIDE = (1080, 250)
MOST_STEPS_DRAWN = 400
TONES = {"keep": "good", "update": "warning", "retrain": "error", "unknown": "info"}


@dataclass(frozen=True)
class Watch(Evaluation):
    """`advice.action` is "keep", "update" or "retrain", or "unknown" if no step is new."""

    advice: Advice

    def __repr__(self) -> str:
        return f"{self.report}\n\n{self.advice}"

    def to_dict(self) -> dict[str, Any]:
        report = replace(self.report, tables=self.report.tables | self.tables())
        return {"verdict": self.advice.to_dict(), **report.to_dict()}

    def tables(self) -> dict[str, pd.DataFrame]:
        breakdown = self.advice.breakdown
        return {
            "over_time": breakdown.over_time,
            "by_condition": breakdown.by_condition(),
            "worst_series": breakdown.worst_series(),
            "worst_times": breakdown.worst_times(),
            "drift": breakdown.drift,
        }

    def html(self) -> str:
        advice, breakdown, tables = self.advice, self.advice.breakdown, self.tables()
        series, target = divmod(tables["worst_series"].index[0], len(breakdown.grid.targets))
        steps = breakdown.steps
        return page.render(
            "watch.html",
            __package__,
            title=self.title,
            report=self.report,
            advice=advice,
            breakdown=breakdown,
            tones=TONES,
            some_outside=SOME_OUTSIDE,
            overall=tables["by_condition"].iloc[0].to_dict(),
            span=[breakdown.when(step) for step in (steps["step"].min(), steps["step"].max())],
            tables={name: table.to_dict("records") for name, table in tables.items()},
            over_time=_over_time(advice),
            drawn_name=breakdown.name(series, target),
            drawn=_beside_actual(breakdown, series, target),
            courses={name: _course(breakdown, name) for name in tables["drift"]["column"]},
        )


def _over_time(advice: Advice) -> dict[str, Markup]:
    breakdown, table = advice.breakdown, advice.breakdown.over_time
    x = table.index.to_numpy()

    def level(label: str, value: float) -> Line:
        return Line(label, x[[0, -1]], [value, value], GREY, "dashed")

    def drawn(label: str, lines: list[Line], includes: tuple[float, ...]) -> Markup:
        ticks = _ticks(breakdown, x, 3)
        return chart(lines, "", label, y_includes=includes, x_ticks=ticks, size=THIRD)

    errors = [Line("model", x, table["mae"]), Line(breakdown.rule, x, table["baseline_mae"])]
    if breakdown.expected_mae is not None:
        errors.append(level("expected", breakdown.expected_mae))
    # On the scale of the error, a small bias looks small.
    typical = table["mae"].mean()
    bias = [Line("model", x, table["bias"]), level("none", 0)]
    charts = {
        "Error": drawn("MAE", errors, (0,)),
        "Bias": drawn("forecast minus actual", bias, (-typical, typical)),
    }
    if advice.promised is not None:
        lines = [Line("model", x, 100 * table["coverage"]), level("aim", 100 * advice.promised)]
        charts["Coverage"] = drawn("% within the interval", lines, (0, 100))
    return charts


def _beside_actual(breakdown: Breakdown, series: int, target: int) -> Markup:
    steps = breakdown.steps
    own = steps[(steps["series"] == series) & (steps["target"] == target)]
    own = own.drop_duplicates("step", keep="last").set_index("step")
    x = np.arange(own.index.min(), own.index.max() + 1)[-MOST_STEPS_DRAWN:]
    own = own.reindex(x)
    lines = [
        Line("actual", x, own["actual"], INK),
        Line("forecast", x, own["forecast"], COLOURS[0], band=(own["low"], own["high"])),
    ]
    return chart(lines, "", x_ticks=_ticks(breakdown, x, 7), size=WIDE)


def _course(breakdown: Breakdown, name: str) -> Markup:
    steps = breakdown.steps
    values = pd.Series(breakdown.grid.columns[name][steps["row"].to_numpy()], steps.index)
    return sparkline(
        values.groupby((steps["step"] - steps["step"].min()) // breakdown.period).mean()
    )


def _ticks(breakdown: Breakdown, steps: Any, count: int) -> dict[float, str]:
    """Labels clear of both edges. Where there are many days, they are at their starts."""
    if breakdown.has_days:
        every = np.arange(steps[0], steps[-1] + 1)
        local = pd.DatetimeIndex(breakdown.grid.clock.local(every))
        starts = np.flatnonzero(np.diff(local.normalize().asi8)) + 1
        if len(starts) >= count:
            return {every[i]: f"{local[i]:%Y-%m-%d}" for i in _spread(starts, count)}
        return {every[i]: f"{local[i]:%d %b %H:%M}" for i in _spread(np.arange(len(every)), count)}
    return {step: breakdown.when(step) for step in _spread(steps, count)}


def _spread(values: Any, count: int) -> Any:
    stride = -(-len(values) // count)
    return values[stride // 2 : -1 : stride] if len(values) > 1 else values
