"""Running a stateful forecaster: its memory is carried along each series, a chunk at a time."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gatewise.arrays import Floats, Ints
from gatewise.interface.pipeline import Network
from gatewise.tasks.forecast.panel import Origins
from gatewise.tasks.forecast.windows import InputArrays, Scaling, Windows

STEPS_IN_A_CALL = 65_536


class _TrailingWindow(pd.api.indexers.BaseIndexer):  # type: ignore[misc]
    """For each row, the last `window_size` rows that are not before its `first`."""

    window_size: int
    first: Ints

    # pandas insists on exactly these parameters.
    def get_window_bounds(
        self,
        num_values: int = 0,
        min_periods: Any = None,
        center: Any = None,
        closed: Any = None,
        step: Any = None,
    ) -> tuple[Any, Any]:
        stops = np.arange(1, num_values + 1)
        return np.maximum(stops - self.window_size, self.first), stops


@dataclass(frozen=True)
class StatefulRunner:
    """Makes the inputs of a stateful network, and walks it through a panel.

    The network's one output holds, for each row, the forecast's values and then the memory.
    """

    windows: Windows
    memory_size: int

    @cached_property
    def scaled(self) -> NDArray[np.float32]:
        """Each value against the window that ends at it, so that it never has to be read again."""
        panel = self.windows.panel
        trailing = _TrailingWindow(window_size=self.windows.layout.lookback, first=panel.first)
        rolling = pd.DataFrame(panel.signal).rolling(trailing, min_periods=0)
        window_std = np.repeat(panel.window_std, panel.grid.lengths, axis=0)
        mean, variance, count = rolling.mean(), rolling.var(ddof=0), rolling.count()
        scaling = Scaling.of(mean.to_numpy(), variance.to_numpy(), count.to_numpy(), window_std)
        return scaling.apply(panel.signal)

    def cut(
        self, rows: Ints, lengths: Ints, targets: Ints, memory: Floats | None = None
    ) -> tuple[InputArrays, Scaling]:
        """Inputs that read the first `lengths` of `rows`, and forecast from the last of those."""
        origins = Origins(rows[np.arange(len(rows)), lengths - 1], targets)
        inputs, _, scaling = self.windows.ahead(origins)
        first = self.windows.panel.first[rows]
        inputs |= self.windows.behind(rows, self.scaled[rows, targets[:, None]], rows >= first)
        inputs["resets"], inputs["lengths"] = rows <= first, lengths.astype(np.int64)
        inputs["memory"] = self.blank(len(rows)) if memory is None else memory
        return inputs, scaling

    def blank(self, count: int) -> NDArray[np.float32]:
        return np.zeros((count, self.memory_size), np.float32)

    def run(
        self, origins: Origins, network: Network, memory: Floats | None = None, fresh: int = 0
    ) -> tuple[Floats, Floats]:
        """The restored outputs at each origin, and the memory of each series and target.

        `memory`, from an earlier run, has read all but the last `fresh` steps of each series.
        """
        panel = self.windows.panel
        lane = panel.series_of(origins.rows) * panel.signal.shape[1] + origins.targets
        order = np.lexsort((origins.rows, lane))
        _, pending, counts = np.unique(lane[order], return_index=True, return_counts=True)
        stops, lanes = pending + counts, origins[order[pending]]
        position = lanes.rows + 1 - fresh if memory is not None else np.zeros_like(pending)
        memory = self.blank(len(lanes)) if memory is None else memory.astype(np.float32)
        places, results = [], []
        while len(active := np.flatnonzero(pending < stops)):
            goal = origins[order[pending[active]]]
            start = np.maximum(position[active], np.minimum(panel.first[goal.rows], goal.rows))
            lengths = np.minimum(goal.rows + 1 - start, max(1, STEPS_IN_A_CALL // len(active)))
            end = start + lengths - 1
            rows = np.minimum(start[:, None] + np.arange(lengths.max()), end[:, None])
            inputs, scaling = self.cut(rows, lengths, goal.targets, memory[active])
            outputs, memory[active] = np.hsplit(network(inputs), [-self.memory_size])
            outputs = outputs.reshape(len(active), self.windows.layout.reach, -1)
            arrived = end == goal.rows
            results.append(self.windows.restore(outputs, goal, scaling)[arrived])
            places.append(order[pending[active[arrived]]])
            position[active] = end + 1
            pending[active[arrived]] += 1
        return np.concatenate(results)[np.argsort(np.concatenate(places))], memory
