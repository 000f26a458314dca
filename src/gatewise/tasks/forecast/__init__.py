"""Forecasting: the networks, their training and their scores."""

from gatewise.tasks.forecast.forecaster import Forecaster

__all__ = ["Forecaster"]
