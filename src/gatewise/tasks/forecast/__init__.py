"""Forecast one series or many."""

from typing import TYPE_CHECKING

from gatewise.lazy import lazy_names
from gatewise.registry import Task
from gatewise.tasks.forecast.settings import (
    BacktestSettings,
    ForecastSettings,
    FutureSettings,
    PredictSettings,
)

if TYPE_CHECKING:
    from gatewise.tasks.forecast.training.estimator import Forecaster

TASK = Task(
    settings=ForecastSettings,
    estimator=f"{__name__}.training.estimator:Forecaster",
    pipelines={"forecast": f"{__name__}.pipeline:ForecastPipeline"},
    options={"predict": PredictSettings, "explain": FutureSettings, "evaluate": BacktestSettings},
    commands={"update": f"{__name__}.commands:update", "backtest": f"{__name__}.commands:backtest"},
)

__all__ = ["Forecaster"]
__getattr__ = lazy_names(__name__, Forecaster=TASK.estimator)
