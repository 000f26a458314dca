"""The style of every task's `--plot`, and the writing of its file."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.figure import Figure

from gatewise.data import FilePath, replacing
from gatewise.data.outputs import check_picture_output
from gatewise.notes import warn

FONTS = ("DejaVu Sans", "Noto Sans CJK SC", "Microsoft YaHei", "PingFang SC", "Arial Unicode MS")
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


@contextmanager
def drawing(path: FilePath, height: float) -> Iterator[Figure]:
    """A figure, which is saved when the block ends. `height` is in inches."""
    check_picture_output(path)
    fonts = [font for font in FONTS if font in font_manager.get_font_names()]
    with mpl.rc_context(STYLE | {"font.family": fonts}):
        figure = Figure(figsize=(11, height), layout="constrained")
        yield figure
        with replacing(path) as temporary, warnings.catch_warnings(record=True) as caught:
            figure.savefig(temporary, format=Path(path).suffix[1:].lower(), dpi=130)
    if any("Glyph" in str(warning.message) for warning in caught):
        warn(f"{path}: no font here has all of a title's letters. Install {FONTS[1]}.")
