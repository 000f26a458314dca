"""The measurements behind `speed.py`. Each gives plain JSON, with times in seconds.

The sides of a race are warmed and then take turns on the same tensors. Training is a forward and a
backward pass, with the gradient of the input and of every weight.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch
from llvmlite import ir
from speed_cells import LayerNormLSTM, LiquidCell, Loop, jax_training_step
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence

import gatewise.nn
from gatewise.backends.cpu.code import Function, Variable
from gatewise.backends.cpu.jit import TASK, Library
from gatewise.backends.cpu.target import host

Shape = tuple[int, int, int, int]  # steps, batch, input, hidden
Runs = dict[str, Callable[[], object]]
FEWEST_TURNS, MOST_TURNS = 3, 101
BUCKETS = 4


def take_turns(runs: Runs, seconds: float) -> dict[str, float]:
    """The median time of each."""
    for run in runs.values():
        run()
    times: dict[str, list[float]] = {name: [] for name in runs}
    ends = time.perf_counter() + seconds
    for turn in range(MOST_TURNS):
        if turn >= FEWEST_TURNS and time.perf_counter() > ends:
            break
        for name, run in runs.items():
            began = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - began)
    return {name: statistics.median(each) for name, each in times.items()}


def tensors(shape: Shape) -> tuple[Tensor, Tensor]:
    torch.manual_seed(0)
    steps, batch, width, hidden = shape
    return torch.randn(steps, batch, width, requires_grad=True), torch.randn(steps, batch, hidden)


def twins(kind: str, shape: Shape) -> dict[str, nn.Module]:
    ours, theirs = (getattr(package, kind)(*shape[2:]) for package in (gatewise.nn, nn))
    ours.load_state_dict(theirs.state_dict())
    return {"ours": ours, "theirs": theirs}


def training_step(forward: Callable[[], Tensor], leaves: list[Tensor], dy: Tensor) -> list[Tensor]:
    y = forward()
    return [y.detach(), *torch.autograd.grad(y, leaves, dy)]


def training(layer: nn.Module, x: Tensor, dy: Tensor, *args: object) -> Callable[[], list[Tensor]]:
    return partial(training_step, lambda: layer(x, *args)[0], [x, *layer.parameters()], dy)


def inference(layers: dict[str, nn.Module], seconds: float, *args: object) -> dict[str, float]:
    with torch.no_grad():
        return take_turns({name: partial(each, *args) for name, each in layers.items()}, seconds)


def largest_errors(runs: Runs) -> list[float]:
    """Of the output and of the gradients, as a share of the largest value."""
    pairs = zip(runs["ours"](), runs["theirs"](), strict=True)
    output, *gradients = (float((a - b).abs().max() / b.abs().max()) for a, b in pairs)
    return [output, max(gradients)]


def stock(kind: str, shape: Shape, seconds: float) -> dict:
    """A call of one step carries a state, as it would in use."""
    (x, dy), layers = tensors(shape), twins(kind, shape)
    with torch.no_grad():
        state = layers["theirs"](x)[1] if len(x) == 1 else None
    runs = {name: training(layer, x, dy, state) for name, layer in layers.items()}
    return {
        "errors": largest_errors(runs),
        "training": take_turns(runs, seconds),
        "inference": inference(layers, seconds / 2, x, state),
    }


def bfloat16(shape: Shape, seconds: float) -> dict:
    (x, dy), layers = tensors(shape), twins("LSTM", shape)

    def lowered(layer: nn.Module) -> Tensor:
        with torch.autocast("cpu", torch.bfloat16):
            return layer(x)[0]

    runs = {
        name: partial(
            training_step,
            partial(lowered, each),
            [x, *each.parameters()],
            dy.to(lowered(each).dtype),
        )
        for name, each in layers.items()
    }
    with torch.no_grad():
        inferred = take_turns(
            {n: partial(lowered, each) for n, each in layers.items()}, seconds / 2
        )
    return {"training": take_turns(runs, seconds), "inference": inferred}


def ragged(shape: Shape, seconds: float) -> dict:
    """Lengths are uniform from 1 to the number of steps. Packing and bucketing are not timed."""
    (x, dy), (ours, theirs) = tensors(shape), twins("LSTM", shape).values()
    lengths = torch.randint(1, len(x) + 1, shape[1:2])
    buckets = []
    for rows in lengths.argsort().chunk(BUCKETS):
        part, d_part = (each.detach()[: lengths[rows].max(), rows] for each in (x, dy))
        buckets.append((part.requires_grad_(), d_part))
    packed, d_packed = (
        pack_padded_sequence(each.detach(), lengths, enforce_sorted=False) for each in (x, dy)
    )
    leaves = [packed.data.requires_grad_(), *theirs.parameters()]
    bucket_runs = [training(theirs, *bucket) for bucket in buckets]
    runs = {
        "ours": training(ours, x, dy, None, lengths),
        "padded": training(theirs, x, dy),
        "bucketed": lambda: [run() for run in bucket_runs],
        "packed": partial(training_step, lambda: theirs(packed)[0].data, leaves, d_packed.data),
    }
    return take_turns(runs, seconds)


CELLS = {"layernorm": LayerNormLSTM, "liquid": LiquidCell}


def custom(kind: str, shape: Shape, seconds: float) -> dict:
    """Jax has threads of its own, which would fight torch's, so it runs afterwards."""
    (x, dy), cell = tensors(shape), CELLS[kind](*shape[2:])
    layers = {"ours": gatewise.nn.Recurrent(cell), "theirs": Loop(cell)}
    runs = {name: training(layer, x, dy) for name, layer in layers.items()}
    found = {"errors": largest_errors(runs), "training": take_turns(runs, seconds)}
    if step := jax_training_step(cell, x, dy):
        expected = runs["theirs"]()[0]
        torch.testing.assert_close(torch.from_dlpack(step()[0]), expected, atol=1e-4, rtol=0)
        found["training"] |= take_turns({"jax": step}, seconds / 2)
    return found | {"inference": inference(layers, seconds / 4, x)}


