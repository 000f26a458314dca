"""gatewise.nn.LSTM, GRU and RNN against torch's."""

import copy
import pickle
import warnings

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from twins import assert_near, assert_twins, sequence

import gatewise.nn
from gatewise.errors import CompileError
from gatewise.scan.state import flatten, map_state


def pair(kind="LSTM", backend="fused", **options):
    torch.manual_seed(0)
    theirs = getattr(nn, kind)(5, 13, **options)
    torch.manual_seed(0)
    return getattr(gatewise.nn, kind)(5, 13, backend=backend, **options), theirs


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("LSTM", {}),
        ("LSTM", {"num_layers": 2, "bidirectional": True, "batch_first": True, "proj_size": 4}),
        ("GRU", {"num_layers": 2, "dropout": 0.5}),
        ("GRU", {"bias": False, "bidirectional": True}),
        ("RNN", {"nonlinearity": "relu", "batch_first": True}),
        ("RNN", {}),
    ],
)
def test_same_weights_results_and_gradients_as_torch(kind, options):
    ours, theirs = pair(kind, **options)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    theirs.load_state_dict(ours.state_dict())
    ours.load_state_dict(theirs.state_dict())
    for x in (sequence(7, 4, 5), sequence(7, 1, 5)[:, 0]):
        state = map_state(lambda each: torch.randn_like(each).requires_grad_(), theirs(x)[1])
        assert_twins(ours, theirs, x)
        assert_twins(ours, theirs, x, state, leaves=flatten(state))


class Packing(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x, lengths, state):
        is_sorted = lengths == sorted(lengths, reverse=True)
        outputs, state = self.layer(pack_padded_sequence(x, lengths, False, is_sorted), state)
        return outputs.data, pad_packed_sequence(outputs)[0], state


@pytest.mark.parametrize("lengths", [[7, 5, 5, 1], [2, 6, 1, 4]])
def test_packed_sequences(lengths):
    state = sequence(2, 4, 13), sequence(2, 4, 13)
    layers = map(Packing, pair(bidirectional=True, batch_first=True))
    assert_twins(*layers, sequence(7, 4, 5), lengths, state, leaves=state)


def test_every_grad_mode_gives_the_same_bits():
    (ours, _), x = pair(), sequence(7, 4, 5)
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            outputs = ours(x)[0]
        assert not outputs.requires_grad
        assert torch.equal(outputs, ours(x)[0])


@pytest.mark.parametrize("steps", [1, 7])
def test_autocast_gives_float32(steps):
    (ours, theirs), x = pair(backend="auto"), sequence(steps, 4, 5)
    with torch.autocast("cpu"):
        outputs = ours(x.bfloat16())[0]
    assert_near(outputs, theirs(x.bfloat16().float())[0], 1e-2)
    outputs.sum().backward()
    assert x.grad.abs().min() > 0


def test_float64_takes_a_slower_path():
    (ours, theirs), x = pair(backend="auto", dtype=torch.float64), sequence(7, 4, 5).double()
    assert torch.equal(ours(x)[0], theirs(x)[0])
    with pytest.warns(gatewise.nn.FallbackWarning, match="float64"):
        assert_near(ours(x, lengths=[7] * 4), theirs(x), 1e-12)
    with pytest.raises(CompileError, match="float64"):
        pair(dtype=torch.float64)[0](x)


def test_copies_are_independent():
    (ours, _), x = pair(), sequence(7, 4, 5)
    expected, copies = ours(x)[0], [copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))]
    nn.init.zeros_(ours.weight_hh_l0)
    assert all(torch.equal(each(x)[0], expected) for each in copies)
    assert not torch.equal(ours(x)[0], expected)


