"""One worker's part in a study: draw settings, train, prune, and keep the best model."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from socket import gethostname
from tempfile import gettempdir
from typing import Any
from uuid import uuid4

import optuna
from optuna.trial import BaseTrial, FrozenTrial, TrialState

from gatewise.data.outputs import claimed
from gatewise.doctor.wording import number
from gatewise.errors import GatewiseError
from gatewise.estimator.base import Estimator
from gatewise.estimator.candidate import Candidate
from gatewise.estimator.report import Report
from gatewise.estimator.space import Space
from gatewise.notes import note
from gatewise.studies.isolation import attempt
from gatewise.studies.selection import without_selection
from gatewise.studies.space import draw, spelling_of
from gatewise.studies.variants import name_of
from gatewise.train import Callback, History, Run

RANDOM_TRIALS = 4
# No trial is pruned before this much of its run, in percent, as a high rate starts badly.
GRACE = 30
MOST_FAILURES_IN_A_ROW = 10

AnyEstimator = Estimator[Any, Any]
Train = Callable[[dict[str, Any], list[Callback]], AnyEstimator]


@dataclass
class Search:
    """`train` takes the drawn values. `on_best` is told of each trial here that takes the lead."""

    study: optuna.Study
    space: Space
    metric: str
    sign: int
    seed: int
    prunes: bool
    train: Train
    on_best: Callable[[FrozenTrial, AnyEstimator], None]
    failures: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        median = optuna.pruners.MedianPruner(n_startup_trials=2, n_warmup_steps=GRACE)
        self.study.pruner = median if self.prunes else optuna.pruners.NopPruner()

    def run(self, defaults: dict[str, Any], deadline: float, trials: int | None) -> None:
        """Try the defaults first. Go on past the deadline only until some trial has finished."""
        self._requeue_abandoned()
        if all(trial.state == TrialState.FAIL for trial in self.study.trials):
            first = {name: spelling_of(defaults.get(name), x) for name, x in self.space.items()}
            self.study.enqueue_trial({name: x for name, x in first.items() if x is not None})
        count = 0
        while count != trials and (time.monotonic() < deadline or self.best() is None):
            trial = self.study.ask()
            # The claim lasts as long as this process, and so tells others that the trial is alive.
            with claimed(sign_of_life := Path(gettempdir(), f"gatewise-trial-{uuid4().hex}")):
                trial.set_user_attr("worker", [gethostname(), sign_of_life.name])
                self._try(trial, deadline)
            count += 1
            if len(self.failures) >= MOST_FAILURES_IN_A_ROW:
                break

    def best(self) -> FrozenTrial | None:
        finished = self.study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        return min(finished, key=_rank, default=None)

    def score(self, trial: FrozenTrial) -> float:
        return float(trial.user_attrs[self.metric])

    def corrected(self, best: FrozenTrial, report: Report) -> Report:
        """The best trial's report, less the luck by which it won."""
        finished = self.study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        if len(finished) < 2:
            return report
        halves = [each for trial in finished if (each := trial.user_attrs.get("halves"))]
        return without_selection(report, best.user_attrs.get("halves"), halves, self.metric)

    def drawn(self, trial: BaseTrial) -> dict[str, Any]:
        return {name: draw(trial, name, each) for name, each in self.space.items()}

    def _requeue_abandoned(self) -> None:
        """Run again each trial whose worker on this machine was killed."""
        for trial in self.study.get_trials(states=[TrialState.RUNNING]):
            host, sign_of_life = trial.user_attrs.get("worker", (None, None))
            if host == gethostname():
                with suppress(GatewiseError), claimed(Path(gettempdir(), Path(sign_of_life).name)):
                    self.study.tell(trial.number, state=TrialState.FAIL, skip_if_finished=True)
                    self.study.enqueue_trial(trial.system_attrs.get("fixed_params", trial.params))

    def _try(self, trial: optuna.Trial, deadline: float) -> None:
        # Seeded by the trial's number, a lone search repeats, and workers never draw alike.
        self.study.sampler = optuna.samplers.TPESampler(
            seed=(self.seed + trial.number) % 2**32, n_startup_trials=RANDOM_TRIALS
        )
        values = self.drawn(trial)
        pruner = _Pruner(self, trial, deadline if self.best() else math.inf)
        try:
            result = attempt(lambda: self._scored(trial, self.train(values, [pruner])))
        except KeyboardInterrupt:
            self.study.tell(trial, state=TrialState.FAIL)
            raise
        if pruner.stopped:
            self.study.tell(trial, state=TrialState.PRUNED)
            ending = pruner.stopped
        elif result.failure:
            self.study.tell(trial, state=TrialState.FAIL)
            self.failures.append(result.failure)
            ending = f"failed: {result.failure.splitlines()[0].rstrip('.')}"
        else:
            ending = self._complete(trial, result.value)
        note(f"Trial {trial.number}, {name_of(values)}: {ending}.")

    def _scored(self, trial: optuna.Trial, model: AnyEstimator) -> AnyEstimator:
        assert model.report is not None
        report = model.report.own or model.report
        scores = _scores(report, model.history[0])
        if not math.isfinite(scores[self.metric] or 0):
            raise GatewiseError(f"{self.metric} is not defined here. Choose another --metric.")
        for name in (self.metric, "valid_loss"):
            trial.set_user_attr(name, scores[name])
        trial.set_user_attr("halves", report.halves)
        return model

    def _complete(self, trial: optuna.Trial, model: AnyEstimator) -> str:
        self.failures.clear()
        score = trial.user_attrs[self.metric]
        self.study.tell(trial, self.sign * score)
        best = self.best()
        if best is None or best.number != trial.number:
            return f"{self.metric} {number(score)}"
        self.on_best(best, model)
        return f"{self.metric} {number(score)}, the best so far"


def _rank(trial: FrozenTrial) -> tuple[Any, Any]:
    """Equal scores, as accuracies often are, go by the validation loss."""
    return trial.value, trial.user_attrs["valid_loss"]


def _scores(report: Report, history: History) -> dict[str, Any]:
    return report.metrics | {"valid_loss": history.best_loss}


class _Pruner(Candidate):
    """Stops a trial that runs out of time, or that trails the median of the finished ones."""

    def __init__(self, search: Search, trial: optuna.Trial, deadline: float) -> None:
        self.search, self.trial, self.deadline, self.stopped = search, trial, deadline, ""
        self.reported: set[int] = set()

    def may_be_kept(self, report: Report, history: History) -> bool:
        search, scores = self.search, _scores(report, history)
        best, ours = search.best(), (search.sign * scores[search.metric], scores["valid_loss"])
        return best is None or ours <= _rank(best)

    def on_step(self, run: Run) -> None:
        if time.monotonic() > self.deadline:
            self._stop(f"out of time at step {run.step:,}")

    def on_validation(self, run: Run) -> None:
        loss = run.history.records[-1].valid_loss
        if loss is None or run.finished:
            return
        # Runs differ in length, so they are compared at the same share of it.
        percent = 100 * run.step // run.settings.max_steps
        if percent not in self.reported:
            self.reported.add(percent)
            self.trial.report(loss, percent)
            if self.trial.should_prune():
                self._stop(f"pruned at step {run.step:,}")

    def _stop(self, why: str) -> None:
        self.stopped = why
        raise optuna.TrialPruned(why)
