"""Time the Triton kernels against cuDNN and the Python loop, forward and backward, on a GPU.

    python benchmarks/gpu.py

Each ratio is the median over rounds that time both sides in turn. Before a shape is timed, its
kernel is checked against the loop. cuDNN runs with torch's defaults, which allow it TF32.
"""

import itertools
import statistics
import time
from functools import partial

import harness
import torch

from gatewise.cells import CELLS
from gatewise.nn import LSTM, Recurrent, check_cell

FEATURES, STEPS, ROUNDS = 64, 200, 9
CUSTOM_CELLS = ("peephole-lstm", "layernorm-lstm", "mlstm")
TARGETS = {"cuDNN": 1, "loop": 10}


def seconds(layer, x):
    torch.cuda.synchronize()
    started = time.perf_counter()
    layer(x)[0].square().sum().backward()
    torch.cuda.synchronize()
    return time.perf_counter() - started


def measure(name, hidden, batch):
    torch.manual_seed(0)
    cell = CELLS[name](FEATURES, hidden).cuda()
    report = check_cell(cell, steps=20, batch=batch, backend="triton", repeats=0)
    if not report.agrees:
        raise SystemExit(f"At hidden {hidden} and batch {batch}, {report}")
    if name == "lstm":
        ours = LSTM(FEATURES, hidden, backend="triton").cuda()
        rival = torch.nn.LSTM(FEATURES, hidden).cuda()
    else:
        ours, rival = (Recurrent(cell, backend=backend) for backend in ("triton", "eager"))
    x = torch.randn(STEPS, batch, FEATURES, device="cuda", requires_grad=True)
    # The first round compiles and warms up.
    rounds = [(seconds(ours, x), seconds(rival, x)) for _ in range(1 + ROUNDS)][1:]
    return {
        "ms": 1000 * statistics.median(own for own, _ in rounds),
        "ratio": statistics.median(theirs / own for own, theirs in rounds),
    }


def main():
    parser = harness.parser(__doc__, ("lstm", *CUSTOM_CELLS))
    parser.add_argument("--hidden", type=int, nargs="+", default=[64, 128, 256, 1024])
    parser.add_argument("--batch", type=int, nargs="+", default=[32, 256])
    options = parser.parse_args()
    if not torch.cuda.is_available():
        print("Skipped: torch finds no GPU here.")
        return
    gpu, results, rows = torch.cuda.get_device_name(), harness.Results("gpu", options.fresh), []
    for name, hidden, batch in itertools.product(options.cases, options.hidden, options.batch):
        if name == "mlstm" and hidden > 256:
            continue  # its loop would keep more matrices than a GPU holds
        found = results.get(f"{gpu} {name} {hidden} {batch}", partial(measure, name, hidden, batch))
        rival = "cuDNN" if name == "lstm" else "loop"
        target = TARGETS[rival] if 64 <= hidden <= 256 and 32 <= batch <= 256 else ""
        figures = f"{found['ms']:.2f}", rival, f"{found['ratio']:.2f}", target
        rows.append((name, hidden, batch, *figures))
    print(f"{gpu}, torch {torch.__version__}, {STEPS} steps of {FEATURES} features\n")
    header = ("Cell", "Hidden", "Batch", "Triton, ms", "Against", "Times as fast", "Target")
    print(harness.table(header, rows))


if __name__ == "__main__":
    main()
