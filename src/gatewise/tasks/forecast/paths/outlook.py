"""What else may happen than the forecast: at other quantiles, along paths, and in total."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from gatewise.arrays import Floats, Ints
from gatewise.errors import GatewiseError
from gatewise.notes import note, warn
from gatewise.tasks.forecast import intervals
from gatewise.tasks.forecast.forecasts import Forecasts, value_columns
from gatewise.tasks.forecast.panel import Origins
from gatewise.tasks.forecast.paths.bias import WithoutBias
from gatewise.tasks.forecast.paths.past import FEWEST_EACH, FORECASTS_REPLAYED, PastErrors, Replayer
from gatewise.tasks.forecast.paths.spread import AroundQuantiles, Spread
from gatewise.tasks.forecast.paths.together import Together, measure_coherence
from gatewise.tasks.forecast.paths.totals import TotalForecasts, Totals, when_made
from gatewise.tasks.forecast.settings import PredictSettings
from gatewise.wording import counted

PATHS_FOR_A_TOTAL = 1000
VALUES_AT_ONCE = 2_000_000
MOST_STEPS, MOST_VALUES_SAMPLED = 2_000_000, 20_000_000
# Errors that span fewer horizons than this, over all series, say little of how they move.
FEWEST_HORIZONS = 3


@dataclass(frozen=True)
class Outlook:
    """Some forecasts, and what is needed to say more of them.

    Attributes:
        forecast_at: Makes others with the same model.
        limits: (origins, 2) the lowest and the highest value that each may have.
        log, counts, means: Whether the model forecasts logs, sparse counts, and any other means.
        static: The attributes that series can be added up by, beside their ids.
        coherence: How much errors moved together in validation, over steps and across series.
    """

    forecasts: Forecasts
    forecast_at: Callable[[Origins], Forecasts]
    limits: Floats
    log: bool
    counts: bool
    means: bool
    static: tuple[str, ...]
    coherence: tuple[float, ...]

    def table(self, asked: PredictSettings) -> pd.DataFrame:
        if not (asked.samples or asked.has_totals):
            return self.with_quantiles(asked.quantiles).table()
        totals = Totals.of(self.forecasts, asked, self.static, replayed=False)
        if asked.samples:
            table = self.samples(asked.samples, totals)
        else:
            quantiles = asked.quantiles or self.forecasts.quantiles
            values = value_columns(self.forecasts_of(totals, quantiles).values, quantiles)
            table = pd.DataFrame(totals.keys() | values)
        table.attrs |= {"sum_over": asked.sum_over or 1, "samples": asked.samples}
        return table

    def with_quantiles(self, quantiles: tuple[float, ...]) -> Forecasts:
        """Those that the model was trained for keep their values, and none cross."""
        forecasts, every = self.forecasts, np.arange(len(self.forecasts.origins))
        own = dict(zip(forecasts.quantiles, range(1, forecasts.values.shape[2]), strict=True))
        # A count's mean is often far above its median.
        own = own if self.counts else own | {0.5: 0}
        values = np.empty((*forecasts.values.shape[:2], 1 + len(quantiles)))
        values[..., 0], spread = forecasts.values[..., 0], None
        for place, quantile in enumerate(quantiles, 1):
            if quantile in own:
                values[..., place] = forecasts.values[..., own[quantile]]
                continue
            if spread is None:
                some = every[:: 1 + len(every) * FEWEST_EACH // FORECASTS_REPLAYED]
                spread = self._spread(every, self._replayer.before(forecasts[some]))
            scores = np.full((1, *values.shape[:2]), ndtri(quantile))
            lower = forecasts.values[..., [own[q] for q in own if q < quantile]]
            higher = forecasts.values[..., [own[q] for q in own if q > quantile]]
            values[..., place] = spread.at(scores, every)[0].clip(
                lower.max(axis=-1, initial=-np.inf), higher.min(axis=-1, initial=np.inf)
            )
        return replace(forecasts, quantiles=quantiles, values=values)

    def samples(self, count: int, totals: Totals) -> pd.DataFrame:
        """`count` paths of each total, which may be of one step of one series."""
        if count * len(totals) > MOST_VALUES_SAMPLED:
            raise GatewiseError(
                f"--samples {count} would give {count * len(totals):,} rows, and the limit is "
                f"{MOST_VALUES_SAMPLED:,}. Ask for fewer, or for totals."
            )
        values = self._sums(totals, count, lambda x: x, without_bias=False)
        keys, ids = pd.DataFrame(totals.keys()), len(totals.groups.columns)
        families = totals.families[totals.first_steps // self.forecasts.layout.horizon]
        rows, samples = np.divmod(np.arange(values.size), count)
        order = np.lexsort((rows, samples, families[rows]))
        table = keys.iloc[rows[order]].reset_index(drop=True)
        table = table.rename(columns={"sample": "sample_id"})
        table.insert(ids, "sample", samples[order] + 1)
        return table.assign(forecast=values.ravel()[order])

    def forecasts_of(self, totals: Totals, quantiles: tuple[float, ...]) -> TotalForecasts:
        """The sum of the forecasts, and the quantiles of summed paths, less any clear bias."""
        forecast, levels = totals.add(self.forecasts.values[..., 0])[:, None], np.array(quantiles)
        if not quantiles or not intervals.coverages((*quantiles, *self.forecasts.quantiles)):
            return TotalForecasts(totals, forecast.repeat(1 + len(quantiles), axis=1))
        ends = self._sums(
            totals, PATHS_FOR_A_TOTAL, lambda x: np.quantile(x, levels, axis=1).T, without_bias=True
        )
        if not self.counts and levels[0] < 0.5 < levels[-1]:
            _note_if_outside(forecast[:, 0], ends[:, 0], ends[:, -1])
        return TotalForecasts(totals, np.hstack([forecast, ends]))

    def measured_coherence(self) -> tuple[float, ...]:
        """That of these forecasts' own errors."""
        if not intervals.coverages(self.forecasts.quantiles):
            return self.coherence
        errors = PastErrors.of(self.forecasts, self.log)
        scores = self._spread(np.arange(1), errors).scores_of(errors)
        return measure_coherence(scores[0], when_made(self.forecasts))

    def _sums(
        self, totals: Totals, count: int, summary: Callable[[Floats], Floats], without_bias: bool
    ) -> Floats:
        """The `summary` of (totals, paths), which is taken a few totals at a time."""
        horizon = self.forecasts.layout.horizon
        if totals.parts.shape[1] > MOST_STEPS:
            raise GatewiseError(
                f"Paths and totals take at most {MOST_STEPS:,} forecast steps, not "
                f"{totals.parts.shape[1]:,}. Give fewer series, or backtest with a larger --stride."
            )
        sums: dict[int, Any] = {}
        size, fewest = max(1, VALUES_AT_ONCE // (count * horizon)), np.inf
        for members in _split_by(totals.occasions):
            past = self._replayer.before(self.forecasts[members])
            times = np.isfinite(past.actual).any(axis=2).sum(axis=0)
            fewest = min(fewest, past.independent(times).sum())
            spread, coherence = self._spread(members, past), self.coherence
            at, scores = spread.at, spread.scores_of(past)
            if without_bias:
                moved = WithoutBias(spread, past, scores)
                at, scores, coherence = moved.at, moved.scores, moved.remaining(coherence)
            together = Together(scores, past, coherence, count)
            for batch in _batches(totals.families[members], size):
                unfinished: dict[int, Any] = defaultdict(float)
                for some in np.array_split(batch, -(-len(batch) // size)):
                    paths = at(drawn := together.draw(some), some)
                    if (turning := self.forecasts.turning[members[some]]).any():
                        # Whether it opens or closes is one doubt, of which past errors say nothing.
                        first = drawn[:, np.arange(len(some)), turning.argmax(axis=1), None]
                        as_one = spread.at(np.broadcast_to(first, drawn.shape), some)
                        paths = np.where(turning, as_one, paths)
                    for total, part in zip(*totals.add_some(members[some], paths), strict=True):
                        unfinished[total] += part
                if unfinished:
                    summaries = summary(np.array([*unfinished.values()]))
                    sums.update(zip(unfinished, summaries, strict=True))
        if fewest < FEWEST_HORIZONS:
            warn(
                "The history is too short to show how errors move together, so that is mostly "
                "assumed. Give more of it."
            )
        return np.array([sums[total] for total in range(len(totals))])

    def _spread(self, which: Ints, past: PastErrors) -> Spread:
        forecasts = self.forecasts[which]
        if self.counts:
            # scipy.stats is slow to load.
            from gatewise.tasks.forecast.paths.counts import sparse_spread

            return sparse_spread(forecasts, past)
        if not intervals.coverages(forecasts.quantiles):
            raise GatewiseError(
                "This model gives no interval, so it cannot say what else may happen. Train it "
                "with --quantiles 0.1,0.9."
            )
        return AroundQuantiles(forecasts, past, self.log, self.limits[which], self.means)

    @cached_property
    def _replayer(self) -> Replayer:
        return Replayer(self.forecast_at, self.log)


def _note_if_outside(forecast: Floats, low: Floats, high: Floats) -> None:
    if count := np.count_nonzero(~np.isclose(forecast, forecast.clip(low, high))):
        note(
            f"For {counted(count, 'total')}, the sum of the forecasts lies outside the interval, "
            "as the errors are skewed. The quantile 0.5 is the typical total."
        )


def _split_by(codes: Ints) -> list[Ints]:
    return list(pd.Series(codes).groupby(codes).indices.values())


def _batches(families: Ints, size: int) -> list[Ints]:
    """Positions in `families`, about `size` at a time, with no family divided."""
    _, numbers, counts = np.unique(families, return_inverse=True, return_counts=True)
    return _split_by(((counts.cumsum() - 1) // size)[numbers])
