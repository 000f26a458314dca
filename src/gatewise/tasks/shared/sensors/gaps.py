"""Tell a detector's user of gaps that can hide faults, and refuse rows that have too many."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from gatewise.arrays import Ints
from gatewise.errors import GatewiseError
from gatewise.notes import warn
from gatewise.tasks.shared.sensors.signals import RawSignals
from gatewise.wording import listed

# A detector takes many readings to recover from a gap. Among so many rows with readings, a few
# late ones dull it, and a quarter blind it.
ROWS_JUDGED, FEW_LATE, MOST_LATE = 256, 4, 64
# A reading is late after this many times the usual wait.
LATE = 1.5
# By chance, a stretch may have so many more late rows than those of training.
SPARE_LATE = 12


@dataclass(frozen=True)
class GapCheck:
    """Counts late rows: those at which a channel is overdue. Rows with no reading do not count.

    Attributes:
        interval: The median time between rows.
        paces: For each channel, the usual number of steps from one reading to the next.
        most: How many of `ROWS_JUDGED` rows may follow a gap in all channels, at the fastest pace.
    """

    interval: float
    paces: dict[str, float]
    most: int = MOST_LATE

    def held_to(self, raw: RawSignals, has_grid: bool) -> Self:
        """With a limit that suits the share of long intervals in the training rows, `raw`.

        Without a grid, the network takes long intervals for usual ones and cannot allow for them.
        More of them than it has learned would raise false alarms.
        """
        mean = ROWS_JUDGED * np.mean(raw.absent(self.interval) > 0)
        own = int(self._count(raw)[0][0])
        if has_grid:
            # Even a very long file stays within six deviations by chance.
            return replace(self, most=max(MOST_LATE, int(mean + 6 * mean**0.5), own + SPARE_LATE))
        return replace(self, most=max(int(2 * mean), own) + SPARE_LATE)

    def check(self, where: str, raw: RawSignals, first: int = 0, kept: Any = None) -> Any:
        """Judge the rows from `first` on. A stream passes what this returned for those before."""
        (blinding, *dulling), kept = self._count(raw, first, kept)
        if blinding > self.most:
            raise GatewiseError(
                f"{where}: in a stretch of {ROWS_JUDGED} readings, over {self.most} follow an "
                "empty or absent row, so the detector would miss faults or raise false alarms. "
                "Leave that stretch out (reset a stream), or resample to a rate that has no gaps "
                "and train at that."
            )
        if names := [name for name, n in zip(self.paces, dulling, strict=True) if n > FEW_LATE]:
            warn(
                f"{where}: over {FEW_LATE} rows in {ROWS_JUDGED} are in or just after a gap "
                f"in {listed(names)}. Faint faults, such as a changed rhythm, can be missed there."
            )
        return kept

    def _count(self, raw: RawSignals, first: int = 0, kept: Any = None) -> tuple[Ints, Any]:
        """The most late rows in a stretch: first after gaps in all channels, and then in each.

        A stream keeps the second result: the count of rows, each channel's wait since its last
        reading, and the places of its latest late rows.
        """
        paces = np.array([min(self.paces.values()), *self.paces.values()])
        rows, waited, places = kept or (0, np.zeros(len(paces)), [[]] * len(paces))
        clock = (1 + raw.absent(self.interval)[first:]).cumsum()[:, None]
        present = ~np.isnan(raw.numbers[first:])
        counted = present.any(axis=1)
        fresh = np.column_stack([counted, present])
        fresh[raw.offsets[1:-1] - 1] = True  # no wait runs on into the next sequence
        times = np.vstack([np.negative(waited), np.where(fresh, clock, -np.inf)])
        latest = np.maximum.accumulate(times)
        late = (clock - latest[:-1] >= LATE * paces)[counted]
        most, places = np.zeros(len(paces), np.int64), list(places)
        for n in np.flatnonzero(late.any(axis=0)):
            every = np.append(places[n], rows + np.flatnonzero(late[:, n]))
            starts = every.searchsorted(every - ROWS_JUDGED, "right")
            most[n] = (np.arange(1, len(every) + 1) - starts)[len(places[n]) :].max()
            places[n] = every[starts[-1] :].tolist()
        return most, [rows + len(late), (clock[-1] - latest[-1]).tolist(), places]
