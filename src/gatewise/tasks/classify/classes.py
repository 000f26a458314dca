"""Labels and the alarm threshold, whatever the input is."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gatewise.arrays import Floats, Ints, softmax
from gatewise.errors import GatewiseError
from gatewise.interface.pipeline import Schema
from gatewise.stored import Stored
from gatewise.wording import listed, quoted

MOST_CLASSES = 10_000


@dataclass(frozen=True)
class Classes(Stored):
    """The classes, in the order of the network's outputs.

    Attributes:
        values: Each label as it was given: text, a number or a truth value.
        counts: How often each occurred in the training data, by the examples' weights.
        positive: The numbers of the classes that are alarms.
        threshold: An alarm is raised when their total probability is above this. Without one,
            the likeliest class is predicted.
        weights: Class weights, if any were asked for. They move `prediction`, and no probability.
        scale, offsets: Probabilities are the softmax of `scale * logits + offsets`.
    """

    values: tuple[Any, ...]
    counts: tuple[float, ...]
    positive: tuple[int, ...] = ()
    threshold: float | None = None
    weights: tuple[float, ...] = ()
    scale: float = 1.0
    offsets: tuple[float, ...] = ()

    @classmethod
    def fit(cls, labels: pd.Series, where: str) -> Self:
        counts = labels.astype(object).value_counts()
        if len(counts) < 2:
            found = f"one class, {quoted(counts.index[0])}" if len(counts) else "no labels"
            raise GatewiseError(f"{where} has {found}. A classifier needs two classes or more.")
        if len(counts) > MOST_CLASSES or len(counts) > max(20, counts.sum() * 0.75):
            raise GatewiseError(
                f"{where}: there are {len(counts):,} different labels among {counts.sum():,} "
                f"examples, such as {listed(counts.index[:3].tolist())}. Check --label; to "
                "predict a continuous value, use a Regressor (`train regress`)."
            )
        found_values = [v.item() if isinstance(v, np.generic) else v for v in counts.index]
        values, sizes = zip(*sorted(zip(found_values, counts, strict=True), key=_rank), strict=True)
        return cls(values, tuple(map(int, sizes)))

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def names(self) -> list[str]:
        return [str(value) for value in self.values]

    @cached_property
    def labels(self) -> NDArray[Any]:
        return pd.Series(self.values).to_numpy()

    @property
    def shares(self) -> Floats:
        """Each class's share of the training data. None is 0."""
        counts = np.maximum(self.counts, 0.5)
        return counts / counts.sum()

    def with_alarms(self, names: Iterable[str]) -> Self:
        """Mark the named classes as alarms, or else all but the commonest. Clear the threshold."""
        positive = {self.index(name, "--positive") for name in names}
        positive = positive or set(range(len(self))) - {int(np.argmax(self.counts))}
        if len(positive) == len(self):
            raise GatewiseError("--positive names every class. Leave out those that are normal.")
        return replace(self, positive=tuple(sorted(positive)), threshold=None)

    def index(self, label: Any, where: str) -> int:
        """A label's number. 1, "1" and "1.0" are one label, unless the classes tell them apart."""
        if str(label) in self.names:
            return self.names.index(str(label))
        alike = [i for i, value in enumerate(self.values) if _canonical(value) == _canonical(label)]
        if len(alike) != 1:
            raise GatewiseError(
                f"{where}: the label {quoted(label)} is not among the model's classes, which are "
                f"{listed(self.names)}. Correct it, or train a new model on data that has it."
            )
        return alike[0]

    def codes(self, labels: pd.Series, where: str) -> Ints:
        """Each label's number, or -1 where there is none."""
        codes, distinct = pd.factorize(labels)
        return np.array([*(self.index(label, where) for label in distinct), -1])[codes]

    def probabilities(self, logits: Floats) -> Floats:
        return softmax(self.scale * logits + (self.offsets or 0.0))

    def alarm_scores(self, probabilities: Floats) -> Floats:
        return probabilities[:, list(self.positive)].sum(axis=1)

    def decide(self, probabilities: Floats) -> Ints:
        weighted = probabilities * (self.weights or 1.0)
        if self.threshold is None:
            return weighted.argmax(axis=1)
        alarms = self.alarm_scores(probabilities) > self.threshold
        allowed = np.isin(np.arange(len(self)), self.positive) == alarms[:, None]
        return np.where(allowed, weighted, -1).argmax(axis=1)

    def added_to(self, schema: Schema) -> Schema:
        """A schema whose outputs are the columns of `table`."""
        probabilities = tuple(f"p_{name}" for name in self.names)
        return replace(schema, text_outputs=("prediction",), number_outputs=probabilities)

    def answers(self, logits: Floats) -> dict[str, NDArray[Any]]:
        """`prediction`, then `p_<class>` for each class."""
        probabilities = self.probabilities(logits)
        columns = {f"p_{name}": x for name, x in zip(self.names, probabilities.T, strict=True)}
        return {"prediction": self.labels[self.decide(probabilities)], **columns}

    def table(self, logits: Floats) -> pd.DataFrame:
        return pd.DataFrame(self.answers(logits))


def _canonical(label: Any) -> float | str:
    try:
        return float(label)
    except (TypeError, ValueError):
        text = str(label).strip().casefold()
        return {"true": 1.0, "false": 0.0}.get(text, text)


def _rank(entry: tuple[Any, int]) -> tuple[bool, Any]:
    """scikit-learn's order, which its scorers assume of the probabilities' columns."""
    is_number = isinstance(entry[0], int | float)
    return not is_number, entry[0] if is_number else str(entry[0])
