"""Accuracy of the text tasks with default settings, through the command line."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import harness
import numpy as np
from harness import DATA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from text_sets import SETS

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


def labelled(name: str, folder: Path) -> Case:
    train, test = folder / f"{name}-train.csv", folder / f"{name}-test.csv"
    for table, path in zip(SETS[name](), (train, test), strict=True):
        table.to_csv(path, index=False)
    return ["classify", train, "--label", "label", "--text", "text"], test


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
    **{name: partial(labelled, name) for name in SETS},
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
        "calibration_error": report["metrics"].get("calibration_error"),
        "unseen": (report["unseen"] or report)["metrics"][headline],
        "linear": report["baselines"].get("linear model", {}).get(headline),
        "baseline": next(iter(report["baselines"].values()))[headline],
        **{name: trained[name] for name in ("seconds", "cpu_seconds", "peak_mb")},
    }


def tf_idf(name: str) -> float:
    """The test accuracy of TF-IDF with logistic regression, tuned on some training rows."""
    train, test = SETS[name]()
    tokens = {"analyzer": "char"} if name == "waimai" else {"token_pattern": r"\S+"}

    def accuracy(choice: tuple[int, float], fit: Any, scored: Any) -> float:
        counts = TfidfVectorizer(ngram_range=(1, choice[0]), sublinear_tf=True, **tokens)
        model = make_pipeline(counts, LogisticRegression(C=choice[1], max_iter=1000))
        return model.fit(fit["text"], fit["label"]).score(scored["text"], scored["label"])

    valid = np.arange(len(train)) % 5 == 4
    choices = [(longest, c) for longest in (1, 2) for c in (1, 3, 10, 30)]
    best = max(choices, key=lambda choice: accuracy(choice, train[~valid], train[valid]))
    return accuracy(best, train, test)


def row(case: str, runs: list[dict[str, Any]], peer: float | None) -> list[str]:
    scale, digits = (100, 1) if runs[0]["metric"] == "accuracy" else (1, 3)

    def spread(key: str, scale: float = scale, digits: int = digits) -> str:
        values = [run[key] * scale for run in runs if run[key] is not None]
        return harness.spread(values, digits) if values else ""

    return [
        case,
        spread("score"),
        spread("unseen").split()[0],
        f"{runs[0]['baseline'] * scale:.{digits}f}",
        spread("linear").partition(" ")[0],
        "" if peer is None else f"{100 * peer:.1f}",
        spread("calibration_error", 1, 3),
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
        peer = results.get(f"{case}-tf-idf", partial(tf_idf, case)) if case in SETS else None
        rows.append(row(case, runs, peer))
    header = ["Set", "Test score", "Not learned", "Trivial baseline", "Linear part", "TF-IDF"]
    print(harness.table([*header, "Calibration error", "Processor seconds"], rows))


if __name__ == "__main__":
    main()
