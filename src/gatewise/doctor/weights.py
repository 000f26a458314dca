"""What is measured of the weights."""

import math
import re
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from gatewise.arrays import Floats
from gatewise.doctor.exam import Exam
from gatewise.doctor.instrument import cell_mode
from gatewise.doctor.layers import BINS, sampling_stride
from gatewise.doctor.probe import LayerPass
from gatewise.scan.stock import StockCell

# In torch's order, by the number of blocks.
BLOCKS = {
    1: ("candidate",),
    3: ("reset", "update", "candidate"),
    4: ("input", "forget", "candidate", "output"),
}
RECURRENT_NAMES = re.compile("hh|h2h|hidden|recurrent")
# Wider than this, the eigenvalues would take longer than the rest of the diagnosis.
WIDEST_SPECTRUM = 1024


@dataclass(frozen=True)
class WeightStats:
    """One parameter. Its histogram spans -`largest` to `largest`."""

    name: str
    shape: tuple[int, ...]
    mean: float
    deviation: float
    largest: float
    histogram: Floats
    gradient_norm: float


@dataclass(frozen=True)
class Spectrum:
    """One gate's square block of a layer's recurrent matrix."""

    layer: str
    gate: str
    spectral_radius: float
    condition_number: float


def measure_weights(exam: Exam) -> list[WeightStats]:
    weights = dict(exam.model.named_parameters())
    return [
        _weight_stats(name, weights[name].detach(), gradient)
        for name, gradient in exam.weight_gradients.items()
        if gradient.numel()
    ]


def layer_of(parameter: str) -> str:
    """The layer that a parameter belongs to. Those of a cell, or of one depth, go together."""
    module, _, name = parameter.rpartition(".")
    if cell := re.match(r"(.*?)\.?\b(reverse_)?cell\b", module):
        return (cell[1] or "cell") + ("_reverse" if cell[2] else "")
    depth = re.search(r"_l\d+(_reverse)?$", name)
    return (module or "layer") + depth[0] if depth else module or name


def norms_by_layer(norms: dict[str, float]) -> dict[str, float]:
    layers: dict[str, float] = {}
    for name, norm in norms.items():
        layers[layer_of(name)] = math.hypot(layers.get(layer_of(name), 0.0), norm)
    return layers


def spectra(track: LayerPass) -> list[Spectrum]:
    """Nothing for a cell whose recurrent matrix cannot be told from its other weights."""
    matrix = _recurrent_matrix(track)
    if matrix is None or matrix.shape[1] > WIDEST_SPECTRUM or not matrix.isfinite().all():
        return []
    blocks = matrix.detach().cpu().double().split(matrix.shape[1])
    names = BLOCKS.get(len(blocks), [f"block {n}" for n in range(len(blocks))])
    return [
        Spectrum(
            track.name,
            name,
            torch.linalg.eigvals(block).abs().max().item(),
            torch.linalg.cond(block).item(),
        )
        for name, block in zip(names, blocks, strict=True)
    ]


def stock_cell(track: LayerPass) -> StockCell | None:
    """The track's equations and weights, if they are torch's own."""
    cell = track.scan.cell
    if isinstance(cell, nn.RNNCellBase) and (mode := cell_mode(cell)):
        return StockCell(mode, (cell.weight_ih, cell.weight_hh, cell.bias_ih, cell.bias_hh))
    return cell if isinstance(cell, StockCell) else None


def _recurrent_matrix(track: LayerPass) -> Tensor | None:
    if stock := stock_cell(track):
        _, recurrent, _, _, *projection = stock.weights
        assert recurrent is not None
        return recurrent @ projection[0] if projection and projection[0] is not None else recurrent
    cell, width = track.scan.cell, track.scan.state[0].shape[-1]
    fitting = {
        name: weight
        for name, weight in (cell.named_parameters() if isinstance(cell, nn.Module) else ())
        if weight.dim() == 2 and weight.shape[1] == width and len(weight) % width == 0
    }
    found = [weight for name, weight in fitting.items() if RECURRENT_NAMES.search(name)]
    found = found or list(fitting.values())
    return found[0] if len(found) == 1 else None


def _weight_stats(name: str, weight: Tensor, gradient: Tensor) -> WeightStats:
    weight, gradient = (x.abs() if x.is_complex() else x for x in (weight, gradient))
    sample = weight.flatten()[:: sampling_stride(weight.numel())].cpu().double()
    values = sample[sample.isfinite()].numpy() if sample.isfinite().any() else np.zeros(1)
    largest = float(abs(values).max())
    counts, _ = np.histogram(values, BINS, (-largest, largest))
    gradient = gradient.coalesce().values() if gradient.is_sparse else gradient
    return WeightStats(
        name,
        tuple(weight.shape),
        float(values.mean()),
        float(values.std()),
        largest,
        counts / len(values),
        gradient.cpu().double().norm().item(),
    )
