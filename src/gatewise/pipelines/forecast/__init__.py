"""From a table of series to a table of forecasts, with no torch."""

from gatewise.pipelines.forecast.forecasts import Forecasts
from gatewise.pipelines.forecast.pipeline import ForecastPipeline

__all__ = ["ForecastPipeline", "Forecasts"]
