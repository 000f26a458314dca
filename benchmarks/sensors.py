"""Test scores of `train classify` and `train regress` with their defaults, on four public sets."""

import json
import tempfile
from functools import partial
from pathlib import Path

from harness import DATA, Results, gatewise, parser, spread, table

ENGINES = DATA / "cmapss_fd001"
# Name -> the arguments of train, those of evaluate, and the metrics to show.
CASES = {
    "japanese_vowels": (
        ["classify", DATA / "japanese_vowels/JapaneseVowels_TRAIN.ts"],
        [DATA / "japanese_vowels/JapaneseVowels_TEST.ts"],
        ["accuracy"],
    ),
    "ecg200": (
        ["classify", DATA / "ecg200/ECG200_TRAIN", "--label", 1, "--wide"],
        [DATA / "ecg200/ECG200_TEST"],
        ["accuracy"],
    ),
    "acsf1": (
        ["classify", DATA / "acsf1/ACSF1_TRAIN.ts"],
        [DATA / "acsf1/ACSF1_TEST.ts"],
        ["accuracy"],
    ),
    "cmapss_fd001": (
        ["regress", ENGINES / "train_FD001.txt", "--id", 1, "--time", 2, "--remaining-life", 125],
        [ENGINES / "test_FD001.txt", "--truth", ENGINES / "RUL_FD001.txt"],
        ["rmse", "rmse_uncapped", "coverage"],
    ),
}
PERCENTAGES = ("accuracy", "coverage")


def measure(name, seed):
    train, evaluate, _ = CASES[name]
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.gw")
        cost = gatewise("train", *train, "--seed", seed, "-o", model)
        report = json.loads(gatewise("evaluate", model, *evaluate, "--json")["stdout"])
    baseline = next(iter(report["baselines"].values()))
    return {**cost, "metrics": report["metrics"], "baseline": baseline}


def rows(name, runs):
    cost = [f"{max(run[key] for run in runs):.0f}" for key in ("seconds", "peak_mb")]
    for metric in CASES[name][2]:
        scale = 100 if metric in PERCENTAGES else 1
        baseline = runs[0]["baseline"].get(metric)
        scores = spread([run["metrics"][metric] * scale for run in runs])
        yield [name, metric, scores, "" if baseline is None else f"{baseline * scale:.1f}", *cost]


def main():
    arguments = parser(__doc__, CASES).parse_args()
    results, lines = Results("sensors", arguments.fresh), []
    for name in arguments.cases:
        runs = [results.get(f"{name}-{s}", partial(measure, name, s)) for s in arguments.seeds]
        lines += rows(name, runs)
    print(table(["Set", "Metric", "Mean (range)", "Baseline", "Slowest, s", "Peak MB"], lines))


if __name__ == "__main__":
    main()
