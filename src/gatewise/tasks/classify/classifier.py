"""The classifier: labels, their loss and their scores, over either input side."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from gatewise.arrays import Floats, Ints
from gatewise.errors import GatewiseError
from gatewise.pipelines.classes import ClassifyPipeline, softmax
from gatewise.pipelines.sensors.arrays import is_array
from gatewise.pipelines.text.classify import TextClassifyPipeline
from gatewise.settings.classify import ClassifySettings
from gatewise.tasks.classify import scores, sensors, text
from gatewise.tasks.classify.side import Side
from gatewise.tasks.report import Report
from gatewise.tasks.supervised import Supervised
from gatewise.train import Batch

# Where the commonest class outnumbers the rarest by more than this, classes are balanced.
IMBALANCE = 5

log = logging.getLogger("gatewise")


class Classifier(Supervised[ClassifySettings, ClassifyPipeline]):
    """Gives a label to each text, sequence or step. It takes `train classify`'s settings.

    Example:
        model = Classifier(label="state", id="run", time="second").fit(frame)
        model.predict(frame)  # a table: prediction, then p_<class> for each class

        Classifier().fit(x, y).predict(x)  # x is (sequences, steps, channels); an array of labels

        Classifier(label="label", text="review").fit("reviews.csv")
        Classifier().fit(["so good", "so bad"], [1, 0])
    """

    task: ClassVar[str] = "classify"
    estimator_type: ClassVar[str] = "classifier"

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

    def evaluate(self, data: Any, y: Any = None, **reading: Any) -> Report:
        """Accuracy, precision, recall, F1, AUC and the confusion matrix."""
        examples = self.pipeline.read(data, y, labels=True, **reading)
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
        examples = self.pipeline.read(data, y, labels=True, **reading)
        return self._batches(examples, rows, noise=0.0)(0)

    def tokens(self, batch: Batch) -> list[list[str]] | None:
        """The token at each step of each row of a batch, if the model reads texts."""
        if isinstance(self.pipeline, TextClassifyPipeline):
            return self.pipeline.lexicon.shown(batch.inputs)
        return None

    @property
    def _side(self) -> Side:
        return text if isinstance(self.pipeline, TextClassifyPipeline) else sensors

    def _build(self) -> nn.Module:
        return self._side.build(self.settings, self.pipeline, self._stack)

    def _fit(self, data: Any, y: Any) -> None:
        parent = self.parent.pipeline if self.parent else None
        side: Side = text if text.applies(self.settings, data) else sensors
        side = self.parent._side if self.parent else side
        prepared = side.prepare(self.settings, data, y, parent)
        asked = prepared.settings.labels
        classes = prepared.pipeline.classes.with_alarms(asked.positive)
        self.pipeline = replace(prepared.pipeline, classes=classes)
        self.settings = prepared.settings
        if max(classes.counts) > IMBALANCE * min(classes.counts):
            self.settings = self.settings.with_defaults(class_weight="balanced")
        if asked.false_alarm_rate and prepared.valid is None:
            raise GatewiseError("--false-alarm-rate needs validation data. Pass --valid FILE.")
        self._describe()

        self.network = self._new_network()
        given = {name: torch.as_tensor(weight) for name, weight in prepared.weights.items()}
        self.network.load_state_dict(given, strict=False)
        size, noise = prepared.training.batch_size, self.settings.signals.noise
        self._sample = self._batches(prepared.train, size, noise=0.0)(0)
        batches = self._batches(prepared.train, size, noise)
        if prepared.valid is None:
            log.warning("Nothing is held out for validation, so there is no score to report.")
            self._train(batches, None, prepared.training)
            return
        encoded, codes = self.pipeline.encode(prepared.valid), self._codes(prepared.valid)
        weights = self._weights(self._codes(prepared.train))
        self._train(
            batches,
            lambda _: scores.cross_entropy(self._logits(encoded), codes, weights),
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

    def _describe(self) -> None:
        classes = self.pipeline.classes
        shown = [
            f'"{name}" {count:,}' for name, count in zip(classes.names, classes.counts, strict=True)
        ]
        more = f" and {len(shown) - 20:,} more" if len(shown) > 20 else ""
        balanced = self.settings.labels.class_weight == "balanced"
        log.info(f"Classes: {', '.join(shown[:20])}{more}{'; weighted to balance' * balanced}.")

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
        return self._side.batches(
            self.pipeline,
            examples,
            np.maximum(codes, 0),
            weights,
            size=size,
            seed=seed,
            noise=noise,
        )
