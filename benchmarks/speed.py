"""The layers' speed beside torch and jax. Prints the tables of the speed page and draws its map.

Each case runs in a process of its own, since the allocator is chosen when a process starts.
"""

import itertools
import json
import os
import sys
from collections.abc import Iterable
from functools import partial, reduce
from statistics import geometric_mean
from typing import Any

import harness

# (steps, batch, input, hidden)
SIX = [
    (168, 64, 16, 64),
    (168, 64, 64, 32),
    (256, 64, 192, 128),
    (120, 32, 16, 128),
    (100, 32, 128, 256),
    (1000, 8, 16, 64),
]
STEPS, BATCHES, HIDDEN = (1, 4, 16, 64, 300), (1, 8, 32, 96), (48, 100, 192, 320)
GRID = [(steps, batch, 32, n) for n, batch, steps in itertools.product(HIDDEN, BATCHES, STEPS)]
LIQUID = [(100, 32, 16, 32)]
BUSY = [(5, 16, 32, 192), (30, 1, 32, 256), (24, 32, 16, 64), (168, 64, 16, 64)]
LONG = [(2000, 32, 16, 256)]
# With these, glibc keeps freed memory as tcmalloc does, and torch stops paying for fresh pages.
TUNED = dict.fromkeys(("MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"), "4000000000")
ROUNDS = 2  # over all the shapes. Each side keeps its best, so one disturbance spoils nothing
MODES = ("training", "inference")
CHART = harness.ROOT / "docs" / "images" / "speed.png"

# Each is a function of `speed_races`, the shapes to give it, and its other arguments. A case has
# the tuned allocator and two threads unless its name says otherwise.
CASES: dict[str, tuple[str, list[Any], dict[str, Any]]] = {
    "lstm": ("stock", SIX, {"kind": "LSTM", "seconds": 0.6}),
    "lstm-default": ("stock", SIX, {"kind": "LSTM", "seconds": 0.3}),
    "lstm-one-thread": ("stock", SIX, {"kind": "LSTM", "seconds": 0.3}),
    "gru": ("stock", SIX, {"kind": "GRU", "seconds": 0.3}),
    "bf16": ("bfloat16", SIX, {"seconds": 0.3}),
    "map": ("stock", GRID, {"kind": "LSTM", "seconds": 0.04}),
    "map-default": ("stock", GRID, {"kind": "LSTM", "seconds": 0.04}),
    "map-gru": ("stock", GRID, {"kind": "GRU", "seconds": 0.04}),
    "ragged": ("ragged", SIX, {"seconds": 0.3}),
    "layernorm": ("custom", SIX, {"kind": "layernorm", "seconds": 0.3}),
    "liquid": ("custom", LIQUID, {"kind": "liquid", "seconds": 0.3}),
    "busy": ("beside_a_busy_process", BUSY, {"seconds": 0.8}),
    "long-default": ("long_sequence", LONG, {"checkpoint": False}),
    "checkpoint-default": ("long_sequence", LONG, {"checkpoint": True}),
    "first-call": ("first_calls", LIQUID, {}),
}
Measured = dict[str, Any]  # by the label of a shape


def label(shape: Iterable[int]) -> str:
    return ", ".join(map(str, shape))


def least(a: Any, b: Any) -> Any:
    return {key: least(a[key], b[key]) for key in a} if isinstance(a, dict) else min(a, b)


def measure_here(case: str) -> Measured:
    import speed_races
    import torch

    torch.set_num_threads(1 if case.endswith("one-thread") else 2)
    name, shapes, options = CASES[case]
    race = partial(getattr(speed_races, name), **options)
    rounds = range(ROUNDS if name in ("stock", "bfloat16", "ragged") else 1)
    found = reduce(least, [{label(each): race(shape=each) for each in shapes} for _ in rounds])
    return found | ({"peak": speed_races.peak_flops()} if case == "lstm" else {})


def measure(case: str) -> Measured:
    for name in TUNED:
        os.environ.pop(name, None)
    os.environ.update({} if case.endswith("default") else TUNED)
    return json.loads(harness.run([sys.executable, __file__, "--here", case])["stdout"])


def ratios(
    found: Measured, shapes: list[Any], mode: str = "", rival: str = "theirs"
) -> list[float]:
    times = [found[label(shape)][mode] if mode else found[label(shape)] for shape in shapes]
    return [each[rival] / each["ours"] for each in times]


def print_ratios(title: str, columns: dict[str, list[float]], shapes: list[Any] = SIX) -> None:
    rows = [[label(s), *(f"{c[n]:.2f}" for c in columns.values())] for n, s in enumerate(shapes)]
    rows.append(["**Geometric mean**", *(f"**{geometric_mean(c):.2f}**" for c in columns.values())])
    print(f"\n## {title}\n\n{harness.table(['Steps, batch, input, hidden', *columns], rows)}")


