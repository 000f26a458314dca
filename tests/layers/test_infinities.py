"""An infinity stays in its own place, through the ops that could be written as products."""

import math

import numpy as np
import onnxruntime
import pytest
import torch

import gatewise
from gatewise.nn import Recurrent
from gatewise.scan import FallbackWarning

SHUFFLED = torch.arange(50) ** 3 % 41


class Spreading(torch.nn.Module):
    """Numbers above 2 become -inf, on the way into ops that could spread them."""

    input_size, state_sizes = 41, 1

    def forward(self, x, h):
        z = x.masked_fill(x > 2, -math.inf)
        results = [z.cumsum(1), z[:, :9].cumsum(1), z[:, :3].diag_embed(), z[:, SHUFFLED]]
        return torch.cat([each.flatten(1) for each in results], 1).sigmoid(), h + x[:, :1]


@pytest.fixture
def x():
    x = torch.randn(2, 3, 41)
    x[:, 0, 1] = x[:, 1, 30] = 3
    return x.requires_grad_()


@pytest.mark.parametrize("backend", ["fused", "triton"])
def test_a_kernel_gives_the_loops_numbers_forward_and_backward(backend, x, monkeypatch):
    if backend == "triton":
        pytest.importorskip("triton")
        monkeypatch.setenv("TRITON_INTERPRET", "1")
    upstream, found = torch.randn(2, 3, 41 + 9 + 9 + 50), []
    upstream[:, :, [20, 45, 51, 70]] = math.inf
    for each in (backend, "eager"):
        y = Recurrent(Spreading(), backend=each)(x)[0]
        found.append([y, *torch.autograd.grad(y, x, upstream)])
    assert found[0][0].isfinite().all()
    assert found[0][1].isfinite().any()
    torch.testing.assert_close(*found, equal_nan=True)


@torch.no_grad()
def test_so_does_onnx(x, tmp_path):
    layer, path = Recurrent(Spreading(), backend="eager"), tmp_path / "layer.onnx"
    gatewise.export(layer, path)
    inputs = {"x": x.numpy(force=True), "state0": np.zeros((3, 1), np.float32)}
    found = onnxruntime.InferenceSession(path).run(None, inputs)[0]
    np.testing.assert_allclose(found, layer(x)[0], atol=1e-5, equal_nan=False)


@pytest.mark.parametrize("order", [1, 1.5, 2, 3])
def test_an_infinite_norm_gives_the_other_numbers_torchs_gradient(order, x):
    class Measuring(torch.nn.Module):
        def forward(self, x, h):
            return x.masked_fill(x > 2.9, math.inf).norm(order, 1, True), h + x[:, :1]

    outputs = [Recurrent(Measuring(), 1, each)(x)[0] for each in ("fused", "eager")]
    found, expected = ([y, *torch.autograd.grad(y.sum(), x)] for y in outputs)
    torch.testing.assert_close(found, expected)


def test_a_large_shuffle_runs_in_the_loop_and_says_why():
    class Shuffling(torch.nn.Module):
        order = torch.randperm(600)

        def forward(self, x, h):
            return (x + h)[:, self.order]

    with pytest.warns(FallbackWarning, match="600 of 600 numbers in no regular pattern"):
        Recurrent(Shuffling(), 600)(torch.randn(30, 2, 600))
