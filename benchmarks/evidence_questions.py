"""The data sets and the questions of `evidence.py`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pandas as pd
from harness import DATA


@dataclass(frozen=True)
class Bench:
    """`settings` make the reference. They spell out what questions vary, so runs are shared."""

    task: str
    read: Callable
    metric: str
    steps: int
    settings: dict
    about: str = ""


@dataclass(frozen=True)
class Question:
    title: str
    benches: list[str]
    variants: dict[str, dict]
    note: str = ""
    timed: bool = False


@cache
def load():
    table = pd.read_csv(DATA / "vic_elec" / "vic_electricity.csv")
    return table[table["Date"] < "2014"], None


@cache
def oil():
    return pd.read_csv(DATA / "etth1" / "ETTh1.csv")[:11_520], None


@cache
def characters():
    return [(DATA / "tinyshakespeare" / "input.txt").read_text()[:300_000]], None


@cache
def recall(steps):
    """The first step shows one of four classes. The rest is noise, in a channel of its own."""
    rng = np.random.default_rng(steps)
    labels, x = rng.integers(4, size=640), np.zeros((640, steps, 5), np.float32)
    x[:, :, 4] = rng.normal(size=(640, steps))
    x[np.arange(640), 0, labels] = 1
    return x, labels


@cache
def pairs(keys=16, values=8, examples=8000):
    """Each key is shown once, beside a value. The last step shows a key, and asks for its value."""
    rng, rows = np.random.default_rng(0), np.arange(examples)
    order = rng.permuted(np.tile(np.arange(keys), (examples, 1)), axis=1)
    shown, asked = rng.integers(values, size=(examples, keys)), rng.integers(keys, size=examples)
    x = np.zeros((examples, keys + 1, keys + values), np.float32)
    x[:, :-1] = np.concatenate([np.eye(keys)[order], np.eye(values)[shown]], axis=2)
    x[rows, -1, order[rows, asked]] = 1
    return x, shown[rows, asked]


def file(name):
    return lambda: (DATA / name, None)


def each(name, *values):
    return {f"`{name.replace('_', '-')}={value}`": {name: value} for value in values}


def cells(*names):
    return {name: {"cell": name} for name in names}


SHARED = {"cell": "lstm", "hidden": 64, "clip": 1, "clip_mode": "global", "forget_bias": 1}
HOURLY = SHARED | {"horizon": 24, "members": 1, "head": "decoder", "dropout": 0, "difference": 0}
LOAD = HOURLY | {
    "time": "Time",
    "target": "Demand",
    "known": "Temperature,Holiday",
    "freq": "h",
    "timezone": "Australia/Melbourne",
    "valid_size": 4380,
}
ENGINES = SHARED | {"id": 1, "time": 2, "remaining_life": 125, "dropout": 0.1, "difference": 0}
ENGINES |= {"weight_decay": 0.05}
RECALL = SHARED | {"hidden": 16, "batch_size": 16, "learning_rate": 0.02, "patience": 0}
RECALL |= {"bidirectional": False, "pool": "last", "segment": 1, "change_lag": 0}
RECALL |= {"noise": 0, "dropout": 0, "filters": 0}
LENGTHS = [20, 50, 200, 800]

BENCHES = {
    **{
        f"{steps} steps": Bench("classify", partial(recall, steps), "accuracy", 300, RECALL)
        for steps in LENGTHS
    },
    "Pairs": Bench(
        "classify",
        pairs,
        "accuracy",
        600,
        RECALL | {"hidden": 64, "batch_size": 32, "learning_rate": 0.01, "channels_first": False},
        "Synthetic associative recall: 16 keys, each with one of 8 values, and then one key again. "
        "A fifth of the 8,000 sequences validate.",
    ),
    "Engines": Bench(
        "regress",
        file("cmapss_fd001/train_FD001.txt"),
        "rmse",
        200,
        ENGINES,
        "Remaining life of NASA's simulated turbofans (C-MAPSS FD001), in cycles, capped at 125. "
        "The reference is 64 wide, with a forget bias of 1, dropout of 0.1 and weight decay of "
        "0.05. A fifth of the training engines validate.",
    ),
    "Characters": Bench(
        "generate",
        characters,
        "loss",
        400,
        SHARED | {"batch_size": 16, "dropout": 0.15, "forget_bias": 0},
        "The next character in the first 300,000 of Tiny Shakespeare, in nats. One layer, and "
        "batches of 16. 3% of the text validates.",
    ),
    "Sentiment": Bench(
        "classify",
        file("sst2/stsa.binary.train"),
        "accuracy",
        200,
        {"format": "label-text", "pool": "max", "cell": "lstm"},
        "SST-2 training sentences, of which a tenth validate.",
    ),
    "Vowels": Bench(
        "classify",
        file("japanese_vowels/JapaneseVowels_TRAIN.ts"),
        "valid_loss",
        200,
        {"valid_share": 0.4, "pool": "max", "padding": "mask", "hidden": 64, "cell": "lstm"}
        | {"filters": 0},
        "Nine speakers, in JapaneseVowels training utterances of 7 to 26 steps, of which 40% "
        "validate. The score is cross-entropy, since accuracy is near 100%. The network has no "
        "fixed filters beside it.",
    ),
    "Load": Bench(
        "forecast",
        load,
        "mae",
        400,
        LOAD,
        "Victoria's hourly demand in 2012 and 2013, a day ahead, in MW, with the observed "
        "temperature as known. One network. The last half year validates.",
    ),
    "Load, recursive": Bench(
        "forecast",
        load,
        "mae",
        100,
        LOAD | {"head": "recursive", "lookback": 48},
        "The same, forecast one step at a time from 48 hours of history.",
    ),
    "Oil": Bench(
        "forecast",
        oil,
        "mae",
        300,
        HOURLY | {"time": "date", "target": "OT", "valid_size": 2880},
        "ETTh1's oil temperature, which drifts, a day ahead, in °C. One network. The standard "
        "training and validation rows.",
    ),
}
RECALLS = [f"{steps} steps" for steps in LENGTHS]
MAIN = ["Engines", "Characters"]
MODERN = ["mingru", "lru", "mamba", "mlstm", "deltanet"]
FOLK_WIDTHS = {"Engines": 5, "Vowels": 10}

QUESTIONS = [
    Question(
        "Long dependencies",
        RECALLS,
        cells("rnn", "gru", "lstm", *MODERN)
        | {f"lstm, {name}": change for name, change in each("forget_bias", 0, 2).items()}
        | {"lstm, `chrono` = the length": {"chrono": {name: int(name[:-6]) for name in RECALLS}}},
        "Synthetic: the first step shows one of four classes, and the last must name it, so "
        "chance is 0.25. One layer of 16 reads 512 sequences, and 128 validate.",
    ),
    Question(
        "Associative recall",
        ["Pairs"],
        cells("lstm", "gru", *MODERN) | {"lstm, `hidden=256`": {"hidden": 256}},
        "Synthetic: the last step repeats one of 16 keys, and must name the value that came with "
        "it. Chance is 0.125, and naming the commonest value gives about 0.27. One layer of 64.",
        timed=True,
    ),
    Question(
        "Cells, Transformer and state space",
        MAIN,
        cells("lstm", "gru", "rnn", *MODERN, "transformer", "linear"),
        "The Transformer and mamba have as many weights as the LSTM. All take the "
        "LSTM's steps and learning rate.",
        timed=True,
    ),
    Question("Forget bias", MAIN, each("forget_bias", 0, 1, 2) | each("chrono", 100)),
    Question(
        "Initialisation, gain and LayerNorm",
        ["Engines"],
        cells("lstm") | each("init", "orthogonal") | cells("lstm-2.5", "layernorm-lstm"),
    ),
    Question("Width", ["Characters"], each("hidden", 64, 128, 256), timed=True),
    Question(
        "`--hidden auto` and the folk rule",
        list(FOLK_WIDTHS),
        each("hidden", 64, "auto") | {"√(inputs × outputs)": {"hidden": FOLK_WIDTHS}},
        "The rule gives 5 for Engines (24 inputs, 1 output) and 10 for Vowels "
        "(12, 9). `auto` chooses on the rows that score it, which flatters it a little.",
        timed=True,
    ),
    Question("Dropout", ["Engines"], each("dropout", 0, 0.1, 0.4)),
    Question(
        "Clipping and gate-gradient scaling",
        ["Engines"],
        {
            "global norm 1": {},
            "no clipping": {"clip": 0},
            "each layer's norm": {"clip_mode": "layer"},
            "at a quantile of recent norms": {"clip_mode": "quantile"},
            "also the cell state, at 3": {"cell_options": {"clip": 3}},
            "gate gradient × 0.5": {"gate_gradient": 0.5},
        },
    ),
    Question(
        "Curriculum",
        ["200 steps", "Engines"],
        {
            "whole sequences": {},
            "short ones first": {"curriculum": {"200 steps": "12,25,50,100", "Engines": "64,128"}},
        },
        "The stages are 12, 25, 50 and 100 steps for recall, and 64 and 128 for Engines.",
    ),
    Question("Differencing", ["Load", "Oil"], each("difference", 0, 1, 24)),
    Question("Pooling", ["Sentiment", "Vowels"], each("pool", "last", "mean", "max", "attention")),
    Question("Forecast heads", ["Load"], each("head", "decoder", "last", "mean", "attention")),
    Question(
        "Calendar embeddings",
        ["Load", "Oil"],
        {"with": {}, "`--no-calendar`": {"calendar": False}},
    ),
    Question(
        "Input scaling and whitening",
        ["Engines", "Vowels"],
        {
            "standardised": {},
            "raw values": {"raw": True},
            "`--whiten`": {"whiten": True},
            "`--affine`": {"affine": True},
        },
        "gatewise always standardises. The script switches that off for the raw row.",
    ),
    Question(
        "Memory reset",
        ["Load, recursive"],
        {"never": {}, "every 12 steps": {"reset_every": 12, "warm_up": 12}},
    ),
    Question("Padding", ["Vowels"], each("padding", "mask", "circular")),
]
