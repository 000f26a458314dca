"""Test scores of `train classify` and `train regress` with their defaults, beside their peers'."""

import json
import statistics
import tempfile
from functools import cache, partial
from pathlib import Path
from subprocess import PIPE, Popen

import numpy as np
import pandas as pd
from harness import DATA, Results, gatewise, parser, spread, table
from sequences import SETS
from sklearn.ensemble import RandomForestClassifier

from gatewise import load

# Name -> the files, with {} for TRAIN or TEST, and then any flags.
PUBLIC = {
    "ArrowHead": ["ucr/ArrowHead_{}.ts"],
    "GunPoint": ["ucr/GunPoint_{}.ts"],
    "ItalyPowerDemand": ["ucr/ItalyPowerDemand_{}.ts"],
    "ACSF1": ["acsf1/ACSF1_{}.ts"],
    "ECG200": ["ecg200/ECG200_{}", "--label", 1, "--wide"],
    "JapaneseVowels": ["japanese_vowels/JapaneseVowels_{}.ts"],
}
ENGINES = DATA / "cmapss_fd001"


def files(name, seed, folder):
    """The training file, the test file and the flags that read them."""
    if name in PUBLIC:
        pattern, *flags = PUBLIC[name]
        return DATA / pattern.format("TRAIN"), DATA / pattern.format("TEST"), flags
    rng, paths = np.random.default_rng(seed), [folder / "train.csv", folder / "test.csv"]
    for path, training in zip(paths, (True, False), strict=True):
        examples = enumerate(zip(*SETS[name](rng, training), strict=True))
        runs = [pd.DataFrame(x).add_prefix("x").assign(run=n, label=y) for n, (x, y) in examples]
        pd.concat(runs).to_csv(path, index=False)
    return *paths, ["--id", "run", "--label", "label"]


def classify(name, seed, peer_python):
    with tempfile.TemporaryDirectory() as made:
        folder = Path(made)
        train, test, flags = files(name, seed, folder)
        cost = gatewise("train", "classify", train, *flags, "--seed", seed, "-o", folder / "m.gw")
        model = load(folder / "m.gw")
        report = model.evaluate(test)
        scores = {"gatewise": report["accuracy"], "calibration error": report["calibration_error"]}
        for part, share in (("filters alone", 1), ("recurrent alone", 0)):
            model.network.share.fill_(share)
            scores[part] = model.score(test)
        return cost | {"scores": scores | peers(model, train, test, seed, peer_python, folder)}


def peers(model, train, test, seed, python, folder):
    """They get the raw values as (sequences, channels, steps), with zeros after a short one."""
    parts = {"train": train, "test": test}
    read = {name: model.pipeline.read(file, answers=True) for name, file in parts.items()}
    longest, arrays = max(each.lengths.max() for each in read.values()), {}
    for name, each in read.items():
        runs = np.split(each.inputs.to_numpy(), each.offsets[1:-1])
        arrays[name] = np.stack([np.pad(x, ((0, longest - len(x)), (0, 0))).T for x in runs])
        arrays[f"{name}_labels"] = each.answers_for(per_step=False).to_numpy(str)
    x, new = (arrays[name].reshape(len(arrays[name]), -1) for name in parts)
    forest = RandomForestClassifier(random_state=seed).fit(x, arrays["train_labels"])
    scores = {"random forest": forest.score(new, arrays["test_labels"])}
    if python:
        np.savez(folder / "arrays.npz", seed=seed, **arrays)
        print(folder / "arrays.npz", file=minirocket(python).stdin, flush=True)
        scores["MiniRocket"] = float(minirocket(python).stdout.readline())
    return scores


@cache
def minirocket(python):
    """One process for all the runs, since it is slow to start. It ends with its input."""
    script = Path(__file__).with_name("minirocket.py")
    return Popen([python, script], stdin=PIPE, stdout=PIPE, text=True)


def remaining_life(seed):
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.gw")
        flags = ["--id", 1, "--time", 2, "--remaining-life", 125, "--seed", seed, "-o", model]
        cost = gatewise("train", "regress", ENGINES / "train_FD001.txt", *flags)
        test = [ENGINES / "test_FD001.txt", "--truth", ENGINES / "RUL_FD001.txt"]
        return cost | json.loads(gatewise("evaluate", model, *test, "--json")["stdout"])


def slowest(runs):
    return f"{max(each['cpu_seconds'] for each in runs):.0f}"


def main():
    options = parser(__doc__, [*PUBLIC, *SETS, "cmapss_fd001"])
    options.add_argument("--aeon", metavar="PYTHON", help="an interpreter that has aeon")
    arguments = options.parse_args()
    results, runs = Results("sensors", arguments.fresh), {}
    for name in arguments.cases:
        classifying = partial(classify, name, peer_python=arguments.aeon)
        measure = remaining_life if name == "cmapss_fd001" else classifying
        runs[name] = [results.get(f"{name}-{s}", partial(measure, s)) for s in arguments.seeds]

    if engines := runs.pop("cmapss_fd001", None):
        for metric in ("rmse", "rmse_uncapped", "coverage"):
            print(f"C-MAPSS {metric}: {spread([each['metrics'][metric] for each in engines], 2)}")
        print(f"C-MAPSS CPU seconds: {slowest(engines)}\n")
    lines, means = [], {}
    for name, seeds in runs.items():
        scores = 100 * pd.DataFrame([each["scores"] for each in seeds])
        means[name], others = scores.mean(), scores.mean()[1:].map("{:.1f}".format)
        lines.append([name, spread(scores["gatewise"].tolist()), *others, slowest(seeds)])
    if public := [means[name] for name in PUBLIC if name in means]:
        mean = [f"{statistics.fmean(column):.1f}" for column in zip(*public, strict=True)]
        lines.append(["Mean of the public sets", *mean, ""])
    if lines:
        print(table(["Set", *scores, "CPU seconds"], lines))


if __name__ == "__main__":
    main()
