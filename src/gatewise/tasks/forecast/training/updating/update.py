"""One update: score the new steps, try new weights, and set the intervals.

The latest steps are never trained on in the update that brings them. They judge the new weights,
and the next update learns them.
"""

from copy import copy, deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil, sqrt
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gatewise import train
from gatewise.arrays import Floats, Ints
from gatewise.data import Grid
from gatewise.estimator.base import Estimator
from gatewise.estimator.model import CPU
from gatewise.estimator.runner import TorchRunner
from gatewise.nn.layer import copy_of
from gatewise.notes import note, warn
from gatewise.scan.random_state import seeded
from gatewise.tasks.forecast.cautions import warn_about_negative_counts
from gatewise.tasks.forecast.extent import before_last, observed_lengths
from gatewise.tasks.forecast.pipeline import ForecastPipeline
from gatewise.tasks.forecast.settings import ForecastSettings
from gatewise.tasks.forecast.training import learned, plan
from gatewise.tasks.forecast.training.calibration import typical_width
from gatewise.tasks.forecast.training.examples import WindowExamples
from gatewise.tasks.forecast.training.skip import correct_skip_path
from gatewise.tasks.forecast.training.updating.ends import Overlap, SeriesEnds
from gatewise.tasks.forecast.training.updating.newcomers import (
    has_enough_values,
    welcoming,
    with_more_rows,
)
from gatewise.tasks.forecast.training.updating.scales import Scales
from gatewise.tasks.forecast.training.updating.trial import Trial, history_needed
from gatewise.tasks.forecast.training.watching import expected
from gatewise.train.objective import device_of
from gatewise.wording import counted

Updatable = Estimator[ForecastSettings, ForecastPipeline]
NamedWeights = dict[str, NDArray[Any]]

# An update's shares of the steps that training took, and of its learning rate.
STEPS, RATE = 0.04, 0.4
FEWEST_STEPS = 8
# An update goes this share of the way to the weights that it trained, and less on a few rows. It
# goes further only for a gain beyond chance, which is this share over the root of the forecasts.
LEAST_SHARE, CHANCE = 0.2, 0.4
# The share of each batch that comes from steps not yet learned. The rest rehearses the file.
FRESH = 0.5
# Each update starts this share of the way back to the trained weights. So a model that is only
# ever shown recent rows cannot wander off, and forget the other seasons.
RETURN = 0.1


@dataclass(frozen=True)
class Update:
    """`gain` is the share of the error that the new weights saved, if any could be tried."""

    model: Updatable
    gain: float | None
    judged_steps: int
    widening: float

    @property
    def has_new_weights(self) -> bool:
        return self.gain is not None and self.gain >= 0

    def lines(self) -> list[str]:
        if self.gain is None:
            weights = "Kept the old weights: the rows are too few both to learn and to judge by."
        else:
            weights = (
                f"Kept the {'new' if self.has_new_weights else 'old'} weights. The new ones have "
                f"{abs(self.gain):.1%} {'less' if self.has_new_weights else 'more'} error on the "
                f"last {counted(self.judged_steps, 'step')}, which they did not learn."
            )
        if abs(change := self.widening - 1) < 0.005:
            return [weights]
        wider = "wider" if change > 0 else "narrower"
        return [weights, f"The intervals are {abs(change):.0%} {wider}."]


