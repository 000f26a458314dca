"""Defaults that follow from the data: the split, the window, and how long to train."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from gatewise.arrays import Floats, Ints, ranges, run_numbers
from gatewise.data import Grid, check_limit
from gatewise.errors import GatewiseError
from gatewise.tasks.forecast.calendar import YEAR, has_long_steps
from gatewise.tasks.forecast.extent import observed_lengths, resized, without_last
from gatewise.tasks.forecast.intervals import coverages
from gatewise.tasks.forecast.layout import (
    MOST_DECODER_STEPS,
    WindowLayout,
    default_analogues,
    default_lookback,
    default_segment,
    detect_seasons,
)
from gatewise.tasks.forecast.settings import ForecastSettings
from gatewise.wording import counted

SERIES_SEARCHED, STEPS_SEARCHED = 200, 20_000
MOST_CODES = 31
# This many series give enough errors to validate on in one horizon.
MANY_SERIES = 30
# With fewer horizons than this, laid end to end, a data set is small; from the second, large.
ENOUGH_HORIZONS, MANY_HORIZONS = 100, 2000
# A target is sparse from this share of zeros, or from the second if it is in whole numbers.
SPARSE_AMOUNTS, SPARSE_COUNTS = 0.6, 0.3
# A series' zeros are closures if at most this share of its other values are 0 a season later.
CLOSURES = 0.1
# The intervals follow about this many recent errors, from a number of forecasts in this range.
RECENT_ERRORS, RECENT_FORECASTS = 160, (4, 32)


@dataclass(frozen=True)
class Split:
    """The data without its holdout, and how many steps of each series train, and are seen."""

    grid: Grid
    train: Ints
    seen: Ints
    valid_size: int
    new_share: float = 1.0

    def after(self, learned: Ints) -> Self:
        """With no learned step left in validation. `new_share` is how much of that remains."""
        train = np.clip(learned, self.train, self.seen)
        left = self.seen - train
        share = left.sum() / max((self.seen - self.train).sum(), 1)
        return replace(self, train=train, valid_size=int(left.max()), new_share=share)


def reach_of(settings: ForecastSettings) -> int:
    """Check the window that was asked for, before any data is read."""
    data = settings.data
    if data.horizon is None:
        raise GatewiseError("say how many steps to forecast with --horizon N.")
    check_limit(
        "horizon", data.gap + data.horizon, "--gap with --horizon" if data.gap else "--horizon"
    )
    check_limit("lookback", data.lookback or 0, "--lookback")
    check_limit("lookback", settings.preparation.difference, "--difference")
    check_limit("lookback", settings.model.segment or 0, "--segment")
    return data.gap + data.horizon


def split(grid: Grid, settings: ForecastSettings) -> Split:
    data, reach = settings.data, reach_of(settings)
    seen = without_last(grid, data.holdout)
    longest = int(seen.max())
    typical = int(np.median(seen[seen > 0])) if longest else 0
    # A short stretch shows one season's errors, and intervals set from it fail in the others.
    share = min(typical // 5, max(typical // 10, round(YEAR / (grid.clock.seconds or 1))))
    least = reach if grid.n_series >= MANY_SERIES else 2 * reach
    most = min(longest // 4, max(typical // 3, 1))
    valid_size = data.valid_size or max(data.gap + 1, min(max(share, least), most))
    # A look-back may be as long as the series, whose earlier windows then hold what there is.
    too_long = (history := data.lookback or 1) > longest
    window = (history if too_long else 1) + settings.preparation.difference + reach
    if longest:
        grid = resized(grid, seen)
        grid = resized(grid, observed_lengths(grid))
    if not grid.n_series or not longest or without_last(grid, valid_size).max() <= window:
        held = f" once the {data.holdout:,} of --holdout are set aside" if data.holdout else ""
        lookback = f"a look-back of {history:,}" if too_long else "some history"
        raise GatewiseError(
            f"{grid.name}: too few rows. The longest series has {counted(longest, 'step')}{held}. "
            f"Training needs {lookback} and {reach:,} ahead, then {valid_size:,} to validate on: "
            f"{window + 1 + valid_size:,} in all. Give more rows, or a smaller --horizon, "
            "--lookback, --valid-size or --holdout."
        )
    return Split(grid, without_last(grid, valid_size), grid.lengths, valid_size)


def choose_layout(data: Split, settings: ForecastSettings) -> WindowLayout:
    asked, model, reach = settings.data, settings.model, reach_of(settings)
    # Weighted by length, so that a crowd of stubs does not set the window for the real series.
    length = int(np.quantile(data.seen, 0.5, weights=data.seen, method="inverted_cdf"))
    seasons = tuple(season for season in asked.season if season > 1)
    if not asked.season:
        seasons = tuple(season for season in data.grid.clock.seasons if season < length)
        seasons = seasons or _seasons_in(data)
    stepwise = model.stateful or model.head == "recursive" or bool(asked.events)
    repeats = 4
    if any(_is_measured(data.grid.columns[name]) for name in asked.known):
        # Older seasons had other weather, and mostly help the network to learn dates by heart.
        # But a small data set leans on the regression, which needs two weeks to show a weekend.
        repeats = 2 if data.train.sum() < ENOUGH_HORIZONS * reach else 1
    lookback = asked.lookback or default_lookback(seasons, reach, length, stepwise, repeats)
    segment = model.segment or (1 if stepwise else default_segment(lookback, seasons))
    horizon = reach - asked.gap
    recent = int(np.clip(math.ceil(RECENT_ERRORS / horizon), *RECENT_FORECASTS))
    # A stateful network would need its memory at each earlier origin.
    adjusts = coverages(asked.quantiles) and not model.stateful and model.loss != "poisson"
    longest_glitch = 3 if min(seasons, default=0) >= 24 else 1
    return WindowLayout(
        lookback,
        horizon,
        asked.gap,
        seasons,
        segment,
        MOST_DECODER_STEPS,
        analogues=default_analogues(lookback, seasons, reach),
        longest_glitch=0 if model.loss == "poisson" else longest_glitch,
        forgets_closures=model.loss != "poisson" and has_long_steps(data.grid.clock),
        recent_forecasts=recent + asked.gap // horizon if adjusts else 0,
    )


def default_loss(grid: Grid, settings: ForecastSettings) -> str:
    """The median of a sparse count is zero, which no stock can be planned by."""
    if settings.preparation.log or settings.preparation.difference:
        return "mae"

    def is_sparse(values: Floats) -> bool:
        present = values[~np.isnan(values)]
        if not (present.any() and present.min() == 0):
            return False
        series, zeros = run_numbers(grid.lengths), values == 0
        for season in {*(settings.data.season or grid.clock.seasons)} - {1}:
            was_open = (values[:-season] > 0) & (series[:-season] == series[season:])
            owners = series[season:][was_open]
            stopped = np.bincount(owners, values[season:][was_open] == 0, grid.n_series)
            # One more is assumed, so that a sale or two at the same phase show nothing.
            zeros &= (stopped + 1 > CLOSURES * np.bincount(owners, None, grid.n_series))[series]
        least = SPARSE_COUNTS if (present == present.round()).all() else SPARSE_AMOUNTS
        return bool(zeros.sum() >= least * len(present))

    return "poisson" if all(is_sparse(grid.columns[name]) for name in grid.targets) else "mae"


def check_counts(grid: Grid, settings: ForecastSettings) -> None:
    if settings.preparation.log or settings.preparation.difference:
        raise GatewiseError(
            "--loss poisson takes counts as they are, with no --log or --difference."
        )
    for name in grid.targets:
        if (grid.columns[name] < 0).any():
            raise GatewiseError(
                f'{grid.name}: "{name}" holds {np.nanmin(grid.columns[name]):g}, and --loss '
                "poisson needs values of 0 or more. Correct it, or use --loss mse."
            )


def row_weights(grid: Grid, data: Split, settings: ForecastSettings) -> Floats | None:
    """An empty cell counts as 1, and a row that --absent zero added as its series' others do."""
    if (name := settings.data.weight) is None:
        return None
    weights = pd.Series(grid.columns[name], dtype=np.float64)
    if weights.min() < 0:
        raise GatewiseError(
            f'{grid.name}: the --weight column "{name}" holds {weights.min():g}. Use 0 or more.'
        )
    if settings.grid.absent == "zero":
        weights = weights.fillna(weights.groupby(run_numbers(grid.lengths)).transform("mean"))
    filled, starts = weights.fillna(1.0).to_numpy(), grid.offsets[:-1]
    parts = {
        "training": (np.zeros_like(data.train), data.train),
        "validation": (data.train, data.seen),
    }
    for part, (first, stop) in parts.items():
        if len(rows := ranges(starts + first, stop - first)) and not filled[rows].any():
            raise GatewiseError(
                f'{grid.name}: the --weight column "{name}" is 0 on every {part} row. Give some '
                "of them weight, or change --valid-size."
            )
    return filled