def peak_flops() -> float:
    """What every thread together reaches in a loop of independent multiply-adds."""
    target, turns, chains = host(), 10_000_000, 12

    def build() -> ir.Module:
        with Function(ir.Module(), "spin", target) as code:
            sums = [Variable((code.arguments + n).broadcast(target.lanes)) for n in range(chains)]
            with code.loop(code.begin, code.end):
                for total in sums:
                    total.value = total.value.fma(0.5, 1)
            for total in sums:
                code.arguments.store(total.value + code.arguments.load(target.lanes))
        return code.module

    library, threads = Library(f"peak {chains}", build, target), torch.get_num_threads()
    spin = TASK(library.address("spin"))
    with ThreadPoolExecutor(threads) as pool:

        def run() -> None:
            list(pool.map(lambda _: spin(0, turns, bytes(bytearray(256))), range(threads)))

        fastest = min(take_turns({"spin": run}, 0)["spin"] for _ in range(4))
    return 2 * target.lanes * chains * turns * threads / fastest


def beside_a_busy_process(shape: Shape, seconds: float) -> dict:
    """Mean times, since a stall is rare and long."""
    run = training(gatewise.nn.LSTM(*shape[2:]), *tensors(shape))
    run()
    threads, found = torch.get_num_threads(), {"one": 0.0, "all": 0.0}
    busy = subprocess.Popen([sys.executable, "-c", "while True: pass"])
    try:
        for name in 2 * list(found):
            torch.set_num_threads(1 if name == "one" else threads)
            began, calls = time.perf_counter(), 0
            while time.perf_counter() < began + seconds:
                run()
                calls += 1
            found[name] += (time.perf_counter() - began) / calls / 2
    finally:
        busy.kill()
        busy.wait()
    return found


def peak_mb() -> float:
    """From Linux's own count, since getrusage starts at the parent process's peak."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def long_sequence(shape: Shape, checkpoint: bool) -> dict:
    layer, (x, dy) = gatewise.nn.LSTM(*shape[2:], checkpoint=checkpoint), tensors(shape)
    training(layer, x[:8], dy[:8])()
    before = peak_mb()
    found = take_turns({"seconds": lambda: training(layer, x, dy)() and None}, 0)
    return found | {"rise_mb": peak_mb() - before}


def first_calls(shape: Shape) -> dict:
    """With an empty cache. Only the first cell pays for the routines that all of them share."""
    (x, dy), found = tensors(shape), {}
    layers = {"LSTM": gatewise.nn.LSTM(*shape[2:])}
    layers |= {name: gatewise.nn.Recurrent(kind(*shape[2:])) for name, kind in CELLS.items()}
    torch.autograd.grad(2 * x, x, x)  # torch imports much on its first backward pass
    with tempfile.TemporaryDirectory() as os.environ["GATEWISE_CACHE"]:
        for name, layer in layers.items():
            began = time.perf_counter()
            training(layer, x, dy)()
            found[name] = time.perf_counter() - began
    return found
