"""Labelled texts for the benchmarks, each set as a training and a test table."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from harness import DATA

Split = tuple[pd.DataFrame, pd.DataFrame]
SYLLABLES = [c + v for c in "bdfgklmnprstvz" for v in "aeiou"]


def mpqa() -> Split:
    return _every_fifth(_lines("mpqa/mpqa.all"))


def waimai() -> Split:
    reviews = pd.read_csv(DATA / "waimai_10k" / "waimai_10k.csv")
    return _every_fifth(reviews.rename(columns={"review": "text"}))


def sst5_rare() -> Split:
    """sst5 with a tenth of its most positive class, which is then about 2% of the rows."""

    def thinned(part: str) -> pd.DataFrame:
        table = _lines(f"sst5/stsa.fine.{part}")
        return table[(table["label"] != 4) | (table.groupby("label").cumcount() % 10 == 0)]

    return thinned("train"), thinned("test")


def topics() -> Split:
    """Synthetic articles. Each of eight topics favours some words, and order means nothing."""
    rng = np.random.default_rng(0)
    words = _invented_words(rng, 8000)
    favoured = rng.random((8, len(words))) < 0.08
    favoured[:, :50] = False
    chances = np.where(favoured, 5, 1) / np.arange(3, len(words) + 3)
    chances /= chances.sum(axis=1, keepdims=True)
    labels = rng.integers(8, size=6000)
    texts = [" ".join(rng.choice(words, rng.integers(15, 90), p=chances[k])) for k in labels]
    return _every_fifth(pd.DataFrame({"label": labels, "text": texts}))


def questions() -> Split:
    """Synthetic questions of six kinds, one of them 1.6% of the rows.

    The opening words tell the kind, or else the first noun does. Later nouns are of any kind.
    """
    rng = np.random.default_rng(0)
    kinds = {
        "abbreviation": (0.016, ["what does", "what is"]),
        "description": (0.214, ["why is", "how does", "what is"]),
        "entity": (0.23, ["name a", "what is"]),
        "person": (0.22, ["who is", "name a"]),
        "place": (0.15, ["where is", "what is"]),
        "number": (0.17, ["how many", "when is", "how does"]),
    }
    words = _invented_words(rng, 3600)
    nouns, others = words[:600].reshape(6, 100), words[600:]

    def common(among: np.ndarray, count: int) -> list[str]:
        chances = 1 / np.arange(2, len(among) + 2)
        return rng.choice(among, count, p=chances / chances.sum()).tolist()

    rows = []
    for kind in rng.choice(6, 6500, p=[share for share, _ in kinds.values()]):
        name = list(kinds)[kind]
        opening = rng.choice(kinds[name][1] if rng.random() < 0.5 else ["what", "which"])
        later = common(others, rng.integers(2, 7)) + common(nouns[rng.integers(6)], rng.integers(3))
        parts = [opening, *common(others, rng.integers(2)), *common(nouns[kind], 1)]
        rows.append((name, " ".join([*parts, *rng.permutation(later), "?"])))
    return _every_fifth(pd.DataFrame(rows, columns=["label", "text"]))


SETS: dict[str, Callable[[], Split]] = {
    "mpqa": mpqa,
    "waimai": waimai,
    "sst5-rare": sst5_rare,
    "topics": topics,
    "questions": questions,
}


def _lines(name: str) -> pd.DataFrame:
    lines = (DATA / name).read_text("utf-8", errors="replace").splitlines()
    return pd.DataFrame({"label": [int(x[0]) for x in lines], "text": [x[2:] for x in lines]})


def _every_fifth(table: pd.DataFrame) -> Split:
    return table[table.index % 5 != 4], table[table.index % 5 == 4]


def _invented_words(rng: np.random.Generator, count: int) -> np.ndarray:
    words = ("".join(rng.choice(SYLLABLES, rng.integers(2, 5))) for _ in range(2 * count))
    return np.array(list(dict.fromkeys(words))[:count])
