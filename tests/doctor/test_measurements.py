import random
import subprocess
import sys
import threading
from copy import deepcopy

import numpy as np
import pytest
import torch
from doctor_samples import Loop, Regression, noise, problems, with_biases
from numpy.testing import assert_allclose
from torch import nn
from torch.nn.functional import mse_loss
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils.checkpoint import checkpoint

import gatewise
from gatewise import GatewiseError, diagnose
from gatewise.doctor import probe


def as_layer(cell, kind=nn.LSTM):
    layer = kind(cell.input_size, cell.hidden_size)
    layer.load_state_dict({f"{name}_l0": value for name, value in cell.state_dict().items()})
    return layer


def last_squared(result):
    return (result[0] if isinstance(result, tuple) else result)[-1].square().sum()


@pytest.mark.parametrize("form", ["layer", "kernel", "drop-in", "loop", "Recurrent"])
def test_gates_and_gradients_are_those_of_the_equations(form, monkeypatch):
    cell, x = nn.LSTMCell(3, 16), noise(12, 5, 3)
    h = c = torch.zeros(5, 16)
    hs, cs, forgets = [], [], []
    for step in x:
        gates = step @ cell.weight_ih.T + cell.bias_ih + h @ cell.weight_hh.T + cell.bias_hh
        i, f, g, o = gates.chunk(4, dim=1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
        hs.append(h), cs.append(c), forgets.append(f.sigmoid().detach())
    *states, weight = torch.autograd.grad(h.square().sum(), [*hs, *cs, cell.weight_hh])
    norms, forgets = torch.stack(states).norm(dim=2), torch.stack(forgets)

    if form == "kernel":
        monkeypatch.setattr(probe, "FEWEST_STEPS_FOR_A_KERNEL", 1)
        monkeypatch.setattr(probe, "run_loop", None)
    model = {
        "drop-in": as_layer(cell, gatewise.nn.LSTM),
        "loop": Loop(cell),
        "Recurrent": gatewise.nn.Recurrent(cell),
    }.get(form, as_layer(cell))
    diagnosis = diagnose(model, x, last_squared)
    (layer,) = diagnosis.layers
    assert_allclose(layer.hidden_gradient, norms[:12], rtol=1e-3)
    assert_allclose(layer.cell_gradient, norms[12:], rtol=1e-3)
    assert_allclose(layer.hidden_by_lag, norms[:12].mean(dim=1).flip(0), rtol=1e-3)
    assert_allclose(layer.gates["forget"].unit_means, forgets.mean(dim=(0, 1)), rtol=1e-4)
    assert_allclose(layer.half_lives, np.log(0.5) / forgets.log().mean(dim=(0, 1)), rtol=1e-4)
    assert_allclose(layer.cell.high, torch.stack(cs).detach().amax(dim=(1, 2)), rtol=1e-4)
    measured = next(each for each in diagnosis.weights if "weight_hh" in each.name)
    assert measured.gradient_norm == pytest.approx(weight.norm().item(), rel=1e-3)


@pytest.mark.parametrize(
    ("make", "names", "gates"),
    [
        (lambda: nn.LSTM(3, 8, 2, bidirectional=True, proj_size=4), 4, {"forget", "output"}),
        (lambda: nn.GRU(3, 8, bias=False), 1, {"reset", "update"}),
        (lambda: nn.RNN(3, 8, nonlinearity="relu"), 1, set()),
        (lambda: Loop(nn.GRUCell(3, 8)), 1, {"update"}),
        (lambda: Loop(nn.RNNCell(3, 8)), 1, {"candidate"}),
        (lambda: gatewise.nn.Stack("slstm", 3, (8, 4)), 2, {"forget"}),
        (lambda: nn.utils.parametrizations.weight_norm(nn.GRU(3, 8), "weight_hh_l0"), 1, {"reset"}),
    ],
)
def test_every_kind_of_layer_is_seen_and_gives_its_own_output(make, names, gates):
    model, x, seen = make(), noise(10, 4, 3), []
    diagnosis = diagnose(model, x, lambda result: seen.append(result) or result[0].square().sum())
    torch.testing.assert_close(seen[0], model(x))
    assert len({layer.name for layer in diagnosis.layers}) == names
    assert gates <= diagnosis.layers[0].gates.keys()
    assert not problems(diagnosis)
    assert "Findings" in diagnosis.html()


def test_a_subclass_keeps_its_forward():
    class Scaled(nn.LSTM):
        backend = "its own attribute"

        def forward(self, x):
            assert type(self) is Scaled
            assert self.backend == Scaled.backend
            return super().forward(x / 1000)[0][-1]

    diagnosis = diagnose(Scaled(3, 8), 1000 * noise(10, 4, 3))
    assert not problems(diagnosis)
    assert diagnosis.layers[0].name == "Scaled"
    assert "forget" in diagnosis.layers[0].gates


def test_the_rows_of_a_packed_batch_and_their_states_keep_their_order():
    model, x, seen = nn.LSTM(3, 8, bidirectional=True), noise(9, 4, 3), []
    lengths, start = [3, 9, 2, 6], (noise(2, 4, 8), noise(2, 4, 8) / 2)
    packed = nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False)
    found = diagnose(model, (packed, start), lambda y: seen.append(y) or y[0].data.square().sum())
    torch.testing.assert_close(seen[0], model(packed, start))
    assert (found.layers[0].hidden_gradient != 0).sum(axis=0).tolist() == lengths


