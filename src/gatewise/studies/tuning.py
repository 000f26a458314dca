"""`gatewise.tune`: search the settings within a time budget, on validation data."""

import re
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gatewise.data import FilePath, check_output, replacing
from gatewise.data.outputs import MODEL
from gatewise.doctor.wording import number
from gatewise.errors import GatewiseError, needing_extra
from gatewise.estimator.base import Estimator
from gatewise.estimator.report import Report
from gatewise.notes import Note, collect, emit, note, warn
from gatewise.registry import estimator_of, settings_of
from gatewise.settings import to_toml
from gatewise.settings.fields import Trait
from gatewise.settings.model import asks_for_search
from gatewise.studies.identity import digests, identity
from gatewise.studies.measuring import report_of, signs_of
from gatewise.studies.noise import choose_metric
from gatewise.studies.space import asked_space, whole_space
from gatewise.studies.variants import changed, name_of
from gatewise.train import Callback, Run

if TYPE_CHECKING:
    from optuna.trial import FrozenTrial

MARK = b"# Written by gatewise tune. Train with it through --config.\n"
SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}


@dataclass(frozen=True)
class Tuning:
    """What `tune` returns.

    Attributes:
        model: The best trial's estimator, trained. Its `report` is corrected for the search.
        settings: The keywords that train it again.
        chosen: Those of them that the search set.
        score, first_score: The best trial's, which being chosen flatters, and the first's.
        trials: How many of the whole study are "complete", "pruned", and so on.
    """

    model: Estimator[Any, Any]
    settings: dict[str, Any]
    chosen: dict[str, Any]
    metric: str
    score: float
    first_score: float
    trials: dict[str, int]

    def __str__(self) -> str:
        counts = ", ".join(f"{count:,} {state}" for state, count in self.trials.items())
        return (
            f"{report_of(self.model).summary()}\n"
            f"Trials: {counts}. On the data that chose it, the best has {self.metric} "
            f"{number(self.score)}, and the first had {number(self.first_score)}.\n"
            f"Best settings: {name_of(self.chosen)}"
        )

    def _repr_html_(self) -> str:
        return self.model._repr_html_()


@collect()  # the pilot and the best model both warn of the data, which is said once
def tune(
    task: str,
    data: Any,
    y: Any = None,
    *,
    budget: float | str = "10m",
    trials: int | None = None,
    vary: dict[str, Any] | None = None,
    metric: str | None = None,
    output: FilePath | None = None,
    storage: FilePath | None = None,
    **settings: Any,
) -> Tuning:
    """Search with Optuna. Every trial has the same seed, and so the same split.

    Args:
        budget: Seconds, or text such as "90s", "10m" or "2h".
        trials: Stop after this many, even with time left.
        vary: Settings or cell options to search as well: a list of values, or "LOW..HIGH".
        metric: What to optimise. By default, the task's headline score.
        output: Where to save the best model. Its settings go beside it, as TOML.
        storage: A database URL or an SQLite file; by default, a file beside `output`. Calls with
            the same data and settings add to one study.
        settings: The task's own. Those that are given are not searched.
    """
    deadline, estimator = time.monotonic() + _seconds(budget), estimator_of(task)
    kind = settings_of(task)
    with needing_extra("tune", "tune"):
        from gatewise.studies import store
        from gatewise.studies.search import Search
    if trials is not None and trials < 1:
        raise GatewiseError(f"--trials must be at least 1, not {trials}.")
    if asks_for_search(settings):
        del settings["hidden"]
    asked, sources = asked_space(kind, settings, vary or {}), digests(data, y)
    kept = _BestModel(output, [data, *kind.from_keywords(**settings).input_files()])
    storage = storage or kept.database

    pilot = _dry_run(estimator(**settings), data, y)
    signs, seed = signs_of(pilot), pilot.settings.training.seed
    metric = choose_metric(metric, signs)
    space = whole_space(pilot, asked)
    if not space:
        raise GatewiseError("every setting that tune searches is set. Free some, or use --vary.")
    local = kind.names_with(Trait.MACHINE_SPECIFIC)
    shared = {name: value for name, value in settings.items() if name not in local}
    prunes = space.keys().isdisjoint(kind.names_with(Trait.CHANGES_LOSS))
    name = f"{task}-{identity(kind, shared, sources, space, metric)}"

    def train(values: dict[str, Any], callbacks: list[Any]) -> Estimator[Any, Any]:
        return estimator(**changed(kind, settings, values)).fit(data, y, callbacks=callbacks)

    def keep(trial: "FrozenTrial", model: Estimator[Any, Any]) -> None:
        if trial.number != kept.number:
            kept.report = report_of(model)
        model.report = search.corrected(trial, kept.report)
        kept.keep(trial.number, model)

    with store.opened(storage, name) as study:
        where = f" in {store.url_of(storage).set(query={})}" if storage else ""
        note(f"Searching {', '.join(space)}. Study {name}{where}.")
        search = Search(study, space, metric, signs[metric], seed, prunes, train, keep)
        try:
            search.run(pilot.settings.keywords(), deadline, trials)
        except KeyboardInterrupt:
            if output is not None:
                saved = f" The best model so far is in {output}." if kept.number >= 0 else ""
                warn(f"Interrupted.{saved} Run the same command to go on searching.")
            raise
        best, everything = search.best(), study.trials
        if best is None:
            raise GatewiseError(f"every trial failed. The last: {search.failures[-1]}")
        if kept.number == best.number:
            # The correction must count the trials that came after it.
            keep(best, kept.model)
        else:
            note(f"Trial {best.number} is the best, and ran in another call. Training it here.")
            keep(best, train(search.drawn(best), []))
    # Trials train in silence, but what is wrong with the model that is kept must be told.
    for warning in kept.model.warnings:
        warn(warning)
    first = next(trial for trial in everything if trial.state == best.state)
    return Tuning(
        kept.model,
        kept.keywords,
        search.drawn(best),
        metric,
        search.score(best),
        search.score(first),
        dict(Counter(trial.state.name.lower().replace("fail", "failed") for trial in everything)),
    )


