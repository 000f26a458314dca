"""How good forecasts are, beside their baselines."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from gatewise.arrays import Flags, Floats, Ints
from gatewise.data import Grid
from gatewise.errors import GatewiseError
from gatewise.estimator.report import KNOWN_COLUMNS, Report
from gatewise.estimator.verdict import is_clearly_positive, verdict
from gatewise.notes import warn
from gatewise.tasks.forecast.calendar import DAY, local_times
from gatewise.tasks.forecast.forecasts import Forecasts, id_name
from gatewise.tasks.forecast.paths.totals import TotalForecasts
from gatewise.tasks.forecast.settings import MEAN_LOSSES
from gatewise.tasks.forecast.source import series_names
from gatewise.tasks.forecast.training.baselines import Baselines
from gatewise.wording import counted

# A warning comes when the forecasts' total is off by more than this share, and not by chance.
LARGEST_BIAS, MOST_ON_ONE_SIDE = 0.1, 0.6
# A day's peak is scored when the forecasts cover this much of it.
MOST_OF_A_DAY = 0.75
# Blocks of one horizon still overlap their neighbours, so from this many on they are doubled.
HORIZONS_TO_DOUBLE = 40


@dataclass(frozen=True)
class Scores:
    """Scores `forecasts` on the steps that were observed.

    Attributes:
        starts: Each series' first scored row. MASE is scaled by the steps before it.
        known: Which of the panel's covariates are known ahead.
        loss: What the model minimises, which picks the headline metric.
    """

    forecasts: Forecasts
    starts: Ints
    known: Flags
    loss: str

    def report(self, title: str, notes: list[str], tables: bool = True) -> Report:
        metrics = self._summary(self._model_terms)
        baselines = {name: self._summary(self._terms(x, {})) for name, x in self.baselines.items()}
        bias = self._bias_in_total()
        forecast, actual = self.forecasts.values[..., 0], self.forecasts.actual
        line = self._verdict(forecast, self.baselines, actual, self._blocks, self._units)
        notes = [line, *bias, *notes]
        return Report(
            title, metrics, baselines, self._tables() if tables else {}, notes, warnings=bias
        )

    def report_of_totals(self, totals: TotalForecasts, title: str, notes: list[str]) -> Report:
        """Each baseline is added up in the same way."""
        add, forecast = totals.of.add, totals.values[:, 0]
        actual, first = add(self.forecasts.actual), totals.of.first_steps
        if np.isnan(actual).all():
            raise GatewiseError(
                f"{self.forecasts.panel.grid.name}: every total lacks the value of some step, so "
                "none can be scored. If a step with no row is 0, train with --absent zero."
            )
        baselines = {name: add(values) for name, values in self.baselines.items()}
        terms = _error_terms(forecast, actual)
        was_open = add(self.forecasts.was_open) > 0
        terms |= _interval_terms(totals.values, actual, was_open, self.forecasts.quantiles)
        line = self._verdict(forecast, baselines, actual, self._blocks[first], add(self._units))
        return Report(
            title,
            self._summary(pd.DataFrame(terms)),
            {n: self._summary(pd.DataFrame(_error_terms(x, actual))) for n, x in baselines.items()},
            notes=[line, *notes],
        )

    def validation_report(self, title: str, notes: list[str]) -> Report:
        """The intervals were set on these steps, so their coverage here would say nothing."""
        forecasts, report = self.forecasts, self.report(title, notes, tables=False)
        report.metrics.pop("coverage", None)
        places = (forecasts.rows - self.starts[forecasts.series, None]).ravel()
        scored = np.isfinite(forecasts.actual).ravel()
        late = places > np.median(places[scored])
        if (late & scored).any():
            report.halves.extend(self._summary(self._model_terms[half]) for half in (~late, late))
        return report

    @cached_property
    def baselines(self) -> dict[str, Floats]:
        return Baselines(self.forecasts, self.starts, self.known, self._squared).all()

    @property
    def _squared(self) -> bool:
        return self.loss in MEAN_LOSSES

    @cached_property
    def _model_terms(self) -> pd.DataFrame:
        forecasts = self.forecasts
        intervals = _interval_terms(
            forecasts.values, forecasts.actual, forecasts.was_open, forecasts.quantiles
        )
        return self._terms(forecasts.values[..., 0], intervals)

    @cached_property
    def _blocks(self) -> Ints:
        """A number for each step. Windows that overlap share their errors, and so a number."""
        forecasts, layout = self.forecasts, self.forecasts.layout
        offsets = forecasts.panel.grid.offsets[forecasts.series]
        rows = forecasts.origins.rows
        span = layout.reach * (2 if len(rows) >= HORIZONS_TO_DOUBLE * layout.reach else 1)
        firsts = rows - (rows - offsets) % span
        return np.repeat(firsts, layout.horizon)

    @property
    def _units(self) -> Floats:
        return np.repeat(self._naive_error, self.forecasts.layout.horizon)

    def _verdict(
        self,
        forecast: Floats,
        baselines: dict[str, Floats],
        actual: Floats,
        blocks: Ints,
        units: Floats,
    ) -> str:
        power = 2 if self._squared else 1

        def losses(values: Floats) -> Floats:
            return abs(values - actual).ravel() ** power

        return verdict(
            "RMSE" if self._squared else "MAE",
            losses(forecast),
            {name: losses(values) for name, values in baselines.items()},
            blocks,
            KNOWN_COLUMNS,
            squared=self._squared,
            units=units**power,
            alike="The errors of a series over one horizon",
        )

    def _bias_in_total(self) -> list[str]:
        """Only amounts that are never negative have a total to be a share of."""
        forecasts, lines = self.forecasts, []
        steps = pd.DataFrame({"actual": forecasts.actual.ravel(), "block": self._blocks})
        steps["bias"] = self._model_terms["bias"]
        targets = np.repeat(forecasts.origins.targets, forecasts.layout.horizon)
        for target, name in enumerate(forecasts.panel.grid.targets):
            own = steps[targets == target].dropna()
            errors, total = own.groupby("block")["bias"].sum(), own["actual"].sum()
            if (own["actual"] < 0).any() or not total:
                continue
            certain = is_clearly_positive(errors * np.sign(errors.sum()))
            if certain and abs(errors.sum()) > LARGEST_BIAS * total:
                # Skew moves the total of medians, but leaves them high as often as low.
                skewed = (own["bias"] * errors.sum() > 0).mean() <= MOST_ON_ONE_SIDE
                cure = " They are medians; for totals, train with --loss mse."
                lines.append(
                    f'Biased: the forecasts of "{name}" add up to {1 + errors.sum() / total:.0%} '
                    f"of the actual total.{cure if skewed and self.loss == 'mae' else ''}"
                )
        return lines

    @cached_property
    def _naive_error(self) -> Floats:
        """(origins, 1): the mean change over the shortest season, before the scored steps."""
        panel, lag = self.forecasts.panel, min(self.forecasts.layout.seasons, default=1)
        lengths = np.minimum(self.starts, panel.grid.offsets[1:]) - panel.grid.offsets[:-1]
        means = panel.mean_change(panel.actual, lag, lengths)
        errors = means[self.forecasts.series, self.forecasts.origins.targets]
        return np.where(errors > 0, errors, np.nan)[:, None]

    def _terms(self, values: Floats, more: dict[str, Floats]) -> pd.DataFrame:
        """What each metric averages, a row for each step."""
        terms = _error_terms(values, self.forecasts.actual)
        terms |= {"mase": terms["mae"] / self._naive_error, "bias": terms.pop("bias"), **more}
        frame = pd.DataFrame({name: term.ravel() for name, term in terms.items()})
        if (peaks := self._peak_errors(values)) is not None:
            frame["peak_mae"] = peaks
        return frame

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
        root = {"rmse": means["rmse"] ** 0.5}
        return (root if self._squared else {}) | means | root

    def _tables(self) -> dict[str, pd.DataFrame]:
        forecasts, layout = self.forecasts, self.forecasts.layout
        grid = forecasts.panel.grid
        terms = self._model_terms
        steps = np.tile(np.arange(layout.gap + 1, layout.reach + 1), len(forecasts.origins))
        by_step = _means(terms.drop(columns="peak_mae", errors="ignore"), steps)
        tables = {"by_step": by_step.reset_index(names="step")}
        if len(grid.ids.columns):
            means = _means(terms, np.repeat(forecasts.series, layout.horizon))
            ids = grid.ids.iloc[means.index].reset_index(drop=True)
            ids = ids.rename(columns=lambda name: id_name(name, taken=means.columns))
            tables["by_series"] = ids.join(means.reset_index(drop=True))
        if len(grid.targets) > 1:
            names = np.repeat(np.array(grid.targets)[forecasts.origins.targets], layout.horizon)
            tables["by_target"] = _means(terms, names).reset_index(names="target")
        return tables


def _error_terms(values: Floats, actual: Floats) -> dict[str, Floats]:
    """MAPE leaves out actual zeros."""
    error = values - actual
    mape = 100 * abs(error / np.where(actual == 0, np.nan, actual))
    return {"mae": abs(error), "rmse": error**2, "mape": mape, "bias": error}


def _interval_terms(
    values: Floats, actual: Floats, was_open: Flags, levels: tuple[float, ...]
) -> dict[str, Floats]:
    quantiles, bounds, terms = np.array(levels), values[..., 1:], {}
    if len(quantiles) > 1:
        inside = (bounds[..., 0] <= actual) & (actual <= bounds[..., -1])
        terms["coverage"] = np.where(was_open & ~np.isnan(actual), inside, np.nan)
    if len(quantiles):
        under = actual[..., None] - bounds
        terms["pinball"] = np.maximum(quantiles * under, (quantiles - 1) * under).mean(axis=-1)
    return terms


def _means(terms: pd.DataFrame, groups: Ints) -> pd.DataFrame:
    means = terms.groupby(groups, sort=False).mean()
    return means.assign(rmse=means["rmse"] ** 0.5)


def name_unscored(grid: Grid, scored: Ints) -> list[str]:
    """A warning, and a note for the report, that names the series which are not among `scored`."""
    missing = np.setdiff1d(np.arange(grid.n_series), scored)
    if not len(missing):
        return []
    cutoff = " One cutoff date serves all series." if grid.clock.dated else ""
    line = (
        f"Scored {grid.n_series - len(missing):,} of {counted(grid.n_series, 'series')}. These "
        f"have nothing to forecast in the scored period: {series_names(grid, missing)}.{cutoff}"
    )
    warn(line)
    return [line]
