"""A row's numbers seen in a shape: where each column of one value lies in another."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gatewise.arrays import Ints


class ColumnMap(NamedTuple):
    """Like a tensor's view. The column at `index` in `shape` maps to `offset + index @ strides`.

    A stride of 0 repeats a number for a reader, and combines several for a writer.
    """

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def of(cls, shape: Iterable[int], strides: Iterable[int], offset: int = 0) -> "ColumnMap":
        """With the fewest axes, so that maps of the same columns are equal."""
        axes: list[tuple[int, int]] = []
        for size, stride in zip(shape, strides, strict=True):
            if axes and axes[-1][1] == size * stride:
                axes[-1] = (axes[-1][0] * size, stride)
            elif size > 1:
                axes.append((size, stride))
        sizes, steps = zip(*axes or [(1, 1)], strict=True)
        return cls(sizes, steps, offset)

    @classmethod
    def broadcasting(cls, narrow: Sequence[int], wide: Sequence[int]) -> "ColumnMap":
        """Repeats a value of shape `narrow` to the shape `wide`, by NumPy's rule."""
        narrow = [1] * (len(wide) - len(narrow)) + list(narrow)
        strides = [math.prod(narrow[n + 1 :]) if size > 1 else 0 for n, size in enumerate(narrow)]
        return cls.of(wide, strides)

    @classmethod
    def matching(cls, columns: Ints) -> "ColumnMap | None":
        """The map that gives these columns, if there is one whose axes do not overlap."""
        shape: list[int] = []
        strides: list[int] = []
        starts = columns
        while len(starts) > 1:
            steps = np.diff(starts)
            size = 1 + int(np.append(steps != steps[0], True).argmax())
            shape.insert(0, size)
            strides.insert(0, int(steps[0]))
            starts = starts[::size]
        found = cls.of(shape, strides, int(columns[0]))
        distinct = math.prod(size for size, stride in zip(shape, strides, strict=True) if stride)
        fits = np.array_equal(found.columns(), columns) and len(np.unique(columns)) == distinct
        return found if fits else None

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def cuts(self) -> frozenset[int]:
        """The numbers of columns after which an axis starts again."""
        return frozenset(math.prod(self.shape[axis:]) for axis in range(1, len(self.shape)))

    def columns(self) -> Ints:
        indices = np.indices(self.shape).reshape(len(self.shape), -1)
        return np.array(self.strides) @ indices + self.offset

    def without_repeats(self) -> "ColumnMap":
        """With a size of 1 along each axis whose stride is 0."""
        axes = zip(self.shape, self.strides, strict=True)
        return self._replace(shape=tuple(size if stride else 1 for size, stride in axes))

    def groups(self) -> Ints:
        """A row for each column that it maps to, with the columns that it maps there."""
        columns = self.columns()
        return np.argsort(columns, kind="stable").reshape(len(np.unique(columns)), -1)

    def strides_in(self, shape: Sequence[int]) -> list[int]:
        """Its strides along the axes of `shape`, which has at least its cuts."""
        strides = []
        for axis in range(len(shape)):
            columns, stride = math.prod(shape[axis + 1 :]), 0
            for size, own_stride in zip(self.shape[::-1], self.strides[::-1], strict=True):
                columns, index = divmod(columns, size)
                stride += index * own_stride
            strides.append(stride if shape[axis] > 1 else 0)
        return strides


@lru_cache(maxsize=1024)
def composed(first: ColumnMap, second: ColumnMap) -> ColumnMap | None:
    """One map in the shape of `second` that reads as the two do in turn, if there is one."""
    columns = first.columns()
    offset = int(columns[second.offset])
    strides = [
        int(columns[second.offset + stride]) - offset if size > 1 else 0
        for size, stride in zip(second.shape, second.strides, strict=True)
    ]
    found, varying = ColumnMap(second.shape, tuple(strides), offset), second.without_repeats()
    if not varying.shape:
        return found
    fits = np.array_equal(found._replace(shape=varying.shape).columns(), columns[varying.columns()])
    return found if fits else None


def can_nest(cuts: Iterable[int]) -> bool:
    """Whether one nest of loops can follow maps with all these cuts: (6, 4) and (4, 6) cannot."""
    return all(larger % smaller == 0 for smaller, larger in pairwise(sorted(cuts)))


def shape_with(cuts: Iterable[int], width: int) -> list[int]:
    """The sizes of that nest's loops, outermost first."""
    return [larger // smaller for smaller, larger in pairwise([1, *sorted(cuts), width])][::-1]
