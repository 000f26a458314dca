"""Time a task's training step on the CPU and on a GPU, and see which `--device auto` takes.

    python benchmarks/gpu_training.py [CASE ...]

The data is synthetic, since only its sizes count. The CPU may use all its cores.
"""

import itertools
import statistics
import time
import warnings
from contextlib import suppress
from functools import partial

import harness
import numpy as np
import pandas as pd
import torch

import gatewise
from gatewise.train import Callback
from gatewise.train.objective import device_of

WARM_UP, TIMED = 5, 15
RANDOM = np.random.default_rng(0)
HOURS = pd.date_range("2024-01-01", periods=8760, freq="h")
LOAD = pd.DataFrame({"time": HOURS, "heat": RANDOM.normal(size=8760)})
LOAD["load"] = np.sin(HOURS.hour / 4) + LOAD["heat"] ** 2
RUNS = pd.DataFrame(RANDOM.normal(size=(20_000, 8)), columns=list("abcdefgh"))
RUNS["run"], RUNS["left"] = RUNS.index // 200, 200 - RUNS.index % 200
WORDS = np.array(["".join(RANDOM.choice(list("etaoinshrdlu"), 5)) for _ in range(2000)])
TOKENS = pd.DataFrame({"word": RANDOM.choice(WORDS, 20_000), "sentence": np.arange(20_000) // 20})
TOKENS["tag"] = TOKENS["word"].str[0]
TEXT = [" ".join(RANDOM.choice(WORDS, 50_000))]
CASES = {
    "forecast": (
        partial(gatewise.Forecaster, time="time", target="load", known="heat", horizon=24),
        LOAD,
    ),
    "regress": (partial(gatewise.Regressor, id="run", target="left"), RUNS),
    "tag": (partial(gatewise.Tagger, id="sentence", token="word", tag="tag"), TOKENS),
    "generate": (gatewise.Generator, TEXT),
}


class Enough(Exception):
    pass


class Stopwatch(Callback):
    """Ends the fit after some steps. Each has waited for the GPU, to read its loss."""

    def __init__(self, steps):
        self.steps, self.times = steps, []

    def on_step(self, run):
        self.times.append(time.perf_counter())
        self.device = device_of(run.model).type
        if len(self.times) == self.steps:
            raise Enough


def watched(name, steps, **settings):
    estimator, data = CASES[name]
    watch = Stopwatch(steps)
    with suppress(Enough), warnings.catch_warnings(action="ignore"):
        estimator(**settings).fit(data, callbacks=[watch])
    return watch


def measure(name, cell, hidden):
    settings = {"cell": cell, **({"hidden": hidden} if hidden else {})}
    found = {"auto": watched(name, 1, **settings).device}
    for device in ("cpu", "cuda"):
        times = watched(name, WARM_UP + TIMED, device=device, **settings).times
        found[device] = 1000 * statistics.median(np.diff(times)[-TIMED:])
    return found


def main():
    parser = harness.parser(__doc__, CASES)
    parser.add_argument("--cells", nargs="+", default=["lstm", "layernorm-lstm"])
    parser.add_argument("--hidden", type=int, nargs="+", default=[0, 256], help="0: the default")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        print("Skipped: torch finds no GPU here.")
        return
    gpu, results = torch.cuda.get_device_name(), harness.Results("gpu_training", options.fresh)
    rows = []
    for case in itertools.product(options.cases, options.cells, options.hidden):
        found = results.get(" ".join(map(str, (gpu, *case))), partial(measure, *case))
        figures = f"{found['cpu']:.1f}", f"{found['cuda']:.1f}", found["auto"]
        rows.append((*case[:2], case[2] or "default", *figures))
    print(f"{gpu} beside {torch.get_num_threads()} threads, torch {torch.__version__}\n")
    print(harness.table(("Task", "Cell", "Hidden", "CPU, ms", "GPU, ms", "`auto` takes"), rows))


if __name__ == "__main__":
    main()
