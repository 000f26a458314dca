"""Charts as inline SVG."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from markupsafe import Markup
from numpy.typing import ArrayLike, NDArray

from gatewise.arrays import Floats
from gatewise.doctor.report.page import render
from gatewise.doctor.wording import number

COLOURS = ("#2563c9", "#e07b21", "#17947c", "#9356c8", "#cf3f63", "#7d8a1f", "#2aa3c7", "#8a6248")
INK, GREY = "#2b3444", "#8b95a5"
MOST_POINTS = 800
LEFT, RIGHT, TOP, BOTTOM = 58, 16, 10, 42
TICKS = 5
# Sizes for a chart that takes a half or a third of the page's width.
HALF, THIRD = (520, 260), (340, 250)
# A log axis shows at most this many powers of ten below its top.
MOST_DECADES = 12


@dataclass(frozen=True)
class Line:
    """Values that are not finite leave a gap. `band` is a low and a high value for each point."""

    label: str
    x: ArrayLike
    y: ArrayLike
    colour: str | None = None
    style: Literal["solid", "dashed", "dots"] = "solid"
    band: tuple[ArrayLike, ArrayLike] | None = None


def chart(
    lines: Sequence[Line],
    x_label: str,
    y_label: str = "",
    *,
    log_y: bool = False,
    y_includes: Sequence[float] = (),
    x_ticks: Mapping[float, str] | None = None,
    marks: Mapping[str, float] | None = None,
    size: tuple[int, int] = HALF,
) -> Markup:
    """Lines or dots on shared axes, with a legend. `marks` are labelled places on the x axis."""
    width, height = size
    xs = np.concatenate([_floats(line.x) for line in lines])
    parts = [y for line in lines for y in (line.y, *(line.band or ()))]
    ys = np.concatenate([_floats(y) for y in (*parts, y_includes)])
    across = _Axis.linear(xs, LEFT, width - RIGHT, snap=False)
    up = (_Axis.logarithmic if log_y else _Axis.linear)(ys, height - BOTTOM, TOP)
    drawn = [
        _drawn(line, line.colour or COLOURS[place % len(COLOURS)], across, up)
        for place, line in enumerate(lines)
    ]
    return Markup(
        render(
            "chart.html",
            width=width,
            height=height,
            box=(LEFT, TOP, width - RIGHT, height - BOTTOM),
            lines=drawn,
            x_ticks=across.placed(x_ticks or across.ticks),
            y_ticks=up.placed(up.ticks),
            marks=across.placed({x: label for label, x in (marks or {}).items()}),
            x_label=x_label,
            y_label=y_label,
        )
    )


def histogram(shares: ArrayLike, colour: str = COLOURS[0], edges: bool = False) -> Markup:
    """Bare bars that fill their box. `edges` sets the first and the last apart."""
    heights = _floats(shares)
    heights = 100 * heights / (heights.max() or 1)
    bar = Markup('<rect x="{}.08" y="{:.1f}" width=".84" height="{:.1f}" fill="{}"/>')
    ends = (0, len(heights) - 1) if edges else ()
    bars = Markup().join(
        bar.format(place, 100 - height, height, COLOURS[1] if place in ends else colour)
        for place, height in enumerate(heights)
    )
    box = Markup('<svg class="bars" viewBox="0 0 {} 100" preserveAspectRatio="none">{}</svg>')
    return box.format(len(heights), bars)


def sparkline(values: ArrayLike, colour: str = INK) -> Markup:
    """A bare line that fills its box, with each value in the middle of its share of the width."""
    y = _floats(values)
    kept = _thinned(y)
    path = _path((kept + 0.5) / len(y) * 1000, _Axis.linear(y, 94, 6, snap=False).place(y[kept]))
    return Markup(
        '<svg class="spark" viewBox="0 0 1000 100" preserveAspectRatio="none">'
        '<path d="{}" stroke="{}"/></svg>'
    ).format(path, colour)


def round_ticks(low: float, high: float) -> Floats:
    """Round numbers, evenly spaced, from at or below `low` to at or above `high`."""
    rough = (high - low) / TICKS
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * each for each in (1, 2, 5, 10) if power * each >= 0.8 * rough)
    return np.arange(math.floor(low / step), math.ceil(high / step) + 1, dtype=np.float64) * step


@dataclass(frozen=True)
class _Axis:
    low: float
    high: float
    start: float
    end: float
    ticks: dict[float, str]
    scale: Callable[[Floats], Floats] = np.asarray

    @classmethod
    def linear(cls, values: Floats, start: float, end: float, snap: bool = True) -> "_Axis":
        finite = values[np.isfinite(values)]
        low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 1.0)
        if high - low <= 1e-9 * abs(high):
            low, high = low - (abs(low) / 10 or 1), high + (abs(high) / 10 or 1)
        ticks = round_ticks(low, high)
        if snap:
            low, high = ticks[0], ticks[-1]
        elif (finite == finite.round()).all():
            ticks = ticks[ticks == ticks.round()]
        labels = {tick: f"{tick:,.7g}" if abs(tick) < 1e7 else number(tick) for tick in ticks}
        return cls(low, high, start, end, labels)

    @classmethod
    def logarithmic(cls, values: Floats, start: float, end: float) -> "_Axis":
        powers = np.log10(values[np.isfinite(values) & (values > 0)])
        high = math.ceil(powers.max()) if len(powers) else 0
        low = min(max(math.floor(powers.min(initial=high)), high - MOST_DECADES), high - 1)
        shown = range(high, low - 1, -math.ceil((high - low) / (TICKS + 1)))
        labels = {10.0**n: f"{10.0**n:g}" if -3 <= n <= 3 else f"1e{n}" for n in shown}
        return cls(low, high, start, end, labels, lambda y: np.log10(y.clip(1e-300)))

    def place(self, values: Floats) -> Floats:
        share = (self.scale(values) - self.low) / (self.high - self.low)
        return self.start + share.clip(0, 1) * (self.end - self.start)

    def placed(self, labels: Mapping[float, str]) -> list[tuple[float, str]]:
        values, slack = _floats(list(labels)), 1e-9 * (self.high - self.low)
        inside = abs(self.scale(values).clip(self.low, self.high) - self.scale(values)) <= slack
        rows = zip(self.place(values).round(1), labels.values(), inside, strict=True)
        return [(place, label) for place, label, shown in rows if shown]


def _drawn(line: Line, colour: str, across: _Axis, up: _Axis) -> dict[str, Any]:
    y = _floats(line.y)
    dots = line.style == "dots" or len(y) == 1
    kept = np.arange(len(y))[:: -(-len(y) // MOST_POINTS) or 1] if dots else _thinned(y)
    x, band = across.place(_floats(line.x)[kept]), ""
    if line.band is not None:
        low, high = (up.place(_floats(each)[kept]) for each in line.band)
        known = np.isfinite(low + high)
        band = _path(np.r_[x[known], x[known][::-1]], np.r_[low[known], high[known][::-1]])
    path = _path(x, up.place(y[kept]), dots)
    style = "dots" if dots else line.style
    return {"label": line.label, "colour": colour, "style": style, "path": path, "band": band}


def _path(x: Floats, y: Floats, dots: bool = False) -> str:
    present = np.isfinite(x + y)
    joined = np.r_[False, present[:-1]] & (not dots)
    points = zip(joined[present], x[present], y[present], strict=True)
    return "".join(f"L{a:.1f} {b:.1f}" if on else f"M{a:.1f} {b:.1f}h0" for on, a, b in points)


def _thinned(y: Floats) -> NDArray[np.intp]:
    """Where the lowest and the highest value of each stretch are, so that no spike is lost."""
    if len(y) <= MOST_POINTS:
        return np.arange(len(y))
    stretches = np.array_split(np.arange(len(y)), MOST_POINTS // 2)
    picks = (np.argmin, np.argmax)
    return np.unique([each[pick(y[each])] for each in stretches for pick in picks])


def _floats(values: ArrayLike) -> Floats:
    return np.asarray(values, np.float64)
