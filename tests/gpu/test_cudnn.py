"""Stock cells through torch's fused op: its CPU version, and cuDNN where there is a GPU."""

import gc
import weakref
from functools import partial

import pytest
import torch
from gpu_samples import FEATURES, assert_matches_loop, padded_with_nan
from torch import nn
from torch.autograd import grad
from torch.autograd.functional import jacobian

from gatewise.cells import CELLS
from gatewise.nn import GRU, LSTM, RNN, Recurrent, Stack
from gatewise.scan import FallbackWarning, cudnn, dispatch

LENGTHS = [2, 5, 0, 5, 1, 3]
# The loop warns, and so does torch if the weights are not laid out for cuDNN.
pytestmark = pytest.mark.filterwarnings(
    "error::gatewise.scan.FallbackWarning", "error:RNN module weights"
)


@pytest.fixture(params=["cpu", "gpu"])
def device(request, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(dispatch, "why_no_triton", lambda device: "There is no Triton")
    if request.param == "gpu":
        return request.getfixturevalue("gpu")
    monkeypatch.setattr(dispatch, "_is_on_gpu", lambda x: True)
    return "cpu"


@pytest.mark.parametrize("lengths", [None, LENGTHS])
@pytest.mark.parametrize("name", ["lstm", "gru", "rnn"])
def test_built_in_stack(name, lengths, device):
    stack = Stack(name, FEATURES, (5, 4), bidirectional=True, batch_first=True).to(device)
    x = padded_with_nan(6, lengths or [6] * 6, device, batch_first=True)
    assert_matches_loop(stack, x, lengths=lengths)


@pytest.mark.parametrize("lengths", [None, LENGTHS])
def test_a_sequence_too_long_for_one_call(lengths, device, monkeypatch):
    monkeypatch.setattr(cudnn, "MOST_STEPS", 2)
    layer = LSTM(FEATURES, 5, bidirectional=True, device=device)
    assert_matches_loop(layer, padded_with_nan(7, lengths or [7] * 6, device), lengths=lengths)


@pytest.mark.parametrize("kind", [nn.LSTMCell, nn.GRUCell, nn.RNNCell])
def test_torch_cell_in_eval_mode(kind, device):
    layer = Recurrent(kind(FEATURES, 5)).to(device).eval()
    assert_matches_loop(layer, padded_with_nan(5, LENGTHS, device), lengths=LENGTHS)


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(
    ("kind", "options", "widths"),
    [
        (LSTM, {"proj_size": 2}, (2, 5)),
        (LSTM, {"dtype": torch.float64}, (5, 5)),
        (GRU, {"bias": False}, (5,)),
        (RNN, {"nonlinearity": "relu"}, (5,)),
    ],
)
def test_drop_in_with_lengths_and_a_state(kind, options, widths, device):
    layer = kind(FEATURES, 5, num_layers=2, bidirectional=True, device=device, **options)
    like = layer.weight_hh_l0
    state = tuple(torch.randn(4, 6, n).to(like).requires_grad_() for n in widths)
    x = padded_with_nan(6, LENGTHS, device).to(like)
    assert_matches_loop(layer, x, state if kind is LSTM else state[0], lengths=LENGTHS)


@pytest.mark.parametrize("lengths", [None, [3, 0, 2]])
@pytest.mark.parametrize("name", ["lstm", "gru"])
def test_gradients_that_cudnn_lacks(name, lengths, device):
    layer = Recurrent(CELLS[name](FEATURES, 2), bidirectional=True).to(device)
    x, found = torch.randn(3, 3, FEATURES, device=device, requires_grad=True), []
    for layer.backend in ("auto", "eager"):
        (slope,) = grad(layer(x, lengths=lengths)[0].relu_().sum(), x, create_graph=True)
        many = jacobian(lambda x: layer(x, lengths=lengths)[0], x, vectorize=True)
        found.append([many, *grad(slope.square().sum(), [x, *layer.parameters()])])
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("make", [partial(Stack, "lstm", FEATURES, 5), partial(GRU, FEATURES, 5)])
def test_small_gradients_outlive_bfloat16(make, device):
    layer, x = make().to(device), torch.randn(6, 2, FEATURES, device=device)
    with torch.autocast(device, torch.bfloat16):
        inside, _ = layer(x)
    weights = list(layer.parameters())
    got, expected = (grad(y.sum() * 1e-9, weights) for y in (inside, layer(x)[0]))
    torch.testing.assert_close(got, expected, rtol=1e-2, atol=1e-10)


@pytest.mark.parametrize(("steps", "training"), [(3, False), (70_000, True)])
def test_a_drop_in_does_what_torchs_layer_cannot(steps, training, gpu):
    layer, found = LSTM(FEATURES, 5).train(training), []
    x = torch.randn(steps, 2, FEATURES, requires_grad=True)
    for place in ("cpu", gpu):
        outputs, _ = layer.to(place)(x.to(place))
        found.append([outputs.cpu(), *grad(outputs.sum(), x)])
    torch.testing.assert_close(*found, rtol=0, atol=1e-4)


def test_a_loss_does_not_keep_the_input_after_its_backward_pass(device):
    x = torch.randn(3, 2, FEATURES, device=device)
    loss, seen = Recurrent(CELLS["gru"](FEATURES, 5)).to(device)(x)[0].sum(), weakref.ref(x)
    loss.backward()
    del x
    gc.collect()
    assert seen() is None


def test_weights_that_torch_derives(device):
    cell = CELLS["lstm"](FEATURES, 5)
    nn.utils.parametrizations.weight_norm(cell.from_hidden)
    assert_matches_loop(Recurrent(cell).to(device), padded_with_nan(3, [3, 3], device))


def hooked_lstm():
    cell = CELLS["lstm"](FEATURES, 5)
    cell.from_hidden.register_forward_hook(lambda module, args, output: output * 2)
    return cell


@pytest.mark.parametrize(
    "cell",
    [
        CELLS["lstm"](FEATURES, 5, clip=0.5),
        CELLS["lstm"](FEATURES, 5, gate_gradient=2.0),
        CELLS["lstm-2.5"](FEATURES, 5),
        CELLS["peephole-lstm"](FEATURES, 5),
        CELLS["slstm"](FEATURES, 5),
        hooked_lstm(),
    ],
)
def test_a_cell_that_differs_is_not_taken_for_stock(cell, device):
    with pytest.warns(FallbackWarning, match="no Triton. cuDNN runs only"):
        Recurrent(cell).to(device)(torch.randn(10, 2, FEATURES, device=device))


def test_resets_are_left_to_the_loop(device):
    layer = LSTM(FEATURES, 5, device=device)
    with pytest.warns(FallbackWarning, match="resets"):
        assert_matches_loop(layer, padded_with_nan(3, [3, 3], device), resets=torch.eye(3, 2))


def test_rows_that_are_all_empty(device):
    outputs, _ = LSTM(FEATURES, 5, device=device)(
        padded_with_nan(3, [0, 0], device), lengths=[0, 0]
    )
    assert not outputs.any()
