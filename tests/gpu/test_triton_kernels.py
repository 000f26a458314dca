"""Each test runs in Triton's interpreter, and again on a GPU where there is one."""

import dataclasses
import sys
from unittest.mock import Mock

import pytest
import torch
from gpu_samples import (
    FEATURES,
    UNUSUAL_CELLS,
    Surrounded,
    TwoStage,
    assert_matches_loop,
    built_in,
    padded_with_nan,
    results_and_gradients,
)

from gatewise.backends.triton import elementwise, program
from gatewise.cells import CELLS
from gatewise.errors import CompileError
from gatewise.graph.nodes import ELEMENTWISE
from gatewise.nn import LSTM, Recurrent, check_cell

LENGTHS = [2, 4, 0, 1, 1, 3]


@pytest.fixture
def tiled(monkeypatch):
    monkeypatch.setattr(program, "MOST_WEIGHTS", 0)


def assert_agrees(cell, device, extra_sizes=(), steps=3, batch=3):
    sizes = {"extra_sizes": extra_sizes, "steps": steps, "batch": batch}
    report = check_cell(cell.to(device), FEATURES, backend="triton", repeats=0, **sizes)
    assert report.agrees, str(report)


@pytest.mark.parametrize("name", CELLS)
def test_built_in_cell_agrees_with_the_loop(name, device):
    cell, extra_sizes = built_in(name, 5)
    assert_agrees(cell, device, extra_sizes)


@pytest.mark.parametrize("kind", UNUSUAL_CELLS)
def test_unusual_cell_agrees_with_the_loop(kind, device):
    assert_agrees(kind(), device, steps=2)


@pytest.mark.parametrize("cell", [TwoStage(), CELLS["layernorm-lstm"](FEATURES, 5)])
def test_tiled_path_agrees_with_the_loop(cell, device, tiled):
    assert_agrees(cell, device, steps=2)


def test_a_wide_cell_takes_the_tiled_path(device, monkeypatch):
    monkeypatch.setattr("gatewise.scan.gpu.weights_name", None)  # only the fused kernel needs it
    assert_agrees(CELLS["rnn"](FEATURES, 1450), device, steps=2, batch=2)


@pytest.mark.parametrize("checkpoint", [False, True])
def test_both_directions_with_state_resets_and_nan_padding(checkpoint, device):
    layer = Recurrent(Surrounded(), None, "triton", True, True, checkpoint=checkpoint).to(device)
    x = padded_with_nan(5, LENGTHS, device, batch_first=True)
    state = [torch.randn(6, 4, device=device, requires_grad=True) for _ in range(2)]
    assert_matches_loop(layer, x, state, lengths=LENGTHS, resets=torch.rand(6, 5) < 0.3)


@pytest.mark.parametrize("path", ["fused", "tiled"])
def test_a_sequence_of_several_blocks(path, device, monkeypatch, request):
    monkeypatch.setattr("gatewise.scan.gpu.MOST_BLOCK_STEPS", 2)
    if path == "tiled":
        request.getfixturevalue("tiled")
    layer = LSTM(FEATURES, 5, proj_size=2, backend="triton").to(device)
    assert_matches_loop(layer, padded_with_nan(5, LENGTHS, device), lengths=LENGTHS)


def test_a_tensor_for_each_row_gets_its_gradient(device):
    class Conditioned(TwoStage):
        def __init__(self):
            super().__init__()
            self.context = torch.nn.Parameter(torch.randn(5, FEATURES))

        def forward(self, x, h):
            return super().forward(x * self.context, h)

    layer = Recurrent(Conditioned(), backend="triton").to(device)
    assert_matches_loop(layer, padded_with_nan(2, [2] * 5, device))


def test_rows_that_are_all_empty(device):
    layer = Recurrent(TwoStage(), backend="triton").to(device)
    state = torch.randn(2, 5, device=device, requires_grad=True)
    outputs, final = layer(padded_with_nan(3, [0, 0], device), state, lengths=[0, 0])
    (outputs.sum() + final.sum()).backward()
    assert not outputs.any()
    assert torch.equal(final, state)
    assert (state.grad == 1).all()


def test_inference_gives_the_same_bits_as_training(device):
    layer = Recurrent(TwoStage(), backend="triton").to(device)
    x = torch.randn(2, 3, FEATURES, device=device)
    with torch.inference_mode():
        inferred, _ = layer(x)
    assert torch.equal(inferred, layer(x)[0])


