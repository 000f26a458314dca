"""`gatewise.compare`: train each variant with each seed, and keep every result."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from gatewise.data import FilePath, check_output, replacing
from gatewise.data.outputs import PAGE
from gatewise.doctor.wording import number
from gatewise.errors import GatewiseError
from gatewise.notes import Note, emit, note, warn
from gatewise.registry import settings_of
from gatewise.studies.comparison import Comparison
from gatewise.studies.identity import digests, identity
from gatewise.studies.isolation import JobResult, SubprocessRunner
from gatewise.studies.measuring import Measurement, measure
from gatewise.studies.noise import choose_metric
from gatewise.studies.variants import Variant, variants_of
from gatewise.wording import counted

MOST_SEEDS = 100


def compare(
    task: str,
    data: Any,
    y: Any = None,
    *,
    models: Any = (),
    vary: dict[str, Any] | None = None,
    seeds: int = 3,
    metric: str | None = None,
    output: FilePath | None = None,
    isolate: bool = True,
    **settings: Any,
) -> Comparison:
    """Train variants on the same splits and seeds, and rank them on validation data.

    Args:
        task: As `gatewise train` names it, such as "forecast".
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
    kind = settings_of(task)
    first = kind.from_keywords(**settings).training.seed
    if not 1 <= seeds <= MOST_SEEDS:
        raise GatewiseError(f"--seeds must be from 1 to {MOST_SEEDS}, not {seeds}.")
    settings = kind.for_trial_run() | {name: x for name, x in settings.items() if x is not None}
    variants = variants_of(task, settings, models, vary or {})
    if output is not None:
        files = (kind.from_keywords(**each.settings).input_files() for each in variants)
        check_output(output, [data, *chain(*files)], PAGE)
        if Path(output).suffix.lower() not in (".html", ".htm"):
            raise GatewiseError(f"{output}: a comparison is a web page. Name a .html file.")

    sources, all_seeds = digests(data, y), range(first, first + seeds)
    with SubprocessRunner(isolate) as runner:
        runs = _Runs(runner, output, total=seeds * len(variants))
        # Seed by seed, so that a busy spell on the machine slows every variant alike.
        for seed in all_seeds:
            for variant in variants:
                seeded = variant.settings | {"seed": seed}
                key = identity(kind, seeded, sources)
                runs.add(variant, seed, key, partial(measure, task, data, y, seeded), metric)
            if not any(variant.runs for variant in variants):
                raise GatewiseError(_every_failure(variants))
    name = Path(data).name if isinstance(data, str | Path) else f"{task.capitalize()} models"
    comparison = Comparison(name, task, variants, tuple(all_seeds), metric)
    if output is not None:
        comparison.save(output)
    return comparison


class _Runs:
    """Measures what no earlier call has, and says how it is going."""

    def __init__(self, runner: SubprocessRunner, output: FilePath | None, total: int) -> None:
        self.runner, self.total, self.done = runner, total, 0
        self.folder = None if output is None else Path(output).expanduser().with_suffix(".runs")
        self.said: set[Note] = set()
        self.relayed: set[str] = set()

    def add(
        self,
        variant: Variant,
        seed: int,
        key: str,
        job: Callable[[], Measurement],
        metric: str | None,
    ) -> None:
        run, ending = self._kept(key), "from an earlier run"
        if run is None:
            try:
                result = self.runner.run(job)
            except KeyboardInterrupt:
                if self.folder is not None:
                    warn("Interrupted. Run the same command to go on from here.")
                raise
            self._relay(variant.name, result)
            if result.failure is None:
                run = replace(result.value, peak_memory=result.peak_memory)
                ending = f"{counted(run.steps, 'step')} in {number(run.seconds)} s"
                self._keep(key, run)
            else:
                variant.failures[seed] = result.failure
        self.done += 1
        start = f"[{self.done}/{self.total}] {variant.name}, seed {seed}"
        if run is None:
            note(f"{start}: failed.")
            return
        variant.runs[seed], metric = run, choose_metric(metric, run.signs)
        note(f"{start}: {metric} {number(run.metrics[metric])}, {ending}.")

    def _kept(self, key: str) -> Measurement | None:
        if self.folder is None:
            return None
        try:
            return Measurement.from_state(json.loads((self.folder / f"{key}.json").read_bytes()))
        except (FileNotFoundError, TypeError, ValueError):
            return None

    def _keep(self, key: str, run: Measurement) -> None:
        if self.folder is not None:
            self.folder.mkdir(exist_ok=True)
            with replacing(self.folder / f"{key}.json") as temporary:
                temporary.write_text(json.dumps(run.state()), encoding="utf-8")

    def _relay(self, name: str, result: JobResult) -> None:
        """How the data was read is told once. Each variant's first run gives its warnings."""
        if name in self.relayed:
            return
        self.relayed.add(name)
        first = not self.said
        for each in result.notes:
            if each not in self.said and (first or each.is_warning):
                self.said.add(each)
                emit(each._replace(text=f"{name}: {each.text}") if each.is_warning else each)


def _every_failure(variants: list[Variant]) -> str:
    reasons = {reason: variant.name for variant in variants for reason in variant.failures.values()}
    if len(reasons) == 1:
        return next(iter(reasons))
    return "every variant failed." + "".join(f"\n{name}: {why}" for why, name in reasons.items())
