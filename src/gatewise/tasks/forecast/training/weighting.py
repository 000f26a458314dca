"""A forecaster's `sample_weight` becomes the column that `weight` would name."""

import os
from dataclasses import replace
from typing import Any

import pandas as pd

from gatewise.data import Table, read_table
from gatewise.data.reading.sources import as_frame
from gatewise.errors import GatewiseError
from gatewise.estimator.sample_weights import checked_weights
from gatewise.tasks.forecast.settings import ForecastSettings

COLUMN = "sample_weight"


def with_column(data: Any, sample_weight: Any, settings: ForecastSettings) -> Table:
    if settings.data.wide:
        raise GatewiseError("sample_weight needs a row for each step, so it cannot go with --wide.")
    if settings.data.weight and settings.run.init_from is None:
        raise GatewiseError("pass sample_weight or --weight, not both.")
    if isinstance(data, str | os.PathLike):
        raise GatewiseError(
            "sample_weight is for the rows of a frame. Name a file's column with --weight."
        )
    keys = (*settings.data.time, *settings.data.id)
    table = read_table(data, settings.reading, keys=keys)
    weights = pd.Series(checked_weights(sample_weight, len(as_frame(data)), "row")[table.rows])
    return replace(table, cells={**table.cells, COLUMN: weights})


def naming(settings: ForecastSettings, column: str | None) -> ForecastSettings:
    return replace(settings, data=replace(settings.data, weight=column))