def test_a_model_that_checkpoints_its_layer():
    class Checkpointed(Regression):
        def forward(self, x):
            return checkpoint(super().forward, x, use_reentrant=False)

    model, plain, x = Checkpointed(), Regression(), noise(4, 10, 3)
    plain.load_state_dict(model.state_dict())
    (layer,) = diagnose(model, x).layers
    assert_allclose(layer.cell_gradient, diagnose(plain, x.numpy()).layers[0].cell_gradient)


def test_padding_takes_no_part_in_a_packed_batch():
    model, x, lengths = nn.LSTM(3, 8, bidirectional=True), noise(9, 3, 3), [4, 9, 6]
    alone = [diagnose(model, x[:length, row]) for row, length in enumerate(lengths)]
    x[4:, 0] = torch.nan
    packed = diagnose(model, pack_padded_sequence(x, lengths, enforce_sorted=False))
    for direction, layer in enumerate(packed.layers):
        means = [each.layers[direction].gates["forget"].mean for each in alone]
        assert layer.gates["forget"].mean == pytest.approx(np.average(means, weights=lengths))
    assert not packed.findings


def test_the_model_and_the_random_state_are_left_alone():
    class Restless(Regression):
        def forward(self, x):
            x += random.random() + np.random.rand() + torch.rand(1)
            outputs, self.state = self.rnn(self.norm(x.mT).mT)
            return outputs.relu()[:, -1]

    model, x = Restless(dropout=0.5, num_layers=2), noise(8, 10, 3)
    model.norm, model.lock = nn.BatchNorm1d(3), threading.Lock()
    model(x.clone()).sum().backward()
    model.head.eval().requires_grad_(False)

    def everything():
        gradients = [w.grad for w in model.parameters() if w.grad is not None]
        tensors = deepcopy([model.state_dict(), gradients, x, torch.get_rng_state()])
        modes = [(type(m), m.training, len(m._forward_hooks)) for m in model.modules()]
        flags = [w.requires_grad for w in model.parameters()]
        return tensors, (modes, flags, id(model.state), random.getstate(), np.random.get_state()[2])

    tensors, rest = everything()
    with torch.inference_mode():
        assert diagnose(model, x).layers[0].reach
    torch.testing.assert_close(everything()[0], tensors, rtol=0, atol=0)
    assert everything()[1] == rest


def test_the_reach_grows_with_the_forget_bias():
    x = noise(8, 120, 3)
    reaches = [diagnose(with_biases(Regression(), forget=b), x).layers[0].reach for b in (0, 1, 3)]
    assert reaches[0] < 20 < reaches[1] < 80
    assert reaches[2] == 120


def test_inputs_and_the_recurrent_matrix():
    model, x = Regression(), noise(16, 20, 3) * torch.tensor([1, 2, 1]) + torch.tensor([0, 1, 0])
    x[..., 2] += x[..., 0]
    model.rnn.weight_ih_l0.data[:, 2] = 0
    model.rnn.weight_hh_l0.data[16:32] = torch.linspace(0.1, 0.8, 16).diag()
    diagnosis = diagnose(model, x, names="abc")
    a, b, c = diagnosis.inputs
    assert (b.mean, b.deviation) == pytest.approx(
        (x[..., 1].numpy().mean(), x[..., 1].numpy().std())
    )
    assert (c.influence, c.closest) == (0, "a")
    assert c.correlation == pytest.approx(np.corrcoef(x.flatten(0, 1).T)[0, 2])
    assert a.influence + b.influence == pytest.approx(1)
    forget = diagnosis.spectra[1]
    assert (forget.spectral_radius, forget.condition_number) == pytest.approx((0.8, 8))


def test_a_loop_that_drops_finished_rows():
    class Shrinking(Loop):
        def forward(self, x):
            h = self.cell(x[0])
            for step, rows in enumerate([3, 2, 2, 1], 1):
                h = self.cell(x[step, :rows], h[:rows])
            return h

    (layer,) = diagnose(Shrinking(nn.GRUCell(3, 8)), noise(5, 3, 3)).layers
    assert (layer.hidden_gradient.shape, layer.steps) == ((5, 3), 4)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (nn.Linear(3, 1), {}, "ran no recurrent layer"),
        ("model.gw", {}, "must be a torch.nn.Module"),
        (Regression(), {"loss": nn.MSELoss()}, "pass target="),
        (Regression(), {"loss": torch.ones(1)}, "must be a function"),
        (Regression(), {"loss": lambda output: output.sum().item()}, "must return a tensor"),
        (Regression(), {"names": ["a"]}, "1 entries, for an input of 3"),
    ],
)
def test_mistakes_are_named(model, options, message):
    with pytest.raises(GatewiseError, match=message):
        diagnose(model, noise(4, 5, 3), **options)


def test_keywords_and_a_target():
    x, y = noise(8, 5, 3), noise(8)
    model = Regression()
    by_target = diagnose(model, {"x": x}, mse_loss, target=y.numpy())
    assert (
        by_target.gradient_norms == diagnose(model, (x,), lambda o: mse_loss(o, y)).gradient_norms
    )


def test_the_first_call_leaves_the_random_state_alone_too():
    program = (
        "import random, torch, gatewise; state = random.getstate();"
        "gatewise.diagnose(torch.nn.GRU(2, 4), torch.randn(9, 3, 2));"
        "assert random.getstate() == state"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
