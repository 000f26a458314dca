import re
import shutil

import numpy as np
import pytest
import torch
from c_programs import STRICT, assert_within_scale, call, needs_cc, run_c
from ship_cells import Branching, MatrixMemory, Noisy, OwnStart, TwoStage
from torch import nn

import gatewise
from gatewise import GatewiseError
from gatewise.backends.c import rules
from gatewise.cells import CELLS
from gatewise.exporting.c import host
from gatewise.graph.nodes import ELEMENTWISE
from gatewise.nn import LSTM, Recurrent, Stack
from gatewise.scan import intercept, run_loop

pytestmark = needs_cc


class EveryOp(nn.Module):
    input_size, state_sizes = 6, 6

    def forward(self, x, h):
        size = x.abs() + 0.1
        values = [(8 * x).sigmoid(), (4 * x).tanh(), x.exp(), x.expm1(), size.log(), size.log1p()]
        values += [size.sqrt(), x.erf(), x.sin(), x.cos(), x.floor(), x / size - (h - x)]
        values += [torch.maximum(x, h), torch.where(x < h, x, -h), (x <= 0) * 1.0, (x == h) * 1.0]
        grid = (x * h).view(-1, 2, 3)
        values += [grid.amax(1), grid.sum(2), grid.mT.flatten(1), x.flip(1), x.amax(1, True)]
        masked = x.masked_fill(x > 1, -torch.inf)
        values += [masked.cumsum(1).sigmoid(), masked.diag_embed().flatten(1).sigmoid()]
        values += [masked[:, torch.arange(40) ** 3 % 41 % 6].sigmoid()]
        return torch.cat(values, dim=1), 0.5 * h.roll(1, 1) + x


class Shuffling(nn.Module):
    """Its states trade places, and its output is an old one."""

    input_size, state_sizes = 3, (3, 3, 3, 3)

    def forward(self, x, state):
        a, b, c, same = state
        return c, (b, a + x, torch.tanh(c + a) + same, same)


class ZeroStart(nn.Module):
    def __init__(self):
        super().__init__()
        self.input_size, self.gates = 3, nn.Linear(11, 8)

    def forward(self, x, h=None):
        h = x.new_zeros(len(x), 8) if h is None else h
        return torch.tanh(self.gates(torch.cat([x, h], dim=1)))


