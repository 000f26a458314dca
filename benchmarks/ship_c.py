"""Exported C: its speed beside emx-onnx-cgen's code and ONNX Runtime, and its accuracy.

emx-onnx-cgen is a program of its own. Install it anywhere, and put it on the PATH.
"""

import ctypes
import shutil
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

import harness
import numpy as np
import onnxruntime
import pandas as pd
import torch
from ship import HIDDEN, INPUT, MODELS, feed_of, lstm_graph, microseconds, trained
from torch import nn

import gatewise
from gatewise.cells import CELLS
from gatewise.exporting.check import relative_error
from gatewise.nn import Stack
from gatewise.tasks.shared.sensors.signals import RawSignals

FLAGS = ["-O2", "-O3 -mavx2 -mfma", "-O3 -march=native"]
STEPS, STEPS_IN_A_CALL = 10_000, 200
OURS = """
#include "net.h"
void run(const float *x, float *y, int steps)
{
    net_state state;
    net_reset(&state);
    for (int t = 0; t < steps; t++)
        net_step(&state, x + t * NET_INPUTS, y + t * NET_OUTPUTS);
}
"""
PEERS = f"""
void model(const void *x, const void *h, const void *c, void *y, void *new_h, void *new_c);
void run(const float *x, float *y, int steps)
{{
    float h[2][{HIDDEN}] = {{0}}, c[2][{HIDDEN}] = {{0}};
    for (int t = 0; t < steps; t++)
        model(x + t * {INPUT}, h[t % 2], c[t % 2], y + t * {HIDDEN}, h[1 - t % 2], c[1 - t % 2]);
}}
"""


def built(source: Path, loop: str, flags: str, x: np.ndarray, outputs: int) -> Callable:
    """A function that steps through `x`, and gives the outputs."""
    source.with_name("loop.c").write_text(loop)
    # A library is loaded only once, so each needs a name of its own.
    library = source.with_name(f"{len(list(source.parent.glob('*.so')))}.so")
    files = [source, source.with_name("loop.c"), "-lm", "-o", library]
    options = ["-shared", "-fPIC", "-fno-semantic-interposition", *flags.split()]
    subprocess.run(["cc", *options, *files], check=True)
    run, y = ctypes.CDLL(str(library.resolve())).run, np.empty((len(x), outputs), np.float32)

    def call() -> np.ndarray:
        run(x.ctypes, y.ctypes, len(x))
        return y

    return call


def onnx_steps(graph: bytes, x: np.ndarray) -> dict[str, Callable]:
    """On one thread, which is its quickest here. Bound buffers spare it the arrays of a call."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session, feed = onnxruntime.InferenceSession(graph, settings), feed_of(x[:1, None], HIDDEN)
    binding, wrap = session.io_binding(), onnxruntime.OrtValue.ortvalue_from_numpy
    results = session.run(None, feed)
    for name, array in feed.items():
        binding.bind_ortvalue_input(name, wrap(array))
    for output, array in zip(session.get_outputs(), results, strict=True):
        binding.bind_ortvalue_output(output.name, wrap(array))

    carried = dict(feed)

    def plain() -> None:
        for _ in x:
            _, carried["state0"], carried["state1"] = session.run(None, carried)

    def bound() -> object:
        for _ in x:
            session.run_with_iobinding(binding)
        return feed, results  # the binding needs them alive

    return {"onnx": plain, "onnx-bound": bound}


def speed(folder: Path) -> dict[str, float]:
    torch.manual_seed(0)
    layer, x = nn.LSTM(INPUT, HIDDEN), torch.randn(STEPS_IN_A_CALL, INPUT)
    ours, graph = gatewise.export(layer, folder / "net.c").path, lstm_graph(layer, one_step=True)
    (folder / "peer.onnx").write_bytes(graph)
    command = ["emx-onnx-cgen", "compile", folder / "peer.onnx", folder / "peer.c"]
    subprocess.run(command, check=True, capture_output=True)
    expected, runs = layer(x)[0].detach().numpy(), {}
    for flags in FLAGS:
        for name, source, loop in (("ours", ours, OURS), ("peer", folder / "peer.c", PEERS)):
            runs[f"{name} {flags}"] = run = built(source, loop, flags, x.numpy(), HIDDEN)
            assert relative_error(run(), expected) < 1e-5
    times = microseconds(runs | onnx_steps(graph, x.numpy()), calls=4)
    return {name: each / STEPS_IN_A_CALL for name, each in times.items()}


@torch.no_grad()
def cell_error(name: str, folder: Path) -> float:
    torch.manual_seed(0)
    layer, x = Stack(name, INPUT, HIDDEN).eval(), torch.randn(STEPS, INPUT)
    source = gatewise.export(layer, folder / "net.c").path
    found = built(source, OURS, "-O2", x.numpy(), HIDDEN)()
    return relative_error(found, layer(x[:, None])[0][:, 0].numpy())


def model_error(name: str, folder: Path) -> dict:
    """The rows of a data set, end to end, as one sequence."""
    model = trained(name, folder.parent)
    names = list(model.pipeline.columns.numbers)
    rows = model.pipeline.read(MODELS[name][1]).inputs[names].to_numpy(np.float32)
    x = np.resize(rows, (STEPS, len(names)))
    exported = gatewise.export(model, folder / "net.c")
    raw = RawSignals(x.astype(float), [], np.array([0, STEPS]))
    signals = model.pipeline.signals
    answers = pd.DataFrame(
        model.pipeline.answers(signals.outputs(signals.encode(raw), model.runner))
    )
    found = pd.DataFrame(
        built(exported.path, OURS, "-O2", x, answers.shape[1])(), columns=list(answers)
    )
    measures = list(answers.select_dtypes("float"))
    error = relative_error(found[measures].to_numpy(), answers[measures].to_numpy())
    return {"error": error, **vars(exported.costs)}


def report_speed(results: harness.Results, folder: Path) -> str:
    times, rows = results.get("c-speed", partial(speed, folder)), []
    for flags in FLAGS:
        ours = times[f"ours {flags}"]
        peers = (times[name] for name in (f"peer {flags}", "onnx", "onnx-bound"))
        rows.append([f"`{flags}`", f"{ours:.2f}", *(f"{each / ours:.1f}" for each in peers)])
    header = ["Flags", "Microseconds", "Times emx-onnx-cgen", "Times ONNX Runtime", "Bound"]
    return f"{harness.table(header, rows)}\n\n{times}"


def report_accuracy(results: harness.Results, folder: Path) -> str:
    rows = [[n, f"{results.get(f'c-{n}', partial(cell_error, n, folder)):.0e}"] for n in CELLS]
    models = {
        n: results.get(f"c-{n}", partial(model_error, n, folder)) for n in ("regress", "detect")
    }
    return f"{harness.table(['Cell', 'Largest error'], rows)}\n\n{models}"


REPORTS = {"speed": report_speed, "accuracy": report_accuracy}

if __name__ == "__main__":
    arguments = harness.parser(__doc__, REPORTS).parse_args()
    for case in arguments.cases:
        saved = harness.Results("ship", arguments.fresh)
        shutil.rmtree(built_in := saved.folder / f"c-{case}", ignore_errors=True)
        built_in.mkdir()
        print(REPORTS[case](saved, built_in), end="\n\n", flush=True)
