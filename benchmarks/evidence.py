"""Test common advice about LSTMs, and write the page docs/benchmarks/what-helps.md.

Every run is saved, so the script can be stopped and started again.
"""

import argparse
import logging
import sys
import time
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import product
from statistics import fmean, median, stdev
from unittest.mock import patch

import harness
import joblib
import torch
from evidence_questions import BENCHES, QUESTIONS

from gatewise.estimator.report import usual_sign
from gatewise.registry import settings_of
from gatewise.studies.display import plus_minus
from gatewise.studies.measuring import measure
from gatewise.studies.noise import difference
from gatewise.studies.variants import changed
from gatewise.tasks.shared.preparation import Preparation
from gatewise.wording import counted

PAGE = harness.ROOT / "docs" / "benchmarks" / "what-helps.md"
TEMPLATE = harness.ROOT / "benchmarks" / "evidence_page.md"
VALIDATIONS = 5
METRIC_NAMES = {"mae": "MAE ↓", "rmse": "RMSE ↓", "accuracy": "accuracy ↑"}


def choice_of(name, variant):
    """A variant's value may be a table, with an entry for each data set."""
    variant = {k: v.get(name, v) if isinstance(v, dict) else v for k, v in variant.items()}
    choice = BENCHES[name].settings | variant
    if choice["cell"] in ("rnn", "lru", "mamba", "transformer", "linear"):
        choice.pop("forget_bias", None)
    return choice


def unscaled(frame, settings, fit=Preparation.fit):
    fitted = fit(frame, settings)
    scaler = replace(fitted.scaler, mean=0 * fitted.scaler.mean, scale=fitted.scaler.scale**0)
    return replace(fitted, scaler=scaler)


def trained(bench, choice):
    kind = settings_of(bench.task)
    scaling = patch.object(Preparation, "fit", unscaled) if "raw" in choice else nullcontext()
    settings = changed(kind, {}, {name: value for name, value in choice.items() if name != "raw"})
    if "refit" in kind.declared():
        settings["refit"] = False
    started = time.process_time()
    with scaling:
        run = measure(bench.task, *bench.read(), settings)
    cost = time.process_time() - started
    return {"score": run.metrics[bench.metric], "cpu_seconds": cost, **run.state()}


class OutOfTime(Exception):
    pass


class Runs:
    def __init__(self, arguments):
        self.seeds, self.scale = arguments.seeds, arguments.scale
        self.results, self.made = harness.Results("evidence", arguments.fresh), {}
        self.deadline, self.missing = time.monotonic() + 60 * arguments.minutes, 0

    def make(self, name, variant, seed):
        """Load a run, or train it if there is time left."""
        key, choice = self._keyed(name, variant, seed)
        try:
            if key not in self.made:
                self.made[key] = self.results.get(key, partial(self._train, name, variant, choice))
        except OutOfTime:
            self.missing += 1

    def values(self, name, variant, field="score"):
        keys = (self._keyed(name, variant, seed)[0] for seed in self.seeds)
        return [self.made[key][field] for key in keys if key in self.made]

    def steps(self, name):
        return round(BENCHES[name].steps * self.scale)

    def seconds(self, name=""):
        runs = self.made.items()
        return [run["cpu_seconds"] for key, run in runs if name in (key.rpartition("-")[0], "")]

    def _keyed(self, name, variant, seed):
        choice = choice_of(name, variant) | {"max_steps": self.steps(name), "seed": seed}
        choice["valid_every"] = max(1, self.steps(name) // VALIDATIONS)
        return f"{name}-{joblib.hash(repr(sorted(choice.items())))[:12]}", choice

    def _train(self, name, variant, choice):
        if time.monotonic() > self.deadline:
            raise OutOfTime
        run = trained(BENCHES[name], choice)
        print(f"{name} {variant}: {run['score']:.4g} in {run['cpu_seconds']:.1f} s", flush=True)
        return run


def verdict(runs, name, variant):
    """Beside the data set's reference: "better", "worse" or "noise"; None without every seed."""
    if choice_of(name, variant) == choice_of(name, {}):
        return "reference"
    scores, reference = runs.values(name, variant), runs.values(name, {})
    if min(len(scores), len(reference)) < len(runs.seeds):
        return None
    gap = difference(scores, reference, usual_sign(BENCHES[name].metric))
    return "noise" if not gap.is_clear else "worse" if gap.worse_by > 0 else "better"


def entry(runs, name, variant, timed):
    scores = runs.values(name, variant)
    if not scores:
        return "not run"
    figure = plus_minus(fmean(scores), stdev(scores) if len(scores) > 1 else None)
    if len(scores) < len(runs.seeds):
        figure += f", {counted(len(scores), 'seed')}"
    forms = {"reference": "{} (reference)", "better": "**{}** better", "worse": "{} worse"}
    cost = f"; {median(runs.values(name, variant, 'cpu_seconds')):.0f} s" * timed
    return forms.get(verdict(runs, name, variant), "{}").format(figure) + cost


def section(runs, question):
    names = question.benches
    header = [f"{name}: {METRIC_NAMES.get(BENCHES[name].metric, 'loss ↓')}" for name in names]
    rows = [
        [label, *(entry(runs, name, variant, question.timed) for name in names)]
        for label, variant in question.variants.items()
    ]
    parts = [f"## {question.title}", question.note, harness.table(["", *header], rows)]
    return "\n\n".join(filter(None, parts))


def summary(runs):
    def row(question):
        found = {"better": [], "noise": [], "worse": []}
        for label, variant in question.variants.items():
            verdicts = {name: verdict(runs, name, variant) for name in question.benches}
            clear = {"better", "worse"} & {*verdicts.values()}
            for kind in clear or {"noise"}:
                if names := [name for name in verdicts if verdicts[name] == kind]:
                    found[kind].append(f"{label} ({', '.join(names)})")
        return [question.title, *("; ".join(labels) for labels in found.values())]

    return harness.table(["", "Helped", "No clear effect", "Hurt"], map(row, QUESTIONS))


def page(runs):
    sections = "\n\n".join(section(runs, question) for question in QUESTIONS)
    data = [
        [name, bench.about or "Synthetic recall.", runs.steps(name), f"{median(seconds):.1f}"]
        for name, bench in BENCHES.items()
        if (seconds := runs.seconds(name))
    ]
    return TEMPLATE.read_text(encoding="utf-8").format(
        summary=summary(runs),
        sections=sections,
        data=harness.table(["Data", "Task", "Updates", "Seconds a run"], data),
        seeds=len(runs.seeds),
        scale=runs.scale,
        runs=len(runs.made),
        typical=median(runs.seconds()),
        minutes=sum(runs.seconds()) / 60,
    )


def main():
    parser = harness.parser(__doc__, BENCHES)
    parser.formatter_class = argparse.ArgumentDefaultsHelpFormatter
    parser.add_argument("--scale", type=float, default=1, help="multiply every run's updates")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="then stop")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    logging.getLogger("gatewise").setLevel(logging.ERROR)
    runs = Runs(arguments)
    for seed, name, question in product(arguments.seeds, arguments.cases, QUESTIONS):
        for variant in question.variants.values() if name in question.benches else ():
            runs.make(name, variant, seed)
    if set(arguments.cases) == set(BENCHES):
        PAGE.write_text(page(runs), encoding="utf-8")
        print(f"Wrote {PAGE}")
    if runs.missing:
        sys.exit("Out of time. Run the same command to go on.")


if __name__ == "__main__":
    main()
