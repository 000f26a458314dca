"""The regressor."""

from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional

from gatewise.arrays import Flags
from gatewise.doctor.case import Context, Predictions
from gatewise.errors import GatewiseError
from gatewise.estimator.device import DeviceModel
from gatewise.estimator.diagnosing import ROWS, Results
from gatewise.estimator.layers import MakeStack
from gatewise.estimator.report import Report, Scorer, with_warnings
from gatewise.estimator.space import Space
from gatewise.estimator.splitting import Partition
from gatewise.estimator.supervised import Supervised
from gatewise.settings.reading import ReadSettings
from gatewise.tasks.regress.pipeline import RegressPipeline
from gatewise.tasks.regress.settings import RegressSettings
from gatewise.tasks.regress.training import life, preparing, scores
from gatewise.tasks.regress.training.device import answering
from gatewise.tasks.regress.training.examples import ValuedExamples
from gatewise.tasks.shared.sensors.arrays import is_array, shaped_like
from gatewise.tasks.shared.sensors.rates import fit_rate
from gatewise.tasks.shared.sensors.recordings import Recordings
from gatewise.tasks.shared.sensors.training import examples, plan, splitting
from gatewise.tasks.shared.sensors.training.device import sensors_on_device
from gatewise.tasks.shared.sensors.training.linear import LinearSensors
from gatewise.tasks.shared.sensors.training.network import SensorNetwork
from gatewise.tasks.shared.sensors.training.weighting import weighted
from gatewise.train import Batch

LOSSES: dict[str, Callable[..., Tensor]] = {
    "mse": functional.mse_loss,
    "mae": functional.l1_loss,
    "huber": functional.huber_loss,
}
# Small, so that learning the size of the error takes little from learning the value.
SPREAD_WEIGHT = 0.2


class RegressNetwork(SensorNetwork):
    def forward(
        self,
        x: Tensor,
        lengths: Tensor,
        events: Tensor | None = None,
        resets: Tensor | None = None,
        state: Any = None,
    ) -> tuple[Tensor, Any]:
        """The last axis holds the value, and the size of its likely error."""
        output, state = super().forward(x, lengths, events, resets, state)
        return torch.stack([output[..., 0], functional.softplus(output[..., 1] - 1)], -1), state


