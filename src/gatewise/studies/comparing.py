"""`gatewise.compare`: train each variant with each seed, and keep every result."""

import json
import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from gatewise.data import FilePath, check_output, extension, replacing
from gatewise.doctor.wording import number
from gatewise.errors import GatewiseError
from gatewise.settings import settings_of
from gatewise.studies.comparison import Comparison, Entry
from gatewise.studies.identity import digests, identity, inputs_of
from gatewise.studies.isolation import Outcome, Workshop
from gatewise.studies.measuring import Measurement, measure
from gatewise.studies.noise import choose_metric
from gatewise.studies.variants import Values, variants_of
from gatewise.tasks import estimator_of
from gatewise.wording import counted

MOST_SEEDS = 100

log = logging.getLogger("gatewise")


def compare(
    task: str,
    data: Any,
    y: Any = None,
    *,
    models: Any = (),
    vary: Values | None = None,
    seeds: int = 3,
    metric: str | None = None,
    output: FilePath | None = None,
    isolate: bool = True,
    **settings: Any,
) -> Comparison:
    """Train variants on the same splits and seeds, and rank them on validation data.

    Args:
        task: "forecast", "classify", "regress", "tag" or "generate".
        models: Cells, as names, classes or "FILE.py:CLASS"; "linear", "transformer", "mamba";
            or "all".
        vary: Values to try for any setting or cell option. Every combination is trained.
        seeds: How many, counting up from `seed`.
        metric: What to rank by. By default, the task's headline score.
        output: The HTML page to write. Each run is kept beside it, and never repeated.
        isolate: Give each run its own process. Without that, peak memory is not measured.
        settings: The task's own, as its estimator takes them.

    Example:
        compare("forecast", "load.csv", target="load", horizon=24, vary={"hidden": [32, 64]})
    """
    estimator_of(task)
    kind = settings_of(task)
    first = kind.from_keywords(**settings).training.seed
    if not 1 <= seeds <= MOST_SEEDS:
        raise GatewiseError(f"--seeds must be from 1 to {MOST_SEEDS}, not {seeds}.")
    # The scores come from before the final fit, which would only add time.
    if "refit" in kind.declared() and settings.get("refit") is None:
        settings["refit"] = False
    variants = variants_of(kind, settings, models, vary or {})
    if output is not None:
        check_output(output, [data, *(f for v in variants for f in inputs_of(kind, v.settings))])
        if extension(output) not in (".html", ".htm"):
            raise GatewiseError(f"{output}: a comparison is a web page. Name a .html file.")

    entries = [Entry(variant.name, variant.settings) for variant in variants]
    sources, turns = digests(data, y), range(first, first + seeds)
    with Workshop(isolate) as workshop:
        runs = _Runs(workshop, output, total=seeds * len(entries))
        # Seed by seed, so that a busy spell on the machine slows every variant alike.
        for seed in turns:
            for entry in entries:
                seeded = entry.settings | {"seed": seed}
                key = identity(kind, seeded, sources)
                runs.add(entry, seed, key, partial(measure, task, data, y, seeded), metric)
            if not any(entry.runs for entry in entries):
                raise GatewiseError(_every_failure(entries))
    name = Path(data).name if isinstance(data, str | Path) else f"{task.capitalize()} models"
    comparison = Comparison(name, task, entries, tuple(turns), metric)
    if output is not None:
        comparison.save(output)
    return comparison


class _Runs:
    """Measures what no earlier call has, and says how it is going."""

    def __init__(self, workshop: Workshop, output: FilePath | None, total: int) -> None:
        self.workshop, self.total, self.done = workshop, total, 0
        self.folder = None if output is None else Path(output).expanduser().with_suffix(".runs")
        self.said: set[str] = set()
        self.heard: set[str] = set()

    def add(
        self, entry: Entry, seed: int, key: str, job: Callable[[], Measurement], metric: str | None
    ) -> None:
        run, ending = self._kept(key), "from an earlier run"
        if run is None:
            try:
                outcome = self.workshop.run(job)
            except KeyboardInterrupt:
                if self.folder is not None:
                    log.warning("Interrupted. Run the same command to go on from here.")
                raise
            self._relay(entry.name, outcome)
            if outcome.failure is None:
                run = replace(outcome.value, peak_memory=outcome.peak_memory)
                ending = f"{counted(run.steps, 'step')} in {number(run.seconds)} s"
                self._keep(key, run)
            else:
                entry.failures[seed] = outcome.failure
        self.done += 1
        start = f"[{self.done}/{self.total}] {entry.name}, seed {seed}"
        if run is None:
            log.info(f"{start}: failed.")
            return
        entry.runs[seed], metric = run, choose_metric(metric, run.metrics)
        log.info(f"{start}: {metric} {number(run.metrics[metric])}, {ending}.")

    def _kept(self, key: str) -> Measurement | None:
        if self.folder is None:
            return None
        try:
            return Measurement.from_state(json.loads((self.folder / f"{key}.json").read_bytes()))
        except (FileNotFoundError, ValueError):
            return None

    def _keep(self, key: str, run: Measurement) -> None:
        if self.folder is not None:
            self.folder.mkdir(exist_ok=True)
            with replacing(self.folder / f"{key}.json") as temporary:
                temporary.write_text(json.dumps(run.state()), encoding="utf-8")

    def _relay(self, name: str, outcome: Outcome) -> None:
        """How the data was read is told once. Each variant's first run gives its warnings."""
        if name in self.heard:
            return
        self.heard.add(name)
        first = not self.said
        for level, line in outcome.logged:
            if line not in self.said and (first or level >= logging.WARNING):
                self.said.add(line)
                log.log(level, f"{name}: {line}" if level >= logging.WARNING else line)


def _every_failure(entries: list[Entry]) -> str:
    reasons = {reason: entry.name for entry in entries for reason in entry.failures.values()}
    if len(reasons) == 1:
        return next(iter(reasons))
    return "every variant failed." + "".join(f"\n{name}: {why}" for why, name in reasons.items())
