"""The classifier: labels, their loss and their scores, for sensor runs and for texts."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, cast

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from gatewise.arrays import Flags, Floats, Ints, cross_entropy, softmax
from gatewise.doctor.case import Context
from gatewise.errors import GatewiseError
from gatewise.estimator.diagnosing import ROWS, Results
from gatewise.estimator.layers import MakeStack
from gatewise.estimator.report import (
    Report,
    Scorer,
    evaluation_report,
    validation_report,
    with_warnings,
)
from gatewise.estimator.space import Space
from gatewise.estimator.supervised import Supervised
from gatewise.notes import note
from gatewise.tasks.classify.classes import Classes
from gatewise.tasks.classify.pipeline import ClassifyPipeline, SensorClassifyPipeline
from gatewise.tasks.classify.settings import ClassifySettings
from gatewise.tasks.classify.text_pipeline import TextClassifyPipeline
from gatewise.tasks.classify.training import calibration, scores, sensors, text
from gatewise.tasks.classify.training.adapter import InputAdapter, Prepared
from gatewise.tasks.classify.training.bag_of_words import Blend
from gatewise.tasks.shared.sensors.arrays import is_array
from gatewise.tasks.shared.sensors.training.linear import LinearSensors
from gatewise.tasks.shared.sensors.training.network import SensorNetwork
from gatewise.train import Batch

# The batches on which a final fit's gain in confidence is measured.
BATCHES_COMPARED = 10
MOST_CLASSES_DRAWN = 24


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
        examples = self.pipeline.read(data, y, answers=True, **reading)
        learned = self._adapter.learned(self.pipeline, examples, self.seen)
        learned = learned[self._codes(examples) >= 0]
        return evaluation_report(self._scorer(examples), examples.name, learned, self.seen.complete)

    def score(self, data: Any, y: Any = None) -> float:
        """The accuracy."""
        return self.evaluate(data, y)["accuracy"]

    def loss(self, output: Tensor, target: Tensor) -> Tensor:
        smoothing = self.settings.labels.label_smoothing
        losses = nn.functional.cross_entropy(
            output.flatten(0, -2), target.flatten(), reduction="none", label_smoothing=smoothing
        )
        return losses.view_as(target)

    def batch(self, data: Any, rows: int = 32, y: Any = None, **reading: Any) -> Batch:
        examples = self.pipeline.read(data, y, answers=True, **reading)
        return self._batches(examples, rows, noise=0.0)(0)

    def build_network(self, stack: MakeStack) -> nn.Module:
        pipeline = self.pipeline
        if isinstance(pipeline, SensorClassifyPipeline):
            return SensorNetwork(pipeline.signals, self.settings, stack, len(pipeline.classes))
        return text.TextNetwork(cast(TextClassifyPipeline, pipeline), self.settings, stack)

    def build_linear_network(self) -> nn.Module:
        if isinstance(pipeline := self.pipeline, SensorClassifyPipeline):
            return LinearSensors(pipeline.signals, len(pipeline.classes), with_spread=False)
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
        prepared = adapter.prepare(self.settings, data, y, parent, self.seen)
        self.settings, self.pipeline, valid = prepared.settings, prepared.pipeline, prepared.valid
        asked = self.settings.labels
        if asked.false_alarm_rate and valid is None:
            raise GatewiseError(
                "--false-alarm-rate needs unlearned examples to validate on. Pass --valid FILE."
            )
        self._prepare_classes(prepared)
        self.network = self._new_network()
        given = {name: torch.as_tensor(weight) for name, weight in prepared.weights.items()}
        self.network.load_state_dict(given, strict=False)
        size, noise = prepared.training.batch_size, self.settings.signals.noise
        self._sample = self._batches(prepared.train, size, noise=0.0)(0)
        batches = self._batches(prepared.train, size, noise)

        self._learn_baseline(prepared.train)
        self._blend_in(0.0)
        if valid is None:
            self._warn_unscored("there is no score, and the probabilities are not calibrated")
            self._train(batches, None, prepared.training)
            self._blend_in(0.5)
            return
        encoded, codes, weights = self.pipeline.encode(valid), self._codes(valid), self._weights
        self._train(
            batches,
            lambda _: cross_entropy(self._logits(encoded), codes, weights),
            prepared.training,
        )
        share, baseline_classes = self._calibrate(encoded, codes)
        self.baseline = self._calibrated_baseline(baseline_classes)
        groups = self._adapter.evidence_groups(self.pipeline, valid)[codes >= 0]
        self.report = self._with_caveat(validation_report(self._scorer(valid), groups))
        set_here = (
            "The calibration and the threshold were"
            if asked.false_alarm_rate
            else "The calibration was"
        )
        self.report.notes.append(f"{set_here} set on these examples.")

        # A refit would move the scores that the threshold was set on.
        refit = self.settings.model.refit and not asked.false_alarm_rate
        if refit and prepared.everything is not None and not self.history[-1].interrupted:
            self._learn_everything(prepared, share, validated=np.count_nonzero(codes >= 0))
            self.baseline = self._calibrated_baseline(baseline_classes)

    def _prepare_classes(self, prepared: Prepared) -> None:
        """Under `init_from`, the shares and the calibration are those of the new data."""
        asked, classes = self.settings.labels, self.pipeline.classes
        classes = classes.with_alarms(asked.positive)
        if self.parent:
            codes = self._codes(prepared.everything or prepared.train)
            counts = np.bincount(codes[codes >= 0], minlength=len(classes))
            classes = replace(classes, counts=tuple(counts.tolist()))
        weights = scores.class_weights(classes, asked.class_weight)
        self._set_classes(calibration.uncalibrated(classes, weights))
        self._note_classes()

    def _calibrate(self, encoded: Any, codes: Ints) -> tuple[float, Classes]:
        """Set the blend, the calibration and any threshold on validation data.

        Gives the linear model's share of the blend, and the classes as calibrated for it alone.
        """
        classes, linear, share = self.pipeline.classes, self._baseline_logits(encoded), 0.0
        assert linear is not None
        if self._blend is not None and self.settings.texts.blend:
            both = [self._logits(encoded), linear + np.log(self._weights[:-1])]
            own, theirs, _ = calibration.factors(classes, both, codes)
            share = theirs / (own + theirs)
            self._blend_in(share)
            note(
                f"Blending the network with a linear model on word counts, which gets {share:.0%}."
            )
        logits = self._logits(encoded)
        classes = calibration.calibrated(classes, logits, codes)
        if rate := self.settings.labels.false_alarm_rate:
            threshold = scores.alarm_threshold(classes, classes.probabilities(logits), codes, rate)
            classes = replace(classes, threshold=threshold)
        self._set_classes(classes)
        return share, calibration.calibrated(replace(classes, weights=()), linear, codes)

    def _learn_everything(self, prepared: Prepared, share: float, validated: int) -> None:
        """The final fit, which adds the validation data."""
        size, noise = prepared.training.batch_size, self.settings.signals.noise
        compared = list(map(self._batches(prepared.train, size, 0.0), range(BATCHES_COMPARED)))

        def logits() -> Floats:
            return np.concatenate(
                [self.runner(each.inputs)[np.asarray(each.weight) > 0] for each in compared]
            )

        before = logits()
        self._learn_baseline(prepared.everything)
        self._blend_in(0.0)
        self._refit(self._batches(prepared.everything, size, noise), prepared.training)
        self._blend_in(share)
        self._set_classes(calibration.following(self.pipeline.classes, before, logits(), validated))

    def _learn_baseline(self, examples: Any) -> None:
        """Fit the linear model to what the network is about to learn, and record that as seen."""
        adapter, start = self._adapter, self.parent.baseline if self.parent else None
        encoded, codes = self.pipeline.encode(examples), self._codes(examples)
        self.baseline = adapter.fit_baseline(self.pipeline, encoded, codes, start)
        self.seen = self.seen.including(adapter.fingerprints(examples))

    def _calibrated_baseline(self, classes: Classes) -> Floats:
        assert self.baseline is not None
        weights = classes.scale * self.baseline
        weights[0] += classes.offsets
        return weights.astype(np.float32)

    def _baseline_logits(self, encoded: Any) -> Floats | None:
        if self.baseline is None:
            return None
        return self._adapter.baseline_logits(self.pipeline, encoded, self.baseline)

    @property
    def _blend(self) -> Blend | None:
        return self.network.blend if isinstance(self.network, text.TextNetwork) else None

    def _blend_in(self, share: float) -> None:
        """Give the linear model this share of a text network's output. It has none in training."""
        if self._blend is not None and self.baseline is not None:
            share = share if self.settings.texts.blend else 0.0
            self._blend.set(share, self.baseline, np.log(self._weights[:-1]))

    def _set_classes(self, classes: Classes) -> None:
        self.pipeline = replace(self.pipeline, classes=classes)

    def _scorer(self, examples: Any) -> Scorer:
        """Scores any of those examples that have a label."""
        classes, codes = self.pipeline.classes, self._codes(examples)
        encoded, labelled = self.pipeline.encode(examples), np.flatnonzero(codes >= 0)
        probabilities, linear = (
            classes.probabilities(self._logits(encoded)),
            self._baseline_logits(encoded),
        )
        groups = self._adapter.evidence_groups(self.pipeline, examples)

        def score(title: str, chosen: Flags) -> Report:
            rows = labelled[chosen]
            theirs = None if linear is None else softmax(linear[rows])
            return scores.score(
                title, classes, probabilities[rows], theirs, codes[rows], groups[rows]
            )

        return score

    def _note_classes(self) -> None:
        classes = self.pipeline.classes
        shown = [
            f'"{name}" {count:,}' for name, count in zip(classes.names, classes.counts, strict=True)
        ]
        more = f" and {len(shown) - 20:,} more" if len(shown) > 20 else ""
        more += "; weighted to balance" if self.settings.labels.class_weight == "balanced" else ""
        note(f"Classes: {', '.join(shown[:20])}{more}.")

    def _logits(self, encoded: Any) -> Floats:
        return self.pipeline.logits(encoded, self.runner)

    def _codes(self, examples: Any) -> Ints:
        codes = self.pipeline.classes.codes(self.pipeline.labels_of(examples), examples.name)
        if (codes < 0).all():
            raise GatewiseError(f"{examples.name}: the rows to use have no labels.")
        return codes

    @property
    def _weights(self) -> Floats:
        """A weight for each class, and a last one of 0 for the code -1."""
        asked = self.settings.labels.class_weight
        return np.append(scores.class_weights(self.pipeline.classes, asked), 0.0)

    def _batches(self, examples: Any, size: int, noise: float) -> Callable[[int], Batch]:
        codes, seed = self._codes(examples), self.settings.training.seed
        weights = self._weights[codes]
        return self._adapter.batches(
            self.pipeline,
            examples,
            np.maximum(codes, 0),
            weights,
            size=size,
            seed=seed,
            noise=noise,
        )
