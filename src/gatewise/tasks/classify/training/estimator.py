"""The classifier: labels, their loss and their scores, for sensor runs and for texts."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, cast

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from gatewise.arrays import Floats, Ints, cross_entropy, softmax
from gatewise.doctor.case import Context
from gatewise.errors import GatewiseError
from gatewise.estimator.diagnosing import ROWS, Results
from gatewise.estimator.layers import MakeStack
from gatewise.estimator.report import Report, with_warnings
from gatewise.estimator.space import Space
from gatewise.estimator.supervised import Supervised
from gatewise.notes import note, warn
from gatewise.tasks.classify.pipeline import ClassifyPipeline, SensorClassifyPipeline
from gatewise.tasks.classify.settings import ClassifySettings
from gatewise.tasks.classify.text_pipeline import TextClassifyPipeline
from gatewise.tasks.classify.training import scores, sensors, text
from gatewise.tasks.classify.training.adapter import InputAdapter
from gatewise.tasks.shared.sensors.arrays import is_array
from gatewise.tasks.shared.sensors.training.linear import LinearSensors
from gatewise.tasks.shared.sensors.training.network import SensorNetwork
from gatewise.train import Batch

# Where the commonest class outnumbers the rarest by more than this, classes are balanced.
IMBALANCE = 5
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
        """Accuracy, precision, recall, F1, AUC and the confusion matrix."""
        examples = self.pipeline.read(data, y, answers=True, **reading)
        codes = self._codes(examples)
        probabilities = softmax(self._logits(self.pipeline.encode(examples)))
        return scores.score(examples.name, self.pipeline.classes, probabilities, codes)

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
        prepared = adapter.prepare(self.settings, data, y, parent)
        asked = prepared.settings.labels
        classes = prepared.pipeline.classes.with_alarms(asked.positive)
        self.pipeline = replace(prepared.pipeline, classes=classes)
        self.settings = prepared.settings
        if max(classes.counts) > IMBALANCE * min(classes.counts):
            self.settings = self.settings.with_defaults(class_weight="balanced")
        if asked.false_alarm_rate and prepared.valid is None:
            raise GatewiseError("--false-alarm-rate needs validation data. Pass --valid FILE.")
        self._note_classes()

        self.network = self._new_network()
        given = {name: torch.as_tensor(weight) for name, weight in prepared.weights.items()}
        self.network.load_state_dict(given, strict=False)
        size, noise = prepared.training.batch_size, self.settings.signals.noise
        self._sample = self._batches(prepared.train, size, noise=0.0)(0)
        batches = self._batches(prepared.train, size, noise)
        if prepared.valid is None:
            warn("Nothing is held out for validation, so there is no score to report.")
            self._train(batches, None, prepared.training)
            return
        encoded, codes = self.pipeline.encode(prepared.valid), self._codes(prepared.valid)
        weights = self._weights(self._codes(prepared.train))
        self._train(
            batches,
            lambda _: cross_entropy(self._logits(encoded), codes, weights),
            prepared.training,
        )

        probabilities = softmax(self._logits(encoded))
        if asked.false_alarm_rate:
            threshold = scores.alarm_threshold(
                classes, probabilities, codes, asked.false_alarm_rate
            )
            self.pipeline = replace(self.pipeline, classes=replace(classes, threshold=threshold))
        self.report = scores.score("Validation", self.pipeline.classes, probabilities, codes)
        # A refit would move the scores that the threshold was set on.
        refit = self.settings.model.refit and not asked.false_alarm_rate
        if refit and prepared.everything is not None:
            self._refit(self._batches(prepared.everything, size, noise), prepared.training)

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

    def _weights(self, codes: Ints) -> Floats:
        return scores.class_weights(self.pipeline.classes, codes, self.settings.labels.class_weight)

    def _batches(self, examples: Any, size: int, noise: float) -> Callable[[int], Batch]:
        codes, seed = self._codes(examples), self.settings.training.seed
        weights = self._weights(codes)[codes]
        return self._adapter.batches(
            self.pipeline,
            examples,
            np.maximum(codes, 0),
            weights,
            size=size,
            seed=seed,
            noise=noise,
        )
