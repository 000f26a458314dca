"""The report's charts. Each function gives them by title, and none where it has no data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup

from gatewise.doctor.layers import LayerStats
from gatewise.doctor.report.charts import COLOURS, GREY, HALF, INK, THIRD, Line, chart
from gatewise.train import History

Figures = dict[str, Markup]

MOST_LINES = 6
# Losses that span more than this factor get a log axis.
WIDE_RANGE = 30


def memory(layers: Sequence[LayerStats], loss_at_each_step: bool) -> Figures:
    shown = list(zip(layers, COLOURS[:MOST_LINES], strict=False))
    gradients, ranges, lives = [], [], []
    for layer, colour in shown:
        lags = np.arange(len(layer.hidden_by_lag))
        gradients.append(Line(layer.name, lags, layer.hidden_by_lag, colour))
        if layer.cell_by_lag is not None:
            gradients.append(Line("", lags, layer.cell_by_lag, colour, "dashed"))
        if cell := layer.cell:
            steps = np.arange(len(cell.size))
            ranges.append(Line(layer.name, steps, cell.size, colour, band=(cell.low, cell.high)))
        if layer.half_lives is not None:
            ranks = np.arange(1, len(layer.half_lives) + 1)
            lives.append(Line(layer.name, ranks, np.sort(layer.half_lives)[::-1], colour))
    first = layers[0]
    short = first.reach is not None and first.reach < len(first.memory_by_lag)
    marks = {f"reach {first.reach:,}": float(first.reach or 0)} if short else {}
    label = "dL/dh, and dL/dc (dashed)" if ranges else "dL/dh" if first.units else "dL/dx"
    alone = [
        Line(layer.name, np.arange(len(layer.memory_by_lag)), layer.memory_by_lag, colour)
        for layer, colour in (shown if loss_at_each_step else ())
    ]
    charts: dict[str, tuple[list[Line], str, str, dict[str, float]]] = {
        "Gradient against lag": (gradients, "steps back", label, {} if alone else marks),
        "Gradient of the last output alone": (alone, "steps back", "at the state", marks),
        "Memory half-life of each unit": (lives, "units, in order", "steps", {}),
        "Cell state over time": (ranges, "steps read", "mean size, and range", {}),
    }
    size = THIRD if sum(bool(lines) for lines, *_ in charts.values()) == 3 else HALF
    return {
        title: chart(lines, x, y, log_y=lines is not ranges, marks=marked, size=size)
        for title, (lines, x, y, marked) in charts.items()
        if lines
    }


def training(history: Sequence[History], name_of: Callable[[str], str]) -> Figures:
    """The stages of training, end to end. `name_of` gives the name that a layer is shown by."""
    records, norms, probes, start = [], [], [], 0
    for stage in history:
        records += [{**vars(each), "step": start + each.step} for each in stage.records]
        norms += _shifted(stage.diagnostics.get("gradient_norms", []), start)
        probes += _shifted(stage.diagnostics.get("probes", []), start)
        start += stage.steps
    if not records:
        return {}
    table = pd.DataFrame(records, dtype=float).set_index("step")
    losses = table[["loss", "valid_loss"]].set_axis(["training", "validation"], axis=1)
    wide = losses.max().max() > WIDE_RANGE * losses.min().min() > 0
    kept = {"best": float(history[0].best_step)} if history[0].best_loss is not None else {}
    figures = {"Loss": chart(_lines(losses), "step", "loss", log_y=wide, marks=kept)}
    if norms:
        by_layer = pd.DataFrame(dict(norms), dtype=float).T
        recurrent = by_layer.columns.str.contains(r"layers\.\d|_l\d")
        largest = by_layer.columns[np.lexsort((-by_layer.mean(), ~recurrent))]
        lines = [replace(each, label=name_of(each.label)) for each in _lines(by_layer[largest])]
        figures["Gradient norm by layer"] = chart(lines, "step", log_y=True)
    if len(probes) > 1:
        for title, measure in (("Median half-life", "half_life"), ("Reach", "reach")):
            values = {step: {n: x[measure] for n, x in each.items()} for step, each in probes}
            if lines := _lines(pd.DataFrame(values, dtype=float).T):
                figures[f"{title} in training"] = chart(lines, "step", "steps", y_includes=[0])
    return figures


def results(picture: Mapping[str, pd.DataFrame]) -> Figures:
    figures = {}
    if (table := picture.get("forecast")) is not None:
        steps = np.arange(len(table))
        band = (table["low"], table["high"]) if "low" in table else None
        lines = [
            Line("actual", steps, table["actual"], INK),
            Line("forecast", steps, table["forecast"], COLOURS[0], band=band),
        ]
        places = np.unique((len(table) * np.array([0.1, 0.37, 0.63, 0.9])).astype(int))
        ticks = {float(place): str(table.index[place]) for place in places}
        title = "Forecast against actual"
        figures[title] = chart(lines, "", str(table.columns.name), x_ticks=ticks)
    if (table := picture.get("by_step")) is not None:
        model, *baselines = table.columns
        lines = [Line(model, table.index, table[model], COLOURS[0])]
        for name, colour in zip(baselines, (GREY, COLOURS[1]), strict=False):
            lines.append(Line(name, table.index, table[name], colour, "dashed"))
        figures["Error by horizon"] = chart(
            lines, "steps ahead", "mean absolute error", y_includes=[0]
        )
    if (table := picture.get("predictions")) is not None:
        ends = [table["actual"].min(), table["actual"].max()]
        lines = [
            Line("", table["actual"], table["predicted"], COLOURS[0], "dots"),
            Line("", ends, ends, GREY, "dashed"),
        ]
        figures["Predicted against actual"] = chart(lines, "actual", "predicted")
    return figures


def _shifted(entries: list[dict[str, Any]], start: int) -> list[tuple[int, Any]]:
    return [(start + entry["step"], entry["layers"]) for entry in entries]


def _lines(table: pd.DataFrame) -> list[Line]:
    columns = (table[name].dropna() for name in table.columns[:MOST_LINES])
    return [Line(str(each.name), each.index, each) for each in columns if len(each)]
