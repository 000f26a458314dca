"""New values that only repeat earlier ones, as from a dead feed or a file sent under new dates."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gatewise.arrays import Flags, Floats, Ints, ranges, run_numbers
from gatewise.data import Grid
from gatewise.doctor.wording import number
from gatewise.errors import GatewiseError
from gatewise.tasks.forecast.calendar import DAY
from gatewise.tasks.forecast.extent import observed_lengths
from gatewise.tasks.forecast.pipeline import ForecastPipeline
from gatewise.tasks.forecast.training.updating.checks import (
    FEWEST_STEPS,
    OVERRIDE,
    SHARE_OF_SERIES,
    column_of,
    learned_inputs,
)
from gatewise.tasks.forecast.training.updating.ends import SeriesEnds
from gatewise.tasks.forecast.training.updating.jumps import Course
from gatewise.tasks.forecast.training.updating.undoing import MANY
from gatewise.wording import counted

# A run of repeats is odd if it is over this many times the longest before it, and if the log of
# its chance, at the rate of the earlier repeats, is below the second number.
LONGER, UNLIKELY = 2, -20.0


def check_repeats(grid: Grid, pipeline: ForecastPipeline, ends: SeriesEnds, begins: Ints) -> None:
    """A run is asked about once, in the update that makes it odd. `begins` are the new steps."""
    lengths, numbers = observed_lengths(grid), pipeline.columns.numbers_of(grid)
    new = (lengths - begins.clip(0)).clip(0) * (numbers >= 0)
    if not new.any():
        return
    rows, judged = ranges(grid.offsets[:-1], lengths), np.count_nonzero(new)
    season, day = max(pipeline.layout.visible_seasons, default=1), DAY / (grid.clock.seconds or DAY)
    inputs = learned_inputs(grid, pipeline.columns)
    for name in (*grid.targets, *inputs):
        values, last = grid.columns[name][rows], grid.columns[name][grid.offsets[:-1] + lengths - 1]
        constant = _Repeats(values, lengths, 1, season)
        if name in inputs:
            # Rain or snow may well rest at an end of its range.
            fewest, lags = np.where(np.isin(last, inputs[name][2:]), np.inf, day - 1), set()
        else:
            # A closure of a few days is ordinary, and so is one as long as the model has seen.
            closure = Course.of(ends.courses[numbers, grid.targets.index(name)]).runs[0]
            closure = np.where(closure > constant.run + 1 - new, closure, 0)
            fewest = np.maximum(day - 1, (last == 0) * np.maximum(season - 1, LONGER * closure))
            lags = {*pipeline.layout.seasons, int(new.max())}
        for lag in sorted({1, *lags}):
            repeats = constant if lag == 1 else _Repeats(values, lengths, lag, season)
            least = fewest if lag == 1 else np.maximum(constant.run + 1, day)
            # Series may share an input, and they may close together.
            together = name in grid.targets and bool(last[new > 0].all())
            was_odd, is_odd = (repeats.are_odd(least, each, together) for each in (new, 0 * new))
            odd = np.flatnonzero(is_odd & ~was_odd & (new > 0))
            # In a large panel a few series do stop.
            if len(odd) >= (MANY * judged if SHARE_OF_SERIES * judged > 1 else 1):
                raise _refusal(grid, name, odd, repeats, last)


@dataclass(frozen=True)
class _Repeats:
    """How the `values` of each series equal those `lag` steps before."""

    values: Floats
    lengths: Ints
    lag: int
    season: int

    @cached_property
    def _streaks(self) -> Ints:
        """At each value, how many in a row have been repeats."""
        is_same = ranges(0, self.lengths) >= self.lag
        is_same &= self.values == np.roll(self.values, self.lag)
        places = np.arange(len(is_same))
        return places - np.maximum.accumulate(np.where(is_same, 0, places))

    @cached_property
    def run(self) -> Ints:
        """The repeats that each series ends in."""
        return self._streaks[self.lengths.cumsum() - 1] * (self.lengths > 0)

    @cached_property
    def _earlier(self) -> tuple[Ints, Floats]:
        """The longest run before the last, and the rate of repeats. That is 1 with too few rows."""
        count, owners = self.lengths - self.run, run_numbers(self.lengths)
        streaks = self._streaks * (ranges(0, self.lengths) < count[owners])
        longest, compared = np.zeros_like(count), (count - self.lag).clip(0)
        np.maximum.at(longest, owners, streaks)
        rate = (np.bincount(owners, streaks > 0, len(count)) + 1) / (compared + 2)
        return longest, np.where(compared >= max(self.season, FEWEST_STEPS), rate, 1)

    def are_odd(self, fewest: Floats, left_out: Ints, together: bool) -> Flags:
        """Without each series' last steps. If all repeat, they may be judged `together`."""
        run, (longest, rate) = self.run - left_out, self._earlier
        is_long, chance = (run >= fewest) & (run > LONGER * longest), run * np.log(rate)
        if together and is_long.all():
            run, chance = run.sum(), chance.sum()
        return is_long & (run >= FEWEST_STEPS) & (chance < UNLIKELY)


def _refusal(grid: Grid, name: str, odd: Ints, repeats: _Repeats, last: Floats) -> GatewiseError:
    shown, run = odd[0], int(repeats.run[odd[0]])
    if repeats.lag == 1:
        found = f"stays at {number(last[shown])} for its last {run + 1:,} steps"
        cause = "for a dead feed or rows sent again under new dates, and that gaps are blank"
    else:
        earlier = counted(repeats.lag, "step")
        found = f"has, in its last {counted(run, 'step')}, just the values of {earlier} before"
        cause = "for rows sent again under new dates"
    others = f" In all, that holds for {len(odd):,} series." if len(odd) > 1 else ""
    return GatewiseError(
        f"{grid.name}: {column_of(grid, name, shown)} {found}.{others} Check {cause}. {OVERRIDE}"
    )
