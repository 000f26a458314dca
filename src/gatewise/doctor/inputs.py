"""Each input column's scale and influence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gatewise.arrays import Floats
from gatewise.doctor.series import InputSeries

MOST_COLUMNS_CORRELATED = 512
# Initial weights are made for inputs of about 1.
TOO_LARGE, TOO_SMALL = 10, 0.01


@dataclass(frozen=True)
class InputStats:
    """One input column.

    Attributes:
        argument: The input that holds it, such as `x` or `inputs['static']`.
        influence: Its share of the gradient, with each column moved by its own deviation.
        closest, correlation: The other column that it follows most closely, and how closely.
    """

    name: str
    argument: str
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

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)


def measure_inputs(arguments: Sequence[InputSeries]) -> list[InputStats]:
    stats = [each for series in arguments for each in _measure(series)]
    total = sum(each.influence or 0 for each in stats)
    usable = 0 < total < np.inf
    return [
        replace(
            each,
            influence=each.influence / total if usable and each.influence is not None else None,
        )
        for each in stats
    ]


def standardised(values: Floats) -> Floats:
    """A constant becomes zeros, and so correlates with nothing."""
    centred = values - values.mean(axis=0)
    deviation = centred.std(axis=0)
    varies = deviation > 1e-7 * abs(values).max(axis=0)
    return centred * varies / np.where(varies, deviation, 1)


def correlations(samples: Floats) -> Floats:
    scaled = standardised(samples)
    matrix = (scaled.T @ scaled / len(samples)).clip(-1, 1)
    np.fill_diagonal(matrix, 1)
    return matrix


def _measure(series: InputSeries) -> list[InputStats]:
    """The influences are not yet shares."""
    columns = [column for column, name in enumerate(series.names) if name is not None]
    if not columns or not len(series.samples):
        return []
    samples, names = series.samples[:, columns], [str(series.names[column]) for column in columns]
    deviations, influence = samples.std(axis=0), None
    if series.gradient is not None:
        pull = series.arranged(series.gradient).cpu()[series.real].abs().flatten(0, -2).sum(dim=0)
        influence = pull.double().numpy()[columns] * deviations
    comparable = 1 < len(columns) <= MOST_COLUMNS_CORRELATED and len(samples) > 2
    matrix = correlations(samples) - np.eye(len(columns)) if comparable else None
    stats = []
    for place, (name, values) in enumerate(zip(names, samples.T, strict=True)):
        other = None if matrix is None or not deviations[place] else abs(matrix[place]).argmax()
        stats.append(
            InputStats(
                name,
                series.argument,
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
