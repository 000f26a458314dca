"""Spare a stream the forecasts that it has made before."""

from dataclasses import fields
from functools import cached_property
from hashlib import sha256
from typing import Self

import numpy as np

from gatewise.arrays import Floats
from gatewise.interface.pipeline import Network
from gatewise.tasks.forecast.panel import Origins, Panel
from gatewise.tasks.forecast.pipeline import ForecastPipeline

MOST_BYTES = 2**24


class RememberingPipeline(ForecastPipeline):
    """For one network. It forecasts only from the windows that it has not seen lately.

    Intervals follow the errors of recent forecasts, which are asked for again at every step.
    """

    @classmethod
    def of(cls, pipeline: ForecastPipeline) -> Self:
        return cls(*(getattr(pipeline, each.name) for each in fields(pipeline)))

    @cached_property
    def _levels(self) -> dict[bytes, Floats]:
        return {}

    def levels(self, panel: Panel, origins: Origins, network: Network) -> Floats:
        places = zip(panel.series_of(origins.rows), origins.rows, origins.targets, strict=True)
        keys, known = [self._key(panel, *place) for place in places], self._levels
        if new := [n for n, key in enumerate(keys) if key not in known]:
            computed = super().levels(panel, origins[np.array(new)], network)
            known.update({keys[n]: each.copy() for n, each in zip(new, computed, strict=True)})
            if len(known) * computed[0].nbytes > MOST_BYTES:
                self._levels = {}  # not cleared, as another thread may be reading it
        return np.array([known[key] for key in keys])

    def _key(self, panel: Panel, series: int, origin: int, target: int) -> bytes:
        """A hash of all that the forecast from one origin may read."""
        start = min(max(origin + 1 - self.window_steps, panel.first[origin]), origin)
        behind, ahead = slice(start, origin + 1), slice(origin + 1, origin + 1 + self.layout.reach)
        whole, columns = slice(start, ahead.stop), self.columns
        own_season = panel.own_season is not None and panel.own_season[origin, target]
        peak = 0.0 if panel.peaks is None else panel.peaks[origin, target]
        turns = () if panel.turns is None else np.flatnonzero(panel.turns[behind, target])
        parts = (
            np.array([panel.codes[series], target, panel.first[origin] > origin, own_season, peak]),
            *(each[behind] for each in (panel.level, panel.covariates, panel.events)),
            panel.covariates[ahead, columns.is_known],
            panel.events[ahead, columns.planned_events],
            panel.calendar[whole],
            np.array(turns, np.intp),
            *(() if panel.shifts is None else (panel.shifts[whole] - panel.shifts[origin],)),
            *(() if panel.usual_peaks is None else (panel.usual_peaks[origin],)),
            *(() if panel.ignored is None else (panel.ignored[origin],)),
            *(() if panel.static is None else (panel.static[series],)),
        )
        return sha256(b"".join(each.tobytes() for each in parts)).digest()
