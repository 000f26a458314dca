"""`gatewise.Forecaster`."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from gatewise.arrays import Floats, ranges
from gatewise.data import FilePath, Table, check_output
from gatewise.data.outputs import MODEL
from gatewise.doctor.case import Context
from gatewise.errors import GatewiseError
from gatewise.estimator.base import Estimator
from gatewise.estimator.diagnosing import ROWS, Results
from gatewise.estimator.excerpts import NARROW
from gatewise.estimator.layers import MakeStack
from gatewise.estimator.report import Report, with_warnings
from gatewise.interface.pipeline import Network, as_given, with_notes
from gatewise.notes import collect, note, warn
from gatewise.tasks.forecast.cautions import note_filled, note_short
from gatewise.tasks.forecast.extent import observed_lengths
from gatewise.tasks.forecast.pipeline import ForecastPipeline
from gatewise.tasks.forecast.settings import MEAN_LOSSES, ForecastSettings
from gatewise.tasks.forecast.training import calibration, diagnosing, learned, plan, weighting
from gatewise.tasks.forecast.training.backtest import Backtest, known_input_caveat, replay
from gatewise.tasks.forecast.training.examples import WindowExamples
from gatewise.tasks.forecast.training.leaks import suspect_columns
from gatewise.tasks.forecast.training.linear import LinearForecast
from gatewise.tasks.forecast.training.network import Stateful, Windowed, forecast_loss
from gatewise.tasks.forecast.training.preparing import (
    inherited_pipeline,
    new_pipeline,
    with_wider_ranges,
)
from gatewise.tasks.forecast.training.scores import name_unscored
from gatewise.tasks.forecast.training.skip import (
    SkipFit,
    blend,
    decoders_of,
    follow_wider_ranges,
    start_skip_path,
)
from gatewise.tasks.forecast.training.updating.ends import SeriesEnds
from gatewise.tasks.forecast.training.updating.routine import UpdatesInTurn, update_from
from gatewise.tasks.forecast.training.updating.scales import Scales
from gatewise.tasks.forecast.training.watching import expected
from gatewise.tasks.forecast.training.watching.advice import Advice
from gatewise.tasks.forecast.training.watching.watch import Watch
from gatewise.train import Batch, History
from gatewise.wording import counted

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The final fit's shares of the steps and of the learning rate.
REFIT_STEPS, REFIT_RATE = 0.35, 0.5
VALIDATIONS = 10
BEFORE_REFIT = "These scores are from before the final fit, which learns those steps too."


class Forecaster(Estimator[ForecastSettings, ForecastPipeline]):
    """Forecasts one series or many, with calibrated intervals.

    The keywords are the flags of `gatewise train forecast`.

    Example:
        >>> model = Forecaster(target="load", time="time", known="temperature", horizon=24)
        >>> model.fit("load.csv", holdout=720).evaluate("load.csv")["mae"]  # doctest: +SKIP
        >>> model.predict("load.csv", future="weather.csv")  # doctest: +SKIP
    """

    task: ClassVar[str] = "forecast"
    trivial_baselines: ClassVar[tuple[str, ...]] = ("seasonal-naive",)
    takes_weights: ClassVar[bool] = True
    # Set when training ends, for the closing diagnosis.
    _learned: WindowExamples | None = None
    update_report: Report | None = None

    def update(self, data: Any, *, output: FilePath | None = None, **options: Any) -> Self:
        """Learn from the rows that came since, in place. A failure leaves the model as it was.

        `update_report` then has the scores on those rows from before, and says what changed.

        Args:
            data: The whole file, or the new rows with a look-back before them.
            output: Where to save the updated model.
            options: `max_steps` and `accept_changes`, as in `gatewise update`, and reading options.
        """
        check_output(output, (data,), MODEL)
        with collect() as said, threadpool_limits(1, "blas"):
            outcome, report = update_from(self, data, **options)
        new = outcome.model
        if output is not None:
            new.save(output)
        self.pipeline, self.network, self._runner = new.pipeline, new.network, None
        self.seen, self.for_updates = new.seen, new.for_updates
        self.notes, self.warnings = said.others, said.warnings
        self.update_report = replace(report, warnings=[*said.warnings, *report.warnings])
        return self

    def backtest(self, data: Any, own_names: bool = False, **options: Any) -> Any:
        """The forecasts that the model would have made in the past, beside what happened.

        Args:
            own_names: Call the time and the actual values as the training data did.
            options: `last`, `stride`, `origin_at`, `refit_every`, `update_every` and
                `include_seen`, as in `gatewise backtest`, and reading options such as `encoding`.
        """
        table = with_notes(lambda: self.replay(data, **options).table())
        names = self.pipeline.own_names if own_names else {}
        return as_given(table, data, {k.replace("forecast", "actual"): v for k, v in names.items()})

    @with_warnings
    def evaluate(self, data: Any, **options: Any) -> Report:
        """Score a `backtest`, overall, by step and by series."""
        return self.replay(data, **options).report()

    def watch(self, data: Any, title: str | None = None, **options: Any) -> Watch:
        """`evaluate`, over time and by condition, with advice on whether to update or retrain."""
        with collect() as said:
            backtest = self.replay(data, **options)
            report = backtest.report()
        report = replace(report, warnings=[*said.warnings, *report.warnings])
        return Watch(report, title or type(self).__name__, Advice.of(self, backtest))

    def replay(self, data: Any, **options: Any) -> Backtest:
        """One backtest, from which both the `table()` and the `report()` can be had."""
        return self._replay(data, options)

    def _replay(self, data: Any, options: dict[str, Any], any_unit: bool = False) -> Backtest:
        loss = self.settings.model.loss
        later = UpdatesInTurn(self) if options.get("update_every") else self._retrained
        return replay(self.pipeline, self.runner, later, self.seen, loss, data, options, any_unit)

    def plot(
        self, data: Any, table: Any = None, path: FilePath | None = None, **options: Any
    ) -> "Figure":
        """The history in `data` and its forecast, or a `table` from `predict` or `backtest`."""
        if table is None:
            return super().plot(data, path=path, **options)
        if not hasattr(table, "columns"):
            raise GatewiseError("table= takes what predict or backtest gave. To save, pass path=.")
        table = table.to_pandas() if hasattr(table, "to_pandas") else table
        value = "actual" if "origin" in table else "forecast"
        own = {k.replace("forecast", value): v for k, v in self.pipeline.own_names.items()}
        table = table.rename(columns={v: k for k, v in own.items() if k not in table})
        return self.pipeline.plot(self.pipeline.source.read(data, **options), table, path)

    def loss(self, output: Tensor, target: Tensor) -> Tensor:
        return forecast_loss(output, target, self.pipeline, self.settings.model.loss)

    def batch(self, data: Any, rows: int = 32, **reading: Any) -> Batch:
        examples = self._examples(data, **reading)
        return examples.batch(examples.spread_out(rows))

    def _examples(self, data: Any, **reading: Any) -> WindowExamples:
        """With known numbers not held to their range, which would hide another unit."""
        columns = replace(self.pipeline.columns, known_ranges=None)
        pipeline, layout = replace(self.pipeline, columns=columns), self.pipeline.layout
        panel = pipeline.panel(pipeline.source.read(data, **reading))
        lengths = panel.grid.lengths - layout.reach
        # Whole windows, unless the series are too short to hold any.
        whole = np.where(lengths > layout.lookback + layout.reach, layout.lookback + layout.gap, 0)
        examples = WindowExamples(pipeline, panel, whole, lengths)
        if not len(examples):
            raise GatewiseError(f"{panel.grid.name}: too few rows to hold a window and a forecast.")
        return examples

    def build_network(self, stack: MakeStack) -> nn.Module:
        model, events = self.settings.model, len(self.pipeline.columns.events)
        stack = partial(stack, events=events)
        if not model.stateful:
            return Windowed(self.pipeline, model, stack)
        network = Stateful(self.pipeline, model, stack)
        self.pipeline.memory_size = network.state_layout.width
        return network

    def build_linear_network(self) -> nn.Module:
        return LinearForecast(self.pipeline)

    def describe(self, batch: Batch, context: Context) -> Context:
        suspects = suspect_columns(self._learned, self.runner) if self._learned else []
        return diagnosing.describe(context, self.pipeline.columns, self.settings, suspects)

    def examine(self, data: Any, **options: Any) -> tuple[Batch, Results]:
        source = self.pipeline.source
        table = source.table(data, **options)
        examples = self._examples(table)
        batch = examples.batch(examples.spread_out(ROWS))
        suspects = suspect_columns(examples, self.runner)
        with suppress(GatewiseError):
            results = diagnosing.results_of(self._replay(table, {}, any_unit=True))
            return batch, replace(results, suspects=suspects)
        # No step is new to the model. Any other refusal comes again.
        length = int(observed_lengths(source.read(table)).max())
        last = diagnosing.steps_to_replay(self.pipeline.layout.horizon, length)
        seen = {"last": last, "include_seen": True}
        results = diagnosing.results_of(self._replay(table, seen, any_unit=True))
        return batch, replace(results, report=None, suspects=suspects)

    def comparable(self, data: Any, options: dict[str, Any]) -> tuple[dict[str, Any], str | None]:
        # Rows that the model has seen flatter both networks alike.
        return {**options, "include_seen": True}, None

    def _retrained(self, table: Table, holdout: int) -> tuple[ForecastPipeline, Network]:
        fresh = type(self)(**self.settings.keywords()).fit(table, holdout=holdout)
        return fresh.pipeline, fresh.runner

    def _fit(self, data: Any, y: Any) -> None:
        if y is not None:
            raise GatewiseError("a forecaster takes its target from the data: name it in target=.")
        if self._sample_weight is None:
            self._fit_table(data)
            return
        table = weighting.with_column(data, self._sample_weight, self.settings)
        self.settings = weighting.naming(self.settings, weighting.COLUMN)
        self._fit_table(table)
        # No later data has the column.
        self.settings = weighting.naming(self.settings, None)

    def _fit_table(self, data: Any) -> None:
        plan.reach_of(self.settings)
        # NumPy's threads spin between its small products, as torch's do.
        self._until_fitted.enter_context(threadpool_limits(1, "blas"))
        if self.parent:
            parent = self.parent.pipeline
            self.pipeline, split = inherited_pipeline(parent, self.seen, data, self.settings)
        else:
            self.pipeline, split, self.settings = new_pipeline(data, self.settings)
        panel, start = self.pipeline.panel(split.grid), np.zeros_like(split.train)
        layout, offsets = self.pipeline.layout, panel.grid.offsets[:-1]
        weights = plan.row_weights(panel.grid, split, self.settings)
        note_filled(panel, ranges(offsets, split.seen), self.pipeline.columns)
        note_short(panel, np.arange(len(split.seen)), split.seen, layout)
        examples = partial(WindowExamples, self.pipeline, panel, weights=weights)
        train, valid = examples(start, split.train), examples(split.train, split.seen)
        if not len(train) or not (len(valid) or split.new_share < 1):
            raise GatewiseError(
                f"{split.grid.name}: too few values to {'validate' if len(train) else 'train'} on: "
                "no window has one both before and after its origin. Check --freq and "
                "--valid-size, or give more rows."
            )
        self.settings = self.settings.with_defaults(
            **plan.training_defaults(len(train), layout, self.settings)
        )
        note(plan.describe(split, layout, self.settings))
        self.network = self._new_network()
        if self.parent:
            follow_wider_ranges(self.network, train, parent.columns.known_ranges)
        self.seen = learned.remembering(self.seen, split.grid)
        kept = self.parent.for_updates if self.parent else {}
        ends = SeriesEnds.from_arrays(kept, self.pipeline)
        scales = Scales.from_arrays(kept, self.pipeline).including(split.grid, self.pipeline)
        before = self.parent.pipeline if self.parent else None
        self.for_updates = (
            ends.trained_on(split.grid, before, self.pipeline).arrays() | scales.arrays()
        )
        everything = examples(start, split.seen)
        if len(valid):
            everything = self._learn(train, valid, everything, split.new_share)
        else:
            warn(
                "No step is later than those that the --init-from model learned, so there is no "
                "score to report, and the intervals stay as wide as they were."
            )
            with self._keeping_interval_widths(everything):
                self._refit(everything, self.settings.training.max_steps)
        self.seen = learned.with_excerpts(self.seen, split.grid, split.seen)
        self.pipeline.young_spreads = calibration.young_spreads(everything, self.runner)
        # Its panel was made without the closures, so it keeps a pipeline without them.
        self._learned = replace(everything, pipeline=copy(self.pipeline))
        # Only now, so that no validation step vouches for its own forecast.
        inherited = len(before.columns.series) if before else 0
        self.pipeline.columns = self.pipeline.columns.with_closures(
            everything.panel, layout, inherited
        )

    def _learn(
        self,
        train: WindowExamples,
        valid: WindowExamples,
        everything: WindowExamples,
        new_share: float,
    ) -> WindowExamples:
        """Train, calibrate and score on the validation rows, and then learn from those too.

        Gives `everything` as the finished pipeline reads it.
        """
        settings, model = self.settings.training, self.settings.model
        spare = int(settings.max_steps * REFIT_STEPS) if model.refit else 0
        steps = settings.max_steps - spare
        every = settings.valid_every or max(steps // VALIDATIONS, min(steps, 10))
        first = replace(settings, max_steps=steps, valid_every=every)
        batches = train.batches(first.batch_size, first.seed, final=False)
        widths = self._interval_widths(valid) if new_share < 1 else None
        skip, pull, median = None, 0.0, model.loss not in MEAN_LOSSES
        if not self.parent and decoders_of(self.network):
            linear = SkipFit(train, median)
            skip = linear.weights(pull := linear.best_pull(valid))
            start_skip_path(self.network, skip, self.pipeline)
        error = calibration.ValidationLoss(valid, model.loss, skip)
        history = self._train(batches, error, first)
        trained = deepcopy(self.network.state_dict())
        if skip is not None:
            blend(self.network, skip, share := error.best_share(self.network))
            history.diagnostics |= {"share": share, "pull": pull}

        # A model that soon stopped improving gets fewer steps, but still one pass over the windows.
        one_pass = len(everything) // first.batch_size
        earned = max(spare * history.best_step // first.max_steps, one_pass)
        final_steps = 0 if history.interrupted else min(spare, earned)

        title = f"Validation: the last {counted((valid.stops - valid.starts).max(), 'step')}"
        title += " before the holdout" if self.settings.data.holdout else ""
        notes = name_unscored(valid.panel.grid, valid.panel.series_of(valid.rows))
        notes += known_input_caveat(self.pipeline) + ([BEFORE_REFIT] if final_steps else [])
        scores = calibration.calibrate(valid, self.runner, model.loss, pull)
        report, grid = scores.validation_report(title, notes), valid.panel.grid
        firsts = grid.offsets[:-1]
        # A lone series has no other to be a copy of, and a short stretch holds no excerpt.
        may_be_copy = len(firsts) > 1 and (valid.stops - valid.starts).max() >= NARROW
        seen = learned.with_excerpts(self.seen, grid, train.stops) if may_be_copy else self.seen
        rows = firsts + train.stops, firsts + valid.starts, firsts + valid.stops
        self.report = learned.with_any_doubt(report, seen, grid, *rows)
        series = len(self.pipeline.columns.series)
        self.for_updates[expected.STORED_AS] = expected.measured_errors(scores, series)
        if widths is not None:
            # A few new steps show few kinds of error, so the inherited widths keep their say.
            self.pipeline.stretch *= (widths / self._interval_widths(valid)) ** (1 - new_share)
        if not final_steps:
            return everything
        old_ranges = self.pipeline.columns.known_ranges
        columns = with_wider_ranges(everything, self.settings)
        is_wider = columns is not self.pipeline.columns
        # The warnings go by these ranges, and must not call what is now learned odd or a guess.
        wider = columns.including(everything.panel.grid)
        known = wider.known if is_wider else columns.known
        self.pipeline.columns = replace(columns, known=known, target_range=wider.target_range)
        if is_wider:
            panel = self.pipeline.columns.panel(everything.panel.grid)
            valid, everything = replace(valid, panel=panel), replace(everything, panel=panel)
        with self._keeping_interval_widths(valid):
            self.network.load_state_dict(trained)
            interrupted = self._refit(everything, final_steps).interrupted
            if skip is not None and share < 1:
                if not interrupted:
                    skip = SkipFit(everything, median, final=True).weights(pull)
                blend(self.network, skip, share)
            follow_wider_ranges(self.network, everything, old_ranges)
        return everything

    def _interval_widths(self, examples: WindowExamples) -> Floats:
        spread = calibration.typical_spread(examples, self.runner)
        return np.maximum(self.pipeline.stretch * spread, np.finfo(float).tiny)

    def _refit(self, everything: WindowExamples, steps: int) -> History:
        settings = self.settings.training
        final = replace(
            settings, max_steps=steps, learning_rate=settings.learning_rate * REFIT_RATE
        )
        batches = everything.batches(final.batch_size, final.seed + 1, final=True)
        return self._train(batches, None, final)

    @contextmanager
    def _keeping_interval_widths(self, examples: WindowExamples) -> Iterator[None]:
        """A network grows surer of the rows that it learns, which says nothing of the future."""
        before = calibration.typical_spread(examples, self.runner)
        yield
        after = calibration.typical_spread(examples, self.runner)
        self.pipeline.stretch = self.pipeline.stretch * before / after
