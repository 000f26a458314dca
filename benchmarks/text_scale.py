"""The text classifier on 200,000 synthetic reviews: peak memory, and speed against nn.LSTM."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import harness
import numpy as np

REVIEWS, LONGEST, WORDS = 200_000, 256, 50_000
MODEL = {"label": "label", "text": "review", "embedding": 200, "hidden": 128}
BATCH = 64


def write_reviews(path: Path) -> None:
    """Lengths are uniform and words follow Zipf's law. Two words give the label away."""
    rng = np.random.default_rng(0)
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
    sizes = (2 + np.log(np.arange(WORDS) + 1) * 0.6).astype(int)
    words = np.array(["".join(rng.choice(letters, size)) for size in sizes], dtype=object)
    cumulative = np.cumsum(1 / np.arange(1, WORDS + 1))
    with path.open("w") as file:
        file.write("label,review\n")
        for length in rng.integers(1, LONGEST + 1, REVIEWS):
            label = rng.integers(2)
            review = words[np.searchsorted(cumulative, rng.random(length) * cumulative[-1])]
            review[rng.integers(length)] = ("awful", "superb")[label]
            file.write(f"{label},{' '.join(review)}\n")


def memory(reviews: Path, model: Path, steps: int) -> dict[str, Any]:
    """`gatewise train` on the whole file."""
    flags = [word for name, value in MODEL.items() for word in (f"--{name}", value)]
    budget = ["--max-steps", steps, "--valid-every", steps]
    return harness.gatewise("train", "classify", reviews, *flags, *budget, "-o", model)


def speed(reviews: Path, model: Path, steps: int) -> dict[str, float]:
    """Seconds that each side takes to train once on the same reviews, by turns."""
    import pandas as pd
    import torch

    import gatewise
    from gatewise.train import Batch, Sampler, TrainSettings, fit

    class PaddedLSTM(torch.nn.LSTM):
        def forward(self, x: torch.Tensor, lengths: torch.Tensor) -> Any:
            return super().forward(x)

    ours, stock = gatewise.load(model), gatewise.load(model)
    stock.network.recurrent = PaddedLSTM(200, 128, batch_first=True, bidirectional=True)
    pipeline = ours.pipeline
    texts = pipeline.read(pd.read_csv(reviews, nrows=steps * BATCH), labels=True)
    encoded, labels = pipeline.encode(texts), texts.labels.to_numpy(dtype=np.int64)

    def timed(estimator: Any, sampler: Sampler, first: int, count: int) -> float:
        def batch(step: int) -> Batch:
            rows = sampler.rows(first + step)
            return Batch(pipeline.lexicon.inputs(encoded, rows), labels[rows])

        started = time.perf_counter()
        fit(estimator.network, batch, estimator.loss, TrainSettings(max_steps=count, average=0.99))
        return time.perf_counter() - started

    sides = {
        "gatewise": (ours, Sampler(len(labels), BATCH, 0, texts.corpus.lengths)),
        "nn.LSTM": (stock, Sampler(len(labels), BATCH, 0)),
    }
    seconds = dict.fromkeys(sides, 0.0)
    for side in sides.values():
        timed(*side, 0, 2)
    for turn in np.array_split(np.arange(steps), 4):
        for name, side in sides.items():
            seconds[name] += timed(*side, int(turn[0]), len(turn))
    return {**seconds, "threads": torch.get_num_threads()}


def main() -> None:
    parser = harness.parser(__doc__, ("memory", "speed"))
    parser.add_argument("--steps", type=int, default=100, help="an epoch is 3,125")
    options = parser.parse_args()
    results = harness.Results("text-scale", options.fresh)
    reviews, model = results.folder / "synthetic-reviews.csv", results.folder / "reviews.gw"
    if not reviews.exists():
        write_reviews(reviews)

    def measured(measure: Callable[..., Any]) -> Any:
        key = f"{measure.__name__}-{options.steps}"
        return results.get(key, lambda: measure(reviews, model, options.steps))

    if "memory" in options.cases or not model.exists():
        print(f"Peak memory: {measured(memory)['peak_mb']:,.0f} MB")
    if "speed" in options.cases:
        seconds = measured(speed)
        print(
            f"{options.steps * BATCH:,} reviews, {seconds['threads']} threads: "
            f"{seconds['gatewise']:.1f} s against {seconds['nn.LSTM']:.1f} s on padded nn.LSTM, "
            f"{seconds['nn.LSTM'] / seconds['gatewise']:.2f} times as fast"
        )


if __name__ == "__main__":
    main()
