"""Training speed, forward and backward, beside torch's layers. Prints tables and draws the chart.

Both sides are warmed, take turns on the same tensors, and compute the gradient of the input and
of every weight. A ratio is the median over those turns.
"""

import json
import os
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import harness
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

import gatewise.nn

# (steps, batch, input, hidden)
SIX = [
    (168, 64, 16, 64),
    (168, 64, 64, 32),
    (256, 64, 192, 128),
    (120, 32, 16, 128),
    (100, 32, 128, 256),
    (1000, 8, 16, 64),
]
AWKWARD = [
    (100, 37, 7, 50),
    (100, 37, 7, 100),
    (168, 1, 16, 64),
    (100, 1, 64, 256),
    (100, 1, 128, 512),
    (100, 32, 128, 512),
]
LONG = (2000, 32, 16, 256)
THREADS, TURNS, SECONDS = 2, 15, 1.5
CHART = harness.ROOT / "docs" / "images" / "speed.png"


class LayerNormLSTM(nn.Module):
    """A user's cell, which gatewise knows nothing about."""

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.input = nn.Linear(input_size, 4 * hidden_size, bias=False)
        self.hidden = nn.Linear(hidden_size, 4 * hidden_size, bias=False)
        self.input_norm = nn.LayerNorm(4 * hidden_size)
        self.hidden_norm = nn.LayerNorm(4 * hidden_size)
        self.cell_norm = nn.LayerNorm(hidden_size)
        # At a gain of 1 the cell is chaotic, and no two roundings of it can be compared.
        nn.init.constant_(self.hidden_norm.weight, 0.25)

    def forward(self, x: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        h, c = state
        gates = self.input_norm(self.input(x)) + self.hidden_norm(self.hidden(h))
        i, f, g, o = gates.chunk(4, dim=1)
        c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
        return torch.sigmoid(o) * torch.tanh(self.cell_norm(c)), c


class Loop(nn.Module):
    def __init__(self, cell: nn.Module, hidden_size: int) -> None:
        super().__init__()
        self.cell, self.hidden_size = cell, hidden_size

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        h = c = x.new_zeros(x.shape[1], self.hidden_size)
        outputs = []
        for step in x.unbind():
            h, c = self.cell(step, (h, c))
            outputs.append(h)
        return torch.stack(outputs), c


def training_step(layer: nn.Module, x: Tensor | PackedSequence, dy: Tensor) -> list[Tensor]:
    def data(sequence: Tensor | PackedSequence) -> Tensor:
        return sequence if isinstance(sequence, Tensor) else sequence.data

    y = data(layer(x)[0])
    return [y.detach(), *torch.autograd.grad(y, [data(x), *layer.parameters()], dy)]


def take_turns(runs: dict[str, Callable[[], object]], warm: int = 2) -> dict[str, list[float]]:
    for run in warm * list(runs.values()):
        run()
    seconds: dict[str, list[float]] = {name: [] for name in runs}
    for turn in range(TURNS):
        for name, run in runs.items():
            began = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - began)
        if turn >= 4 and sum(map(sum, seconds.values())) > SECONDS:
            break
    return seconds


def race(ours: nn.Module, theirs: nn.Module, x: Tensor | PackedSequence, dy: Tensor) -> dict:
    runs = {"ours": partial(training_step, ours, x, dy)}
    runs["theirs"] = partial(training_step, theirs, x, dy)
    pairs = zip(*(run() for run in runs.values()), strict=True)
    output, *gradients = (float((a - b).abs().max() / b.abs().max()) for a, b in pairs)
    seconds = take_turns(runs)
    return {name: statistics.median(times) for name, times in seconds.items()} | {
        "ratio": statistics.median(b / a for a, b in zip(*seconds.values(), strict=True)),
        "errors": [output, max(gradients)],
    }