def updated(
    model: Updatable,
    grid: Grid,
    begins: Ints,
    unscored: Ints,
    overlap: Overlap,
    max_steps: int | None = None,
) -> Update:
    """`model` stays as it is. `begins` is where each series' new steps begin in `grid`.

    That is the part of `overlap`'s file that may be learned. `unscored` are its `unscored_steps`.
    """
    before, lengths, weights = model.pipeline, observed_lengths(grid), None
    old_panel, layout = before.panel(grid), before.layout
    warn_about_negative_counts(old_panel.actual, before.columns)
    if model.settings.data.weight in grid.columns:
        weights = plan.row_weights(
            old_panel.grid, plan.Split(grid, lengths, lengths, 0), model.settings
        )
    ends = SeriesEnds.from_arrays(model.for_updates, before)
    own_begins = np.minimum(ends.steps_in(grid, before), begins)
    history = np.maximum(history_needed(lengths, layout), unscored)
    trial = Trial(before, old_panel, begins, history, weights)
    new_steps = (lengths - begins)[lengths > begins]
    if len(new_steps) and not len(trial.origins):
        steps = counted(layout.lookback + layout.gap, "step")
        warn(f"To set the weights and intervals by the new rows, include the {steps} before them.")
    widening = trial.widening(model.runner)
    is_scored = bool((lengths > unscored).any())
    kept = _with_room_for(model, grid, own_begins, overlap, weights, is_scored)
    pipeline, panel = kept.pipeline, kept.pipeline.panel(grid)
    pipeline.stretch = before.stretch * widening

    unlearned = before.seen.spared + int((max if grid.clock.dated else min)(new_steps, default=0))
    enough = 1 if grid.n_series >= plan.MANY_SERIES else plan.RECENT_ERRORS
    available = int(np.clip((lengths - history).max(), 1, max(unlearned, 1)))
    judged = min(ceil(available / 2), max(enough, layout.reach))
    cut = before_last(grid, judged).clip(0, lengths)
    fresh = own_begins - before.seen.spared
    examples = _Rehearsal(pipeline, panel, history, cut, weights, fresh)
    judge, gain = Trial(pipeline, panel, cut, history, weights), None
    if len(examples) and len(judge.origins):
        candidate, gain, sureness = _best_candidate(kept, examples, judge, max_steps)
        if gain >= 0:
            kept, unlearned = candidate, min(judged, unlearned)
            # A network grows surer of the rows that it learns, which says nothing of the future.
            pipeline.stretch *= sureness
    # Rows that arrive late lie before steps that other series have learned.
    is_late = grid.clock.dated and pipeline.seen.until == before.seen.until
    pipeline.seen = replace(pipeline.seen, spared=0 if is_late else unlearned)
    return Update(kept, gain, judged, float(widening[-1]) if len(widening) else 1.0)


