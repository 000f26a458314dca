"""Batches as a function of the step number, so that any process can rebuild any of them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from gatewise.arrays import Ints

# Sorting by length within pools of this many batches leaves little padding, yet mixes the rows.
BATCHES_IN_POOL = 20


@dataclass(frozen=True)
class Batch:
    """Examples for one update. Every array has the examples on axis 0, and any time on axis 1.

    Attributes:
        inputs: The model's keyword arguments. `lengths`, if present, is each row's real length.
        target: What the loss compares the output with.
        weight: How much each loss counts; 0 masks it out.
        per_step: Whether `target` and `weight` have a time axis that matches the inputs'.
        continues: Whether the rows go on from the last batch's, and so start from its state.
    """

    inputs: Mapping[str, Any]
    target: Any
    weight: Any = None
    per_step: bool = False
    continues: bool = False

    def to(self, device: torch.device | str = "cpu") -> Self:
        """The same batch as tensors on a device."""
        return self._map(lambda array: as_tensor(array, device))

    def rows(self, rows: slice | Ints) -> Self:
        return self._map(lambda array: array[rows])

    @property
    def steps(self) -> int:
        return max((x.shape[1] for x in self.inputs.values() if x.ndim > 1), default=1)

    @property
    def mass(self) -> float:
        """How much this batch counts in a mean over several."""
        return float(np.prod(self.target.shape) if self.weight is None else self.weight.sum())

    def between(self, start: int, stop: int) -> Self:
        """The same rows, cut to a span of time."""
        inputs = {name: x[:, start:stop] if x.ndim > 1 else x for name, x in self.inputs.items()}
        if "lengths" in inputs:
            inputs["lengths"] = inputs["lengths"].clip(start, stop) - start
        if not self.per_step:
            return replace(self, inputs=inputs)
        weight = None if self.weight is None else self.weight[:, start:stop]
        return replace(self, inputs=inputs, target=self.target[:, start:stop], weight=weight)

    def chunks(self, size: int | None) -> Iterator[Self]:
        """Consecutive spans of time. A whole sequence's target is asked of each of its spans."""
        if size is None or size >= self.steps:
            yield self
            return
        for start in range(0, self.steps, size):
            chunk = self.between(start, start + size)
            if not self.per_step and "lengths" in self.inputs:
                share = chunk.inputs["lengths"] / self.inputs["lengths"].clip(min=1)
                chunk = replace(chunk, weight=share if self.weight is None else share * self.weight)
            yield replace(chunk, continues=self.continues or start > 0)

    def _map(self, change: Callable[[Any], Any]) -> Self:
        return replace(
            self,
            inputs={name: change(array) for name, array in self.inputs.items()},
            target=change(self.target),
            weight=None if self.weight is None else change(self.weight),
        )


class Sampler:
    """Deals out row numbers: each row once an epoch, and rows of like length together."""

    def __init__(self, count: int, batch_size: int, seed: int, lengths: Any = None) -> None:
        self.count, self.seed = count, seed
        self.lengths = None if lengths is None else np.asarray(lengths)
        self.steps_per_epoch = -(-count // batch_size)
        self._epoch = -1
        self._batches: list[Ints] = []

    def rows(self, step: int) -> Ints:
        epoch, position = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            self._epoch, self._batches = epoch, self._deal(epoch)
        return self._batches[position]

    def _deal(self, epoch: int) -> list[Ints]:
        rng = np.random.default_rng([self.seed, epoch, 0])
        order = rng.permutation(self.count)
        if self.lengths is not None:
            # At least four pools, or a small set would form the same batches in every epoch.
            pools = max(self.steps_per_epoch // BATCHES_IN_POOL, min(4, self.steps_per_epoch))
            pool = np.arange(self.count) * pools // self.count
            order = order[np.lexsort((self.lengths[order], pool))]
        batches = np.array_split(order, self.steps_per_epoch)
        return [batches[i] for i in rng.permutation(len(batches))]


def step_rng(seed: int, step: int) -> np.random.Generator:
    """Random numbers for one step's augmentation, the same whenever that step is rebuilt."""
    return np.random.default_rng([seed, step, 1])


def batches_of(
    inputs: Mapping[str, Any],
    target: Any,
    *,
    batch_size: int = 64,
    seed: int = 0,
    weight: Any = None,
    per_step: bool = False,
) -> Callable[[int], Batch]:
    """Shuffled batches of padded arrays. With `lengths` among the inputs, they are bucketed."""
    whole = Batch(inputs, target, weight, per_step).to("cpu")
    sampler = Sampler(len(target), batch_size, seed, whole.inputs.get("lengths"))

    def batch(step: int) -> Batch:
        rows = sampler.rows(step)
        chosen = whole.rows(rows)
        if sampler.lengths is None:
            return chosen
        return chosen.between(0, max(1, int(sampler.lengths[rows].max())))

    return batch


def as_tensor(array: Any, device: torch.device | str) -> Tensor:
    """A tensor on a device. NumPy's float64 becomes float32, as models are."""
    if isinstance(array, Tensor):
        return array.to(device)
    array = np.asarray(array)
    dtype = np.float32 if array.dtype == np.float64 else None
    return torch.from_numpy(np.require(array, dtype, ["C", "W"])).to(device)
