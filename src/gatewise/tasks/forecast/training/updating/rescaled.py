"""New rows on another scale than the learned ones, which neither a jump nor the errors showed."""

import numpy as np

from gatewise.arrays import Ints, ranges
from gatewise.data import Grid
from gatewise.doctor.wording import number
from gatewise.errors import GatewiseError
from gatewise.tasks.forecast.columns import ForecastColumns
from gatewise.tasks.forecast.extent import observed_lengths
from gatewise.tasks.forecast.training.updating.checks import OVERRIDE, STEADY_FACTOR, learned_inputs
from gatewise.tasks.forecast.training.updating.ends import SeriesEnds
from gatewise.tasks.forecast.training.updating.scales import Scales
from gatewise.tasks.forecast.training.updating.update import Updatable
from gatewise.wording import quoted

# A peak is so many times the largest learned size. In another unit, this share of values are peaks.
PEAK, PEAKS = 2.0, 0.2


def check_scales(grid: Grid, model: Updatable, ends: SeriesEnds, begins: Ints) -> None:
    scales = Scales.from_arrays(model.for_updates, model.pipeline)
    changes = dict(scales.changes(grid, model.pipeline, ends, begins))
    targets = [changes[name] for name in grid.targets if name in changes]
    for name, change in changes.items():
        if name in grid.targets:
            is_real = change.is_within(STEADY_FACTOR)
        else:
            is_real = any(target.follows(change) for target in targets)
        if change.sides.any() and change.is_one_factor and not is_real:
            size, move = map(number, change.whole)
            raise GatewiseError(
                f"{grid.name}: in new rows, {quoted(name)} has {size} times its usual size and "
                f"moves {move} times as far in a step. Check its unit. {OVERRIDE}"
            )
    by_side = {each.sides[1]: name for name, each in changes.items() if name not in grid.targets}
    if 1 in by_side and -1 in by_side:
        raise GatewiseError(
            f"{grid.name}: in new rows, {quoted(by_side[1])} moves far more from step to step than "
            f"it did, and {quoted(by_side[-1])} far less. Check which is which. {OVERRIDE}"
        )
    if not any(target.has_moved(up=True) for target in targets):
        _check_peaks(grid, model.pipeline.columns, begins.clip(0, observed_lengths(grid)))


def _check_peaks(grid: Grid, columns: ForecastColumns, begins: Ints) -> None:
    """For an input such as rain, which has no steady scale. Zero is the same in any unit."""
    steps = (observed_lengths(grid) - begins) * (columns.numbers_of(grid) >= 0)
    rows = ranges(grid.offsets[:-1] + begins, steps)
    for name, (*_, low, high) in learned_inputs(grid, columns).items():
        sizes = abs(grid.columns[name][rows])
        peaks = sizes[sizes > PEAK * max(-low, high)]
        # One value may be a bad reading or a new price, however many rows hold it.
        if low < high and len(np.unique(peaks)) > 1 and len(peaks) >= PEAKS * (sizes > 0).sum():
            raise GatewiseError(
                f"{grid.name}: {quoted(name)} reaches a size of {number(peaks.max())} in new rows, "
                f"and the model learned it from {number(low)} to {number(high)}. Check its unit. "
                f"{OVERRIDE}"
            )