class Regressor(Supervised[RegressSettings, RegressPipeline]):
    """Predicts a value for each sequence or step, with an interval. It takes `train regress`'s
    settings.

    Example:
        model = Regressor(remaining_life=125, id="engine", time="cycle").fit(frame)
        model.predict(frame)  # a table: engine, time, prediction, q0.1, q0.9

        Regressor().fit(x, y).predict(x)  # x is (sequences, steps, channels); an array of values
    """

    task: ClassVar[str] = "regress"
    estimator_type: ClassVar[str] = "regressor"

    def predict(self, data: Any, **reading: Any) -> Any:
        """The result table; or just the predictions, for arrays and after `fit(x, y)`."""
        if not (self.pipeline.like_scikit_learn or is_array(data)):
            return self.predict_table(data, **reading)
        recordings = self.pipeline.read(data, **reading)
        values = self.pipeline.values(recordings, self.runner)["prediction"].to_numpy()
        return shaped_like(data, values, recordings) if self._per_step else values

    @with_warnings
    def evaluate(self, data: Any, y: Any = None, truth: Any = None, **reading: Any) -> Report:
        """RMSE, MAE, bias, R² and the interval's coverage.

        Args:
            truth: A file or an array with one true value for each sequence. Where each step has
                a prediction, the last one is scored.
        """
        recordings = self._with_truth(data, y, truth, reading)
        scored = ValuedExamples(self.pipeline, recordings, self._independent)
        score, known = self._scorer(scored, interval=True), scored.learned(self.seen)
        return self._evaluate(score, scored.recordings.name, known, scored.is_learnable)

    def score(
        self, data: Any, y: Any = None, sample_weight: Any = None, truth: Any = None, **reading: Any
    ) -> float:
        """R², as scikit-learn's regressors give. `truth` is as in `evaluate`."""
        recordings = weighted(self._with_truth(data, y, truth, reading), y, sample_weight)
        scored = ValuedExamples(self.pipeline, recordings)
        predicted, known = scored.predictions(self.runner), scored.known
        self._warn_if_flattered(scored.learned(self.seen)[1])
        return scores.r_squared(predicted[known], scored.capped[known], scored.weights[known])

    def loss(self, output: Tensor, target: Tensor) -> Tensor:
        value, spread = output.unbind(-1)
        error_size = (value.detach() - target).abs()
        main = LOSSES[self.settings.targets.loss](value, target, reduction="none")
        return main + SPREAD_WEIGHT * (spread - error_size) ** 2

    def batch(self, data: Any, rows: int = 32, y: Any = None, **reading: Any) -> Batch:
        return self._read(data, y, reading).batches(rows, self.settings.training.seed)(0)

    def build_linear_network(self) -> nn.Module:
        return LinearSensors(self.pipeline.signals, outputs=2, with_spread=True)

    def search_space(self) -> Space:
        return super().search_space() | examples.search_space(self.pipeline.signals)

    def describe(self, batch: Batch, context: Context) -> Context:
        return examples.with_input_names(context, self.pipeline.signals, batch)

    def examine(self, data: Any, y: Any = None, **reading: Any) -> tuple[Batch, Results]:
        examined = self._read(data, y, reading)
        predicted, actual = examined.predictions(self.runner), examined.capped
        pairs = pd.DataFrame({"actual": actual, "predicted": predicted}).dropna()
        batch = examined.batches(ROWS, self.settings.training.seed)(0)
        if self.pipeline.cap and y is None:
            caption = "The remaining life is counted to the end of each record, as in training."
            return batch, Results(caption, None, {"predictions": pairs})
        made = Predictions(predicted[:, None], actual[:, None])
        results = Results.of(self.evaluate(data, y, **reading), made)
        return batch, replace(results, picture={"predictions": pairs, **results.picture})

    def comparable(self, data: Any, options: dict[str, Any]) -> tuple[dict[str, Any], str | None]:
        if not self.pipeline.cap or {"truth", "y"} & options.keys():
            return options, None
        runs = self.pipeline.columns.read(data, **options)
        left = life.life_left(runs, self.pipeline.cap, None).to_numpy()
        assumption = "Each record is taken to end in failure. If not, pass --truth FILE."
        return {**options, "y": np.split(left, runs.offsets[1:-1])}, assumption

    @property
    def _per_step(self) -> bool:
        return self.pipeline.signals.framing.per_step

    def on_device(self, network: nn.Module) -> DeviceModel:
        return sensors_on_device(self.pipeline, network, answering(self.pipeline))

    def build_network(self, stack: MakeStack) -> nn.Module:
        return RegressNetwork(self.pipeline.signals, self.settings, stack, outputs=2)

    def _fit(self, data: Any, y: Any) -> None:
        asked = preparing.with_life_defaults(self.settings)
        parent = self.parent.pipeline if self.parent else None
        columns, recordings = preparing.read_training(asked, data, y, self._sample_weight, parent)
        per_step, valid = plan.has_answer_for_each_step(recordings, asked), None
        if asked.run.valid is not None:
            source, answers = asked.run.valid_data_and_y
            valid = preparing.read(asked, columns, source, answers, **asdict(asked.reading))
        split = splitting.split(recordings, valid, None, asked, self.seen, per_step)
        rate = fit_rate(recordings, parent.rate if parent else None)

        def learn(model: Regressor, parts: Partition[Recordings]) -> None:
            model.settings, fitted = preparing.fit_pipeline(
                asked, columns, parts.train, per_step, parent
            )
            model.pipeline = replace(fitted, rate=rate, like_scikit_learn=y is not None)
            model._learn(parts)

        self._learn_and_score(split, learn)

    def _learn(self, split: Partition[Recordings]) -> None:
        train, valid = split.train, split.valid
        if valid is None:
            self._warn_unscored("there is no score, and the interval will be too narrow")
        learning = ValuedExamples(self.pipeline, train)
        measured = (
            learning if valid is None else ValuedExamples(self.pipeline, valid, self._independent)
        )
        batches = self._start_learning(learning)
        self.network = self._new_network()
        training = plan.in_recurrent_steps(self.settings)
        self._sample = learning.batches(training.batch_size, training.seed)(0)
        wanted = torch.tensor(measured.standardised)
        weights = torch.tensor(measured.weights, dtype=wanted.dtype)

        def valid_loss(_: nn.Module) -> float:
            values = torch.tensor(measured.outputs(self.runner)[:, 0])
            losses = LOSSES[self.settings.targets.loss](values, wanted, reduction="none")
            return (losses * weights).nanmean().item()

        self._train(batches, valid_loss if valid else None, training)
        outputs, quantiles = measured.outputs(self.runner), self.settings.targets.quantiles
        self.pipeline = self.pipeline.calibrated(
            outputs, measured.capped, measured.weights, quantiles
        )
        if valid is not None:
            groups = measured.groups[measured.known]
            self.report = self._validate(
                lambda model: model._scorer(measured, interval=False), groups, learning.is_learnable
            )
            if self.settings.model.refit and split.everything:
                learning = ValuedExamples(self.pipeline, split.everything)
                self._refit(self._start_learning(learning), training)
        self.seen = splitting.with_signatures(self.seen, learning.recordings)

    def _start_learning(self, learning: ValuedExamples) -> Callable[[int], Batch]:
        """Record the examples as seen, fit the linear model to them, and give their batches."""
        self.baseline = learning.fit_baseline()
        self.seen = self.seen.including(splitting.fingerprints(learning.recordings))
        training = self.settings.training
        return learning.batches(training.batch_size, training.seed, self.settings.signals.noise)

    def _read(self, data: Any, y: Any, reading: dict[str, Any]) -> ValuedExamples:
        recordings = preparing.read(self.settings, self.pipeline.columns, data, y, **reading)
        return ValuedExamples(self.pipeline, recordings)

    def _with_truth(self, data: Any, y: Any, truth: Any, reading: dict[str, Any]) -> Recordings:
        """Recordings to score, whose answers are never derived from where they end."""
        if truth is None and y is None and self.pipeline.cap:
            raise GatewiseError(
                "the remaining life is unknown where a record stops before the failure. Pass "
                "--truth FILE, with the life left at each unit's last step (0 if it failed there)."
            )
        recordings = self.pipeline.read(data, y, answers=truth is None, **reading)
        if truth is not None:
            answers = np.full(len(recordings.rows), np.nan)
            answers[recordings.offsets[1:] - 1] = life.read_truth(
                truth, recordings, self.pipeline.columns, ReadSettings(**reading)
            )
            recordings = replace(recordings, answers=pd.Series(answers))
        if recordings.answers_for(per_step=True).isna().all():
            raise GatewiseError(f"{recordings.name}: there is no true value to score against.")
        return recordings

    def _scorer(self, scored: ValuedExamples, interval: bool) -> Scorer:
        """Scores any of those steps or sequences whose actual value is known.

        On the rows that set the `interval`, its coverage would say nothing.
        """
        pipeline = self.pipeline if interval else replace(self.pipeline, quantiles=(), multiples=())
        outputs = scored.outputs(self.runner)
        values, known = pd.DataFrame(pipeline.answers(outputs)), np.flatnonzero(scored.known)
        linear = None if self.baseline is None else scored.baseline_predictions(self.baseline)

        def score(title: str, chosen: Flags) -> Report:
            rows, loss = known[chosen], self.settings.targets.loss
            theirs = None if linear is None else linear[rows]
            actual, groups, weights = scored.actual[rows], scored.groups[rows], scored.weights[rows]
            return scores.score(
                title, pipeline, values.iloc[rows], theirs, actual, groups, weights, loss
            )

        return score
