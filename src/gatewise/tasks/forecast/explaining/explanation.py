"""The table that `explain` writes for a forecaster."""

from typing import Any

import numpy as np
import pandas as pd

from gatewise.arrays import Floats
from gatewise.data import FilePath
from gatewise.interface.pipeline import Network
from gatewise.notes import note
from gatewise.settings.fields import check_keywords, split_keywords
from gatewise.settings.reading import ReadSettings
from gatewise.tasks.forecast.columns import with_holidays
from gatewise.tasks.forecast.explaining.cycles import base_and_calendar
from gatewise.tasks.forecast.explaining.usual import usual_inputs
from gatewise.tasks.forecast.explaining.what_if import WhatIf
from gatewise.tasks.forecast.forecasts import Forecasts, id_name
from gatewise.tasks.forecast.pipeline import ForecastPipeline
from gatewise.tasks.forecast.settings import FutureSettings
from gatewise.tasks.shared.attribution import BASE, contributions, input_name
from gatewise.wording import counted, quoted

OWN_ROWS = (BASE, "calendar", "history")
OWN_COLUMNS = ("input", "contribution")


def explain(
    pipeline: ForecastPipeline, data: Any, network: Network, plot: FilePath | None, **options: Any
) -> pd.DataFrame:
    """For each step that `predict` gives, rows that add up to its forecast."""
    check_keywords(options, FutureSettings, ReadSettings)
    own, reading = split_keywords(FutureSettings, options)
    asked = FutureSettings(**own)
    forecasts = pipeline.latest(data, network, asked, **reading)
    panel, columns = forecasts.panel, pipeline.columns
    given = with_holidays(panel.grid, columns.holidays)
    inputs = usual_inputs(panel, given, columns, pipeline.layout)
    what_if = WhatIf(
        pipeline, network, panel, forecasts.origins, given, inputs, asked.allow_negative
    )
    against = {each.name: each.wording for each in inputs}
    against |= dict.fromkeys(columns.static, "an average series")
    if against:
        pairs = "; ".join(f"{quoted(name)} against {usual}" for name, usual in against.items())
        note(f"Each input is measured against its usual value: {pairs}.")
        _note_reopening(what_if.opened, forecasts)
    names = [*OWN_ROWS, *(input_name(name, OWN_ROWS) for name in against)]
    shares = _shares(forecasts, what_if, len(against))
    if plot:
        from gatewise.tasks.forecast.explaining.plot import draw  # matplotlib is slow to load

        draw(forecasts, shares, names, plot)
    return _table(forecasts, shares, names)


def _note_reopening(opened: Floats | None, forecasts: Forecasts) -> None:
    """Or a share of 0 would be read as a promotion that does nothing."""
    if opened is None:
        return
    if count := int((opened[:, : forecasts.layout.horizon, 0] > 0).sum()):
        note(
            f"The inputs get no share of {counted(count, 'step')} after a seasonal closure, except "
            "one that opens the series. Until there are new readings, the forecast is that month's "
            "usual level."
        )


def _shares(forecasts: Forecasts, what_if: WhatIf, parts: int) -> Floats:
    """(origins, rows, horizon): `OWN_ROWS`, and then the inputs."""
    count, columns = len(forecasts.origins), what_if.pipeline.columns
    shares = contributions(np.full(count, parts), np.full(count, what_if.steps), what_if)
    of_inputs = shares.reshape(count, 1 + parts, -1)[:, 1:, : forecasts.layout.horizon]
    forecast = forecasts.values[..., 0]
    rest = forecast - of_inputs.sum(axis=1)
    known = [each for each in what_if.inputs if each.known]
    effects = of_inputs[:, : len(known)].sum(axis=1)
    if columns.preparation.log:
        effects = np.log1p(forecast.clip(0)) - np.log1p((forecast - effects).clip(0))
    level, cycle = base_and_calendar(forecasts, columns.calendar, what_if.given, known, effects)
    in_units, new = what_if.pipeline.windows(forecasts.panel).in_units, np.isnan(level)
    # A new item has no history, so what its inputs leave is all base and calendar.
    base = np.where(new, rest.mean(axis=1, keepdims=True), in_units(level))
    usual = np.where(new, rest, in_units(level + cycle))
    own = np.stack(np.broadcast_arrays(base, usual - base, rest - usual), axis=1)
    return np.concatenate([own, of_inputs], axis=1)


def _table(forecasts: Forecasts, shares: Floats, names: list[str]) -> pd.DataFrame:
    keys = pd.DataFrame(forecasts.keys()).rename(columns=lambda name: id_name(name, OWN_COLUMNS))
    table = keys.iloc[np.arange(len(keys)).repeat(len(names))].reset_index(drop=True)
    return table.assign(input=np.tile(names, len(keys)), contribution=shares.swapaxes(1, 2).ravel())
