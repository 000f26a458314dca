"""What is measured of each recurrent layer and direction."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gatewise.arrays import Floats
from gatewise.doctor.probe import CELL, OUTPUT, LayerPass

# The values that each known gate can take.
GATES = dict.fromkeys(("input", "forget", "output", "reset", "update"), (0.0, 1.0)) | {
    "candidate": (-1.0, 1.0)
}
# The gates that keep the old state.
KEEPERS = ("forget", "update")
# A gate is saturated within this share of its range from either end.
EDGE = 0.05
BINS = 20
# The reach ends where the gradient has fallen to this share of its peak.
FAINT = 1e-3
MOST_VALUES_SAMPLED = 1_000_000


@dataclass(frozen=True)
class Gate:
    """A gate's values over the real steps. `shut` and `open` are the shares at either end."""

    mean: float
    shut: float
    open: float
    histogram: Floats
    unit_means: Floats

    @property
    def saturated(self) -> float:
        return self.shut + self.open


@dataclass(frozen=True)
class CellState:
    """`low`, `high` and `size` (the mean absolute value) are by step, in the order of reading.

    Attributes:
        halfway, final: Each unit's size halfway through the sequences, and at their ends.
    """

    low: Floats
    high: Floats
    size: Floats
    halfway: Floats
    final: Floats


@dataclass(frozen=True)
class LayerStats:
    """One layer and direction, or the whole of a model whose state cannot be seen.

    Such a model has no `units` or `gates`, and its gradients are taken at each step's input.

    Attributes:
        steps: The length of a typical sequence.
        half_lives: For each unit, the steps in which its forget (or update) gate halves a memory.
        hidden_gradient, cell_gradient: The norms of dL/dh and dL/dc, as (time, batch).
        hidden_by_lag, cell_by_lag: Their means, counting back from each row's last step.
        memory_by_lag: Both together. Where every step has an output, from the last step's alone.
        reach: The steps over which that stays above a thousandth of its peak; None if it is zero.
    """

    name: str
    units: int | None
    steps: int
    gates: dict[str, Gate]
    cell: CellState | None
    half_lives: Floats | None
    hidden_gradient: Floats
    cell_gradient: Floats | None
    hidden_by_lag: Floats
    cell_by_lag: Floats | None
    memory_by_lag: Floats
    reach: int | None

    @property
    def keeper(self) -> str | None:
        """The gate that keeps the old state."""
        return _keeper_among(self.gates)

    @property
    def half_life(self) -> float | None:
        """The median unit's."""
        return None if self.half_lives is None else float(np.median(self.half_lives))

    def summary(self) -> dict[str, float | None]:
        """The figures that are followed through training."""
        gates = {
            f"{name}_{measure}": getattr(gate, measure)
            for name, gate in self.gates.items()
            for measure in ("mean", "saturated")
        }
        cell = (
            {"cell_low": self.cell.low.min(), "cell_high": self.cell.high.max()}
            if self.cell
            else {}
        )
        return {**gates, **cell, "half_life": self.half_life, "reach": self.reach}


def _keeper_among(gates: dict[str, Any]) -> str | None:
    return next((name for name in KEEPERS if name in gates), None)


def measure_layer(
    track: LayerPass, lengths: Tensor, gradients: dict[str, Tensor], memory: dict[str, Tensor]
) -> LayerStats:
    """`lengths` leaves out any padding that the layer was not told about."""
    values = track.values
    times, rows = _sampled_steps(lengths, values[OUTPUT].shape[2])
    sampled = {name: values[name][times, rows].float().cpu() for name in values if name in GATES}
    keeper = _keeper_among(sampled)
    lagged = partial(by_lag, lengths=track.lengths, reverse=track.scan.reverse)
    curves = {name: lagged(norms, gradients[OUTPUT] != 0) for name, norms in gradients.items()}
    both = torch.stack(list(memory.values())).norm(dim=0)
    memory_by_lag = lagged(both, memory[OUTPUT] != 0)
    return LayerStats(
        name=track.name,
        units=values.get(CELL, values[OUTPUT]).shape[2],
        steps=int(lengths[lengths > 0].median()),
        gates={name: _gate(sampled[name], *GATES[name]) for name in sampled},
        cell=_cell_state(values[CELL], lengths, track.scan.reverse) if CELL in values else None,
        half_lives=_half_lives(sampled[keeper]) if keeper else None,
        hidden_gradient=gradients[OUTPUT].numpy(),
        cell_gradient=gradients[CELL].numpy() if CELL in gradients else None,
        hidden_by_lag=curves[OUTPUT],
        cell_by_lag=curves.get(CELL),
        memory_by_lag=memory_by_lag,
        reach=reach_of(memory_by_lag),
    )


