"""The style of every task's `--plot`, and the writing of its file."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

from gatewise.arrays import Floats
from gatewise.data import FilePath, replacing
from gatewise.data.outputs import check_picture_output
from gatewise.notes import warn

INK, FOR, AGAINST = "#30343b", "#ee8a48", "#5b9be0"
FONTS = ("DejaVu Sans", "Noto Sans CJK SC", "Microsoft YaHei", "PingFang SC", "Arial Unicode MS")
DAYS = 2  # among the formats of a date axis, after years and months
STYLE: dict[Any, Any] = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "axes.formatter.useoffset": False,
    "date.converter": "concise",
    "grid.alpha": 0.25,
    "legend.frameon": False,
    # Names come from the user's file, and a pair of dollar signs in one is not a formula.
    "text.parse_math": False,
}


class Picture(Figure):
    """A figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        with _styled():
            self.savefig(image := BytesIO(), format="png", dpi=90)
        return image.getvalue()


def _styled() -> AbstractContextManager[None]:
    fonts = [font for font in FONTS if font in font_manager.get_font_names()]
    return mpl.rc_context(STYLE | {"font.family": fonts})


@contextmanager
def drawing(path: FilePath | None, height: float) -> Iterator[Figure]:
    """A figure, which is saved at any `path` when the block ends. `height` is in inches."""
    if path is not None:
        check_picture_output(path)
    with _styled():
        figure = Picture(figsize=(11, height), layout="constrained")
        yield figure
        _name_the_months(figure)
        if path is None:
            return
        with replacing(path) as temporary, warnings.catch_warnings(record=True) as caught:
            figure.savefig(temporary, format=Path(path).suffix[1:].lower(), dpi=130)
    if any("Glyph" in str(warning.message) for warning in caught):
        warn(f"{path}: no font here has all of a title's letters. Install {FONTS[1]}.")


def _name_the_months(figure: Figure) -> None:
    """By default, days are bare numbers above the last tick's month, which may not be theirs."""
    for axes in figure.axes:
        if isinstance(dates := axes.xaxis.get_major_formatter(), ConciseDateFormatter):
            dates.formats[DAYS] = dates.zero_formats[DAYS] = "%b %d"
            dates.offset_formats[DAYS] = "%Y"


def say_how_many(figure: Figure, shown: int, total: int) -> None:
    if shown < total:
        figure.suptitle(f"The first {shown} of {total:,}", x=0.99, ha="right", size=10)


def draw_bars(axes: Axes, values: Floats, names: Sequence[str], colours: Sequence[str]) -> None:
    """A bar for each name, from the top down, with its figure beside it."""
    bars = axes.barh(range(len(names)), values, color=colours or None)
    axes.bar_label(bars, signed(values), padding=3, size=9)
    axes.axvline(0, color=INK, linewidth=0.8)
    axes.use_sticky_edges = False
    axes.margins(x=0.35)
    axes.set_yticks(range(len(names)), names)
    axes.set(xticks=[], ylim=(max(len(names), 5) - 0.4, -0.6))
    axes.grid(False)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def signed(values: Floats) -> list[str]:
    """With their signs, and with the decimals that give the largest three figures."""
    decimals = np.clip(2 - np.floor(np.log10(abs(values).max(initial=0) or 1)), 0, 12)
    return [f"{value:+z,.{decimals:.0f}f}" for value in values]
