"""What the classifier and the regressor share: a place in scikit-learn, and the final fit."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import ClassifierTags, InputTags, RegressorTags, Tags, TargetTags, column_or_1d

from gatewise.arrays import Flags
from gatewise.errors import GatewiseError
from gatewise.estimator.base import Estimator
from gatewise.estimator.model import P, S
from gatewise.notes import note, warn
from gatewise.settings import TrainSettings
from gatewise.train import Batch

# Fewer validation examples than this may pick an early step by luck, before the rate has settled.
FEW_EXAMPLES, SETTLING_STEPS = 400, 200
REFIT_NOTE = "These scores are from before the final fit, which adds the validation data."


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
