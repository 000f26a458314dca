"""Heat maps of the gates, units by time, with the input that drove them."""

import base64
import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from markupsafe import Markup
from torch import Tensor

from gatewise.arrays import Floats, Ints
from gatewise.doctor.case import Case
from gatewise.doctor.layers import GATES, LayerStats
from gatewise.doctor.probe import OUTPUT, LayerPass
from gatewise.doctor.report.charts import round_ticks, sparkline

# From the low end of a gate's range to the high end, evenly falling in lightness.
RAMP = ("#fffbe0", "#e2f0b4", "#8fd3b6", "#3aa9c0", "#2668b0", "#23307f", "#0d1240")
MOST_LAYERS, MOST_EXAMPLES, MOST_STRIPS, MOST_TOKENS, MOST_VALUES = 12, 6, 3, 160, 7
WIDEST, TALLEST = 640, 80
# Each pixel takes at most 4/3 of a byte in the page.
MOST_PIXELS = 3_000_000

_ANCHORS = np.array([list(bytes.fromhex(colour[1:])) for colour in RAMP])
_PALETTE = np.column_stack(
    [np.interp(np.linspace(0, 1, 256), np.linspace(0, 1, len(RAMP)), each) for each in _ANCHORS.T]
).astype(np.uint8)


@dataclass(frozen=True)
class HeatMap:
    """`tokens` has each token with its colour, from the gate's mean over the units."""

    gate: str
    image: str
    low: float
    high: float
    tokens: list[tuple[str, str, float]]


@dataclass(frozen=True)
class ExampleMaps:
    """One layer's maps of one example. `ticks` are steps, each with its place in per cent."""

    layer: str
    units: int | None
    example: int
    strips: list[tuple[str, Markup]]
    ticks: list[tuple[int, float]]
    maps: list[HeatMap]


def heat_maps(case: Case) -> list[ExampleMaps]:
    pairs = case.pairs[:MOST_LAYERS]
    if not pairs:
        return []
    pixels = sum(
        min(track.steps, WIDEST) * min(layer.units or 1, TALLEST) * len(_shown(track, layer))
        for track, layer in pairs
    )
    longest = case.series.lengths.argsort(descending=True, stable=True)
    count = max(1, min(MOST_EXAMPLES, MOST_PIXELS // pixels, len(longest)))
    rows = longest[:: len(longest) // count][:count].sort().values.tolist()
    return [
        _example_maps(case, track, layer, row)
        for track, layer in pairs
        for row in rows
        if row < track.rows and case.lengths_of(track)[row]
    ]


def _shown(track: LayerPass, layer: LayerStats) -> list[str]:
    return sorted(track.values, key=lambda name: name != layer.keeper)[:MOST_VALUES]


def _example_maps(case: Case, track: LayerPass, layer: LayerStats, row: int) -> ExampleMaps:
    length, aligned = int(case.lengths_of(track)[row]), case.reads_series(track)
    # A layer that reads the series may go on to forecast from it.
    aligned |= track is case.exam.tracks[0] and track.steps > len(case.series.values)
    tokens = case.context.tokens
    words = tokens[row][: min(length, MOST_TOKENS)] if tokens and aligned else ()
    order = None if layer.half_lives is None else np.argsort(-layer.half_lives)
    maps = [
        _heat_map(name, track.values[name][:length, row].float().cpu(), order, words)
        for name in _shown(track, layer)
    ]
    samples = case.series.values.shape[2] if aligned else 1
    end = length * samples
    ticks = [int(tick) for tick in round_ticks(0, max(end, 5)) if tick < end]
    places = [(tick, 100 * (tick + 0.5) / end) for tick in ticks]
    strips = _strips(case, row, end) if aligned else []
    return ExampleMaps(layer.name, layer.units, row, strips, places, maps)


def _strips(case: Case, row: int, samples: int) -> list[tuple[str, Markup]]:
    """The target's own past, then the columns with the most influence."""
    task, values = case.context.task, case.series.row(row)
    own = task.target_column if task else None
    columns = [each for each in case.inputs if each.argument == case.series.argument]
    ranked = sorted(columns, key=lambda each: (each.column != own, -(each.influence or 0)))
    varying = [each for each in ranked if len(values) and np.ptp(values[:, each.column])]
    values = np.pad(values, [(0, max(0, samples - len(values))), (0, 0)], constant_values=np.nan)
    return [(each.name, sparkline(values[:, each.column])) for each in varying[:MOST_STRIPS]]


def _heat_map(name: str, values: Tensor, order: Ints | None, words: Sequence[str]) -> HeatMap:
    values = values.nan_to_num(0, 0, 0)
    largest = values.abs().max().item() or 1.0
    low, high = GATES.get(name, (-largest, largest))
    by_unit = (
        values.t()[order] if order is not None and len(order) == values.shape[1] else values.t()
    )
    size = min(len(by_unit), TALLEST), min(len(values), WIDEST)
    shrunk = torch.nn.functional.adaptive_avg_pool2d(by_unit[None], size)[0].numpy()
    label = "hidden state" if name == OUTPUT else name
    return HeatMap(label, _image(_levels(shrunk, low, high)), low, high, _tinted(words, values))


def _tinted(words: Sequence[str], values: Tensor) -> list[tuple[str, str, float]]:
    if not words:
        return []
    means = values[: len(words)].mean(dim=1).numpy()
    # The light half of the ramp only, so that dark text stays readable.
    colours = _PALETTE[_levels(means, means.min(), means.max()) // 2]
    rows = zip(words, colours, means.tolist(), strict=False)
    return [(word, f"#{colour.tobytes().hex()}", mean) for word, colour, mean in rows]


def _levels(values: Floats, low: float, high: float) -> Ints:
    return (
        (255 * ((values.astype(np.float64) - low) / (high - low or 1)).clip(0, 1))
        .round()
        .astype(np.uint8)
    )


def _image(levels: Ints) -> str:
    """A PNG with a palette, which takes one byte for each pixel."""
    height, width = levels.shape
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", width, height, 8, 3, 0, 0, 0),
        b"PLTE": _PALETTE.tobytes(),
        # Each line starts with a zero, which says that it is not filtered.
        b"IDAT": zlib.compress(np.pad(levels, [(0, 0), (1, 0)]).tobytes()),
        b"IEND": b"",
    }
    png = b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        for kind, data in chunks.items()
    )
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
