"""Deal a batch's rows out to workers, so that padding costs nothing and none is left idle."""

from array import array
from functools import cache, lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from gatewise.backends.cpu.workspace import address

Indices = NDArray[np.int64]

MOST_ROWS = 48  # of a part, so that one step's values stay in the cache


class RowOrder:
    """The order in which a kernel visits rows and times.

    Each part holds its rows longest first, so those that are active at a step come first.
    """

    def __init__(self, lengths: Indices, steps: int, workers: int, reverse: bool) -> None:
        self.workers = workers
        self.steps = int(lengths.max())
        self.is_padded = bool(lengths.min() < steps)
        rounds = -(-len(lengths) // workers)
        self.parts_each = -(-rounds // MOST_ROWS)
        self.part_rows = -(-rounds // self.parts_each)
        self.parts = workers * self.parts_each

        dealt = np.full((self.parts_each * self.part_rows, workers), -1)
        dealt.flat[: len(lengths)] = np.argsort(-lengths, kind="stable")
        # Dealing back and forth keeps the first worker from always getting the longer row.
        dealt[1::2] = dealt[1::2, ::-1].copy()
        self.rows = np.ascontiguousarray(dealt.T).reshape(self.parts, self.part_rows)
        if not self.is_padded:
            # Neighbouring rows share cache lines, so each worker does better with a run of them.
            self.rows[self.rows >= 0] = np.arange(len(lengths))

        times = np.arange(self.steps)[:: -1 if reverse else 1]
        self.times = np.append(times, 0)  # a kernel looks one step ahead
        self.slots = np.zeros((self.steps + 1, self.parts), np.int64)
        for part, rows in enumerate(self.rows):
            ending = np.bincount(lengths[rows[rows >= 0]], minlength=self.steps + 1)
            active = ending.sum() - ending.cumsum()
            self.slots[1:, part] = active[times].cumsum()
        self.tape = cache(partial(_tape, self.slots))
        self.tables = tuple(map(address, (self.rows, self.times, self.slots)))


def _tape(slots: Indices, first: int, last: int) -> tuple["array[int]", int]:
    """For these steps: where each part's slot 0 would lie on the tape, and its length."""
    ends = (slots[last] - slots[first]).cumsum()
    return array("q", ends - slots[last]), int(ends[-1])


@lru_cache(maxsize=32)
def unpadded_order(rows: int, steps: int, workers: int, reverse: bool) -> RowOrder:
    return RowOrder(np.full(rows, steps), steps, workers, reverse)
