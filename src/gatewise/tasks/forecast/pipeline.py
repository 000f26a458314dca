"""The forecaster's way from raw values to forecasts, around any network."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gatewise.arrays import Flags, Floats
from gatewise.data import FilePath, Grid, read_table
from gatewise.errors import GatewiseError
from gatewise.interface.pipeline import Network, Pipeline, Schema
from gatewise.notes import note
from gatewise.settings.fields import check_keywords, split_keywords
from gatewise.settings.reading import ReadSettings
from gatewise.tasks.forecast import intervals
from gatewise.tasks.forecast.calendar import count_codes
from gatewise.tasks.forecast.carry import StatefulRunner
from gatewise.tasks.forecast.cautions import (
    have_history,
    warn_about_bad_readings,
    warn_about_windows,
)
from gatewise.tasks.forecast.closure_finder import ClosureFinder, Closures
from gatewise.tasks.forecast.columns import ForecastColumns
from gatewise.tasks.forecast.direct import count_direct_references
from gatewise.tasks.forecast.extent import Seen, observed_lengths, resized
from gatewise.tasks.forecast.forecasts import Forecasts, id_name
from gatewise.tasks.forecast.layout import WindowLayout
from gatewise.tasks.forecast.next_steps import up_to_reach
from gatewise.tasks.forecast.outside import refuse_other_units, unknown_effect
from gatewise.tasks.forecast.panel import Earlier, Origins, Panel
from gatewise.tasks.forecast.recent import RecentForecasts
from gatewise.tasks.forecast.references import count_references
from gatewise.tasks.forecast.settings import FutureSettings, PredictSettings
from gatewise.tasks.forecast.shocks import shocks
from gatewise.tasks.forecast.source import SeriesSource
from gatewise.tasks.forecast.windows import InputArrays, Scaling, Windows
from gatewise.tasks.forecast.young import YoungSeries
from gatewise.wording import counted

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from gatewise.tasks.forecast.paths.outlook import Outlook

STEPS_IN_A_CALL = 200_000
# A stream's series advance one after another.
MOST_SERIES_IN_A_STEP = 100


class Cut(NamedTuple):
    """The windows for one call of the network."""

    windows: Windows
    origins: Origins
    inputs: InputArrays
    scaling: Scaling


@dataclass
class ForecastPipeline(Pipeline):
    """Everything but the weights.

    Attributes:
        stretch: (horizon, intervals), the calibration of the network's spreads.
        doubt: How many deviations of the members' forecasts are added to each spread.
        coherence: The mean correlation of validation errors, over steps and across series.
        gives_means: Whether it was trained on squared errors, and so for the mean.
        memory_size: The width of the state that is carried, or 0 for a model trained on windows.
        young_spreads: (ages, horizon, intervals), the least spreads of `YoungSeries`.
        leans_on_smoother: Whether the intervals hold the smoother's own.
    """

    name: ClassVar[str] = "forecast"
    streamer: ClassVar[str | None] = "gatewise.tasks.forecast.stream:ForecastStreamer"
    explainer: ClassVar[str | None] = "gatewise.tasks.forecast.explaining.explanation:explain"

    source: SeriesSource
    columns: ForecastColumns
    layout: WindowLayout
    seen: Seen
    head: str
    quantiles: tuple[float, ...]
    allow_negative: bool
    stretch: NDArray[np.float64]
    memory_size: int = 0
    doubt: float = 0.0
    coherence: tuple[float, ...] = (0.0, 0.0)
    gives_means: bool = False
    young_spreads: NDArray[np.float64] | None = None
    leans_on_smoother: bool = False

    @property
    def stateful(self) -> bool:
        return self.memory_size > 0

    @property
    def window_steps(self) -> int:
        """How many steps up to the origin a forecast reads, besides any carried memory."""
        layout, columns = self.layout, self.columns
        window = max(layout.lookback + columns.preparation.difference, layout.shift_history)
        return window + columns.longest_lead

    @property
    def history_steps(self) -> int:
        """`window_steps`, and those before them that its intervals read."""
        return self.window_steps + self.layout.recent_forecasts * self.layout.horizon

    @property
    def references(self) -> int:
        """How many simple forecasts the decoder weighs."""
        layout, columns = self.layout, self.columns
        direct = count_direct_references(layout) if columns.followed_direct else 0
        others = (columns.counts, layout.analogues, layout.regression, layout.smoother)
        return count_references(layout) + direct + bool(columns.leads) + sum(map(bool, others))

    @property
    def outputs(self) -> int:
        """The network's values for each step: the forecast, and both ends of each interval."""
        return 1 + 2 * len(intervals.coverages(self.quantiles))

    @property
    def known_shape(self) -> tuple[int, tuple[int, ...]]:
        """The numbers, and the sizes of the categories, in the network's `known` input."""
        if self.head == "recursive":
            return self.columns.numbers, self.columns.category_sizes
        derived = len(self.layout.visible_seasons) + len(self.layout.smoothing)
        copies = 1 + derived if self.head == "decoder" else 1
        return copies * len(self.columns.known.numeric), self.columns.known.category_sizes

    def predict(self, data: Any, network: Network, **options: Any) -> pd.DataFrame:
        """Forecast each series from its last observed target.

        Later rows of `data`, or the table `future=`, give the known columns.
        """
        check_keywords(options, PredictSettings, ReadSettings)
        own, reading = split_keywords(PredictSettings, options)
        asked = PredictSettings(**own)
        forecasts = self.latest(data, network, asked, **reading)
        if not (asked.has_totals or asked.samples or asked.quantiles):
            return forecasts.table()
        return self.outlook(forecasts, network, asked.allow_negative).table(asked)

    def latest(
        self, data: Any, network: Network, asked: FutureSettings, **reading: Any
    ) -> Forecasts:
        """The forecasts from each series' last observed target."""
        if (steps := asked.horizon or self.layout.horizon) > self.layout.horizon:
            raise GatewiseError(
                f"This model forecasts {counted(self.layout.horizon, 'step')}, so --horizon cannot "
                f"be {steps:,}. Train another for that."
            )
        free, future = asked.allow_negative, asked.future
        forecasts, _ = self.advance(
            data, network, future=future, allow_negative=free, horizon=steps, **reading
        )
        return forecasts.first(steps)

    def outlook(self, forecasts: Forecasts, network: Network, allow_negative: bool) -> "Outlook":
        from gatewise.tasks.forecast.paths.outlook import Outlook  # SciPy is slow to load

        def forecast_at(origins: Origins) -> Forecasts:
            levels = self.levels(forecasts.panel, origins, network)
            again = self.finish(forecasts.panel, origins, levels, allow_negative)
            return again.first(forecasts.layout.horizon)

        limits = np.tile([-np.inf, np.inf], (len(forecasts.origins), 1, 1))
        self._hold_within_limits(limits, forecasts.panel, forecasts.origins, allow_negative)
        lowest = forecasts.values.min(
            axis=(1, 2), where=~forecasts.closed[..., None], initial=np.inf
        )
        limits[lowest == 0, :, 0] = 0  # paths stop where the quantiles of open steps did
        columns = self.columns
        return Outlook(
            forecasts,
            forecast_at,
            limits[:, 0],
            columns.preparation.log,
            columns.counts,
            self.gives_means and not columns.preparation.log,
            columns.static,
            self.coherence,
        )

    def predict_and_plot(
        self, data: Any, network: Network, path: FilePath | None, **options: Any
    ) -> tuple[pd.DataFrame, "Figure"]:
        grid = self.source.read_all(data, **split_keywords(ReadSettings, options)[0])
        table = self.predict(grid, network, **options)
        return table, self.plot(grid, table, path)

    def plot(self, grid: Grid, table: pd.DataFrame, path: FilePath | None) -> "Figure":
        from gatewise.tasks.forecast.plot import draw  # matplotlib is slow to load

        return draw(grid, table, self.layout.horizon, self.columns.static, path)

    def schema(self) -> Schema:
        source = self.long_form().source
        texts = tuple(source.grid_state["categorical"])
        ids = [id_name(name) for name in source.id]
        return Schema(
            id=source.id,
            time=source.time,
            numbers=tuple(name for name in (*source.targets, *source.others) if name not in texts),
            texts=texts,
            known=self.columns.given_known,
            text_outputs=(*ids, "time", "target") if len(source.targets) > 1 else (*ids, "time"),
            number_outputs=("forecast", *map(intervals.quantile_name, self.quantiles)),
        )

    @property
    def own_names(self) -> dict[str, str]:
        targets = self.source.targets
        return super().own_names | ({"forecast": targets[0]} if len(targets) == 1 else {})

    def for_export(self) -> Self:
        return replace(self, seen=replace(self.seen, endings=[]))

    def long_form(self) -> Self:
        source = self.source
        if not source.wide:
            return self
        ids = source.id or (() if source.time else ("id",))
        time = ("time",) if source.grid_state["dated"] else ()
        return replace(self, source=replace(source, wide=False, id=ids, time=time))

    def too_much_work(self, rows: pd.DataFrame, limit: int, streamed: bool) -> str | None:
        most = MOST_SERIES_IN_A_STEP
        if not streamed or len(rows) <= most:
            return None
        if len(read_table(rows, keep_totals=True).groups(self.schema().id)[1]) > most:
            return f"A step may have {most} series. Use more sequences."
        return None

    def advance(
        self,
        data: Any,
        network: Network,
        memory: Floats | None = None,
        fresh: int = 0,
        future: Any = None,
        allow_negative: bool = False,
        others_origin: str | float | None = None,
        horizon: int | None = None,
        earlier: Earlier | None = None,
        **reading: Any,
    ) -> tuple[Forecasts, Floats | None]:
        """The forecasts, and a stateful model's memory, (series * targets, memory_size).

        Given back with the same series, the memory stands for all but the last `fresh` steps,
        and `data` need hold only those and the `history_steps` before them. With `earlier`, other
        calls have had the rows before it, and its first row sums those up.
        """
        grid = data if isinstance(data, Grid) else self.source.read_all(data, **reading)
        grid = up_to_reach(
            grid, self.source, self.columns, self.layout, future, others_origin, horizon, **reading
        )
        last = grid.offsets[1:] - 1 - self.layout.reach
        panel, origins = self.columns.panel(grid, earlier), Origins.at(last, len(grid.targets))
        refuse_other_units(panel, last, self.columns, self.layout.reach, earlier is not None)
        warn_about_windows(panel, last, self.columns, self.layout)
        kept = have_history(panel, origins, self.layout)
        if not self.stateful:
            return self.forecast(panel, origins[kept], network, allow_negative), memory
        warn_about_bad_readings(panel, origins, self._shocks(panel, origins)[0])
        levels, memory = self.stateful_runner(panel).run(origins, network, memory, fresh)
        return self.finish(panel, origins[kept], levels[kept], allow_negative), memory

    def forecast(
        self, panel: Panel, origins: Origins, network: Network, allow_negative: bool = False
    ) -> Forecasts:
        """The forecasts at `origins`, with intervals that follow the recent errors."""
        _, levels = self.plain_and_adjusted(panel, origins, network)
        return self.finish(panel, origins, levels, allow_negative)

    def plain_and_adjusted(
        self, panel: Panel, origins: Origins, network: Network
    ) -> tuple[Floats, Floats]:
        """`levels`, and the same with spreads that follow recent errors and any leap of level."""
        bad, leaps = self._shocks(panel, origins)
        warn_about_bad_readings(panel, origins, bad)
        unseen = self.seen.steps_by_clock(panel.grid, panel.codes - 1) - self.seen.spared
        unseen *= panel.codes > 0
        recent = RecentForecasts.before(origins, panel, self.layout, unseen)
        levels = self.levels(panel, recent.origins, network)
        calibrated = self.stretch, self.quantiles
        closed = self.closures(panel).by_window(recent.origins)
        adjusted = recent.adjusted(levels, closed, *calibrated)
        adjusted = intervals.allowing_for_leaps(adjusted, leaps, *calibrated)
        return levels[recent.asked], adjusted

    def _shocks(self, panel: Panel, origins: Origins) -> tuple[Flags, Floats]:
        windows = self.windows(panel)
        bad, leaps = zip(*(shocks(windows, x) for x in self._in_parts(origins)), strict=True)
        return np.concatenate(bad), np.concatenate(leaps)

    def panel(self, grid: Grid) -> Panel:
        """The observed part of each series, and room for a forecast from its last step."""
        return self.columns.panel(resized(grid, observed_lengths(grid) + self.layout.reach))

    def windows(self, panel: Panel) -> Windows:
        return Windows(panel, self.layout, self.columns, self.head)

    def stateful_runner(self, panel: Panel) -> StatefulRunner:
        return StatefulRunner(self.windows(panel), self.memory_size)

    def levels(self, panel: Panel, origins: Origins, network: Network) -> Floats:
        """(origins, horizon, outputs), not yet calibrated, and before any log is undone."""
        if self.stateful:
            return self.stateful_runner(panel).run(origins, network)[0]
        return self.levels_of(self.cut_in_parts(panel, origins), network)

    def cut_in_parts(self, panel: Panel, origins: Origins) -> Iterator[Cut]:
        windows = self.windows(panel)
        return (Cut(windows, some, *windows.cut(some)) for some in self._in_parts(origins))

    def _in_parts(self, origins: Origins) -> Iterator[Origins]:
        size = max(1, STEPS_IN_A_CALL // (self.layout.lookback + 8 * self.layout.reach))
        return (origins[start : start + size] for start in range(0, len(origins), size))

    def levels_of(self, parts: Iterable[Cut], network: Network) -> Floats:
        levels = []
        for windows, origins, inputs, scaling in parts:
            members = network(inputs)
            outputs = members.mean(axis=1)
            outputs[..., 1:] += self.doubt * members[..., :1].std(axis=1)
            if self.leans_on_smoother:
                smoothed = (inputs["references"][..., -1:], inputs["deviation"])
                outputs = intervals.holding_the_smoother(outputs, *smoothed, self.quantiles)
            levels.append(windows.restore(outputs, origins, scaling))
        return np.concatenate(levels)

    def finish(
        self,
        panel: Panel,
        origins: Origins,
        levels: Floats,
        allow_negative: bool = False,
        closures: Closures | None = None,
    ) -> Forecasts:
        """Calibrated quantiles in the target's units, within its bounds, and 0 where closed."""
        columns, windows, finder = self.columns, self.windows(panel), self.closures(panel)
        closed, turning = closures or finder.at(origins)
        lower, upper = (intervals.sides(self.quantiles) == side for side in (-1, 1))
        if (least := self.young_spreads) is not None:
            young = self.young_series(panel, origins, 2 ** len(least) - 1)
            levels = young.widened(levels, least / np.maximum(self.stretch, 1e-9))
        values = intervals.with_quantiles(levels, self.stretch, self.quantiles)
        if panel.outside is not None or panel.outside_first is not None:
            parts, calibrated = list(self._in_parts(origins)), (self.stretch, self.quantiles)
            leaps = np.concatenate([unknown_effect(panel, x, self.layout, columns) for x in parts])
            wider = intervals.allowing_for_leaps(levels, leaps, *calibrated)
            ahead = self.layout.gap, self.layout.reach
            guess = np.concatenate([windows.beyond(x, *ahead) for x in parts])
            # Neither doubt nor a guessed effect is a reason to expect a first negative value.
            signed = (
                columns.has_been_negative(panel, origins) | allow_negative | self.allow_negative
            )
            floor = (values - guess[..., None].clip(max=0)).clip(max=0)
            floor = np.where(signed[:, None, None], -np.inf, floor)
            # But a use of gas may look just like a temperature, so the interval holds the guess.
            lowest = np.where(lower, values, np.inf)
            wider[..., 0] = wider[..., 0].clip(floor[..., 0])
            values = intervals.with_quantiles(wider, *calibrated).clip(floor, lowest)
        values = windows.in_units(values)
        turns = np.zeros_like(closed) if turning is None else np.isfinite(turning[..., 0]) & ~closed
        if turning is not None:
            values[turns] = turning[turns]
        if columns.smallest_count is not None:
            unit = columns.smallest_count[origins.targets, None, None]
            values = np.where(lower & (values < unit), 0.0, values)
        if (lately := finder.just_opened(origins)) is not None:
            # A one-off or new hours: the forecast may wait, but the interval must hold both.
            seen = lately[..., None]
            values = np.where(upper & (seen > 0), np.maximum(values, seen), values)
        if (level := finder.if_not_switched_off(origins, closed)) is not None:
            level = level[..., None]
            values = np.where(upper, np.fmax(values, level), values)
            values = np.where(lower & np.isfinite(level), values.clip(max=0), values)
        self._hold_within_limits(values, panel, origins, allow_negative)
        values[closed] = 0.0
        raised = (levels[..., 0] < 0) & (values[..., 0] == 0) & ~closed & ~turns
        if (raised := raised & ~columns.has_been_negative(panel, origins)[:, None]).any():
            note(
                f"Raised {counted(raised.sum(), 'forecast')} to 0, as the series was never "
                "negative. --allow-negative switches that off."
            )
        return Forecasts(panel, origins, self.layout, self.quantiles, values, closed, turns)

    def closures(self, panel: Panel) -> ClosureFinder:
        asked = self.layout, self.columns, self.quantiles, self.window_steps
        return ClosureFinder(panel, *asked, self._in_parts)

    def young_series(self, panel: Panel, origins: Origins, limit: int) -> YoungSeries:
        log = self.columns.preparation.log
        return YoungSeries.among(origins, panel, limit, self.layout, log)

    def _hold_within_limits(
        self, values: Floats, panel: Panel, origins: Origins, allow_negative: bool
    ) -> None:
        floored = not (allow_negative or self.allow_negative)
        if self.columns.bounds:
            self.columns.bounds.apply(values, panel, origins, self.layout.lookback, low=floored)
        values[(values < 0) & floored & self._stops_at_zero(panel, origins)[:, None, None]] = 0.0

    def _stops_at_zero(self, panel: Panel, origins: Origins) -> Flags:
        never_negative = ~self.columns.has_been_negative(panel, origins)
        if self.columns.bounds is None or self.columns.preparation.log:
            return never_negative
        resting = (panel.look_back(panel.actual, origins, 2) == 0).all(axis=1)
        return never_negative & (self.columns.bounds.amounts[origins.targets] | resting)

    def probe(self, batch: int, steps: int) -> InputArrays:
        """`steps` counts segments of history, the only length that may vary."""
        columns, layout, rng = self.columns, self.layout, np.random.default_rng(0)
        behind, ahead = (batch, steps), (batch, layout.reach)

        def channels(shape: tuple[int, ...], numbers: int, sizes: tuple[int, ...] = ()) -> Floats:
            codes = rng.integers(0, np.array(sizes, np.int64), (*shape, len(sizes)))
            return np.concatenate([rng.normal(size=(*shape, numbers)), codes], -1, dtype=np.float32)

        history = channels((*behind, layout.segment), 2 + columns.numbers, columns.category_sizes)
        inputs: InputArrays = {"history": history}
        if self.head == "decoder":
            inputs["references"] = channels(ahead, self.references)
        if layout.smoother:
            inputs["deviation"] = abs(channels(ahead, 1)) + np.float32(0.1)
        if columns.attributes:
            inputs["static"] = channels((batch,), *columns.static_shape)
        if any(self.known_shape):
            inputs["known"] = channels(ahead, *self.known_shape)
        if fields := len(columns.calendar):
            for name, shape in (("calendar", behind), ("calendar_ahead", ahead)):
                inputs[name] = rng.integers(
                    count_codes(columns.calendar) + 1, size=(*shape, fields)
                )
        if columns.events:
            inputs["events"] = abs(channels(behind, len(columns.events)))
            if self.head in ("decoder", "recursive"):
                inputs["events_ahead"] = abs(channels(ahead, len(columns.events)))
        if columns.identities:
            inputs["series"] = rng.integers(columns.identities + 1, size=batch)
        if len(columns.targets) > 1:
            inputs["target"] = rng.integers(len(columns.targets), size=batch)
        if self.stateful or columns.preparation.downtime:
            inputs["resets"] = rng.random(behind) < 0.1
        if self.stateful:
            inputs["lengths"] = np.maximum(1, steps - np.arange(batch) % 3)
            inputs["memory"] = abs(channels((batch,), self.memory_size)) / 2
        return inputs
