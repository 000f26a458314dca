"""A picture of a forecast's parts: at every step, and in figures at the highest."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from gatewise.arrays import Floats
from gatewise.data import FilePath
from gatewise.tasks.forecast.forecasts import Forecasts
from gatewise.tasks.shared.drawing import INK, draw_bars, drawing, say_how_many

MOST_PANELS, MOST_STEPS_NAMED = 4, 4
OWN_COLOURS = ("#a9c4e4", "#b9bcc2")
INPUT_COLOURS = ("#e4742c", "#2f9e77", "#8b62c4", "#d9ad26", "#d4578f", "#7a5a44")


def draw(forecasts: Forecasts, shares: Floats, names: list[str], path: FilePath) -> None:
    """`shares` is (origins, names, horizon): the base, the calendar, the history and each input."""
    grid, shown = forecasts.panel.grid, min(len(shares), MOST_PANELS)
    parts, names = _largest(shares[:shown, 1:], names[1:])
    colours = (*OWN_COLOURS, *INPUT_COLOURS)[: len(names)]
    with drawing(path, height=1.2 + 3 * shown) as figure:
        panels = figure.subplots(shown, 2, squeeze=False, width_ratios=(3, 1))
        for place, (steps, peak) in enumerate(panels):
            times = grid.clock.times(forecasts.panel.steps_of(forecasts.rows[place]))
            if isinstance(times, pd.DatetimeIndex):
                steps.set_xlabel(f"time ({times.tz})" if times.tz else "")
                times = times.tz_localize(None)
            base, forecast = shares[place, 0, 0], forecasts.values[place, :, 0]
            _draw_steps(steps, times, base, parts[place], colours)
            marker = "o" if len(times) <= 48 else None
            steps.plot(times, forecast, color=INK, marker=marker, markersize=3, label="forecast")
            target = grid.targets[forecasts.origins.targets[place]]
            steps.set_title(" · ".join(filter(None, [target, grid.label(forecasts.series[place])])))
            top = int(forecast.argmax())
            when = grid.clock.show(forecasts.panel.steps_of(forecasts.rows[place])[top])
            title = f"Highest at {when}\n{forecast[top]:,.5g}, from a base of {base:,.5g}"
            peak.set_title(title, size=9)
            draw_bars(peak, parts[place, :, top], names, colours)
        handles = [*panels[0, 0].get_legend_handles_labels()[0], *(Patch(color=c) for c in colours)]
        labels = ["base", "forecast", *names]
        across = len(labels) if len(labels) <= 6 else -(-len(labels) // 2)
        figure.legend(handles, labels, loc="outside lower center", ncols=across)
        say_how_many(figure, shown, len(shares))


def _largest(parts: Floats, names: list[str]) -> tuple[Floats, list[str]]:
    """With more inputs than colours, the smallest are added together."""
    own = len(OWN_COLOURS)
    if len(names) <= own + len(INPUT_COLOURS):
        return parts, names
    order = own + np.argsort(-abs(parts[:, own:]).sum(axis=(0, 2)))
    large, small = np.split(order, [len(INPUT_COLOURS) - 1])
    kept, others = [*range(own), *large], parts[:, small].sum(axis=1, keepdims=True)
    labels = [*(names[place] for place in kept), f"{len(small)} other inputs"]
    return np.concatenate([parts[:, kept], others], axis=1), labels


def _draw_steps(
    axes: Axes, times: pd.Index, base: float, parts: Floats, colours: tuple[str, ...]
) -> None:
    """What raises the forecast is stacked above the base, and what lowers it below."""
    axes.axhline(base, color=INK, linewidth=0.8, linestyle="--", label="base")
    axes.xaxis.update_units(times)
    places = np.asarray(axes.convert_xunits(times), float)
    width = np.median(np.diff(places)) if len(places) > 1 else 1
    above, below = np.full(len(times), base), np.full(len(times), base)
    for part, colour in zip(parts, colours, strict=True):
        bottom = np.where(part > 0, above, below)
        axes.bar(places, part, width * (0.85 if len(times) <= 100 else 1), bottom, color=colour)
        above, below = above + part.clip(min=0), below + part.clip(max=0)
    axes.use_sticky_edges = False
    axes.margins(x=0.01 if len(times) > 1 else 2)
    if len(times) <= MOST_STEPS_NAMED:
        axes.set_xticks(places, times.astype(str))
    axes.set_axisbelow(True)
