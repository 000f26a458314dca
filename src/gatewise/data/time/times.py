"""The times of a table's rows."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from gatewise.arrays import Floats, Ints
from gatewise.data.time.periods import PeriodLabels
from gatewise.data.time.zones import Zone
from gatewise.data.time_units import to_index


@dataclass(frozen=True, eq=False)
class Times:
    """Times that sort, and what is needed to write them as they came.

    Attributes:
        values: Microseconds since 1970 (UTC if there is a zone), or a counter's own values.
        style: "date", "year" (written as a number), "count" or "period" (a counter with labels).
            While a column is being read it may be "clock": times of day with no date.
        ending: Each time marks the end of the interval that its row measures.
        skipped: The positions of local times that the clock skips in spring.
    """

    values: Floats
    style: str = "date"
    zone: Zone = field(default_factory=Zone)
    ending: bool = False
    labels: PeriodLabels | None = None
    skipped: Ints = field(default_factory=lambda: np.empty(0, dtype=np.int64))

    @property
    def dated(self) -> bool:
        return self.style in ("date", "year")

    def written(self, values: Floats | None = None) -> pd.Index:
        """These times, or other `values` of the same kind, for a result table."""
        values = self.values if values is None else values
        if self.labels:
            return self.labels.written(values)
        if self.style == "date":
            return self.zone.written(values)
        if self.style == "year":
            return to_index(self.zone.to_wall(values)).year.astype(np.int64)
        return pd.Index(values.astype(np.int64) if (values % 1 == 0).all() else values.round(9))

    def show(self, value: float) -> str:
        return str(self.written(np.array([value]))[0]).removesuffix(" 00:00:00")
