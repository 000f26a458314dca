"""Between instants and the local wall clock."""

import datetime
import re
import zoneinfo
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property

import numpy as np
import pandas as pd

from gatewise.arrays import Flags, Floats, run_starts
from gatewise.data.time_units import DAY, HOUR, MINUTE, SECOND, WEEK, YEAR, from_index, to_index
from gatewise.errors import GatewiseError
from gatewise.wording import quoted

_DAYLIGHT_RULES = (
    *(f"Europe/{city}" for city in ("London", "Berlin", "Athens")),
    *(f"America/{city}" for city in ("New_York", "Chicago", "Denver", "Los_Angeles", "Halifax")),
    *("America/Anchorage", "America/Santiago", "Asia/Jerusalem", "Pacific/Auckland"),
    *("Australia/Sydney", "Australia/Adelaide"),
)


@dataclass(frozen=True, eq=False)
class Zone:
    """A named zone, the UTC offsets that a file gave, or (with no name) no zone at all."""

    name: str | None = None
    changes: Floats = field(default_factory=lambda: np.empty(0))  # when the offset changes
    offsets: Floats = field(default_factory=lambda: np.empty(0))  # one more than `changes`

    @classmethod
    def named(cls, name: str) -> "Zone":
        if given := re.fullmatch(r"(?:UTC|GMT)?([-+])(\d\d?):?([0-5]\d)?", name, re.IGNORECASE):
            offset = int(given[2]) * HOUR + int(given[3] or 0) * MINUTE
            if offset < DAY:
                return cls.of_offsets(np.zeros(1), np.array([float(f"{given[1]}1") * offset]))
        try:
            return cls(zoneinfo.ZoneInfo(name).key)
        except (KeyError, ValueError, OSError):
            known = {zone.lower(): zone for zone in zoneinfo.available_timezones()}
        if (key := name.lower().replace(" ", "_")) in known:
            return cls(known[key])
        nearest = [zone for zone in known if zone.endswith(f"/{key}")] or get_close_matches(
            key, known
        )
        example = known[nearest[0]] if nearest else "Europe/Berlin"
        raise GatewiseError(f"--timezone {quoted(name)} is not a time zone. Try {example}.")

    @classmethod
    def of_offsets(cls, instants: Floats, offsets: Floats) -> "Zone":
        """A zone that changes as these offsets do, so that the next change is known too.

        Failing that, the offsets themselves, named after the last; or UTC if they change often.
        """
        order = np.argsort(instants, kind="stable")
        starts = order[run_starts(offsets[order])]
        if not offsets.any() or len(starts) > 4 * np.ptp(instants) / YEAR + 4:
            return cls("UTC")
        if len(starts) > 1:
            ends = np.searchsorted(instants[order], instants[starts]) - 1
            sample = np.concatenate([starts, order[ends], order[:: len(order) // 200 + 1]])
            for zone in map(cls, _DAYLIGHT_RULES):
                if (zone.to_wall(instants[sample]) == instants[sample] + offsets[sample]).all():
                    return zone
        hours, minutes = divmod(round(abs(last := offsets[starts[-1]]) / MINUTE), 60)
        name = f"{'-' if last < 0 else '+'}{hours:02}:{minutes:02}"
        return cls(name, instants[starts[1:]], offsets[starts])

    @property
    def from_offsets(self) -> bool:
        return len(self.offsets) > 0

    def to_wall(self, instants: Floats) -> Floats:
        if self.from_offsets:
            return instants + self.offsets[np.searchsorted(self.changes, instants, "right")]
        if self.name in (None, "UTC"):
            return instants
        if (offset := self._steady_offset(instants)) is not None:
            return instants + offset
        return from_index(self.written(instants).tz_localize(None))

    def to_instant(self, wall: Floats, earlier: Flags | None = None) -> Floats:
        """A time shown twice is the `earlier` by default. One that is skipped moves on."""
        if self.from_offsets:
            changes = self.changes + self.offsets[1:]
            return wall - self.offsets[np.searchsorted(changes, wall, "right")]
        if self.name in (None, "UTC"):
            return wall
        if (offset := self._steady_offset(wall)) is not None:
            return wall - offset
        which = np.ones(len(wall), dtype=bool) if earlier is None else earlier
        local = to_index(wall).tz_localize(self._rules(wall), ambiguous=which, nonexistent="NaT")
        instants = from_index(local)
        if (skipped := np.isnan(instants)).any():
            instants[skipped] = self.to_instant(wall[skipped] - DAY) + DAY
        return instants

    def written(self, instants: Floats) -> pd.DatetimeIndex:
        if self.name is None:
            return to_index(instants)
        dtype = pd.DatetimeTZDtype("us", self._rules(instants))
        return pd.DatetimeIndex(np.rint(instants).astype(np.int64), dtype=dtype)

    def _rules(self, times: Floats) -> datetime.tzinfo | str | None:
        """The zone for pandas. Its name, if that will do, gives the type of a user's own column.

        pandas 2 looks a name up in pytz, whose rules hold only from 1902 to 2037.
        """
        is_far = (abs(times) > 67 * YEAR).any()
        return self.tzinfo if self.from_offsets or is_far else self.name

    @cached_property
    def tzinfo(self) -> datetime.tzinfo:
        """The named zone, or else the last of the offsets."""
        if self.from_offsets:
            return datetime.timezone(datetime.timedelta(microseconds=self.offsets[-1]))
        return zoneinfo.ZoneInfo(self.name or "UTC")

    def _steady_offset(self, times: Floats) -> float | None:
        """The offset, if it holds from a day before these times to a day after.

        A stream asks about a few weeks at every step, and pandas would take most of the time.
        """
        first, last = times.min(initial=np.inf) - DAY, times.max(initial=-np.inf) + DAY
        if not 0 < first < last < min(first + 10 * WEEK, 200 * YEAR):
            return None
        seconds = np.append(np.arange(first, last, WEEK), last) / SECOND
        moments = (datetime.datetime.fromtimestamp(each, self.tzinfo) for each in seconds.tolist())
        offset, *others = {each.utcoffset() or datetime.timedelta() for each in moments}
        return None if others else offset.total_seconds() * SECOND
