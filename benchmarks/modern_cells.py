"""Cells with matrix and complex states: speed, memory and accuracy, forward and backward.

It needs Linux. Measuring the peers needs: pip install --no-deps xlstm mlstm-kernels mambapy einops
"""

import ctypes
import importlib.util
import json
import math
import os
import resource
import sys
import tempfile
import time
from functools import partial
from itertools import islice, product
from pathlib import Path
from statistics import geometric_mean
from unittest.mock import patch

import harness
import torch
import torch.nn.functional as F
from torch import nn

from gatewise.cells import CELLS
from gatewise.nn import Recurrent

sys.path.append(str(harness.ROOT / "tests" / "layers"))
import modern

# A loop written by hand would not copy the cell's arguments at each step.
WITHOUT_COPIES = patch("gatewise.scan.loop.caller_for", lambda cell: None)
HEADS, INPUTS, MODES, ENCODER_STEPS = 4, 64, 16, 32
# (a head's size, batch, steps)
SIZES = [(16, 8, 2048), (32, 32, 128), (64, 16, 256)]
PEER_SIZES = [(n, *rest) for n in (16, 32, 64) for rest in ((8, 128), (32, 512), (8, 2048))]
MEMORY_SIZES = [(16, 8, 2048), (64, 8, 2048)]
LONGEST_PARALLEL = 512  # the parallel form is quadratic, and far behind by then
PUBLISHED = {
    "mLSTM": modern.MLSTMColumns,
    "sLSTM, several heads": modern.MultiHeadSLSTM,
    "gated linear attention": modern.GatedLinearAttention,
    "gated DeltaNet": modern.GatedDeltaNet,
    "RWKV-7": modern.RWKV7,
    "selective state space": modern.SelectiveStateSpace,
    "complex LRU": modern.ComplexLRU,
    "mass-conserving LSTM": modern.MassConservingLSTM,
    "liquid time-constant": modern.LiquidSynapses,
    "decoder with attention": modern.AdditiveDecoder,
}
LIBRARY = ["mlstm", "deltanet", "mamba", "mingru", "lru"]
WITH_MATRICES = ["mLSTM", "gated DeltaNet", "selective state space"]
VECTOR_CELLS = ["lstm", "gru", "layernorm-lstm"]
DECODED_BATCHES = [50, 200, 400]


def cell_of(name, size):
    torch.manual_seed(0)
    if name in LIBRARY:
        return CELLS[name](INPUTS, HEADS * size)
    return PUBLISHED[name](INPUTS, HEADS, size)


def training_step(forward, leaves):
    """A function that gives the output and the gradients, for a fixed random gradient above."""
    upstream = []

    def step():
        y = forward()
        if not upstream:
            upstream.append(torch.randn(y.shape, generator=torch.Generator().manual_seed(1)))
        return y.detach(), torch.autograd.grad(y, leaves, upstream, materialize_grads=True)

    return step


def layer_steps(name, size, batch, steps):
    cell = cell_of(name, size)
    x = torch.randn(steps, batch, INPUTS, requires_grad=True)
    context = modern.context_for(cell, batch, ENCODER_STEPS)
    leaves = [x, *context[:1], *cell.parameters()]
    layers = {backend: Recurrent(cell, backend=backend) for backend in ("fused", "eager")}
    return {
        backend: training_step(lambda layer=layer: layer(x, context=context)[0], leaves)
        for backend, layer in layers.items()
    }


def fastest(step, seconds=0.2):
    """The least of at least two times, in ms, and a result."""
    times = []
    while len(times) < 2 or sum(times) < seconds:
        began = time.perf_counter()
        result = step()
        times.append(time.perf_counter() - began)
    return 1000 * min(times), result


def errors(got, expected):
    """Of the output and of the gradients, each as a share of the largest expected value."""
    found = []
    for pair in zip(got, expected, strict=True):
        ours, theirs = (torch.cat([t.flatten() for t in side]) for side in pair)
        found.append(float((ours - theirs).abs().max() / theirs.abs().max()))
    return found


