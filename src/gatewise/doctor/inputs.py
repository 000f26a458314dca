"""The model's input as sequences: its padding, and each column's scale and influence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations, product

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from gatewise.doctor.exam import Exam
from gatewise.doctor.layers import MOST_VALUES_SAMPLED, Array
from gatewise.doctor.probe import LayerPass
from gatewise.errors import GatewiseError

# Where time and the batch are in an argument; time alone for one sequence; empty if unknown.
Axes = tuple[int, ...]

MOST_COLUMNS_CORRELATED = 512
# Padding is told from an idle signal by being all but absent from the rest of each row.
MOST_FILL_INSIDE = 0.005


@dataclass(frozen=True)
class Series:
    """One of the model's arguments.

    Attributes:
        values: (time, batch, samples, columns). A step usually has one sample.
        lengths: Each row's real steps: those that the layer was told, or that padding shows.
        unmasked: Whether the rows end in padding that the first layer was not told about.
        names: None marks a column that is not a measurement, such as a category's code.
        feature_axis: Where the columns are in the argument as it was given.
    """

    argument: str
    values: Tensor
    gradient: Tensor | None
    lengths: Tensor
    names: Sequence[str | None]
    feature_axis: int | None
    unmasked: bool = False

    @cached_property
    def real(self) -> Tensor:
        return torch.arange(len(self.values))[:, None] < self.lengths

    @cached_property
    def samples(self) -> Array:
        """(samples, columns) from the real steps, without those that hold a NaN."""
        rows = self.values[self.real].flatten(0, 1)
        rows = rows[:: 2 * (rows.numel() // (2 * MOST_VALUES_SAMPLED)) + 1].double()
        return rows[rows.isfinite().all(dim=1)].numpy()

    def row(self, row: int) -> Array:
        """(samples, columns): one example, in order."""
        return self.values[: self.lengths[row], row].flatten(0, 1).double().numpy()


@dataclass(frozen=True)
class InputStats:
    """One input column.

    Attributes:
        influence: Its share of the gradient, with each column moved by its own deviation.
        closest, correlation: The other column that it follows most closely, and how closely.
    """

    name: str
    column: int
    mean: float
    deviation: float
    low: float
    high: float
    influence: float | None
    closest: str | None
    correlation: float | None

    @property
    def size(self) -> float:
        """The root mean square."""
        return float(np.hypot(self.mean, self.deviation))


def find_series(
    exam: Exam, names: Sequence[str | None] | None, argument: str | None, may_be_unmasked: bool
) -> Series:
    """The argument that runs along the first layer's steps, or else that layer's own input."""
    first = exam.tracks[0]
    axes: Axes
    # Numbers before tokens or masks; among equals, the first.
    ranked = sorted(exam.inputs, key=lambda name: name not in exam.input_gradients)
    for find, name in product((_axes, _likely_axes), [argument] if argument else ranked):
        given, gradient = exam.inputs[name], exam.input_gradients.get(name)
        if isinstance(given, PackedSequence):
            gradient = None if gradient is None else _padded(given, gradient)
            given, axes = _padded(given, given.data), (0, 1)
        else:
            axes = find(given, exam)
        if axes and (argument or not _is_mask(given, len(exam.inputs))):
            series = _series(name, given, gradient, axes, first, names)
            return _with_padding(series, first) if may_be_unmasked else series
    return _series(f"the input of {first.name}", first.x, None, (0, 1), first, None)


def measure_inputs(series: Series) -> list[InputStats]:
    samples = series.samples
    columns = [column for column, name in enumerate(series.names) if name is not None]
    if not series.values.is_floating_point() or not len(samples) or not columns:
        return []
    samples, names = samples[:, columns], [str(series.names[column]) for column in columns]
    deviations = samples.std(axis=0)
    influence = _influence(series, columns, deviations)
    matrix = correlations(samples) - np.eye(len(columns)) if _comparable(samples) else None
    stats = []
    for place, (name, values) in enumerate(zip(names, samples.T, strict=True)):
        other = None if matrix is None or not deviations[place] else abs(matrix[place]).argmax()
        stats.append(
            InputStats(
                name,
                columns[place],
                mean=float(values.mean()),
                deviation=float(deviations[place]),
                low=float(values.min()),
                high=float(values.max()),
                influence=None if influence is None else float(influence[place]),
                closest=None if other is None else names[other],
                correlation=None if matrix is None or other is None else matrix[place, other],
            )
        )
    return stats


def standardised(values: Array, axis: int = 0) -> Array:
    """A constant becomes zeros, and so correlates with nothing."""
    centred = values - values.mean(axis=axis, keepdims=True)
    deviation = centred.std(axis=axis, keepdims=True)
    varies = deviation > 1e-7 * abs(values).max(axis=axis, keepdims=True)
    return centred * varies / np.where(varies, deviation, 1)


def correlations(samples: Array) -> Array:
    scaled = standardised(samples)
    matrix = (scaled.T @ scaled / len(samples)).clip(-1, 1)
    np.fill_diagonal(matrix, 1)
    return matrix


def _comparable(samples: Array) -> bool:
    return 1 < samples.shape[1] <= MOST_COLUMNS_CORRELATED and len(samples) > 2


def _influence(series: Series, columns: list[int], deviations: Array) -> Array | None:
    if series.gradient is None:
        return None
    pull = series.gradient[series.real].abs().sum(dim=(0, 1)).double().numpy()[columns]
    if not np.isfinite(pull).all() or not (pull @ deviations):
        return None
    return pull * deviations / (pull @ deviations)


def _padded(packed: PackedSequence, data: Tensor) -> Tensor:
    return pad_packed_sequence(PackedSequence(data.detach(), *packed[1:]))[0]


def _is_mask(given: Tensor, arguments: int) -> bool:
    return arguments > 1 and given.dim() == 2 and bool(((given == 0) | (given == 1)).all())


def _is_aligned(steps: int, track: LayerPass) -> bool:
    """Packing drops the steps at which every row is padding."""
    return steps == track.steps or (track.scan.lengths is not None and steps > track.steps)


def _likely_axes(given: Tensor, exam: Exam) -> Axes:
    """For a layer that takes other steps than the input has: after a stride, or to forecast."""
    track = exam.tracks[0]
    if given.dim() < 3 or track.rows not in given.shape[:2]:
        return ()
    batch = given.shape.index(track.rows)
    width = track.x.shape[2] if exam.first_weighed is None else len(exam.first_weighed)
    channels_first = given.dim() == 3 and given.shape[1 - batch] == width != given.shape[2]
    return 2 if channels_first else 1 - batch, batch


def _axes(given: Tensor, exam: Exam) -> Axes:
    track = exam.tracks[0]
    fitting: list[Axes] = [
        (time, batch)
        for time, batch in permutations(range(min(given.dim(), 3)), 2)
        if given.shape[batch] == track.rows and _is_aligned(given.shape[time], track)
    ]
    fitting.sort(key=max)
    if not fitting:
        return (0,) if track.rows == 1 and given.shape[:1] == (track.steps,) else ()
    if fitting[:2] != [(0, 1), (1, 0)]:
        return fitting[0]
    # There are as many rows as steps.
    if given.shape == track.x.shape and torch.equal(given.transpose(0, 1), track.x):
        return 1, 0
    return (1, 0) if track.batch_first else (0, 1)


def _series(
    argument: str,
    given: Tensor,
    gradient: Tensor | None,
    axes: Axes,
    track: LayerPass,
    names: Sequence[str | None] | None,
) -> Series:
    features = [axis for axis in range(given.dim()) if axis not in axes]
    width = given.shape[features[-1]] if features else 1
    aligned = _is_aligned(given.shape[axes[0]], track)
    steps = track.steps if aligned else given.shape[axes[0]]

    def arranged(tensor: Tensor) -> Tensor:
        ordered = tensor.permute(*axes, *features)[:steps]
        return ordered.reshape(steps, track.rows, -1, width).cpu()

    if names is not None and len(names) != width:
        raise GatewiseError(f"names has {len(names):,} entries, for an input of {width:,} columns.")
    return Series(
        argument,
        arranged(given),
        None if gradient is None else arranged(gradient),
        track.lengths if aligned else torch.full((track.rows,), steps),
        names=[f"column {n}" for n in range(width)] if names is None else names,
        feature_axis=features[-1] - given.dim() if features else None,
    )


def _with_padding(series: Series, track: LayerPass) -> Series:
    told = track.scan.lengths is not None or (track.lengths < track.steps).any()
    shown = None if told else _lengths_shown(series.values.flatten(2))
    return series if shown is None else replace(series, lengths=shown, unmasked=True)


def _lengths_shown(values: Tensor) -> Tensor | None:
    """Where rows end in runs of one value, the same in every column, that the rest of them lack."""
    if len(values) < 3:
        return None
    ends = values[-2:].transpose(0, 1).flatten(1).nan_to_num()
    flat = (ends == ends[:, :1]).all(dim=1)
    if not flat.any():
        return None
    filled = (values.nan_to_num() == ends[flat, 0].mode().values).all(dim=2)
    padding = filled.flip(0).cumprod(dim=0).flip(0).bool()
    lengths = (~padding).sum(dim=0)
    inside = (filled & ~padding).sum() / lengths.sum().clamp(min=1)
    return lengths if lengths.any() and inside <= MOST_FILL_INSIDE else None
