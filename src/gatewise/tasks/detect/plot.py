"""A picture of the readings, the score and the alarms."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter
from numpy.typing import NDArray

from gatewise.data import FilePath
from gatewise.tasks.shared.drawing import drawing
from gatewise.tasks.shared.sensors.recordings import Recordings

MOST_CHANNELS = 8
READING, SCORE, ALARM = "#30343b", "#1f6fd0", "#d1342b"
LOWEST_SCORE_DRAWN = 0.1


def draw(recordings: Recordings, answers: dict[str, NDArray[Any]], path: FilePath | None) -> Figure:
    """The sequence with the most alarms. Each alarm is marked on the channel that caused it."""
    sequence = int(np.add.reduceat(answers["alarm"], recordings.starts).argmax())
    steps = slice(*recordings.offsets[sequence : sequence + 2])
    score, cause = answers["score"][steps], answers["cause"][steps]
    alarm = answers["alarm"][steps] > 0
    times, readings = recordings.clock[steps], recordings.inputs.iloc[steps]
    if isinstance(times, pd.DatetimeIndex):
        times = times.tz_localize(None)
    blamed = sorted(readings, key=lambda name: -(cause[alarm] == name).sum())[:MOST_CHANNELS]
    channels = [name for name in readings if name in blamed]

    with drawing(path, height=2.2 + 1.2 * len(channels)) as figure:
        *panels, last = figure.subplots(len(channels) + 1, sharex=True)
        for axes, name in zip(panels, channels, strict=True):
            marked = alarm & (cause == name)
            axes.plot(times, readings[name], color=READING, linewidth=0.7)
            axes.plot(times[marked], readings[name][marked], ".", color=ALARM, markersize=4)
            axes.set_title(str(name))
        last.plot(
            times, score.clip(min=LOWEST_SCORE_DRAWN), color=SCORE, linewidth=0.7, label="score"
        )
        last.plot(times[alarm], score[alarm], ".", color=ALARM, markersize=4, label="alarm")
        last.axhline(1, color=ALARM, linewidth=0.8, label="threshold")
        last.set(title="score", yscale="log", xmargin=0.01)
        last.yaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
        figure.legend(loc="outside lower center", ncols=3)
        if len(recordings) > 1:
            title = f"Of {len(recordings):,}, {recordings.label(sequence)} has the most alarms"
            figure.suptitle(title, x=0.99, ha="right", size=10)
    return figure