@WITHOUT_COPIES
def against_loop(name, *size):
    steps = layer_steps(name, *size)
    steps["fused"]()  # which compiles
    (ours, got), (loop, expected) = (fastest(step) for step in steps.values())
    return {"ms": ours, "loop_ms": loop, "errors": errors(got, expected)}


class MLSTMCore(nn.Module):
    """What the peers compute: the recurrence alone, on given queries, keys, values and gates."""

    def __init__(self, size):
        super().__init__()
        self.state_sizes = (HEADS, size, size), (HEADS, size), HEADS

    def forward(self, q, state, k, v, i, f):
        C, n, m = state
        log_f = F.logsigmoid(f) + m
        m = torch.maximum(log_f, i)
        f, k = (log_f - m).exp()[..., None], (i - m).exp()[..., None] * k / math.sqrt(k.shape[-1])
        C, n = f[..., None] * C + k[..., None] * v[..., None, :], f * n + k
        scale = torch.maximum((n * q).sum(-1).abs(), (-m).exp()) + 1e-6
        return torch.einsum("bhk,bhkv->bhv", q, C) / scale[..., None], (C, n, m)


class SelectiveScanCore(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.state_sizes = torch.Size([channels, MODES])
        self.A = nn.Parameter(-torch.arange(1.0, MODES + 1).repeat(channels, 1))
        self.D = nn.Parameter(torch.ones(channels))

    def forward(self, x, h, delta, B, C):
        h = torch.exp(delta[..., None] * self.A) * h + (delta * x)[..., None] * B[:, None]
        return (h @ C[..., None]).squeeze(2) + self.D * x, h


def mlstm_forms(steps):
    """Each takes q, k and v as (batch, heads, steps, n), and the gates as (batch, heads, steps)."""
    from mlstm_kernels.torch.chunkwise import native as chunkwise
    from mlstm_kernels.torch.parallel import native as parallel

    # Importing the package xlstm would need its language model's dependencies.
    folder = Path(importlib.util.find_spec("xlstm").origin).parent
    spec = importlib.util.spec_from_file_location(
        "xlstm_forms", folder / "blocks/mlstm/backends.py"
    )
    spec.loader.exec_module(xlstm := importlib.util.module_from_spec(spec))
    forms = {}
    for chunk in (32, 64, 128):
        for name, form in {
            "mlstm-kernels chunkwise": chunkwise.mlstm_chunkwise__native_autograd,
            "mlstm-kernels chunkwise, own backward": chunkwise.mlstm_chunkwise__native_custbw,
            "xlstm chunkwise": xlstm.chunkwise_simple,
        }.items():
            forms[f"{name} ({chunk})"] = partial(form, chunk_size=chunk)
    if steps <= LONGEST_PARALLEL:
        forms["mlstm-kernels parallel"] = parallel.mlstm_parallel__native_autograd
        forms["mlstm-kernels parallel, own backward"] = parallel.mlstm_parallel__native_custbw
        forms["xlstm parallel"] = lambda q, k, v, i, f: xlstm.parallel_stabilized_simple(
            q, k, v, i[..., None], f[..., None]
        )
    return forms


def race(ours, peers):
    """Each peer runs once, and the three quickest are timed in full."""
    ours()
    first = {name: fastest_of_one(step) for name, step in peers.items()}
    finalists = {name: fastest(peers[name]) for name in sorted(first, key=first.get)[:3]}
    best = min(finalists, key=lambda name: finalists[name][0])
    ms, got = fastest(ours)
    times = first | {name: each[0] for name, each in finalists.items()}
    return (
        {"ms": ms, "peer": best, "peer_ms": times[best], "all_ms": times},
        got,
        finalists[best][1],
    )


def fastest_of_one(step):
    began = time.perf_counter()
    step()
    return 1000 * (time.perf_counter() - began)


def against_mlstm(size, batch, steps):
    torch.manual_seed(0)
    given = [*torch.randn(3, batch, steps, HEADS, size), *torch.randn(2, batch, steps, HEADS)]
    given[-1] += 3
    # Each side gets its inputs in its own layout, so neither pays for a transpose.
    ours = [each.clone().requires_grad_() for each in given]
    theirs = [each.transpose(1, 2).contiguous().requires_grad_() for each in given]
    layer = Recurrent(MLSTMCore(size), backend="fused", batch_first=True)
    peers = {n: training_step(partial(f, *theirs), theirs) for n, f in mlstm_forms(steps).items()}
    result, got, expected = race(
        training_step(lambda: layer(ours[0], extra=ours[1:])[0], ours), peers
    )
    return result | {"output_error": errors([got[0]], [expected[0].transpose(1, 2)])[0]}


def against_mambapy(size, batch, steps):
    from mambapy.mamba import MambaBlock

    torch.manual_seed(0)
    cell, (x, delta) = SelectiveScanCore(HEADS * size), torch.randn(2, batch, steps, HEADS * size)
    given = [x, F.softplus(delta - 3), *torch.randn(2, batch, steps, MODES)]
    x, delta, B, C = given = [each.clone().requires_grad_() for each in given]
    layer, leaves = Recurrent(cell, backend="fused", batch_first=True), [*given, cell.A, cell.D]
    scan = partial(MambaBlock.selective_scan, None, x, delta, cell.A, B, C, cell.D)
    ours = training_step(lambda: layer(x, extra=given[1:])[0], leaves)
    result, got, expected = race(ours, {"mambapy's scan": training_step(scan, leaves)})
    return result | {"output_error": errors(got, expected)[0]}


@WITHOUT_COPIES
def peak_growth(name, backend, size, batch, steps):
    """In MB. It needs a process of its own, in which only a short call has come before."""
    layer_steps(name, size, batch, 30)[backend]()
    step = layer_steps(name, size, batch, steps)[backend]
    before = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    step()
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return (1024 * int(peak) - before) / 2**20


def in_new_process(function, *arguments, checkout=harness.ROOT):
    """`function(*arguments)`, with the gatewise of that `checkout`."""
    paths = [str(Path(checkout, "src")), str(Path(__file__).parent)]
    call = f"print(json.dumps(modern_cells.{function.__name__}(*{arguments!r})))"
    code = f"import json, sys; sys.path[:0] = {paths!r}; import modern_cells; {call}"
    return json.loads(harness.run([sys.executable, "-c", code])["stdout"])


def memory(name, *size):
    mb, loop_mb = (in_new_process(peak_growth, name, each, *size) for each in ("fused", "eager"))
    return {"mb": mb, "loop_mb": loop_mb}


def decoding_seconds(backend):
    """CPU time so far, after each batch of a new length. Every kernel has yet to be compiled."""
    torch.set_num_threads(1)
    keep_freed_memory()
    cell, seconds = cell_of("decoder with attention", 32), [0]
    layer, x = Recurrent(cell, backend=backend), torch.randn(30, 32, INPUTS)
    with tempfile.TemporaryDirectory() as os.environ["GATEWISE_CACHE"]:
        for places in torch.randint(11, 61, [DECODED_BATCHES[-1]]).tolist():
            context, began = modern.context_for(cell, 32, places), time.process_time()
            layer(x, context=context)[0].sum().backward()
            seconds.append(seconds[-1] + time.process_time() - began)
    return [seconds[each] for each in DECODED_BATCHES]


def vector_ms():
    """For each cell and size: a training pass, and inference."""
    torch.set_num_threads(2)
    keep_freed_memory()
    found = []
    for name, (size, batch, steps) in product(VECTOR_CELLS, SIZES):
        layer = Recurrent(CELLS[name](INPUTS, HEADS * size), backend="fused")
        x = torch.randn(steps, batch, INPUTS, requires_grad=True)
        forward = partial(lambda layer, x: layer(x)[0], layer, x)
        for step in (training_step(forward, [x, *layer.parameters()]), torch.no_grad()(forward)):
            step()  # which compiles
            found.append(fastest(step, seconds=0.1)[0])
    return found


def against_release(release):
    """The two take turns, so that a slow spell of the machine falls on both."""
    sides = {"ms": harness.ROOT, "release_ms": release}
    turns = [{k: in_new_process(vector_ms, checkout=v) for k, v in sides.items()} for _ in range(3)]
    return {side: list(map(min, *(turn[side] for turn in turns))) for side in sides}


def label(size):
    return "size {}, batch {}, {} steps".format(*size)


def saved(results, kind, measure, *arguments):
    return results.get("-".join(map(str, (kind, *arguments))), partial(measure, *arguments))


def loop_table(results):
    rows, ratios = [], []
    for name in [*PUBLISHED, *LIBRARY]:
        found = [saved(results, "loop", against_loop, name, *size) for size in SIZES]
        ratios += [each["loop_ms"] / each["ms"] for each in found]
        worst = [f"{max(each['errors'][n] for each in found):.0e}" for n in (0, 1)]
        times = [f"{each['loop_ms'] / each['ms']:.1f} ({each['ms']:.1f} ms)" for each in found]
        rows.append([f"`{name}`" if name in LIBRARY else name, *times, *worst])
    header = ["Times the loop's speed", *map(label, SIZES), "Output error", "Gradient error"]
    return f"{harness.table(header, rows)}\n\nGeometric mean: {geometric_mean(ratios):.1f}"


def peer_table(kind, measure, results):
    rows, ratios = [], []
    for size in PEER_SIZES:
        each = saved(results, kind, measure, *size)
        ratios.append(each["peer_ms"] / each["ms"])
        times = [f"{value:.1f}" for value in (each["ms"], each["peer_ms"], ratios[-1])]
        rows.append([*size, *times, each["peer"]])
    header = ["Size", "Batch", "Steps", "gatewise, ms", "Peer, ms", "Ratio", "The quickest peer"]
    return f"{harness.table(header, rows)}\n\nGeometric mean: {geometric_mean(ratios):.1f}"


def memory_table(results):
    def entry(name, size):
        each = saved(results, "memory", memory, name, *size)
        return f"{each['mb']:.0f} MB of {each['loop_mb']:.0f}: {each['mb'] / each['loop_mb']:.1%}"

    rows = [[name, *(entry(name, size) for size in MEMORY_SIZES)] for name in WITH_MATRICES]
    return harness.table(["Peak memory, beside the loop's", *map(label, MEMORY_SIZES)], rows)


def lengths_table(results):
    rows = []
    for backend in ("eager", "auto", "fused"):
        seconds = results.get(
            f"lengths-{backend}", partial(in_new_process, decoding_seconds, backend)
        )
        rows.append([f'`"{backend}"`', *(f"{each:.1f}" for each in seconds)])
    return harness.table(["Seconds", *(f"{n} batches" for n in DECODED_BATCHES)], rows)


def vector_table(results, release):
    found = results.get("vectors", partial(against_release, release))
    ratios = [old / new for new, old in zip(found["ms"], found["release_ms"], strict=True)]
    pairs = (f"{ratios[n]:.2f}, {ratios[n + 1]:.2f}" for n in range(0, len(ratios), 2))
    rows = [[f"`{name}`", *islice(pairs, len(SIZES))] for name in VECTOR_CELLS]
    header = ["Times the release's speed: training, inference", *map(label, SIZES)]
    summary = f"Geometric mean: {geometric_mean(ratios):.2f}. Worst: {min(ratios):.2f}"
    return f"{harness.table(header, rows)}\n\n{summary}"


TABLES = {
    "loop": loop_table,
    "mlstm": partial(peer_table, "mlstm", against_mlstm),
    "mambapy": partial(peer_table, "mambapy", against_mambapy),
    "memory": memory_table,
    "lengths": lengths_table,
}


def keep_freed_memory():
    """Otherwise the loop and the peers spend much of their time on fresh pages from glibc."""
    trim_threshold, most_mappings = -1, -4
    ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
    ctypes.CDLL(None).mallopt(most_mappings, 0)


def main():
    parser = harness.parser(__doc__, TABLES)
    parser.add_argument("--release", help="only time vector cells, against this other checkout")
    arguments = parser.parse_args()
    torch.set_num_threads(2)
    keep_freed_memory()
    results = harness.Results("modern_cells", arguments.fresh)
    if arguments.release:
        if not Path(arguments.release, "src", "gatewise").is_dir():
            parser.error(f"{arguments.release} is not a checkout of gatewise")
        print(vector_table(results, arguments.release))
        return
    for case in arguments.cases:
        print(TABLES[case](results), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
