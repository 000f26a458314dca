"""All that is known of a model: what was measured, and what the caller adds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd
from torch import Tensor

from gatewise.doctor.exam import Exam
from gatewise.doctor.inputs import InputStats, Series, find_series, measure_inputs
from gatewise.doctor.layers import Array, LayerStats, measure_layer
from gatewise.doctor.probe import LayerPass
from gatewise.train import History

# A model is doing well if its loss is this much below that of its own outputs shuffled, or if
# its error is this much below the best trivial baseline's.
GOOD_SKILL, GOOD_GAIN = 0.7, 0.1
LEAST_GAIN = 0.05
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
class TaskFacts:
    """What a task tells the doctor. Its inputs are already scaled and masked; its fixes are flags.

    Attributes:
        learning_rate, max_steps, dropout: As the model was trained. Fixes start from these.
        least_gain: The gain over the baseline from which the task claims skill.
        picture: Tables for the report: "scores", "forecast", "by_step", "confusion" and
            "predictions".
        scored_on: A sentence on the data behind the score and the picture.
        column_flags: The flags that list input columns, such as "--known", each with its list.
            A column that none lists is left out with `--exclude`.
        target_column: The input column that holds the target's own past.
        steps_ahead: How far past the input's end the last predicted step lies.
        known_ahead: The input columns that the model also reads at the predicted steps.
        shortest_lookback: The least `--lookback` worth advising. None if there is no such flag.
    """

    learning_rate: float
    max_steps: int
    dropout: float
    score: Score | None = None
    least_gain: float = LEAST_GAIN
    picture: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    scored_on: str = ""
    column_flags: Mapping[str, Sequence[str]] = field(default_factory=dict)
    target_column: int | None = None
    steps_ahead: int = 0
    known_ahead: Sequence[str] = ()
    shortest_lookback: int | None = None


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
    task: TaskFacts | None = None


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
    def pairs(self) -> list[tuple[LayerPass, LayerStats]]:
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

    def reads_series(self, track: LayerPass) -> bool:
        return (track.steps, track.rows) == self.series.values.shape[:2]

    def lengths_of(self, track: LayerPass) -> Tensor:
        hidden = self.series.unmasked and self.reads_series(track)
        return self.series.lengths.minimum(track.lengths) if hidden else track.lengths