def sampling_stride(count: int) -> int:
    """It leaves about `MOST_VALUES_SAMPLED`, and is odd, so as not to keep to the same columns."""
    return 2 * (count // (2 * MOST_VALUES_SAMPLED)) + 1


def by_lag(norms: Tensor, touched: Tensor, lengths: Tensor, reverse: bool = False) -> Floats:
    """The mean of `norms`, counting back from the last step of each row that is `touched`."""
    rows = touched.any(dim=0)
    if not rows.any():
        return np.zeros(int(lengths.max()))
    times = torch.arange(len(norms))[:, None]
    lags = times - touched.int().argmax(dim=0) if reverse else (times * touched).amax(dim=0) - times
    counted = (lags >= 0) & (times < lengths) & rows
    return (lags[counted].bincount(norms[counted]) / lags[counted].bincount()).numpy()


def reach_of(curve: Floats) -> int | None:
    if not np.isfinite(curve).all() or not curve.any():
        return None
    return int(np.flatnonzero(curve >= FAINT * curve.max())[-1]) + 1


def _sampled_steps(lengths: Tensor, width: int) -> tuple[Tensor, Tensor]:
    real = (torch.arange(int(lengths.max()))[:, None] < lengths).nonzero()
    most = max(1, MOST_VALUES_SAMPLED // width)
    if len(real) > most:
        real = real[torch.randperm(len(real), generator=torch.Generator().manual_seed(0))[:most]]
    return real[:, 0], real[:, 1]


def _gate(values: Tensor, low: float, high: float) -> Gate:
    counts = values.nan_to_num(math.inf).histc(BINS, low, high).numpy() / values.numel()
    edge = round(EDGE * BINS)
    means = values.nanmean(dim=0).numpy()
    shut, opened = float(counts[:edge].sum()), float(counts[-edge:].sum())
    return Gate(float(means.mean()), shut, opened, counts, means)


def _half_lives(kept: Tensor) -> Floats:
    """A memory is multiplied by the gate at each step, so the geometric mean is what counts."""
    resolution = torch.finfo(torch.float32).eps
    return (math.log(0.5) / kept.clamp(resolution, 1 - resolution).log().nanmean(dim=0)).numpy()


def _cell_state(cell: Tensor, lengths: Tensor, reverse: bool) -> CellState:
    times = torch.arange(int(lengths.max()))[:, None]
    rows, real = torch.arange(len(lengths)), times < lengths
    order = (lengths - 1 - times).clamp(min=0) if reverse else times.expand_as(real)

    def by_step(values: Tensor, blank: float) -> Tensor:
        return values.float().cpu()[order, rows].where(real, blank)

    def sizes_at(steps: Tensor) -> Floats:
        chosen = cell[order[steps, rows], rows].float().cpu()[lengths > 0]
        return chosen.abs().mean(dim=0).numpy()

    totals = by_step(torch.linalg.vector_norm(cell, ord=1, dim=2), 0).sum(dim=1)
    last = (lengths - 1).clamp(min=0)
    return CellState(
        low=by_step(cell.amin(dim=2), math.inf).amin(dim=1).numpy(),
        high=by_step(cell.amax(dim=2), -math.inf).amax(dim=1).numpy(),
        size=(totals / real.sum(dim=1) / cell.shape[2]).numpy(),
        halfway=sizes_at(last // 2),
        final=sizes_at(last),
    )
