"""At a length of context that export never tried, a file is right or refuses the input."""

import math
import warnings

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import gatewise
from gatewise import GatewiseError
from gatewise.nn import Recurrent


class Summing(nn.Module):
    state_sizes = 4

    def __init__(self, read):
        super().__init__()
        self.read, self.mix = read, nn.Linear(11, 4)

    def forward(self, x, h, memory):
        return self.mix(torch.cat([x, h, self.read(memory)], 1)).tanh()


class Around(nn.Module):
    """It reads the memory outside the recurrence."""

    def __init__(self, read):
        super().__init__()
        self.read, self.layer = read, Recurrent(Summing(lambda m: m), backend="eager")

    def forward(self, x, context):
        return self.layer(x, context=[self.read(*context)])


def within(read):
    return Recurrent(Summing(read), backend="eager")


def probe(rows, steps, places=None):
    return {
        "x": torch.randn(steps, rows, 3),
        "context": [torch.randn(rows, places or steps + 2, 4)],
    }


def assert_right(module, path, given, tolerance=1e-5):
    feed = {"x": given["x"], "context0": given["context"][0], "lengths": given.get("lengths")}
    feed = {name: each.numpy() for name, each in feed.items() if each is not None}
    found = onnxruntime.InferenceSession(path).run(None, feed)
    for ours, theirs in zip(found, module(**given), strict=True):
        np.testing.assert_allclose(ours, theirs.detach(), atol=tolerance)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "layer.onnx"


@pytest.mark.parametrize(
    ("make", "precision"), [(within, "fp32"), (within, "fp16"), (Around, "int8")]
)
@pytest.mark.parametrize(
    ("read", "refused"),
    [
        (lambda m: m[:, : min(m.shape[1], 500)].mean(1), 501),
        (lambda m: m.mean(1) if len(m[0]) <= 500 else m.amax(1), 501),
        (lambda m: m.mean(1) if m.shape[1] > 1 else 2 * m[:, 0], 1),
    ],
)
def test_a_length_that_takes_another_branch_is_refused(read, refused, make, precision, path):
    module = make(read)
    gatewise.export(module, path, probe=probe, precision=precision, tolerance=1)
    assert_right(module, path, probe(2, 5, 500), 1e-5 if precision == "fp32" else 0.05)
    with pytest.raises(Exception, match=r"another branch.*test_export_context.py, line \d+"):
        assert_right(module, path, probe(2, 5, refused))


@pytest.mark.parametrize("kept", [500, 2000])
def test_a_branch_keeps_its_guard_though_both_sides_agree_where_checked(kept, path):
    module = within(lambda m: (m[:, -kept:] if m.shape[1] > 20 else m).mean(1))
    with pytest.raises(GatewiseError, match=r"another branch.*test_export_context.py, line \d+"):
        gatewise.export(module, path, probe=probe)
    module = within(lambda m: m[:, -kept:].mean(1))
    gatewise.export(module, path, probe=probe)
    assert_right(module, path, probe(2, 2, 3000))


@pytest.mark.parametrize(
    "read",
    [
        lambda m: m.mean(1) if int(m.shape[1]) < 64 else m.amax(1),
        lambda m: sum(m[:, n : n + 64].amax(1) for n in range(0, m.shape[1], 64)),
        lambda m: m.sum(1) / math.sqrt(m.shape[1]),
        lambda m: m.sum(1) / math.ceil(m.shape[1] / 64),
        lambda m: m.sum(1) / float(np.maximum(m.shape[1], 64)),
        lambda m: m.mean(1) if m.shape[1] in {12, 100} else m.amax(1),
    ],
)
def test_a_length_that_python_takes_exports_only_where_it_is_fixed(read, path):
    module = within(read)
    with pytest.raises(GatewiseError, match=r"fixed number.*test_export_context.py, line \d+"):
        gatewise.export(module, path, probe=probe)
    gatewise.export(module, path, probe=lambda rows, steps: probe(rows, steps, 12))
    assert_right(module, path, probe(2, 5, 12))
    with pytest.raises(Exception, match="invalid dimensions for input: context0"):
        assert_right(module, path, probe(2, 5, 100))


@pytest.mark.parametrize(
    "is_long",
    [
        lambda m: len(f"{m.shape[1]}") > 2,
        lambda m: "100" in str(m.shape[1]),
        lambda m: {100: True}.get(m.shape[1]),
        lambda m: torch.tensor([m.shape[1]]) > 64,
        lambda m: torch.Tensor([m.shape[1]]) > 64,
        lambda m: torch.ones_like(m[0]).sum(0).tolist()[0] > 64,
        lambda m: m.shape[1] in torch.tensor([100]),
        lambda m: not torch.equal(m[:, :64].sum(), m.sum()),
        lambda m: m.nbytes > 20_000,
        lambda m: m.stride(0) > 256,
        lambda m: len(m.split(64, 1)) > 1,
    ],
)
def test_a_length_cannot_reach_python_unnoticed(is_long, path):
    module = Around(lambda m: m.amax(1) if is_long(m) else m.mean(1))
    with pytest.raises(GatewiseError, match=r"fixed number.*test_export_context.py, line \d+"):
        gatewise.export(module, path, probe=probe)