def tensors(shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    torch.manual_seed(0)
    steps, batch, width, hidden = shape
    return torch.randn(steps, batch, width, requires_grad=True), torch.randn(steps, batch, hidden)


def stock(kind: str, shape: tuple[int, ...], packed: bool = False) -> dict:
    x, dy = tensors(shape)
    ours, theirs = (getattr(package, kind)(*shape[2:]) for package in (gatewise.nn, nn))
    ours.load_state_dict(theirs.state_dict())
    if not packed:
        return race(ours, theirs, x, dy)
    lengths = torch.randint(1, shape[0] + 1, shape[1:2])
    x, dy = (pack_padded_sequence(t.detach(), lengths, enforce_sorted=False) for t in (x, dy))
    x.data.requires_grad_()
    return race(ours, theirs, x, dy.data)


def custom(shape: tuple[int, ...], rival: str = "loop") -> dict:
    x, dy = tensors(shape)
    cell, hidden = LayerNormLSTM(*shape[2:]), shape[3]
    with warnings.catch_warnings(action="ignore"):
        if rival == "script":
            theirs = torch.jit.script(Loop(cell, hidden))
        else:
            theirs = Loop(torch.compile(cell) if rival == "compile" else cell, hidden)
        return race(gatewise.nn.Recurrent(cell, (hidden, hidden), "fused"), theirs, x, dy)


def share_of_mm(shape: tuple[int, ...]) -> dict:
    layer, square = gatewise.nn.LSTM(*shape[2:]), torch.randn(1536, 1536)
    step = partial(training_step, layer, *tensors(shape))
    seconds = take_turns({"ours": step, "mm": partial(torch.mm, square, square)})
    steps, batch, width, hidden = shape
    flop = {"ours": 24 * steps * batch * (width + hidden) * hidden, "mm": 2 * len(square) ** 3}
    return {name: flop[name] / statistics.median(seconds[name]) / 1e9 for name in flop}


def in_a_new_process(job: str, *arguments: object) -> float:
    return json.loads(harness.run([sys.executable, __file__, job, *arguments])["stdout"])


def peak_mb() -> float:
    """From Linux's own count, since getrusage starts at the parent process's peak."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def memory_rise(checkpoint: str) -> float:
    layer, (x, dy) = gatewise.nn.LSTM(*LONG[2:], checkpoint=checkpoint == "True"), tensors(LONG)
    training_step(layer, x[:2], dy[:2])
    before = peak_mb()
    training_step(layer, x, dy)
    return peak_mb() - before


def checkpointing() -> dict:
    layers = [gatewise.nn.LSTM(*LONG[2:], checkpoint=each) for each in (True, False)]
    layers[1].load_state_dict(layers[0].state_dict())
    rises = [in_a_new_process("--memory-rise", each) for each in (True, False)]
    return race(*layers, *tensors(LONG)) | {"rises": rises}


def first_call(cache: str) -> float:
    os.environ["GATEWISE_CACHE"] = cache
    layer, (x, _) = gatewise.nn.LSTM(*SIX[0][2:]), tensors(SIX[0])
    began = time.perf_counter()
    layer(x)[0].sum().backward()
    return time.perf_counter() - began


def first_calls() -> list[float]:
    with tempfile.TemporaryDirectory() as cache:
        return [in_a_new_process("--first-call", cache) for _ in ("cold", "cached")]


RACES = {
    "lstm": ("nn.LSTM", partial(stock, "LSTM"), SIX),
    "gru": ("nn.GRU", partial(stock, "GRU"), SIX),
    "packed": ("nn.LSTM, packed", partial(stock, "LSTM", packed=True), SIX),
    "loop": ("LayerNorm LSTM, Python loop", custom, SIX),
    "script": ("LayerNorm LSTM, TorchScript", partial(custom, rival="script"), SIX),
    "compile": ("LayerNorm LSTM, torch.compile", partial(custom, rival="compile"), SIX[:1]),
    "awkward": ("nn.LSTM, awkward sizes", partial(stock, "LSTM"), AWKWARD),
}


def label(shape: tuple[int, ...]) -> str:
    return ", ".join(map(str, shape))


def draw(ratios: dict[str, list[float]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 0.42 * len(ratios) + 1.1), dpi=130, layout="constrained")
    axes = figure.subplots()
    means = [statistics.geometric_mean(each) for each in ratios.values()]
    bars = axes.barh(list(ratios), means, height=0.6, color="#2563a8")
    axes.bar_label(bars, [f"{mean:.1f}×" for mean in means], padding=4, weight="bold")
    axes.axvline(1, color="#444", linewidth=0.8, linestyle=":")
    axes.set_title("How many times as fast gatewise trains", loc="left", weight="bold")
    axes.set_xlabel("forward and backward on two threads; geometric mean of six shapes")
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(left=False)
    axes.margins(x=0.12)
    axes.invert_yaxis()
    CHART.parent.mkdir(exist_ok=True)
    figure.savefig(CHART)


def main() -> None:
    parser = harness.parser(__doc__, [*RACES, "mm", "checkpoint", "first-call", "help"])
    options = parser.parse_args()
    results, ratios = harness.Results("speed", options.fresh), {}
    for case in filter(RACES.__contains__, options.cases):
        title, measure, shapes = RACES[case]
        found = [results.get(f"{case} {label(s)}", partial(measure, s)) for s in shapes]
        rows = [
            [
                label(shape),
                *(f"{each[side] * 1e3:.1f}" for side in ("theirs", "ours")),
                f"{each['ratio']:.2f}",
                "{:.0e}, {:.0e}".format(*each["errors"]),
            ]
            for shape, each in zip(shapes, found, strict=True)
        ]
        ratios[case] = [each["ratio"] for each in found]
        print(f"\n{title}: geometric mean {statistics.geometric_mean(ratios[case]):.2f}\n")
        print(harness.table(["Shape", "Theirs, ms", "Ours, ms", "Ratio", "Errors"], rows))
    if "mm" in options.cases:
        rates = {s: results.get(f"mm {label(s)}", partial(share_of_mm, s)) for s in SIX}
        rows = [
            [label(shape), f"{r['ours']:.0f}", f"{r['mm']:.0f}", f"{r['ours'] / r['mm']:.0%}"]
            for shape, r in rates.items()
        ]
        print("\n" + harness.table(["Shape", "LSTM, GFLOP/s", "torch.mm", "Share"], rows))
    if "checkpoint" in options.cases:
        found = results.get("checkpoint", checkpointing)
        less, more = found["rises"]
        print(
            f"\ncheckpoint=True: memory rises by {less:.0f} MB against {more:.0f} MB "
            f"({less / more:.0%}), for {1 / found['ratio'] - 1:.0%} more time"
        )
    if "first-call" in options.cases:
        print(
            "\nFirst call: {:.2f} s cold, {:.3f} s cached".format(
                *results.get("first", first_calls)
            )
        )
    if "help" in options.cases:
        runs = results.get(
            "help", lambda: [harness.gatewise("--help")["seconds"] for _ in range(9)]
        )
        print(f"\ngatewise --help: {statistics.median(runs):.2f} s")
    drawn = ["lstm", "gru", "packed", "loop", "script"]
    if set(drawn) <= set(ratios):
        draw({f"against {RACES[case][0]}": ratios[case] for case in drawn})


if __name__ == "__main__":
    torch.set_num_threads(THREADS)
    jobs = {"--memory-rise": memory_rise, "--first-call": first_call}
    if sys.argv[1:2] and sys.argv[1] in jobs:
        print(jobs[sys.argv[1]](sys.argv[2]))
    else:
        main()
