"""All that is known of a model: what was measured, and what the caller adds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from gatewise.arrays import Floats, Ints
from gatewise.doctor.exam import Exam, has_steps
from gatewise.doctor.inputs import InputStats, measure_inputs
from gatewise.doctor.layers import LayerStats, measure_layer
from gatewise.doctor.loops import measure_loop
from gatewise.doctor.matches import TargetMatch, target_matches
from gatewise.doctor.probe import LayerPass
from gatewise.doctor.series import InputSeries, main_series, other_series, with_names
from gatewise.train import History

# A model is doing well if its loss is this much below that of its own outputs shuffled, or if
# its error is this much below the best trivial baseline's.
GOOD_SKILL, GOOD_GAIN = 0.7, 0.1
# It has learned something if its loss is this much below that of its outputs shuffled.
SOME_SKILL = 0.25
LEAST_GAIN = 0.05
FEWEST_STEPS_OF_TRAINING = 10
# No measurement has this correlation with a target. A column that is computed from it does.
COMPUTED = 0.99995


@dataclass(frozen=True)
class Predictions:
    """Numbers that a model gave, beside the truth. Both are (examples, horizon).

    Attributes:
        last: (examples,) each forecast's last observed value.
        series: (examples,) which series each belongs to.
    """

    predicted: Floats
    actual: Floats
    last: Floats | None = None
    series: Ints | None = None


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
class SuspectColumn:
    """An input column that holds values of the target which are not yet known when it is read.

    Attributes:
        closeness, lead: Its correlation with the target this many steps later.
        is_formula: Whether it is a weighted sum of the target's values, up to `lead`.
        delay, rise: Delayed by this many steps, it multiplies the error at some step ahead by this.
    """

    name: str
    closeness: float
    lead: int
    is_formula: bool = False
    delay: int = 0
    rise: float = 1.0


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
        suspects: A forecaster's columns that hold the target's future, the closest first.
        shortest_lookback: The least `--lookback` worth advising. None if there is no such flag.
        mean_flags: The flags that make the model predict the mean. Empty if it already does.
        difference_flags: The flags that make it predict changes. Empty if it already does.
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
    suspects: Sequence[SuspectColumn] = ()
    shortest_lookback: int | None = None
    mean_flags: str = ""
    difference_flags: str = ""


@dataclass(frozen=True)
class Context:
    """What cannot be measured from one pass. `argument` is the keyword that holds the series."""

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
    def arguments(self) -> list[InputSeries]:
        """The main input, then the others. A task's other inputs are not the user's concern."""
        context, is_task = self.context, self.context.task is not None
        main = main_series(self.exam, context.argument, is_masked=is_task)
        found = [main] if is_task else [main, *other_series(self.exam, main, context.target)]
        return found if context.names is None else with_names(found, context.names, self.exam)

    @property
    def series(self) -> InputSeries:
        """The input that the first recurrent layer reads."""
        return self.arguments[0]

    @cached_property
    def inputs(self) -> list[InputStats]:
        return measure_inputs([each for each in self.arguments if each.given.is_floating_point()])

    @cached_property
    def layers(self) -> list[LayerStats]:
        exam = self.exam
        if not exam.tracks:
            return [measure_loop(exam, self.series)]
        return [
            measure_layer(track, self.lengths_of(track), gradients, memory)
            for track, gradients, memory in zip(
                exam.tracks, exam.gradients, exam.memory, strict=True
            )
        ]

    @cached_property
    def matches(self) -> list[TargetMatch]:
        """Where the target stands in the inputs, the closest first."""
        target, task = self.context.target, self.context.task
        # A task makes its tokens itself, so none can be left out. A forecaster gives `suspects`.
        if target is None or (task and (not self.inputs or task.target_column is not None)):
            return []
        found = [
            match
            for series in self.arguments
            if series.argument in self.exam.trials.tensors
            for match in target_matches(series, target)
            if series.names[match.columns[0]] is not None
        ]
        return sorted(found, key=lambda match: (not match.is_exact, match.lead, -match.closeness))

    @cached_property
    def result(self) -> Any:
        """All that the model returns for the batch. Rules share it, and must not change it."""
        with torch.no_grad():
            return self.exam.trials.call(self.exam.trials.twin(), {})

    @property
    def pairs(self) -> list[tuple[LayerPass, LayerStats]]:
        """The layers whose gates were seen."""
        return list(zip(self.exam.tracks, self.layers, strict=False))

    @property
    def per_step(self) -> bool:
        """Whether the output has a value for each step of the series."""
        output, series = self.exam.output, self.series
        return output is None or has_steps(output, series.steps, series.lengths)

    @property
    def has_head(self) -> bool:
        """Whether the model has weights outside its recurrent layers."""
        inside = {id(w) for track in self.exam.tracks for w in track.scan.layer.parameters()}
        return any(id(weight) not in inside for weight in self.exam.model.parameters())

    @property
    def predicts_next_step(self) -> bool:
        return any(match.is_next_step for match in self.matches)

    @property
    def doing_well(self) -> bool:
        if task := self.context.task:
            return task.score is not None and task.score.gain >= GOOD_GAIN
        return (self.exam.skill or 0) >= GOOD_SKILL

    @property
    def has_learned(self) -> bool:
        """Whether it has found a pattern. On noisy data, that may be all there is to find."""
        if task := self.context.task:
            return task.score is not None and task.score.gain >= task.least_gain
        return (self.exam.skill or 0) >= SOME_SKILL

    @property
    def trained(self) -> bool:
        """Whether a history shows that it was trained. Only then are poor results a fault."""
        return sum(stage.steps for stage in self.context.history) >= FEWEST_STEPS_OF_TRAINING

    def argument(self, name: str) -> InputSeries:
        return next(series for series in self.arguments if series.argument == name)

    def track_of(self, layer: LayerStats) -> LayerPass | None:
        return next((track for track, each in self.pairs if each is layer), None)

    def reads_series(self, track: LayerPass) -> bool:
        return (track.steps, track.rows) == (self.series.steps, self.series.rows)

    def lengths_of(self, track: LayerPass) -> Tensor:
        padded = self.series.unmasked and self.reads_series(track)
        return self.series.lengths.minimum(track.lengths) if padded else track.lengths