@pytest.mark.parametrize(
    "halved",
    [
        lambda x: x / 2 if len(x) > 64 else x,
        lambda x: x / 2 if x.shape[0] > 64 else x,
        lambda x: x / (1 + x.shape[0] // 65) / x.shape[1] ** 0.5,
    ],
)
def test_a_compiled_cells_use_of_the_batch_size_has_a_guard(halved, path):
    class Halving(nn.RNNCell):
        def forward(self, x, h):
            return super().forward(halved(x), h)

    layer = Recurrent(Halving(3, 4), 4, backend="eager")
    gatewise.export(layer, path)
    assert path.read_bytes().count(b"guard ") == 1
    session, x, h = onnxruntime.InferenceSession(path), torch.randn(2, 65, 3), torch.zeros(65, 4)
    found, _ = session.run(None, {"x": x[:, :64].numpy(), "state0": h[:64].numpy()})
    np.testing.assert_allclose(found, layer(x[:, :64])[0].detach(), atol=1e-5)
    with pytest.raises(Exception, match="guard 0"):
        session.run(None, {"x": x.numpy(), "state0": h.numpy()})


def checking(m):
    rows = len(m)
    assert rows > 0
    assert int(m.shape[1]) < 5000
    if int(m.shape[1]) == 0:
        raise ValueError("no memory")
    if m.shape[1] > 1000:
        warnings.warn("a long memory", stacklevel=1)
    return m.mean(1)


def sizing(m):
    kernel = torch.ones(1)
    pooled = nn.functional.avg_pool1d(m, len(kernel))  # torch's exporter needs a plain int
    return pooled.sum(1).view(len(m), -1) / len(m[0]) + torch.ones(len(m), 4)


@pytest.mark.filterwarnings("ignore:a long memory")
@pytest.mark.parametrize("read", [checking, sizing])
def test_a_module_may_check_sizes_and_take_them_with_len(read, path):
    module = Around(read)
    gatewise.export(module, path, probe=probe)
    assert "len" not in globals()
    assert_right(module, path, probe(40, 2, 1001))


def test_a_modules_branch_on_len_has_a_guard(path):
    module = Around(lambda m: m.mean(1) if len(m) < 100 else m.sum(1))
    gatewise.export(module, path, probe=probe)
    assert_right(module, path, probe(99, 2))
    with pytest.raises(Exception, match="another branch"):
        assert_right(module, path, probe(100, 2))


def test_a_row_of_length_0_has_the_same_context_as_in_torch(path):
    def ragged(rows, steps):
        return probe(rows, steps, steps) | {"lengths": torch.linspace(steps, 0, rows).long()}

    module = within(lambda m: m.mean(1) - m.mean((0, 1)))
    gatewise.export(module, path, probe=ragged)
    assert_right(module, path, probe(3, 5, 40) | {"lengths": torch.tensor([2, 0, 5])})


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(4, 2, batch_first=True)

    def forward(self, m):
        return self.attention(m[:, :1], m, m)[0][:, 0]


def by_heads(m):
    heads = m.unflatten(-1, (2, -1))
    return heads.sum(1).flatten(1) / heads.shape[1]


@pytest.mark.parametrize(
    "read",
    [
        Attending(),
        by_heads,
        lambda m: m.tanh().cumprod(1).sum(1),
        lambda m: (m.mT * torch.linspace(1, -1, m.shape[1])).sum(2),
    ],
)
def test_ops_that_torchs_exporter_lacks_or_freezes_take_any_length(read, path):
    module = within(read)
    gatewise.export(module, path, probe=probe)
    for places in (1, 70):
        assert_right(module, path, probe(2, 5, places))


def test_sizes_that_stay_in_torch_need_no_guard(path):
    def read(m):
        rows, places, width = m.shape
        ramp = torch.arange(places).view(1, places, 1) / places + m.new_ones((rows, places, 1))
        m = nn.functional.pad(m * ramp + torch.zeros(rows, places, width), (0, 0, 0, places))
        m = m[:, :places].reshape(rows * places, width).view([rows, places, -1])
        return m.narrow(1, 0, places).repeat(1, places, 1).mean(1) + m[:, places - 1] / places**0.5

    module = within(read)
    gatewise.export(module, path, probe=probe)
    assert b"guard" not in path.read_bytes()
    assert_right(module, path, probe(2, 5, 100))


class Convolving(nn.Module):
    """Its first step, and the state that it makes for itself, each have a convolution."""

    def __init__(self):
        super().__init__()
        self.start, self.read = nn.Conv1d(4, 3, 1), nn.Conv1d(3, 3, 1)

    def forward(self, x, h, memory):
        h = self.start(memory.transpose(1, 2)).mean(2) if h is None else h
        return (h + self.read(x[..., None])[..., 0]).tanh()


def test_a_convolution_in_a_cells_own_start_is_recorded(path):
    def ragged(rows, steps):
        return probe(rows, steps) | {"lengths": torch.linspace(steps, 0, rows).long()}

    module = Recurrent(Convolving(), backend="eager")
    gatewise.export(module, path, probe=ragged)
    assert_right(module, path, ragged(5, 4))
