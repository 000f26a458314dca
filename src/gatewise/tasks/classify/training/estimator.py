"""The classifier: labels, their loss and their scores, for sensor runs and for texts."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from gatewise.arrays import Flags, Floats, cross_entropy, softmax
from gatewise.doctor.case import Context
from gatewise.errors import GatewiseError
from gatewise.estimator.device import DeviceModel
from gatewise.estimator.diagnosing import ROWS, Results
from gatewise.estimator.layers import MakeStack
from gatewise.estimator.report import Report, Scorer, with_warnings
from gatewise.estimator.runner import TorchRunner
from gatewise.estimator.space import Space
from gatewise.estimator.splitting import Partition
from gatewise.estimator.supervised import Supervised
from gatewise.notes import note
from gatewise.settings import TrainSettings
from gatewise.tasks.classify.classes import Classes
from gatewise.tasks.classify.pipeline import ClassifyPipeline
from gatewise.tasks.classify.settings import ClassifySettings
from gatewise.tasks.classify.text_pipeline import TextClassifyPipeline
from gatewise.tasks.classify.training import calibration, scores, sensors, text
from gatewise.tasks.classify.training.adapter import InputAdapter, Prepared
from gatewise.tasks.classify.training.examples import Batches, LabelledExamples
from gatewise.tasks.shared.sensors.arrays import is_array
from gatewise.train import Batch

# The batches on which a final fit's gain in confidence is measured.
BATCHES_COMPARED = 10
MOST_CLASSES_DRAWN = 24
Labelled = LabelledExamples[Any]


class Classifier(Supervised[ClassifySettings, ClassifyPipeline]):
    """Gives a label to each text, sequence or step. It takes `train classify`'s settings.

    Example:
        model = Classifier(label="state", id="run", time="second").fit(frame)
        model.predict(frame)  # a table: run, prediction, then p_<class> for each class

        Classifier().fit(x, y).predict(x)  # x is (sequences, steps, channels); an array of labels

        Classifier(label="label", text="review").fit("reviews.csv")
        Classifier().fit(["so good", "so bad"], [1, 0])
    """

    task: ClassVar[str] = "classify"
    estimator_type: ClassVar[str] = "classifier"
    # Accuracy alone would take a detector of rare faults for no better than silence.
    judged_by: ClassVar[str | None] = "balanced_accuracy"

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels, in the order of `predict_proba`'s columns."""
        return self.pipeline.classes.labels

    def predict(self, data: Any, **reading: Any) -> Any:
        """The result table; or just the labels, for arrays and after `fit(x, y)`."""
        if self.pipeline.like_scikit_learn or is_array(data):
            return self.pipeline.predict_array(data, self.runner, proba=False, **reading)
        return self.predict_table(data, **reading)

    def predict_proba(self, data: Any, **reading: Any) -> Any:
        """Each class's probability, on the last axis."""
        return self.pipeline.predict_array(data, self.runner, proba=True, **reading)

    @with_warnings
    def evaluate(self, data: Any, y: Any = None, **reading: Any) -> Report:
        """Accuracy, precision, recall, F1, AUC, calibration and the confusion matrix."""
        examples = self._examples(self.pipeline.read(data, y, answers=True, **reading))
        score, known = self._scorer(examples), examples.learned(self.seen)
        return self._evaluate(score, examples.read.name, known, examples.is_learnable)

    def score(self, data: Any, y: Any = None, sample_weight: Any = None, **reading: Any) -> float:
        """The accuracy."""
        read = self.pipeline.read(data, y, answers=True, **reading)
        examples = self._examples(self._adapter.weighted(read, y, sample_weight))
        self._warn_if_flattered(examples.learned(self.seen)[1])
        classes = self.pipeline.classes
        predicted = classes.decide(classes.probabilities(examples.logits(self.runner)))
        return float(np.average(predicted == examples.codes, weights=examples.weights))

    def loss(self, output: Tensor, target: Tensor) -> Tensor:
        smoothing = self.settings.labels.label_smoothing
        losses = nn.functional.cross_entropy(
            output.flatten(0, -2), target.flatten(), reduction="none", label_smoothing=smoothing
        )
        return losses.view_as(target)

    def batch(self, data: Any, rows: int = 32, y: Any = None, **reading: Any) -> Batch:
        examples = self._examples(self.pipeline.read(data, y, answers=True, **reading))
        return self._batches(examples, rows, noise=0.0)(0)

    def on_device(self, network: nn.Module) -> DeviceModel:
        return self._adapter.on_device(self.pipeline, network) or super().on_device(network)

    def build_network(self, stack: MakeStack) -> nn.Module:
        return self._adapter.build_network(self.pipeline, self.settings, stack)

    @property
    def trained_part(self) -> nn.Module:
        return self._adapter.trained_part(self.network)

    def build_linear_network(self) -> nn.Module:
        if (network := self._adapter.build_linear_network(self.pipeline)) is not None:
            return network
        # The mean is the only pooling that is linear.
        self.settings = self.settings.with_defaults(pool="mean")
        return super().build_linear_network()

    def search_space(self) -> Space:
        return super().search_space() | self._adapter.search_space(self.pipeline)

    def describe(self, batch: Batch, context: Context) -> Context:
        return self._adapter.with_input_names(context, self.pipeline, batch)

    def examine(self, data: Any, **options: Any) -> tuple[Batch, Results]:
        batch, report = self.batch(data, ROWS, **options), self.evaluate(data, **options)
        if (table := report.tables.get("confusion_matrix")) is None:
            return batch, Results.of(report)
        counts = table.iloc[:, 1:].to_numpy()
        shown = np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[:MOST_CLASSES_DRAWN])
        names = table.columns[1:][shown]
        if len(shown) < len(counts):
            report.notes.append(f"The matrix has the {len(shown)} commonest classes.")
        confusion = pd.DataFrame(counts[np.ix_(shown, shown)], names, names)
        return batch, Results.of(report, confusion=confusion)

    @property
    def _adapter(self) -> InputAdapter:
        return text if isinstance(self.pipeline, TextClassifyPipeline) else sensors

    def _fit(self, data: Any, y: Any) -> None:
        parent = self.parent.pipeline if self.parent else None
        adapter: InputAdapter = text if text.applies(self.settings, data) else sensors
        adapter = self.parent._adapter if self.parent else adapter
        prepared = adapter.prepare(self.settings, data, y, self._sample_weight, parent, self.seen)
        self.settings, self.pipeline = prepared.settings, prepared.pipeline
        if self.settings.labels.false_alarm_rate and prepared.split.valid is None:
            raise GatewiseError(
                "--false-alarm-rate needs unlearned examples to validate on. Pass --valid FILE."
            )
        self._prepare_classes(prepared.split)
        self._learn_and_score(
            prepared.split, lambda model, split: model._learn(replace(prepared, split=split))
        )

    def _learn(self, prepared: Prepared) -> None:
        self.network = self._new_network()
        given = {name: torch.as_tensor(weight) for name, weight in prepared.weights.items()}
        self.network.load_state_dict(given, strict=False)
        train, training = self._examples(prepared.split.train), prepared.training
        self._sample = self._batches(train, training.batch_size, noise=0.0)(0)
        batches = self._start_learning(train, training.batch_size)
        by_heart = self._fit_filters(train)
        if prepared.split.valid is None:
            self._train_unvalidated(batches, train, training, by_heart)
            learned = train
        else:
            valid = self._examples(prepared.split.valid)
            weights = self._class_weights[valid.codes] * valid.weights
            self._train(
                batches,
                lambda _: cross_entropy(
                    valid.logits(TorchRunner(self.trained_part)), valid.codes, weights
                ),
                training,
            )
            learned = self._finish(prepared, train, valid)
        self.seen = learned.with_signatures(self.seen)

    def _train_unvalidated(
        self, batches: Batches, train: Labelled, training: TrainSettings, by_heart: Floats | float
    ) -> None:
        self._warn_unscored("there is no score, and the probabilities may be too sure")
        self._train(batches, None, training)
        blending = self._adapter.blending(self.network, self.settings)
        share = blending.usual_share if blending else 0.0
        self._blend_in(share)
        classes = self.pipeline.classes
        logits = train.logits_as_if_new(self.runner, share * by_heart)
        self._set_classes(calibration.keeping_shares(classes, logits, train.codes, train.weights))

    def _prepare_classes(self, split: Partition[Any]) -> None:
        """The shares follow any sample weights. Under `init_from`, they are the new data's."""
        classes = self.pipeline.classes.with_alarms(self.settings.labels.positive)
        if self.parent or self._sample_weight is not None:
            examples = self._examples(split.everything or split.train)
            counts = np.bincount(examples.codes, examples.weights, len(classes))
            classes = replace(classes, counts=tuple(counts.tolist()))
        weights = scores.class_weights(classes, self.settings.labels.class_weight)
        self._set_classes(calibration.uncalibrated(classes, weights))
        shown = [
            f'"{name}" {count:,.0f}'
            for name, count in zip(classes.names, classes.counts, strict=True)
        ]
        more = f" and {len(shown) - 20:,} more" if len(shown) > 20 else ""
        by = "" if self._sample_weight is None else ", by weight"
        note(f"Classes{by}: {', '.join(shown[:20])}{more}.")

    def _start_learning(self, examples: Labelled, size: int) -> Batches:
        """Record the examples as seen, fit the linear model to them, and give their batches."""
        self.seen = self.seen.including(examples.fingerprints())
        self.baseline = examples.fit_baseline(self.parent.baseline if self.parent else None)
        self._blend_in(0.0)
        return self._batches(examples, size, self.settings.signals.noise)

    def _fit_filters(self, examples: Labelled) -> Floats | float:
        """Gives what each example adds to its own logits through them."""
        parent = self.parent.network if self.parent else None
        return self._adapter.fit_filters(
            self.network, examples, parent, self.settings.training.seed
        )

    def _finish(self, prepared: Prepared, train: Labelled, valid: Labelled) -> Labelled:
        """Calibrate and score on the validation data, learn from that too, and give all learned."""
        assert self.baseline is not None
        rate, linear = self.settings.labels.false_alarm_rate, valid.baseline_logits(self.baseline)
        unweighted = replace(self.pipeline.classes, weights=())
        for_baseline = calibration.calibrated(unweighted, linear, valid.codes, valid.weights)
        share = self._choose_blend(valid, linear)
        self._calibrate(valid, rate)
        self.baseline = calibration.folded_into(self.baseline, for_baseline)
        self.report = self._validate(lambda m: m._scorer(valid), valid.groups, train.is_learnable)
        fitted = "The calibration and the threshold were" if rate else "The calibration was"
        self.report.notes.append(f"{fitted} set on these examples.")

        # A refit would move the scores that the threshold was set on.
        refit = self.settings.model.refit and not rate and not self.history[-1].interrupted
        if not refit or prepared.split.everything is None:
            return train
        size = prepared.training.batch_size
        compared = list(map(self._batches(train, size, noise=0.0), range(BATCHES_COMPARED)))
        before = self._logits_of(compared)
        everything = self._examples(prepared.split.everything)
        batches = self._start_learning(everything, size)
        validated = len(np.unique(valid.groups))
        self._refit(batches, prepared.training, validated)
        if not self.history[-1].interrupted:
            self._fit_filters(everything)
        self._blend_in(share)
        self.baseline = calibration.folded_into(self.baseline, for_baseline)
        classes, after = self.pipeline.classes, self._logits_of(compared)
        self._set_classes(calibration.following(classes, before, after, len(valid.codes)))
        return everything

    def _choose_blend(self, valid: Labelled, baseline_logits: Floats) -> float:
        if (blending := self._adapter.blending(self.network, self.settings)) is None:
            return 0.0
        own = valid.logits(TorchRunner(self.trained_part))
        if blending.alone:
            linear = valid.logits(blending.alone)
        else:
            linear = baseline_logits + np.log(self._class_weights)
        share = calibration.share_in_blend(
            self.pipeline.classes, own, linear, valid.codes, valid.weights, blending
        )
        note(f"A linear model on {blending.features} is blended in, with a share of {share:.0%}.")
        self._blend_in(share)
        return share

    def _calibrate(self, valid: Labelled, false_alarm_rate: float | None) -> None:
        logits = valid.logits(self.runner)
        classes = calibration.calibrated(self.pipeline.classes, logits, valid.codes, valid.weights)
        if false_alarm_rate:
            probabilities = classes.probabilities(logits)
            threshold = scores.alarm_threshold(
                classes, probabilities, valid.codes, valid.weights, false_alarm_rate
            )
            classes = replace(classes, threshold=threshold)
        self._set_classes(classes)

    def _blend_in(self, share: float) -> None:
        assert self.baseline is not None
        self._adapter.blend_in(self.network, share, self.baseline, np.log(self._class_weights))

    def _set_classes(self, classes: Classes) -> None:
        self.pipeline = replace(self.pipeline, classes=classes)

    def _scorer(self, examples: Labelled) -> Scorer:
        classes, codes, groups = self.pipeline.classes, examples.codes, examples.groups
        ours = classes.probabilities(examples.logits(self.runner))
        linear = None if self.baseline is None else softmax(examples.baseline_logits(self.baseline))

        def score(title: str, rows: Flags) -> Report:
            theirs = None if linear is None else linear[rows]
            weights = examples.weights[rows]
            return scores.score(
                title, classes, ours[rows], theirs, codes[rows], groups[rows], weights
            )

        return score

    def _logits_of(self, batches: list[Batch]) -> Floats:
        outputs = (self.runner(each.inputs)[np.asarray(each.weight) > 0] for each in batches)
        return np.concatenate(list(outputs))

    def _examples(self, read: Any) -> Labelled:
        return self._adapter.labelled(self.pipeline, read, self._independent)

    @property
    def _class_weights(self) -> Floats:
        return scores.class_weights(self.pipeline.classes, self.settings.labels.class_weight)

    def _batches(self, examples: Labelled, size: int, noise: float) -> Batches:
        return examples.batches(self._class_weights, size, self.settings.training.seed, noise)
