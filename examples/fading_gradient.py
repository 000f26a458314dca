"""Plot how far back the gradient reaches in a fresh RNN and in fresh LSTMs, on random input.

Usage: python fading_gradient.py PLOT.png
"""

import sys

import torch
from matplotlib.figure import Figure

from gatewise.cells import LSTMCell, RNNCell

STEPS, BATCH, INPUTS, HIDDEN = 200, 32, 16, 64


def share_by_lag(cell: torch.nn.Module) -> list[float]:
    """The norm of the last output's gradient at each earlier state, as a share of its own."""
    # In float64, since the gradient fades below what float32 can hold.
    cell, zeros = cell.double(), torch.zeros(BATCH, HIDDEN, dtype=torch.float64)
    state, states = (zeros, zeros) if isinstance(cell, LSTMCell) else zeros, []
    for x in torch.randn(STEPS + 1, BATCH, INPUTS, dtype=torch.float64):
        state = cell(x, state)
        states.append(state if isinstance(state, tuple) else (state,))
        for part in states[-1]:
            part.retain_grad()
    states[-1][0].sum().backward()
    norms = [float(torch.cat([part.grad for part in each]).norm()) for each in reversed(states)]
    return [norm / norms[0] for norm in norms]


def main(path: str) -> None:
    torch.manual_seed(0)
    cells = {f"LSTM, forget bias {b}": LSTMCell(INPUTS, HIDDEN, forget_bias=b) for b in (2, 1, 0)}
    figure = Figure(figsize=(7, 3.6), dpi=120, layout="constrained")
    axes = figure.subplots()
    for name, cell in (cells | {"Plain RNN": RNNCell(INPUTS, HIDDEN)}).items():
        shares = share_by_lag(cell)
        axes.semilogy(shares, label=name)
        print(f"{name:20} {shares[50]:.0e} left after 50 steps, {shares[200]:.0e} after 200")
    axes.set(xlabel="steps back", ylabel="share of the gradient left", xlim=(0, STEPS))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "fading-gradient.png")