def test_autocast_leaves_the_kernels_in_float32(device):
    layer = Recurrent(TwoStage(), backend="triton").to(device)
    x = padded_with_nan(2, [2, 2], device)
    with torch.autocast(device, torch.bfloat16):
        inside = results_and_gradients(layer, x)
    assert all(map(torch.equal, inside, results_and_gradients(layer, x)))


@pytest.mark.parametrize(
    "op", [torch.tanh, torch.sigmoid, torch.expm1, torch.log1p, lambda x: x - x.amax(1, True)]
)
def test_small_large_and_missing_values(op, device):
    class Plain(torch.nn.Module):
        def forward(self, x, h):
            return op(x)

    sizes = torch.tensor([0, 1e-30, 1e-6, 0.01, 0.17, 0.18, 0.34, 0.36, 1, 9, 11, 50, 1e30])
    odd = torch.tensor([torch.nan, torch.inf, -torch.inf]).repeat(5)[: len(sizes)]
    x = torch.stack([sizes, -sizes, odd]).to(device)
    got, _ = Recurrent(Plain(), len(sizes), "triton")(x[None])
    torch.testing.assert_close(got[0], op(x), rtol=1e-5, atol=0, equal_nan=True)


def test_a_whole_quotient_is_exact(device):
    periods = torch.arange(1.0, 201, device=device)

    class Clock(torch.nn.Module):
        def forward(self, x, h):
            return x % periods

    x = periods * torch.arange(1, 4, device=device)[:, None]
    assert not Recurrent(Clock(), len(periods), "triton")(x[None])[0].any()


def test_every_op_has_a_rule():
    assert {*elementwise.OPS, *elementwise.FORMULAS} == ELEMENTWISE - {"detach"}


def test_the_detector_sees_missing_barriers(races, monkeypatch):
    from gatewise.backends.triton import jit

    def launch_without_barriers(source, grid, arguments, launch=jit.launch):
        text = source.text.replace("tl.debug_barrier()", "pass")
        launch(dataclasses.replace(source, text=text), grid, arguments)

    monkeypatch.setattr(jit, "launch", launch_without_barriers)
    Recurrent(TwoStage(), backend="triton")(torch.randn(2, 2, FEATURES))
    assert "a load after a store, with no barrier" in races


def test_the_detector_sees_programs_that_overlap(races, monkeypatch):
    from gatewise.backends.triton import jit

    def launch_steps_together(source, grid, arguments, launch=jit.launch):
        launch(source, (grid[0], 2), arguments)

    monkeypatch.setattr(jit, "launch", launch_steps_together)
    Recurrent(TwoStage(), backend="triton")(torch.randn(2, 2, FEATURES))
    assert "a store to what another program uses" in races


def test_auto_takes_the_loop_when_a_kernel_does_not_compile(interpreter, monkeypatch):
    from gatewise.backends.triton import jit

    monkeypatch.setattr("gatewise.scan.dispatch._is_on_gpu", lambda x: True)
    monkeypatch.setattr(jit, "_function", Mock(side_effect=jit.triton.TritonError("too large")))
    with pytest.warns(UserWarning, match="Python loop.*too large"):
        assert_matches_loop(Recurrent(TwoStage()), padded_with_nan(10, [10, 10], "cpu"))


def test_refusals_give_the_reason(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    layer, x = Recurrent(TwoStage(), backend="triton"), torch.randn(2, 2, FEATURES)
    with pytest.raises(CompileError, match=r"input is on cpu.*TRITON_INTERPRET=1"):
        layer(x)
    with pytest.raises(CompileError, match="float64"):
        layer(x.double())
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(CompileError, match=r"gatewise\[gpu\]"):
        layer(x)


@pytest.mark.filterwarnings("error::gatewise.scan.FallbackWarning")
@pytest.mark.parametrize(
    ("cell", "steps", "resets", "launches"),
    [
        (TwoStage(), 10, None, True),
        (TwoStage(), 9, None, False),
        (CELLS["gru"](FEATURES, 2), 3, None, False),
        (CELLS["gru"](FEATURES, 2), 3, torch.eye(3, 2), True),
    ],
)
def test_auto_takes_triton_for_what_cudnn_lacks(cell, steps, resets, launches, device, monkeypatch):
    from gatewise.scan import gpu

    run = Mock(wraps=gpu.run_triton)
    monkeypatch.setattr(gpu, "run_triton", run)
    monkeypatch.setattr("gatewise.scan.dispatch._is_on_gpu", lambda x: True)
    x = padded_with_nan(steps, [steps] * 2, device)
    assert_matches_loop(Recurrent(cell).to(device), x, resets=resets)
    assert run.called == launches
