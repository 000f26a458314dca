"""Deal a batch's rows out to workers, so that padding costs nothing and none is left idle."""

from functools import cache, partial

import numpy as np

from gatewise.arrays import Ints
from gatewise.backends.cpu.workspace import address


class RowOrder:
    """The order in which a kernel visits rows and times.

    Each part holds up to `most_rows`, longest first, so those that are active at a step come first.
    """

    def __init__(
        self,
        rows: int,
        steps: int,
        lengths: Ints | None,
        workers: int,
        reverse: bool,
        most_rows: int,
    ) -> None:
        lengths = np.full(rows, steps) if lengths is None else lengths
        self.workers = workers
        self.steps = int(lengths.max())
        self.is_padded = bool(lengths.min() < steps)
        rounds = -(-rows // workers)
        parts_each = -(-rounds // most_rows)
        self.part_rows = -(-rounds // parts_each)
        parts = workers * parts_each
        self.is_one_step = self.steps == parts == 1

        dealt = np.full((parts_each * self.part_rows, workers), -1, np.int64)
        dealt.flat[:rows] = np.argsort(-lengths, kind="stable")
        # Dealing back and forth keeps the first worker from always getting the longer row.
        dealt[1::2] = dealt[1::2, ::-1].copy()
        self.rows = np.ascontiguousarray(dealt.T).reshape(parts, self.part_rows)
        if not self.is_padded:
            # Neighbouring rows share cache lines, so each worker does better with a run of them.
            self.rows[self.rows >= 0] = np.arange(rows)

        times = np.arange(self.steps, dtype=np.int64)[:: -1 if reverse else 1]
        self.times = np.append(times, 0)  # a kernel looks one step ahead
        self.slots = np.zeros((self.steps + 1, parts), np.int64)
        for part, members in enumerate(self.rows):
            ending = np.bincount(lengths[members[members >= 0]], minlength=self.steps + 1)
            active = ending.sum() - ending.cumsum()
            self.slots[1:, part] = active[times].cumsum()
        self.tape = cache(partial(TapeLayout, self.slots))
        tables = map(address, (self.rows, self.times, self.slots))
        self.header = (self.steps, workers, parts_each, self.part_rows, *tables)


class TapeLayout:
    """The tape of some steps. At `address` is where each part's slot 0 would lie on it."""

    def __init__(self, slots: Ints, first: int, last: int) -> None:
        ends = (slots[last] - slots[first]).cumsum()
        self._starts = ends - slots[last]
        self.slots, self.address = int(ends[-1]), address(self._starts)
