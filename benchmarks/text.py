"""Accuracy of the text tasks with default settings, through the command line."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import harness
from harness import DATA

VECTORS = ("--vectors", "sentence-transformers/all-MiniLM-L6-v2")

# A case gives the arguments of `gatewise train`, and the test file.
Case = tuple[list[Any], Path]


def sst(name: str, stem: str, options: tuple[str, ...], folder: Path) -> Case:
    train, dev, test = (DATA / name / f"{stem}.{part}" for part in ("train", "dev", "test"))
    return ["classify", train, "--format", "label-text", "--valid", dev, *options], test


def sst3(folder: Path) -> Case:
    """The five classes of sst5, folded to three."""
    folded = ["negative", "negative", "neutral", "positive", "positive"]
    for part in ("train", "dev", "test"):
        lines = (DATA / "sst5" / f"stsa.fine.{part}").read_text("utf-8").splitlines(keepends=True)
        text = "".join(folded[int(line[0])] + line[1:] for line in lines)
        (folder / f"sst3.{part}").write_text(text, "utf-8")
    options = ["--format", "label-text", "--valid", folder / "sst3.dev", *VECTORS]
    return ["classify", folder / "sst3.train", *options], folder / "sst3.test"


def waimai(folder: Path) -> Case:
    import pandas as pd

    reviews = pd.read_csv(DATA / "waimai_10k" / "waimai_10k.csv")
    train, test = folder / "waimai-train.csv", folder / "waimai-test.csv"
    reviews[reviews.index % 5 != 4].to_csv(train, index=False)
    reviews[reviews.index % 5 == 4].to_csv(test, index=False)
    return ["classify", train, "--label", "label", "--text", "review"], test


def partut(folder: Path) -> Case:
    train, test = (
        DATA / "ud_english_partut" / f"en_partut-ud-{part}.conllu" for part in ("train", "test")
    )
    return ["tag", train], test


def shakespeare(folder: Path) -> Case:
    text = (DATA / "tinyshakespeare" / "input.txt").read_text("utf-8")
    cut = len(text) * 9 // 10
    train, test = folder / "first-90.txt", folder / "last-10.txt"
    train.write_text(text[:cut], "utf-8")
    test.write_text(text[cut:], "utf-8")
    return ["generate", train], test


CASES: dict[str, Callable[[Path], Case]] = {
    "sst2": partial(sst, "sst2", "stsa.binary", ()),
    "sst2-vectors": partial(sst, "sst2", "stsa.binary", VECTORS),
    "sst5-vectors": partial(sst, "sst5", "stsa.fine", VECTORS),
    "sst3-vectors": sst3,
    "waimai": waimai,
    "partut": partut,
    "shakespeare": shakespeare,
}


def measure(case: str, seed: int, folder: Path) -> dict[str, Any]:
    arguments, test = CASES[case](folder)
    model = folder / f"{case}-{seed}.gw"
    trained = harness.gatewise("train", *arguments, "--seed", seed, "-o", model)
    report = json.loads(harness.gatewise("evaluate", model, test, "--json")["stdout"])
    headline = next(iter(report["metrics"]))
    return {
        "metric": headline,
        "score": report["metrics"][headline],
        "baseline": next(iter(report["baselines"].values()))[headline],
        **{name: trained[name] for name in ("seconds", "cpu_seconds", "peak_mb")},
    }


def row(case: str, runs: list[dict[str, Any]]) -> list[str]:
    scale, digits = (100, 1) if runs[0]["metric"] == "accuracy" else (1, 3)
    return [
        case,
        runs[0]["metric"],
        harness.spread([run["score"] * scale for run in runs], digits),
        f"{runs[0]['baseline'] * scale:.{digits}f}",
        f"{max(run['cpu_seconds'] for run in runs):.0f}",
    ]


def main() -> None:
    options = harness.parser(__doc__, CASES).parse_args()
    results, rows = harness.Results("text", options.fresh), []
    for case in options.cases:
        seeds = options.seeds[:1] if case == "shakespeare" else options.seeds
        runs = [
            results.get(f"{case}-{seed}", partial(measure, case, seed, results.folder))
            for seed in seeds
        ]
        rows.append(row(case, runs))
    print(harness.table(["Set", "Metric", "Test score", "Baseline", "Processor seconds"], rows))


if __name__ == "__main__":
    main()