def unscored_steps(model: Updatable, grid: Grid, begins: Ints) -> Ints:
    """How many of each series' first steps in `grid` lack earlier rows that the file leaves out.

    Their errors say nothing of the forecasts in use. Nor could they show a mistake in the rows, so
    nothing is learned from those steps.
    """
    pipeline, layout, lengths = model.pipeline, model.pipeline.layout, observed_lengths(grid)
    ends = SeriesEnds.from_arrays(model.for_updates, pipeline)
    had = ends.lengths_of(grid, pipeline)
    is_cut = np.minimum(ends.steps_in(grid, pipeline), begins) < had
    # A series that is too short to be taken in leaves no record, so it may have been here before.
    is_cut |= (had == 0) & ~has_enough_values(grid, layout)
    fair = max((layout.lookback // 2, *layout.visible_seasons)) + layout.gap
    return np.where(is_cut, np.maximum(history_needed(lengths, layout), fair), 0)


def first_new_steps(model: Updatable, grid: Grid) -> Ints:
    """Where a backtest would start or, if no step is that late, where each series stopped."""
    pipeline, lengths = model.pipeline, observed_lengths(grid)
    numbers = pipeline.columns.numbers_of(grid)
    own = learned.learned_steps(pipeline, model.seen, grid)
    if not grid.clock.dated:
        return own
    cutoff = pipeline.seen.steps_in(grid, numbers)
    if (lengths > np.maximum(own, cutoff)).any():
        return np.maximum(own, cutoff)
    recorded = SeriesEnds.from_arrays(model.for_updates, pipeline).steps_in(grid, pipeline)
    late = np.where((numbers < 0) | (own > cutoff), own, recorded)
    if (lengths > late).any():
        note("No step is later than those that the model has learned of other series.")
    return late


def _with_room_for(
    model: Updatable,
    grid: Grid,
    begins: Ints,
    overlap: Overlap,
    row_weights: Floats | None,
    is_scored: bool,
) -> Updatable:
    """A copy that has met `grid`, with the same weights."""
    twin = copy(model)
    twin.pipeline = welcoming(model.pipeline, grid, row_weights, model.settings, is_scored)
    twin.seen = learned.remembering(model.seen, grid)
    # An undated series is placed by its last learned values, which `grid` may have lost.
    given, pipeline = overlap.grid, twin.pipeline
    pipeline.seen = pipeline.seen.including(given, pipeline.columns.numbers_of(given))
    ends = SeriesEnds.from_arrays(model.for_updates, pipeline).following(grid, pipeline, begins)[0]
    ends = ends.including(given, model.pipeline, pipeline, overlap.replaced, overlap.placed)
    trained = {f"trained/{name}": each.copy() for name, each in model.weights.items()}
    trained[expected.STORED_AS] = expected.validation_errors(model)
    scales = Scales.from_arrays(model.for_updates, pipeline).including(grid, pipeline)
    twin.for_updates = trained | model.for_updates | ends.arrays() | scales.arrays()
    old, new = model.pipeline.columns, twin.pipeline.columns
    if (old.identities, old.added_categories) == (new.identities, new.added_categories):
        return twin
    with seeded(0, CPU):
        twin.network = twin.untrained_network()
    _load(twin, with_more_rows(model.weights, twin.weights))
    twin.network.to(device_of(model.network)).eval()
    return twin


def _best_candidate(
    model: Updatable, examples: WindowExamples, judge: Trial, max_steps: int | None
) -> tuple[Updatable, float, Floats]:
    """Also gives the share of the error that it saves, and how much narrower its spreads are."""
    candidate = copy(model)
    candidate.network = copy_of(model.network)
    tried = _candidates(candidate, examples, max_steps)

    def levels_with(weights: NamedWeights) -> Floats:
        _load(candidate, weights)
        return model.pipeline.levels(judge.panel, judge.origins, TorchRunner(candidate.network))

    old, *new = map(levels_with, (model.weights, *tried))
    before, *errors = (judge.error(each, model.settings.model.loss) for each in (old, *new))
    near_best = np.array(errors) <= min(errors) * (1 + CHANCE / sqrt(judge.forecasts))
    chosen = int(near_best.argmax())
    _load(candidate, tried[chosen])
    gain = (before - errors[chosen]) / max(before, 1e-300)
    return candidate, gain, typical_width(old) / typical_width(new[chosen])


def _candidates(
    model: Updatable, examples: WindowExamples, max_steps: int | None
) -> list[NamedWeights]:
    """Train `model`, and give weights that go a little, part and all of the way that it went."""
    start = deepcopy(model.weights)
    learnable = [name for name, _ in model.network.named_parameters()]
    for name in learnable:
        trained = model.for_updates[f"trained/{name}"]
        rows = tuple(map(slice, trained.shape))
        start[name][rows] += RETURN * (trained - start[name][rows])
    _load(model, start)
    correct_skip_path(model.network, examples)
    _train(model, examples, max_steps)
    horizons = len(examples) / model.pipeline.layout.reach
    least, end = LEAST_SHARE * min(horizons / plan.ENOUGH_HORIZONS, 1), model.weights
    return [
        start | {name: start[name] + share * (end[name] - start[name]) for name in learnable}
        for share in (least, sqrt(least), 1.0)
    ]


def _load(model: Updatable, weights: NamedWeights) -> None:
    model.network.load_state_dict({name: torch.tensor(each) for name, each in weights.items()})


def _train(model: Updatable, examples: WindowExamples, max_steps: int | None) -> None:
    settings = model.settings.training
    taken = sum(stage.steps for stage in model.history) or settings.max_steps
    steps = max_steps or max(round(STEPS * taken), FEWEST_STEPS)
    settings = replace(
        settings,
        max_steps=steps,
        valid_every=steps,
        learning_rate=RATE * settings.learning_rate,
        schedule="one-cycle",
        curriculum=(),
        # Each update rehearses other windows.
        seed=(settings.seed + int(examples.stops.sum())) % 2**31,
    )
    batches = examples.batches(settings.batch_size, settings.seed, final=True)
    train.fit(model.network, batches, model.loss, settings)


@dataclass(frozen=True)
class _Rehearsal(WindowExamples):
    """Its latest windows are those that reach a series' `fresh` steps."""

    fresh: Ints | int = 0

    @property
    def _recency(self) -> float:
        return FRESH

    @cached_property
    def _latest(self) -> Ints:
        first = self.panel.grid.offsets[:-1] + self.fresh - self.pipeline.layout.reach
        latest = self.rows[self.rows >= first[self.panel.series_of(self.rows)]]
        return latest if len(latest) else self.rows
