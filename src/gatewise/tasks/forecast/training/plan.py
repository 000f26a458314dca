"""Defaults that follow from the data: the split, the window, and how long to train."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from gatewise.arrays import Ints
from gatewise.data import Grid, check_limit
from gatewise.errors import GatewiseError
from gatewise.tasks.forecast.calendar import YEAR
from gatewise.tasks.forecast.extent import observed_lengths, resized, without_last
from gatewise.tasks.forecast.layout import (
    WindowLayout,
    default_lookback,
    default_segment,
    detect_seasons,
)
from gatewise.tasks.forecast.settings import ForecastSettings
from gatewise.wording import counted

SERIES_SEARCHED, STEPS_SEARCHED = 200, 20_000
FEWEST_ORIGINS = 2
MOST_CODES = 31
# With fewer horizons than this, laid end to end, a data set is small.
ENOUGH_HORIZONS = 100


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
    valid_size = data.valid_size or max(data.gap + 1, min(max(share, 2 * reach), longest // 4))
    window = (data.lookback or 1) + settings.preparation.difference + reach
    if longest:
        grid = resized(grid, seen)
        grid = resized(grid, observed_lengths(grid))
    if not grid.n_series or not longest or without_last(grid, valid_size).max() <= window:
        held = f" once the {data.holdout:,} of --holdout are set aside" if data.holdout else ""
        lookback = f"a look-back of {data.lookback:,}" if data.lookback else "some history"
        raise GatewiseError(
            f"{grid.name}: too few rows. The longest series has {counted(longest, 'step')}{held}. "
            f"Training needs {lookback} and {reach:,} ahead, then {valid_size:,} to validate on: "
            f"{window + 1 + valid_size:,} in all. Give more rows, or a smaller --horizon, "
            "--lookback, --valid-size or --holdout."
        )
    return Split(grid, without_last(grid, valid_size), np.diff(grid.offsets), valid_size)


def choose_layout(data: Split, settings: ForecastSettings) -> WindowLayout:
    asked, model, reach = settings.data, settings.model, reach_of(settings)
    # Weighted by length, so that a crowd of stubs does not set the window for the real series.
    length = int(np.quantile(data.train, 0.5, weights=data.train, method="inverted_cdf"))
    seasons = tuple(season for season in asked.season if season > 1)
    if not asked.season:
        seasons = tuple(season for season in data.grid.clock.seasons if season < length)
        seasons = seasons or _seasons_in(data)
    stepwise = model.stateful or model.head == "recursive" or bool(asked.events)
    room = min(length, 2 * (length - reach - settings.preparation.difference - FEWEST_ORIGINS))
    driven = any(_is_measured(data.grid.columns[name]) for name in asked.known)
    lookback = asked.lookback or default_lookback(seasons, reach, room, stepwise, driven)
    segment = model.segment or (1 if stepwise else default_segment(lookback, seasons))
    return WindowLayout(lookback, reach - asked.gap, asked.gap, seasons, segment)


def training_defaults(
    windows: int, layout: WindowLayout, settings: ForecastSettings
) -> dict[str, Any]:
    """A few horizons are soon learned by heart, so they get a short, gentle run."""
    horizons = windows / layout.reach
    steps = int(np.clip(80 * math.sqrt(horizons), 300, 3000))
    single = settings.model.stateful or settings.model.head != "decoder" or layout.segments > 56
    return {
        "max_steps": steps if settings.model.head != "recursive" else min(steps, 1000),
        "members": 1 if single else min(7000 // steps, 3),
        "dropout": 0.1,
        "learning_rate": 6e-3 * min(1.0, horizons / ENOUGH_HORIZONS) ** 0.5,
        "weight_decay": 0.1,
        "average": 0.995,
        "patience": 6,
    }


def describe(data: Split, layout: WindowLayout, settings: ForecastSettings) -> str:
    """The choices that were made, in a line."""
    seasons = " and ".join(f"{season:,}" for season in layout.seasons) or "none"
    gap = f" after a gap of {layout.gap:,}" if layout.gap else ""
    return (
        f"Forecasting {counted(layout.horizon, 'step')}{gap} from the last {layout.lookback:,}; "
        f"season {seasons}. Training {counted(settings.model.members, 'network')} on "
        f"{counted(data.train.sum(), 'step')}, and validating on the next {data.valid_size:,}."
    )


def _is_measured(column: Any) -> bool:
    """Whether a column is a quantity, such as a temperature, and not a flag or a category."""
    return isinstance(column, np.ndarray) and len(np.unique(column[-STEPS_SEARCHED:])) > MOST_CODES


def _seasons_in(data: Split) -> tuple[int, ...]:
    grid = data.grid
    longer = np.flatnonzero(data.train >= np.median(data.train))
    series = [
        grid.columns[name][grid.offsets[i] : grid.offsets[i] + data.train[i]][-STEPS_SEARCHED:]
        for i in longer[:: math.ceil(len(longer) / SERIES_SEARCHED)]
        for name in grid.targets[:10]
    ]
    return detect_seasons(series)
