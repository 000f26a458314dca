"""What a user should know about the data behind a forecast."""

import numpy as np

from gatewise.arrays import Ints, ranges
from gatewise.notes import note, warn
from gatewise.tasks.forecast.columns import ForecastColumns
from gatewise.tasks.forecast.layout import WindowLayout
from gatewise.tasks.forecast.panel import Panel, frame_of
from gatewise.tasks.forecast.source import series_names
from gatewise.wording import counted


def warn_about_windows(
    panel: Panel, origins: Ints, columns: ForecastColumns, layout: WindowLayout
) -> None:
    """Name new and short series, gaps and odd inputs in the windows at `origins`, which ascend."""
    grid = panel.grid
    series, first, count = np.unique(
        panel.series_of(origins), return_index=True, return_counts=True
    )
    earliest, latest = origins[first], origins[first + count - 1]
    if len(new := series[panel.codes[series] == 0]):
        warn(f"Not seen in training, so forecast from history alone: {series_names(grid, new)}.")
    starts = np.maximum(earliest + 1 - layout.lookback, grid.offsets[series])
    note_short(panel, series[earliest + 1 - starts < layout.lookback], layout)
    behind, ahead = (ranges(starts, latest + 1 + more - starts) for more in (0, layout.reach))
    note_filled(panel, behind, columns)
    known = frame_of(grid, columns.given_known).iloc[ahead]
    known = known.reindex(columns=columns.known.columns)
    past = frame_of(grid, columns.past.columns).iloc[behind]
    for line in (
        *columns.target_range.warnings(panel.actual[behind], columns.targets),
        *columns.known.warnings(*columns.known.split(known)),
        *columns.past.warnings(*columns.past.split(past)),
    ):
        warn(line)


def note_short(panel: Panel, series: Ints, layout: WindowLayout) -> None:
    if len(series):
        warn(
            f"Shorter than the look-back of {counted(layout.lookback, 'step')}, so forecast from "
            f"what there is: {series_names(panel.grid, series)}."
        )


def note_filled(panel: Panel, rows: Ints, columns: ForecastColumns) -> None:
    """Count the gaps in numeric inputs. Those in a target are marked as gaps, and never filled."""
    for name in (*columns.known.numeric, *columns.past.numeric):
        values = panel.grid.columns.get(name)
        if values is not None and (gaps := np.isnan(values[rows]).sum()):
            note(f'Filled "{name}" at {counted(gaps, "step")} with the value before.')
