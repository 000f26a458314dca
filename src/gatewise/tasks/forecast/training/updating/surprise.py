"""Rows that the model forecasts far worse than usual, in a way that points to a mistake.

A large error alone is no such sign: it is what an update is for.
"""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from gatewise.errors import GatewiseError
from gatewise.tasks.forecast.calendar import DAY
from gatewise.tasks.forecast.training.updating.checks import OVERRIDE, STEADY_FACTOR
from gatewise.tasks.forecast.training.updating.update import Updatable
from gatewise.tasks.forecast.training.watching.breakdown import Breakdown
from gatewise.wording import counted, quoted

# Over n steps, or half days if those are fewer, an error may be FAR + CHANCE / sqrt(n) usual ones.
FAR, CHANCE = 1.8, 3.5
# A spike counts for no more than this. A part of the new steps has this many, and a day, at least.
MOST, FEWEST_STEPS = 15, 7
# An error of over RAISED usual ones is asked about too, if a shift in time leaves this share of it.
RAISED, LEFT, FEWEST_PAIRS = 1.5, 0.5, 20


def check_errors(model: Updatable, breakdown: Breakdown) -> None:
    """A model soon follows wrong rows too, so their worst half, quarter and so on count as well."""
    grid, steps = breakdown.grid, breakdown.steps
    steps = steps.assign(size=(steps["mae"] / _usual_errors(model, breakdown)).clip(upper=MOST))
    worth = min(2 * (grid.clock.seconds or DAY) / DAY, 1)
    for target, own in steps[steps["number"] >= 0].dropna(subset="size").groupby("target"):
        sizes = own.groupby(["step", "series"])["size"].mean().unstack()
        widths = len(sizes) >> np.arange(len(sizes).bit_length())
        for width in widths[widths >= min(max(FEWEST_STEPS, 2 / worth), len(sizes))]:
            means = sizes.rolling(width, min_periods=(width + 1) // 2).mean()[width - 1 :]
            worst = means.quantile(0.75, axis=1, interpolation="higher").fillna(0)
            first, last = sizes.index[worst.argmax() + np.array([0, width - 1])]
            stretch = own[own["step"].between(first, last)]
            cause = _shift(breakdown, stretch, target) if worst.max() > RAISED else ""
            if not cause and worst.max() > FAR + CHANCE / np.sqrt(width * worth):
                cause = _other_size(breakdown, stretch, target)
            if cause:
                raise GatewiseError(
                    f"{grid.name}: the model's error in {quoted(grid.targets[target])} is "
                    f"{worst.max():.1f} times its usual one over {counted(width, 'step')} from "
                    f"{breakdown.when(first)}. That is a real change, or wrong rows. Check "
                    f"{cause}. {OVERRIDE}"
                )


def _usual_errors(model: Updatable, breakdown: Breakdown) -> pd.Series:
    """The expected ones, or more where the intervals allow for a hard day or a short history."""
    pipeline, forecasts, steps = model.pipeline, breakdown.backtest.forecasts, breakdown.steps
    if len(pipeline.quantiles) < 2:
        return steps["expected_mae"].where(steps["has_history"])
    # The backtest's own intervals follow the very errors that are in question.
    levels = pipeline.levels(forecasts.panel, forecasts.origins, model.runner)
    values = pipeline.finish(forecasts.panel, forecasts.origins, levels, False).values
    deviations = np.ptp(values[..., 1:], axis=-1).ravel() / np.ptp(ndtri(pipeline.quantiles))
    return pd.Series(np.fmax(steps["expected_mae"], np.sqrt(2 / np.pi) * deviations[steps.index]))


def _other_size(breakdown: Breakdown, steps: pd.DataFrame, target: int) -> str:
    """Names the causes if a quarter of the series are several times larger or smaller than due."""
    values = breakdown.backtest.forecasts.panel.actual[steps["row"], target]
    sizes = steps[["forecast"]].assign(actual=values).abs().groupby(steps["series"]).median()
    share = (sizes.max(axis=1) > STEADY_FACTOR * sizes.min(axis=1)).mean()
    return "their unit, and for swapped columns or a dead feed" if share >= 0.25 else ""


def _shift(breakdown: Breakdown, steps: pd.DataFrame, target: int) -> str:
    """Names a shift that explains the errors. A forecast is never set against its own past."""
    horizon, left = breakdown.backtest.forecasts.layout.horizon, {0: LEFT}
    values, ahead = breakdown.backtest.forecasts.panel.actual[:, target], steps.index % horizon
    # On a trend another level looks like a shift, so a shift must explain more than a level does.
    rest = abs(steps["bias"] - steps.groupby("series")["bias"].transform("median"))
    for shift in range(-(horizon // 2), horizon // 2 + 1):
        errors = abs(steps["forecast"].to_numpy() - values.take(steps["row"] + shift, mode="clip"))
        if shift and (fair := np.isfinite(errors) & (ahead + shift >= 0)).sum() >= FEWEST_PAIRS:
            left[shift] = errors[fair].sum() / max(rest[fair].sum(), 1e-300)
    best = min(left, key=left.__getitem__)
    side = "late" if best > 0 else "early"
    return (
        f"their times and time zone: they seem {counted(abs(best), 'step')} {side}" if best else ""
    )
