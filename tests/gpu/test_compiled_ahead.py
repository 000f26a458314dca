"""Compile the kernels for an H100, which needs no GPU."""

import multiprocessing
import re
import subprocess
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch
from gpu_samples import FEATURES, EveryOp, ManyTiles, Pairs, built_in

from gatewise.backends.triton.program import TritonKernel, lower_step
from gatewise.cells import CELLS
from gatewise.nn import Recurrent
from gatewise.scan import intercept, run_loop, trace

triton = pytest.importorskip("triton")


@pytest.fixture(scope="module")
def compile_ahead():
    """In another process, since Triton cannot compile if it was imported to interpret."""
    from gatewise.backends.triton import jit

    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("TRITON_INTERPRET", raising=False)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            yield lambda source: pool.submit(jit.compile_ahead, source, 90).result()


def kernels_of(cell, extra_sizes=(), tiled=False):
    steps = []
    with intercept(lambda scan: steps.append(trace(scan).step) or run_loop(scan)):
        x, *extra = (torch.zeros(1, 2, n) for n in (FEATURES, *extra_sizes))
        Recurrent(cell)(x, extra=extra)
    program = lower_step(steps[0], frozenset(steps[0].leaves) - set(steps[0].states))
    for stages in (program.forward, program.backward):
        loop = stages.tiled if tiled else [stages.fused]
        yield from (
            k for k in (*stages.before, *loop, *stages.after) if isinstance(k, TritonKernel)
        )


def assert_sound(kernel, code, folder):
    assert re.search(r"\.target sm_90", code["ptx"])
    assert code["ptx"].count("bar.sync") >= kernel.source.text.count("debug_barrier")
    # Neither of these waits at a barrier: a read-only load, and a load ahead of time.
    assert not re.search(r"ld\.global\.nc|cp\.async", code["ptx"])
    assert "tf32" not in code["ptx"]
    (folder / "kernel.cubin").write_bytes(code["cubin"])
    command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", folder / "kernel.cubin"]
    assert " STACK:0 " in subprocess.check_output(command, text=True), "registers spill"


# One cell with a matrix state is enough: each takes Triton several seconds.
@pytest.mark.parametrize("name", [name for name in CELLS if name not in ("mamba", "mlstm")])
def test_built_in_cell_compiles(name, compile_ahead, tmp_path):
    for kernel in kernels_of(*built_in(name, 64)):
        assert_sound(kernel, compile_ahead(kernel.source), tmp_path)


def test_tiled_path_compiles(compile_ahead, tmp_path):
    for kernel in kernels_of(*built_in("lstm", 600), tiled=True):
        assert_sound(kernel, compile_ahead(kernel.source), tmp_path)


@pytest.mark.parametrize("kind", [EveryOp, ManyTiles, Pairs])
def test_every_op_and_ragged_tile_compiles(kind, compile_ahead):
    for kernel in kernels_of(kind()):
        assert compile_ahead(kernel.source)["cubin"]
