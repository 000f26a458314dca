"""What a user should know about the data behind a forecast."""

import logging

import numpy as np
import pandas as pd

from gatewise.data.notes import counted
from gatewise.pipelines.forecast.columns import Columns
from gatewise.pipelines.forecast.layout import Layout
from gatewise.pipelines.forecast.panel import Panel, frame_of, spans
from gatewise.pipelines.forecast.source import series_names
from gatewise.pipelines.preparation import Indices

log = logging.getLogger("gatewise")


def caution(panel: Panel, origins: Indices, columns: Columns, layout: Layout) -> None:
    """Name new and short series, gaps and odd inputs in the windows at `origins`, which ascend."""
    grid = panel.grid
    series, first, count = np.unique(
        panel.series_of(origins), return_index=True, return_counts=True
    )
    earliest, latest = origins[first], origins[first + count - 1]
    if len(new := series[panel.codes[series] == 0]):
        log.warning(
            f"Not seen in training, so forecast from history alone: {series_names(grid, new)}."
        )
    starts = np.maximum(earliest + 1 - layout.lookback, grid.offsets[series])
    note_short(panel, series[earliest + 1 - starts < layout.lookback], layout)
    behind, ahead = spans(starts, latest + 1), spans(starts, latest + 1 + layout.reach)
    note_gaps(panel, behind, columns)
    known = frame_of(grid, columns.given_known).iloc[ahead]
    known = known.reindex(columns=columns.known.columns)
    for line in (
        *columns.target_range.cautions(panel.actual[behind], columns.targets),
        *columns.known.cautions(known),
        *columns.past.cautions(frame_of(grid, columns.past.columns).iloc[behind]),
    ):
        log.warning(line)


def note_short(panel: Panel, series: Indices, layout: Layout) -> None:
    if len(series):
        log.warning(
            f"Shorter than the look-back of {counted(layout.lookback, 'step')}, so forecast from "
            f"what there is: {series_names(panel.grid, series)}."
        )


def note_gaps(panel: Panel, rows: Indices, columns: Columns) -> None:
    grid = panel.grid
    for name in dict.fromkeys((*columns.targets, *columns.given_known, *columns.past.columns)):
        if not (gaps := int(pd.isna(grid.columns[name][rows]).sum())):
            continue
        if name in columns.targets:
            fate = "Gaps are marked as such for the network, and are never learned or scored."
        elif isinstance(grid.columns[name], np.ndarray):
            fate = "They are filled with the value before."
        else:
            fate = "They are read as unknown."
        grid.notes.add(f'"{name}" has no value at {counted(gaps, "step")}. {fate}')
