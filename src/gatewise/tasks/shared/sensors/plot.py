"""A picture of the channels and steps that made an answer."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import CenteredNorm, LinearSegmentedColormap

from gatewise.arrays import Floats
from gatewise.data import FilePath
from gatewise.tasks.shared.drawing import AGAINST, FOR, INK, drawing, say_how_many, signed
from gatewise.tasks.shared.sensors.recordings import Recordings

MOST_PANELS, MOST_CHANNELS, MOST_TICKS = 4, 6, 6
SHADES = LinearSegmentedColormap.from_list("contribution", [AGAINST, "white", FOR])


def draw(
    recordings: Recordings, names: tuple[str, ...], table: pd.DataFrame, unit: str, path: FilePath
) -> None:
    """The first few sequences. Each of their weightiest channels is drawn over its shading.

    `table` has the explanation's columns, and each row's `sequence`, `channel` (-1 for the base),
    and `first` and `last` step.
    """
    shown, lanes = min(len(recordings), MOST_PANELS), min(len(names), MOST_CHANNELS)
    table = table[table["sequence"] < shown]
    largest = table["contribution"][table["channel"] >= 0].abs().max()
    shades = ScalarMappable(CenteredNorm(halfrange=largest or 1), SHADES)
    with drawing(path, height=0.8 + shown * (0.9 + 0.45 * lanes)) as figure:
        panels = figure.subplots(shown, squeeze=False)[:, 0]
        for sequence, axes in enumerate(panels):
            rows = table[table["sequence"] == sequence]
            _draw_sequence(axes, recordings, names, rows, shades)
            answer, base = rows["prediction"].iloc[0], rows["contribution"].iloc[0]
            answer = f"{answer:,.5g}" if isinstance(answer, float) else answer
            label = recordings.label(sequence).removeprefix("the sequence with ")
            axes.set_title(f"{label} · prediction {answer} · base {base:,.4g}")
        figure.colorbar(shades, ax=panels, label=f"Added to {unit}", aspect=12 * shown + 8)
        say_how_many(figure, shown, len(recordings))


def _draw_sequence(
    axes: Axes, recordings: Recordings, names: tuple[str, ...], rows: Any, shades: ScalarMappable
) -> None:
    steps, rows = np.arange(rows["first"].iloc[0], rows["last"].iloc[0] + 1), rows.iloc[1:]
    weights = rows["contribution"].abs().groupby(rows["channel"]).sum()
    channels = weights.nlargest(MOST_CHANNELS).index
    for lane, channel in enumerate(channels):
        own = rows[rows["channel"] == channel]
        colours, widths = shades.to_rgba(own["contribution"]), own["last"] + 1 - own["first"]
        axes.barh(lane, widths, 0.94, own["first"] - 0.5, color=colours)
        line = lane - 0.8 * _from_middle(_readings(recordings, names, channel)[steps])
        axes.plot(steps, line, color=INK, linewidth=0.8)
    totals = signed(rows.groupby("channel")["contribution"].sum()[channels].to_numpy())
    titles = [f"channel {name}" if name.isdecimal() else name for name in names]
    labels = [f"{titles[each]}\n{total}" for each, total in zip(channels, totals, strict=True)]
    ticks = steps[:: -(-len(steps) // MOST_TICKS)]
    axes.set_yticks(range(len(channels)), labels)
    axes.set_xticks(ticks, [str(time).replace(" ", "\n") for time in recordings.clock[ticks]])
    axes.set(xlim=(steps[0] - 0.5, steps[-1] + 0.5), ylim=(len(channels) - 0.5, -0.5))
    axes.grid(False)


def _readings(recordings: Recordings, names: tuple[str, ...], channel: int) -> Floats:
    inputs = recordings.inputs
    if recordings.events is not None and channel >= inputs.shape[1]:
        return recordings.events[:, channel - inputs.shape[1]]
    column = inputs[names[channel]]
    return np.asarray(column if column.dtype.kind == "f" else column.factorize()[0], np.float64)


def _from_middle(values: Floats) -> Floats:
    """Scaled to lie between -0.5 and 0.5."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    return (values - (low + high) / 2) / (high - low or 1)
