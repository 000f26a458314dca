"""How good forecasts are, beside the last value and the seasonal naive forecast."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from gatewise.arrays import Floats, Ints, ranges
from gatewise.estimator.report import Report
from gatewise.tasks.forecast.calendar import DAY, local_times
from gatewise.tasks.forecast.forecasts import Forecasts, id_columns

# Skill is claimed only for a gain this large, and this many standard errors clear of chance.
LEAST_GAIN, LEAST_CERTAINTY = 0.02, 2.5
# A day's peak is scored when the forecasts cover this much of it.
MOST_OF_A_DAY = 0.75


@dataclass(frozen=True)
class Scores:
    """Scores `forecasts` on the steps that were observed.

    `starts` holds each series' first scored row. MASE is scaled by the steps before it.
    """

    forecasts: Forecasts
    starts: Ints

    def report(self, title: str, notes: list[str], tables: bool = True) -> Report:
        forecasts = self.forecasts
        metrics = self._summary(self._terms(forecasts.values[..., 0], self._interval_terms()))
        baselines = {name: self._summary(self._terms(x, {})) for name, x in self.baselines.items()}
        notes = [self.verdict(), *notes]
        return Report(title, metrics, baselines, self._tables() if tables else {}, notes)

    @cached_property
    def baselines(self) -> dict[str, Floats]:
        """Of several seasons, the one that does best here makes the seasonal naive forecast."""
        panel, origins = self.forecasts.panel, self.forecasts.origins
        latest = panel.latest_observed[origins.rows, origins.targets]
        last = np.where(latest >= self._offsets, panel.actual[latest, origins.targets], np.nan)
        last = np.broadcast_to(last[:, None], self.forecasts.rows.shape)
        seasonal = [self._seasonal_naive(season, last) for season in self.forecasts.layout.seasons]
        if not seasonal:
            return {"last value": last}
        return {"last value": last, "seasonal naive": min(seasonal, key=self._mae)}

    def verdict(self) -> str:
        """One line on whether the model beats the better baseline by more than chance would."""
        forecasts = self.forecasts
        name, baseline = min(self.baselines.items(), key=lambda item: self._mae(item[1]))
        ours, theirs = (abs(x - forecasts.actual) for x in (forecasts.values[..., 0], baseline))
        if not self._mae(baseline) > 1e-9 * _mean(abs(forecasts.actual)):
            return f'No skill to show: "{name}" makes no error here.'
        gain = 1 - _mean(ours) / _mean(theirs)
        # Overlapping windows share their errors, so each stretch of the horizon counts once.
        blocks = (forecasts.origins.rows - self._offsets) // forecasts.layout.reach
        gains = pd.DataFrame((theirs - ours) / self._naive_error).mean(axis=1)
        gains = gains.groupby([forecasts.series, blocks]).mean().dropna()
        compared = f'the error is {abs(gain):.0%} {"below" if gain > 0 else "above"} "{name}"'
        if gain < LEAST_GAIN:
            return f"No skill: {compared}."
        if len(gains) < 3 or not gains.mean() > LEAST_CERTAINTY * gains.std() / len(gains) ** 0.5:
            return f"No clear skill: {compared}, which could be chance on so few steps."
        return f"The model has skill: {compared}."

    @cached_property
    def _offsets(self) -> Ints:
        return self.forecasts.panel.grid.offsets[self.forecasts.series]

    def _mae(self, values: Floats) -> float:
        return _mean(abs(values - self.forecasts.actual))

    def _seasonal_naive(self, season: int, last: Floats) -> Floats:
        """The latest repeat at or before the origin; over a gap, the one before, then `last`."""
        forecasts, result = self.forecasts, last
        origins = forecasts.origins
        latest = origins.rows[:, None] - (origins.rows[:, None] - forecasts.rows) % season
        for rows in (latest - season, latest):
            values = forecasts.panel.actual[rows.clip(0), origins.targets[:, None]]
            result = np.where((rows >= self._offsets[:, None]) & ~np.isnan(values), values, result)
        return result

    @cached_property
    def _naive_error(self) -> Floats:
        """(origins, 1): the mean change over the shortest season, before the scored steps."""
        panel, lag = self.forecasts.panel, min(self.forecasts.layout.seasons, default=1)
        first = panel.grid.offsets[:-1] + lag
        rows = ranges(first, np.minimum(self.starts, panel.grid.offsets[1:]) - first)
        changes = pd.DataFrame(abs(panel.actual[rows] - panel.actual[rows - lag]))
        means = changes.groupby(panel.series_of(rows)).mean().reindex(range(panel.grid.n_series))
        errors = means.to_numpy(np.float64)[self.forecasts.series, self.forecasts.origins.targets]
        return np.where(errors > 0, errors, np.nan)[:, None]

    def _terms(self, values: Floats, more: dict[str, Floats]) -> pd.DataFrame:
        """What each metric averages, a row for each step. MAPE leaves out actual zeros."""
        actual = self.forecasts.actual
        error = values - actual
        terms = {
            "mae": abs(error),
            "rmse": error**2,
            "mape": 100 * abs(error / np.where(actual == 0, np.nan, actual)),
            "mase": abs(error) / self._naive_error,
            "bias": error,
            **more,
        }
        frame = pd.DataFrame({name: term.ravel() for name, term in terms.items()})
        if (peaks := self._peak_errors(values)) is not None:
            frame["peak_mae"] = peaks
        return frame

    def _interval_terms(self) -> dict[str, Floats]:
        quantiles, bounds = np.array(self.forecasts.quantiles), self.forecasts.values[..., 1:]
        actual, terms = self.forecasts.actual, {}
        if len(quantiles) > 1:
            inside = (bounds[..., 0] <= actual) & (actual <= bounds[..., -1])
            terms["coverage"] = np.where(np.isnan(actual), np.nan, inside)
        if len(quantiles):
            under = actual[..., None] - bounds
            terms["pinball"] = np.maximum(quantiles * under, (quantiles - 1) * under).mean(axis=-1)
        return terms

    def _peak_errors(self, values: Floats) -> pd.Series | None:
        """The error in each local day's highest value, at that day's first row."""
        forecasts, clock = self.forecasts, self.forecasts.panel.grid.clock
        if clock.seconds is None or clock.seconds >= DAY:
            return None
        actual = forecasts.actual.ravel()
        frame = pd.DataFrame({"actual": actual, "forecast": values.ravel()})
        frame["row"] = frame.index
        days = frame[~np.isnan(actual)].groupby(self._days[~np.isnan(actual)])
        peaks = days.max()[days.size() >= MOST_OF_A_DAY * DAY / clock.seconds]
        errors = abs(peaks["forecast"] - peaks["actual"]).set_axis(peaks["row"])
        return errors if len(errors) else None

    @cached_property
    def _days(self) -> Ints:
        """A number for each day of each series and target, and of each window if they overlap."""
        forecasts, origins = self.forecasts, self.forecasts.origins
        where, rows = pd.factorize(forecasts.rows.ravel())
        local = local_times(forecasts.panel.grid.clock, forecasts.panel.steps_of(rows))
        days = pd.factorize(local.normalize())[0][where].reshape(forecasts.rows.shape)
        targets = forecasts.panel.actual.shape[1]
        overlap = len(rows) < len(np.unique(origins.rows)) * forecasts.layout.horizon
        owner = np.arange(len(origins)) if overlap else forecasts.series * targets + origins.targets
        return (owner[:, None] * (days.max() + 1) + days).ravel()

    def _summary(self, terms: pd.DataFrame) -> dict[str, float]:
        means = {name: float(terms[name].mean()) for name in terms.columns}
        return means | {"rmse": means["rmse"] ** 0.5}

    def _tables(self) -> dict[str, pd.DataFrame]:
        forecasts, layout = self.forecasts, self.forecasts.layout
        grid = forecasts.panel.grid
        terms = self._terms(forecasts.values[..., 0], self._interval_terms())
        steps = np.tile(np.arange(layout.gap + 1, layout.reach + 1), len(forecasts.origins))
        by_step = _means(terms.drop(columns="peak_mae", errors="ignore"), steps)
        tables = {"by_step": by_step.reset_index(names="step")}
        if len(grid.ids.columns):
            means = _means(terms, np.repeat(forecasts.series, layout.horizon))
            ids = id_columns(grid, means.index.to_numpy(), taken=means.columns)
            tables["by_series"] = ids.join(means.reset_index(drop=True))
        if len(grid.targets) > 1:
            names = np.repeat(np.array(grid.targets)[forecasts.origins.targets], layout.horizon)
            tables["by_target"] = _means(terms, names).reset_index(names="target")
        return tables


def _means(terms: pd.DataFrame, groups: Ints) -> pd.DataFrame:
    means = terms.groupby(groups, sort=False).mean()
    return means.assign(rmse=means["rmse"] ** 0.5)


def _mean(values: Floats) -> float:
    return float(pd.Series(values.ravel()).mean())
