"""The CPU backend's kernels for aarch64, executed under qemu-user and held against the loop.

Layers run here as usual, but each launch is copied to an emulated process and back.
"""

import ctypes
from functools import cache
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import torch
from c_programs import call
from ship_cells import OwnStart, TwoStage

from gatewise.backends.cpu import jit, program, routines, target
from gatewise.cells import CELLS
from gatewise.nn import Stack
from gatewise.scan import fused
from gatewise.scan.state import flatten

ARM = target.Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon", lanes=4, registers=32)
LAUNCHER = Path(__file__).with_name("aarch64_launch.c")
# What an argument is, as the launcher numbers them.
NUMBER, IN_IMAGE, PARALLEL_FOR, KERNEL, ROUTINES = range(5)
STAND_IN = -1  # for the address of parallel_for
ALIGNMENT, MARGIN = 64, 1024


class Emulator:
    def __init__(self, folder):
        self.folder, self.numbers, self.threads_used = folder, count(), []
        self.linked = cache(self.link)

    def library(self, description, build, machine):
        """Stands in for `jit.Library`. Nothing is loaded, so its addresses are never called."""
        library = type("ObjectFile", (), {"address": lambda self, name: STAND_IN - 1})()
        library.name = f"code{next(self.numbers)}.o"
        (self.folder / library.name).write_bytes(jit.compile_module(build(), machine))
        call(self.folder, "aarch64-linux-gnu-objcopy", "--redefine-sym=main=kernel", library.name)
        return library

    def link(self, kernel):
        files = [LAUNCHER, kernel.library.name, kernel.routines._library.name]
        names, executable = ",".join(routines.ROUTINES), f"./{kernel.library.name}ut"
        options = [f"-DROUTINES={names}", "-static", "-pthread", "-lm", "-o", executable]
        call(self.folder, "aarch64-linux-gnu-gcc", *files, *options)
        return executable

    def run(self, launch, tensors, first, last, tape):
        order, kernel = launch.order, launch.kernel
        packed = launch._arguments(first, last, 0 if tape is None else tape.data_ptr())
        arguments = np.frombuffer(packed, np.int64).copy()
        arrays = [order.rows, order.times, order.slots, order.tape(first, last)._starts]
        regions = {each.ctypes.data: each.nbytes for each in (*arrays, np.asarray(launch.memory))}
        for each in (*tensors, *([] if tape is None else [tape])):
            regions[each.untyped_storage().data_ptr()] = each.untyped_storage().nbytes()

        kinds, moved, places = np.full(len(arguments), NUMBER), arguments.copy(), {}
        size = 16 * (1 + len(arguments))
        for start, length in sorted(regions.items()):
            places[start] = size + MARGIN + (start - size) % ALIGNMENT
            size = places[start] + length
            inside = (arguments >= start) & (arguments <= start + length) & (start > 0)
            kinds[inside], moved[inside] = IN_IMAGE, arguments[inside] - start + places[start]
        own = {PARALLEL_FOR: STAND_IN, KERNEL: kernel.main, ROUTINES: kernel.routines.table}
        for kind, value in own.items():
            position = arguments.tolist().index(value)
            kinds[position], moved[position] = kind, 0
        image = bytearray(size + MARGIN + -size % ALIGNMENT)
        header = np.concatenate([[launch.threads.number, len(arguments)], moved, kinds]).tobytes()
        image[: len(header)] = header
        for start, length in regions.items():
            image[places[start] : places[start] + length] = ctypes.string_at(start, length)

        (self.folder / "image").write_bytes(image)
        call(self.folder, "qemu-aarch64", "-cpu", ARM.cpu, self.linked(kernel))
        result = (self.folder / "image").read_bytes()
        for start, length in regions.items():
            ctypes.memmove(start, result[places[start] : places[start] + length], length)
        self.threads_used.append(launch.threads.number)


@pytest.fixture(scope="module")
def emulator(tmp_path_factory):
    emulator = Emulator(tmp_path_factory.mktemp("aarch64"))

    def run(self, first, last, tape=None):
        emulator.run(self.launch, self.tensors, first, last, tape)
        self.launch.packs = (
            program.ALREADY if self.launch.packs == program.FIRST else self.launch.packs
        )

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(target, "host", lambda: ARM)
        patch.setattr(program, "Library", emulator.library)
        patch.setattr(routines, "Library", emulator.library)
        patch.setattr(fused, "torch_threads", lambda: program.Threads(STAND_IN, 2))
        patch.setattr(fused._TensorLaunch, "run", run)
        yield emulator


def results(layer, x, **arguments):
    """The outputs, the final state and every gradient."""
    values = flatten(layer(x, **arguments))
    generator = torch.Generator().manual_seed(0)
    loss = sum((each * torch.randn(each.shape, generator=generator)).sum() for each in values)
    return *values, *torch.autograd.grad(loss, [x, *layer.parameters()], materialize_grads=True)


def assert_equals_the_loop(cell, hidden, steps, batch, options=None, **arguments):
    torch.manual_seed(0)
    fast, plain = (Stack(cell, 5, hidden, backend=b, **options or {}) for b in ("fused", "eager"))
    plain.load_state_dict(fast.state_dict())
    x = torch.randn(steps, batch, 5, requires_grad=True)
    pairs = zip(results(fast, x, **arguments), results(plain, x, **arguments), strict=True)
    for found, expected in pairs:
        tolerance = 1e-4 * max(expected.abs().max().item(), 0.1)
        torch.testing.assert_close(found, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("cell", [*CELLS, TwoStage, OwnStart])
def test_a_cell_and_its_gradients(cell, emulator):
    before = len(emulator.threads_used)
    assert_equals_the_loop(cell, 16 if cell in CELLS else 13, steps=9, batch=3, lengths=[9, 4, 1])
    assert len(emulator.threads_used) == before + 2


def test_both_directions_with_resets_and_checkpoints(emulator):
    resets = torch.rand(60, 7, generator=torch.Generator().manual_seed(0)) < 0.1
    options = {"bidirectional": True, "checkpoint": True}
    assert_equals_the_loop("gru", 19, 60, 7, options, resets=resets)


@pytest.mark.parametrize("batch", [1, 41], ids=["sharing products", "sharing rows"])
def test_two_threads(batch, emulator):
    assert_equals_the_loop("lstm", 203, steps=6, batch=batch)
    assert emulator.threads_used[-2:] == [2, 2]
