"""What the classifier and the regressor share: a place in scikit-learn, reports, the final fit."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import ClassifierTags, InputTags, RegressorTags, Tags, TargetTags, column_or_1d

from gatewise.arrays import Flags, Ints
from gatewise.errors import GatewiseError
from gatewise.estimator import doubts
from gatewise.estimator.base import Estimator
from gatewise.estimator.candidate import Candidate
from gatewise.estimator.model import P, S
from gatewise.estimator.report import OTHERS_APART, Report, Scorer
from gatewise.estimator.splitting import Part, Partition
from gatewise.notes import collect, note, warn
from gatewise.scan.random_state import seeded
from gatewise.settings import TrainSettings
from gatewise.train import Batch, ProgressBar
from gatewise.train.objective import device_of

# Fewer validation examples than this may pick an early step by luck, before the rate has settled.
FEW_EXAMPLES, SETTLING_STEPS = 400, 200
REFIT_NOTE = "These scores are from before the final fit, which adds the validation data."
Check = Callable[[], bool]


class NotTrainedError(GatewiseError, NotFittedError):  # type: ignore[misc]
    """It is an AttributeError too, so `hasattr(model, "classes_")` is false before `fit`."""


class Supervised(Estimator[S, P], BaseEstimator):  # type: ignore[misc]
    """An estimator that works in `cross_val_score`, `GridSearchCV` and a `Pipeline`."""

    estimator_type: ClassVar[str]
    takes_weights: ClassVar[bool] = True
    untrained_error: ClassVar[type[GatewiseError]] = NotTrainedError
    # A notebook then shows the scores, and not scikit-learn's diagram.
    _repr_mimebundle_ = None
    _shape: tuple[int, ...] = ()

    def fit(self, data: Any, y: Any = None, sample_weight: Any = None, **keywords: Any) -> Self:
        """As `Estimator.fit`. A single column as `y` gets scikit-learn's usual warning."""
        if getattr(y, "shape", ())[1:] == (1,):
            y = column_or_1d(y, warn=True)
        super().fit(data, y, sample_weight, **keywords)
        self._shape = getattr(data, "shape", ())
        return self

    @property
    def n_features_in_(self) -> int:
        """The width of the array or frame that `fit` was given. A later one may have another."""
        if len(self._shape) < 2:
            raise AttributeError("n_features_in_ is known only after fit on an array or a frame.")
        return self._shape[1]

    def __sklearn_tags__(self) -> Tags:
        classifies = self.estimator_type == "classifier"
        return Tags(
            estimator_type=self.estimator_type,
            target_tags=TargetTags(required=True),
            classifier_tags=ClassifierTags() if classifies else None,
            regressor_tags=None if classifies else RegressorTags(),
            input_tags=InputTags(three_d_array=True, allow_nan=True),
        )

    @staticmethod
    def _warn_if_flattered(suspects: Flags) -> None:
        """scikit-learn's `score` is that of every example given, so none can be left out."""
        if suspects.any():
            warn(
                f"{suspects.sum():,} of these {len(suspects):,} examples were learned, or may be "
                "near-copies of such, which flatters the score. `evaluate` scores the others apart."
            )

    def _learn_and_score(
        self, split: Partition[Part], learn: Callable[[Self, Partition[Part]], None]
    ) -> None:
        """Look-alikes may be honest runs, so they change the report and never the model."""
        twin = copy(self)
        learn(self, split)
        if self.report is None:
            return
        if split.apart and self._needs_second_training(self.report):
            note("Some runs look alike. A second training, for the score, keeps them together.")
            # As a further stage, it has a snapshot. No callback may take its network for the model.
            twin.history = list(self.history)
            twin._callbacks = [each for each in self._callbacks if isinstance(each, ProgressBar)]
            with (
                collect(pass_on=False),
                seeded(self.settings.training.seed, device_of(self.network)),
            ):
                learn(twin, split.apart)
            if twin.history[-1].interrupted:
                self.history = twin.history
            elif twin.report:
                self.report = doubts.on_new_kinds(twin.report, self.report)
        flattered = split.flattered or (split.apart and not self.report.own)
        if self.report.in_doubt:
            return
        if flattered or (split.few_kinds and self.report.has_skill):
            self.report = self.report.with_doubt(doubts.LOOK_ALIKES_IN_TRAINING)
        elif split.few_kinds:
            self.report.notes.insert(1, doubts.FEW_KINDS)

    def _needs_second_training(self, report: Report) -> bool:
        """Not after Ctrl-C or a callback's `stop`, nor for a model that a search will drop."""
        first = self.history[0]
        finished = first.stopped_early or first.steps >= self.settings.training.max_steps
        candidates = (each for each in self._callbacks if isinstance(each, Candidate))
        kept = all(each.may_be_kept(report, first) for each in candidates)
        return finished and kept and not self.history[-1].interrupted

    def _validate(
        self, scorer: Callable[[Self], Scorer], groups: Ints, is_learnable: Check
    ) -> Report:
        """Under `init_from`, copies give themselves away by how well the parent does on them."""
        report = self._validation_report(scorer(self), groups)
        if self.parent and not self._independent:
            inherited = scorer(self.parent)("", np.ones(len(groups), bool))
            if reason := self.parent._reason_to_doubt(
                inherited, "the --init-from model", is_learnable
            ):
                return report.with_doubt(reason)
        return report

    def _evaluate(self, score: Scorer, title: str, known: Flags, is_learnable: Check) -> Report:
        """`known` has two rows: the examples that were learned, and those that may be."""
        report = self._evaluation_report(score, title, known)
        new = report.unseen or report
        if self._independent or known[1].all():
            return report
        if reason := self._reason_to_doubt(new, "the model", is_learnable):
            doubted = int(np.count_nonzero(~known[0]))
            notes = [each.removesuffix(OTHERS_APART) for each in report.notes]
            return replace(report, notes=notes, doubted=doubted, unseen=None).with_doubt(reason)
        return report

    @property
    def _independent(self) -> bool:
        """Whether the user vouches that examples which look alike are not augmented copies."""
        return bool(self.settings.keywords().get("independent"))

    def _reason_to_doubt(self, new: Report, model: str, is_learnable: Check) -> str | None:
        validation = self.report
        if validation and self.settings.keywords().get("per_step"):
            # Steps are far easier in some stretches than in others.
            validation = replace(validation, margin=np.inf)
        return doubts.reason_to_doubt(new, validation, model, is_learnable)

    def _refit(
        self, batches: Callable[[int], Batch], training: TrainSettings, validated: int = 0
    ) -> None:
        """Go on from the best weights with all the data, for half as long as they took.

        `validated` counts the independent examples that picked those weights.
        """
        first = self.history[-1]
        if first.interrupted:
            return
        note("Fitting once more, with the validation data too.")
        settling = min(training.max_steps // 2, SETTLING_STEPS) if validated < FEW_EXAMPLES else 1
        steps = max(first.best_step // 2, settling, 1)
        rate = training.learning_rate / 2
        shorter = replace(training, max_steps=steps, learning_rate=rate, curriculum=())
        self._train(batches, None, shorter)
        if self.report:
            self.report.notes.append(REFIT_NOTE)