class Model(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        return self.layer(x.sin())[0].cos()


def test_torch_compile():
    ours, theirs = pair()
    cell = gatewise.nn.Recurrent(nn.GRUCell(5, 13), backend="fused")
    for fast, plain in [(ours, theirs), (cell, cell)]:
        assert_twins(
            torch.compile(Model(fast), backend="aot_eager"), Model(plain), sequence(7, 4, 5)
        )


def test_torchs_tracers_and_transforms_get_torchs_layer():
    (ours, theirs), x = map(Model, pair("GRU", "auto")), torch.randn(7, 4, 5)
    with warnings.catch_warnings(action="ignore"):
        assert_near(torch.jit.trace(ours, -x)(x), theirs(x))
    assert_near(*(torch.func.grad(lambda x, m=m: m(x).sum())(x) for m in (ours, theirs)))


class Encoded(torch.utils.data.Dataset):
    def __init__(self, layer):
        self.layer = layer

    def __len__(self):
        return 2

    @torch.no_grad()
    def __getitem__(self, index):
        return self.layer(torch.full((2000, 5), float(index)))[0]


def test_data_loader_workers():
    ours, theirs = map(Encoded, pair())
    ours[0]
    loaded = next(iter(torch.utils.data.DataLoader(ours, batch_size=2, num_workers=1)))
    assert_near(loaded, torch.stack([theirs[0], theirs[1]]))


def test_outputs_and_gradients_are_the_callers_to_change():
    (ours, theirs), x = pair(), sequence(7, 4, 5)
    for layer in (ours, theirs):
        outputs, (h, _) = layer(x)
        (outputs.relu_() if layer is ours else outputs.relu()).view(-1).sum().backward()
        h.detach_()
        layer.bias_ih_l0.grad.mul_(2)
    assert_near(*([each.grad for each in layer.parameters()] for layer in (ours, theirs)), 1e-4)


def test_a_weight_changed_before_backward_is_an_error():
    ours, _ = pair()
    outputs = ours(sequence(7, 4, 5))[0]
    nn.init.zeros_(ours.weight_hh_l0)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        outputs.sum().backward()


@pytest.mark.parametrize(
    "arguments",
    [
        {"input": torch.zeros(7, 4, 6)},
        {"input": torch.zeros(7)},
        {"input": torch.zeros(7, 4, 5, 1)},
        {"input": torch.zeros(7, 4, 5, dtype=torch.int64)},
        {"input": [[1.0]]},
        {"hx": torch.zeros(1, 4, 13)},
        {"hx": (torch.zeros(1, 3, 13), torch.zeros(1, 3, 13))},
        {"hx": (torch.zeros(1, 4, 13), torch.zeros(1, 4, 13).double())},
        {"lengths": [7, 7, 7]},
        {"lengths": [7, 7, 7, 8]},
        {"lengths": [7, 7, 7, -1]},
        {"lengths": [7, 7, 7, 2.5]},
        {"resets": torch.zeros(4, 7)},
    ],
)
def test_wrong_arguments_raise(arguments):
    with pytest.raises((ValueError, TypeError, RuntimeError)):
        pair()[0](**{"input": torch.zeros(7, 4, 5)} | arguments)


def test_a_weight_of_the_wrong_shape_raises():
    ours, _ = pair()
    ours.weight_hh_l0.data = torch.zeros(52, 12)
    with pytest.raises(RuntimeError, match="shapes"):
        ours(sequence(7, 4, 5))


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("backend", ["auto", "fused", "eager"])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("LSTM", {"num_layers": 2, "batch_first": True}),
        ("LSTM", {"num_layers": 2, "dropout": 0.5, "bidirectional": True, "batch_first": True}),
        ("GRU", {"num_layers": 2, "dropout": 0.5, "batch_first": True}),
        ("GRU", {"bias": False}),
        ("LSTM", {"proj_size": 4}),
        ("RNN", {"nonlinearity": "relu"}),
    ],
)
def test_short_and_long_calls_have_torchs_numbers_strides_and_masks(kind, options, backend):
    ours, theirs = pair(kind, backend, **options)
    for shape in [(1, 3), (3, 1), (2, 2), (9, 8)]:
        x = sequence(*shape, 5)
        state = map_state(torch.randn_like, theirs(x)[1])
        assert_twins(ours, theirs, x)
        assert_twins(ours, theirs, x, state)
        found, expected = flatten(ours(x, state)), flatten(theirs(x, state))
        assert [each.is_contiguous() for each in found] == [e.is_contiguous() for e in expected]
        assert len({each.data_ptr() for each in found}) == len(found)
    assert found[0].stride() == expected[0].stride()
    x = sequence(1, 1, 5)[0]
    assert_twins(ours, theirs, x, map_state(torch.randn_like, theirs(x)[1]))


def test_a_seed_gives_torchs_masks_on_a_packed_batch():
    layers = map(Packing, pair(num_layers=2, dropout=0.5))
    assert_twins(*layers, sequence(7, 4, 5), [2, 6, 1, 4], None)


@pytest.mark.parametrize("hx", [torch.zeros(1, 1, 13), torch.zeros(2, 4, 13), torch.zeros(4, 13)])
def test_one_step_checks_its_state(hx):
    with pytest.raises(RuntimeError):
        pair("GRU", "auto")[0](torch.zeros(1, 4, 5), hx)


@pytest.mark.parametrize(("kind", "gate"), [("LSTM", "forget"), ("GRU", "update")])
def test_forget_bias_sets_that_gate_alone(kind, gate):
    options = {"num_layers": 2, "bidirectional": True}
    torch.manual_seed(0)
    layer = getattr(gatewise.nn, kind)(5, 13, forget_bias=2.0, **options)
    for ours, theirs in zip(layer.parameters(), pair(kind, **options)[1].parameters(), strict=True):
        changed = (ours != theirs).nonzero().flatten().tolist()
        assert changed == (list(range(13, 26)) if ours.dim() == 1 else [])
    layer.reset_parameters()
    for weight in layer.parameters():
        weight.data.mul_(weight.dim() == 1)
    values = [v for name, v in layer.record(sequence(3, 2, 5)).items() if name.startswith(gate)]
    assert_near(torch.stack(values), torch.full((4, 3, 2, 13), 2.0).sigmoid())


@pytest.mark.parametrize("backend", ["auto", "eager"])
@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_recurrent_dropout_is_one_mask_on_the_recurrent_weights_of_each_row(kind, backend):
    layer = getattr(gatewise.nn, kind)(5, 13, recurrent_dropout=0.4, backend=backend)
    theirs, x = getattr(nn, kind)(5, 13), sequence(9, 3, 5)
    theirs.load_state_dict(layer.state_dict())
    torch.manual_seed(1)
    outputs = layer(x)[0]
    torch.manual_seed(1)
    rows = []
    for row, mask in enumerate(nn.functional.dropout(torch.ones(3, 13), 0.4)):
        weights = {"weight_hh_l0": theirs.weight_hh_l0 * mask}
        rows.append(torch.func.functional_call(theirs, weights, x[:, row])[0])
    expected = torch.stack(rows, 1)
    assert_near(outputs, expected)
    pairs = (outputs, layer.weight_hh_l0), (expected, theirs.weight_hh_l0)
    assert_near(*(torch.autograd.grad(y.square().sum(), [x, w]) for y, w in pairs), 1e-4)
    assert_near(layer.eval()(x), theirs(x))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("RNN", {"forget_bias": 1}),
        ("LSTM", {"forget_bias": 1, "bias": False}),
        ("GRU", {"recurrent_dropout": 1}),
    ],
)
def test_an_option_that_cannot_apply_is_refused(kind, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        getattr(gatewise.nn, kind)(5, 13, **options)
