"""Rows that the model forecasts far worse than usual, in a way that points to a mistake.

A large error alone is no such sign: it is what an update is for.
"""

from dataclasses import replace
from math import ceil

import numpy as np
import pandas as pd
from scipy.special import ndtri

from gatewise.arrays import Floats, Ints
from gatewise.errors import GatewiseError
from gatewise.notes import collect
from gatewise.tasks.forecast.calendar import DAY
from gatewise.tasks.forecast.forecasts import Forecasts
from gatewise.tasks.forecast.training.updating.checks import OVERRIDE, STEADY_FACTOR
from gatewise.tasks.forecast.training.updating.ends import SeriesEnds, column_names
from gatewise.tasks.forecast.training.updating.last_year import came_last_year
from gatewise.tasks.forecast.training.updating.undoing import Suspects, Undoing, goes_back
from gatewise.tasks.forecast.training.updating.update import Updatable
from gatewise.tasks.forecast.training.watching.breakdown import Breakdown
from gatewise.wording import counted, quoted

# Over n steps, or half days if those are fewer, an error may be FAR + CHANCE / sqrt(n) usual ones.
FAR, CHANCE = 1.8, 3.5
# A spike counts for no more than this. A part of the new steps has this many, and a day, at least.
MOST, FEWEST_STEPS = 15, 7
# An error of over RAISED usual ones is asked about too, if a shift in time leaves this share of it.
RAISED, LEFT, FEWEST_PAIRS = 1.5, 0.5, 20
# An undoing explains a stretch if it leaves that share too, and about the usual error. It must save
# EVIDENCE usual errors in all, where any that it adds count HARM times.
ABOUT_USUAL, EVIDENCE, HARM = 2.5, 7.0, 3
# Inputs that it brings back, as when a rare flag is always on, count too: this much for a deviation
# at each step, and no more than this in all.
DEVIATION, MOST_DIRECT = 0.1, 5.0
# A change lasts for SHORT steps at least. The model takes up a new level within these stretches.
SHORT, STRETCHES_TO_FOLLOW = 3, 2
MOST_TARGETS_TRIED = 3