LAYERS = {
    **{name: lambda name=name: Stack(name, 5, (16, 8)) for name in CELLS},
    "torch-lstm": lambda: nn.LSTM(5, 9, num_layers=2, proj_size=4, dropout=0.5),
    "torch-gru": lambda: nn.GRU(1, 1, batch_first=True, bias=False),
    "torch-rnn": lambda: nn.RNN(17, 3, nonlinearity="relu"),
    "two-stage": lambda: Stack(TwoStage, 4, (7, 7), batch_first=True),
    "own-start": lambda: Stack(OwnStart, 3, (6, 5)),
    "matrix": lambda: Recurrent(MatrixMemory(3, 5)),
    "every-op": lambda: Recurrent(EveryOp()),
    "shuffling": lambda: Recurrent(Shuffling()),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@torch.no_grad()
def outputs_of(layer, x, **arguments):
    axis = 0 if layer.batch_first else 1
    with intercept(run_loop):
        return layer.eval()(x.unsqueeze(axis), **arguments)[0].squeeze(axis).numpy()


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_in_c_equals_the_layer(name, tmp_path):
    layer = LAYERS[name]()
    exported = gatewise.export(layer, tmp_path / "net.c")
    assert exported.error < 1e-4
    if name in ("torch-lstm", "own-start", "matrix", "every-op", "shuffling"):
        x = torch.randn(40, getattr(layer, "cell", layer).input_size)
        assert_within_scale(run_c(exported.path, x), outputs_of(layer, x))


def test_every_op_has_a_rule():
    assert ELEMENTWISE - {"detach", "where"} == {*rules.OPERATORS, *rules.FUNCTIONS}


def test_an_lstm_keeps_to_the_layer_over_10000_steps_and_passes_nan_on(tmp_path):
    layer, x = LSTM(16, 64), torch.randn(10_000, 16)
    x[5000], x[5001], x[-1, 3] = 1e30, -1e4, np.nan
    exported = gatewise.export(layer, tmp_path / "net.c")
    found = run_c(exported.path, x, ("cc", "-O2"))
    assert_within_scale(found[:-1], outputs_of(layer, x)[:-1])
    assert np.isnan(found[-1]).all()
    costs = exported.costs
    assert (costs.weights, costs.state) == (4 * sum(w.numel() for w in layer.parameters()), 512)
    assert costs.multiplies == 80 * 256 + 3 * 64
    assert f"{costs.weights:,} bytes" in str(exported)


def test_extra_inputs_follow_the_input(tmp_path):
    layer, x = Stack("event-lstm", 3, 4, {"event_size": 2}), torch.randn(20, 5)
    path = gatewise.export(layer, tmp_path / "net.c", extra_sizes=[2]).path
    assert_within_scale(run_c(path, x), outputs_of(layer, x[:, :3], extra=[x[:, None, 3:]]))


def test_a_cell_that_makes_its_own_start_does_its_products_once(tmp_path):
    assert gatewise.export(Recurrent(ZeroStart()), tmp_path / "net.c").costs.multiplies == 88


@pytest.mark.skipif(not shutil.which("c++"), reason="there is no C++ compiler")
def test_the_code_is_cpp_too_and_has_no_mutable_globals(tmp_path):
    gatewise.export(Stack(TwoStage, 4, 16), tmp_path / "2 my-net.c", precision="int8")
    files = ["2 my-net.c", "2 my-net_test.c"]
    call(tmp_path, "c++", "-x", "c++", *STRICT[1:], *files, "-o", "test")
    assert "passed" in call(tmp_path, "./test")
    call(tmp_path, "cc", "-O2", *STRICT, "-c", files[0], "-o", "net.o")
    symbols = re.findall(r"(\w) (\S+)\n", call(tmp_path, "nm", "net.o"))
    assert not [name for kind, name in symbols if kind in "bBdDC" or "alloc" in name]
    assert {n.lstrip("_") for kind, n in symbols if kind == "T"} == {
        "model_2_my_net_reset",
        "model_2_my_net_step",
    }


def test_the_self_test_finds_a_wrong_build(tmp_path):
    path = gatewise.export(LSTM(3, 4), tmp_path / "net.c").path
    path.write_text(path.read_text().replace("1.44269504f", "2.44269504f"))
    path.write_text(path.read_text().replace("0.693359375f", "0.6f"))
    call(tmp_path, "cc", "net.c", "net_test.c", "-lm", "-o", "test")
    with pytest.raises(AssertionError, match="FAILED at step"):
        call(tmp_path, "./test")


def test_int8_takes_a_quarter_of_the_space_and_leaves_the_layer_alone(tmp_path):
    layer, x = LSTM(48, 48), torch.randn(50, 48)
    expected, plain = outputs_of(layer, x), gatewise.export(layer, tmp_path / "net.c")
    small = gatewise.export(layer, tmp_path / "net.c", precision="int8")
    assert small.costs.weights < 0.29 * plain.costs.weights
    assert_within_scale(run_c(small.path, x), expected, 0.02)
    np.testing.assert_array_equal(outputs_of(layer, x), expected)


def test_int8_that_loses_too_much_names_the_layer(tmp_path):
    layer, path = LSTM(8, 8), tmp_path / "net.c"
    layer.weight_hh_l0.data[:, 0] = 30 * layer.weight_hh_l0.data[:, 0].sign()
    with pytest.raises(GatewiseError, match="--keep-float32 weight_hh_l0"):
        gatewise.export(layer, path, precision="int8")
    assert not list(tmp_path.iterdir())
    with pytest.raises(GatewiseError, match='no layer "head"'):
        gatewise.export(layer, path, precision="int8", keep_float32="head")
    kept = gatewise.export(layer, path, precision="int8", keep_float32="weight_hh_l0", tolerance=1)
    assert kept.quantised.layers == ("weight_ih_l0",)


@pytest.mark.parametrize("compilers", [(), ("false",)], ids=["absent", "broken"])
def test_with_no_compiler_it_says_that_the_code_was_not_checked(compilers, tmp_path, monkeypatch):
    monkeypatch.setattr(host, "COMPILERS", compilers)
    exported = gatewise.export(LSTM(3, 4), tmp_path / "net.c")
    assert exported.error is None
    assert "was not checked" in str(exported)


@pytest.mark.parametrize(
    ("layer", "options", "reason"),
    [
        (LSTM(3, 4, bidirectional=True), {}, "steps to come"),
        (Recurrent(Branching(3, 4), 4), {}, "branches on"),
        (Recurrent(Noisy(3, 4), 4), {}, "random numbers"),
        (nn.Linear(3, 4), {}, "neither"),
        (LSTM(3, 4), {"precision": "fp16"}, "fp32 or int8"),
        (LSTM(3, 4), {"lengths": True}, "for .onnx"),
        (nn.GRU(3, 4), {"input_size": 5}, "takes 3 inputs"),
    ],
)
def test_what_cannot_become_c_is_refused_with_the_reason(layer, options, reason, tmp_path):
    with pytest.raises(GatewiseError, match=reason):
        gatewise.export(layer, tmp_path / "net.c", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["signal.c", "time.c", "Math.c", "stdbool.c"])
def test_a_header_never_hides_one_of_the_c_library(name, tmp_path):
    with pytest.raises(GatewiseError, match="would hide"):
        gatewise.export(LSTM(3, 4), tmp_path / name)


@pytest.mark.parametrize("name", ["net.c", "net.h", "net_test.c"])
def test_the_users_own_code_is_never_replaced(name, tmp_path):
    (tmp_path / name).write_text("int main(void);")
    with pytest.raises(GatewiseError, match="would be lost"):
        gatewise.export(LSTM(3, 4), tmp_path / "net.c")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["int main(void);"]