def print_stock(results: dict[str, Measured]) -> None:
    names = {
        "`nn.LSTM`": "lstm",
        "Default allocator": "lstm-default",
        "One thread": "lstm-one-thread",
        "bfloat16": "bf16",
        "`nn.GRU`": "gru",
    }
    for mode in MODES:
        print_ratios(mode, {name: ratios(results[case], SIX, mode) for name, case in names.items()})
    maps = {
        "LSTM, each side with its better allocator": least(results["map"], results["map-default"]),
        "LSTM, tuned allocator": results["map"],
        "LSTM, default allocator": results["map-default"],
        "GRU": results["map-gru"],
    }
    rows = []
    for name, measured in maps.items():
        found = [ratios(measured, GRID, mode) for mode in MODES]
        summaries = (geometric_mean, min)
        rows.append([name, *(f"{summary(each):.2f}" for each in found for summary in summaries)])
    print("\n" + harness.table(["Map", "Training", "Worst", "Inference", "Worst"], rows))


def print_peak(found: Measured) -> None:
    rows = []
    for shape in SIX:
        steps, batch, width, hidden = shape
        work = 24 * steps * batch * (width + hidden) * hidden
        ours, theirs = (work / seconds for seconds in found[label(shape)]["training"].values())
        shares = (f"{each / found['peak']:.0%}" for each in (ours, theirs))
        rows.append([label(shape), f"{ours / 1e9:.0f}", *shares])
    print(f"\n## Share of the peak, {found['peak'] / 1e9:.0f} GFLOP/s\n")
    print(harness.table(["Steps, batch, input, hidden", "GFLOP/s", "Share", "`nn.LSTM`'s"], rows))


def print_custom(title: str, found: Measured, shapes: list[Any]) -> None:
    columns = {f"Loop, {mode}": ratios(found, shapes, mode) for mode in MODES}
    if "jax" in found[label(shapes[0])]["training"]:
        columns["`jax.lax.scan`, training"] = ratios(found, shapes, "training", "jax")
    print_ratios(title, columns, shapes)


def print_tables(results: dict[str, Measured]) -> None:
    print_stock(results)
    print_peak(results["lstm"])
    rivals = ("padded", "bucketed", "packed")
    print_ratios("Ragged", {n.title(): ratios(results["ragged"], SIX, rival=n) for n in rivals})
    print_custom("LayerNorm LSTM", results["layernorm"], SIX)
    print_custom("Liquid cell", results["liquid"], LIQUID)
    slowdowns = [each["all"] / each["one"] for each in results["busy"].values()]
    print_ratios("Beside a busy process", {"Two threads' time over one's": slowdowns}, BUSY)
    print()
    for case in ("long-default", "checkpoint-default", "first-call"):
        print(case, results[case])
    races = (each for case in results.values() for each in case.values() if isinstance(each, dict))
    errors = [each["errors"] for each in races if "errors" in each]
    print(
        "Largest errors: output {:.0e}, gradients {:.0e}".format(
            *map(max, zip(*errors, strict=True))
        )
    )


def draw(results: dict[str, Measured]) -> None:
    import numpy as np
    from matplotlib.colors import LogNorm
    from matplotlib.figure import Figure

    allocators = {"map": "tuned allocator", "map-default": "default allocator"}
    panels = list(itertools.product(allocators, MODES))
    figure = Figure(figsize=(9, 7.2), dpi=130, layout="constrained")
    grid = figure.subplots(len(panels), len(HIDDEN), sharex=True, sharey=True)
    for row, (case, mode) in zip(grid, panels, strict=True):
        found = np.reshape(ratios(results[case], GRID, mode), (len(HIDDEN), len(BATCHES), -1))
        row[0].set_ylabel(f"{mode.title()},\n{allocators[case]}\n\nbatch")
        for axes, values in zip(row, found, strict=True):
            axes.imshow(values, cmap="RdBu", norm=LogNorm(1 / 4, 4), aspect="auto")
            for (y, x), value in np.ndenumerate(values):
                ink = "white" if value > 2.3 else "black"
                axes.text(x, y, f"{value:.1f}", ha="center", va="center", size=9, color=ink)
            axes.set_xticks(range(len(STEPS)), map(str, STEPS))
            axes.set_yticks(range(len(BATCHES)), map(str, BATCHES))
            axes.spines[:].set_visible(False)
            axes.tick_params(length=0)
    for top, bottom, hidden in zip(grid[0], grid[-1], HIDDEN, strict=True):
        top.set_title(f"hidden {hidden}", size=10)
        bottom.set_xlabel("steps")
    figure.suptitle("How many times as fast as torch.nn.LSTM, on two threads", weight="bold")
    figure.savefig(CHART)


def main() -> None:
    options = harness.parser(__doc__, CASES).parse_args()
    saved = harness.Results("speed", options.fresh)
    results = {case: saved.get(case, partial(measure, case)) for case in options.cases}
    if results.keys() == CASES.keys():
        print_tables(results)
        draw(results)
    else:
        print(json.dumps(results, indent=1))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--here"]:
        print(json.dumps(measure_here(sys.argv[2])))
    else:
        main()
