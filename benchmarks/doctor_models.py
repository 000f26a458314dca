"""Plain torch models for the doctor's benchmark: their data, their faults, and healthy twins."""

import math
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd
import torch
from harness import DATA
from torch import nn
from torch.nn.functional import mse_loss

import gatewise
from gatewise.nn import final_output

ROWS, VALID, SHOWN = 1500, 400, 32
LSTMS = ("torch LSTM", "gatewise LSTM", "LSTMCell loop", "peephole-lstm")
GRUS = ("torch GRU", "gatewise GRU")
GATED, CELLS = (*LSTMS, *GRUS), (*LSTMS, *GRUS, "torch RNN")
LAYERS = {
    "torch LSTM": nn.LSTM,
    "torch GRU": nn.GRU,
    "torch RNN": nn.RNN,
    "gatewise LSTM": gatewise.nn.LSTM,
    "gatewise GRU": gatewise.nn.GRU,
}


@cache
def dataset(name, steps):
    """(rows, steps, columns) and a target for each row, both standardised."""
    rng = np.random.default_rng(0)
    if name in ("adding", "recall"):
        x = rng.standard_normal((ROWS, steps, 3))
        marked = np.zeros((ROWS, steps), bool)
        first = rng.integers(steps // 10, size=ROWS)
        marked[np.arange(ROWS), first] = True
        if name == "adding":
            marked[np.arange(ROWS), first + steps // 3] = True
        x[..., 1] = 4 * marked
        y = (x[..., 0] * marked).sum(axis=1)
    else:
        values, target = _series(name, rng)
        values = (values - values.mean(axis=0)) / values.std(axis=0)
        ends = rng.integers(steps, len(values) - 3, size=ROWS)
        x, y = values[ends[:, None] + np.arange(-steps, 0)], target[ends + 2]
    return torch.tensor(x).float(), torch.tensor((y - y.mean()) / y.std()).float()


def _series(name, rng):
    time, noise = np.arange(8000), rng.standard_normal((8000, 3))
    if name == "waves":
        values = np.sin(time[:, None] * [0.3, 0.11, 0.7]) + 0.4 * noise
        values[:, 0] += np.sin(time * 0.05)
    elif name == "driven":
        values = noise
        for t in time[6:]:
            values[t, 0] = 0.7 * values[t - 1, 0] + values[t - 6, 1] + 0.3 * values[t, 0]
    elif name == "etth1":
        values = pd.read_csv(DATA / "etth1/ETTh1.csv")[["HUFL", "HULL", "LUFL", "OT"]].to_numpy()
    elif name == "vic_elec":
        table = pd.read_csv(DATA / "vic_elec/vic_electricity.csv")[::2]
        values = table[["Demand", "Temperature"]].assign(hour=np.sin(table.index * np.pi / 24))
        values = values.to_numpy()
    else:
        table = pd.read_csv(DATA / "cmapss_fd001/train_FD001.txt", sep=r"\s+", header=None)
        values = table[[15, 6, 7, 8, 11, 16]].to_numpy()
    return values, values[:, 0]


class Model(nn.Module):
    def __init__(self, cell, columns, hidden):
        super().__init__()
        self.cell, self.packs, self.finish = cell, False, nn.Identity()
        if cell in LAYERS:
            self.rnn = LAYERS[cell](columns, hidden, batch_first=True)
        elif cell == "LSTMCell loop":
            self.rnn = nn.LSTMCell(columns, hidden)
        else:
            self.rnn = gatewise.nn.Stack(cell, columns, hidden, batch_first=True)
        self.head = nn.Linear(hidden, 1)

    def forward(self, x):
        lengths = x.any(dim=2).sum(dim=1) if self.packs else None
        if self.cell == "LSTMCell loop":
            states = [None]
            for step in x.unbind(1):
                states.append(self.rnn(step, states[-1]))
            outputs = torch.stack([h for h, _ in states[1:]], dim=1)
        else:
            outputs = self.rnn(x)[0]
        return self.head(self.finish(final_output(outputs, lengths, batch_first=True)))[:, 0]

    def named(self, *parts):
        return [w.data for name, w in self.rnn.named_parameters() if any(p in name for p in parts)]

    def set_bias(self, gate, value):
        order = ("reset", "forget", "candidate") if self.cell in GRUS else GATE_ORDER
        for bias, each in zip(self.named("bias"), (value, 0), strict=False):
            bias.chunk(len(order))[order.index(gate)][:] = each


GATE_ORDER = ("input", "forget", "candidate", "output")


class Root(nn.Module):
    """A square root, of negative numbers or at zero."""

    def __init__(self, in_forward_pass):
        super().__init__()
        self.in_forward_pass = in_forward_pass

    def forward(self, x):
        return (x if self.in_forward_pass else x * (x > 0)).sqrt()


@dataclass
class Patient:
    model: Model
    x: torch.Tensor
    y: torch.Tensor

    @classmethod
    def healthy(cls, cell, data, steps, hidden, seed):
        torch.manual_seed(seed)
        x, y = dataset(data, steps)
        patient = cls(Model(cell, x.shape[2], hidden), x.clone(), y)
        if data in ("adding", "recall") and cell in GATED:
            spread = torch.empty(hidden).uniform_(1, steps - 1).log()
            patient.model.set_bias("forget", spread)
            if cell in LSTMS:
                patient.model.set_bias("input", -spread)
        return patient

    def diagnose(self, with_loss=True):
        given = {"loss": mse_loss, "target": self.y[:SHOWN]} if with_loss else {}
        return gatewise.diagnose(self.model, self.x[:SHOWN], **given).findings

    def trained(self, steps):
        """A trained copy, and its validation loss. Predicting the mean scores 1."""
        twin, order = deepcopy(self), torch.Generator().manual_seed(0)
        optimizer = torch.optim.Adam(twin.model.parameters(), fused=True)
        for step in range(steps):
            optimizer.param_groups[0]["lr"] = 0.01 * min(1, 3 * (1 - step / steps))
            rows = torch.randint(VALID, ROWS, (32,), generator=order)
            optimizer.zero_grad()
            mse_loss(twin.model(twin.x[rows]), twin.y[rows]).backward()
            nn.utils.clip_grad_norm_(twin.model.parameters(), 1)
            optimizer.step()
        with torch.no_grad():
            loss = mse_loss(twin.model(twin.x[:VALID]), twin.y[:VALID]).item()
        return twin, loss if math.isfinite(loss) else None

    def fixed(self, finding):
        """The command is run as it is printed. The one for padding goes in `forward`."""
        twin = deepcopy(self)
        if finding.code == "padding-leak":
            twin.model.packs = True
            return twin
        names = {"model": twin.model, "x": twin.x, "torch": torch, "gatewise": gatewise}
        exec(finding.command, names)
        return replace(twin, x=names["x"])


# Each plants a fault of a size from 0 (mild) to 2 (gross).


def unscaled(p, size):
    scale, shift = [(30, 0), (5, 300), (2000, 9000)][size]
    p.x[..., 1] = p.x[..., 1] * scale + shift


def collinear(p, size):
    noise = [0.05, 0.01, 0][size] * torch.randn_like(p.x[..., 0])
    p.x[..., -1] = noise - p.x[..., 0]


def leak(p, size):
    p.x[:, -1, -1] = p.y + [0.05, 0.01, 0][size] * torch.randn_like(p.y)


def bad_data(p, size):
    p.x[:: [31, 7, 2][size], 9, 1] = [math.nan, math.inf, math.nan][size]


def bad_arithmetic(p, size):
    if size == 2:
        p.model.named("hh", "hidden.weight")[0][0, 0] = math.nan
    else:
        p.model.finish = Root(bool(size))


def large_weights(p, size):
    for weight in p.model.named("weight_ih", "input.weight"):
        weight *= [60, 150, 500][size]


def shut_gate(p, size):
    p.model.set_bias(["input", "output", "input"][size], -[6, 6, 12][size])


def collapsed(p, size):
    p.model.set_bias("forget", -[3, 5, 10][size])


def locked(p, size):
    p.model.set_bias("forget", [5, 7, 12][size])


def reset_stuck(p, size):
    p.model.set_bias("reset", -[4, 6, 12][size])


def growing(p, size):
    for gate, value in {"forget": 6, "input": 5, "candidate": 2}.items():
        p.model.set_bias(gate, value * (1 + size / 2))


def vanishing(p, size):
    p.model.set_bias("forget", [0, -0.5, -1][size])
    if p.model.cell in LSTMS:
        p.model.set_bias("input", 0)


def exploding(p, size):
    gain = [8, 11, 15][size] if p.model.cell == "torch RNN" else [20, 30, 45][size]
    for weight in p.model.named("weight_hh", "hidden.weight"):
        weight *= gain


def padded(p, size):
    steps = p.x.shape[1]
    lengths = torch.randint(int(steps * [0.8, 0.5, 0.2][size]), steps + 1, (len(p.x),))
    for row, length in zip(p.x, lengths, strict=True):
        row.copy_(nn.functional.pad(row[-length:], (0, 0, 0, steps - length)))


# The fault, its code, and the cells that can have it.
FAULTS = [
    (unscaled, "unscaled-input", CELLS),
    (collinear, "collinear-inputs", CELLS),
    (leak, "target-leak", CELLS),
    (bad_data, "non-finite", CELLS),
    (bad_arithmetic, "non-finite", CELLS),
    (large_weights, "saturated-gate", CELLS),
    (shut_gate, "saturated-gate", LSTMS),
    (collapsed, "forget-collapse", GATED),
    (locked, "forget-locked", GATED),
    (reset_stuck, "reset-gate-stuck", GRUS),
    (growing, "cell-state-growth", LSTMS),
    (vanishing, "vanishing-gradient", GATED),
    (exploding, "exploding-gradient", CELLS),
    (padded, "padding-leak", CELLS),
]
