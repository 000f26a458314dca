"""Accuracy and speed of the default forecaster on public data.

    python benchmarks/forecast.py [CASE ...] [--seeds 0 1 2] [--peers]

Only the horizon, the columns and the split are set; everything else is the default. Each run is
saved as it ends. `--peers` runs the other forecasters instead, which need statsforecast, lightgbm
and chronos-forecasting. `command`, `busy` and `crowded` time the command line on vic_elec: alone,
and beside one or three busy processes. `--release FOLDER` times another checkout beside it.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

import forecast_peers
import forecast_sets
import harness
import pandas as pd

BUSY_PROCESSES = {"command": 0, "busy": 1, "crowded": 3}
# A busy machine slows every step alike, so a part of the run shows it.
STEPS_BESIDE_OTHERS = 200
TURNS = 3  # the median passes over a first run that compiles its kernels


def accuracy(case, seed):
    import gatewise

    started = time.process_time()
    model = gatewise.Forecaster(seed=seed, **case.settings).fit(case.data)
    seconds = time.process_time() - started
    table = model.backtest(case.data, **case.backtest).dropna(subset="actual")
    covered = table["actual"].between(table["q0.1"], table["q0.9"])
    figures = {
        case.metric: case.score(table),
        "coverage": covered.mean(),
        "above": (table["actual"] > table["q0.9"]).mean(),
        "total": table["forecast"].sum() / table["actual"].sum(),
        "cpu seconds": seconds,
    }
    if case.settings is forecast_sets.VIC_COLUMNS:
        figures["coverage when hottest"] = covered[forecast_sets.hottest_hours()].mean()
    model.network.members = model.network.members[:1]
    figures["one network"] = case.score(model.backtest(case.data, **case.backtest))
    _keep_skip_path_alone(model, case)
    return figures | {"skip path": case.score(model.backtest(case.data, **case.backtest))}


def _keep_skip_path_alone(model, case):
    """Leave the linear forecast, fitted on all the rows that the model learned."""
    from gatewise.tasks.forecast.training import plan, skip
    from gatewise.tasks.forecast.training.examples import WindowExamples

    pipeline, settings = model.pipeline, model.settings
    split = plan.split(pipeline.source.read(case.data), settings)
    stops = split.seen if settings.model.refit else split.train
    examples = WindowExamples(pipeline, pipeline.panel(split.grid), 0 * stops, stops)
    fit = skip.SkipFit(examples, settings.model.loss == "mae", final=True)
    skip.blend(model.network, fit.weights(model.history[0].diagnostics["pull"]), 0.0)


def peer(name, case):
    return {case.metric: case.score(forecast_peers.PEERS[name](case))}


def command(busy, release):
    """Median wall seconds of `train forecast`, start-up included. The variants take turns."""
    flags = [word for name, x in forecast_sets.VIC_COLUMNS.items() for word in (f"--{name}", x)]
    flags += ["--max-steps", STEPS_BESIDE_OTHERS] if busy else []
    variants = {"seconds": {}}
    if busy:
        variants["one thread"] = {"OMP_NUM_THREADS": "1"}
    elif release:
        variants["release"] = {"PYTHONPATH": str(Path(release, "src").resolve())}
    others = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(busy)]
    times = {name: [] for name in variants}
    try:
        for name, variables in TURNS * list(variants.items()):
            with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, variables):
                arguments = ("train", "forecast", forecast_sets.VIC, *flags, "-o", f"{folder}/m.gw")
                times[name].append(harness.gatewise(*arguments)["seconds"])
    finally:
        for process in others:
            process.kill()
    return {name: statistics.median(each) for name, each in times.items()}


def measure(name, seed, results, arguments):
    if name in BUSY_PROCESSES:
        return results.get(name, partial(command, BUSY_PROCESSES[name], arguments.release))
    key = f"{name}-{'peer' if arguments.peers else seed}"
    run = partial(peer, name) if arguments.peers else partial(accuracy, seed=seed)
    if name in forecast_sets.SETS:
        return results.get(key, lambda: run(forecast_sets.SETS[name]()))
    cases = enumerate(forecast_sets.GROUPS[name]())
    each = pd.DataFrame([results.get(f"{key}-{i}", partial(run, case)) for i, case in cases])
    longest = {} if arguments.peers else {"cpu seconds": each["cpu seconds"].max()}
    return each.mean().to_dict() | longest


def main():
    parser = harness.parser(__doc__, [*forecast_sets.SETS, *forecast_sets.GROUPS, *BUSY_PROCESSES])
    parser.add_argument("--peers", action="store_true")
    parser.add_argument("--release", metavar="FOLDER")
    arguments = parser.parse_args()
    results = harness.Results("forecast", arguments.fresh)
    for name in arguments.cases:
        if arguments.peers and name not in forecast_peers.PEERS:
            continue
        seeds = [0] if arguments.peers or name in BUSY_PROCESSES else arguments.seeds
        runs = [measure(name, seed, results, arguments) for seed in seeds]
        figures = (f"{key} {harness.spread([run[key] for run in runs], 3)}" for key in runs[0])
        print(f"{name}: {', '.join(figures)}", flush=True)


if __name__ == "__main__":
    main()