def check_errors(model: Updatable, breakdown: Breakdown, levels: Floats) -> None:
    """`levels` are the backtest's, before its intervals followed the errors in question."""
    grid, steps = breakdown.grid, breakdown.steps
    forecasts, known = breakdown.backtest.forecasts, steps[steps["number"] >= 0]
    strict = steps = _sized(model, forecasts, levels, known)
    if forecasts.panel.outside is not None or forecasts.panel.outside_first is not None:
        # An input outside its range widens the intervals, and so would excuse its own mistake.
        inside = replace(forecasts.panel, outside=None, outside_first=None)
        strict = _sized(model, replace(forecasts, panel=inside), levels, known)
    steps = steps.assign(strict_size=strict["size"], strict_usual=strict["usual"])
    worth = min(2 * (grid.clock.seconds or DAY) / DAY, 1)
    worst = steps.groupby(["target", steps["step"] // _shortest_stretch(worth)])["size"].mean()
    for target in worst.groupby("target").max().nlargest(MOST_TARGETS_TRIED).index:
        _check_undoings(model, breakdown, steps, target, worth)
    for target in np.unique(steps["target"]):
        _check_stretches(breakdown, steps, target, worth)


def _check_stretches(breakdown: Breakdown, steps: pd.DataFrame, target: int, worth: float) -> None:
    """A model soon follows wrong rows too, so their worst half, quarter and so on count as well."""
    grid, own = breakdown.grid, steps[steps["target"] == target]
    sizes = own.groupby(["step", "series"])["size"].mean().unstack()
    widths = len(sizes) >> np.arange(len(sizes).bit_length())
    for width in widths[widths >= min(_shortest_stretch(worth), len(sizes))]:
        means = sizes.rolling(width, min_periods=(width + 1) // 2).mean()[width - 1 :]
        worst = means.quantile(0.75, axis=1, interpolation="higher").fillna(0)
        first, last = sizes.index[worst.argmax() + np.array([0, width - 1])]
        stretch = steps[steps["step"].between(first, last)]
        cause = _shift(breakdown, stretch, target) if worst.max() > RAISED else ""
        if not cause and worst.max() > FAR + CHANCE / np.sqrt(width * worth):
            cause = _other_size(breakdown, stretch[stretch["target"] == target], target)
        if cause:
            raise GatewiseError(
                f"{grid.name}: the model's error in {quoted(grid.targets[target])} is "
                f"{worst.max():.1f} times its usual one over {counted(width, 'step')} from "
                f"{breakdown.when(first)}. That is a real change, or wrong rows. Check "
                f"{cause}. {OVERRIDE}"
            )


def _check_undoings(
    model: Updatable, breakdown: Breakdown, steps: pd.DataFrame, target: int, worth: float
) -> None:
    """Forecast again without each likely mistake, and name the one that explains most."""
    forecasts, grid, columns = breakdown.backtest.forecasts, breakdown.grid, breakdown.columns
    own, width, found = steps[steps["target"] == target], _shortest_stretch(worth), []
    season = min(forecasts.layout.seasons, default=1)
    period = season * ceil(width / season)
    courses = SeriesEnds.from_arrays(model.for_updates, model.pipeline).courses
    courses = courses[columns.numbers_of(grid)].swapaxes(0, 1)
    records = dict(zip(column_names(model.pipeline), courses, strict=True))
    for since, starts in _onsets(breakdown, own).items():
        later = own.assign(stretch=(own["step"] - since) // width)[own["step"] >= since]
        if not later.groupby(["series", "stretch"])["strict_size"].mean().max() > RAISED:
            continue
        first = _first_forecasts(steps[steps["step"] >= since], forecasts.layout.horizon)
        first = first[first["step"] < since + width]
        for undoing in Suspects(grid, columns, target, starts, first, period, records):
            given = later[later["series"].isin(undoing.series)]
            if undoing.columns.keys().isdisjoint(grid.targets):
                given = given.assign(size=given["strict_size"], usual=given["strict_usual"])
            if not given.groupby("stretch")["size"].mean().max() > RAISED:
                continue
            undone = _undone(model, forecasts, undoing, given)
            if undoing.scaled and undone["size"].mean() < given["size"].mean():
                # The input's own change is part of its step, so that gives only a rough factor.
                undoing = undoing.scaled(_best_share(given, undone))
                undone = _undone(model, forecasts, undoing, given)
            evidence, before, after = _evidence(undone.assign(given=given["size"]), undoing, worth)
            # Nothing removes the usual error. Where the inputs are odd too, half the rest will do.
            floor = np.clip(undoing.nearer, 0, 1)
            left = min(floor + LEFT * (before - floor), ABOUT_USUAL)
            is_explained = evidence > EVIDENCE and after < left
            if is_explained and not _has_ended(undone, undoing.factor, width):
                found.append((evidence, since, before, after, undoing.cause))
    if found:
        _, since, before, after, cause = max(found)
        raise GatewiseError(
            f"{grid.name}: from {breakdown.when(since)}, the model's error in "
            f"{quoted(grid.targets[target])} reaches {before:.1f} times its usual one. It is "
            f"{after:.1f} times with {cause}. {OVERRIDE}"
        )


def _undone(
    model: Updatable, forecasts: Forecasts, undoing: Undoing, steps: pd.DataFrame
) -> pd.DataFrame:
    """`steps` without the mistake. Wider intervals, as for an odd input, excuse no error here."""
    grid = forecasts.panel.grid
    panel = model.pipeline.columns.panel(replace(grid, columns=grid.columns | undoing.columns))
    levels = model.pipeline.levels(panel, forecasts.origins, model.runner)
    largest = steps["usual"] / min(undoing.factor, 1)
    return _sized(model, replace(forecasts, panel=panel), levels, steps, largest)


def _best_share(given: pd.DataFrame, undone: pd.DataFrame) -> float:
    """The multiple of the change in the forecasts that would leave the least squared error."""
    moves = (undone["forecast"] - given["forecast"]) / given["usual"]
    errors = (given["actual"] - given["forecast"]) / given["usual"]
    return float((moves * errors).sum() / max((moves**2).sum(), 1e-300))


def _evidence(steps: pd.DataFrame, undoing: Undoing, worth: float) -> tuple[float, float, float]:
    """The usual errors that it saves, and the size before and after where it saves most."""
    if undoing.factor != 1:
        # The model follows a new level, so later errors are alike in either unit.
        steps = steps[steps["stretch"] < STRETCHES_TO_FOLLOW]
    if not len(steps):
        return 0.0, 0.0, 0.0
    stretches = steps.groupby("stretch")
    # Series share much of their luck.
    counts = worth * stretches.size() / np.sqrt(stretches["series"].nunique())
    before, after = stretches["given"].mean(), stretches["size"].mean()
    gains = counts * (before - after)
    direct = np.clip(DEVIATION * counts.sum() * undoing.nearer, 0, MOST_DIRECT)
    best = gains.idxmax()
    return gains.where(gains > 0, HARM * gains).sum() + direct, before[best], after[best]


def _onsets(breakdown: Breakdown, steps: pd.DataFrame) -> dict[int, Ints]:
    """Where a mistake may begin, as a step and as each series' row.

    That is with the new rows, where the errors leap, where their worst run begins, or where the
    inputs leap or change their level.
    """
    panel, rows = breakdown.backtest.forecasts.panel, steps["row"].to_numpy()
    inputs = panel.covariates[:, : breakdown.columns.numbers]
    steps = steps.assign(move=abs(inputs[rows] - inputs[rows - 1]).sum(axis=1))
    means = steps.groupby("step")[["size", "move"]].mean()
    rises = means["size"].rolling(SHORT).min().shift(1 - SHORT) - means["size"].shift()
    begins = np.maximum(breakdown.backtest.period.unseen, panel.grid.offsets[:-1])
    onsets = {means.index[0]: begins}
    excess = (means["size"] - RAISED).cumsum().shift(fill_value=0)
    run = excess.loc[: (excess - excess.cummin()).idxmax()].idxmin()
    # The leap of a noisy input is lost among its others, and a past one shows late in the errors.
    levels = pd.DataFrame(inputs[rows]).groupby(steps["step"].to_numpy()).mean()
    split = (levels - levels.mean()).cumsum().abs().max(axis=1).shift().fillna(0).idxmax()
    likely = {rises.fillna(0).idxmax(), run, means["move"].idxmax(), split}
    for since in sorted(likely - set(onsets)):
        firsts = steps[steps["step"] >= since].groupby("series")["row"].min()
        onsets[since] = begins.copy()
        onsets[since][firsts.index] = firsts
    return onsets


def _first_forecasts(steps: pd.DataFrame, horizon: int) -> pd.DataFrame:
    forecast = steps.index.to_series() // horizon
    return steps[forecast == forecast.groupby([steps["series"], steps["target"]]).transform("min")]


def _shortest_stretch(worth: float) -> int:
    return max(FEWEST_STEPS, ceil(2 / worth))


def _has_ended(undone: pd.DataFrame, factor: float, width: int) -> bool:
    """Whether the target has gone back by most of `factor`, or is just doing so."""
    means = undone[["actual", "forecast"]].abs().groupby(undone["step"]).mean()
    short, actual = means.rolling(max(SHORT, width // 4)).mean().tail(width), means["actual"]
    then = np.append(short["forecast"], actual.head(width).mean())
    now = np.append(short["actual"], actual.tail(width).mean())
    return goes_back(then, now, factor)


def _sized(
    model: Updatable,
    forecasts: Forecasts,
    levels: Floats,
    steps: pd.DataFrame,
    largest: pd.Series | float = np.inf,
) -> pd.DataFrame:
    """`steps` as `levels` forecast them, with each error's `size` in `usual` ones.

    Those are the expected ones, or more where the intervals allow for a hard day or a short
    history, up to the `largest`.
    """
    quantiles, usual = forecasts.quantiles, steps["expected_mae"].where(steps["has_history"])
    with collect(pass_on=False):
        values = model.pipeline.finish(forecasts.panel, forecasts.origins, levels).values
    values = values.reshape(-1, values.shape[-1])[steps.index]
    if len(quantiles) > 1:
        deviations = np.ptp(values[:, 1:], axis=1) / np.ptp(ndtri(quantiles))
        usual = np.fmax(steps["expected_mae"], np.sqrt(2 / np.pi) * deviations).clip(upper=largest)
    actual = forecasts.actual.ravel()[steps.index]
    errors = abs(values[:, 0] - actual)
    steps = steps.assign(actual=actual, forecast=values[:, 0], usual=usual)
    return steps.assign(size=(errors / usual).clip(upper=MOST)).dropna(subset="size")


def _other_size(breakdown: Breakdown, steps: pd.DataFrame, target: int) -> str:
    """Names the causes if a quarter of the series are several times larger or smaller than due."""
    values = breakdown.backtest.forecasts.panel.actual[steps["row"], target]
    sizes = steps[["forecast"]].assign(actual=values).abs().groupby(steps["series"]).median()
    grid, factors = breakdown.grid, (sizes["actual"] / sizes["forecast"]).to_numpy()
    is_yearly = came_last_year(grid, grid.targets[target], sizes.index.to_numpy(), factors)
    share = ((sizes.max(axis=1) > STEADY_FACTOR * sizes.min(axis=1)) & ~is_yearly).mean()
    return "their unit, and for swapped columns or a dead feed" if share >= 0.25 else ""


def _shift(breakdown: Breakdown, steps: pd.DataFrame, target: int) -> str:
    """Names a shift that explains the errors. A forecast is never set against its own past."""
    horizon, left = breakdown.backtest.forecasts.layout.horizon, {0: LEFT}
    values, ahead = breakdown.backtest.forecasts.panel.actual, steps.index % horizon
    # On a trend another level looks like a shift, so a shift must explain more than a level does.
    rest = abs(steps["bias"] - steps.groupby(["series", "target"])["bias"].transform("median"))
    for shift in range(-(horizon // 2), horizon // 2 + 1):
        rows = (steps["row"] + shift).clip(0, len(values) - 1)
        errors = abs(steps["forecast"] - values[rows, steps["target"]])
        fair = np.isfinite(errors) & (ahead + shift >= 0)
        # A wrong clock moves every target.
        helps = ((errors / steps["usual"]).clip(upper=MOST) - steps["size"])[fair].sum() < 0
        if shift and helps and (own := fair & (steps["target"] == target)).sum() >= FEWEST_PAIRS:
            left[shift] = errors[own].sum() / max(rest[own].sum(), 1e-300)
    best = min(left, key=left.__getitem__)
    side = "late" if best > 0 else "early"
    return (
        f"their times and time zone: they seem {counted(abs(best), 'step')} {side}" if best else ""
    )
