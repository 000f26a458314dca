"""What the classifier and the regressor share: a place in scikit-learn, and the final fit."""

from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar

from sklearn.utils import ClassifierTags, InputTags, RegressorTags, Tags, TargetTags

from gatewise.estimator.base import Estimator
from gatewise.estimator.model import P, S
from gatewise.notes import note
from gatewise.settings import TrainSettings
from gatewise.train import Batch

# Fewer validation examples than this may pick an early step by luck, before the rate has settled.
FEW_EXAMPLES, SETTLING_STEPS = 400, 200
REFIT_NOTE = "These scores are from before the final fit, which adds the validation data."


class Supervised(Estimator[S, P]):
    """An estimator that works in `cross_val_score`, `GridSearchCV` and a `Pipeline`."""

    estimator_type: ClassVar[str]
    takes_weights: ClassVar[bool] = True

    def __sklearn_tags__(self) -> Tags:
        classifies = self.estimator_type == "classifier"
        return Tags(
            estimator_type=self.estimator_type,
            target_tags=TargetTags(required=True),
            classifier_tags=ClassifierTags() if classifies else None,
            regressor_tags=None if classifies else RegressorTags(),
            input_tags=InputTags(three_d_array=True, allow_nan=True),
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
