"""Each result keeps its own digits, however small, as a state-space cell's step size needs."""

import math

import numpy as np
import onnxruntime
import pytest
import torch
from torch.nn import functional as F

import gatewise
from gatewise.nn import Recurrent

SIZES = torch.logspace(-12, 1.6, 30)
NUMBERS = torch.cat([SIZES, -SIZES, torch.tensor([0, -1, math.inf, -math.inf])])


class Discretising(torch.nn.Module):
    def forward(self, x, h, *context):
        finite = x.clamp(-50, 50)
        turned = torch.complex(finite, finite.clamp(-1, 1) / 3).expm1()
        results = [x.expm1(), x.log1p(), x.abs().log1p_()]
        results += [F.softplus(finite), F.logsigmoid(finite), turned.real, turned.imag]
        return torch.cat(results, 1), h + finite[:, :1]


@pytest.fixture
def x():
    return NUMBERS.repeat(2, 3, 1)


def assert_same_digits(found, x):
    expected = Recurrent(Discretising(), 1, "eager")(x)[0]
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_on_the_kernel(x):
    assert_same_digits(Recurrent(Discretising(), 1, "fused")(x)[0], x)


@pytest.mark.parametrize("has_context", [False, True])
def test_in_onnx(x, has_context, tmp_path):
    """Torch's exporter writes a cell with a context, and the compiler one without."""

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = Recurrent(Discretising(), 1, "eager")

        def forward(self, x):
            return self.layer(x, context=[x[0]] if has_context else [])[0]

    def probe(batch, steps):
        return {"x": torch.rand(steps, batch, len(NUMBERS))}

    gatewise.export(Network(), tmp_path / "cell.onnx", probe=probe)
    session = onnxruntime.InferenceSession(tmp_path / "cell.onnx")
    assert_same_digits(session.run(None, {"x": x.numpy()})[0], x)
