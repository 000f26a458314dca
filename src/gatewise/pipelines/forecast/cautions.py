"""What a user should know about the data behind a forecast."""

import logging

import numpy as np

from gatewise.pipelines.forecast.columns import Columns
from gatewise.pipelines.forecast.layout import Layout
from gatewise.pipelines.forecast.panel import Panel, frame_of, spans
from gatewise.pipelines.forecast.source import series_names
from gatewise.pipelines.preparation import Indices
from gatewise.wording import counted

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
    note_filled(panel, behind, columns)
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


def note_filled(panel: Panel, rows: Indices, columns: Columns) -> None:
    """Count the gaps in numeric inputs. Those in a target are marked as gaps, and never filled."""
    for name in (*columns.known.numeric, *columns.past.numeric):
        values = panel.grid.columns.get(name)
        if values is not None and (gaps := np.isnan(values[rows]).sum()):
            panel.grid.notes.add(
                f'Filled "{name}" at {counted(gaps, "step")} with the value before.'
            )
