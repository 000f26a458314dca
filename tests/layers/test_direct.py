"""The drop-in's short way to its kernels, held against the way through scans."""

from functools import partial

import pytest
import torch
from twins import assert_near, results_and_gradients

import gatewise.nn
from gatewise.nn.direct import run_directly
from gatewise.scan.state import flatten, map_state

LAYERS = pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("LSTM", {"num_layers": 2, "bidirectional": True, "batch_first": True}),
        ("GRU", {"num_layers": 3, "bias": False}),
        ("RNN", {"nonlinearity": "relu", "bidirectional": True}),
        ("LSTM", {}),
    ],
)


@LAYERS
@torch.no_grad()
def test_it_gives_the_same_bits_and_leaves_the_given_state_alone(kind, options):
    layer = getattr(gatewise.nn, kind)(5, 13, backend="fused", **options)
    state = None
    for x in torch.randn(2, 7, 4, 5):
        expected = layer(x, state)
        given = None if state is None else map_state(torch.clone, state)
        found = run_directly(layer, x, given)
        assert_near(found, expected, 0)
        assert found[0].stride() == expected[0].stride()
        if state is not None:
            assert_near(given, state, 0)
        state = expected[1]


@LAYERS
def test_training_gives_the_same_bits_with_a_state_or_without(kind, options):
    dropout = 0.5 if "num_layers" in options else 0
    layer = getattr(gatewise.nn, kind)(5, 13, backend="fused", dropout=dropout, **options)
    direct = partial(run_directly, layer)
    direct.parameters = layer.parameters
    x = torch.randn(7, 4, 5)
    start = map_state(lambda each: each.detach().requires_grad_(), layer(x)[1])
    for call, leaves in (((x, None), ()), ((x.clone().requires_grad_(), start), flatten(start))):
        found, expected = (results_and_gradients(f, *call, leaves=leaves) for f in (direct, layer))
        assert_near(found, expected, 0)
        assert found[0][0].stride() == expected[0][0].stride()


def test_a_loss_on_the_state_alone_has_first_and_second_derivatives():
    ours, x = gatewise.nn.LSTM(5, 13), torch.randn(7, 4, 5, requires_grad=True)
    start = tuple(torch.randn(1, 4, 13, requires_grad=True) for _ in "hc")
    leaves, found = (x, *start, *ours.parameters()), []
    for call in (partial(run_directly, ours), partial(torch.nn.LSTM.forward, ours)):
        loss = call(x, start)[1][1].square().sum()
        first = torch.autograd.grad(loss, leaves, retain_graph=True)
        penalty = sum(
            g.square().sum() for g in torch.autograd.grad(loss, leaves, create_graph=True)
        )
        found.append((first, torch.autograd.grad(penalty, leaves)))
    for pair in zip(*found, strict=True):
        assert_near(*pair, 1e-4)


@torch.no_grad()
def test_it_sees_new_weights_and_declines_what_it_cannot_read():
    layer, x = gatewise.nn.GRU(5, 13), torch.randn(20, 4, 5)
    first = layer(x)[0]
    layer.weight_hh_l0.mul_(2)
    assert not torch.equal(layer(x)[0], first)
    assert_near(layer(x), torch.nn.GRU.forward(layer, x))
    for unusual in (x.double(), x[:, ::2], x[..., :4].contiguous(), x[:0], x[0]):
        assert run_directly(layer, unusual, None) is None
    assert run_directly(layer, x, torch.zeros(1, 3, 13)) is None
    layer.weight_hh_l0 = torch.nn.Parameter(torch.zeros(39, 12))
    assert run_directly(layer, x, None) is None