def training_defaults(
    windows: int, layout: WindowLayout, settings: ForecastSettings
) -> dict[str, Any]:
    """A few horizons are soon learned by heart, so they get a short, gentle run."""
    horizons, model = windows / layout.reach, settings.model
    steps = int(np.clip(39 * math.sqrt(horizons), 100, 3000))
    single = model.stateful or model.head != "decoder" or layout.segments > 56
    hidden, batch_size, rate = (64, 64, 6e-3) if horizons >= MANY_HORIZONS else (48, 48, 1.2e-2)
    if model.head != "decoder":
        # With no references to start from, there is more to learn.
        steps = int(np.clip(2 * steps, 300, 1000 if model.head == "recursive" else 3000))
        rate = 6e-3 * min(1.0, horizons / ENOUGH_HORIZONS) ** 0.5
    else:
        rate *= min(1.0, horizons / ENOUGH_HORIZONS)
    return {
        "max_steps": steps,
        "members": 1 if single else min(7000 // steps, 3),
        "hidden": (hidden,),
        "batch_size": batch_size,
        "dropout": 0.1,
        "learning_rate": rate,
        "weight_decay": 0.1,
        "average": 0.995,
        "patience": 4,
    }


def describe(data: Split, layout: WindowLayout, settings: ForecastSettings) -> str:
    """The choices that were made, in a line."""
    seasons = " and ".join(f"{season:,}" for season in layout.seasons) or "none"
    aim = " Sparse counts: the forecast is their mean." if settings.model.loss == "poisson" else ""
    gap = f" after a gap of {layout.gap:,}" if layout.gap else ""
    in_all, each = (" in all", " of each series") if data.grid.n_series > 1 else ("", "")
    return (
        f"Forecasting {counted(layout.horizon, 'step')}{gap} from the last {layout.lookback:,}; "
        f"season {seasons}. Training {counted(settings.model.members, 'network')} on "
        f"{counted(data.train.sum(), 'step')}{in_all}, and validating on the next "
        f"{data.valid_size:,}{each}.{aim}"
    )


def _is_measured(column: Any) -> bool:
    """Whether a column is a quantity, such as a temperature, and not a flag or a category."""
    return isinstance(column, np.ndarray) and len(np.unique(column[-STEPS_SEARCHED:])) > MOST_CODES


def _seasons_in(data: Split) -> tuple[int, ...]:
    grid = data.grid
    longer = np.flatnonzero(data.seen >= np.median(data.seen))
    series = [
        grid.columns[name][grid.offsets[i] : grid.offsets[i] + data.seen[i]][-STEPS_SEARCHED:]
        for i in longer[:: math.ceil(len(longer) / SERIES_SEARCHED)]
        for name in grid.targets[:10]
    ]
    return detect_seasons(series)
