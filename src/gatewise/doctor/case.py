"""All that is known of a model: what was measured, and what the caller adds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd
from torch import Tensor

from gatewise.doctor.exam import Exam
from gatewise.doctor.inputs import InputStats, Series, find_series, measure_inputs
from gatewise.doctor.layers import Array, LayerStats, measure_layer
from gatewise.doctor.probe import Track
from gatewise.train import History

# A model is doing well if its loss is this much below that of its own outputs shuffled, or if
# its error is this much below the best trivial baseline's.
GOOD_SKILL, GOOD_GAIN = 0.7, 0.1
FEWEST_STEPS_OF_TRAINING = 10


@dataclass(frozen=True)
class Predictions:
    """Numbers that a model gave, beside the truth. Both are (examples, horizon).

    Attributes:
        last: (examples,) each forecast's last observed value.
        series: (examples,) which series each belongs to.
    """

    predicted: Array
    actual: Array
    last: Array | None = None
    series: Array | None = None


@dataclass(frozen=True)
class Score:
    """A model's headline metric beside its best trivial baseline's.

    Attributes:
        gain: The share of the baseline's error that the model removes.
        where: Such as "on validation data".
    """

    metric: str
    value: float
    baseline: str
    baseline_value: float
    gain: float
    where: str


@dataclass(frozen=True)
class Task:
    """What a gatewise task knows. Its inputs are already scaled and masked; its fixes are flags.

    Attributes:
        settings: The model's, by keyword.
        picture: Tables for the report: "scores", "forecast", "by_step", "confusion" and
            "predictions".
        scored_on: A sentence on the data behind the score and the picture.
        target_column: The input column that holds the target's own past.
        planned: The input columns that are known for the forecast period.
    """

    name: str
    settings: Mapping[str, Any]
    score: Score | None = None
    picture: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    scored_on: str = ""
    target_column: int | None = None
    planned: Sequence[str] = ()


@dataclass(frozen=True)
class Context:
    """What cannot be measured from one pass. `argument` names the input that holds the series."""

    title: str
    names: Sequence[str | None] | None = None
    argument: str | None = None
    tokens: Sequence[Sequence[str]] | None = None
    target: Tensor | None = None
    history: Sequence[History] = ()
    predictions: Predictions | None = None
    task: Task | None = None


@dataclass(frozen=True)
class Case:
    exam: Exam
    context: Context

    @cached_property
    def series(self) -> Series:
        context = self.context
        return find_series(self.exam, context.names, context.argument, context.task is None)

    @cached_property
    def inputs(self) -> list[InputStats]:
        return measure_inputs(self.series)

    @cached_property
    def layers(self) -> list[LayerStats]:
        exam = self.exam
        return [
            measure_layer(track, self.lengths_of(track), gradients, memory)
            for track, gradients, memory in zip(
                exam.tracks, exam.gradients, exam.memory, strict=True
            )
        ]

    @property
    def pairs(self) -> list[tuple[Track, LayerStats]]:
        return list(zip(self.exam.tracks, self.layers, strict=True))

    @property
    def doing_well(self) -> bool:
        if task := self.context.task:
            return task.score is not None and task.score.gain >= GOOD_GAIN
        return (self.exam.skill or 0) >= GOOD_SKILL

    @property
    def trained(self) -> bool:
        """Known to be, so that poor results are a fault."""
        return sum(stage.steps for stage in self.context.history) >= FEWEST_STEPS_OF_TRAINING

    def reads_series(self, track: Track) -> bool:
        return (track.steps, track.rows) == self.series.values.shape[:2]

    def lengths_of(self, track: Track) -> Tensor:
        hidden = self.series.unmasked and self.reads_series(track)
        return self.series.lengths.minimum(track.lengths) if hidden else track.lengths