def files_of(output: FilePath) -> tuple[Path, Path]:
    """The TOML file and the SQLite file that go beside a tuned model."""
    model = Path(output).expanduser()
    if model.suffix.lower() in (".toml", ".db"):
        raise GatewiseError(f"{output}: -o names the model, such as best.gw.")
    return model.with_suffix(".toml"), model.with_suffix(".study.db")


class _BestModel:
    """Holds the best model so far, and writes it at once, so that a killed search loses little."""

    model: Estimator[Any, Any]
    report: Report  # as training left it
    keywords: dict[str, Any]
    config: Path | None = None
    database: Path | None = None

    def __init__(self, output: FilePath | None, inputs: list[Any]) -> None:
        self.output, self.number = output, -1
        check_output(output, inputs, MODEL)
        if output is not None:
            self.config, self.database = files_of(output)
        check_output(self.config, inputs)
        if self.config and self.config.exists() and not self.config.read_bytes().startswith(MARK):
            raise GatewiseError(
                f"{self.config} was not written by tune, and would be lost. Choose another output."
            )

    def keep(self, number: int, model: Estimator[Any, Any]) -> None:
        self.number, self.model, self.keywords = number, model, model.get_params()
        if self.output is None or self.config is None:
            return
        model.save(self.output)
        parsed = model.settings.keywords(without=())
        plain = {name: parsed[name] for name in self.keywords}
        # Data or a class that was given as an object has no spelling in a file.
        for name in ("cell", *model.settings.names_with(Trait.NAMES_FILE)):
            if not isinstance(plain.get(name, ""), str | Path):
                del plain[name]
        with replacing(self.config) as temporary:
            temporary.write_bytes(MARK + to_toml(plain).encode())


def _dry_run(estimator: Estimator[Any, Any], data: Any, y: Any) -> Estimator[Any, Any]:
    """A model of one step. It finds any fault in the data, and the defaults chosen for it."""
    with collect(pass_on=False) as said:
        stopper = _StopAfterOneStep(said)
        estimator.fit(data, y, callbacks=[stopper])
    for each in stopper.about_the_data:
        emit(each)
    return estimator


class _StopAfterOneStep(Callback):
    """What is said after training starts would be about a model that is hardly trained."""

    def __init__(self, said: list[Note]) -> None:
        self.said, self.about_the_data = said, list[Note]()

    def on_step(self, run: Run) -> None:
        self.about_the_data = self.about_the_data or list(self.said)
        run.stop = True


def _seconds(budget: float | str) -> float:
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) *([a-z]*)", str(budget).strip().lower())
    if not found or found[2] not in SECONDS or not float(found[1]):
        raise GatewiseError(f'--budget must be a time such as 90s, 10m or 2h, not "{budget}".')
    return float(found[1]) * SECONDS[found[2]]
